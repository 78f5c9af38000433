"""A third-person camera that follows the robot indoors, with no wall or tall furniture between them."""

import math

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import Quaternion, Vector, from_euler, quaternion_at, yaw_of
from gofer_sdk.scenes.room import Room

VERTICAL_FOV = math.radians(54)
_EYE_HEIGHT = 1.6  # m
_AIM_HEIGHT = 0.65  # m, on the robot
_OCCLUDER_HEIGHTS = (1.15, 1.9)  # m. The line of sight passes over anything lower.
_CELL_SIZE = 0.1  # m
_MIN_SPLAT_OPACITY = 2.0  # summed over a cell, for the cell to count as an occluder
_MARGIN_CELL_COUNT = 2
_DISTANCES = np.linspace(0.5, 2.2, 18)  # m from the robot
_AZIMUTHS = np.linspace(0, math.tau, 72, endpoint=False)  # from the robot to the camera
_PREFERRED_AZIMUTH = math.radians(150)  # from the robot's heading, on either side
_AZIMUTH_WEIGHT = 0.3  # m of distance that are traded for a radian nearer the preferred azimuth
_SWING_WEIGHT = 60.0  # m of distance that are traded for a squared radian of swing between two frames
_SMOOTHING_FRAME_COUNT = 4


def plan_chase_camera(room: Room, qpos: Array) -> list[tuple[Vector, Quaternion]]:
    """Returns the camera's position and rotation for each video frame's robot pose in `qpos` (n, 36)."""
    from scipy import ndimage  # imported late, to keep the start-up of the demo short

    positions = ndimage.gaussian_filter1d(qpos[:, :2], _SMOOTHING_FRAME_COUNT, axis=0, mode="nearest")
    yaws = np.array([yaw_of(quaternion_at(row, 3)) for row in qpos])
    free_distances = _measure_free_distances(room, positions)
    azimuth_errors = np.abs(_get_angle_between(_AZIMUTHS, yaws[:, None]) - _PREFERRED_AZIMUTH)
    indices = _find_cheapest_sequence(_AZIMUTH_WEIGHT * azimuth_errors - free_distances)
    azimuths = ndimage.gaussian_filter1d(np.unwrap(_AZIMUTHS[indices]), _SMOOTHING_FRAME_COUNT, mode="nearest")
    # The minimum comes first, so that smoothing never moves the camera into an occluder.
    distances = ndimage.minimum_filter1d(free_distances[np.arange(len(qpos)), indices], 4 * _SMOOTHING_FRAME_COUNT)
    distances = ndimage.gaussian_filter1d(distances, _SMOOTHING_FRAME_COUNT, mode="nearest")
    poses = []
    for (x, y), azimuth, distance in zip(positions.tolist(), azimuths.tolist(), distances.tolist(), strict=True):
        eye = x + distance * math.cos(azimuth), y + distance * math.sin(azimuth), _EYE_HEIGHT
        poses.append((eye, from_euler(0.0, math.atan2(_EYE_HEIGHT - _AIM_HEIGHT, distance), azimuth + math.pi)))
    return poses


def _measure_free_distances(room: Room, positions: Array) -> Array:
    """Returns (n, azimuths): how far, in m, the camera can be from each of `positions` (n, 2)."""
    is_occluder = _map_occluders(room)
    offsets = _DISTANCES[:, None] * np.c_[np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)][:, None]
    cells = ((positions[:, None, None] + offsets + room.half_size) / _CELL_SIZE).astype(int)
    cells = cells.clip(0, np.subtract(is_occluder.shape, 1))
    is_reached = np.logical_and.accumulate(~is_occluder[cells[..., 0], cells[..., 1]], axis=-1)
    return _DISTANCES[np.maximum(is_reached.sum(axis=-1) - 1, 0)]


def _map_occluders(room: Room) -> Array:
    """Returns a mask over the floor of the cells that are in or near something at `_OCCLUDER_HEIGHTS`."""
    from scipy import ndimage

    lowest, highest = _OCCLUDER_HEIGHTS
    edges = [np.arange(-half_size, half_size + _CELL_SIZE, _CELL_SIZE) for half_size in room.half_size]
    centres = np.stack(np.meshgrid(*(axis[:-1] + _CELL_SIZE / 2 for axis in edges), indexing="ij"), axis=-1)
    is_occluder = np.zeros(centres.shape[:2], bool)
    for item in room.items:
        if item.design.height > lowest:
            is_occluder |= item.gap(centres) < _CELL_SIZE / 2
    if room.splats is not None:  # hanging lamps, and walls that have no box
        means = room.splats.means
        is_in_band = (means[:, 2] > lowest) & (means[:, 2] < highest)
        opacities, _ = np.histogramdd(means[is_in_band, :2], edges, weights=room.splats.opacities[is_in_band])
        is_occluder |= opacities > _MIN_SPLAT_OPACITY
    dilated: Array = ndimage.binary_dilation(is_occluder, iterations=_MARGIN_CELL_COUNT, border_value=1)
    return dilated


def _find_cheapest_sequence(costs: Array) -> Array:
    """Returns an azimuth index for each frame that minimises `costs` (n, azimuths) and the swing, by Viterbi."""
    swing_costs = _SWING_WEIGHT * _get_angle_between(_AZIMUTHS, _AZIMUTHS[:, None]) ** 2
    totals = costs.copy()
    for frame in range(1, len(costs)):
        totals[frame] += (totals[frame - 1] + swing_costs).min(axis=1)
    indices = np.full(len(costs), totals[-1].argmin())
    for frame in reversed(range(len(costs) - 1)):
        indices[frame] = (totals[frame] + swing_costs[indices[frame + 1]]).argmin()
    return indices


def _get_angle_between(first: Array, second: Array) -> Array:
    return np.abs((first - second + math.pi) % math.tau - math.pi)
