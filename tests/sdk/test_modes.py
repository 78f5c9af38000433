"""The twelve modes, the planner, and the clean-up and filters that every source of motion gets."""

import dataclasses
import math

import numpy as np
import pytest

from gofer_bridge.scene import Box, Shape, Solid
from gofer_bridge.spatial import compose, from_euler, pose_at
from gofer_runtime.control.reference import CONTACTS, JOINTS, PALMS, SOLES, complete
from gofer_sdk.data.filters import penetration, rehearsal, twin_for
from gofer_sdk.motion.cleanup import clean_up, spells
from gofer_sdk.motion.planner import follow_plan
from gofer_sdk.motion.script import Script
from gofer_sdk.scenes.furniture import Design
from gofer_sdk.scenes.room import empty_room, make_item
from gofer_sdk.tasks.modes import Mode, instructions
from gofer_sdk.tasks.navigation import standing_at
from gofer_sdk.tasks.plans import draw_plan, room_and_plan
from gofer_sdk.tasks.routes import find_route
from gofer_sdk.tasks.visibility import sees, sees_only
from support import yaws


def block(rng, kind, x, y, depth, width, height):
    design = Design(
        [Solid(Shape.BOX, (depth, width, height / 2), (0, 0, height / 2))], [], depth, width, height, False, True
    )
    return dataclasses.replace(make_item(rng, kind, design, x, y), yaw=0.0)


def room_with(rng, *blocks):
    return dataclasses.replace(empty_room(rng), items=[block(rng, *shape) for shape in blocks])


@pytest.mark.parametrize("mode", Mode)
def test_each_mode_ends_as_its_instruction_says(mode, rng):
    for _ in range(3):
        room, plan = room_and_plan(mode, rng)
        trajectory, words = clean_up(plan, follow_plan(plan)), plan.instruction.split()
        frames, turned, target = trajectory.frames, yaws(trajectory.frames), room.find(words[-1])
        assert plan.instruction in instructions([mode], None)
        assert np.abs(np.diff(frames[:, JOINTS:CONTACTS], axis=0)).max() < 0.4
        assert trajectory.planted[-15:].all()
        assert (plan.contact[0], plan.contact[-1]) == (
            mode.startswith(("put", "carry")),
            mode.startswith(("pick", "carry")),
        )
        if mode in (Mode.WALK_TO, Mode.CARRY_TO, Mode.FIND):
            assert sees(frames[0, :36], target.landmarks, room.solids_without(target), 0) == (mode is not Mode.FIND)
            assert math.cos(math.atan2(target.y - frames[-1, 1], target.x - frames[-1, 0]) - turned[-1]) > 0.98
            assert mode is Mode.FIND or 0.6 < target.gap(frames[-1, :2]) < 0.85
        elif "turn" in mode:
            angle = math.pi / 2 if "left" in words else -math.pi / 2 if "right" in words else math.pi
            assert turned[-1] - turned[0] == pytest.approx(angle, abs=0.05)
            assert np.ptp(plan.waypoints[:, :2], axis=0).max() < 1e-9
        elif mode.startswith(("pick", "put")):
            rest, held = (0, -1) if mode.startswith("pick") else (-1, 0)
            support = room.find("table").design.height if mode.endswith("surface") else 0
            bottoms = trajectory.box[:, 2] - plan.load.box.half_size[2]
            assert bottoms[rest] == pytest.approx(support)
            assert held == 0 or bottoms[held] > support + 0.15
        else:
            assert np.linalg.norm(frames[-1, :2] - frames[0, :2]) > 0.9


def test_a_thing_is_not_seen_behind_another_out_of_frame_or_beside_its_namesake(rng):
    stand, chair = standing_at((0.0, 0.0, 0.0)), ("chair", 2.5, 0, 0.2, 0.2, 0.8)
    for other, seen in (
        (("wall", 1.5, 0, 0.05, 1, 0.2), True),
        (("wall", 1.5, 0, 0.05, 1, 2), False),
        (("chair", 2.5, 1, 0.2, 0.2, 0.8), False),
    ):
        room = room_with(rng, chair, other)
        assert sees_only(stand, room.items[0], room) == seen
    assert not sees(standing_at((0.0, 0.0, 1.2)), room.items[0].landmarks, [])


def test_a_route_goes_round_a_wall_by_the_short_way_or_not_at_all(rng):
    start, goal = np.array([-1.5, 0.0]), np.array([1.5, 0.0])
    room = room_with(rng, ("wall", 0, -0.5, 0.1, 1.0, 2))
    corners = np.array([start, *find_route(room, start, goal, 0.4)])
    assert room.clearance(np.linspace(corners[:-1], corners[1:], 200)) >= 0.39
    assert np.linalg.norm(np.diff(corners, axis=0), axis=1).sum() < 1.08 * 2 * math.hypot(1.5, 0.9)
    assert find_route(room_with(rng, ("wall", 0, 0, 0.1, 5, 2)), start, goal, 0.4) is None


@pytest.mark.parametrize("height", [0.1, 0.3, 0.55, 0.8, 0.92])
@pytest.mark.parametrize("mode", [Mode.PICK_SURFACE, Mode.PUT_SURFACE])
def test_the_planner_covers_every_height_of_surface(mode, height, tracker, rng):
    room, faults = room_with(rng, ("shelf", 0, 0, 0.3, 0.5, height)), []
    while None not in faults:
        assert len(faults) < (3 if height < 0.8 else 25), faults
        plan = draw_plan(mode, room, rng)
        twin = twin_for(room, plan, trajectory := clean_up(plan, follow_plan(plan)), rng)
        faults.append(penetration(twin, trajectory) or rehearsal(twin, trajectory, tracker))


def test_cleaning_up_pins_sliding_feet_and_puts_the_palms_back_on_the_box(rng):
    _, plan = room_and_plan(Mode.CARRY, rng)
    rough = follow_plan(plan)
    rough.frames[:, JOINTS:CONTACTS] += 0.04 * np.sin(np.arange(len(plan.path))[:, None] / 6 + rng.uniform(0, 6, 29))
    for frame in rough.frames:
        complete(frame)

    def errors(trajectory):
        slides = [
            np.ptp(trajectory.frames[a:b, SOLES : SOLES + 3], axis=0).max() for a, b in spells(rough.planted[:, 0])
        ]
        grips = np.array([compose(pose_at(box, 0), pose_at(plan.load.grip[1], 0))[0] for box in trajectory.box])
        return max(slides), np.linalg.norm(trajectory.frames[:, PALMS + 7 : PALMS + 10] - grips, axis=1).max()

    assert min(errors(rough)) > 0.02
    assert max(errors(clean_up(plan, rough))) < 0.006


def test_the_filters_drop_what_passes_through_things_and_what_physics_does_not_allow(tracker, rng):
    def fault(room, box=None):
        script = Script((0.0, 0.0, 0.0), box, 0.55, 0.0 if box else None)
        script.walk([np.array([1.5, 0.0])], 0.0)
        twin = twin_for(room, plan := script.plan(), trajectory := clean_up(plan, follow_plan(plan)), rng)
        return penetration(twin, trajectory) or rehearsal(twin, trajectory, tracker)

    light = Box((0.15,) * 3, (0, 0, 0), 1.0, 0.8, from_euler(0.0, 0.0, 0.0))
    assert fault(room_with(rng), light) is None
    assert fault(room_with(rng, ("step", 1, 0, 0.1, 0.5, 0.15))) == "penetration"
    assert fault(room_with(rng, ("wall", 2, 0, 0.05, 0.5, 2))) is None
    assert fault(room_with(rng, ("wall", 2, 0, 0.05, 0.5, 2)), light) == "penetration"
    assert fault(room_with(rng), dataclasses.replace(light, kilograms=12.0)) in ("lost the box", "fell", "strayed")
