"""What passes between the runtime and a robot, real or simulated. Times are on the host's monotonic clock."""

from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Record
from gofer_bridge.robot.description import JOINT_COUNT

LINK_PERIOD = 0.002
"""s. The G1 sends its state, and takes commands, at 500 Hz."""

DAMPING = 5.0
"""Nm s/rad. With this alone on every joint, a robot sinks and does not crash."""

STATE = np.dtype(
    [
        ("time", "f8"),
        ("orientation", "f8", 4),  # of the pelvis, from the IMU's own filter; its yaw is arbitrary and drifts
        ("gyro", "f8", 3),  # rad/s, in the pelvis frame
        ("accelerometer", "f8", 3),  # m/s^2, in the pelvis frame; +g upward at rest
        ("joints", "f8", JOINT_COUNT),
        ("speeds", "f8", JOINT_COUNT),
        ("torques", "f8", JOINT_COUNT),
        ("grippers", "f8", 2),  # left and right, from 0 (open) to 1 (closed)
        ("remote", "u1", 40),  # the hand-held remote, as the G1 relays it
        ("heat", "f8", 2),  # degrees C: the hottest motor casing, and the hottest winding
        ("battery", "f8"),  # percent; 0 while unknown
        ("variant", "i8"),  # Unitree's `mode_machine`
        ("rivalled", "i8"),  # something else is commanding the motors
    ]
)

COMMAND = np.dtype(
    [
        ("time", "f8"),
        ("targets", "f8", JOINT_COUNT),  # each motor gives stiffness * (target - angle) - damping * speed
        ("stiffness", "f8", JOINT_COUNT),
        ("damping", "f8", JOINT_COUNT),
        ("torques", "f8", JOINT_COUNT),  # added to that
        ("grippers", "f8", 2),
    ]
)


class Link(Protocol):
    """A connection to a robot's motors and sensors."""

    def receive(self, state: Record, timeout: float) -> bool:
        """Wait for the next `STATE` and write it into `state`. Returns whether one came."""

    def send(self, command: Record) -> None:
        """Hand over a `COMMAND`. The motors follow it until the next one."""

    def attend(self, state: Record) -> None:
        """Slower housekeeping, done once the command is out. It may refresh some fields of `state`."""
