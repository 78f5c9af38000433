"""The usual splatting algorithm, written plainly: the reference for the rasteriser's pixels, and its baseline."""

import math

import numba
import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.splats.splats import Splats, Viewpoint


class PlainSplats:
    """gsplat's rules, in float64 and without harmonics: numpy projects, and a compiled loop blends pixel by pixel."""

    def __init__(self, splats: Splats) -> None:
        spans = splats.axes().astype(float) * splats.scales[:, None]
        self._splats, self._covariances = splats, spans @ spans.mT

    def project(self, view: Viewpoint, near: float = 0.08) -> tuple[Array, Array, Array, Array]:
        """The splats in front of the camera, nearest first, with their centres, 2D covariances and depths."""
        points = (self._splats.means - view.pose[:3, 3]) @ view.pose[:3, :3]
        rows = np.flatnonzero(points[:, 2] > near)
        rows = rows[np.argsort(points[rows, 2])]
        slopes, depths, focal = points[rows, :2] / points[rows, 2:], points[rows, 2], np.array(view.focal)
        margin = 0.15 * np.array(view.size)
        limited = slopes.clip((-margin - view.centre) / focal, (view.size + margin - view.centre) / focal)
        jacobians = view.pose[:3, :2].T - limited[..., None] * view.pose[:3, 2]
        jacobians *= (focal / depths[:, None])[..., None]
        covariances = jacobians @ self._covariances[rows] @ jacobians.mT + 0.3 * np.eye(2)
        return rows, slopes * focal + view.centre, covariances, depths

    def draw(self, view: Viewpoint) -> Array:
        """RGB from 0 to 1."""
        rows, centres, covariances, _ = self.project(view)
        image, colours = np.zeros((*view.size[::-1], 3)), self._splats.colours[rows].clip(0)
        _composite(centres, covariances, self._splats.opacities[rows], colours, image)
        return image.clip(0, 1)


@numba.njit(fastmath=True)
def _composite(centres: Array, covariances: Array, opacities: Array, colours: Array, image: Array) -> None:
    clear = np.ones(image.shape[:2])
    for i in range(len(centres)):
        u, v, uu, uv, vv = (
            centres[i, 0],
            centres[i, 1],
            covariances[i, 0, 0],
            covariances[i, 0, 1],
            covariances[i, 1, 1],
        )
        scale, reach = -0.5 / (uu * vv - uv * uv), math.sqrt(2 * math.log(max(255 * opacities[i], 1.0)))
        wide, high = reach * math.sqrt(uu), reach * math.sqrt(vv)
        for y in range(max(int(v - high), 0), min(int(v + high + 1), image.shape[0])):
            for x in range(max(int(u - wide), 0), min(int(u + wide + 1), image.shape[1])):
                if clear[y, x] > 1e-4:
                    du, dv = x + 0.5 - u, y + 0.5 - v
                    alpha = min(
                        opacities[i] * math.exp(scale * (vv * du * du - 2 * uv * du * dv + uu * dv * dv)), 0.999
                    )
                    if alpha >= 1 / 255:
                        for channel in range(3):
                            image[y, x, channel] += clear[y, x] * alpha * colours[i, channel]
                        clear[y, x] *= 1 - alpha
