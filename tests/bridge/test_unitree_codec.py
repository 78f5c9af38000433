"""The stock SDK's codec and CRC are the oracle."""

import numpy as np
import pytest
from unitree_sdk2py.idl.default import unitree_hg_msg_dds__LowCmd_, unitree_hg_msg_dds__LowState_
from unitree_sdk2py.idl.unitree_hg.msg.dds_ import LowState_
from unitree_sdk2py.utils.crc import CRC

from gofer_bridge.compiled import new_record
from gofer_bridge.messages import COMMAND, STATE
from gofer_bridge.unitree import codec


def signed(message):
    message.crc = CRC().Crc(message)
    return message.serialize()


def stock_command(command, variant):
    message = unitree_hg_msg_dds__LowCmd_()
    message.mode_machine = variant
    for motor, *values in zip(
        message.motor_cmd, *(command[key] for key in ("targets", "stiffness", "damping", "torques")), strict=False
    ):
        motor.mode, (motor.q, motor.kp, motor.kd, motor.tau) = 1, values
    return message


def random_command(rng):
    command = new_record(COMMAND)
    for key in ("targets", "stiffness", "damping", "torques"):
        command[key] = rng.normal(size=29).astype(np.float32)
    return command


def test_fault_16_a_reused_buffer_gives_the_sdks_bytes_and_crc_every_time(rng):
    message = codec.Message(codec.LOW_COMMAND)
    for variant in (5, 15, 11, 5):
        command = random_command(rng)
        codec.encode_command(command, variant, message.fields, message.words)
        assert bytes(message.bytes) == signed(stock_command(command, variant))


@pytest.mark.parametrize("fault", [None, "crc", "mode_machine", "mode_pr", "nan"])
def test_a_strict_robot_takes_only_a_correct_command(rng, fault):
    command, message, decoded = random_command(rng), codec.Message(codec.LOW_COMMAND), new_record(COMMAND)
    stock = stock_command(command, 15 if fault == "mode_machine" else 5)
    stock.mode_pr, stock.motor_cmd[3].mode = int(fault == "mode_pr"), 0
    stock.motor_cmd[9].dq = np.nan if fault == "nan" else 0
    assert message.load(stock.serialize() if fault == "crc" else signed(stock))
    assert codec.decode_command(message.fields, message.words, 5, decoded) == (fault is None)
    assert decoded["stiffness"] == pytest.approx(command["stiffness"] * (np.arange(29) != 3) * (fault is None))


def test_a_state_from_the_sdk_is_read_whatever_is_in_its_padding_and_a_corrupt_one_is_not(rng):
    stock, message, state = unitree_hg_msg_dds__LowState_(), codec.Message(codec.LOW_STATE), new_record(STATE)
    stock.mode_machine, stock.tick, stock.version, stock.wireless_remote = 15, 77, [3, 4], list(range(40))
    imu = stock.imu_state
    imu.quaternion, imu.gyroscope, imu.accelerometer, imu.temperature = [0.5, -0.5, 0.5, 0.5], [1, 2, 3], [4, 5, 6], 60
    for index, motor in enumerate(stock.motor_state):
        motor.mode, motor.q, motor.dq, motor.tau_est, motor.temperature, motor.vol = (
            1,
            index,
            -index,
            index / 2,
            [index, 90 - index],
            48,
        )
    data = bytearray(signed(stock))
    data[14] = data[75] = data[72 + 56 + 2] = 0xAB
    assert message.load(data)
    assert codec.decode_state(message.fields, message.words, state)
    assert (state["joints"] == np.arange(29)).all()
    assert (state["speeds"] == -2 * state["torques"]).all()
    assert [*state["orientation"], *state["gyro"], *state["accelerometer"]] == [0.5, -0.5, 0.5, 0.5, 1, 2, 3, 4, 5, 6]
    assert (state["variant"], *state["heat"], *state["remote"]) == (15, 28, 90, *range(40))

    data[500] ^= 1
    message.load(data)
    assert not codec.decode_state(message.fields, message.words, state)
    assert not message.load(data[:-4])

    codec.encode_state(state, 9, (0.0, 0.0, 0.0), (fresh := codec.Message(codec.LOW_STATE)).fields, fresh.words)
    echoed = LowState_.deserialize(bytes(fresh.bytes))
    assert (echoed.crc, echoed.mode_machine, echoed.tick, echoed.motor_state[28].q) == (CRC().Crc(echoed), 15, 9, 28)
