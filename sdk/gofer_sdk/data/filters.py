"""Which trajectories are kept: those that pass through nothing, and that the tracker completes in physics."""

import math

import mujoco
import numpy as np

from gofer_bridge.spatial import quaternion_at, rotate
from gofer_bridge.twin.twin import Twin
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import QPOS
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import from_the_origin, play
from gofer_sdk.motion.plan import Plan, Trajectory
from gofer_sdk.scenes.room import Room

_DEEPEST = 0.01  # m of one shape inside another
_DEEPEST_GRIP = 0.03  # m, of the robot in the box: a forearm is thicker than a palm, and gives way
_STRAYED, _BOX_STRAYED = 0.2, 0.12  # m from the reference, at any time
_BOX_TIPPED = math.radians(20)


def twin_for(room: Room, plan: Plan, trajectory: Trajectory, rng: np.random.Generator) -> Twin:
    return Twin(trajectory.frames[0, :QPOS], rng, room.solids, box=plan.load.box if plan.load else None)


def penetration(twin: Twin, trajectory: Trajectory) -> str | None:
    """Of the robot, the box and the room, by one another."""
    data, boxes = mujoco.MjData(twin.model), trajectory.box
    bodies = twin.model.body_rootid[twin.model.geom_bodyid]  # the world's is 0
    allowed = np.where((bodies[:, None] != bodies) & (np.outer(bodies, bodies) > 0), _DEEPEST_GRIP, _DEEPEST)
    for qpos in trajectory.frames[:, :QPOS] if boxes is None else np.hstack([trajectory.frames[:, :QPOS], boxes]):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(twin.model, data)
        mujoco.mj_collision(twin.model, data)
        if (data.contact.dist < -allowed[data.contact.geom1, data.contact.geom2]).any():
            return "penetration"
    return None


def rehearsal(twin: Twin, trajectory: Trajectory, controller: Bundle[ControllerManifest]) -> str | None:
    """Why the tracker, on the estimator, fails to carry it out; None if it succeeds."""
    lockstep, truth = Lockstep(twin, controller), twin.truth
    play(lockstep, from_the_origin(trajectory.reference()))
    if truth["fell"] or truth["hit"]:
        return "fell" if truth["fell"] else "hit something"
    truths = lockstep.truths
    planned = np.rint(np.linspace(0, len(trajectory.frames) - 1, len(truths))).astype(int)
    if np.linalg.norm(truths["qpos"][:, :3] - trajectory.frames[planned, :3], axis=1).max() > _STRAYED:
        return "strayed"
    if trajectory.box is None:
        return None
    if np.linalg.norm(truths["box"][:, :3] - trajectory.box[planned, :3], axis=1).max() > _BOX_STRAYED:
        return "lost the box"
    return (
        "tipped the box" if rotate(quaternion_at(truth["box"], 3), (0.0, 0.0, 1.0))[2] < math.cos(_BOX_TIPPED) else None
    )
