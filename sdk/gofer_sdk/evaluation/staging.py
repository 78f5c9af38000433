"""Setting up a trial in which an instruction can be carried out, from the stand in which the daemon starts."""

import contextlib
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.errors import GoferError
from gofer_bridge.twin.model import Hands
from gofer_runtime.bundle.bundle import Bundle, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.free_text import Action, Step, parse_step, parse_steps
from gofer_runtime.instructions import is_stop, split_steps, thing_named
from gofer_runtime.planning.spaces import COMMAND
from gofer_sdk.evaluation.room_trial import create_room_trial
from gofer_sdk.evaluation.trial import Trial
from gofer_sdk.scenes.room import Room
from gofer_sdk.tasks.episodes import episode_for
from gofer_sdk.tasks.navigation import Episode, Task
from gofer_sdk.tasks.object_names import find_items, resolve_name
from gofer_sdk.tasks.object_navigation import NavigationSampler, NoStartError
from gofer_sdk.tasks.room_source import RoomSource

if TYPE_CHECKING:
    from gofer_sdk.scenes.assets import AssetLibrary

_TURN_ANGLES = {Action.TURN_LEFT: math.pi / 2, Action.TURN_RIGHT: -math.pi / 2, Action.TURN_AROUND: math.pi}
_SEARCH_VERB = re.compile(r"\b(?:find|look|search|seek|locate|where)\b", re.IGNORECASE)


def open_policy_bundle(name: str | Path, camera: CameraModel | None) -> Bundle[PolicyManifest]:
    """Opens the policy bundle `name`, with `camera` as its head camera if one is given."""
    bundle = open_bundle(name, PolicyManifest)
    return replace(bundle, manifest=apply_camera(bundle.manifest, camera))


def apply_camera(policy: PolicyManifest, camera: CameraModel | None) -> PolicyManifest:
    """Returns `policy` with `camera` as its head camera, or unchanged if `camera` is None."""
    if camera is None:
        return policy
    if policy.space is COMMAND:
        raise GoferError("a house is drawn with FetchMan's two cameras: leave out --camera")
    return policy.with_head_camera(camera)


def trial_for(
    instruction: str | None,
    policy: PolicyManifest | None,
    rng: np.random.Generator,
    scan: Room | None = None,
    hands: Hands = Hands.PALMS,
    assets: AssetLibrary | None = None,
) -> Trial:
    """Returns a trial for `instruction`: a house and grippers for a policy of FetchMan's, and otherwise a room.

    The room is `scan`, or is furnished from `assets`, or is plain. With no `instruction` the trial is any walk.
    """
    if instruction and is_stop(instruction):
        raise GoferError("the robot starts at a stand, so there is nothing to stop: give a walk or a turn")
    if policy is None or policy.space is not COMMAND:
        episode = _stage_episode(instruction, RoomSource(policy, scan, assets), rng)
        return replace(create_room_trial(replace(episode, posture=None), policy), hands=hands)
    # A walk need not wait for the expert's libraries to load.
    from gofer_sdk.evaluation.house_trial import HouseTrial, draw_look
    from gofer_sdk.houses.supply import open_supply
    from gofer_sdk.tasks.errands import draw_errand

    steps = split_steps(policy, instruction or policy.instructions[0])
    if scan or assets or len(steps) > 1:
        raise GoferError("a house is set up for fetching one thing: give one step, and no --scene or --assets")
    supply = open_supply(thing_named(steps[0]))
    errand = replace(draw_errand(supply, supply.kinds, False, rng), instruction=steps[0])
    return HouseTrial(errand, draw_look(rng), (policy.camera.width, policy.camera.height))


def _stage_episode(instruction: str | None, rooms: RoomSource, rng: np.random.Generator) -> Episode:
    if instruction is None:
        with contextlib.suppress(NoStartError):  # a scene with no names can still be driven in
            return rooms.sample_episode(Task.WALK_TO, rng)
        return rooms.sample_episode(Task.TURN_AROUND, rng)
    prompts = split_steps(rooms.policy, instruction) if rooms.policy else None
    steps = None
    if not rooms.is_plain:
        with contextlib.suppress(GoferError):  # the steps that handle a box are outside this grammar
            steps = [parse_step(prompt) for prompt in prompts] if prompts else parse_steps(instruction)
    if steps:
        is_search = bool(_SEARCH_VERB.search(instruction))
        episode = _stage_navigation(steps, is_search, rooms, rng)
        return replace(episode, instruction=instruction)
    if rooms.assets:
        raise GoferError("--assets has rooms only for walks and turns: leave it out")
    return episode_for(", ".join(prompts or [instruction]), rng, rooms.scan)


def _stage_navigation(steps: list[Step], is_search: bool, rooms: RoomSource, rng: np.random.Generator) -> Episode:
    """Returns an episode that starts as the first walk of `steps` requires, and is scored on the last step."""
    descriptions = [step.target for step in steps if step.action is Action.WALK_TO]
    tasks = (Task.FIND, Task.WALK_TO) if is_search else (Task.WALK_TO, Task.FIND)
    error = None
    for sampler in rooms.iterate_samplers(rng):
        names = [name for description in descriptions if (name := resolve_name(sampler.room, description))]
        if len(names) < len(descriptions):
            continue
        if not names:
            angle = _TURN_ANGLES[steps[0].action] if len(steps) == 1 else None
            return Episode(Task.TURN_AROUND, sampler.room, sampler.sample_free_start(rng), "", turn_angle=angle)
        task = next((task for task in tasks if sampler.has_start(task, names[0])), None)
        if task is None:
            error = sampler.describe_missing_start(tasks[0], names[:1])
            continue
        episode = sampler.sample_named_episode(task, names[0], "", rng)
        if steps[-1].action is not Action.WALK_TO:
            return Episode(Task.TURN_AROUND, sampler.room, episode.start, "", turn_angle=None)
        if len(names) > 1:
            targets = find_items(sampler.room, names[-1])
            return replace(episode, kind=names[-1], named=targets[0], targets=targets, route_length=None)
        return episode
    if error:
        raise error
    return _stage_absent(descriptions, sampler, rooms.policy, rng)


def _stage_absent(
    descriptions: list[str], sampler: NavigationSampler, policy: PolicyManifest | None, rng: np.random.Generator
) -> Episode:
    missing = next(description for description in descriptions if not resolve_name(sampler.room, description))
    if policy and not policy.is_base:
        raise GoferError(f"nothing in the scene is named {missing}: use `gofer scene annotate`")
    return sampler.sample_named_episode(Task.ABSENT, missing, "", rng)
