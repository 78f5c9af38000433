"""A stand-in for a base policy, which walks by rolling the gait generator from each request's state."""

import itertools

import numpy as np

from gofer_bridge.twin.twin import Twin
from gofer_runtime import protocol
from gofer_runtime.bundle.manifest import PretrainedEncoder
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import FRAME, QPOS, ROTATION, TICK, complete, move
from gofer_runtime.planning import kinematic
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.policy_run import PolicyRun

DETECTION = {"score": 0.42, "box": [0.55, 0.2, 0.8, 0.6]}
FREE_FLOOR = (0.5 + 0.15 * np.sin(np.linspace(0, 6, 42))).tolist()


def make_base_manifest(manifest):
    """A copy of a compact policy's `manifest` that declares a base policy."""
    encoder = PretrainedEncoder(repository="example/encoder", revision="0" * 40, files={})
    return manifest.model_copy(update={"encoder": encoder})


class ScriptedPolicy:
    """Walks with the velocity `command`. Its memory is the number of replies that it has given in this step.

    The reply that brings that number to `reply_count` reports `outcome`.
    """

    def __init__(self, manifest, command=(0.4, 0.0, 0.0), reply_count=None, outcome="succeeded"):
        self.manifest = make_base_manifest(manifest)
        self.requests = []
        self.command = command
        self.reply_count = reply_count
        self.outcome = outcome

    def infer(self, request):
        self.requests.append(request)
        count = int(request.get(protocol.MEMORY, b"0")) + 1
        is_last = count == self.reply_count
        return {
            "actions": roll_gait(request[protocol.STATE], (0, 0, 0) if is_last else self.command),
            "done": float(is_last),
            "outcome": self.outcome if is_last else "running",
            "detection": DETECTION,
            "free_floor": FREE_FLOOR,
            protocol.MEMORY: str(count).encode(),
        }


def roll_gait(state, command):
    """The kinematic chunk (30, 70) that continues from `state` (70,) with the velocity `command`."""
    frames = np.zeros((kinematic.HORIZON + 1, FRAME))
    previous = np.zeros((2, FRAME))
    previous[0, ROTATION] = 1
    kinematic.decode(state[None].astype(float), previous)
    frames[0] = previous[1]
    previous[0] = previous[1]
    move(previous[0], (*previous[1, :2], 0.0), (-previous[1, 0], -previous[1, 1], 0.0), -float(state[2]))
    complete(previous[0])
    complete(frames[0])
    gait = gaits.standing_gait()
    gait["arm_swing"] = 0
    gaits.resume(gait, previous[0], frames[0], 1 / kinematic.RATE, np.zeros(FRAME))
    gait["command"] = command
    for frame in frames[1:]:
        gaits.step(gait, 1 / kinematic.RATE, frame)
    actions = np.zeros((kinematic.HORIZON, kinematic.VALUES))
    kinematic.encode(frames, actions)
    return actions


def start_run(policy, tracker, prompts=("walk to the sofa",), latency=0.35, infer=None, twin=None):
    """A lock-step run on an empty floor, whose camera sees noise. `infer` replaces `policy.infer`."""
    rng = np.random.default_rng(0)
    twin = twin or Twin(gaits.current_frame(gaits.standing_gait())[:QPOS], rng)

    def capture():
        return list(rng.integers(256, size=(len(policy.manifest.cameras), 16, 28, 3), dtype=np.uint8))

    latencies = itertools.repeat(latency - 1e-6)  # so that rounding cannot delay a reply by one more tick
    return PolicyRun(Lockstep(twin, tracker), prompts, infer or policy.infer, capture, policy.manifest, latencies)


def run_for(run, seconds):
    for _ in range(round(seconds / TICK)):
        run.tick()


def run_until_finished(run, timeout=30):
    while not run.planner.is_finished(run.lockstep.now):
        assert run.lockstep.now < timeout
        run.tick()
