"""The loop of Flow-GRPO: play groups, learn from the mixed ones, and keep the weights that validate best."""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from gofer_bridge.errors import GoferError
from gofer_bridge.files import exclusively
from gofer_sdk import checkpoints
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.parallel import crew
from gofer_sdk.policy import presets
from gofer_sdk.policy.course import KEPT_AS
from gofer_sdk.refining.learner import Learner
from gofer_sdk.refining.objective import Group, joined
from gofer_sdk.refining.plots import plot_history
from gofer_sdk.refining.recipe import GrpoRecipe
from gofer_sdk.refining.rollouts import Job, Rollouts, packed
from gofer_sdk.refining.sampler import ANY, NoisySampler
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import Task
from gofer_sdk.trainer import Batch

_SINGLES_AT_ONCE = 4  # starts in a job, where each is played once
_Run = Callable[[Sequence[Job]], list[list[Group] | None]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Refinement:
    evaluation: Evaluation
    recipe: GrpoRecipe
    tasks: Sequence[Task]  # which take turns
    kept: Sequence[Task] = ()  # which are to stay as they are

    def run(self, folder: Path, updates: int, workers: int, ray: str | None = None) -> list[dict[str, float]]:
        """Carry on in `folder` until it has had this many updates. Returns the figures of each, from update 0."""
        policy, recipe = self.evaluation.policy, self.recipe
        if policy.manifest.is_base:
            raise GoferError(
                f"Flow-GRPO does not support base policies such as {policy.name}: refine `carry` or `fetch`"
            )
        network, parent, examples = presets.load(policy.folder)
        if not hasattr(network, "encoder"):
            raise GoferError(f"Flow-GRPO needs a policy with a frozen encoder, and {parent['network']} has none")
        description = parent | {"recipe": self._settings(), "cloned": parent.get("cloned", parent.get("recipe"))}
        sampler = recipe.sampler(policy.manifest.flow_steps or network.flow_steps)
        best, learner = copy.deepcopy(network), Learner(network, sampler, recipe)
        folder.mkdir(parents=True, exist_ok=True)
        with (
            exclusively(folder, "being trained into by another run"),
            crew(Rollouts(self.evaluation), workers, ray) as run,
        ):
            history = (checkpoints.resume_point(folder, self._settings()) or {}).get("history", [])
            learner.kept = self._decisions_to_keep(run, learner)
            if history:
                checkpoints.load(folder, best, learner.optimiser)
                learner.head.load_state_dict(checkpoints.owned_by(folder, "training"))
            with SummaryWriter(folder / "curves", purge_step=len(history)) as curves:
                for update in tqdm(range(len(history), updates + 1), "Refining", mininterval=5):
                    figures = self._play_and_learn(run, learner, update) if update else {}
                    if update % recipe.validate_every == 0 or update == updates:
                        figures["validation"] = self._validate(run, stored := _as_stored(learner.head), sampler)
                        if all(figures["validation"] >= each.get("validation", 0) for each in history):
                            best.head_parts().load_state_dict(stored)
                    history.append(figures)
                    for name, value in figures.items():
                        curves.add_scalar(f"Flow-GRPO/{name}", value, update)
                    state, training = description | {"history": history}, learner.head.state_dict()
                    checkpoints.save(folder, best, learner.optimiser, state, examples, training=training)
                    if update and "validation" in figures:
                        plot_history(history, f"{policy.folder.name} on {', '.join(self.tasks)}", folder / "curves.png")
        return list(history)

    def _settings(self) -> dict[str, object]:
        evaluation = self.evaluation
        sources = {"from": evaluation.policy.digest, "controller": evaluation.controller.digest}
        tasks = {"tasks": list(self.tasks), "keep": list(self.kept), "fetch": list(evaluation.houses.kinds)}
        return dataclasses.asdict(self.recipe) | sources | tasks

    def _decisions_to_keep(self, run: _Run, cloned: Learner) -> Batch:
        if not self.kept:
            return {}
        sampler = dataclasses.replace(cloned.sampler, scored_steps=ANY)
        job = Job(packed(cloned.head.state_dict()), Stream.TRAINING, self.kept, range(0), sampler, 1, True)
        groups = _played(run, job, range(self.recipe.kept_starts * len(self.kept)), _SINGLES_AT_ONCE)
        return joined([group.decisions for group in groups])

    def _play_and_learn(self, run: _Run, learner: Learner, update: int) -> dict[str, float]:
        recipe, weights = self.recipe, packed(learner.head.state_dict())
        job = Job(weights, Stream.TRAINING, self.tasks, range(0), learner.sampler, recipe.group_size)
        groups = _played(run, job, range((update - 1) * recipe.groups, update * recipe.groups), 1)
        return {
            "success": torch.cat([group.rewards for group in groups]).mean().item(),
            "seconds": torch.cat([group.seconds for group in groups]).mean().item(),
            "mixed": sum(group.is_mixed for group in groups) / len(groups),
            **learner.learn(groups, torch.Generator().manual_seed(hash((recipe.seed, update)))),
        }

    def _validate(self, run: _Run, weights: Batch, sampler: NoisySampler) -> float:
        """With the plain sampler, which is what is exported."""
        job = Job(
            packed(weights), Stream.VALIDATION, self.tasks, range(0), dataclasses.replace(sampler, noise_level=0), 1
        )
        groups = _played(run, job, range(self.recipe.validation_starts), _SINGLES_AT_ONCE)
        return torch.cat([group.rewards for group in groups]).mean().item()


def _played(run: _Run, job: Job, starts: range, at_once: int) -> list[Group]:
    results = run([job._replace(starts=starts[first:][:at_once]) for first in range(0, len(starts), at_once)])
    if not any(results):
        raise GoferError("every worker was killed, perhaps for want of memory: run again, with fewer --workers")
    if lost := results.count(None):
        tqdm.write(f"{lost} of {len(results)} jobs were lost with their workers", sys.stderr)
    return list(itertools.chain.from_iterable(filter(None, results)))


def _as_stored(head: nn.Module) -> Batch:
    """Weights rounded as a compact bundle stores them."""
    return {
        name: each.detach().to(KEPT_AS).float() if isinstance(each, nn.Parameter) else each
        for name, each in head.state_dict(keep_vars=True).items()
    }
