"""Where a dataset's episodes take place, which camera sees them, and which objects their instructions can name."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.data.columns import BOX, CLASSES
from gofer_sdk.motion.plan import Plan
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.cluttered import generate_cluttered_room, vary_scan
from gofer_sdk.scenes.furnishing import can_be_support
from gofer_sdk.scenes.furniture import KINDS
from gofer_sdk.scenes.room import Item, Room, box_as_item
from gofer_sdk.tasks.modes import TEMPLATES, Mode, generated_room, instructions
from gofer_sdk.tasks.navigation import (
    START_GAP,
    WALK_TO_TEMPLATES,
    Episode,
    Task,
    can_walk_to,
    standing_at,
    start_facing,
)
from gofer_sdk.tasks.plans import draw_plan
from gofer_sdk.tasks.visibility import list_occluders, sees, sees_only

_STRAIGHT_WALK_ATTEMPTS = 400  # in one call
_PROBE_CALLS = 5  # without a start, after which a name is taken to have none
_ATTEMPTS_PER_SUBJECT = 20  # after which an episode goes on to the next name


@dataclass(frozen=True, kw_only=True)
class World:
    """Rooms are `scan`, or generated. `assets` furnishes either. With neither they are plain generated rooms."""

    scan: Room | None = None
    assets: AssetLibrary | None = None
    camera: CameraModel = HEAD_CAMERA
    subjects: Mapping[Mode, tuple[str, ...]] = field(default_factory=dict)  # the names that a mode takes in turn

    @property
    def is_plain(self) -> bool:
        return self.scan is None and self.assets is None

    @functools.cached_property
    def classes(self) -> list[str]:
        """The classes of a dataset's labels."""
        scan_names = [item.kind for item in self.scan.named_items] if self.scan else []
        return list(dict.fromkeys([*CLASSES, *scan_names, *(self.assets.names if self.assets else ())]))

    @property
    def settings(self) -> dict[str, Any]:
        """For a dataset's recipe. Defaults are omitted, so that a dataset that lacks their keys can be extended."""
        settings: dict[str, Any] = {"classes": self.classes}
        if self.assets:
            settings["assets"] = self.assets.fingerprint
        if self.camera != HEAD_CAMERA:
            settings["camera"] = dataclasses.asdict(self.camera)
        return settings

    def list_instructions(self, modes: Sequence[Mode]) -> list[str]:
        """Returns every instruction that an episode of `modes` can have."""
        if self.is_plain:
            return instructions(modes, None)
        return list(dict.fromkeys(text for mode in modes for text in format_instructions(mode, self.list_names(mode))))

    def list_names(self, mode: Mode) -> list[str]:
        """Returns the names that `mode` can refer to, in a world that is not plain."""
        if mode in self.subjects:
            return list(self.subjects[mode])
        names = [item.kind for item in mode.subjects(self.scan)] if self.scan else []
        if self.assets:
            added_names = [*(() if self.scan else KINDS), *self.assets.names]
            if mode.endswith("surface"):
                support_names = {"table", *(entry.name for entry in self.assets.meshes if can_be_support(entry))}
                added_names = [name for name in added_names if name in support_names]
            names += [name for name in added_names if name not in _list_excluded_names(mode)]
        return list(dict.fromkeys(names))

    def probe_subjects(self, modes: Sequence[Mode], walks_straight: bool) -> World:
        """Returns a copy whose `subjects` are the scan's names for which each of `modes` finds a start.

        `walks_straight` is true for the demonstrations, whose expert walks to a target only in a straight line.
        """
        if self.scan is None or self.assets:
            return self
        subjects = {}
        for mode in modes:
            if not mode.has_subject:
                continue
            is_straight = walks_straight and mode is Mode.WALK_TO
            names = sorted(self.list_names(mode), key=lambda name: name in CLASSES)  # new names matter most
            subjects[mode] = tuple(name for name in names if self._has_start(mode, name, is_straight))
            if not subjects[mode]:
                raise GoferError(
                    f"the scene has no start for {mode} near {' or '.join(names)}: draw more walkable floor with "
                    "`gofer scene annotate`, or leave the mode out"
                )
        return dataclasses.replace(self, subjects=subjects)

    def get_subject(self, mode: Mode, turn: int, attempt: int) -> str | None:
        """Returns the name for the episode number `turn` of `mode`, after `attempt` failures; None stands for any."""
        names = self.subjects.get(mode)
        return names[(turn + attempt // _ATTEMPTS_PER_SUBJECT) % len(names)] if names else None

    def sample_room(self, mode: Mode, rng: np.random.Generator, only_usual: bool = False) -> Room:
        """`only_usual` keeps a plain room's table to the usual heights."""
        if self.assets is None:
            return self.scan or generated_room(mode, rng, only_usual)
        if self.scan:
            return vary_scan(rng, self.scan, self.assets, excluded_names=_list_excluded_names(mode))
        return generate_cluttered_room(rng, self.assets, _list_excluded_names(mode))

    def sample_plan(self, mode: Mode, room: Room, rng: np.random.Generator, name: str | None = None) -> Plan | None:
        """Returns a plan of `mode` about an item called `name`, or any item; None if no start was found in `room`."""
        plan = draw_plan(mode, room if name is None else _SingleNameRoom.wrap(room, name), rng)
        if plan is None:
            return None
        goal = plan.subject
        if mode.startswith("pick") and plan.load is not None:
            goal = box_as_item(plan.load.box, plan.load.box.position, 0.0)
        if goal is None:
            return plan
        x, y, yaw = plan.path[-1 if mode is Mode.FIND else 0].tolist()
        return plan if self.is_view_equivalent(room, (x, y, yaw), goal) else None

    def sample_straight_walk(self, room: Room, rng: np.random.Generator, name: str | None = None) -> Episode | None:
        """Returns a clear, straight walk to an item called `name`, or any item; None if none was found in `room`."""
        targets = [item for item in room.named_items if name in (None, item.kind)]
        for _ in range(_STRAIGHT_WALK_ATTEMPTS if targets else 0):
            target = targets[rng.integers(len(targets))]
            start, _ = start_facing(target, rng.uniform(*START_GAP), rng)
            if can_walk_to(room, start, target) and sees_only(standing_at(start), target, room, camera=self.camera):
                instruction = str(rng.choice(WALK_TO_TEMPLATES)).format(target.kind)
                return Episode(Task.WALK_TO, room, start, instruction, target.kind, target)
        return None

    def is_view_equivalent(self, room: Room, pose: tuple[float, float, float], item: Item) -> bool:
        """Returns whether `camera` sees `item` from `pose` if the default camera, for which starts are drawn, does."""
        if self.camera == HEAD_CAMERA:
            return True
        is_seen = functools.partial(sees, standing_at(pose), item.landmarks, list_occluders(room, item))
        return is_seen(camera=self.camera) or not is_seen()

    def _has_start(self, mode: Mode, name: str, is_straight: bool) -> bool:
        assert self.scan is not None
        rng = np.random.default_rng(0)
        sample = self.sample_straight_walk if is_straight else functools.partial(self.sample_plan, mode)
        return any(sample(self.scan, rng, name) for _ in range(_PROBE_CALLS))


def format_instructions(mode: Mode, names: Sequence[str]) -> list[str]:
    """Returns the instructions of `mode` for `names`, and those of its instructions that name nothing."""
    return [template.format(name) for template in TEMPLATES[mode] for name in (names if "{}" in template else [""])]


def parse_camera(fields: Mapping[str, Any] | None) -> CameraModel:
    """Returns the camera that a dataset's recipe or a checkpoint's description holds as `camera`, or the default."""
    if fields is None:
        return HEAD_CAMERA
    arguments: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
    return CameraModel(**arguments)


def _list_excluded_names(mode: Mode) -> tuple[str, ...]:
    """Where a box is handled, it is the only box."""
    return (BOX,) if mode.has_box else ()


@dataclass(frozen=True, kw_only=True)
class _SingleNameRoom(Room):
    """The room `original`, in which only the items called `name` can be an instruction's subject."""

    original: Room
    name: str

    @classmethod
    def wrap(cls, room: Room, name: str) -> Room:
        return cls(
            **{each.name: getattr(room, each.name) for each in dataclasses.fields(Room)}, original=room, name=name
        )

    @property
    def named_items(self) -> list[Item]:
        return [item for item in self.items if item.kind == self.name]

    def gaps(self, points: Array, ignoring: Item | None = None) -> Array:
        return self.original.gaps(points, ignoring)
