"""Training the two motion models, on the planner's motion and on recorded clips."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gofer_sdk.motion.cleanup import clean_up
from gofer_sdk.motion.diffusion.model import OVERLAP, WINDOW, Given, MotionModel
from gofer_sdk.motion.diffusion.recordings import explain
from gofer_sdk.motion.diffusion.representation import Conditions
from gofer_sdk.motion.diffusion.source import KIND, build_models
from gofer_sdk.motion.diffusion.text import embed
from gofer_sdk.motion.motion import Motion
from gofer_sdk.motion.plan import Plan, Trajectory
from gofer_sdk.motion.planner import follow_plan
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.modes import Mode
from gofer_sdk.tasks.plans import room_and_plan
from gofer_sdk.trainer import Batch, training

_Clip = tuple[Plan, Trajectory]
_LEAST_RECORDED_SHARE = 0.1  # of the samples, however few the recordings
_OPENING_SHARE = 0.25  # of the samples: they begin with their clip, from one known frame
_START_NOISE = 0.1  # of each value's deviation, at most: a window follows a sample, which is never exact
_PEAK_RATE = 2e-3 * 128  # over the model's width


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotionRecipe:
    seed: int = 0
    clips: int = 2400
    navigation_steps: int = 9000
    interaction_steps: int = 14000
    batch: int = 32


def train_motion(
    folder: Path, recipe: MotionRecipe, preset: str, text_encoder: str, recordings: Sequence[Motion], workers: int
) -> None:
    """Train into `folder`, carrying on from its checkpoint if it has one."""
    torch.manual_seed(recipe.seed)
    settings = dataclasses.asdict(recipe) | {"preset": preset, "text_encoder": text_encoder}
    settings["recorded_frames"] = sum(len(motion.qpos) for motion in recordings)
    description: dict[str, Any] = {"kind": KIND, "recipe": settings, "text_values": embed(["a"], text_encoder).shape[1]}
    models = build_models(description)
    stages = recipe.navigation_steps, recipe.interaction_steps
    with training(folder, models, description, sum(stages), workers) as trainer:
        planned = list(
            run_jobs(functools.partial(_planned_clip, recipe.seed), range(recipe.clips), workers, "Planning")
        )
        recorded = [explain(version) for motion in recordings for version in (motion, motion.mirrored())]
        for (name, model), steps in zip(models.items(), stages, strict=True):
            assert isinstance(model, MotionModel)
            windows = _Windows(model, planned, recorded, text_encoder, recipe.batch)
            model.fit(windows.x)
            trainer.stage(name.title(), model, steps, _PEAK_RATE / model.size.width, windows.batches, windows.loss)


def _planned_clip(seed: int, index: int) -> _Clip:
    _, plan = room_and_plan(list(Mode)[index % len(Mode)], generator(Stream.TRAINING, seed, index))
    return plan, clean_up(plan, follow_plan(plan))


class _Windows:
    """One model's clips, end to end."""

    def __init__(
        self, model: MotionModel, planned: list[_Clip], recorded: list[_Clip], text_encoder: str, batch: int
    ) -> None:
        self._batch = batch
        groups = [
            [clip for clip in group if bool(clip[0].load) == model.layout.with_box] for group in (planned, recorded)
        ]
        plans, trajectories = zip(*groups[0], *groups[1], strict=True)
        conditions = list(map(Conditions.of, plans))
        self.x = torch.cat(list(map(model.layout.encode, trajectories, conditions, strict=True)))
        self._model, self._steps = model, torch.cat([given.steps for given in conditions])
        texts, which = np.unique([plan.instruction for plan in plans], return_inverse=True)
        self._whole = (
            embed(texts.tolist(), text_encoder)[which],
            torch.stack([given.geometry for given in conditions]),
            torch.stack([given.grip for given in conditions]),
        )
        self._lengths = torch.tensor([len(plan.path) for plan in plans])
        self._starts, self._chances = self._lengths.cumsum(0) - self._lengths, self._lengths.float()
        if groups[1]:
            from_recordings = self._chances[len(groups[0]) :]
            from_recordings *= (_LEAST_RECORDED_SHARE * self._chances.sum() / from_recordings.sum()).clamp(min=1)

    def batches(self, first_step: int) -> Iterator[Batch]:
        count = self._batch
        while True:
            clips, opens = self._chances.multinomial(count, replacement=True), torch.rand(count) < _OPENING_SHARE
            lengths = self._lengths[clips, None]
            first = (torch.rand(count, 1) * (lengths - WINDOW // 3).clamp(min=0) * ~opens[:, None]).long()
            rows = self._starts[clips, None] + torch.minimum(first + torch.arange(WINDOW), lengths - 1)
            given = torch.where(opens, 1, OVERLAP), self._steps[rows], *(part[clips] for part in self._whole)
            yield dict(zip(("x", *Given._fields[1:]), (self.x[rows], *given), strict=True))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        x, *given = batch.values()
        noise = _START_NOISE * torch.rand(len(x), 1, 1) * torch.randn_like(x[:, :1]) * self._model.deviation
        return self._model.loss(x, Given(x[:, :OVERLAP] + noise, *given))
