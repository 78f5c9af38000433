"""The sources of motion, by name."""

from collections.abc import Sequence
from pathlib import Path

from gofer_runtime.bundle.bundle import sha256_of
from gofer_sdk.motion.plan import MotionSource
from gofer_sdk.motion.planner import follow_plan

PLANNER, DIFFUSION = "planner", "diffusion"


def open_source(name: str, instructions: Sequence[str]) -> tuple[MotionSource, str]:
    """The source, and its fingerprint. Any other name is a folder of diffusion models."""
    if name == PLANNER:
        return follow_plan, PLANNER
    from gofer_sdk.checkpoints import FILE_NAME
    from gofer_sdk.motion.diffusion.source import SHIPPED, Diffusion

    folder = SHIPPED if name == DIFFUSION else Path(name)
    return Diffusion(folder, instructions), sha256_of(folder / FILE_NAME)[:16]
