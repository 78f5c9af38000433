"""What a recorder of demonstrations needs of an expert."""

from typing import Protocol

import numpy as np

from gofer_bridge.compiled import Array, Record


class Expert(Protocol):
    """It acts on what a camera and the robot's own posture could tell, so a policy with one image can copy it."""

    @property
    def gait(self) -> Record: ...

    @property
    def is_done(self) -> bool: ...

    def box_pose(self, frame: Array) -> Array | None:
        """Where the free box is, if there is one, at one of the last frames."""

    def foresee(self, frames: Array) -> None:
        """Fill `frames` with the right thing to do from here, at the policy's rate, and stay here."""

    def wander(self, frames: Array, rng: np.random.Generator) -> None:
        """Move on through `frames`, now and then making the mistakes that a running policy makes."""
