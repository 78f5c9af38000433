"""A house, generated or loaded: a MuJoCo scene, and which of its bodies can be picked up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from gofer_bridge.compiled import Array

_TOUCHING = 0.01  # m
_LEVEL = 0.7  # of a contact's normal that must be vertical, for one body to rest on the other


@dataclass(frozen=True)
class Thing:
    kind: str
    grasps: Array | None = None  # (n, 7), in its own frame, with x along the fingers and y across them


@dataclass(frozen=True)
class House:
    """The floor is at z = 0, and is the twin's. Each thing is a free body, by name. Nothing else moves."""

    spec: Any
    things: Mapping[str, Thing]


HouseSource = Callable[[np.random.Generator], House]


class Layout:
    """Where a house's bodies are, and which rest on which. It moves them in the house's own `spec`."""

    def __init__(self, house: House) -> None:
        self._spec, self.model = house.spec, house.spec.compile()
        self.model.geom_margin[:] = _TOUCHING
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        contacts = self.data.contact
        pairs, upward = self.model.body_rootid[self.model.geom_bodyid[contacts.geom]], contacts.frame[:, 2]
        level = np.abs(upward) > _LEVEL
        pairs = np.where(upward[:, None] > 0, pairs, pairs[:, ::-1])[level]
        self._rests = {
            (int(below), int(above)): z for (below, above), z in zip(pairs, contacts.pos[level, 2], strict=True)
        }

    def support_of(self, name: str) -> tuple[int, float] | None:
        """The fixed body that a thing rests on, perhaps through other things, and the height at which it does."""
        body, seen = self.model.body(name).id, set[int]()
        while body not in seen:
            seen.add(body)
            body, height = next(((low, z) for (low, high), z in self._rests.items() if high == body), (body, 0.0))
            if body and not self.model.body_jntnum[body]:
                return body, height
        return None

    def raise_support(self, support: int, by: float) -> None:
        """And all that rests on it, through any number of other things."""
        carried = {support}
        while (
            more := {above for below, above in self._rests if below in carried and self.model.body_jntnum[above]}
            - carried
        ):
            carried |= more
        for body in carried:
            self.move(body, (0.0, 0.0, by))

    def move(self, body: int, by: Any) -> None:
        self.data.xpos[body] += by
        part = self._spec.bodies[body]
        part.set_frame(self._spec.worldbody.add_frame())  # whatever frame it was placed in, it is now in the world's
        part.pos, part.quat, part.alt.type = (
            self.data.xpos[body],
            self.data.xquat[body],
            mujoco.mjtOrientation.mjORIENTATION_QUAT,
        )
