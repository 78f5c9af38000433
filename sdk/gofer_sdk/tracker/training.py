"""Training the tracker: distil a public controller by DAgger, then improve on it by PPO.

PPO from nothing would take days on two cores. The teacher gets the student walking in minutes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gofer_bridge.compiled import Array
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_sdk import checkpoints
from gofer_sdk.motion.motion import Motion
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tracker.clips import ClipBank
from gofer_sdk.tracker.environment import TrackingEnvironment
from gofer_sdk.tracker.network import MANIFEST, ActorCritic
from gofer_sdk.tracker.ppo import Ppo

_SAVE_EVERY = 25  # rounds; the robots are drawn anew as often
_REPLAY_ROUNDS = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrackerRecipe:
    seed: int = 0
    robots: int = 512
    ticks: int = 24  # that each robot runs in a round
    clips: int = 400  # of each generated kind
    distil_rounds: int = 40
    ppo_rounds: int = 2000


def train_tracker(
    folder: Path, recipe: TrackerRecipe, teacher: Bundle[ControllerManifest], recordings: Sequence[Motion], threads: int
) -> None:
    """Train into `folder`, carrying on from its checkpoint if it has one."""
    torch.set_num_threads(threads)
    torch.manual_seed(recipe.seed)
    settings = dataclasses.asdict(recipe)
    saved = checkpoints.resume_point(folder, settings)
    first_round = saved["round"] if saved else 0
    bank = ClipBank(generator(Stream.TRAINING, recipe.seed), recordings, recipe.clips)
    environment = TrackingEnvironment(
        bank, recipe.robots, generator(Stream.TRAINING, recipe.seed, first_round), threads
    )
    model = ActorCritic()
    ppo = Ppo(model, environment, recipe.ticks)
    if saved:
        checkpoints.load(folder, model, ppo.optimiser)
        ppo.rate = saved["rate"]
    else:
        _distil(model, environment, environment.teacher(teacher, threads), recipe)

    rounds = tqdm(range(first_round, recipe.ppo_rounds), "PPO", recipe.ppo_rounds, initial=first_round, mininterval=5)
    for index in rounds:
        rounds.set_postfix(ppo.run_round(index, index / recipe.ppo_rounds), refresh=False)
        if (index + 1) % _SAVE_EVERY == 0 or index + 1 == recipe.ppo_rounds:
            state = {"round": index + 1, "rate": ppo.rate, "manifest": MANIFEST.model_dump(exclude_none=True)}
            examples = {"observation": torch.tensor(environment.observations[:8])}
            checkpoints.save(folder, model, ppo.optimiser, {"kind": "tracker", "recipe": settings, **state}, examples)
            environment.change_robots()


def _distil(
    model: ActorCritic, environment: TrackingEnvironment, teacher: Callable[[], Array], recipe: TrackerRecipe
) -> None:
    actor = model.actor
    optimiser = torch.optim.Adam(actor.parameters(), 1e-3, fused=True)
    seen: list[torch.Tensor] = []
    taught: list[torch.Tensor] = []
    rounds = tqdm(range(recipe.distil_rounds), "Distilling", mininterval=5)
    for index in rounds:
        # The student takes over the robots one by one, during the first third.
        student_drives = torch.arange(recipe.robots)[:, None] < recipe.robots * (3 * index / recipe.distil_rounds - 0.2)
        for _ in range(recipe.ticks):
            observations, labels = torch.tensor(environment.observations), torch.from_numpy(teacher())
            seen.append(observations)
            taught.append(labels)
            with torch.no_grad():
                actions = torch.where(student_drives, actor(observations), labels)
            environment.step((actions + 0.1 * torch.randn_like(actions)).numpy())
        del seen[: -_REPLAY_ROUNDS * recipe.ticks], taught[: -_REPLAY_ROUNDS * recipe.ticks]
        inputs, targets = torch.cat(seen), torch.cat(taught)
        if index < 4:
            actor.fit_normalisation(inputs)
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1.0, 2.1 - 2 * index / recipe.distil_rounds)
        for rows in torch.randint(len(inputs), (5 * recipe.ticks, recipe.robots)):
            loss = torch.nn.functional.smooth_l1_loss(actor(inputs[rows]), targets[rows], beta=0.3)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        rounds.set_postfix(loss=loss.item(), root_cm=100 * np.median(environment.errors[:, 0]), refresh=False)
