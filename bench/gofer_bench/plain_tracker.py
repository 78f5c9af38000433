"""The baseline for `gofer bench tick`: the shipped tracker's network in a plain numpy and ONNX Runtime loop.

It is written as a careful user would: vectorised, one thread, MuJoCo for the kinematics, and everything that
depends only on the reference worked out beforehand. It is also the tests' independent check of the observation.
"""

import mujoco
import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.robot.description import HEAD_IN_TORSO, PALM_IN_WRIST, SOLE_IN_FOOT
from gofer_bridge.twin.model import physics_spec
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.reference import CONTACTS, JOINTS, QPOS, SOLES, TICK
from gofer_runtime.control.terms import LOOK_AHEAD

_BODIES = ("left_ankle_roll", "right_ankle_roll", "left_wrist_yaw", "right_wrist_yaw", "waist_pitch")
_POINTS = np.array([SOLE_IN_FOOT, SOLE_IN_FOOT, PALM_IN_WRIST, PALM_IN_WRIST, HEAD_IN_TORSO])[..., None]
_AHEAD = np.array(LOOK_AHEAD)


class PlainTracker:
    def __init__(self, bundle: Bundle[ControllerManifest], frames: Array) -> None:
        self._session, self._scale = bundle.session(), np.array(bundle.manifest.action.scale)
        self._input = self._session.get_inputs()[0].name
        self._model = physics_spec().compile()
        self._data, self._bodies = mujoco.MjData(self._model), [self._model.body(name).id for name in _BODIES]
        self._frames = frames = np.pad(frames, ((0, max(LOOK_AHEAD) + 1), (0, 0)), "edge")
        roll, pitch, self._yaw = _euler(frames[:, 3:7].T)
        velocity = np.diff(frames[:, :3], axis=0, append=frames[-1:, :3]) / TICK
        yaw_rate = np.diff(np.unwrap(self._yaw), append=0) / TICK
        self._root_motion = np.column_stack(
            [velocity, yaw_rate, frames[:, 2], roll, pitch, frames[:, [SOLES + 2, SOLES + 9]]]
        )
        self.targets: Array | None = None
        self.observation = np.zeros(0)

    def tick(self, state: Record, estimate: Record, row: int) -> Array:
        data, reference, joints = self._data, self._frames[row], state["joints"]
        data.qpos[:3], data.qpos[3:7], data.qpos[7:] = estimate["position"], estimate["orientation"], joints
        mujoco.mj_kinematics(self._model, data)
        roll, pitch, yaw = _euler(estimate["orientation"])
        cos, sin = np.cos(yaw), np.sin(yaw)
        to_heading = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])

        root_error = (reference[:3] - estimate["position"]) @ to_heading
        yaw_error = np.clip((self._yaw[row] - yaw + np.pi) % (2 * np.pi) - np.pi, -0.8, 0.8)
        wanted, body_errors = reference[SOLES:].reshape(5, 7), np.empty((5, 6))
        points = data.xpos[self._bodies] + (data.xmat[self._bodies].reshape(5, 3, 3) @ _POINTS)[..., 0]
        body_errors[:, :3] = (wanted[:, :3] - points) @ to_heading
        body_errors[:, :2] -= root_error[:2]
        for error, goal, body in zip(body_errors, wanted, self._bodies, strict=True):
            mujoco.mju_subQuat(error[3:], goal[3:], data.xquat[body])

        root_motion = self._root_motion[row + _AHEAD]
        root_motion[:, :3] = root_motion[:, :3] @ to_heading
        joint_motion = self._frames[row + np.maximum(_AHEAD, 1), JOINTS:QPOS] - reference[JOINTS:QPOS]
        parts = [
            root_error * 0.3 / max(np.linalg.norm(root_error), 0.3),
            [yaw_error],
            body_errors.ravel(),
            reference[CONTACTS : CONTACTS + 2],
            estimate["velocity"] @ to_heading,
            state["gyro"],
            [roll, pitch],
            joints,
            state["speeds"],
            reference[JOINTS:QPOS] - joints,
            (joints if self.targets is None else self.targets) - joints,
            np.hstack([root_motion, joint_motion]).ravel(),
        ]
        self.observation = np.concatenate(parts, dtype=np.float32)
        (action,) = self._session.run(None, {self._input: self.observation[None]})
        self.targets = reference[JOINTS:QPOS] + self._scale * action[0]
        return self.targets


def _euler(quaternion: Array) -> tuple[Array, Array, Array]:
    w, x, y, z = quaternion
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    return roll, np.arcsin(2 * (w * y - z * x)), np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
