"""The whole-body tracker: from the robot's state and the reference to joint targets, once a tick."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.messages import COMMAND
from gofer_bridge.spatial import clamp, norm, put, vector_at
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.control.dense import Dense
from gofer_runtime.control.reference import TICK
from gofer_runtime.control.squeeze import add_squeeze
from gofer_runtime.control.terms import STARTS, STRIDE_VELOCITY
from gofer_runtime.control.wiring import (
    MEMORY,
    gather,
    input_table,
    latest,
    output_table,
    remember,
    scatter,
    sdk_indices,
)

_WRIST_CONTACTS, _GRIPPERS = STARTS["wrist_contacts"], STARTS["reference_grippers"]
_SQUEEZE_RAMP = 0.3  # s. A palm that struck at full force would knock the box away.


class Tracker:
    """Runs any controller bundle. `command` holds the latest `COMMAND`."""

    def __init__(self, bundle: Bundle[ControllerManifest]) -> None:
        manifest = bundle.manifest
        self.memory = new_record(MEMORY)
        self.inputs, self.outputs = input_table(manifest), output_table(manifest)
        sizes = len(self.inputs), len(manifest.action.joints or manifest.joint_names)
        self._walking: Callable[[], None]
        if manifest.dense:
            dense = Dense(bundle.arrays(manifest.dense), *sizes)
            bundle.check_golden(dense.error_on)
            self.observation, self.action, self._walking = dense.input, dense.output, dense.run
        else:
            self.observation, self.action = (np.zeros(size, np.float32) for size in sizes)
            self._walking = _bound(bundle.session(), self.observation, self.action)
        self._standing = self._walking
        self._standing_speed = 0.0
        if manifest.standing:
            self._standing = _bound(bundle.session(manifest.standing.graph), self.observation, self.action)
            self._standing_speed = manifest.standing.up_to_speed

        self.command = new_record(COMMAND)
        order = sdk_indices(manifest.joint_names)
        self.command["stiffness"][order], self.command["damping"][order] = manifest.stiffness, manifest.damping

    def tick(self, state: Record, estimate: Record, frames: Array, row: int) -> Record:
        """Follow `frames[row]`, looking ahead in `frames`, whose last row is held for ever."""
        speed = observe(self.memory, self.inputs, self.outputs, state, estimate, frames, row, self.observation)
        self.infer(speed)
        act(self.memory, self.outputs, self.action, self.command)
        return self.command

    def infer(self, speed: float) -> None:
        """Run the network from `observation` into `action`."""
        (self._walking if speed > self._standing_speed else self._standing)()


@kernel
def observe(
    memory: Record,
    inputs: Array,
    outputs: Record,
    state: Record,
    estimate: Record,
    frames: Array,
    row: int,
    observation: Array,
) -> float:
    """The first half of a tick. Returns how fast the reference walks."""
    remember(memory, outputs, state, estimate, frames, row)
    gather(memory, inputs, observation)
    return norm(vector_at(memory.history[latest(memory)], STRIDE_VELOCITY))


@kernel
def act(memory: Record, outputs: Record, action: Array, command: Record) -> None:
    """The second half of a tick. An output that is not finite leaves the last targets in place."""
    for i in range(len(action)):
        if not np.isfinite(action[i]):
            return
    scatter(memory, outputs, action, memory.targets)
    put(command.targets, 0, memory.targets)
    for side in range(2):
        command.grippers[side] = memory.history[latest(memory), _GRIPPERS + side]
        wanted = 1.0 if memory.history[latest(memory)][_WRIST_CONTACTS + side] > 0.5 else 0.0
        memory.pressing[side] += clamp(wanted - memory.pressing[side], -TICK / _SQUEEZE_RAMP, TICK / _SQUEEZE_RAMP)
        if memory.pressing[side] > 0:
            add_squeeze(memory.actual, side, outputs.squeeze * memory.pressing[side], memory.jacobian, command)


def _bound(session: Any, observation: Array, action: Array) -> Callable[[], None]:
    """Runs the session between two fixed arrays, so that it converts and allocates nothing."""
    binding = session.io_binding()
    ends = (
        (binding.bind_input, session.get_inputs()[0], observation, "takes"),
        (binding.bind_output, session.get_outputs()[0], action, "gives"),
    )
    for bind, value, array, verb in ends:
        if isinstance(value.shape[-1], int) and value.shape[-1] != len(array):
            raise GoferError(f"the controller {verb} {value.shape[-1]} values, but its manifest lists {len(array)}")
        bind(value.name, "cpu", 0, np.float32, (1, len(array)), array.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding)
