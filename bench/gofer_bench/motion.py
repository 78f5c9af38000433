"""How well the diffusion models follow unseen plans, beside the planner that taught them."""

import argparse
import functools
from typing import Any

import numpy as np

from gofer_bench.rows import Row
from gofer_bridge.compiled import Array
from gofer_bridge.robot.kinematics import centre_of_mass
from gofer_bridge.spatial import compose, pose_at
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_runtime.control.reference import JOINTS, PALMS
from gofer_sdk.commands.options import add_stream, add_workers
from gofer_sdk.data.filters import penetration, rehearsal, twin_for
from gofer_sdk.evaluation import footwork
from gofer_sdk.motion.cleanup import clean_up
from gofer_sdk.motion.plan import WAYPOINT_FRAMES, MotionSource, Plan, Trajectory
from gofer_sdk.motion.sources import DIFFUSION, PLANNER, open_source
from gofer_sdk.parallel import run_jobs
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.modes import Mode, instructions
from gofer_sdk.tasks.plans import room_and_plan

_UNITS = {"error": "cm", "slide": "cm/s", "executed": "%"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--motion", default=DIFFUSION, help="a folder from `gofer train motion` (default: the shipped)")
    parser.add_argument("--plans", type=number(int, len(Mode)), default=240)
    add_stream(parser)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    sources = [open_source(name, instructions(list(Mode), None))[0] for name in (arguments.motion, PLANNER)]
    results = list(
        run_jobs(functools.partial(_try, sources, arguments.stream), range(arguments.plans), arguments.workers, "Plans")
    )
    rows = []
    for name in sorted({name for ours, _ in results for name in ours}):
        ours, planner = (100 * np.hstack([pair[i].get(name, []) for pair in results]).mean() for i in range(2))
        unit = next(unit for word, unit in _UNITS.items() if word in name)
        rows.append(Row(name, unit, float(ours), float(planner), "the planner"))
    return rows


def _try(sources: list[MotionSource], stream: Stream, index: int) -> list[dict[str, Any]]:
    rng = generator(stream, 0, index)
    room, plan = room_and_plan(list(Mode)[index % len(Mode)], rng)
    results = []
    for source in sources:
        cleaned = clean_up(plan, raw := source(plan, rng))
        twin = twin_for(room, plan, cleaned, rng)
        found: dict[str, Any] = {
            "not executed": [bool(penetration(twin, cleaned) or rehearsal(twin, cleaned, _tracker()))]
        }
        for stage, trajectory in (("raw", raw), ("cleaned", cleaned)):
            found |= {f"{name}, {stage}": values for name, values in _errors(plan, trajectory).items()}
        results.append(
            {f"{'interaction' if plan.load else 'navigation'}: {name}": values for name, values in found.items()}
        )
    return results


def _errors(plan: Plan, trajectory: Trajectory) -> dict[str, Array | list[float]]:
    """Waypoints are for the centre of mass, which sways about them even in the planner's motion."""
    frames = trajectory.frames
    centres = np.array([centre_of_mass(*pose_at(frame, 0), frame[JOINTS:]) for frame in frames[::WAYPOINT_FRAMES]])
    errors: dict[str, Array | list[float]] = {
        "waypoint error": np.linalg.norm(centres[:, :2] - plan.waypoints[:, :2], axis=1),
        "foot slide": footwork.slides(trajectory.reference()),
    }
    if plan.load and trajectory.box is not None:
        errors["wrist error"] = [
            float(
                np.linalg.norm(
                    frame[PALMS + 7 * side :][:3] - compose(pose_at(box, 0), pose_at(plan.load.grip[side], 0))[0]
                )
            )
            for frame, box in zip(frames[plan.contact], trajectory.box[plan.contact], strict=True)
            for side in range(2)
        ]
    return errors


_tracker = functools.cache(lambda: open_controller("tracker", None))
