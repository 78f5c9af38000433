"""One simulated G1. It has no clock: whoever owns it calls `step`, in real time or in lock-step."""

import collections
import itertools
import math
from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

from gofer_bridge.compiled import Array, Record, bind, kernel, new_record
from gofer_bridge.messages import COMMAND, LINK_PERIOD, STATE
from gofer_bridge.robot import description as g1
from gofer_bridge.scene import Box, Solid
from gofer_bridge.spatial import clamp, put
from gofer_bridge.twin.model import Hands, physics_spec
from gofer_bridge.twin.poser import Places
from gofer_bridge.twin.sensors import NOISE_DRAWS, draw_biases, sense

COMMAND_DELAY = (0.002, 0.010)  # s, from `send` to the motors; drawn once a run
FLOOR_FRICTION = (0.7, 1.2)
# The robot has fallen when anything but a foot or a hand touches the floor, or when it lies across furniture.
_FALLEN_TILT = 1.7  # rad, of the pelvis: beyond the deepest bow
_MAY_TOUCH_FLOOR = ("ankle_roll", "wrist_yaw", "gripper")
_CHATTER = 0.02  # s for which a stiff contact may open in the solver, and still count as a touch
_OPEN, _TRAVEL = g1.FINGER_TRAVEL[1], g1.FINGER_TRAVEL[1] - g1.FINGER_TRAVEL[0]  # m, of a finger
_IN_FLIGHT = 64  # commands. Past that the oldest is lost, which the next would have replaced.
MOST_THINGS = 6  # free bodies of the scenery

TRUTH = np.dtype(
    [
        ("time", "f8"),
        ("qpos", "f8", 7 + g1.JOINT_COUNT),  # root position, root quaternion, joints
        ("qvel", "f8", 6 + g1.JOINT_COUNT),  # root velocity in the world, root spin in its own frame, joint speeds
        ("box", "f8", 7),  # position and quaternion, if there is one
        ("things", "f8", (MOST_THINGS, 7)),  # the same, for the scenery's free bodies
        ("fingers", "f8", 4),  # m of travel, with grippers
        ("gripped", "i8"),  # the thing that both of the right gripper's fingers touch, or -1
        ("hit", "?"),  # the robot has touched a solid, at any time
        ("fell", "?"),  # at any time
    ]
)
"""What really happened. For experts, scoring and drawing only: the runtime never sees it."""


class Twin:
    def __init__(
        self,
        qpos: Array,
        rng: np.random.Generator,
        solids: Iterable[Solid] = (),
        hands: Hands = Hands.PALMS,
        box: Box | None = None,
        substeps: int = 1,
        scenery: Any = None,
    ) -> None:
        """The robot starts at rest in `qpos` (root position, root quaternion, joints), with limp motors."""
        self.model = physics_spec(solids, hands, box, LINK_PERIOD / substeps, scenery).compile()
        self.model.geom("floor").friction[0] = rng.uniform(*FLOOR_FRICTION)
        self.data = mujoco.MjData(self.model)
        self._rng, self._substeps, self.has_grippers = rng, substeps, hands is Hands.GRIPPERS
        biases = draw_biases(rng, 1)
        self.delay = rng.uniform(*COMMAND_DELAY)
        self._commands, self._slots = np.zeros(_IN_FLIGHT, COMMAND), itertools.cycle(range(_IN_FLIGHT))
        self._in_flight = collections.deque[tuple[float, int]](maxlen=_IN_FLIGHT)
        self._noise = np.zeros(NOISE_DRAWS)

        self._places = Places(self.model)
        owners = self.model.body_rootid[self.model.geom_bodyid]
        robot, floor = owners == self.model.body("pelvis").id, np.arange(len(owners)) == self.model.geom("floor").id
        limbs = np.array([self.model.body(body).name.endswith(_MAY_TOUCH_FLOOR) for body in self.model.geom_bodyid])
        # For each pair of geoms, whether their touching is a hit, and whether it is a fall.
        meanings = np.stack(
            [
                np.outer(robot, (self.model.body_weldid[self.model.geom_bodyid] == 0) & ~floor),
                np.outer(robot & ~limbs, floor),
            ],
            axis=-1,
        )

        self.state, self.truth = new_record(STATE), new_record(TRUTH)
        self.truth["gripped"] = -1
        self.state["variant"], self.state["battery"], self.state["heat"] = g1.VARIANTS[0], 100, 35
        self.state["remote"][0] = 1  # any byte but zero means that a remote is connected
        self.data.qpos[self._places.qpos] = qpos
        self.data.qpos[self._places.fingers] = _OPEN
        self._bind_kernels(
            meanings | meanings.swapaxes(0, 1), biases, self.data.joint("box").qpos if box else np.zeros(7)
        )
        mujoco.mj_forward(self.model, self.data)
        self._observe()

    def send(self, command: Record) -> None:
        """Take a `COMMAND`. It reaches the motors after this robot's delay."""
        self._commands[slot := next(self._slots)] = command
        self._in_flight.append((self.data.time + self.delay, slot))

    def push(self, velocity: tuple[float, float]) -> None:
        """Shove the robot, adding this much horizontal velocity in m/s."""
        self.data.qvel[:2] += velocity

    def step(self) -> None:
        """Advance by one `LINK_PERIOD`, and refresh `state` and `truth`. Their time counts from the start."""
        while self._in_flight and self._in_flight[0][0] <= self.data.time + LINK_PERIOD / 2:
            self._apply(self._in_flight.popleft()[1])
        mujoco.mj_step(self.model, self.data, self._substeps)
        self._observe()

    def _observe(self) -> None:
        self._rng.standard_normal(out=self._noise)
        self._note(self.data.time, self.data.contact.geom)

    def _bind_kernels(self, meanings: Array, biases: Array, box: Array) -> None:
        data, places, touched = self.data, self._places, np.full((MOST_THINGS, 2), -np.inf)
        servos = self.model.actuator_gainprm, self.model.actuator_biasprm, data.ctrl
        self._apply = bind(_apply, *servos, self._commands, later=(0,))
        self._note = bind(
            _note,
            self.truth.base,
            self.state.base,
            (data.qpos, data.qvel, box, places.qpos, places.qvel, places.fingers, places.things),
            (data.sensordata, data.actuator_force, biases, self._noise),
            (places.finger_of, places.thing_of, touched),
            meanings,
            self.has_grippers,
            later=(0.0, np.zeros((2, 3), np.int32)[:, :2]),  # with gaps between its rows, as MuJoCo's contacts have
        )


@kernel
def _note(
    truths: Array,
    states: Array,
    poses: Any,
    sensors: Any,
    fingers: Any,
    meanings: Array,
    has_grippers: bool,
    now: float,
    contacts: Array,
) -> None:
    truth, state, (acceleration, torques, biases, noise) = truths[0], states[0], sensors
    truth.time = state.time = now
    _note_poses(truth, *poses)
    _note_mishaps(truth, meanings, contacts)
    sense(now, truth.qpos, truth.qvel, acceleration, torques, biases[0], noise, state)
    if has_grippers:
        _note_grip(truth, state, contacts, *fingers)


@kernel
def _apply(gain: Array, bias: Array, controls: Array, commands: Array, slot: int) -> None:
    command = commands[slot]
    for joint in range(g1.JOINT_COUNT):
        gain[joint, 0], controls[joint] = command.stiffness[joint], command.targets[joint]
        put(bias[joint], 0, (command.torques[joint], -command.stiffness[joint], -command.damping[joint]))
    for finger in range(len(controls) - g1.JOINT_COUNT):
        controls[g1.JOINT_COUNT + finger] = _OPEN - _TRAVEL * clamp(command.grippers[finger // 2], 0.0, 1.0)


@kernel
def _note_poses(
    truth: Record,
    qpos: Array,
    qvel: Array,
    box: Array,
    angles: Array,
    speeds: Array,
    fingers: Array,
    things: Array,
) -> None:
    put(truth.box, 0, box)
    _gather(qpos, angles, truth.qpos)
    _gather(qvel, speeds, truth.qvel)
    _gather(qpos, fingers, truth.fingers)
    for thing in range(len(things)):
        _gather(qpos, things[thing], truth.things[thing])


@kernel
def _gather(values: Array, places: Array, out: Array) -> None:
    for i in range(len(places)):
        out[i] = values[places[i]]


@kernel
def _note_grip(
    truth: Record, state: Record, contacts: Array, finger_of: Array, thing_of: Array, touched: Array
) -> None:
    for side in range(2):
        travel = (truth.fingers[2 * side] + truth.fingers[2 * side + 1]) / 2
        state.grippers[side] = clamp((_OPEN - travel) / _TRAVEL, 0.0, 1.0)
    for i in range(len(contacts)):
        for side in range(2):
            finger, thing = finger_of[contacts[i, side]], thing_of[contacts[i, 1 - side]]
            if finger >= 0 and thing >= 0:
                touched[thing, finger] = truth.time
    truth.gripped = -1
    for thing in range(MOST_THINGS - 1, -1, -1):
        if truth.time - min(touched[thing, 0], touched[thing, 1]) < _CHATTER:
            truth.gripped = thing


@kernel
def _note_mishaps(truth: Record, meanings: Array, contacts: Array) -> None:
    for i in range(len(contacts)):
        truth.hit |= meanings[contacts[i, 0], contacts[i, 1], 0]
        truth.fell |= meanings[contacts[i, 0], contacts[i, 1], 1]
    truth.fell |= 1 - 2 * (truth.qpos[4] ** 2 + truth.qpos[5] ** 2) < math.cos(_FALLEN_TILT)
