"""The memory, the route search and the navigator, given exact perception and a robot that obeys its guidance."""

import dataclasses
import math
import zlib

import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_NAMES
from gofer_bridge.spatial import turn
from gofer_runtime.control.reference import JOINTS
from gofer_sdk.base.labels import UNLABELLED, RoomLabeller
from gofer_sdk.scenes.furniture import OBSTACLE, Design, block
from gofer_sdk.scenes.room import PLAIN, Item, empty_room
from gofer_sdk.tasks.navigation import standing_at
from gofer_server.base import occupancy, targets
from gofer_server.base.geometry import CELL_GRID, FREE, HIDDEN, OCCUPIED, CameraView
from gofer_server.base.memory import MEMORY, load_memory, serialize_memory
from gofer_server.base.navigator import Navigator, decide_turn

REPLAN_PERIOD = 1 / 1.8
PROMPT = "walk to the sofa"


def create_item(name, x, y, half_depth, half_width, height):
    design = Design([block(half_depth, half_width, 0, height)], [], half_depth, half_width, height)
    return Item(name, design, x, y, 0.0, (PLAIN, PLAIN))


def create_room(*items):
    return dataclasses.replace(empty_room(np.random.default_rng(0)), items=list(items))


def create_view(camera, pose=(0.0, 0.0, 0.0), lean=0.0):
    qpos = standing_at(pose)
    qpos[JOINTS + JOINT_NAMES.index("waist_pitch_joint")] = -lean
    return CameraView(np.concatenate(camera.pose(qpos)), np.array([camera.horizontal_fov, camera.vertical_fov]))


def simulate_walk(room, camera=HEAD_CAMERA, probability_at=lambda index: 0.8, returns_memory=True, range_scale=1.0):
    """Returns the outcome and the poses (n, 3) of a walk to the sofa. `probability_at` scores each replan's boxes."""
    labeller = RoomLabeller(room)
    poses = [np.zeros(3)]
    lean = 0.0
    serialized = None
    for index in range(160):
        pose = poses[-1]
        view = create_view(camera, tuple(pose), lean)
        labels = labeller.label_view(view)
        classes = np.where(labels.cell_classes == UNLABELLED, HIDDEN, labels.cell_classes)
        boxes = labels.object_boxes[[name == "sofa" for name in labels.object_names]]
        memory = load_memory(serialized, PROMPT)
        class_probabilities = np.eye(3, dtype=np.float32)[:, classes]
        probabilities = np.full(len(boxes), probability_at(index))
        occupancy.integrate_view(memory, view, class_probabilities)
        targets.integrate_detections(
            memory, view, class_probabilities, range_scale * labels.ranges, boxes, probabilities
        )
        decision = Navigator(memory, pose[:2], pose[2], camera).decide()
        serialized = serialize_memory(memory) if returns_memory else None
        if decision.outcome != "running":
            return decision.outcome, np.array(poses)
        x, y, heading_change, speed_limit, lean = decision.guidance
        share = min(speed_limit * REPLAN_PERIOD / max(math.hypot(x, y), 1e-6), 1)
        poses.append(pose + turn((share * x, share * y, np.clip(heading_change, -0.44, 0.44)), pose[2]))
    return "running", np.array(poses)


def test_labels_put_a_box_at_its_true_range_and_hide_the_floor_behind_it():
    view = create_view(HEAD_CAMERA)
    labels = RoomLabeller(create_room(create_item("sofa", 1.6, 0.0, 0.1, 0.5, 0.8))).label_view(view)

    def find_cell(point):
        x, y = view.project_points(np.array(point))
        return int(y * CELL_GRID[0]), int(x * CELL_GRID[1])

    assert labels.cell_classes[find_cell((1.3, 0, 0))] == FREE
    assert labels.cell_classes[find_cell((1.6, 0, 0))] == OCCUPIED
    assert labels.cell_classes[find_cell((2.7, 0, 0))] == HIDDEN
    assert labels.ranges[find_cell((1.5, 0, 0.4))] == pytest.approx(1.5 - view.position[0], abs=0.02)
    top_left = HEAD_CAMERA.project(standing_at((0.0, 0.0, 0.0)), np.array([[1.5, 0.5, 0.8]]))[0]
    assert labels.object_names == ["sofa"]
    assert labels.object_boxes[0, 0] == pytest.approx(top_left[0], abs=0.02)


@pytest.mark.parametrize("camera", [HEAD_CAMERA, STOCK_CAMERA], ids=["zed2i", "d435i"])
def test_it_walks_around_a_barrier_and_stops_facing_the_target(camera):
    sofa = create_item("sofa", 3.2, 0.0, 0.3, 0.5, 0.8)
    room = create_room(sofa, create_item(OBSTACLE, 1.4, 0.0, 0.15, 0.7, 0.25))
    outcome, poses = simulate_walk(room, camera)
    assert outcome == "succeeded"
    assert room.clearance(poses[:, :2]) > 0.33
    assert sofa.gap(poses[-1, :2]) < 0.9
    assert math.cos(math.atan2(-poses[-1, 1], 3.2 - poses[-1, 0]) - poses[-1, 2]) > math.cos(0.5)


def test_an_object_on_the_floor_is_reached_though_its_regressed_range_is_far_too_short():
    sofa = create_item("sofa", 3.2, 0.0, 0.3, 0.5, 0.8)
    outcome, poses = simulate_walk(create_room(sofa), range_scale=0.3)
    assert outcome == "succeeded"
    assert sofa.gap(poses[-1, :2]) < 0.9


def test_it_reaches_a_target_that_is_no_longer_detected_once_it_is_near():
    sofa = create_item("sofa", 2.2, 0.0, 0.3, 0.5, 0.8)
    outcome, poses = simulate_walk(create_room(sofa), probability_at=lambda index: 0.8 if index < 3 else 0.0)
    assert outcome == "succeeded"
    assert sofa.gap(poses[-1, :2]) < 0.9


@pytest.mark.parametrize("returns_memory", [True, False])
def test_it_finds_a_target_behind_it(returns_memory):
    sofa = create_item("sofa", -2.4, 0.0, 0.3, 0.5, 0.8)
    outcome, poses = simulate_walk(create_room(sofa), returns_memory=returns_memory)
    assert outcome == "succeeded"
    assert sofa.gap(poses[-1, :2]) < 0.9


@pytest.mark.parametrize("returns_memory", [True, False])
def test_an_absent_object_ends_not_found_after_a_full_turn(returns_memory):
    room = create_room(create_item("table", 1.5, 1.0, 0.4, 0.4, 0.7))
    outcome, poses = simulate_walk(room, returns_memory=returns_memory)
    assert outcome == "not_found"
    assert np.ptp(poses[:, 2]) > math.tau - HEAD_CAMERA.horizontal_fov
    assert room.clearance(poses[:, :2]) > 0.33


def test_a_detection_in_one_frame_that_later_frames_contradict_is_not_a_success():
    room = create_room(create_item("sofa", 3.2, 0.0, 0.3, 0.5, 0.8))
    assert simulate_walk(room, probability_at=lambda index: 0.9 if index == 0 else 0.0)[0] == "not_found"


def test_a_target_with_no_route_ends_blocked():
    room = create_room(create_item("sofa", 3.2, 0.0, 0.3, 0.5, 0.8), create_item(OBSTACLE, 1.4, 0.0, 0.3, 4.0, 0.2))
    outcome, poses = simulate_walk(room)
    assert outcome == "blocked"
    assert room.clearance(poses[:, :2]) > 0.33


def test_a_turn_steers_toward_its_angle_and_ends_there():
    assert decide_turn(-math.pi / 2, 0.0).guidance.heading_change < -1
    assert decide_turn(math.pi, 3.5).guidance.heading_change < 0
    assert decide_turn(math.pi, 3.1).outcome == "succeeded"


def test_the_memory_of_another_prompt_is_not_used():
    memory = load_memory(None, PROMPT)
    memory["replan_count"] = 7
    assert load_memory(serialize_memory(memory), PROMPT)["replan_count"] == 7
    assert load_memory(serialize_memory(memory), "walk to the lamp")["replan_count"] == 0


@pytest.mark.parametrize(
    "serialized",
    ["text", b"", b"not zlib", zlib.compress(bytes(10**7)), zlib.compress(b"\xff" * MEMORY.itemsize)],
    ids=["text", "empty", "not compressed", "too long", "not finite"],
)
def test_a_damaged_memory_is_refused(serialized):
    with pytest.raises(GoferError, match="previous reply"):
        load_memory(serialized, PROMPT)
