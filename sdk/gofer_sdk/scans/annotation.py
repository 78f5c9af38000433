"""What is known of a scanned room: boxes around its things, and the polygons of floor that may be walked on."""

import unicodedata
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
from pydantic import Field

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError, check_version, problems
from gofer_bridge.files import replacing

FORMAT_VERSION = 1  # of the scene's folder as a whole
LONGEST_NAME = 60
MAX_BOX_COUNT = 2000
_LARGEST_FILE = 2**22  # bytes

_Coordinate = Annotated[float, Field(ge=-100, le=100)]  # m
_Side = Annotated[float, Field(ge=0.01, le=100)]  # m


class Stored(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Region(Stored):
    """Every one is solid. One with a name can also be the subject of an instruction."""

    name: Annotated[str, Field(max_length=LONGEST_NAME)] = ""
    centre: tuple[_Coordinate, _Coordinate, _Coordinate]
    size: tuple[_Side, _Side, _Side]
    yaw_degrees: float = 0.0
    support: bool = False  # a box can stand on its top
    round: bool = False  # an upright cylinder, as wide as the first side

    @property
    def label(self) -> str:
        """The name as instructions spell it."""
        return " ".join(unicodedata.normalize("NFC", self.name).lower().split())


class Annotation(Stored):
    format_version: int = FORMAT_VERSION
    boxes: Annotated[tuple[Region, ...], Field(max_length=MAX_BOX_COUNT)] = ()
    walkable: Annotated[
        tuple[Annotated[tuple[tuple[_Coordinate, _Coordinate], ...], Field(max_length=2000)], ...],
        Field(max_length=200),
    ] = ()  # a polygon with fewer than three corners is still being drawn

    @property
    def polygons(self) -> list[Array]:
        """The walkable ones that are finished."""
        return [np.array(corners) for corners in self.walkable if len(corners) >= 3]


class _Versioned(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION


def read_stored[Kind: Stored](path: Path, kind: type[Kind]) -> Kind:
    if path.stat().st_size > _LARGEST_FILE:
        raise GoferError(f"{path} is larger than {_LARGEST_FILE // 2**20} MB, which no scene needs")
    try:
        text = path.read_text(encoding="utf-8-sig")
        check_version(path, _Versioned.model_validate_json(text).format_version, FORMAT_VERSION)
        return kind.model_validate_json(text)
    except UnicodeDecodeError as error:
        raise GoferError(f"{path} is not UTF-8: save it as that") from error
    except pydantic.ValidationError as error:
        raise GoferError(f"{path}: {problems(error, kind.model_json_schema())}") from error


def write_stored(path: Path, content: Stored) -> None:
    with replacing(path, durable=True) as partial:
        partial.write_text(content.model_dump_json(indent=1) + "\n", encoding="utf-8")
