"""When to ask the policy, what to ask it, what to do with the reply, and how the instruction ends."""

import enum
import logging
import math
from typing import Any

import numpy as np

from gofer_bridge.camera import CameraModel
from gofer_bridge.compiled import Array, Record, new_record
from gofer_bridge.spatial import Vector, quaternion_at, rotate, wrap, yaw_of
from gofer_runtime import protocol
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.control.reference import ROTATION
from gofer_runtime.planning.camera_pose import compute_camera_pose, encode_camera
from gofer_runtime.planning.commands import CommandFollower
from gofer_runtime.planning.merger import OVERLAP, Lap, Merger, Verdict
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.progress import planar, progress
from gofer_runtime.planning.reply import NO_BASE_FIELDS, Reply, parse_reply
from gofer_runtime.planning.spaces import COMMAND, KINEMATIC, Space
from gofer_runtime.planning.step_check import GRASP, Goal, check_step, classify_prompt, reset_grasp, update_grasp

REPLAN_RANGE = (1.0, 10.0)  # Hz. A chunk that would run out first is followed sooner.
LEASH = 8.0  # m that one step of an instruction may take the robot from where it began
NO_CHUNK_TIMEOUT = 30.0  # s without a merged chunk, which is long enough for a server or a camera to restart
_COMPACT_STEP_TIMEOUT = 60.0  # s
_BASE_STEP_TIMEOUT = 90.0  # s, since a base policy also searches and walks around furniture
_DONE_VOTES = 2  # replies in a row, so that one bad frame cannot end a task
_LATENCY_MEMORY = 0.5
_INITIAL_LEAD = 0.5  # s, before any latency has been measured
_LEAD_MARGIN = 0.06  # s beyond the latency estimate, so that most replies arrive before their anchor time
_MAX_LEAD = 1.2  # s. The previous chunk has ended by then.
_MIN_UPRIGHT_COSINE = 0.5  # of the pelvis's tilt
_MIN_UPRIGHT_HEIGHT = 0.27  # m, of the pelvis
_MAX_REASON_BYTES = 320

_POLICY_REASONS = {
    Outcome.SUCCEEDED: "",
    Outcome.NOT_FOUND: "the policy did not find the target",
    Outcome.BLOCKED: "the policy found no free route",
}

_log = logging.getLogger(__name__)


class Phase(enum.IntEnum):
    IDLE = 0
    RUNNING = 1
    DONE = 2  # the policy has sent its last chunk
    HELD = 3
    DRIVEN = 4


PLAN = np.dtype(
    [
        ("phase", "i8"),
        ("outcome", "i8"),  # an `Outcome`'s code
        ("reason", f"S{_MAX_REASON_BYTES}"),  # UTF-8: why the instruction did not succeed
        ("step", "i8"),  # of a chained instruction
        ("steps", "i8"),
        ("goal", "i8"),  # of the step
        ("start", "f8", 3),  # x, y and heading when the step began
        ("start_time", "f8"),  # of the step
        ("merge_time", "f8"),  # of the last merged chunk, or else the start of the instruction
        ("next_request", "f8"),
        ("latency", "f8"),  # s, a running estimate
        ("done_votes", "i8"),
        ("merged", "i8"),
        ("rejected", "i8"),
        ("grasp", GRASP),
    ]
)
"""With the merger's reference and the policy's memory, all that a planner needs to carry on."""


def get_step_timeout(manifest: PolicyManifest) -> float:
    """The seconds after which a step of the policy that `manifest` describes is `timed_out`."""
    return _BASE_STEP_TIMEOUT if manifest.is_base else _COMPACT_STEP_TIMEOUT


def get_request_camera(manifest: PolicyManifest) -> CameraModel | None:
    """The head camera that requests to a base policy describe, or None if `manifest` is not a base policy's."""
    return manifest.camera.model if manifest.is_base else None


def get_reason(plan: Record) -> str:
    """Why the instruction of the `PLAN` record `plan` did not succeed, or an empty string."""
    return bytes(plan["reason"]).decode(errors="ignore")


def is_upright(estimate: Record) -> bool:
    """Whether the pelvis in `estimate` is high and level enough that the robot has not fallen."""
    _, _, tilt_cosine = rotate(quaternion_at(estimate["orientation"], 0), (0.0, 0.0, 1.0))
    return bool(tilt_cosine > _MIN_UPRIGHT_COSINE and estimate["position"][2] > _MIN_UPRIGHT_HEIGHT)


class Planner:
    def __init__(
        self,
        merger: Merger,
        replan_hz: float | None = None,
        leash: float = LEASH,
        space: Space = KINEMATIC,
        camera: CameraModel | None = None,
    ) -> None:
        """`replan_hz` defaults to that of the action `space`, and `leash` is in m.

        `camera` is from `get_request_camera`. With one the policy is a base policy, which is slow: each chunk is
        anchored ahead by the expected latency, so that it continues from the chunk before it.
        """
        self.merger = merger
        self.follower = CommandFollower(merger)
        self.set_anchor = self.follower.state if space is COMMAND else merger.set_anchor
        self.merge = self.follower.merge if space is COMMAND else merger.merge
        self.plan = new_record(PLAN)
        self.memory: bytes | None = None  # of a base policy's last reply in this step
        self.base_fields = NO_BASE_FIELDS  # of the last reply
        self.lead = 0.0  # s from the last request to its anchor
        self._leash = leash
        self._space = space
        self._camera = camera
        self._period = 1 / (replan_hz or space.replan_hz)
        self._step_timeout = _BASE_STEP_TIMEOUT if camera else _COMPACT_STEP_TIMEOUT
        self._anchor_pose = (0.0, 0.0, 0.0)
        self._is_request_obsolete = False

    @property
    def outcome(self) -> Outcome | None:
        """Of the last instruction, if there has been one. It becomes `succeeded` only once the robot stands."""
        return Outcome.from_code(self.plan["outcome"])

    def begin(self, estimate: Record, steps: int = 1) -> None:
        """Start a new instruction of `steps` steps, from the pose and time of `estimate`."""
        plan = self.plan
        plan["phase"] = Phase.RUNNING
        plan["steps"] = steps
        plan["next_request"] = 0
        plan["merge_time"] = estimate["time"]
        self._set_outcome(Outcome.RUNNING, "")
        self._begin_step(0, planar(estimate), float(estimate["time"]))
        self._is_request_obsolete = True

    def end(self, outcome: Outcome, reason: str) -> None:
        """End the instruction with `outcome` and `reason`, unless it has ended. The reference is left as it is."""
        self._is_request_obsolete = True
        if self.outcome is Outcome.RUNNING:
            self.plan["phase"] = Phase.DONE
            self._set_outcome(outcome, reason)

    def hold(self, now: float, outcome: Outcome = Outcome.CANCELLED, reason: str = "the operator stopped it") -> None:
        """Step to a stand from time `now`. An instruction that is running ends with `outcome` and `reason`."""
        self.end(outcome, reason)
        self.plan["phase"] = Phase.HELD
        if now < self.merger.standing_from:
            self.merger.cut_short(now)

    def monitor(self, now: float, estimate: Record, state: Record, stall_cause: str = "") -> None:
        """Call at 20 Hz or more, with the latest `estimate` and sensor `state`. It may end the instruction.

        `stall_cause` says why no chunks arrive, if the caller knows.
        """
        plan = self.plan
        if self.outcome is not Outcome.RUNNING:
            return
        if self._camera is None:
            update_grasp(plan["grasp"], estimate, state, self.merger.reference)
        if not is_upright(estimate):
            self.hold(now, Outcome.FAILED, "the robot fell")
        elif plan["phase"] == Phase.DONE:
            if now >= self.merger.standing_from:
                self.end(*self._check_step(float(estimate["heading"])))
        elif now - plan["start_time"] > self._step_timeout:
            self.hold(now, Outcome.TIMED_OUT, f"the step took more than {self._step_timeout:g} s")
        elif now - plan["merge_time"] > NO_CHUNK_TIMEOUT:
            cause = stall_cause or "every chunk was late or rejected"
            self.hold(now, Outcome.FAILED, f"no usable chunk for {NO_CHUNK_TIMEOUT:g} s: {cause}")

    def is_due(self, now: float) -> bool:
        return bool(self.plan["phase"] == Phase.RUNNING and now >= self.plan["next_request"])

    def is_finished(self, now: float) -> bool:
        """Whether the instruction has ended, however it ended, and the robot has come to its stand by time `now`."""
        return self.outcome not in (None, Outcome.RUNNING) and now >= self.merger.standing_from

    def request(
        self, prompt: str, estimate: Record, *frames: Record, exposure_qpos: Array | None = None
    ) -> dict[str, Any]:
        """The request for one step's `prompt` at the time of `estimate`, with one of `frames` from each camera.

        A base policy also needs `exposure_qpos` (36,): `get_measured_qpos` at the head frame's exposure time.
        """
        plan = self.plan
        step_start = tuple(plan["start"].tolist())
        self._is_request_obsolete = False
        self.lead = self._choose_lead()
        state = self.set_anchor(estimate, lead=self.lead)
        self._anchor_pose = self._get_anchor_pose(estimate)
        request = {
            **{key: frame["pixels"] for key, frame in zip(protocol.IMAGES, frames, strict=False)},
            protocol.STATE: state.astype(np.float32),
            protocol.PROMPT: prompt,
            protocol.IMAGE_AGE: max(0.0, *(float(estimate["time"] - frame["time"]) for frame in frames)),
            protocol.PROGRESS: progress(step_start, self._anchor_pose),
        }
        if self._camera is None:
            plan["goal"] = classify_prompt(prompt, self._space)
            return request
        assert exposure_qpos is not None
        request[protocol.CAMERA] = encode_camera(self._camera)
        request[protocol.CAMERA_POSE] = compute_camera_pose(self._camera, exposure_qpos, step_start)
        if self.memory is not None:
            request[protocol.MEMORY] = self.memory
        plan["next_request"] = estimate["time"] + self._get_period(delay=0.0)
        return request

    def accept(self, reply: dict[str, Any], now: float, lap: Lap = str) -> Verdict:
        """Take the `reply` to the last request, which arrived at time `now`. `lap` times the merger's stages."""
        if self._is_request_obsolete:
            return Verdict.OBSOLETE
        parsed = parse_reply(reply, self._space, is_base=self._camera is not None)
        self.base_fields = parsed.base
        self.memory = parsed.base.memory
        plan = self.plan
        request_time = float(self.merger.anchor["request_time"])
        latency = now - request_time
        if plan["latency"]:
            latency += _LATENCY_MEMORY * (plan["latency"] - latency)
        plan["latency"] = latency

        if math.dist(self.merger.anchor["poses"][0, :2], plan["start"][:2]) > self._leash:
            _log.warning("holding: the robot is more than %g m from where its instruction began", self._leash)
            self.hold(now, Outcome.FAILED, f"the robot reached the end of its {self._leash:g} m leash")
            return Verdict.PAST_THE_LEASH
        verdict = self.merge(parsed.actions, now, lap)
        if verdict == Verdict.MERGED:
            plan["next_request"] = request_time + self._get_period(delay=max(latency - self.lead, 0.0))
            plan["merged"] += 1
            plan["merge_time"] = now
        else:
            cause = verdict.name.lower().replace("_", " ")
            _log.warning("rejected a chunk after %.0f ms: %s", 1000 * (now - request_time), cause)
            plan["rejected"] += 1
            plan["next_request"] = request_time + self._period / 4
        if self._is_step_over(parsed, verdict):
            self._end_step(Outcome(parsed.base.outcome or Outcome.SUCCEEDED), now)
        return verdict

    def _choose_lead(self) -> float:
        if self._camera is None:
            return 0.0
        if not self.plan["latency"]:
            return _INITIAL_LEAD
        return min(float(self.plan["latency"]) + _LEAD_MARGIN, _MAX_LEAD)

    def _get_period(self, delay: float) -> float:
        """Replies that are `delay` s later than their anchors are requested sooner, to fade in before a chunk ends."""
        return min(self._period, self._space.horizon / self._space.rate_hz - OVERLAP - delay)

    def _get_anchor_pose(self, estimate: Record) -> Vector:
        """The x, y and unwrapped heading at the anchor time."""
        if not self.lead:
            return planar(estimate)
        pose = self.merger.anchor["poses"][0]
        heading = float(estimate["heading"])
        return float(pose[0]), float(pose[1]), heading + wrap(yaw_of(quaternion_at(pose, ROTATION)) - heading)

    def _is_step_over(self, reply: Reply, verdict: Verdict) -> bool:
        """A policy that reports an outcome has done its own voting. Otherwise `done` is counted here."""
        if reply.base.outcome is not None:
            return reply.base.outcome != Outcome.RUNNING
        if verdict == Verdict.MERGED:
            self.plan["done_votes"] = self.plan["done_votes"] + 1 if reply.is_done else 0
        return bool(self.plan["done_votes"] >= _DONE_VOTES)

    def _end_step(self, reported: Outcome, now: float) -> None:
        plan = self.plan
        if reported is not Outcome.SUCCEEDED:
            self.end(reported, _POLICY_REASONS[reported])
            return
        if self._is_last_step():
            plan["phase"] = Phase.DONE  # `monitor` checks the last step once the robot stands
            return
        outcome, reason = self._check_step(self._anchor_pose[2])
        if outcome is Outcome.SUCCEEDED:
            self._begin_step(int(plan["step"]) + 1, self._anchor_pose, now)
        else:
            self.end(outcome, reason)

    def _check_step(self, heading: float) -> tuple[Outcome, str]:
        if self._camera is not None:
            return Outcome.SUCCEEDED, ""
        plan = self.plan
        return check_step(Goal(plan["goal"]), plan["grasp"], heading - plan["start"][2], self._is_last_step())

    def _is_last_step(self) -> bool:
        return bool(self.plan["step"] + 1 >= self.plan["steps"])

    def _begin_step(self, index: int, start: Vector, now: float) -> None:
        plan = self.plan
        plan["step"] = index
        plan["start"] = start
        plan["start_time"] = now
        plan["done_votes"] = 0
        reset_grasp(plan["grasp"], now)
        self.memory = None

    def _set_outcome(self, outcome: Outcome, reason: str) -> None:
        self.plan["outcome"] = outcome.code
        self.plan["reason"] = reason.encode(errors="replace")[:_MAX_REASON_BYTES]
