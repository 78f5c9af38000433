"""Names of objects: which items a name refers to, which names a room lacks, and how instructions word them."""

import re
from collections.abc import Sequence

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.instructions import split_steps
from gofer_sdk.scenes.room import Item, Room
from gofer_sdk.tasks.navigation import WALK_TO_TEMPLATES, Task

_WALK_TEMPLATES = (
    *WALK_TO_TEMPLATES,
    "please walk over to the {}",
    "head to the {}",
    "go over to the {}, please",
    "could you walk up to the {}?",
    "go and stand by the {}",
)
_FIND_TEMPLATES = ("find the {}", "look for the {}", "please find the {}", "go and find the {}", "search for the {}")
_TEMPLATES = {
    Task.WALK_TO: _WALK_TEMPLATES,
    Task.FIND: (*_FIND_TEMPLATES, "walk to the {}", "go to the {}"),
    Task.ABSENT: (*_FIND_TEMPLATES, *_WALK_TEMPLATES),
}

_SYNONYMS = (
    ("sofa", "couch", "settee"),
    ("television", "tv"),
    ("refrigerator", "fridge"),
    ("bin", "trash can", "garbage can", "wastebasket"),
    ("bookshelf", "bookcase", "shelf"),
    ("cabinet", "cupboard"),
)

_SUBTYPES = {"chair": ("armchair",)}  # those whose name does not end in the general noun

ABSENT_NAMES = {
    "backpack": ("rucksack", "bag"),
    "bathtub": ("bath", "tub"),
    "bed": ("daybed", "mattress", "crib", "cot"),
    "bicycle": ("bike",),
    "bin": ("basket", "bucket"),
    "bookshelf": ("shelves", "shelving", "rack", "cabinet"),
    "chair": ("armchair", "seat", "stool", "recliner", "dining table", "desk"),
    "fire extinguisher": (),
    "guitar": (),
    "ironing board": (),
    "ladder": ("stepladder",),
    "lamp": ("light", "lantern"),
    "microwave": ("oven", "kitchen", "counter", "stove"),
    "piano": ("keyboard",),
    "plant": ("houseplant", "tree", "flower", "planter"),
    "printer": ("copier",),
    "refrigerator": ("freezer", "kitchen", "counter", "stove"),
    "sofa": ("loveseat", "daybed", "bench", "armchair"),
    "suitcase": ("luggage", "bag"),
    "television": ("monitor", "screen", "computer"),
    "toilet": (),
    "umbrella": (),
    "vacuum cleaner": ("vacuum", "hoover"),
    "washing machine": ("washer", "dryer", "dishwasher"),
}
"""The names of the `absent` task. Each is left out of a room that has it, a synonym, or one of its listed look-alikes
or usual companions."""


def find_items(room: Room, name: str) -> tuple[Item, ...]:
    """Returns the items of `room` that `name` refers to: "table" includes "dining table", and "couch" a "sofa"."""
    nouns = (*_get_synonyms(name), *_SUBTYPES.get(name, ()))
    return tuple(item for item in room.named_items if any(f" {item.kind}".endswith(f" {noun}") for noun in nouns))


def resolve_name(room: Room, description: str) -> str | None:
    """Returns the name in `description` that refers to items of `room`, such as "armchair" in "red armchair"."""
    noun_phrase = re.split(r" (?:by|near|beside|next to|in|on|at|with|behind|under) ", description)[0]
    words = noun_phrase.split()
    candidates = [description, *(" ".join(words[index:]) for index in range(len(words)))]
    return next((name for name in candidates if find_items(room, name)), None)


def list_absent_names(room: Room) -> list[str]:
    """Returns those of `ABSENT_NAMES` that no name in `room` suggests."""
    room_names = "\n".join(item.kind for item in room.named_items)
    return [
        name
        for name, related_names in ABSENT_NAMES.items()
        if not re.search(rf"\b(?:{'|'.join((*_get_synonyms(name), *related_names))})(?:e?s)?\b", room_names)
    ]


def list_wordings(task: Task, name: str, policy: PolicyManifest | None) -> list[str]:
    """Returns the instructions for `task` and `name` that `policy` accepts as one step; with no policy, all of them."""
    wordings = [template.format(name) for template in _TEMPLATES[task]]
    return [wording for wording in wordings if policy is None or _is_one_step(policy, wording)]


def _get_synonyms(name: str) -> Sequence[str]:
    return next((group for group in _SYNONYMS if name in group), (name,))


def _is_one_step(policy: PolicyManifest, instruction: str) -> bool:
    try:
        return len(split_steps(policy, instruction)) == 1
    except GoferError:
        return False
