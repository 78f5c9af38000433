"""The topics of a log, and how they are written and read.

Numeric topics are ROS 2 messages in CDR, which Foxglove plots. Their fields are all 8 bytes wide or come in multiples
of 8 bytes, so a numpy record's own bytes are valid CDR. A log is read by the schemas in it, not by today's layouts.
"""

import base64
import contextlib
import json
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import zstandard
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from gofer_bridge.compiled import Array, Record
from gofer_bridge.errors import GoferError, check_version

FORMAT_VERSION = 1
EVENTS, ABOUT = "/events", "/about"
OUTCOME, PERCEPTION = "/outcome", "/perception"
CHOSEN_FRAMES = ("/chosen_frame", "/chosen_wrist_frame")
_CDR_HEADER = b"\x00\x01\x00\x00"
_ROS_TYPES = {"f8": "float64", "i8": "int64", "u1": "uint8"}
_TIME = {"type": "object", "properties": {"sec": {"type": "integer"}, "nsec": {"type": "integer"}}}
_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_NUMBERS = {"type": "array", "items": _NUMBER}
_OPTIONAL_TEXT = {"type": ["string", "null"]}
_JSON_SCHEMAS: dict[str, dict[str, Any]] = {
    "foxglove.Log": {"timestamp": _TIME, "level": {"type": "integer"}, "message": _TEXT, "name": _TEXT},
    "foxglove.CompressedImage": {
        "timestamp": _TIME,
        "frame_id": _TEXT,
        "data": {"type": "string", "contentEncoding": "base64"},
        "format": _TEXT,
    },
    "gofer.Outcome": {
        "timestamp": _TIME,
        "instruction": _TEXT,
        "instruction_id": {"type": "integer"},
        "step": {"type": "integer"},
        "outcome": _TEXT,
        "reason": _OPTIONAL_TEXT,
    },
    "gofer.Perception": {
        "timestamp": _TIME,
        "prompt": _TEXT,
        "outcome": _OPTIONAL_TEXT,
        "detection": {"type": ["object", "null"], "properties": {"score": _NUMBER, "box": _NUMBERS}},
        "free_floor": _NUMBERS,
    },
}
_WARNING = 3


class LogWriter:
    def __init__(self, file: IO[bytes], about: dict[str, Any], clock_offset: float) -> None:
        """Messages are given monotonic times, and `clock_offset` turns those into dates for Foxglove."""
        self._writer, self._offset = Writer(file), clock_offset
        self._channels: dict[str, int] = {}
        self._writer.start(library="gofer")
        self._writer.add_metadata("gofer", {"about": json.dumps({"format_version": FORMAT_VERSION, **about})})
        self.flush, self.finish = self._writer.flush, self._writer.finish

    def record(self, topic: str, time: float, number: int, record: Record) -> None:
        if topic not in self._channels:
            lines = "".join(f"{line}\n" for line in _definition(record.dtype))
            self._register(topic, f"gofer/msg/{topic[1:].title()}", "ros2msg", lines, "cdr")
        self._add(topic, time, _CDR_HEADER + record.tobytes(), number)

    def event(self, time: float, text: str) -> None:
        self._json(EVENTS, "foxglove.Log", time, {"level": _WARNING, "message": text, "name": "gofer"})

    def write_outcome(self, time: float, number: int, fields: dict[str, Any]) -> None:
        """`fields` are from `describe_instruction`."""
        self._json(OUTCOME, "gofer.Outcome", time, fields, number)

    def write_perception(self, time: float, number: int, fields: dict[str, Any]) -> None:
        """`fields` are the prompt, outcome, detection and free floor of the replan `number`."""
        self._json(PERCEPTION, "gofer.Perception", time, fields, number)

    def image(self, topic: str, time: float, rgb: Array, kind: str, number: int = 0) -> None:
        _, data = cv2.imencode(f".{kind}", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        fields = {"frame_id": topic, "data": base64.b64encode(data.tobytes()).decode(), "format": kind}
        self._json(topic, "foxglove.CompressedImage", time, fields, number)

    def _json(self, topic: str, schema: str, time: float, fields: dict[str, Any], number: int = 0) -> None:
        if topic not in self._channels:
            self._register(
                topic, schema, "jsonschema", json.dumps({"type": "object", "properties": _JSON_SCHEMAS[schema]}), "json"
            )
        seconds, nanoseconds = divmod(int((time + self._offset) * 1e9), 10**9)
        self._add(
            topic, time, json.dumps({"timestamp": {"sec": seconds, "nsec": nanoseconds}, **fields}).encode(), number
        )

    def _register(self, topic: str, name: str, language: str, schema: str, encoding: str) -> None:
        schema_id = self._writer.register_schema(name, language, schema.encode())
        self._channels[topic] = self._writer.register_channel(topic, encoding, schema_id)

    def _add(self, topic: str, time: float, data: bytes, number: int) -> None:
        stamp = int((time + self._offset) * 1e9)
        self._writer.add_message(self._channels[topic], stamp, data, stamp, number % 2**32)


def read_log(path: Path) -> Iterator[tuple[str, int, Any]]:
    """Topic, number and content, in the order written, from `ABOUT` on. A log that was cut off just ends early."""
    layouts: dict[int, np.dtype[Any] | None] = {}
    channels: dict[int, records.Channel] = {}
    known = False
    with path.open("rb") as file, contextlib.suppress(McapError, struct.error, zstandard.ZstdError):
        for entry in StreamReader(file).records:
            if isinstance(entry, records.Metadata) and entry.name == "gofer":
                about, known = json.loads(entry.metadata["about"]), True
                check_version(path, about["format_version"], FORMAT_VERSION)
                yield ABOUT, 0, about
            elif isinstance(entry, records.Schema):
                layouts[entry.id] = _layout(entry.data.decode()) if known and entry.encoding == "ros2msg" else None
            elif isinstance(entry, records.Channel):
                channels[entry.id] = entry
            elif isinstance(entry, records.Message) and known:
                channel = channels[entry.channel_id]
                layout = layouts[channel.schema_id]
                content = (
                    json.loads(entry.data)
                    if layout is None
                    else np.frombuffer(entry.data, layout, 1, len(_CDR_HEADER))[0]
                )
                yield channel.topic, entry.sequence, content
    if not known:
        raise GoferError(f"{path} is not a log from Gofer")


def restore(logged: Record, into: Record, prefix: str = "") -> None:
    """Copy by name, from a flat logged record into a nested one. Fields that the log lacks are left alone."""
    for name in into.dtype.names:
        if into.dtype[name].names:
            restore(logged, into[name], f"{prefix}{name}_")
        elif f"{prefix}{name}" in logged.dtype.names:
            into[name] = logged[f"{prefix}{name}"].reshape(into.dtype[name].shape)


def picture_in(message: dict[str, Any]) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(base64.b64decode(message["data"]), np.uint8), cv2.IMREAD_COLOR_RGB))


def _definition(layout: np.dtype[Any], prefix: str = "") -> Iterator[str]:
    for name in layout.names or ():
        field = layout[name]
        if field.names:
            yield from _definition(field, f"{prefix}{name}_")
        else:
            assert field.itemsize % 8 == 0
            count = f"[{math.prod(field.shape)}]" if field.shape else ""
            yield f"{_ROS_TYPES[field.base.str[1:]]}{count} {prefix}{name}"


def _layout(definition: str) -> np.dtype[Any]:
    codes = {ros: code for code, ros in _ROS_TYPES.items()}
    fields = re.findall(r"^(\w+)(?:\[(\d+)\])? (\w+)$", definition, re.MULTILINE)
    return np.dtype([(name, codes[kind], (int(size),) if size else ()) for kind, size, name in fields])
