"""One episode of a policy in lock-step, through the same frame buffer, planner and merger as the daemon."""

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.twin.head_camera import FRAME_PERIOD
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control.reference import CONTACTS, QPOS, TICK
from gofer_runtime.planning.camera_pose import get_measured_qpos
from gofer_runtime.planning.frames import SLOTS, WINDOW, FrameIntake, choose
from gofer_runtime.planning.merger import OVERLAP, Merger, still_reference
from gofer_runtime.planning.planner import Planner, get_reason, get_request_camera
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import from_the_origin

_GREY = 127


class Control(enum.StrEnum):
    """Experiments that show what a result rests on."""

    NONE = "none"
    BLANK_IMAGE = "blank-image"
    OTHER_OBJECT = "other-object"  # episodes come in pairs that differ only in the object named
    NO_CONTACT = "no-contact"  # the tracker is never told that the wrists are in contact
    NEWEST_FRAME = "newest-frame"  # and not the sharpest
    NO_OVERLAP = "no-overlap"  # a chunk takes over at once
    FEW_FRAMES = "few-frames"  # there is a third as many to choose from, and to draw


class PolicyRun:
    def __init__(
        self,
        lockstep: Lockstep,
        steps: Sequence[str],
        infer: Callable[[dict[str, Any]], dict[str, Any]],
        capture: Callable[[], Sequence[Array]],
        manifest: PolicyManifest,
        latencies: Iterator[float],
        replan_hz: float | None = None,
        control: Control = Control.NONE,
    ) -> None:
        """Each reply is held back by the next of `latencies`, in seconds, while the robot moves on."""
        self.lockstep, self._control = lockstep, control
        merger = Merger(overlap=OVERLAP * (control is not Control.NO_OVERLAP))
        self.planner = Planner(merger, replan_hz, space=manifest.space, camera=get_request_camera(manifest))
        self._steps, self._infer, self._capture, self._latencies = steps, infer, capture, latencies
        self._intakes = [FrameIntake(camera.width, camera.height) for camera in manifest.robot_cameras().values()]
        self._frames = np.zeros((len(self._intakes), SLOTS), self._intakes[0].frame.dtype)
        self._exposure_qpos = np.zeros((SLOTS, QPOS))  # for each slot of the head camera
        self._newest, self._slots = (
            len(self._intakes) > 1 or control is Control.NEWEST_FRAME,
            itertools.cycle(range(SLOTS)),
        )
        self._next_frame = 0.0
        self._frame_period = FRAME_PERIOD * (3 if control is Control.FEW_FRAMES and not self._newest else 1)
        self._pending: tuple[float, dict[str, Any]] | None = None
        self.planner.begin(lockstep.estimate, len(steps))

    @property
    def outcome(self) -> str:
        """The instruction's `Outcome`, as the robot knows it without the twin's ground truth."""
        return str(self.planner.outcome)

    @property
    def reason(self) -> str:
        """Why the instruction did not succeed, or an empty string."""
        return get_reason(self.planner.plan)

    def start_from(self, posture: Array | None) -> None:
        if posture is not None:
            self.planner.merger.reference = still_reference(from_the_origin(posture[None])[0])

    def tick(self) -> None:
        now, planner = self.lockstep.now, self.planner
        if now >= self._next_frame:
            self._next_frame += self._frame_period
            self._take_frames(now)
        if self._pending and now >= self._pending[0]:
            planner.accept(self._pending[1], now)
            self._pending = None
        if not self._pending and planner.is_due(now):
            slots = [choose(frames, now, self._newest) for frames in self._frames]
            if min(slots) >= 0:
                chosen = (frames[slot] for frames, slot in zip(self._frames, slots, strict=True))
                prompt = self._steps[planner.plan["step"]]
                exposure_qpos = self._exposure_qpos[slots[0]]
                request = planner.request(prompt, self.lockstep.estimate, *chosen, exposure_qpos=exposure_qpos)
                self._pending = now + next(self._latencies), self._infer(request)
        reference = planner.merger.reference
        if self._control is Control.NO_CONTACT:
            reference = reference.base.copy()[0]
            reference["frames"][:, CONTACTS : CONTACTS + 2] = 0
        self.lockstep.follow(reference)
        planner.monitor(self.lockstep.now, self.lockstep.estimate, self.lockstep.twin.state)

    def _take_frames(self, now: float) -> None:
        """One that would expire or be outdone before the next request cannot be chosen, so it is not drawn."""
        usable_until = TICK * (self._next_frame // TICK) if self._newest else now + WINDOW
        if not self.planner.is_due(usable_until) or (self._newest and self._pending):
            return
        if self._pending and self._pending[0] > usable_until:
            return
        slot = next(self._slots)
        for intake, frames, picture in zip(self._intakes, self._frames, self._capture(), strict=True):
            if intake.take(now, picture):
                frames[slot] = intake.frame
                self._exposure_qpos[slot] = get_measured_qpos(self.lockstep.estimate, self.lockstep.twin.state)
                if self._control is Control.BLANK_IMAGE:
                    frames[slot]["pixels"] = _GREY
