"""VLK's twelve modes of data, and their instructions."""

import enum
import functools
import math
from collections.abc import Sequence

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_sdk.scenes.furniture import DESIGNERS, Designer, table
from gofer_sdk.scenes.room import Item, Room, furnished_room
from gofer_sdk.tasks.navigation import TURN_PHRASES, WALK_TO_TEMPLATES

SURFACE_HEIGHT = (0.1, 0.92)  # m. The arms cannot lift a box clear of a higher one.
USUAL_HEIGHT, _USUAL_SHARE = (0.3, 0.8), 0.65  # m, and the share of generated tables that keep to it


class Mode(enum.StrEnum):
    WALK_TO = "walk-to"
    TURN_AROUND = "turn-around"
    PICK_FLOOR = "pick-floor"
    PUT_FLOOR = "put-floor"
    PICK_SURFACE = "pick-surface"
    PUT_SURFACE = "put-surface"
    WALK = "walk"
    TURN = "turn"
    CARRY = "carry"
    CARRY_TURN = "carry-turn"
    CARRY_TO = "carry-to"
    FIND = "find"

    @property
    def has_box(self) -> bool:
        return self.startswith(("pick", "put", "carry"))

    @property
    def has_subject(self) -> bool:
        return "{}" in TEMPLATES[self][0]

    def subjects(self, room: Room) -> list[Item]:
        """The items that its instructions can name."""
        if self.endswith("surface"):
            low, high = SURFACE_HEIGHT
            return [item for item in room.named_items if item.design.is_support and low <= item.design.height <= high]
        return room.named_items if self.has_subject else []


CHAIN = "walk to the box, pick it up, walk to the table, put it down"
TURNS = {"left": math.pi / 2, "right": -math.pi / 2}
TEMPLATES = {
    Mode.WALK_TO: WALK_TO_TEMPLATES,
    Mode.TURN_AROUND: TURN_PHRASES,
    Mode.PICK_FLOOR: ("pick up the box from the floor", "lift the box off the floor", "pick up the box"),
    Mode.PUT_FLOOR: ("put down the box on the floor", "put the box on the floor", "set the box down on the floor"),
    Mode.PICK_SURFACE: ("pick up the box from the {}", "lift the box off the {}", "pick up the box"),
    Mode.PUT_SURFACE: ("put down the box on the {}", "put the box on the {}", "set the box down on the {}"),
    Mode.WALK: ("walk around", "take a walk"),
    Mode.TURN: tuple(f"turn {side}" for side in TURNS),
    Mode.CARRY: ("carry the box around", "walk around with the box"),
    Mode.CARRY_TURN: tuple(f"turn {side} with the box" for side in (*TURNS, "around")),
    Mode.CARRY_TO: ("carry the box to the {}", "take the box to the {}", "walk to the {}"),
    Mode.FIND: ("find the {}", "look for the {}", "turn to face the {}"),
}


def instructions(modes: Sequence[Mode], scan: Room | None) -> list[str]:
    """Every instruction that these modes can give: in a scan, or else in generated rooms."""

    def labels(mode: Mode) -> Sequence[str]:
        if scan:
            return [item.kind for item in mode.subjects(scan)] or [""]
        return ["table"] if mode.endswith("surface") else list(_designers(mode))

    phrases = (template.format(label) for mode in modes for template in TEMPLATES[mode] for label in labels(mode))
    return list(dict.fromkeys(phrases))


def check_possible(mode: Mode, room: Room) -> None:
    if mode.has_subject and not mode.subjects(room):
        low, high = SURFACE_HEIGHT
        wanted = f"a named support, {low} to {high} m high" if mode.endswith("surface") else "a named box"
        raise GoferError(f"{mode} needs {wanted}: add one with `gofer scene annotate`, or leave the mode out")


def generated_room(mode: Mode, rng: np.random.Generator, only_usual: bool = False) -> Room:
    is_usual = rng.random() < _USUAL_SHARE or only_usual
    return furnished_room(rng, _designers(mode, USUAL_HEIGHT if is_usual else SURFACE_HEIGHT))


def _designers(mode: Mode, heights: tuple[float, float] = SURFACE_HEIGHT) -> dict[str, Designer]:
    """Where a box is handled it is the only box, and the table may be of any height."""
    others = {kind: designer for kind, designer in DESIGNERS.items() if kind != "box"}
    return others | {"table": functools.partial(table, heights=heights)} if mode.has_box else DESIGNERS
