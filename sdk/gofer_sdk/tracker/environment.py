"""Many simulated robots that each follow a clip, for training the tracker."""

from collections.abc import Callable

import mujoco.batch
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import JOINT_COUNT, LEFT_ARM
from gofer_bridge.spatial import quaternion_at, rotation_between
from gofer_bridge.twin.model import physics_spec
from gofer_bridge.twin.sensors import NOISE_DRAWS, draw_biases
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control import estimator
from gofer_runtime.control.reference import JOINTS, QPOS, ROTATION, TICK
from gofer_runtime.control.wiring import input_table, output_table
from gofer_sdk.tracker import robots as kernels
from gofer_sdk.tracker.arm_teacher import arm_actions
from gofer_sdk.tracker.clips import ClipBank
from gofer_sdk.tracker.network import MANIFEST, OBSERVATIONS
from gofer_sdk.tracker.randomisation import Randomisation, randomise

SUBSTEPS = 4
EPISODE_TICKS = 500
_PUSH_INTERVAL = 5.0  # s, on average
_REPLANNING_SHARE = 0.25
_SOLVER_TOLERANCE = 1e-4  # far below the sensors' noise, and saves solver iterations
_BOX_CENTRE, _BOX_GYRATION = ((0.1, 0, -0.11), (0.2, 0, 0)), 0.13  # m
_RANGES = Randomisation()


class TrackingEnvironment:
    """After each `step`, `observations` and `privileged` describe the next tick. Ended episodes restart at once."""

    def __init__(self, bank: ClipBank, count: int, rng: np.random.Generator, threads: int) -> None:
        self._bank, self._rng = bank, rng
        model = physics_spec(timestep=TICK / SUBSTEPS).compile()
        model.opt.tolerance = _SOLVER_TOLERANCE
        self._batch = mujoco.batch.Batch(model, count, threads)
        self._qpos, self._qvel, self._imu, self._torques, self._gravity = map(
            self._batch.bind, ("qpos", "qvel", "sensordata", "actuator_force", "qfrc_bias")
        )
        self._hands = [model.body(f"{side}_wrist_yaw").id for side in ("left", "right")]
        self._inputs, self._outputs = input_table(MANIFEST), output_table(MANIFEST)
        self._noise_pool = rng.standard_normal(count * NOISE_DRAWS + 2**18)
        self._robots = np.zeros(count, kernels.ROBOT)
        self._targets = np.zeros((count, JOINT_COUNT))
        self.observations = np.zeros((count, OBSERVATIONS), np.float32)
        self.privileged = np.zeros((count, kernels.PRIVILEGED), np.float32)
        self.errors = np.zeros((count, 2))
        self.change_robots()
        self._restart(np.arange(count))
        self._observe()

    def change_robots(self) -> None:
        randomise(self._batch, self._rng, _RANGES, np.array(MANIFEST.stiffness), np.array(MANIFEST.damping))
        self._bare_hands = self._batch.expand("body_mass")[:, self._hands, None]

    def step(self, actions: Array) -> tuple[Array, Array, Array]:
        """Returns the rewards, which robots lost their reference, and which ran out of time."""
        robots, batch, rng, count = self._robots, self._batch, self._rng, len(self._robots)
        kernels.scatter_all(robots, self._outputs, actions, self._targets)
        kernels.act(robots, actions, self._targets)
        self._load_hands()
        pushed = np.flatnonzero(rng.random(count) < TICK / _PUSH_INTERVAL)
        self._qvel[pushed, :2] += rng.uniform(-_RANGES.push, _RANGES.push, (len(pushed), 2))

        arrival = np.rint(robots["delay"] / TICK * SUBSTEPS)
        for substep in range(SUBSTEPS):
            batch.ctrl[arrival == substep] = self._targets[arrival == substep]
            batch.step()
            kernels.estimate(robots, TICK / SUBSTEPS, self._qpos, self._qvel, self._imu, self._torques, self._noise())
        batch.ctrl[:] = self._targets

        rewards, lost = np.zeros(count, np.float32), np.zeros(count, bool)
        kernels.score(robots, self._qpos, self._torques, rewards, lost, self.errors)
        ended = ~lost & (robots["tick"] >= np.minimum(EPISODE_TICKS, robots["end_row"] - robots["first_row"]))
        self._restart(np.flatnonzero(lost | ended))
        self._observe()
        return rewards, lost, ended

    def arm_lesson(self) -> Array:
        """What the arms should do in the present tick."""
        robots = self._robots
        return arm_actions(robots["memory"]["actual"], robots["aims"][:, 0], robots["aims"][:, 1], self._gravity[:, 6:])

    def teacher(self, bundle: Bundle[ControllerManifest], threads: int) -> Callable[[], Array]:
        """A function that gives what another controller would do with the legs and waist, and the arms' lesson."""
        session, inputs, outputs = (
            bundle.session(threads=threads),
            input_table(bundle.manifest),
            output_table(bundle.manifest),
        )
        observations, targets = np.zeros((len(self._robots), len(inputs)), np.float32), self._targets.copy()

        def actions() -> Array:
            kernels.gather_all(self._robots, inputs, observations)
            (answers,) = session.run(None, {session.get_inputs()[0].name: observations})
            kernels.scatter_all(self._robots, outputs, answers, targets)
            offsets = (targets - self._robots["aims"][:, 0, JOINTS:QPOS]) / self._outputs["scale"]
            return np.hstack([offsets[:, :LEFT_ARM], self.arm_lesson()], dtype=np.float32)

        return actions

    def _load_hands(self) -> None:
        """A held box is half its mass and inertia in each hand. The squeeze and the box's push back cancel."""
        batch, hands, bare, loads = self._batch, self._hands, self._bare_hands, self._robots["loads"][..., None]
        moments = bare * batch.model.body_ipos[hands] + loads * self._robots["box_centre"][:, None]
        batch.expand("body_mass")[:, hands] = (bare + loads)[..., 0]
        batch.expand("body_ipos")[:, hands] = moments / (bare + loads)
        batch.expand("body_inertia")[:, hands] = batch.model.body_inertia[hands] + loads * _BOX_GYRATION**2

    def _restart(self, ids: Array) -> None:
        robots, rng, poses = self._robots, self._rng, self._bank.poses
        robots["first_row"][ids], robots["end_row"][ids] = self._bank.draw(rng, len(ids))
        robots["replans"][ids] = rng.random(len(ids)) < _REPLANNING_SHARE
        robots["box"][ids] = rng.uniform(*_RANGES.box, len(ids))
        robots["delay"][ids] = rng.uniform(*_RANGES.delay, len(ids))
        robots["biases"][ids] = draw_biases(rng, len(ids))
        robots["filter"][ids] = np.zeros((), estimator.FILTER)
        robots["loads"][ids], robots["box_centre"][ids] = 0, rng.uniform(*_BOX_CENTRE, (len(ids), 3))
        for i in ids:
            row = robots[i]["first_row"]
            pose, following = poses[row], poses[min(row + 1, robots[i]["end_row"] - 1)]
            spin = rotation_between(quaternion_at(pose, ROTATION), quaternion_at(following, ROTATION))
            change = following - pose
            self._qpos[i], self._qvel[i] = pose[:QPOS], np.concatenate([change[:3], spin, change[JOINTS:QPOS]]) / TICK
            self._qpos[i, JOINTS:] += rng.normal(0, 0.015, JOINT_COUNT)
            self._qpos[i, :2] += rng.normal(0, 0.015, 2)
            self._batch.ctrl[i] = pose[JOINTS:QPOS]
            kernels.start(robots[i], poses, self._qpos[i], self._qvel[i], self._noise())

    def _observe(self) -> None:
        kernels.observe(self._robots, self._bank.poses, self._outputs, self._qvel, self._noise(), self.privileged)
        kernels.gather_all(self._robots, self._inputs, self.observations)

    def _noise(self) -> Array:
        return self._noise_pool[self._rng.integers(2**18) :]
