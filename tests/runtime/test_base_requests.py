"""The robot's side of a base policy's protocol, in lock-step with a scripted policy."""

import math

import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import matrix_of, wrap, yaw_of
from gofer_runtime import protocol
from gofer_runtime.control.reference import JOINTS, QPOS, TICK
from gofer_runtime.perception_overlay import DETECTION_COLOUR, FREE_FLOOR_COLOUR, draw_perception
from gofer_runtime.planning.kinematic import COSINES, SINES
from gofer_runtime.planning.reply import MAX_MEMORY_BYTES, BaseReplyFields, parse_reply
from gofer_runtime.planning.spaces import KINEMATIC
from scripted_policy import ScriptedPolicy, run_for, run_until_finished, start_run
from support import walking_chunk


@pytest.mark.parametrize(("latency", "request_period"), [(0.05, 0.56), (0.35, 0.56), (0.6, 0.6), (0.9, 0.9)])
def test_a_slow_policy_walks_at_its_commanded_speed_on_a_smooth_reference(carry, tracker, latency, request_period):
    policy = ScriptedPolicy(carry.manifest, command=(0.45, 0, 0))
    run = start_run(policy, tracker, latency=latency)
    run_for(run, 8)
    lockstep = run.lockstep
    assert not lockstep.twin.truth["fell"]
    assert run.planner.plan["rejected"] == 0
    assert len(policy.requests) == pytest.approx(8 / request_period, abs=1)
    assert np.abs(np.diff(lockstep.references[:, JOINTS:QPOS], axis=0)).max() < 0.13
    assert np.abs(np.diff(lockstep.references[:, :3], axis=0)).max() < 0.025
    travel = lockstep.truths["qpos"][-1, 0] - lockstep.truths["qpos"][-round(4 / TICK), 0]
    assert travel / 4 == pytest.approx(0.45, abs=0.05)


def test_state_and_progress_predict_the_anchor_time_and_an_early_reply_waits_for_it(carry, tracker):
    policy = ScriptedPolicy(carry.manifest, command=(0.3, 0, 0.6))
    run = start_run(policy, tracker, latency=0.34)
    run_for(run, 0.48)
    assert run.planner.plan["merged"] == 1
    assert np.ptp(run.lockstep.references, axis=0).max() < 1e-9  # the first anchor is at 0.5 s
    run_for(run, 4)
    anchor_tick = round((5 * 0.56 + 0.34 + 0.06) / TICK)
    request = policy.requests[5]
    state = request[protocol.STATE]
    joints = np.arctan2(state[SINES:COSINES], state[COSINES:-2])
    assert joints == pytest.approx(run.lockstep.references[anchor_tick, JOINTS:QPOS], abs=0.02)
    estimate = run.lockstep.estimates[anchor_tick]
    forward, leftward, turned = request[protocol.PROGRESS]
    assert turned == pytest.approx(estimate["heading"], abs=0.08)
    assert math.hypot(forward, leftward) == pytest.approx(np.linalg.norm(estimate["position"][:2]), abs=0.05)
    assert all(0 <= each[protocol.IMAGE_AGE] <= 0.3 for each in policy.requests)


@pytest.mark.parametrize("camera", [HEAD_CAMERA, STOCK_CAMERA])
def test_the_camera_pose_is_the_true_one_at_exposure_in_the_step_frame(carry, tracker, camera):
    policy = ScriptedPolicy(carry.manifest.with_head_camera(camera), command=(0.2, 0, 0.9), reply_count=4)
    run = start_run(policy, tracker, ["turn left", "turn left"])
    request_ticks = []
    while len(policy.requests) < 8:
        tick = run.lockstep.ticks
        run.tick()
        request_ticks += [tick] * (len(policy.requests) - len(request_ticks))
    start_x, start_y, start_heading = run.planner.plan["start"]
    assert start_heading > 1
    assert max(request[protocol.IMAGE_AGE] for request in policy.requests[4:]) > 0.1
    step_axes = matrix_of((math.cos(start_heading / 2), 0.0, 0.0, math.sin(start_heading / 2)))
    for tick, request in zip(request_ticks[4:], policy.requests[4:], strict=True):
        truth = run.lockstep.truths[tick - round(request[protocol.IMAGE_AGE] / TICK)]
        position, rotation = camera.pose(truth["qpos"])
        pose = request[protocol.CAMERA_POSE].astype(float)
        assert pose[:3] == pytest.approx(np.subtract(position, (start_x, start_y, 0)) @ step_axes, abs=0.04)
        assert wrap(yaw_of(tuple(pose[3:])) + start_heading - yaw_of(rotation)) == pytest.approx(0, abs=0.03)
    expected = [camera.horizontal_fov, camera.vertical_fov, *camera.position, *camera.tilt]
    assert request[protocol.CAMERA] == pytest.approx(expected)


def test_memory_survives_a_rejected_chunk_and_is_dropped_when_a_step_begins(carry, tracker):
    policy = ScriptedPolicy(carry.manifest, reply_count=3)

    def infer(request):
        reply = policy.infer(request)
        if len(policy.requests) in (2, 3):
            reply["actions"][5] = np.nan
        return reply

    run = start_run(policy, tracker, ["walk to the sofa", "walk to the bed"], infer=infer)
    run_until_finished(run)
    assert run.planner.plan["rejected"] == 2
    assert [request.get(protocol.MEMORY) for request in policy.requests] == [None, b"1", b"2"] * 2
    assert run.outcome == "succeeded"


def test_a_compact_policy_gets_no_base_fields_and_its_outcome_field_is_ignored(carry, tracker):
    policy = ScriptedPolicy(carry.manifest, reply_count=1, outcome="blocked")
    policy.manifest = carry.manifest
    run = start_run(policy, tracker, infer=lambda request: policy.infer(request) | {"done": 0.0}, latency=0.05)
    run_for(run, 1)
    assert run.outcome == "running"
    assert not {protocol.CAMERA, protocol.CAMERA_POSE, protocol.MEMORY} & policy.requests[-1].keys()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("outcome", "cancelled"),
        ("detection", {"score": math.nan, "box": [0, 0, 1, 1]}),
        ("detection", {"score": 0.5, "box": [0, 0, 1]}),
        ("free_floor", [0.5] * 129),
        ("memory", "text"),
        ("memory", bytes(MAX_MEMORY_BYTES + 1)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_reply_is_refused_and_the_key_is_named(key, value):
    with pytest.raises(GoferError, match=f"malformed .{key}"):
        parse_reply({"actions": walking_chunk(), key: value}, KINEMATIC, is_base=True)


def test_the_overlay_draws_the_box_and_the_floor_line_where_the_reply_puts_them():
    fields = BaseReplyFields(detection={"score": 0.4, "box": [0.5, 0.1, 1e30, 0.6]}, free_floor=[0.8] * 42)
    frame = np.zeros((101, 201, 3), np.uint8)
    image = draw_perception(frame, fields)
    assert np.argwhere((image[:, 20] == FREE_FLOOR_COLOUR).all(axis=1)).ravel().tolist() == [80]
    assert np.argwhere((image[40] == DETECTION_COLOUR).all(axis=1)).ravel().tolist() == [100, 200]
    assert not frame.any()
