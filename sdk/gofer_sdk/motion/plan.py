"""What a task asks of a motion source, and what the source gives back. Both have a row for each frame, at 30 Hz."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.scene import Box
from gofer_runtime.control.reference import POSE, resample
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.scenes.room import Item

WAYPOINT_FRAMES = 15  # between two waypoints

AHEAD, LEFT, HEIGHT, YAW, APART, ENGAGED, ANCHORED = range(7)
"""Columns of `Plan.hands`. The first four place the point between the palms against the base, and `APART` is half their
distance. `ENGAGED` runs from arms at rest to arms at work. `ANCHORED` runs from hands that move with the body to hands
that keep to the planned place, wherever the feet have come down."""


@dataclass(frozen=True)
class Load:
    box: Box  # where it starts
    poses: Array  # (n, 7): where it should be
    grip: Array  # (2, 7): each palm's pose in the box's frame
    hand_pitch: float  # rad


@dataclass(frozen=True)
class Plan:
    path: Array  # (n, 3): x, y and unwrapped yaw of the base, the point on the floor that the body sways about
    hands: Array  # (n, 7)
    contact: Array  # (n,): whether the palms hold the box
    load: Load | None = None
    instruction: str = ""
    subject: Item | None = None  # what the instruction names

    def opening(self) -> Plan:
        """Its first frame alone: the initial state."""
        load = self.load and replace(self.load, poses=self.load.poses[:1])
        return replace(self, path=self.path[:1], hands=self.hands[:1], contact=self.contact[:1], load=load)

    @property
    def waypoints(self) -> Array:
        return self.path[::WAYPOINT_FRAMES]


@dataclass(frozen=True)
class Trajectory:
    frames: Array  # (n, FRAME), complete
    planted: Array  # (n, 2): whether each foot is on the floor
    box: Array | None = None  # (n, 7)

    def reference(self) -> Array:
        """At the tracker's rate."""
        return resample(self.frames[:, :POSE], RATE)


class MotionSource(Protocol):
    def __call__(self, plan: Plan, rng: np.random.Generator) -> Trajectory: ...
