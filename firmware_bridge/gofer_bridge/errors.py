"""The one error that users are meant to see, and the wording of its commonest causes."""

import difflib
from collections.abc import Iterable
from typing import Any


class GoferError(Exception):
    """Something the user can put right. The message is one line with the cause and the fix."""


def check_version(source: object, found: object, newest: int) -> None:
    if isinstance(found, int) and found > newest:
        raise GoferError(f"{source} has format version {found}: upgrade Gofer, since this one reads up to {newest}")


def nearest(word: str, choices: Iterable[str]) -> str:
    return max(sorted(choices), key=lambda choice: difflib.SequenceMatcher(None, word.lower(), choice).ratio())


def problems(error: Any, schema: Any) -> str:
    """The first few complaints of a `pydantic.ValidationError`, on one line. `schema` is the model's, as JSON."""
    keys = {key for model in (schema, *schema.get("$defs", {}).values()) for key in model.get("properties", ())}

    def complaint(problem: Any) -> str:
        place = list(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return f"{'.'.join(place)} is not a key; the nearest is `{nearest(place[-1], keys - {place[-1]})}`"
        return f"{'.'.join(place)}: {problem['msg']}".removeprefix(": ")

    return "; ".join(map(complaint, sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")[:3]))
