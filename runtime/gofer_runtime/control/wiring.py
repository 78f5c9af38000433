"""How a controller's network is wired to the robot: its manifest, turned into tables that kernels can follow."""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel, new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import ARM_JOINTS, JOINT_COUNT, JOINT_NAMES
from gofer_bridge.spatial import clamp, put
from gofer_runtime.bundle.manifest import LONGEST_HISTORY, ControllerManifest, Term
from gofer_runtime.control.reference import FRAME
from gofer_runtime.control.terms import JOINT_TERMS, SIZES, STARTS, TERM_VALUES, compute_terms

_DEPTH = LONGEST_HISTORY + 1
_REFERENCE_JOINTS = STARTS["reference_joints"]

INPUT = np.dtype([("column", "i2"), ("ticks_ago", "i2"), ("offset", "f4"), ("scale", "f4")])
OUTPUTS = np.dtype(
    [
        ("source", "i8", JOINT_COUNT),  # the network's output for each joint, or -1
        ("offset", "f8", JOINT_COUNT),  # NaN where the reference's angle stands in
        ("scale", "f8", JOINT_COUNT),
        ("clip", "f8"),
        ("squeeze", "f8"),
    ]
)
MEMORY = np.dtype(
    [
        ("ticks", "i8"),
        ("targets", "f8", JOINT_COUNT),
        ("pressing", "f8", 2),  # how much of the squeeze each palm applies
        ("actual", "f8", FRAME),
        ("jacobian", "f8", (ARM_JOINTS, 6)),
        ("history", "f4", (_DEPTH, TERM_VALUES)),
    ]
)
"""All that a tracker carries from tick to tick. A zeroed record starts afresh."""


def input_table(manifest: ControllerManifest) -> Array:
    """An `INPUT` for each value that the network takes."""
    rows: list[tuple[int, int, float, float]] = []
    for block in manifest.observation:
        for ticks_ago in block.ticks_ago:
            for term in block.terms:
                columns = _columns(term, manifest)
                offsets = _spread(term.offset, len(columns), f"the offset of {term.name}")
                scales = _spread(term.scale, len(columns), f"the scale of {term.name}")
                rows += zip(columns, [ticks_ago] * len(columns), offsets, scales, strict=True)
    return np.array(rows, INPUT)


def output_table(manifest: ControllerManifest) -> Record:
    action, table = manifest.action, new_record(OUTPUTS)
    joints = sdk_indices(action.joints or manifest.joint_names)
    table["source"], table["offset"] = -1, np.nan
    table["source"][joints] = np.arange(len(joints))
    table["scale"][joints] = _spread(action.scale, len(joints), "the action's scale")
    if action.offset is not None:
        table["offset"][joints] = _spread(action.offset, len(joints), "the action's offset")
    table["clip"], table["squeeze"] = action.clip, manifest.squeeze_newtons
    return table


def sdk_indices(names: list[str]) -> list[int]:
    return [JOINT_NAMES.index(name) for name in names]


@kernel
def remember(memory: Record, outputs: Record, state: Record, estimate: Record, frames: Array, row: int) -> None:
    """Add this tick's terms to the history."""
    if memory.ticks == 0:
        put(memory.targets, 0, state.joints)
        for joint in range(JOINT_COUNT):
            if not np.isnan(outputs.offset[joint]):
                memory.targets[joint] = outputs.offset[joint]
    compute_terms(state, estimate, frames, row, memory.targets, memory.actual, memory.history[memory.ticks % _DEPTH])
    memory.ticks += 1


@kernel
def latest(memory: Record) -> int:
    """The row of the history that holds this tick's terms."""
    return (memory.ticks - 1) % _DEPTH


@kernel
def gather(memory: Record, inputs: Array, observation: Array) -> None:
    """Fill the network's input. History from before the first tick is zero."""
    for i in range(len(inputs)):
        source = inputs[i]
        tick = memory.ticks - 1 - source.ticks_ago
        value = memory.history[tick % _DEPTH, source.column]
        observation[i] = (value - source.offset) * source.scale if tick >= 0 else 0.0


@kernel
def scatter(memory: Record, outputs: Record, action: Array, targets: Array) -> None:
    """Turn the network's output into joint targets."""
    terms = memory.history[latest(memory)]
    for joint in range(JOINT_COUNT):
        targets[joint] = terms[_REFERENCE_JOINTS + joint] if np.isnan(outputs.offset[joint]) else outputs.offset[joint]
        if outputs.source[joint] >= 0:
            targets[joint] += outputs.scale[joint] * clamp(action[outputs.source[joint]], -outputs.clip, outputs.clip)


def _columns(term: Term, manifest: ControllerManifest) -> list[int]:
    if term.name not in SIZES:
        raise GoferError(f"the controller asks for an unknown term {term.name!r}: choose from {', '.join(SIZES)}")
    if term.name in JOINT_TERMS:
        return [STARTS[term.name] + joint for joint in sdk_indices(term.joints or manifest.joint_names)]
    if term.joints:
        raise GoferError(f"the term {term.name} is not one value a joint: remove its 'joints'")
    return list(range(STARTS[term.name], STARTS[term.name] + SIZES[term.name]))


def _spread(values: float | list[float], count: int, what: str) -> list[float]:
    if not isinstance(values, list):
        return [values] * count
    if len(values) != count:
        raise GoferError(f"{what} has {len(values)} values in the manifest: give one, or {count}")
    return values
