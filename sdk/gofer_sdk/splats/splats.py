"""A scene as 3D Gaussians, and a camera that looks at one."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gofer_bridge.cameras.calibration import OPTICAL_AXES
from gofer_bridge.compiled import Array
from gofer_bridge.spatial import Quaternion, Vector, matrix_of, multiply

MOST_SPLATS = 20_000_000
SH_C0 = 0.28209479177387814  # the constant spherical harmonic

# How a splat is drawn. These are gsplat's constants, so that both renderers give one image.
BLUR = 0.3  # px^2, added to each footprint's covariance
FAINTEST, MOST_OPAQUE = 1 / 255, 0.999
FRUSTUM_MARGIN = 0.15  # of the image, on each side. Beyond it a footprint's shape no longer changes.
NEAR = 0.08  # m


@dataclass(frozen=True)
class Splats:
    means: Array  # (n, 3)
    scales: Array  # (n, 3): standard deviations
    rotations: Array  # (n, 4)
    opacities: Array  # (n,)
    colours: Array  # (n, 3), about 0 to 1, as seen from all sides on average
    harmonics: Array  # (n, k, 3), with k of 0, 3, 8 or 15: how the colour changes with the direction of view
    harmonics_frame: Array = field(default_factory=lambda: np.eye(3))  # the axes that those are given in

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Array | slice) -> Splats:
        columns = (self.means, self.scales, self.rotations, self.opacities, self.colours, self.harmonics)
        means, scales, rotations, opacities, colours, harmonics = (column[rows] for column in columns)
        return Splats(means, scales, rotations, opacities, colours, harmonics, self.harmonics_frame)

    def moved(self, rotation: Quaternion, scale: float = 1.0, shift: Vector = (0.0, 0.0, 0.0)) -> Splats:
        """Turned, then scaled, then shifted."""
        matrix, product = matrix_of(rotation), np.array([multiply(rotation, tuple(row)) for row in np.eye(4)])
        return dataclasses.replace(
            self,
            means=self.means @ np.float32(scale * matrix.T) + np.array(shift, np.float32),
            scales=self.scales * np.float32(scale),
            rotations=self.rotations @ product.astype(np.float32),
            harmonics_frame=matrix @ self.harmonics_frame,
        )

    def without_harmonics(self) -> Splats:
        """Returns the same splats with view-independent colours, which are up to four times cheaper to index."""
        return dataclasses.replace(self, harmonics=self.harmonics[:, :0])

    def axes(self) -> Array:
        """(n, 3, 3): each splat's own axes, as columns."""
        w, x, y, z = self.rotations.T
        halves = [
            [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
            [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
            [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
        ]
        return 2 * np.array(halves).transpose(2, 0, 1)

    def normals(self) -> Array:
        """Along the shortest axis, either way. The length runs from 0 for a ball or a needle to 1 for a disc."""
        thin, middle, _ = np.sort(self.scales, axis=1).T
        return self.axes()[np.arange(len(self)), :, self.scales.argmin(axis=1)] * (1 - thin / middle)[:, None]


def concatenate_splats(parts: Sequence[Splats]) -> Splats:
    """Joins `parts`, which must share a `harmonics_frame`. Missing harmonic bands are filled with zeros."""
    term_count = max(part.harmonics.shape[1] for part in parts)
    harmonics = [np.pad(part.harmonics, ((0, 0), (0, term_count - part.harmonics.shape[1]), (0, 0))) for part in parts]
    return Splats(
        means=np.concatenate([part.means for part in parts]),
        scales=np.concatenate([part.scales for part in parts]),
        rotations=np.concatenate([part.rotations for part in parts]),
        opacities=np.concatenate([part.opacities for part in parts]),
        colours=np.concatenate([part.colours for part in parts]),
        harmonics=np.concatenate(harmonics),
        harmonics_frame=parts[0].harmonics_frame,
    )


def convert_from_gsply(data: Any) -> Splats:
    """Converts `data`, a `gsply.GSData` with log scales and logit opacities."""
    from scipy.special import expit  # imported late, to keep the start-up of the demo short

    harmonics = np.zeros((len(data), 0, 3), np.float32) if data.shN is None else data.shN
    colours = 0.5 + SH_C0 * data.sh0
    return Splats(data.means, np.exp(data.scales), np.array(data.quats), expit(data.opacities), colours, harmonics)


@dataclass(frozen=True)
class Viewpoint:
    """A pinhole camera with OpenCV's axes. The middle of the top left pixel is at (0.5, 0.5)."""

    pose: Array  # (4, 4), camera to world
    focal: tuple[float, float]
    centre: tuple[float, float]
    size: tuple[int, int]

    @staticmethod
    def looking(
        position: Vector, rotation: Quaternion, vertical_fov: float, aspect: float, size: tuple[int, int]
    ) -> Viewpoint:
        """From a pose with x ahead and z up. Its pixels are square only if `size` has the view's `aspect`."""
        pose, (width, height), reach = np.eye(4), size, 2 * math.tan(vertical_fov / 2)
        pose[:3, :3], pose[:3, 3] = matrix_of(rotation) @ OPTICAL_AXES.T, position
        return Viewpoint(pose, (width / reach / aspect, height / reach), (width / 2, height / 2), size)

    def resized(self, size: tuple[int, int]) -> Viewpoint:
        x, y = size[0] / self.size[0], size[1] / self.size[1]
        return Viewpoint(
            self.pose, (self.focal[0] * x, self.focal[1] * y), (self.centre[0] * x, self.centre[1] * y), size
        )

    @property
    def matrix(self) -> Array:
        return np.array([[self.focal[0], 0, self.centre[0]], [0, self.focal[1], self.centre[1]], [0, 0, 1]])
