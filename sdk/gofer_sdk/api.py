"""What scripts use: call a policy, step the twin, add a task, add a camera. docs/python.md has an example of each.

These names stay from release to release, wherever their code moves. None of them needs torch.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Record, new_record
from gofer_bridge.errors import GoferError, nearest
from gofer_bridge.messages import COMMAND
from gofer_bridge.robot.description import JOINT_NAMES
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.client import PolicyClient
from gofer_runtime.commands.options import open_controller
from gofer_sdk.evaluation.closed_loop import Evaluation, ScoredPolicy
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.evaluation.staging import open_policy_bundle
from gofer_sdk.evaluation.trial import Draw, Trial
from gofer_sdk.scans.scene import Scene
from gofer_sdk.scenes.renderer import RoomRenderer
from gofer_sdk.scenes.room import furnished_room
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.episodes import episode_for
from gofer_sdk.tasks.navigation import Task, free_start, standing_at
from gofer_sdk.tasks.room_source import open_test_assets
from gofer_server.policy import open_policy

__all__ = [
    "JOINT_NAMES",
    "CameraModel",
    "GoferError",
    "PolicyClient",
    "RoomRenderer",
    "RoomTrial",
    "Trial",
    "Twin",
    "episode_for",
    "evaluate",
    "free_start",
    "furnished_room",
    "load_policy",
    "new_command",
    "standing_at",
]


def load_policy(bundle: str | Path, seed: int | None = None) -> ScoredPolicy:
    """A folder or a shipped policy, on the CPU. Its `infer` takes and gives what a `PolicyClient`'s does."""
    policy = open_policy(open_bundle(bundle, PolicyManifest))
    policy.rng = np.random.default_rng(seed)
    return policy


def new_command() -> Record:
    """For `Twin.send`, with every field zero."""
    return new_record(COMMAND)


def evaluate(
    bundle: str | Path,
    task: str | Draw,
    episodes: int,
    seed: int = 0,
    validation: bool = False,
    workers: int = 1,
    *,
    scene: str | Path | None = None,
    assets: str | Path | None = None,
    camera: CameraModel | None = None,
    inference_ms: float | None = None,
) -> dict[str, Any]:
    """Returns what `gofer eval --json` gives. Each parameter is that command's option of the same name.

    With more than one of `workers`, a `task` of your own must be importable.
    """
    if episodes < 1:
        raise GoferError("an evaluation needs at least one episode")
    stream = Stream.VALIDATION if validation else Stream.EVALUATION
    evaluation = evaluation_of(bundle, task, "tracker", seed, stream, scene, assets, camera)
    return replace(evaluation, inference_ms=inference_ms).run(episodes, workers)


def evaluation_of(
    bundle: str | Path,
    task: str | Draw,
    controller: str,
    seed: int,
    stream: Stream,
    scene: str | Path | None = None,
    assets: str | Path | None = None,
    camera: CameraModel | None = None,
) -> Evaluation:
    """Returns a checked `Evaluation`. `scene` and `assets` are directories, and `camera` replaces the bundle's."""
    if isinstance(task, str) and task not in list(Task):
        raise GoferError(f"there is no task {task!r}; the nearest is {nearest(task, map(str, Task))}")
    evaluation = Evaluation(
        policy=open_policy_bundle(bundle, camera),
        controller=open_controller(controller, None),
        task=Task(task) if isinstance(task, str) else task,
        seed=seed,
        stream=stream,
        scan=Scene(Path(scene)).room() if scene else None,
        assets=open_test_assets(Path(assets) if assets else None),
    )
    evaluation.check()
    return evaluation
