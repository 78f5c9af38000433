"""LowState and LowCmd as bytes, without building a Python object for each motor.

The CRC covers Unitree's padded C struct. On the wire (CDR) the first motor's mode fills the padding before it, which
saves four bytes, and a four-byte header comes first; so from that motor's angle on, both have the same offsets.
"""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.messages import COMMAND, STATE
from gofer_bridge.robot.description import JOINT_COUNT
from gofer_bridge.spatial import put

_SLOTS = 35
_LITTLE_ENDIAN_CDR = 0x0100  # the header, as a little-endian word
_POLYNOMIAL = 0x04C11DB7

_MOTOR_COMMAND = np.dtype(
    [("mode", "u4"), *((name, "f4") for name in ("q", "dq", "tau", "kp", "kd")), ("reserve", "u4")]
)
_MOTOR_STATE = np.dtype(
    [
        ("mode", "u4"),
        *((name, "f4") for name in ("q", "dq", "ddq", "tau")),
        ("temperature", "i2", 2),
        ("rest", "u4", 8),
    ]
)
# The first motor's `mode` is, on the wire, a word that it shares with the fields before it.
LOW_COMMAND = np.dtype([("header", "u4"), ("motors", _MOTOR_COMMAND, _SLOTS), ("reserve", "u4", 4), ("crc", "u4")])
LOW_STATE = np.dtype(
    [
        ("header", "u4"),
        ("version", "u4", 2),
        ("modes", "u4"),  # mode_pr, then mode_machine
        ("tick", "u4"),
        ("quaternion", "f4", 4),
        ("gyroscope", "f4", 3),
        ("accelerometer", "f4", 3),
        ("rpy", "f4", 3),
        ("motors", _MOTOR_STATE, _SLOTS),
        ("remote", "u1", 40),
        ("reserve", "u4", 4),
        ("crc", "u4"),
    ]
)
_COMMAND_SHARED, _COMMAND_STRIDE = LOW_COMMAND.fields["motors"][1] // 4, _MOTOR_COMMAND.itemsize // 4  # type: ignore[index]
_STATE_SHARED, _STATE_STRIDE = LOW_STATE.fields["motors"][1] // 4, _MOTOR_STATE.itemsize // 4  # type: ignore[index]
_STATE_MODES = 3  # word


def _crc_tables() -> Array:
    """Row k: what a byte, k places from the low end, contributes after a whole word has been shifted through."""
    values = np.arange(256, dtype=np.int64) << (8 * np.arange(4)[:, None])
    for _ in range(32):
        values = ((values << 1) & 0xFFFFFFFF) ^ (values >> 31) * _POLYNOMIAL
    return values


_TABLES = _crc_tables()


class Message:
    """One reusable message, seen as fields, as words and as bytes."""

    def __init__(self, layout: np.dtype[np.void]) -> None:
        self.fields = new_record(layout)
        self.words, self.bytes = self.fields.base.view(np.uint32), self.fields.base.view(np.uint8).data

    def load(self, data: bytes) -> bool:
        """Returns whether `data` has this message's size and byte order."""
        if len(data) != len(self.bytes) or not data[1] & 1:
            return False
        self.bytes[:] = data
        return True


@kernel
def encode_command(command: Record, variant: int, message: Record, words: Array) -> None:
    """`variant` is the robot's `mode_machine`. Ankles are in pitch and roll mode."""
    message.header = _LITTLE_ENDIAN_CDR
    for joint in range(JOINT_COUNT):
        motor = message.motors[joint]
        motor.mode, motor.q, motor.tau = 1, command.targets[joint], command.torques[joint]
        motor.kp, motor.kd = command.stiffness[joint], command.damping[joint]
    message.motors[0].mode = variant << 8 | 1 << 16
    message.crc = _crc(words, _COMMAND_SHARED, _COMMAND_STRIDE, -1)


@kernel
def decode_command(message: Record, words: Array, variant: int, command: Record) -> bool:
    """What a strict robot does: False, and no change, if the CRC, `mode_machine` or `mode_pr` is wrong."""
    shared = message.motors[0].mode
    if shared & 0xFFFF != variant << 8 or message.crc != _crc(words, _COMMAND_SHARED, _COMMAND_STRIDE, -1):
        return False
    for motor in message.motors:
        if not np.isfinite(motor.q + motor.dq + motor.tau + motor.kp + motor.kd):
            return False
    for joint in range(JOINT_COUNT):
        motor = message.motors[joint]
        enabled = 1.0 if (motor.mode if joint else shared >> 16) & 0xFF == 1 else 0.0
        command.targets[joint], command.torques[joint] = motor.q, enabled * (motor.tau + motor.kd * motor.dq)
        command.stiffness[joint], command.damping[joint] = enabled * motor.kp, enabled * motor.kd
    return True


@kernel
def encode_state(state: Record, tick: int, rpy: tuple[float, float, float], message: Record, words: Array) -> None:
    message.header, message.modes, message.tick = _LITTLE_ENDIAN_CDR, state.variant << 8, tick
    put(message.quaternion, 0, state.orientation)
    put(message.gyroscope, 0, state.gyro)
    put(message.accelerometer, 0, state.accelerometer)
    put(message.rpy, 0, rpy)
    put(message.remote, 0, state.remote)
    for joint in range(JOINT_COUNT):
        motor = message.motors[joint]
        motor.mode = 1 if joint else 1 << 16
        motor.q, motor.dq, motor.tau = state.joints[joint], state.speeds[joint], state.torques[joint]
        put(motor.temperature, 0, state.heat)
    message.crc = _crc(words, _STATE_SHARED, _STATE_STRIDE, _STATE_MODES)


@kernel
def decode_state(message: Record, words: Array, state: Record) -> bool:
    """False, and no change, if the CRC is wrong or a reading is not finite."""
    total = 0.0
    for i in range(3):
        total += message.quaternion[i + 1] + message.gyroscope[i] + message.accelerometer[i]
    for joint in range(JOINT_COUNT):
        total += message.motors[joint].q + message.motors[joint].dq + message.motors[joint].tau
    if not np.isfinite(total + message.quaternion[0]) or message.crc != _crc(
        words, _STATE_SHARED, _STATE_STRIDE, _STATE_MODES
    ):
        return False
    put(state.orientation, 0, message.quaternion)
    put(state.gyro, 0, message.gyroscope)
    put(state.accelerometer, 0, message.accelerometer)
    put(state.remote, 0, message.remote)
    put(state.heat, 0, (0.0, 0.0))
    state.variant = message.modes >> 8 & 0xFF
    for joint in range(JOINT_COUNT):
        motor = message.motors[joint]
        state.joints[joint], state.speeds[joint], state.torques[joint] = motor.q, motor.dq, motor.tau
        for sensor in range(2):
            state.heat[sensor] = max(state.heat[sensor], motor.temperature[sensor])
    return True


@kernel
def _crc(words: Array, shared: int, stride: int, half_word: int) -> int:
    """Of the C struct, from the wire's words. Padding counts as zero, whatever the sender left in it."""
    crc = 0xFFFFFFFF
    for index in range(1, shared + 1):
        crc = _feed(crc, words[index] & (0xFFFF if index in (shared, half_word) else 0xFFFFFFFF))
    crc, next_mode = _feed(crc, words[shared] >> 16 & 0xFF), shared + stride
    for index in range(shared + 1, len(words) - 1):
        is_mode = index == next_mode and index < shared + _SLOTS * stride
        next_mode += stride * is_mode
        crc = _feed(crc, words[index] & (0xFF if is_mode else 0xFFFFFFFF))
    return crc


@kernel
def _feed(crc: int, word: int) -> int:
    value = np.int64(crc) ^ np.int64(word)
    low, high = _TABLES[0, value & 255] ^ _TABLES[1, value >> 8 & 255], _TABLES[2, value >> 16 & 255]
    return int(low ^ high ^ _TABLES[3, value >> 24])


def warm_up() -> None:
    """Compile or load the kernels now."""
    state, command = new_record(STATE), new_record(COMMAND)
    low_state, low_command = Message(LOW_STATE), Message(LOW_COMMAND)
    encode_state(state, 0, (0.0, 0.0, 0.0), low_state.fields, low_state.words)
    decode_state(low_state.fields, low_state.words, state)
    encode_command(command, 0, low_command.fields, low_command.words)
    decode_command(low_command.fields, low_command.words, 0, command)
