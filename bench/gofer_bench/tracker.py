"""Gofer's tracker beside TWIST2 and GR00T WBC: the same twin, references, seeds and estimator.

Both peers are steered back to the reference through its velocity, and get the same squeeze for holding a box.
"""

import argparse
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bench.conditions import CONDITIONS, Condition
from gofer_bench.rows import Row
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.cli import number
from gofer_runtime.commands.options import add_controller, open_controller
from gofer_runtime.control.reference import TICK
from gofer_sdk.commands.options import add_seed, add_stream, add_workers
from gofer_sdk.evaluation.carrying import CarryTrial
from gofer_sdk.evaluation.lockstep import GivenTrueRoot, Lockstep
from gofer_sdk.evaluation.tracking import from_a_stand, tracking_errors
from gofer_sdk.motion.files import load_folder
from gofer_sdk.motion.generated import CLIP_TICKS, everyday_clip, steady_clip
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import generator

type Controller = Bundle[ControllerManifest]
type Trial = Callable[[Controller, np.random.Generator], Any]

_PEERS = {"twist2": "TWIST2", "groot-wbc": "GR00T WBC"}
_PARTS = ("generated", "recorded", "velocity", "carry", "robustness")
_VELOCITIES = ((0.1, 0), (0.3, 0), (0.5, 0), (0.7, 0), (0, 0.15), (0, -0.3))  # m/s
_GAINING_SPEED = 3.0  # s that are left out of a mean velocity
_SHORTEST_CLIP = 100  # ticks


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--motions", type=Path, help="a folder of recorded motion that the tracker has not trained on")
    parser.add_argument("--only", choices=_PARTS, nargs="+", default=_PARTS)
    parser.add_argument("--clips", type=number(int, 1, 10**4), default=24, help="generated clips for each row")
    parser.add_argument("--boxes", type=number(int, 1, 10**4), default=100, help="trials for each row")
    for add in (add_controller, add_seed, add_stream, add_workers):
        add(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    bench = _Bench(arguments)
    return [row for part in _PARTS if part in arguments.only for row in getattr(bench, part)()]


class _Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._controllers = [open_controller(name, arguments.weights) for name in (arguments.controller, *_PEERS)]

    def generated(self) -> Iterator[Row]:
        for title, kind in (("on the estimator", Lockstep), ("given the true root", GivenTrueRoot)):
            results = self._each([functools.partial(_track, None, Condition(), kind)] * self._arguments.clips)
            yield from _tracking_rows(f"generated, {title}", results, headline="twist2" if kind is Lockstep else None)

    def recorded(self) -> Iterator[Row]:
        if self._arguments.motions:
            wholes = [motion.frames() for motion in load_folder(self._arguments.motions)]
            pieces = [piece for whole in wholes for piece in np.array_split(whole, max(len(whole) // CLIP_TICKS, 1))]
            trials = [
                functools.partial(_track, piece, Condition(), Lockstep)
                for piece in pieces
                if len(piece) >= _SHORTEST_CLIP
            ]
            if not trials:
                raise GoferError(f"{self._arguments.motions} has no clip of {_SHORTEST_CLIP * TICK:g} s or more")
            yield from _tracking_rows("recorded", self._each(trials), headline="twist2")

    def velocity(self) -> Iterator[Row]:
        errors = np.array(self._each([functools.partial(_velocity_error, velocity) for velocity in _VELOCITIES]))
        for velocity, column in zip(_VELOCITIES, errors.T, strict=True):
            yield from _rows(f"velocity error at {velocity} m/s", "m/s", column)
        yield from _rows("velocity error, mean", "m/s", errors.mean(axis=1), headline="groot-wbc")

    def carry(self) -> Iterator[Row]:
        count = self._arguments.boxes
        for title, wide in (("box carry", False), ("box carry, wide ranges", True)):
            results = self._each([functools.partial(_carry, wide, True)] * count)
            yield from _rows(f"{title}: failures in {count}", "trials", _column(results, "failed").sum(axis=1))
            yield from _rows(f"{title}: falls in {count}", "falls", _column(results, "fell").sum(axis=1))
        unflagged = self._each([functools.partial(_carry, False, False)] * count, self._controllers[:1])
        yield Row(
            f"box carry, contact flags off: failures in {count}", "trials", int(_column(unflagged, "failed").sum())
        )

    def robustness(self) -> Iterator[Row]:
        for title, condition in CONDITIONS.items():
            results = self._each([functools.partial(_track, None, condition, Lockstep)] * self._arguments.clips)
            yield from _rows(
                f"{title}: falls in {self._arguments.clips}", "falls", _column(results, "fell").sum(axis=1)
            )

    def _each(self, trials: Sequence[Trial], controllers: Sequence[Controller] = ()) -> list[list[Any]]:
        """For each controller, the results of the same trials from the same seeds."""
        arguments = self._arguments
        jobs = [
            functools.partial(trial, controller, generator(arguments.stream, arguments.seed, index))
            for controller in controllers or self._controllers
            for index, trial in enumerate(trials)
        ]
        results = list(run_jobs(operator.call, jobs, arguments.workers, "Trials"))
        return [results[start : start + len(trials)] for start in range(0, len(results), len(trials))]


def _track(
    clip: Array | None, condition: Condition, kind: type[Lockstep], controller: Controller, rng: np.random.Generator
) -> dict[str, Any]:
    return tracking_errors(
        condition.run(controller, from_a_stand(everyday_clip(rng) if clip is None else clip), rng, kind)
    )


def _velocity_error(velocity: tuple[float, float], controller: Controller, rng: np.random.Generator) -> float:
    """Of the true mean velocity, in the robot's own heading. A fall counts as standing still."""
    truths = Condition().run(controller, steady_clip((*velocity, 0.0)), rng).truths
    steady = truths[round(_GAINING_SPEED / TICK) :]
    if truths["fell"][-1]:
        return float(np.hypot(*velocity))
    w, _, _, z = steady["qpos"][:, 3:7].T
    local = (steady["qvel"][:, 0] + 1j * steady["qvel"][:, 1]) * np.exp(-2j * np.arctan2(z, w))
    return float(abs(local.mean() - complex(*velocity)))


def _carry(wide: bool, flags: bool, controller: Controller, rng: np.random.Generator) -> dict[str, bool]:
    trial = CarryTrial.draw(rng, wide)
    cause = trial.failure(trial.run(controller, rng, flags).truths)
    return {"failed": cause is not None, "fell": cause == "fell"}


def _tracking_rows(title: str, results: list[list[dict[str, Any]]], headline: str | None) -> Iterator[Row]:
    """Each pair's errors are over the clips that neither of the two fell in."""
    fell = _column(results, "fell")
    yield from _rows(f"{title}: falls in {fell.shape[1]}", "falls", fell.sum(axis=1))
    for part in ("root", "palm"):
        errors = 100 * _column(results, f"{part}_error_m")
        for index, (peer, name) in enumerate(_PEERS.items(), start=1):
            both = ~fell[0] & ~fell[index]
            ours, theirs = errors[[0, index]][:, both].mean(axis=1).tolist() if both.any() else (None, None)
            yield Row(f"{title}: {part} error", "cm", ours, theirs, name, peer == headline)


def _rows(title: str, unit: str, values: Array, headline: str | None = None) -> Iterator[Row]:
    for (peer, name), value in zip(_PEERS.items(), values[1:], strict=True):
        yield Row(title, unit, float(values[0]), float(value), name, peer == headline)


def _column(results: list[list[dict[str, Any]]], key: str) -> Array:
    return np.array([[result[key] for result in row] for row in results])
