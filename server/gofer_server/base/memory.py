"""What a base policy remembers during one step of an instruction, in the frame of that step's start.

The server keeps no state: the memory is serialised into each reply, and the client returns it in the next request.
"""

import zlib

import numpy as np

from gofer_bridge.compiled import Record, new_record
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol

CELL_SIZE = 0.075  # m
MAP_CELLS = 232  # on each side, which covers the planner's 8 m leash
MAX_DETECTIONS = 48
POINTS_PER_DETECTION = 5
MAX_VIEWPOINTS = 3

DETECTION = np.dtype(
    [
        ("points", "f4", (POINTS_PER_DETECTION, 2)),  # on the object's visible surface, from left to right
        ("range", "f4"),  # m from the camera
        ("weight", "f4"),  # its probability, decayed by later views of the same position; 0 in an empty slot
        ("view_count", "u2"),  # of its position, since it was made
        ("is_grounded", "?"),  # its contact with the floor was visible
    ]
)

MEMORY = np.dtype(
    [
        ("prompt_checksum", "u4"),
        ("replan_count", "u2"),
        ("free_evidence", "f2", (MAP_CELLS, MAP_CELLS)),
        ("occupied_evidence", "f2", (MAP_CELLS, MAP_CELLS)),
        ("detections", DETECTION, MAX_DETECTIONS),
        ("has_target", "?"),
        ("target", "f4", 2),  # the centre of the object that is being approached
        ("rejected_count", "u1"),
        ("rejected", "f4", (4, 2)),  # candidates that were examined and ruled out; a ring buffer
        ("is_target_unreachable", "?"),  # one of them was the right object, but had no route
        ("viewpoint_count", "u1"),  # search positions after the start
        ("viewpoints", "f4", (MAX_VIEWPOINTS, 2)),
        ("is_travelling", "?"),  # to the last viewpoint
        ("scan_start_heading", "f4"),
        ("arrival_count", "u1"),  # consecutive replans at the target, facing it
        ("blind_count", "u1"),  # consecutive replans spent facing floor that stays unseen
        ("stall_position", "f4", 2),
        ("stall_count", "u2"),  # replans on a route since the robot was last away from `stall_position`
    ]
)


def serialize_memory(memory: Record) -> bytes:
    return zlib.compress(memory.base, level=1)


def load_memory(serialized: object, prompt: str) -> Record:
    """Returns the memory in `serialized`, or an empty one if that is None or belongs to another `prompt`."""
    checksum = zlib.crc32(prompt.encode())
    if serialized is not None:
        memory = _deserialize_memory(serialized)
        if memory["prompt_checksum"] == checksum:
            return memory
    memory = new_record(MEMORY)
    memory["prompt_checksum"] = checksum
    return memory


def _deserialize_memory(serialized: object) -> Record:
    refusal = GoferError(f"{protocol.MEMORY!r} must be the bytes of this server's previous reply: resend or omit it")
    if not isinstance(serialized, bytes):
        raise refusal
    try:
        content = zlib.decompressobj().decompress(serialized, MEMORY.itemsize + 1)
    except zlib.error as error:
        raise refusal from error
    if len(content) != MEMORY.itemsize:
        raise refusal
    memory = np.frombuffer(content, MEMORY).copy()[0]
    coordinates = (memory["detections"]["points"], memory["target"], memory["viewpoints"])
    if memory["viewpoint_count"] >= MAX_VIEWPOINTS or not all(np.isfinite(values).all() for values in coordinates):
        raise refusal
    return memory
