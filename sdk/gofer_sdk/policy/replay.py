"""Experience replay: episodes of a parent's tasks that the fine-tuning data lacks, so that they are retained."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gofer_bridge.camera import CameraModel
from gofer_runtime.commands.options import open_controller
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk.data.demonstrations import Demonstrations
from gofer_sdk.data.fetches import Fetches
from gofer_sdk.data.generation import generate
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.recipe import Recipe
from gofer_sdk.data.synthesis import Synthesiser
from gofer_sdk.data.trajectories import Trajectories
from gofer_sdk.data.world import World
from gofer_sdk.experts.lessons import TAUGHT
from gofer_sdk.houses.supply import Supply
from gofer_sdk.houses.things import THINGS
from gofer_sdk.motion.planner import follow_plan
from gofer_sdk.policy.flow import FlowPolicy
from gofer_sdk.tasks import errands
from gofer_sdk.tasks.modes import Mode, instructions

_STEPS_PER_EPISODE = 20  # training steps for each replayed episode of a task
_MAX_EPISODES_PER_TASK = 300
_SEED_OFFSET = 2**40  # keeps replayed episodes apart from those of the seeds that users give to `gofer generate`


@dataclass(frozen=True)
class Replay:
    recipes: list[tuple[Recipe, int]]  # each with its number of tasks: modes, or kinds of object
    replayed: list[str]  # the parent's instructions that only `recipes` have
    lost: list[str]  # those that neither they nor the new data have

    def generate_datasets(self, output_directory: Path, step_count: int, seed: int, workers: int) -> list[Dataset]:
        """Generates or resumes the datasets under `output_directory`, sized for a run of `step_count` steps."""
        episodes_per_task = min(step_count // _STEPS_PER_EPISODE, _MAX_EPISODES_PER_TASK)
        datasets = []
        for index, (recipe, task_count) in enumerate(self.recipes if episodes_per_task else ()):
            episode_count = episodes_per_task * task_count + 1  # the first is held out
            print(f"replaying {episode_count} episodes of the parent's other tasks", file=sys.stderr)
            # Under torchrun each process makes its own copy, since a dataset has one writer.
            root = output_directory / "replay" / f"{os.environ.get('RANK', '0')}-{index}"
            generate(root, recipe, episode_count, _SEED_OFFSET + seed, workers)
            datasets.append(Dataset(root))
        return datasets


def plan_replay(parent: FlowPolicy, taught: Sequence[str], camera: CameraModel) -> Replay:
    """Returns what to replay, through `camera`, when `parent` is fine-tuned on data with the instructions `taught`."""
    omitted = [text for text in parent.instructions.known if text not in taught]
    if parent.space is KINEMATIC:
        recipes = _list_kinematic_recipes(set(omitted), World(camera=camera))
    else:
        recipes = _list_fetch_recipes(set(omitted))
    available = {text for recipe, _ in recipes for text in recipe.schema.tasks}
    return Replay(
        recipes, [text for text in omitted if text in available], [text for text in omitted if text not in available]
    )


def _list_kinematic_recipes(omitted: set[str], world: World) -> list[tuple[Recipe, int]]:
    """Modes that share a wording are all replayed, since "walk to the table" is also said with a box in hand."""
    demonstrated = tuple(mode for mode in TAUGHT if omitted.intersection(instructions([mode], None)))
    remaining = omitted.difference(instructions(demonstrated, None))
    paired = tuple(mode for mode in Mode if remaining.intersection(instructions([mode], None)))
    recipes: list[tuple[Recipe, int]] = []
    if demonstrated:
        recipes.append((Demonstrations(modes=demonstrated, world=world), len(demonstrated)))
    if paired:
        synthesiser = Synthesiser(None, follow_plan, open_controller("tracker", None), rehearse=False)
        trajectories = Trajectories(modes=paired, synthesiser=synthesiser, world=world, image_every=10, origins={})
        recipes.append((trajectories, len(paired)))
    return recipes


def _list_fetch_recipes(omitted: set[str]) -> list[tuple[Recipe, int]]:
    kinds = tuple(kind for kind in THINGS if any(template.format(kind) in omitted for template in errands.TEMPLATES))
    if not kinds:
        return []
    return [(Fetches(houses=Supply(kinds), controller=open_controller("tracker", None), origins={}), len(kinds))]
