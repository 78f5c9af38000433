"""The two models as a source of motion."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn

from gofer_bridge.errors import GoferError
from gofer_sdk import checkpoints
from gofer_sdk.motion.diffusion.model import OVERLAP, SIZES, WINDOW, Given, MotionModel
from gofer_sdk.motion.diffusion.representation import Conditions
from gofer_sdk.motion.diffusion.text import embed
from gofer_sdk.motion.plan import Plan, Trajectory
from gofer_sdk.motion.planner import follow_plan

SHIPPED = Path(__file__).parent / "compact"
KIND = "motion"
_UNSURE = 16  # frames at the end of a window, which saw too little of what comes next
_SMOOTHING = 1.0  # frames, for the seams between tokens


def build_models(description: dict[str, Any]) -> nn.ModuleDict:
    size, text_values = SIZES[description["recipe"]["preset"]], description["text_values"]
    return nn.ModuleDict(
        {name: MotionModel(size, name == "interaction", text_values) for name in ("navigation", "interaction")}
    )


class Diffusion:
    def __init__(self, folder: Path, instructions: Sequence[str]) -> None:
        description = checkpoints.describe(folder)
        if description.get("kind") != KIND or description["unfinished"]:
            raise GoferError(f"{folder} is not a finished run of `gofer train motion`")
        self._models = build_models(description).eval()
        checkpoints.load(folder, self._models)
        self._texts = dict(zip(instructions, embed(instructions, description["recipe"]["text_encoder"]), strict=True))

    def __call__(self, plan: Plan, rng: np.random.Generator) -> Trajectory:
        torch.set_num_threads(1)  # so that the sums, and so the motion, do not depend on the machine's cores
        model, conditions = self._models["interaction" if plan.load else "navigation"], Conditions.of(plan)
        assert isinstance(model, MotionModel)
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        whole = self._texts[plan.instruction][None], conditions.geometry[None], conditions.grip[None]
        x = model.layout.encode(follow_plan(plan.opening()), conditions)
        while len(x) < len(plan.path):
            first = max(len(x) - OVERLAP, 0)
            known = torch.tensor([len(x) - first])
            given = Given(window(x, first, OVERLAP)[None], known, window(conditions.steps, first)[None], *whole)
            x = torch.cat([x, model.sample(given, generator)[0, int(known) : -_UNSURE]])
        smooth = gaussian_filter1d(x[: len(plan.path)].numpy(), _SMOOTHING, axis=0, mode="nearest")
        return model.layout.decode(torch.from_numpy(smooth), conditions, plan.contact)


def window(rows: Tensor, first: int, length: int = WINDOW) -> Tensor:
    """The last row is held beyond the end."""
    return rows[torch.arange(first, first + length).clamp(max=len(rows) - 1)]
