"""The link and the virtual firmware over real DDS, each test in a network namespace of its own."""

import contextlib
import importlib.metadata
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from unitree_sdk2py.comm.motion_switcher.motion_switcher_client import MotionSwitcherClient
from unitree_sdk2py.core.channel import ChannelFactoryInitialize, ChannelPublisher, ChannelSubscriber
from unitree_sdk2py.idl.default import unitree_go_msg_dds__MotorCmd_, unitree_hg_msg_dds__LowCmd_
from unitree_sdk2py.idl.unitree_go.msg.dds_ import MotorCmds_, MotorStates_
from unitree_sdk2py.idl.unitree_hg.msg.dds_ import LowCmd_, LowState_
from unitree_sdk2py.utils.crc import CRC

from gofer_runtime.operator_socket import ask
from gofer_runtime.planning import commands
from running import GOFER, wait_for
from support import gofer, refusal

G1 = "--robot", "g1", "--interface", "lo", "--controller", "tracker"
ELBOW = 18


@contextlib.contextmanager
def virtual_g1(*arguments):
    """Yields the process, and the address of its camera."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*GOFER, "twin", "--json", "--camera-port", "0", *arguments], text=True, **pipes) as twin:
        try:
            yield twin, next(line for line in twin.stderr if "camera at" in line).split()[-1]
        finally:
            twin.send_signal(signal.SIGINT)


class Stock:
    """A client written on Unitree's SDK alone."""

    def __init__(self):
        ChannelFactoryInitialize(0, "lo")
        self.switcher = MotionSwitcherClient()
        self.switcher.SetTimeout(5.0)
        self.switcher.Init()
        self.states, self.commands = self.subscriber("rt/lowstate", LowState_), ChannelPublisher("rt/lowcmd", LowCmd_)
        self.commands.Init()

    def subscriber(self, topic, kind):
        subscriber = ChannelSubscriber(topic, kind)
        subscriber.Init()
        return subscriber

    def mode(self):
        return wait_for(lambda: self.switcher.CheckMode()[1])["name"]

    def bend(self, angle, seconds, variant=5, signed=True):
        command = unitree_hg_msg_dds__LowCmd_()
        command.mode_machine, motor = variant, command.motor_cmd[ELBOW]
        motor.mode, motor.q, motor.kp, motor.kd = 1, angle, 60, 2
        command.crc = CRC().Crc(command) + (not signed)
        for _ in range(round(seconds * 50)):
            self.commands.Write(command)
            time.sleep(0.02)

    def elbow(self):
        return self.states.Read(5).motor_state[ELBOW].q


@pytest.mark.dds
def test_a_stock_client_reads_the_twin_and_moves_a_joint_but_only_with_correct_commands():
    with virtual_g1("--hands", "grippers"):
        client = Stock()
        assert client.mode() == "ai"
        client.bend(0.0, 0.6)
        assert client.elbow() == pytest.approx(1.0, abs=0.05)  # the built-in controller still has the motors
        client.switcher.ReleaseMode()
        assert client.mode() == ""
        client.bend(0.2, 1)
        for wrong in ({"variant": 4}, {"signed": False}):
            client.bend(0.9, 0.6, **wrong)
            assert client.elbow() == pytest.approx(0.2, abs=0.06)  # the motor's own loop holds the last good command

        fingers, grip = (
            client.subscriber("rt/dex1/right/state", MotorStates_),
            ChannelPublisher("rt/dex1/right/cmd", MotorCmds_),
        )
        grip.Init()
        closed = unitree_go_msg_dds__MotorCmd_()
        closed.q = 0.5
        assert fingers.Read(5).states[0].q == pytest.approx(5.5, abs=0.2)
        wait_for(lambda: grip.Write(MotorCmds_([closed])) and fingers.Read(5).states[0].q < 0.7)


@pytest.mark.dds
def test_the_whole_procedure_for_a_real_robot_on_the_virtual_one(launch, tmp_path):
    with virtual_g1("--instruction", "walk to the table", "--variant", "15", "--hands", "grippers") as (twin, camera):
        (tmp_path / "cameras.toml").write_text(f'[head]\nsource = "{camera}"\nmatches_bundle = true\n')
        doctor = [*GOFER, "doctor", "--json", "--interface", "lo", "--cameras", tmp_path / "cameras.toml"]
        checks = {
            check["name"]: check
            for check in json.loads(subprocess.run(doctor, stdout=subprocess.PIPE).stdout)["checks"]
        }
        assert checks["interface"]["ok"]
        assert checks["DDS"]["ok"]
        assert "mode_machine 15" in checks["robot"]["detail"] or "states a second" in checks["robot"]["detail"]

        client, daemon = Stock(), launch(*G1, "--policy", "carry", "--cameras", tmp_path / "cameras.toml")
        heard = client.subscriber("rt/lowcmd", LowCmd_)
        assert (
            daemon.until(lambda status: status["battery"] and not status["faults"], upright=False)["state"] == "passive"
        )
        assert "--supported" in refusal("ctl", "arm", "--socket", daemon.socket)
        assert (client.mode(), heard.Read(0.3)) == ("ai", None)

        daemon.ctl("arm", "--supported")
        command = heard.Read(5)
        assert (client.mode(), command.mode_machine, command.crc) == ("", 15, CRC().Crc(command))  # fault 15
        print("down", file=twin.stdin, flush=True)
        daemon.until_state("stand")
        time.sleep(3)
        daemon.ctl("say", "walk to the table")
        assert sum(value**2 for value in daemon.until(lambda status: status["done"])["position"][:2]) > 0.5

        fingers = client.subscriber("rt/dex1/right/state", MotorStates_)
        ask({"action": "drive", "command": [*commands.STANDING[:-1], 1]}, daemon.socket)
        wait_for(lambda: fingers.Read(5).states[0].q < 0.7)

        print("up", file=twin.stdin, flush=True)
        daemon.ctl("stop")
        time.sleep(3.5)
        daemon.ctl("stop", "--supported", "--hand-back")
        assert (daemon.until_ended(), client.mode()) == (0, "ai")
        twin.send_signal(signal.SIGINT)
        outcome = json.loads(twin.stdout.read())
    assert not outcome["fell"]
    assert not outcome["hit"]


@pytest.mark.dds
def test_the_demos_task_passes_over_dds():
    assert json.loads(subprocess.check_output([*GOFER, "demo", "--dds", "--json"]))["success"]


@pytest.mark.dds
@pytest.mark.parametrize(("variant", "name"), [("4", "a 23-joint G1"), ("16", "a G1 with a locked waist")])
def test_fault_15_another_variant_is_refused_by_name_and_keeps_its_own_controller(launch, variant, name):
    with virtual_g1("--variant", variant):
        daemon = launch(*G1)
        daemon.until(lambda status: status["battery"], upright=False)
        assert f"mode_machine {variant} is {name}" in refusal("ctl", "arm", "--supported", "--socket", daemon.socket)
        assert Stock().mode() == "ai"


@pytest.mark.dds
def test_fault_17_arming_is_refused_while_something_else_publishes_commands(launch):
    with virtual_g1(), ThreadPoolExecutor() as pool:
        client, daemon = Stock(), launch(*G1)
        daemon.until(lambda status: "link-standby" in status["processes"] and not status["faults"], upright=False)
        rival = pool.submit(client.bend, 1.0, 5)
        assert "something else is publishing rt/lowcmd" in refusal(
            "ctl", "arm", "--supported", "--socket", daemon.socket
        )
        rival.result()
        assert daemon.ctl("arm", "--supported")["state"] == "ramp"  # our own standby does not count


@pytest.mark.dds
def test_a_shadow_run_does_everything_and_sends_nothing_even_for_an_emergency_stop(launch):
    with virtual_g1():
        client, daemon = Stock(), launch(*G1, "--shadow")
        heard = client.subscriber("rt/lowcmd", LowCmd_)
        assert daemon.until_state("stand", upright=False)["shadow"]
        daemon.ctl("estop")
        daemon.until_state("damp")
        assert "sends nothing" in refusal("ctl", "arm", "--socket", daemon.socket)
        assert (heard.Read(0.5), client.mode()) == (None, "ai")
        daemon.ctl("stop")
        daemon.until_ended()
    assert gofer("inspect", next(daemon.logs.iterdir()))["frames"] > 10


@pytest.mark.dds
def test_the_link_benchmark_and_the_faults_benchmark_run_over_dds():
    def rows(*arguments):
        report = json.loads(subprocess.check_output([*GOFER, "bench", *arguments, "--json"]))
        return {row["name"]: row for row in report["rows"]}

    assert rows("link", "--trips", "10")["LowState to LowCmd, p50"]["baseline"] > 0
    faults = rows("faults", "--dds", "--trials", "10", "--network-trials", "0")
    assert (
        faults["falls in 10 kills and stops"]["ours"] == faults["times that a replaced link wrote again"]["ours"] == 0
    )
    assert faults["largest jump of the estimated position"]["ours"] < 20
    assert rows("soak", "--minutes", "0.03", "--busy", "1")["falls"]["ours"] == 0


def test_a_real_robot_needs_its_controller_named_and_the_robots_own_dds_version():
    assert "name the controller" in refusal("run", "--robot", "g1", "--interface", "lo")
    assert "choose from" in refusal("run", "--robot", "g1", "--interface", '"/><x', "--controller", "tracker")
    with mock.patch.object(importlib.metadata, "version", return_value="11.0.1"):
        assert "make unitree" in refusal("run", *G1)
