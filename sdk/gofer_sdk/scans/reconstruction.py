"""From a capture to metric splats, with a score on frames that they were not made from."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from gofer_sdk.scans.capture import Capture, Frame
from gofer_sdk.scans.fusion import colour_zoom, fuse
from gofer_sdk.splats.choice import has_gsplat, open_rasteriser
from gofer_sdk.splats.splats import Splats

_HELD_OUT = 8  # one frame in this many


def reconstruct(capture: Capture, voxel: float, steps: int) -> tuple[Splats, dict[str, Any]]:
    held_out = capture.frames[min(_HELD_OUT, len(capture.frames)) // 2 :: _HELD_OUT]
    used = [frame for frame in capture.frames if not any(frame is other for other in held_out)]
    zoom = colour_zoom(used)
    used, held_out = ([dataclasses.replace(frame, colour_zoom=zoom) for frame in part] for part in (used, held_out))
    splats, steps = fuse(used, voxel), steps * has_gsplat()
    if steps:
        from gofer_sdk.scans.refinement import refine

        splats = refine(splats, used, steps)
    counts = {"frames": len(used), "held_out_frames": len(held_out), "skipped_frames": capture.skipped}
    return splats, counts | {"colour_zoom": zoom, "gsplat_steps": steps, "psnr_db": psnr(splats, held_out)}


def psnr(splats: Splats, frames: Sequence[Frame]) -> float:
    """The mean over frames, of whole images: what the splats do not cover is black, and counts."""
    rasteriser, views = open_rasteriser(splats), (frame.read_colour() for frame in frames)
    return float(np.mean([cv2.PSNR(rasteriser.draw(view), image) for image, view in views]))
