"""The per-robot work of the training environment, as kernels over all robots at once.

Each robot runs the runtime's own sensor model, estimator, chunk join and observation terms, so it trains on the errors
that it will meet. The estimate is drawn slowly toward the truth, since a tracker cannot be blamed for old drift.
"""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.messages import STATE
from gofer_bridge.robot.description import JOINT_COUNT
from gofer_bridge.spatial import inverse, norm, put, quaternion_at, rotate, scale, subtract, vector_at, wrap, yaw_of
from gofer_bridge.twin.sensors import BIASES, NOISE_DRAWS, sense
from gofer_runtime.control import estimator
from gofer_runtime.control.reference import (
    CONTACTS,
    FRAME,
    JOINTS,
    PALMS,
    POSE,
    QPOS,
    REFERENCE,
    ROTATION,
    SOLES,
    TICK,
    complete,
    complete_all,
    held,
    move,
)
from gofer_runtime.control.wiring import MEMORY, gather, remember, scatter
from gofer_runtime.planning.merger import OVERLAP, join, offset_to
from gofer_sdk.tracker.reward import effort_cost, is_lost, tracking_reward

REPLAN_TICKS, CHUNK_TICKS = 28, 56
PRIVILEGED = 12
_DRIFT_FORGOTTEN = 1.0  # 1/s
_LOADING_RATE = 5.0  # 1/s

ROBOT = np.dtype(
    [
        ("tick", "i8"),  # since the episode began
        ("first_row", "i8"),  # of the bank
        ("end_row", "i8"),
        ("replans", "?"),  # whether each chunk is anchored at the estimate and is a little off, as a policy's is
        ("box", "f8"),  # kg
        ("box_centre", "f8", 3),  # in the wrist's frame
        ("loads", "f8", 2),  # kg on each hand
        ("delay", "f8"),
        ("biases", BIASES),
        ("state", STATE),
        ("filter", estimator.FILTER),
        ("memory", MEMORY),
        ("references", REFERENCE, 2),
        ("chunk", "f8", (CHUNK_TICKS, POSE)),
        ("actions", "f8", (3, JOINT_COUNT)),
        ("aims", "f8", (2, FRAME)),  # the reference now and a tick on
        ("actual", "f8", FRAME),
        ("before", "f8", FRAME),
    ]
)


@kernel
def start(robot: Record, bank: Array, qpos: Array, qvel: Array, noise: Array) -> None:
    """Begin an episode at `first_row`. `qpos` and `qvel` come in near that pose, and are put on the floor."""
    put(robot.actual, 0, qpos)
    complete(robot.actual)
    qpos[2] += 0.005 - min(robot.actual[SOLES + 2], robot.actual[SOLES + 9])
    put(robot.actual, 0, qpos)
    complete(robot.actual)

    robot.tick, robot.memory.ticks, robot.state.time = 0, 0, 0.0
    sense(0.0, qpos, qvel, noise, noise, robot.biases, noise, robot.state)
    estimator.update(robot.filter, robot.state)
    estimator.relocate(robot.filter, (qpos[0], qpos[1], 0.0), yaw_of(quaternion_at(qpos, ROTATION)))
    estimator.set_velocity(robot.filter, vector_at(qvel, 0))
    estimator.update(robot.filter, robot.state)

    opening = robot.references[1]
    opening.first_tick, opening.length = 0, CHUNK_TICKS
    _cut_chunk(robot, bank)
    for row in range(CHUNK_TICKS):
        put(opening.frames[row], 0, robot.chunk[row])
    join(opening, robot.chunk, 1 / TICK, 0.0, 0, OVERLAP, robot.references[0])
    complete_all(robot.references[0])


@kernel
def estimate(robots: Array, dt: float, qpos: Array, qvel: Array, imu: Array, torques: Array, noise: Array) -> None:
    for i in range(len(robots)):
        robot = robots[i]
        robot.state.time += dt
        draws = noise[i * NOISE_DRAWS :]
        sense(robot.state.time, qpos[i], qvel[i], imu[i], torques[i], robot.biases, draws, robot.state)
        estimator.update(robot.filter, robot.state)


@kernel
def observe(robots: Array, bank: Array, outputs: Record, qvel: Array, noise: Array, privileged: Array) -> None:
    """Replan where it is time, add the tick's terms to each memory, and note what only the critic may know."""
    for i in range(len(robots)):
        robot = robots[i]
        if robot.tick and robot.tick % REPLAN_TICKS == 0:
            _replan(robot, bank, noise[i * NOISE_DRAWS :])
        reference, guess = robot.references[_current(robot)], robot.filter.estimate
        frames = reference.frames[: reference.length]
        remember(robot.memory, outputs, robot.state, guess, frames, robot.tick - reference.first_tick)

        drift = subtract(vector_at(robot.actual, 0), vector_at(guess.position, 0))
        rotation = quaternion_at(robot.actual, ROTATION)
        yaw_drift = wrap(yaw_of(rotation) - yaw_of(quaternion_at(guess.orientation, 0)))
        share = _DRIFT_FORGOTTEN * TICK
        estimator.relocate(robot.filter, (share * drift[0], share * drift[1], 0.0), share * yaw_drift)

        target = frames[robot.tick - reference.first_tick]
        put(robot.aims[0], 0, target)
        put(robot.aims[1], 0, frames[robot.tick - reference.first_tick + 1])
        put(privileged[i], 0, scale(rotate(inverse(rotation), drift), 50.0))
        put(privileged[i], 3, scale(rotate(inverse(rotation), vector_at(qvel[i], 0)), 2.0))
        distance = norm(subtract(vector_at(target, 0), vector_at(robot.actual, 0)))
        soles = 20 * robot.actual[SOLES + 2], 20 * robot.actual[SOLES + 9]
        put(
            privileged[i],
            6,
            (robot.loads[0] + robot.loads[1], 100 * robot.delay, 1.0 * robot.replans, 3 * distance, *soles),
        )


@kernel
def gather_all(robots: Array, inputs: Array, observations: Array) -> None:
    for i in range(len(robots)):
        gather(robots[i].memory, inputs, observations[i])


@kernel
def scatter_all(robots: Array, outputs: Record, actions: Array, targets: Array) -> None:
    for i in range(len(robots)):
        scatter(robots[i].memory, outputs, actions[i], targets[i])


@kernel
def act(robots: Array, actions: Array, targets: Array) -> None:
    """Remember the actions, and take up or set down the box as the flags say."""
    for i in range(len(robots)):
        robot = robots[i]
        put(robot.memory.targets, 0, targets[i])
        for age in (2, 1):
            for joint in range(JOINT_COUNT):
                robot.actions[age, joint] = robot.actions[age - 1, joint] if robot.tick else actions[i, joint]
        put(robot.actions[0], 0, actions[i])
        for side in range(2):
            robot.loads[side] += (
                _LOADING_RATE * TICK * (robot.box / 2 * robot.aims[0, CONTACTS + side] - robot.loads[side])
            )


@kernel
def score(robots: Array, qpos: Array, torques: Array, rewards: Array, lost: Array, errors: Array) -> None:
    """End the tick. `errors` gets the distance of the root and of the palms from the reference."""
    for i in range(len(robots)):
        robot = robots[i]
        robot.tick += 1
        target, actual = robot.aims[1], robot.actual
        put(robot.before, 0, actual)
        put(actual, 0, qpos[i])
        complete(actual)
        lost[i] = is_lost(actual, target)
        rewards[i] = tracking_reward(actual, robot.before, target, robot.aims[0])
        rewards[i] = 0.0 if lost[i] else rewards[i] - effort_cost(robot.actions, torques[i])
        for kind, column in enumerate((0, PALMS)):
            errors[i, kind] = norm(subtract(vector_at(target, column), vector_at(actual, column)))


@kernel
def _current(robot: Record) -> int:
    return robot.tick // REPLAN_TICKS % 2


@kernel
def _cut_chunk(robot: Record, bank: Array) -> None:
    for row in range(CHUNK_TICKS):
        put(robot.chunk[row], 0, bank[held(bank[: robot.end_row], robot.first_row + robot.tick + row)])


@kernel
def _replan(robot: Record, bank: Array, noise: Array) -> None:
    _cut_chunk(robot, bank)
    if robot.replans:
        pivot, shift, yaw = offset_to(robot.chunk[0], robot.filter.estimate)
        for row in range(CHUNK_TICKS):
            move(robot.chunk[row], pivot, (shift[0] + 0.01 * noise[0], shift[1] + 0.01 * noise[1], 0.0), yaw)
            for column in range(JOINTS, QPOS):
                robot.chunk[row, column] += 0.015 * noise[column]
    old, new = robot.references[1 - _current(robot)], robot.references[_current(robot)]
    join(old, robot.chunk, 1 / TICK, robot.tick * TICK, robot.tick, OVERLAP, new)
    complete_all(new)
