"""FetchMan's houses, grasps, cameras, tasks and expert."""

import functools
import json
import math
import shutil

import cv2
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.errors import GoferError
from gofer_bridge.twin.twin import TRUTH
from gofer_runtime.control.reference import QPOS
from gofer_sdk.data.columns import IMAGE, WRIST_IMAGE
from gofer_sdk.data.fetches import demonstrate
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.experts.reaching import READY, reacher
from gofer_sdk.houses.cameras import CAMERAS, HEAD_FISHEYE
from gofer_sdk.houses.generated import generated_house
from gofer_sdk.houses.grasps import antipodal_grasps
from gofer_sdk.houses.house import House, Layout
from gofer_sdk.houses.molmospaces import MolmoSpaces
from gofer_sdk.houses.probe import Probe
from gofer_sdk.houses.renderer import rendering
from gofer_sdk.houses.things import THINGS
from gofer_sdk.tasks.errands import draw_errand, frame_for
from gofer_sdk.tasks.routes import find_route
from support import gofer, refusal

TABLE = '<body name="table" pos="1 0 .3"><geom type="box" size=".3 .4 .3"/></body>'


def cube(name, x, z, size=".025 .025 .025", more=""):
    return f'<body name="{name}" pos="{x} 0 {z}"><freejoint/><geom type="box" size="{size}" {more}/></body>'


def house_of(*bodies):
    return House(mujoco.MjSpec.from_string(f"<mujoco><worldbody>{''.join(bodies)}</worldbody></mujoco>"), {})


def errand_for(kind, rng, picks_only=False):
    return draw_errand(functools.partial(generated_house, [kind]), [kind], picks_only, rng)


def test_a_surface_carries_all_that_rests_on_it_and_nothing_else():
    layout = Layout(house := house_of(TABLE, cube("low", 1, 0.625), cube("top", 1, 0.675), cube("apart", 2, 0.025)))
    support, height = layout.support_of("top")
    assert (layout.model.body(support).name, round(height, 2), layout.support_of("apart")) == ("table", 0.6, None)
    layout.raise_support(support, -0.2)
    assert house.spec.compile().body_pos[1:, 2] == pytest.approx([0.1, 0.425, 0.475, 0.025])


def test_antipodal_grasps_close_only_across_the_side_that_fits_the_gripper(rng):
    layout = Layout(house_of(cube("brick", 1, 0.5, ".08 .02 .06")))
    grasps = antipodal_grasps(layout.model, layout.data, 1, rng)
    axes = Rotation.from_quat(grasps[:, 3:], scalar_first=True).as_matrix()
    assert np.abs(axes[:, 1, 1]) == pytest.approx(1)
    assert np.abs(grasps[:, 1]).max() < 1e-3
    assert np.ptp(axes[:, [0, 2], 0], axis=0) == pytest.approx([2, 2], abs=0.05)


def test_a_route_goes_through_the_doorway_and_there_is_none_for_a_robot_wider_than_it():
    walls = [(0, 1.25, 0.05, 0.75), (0, -1.25, 0.05, 0.75), (2, 0, 0.05, 2), (1, 2, 1, 0.05), (1, -2, 1, 0.05)]
    geoms = (f'<geom type="box" pos="{x} {y} 1" size="{a} {b} 1"/>' for x, y, a, b in walls)
    floor, start, goal = Probe(house_of(*geoms, cube("a", 1, 0)), "a").floor, np.array([-1, 1.5]), np.array([1, 1.3])
    corners = np.array([start, *find_route(floor, start, goal, 0.3)])
    assert abs(np.interp(0, *corners.T)) <= 0.2
    assert find_route(floor, start, goal, 0.55) is None


def test_starts_keep_to_their_annulus_and_a_picks_arm_is_random(rng):
    for picks_only, (near, far) in ((False, (0.45, 2.5)), (True, (0.2, 0.5))):
        errands = [errand_for(kind, rng, picks_only) for kind in THINGS]
        for errand in errands:
            x, y = errand.probe.place[:2] - errand.start[:2]
            assert near <= math.hypot(x, y) <= far
            assert abs(math.remainder(math.atan2(y, x) - errand.start[2], math.tau)) <= 0.5
            assert 0.1 < errand.probe.place[2] < 1.05
            assert not errand.twin(rng).truth["hit"]
        assert (np.std([errand.frame[QPOS - 1] for errand in errands]) > 0.03) == picks_only


def test_the_reach_lowers_the_base_for_a_low_thing_and_keeps_the_arm_out_of_the_body():
    probe = Probe(house_of(cube("a", 5, 1)), "a")
    for goal, lowest in (((0.4, -0.15, 0.25, 0.87, 0, 0.49, 0), 0.55), ((0, 0, 0.9, 0.71, 0, 0, 0.71), 0.77)):
        posture = functools.reduce(
            lambda posture, _, goal=goal: reacher().step(posture, np.array(goal)), range(30), READY
        )
        mujoco.mj_collision(probe.model, probe.poser.stand(frame_for(np.r_[posture, 0], (0, 0, 0))[:QPOS]))
        assert posture[0] < lowest
        assert probe.data.contact.dist.min(initial=0) > -0.01


def test_the_fisheye_is_opencvs_and_draws_a_thing_where_it_projects_it(rng):
    house = house_of(cube("red", 0.6, 0.8, more='material="red"'))
    house.spec.add_material(name="red", rgba=(1, 0, 0, 1), emission=1)
    truth = np.zeros(1, TRUTH)[0]
    truth["qpos"], truth["things"][0] = frame_for(np.r_[READY, 0], (0, 0, -0.7))[:QPOS], (0.6, 0, 0.8, 1, 0, 0, 0)
    with rendering(house.spec, np.zeros(3), CAMERAS, (384, 224), rng) as renderer:
        (picture, _), camera, data = renderer.pictures(truth, rng), renderer.cameras[0], renderer.poser.data
    point, (eye, axes) = camera.project(data, truth["things"][0, :3]), camera.pose(data)
    red = np.argwhere((picture[..., 0] > 240) & (picture[..., 1:].max(-1) < 10)).mean(0)[::-1]
    assert red == pytest.approx(point * (384, 224), abs=2.5)
    ahead, left, up = (truth["things"][0, :3] - eye) @ axes
    edge = math.tan(camera.horizontal_fov / 2)
    rays = np.array([[(-left / ahead, -up / ahead), (edge, 0)]])
    bent, at_edge = cv2.fisheye.distortPoints(rays, np.eye(3), np.array([*camera.distortion, 0, 0]))[0]
    assert point[0] == pytest.approx(0.5 + bent[0] / at_edge[0] / 2)
    assert 0 < abs(camera.horizontal_fov - HEAD_FISHEYE.horizontal_fov) <= math.radians(2)


def test_success_needs_the_target_5_cm_up_in_both_fingers_for_a_second(rng):
    errand, truths = errand_for("bowl", rng), np.zeros(101, TRUTH)
    truths["time"], truths["gripped"], truths["qpos"] = np.linspace(0, 2, 101), errand.index, errand.frame[:QPOS]
    truths["things"][45:, errand.index, 2] = 0.051
    assert errand.has_succeeded(truths)
    assert not errand.has_succeeded(truths[:90])
    for field, value in (("gripped", -1), ("things", 0.049), ("fell", True)):
        spoilt = truths.copy()
        spoilt[field][80] = value
        assert not errand.has_succeeded(spoilt)
    late, other = truths.copy(), truths.copy()
    late["time"][1:] += 38.5
    other["gripped"], other["things"] = (errand.index + 1) % 6, np.roll(truths["things"], 1, axis=1)
    assert [errand.failure(each) for each in (truths, other)] == [None, "lifted another thing"]
    assert errand.failure(late)
    truths["fell"][-1] = True
    assert errand.failure(truths) == "fell"


def test_the_expert_fetches_most_kinds_by_friction(tracker, rng):
    attempts = [demonstrate(errand_for(kind, rng), tracker, rng) for kind in THINGS]
    assert [attempt.failure for attempt in attempts].count(None) >= 6
    assert attempts[0].errand.twin(rng).model.neq == 0


def test_a_dataset_has_both_cameras_and_every_fifth_episode_is_a_pick(tmp_path):
    gofer("generate", "--fetch", "bowl", "--out", tmp_path, "--episodes", 5, "--workers", 1)
    found, dataset = gofer("inspect", tmp_path), Dataset(tmp_path)
    assert (found["modes"], found["missing"]) == ({"fetch": 4, "pick": 1}, [])
    assert dataset.column("action").shape[1:] == (16, 15)
    head, wrist = (dataset.image(dataset.episodes[4], 3, key).astype(int) for key in (IMAGE, WRIST_IMAGE))
    assert np.abs(head - wrist).mean() > 5
    spottings, situations = (dataset.column(key) for key in ("spottings", "situation"))
    assert spottings[0, 0, 0, 0] == 1
    assert 0.45 < np.hypot(*situations[0, :2]) < spottings[0, 0, 0, 3] + 0.2
    assert (np.linalg.norm(situations[-1, 6:9]) < 0.03, situations[-1, -2], situations[-1, -1] > 0.05) == (
        True,
        1,
        True,
    )
    assert "bowl,mug" in refusal("generate", "--fetch", "piano", "--out", tmp_path)
    assert "--randomise" in refusal("generate", "--fetch", "bowl", "--randomise", "none", "--out", tmp_path)


def test_a_molmospaces_block_is_fetched_with_its_own_grasp_once_it_stands_on_a_table(
    shared, tmp_path, tracker, rng, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # where MuJoCo logs its warning about the scene
    folder = shutil.copytree(shared / "data/molmospaces", tmp_path / "my houses", copy_function=shutil.copyfile)
    (grasp,) = (houses := MolmoSpaces(folder))(rng).things["red_block"].grasps
    assert Rotation.from_quat(grasp[3:], scalar_first=True).apply((1, 0, 0)) == pytest.approx((0, 0, -1))
    with pytest.raises(GoferError, match="no block in these houses stands on a surface"):
        draw_errand(houses, ["block"], False, rng)

    scene = (folder / "scene.xml").read_text().replace("0.4 0 0.025", "0.8 0 0.625")
    (folder / "scene.xml").write_text(scene.replace("</worldbody>", f"{TABLE}</worldbody>"))
    assert None in [demonstrate(draw_errand(houses, ["block"], False, rng), tracker, rng).failure for _ in range(4)]
    (folder / "scene_metadata.json").write_text(json.dumps({"objects": {"red_block": {}}}))
    assert "asset_id" in refusal("generate", "--houses", folder, "--out", tmp_path / "data")
    assert "no MolmoSpaces scene" in refusal("generate", "--houses", tmp_path / "none", "--out", tmp_path / "data")
