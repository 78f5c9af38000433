"""The losses of a base policy's heads, and the metrics of its perception."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from gofer_runtime.planning.kinematic import HEIGHT, VALUES, WRISTS
from gofer_sdk.base.labels import UNLABELLED
from gofer_sdk.base.network import RELATED_SIMILARITY, SYNONYM_SIMILARITY, FlowHead, PerceptionHeads
from gofer_sdk.base.vocabulary import OBJECT_NAMES
from gofer_sdk.policy.flow import noised
from gofer_sdk.precision import mixed_precision
from gofer_sdk.trainer import Batch
from gofer_server.base.geometry import FREE, MAX_RANGE, OCCUPIED

# The largest noise on each value of the state. It stands for the cross-fade and for the head's own errors.
_STATE_NOISE = torch.tensor([0.001, 0.001, 0.002, 0.005] + [0.025] * (WRISTS - HEIGHT - 1) + [0.05] * (VALUES - WRISTS))
_BOUNDARY_WEIGHT = 2.5  # of cells near both free and occupied floor, which is all that a small obstacle has
_RANGE_WEIGHT = 5.0
_NEAR_RANGE = 3.0  # m. The floor within it decides collisions.
_MATCH_OVERLAP = 0.3  # intersection over union


def compute_flow_loss(head: FlowHead, batch: Batch) -> dict[str, Tensor]:
    """`batch` holds `state`, `guidance` and `code`, the chunk as `head.codec` encodes it."""
    state = batch["state"]
    noise_scale = _STATE_NOISE.to(state.device) * torch.rand(len(state), 1) ** 2
    context = head.build_context(state + noise_scale * torch.randn_like(state), batch["guidance"])
    prediction = head.denoise(context, *noised(batch["code"]))
    # The root of each sample's error, so that the few ambiguous gait phases do not blur all the others.
    return {"flow": ((prediction - batch["code"]).square().sum(1) + 0.01).sqrt().mean()}


def compute_perception_loss(heads: PerceptionHeads, name_embeddings: Tensor, batch: Batch) -> dict[str, Tensor]:
    """`name_embeddings` (names, 512) are the text embeddings that the batch's `object_names` index."""
    with mixed_precision(batch["features"].device.type):
        class_logits, log_ranges = heads.free_space(batch["features"], batch["ray_features"])
    classes = batch["cell_classes"].long()
    cell_losses = functional.cross_entropy(class_logits, classes, ignore_index=UNLABELLED, reduction="none")
    masks = torch.stack([classes == FREE, classes == OCCUPIED], 1).float()
    is_boundary = functional.max_pool2d(masks, 5, stride=1, padding=2).amin(1) > 0
    ranges = batch["ranges"].float()
    has_range = (ranges > 0) & (ranges < MAX_RANGE) & (classes != FREE)
    range_errors = (log_ranges - ranges.clamp(min=0.2).log()).abs()
    logits, is_positive, is_labelled = _score_candidates(heads, name_embeddings, batch)
    detection_losses = functional.binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="none")
    return {
        "free_space": (cell_losses * torch.where(is_boundary, _BOUNDARY_WEIGHT, 1.0)).mean(),
        "range": _RANGE_WEIGHT * (range_errors * has_range).mean(),
        "detection": (detection_losses * is_labelled).mean(),
    }


@torch.no_grad()
def measure_perception(heads: PerceptionHeads, name_embeddings: Tensor, batches: Iterable[Batch]) -> dict[str, float]:
    """Returns error rates over the cells within `_NEAR_RANGE`, and the calibrator's precision and recall at 0.5."""
    values: dict[str, list[Tensor]] = {}
    for batch in batches:
        class_logits, log_ranges = heads.free_space(batch["features"].float(), batch["ray_features"])
        is_predicted_free = class_logits.softmax(1)[:, FREE] > 0.5
        is_near = batch["ray_features"][:, 1] < math.log(_NEAR_RANGE)
        is_occupied = batch["cell_classes"] == OCCUPIED
        logits, is_positive, is_labelled = _score_candidates(heads, name_embeddings, batch)
        measurements = {
            "occupied_called_free": is_predicted_free[is_near & is_occupied],
            "free_called_occupied": ~is_predicted_free[is_near & (batch["cell_classes"] == FREE)],
            "range_error_m": (log_ranges.exp() - batch["ranges"]).abs()[is_occupied],
            "detection_precision": is_positive[is_labelled & (logits > 0)],
            "detection_recall": (logits > 0)[is_positive],
        }
        for name, measurement in measurements.items():
            values.setdefault(name, []).append(measurement.float())
    means = {name: torch.cat(parts).mean().item() for name, parts in values.items()}
    return {name: mean for name, mean in means.items() if math.isfinite(mean)}


def _score_candidates(heads: PerceptionHeads, name_embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Queries every view with all of `OBJECT_NAMES`. Returns logits (b, q, k), their labels and the labels' mask.

    A box on an object of a related class has no label. Nor has one on no named object, unless all objects are named.
    """
    queries = heads.calibrator.contrast_embeddings[: len(OBJECT_NAMES)]
    corners, logits, _ = heads.calibrator(batch["class_embeddings"], batch["boxes"], queries)
    is_match = _match_boxes(corners, batch["object_boxes"]) & (batch["object_names"] >= 0)[:, None, None]
    similarities = (name_embeddings[batch["object_names"]] @ queries.T).transpose(1, 2)[:, :, None]
    best_similarity = torch.where(is_match, similarities, -1.0).amax(-1)
    is_positive = best_similarity >= SYNONYM_SIMILARITY
    is_known = is_match.any(-1) | batch["is_exhaustive"][:, None, None]
    return logits, is_positive, is_positive | (is_known & (best_similarity < RELATED_SIMILARITY))


def _match_boxes(candidates: Tensor, objects: Tensor) -> Tensor:
    """Whether each of `candidates` (b, q, k, 4) shows each of `objects` (b, m, 4), whole or as its unoccluded part."""
    first = candidates[:, :, :, None]
    second = objects[:, None, None]
    overlap_sizes = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    intersections = overlap_sizes.clamp(min=0).prod(-1)
    candidate_areas = (first[..., 2:] - first[..., :2]).prod(-1)
    unions = candidate_areas + (second[..., 2:] - second[..., :2]).prod(-1) - intersections
    is_part = (intersections > 0.8 * candidate_areas) & (intersections > _MATCH_OVERLAP / 2 * unions)
    return is_part | (intersections > _MATCH_OVERLAP * unions)
