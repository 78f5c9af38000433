"""Scoring a policy on a task, in physics, on the estimator."""

import collections
import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_bridge.twin.head_camera import EXPOSURE
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest, PolicyManifest
from gofer_runtime.daemon.settings import Limits, Settings
from gofer_runtime.instructions import split_steps
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.evaluation import footwork
from gofer_sdk.evaluation.house_trial import HouseTrial, draw_look
from gofer_sdk.evaluation.live import run_live
from gofer_sdk.evaluation.play import Play, Turns, playing
from gofer_sdk.evaluation.policy_run import Control
from gofer_sdk.evaluation.results import EpisodeResult, summarise
from gofer_sdk.evaluation.room_trial import RoomTrial, create_room_trial
from gofer_sdk.evaluation.trial import Draw, Trial
from gofer_sdk.houses.supply import Supply
from gofer_sdk.parallel import run_jobs
from gofer_sdk.scenes.randomisation import Randomisation
from gofer_sdk.scenes.room import Room
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks import benchmark
from gofer_sdk.tasks.errands import TEMPLATES, draw_errand
from gofer_sdk.tasks.navigation import ERRANDS, NAVIGATION_TASKS, SEARCH_TASKS, Task, two_targets
from gofer_sdk.tasks.room_source import RoomSource
from gofer_sdk.tasks.scoring import compute_path_efficiency
from gofer_server.policy import open_policy

if TYPE_CHECKING:
    from gofer_sdk.scenes.assets import AssetLibrary

NEGLIGIBLE_INFERENCE_MS = 20.0
"""An inference time up to this, one tick, does not delay replies, so that runs of compact policies are repeatable."""

_TIMED_CALL_COUNT = 5
_KEPT_EVERY = 3  # ticks
# A seed's meaning rests on this order.
_STREAMS = [Task.WALK_TO, Task.TURN_AROUND, Control.OTHER_OBJECT, *list(Task)[2:]]
_CUSTOM_TASK_STREAM = 1000


class ScoredPolicy(Protocol):
    """A policy in this process. `rng` is replaced for each episode, so that its noise is repeatable."""

    rng: np.random.Generator

    def infer(self, observation: dict[str, Any], /) -> dict[str, Any]: ...


_open_policies: dict[str, ScoredPolicy] = {}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    policy: Bundle[PolicyManifest]  # its manifest also gives the head camera
    controller: Bundle[ControllerManifest]
    task: Task | Draw
    seed: int
    stream: Stream = Stream.EVALUATION
    control: Control = Control.NONE
    replan_hz: float | None = None
    scan: Room | None = None
    assets: AssetLibrary | None = None  # for cluttered rooms
    absent_names: tuple[str, ...] = ()  # in place of the default list
    inference_ms: float | None = None  # `run` measures it if it is None; `play` and `run_episode` then take it as 0
    randomisation: Randomisation = Randomisation.NONE
    exposure: float = EXPOSURE
    live: bool = False
    houses: Supply = Supply(benchmark.KINDS)  # noqa: RUF009 (it is frozen)

    def check(self) -> None:
        """Raises `GoferError` unless the task has an episode, and the policy knows what it will be told."""
        manifest = self.policy.manifest
        if not callable(self.task):
            self._check_policy_kind(self.task)
        if self.control is Control.OTHER_OBJECT and (self.task is not Task.WALK_TO or not self._rooms.is_plain):
            raise GoferError("--control other-object needs --task walk-to, a compact policy, and plain generated rooms")
        if self.task in ERRANDS:
            instructions = [TEMPLATES[0].format(kind) for kind in self.houses.kinds]
        else:
            instructions = [self.trial(0)[0].instruction]
        for instruction in instructions:
            split_steps(manifest, instruction)

    def has_same_episodes(self, other: Evaluation) -> bool:
        """Returns whether `other`, which differs only in its policy, samples the same starts and instructions."""
        if self.task not in NAVIGATION_TASKS or (self._rooms.is_plain and other._rooms.is_plain):
            return True
        first = self.policy.manifest
        second = other.policy.manifest
        has_same_names = first.is_base or set(first.instructions) == set(second.instructions)
        return first.is_base == second.is_base and first.camera.model == second.camera.model and has_same_names

    def run(self, episodes: int, workers: int) -> dict[str, Any]:
        """Returns the report of the first `episodes` episodes, run in `workers` processes."""
        evaluation = self.with_inference_time()
        return evaluation.summarise(evaluation.run_episodes(episodes, workers))

    def with_inference_time(self) -> Self:
        """Returns a copy with the policy's measured `inference_ms`, unless that is fixed or the run is in real time."""
        if self.inference_ms is not None or self.live:
            return self
        return replace(self, inference_ms=self._measure_inference_ms())

    def run_episodes(self, episodes: int, workers: int, ray: str | None = None) -> list[EpisodeResult]:
        """Runs in `workers` processes or on the cluster `ray`. In real time an episode needs the whole machine."""
        return list(run_jobs(self.run_episode, range(episodes), 1 if self.live else workers, self.title, ray))

    def summarise(self, results: list[EpisodeResult]) -> dict[str, Any]:
        """Returns the report of `results`. In real time, they hold the inference time themselves."""
        return {"inference_ms": self.inference_ms} | summarise(results)

    def film_failures(self, results: list[EpisodeResult], most: int, workers: int) -> list[tuple[str, bytes]]:
        """Returns a caption and an MP4 for up to `most` failures, of as many different causes as there are."""
        failed = [(index, result) for index, result in enumerate(results) if result.failure]
        seen = collections.defaultdict[str | None, Iterator[int]](itertools.count)
        failed.sort(key=lambda pair: next(seen[pair[1].failure]))
        return list(run_jobs(self._film, failed[:most], workers, "Filming"))

    @property
    def title(self) -> str:
        return getattr(self.task, "__name__", str(self.task))

    @property
    def is_benchmark(self) -> bool:
        fixed = Stream.EVALUATION, benchmark.SEED, Supply(benchmark.KINDS)
        return self.task in ERRANDS and (self.stream, self.seed, self.houses) == fixed

    def trial(self, index: int) -> tuple[Trial, np.random.Generator]:
        """Returns episode `index`, and the stream that its disturbances come from."""
        manifest = self.policy.manifest
        if callable(self.task):
            rng = generator(self.stream, self.seed, _CUSTOM_TASK_STREAM, index)
            trial = self.task(rng)
            return trial.adapt_to_policy(manifest) if isinstance(trial, RoomTrial) else trial, rng
        is_paired = self.control is Control.OTHER_OBJECT
        indices = (_STREAMS.index(self.control), index // 2) if is_paired else (_STREAMS.index(self.task), index)
        rng = generator(self.stream, self.seed, *indices)
        if self.task in ERRANDS:
            errand = draw_errand(self.houses, self.houses.kinds, self.task is Task.PICK, rng)
            if self.is_benchmark:
                benchmark.check_start(self.task, index, errand)
            return HouseTrial(errand, draw_look(rng), (manifest.camera.width, manifest.camera.height)), rng
        if is_paired:
            episode = two_targets(rng)[index % 2]
        else:
            episode = self._rooms.sample_episode(self.task, rng, self.absent_names)
        if self.live:
            episode = replace(episode, posture=None)
        trial = create_room_trial(episode, manifest)
        return replace(trial, randomisation=self.randomisation, exposure=self.exposure), rng

    def run_episode(self, index: int, policy: ScoredPolicy | None = None) -> EpisodeResult:
        """Plays and scores episode `index`. In lock-step, `policy` replaces the bundle's own."""
        trial, rng = self.trial(index)
        if self.live:
            settings = Settings(controller=self.controller, policy=self.policy, limits=Limits(replan_hz=self.replan_hz))
            live = run_live(trial, rng, settings)
            cause = live.report["failure"]
            outcome = live.report["outcome"]
            truths = live.truths
            median_ms = live.report["inference_ms"]["p50"]
            measures = {"seconds": [live.report["seconds"]], "inference_ms": [] if median_ms is None else [median_ms]}
        else:
            play = self.play(trial, rng, policy)
            cause = play.failure()
            outcome = str(play.outcome)
            truths = play.lockstep.truths
            measures = {"seconds": [play.lockstep.now]}
            feet = {"foot": footwork.frames_of(truths["qpos"]), "reference_foot": play.lockstep.references}
            for name, frames in feet.items():
                measures[f"{name}_lift_m"] = footwork.lifts(frames)
                measures[f"{name}_slide_m_per_s"] = footwork.slides(frames)
        return EpisodeResult(
            failure=cause,
            outcome=outcome,
            fell=bool(truths["fell"].any()),
            collided=bool(truths["hit"].any()),
            name=_get_object_name(trial),
            path_efficiency=(
                compute_path_efficiency(trial.episode, truths) if isinstance(trial, RoomTrial) and not cause else None
            ),
            sums={name: (sum(values), len(values)) for name, values in measures.items()},
            truths=(truths[::_KEPT_EVERY] if cause else truths[:0]).copy(),
        )

    def play(self, trial: Trial, rng: np.random.Generator, policy: ScoredPolicy | None = None) -> Play:
        """Plays `trial` to its end in lock-step, with disturbances from `rng`. `policy` replaces the bundle's own."""
        if policy is None:
            policy = self._get_policy()
        inference_ms = self.inference_ms or 0.0
        delay = inference_ms / 1000 if inference_ms > NEGLIGIBLE_INFERENCE_MS else 0.0
        manifest = self.policy.manifest
        with playing(trial, rng, self.controller, manifest, policy.infer, self.replan_hz, self.control, delay) as play:
            policy.rng = play.policy_rng
            while play.tick():
                pass
        return play

    @functools.cached_property
    def _rooms(self) -> RoomSource:
        return RoomSource(self.policy.manifest, self.scan, self.assets)

    def _check_policy_kind(self, task: Task) -> None:
        manifest = self.policy.manifest
        if task in ERRANDS:
            is_capable, shipped_name = manifest.space is COMMAND, "fetch"
        elif task in SEARCH_TASKS:
            is_capable, shipped_name = manifest.is_base, "carry-base"
        else:
            is_capable = manifest.space is not COMMAND and (task in NAVIGATION_TASKS or not manifest.is_base)
            shipped_name = "carry"
        if not is_capable:
            raise GoferError(f"{self.policy.name} is not a policy for {task}: try `{shipped_name}`")

    def _get_policy(self) -> ScoredPolicy:
        """Opens the bundle's policy once in each process. The manifest holds the checksums, so it identifies it."""
        key = self.policy.manifest.model_dump_json()
        if key not in _open_policies:
            _open_policies.clear()
            _open_policies[key] = open_policy(self.policy)
        return _open_policies[key]

    def _measure_inference_ms(self) -> float:
        """Returns the median time of a few calls on the first episode's first request, after one call to warm up."""
        policy = self._get_policy()
        with contextlib.ExitStack() as stack:
            turns = Turns(*self.trial(0), self.controller, self.policy.manifest, stack)
            turns.advance()
        request = turns.request
        durations = []
        for _ in range(1 + _TIMED_CALL_COUNT):
            start_time = time.perf_counter()
            reply = policy.infer(request)
            durations.append(time.perf_counter() - start_time)
            if protocol.MEMORY in reply:
                request = request | {protocol.MEMORY: reply[protocol.MEMORY]}
        return round(1000 * statistics.median(durations[1:]), 1)

    def _film(self, failed: tuple[int, EpisodeResult]) -> tuple[str, bytes]:
        index, result = failed
        return f"{self.title}, episode {index}: {result.failure}", self.trial(index)[0].film(result.truths)


def _get_object_name(trial: Trial) -> str | None:
    if isinstance(trial, HouseTrial):
        return trial.errand.house.things[trial.errand.target].kind
    return trial.episode.kind if isinstance(trial, RoomTrial) else None
