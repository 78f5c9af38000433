"""The rules of success. They read the twin's truth, and are the same for lock-step and for the real-time demo."""

import math
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import matrix_of, quaternion_at, wrap, yaw_of
from gofer_runtime.control.reference import PALMS, TICK
from gofer_sdk.evaluation.footwork import frames_of
from gofer_sdk.scenes.room import Item
from gofer_sdk.tasks.navigation import Episode, Task

TIME_LIMIT = 30.0  # s for the policy to say that a step is done, in a trial that is not adapted to a policy
FELL = "fell"
HIT = "hit something"
UNFINISHED = "never finished"
STILL_TIME = 0.5  # s that the robot is watched after that
_STILL_TRAVEL, _STILL_TURN = 0.04, 0.08  # m and rad, over that time
_STANDING_HEIGHT = 0.65  # m
_REACH = 1.0  # m from the pelvis to the footprint
_ANGLE = math.radians(30)
_FACING_RAY_LENGTH = 1.5  # m
_STAYED = 0.5  # m
_STRIDE_TIME = 0.92  # s for two steps. A path that is sampled at this period has no sway.
_LIFTED, _HELD_FOR = 0.15, 2.0  # m from the support to the box's lowest corner, and s
_RESTING = 0.015  # m from the support's height, and of travel while it is watched
_UPRIGHT = math.radians(10)
_DROPPED = 2.2  # m/s downward, which a fall of 25 cm reaches
_RELEASED = 0.04  # m from the box to the middle of each palm


def watch_time(episode: Episode) -> float:
    return _HELD_FOR + 0.1 if episode.task.startswith("pick") else STILL_TIME


def failure(episode: Episode, truths: Array, done: bool) -> str | None:
    """Why the episode failed, or None if it succeeded. `truths` runs from start to end, at 10 Hz or more."""
    if episode.box:
        faults = {FELL: truths["fell"][-1], **_box_faults(episode, truths, done)}
        faults["not standing"] = truths["qpos"][-1, 2] < _STANDING_HEIGHT
    else:
        faults = _navigation_faults(episode, truths, done)
    return next((fault for fault, happened in faults.items() if happened), None)


def compute_path_efficiency(episode: Episode, truths: Array) -> float | None:
    """Returns the shortest walkable route over the path walked, up to 1; None if `episode` has no `route_length`.

    The shortest route is one that ends as near an item of the name as the robot did.
    """
    if episode.route_length is None:
        return None
    times = truths["time"]
    sample_times = np.append(np.arange(times[0], times[-1], _STRIDE_TIME), times[-1])
    positions = truths["qpos"][np.searchsorted(times, sample_times), :2]
    walked = float(np.linalg.norm(np.diff(positions, axis=0), axis=1).sum())
    shortest = episode.route_length - min(float(target.gap(positions[-1])) for target in episode.targets)
    return shortest / max(walked, shortest)


def has_dropped(truths: Array) -> bool:
    return bool((np.diff(truths["box"][:, 2]) < -_DROPPED * np.maximum(np.diff(truths["time"]), TICK)).any())


def _box_faults(episode: Episode, truths: Array, done: bool) -> dict[str, Any]:
    assert episode.box is not None
    half, poses, support = np.array(episode.box[0].half_size), truths["box"], episode.named
    axes = np.array([matrix_of(quaternion_at(pose, 3)) for pose in poses])
    clearances = poses[:, 2] - np.abs(axes[:, 2]) @ half - (support.design.height if support else 0.0)
    ago = truths["time"][-1] - truths["time"]
    if episode.task.startswith("pick"):
        return {
            "not lifted": clearances.max() < _LIFTED,
            UNFINISHED: not done,
            "not held": clearances[ago <= _HELD_FOR].min() < _LIFTED,
        }
    palms = frames_of(truths["qpos"][-2:])[-1, PALMS : PALMS + 14].reshape(2, 7)[:, :3]
    reach = np.linalg.norm(np.maximum(np.abs((palms - poses[-1, :3]) @ axes[-1]) - half, 0), axis=1)
    return {
        "not lifted": episode.task is Task.CHAIN and poses[:, 2].max() < poses[0, 2] + _LIFTED,
        "dropped": has_dropped(truths),
        UNFINISHED: not done,
        "misplaced": abs(clearances[-1]) > _RESTING or (support is not None and support.gap(poses[-1, :2]) > 0),
        "tipped": axes[-1, 2, 2] < math.cos(_UPRIGHT),
        "not at rest": np.linalg.norm(poses[ago <= STILL_TIME, :3] - poses[-1, :3], axis=1).max() > _RESTING,
        "not released": reach.min() < _RELEASED,
    }


def _navigation_faults(episode: Episode, truths: Array, done: bool) -> dict[str, Any]:
    qpos = truths["qpos"]
    yaws = np.unwrap([yaw_of(quaternion_at(row, 3)) for row in qpos])
    place, last = qpos[-1, :2], truths["time"] >= truths["time"][-1] - STILL_TIME
    travel = np.linalg.norm(qpos[last, :2] - place, axis=1).max()
    faults = {
        FELL: truths["fell"][-1],
        HIT: truths["hit"][-1],
        UNFINISHED: not done,
        "not standing still": travel > _STILL_TRAVEL
        or np.ptp(yaws[last]) > _STILL_TURN
        or qpos[-1, 2] < _STANDING_HEIGHT,
    }
    if episode.task is Task.TURN_AROUND and episode.turn_angle is not None:
        turned = yaws[-1] - yaws[0]
        if episode.turn_angle == math.pi:
            turned = abs(turned)
        faults["wrong angle"] = abs(turned - episode.turn_angle) > _ANGLE
        faults["wandered"] = np.linalg.norm(place - qpos[0, :2]) > _STAYED
    elif episode.task in (Task.WALK_TO, Task.FIND):
        assert episode.target is not None
        reached = [target for target in episode.targets or [episode.target] if target.gap(place) <= _REACH]
        faults["too far"] = not reached
        faults["not facing it"] = not any(_is_facing(item, place, yaws[-1], bool(episode.targets)) for item in reached)
    return faults


def _is_facing(target: Item, position: Array, yaw: float, accepts_ray: bool) -> bool:
    """With `accepts_ray`, facing any part of the footprint counts, as it must beside one end of a long sofa."""
    bearing = math.atan2(target.y - position[1], target.x - position[0])
    if abs(wrap(bearing - yaw)) <= _ANGLE:
        return True
    ray = np.linspace(position, position + _FACING_RAY_LENGTH * np.array([math.cos(yaw), math.sin(yaw)]), 151)
    return accepts_ray and bool(target.gap(ray).min() == 0)
