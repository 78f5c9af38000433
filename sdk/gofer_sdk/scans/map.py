"""A picture of a scene from above, with its annotation drawn on."""

import math

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import from_euler
from gofer_sdk.scans.annotation import Annotation, Region
from gofer_sdk.scans.outliers import crop_to_room, remove_floaters
from gofer_sdk.splats.rasteriser import CpuRasteriser
from gofer_sdk.splats.splats import Splats, Viewpoint

CUTAWAY = 1.6  # m. What is higher is left out, so that the ceiling hides nothing.
_MIN_HEIGHT = -0.3  # m. What is lower is a reflection.
WALKABLE_COLOUR = (40, 200, 90)
_SIDE, _DISTANCE = 1400, 200.0  # px; m, far enough to leave no perspective


def colour_of(region: Region) -> tuple[int, int, int]:
    return (255, 200, 0) if region.support else (0, 170, 255) if region.label else (255, 70, 70)


def cut_away(splats: Splats) -> Splats:
    """Returns what a view from above should show of `splats`: no ceiling, sky, floaters or reflections."""
    heights = splats.means[:, 2]
    return remove_floaters(crop_to_room(splats[(heights > _MIN_HEIGHT) & (heights < CUTAWAY)]))


def draw_map(splats: Splats, annotation: Annotation) -> Array:
    """x runs to the right and y upward. Each box has its number and its name."""
    lower = cut_away(splats)
    splat_extent = np.percentile(np.abs(lower.means[:, :2]), 99, axis=0)
    half = np.abs(np.vstack([splat_extent, *annotation.polygons])).max(axis=0) + 0.3
    per_metre = _SIDE / 2 / half.max()
    width, height = (2 * half * per_metre).astype(int).tolist()
    fov, down = 2 * math.atan(half[1] / _DISTANCE), from_euler(0.0, math.pi / 2, math.pi / 2)
    image = CpuRasteriser(lower).draw(Viewpoint.looking((0, 0, _DISTANCE), down, fov, width / height, (width, height)))

    def pixels(points: Array) -> Array:
        return np.rint((points * (1, -1) + half) * per_metre).astype(np.int32)

    cv2.polylines(
        image, [pixels(np.array(corners)) for corners in annotation.walkable if corners], True, WALKABLE_COLOUR, 3
    )
    for number, region in enumerate(annotation.boxes, 1):
        centre, colour = pixels(np.array(region.centre[:2])).tolist(), colour_of(region)
        if region.round:
            cv2.circle(image, centre, round(region.size[0] / 2 * per_metre), colour, 2)
        else:
            corners = cv2.boxPoints((region.centre[:2], region.size[:2], region.yaw_degrees))
            cv2.polylines(image, [pixels(corners)], True, colour, 2)
        for ink, thickness in (((0, 0, 0), 4), ((255, 255, 255), 1)):
            cv2.putText(
                image, f"{number} {region.label}", centre, cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, thickness, cv2.LINE_AA
            )
    return image
