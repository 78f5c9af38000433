"""Optimising fused splats against their frames, with gsplat. This has never run on a GPU.

Depth has already put a splat on every surface, so none is added or removed.
"""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from gofer_sdk.scans.capture import Frame
from gofer_sdk.splats.cuda_rasteriser import rasterise
from gofer_sdk.splats.splats import Splats

_RATES = (2e-4, 5e-3, 1e-3, 5e-2, 2.5e-3)  # of the means in m, log scales, rotations, logit opacities and colours
_SSIM_WEIGHT, _DEPTH_WEIGHT = 0.2, 0.5  # the depth term, for each metre, keeps the surfaces where the robot needs them


def refine(splats: Splats, frames: Sequence[Frame], steps: int, device: str = "cuda") -> Splats:
    start = splats.means, np.log(splats.scales), splats.rotations, -np.log(1 / splats.opacities - 1), splats.colours
    values = [torch.tensor(part, dtype=torch.float32, device=device, requires_grad=True) for part in start]
    optimiser = torch.optim.Adam(
        [{"params": [value], "lr": rate} for value, rate in zip(values, _RATES, strict=True)], eps=1e-15
    )

    def shapes() -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        means, scales, rotations, opacities, colours = values
        return means, scales.exp(), functional.normalize(rotations), opacities.sigmoid(), colours

    rng = np.random.default_rng(0)
    for step in trange(steps, desc="Optimising", leave=False, disable=None):
        frame = frames[int(rng.integers(len(frames)))]
        (image, view), (depth, _) = frame.read_colour(), frame.read_depth()
        drawn, wanted = rasterise(*shapes(), view), values[0].new_tensor(image) / 255
        loss = (1 - _SSIM_WEIGHT) * functional.l1_loss(drawn[..., :3], wanted) + _SSIM_WEIGHT * (
            1 - _ssim(drawn[..., :3], wanted)
        )
        if frame.colour_zoom == 1:
            measured = drawn.new_tensor(cv2.resize(depth, view.size, interpolation=cv2.INTER_NEAREST_EXACT))
            loss = loss + _DEPTH_WEIGHT * ((drawn[..., 3] - measured).abs() * (measured > 0)).mean()
        optimiser.param_groups[0]["lr"] = _RATES[0] * 0.01 ** (step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    means, scales, rotations, opacities, colours = (part.detach().cpu().numpy() for part in shapes())
    return dataclasses.replace(
        splats, means=means, scales=scales, rotations=rotations, opacities=opacities, colours=colours
    )


def _ssim(a: Tensor, b: Tensor) -> Tensor:
    """Over windows of 7 x 7 pixels."""
    moments = functional.avg_pool2d(torch.stack([a, b, a * a, b * b, a * b]).permute(0, 3, 1, 2), 7, 1)
    mean_a, mean_b, aa, bb, ab = moments
    squares = mean_a**2 + mean_b**2
    return (
        (2 * mean_a * mean_b + 1e-4)
        * (2 * (ab - mean_a * mean_b) + 9e-4)
        / (squares + 1e-4)
        / (aa + bb - squares + 9e-4)
    ).mean()
