"""Where the robot and the things are in a MuJoCo model, and putting them in a pose without simulating."""

from typing import Any

import mujoco
import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot import description as g1
from gofer_bridge.twin.model import SCENERY


class Places:
    """Where a truth's parts are in a model. With grippers, the left one's fingers lie between the two arms."""

    def __init__(self, model: Any) -> None:
        joints = model.actuator_trnid[:, 0]
        angles, speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        self.qpos, self.qvel = np.r_[:7, angles[: g1.JOINT_COUNT]], np.r_[:6, speeds[: g1.JOINT_COUNT]]
        self.fingers = angles[g1.JOINT_COUNT :]
        free = [joint for joint, body in enumerate(model.jnt_bodyid) if model.body(body).name.startswith(SCENERY)]
        self.things = model.jnt_qposadr[free][:, None] + np.arange(7)
        self.thing_of, self.finger_of = np.full((2, model.ngeom), -1)
        for index, joint in enumerate(free):
            self.thing_of[model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[joint]] = index
        for side, joint in enumerate(joints[g1.JOINT_COUNT + 2 :]):
            self.finger_of[model.geom_bodyid == model.jnt_bodyid[joint]] = side


class Poser:
    """Puts a model with grippers in a pose, for drawing it or for asking where things are. Nothing is simulated."""

    def __init__(self, model: Any) -> None:
        model.opt.enableflags = 0  # what sleeps would not follow
        self.model, self.data, self._places = model, mujoco.MjData(model), Places(model)
        self.data.qpos[self._places.fingers] = g1.FINGER_TRAVEL[1]

    def __call__(self, truth: Record) -> Any:
        qpos, places = self.data.qpos, self._places
        qpos[places.fingers], qpos[places.things] = truth["fingers"], truth["things"][: len(places.things)]
        return self.stand(truth["qpos"])

    def stand(self, qpos: Array) -> Any:
        """Move the robot alone."""
        self.data.qpos[self._places.qpos] = qpos
        mujoco.mj_kinematics(self.model, self.data)
        return self.data
