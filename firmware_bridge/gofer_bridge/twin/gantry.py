"""A virtual gantry, for rehearsing start-up and shut-down. No scored run has one."""

from typing import Any

import numpy as np

from gofer_bridge.messages import LINK_PERIOD
from gofer_bridge.spatial import cross

_HOOK_IN_TORSO = np.array([0.0, 0.0, 0.33])
_HOISTED, _SLACK = 0.08, -0.2  # m, of the hook against its height on a standing robot
_WINCH_SPEED = 0.06  # m/s
_STIFFNESS, _DAMPING = 12000.0, 600.0  # N/m, N s/m
_ROPE_LENGTH, _SWAY_DAMPING = 0.5, 0.25  # m; and N s/m for each newton of tension


class Gantry:
    """A rope from the shoulders. It only pulls, and while it is slack the gantry rolls along with the robot."""

    def __init__(self, data: Any) -> None:
        self._torso, self._hook = data.body("waist_pitch"), np.zeros(3)
        self._standing = self._locate()
        self._hook, self._above, self._height = self._standing, self._standing[:2], _HOISTED / 2
        self.hoisting = True

    def pull(self) -> None:
        """Call before each step."""
        before, self._hook = self._hook, self._locate()
        velocity = (self._hook - before) / LINK_PERIOD
        goal, step = _HOISTED if self.hoisting else _SLACK, _WINCH_SPEED * LINK_PERIOD
        self._height += min(max(goal - self._height, -step), step)
        stretch = self._standing[2] + self._height - self._hook[2]
        tension = max(_STIFFNESS * stretch - _DAMPING * velocity[2], 0.0) if stretch > 0 else 0.0
        if stretch < 0:
            self._above = self._hook[:2]
        lean = (self._above - self._hook[:2]) / _ROPE_LENGTH - _SWAY_DAMPING * velocity[:2]
        force = tension * np.array([*lean.clip(-1, 1), 1.0])
        self._torso.xfrc_applied = *force, *cross(tuple(self._hook - self._torso.xipos), tuple(force))

    def _locate(self) -> Any:
        return self._torso.xpos + self._torso.xmat.reshape(3, 3) @ _HOOK_IN_TORSO
