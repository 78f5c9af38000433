"""Drawing splats with gsplat. This has never run on a GPU: its tests put a plain compositor in gsplat's place."""

import dataclasses
import math

import gsplat
import numpy as np
import torch
from torch import Tensor

from gofer_bridge.compiled import Array
from gofer_sdk.splats.shading import UNLIT, Shading
from gofer_sdk.splats.splats import BLUR, NEAR, Splats, Viewpoint


def rasterise(
    means: Tensor, scales: Tensor, rotations: Tensor, opacities: Tensor, colours: Tensor, view: Viewpoint
) -> Tensor:
    """(height, width, 5): RGB already weighted by cover, the mean depth, and the cover. It is differentiable."""
    to_camera, matrix = (means.new_tensor(values)[None] for values in (np.linalg.inv(view.pose), view.matrix))
    image, cover, _ = gsplat.rasterization(
        means,
        rotations,
        scales,
        opacities,
        colours,
        to_camera,
        matrix,
        *view.size,
        NEAR,
        eps2d=BLUR,
        render_mode="RGB+ED",
    )
    return torch.cat([image[0], cover[0]], -1)


class CudaRasteriser:
    def __init__(self, splats: Splats, device: str = "cuda") -> None:
        columns = [getattr(splats, field.name) for field in dataclasses.fields(splats)]
        *self._shape, self._colours, harmonics, self._frame, self._normals = (
            torch.tensor(column, dtype=torch.float32, device=device) for column in (*columns, splats.normals())
        )
        self._harmonics = torch.nn.functional.pad(harmonics, (0, 0, 1, 0))  # the constant term is in the colours

    @torch.inference_mode()
    def draw(
        self, view: Viewpoint, shading: Shading = UNLIT, behind: Array | None = None, depth: Array | None = None
    ) -> Array:
        """As the CPU's, but a mesh hides the splats of a pixel all or none, by their mean depth."""
        (means, scales, rotations, opacities), colours = self._shape, self._colours
        rays = means - means.new_tensor(view.pose[:3, 3])
        if degree := math.isqrt(self._harmonics.shape[1]) - 1:
            colours = colours + gsplat.spherical_harmonics(degree, rays @ self._frame, self._harmonics)
        facing = -(self._normals * rays).sum(1).sign() * (self._normals @ means.new_tensor(shading.toward_light))
        shade = shading.ambient + shading.direct * (facing.clamp(min=0) + (1 - self._normals.norm(dim=1)) / 2)
        drawn = rasterise(means, scales, rotations, opacities, colours.clamp(min=0) * shade[:, None], view)
        image, splat_depth, cover = drawn.split([3, 1, 1], -1)
        image = 255 * image
        if behind is not None and depth is not None:
            meshes, in_front = means.new_tensor(behind), means.new_tensor(depth)[..., None] < splat_depth
            image = torch.where(in_front, meshes, image + (1 - cover) * meshes)
        return (image + 0.5).clamp(max=255).byte().cpu().numpy()
