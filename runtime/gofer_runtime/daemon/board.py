"""Everything that the daemon's processes share. It is also all that a replacement needs to carry on."""

import enum
import socket
from collections.abc import Sequence

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.messages import COMMAND, STATE
from gofer_bridge.robot.description import JOINT_COUNT
from gofer_runtime.control.estimator import ESTIMATE, FILTER
from gofer_runtime.control.outside_pose import FIX
from gofer_runtime.control.reference import REFERENCE
from gofer_runtime.control.safety import REQUESTS, SAFETY
from gofer_runtime.control.wiring import MEMORY
from gofer_runtime.daemon.channel import Channel, shared_array
from gofer_runtime.daemon.instruction import INSTRUCTION, POLICY_MEMORY, PROGRESS
from gofer_runtime.daemon.timings import REPLAN_STAGES, Timings
from gofer_runtime.instructions import MAX_STEP_BYTES
from gofer_runtime.planning import commands
from gofer_runtime.planning.frames import SLOTS, choose, frame_type
from gofer_runtime.planning.reply import MAX_PERCEPTION_BYTES
from gofer_runtime.planning.spaces import KINEMATIC, Space


class OrderKind(enum.IntEnum):
    NONE = 0
    SAY = 1
    HOLD = 2
    DRIVE = 3  # follow `command`, walking only until `expires`
    REMOTE = 4  # the same, with the velocity from the remote's sticks


ORDER = np.dtype(
    [
        ("kind", "i8"),
        ("instruction", INSTRUCTION),  # the latest, which an order of another kind repeats
        ("command", "f8", commands.VALUES),
        ("expires", "f8"),
    ]
)
SENSED = np.dtype([("state", STATE), ("safety", SAFETY), ("sent", COMMAND), ("relocations", "i8"), ("filter", FILTER)])
"""One step of the link. `relocations` counts the changes to the filter that did not come from a state."""

TICK_RESULT = np.dtype(
    [
        ("time", "f8"),
        ("tick", "i8"),
        ("epoch", "i8"),
        ("sensed", "i8"),  # the numbers of the records that it was worked out from; no reference means a stand
        ("reference", "i8"),
        ("command", COMMAND),
        ("last_targets", "f8", JOINT_COUNT),  # the tracker's memory afterwards
        ("pressing", "f8", 2),
    ]
)
TICKS = np.dtype([("last", "i8"), ("missed", "i8")])
LEAVING = np.dtype([("asked", "?"), ("ending", "?"), ("errand", "i8")])

_LINK_STEPS_KEPT, _TICKS_KEPT, _PLANS_KEPT = 2048, 256, 16  # seconds' worth, so that the logger may lag or be replaced
_OUTCOMES_KEPT = 64


def replan_type(space: Space) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("time", "f8"),  # of the reply
            ("instruction", "i8"),  # the prompt's index in the manifest's instructions, or -1
            ("verdict", "i8"),
            ("reference", "i8"),  # the number of the one that it was merged into
            ("estimate", ESTIMATE),
            ("image_age", "f8"),
            ("progress", "f8", 3),
            ("actions", "f8", (space.horizon, space.values)),
            # Zero unless the policy is a base policy.
            ("lead", "f8"),  # s from the estimate to the anchor
            ("camera_pose", "f8", 7),
            ("has_memory", "i8"),  # whether the request carried one
        ]
    )


class Board:
    def __init__(
        self,
        image_size: tuple[int, int],
        seen_by: Sequence[str] = (HEAD,),
        others: Sequence[str] = (),
        space: Space = KINEMATIC,
        request_camera: CameraModel | None = None,
    ) -> None:
        """The policy sees by the cameras `seen_by`; the `others` are only logged.

        `request_camera` is from `get_request_camera`, so only a base policy has one.
        """
        self.seen_by, self.space = seen_by, space
        self.request_camera = request_camera
        self.requests, self.leaving = shared_array(1, REQUESTS)[0], shared_array(1, LEAVING)
        # From the link.
        self.sensed = Channel(SENSED, _LINK_STEPS_KEPT)
        # From the tracker. Its memory is used in place: a mix of two consecutive ticks would do no harm.
        self.tick, self.tick_times = Channel(TICK_RESULT, _TICKS_KEPT), Timings(1)
        self.tracker_memory, self.ticks = shared_array(1, MEMORY)[0], shared_array(1, TICKS)[0]
        # From the cameras.
        self.image_size, frame = image_size, frame_type(*image_size)
        self.frames = {name: Channel(frame, SLOTS) for name in dict.fromkeys([*seen_by, *others])}
        choose(self.frames[HEAD].slots, 0.0, False)  # compiles it for this size of frame
        # From the planner.
        self.reference, self.progress = Channel(REFERENCE, _PLANS_KEPT), Channel(PROGRESS)
        self.outcomes = Channel(PROGRESS, _OUTCOMES_KEPT)  # the progress at each change of step or outcome
        self.policy_memory = Channel(POLICY_MEMORY, slots=2)
        replan_fields = [
            ("replan", replan_type(space)),
            ("prompt", f"S{MAX_STEP_BYTES}"),  # of a base policy, in UTF-8
            ("perception", f"S{MAX_PERCEPTION_BYTES}"),  # its `BaseReplyFields`, as JSON
            *((name, frame) for name in seen_by),
        ]
        self.replan = Channel(np.dtype(replan_fields), _PLANS_KEPT)
        self.replan_times = Timings(len(REPLAN_STAGES))
        # From the supervisor.
        self.order, self.fix = Channel(ORDER, bell=True), Channel(FIX)
        # Messages, from anyone to the logger. A sender never waits; if the queue is full, the message is lost.
        self.events_in, self.events_out = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
