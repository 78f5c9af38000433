"""Places detections on the floor plan, and groups those of several views into candidates for the target."""

from dataclasses import dataclass

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_server.base.geometry import CELL_GRID, FREE, HIDDEN, CameraView
from gofer_server.base.memory import POINTS_PER_DETECTION
from gofer_server.base.occupancy import count_free_rows

MIN_PROBABILITY = 0.02  # of a detection that is remembered
SUPPORTING_VIEWS = 3  # whose mean weight is a candidate's confidence, so that no single frame decides

_MAX_DETECTIONS_PER_VIEW = 2
_MAX_BOX_AREA = 0.55  # of the image. A larger box says nothing of where an object is.
_DECAY = 0.88  # of a detection's weight, at each later view of its position
_CROPPED_RANGE = 1.5  # m. A nearer object may not fit in the image, so missing it there is no evidence.
_OCCLUSION_MARGIN = 0.8  # m
_MAX_DEPTH_SPREAD = 0.7  # m between a detection's points and their median range
_MIN_APPROACH = 0.3  # m that the robot must have come nearer for a new range to replace an old one
_CONTACT_ROWS = 4  # of cells under a box, in which free floor shows that the object stands on it
_MIN_RANGE_SHARE = 0.45  # of the floor range of a raised box's bottom edge, which puts that edge 0.7 m high
_MAX_SUPPORTED_RANGE = 7.0  # m of that floor range, beyond which the edge is near the horizon and says nothing
_UNGROUNDED_ACCURACY = 0.15
_UNGROUNDED_PREFERENCE = 0.7
_REJECTION_RADIUS = 0.7  # m
_SAME_TARGET_RADIUS = 1.0  # m
_COMMITMENT = 1.5  # the factor by which another candidate must outscore the one that is being approached


@dataclass(frozen=True)
class Candidate:
    points: Array  # (n, 2), on its surface
    confidence: float  # from 0 to 1
    view_count: int

    @property
    def centre(self) -> Array:
        return np.asarray(self.points.mean(axis=0))


def integrate_detections(
    memory: Record, view: CameraView, class_probabilities: Array, ranges: Array, boxes: Array, probabilities: Array
) -> None:
    """Adds the `boxes` (k, 4) and `probabilities` (k,) of `view`, located by the free-space head's two outputs."""
    detections = memory["detections"]
    is_revisited = _is_clearly_visible(detections["points"].mean(axis=1), view, ranges)
    detections["weight"][is_revisited] *= _DECAY
    detections["view_count"][is_revisited] += 1

    accepted: list[Array] = []
    for index in np.argsort(-probabilities):
        if probabilities[index] < MIN_PROBABILITY or len(accepted) == _MAX_DETECTIONS_PER_VIEW:
            break
        is_whole_scene = np.prod(boxes[index, 2:] - boxes[index, :2]) > _MAX_BOX_AREA
        if is_whole_scene or any(_is_overlapping(boxes[index], other) for other in accepted):
            continue
        accepted.append(boxes[index])
        points, is_grounded = _locate_box(boxes[index], view, class_probabilities, ranges)
        distance = np.linalg.norm(points.mean(axis=0) - view.position[:2])
        _relocate_detections(detections, view, boxes[index], points, probabilities[index], is_grounded)
        detections[detections["weight"].argmin()] = points, distance, probabilities[index], 1, is_grounded


def select_candidate(memory: Record, position: Array) -> Candidate | None:
    """Returns the most credible candidate that has not been rejected, with a preference for those near `position`."""
    detections = memory["detections"][memory["detections"]["weight"] > 0]
    for rejected in memory["rejected"][: memory["rejected_count"]]:
        detections = detections[
            np.linalg.norm(detections["points"] - rejected, axis=-1).min(axis=1) > _REJECTION_RADIUS
        ]
    if not len(detections):
        return None
    points = detections["points"]
    gaps = np.linalg.norm(points[:, None, :, None] - points[None, :, None], axis=-1).min(axis=(2, 3))
    is_same_object = gaps < 0.25 + 0.12 * np.maximum.outer(detections["range"], detections["range"])
    best_weights = np.sort(np.where(is_same_object, detections["weight"], 0), axis=1)[:, -SUPPORTING_VIEWS:]
    confidences = best_weights.sum(axis=1) / SUPPORTING_VIEWS
    is_unrepeated = (is_same_object.sum(axis=1) == 1) & (detections["view_count"] >= SUPPORTING_VIEWS)
    confidences[is_unrepeated] /= SUPPORTING_VIEWS

    centres = points.mean(axis=1)
    scores = (confidences + 0.1 * detections["weight"]) / (1 + 0.1 * np.linalg.norm(centres - position, axis=1))
    scores[~(is_same_object & detections["is_grounded"]).any(axis=1)] *= _UNGROUNDED_PREFERENCE
    if memory["has_target"]:
        scores[np.linalg.norm(centres - memory["target"], axis=1) < _SAME_TARGET_RADIUS] *= _COMMITMENT
    best = scores.argmax()
    members = detections[is_same_object[best]]
    accuracies = members["weight"] / np.maximum(members["range"], _CROPPED_RANGE) ** 2
    accuracies[~members["is_grounded"]] *= _UNGROUNDED_ACCURACY
    most_accurate = np.argsort(-accuracies)[:SUPPORTING_VIEWS]
    most_accurate = most_accurate[accuracies[most_accurate] > 0.4 * accuracies.max()]
    return Candidate(
        points=members["points"][most_accurate].reshape(-1, 2),
        confidence=float(confidences[best]),
        view_count=int(members["view_count"].max()),
    )


def reject_candidate(memory: Record, candidate: Candidate) -> None:
    memory["rejected"] = np.vstack([candidate.centre, memory["rejected"][:-1]])
    memory["rejected_count"] = min(memory["rejected_count"] + 1, len(memory["rejected"]))
    memory["has_target"] = False


def _relocate_detections(
    detections: Array, view: CameraView, box: Array, points: Array, probability: float, is_grounded: bool
) -> None:
    """Moves earlier `detections` on the bearing of `box` to its `points`, if those are the better estimate.

    A bearing is accurate, but the range of a distant or half-occluded object can be off by half.
    """
    centres = detections["points"].mean(axis=1)
    distance = np.linalg.norm(points.mean(axis=0) - view.position[:2])
    old_distances = np.linalg.norm(centres - view.position[:2], axis=1)
    directions = (centres - view.position[:2]) / np.maximum(old_distances, 1e-3)[:, None]
    row = _to_cell_indices(box[1::2].mean(keepdims=True), CELL_GRID[0])[0]
    left, right = view.rays[row, _to_cell_indices(box[0::2], CELL_GRID[1]), :2]
    is_within_box = (directions @ (left[1], -left[0]) > 0) & (directions @ (right[1], -right[0]) < 0)
    is_nearer_view = old_distances < detections["range"] - _MIN_APPROACH
    if is_grounded:
        is_better = is_nearer_view | ~detections["is_grounded"]
    else:  # such a range errs toward the occluder
        is_better = is_nearer_view & ~detections["is_grounded"] & (distance > old_distances)
    is_superseded = (
        is_within_box
        & is_better
        & (np.abs(old_distances - distance) > _MAX_DEPTH_SPREAD / 2)
        & (np.abs(old_distances - distance) < 2 * detections["range"])
        & (probability > detections["weight"] / 2)
    )
    detections["points"][is_superseded] = points


def _locate_box(box: Array, view: CameraView, class_probabilities: Array, ranges: Array) -> tuple[Array, bool]:
    """Returns points (n, 2) on the near surface of the object in `box`, and whether it visibly stands on the floor.

    If it does, its range is that of the floor where the free cells end. That holds in unfamiliar rooms, where the
    regressed `ranges` can be off by half. They serve only for an object on a support, or behind something else.
    """
    x_min, y_min, x_max, y_max = box
    rows = _to_cell_indices(y_min + (y_max - y_min) * np.linspace(0.15, 0.7, 7), CELL_GRID[0])
    columns = _to_cell_indices(x_min + (x_max - x_min) * np.linspace(0.2, 0.8, POINTS_PER_DETECTION), CELL_GRID[1])
    middle_row = rows[len(rows) // 2]
    bottom_row = _to_cell_indices(np.array(y_max), CELL_GRID[0])
    floor_ranges = view.floor_ranges[:, columns]
    below = class_probabilities[:, bottom_row : bottom_row + _CONTACT_ROWS][..., columns]
    is_cropped = bottom_row + _CONTACT_ROWS > CELL_GRID[0]
    has_floor_below = np.median(below[FREE].max(axis=0)) > 0.4 or below[HIDDEN].mean() < 0.15
    is_grounded = bool(has_floor_below and not is_cropped)
    if is_grounded:
        lower_rows = class_probabilities[FREE, rows[-1] : bottom_row + 1][:, columns]
        contact_rows = bottom_row - count_free_rows(lower_rows).clip(max=len(lower_rows) - 1)
        column_ranges = floor_ranges[contact_rows, np.arange(len(columns))]
    else:
        free_row_counts = count_free_rows(class_probabilities[FREE][:, columns])
        free_ranges = floor_ranges[::-1][free_row_counts.clip(max=CELL_GRID[0] - 1), np.arange(len(columns))]
        free_ranges[free_row_counts == 0] = 0  # the object may be nearer than any floor in view
        bottom_ranges = floor_ranges[bottom_row]
        support_ranges = np.where(bottom_ranges < _MAX_SUPPORTED_RANGE, _MIN_RANGE_SHARE * bottom_ranges, 0)
        regressed = np.percentile(ranges[np.ix_(rows, columns)], 60, axis=0)  # an occluder is nearer
        column_ranges = np.minimum(np.max([regressed, free_ranges, support_ranges], axis=0), bottom_ranges)
    median_range = np.median(column_ranges)
    column_ranges = column_ranges.clip(median_range - _MAX_DEPTH_SPREAD, median_range + _MAX_DEPTH_SPREAD)
    return view.position[:2] + view.rays[middle_row, columns, :2] * column_ranges[:, None], is_grounded


def _is_clearly_visible(points: Array, view: CameraView, ranges: Array) -> Array:
    """Whether each of `points` (n, 2) is well inside the image's width, far enough to fit, and not occluded."""
    image_points = view.project_points(np.c_[points, np.full(len(points), 0.4)])
    distances = np.linalg.norm(points - view.position[:2], axis=1)
    seen_ranges = ranges[
        _to_cell_indices(image_points[:, 1], CELL_GRID[0]), _to_cell_indices(image_points[:, 0], CELL_GRID[1])
    ]
    is_in_view = (np.abs(image_points[:, 0] - 0.5) < 0.4) & (image_points[:, 1] > 0)
    return np.asarray(is_in_view & (distances > _CROPPED_RANGE) & (seen_ranges > distances - _OCCLUSION_MARGIN))


def _is_overlapping(first: Array, second: Array) -> bool:
    return bool((np.maximum(first[:2], second[:2]) < np.minimum(first[2:], second[2:])).all())


def _to_cell_indices(shares: Array, cell_count: int) -> Array:
    return (shares * cell_count).clip(0, cell_count - 1).astype(int)
