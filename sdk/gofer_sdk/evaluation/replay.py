"""Feeding a log through the control core again: its states to the estimator, and its references to a tracker."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array, Record, new_record
from gofer_bridge.errors import GoferError
from gofer_bridge.messages import STATE
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import LONGEST_HISTORY, ControllerManifest
from gofer_runtime.control import estimator
from gofer_runtime.control.reference import JOINTS, POSE, QPOS, REFERENCE, complete_all
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.daemon.board import replan_type
from gofer_runtime.logs.format import picture_in, read_log, restore
from gofer_runtime.planning.merger import Merger, Verdict
from gofer_runtime.planning.outcome import Outcome
from gofer_runtime.planning.planner import Planner
from gofer_runtime.planning.spaces import KINEMATIC, SPACES
from gofer_server.policy import Policy

_STATES_KEPT, _REFERENCES_KEPT = 4096, 64


class Replay:
    """Each tick starts from the targets that were really sent, so another controller is judged tick by tick."""

    def __init__(self, controller: Bundle[ControllerManifest], policy: Policy | None) -> None:
        self._tracker, self._policy = Tracker(controller), policy
        self._filter, self._standing = new_record(estimator.FILTER), Merger().reference
        self._sensed: dict[int, tuple[Record, Record]] = {}
        self._references: dict[int, Record] = {}
        self._differences: dict[str, list[float]] = collections.defaultdict(list)
        self._last_tick, self._epoch, self._unknown_history = -1, -1, 0
        self._events: list[str] = []
        self._outcomes: list[dict[str, Any]] = []
        self._base_prompt = ""  # of the next replan, in a base policy's log
        self._memory: bytes | None = None  # of `policy`'s last reply

    def run(self, path: Path) -> dict[str, Any]:
        for topic, number, content in read_log(path):
            if handle := getattr(self, f"_on_{topic[1:]}", None):
                handle(number, content)
        found = self._differences
        report: dict[str, Any] = {"ticks": len(found["target"]), "replans": len(found["reference"])}
        for name, unit in (("estimate", "m"), ("target", "rad"), ("reference", "rad"), ("chunk_end", "m")):
            report[f"largest_{name}_difference_{unit}"] = max(found[name], default=None)
        return report | {
            "mean_target_difference_rad": np.mean(found["target"]) if found["target"] else None,
            "outcomes": self._outcomes,
            "events": self._events,
        }

    def _on_about(self, _: int, about: dict[str, Any]) -> None:
        self._instructions, self._space = about["instructions"], SPACES[about.get("action_space", KINEMATIC.name)]
        if self._policy and self._policy.manifest.space is not self._space:
            raise GoferError(f"the log is of a {self._space.name} policy: name one of that kind")
        self._camera = about.get("camera")  # only a base policy's log has one
        if self._policy and self._policy.manifest.is_base != (self._camera is not None):
            kind = "compact" if self._camera is None else "base"
            raise GoferError(f"the log is of a {kind} policy, whose requests differ: name one of that kind")
        self._planner = Planner(Merger(np.inf), space=self._space)  # one for all, as the gait has a memory

    def _on_events(self, _: int, event: dict[str, Any]) -> None:
        self._events.append(event["message"])

    def _on_outcome(self, _: int, message: dict[str, Any]) -> None:
        if message["outcome"] != Outcome.RUNNING:
            self._outcomes.append({key: message[key] for key in ("instruction", "outcome", "reason")})

    def _on_perception(self, _: int, message: dict[str, Any]) -> None:
        self._base_prompt = message["prompt"]

    def _on_state(self, number: int, logged: Record) -> None:
        restore(logged, state := new_record(STATE))
        estimator.update(self._filter, state)
        _keep(self._sensed, number, (state, self._filter["estimate"].copy()), _STATES_KEPT)

    def _on_filter(self, number: int, logged: Record) -> None:
        """Logged where the filter was changed by something other than the state before it."""
        restore(logged, self._filter)
        self._filter["started"] = True
        self._filter["P"] = logged["covariance"].reshape(self._filter["P"].shape)
        self._sensed[number] = self._sensed[number][0], self._filter["estimate"].copy()

    def _on_estimate(self, _: int, logged: Record) -> None:
        self._differences["estimate"].append(
            float(np.abs(logged["position"] - self._filter["estimate"]["position"]).max())
        )

    def _on_reference(self, number: int, logged: Record) -> None:
        restore(logged, reference := new_record(REFERENCE))
        reference["frames"][:, :POSE] = logged["poses"].reshape(-1, POSE)
        complete_all(reference)
        _keep(self._references, number, reference, _REFERENCES_KEPT)

    def _on_tick(self, number: int, tick: Record) -> None:
        reference = self._references.get(tick["reference"]) if tick["reference"] else self._standing
        if tick["sensed"] not in self._sensed or reference is None:
            return
        memory = self._tracker.memory
        if number != self._last_tick + 1:
            self._unknown_history = LONGEST_HISTORY + 1
        elif tick["epoch"] != self._epoch:
            memory["ticks"], memory["pressing"], self._unknown_history = 0, 0, 0
        frames = reference["frames"][: reference["length"]]
        command = self._tracker.tick(*self._sensed[tick["sensed"]], frames, int(tick["tick"] - reference["first_tick"]))
        if not self._unknown_history:
            self._differences["target"].append(float(np.abs(command["targets"] - tick["command_targets"]).max()))
        memory["targets"], memory["pressing"] = tick["last_targets"], tick["pressing"]
        self._last_tick, self._epoch, self._unknown_history = number, tick["epoch"], max(self._unknown_history - 1, 0)

    def _on_chosen_frame(self, _: int, message: dict[str, Any]) -> None:
        self._pictures = [message]

    def _on_chosen_wrist_frame(self, _: int, message: dict[str, Any]) -> None:
        self._pictures.append(message)

    def _on_replan(self, _: int, logged: Record) -> None:
        """A rejected chunk is not merged again, but the policy is still asked, since its memory was kept."""
        before = self._references.get(logged["reference"])
        after = self._references.get(logged["reference"] + 1)
        if before is None:
            self._memory = None
            return
        replan = new_record(replan_type(self._space))
        restore(logged, replan)
        planner = self._planner
        planner.merger.reference.base[0] = before
        state = planner.set_anchor(replan["estimate"], lead=float(replan["lead"]))
        if self._policy:
            self._compare_chunks(self._policy, replan, state)
        if replan["verdict"] != Verdict.MERGED or after is None:
            return
        planner.merge(replan["actions"], float(replan["time"]))
        difference = (planner.merger.reference["frames"] - after["frames"])[: after["length"], JOINTS:QPOS]
        self._differences["reference"].append(float(np.abs(difference).max()))

    def _compare_chunks(self, policy: Policy, replan: Record, state: Array) -> None:
        """Send `policy` the logged request. The log holds no memory, so a base policy is given back its own."""
        request: dict[str, Any] = dict(zip(protocol.IMAGES, map(picture_in, self._pictures), strict=False))
        request[protocol.STATE] = state.astype(np.float32)
        request[protocol.IMAGE_AGE] = float(replan["image_age"])
        request[protocol.PROGRESS] = replan["progress"]
        if self._camera is None:
            request[protocol.PROMPT] = self._instructions[replan["instruction"]]
        else:
            request[protocol.PROMPT] = self._base_prompt
            request[protocol.CAMERA] = np.array(self._camera, np.float32)
            request[protocol.CAMERA_POSE] = replan["camera_pose"].astype(np.float32)
        if replan["has_memory"]:
            if self._memory is None:  # the log begins in the middle of this step
                return
            request[protocol.MEMORY] = self._memory
        reply = policy.infer(request)
        self._memory = reply.get(protocol.MEMORY)
        if replan["verdict"] == Verdict.MERGED:
            distance = np.linalg.norm(self._get_chunk_end(reply["actions"]) - self._get_chunk_end(replan["actions"]))
            self._differences["chunk_end"].append(float(distance))

    def _get_chunk_end(self, actions: Array) -> Array:
        """The x and y in m at which the chunk `actions` ends, from its anchor."""
        _, lengths, _ = self._space.in_units(actions.astype(float))
        return lengths[-1, :2]


def _keep(recent: dict[int, Any], number: int, value: Any, most: int) -> None:
    recent[number] = value
    if len(recent) > most:
        del recent[next(iter(recent))]
