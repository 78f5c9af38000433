"""The safety state machine. It has the last word on every command, at the link's rate.

    PASSIVE -arm-> RAMP -feet take the weight-> STAND -plan-> RUN -plan ends, or a fault-> HOLD -at rest-> STAND
    any -emergency stop, or a fatal fault-> DAMP -arm-> RAMP           any -release-> DAMP -> PASSIVE

Damping drops a robot that is not held up, so it is kept for when balance is already lost. Every other fault holds.
"""

import enum

import numpy as np

from gofer_bridge.compiled import Record, kernel
from gofer_bridge.messages import DAMPING
from gofer_bridge.remote import asks_to_stop
from gofer_bridge.robot.description import GRAVITY, JOINT_COUNT
from gofer_bridge.robot.kinematics import TOTAL_MASS
from gofer_bridge.spatial import clamp, put
from gofer_runtime.control.guards import FATAL, TIMERS, Fault, find_faults, limit


class Mode(enum.IntEnum):
    PASSIVE = 0  # nothing is sent
    RAMP = 1  # the joints move slowly to the stance, and hold it
    STAND = 2
    RUN = 3
    HOLD = 4  # stepping to a stand
    DAMP = 5


BALANCING = (Mode.STAND, Mode.RUN, Mode.HOLD)

REQUESTS = np.dtype(
    [
        # The time of the latest request of each kind. Any process may write one, since a later time is never wrong.
        ("estop", "f8"),
        ("arm", "f8"),
        ("release", "f8"),
        ("pose_jump", "f8"),
        # From the planner.
        ("planning", "i8"),
        ("standing_from", "f8"),
    ]
)
SAFETY = np.dtype(
    [
        ("mode", "i8"),
        ("since", "f8"),
        ("time", "f8"),
        ("epoch", "i8"),  # counts the starts of balancing, each of which has its own world frame
        ("balancing_since", "f8"),
        ("faults", "i8"),  # present now
        ("cause", "i8"),  # the faults that brought the last hold or damping
        ("holds", "i8"),  # counts those
        ("handled", "f8"),  # requests up to this time have been answered
        ("releasing", "i8"),
        ("self_arming", "i8"),  # for a twin that starts on its feet, and for a shadow run
        ("unloaded", "f8"),  # when the feet last carried little
        ("timers", TIMERS),
        ("ramp", "f8", JOINT_COUNT),
    ]
)

_RAMP_SPEED, _RAMP_LEAD = 0.6, 0.3  # rad/s; and rad that a target may be from a joint that is held back
_RAMP_TORQUE, _RAMP_ONSET = 0.5, 0.5  # of the limits; and s over which it is allowed in
_LOADED, _LOADED_TIME = 0.4 * TOTAL_MASS * GRAVITY, 0.2  # N on both feet, and s
_UPRIGHT = 0.95  # the least upward part of the pelvis's z axis for balancing to start
_HANDOVER_SPEED = 2.0  # rad/s at which the tracker's targets may leave the stance, at first
_RELEASE_TIME = 1.0  # s of damping before the motors are let go


@kernel
def step(
    safety: Record, now: float, state: Record, load: float, tick: Record, requests: Record, stance: Record, out: Record
) -> bool:
    """Returns whether `out` is to be sent. `tick` holds the tracker's latest `command`, `time` and `epoch`."""
    dt, safety.time = min(now - safety.time, 0.01), now
    safety.faults = find_faults(safety.timers, now, state, tick.time, requests.pose_jump)
    estop, arm, release = requests.estop, requests.arm, requests.release
    if estop > safety.handled or asks_to_stop(state.remote):
        safety.faults |= 1 << Fault.ESTOP.value
        safety.handled = max(estop, now)  # which also cancels an arming that was asked for earlier
    if release > safety.handled:
        safety.handled, safety.releasing = release, safety.mode != Mode.PASSIVE
        _enter(safety, Mode.DAMP if safety.releasing else Mode.PASSIVE)
        safety.self_arming = False
    arming, safety.handled = arm > safety.handled, max(arm, safety.handled)
    if load < _LOADED or 1 - 2 * (state.orientation[1] ** 2 + state.orientation[2] ** 2) < _UPRIGHT:
        safety.unloaded = now
    _advance(safety, arming, state, requests, stance)

    if safety.mode == Mode.PASSIVE:
        return False
    if safety.mode == Mode.DAMP:
        for joint in range(JOINT_COUNT):  # the grippers keep what they hold
            out.targets[joint], out.stiffness[joint], out.damping[joint] = state.joints[joint], 0.0, DAMPING
        return True
    put(out.stiffness, 0, stance.stiffness)
    put(out.damping, 0, stance.damping)
    if safety.mode == Mode.RAMP:
        _ramp(safety, dt, state, stance, out)
        return True
    put(out.targets, 0, safety.ramp)
    if tick.epoch != safety.epoch:  # the tracker has yet to answer
        safety.balancing_since += dt
    else:
        freedom = _HANDOVER_SPEED * (now - safety.balancing_since)
        put(out.grippers, 0, tick.command.grippers)
        for joint in range(JOINT_COUNT):
            out.targets[joint] += clamp(tick.command.targets[joint] - safety.ramp[joint], -freedom, freedom)
    limit(out, state, 1.0)
    return True


@kernel
def _advance(safety: Record, arming: bool, state: Record, requests: Record, stance: Record) -> None:
    mode, faults, now = safety.mode, safety.faults, safety.time
    if faults >> Fault.ESTOP.value & 1 or (faults & FATAL and mode != Mode.PASSIVE):
        if mode != Mode.DAMP:
            _stop(safety, Mode.DAMP)
    elif mode == Mode.PASSIVE or mode == Mode.DAMP:
        if arming and not faults:
            put(safety.ramp, 0, state.joints)
            safety.releasing = False
            _enter(safety, Mode.RAMP)
        elif safety.self_arming and mode == Mode.PASSIVE and not faults & FATAL:
            put(safety.ramp, 0, state.joints)
            _start_balancing(safety, now - 10.0)
    elif mode == Mode.RAMP:
        arrived = True
        for joint in range(JOINT_COUNT):
            arrived &= safety.ramp[joint] == stance.targets[joint]
        if arrived and not faults and now - max(safety.unloaded, safety.since + _RAMP_ONSET) > _LOADED_TIME:
            _start_balancing(safety, now)
    elif mode == Mode.RUN and faults:
        _stop(safety, Mode.HOLD)
    elif requests.planning and not faults:
        _enter(safety, Mode.RUN)
    else:
        _enter(safety, Mode.HOLD if requests.planning or now < requests.standing_from else Mode.STAND)
    if safety.releasing and safety.mode == Mode.DAMP and now - safety.since > _RELEASE_TIME:
        safety.releasing = False
        _enter(safety, Mode.PASSIVE)


@kernel
def _ramp(safety: Record, dt: float, state: Record, stance: Record, out: Record) -> None:
    for joint in range(JOINT_COUNT):
        target, goal, angle = safety.ramp[joint], stance.targets[joint], state.joints[joint]
        following = clamp(goal, target - _RAMP_SPEED * dt, target + _RAMP_SPEED * dt)
        if abs(following - angle) < max(_RAMP_LEAD, abs(target - angle)):
            safety.ramp[joint] = following
        out.targets[joint] = safety.ramp[joint]
    limit(out, state, _RAMP_TORQUE * min((safety.time - safety.since) / _RAMP_ONSET, 1.0))


@kernel
def _start_balancing(safety: Record, since: float) -> None:
    safety.epoch, safety.balancing_since, safety.self_arming = safety.epoch + 1, since, False
    _enter(safety, Mode.STAND)


@kernel
def _stop(safety: Record, mode: Mode) -> None:
    safety.cause, safety.holds, safety.self_arming = safety.faults, safety.holds + 1, False
    _enter(safety, mode)


@kernel
def _enter(safety: Record, mode: Mode) -> None:
    if safety.mode != mode:
        safety.mode, safety.since = mode.value, safety.time
