"""Validation of a policy's reply. The server may be a third party's, so no field is trusted."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError, problems
from gofer_runtime.planning.spaces import Space

MAX_MEMORY_BYTES = 256 * 1024
MAX_FLOOR_COLUMNS = 128
MAX_PERCEPTION_BYTES = 4096  # of `BaseReplyFields` as JSON, without the memory; a float takes up to 25


class Detection(BaseModel):
    """The named object. `box` is x_min, y_min, x_max and y_max, as fractions of the image's width and height."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    score: float
    box: tuple[float, float, float, float]


class BaseReplyFields(BaseModel):
    """The fields that only a base policy sends. docs/serving.md describes each."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    outcome: Literal["running", "succeeded", "not_found", "blocked"] | None = None
    detection: Detection | None = None
    free_floor: Annotated[list[float], Field(max_length=MAX_FLOOR_COLUMNS)] = []
    memory: Annotated[bytes, Field(max_length=MAX_MEMORY_BYTES, strict=True)] | None = None


NO_BASE_FIELDS = BaseReplyFields()


@dataclass(frozen=True, slots=True)
class Reply:
    actions: Array  # (horizon, values) of the action space
    is_done: bool
    base: BaseReplyFields


def parse_reply(reply: dict[str, Any], space: Space, is_base: bool) -> Reply:
    """Validate `reply` against the action `space`. A base policy's fields are read only if `is_base`."""
    actions = reply.get("actions")
    done = reply.get("done", 0.0)
    shape = space.horizon, space.values
    if not isinstance(actions, np.ndarray) or actions.shape != shape or not np.isscalar(done):
        raise GoferError(f"the server's reply must hold 'actions' of shape {shape}")
    is_done = isinstance(done, float | np.number) and bool(done > 0.5)
    if not is_base:
        return Reply(actions, is_done, NO_BASE_FIELDS)
    try:
        return Reply(actions, is_done, BaseReplyFields.model_validate(reply))
    except ValidationError as error:
        cause = problems(error, BaseReplyFields.model_json_schema())
        raise GoferError(f"the server's reply is malformed ({cause}): see docs/serving.md") from error
