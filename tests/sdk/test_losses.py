"""VLK's losses, each against a value worked out by hand or with the robot's own kinematics."""

import math

import numpy as np
import pytest
import torch

from gofer_bridge.robot.kinematics import link_poses
from gofer_runtime.control.reference import SOLES
from gofer_runtime.planning.kinematic import COSINES, SINES
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk.policy import presets
from gofer_sdk.policy.compact import ChunkCodec
from gofer_sdk.policy.layers import Normaliser
from gofer_sdk.policy.losses import Objective
from support import chunk_of, walk

STILL, WALKING = (walk(command, 31, 1 / 30) for command in ((0, 0, 0), (0.5, 0.1, 0.6)))
STAND, WALK = (torch.tensor(chunk_of(frames), dtype=torch.float32)[None] for frames in (STILL, WALKING))
SURE = torch.full((1, 30, 2), 30.0)


def terms(predicted, true=STAND, logits=SURE):
    return {name: term.item() for name, term in Objective().terms(predicted, true, logits).items()}


def test_a_perfect_stand_costs_nothing():
    assert terms(STAND) == pytest.approx(dict.fromkeys(terms(STAND), 0), abs=1e-6)


def test_foot_contact_is_a_focal_loss_on_where_the_true_soles_are():
    planted = (WALKING[1:, [SOLES + 2, SOLES + 9]] < 0.005).mean()
    assert 0.5 < planted < 0.8
    expected = -planted * 0.2**2 * math.log(0.8) - (1 - planted) * 0.8**2 * math.log(0.2)
    assert terms(WALK, WALK, 0 * SURE + math.log(4))["foot contact"] == pytest.approx(expected, rel=1e-4)


def test_the_root_loss_accumulates_steps_along_the_turning_heading():
    drifting = STAND.clone()
    drifting[..., 0] += 0.01
    assert terms(drifting)["accumulated root"] == pytest.approx(
        sum((0.01 * k) ** 2 for k in range(1, 31)) / 30, rel=1e-3
    )
    expected = ((WALKING[1:, :3] - STILL[1:, :3]) ** 2).sum(axis=1).mean()
    assert terms(WALK)["accumulated root"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "link", "joint"), [("ankles", "left_ankle_roll", 3), ("wrists", "right_wrist_yaw", 25)]
)
def test_the_kinematic_losses_measure_one_pair_of_ends_each(name, link, joint):
    bent, qpos = STAND.clone(), STILL[1, :36].copy()
    qpos[7 + joint] += 0.5
    bent[..., SINES + joint], bent[..., COSINES + joint] = math.sin(qpos[7 + joint]), math.cos(qpos[7 + joint])
    moved = np.subtract(link_poses(qpos)[link][0], link_poses(STILL[1, :36])[link][0])
    found = terms(bent)
    assert found[name] == pytest.approx(moved @ moved / 2, rel=1e-2)
    assert found["ankles"] + found["wrists"] == pytest.approx(found[name], abs=1e-7)


def test_skating_is_the_squared_speed_of_a_foot_that_is_said_to_be_down():
    gliding, only_left = STAND.clone(), SURE * torch.tensor([1, -1])
    gliding[..., 1] += 0.01
    assert terms(gliding)["foot skate"] == pytest.approx(0.3**2, rel=1e-2)
    assert terms(gliding, logits=only_left)["foot skate"] == pytest.approx(0.3**2 / 2, rel=1e-2)
    planted = torch.tensor(WALKING[None, :, [SOLES + 2, SOLES + 9]] < 1e-4)
    assert terms(WALK, WALK, torch.where(planted[:, 1:] & planted[:, :-1], 30.0, -30.0))["foot skate"] < 1e-4


@pytest.mark.parametrize("name", ["compact", "pi05"])
def test_the_total_has_the_papers_weights_and_its_first_term_is_the_error_of_the_clean_chunk(name, monkeypatch):
    network, objective = presets.build(presets.describe(name, ["go"], presets.TINY_SIZES.get(name, {}))), Objective()
    chunks, done = torch.cat([STAND, WALK, (STAND + WALK) / 2]), torch.zeros(3, 1)
    network.fit(chunks[:, 0], chunks)
    monkeypatch.setattr(network, "predict", lambda *_: network.encode_chunk(chunks.flip(0), done))
    found = objective(network, (None, done), chunks, done)
    deviation, columns = (network.codec.deviation, 70) if name == "compact" else (network.normaliser.deviation, 71)
    expected = objective.terms(chunks.flip(0), chunks, objective.feet(4 * chunks.flip(0)))
    expected["trajectory"] = ((chunks.flip(0) - chunks) / deviation).square().sum() / (3 * 30 * columns)
    weights = {
        "trajectory": 1,
        "foot contact": 0.5,
        "accumulated root": 0.2,
        "ankles": 1,
        "wrists": 1,
        "foot skate": 0.05,
    }
    assert {key: (found[key] / expected[key]).item() for key in found} == pytest.approx(weights, rel=0.02)


def test_fault_24_a_column_that_is_constant_in_the_data_stays_small_when_it_is_a_little_off():
    chunks, codec, normaliser = STAND.repeat(40, 1, 1), ChunkCodec(8), Normaliser(KINEMATIC)
    chunks[..., 20] += torch.linspace(0, 1, 40)[:, None]
    codec.fit(chunks)
    normaliser.fit(chunks[:, 0], chunks)
    state = chunks[20:21, 0] + 0.01
    for normalised in (codec.normalise(state), normaliser(state, torch.zeros(1, 1), torch.zeros(1, 3))[0]):
        assert normalised[0, 3:].abs().max() < 0.3
        assert normalised[0, :3].abs().max() < 4  # 0.01 m in a frame is 0.3 m/s, which is no small error
