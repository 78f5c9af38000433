"""What the twin needs from a scene, and from whatever draws it. The SDK supplies both."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gofer_bridge.compiled import Array
from gofer_bridge.spatial import Quaternion, Vector


class Shape(enum.Enum):
    BOX = "box"
    CYLINDER = "cylinder"
    ELLIPSOID = "ellipsoid"


@dataclass(frozen=True)
class Solid:
    """A fixed thing that the robot can hit. A cylinder stands along its own z."""

    shape: Shape
    half_size: Vector
    position: Vector
    rotation: Quaternion = (1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Box:
    """A free box, which only friction can hold."""

    half_size: Vector
    position: Vector
    kilograms: float
    friction: float
    rotation: Quaternion = (1.0, 0.0, 0.0, 0.0)


class Scene(Protocol):
    """Solids above a level floor at z = 0."""

    @property
    def solids(self) -> Sequence[Solid]: ...


class Renderer(Protocol):
    def place_box(self, pose: Array) -> None:
        """Move the free box, if the scene has one."""

    def render(self, qpos: Array) -> Array:
        """The head camera's sharp RGB view, given the root position, root quaternion and joint angles."""
