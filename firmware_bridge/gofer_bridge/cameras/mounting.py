"""Finding where a camera sits on the torso, from a printed chessboard at known places on the floor."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gofer_bridge.cameras.calibration import OPTICAL_AXES, Intrinsics
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.kinematics import sole_pose, torso_pose
from gofer_bridge.spatial import Vector, matrix_of, quaternion_at, vector_at

SQUARE, COLUMNS, ROWS = 0.055, 6, 4  # m; it fits an A3 sheet, with its long side across the robot's path
PLACES = ((0.6, 0.0), (0.8, 0.5), (0.8, -0.5))
"""Of the board's centre: metres ahead of the toes, and to the left of the line between the feet."""

_TOE_FROM_SOLE = 0.1  # m
_ZOOM = 3  # the squares are only about ten pixels wide
_LARGEST_ERROR = 0.008  # rad between where a corner is seen and where it should be


@dataclass(frozen=True)
class Mounting:
    position: Vector
    tilt_degrees: Vector
    error_pixels: float


def dark_squares() -> list[tuple[float, float]]:
    """Their centres, as metres ahead and left of the board's."""
    cells = ((row, column) for row in range(ROWS) for column in range(COLUMNS) if (row + column) % 2)
    return [((row + 0.5 - ROWS / 2) * SQUARE, (column + 0.5 - COLUMNS / 2) * SQUARE) for row, column in cells]


def target_svg() -> str:
    side = 1000 * SQUARE
    corners = np.subtract((210, 148.5), 1000 * np.fliplr(dark_squares())) - side / 2
    squares = "".join(f'<rect x="{x:g}" y="{y:g}" width="{side:g}" height="{side:g}"/>' for x, y in corners)
    note = f"Print on A3 at 100%: a square is {side:g} mm. This edge faces the robot."
    label = f'<text x="45" y="286" font-size="5">{note}</text>'
    page = 'xmlns="http://www.w3.org/2000/svg" width="420mm" height="297mm" viewBox="0 0 420 297"'
    return f'<svg {page}><rect width="420" height="297" fill="white"/>{squares}{label}</svg>\n'


def find_corners(image: Array) -> Array:
    """The board's inner corners in pixels: far row first, each row from the left."""
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_CUBIC)
    found, corners = cv2.findChessboardCornersSB(grey, (COLUMNS - 1, ROWS - 1), flags=cv2.CALIB_CB_EXHAUSTIVE)
    if not found:
        raise GoferError("the camera does not see the whole board: light it evenly and keep the arms out of the way")
    grid = (corners.reshape(ROWS - 1, COLUMNS - 1, 2) + 0.5) / _ZOOM - 0.5
    grid = grid[::-1] if grid[0, :, 1].mean() > grid[-1, :, 1].mean() else grid
    return (grid[:, ::-1] if grid[:, 0, 0].mean() > grid[:, -1, 0].mean() else grid).reshape(-1, 2)


def corners_in_torso(qpos: Array, place: tuple[float, float]) -> Array:
    """The same corners in the torso frame of a robot that stands in `qpos` on a level floor."""
    pelvis = vector_at(qpos, 0), quaternion_at(qpos, 3), qpos[7:]
    soles, (torso, rotation) = [sole_pose(*pelvis, side) for side in range(2)], torso_pose(*pelvis)
    ahead = np.mean([matrix_of(foot)[:, 0] for _, foot in soles], axis=0) * (1, 1, 0)
    ahead /= np.linalg.norm(ahead)
    rows, columns = np.mgrid[1:ROWS, 1:COLUMNS].reshape(2, -1, 1)
    forward, leftward = (
        _TOE_FROM_SOLE + place[0] + (ROWS / 2 - rows) * SQUARE,
        place[1] + (COLUMNS / 2 - columns) * SQUARE,
    )
    points = np.mean([sole for sole, _ in soles], axis=0) + forward * ahead + leftward * np.cross((0, 0, 1), ahead)
    return (points - torso) @ matrix_of(rotation)


def solve_mounting(points: Sequence[Array], pixels: Sequence[Array], intrinsics: Intrinsics) -> Mounting:
    pinhole = Intrinsics(intrinsics.matrix, np.zeros(5))  # the solver knows no fisheye
    straightened = pinhole.pixels(np.insert(intrinsics.rays(np.vstack(pixels)), 2, 1, axis=1))
    known = np.vstack(points), straightened, pinhole.matrix, pinhole.distortion
    _, turn, shift = cv2.solvePnP(*known, flags=cv2.SOLVEPNP_SQPNP)
    turn, shift = cv2.solvePnPRefineLM(*known, turn, shift)
    projected, _ = cv2.projectPoints(known[0], turn, shift, *known[2:])
    error = float(np.linalg.norm(projected.reshape(-1, 2) - known[1], axis=1).mean())
    if error > _LARGEST_ERROR * intrinsics.matrix[0, 0]:
        raise GoferError(
            f"the views disagree by {error:.1f} pixels: check the board's size and places, and the calibration"
        )
    to_torso = cv2.Rodrigues(turn)[0].T
    axes, (x, y, z) = to_torso @ OPTICAL_AXES, (-to_torso @ shift.ravel()).tolist()
    angles = np.arctan2(axes[2, 1], axes[2, 2]), -np.arcsin(axes[2, 0]), np.arctan2(axes[1, 0], axes[0, 0])
    roll, pitch, yaw = np.degrees(angles).tolist()
    return Mounting((x, y, z), (roll, pitch, yaw), error)
