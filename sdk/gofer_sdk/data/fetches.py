"""FetchMan's demonstrations: its expert in physics, seen through two cameras. Only successes are kept.

A row is one decision, with the expert's whole chunk. What the robot carries out has noise added, and now and then a
mistake, so that the rows also show how to recover.
"""

import collections
from dataclasses import dataclass
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import inverse, quaternion_at, rotate
from gofer_bridge.twin.model import SCENERY
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import QPOS, TICK
from gofer_runtime.planning import commands
from gofer_runtime.planning.merger import Merger, still_reference
from gofer_runtime.planning.progress import planar, progress
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.data.columns import (
    IMAGE,
    OBSERVED,
    POSE_NAMES,
    QPOS_NAMES,
    ROWS_PER_SECOND,
    SITUATION_NAMES,
    SPOTTING_NAMES,
    WRIST_IMAGE,
)
from gofer_sdk.data.recipe import Recording, Schema
from gofer_sdk.evaluation.lockstep import LATENCY, Lockstep
from gofer_sdk.evaluation.tracking import from_the_origin
from gofer_sdk.experts.fetcher import Fetcher, NoPlan
from gofer_sdk.houses.cameras import CAMERAS, COMPACT_SIZE, Fisheye
from gofer_sdk.houses.renderer import rendering
from gofer_sdk.houses.supply import Supply
from gofer_sdk.tasks.errands import TEMPLATES, TIME_LIMIT, Errand, draw_errand

_PICKS_EVERY = 5  # one episode in this many is a pick alone
_BETWEEN_ROWS = (0.4, 0.82)  # s
_NOISE = (0.002, 0.006)  # the deviation of each command's, drawn once an episode
_OLDEST_IMAGE = 0.12  # s. The runtime sends each camera's newest frame.
_BEYOND_VIEW = 0.15  # of the image, by which a thing's middle may be outside it and the thing still show
_STRAYING, _SNAPPING = (0.3, 0.12), 0.15  # shares of chunks, before the descent and in it; and of mistakes
_STRAY = np.array([0.1, 0.08, 0.2, 0.008, *[0.02] * 3, *[0.035] * 7, 0])
_TOPPLED = 0.5  # the cosine of the thing's tilt
_TRIES = 20


@dataclass(frozen=True)
class Attempt:
    errand: Errand
    failure: str | None
    rows: list[dict[str, Any]]
    truths: Array  # at each tick


@dataclass(frozen=True, kw_only=True)
class Fetches:
    houses: Supply
    controller: Bundle[ControllerManifest]
    image_size: tuple[int, int] = COMPACT_SIZE
    origins: dict[str, Any]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.houses.kinds))

    @property
    def schema(self) -> Schema:
        own = {
            "observation.state": ((COMMAND.state_values,), list(commands.NAMES[commands.HEIGHT :])),
            "action": ((commands.HORIZON, commands.VALUES), None),
            "done": ((1,), None),
            "qpos": ((QPOS,), QPOS_NAMES),
            "target": ((7,), POSE_NAMES),
            "situation": ((len(SITUATION_NAMES),), list(SITUATION_NAMES)),
            "spottings": ((len(CAMERAS), len(self.classes), len(SPOTTING_NAMES)), None),
        }
        return Schema(
            fps=ROWS_PER_SECOND,
            image_size=self.image_size,
            cameras=(IMAGE, WRIST_IMAGE),
            features=own | OBSERVED,
            tasks=[template.format(kind) for kind in self.classes for template in TEMPLATES],
            x264={"crf": "15", "g": "1"},
            largest_shard=20,
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"fetch": self.houses.kinds, "classes": self.classes, "image_size": self.image_size, **self.origins}

    def record(self, number: int, rng: np.random.Generator) -> Recording:
        picks_only, rejected = number % _PICKS_EVERY == _PICKS_EVERY - 1, list[str]()
        while len(rejected) < _TRIES:
            attempt = demonstrate(draw_errand(self.houses, self.houses.kinds, picks_only, rng), self.controller, rng)
            if attempt.failure is None:
                images, columns = self._film(attempt, rng)
                columns |= {
                    key: np.array([row[key] for row in attempt.rows])
                    for key in self.schema.features
                    if key not in columns
                }
                notes = {"mode": "pick" if picks_only else "fetch", "rejected": ", ".join(rejected)}
                return Recording(attempt.errand.instruction, columns, images, notes)
            rejected.append(attempt.failure)
        causes = ", ".join(f"{count} {cause}" for cause, count in collections.Counter(rejected).most_common())
        raise GoferError(
            f"the expert failed {_TRIES} times in a row ({causes}): check the houses, or choose other things"
        )

    def _film(self, attempt: Attempt, rng: np.random.Generator) -> tuple[list[Array], dict[str, Array]]:
        """The pictures, and the columns that describe them."""
        errand, images, spottings = attempt.errand, [], []
        ticks = np.array([row["tick"] for row in attempt.rows])
        ages = rng.integers(np.minimum(round(_OLDEST_IMAGE / TICK), ticks) + 1)
        with rendering(
            errand.house.spec, errand.probe.place, CAMERAS, self.image_size, rng, self.houses.assets
        ) as renderer:
            for truth in attempt.truths[ticks - ages]:
                images.append(np.vstack(renderer.pictures(truth, rng)))
                errand.probe.poser(truth)
                spottings.append(
                    [[_spotting(errand, camera, kind) for kind in self.classes] for camera in renderer.cameras]
                )
        return images, {"observation.image_age": TICK * ages[:, None], "spottings": np.array(spottings)}


def demonstrate(errand: Errand, controller: Bundle[ControllerManifest], rng: np.random.Generator) -> Attempt:
    lockstep, merger, rows = Lockstep(twin := errand.twin(rng), controller), Merger(), list[dict[str, Any]]()
    try:
        expert = Fetcher(errand, rng)
    except NoPlan as error:
        return Attempt(errand, str(error), rows, lockstep.truths)
    merger.reference = still_reference(from_the_origin(errand.frame[None])[0])
    follower, noise, index = commands.CommandFollower(merger), rng.uniform(*_NOISE), errand.index
    start, first = planar(lockstep.estimate), twin.truth.copy()
    upward = rotate(inverse(quaternion_at(twin.truth["things"][index], 3)), (0.0, 0.0, 1.0))

    def run_until(moment: float) -> None:
        while lockstep.now < moment:
            lockstep.follow(merger.reference)

    while lockstep.now < TIME_LIMIT:
        estimate, truth, asked = lockstep.estimate.copy(), twin.truth, lockstep.now
        chunk = expert.chunk(truth, state := follower.state(estimate))
        rows.append(
            {
                "tick": lockstep.ticks,
                "observation.state": state,
                "observation.progress": progress(start, planar(lockstep.estimate)),
                "action": chunk,
                "done": [expert.is_done],
                "qpos": truth["qpos"].copy(),
                "target": truth["things"][index].copy(),
                "situation": expert.situation(truth),
            }
        )
        run_until(asked + rng.uniform(*LATENCY))
        follower.follow(chunk + _stray(chunk, rng) + rng.normal(0, noise, chunk.shape), estimate, lockstep.now)
        run_until(asked + rng.uniform(*_BETWEEN_ROWS))
        thing = truth["things"][index]
        toppled = rotate(quaternion_at(thing, 3), upward)[2] < _TOPPLED
        mishaps = {"fell": truth["fell"], "knocked it off": errand.is_lost(first, truth)}
        for cause, happened in (mishaps | {"knocked it over": toppled and truth["gripped"] != index}).items():
            if happened:
                return Attempt(errand, cause, rows, lockstep.truths)
        if expert.is_done and errand.has_succeeded(lockstep.truths):
            return Attempt(errand, None, rows, lockstep.truths)
    return Attempt(errand, "out of time", rows, lockstep.truths)


def _stray(chunk: Array, rng: np.random.Generator) -> Array:
    """Now and then an offset to a whole chunk, which may also shut the gripper on nothing."""
    closes, walks = chunk[:, commands.GRIPPER], chunk[0, commands.VELOCITY].any()
    stray = rng.normal(0, _STRAY)
    stray[commands.VELOCITY] *= walks
    stray[commands.GRIPPER] = not walks and rng.random() < _SNAPPING
    return stray * (not closes[0] and rng.random() < _STRAYING[int(closes.any())])


def _spotting(errand: Errand, camera: Fisheye, kind: str) -> Array:
    probe, names = errand.probe, [name for name, thing in errand.house.things.items() if thing.kind == kind]
    bodies = [probe.model.body(SCENERY + name).id for name in ([errand.target] if errand.target in names else names)]
    spots = [spot for body in bodies if (spot := probe.spot(camera, body, -_BEYOND_VIEW)) is not None]
    return np.r_[1, min(spots, key=lambda spot: spot[2])] if spots else np.zeros(len(SPOTTING_NAMES))
