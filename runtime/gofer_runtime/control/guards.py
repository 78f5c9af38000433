"""What can be wrong with a robot, and the limits that every command is held to."""

import enum
import math

import numpy as np

from gofer_bridge.compiled import Record, kernel
from gofer_bridge.remote import is_connected
from gofer_bridge.robot.description import (
    JOINT_COUNT,
    LOWER_LIMITS,
    OTHER_VARIANTS,
    TOP_SPEEDS,
    TORQUE_LIMITS,
    UPPER_LIMITS,
    VARIANTS,
    WAIST,
)
from gofer_bridge.spatial import clamp


class Fault(enum.IntEnum):
    """Each is a bit's number. Those up to `LEG_SPEED` mean that the robot can no longer be balanced."""

    ESTOP = 0
    TILT = 1
    STATE_LOST = 2
    COMMANDS_LOST = 3
    LEG_SPEED = 4
    STATE_LATE = 5
    COMMANDS_LATE = 6
    JOINT_POSITION = 7
    TORQUE = 8
    HEAT = 9
    BATTERY = 10
    REMOTE_LOST = 11
    POSE_JUMP = 12
    RIVAL = 13
    VARIANT = 14
    ARM_SPEED = 15


FATAL = (1 << Fault.STATE_LATE) - 1

LATE, LOST = 0.08, 0.5  # s without a state, or without new targets
_TILT = 1.2  # rad. The deepest bow that Gofer asks for is 0.75.
_PAST_LIMIT = 0.15  # rad
_OVERSPEED_TIME = 0.02  # s above the motor's top speed, so that one impact does not count
_STRAIN, _STRAIN_TIME = 0.95, 3.0  # of the torque limit, and s
_CASING, _WINDING = 80.0, 110.0  # degrees C: Unitree's examples stop at 85 and 120
_BATTERY = 20.0  # percent, as in Unitree's examples
_REMOTE_TIME, _POSE_JUMP_TIME = 1.0, 0.2  # s

TIMERS = np.dtype([("slow", "f8", JOINT_COUNT), ("remote", "f8"), ("relaxed", "f8", JOINT_COUNT)])
"""When each joint was last within its speed, the remote was last heard, and each motor was last not straining."""

_EXPLANATIONS = {
    Fault.ESTOP: "an emergency stop",
    Fault.TILT: "the robot is not upright",
    Fault.STATE_LOST: "no state from the robot",
    Fault.COMMANDS_LOST: "no targets from the tracker",
    Fault.LEG_SPEED: "a leg joint is past its top speed",
    Fault.ARM_SPEED: "an arm or waist joint is past its top speed",
    Fault.STATE_LATE: "the robot's state is late",
    Fault.COMMANDS_LATE: "the tracker's targets are late",
    Fault.JOINT_POSITION: "a joint is past its limit",
    Fault.TORQUE: "a motor has been at its torque limit for seconds",
    Fault.HEAT: "a motor is hot",
    Fault.BATTERY: "the battery is low",
    Fault.REMOTE_LOST: "the remote is off or out of range",
    Fault.POSE_JUMP: "the outside pose jumped",
    Fault.RIVAL: "something else is publishing rt/lowcmd",
}


def explain(faults: int, variant: int) -> list[str]:
    kind = OTHER_VARIANTS.get(variant, "not a variant that Gofer knows")
    texts = _EXPLANATIONS | {Fault.VARIANT: f"mode_machine {variant} is {kind}, and Gofer needs the 29-joint G1"}
    return [text for fault, text in texts.items() if faults >> fault & 1]


@kernel
def find_faults(timers: Record, now: float, state: Record, command_time: float, pose_jump: float) -> int:
    faults = _bit(Fault.STATE_LATE, now - state.time > LATE) | _bit(Fault.STATE_LOST, now - state.time > LOST)
    faults |= _bit(Fault.COMMANDS_LATE, now - command_time > LATE) | _bit(
        Fault.COMMANDS_LOST, now - command_time > LOST
    )
    if state.time == 0:
        return faults

    for joint in range(JOINT_COUNT):
        angle = state.joints[joint]
        if abs(state.speeds[joint]) <= TOP_SPEEDS[joint]:
            timers.slow[joint] = state.time
        speeding = state.time - timers.slow[joint] > _OVERSPEED_TIME
        faults |= _bit(Fault.LEG_SPEED if joint < WAIST else Fault.ARM_SPEED, speeding)
        if abs(state.torques[joint]) < _STRAIN * TORQUE_LIMITS[joint] or timers.relaxed[joint] == 0:
            timers.relaxed[joint] = state.time
        faults |= _bit(Fault.TORQUE, state.time - timers.relaxed[joint] > _STRAIN_TIME)
        faults |= _bit(
            Fault.JOINT_POSITION, abs(angle - clamp(angle, LOWER_LIMITS[joint], UPPER_LIMITS[joint])) > _PAST_LIMIT
        )
    timers.remote = state.time if is_connected(state.remote) else timers.remote

    upward = 1 - 2 * (state.orientation[1] ** 2 + state.orientation[2] ** 2)
    faults |= _bit(Fault.TILT, upward < math.cos(_TILT))
    faults |= _bit(Fault.HEAT, state.heat[0] >= _CASING or state.heat[1] >= _WINDING)
    faults |= _bit(Fault.BATTERY, 0 < state.battery < _BATTERY)
    faults |= _bit(Fault.REMOTE_LOST, state.time - timers.remote > _REMOTE_TIME)
    faults |= _bit(Fault.POSE_JUMP, now - pose_jump < _POSE_JUMP_TIME)
    return faults | _bit(Fault.RIVAL, state.rivalled != 0) | _bit(Fault.VARIANT, state.variant not in VARIANTS)


@kernel
def limit(command: Record, state: Record, share: float) -> None:
    """Move the targets so that no motor is asked for more than `share` of its torque, or driven on past its limit."""
    for joint in range(JOINT_COUNT):
        angle, target = state.joints[joint], command.targets[joint]
        if angle > UPPER_LIMITS[joint]:
            target = min(target, UPPER_LIMITS[joint])
        elif angle < LOWER_LIMITS[joint]:
            target = max(target, LOWER_LIMITS[joint])
        neutral = angle + command.damping[joint] * state.speeds[joint] / command.stiffness[joint]
        reach = share * TORQUE_LIMITS[joint] / command.stiffness[joint]
        # Damping alone may exceed the limit. It only ever resists motion, so the target is not moved to cancel it.
        command.targets[joint] = clamp(target, min(neutral - reach, angle), max(neutral + reach, angle))


@kernel
def _bit(fault: Fault, present: bool) -> int:
    return 1 << fault.value if present else 0
