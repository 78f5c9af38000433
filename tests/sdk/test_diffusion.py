import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import snapshot_download
from scipy.spatial.transform import Rotation

from gofer_bridge.robot.kinematics import link_poses
from gofer_runtime.control.reference import FRAME, PALMS, SOLES, complete
from gofer_sdk import checkpoints
from gofer_sdk.data.filters import penetration, rehearsal, twin_for
from gofer_sdk.motion.cleanup import clean_up
from gofer_sdk.motion.diffusion.model import SIZES, posterior_sample
from gofer_sdk.motion.diffusion.recordings import explain
from gofer_sdk.motion.diffusion.representation import Conditions, Layout
from gofer_sdk.motion.diffusion.text import embed
from gofer_sdk.motion.files import load_motion
from gofer_sdk.motion.planner import follow_plan
from gofer_sdk.motion.sources import open_source
from gofer_sdk.tasks.modes import Mode, instructions
from gofer_sdk.tasks.plans import room_and_plan
from gofer_sdk.torch_kinematics import BODIES, Kinematics
from support import gofer, refusal

TINY = "--clips=12", "--navigation-steps=3", "--interaction-steps=3", "--batch=2", "--workers=1"


@pytest.fixture(scope="module")
def minilm():
    try:
        name = "sentence-transformers/all-MiniLM-L6-v2"
        return snapshot_download(name, allow_patterns=["config.json", "model.safetensors", "tokenizer*"])
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def test_torch_kinematics_equal_the_robots_and_have_the_right_gradient(rng):
    frame, turn = np.zeros(FRAME), Rotation.random(rng=rng)
    frame[:36] = *rng.normal(size=3), *turn.as_quat(scalar_first=True), *rng.uniform(-1, 1, 29)
    complete(frame)
    expected = [
        *(np.hstack(pose) for pose in link_poses(frame[:36]).values()),
        *frame[SOLES : PALMS + 14].reshape(4, 7),
    ]
    kinematics, root = Kinematics().double(), (torch.tensor(frame[:3]), torch.tensor(turn.as_matrix()))
    positions, rotations = kinematics(*root, angles := torch.tensor(frame[7:36], requires_grad=True))
    assert len(expected) == len(BODIES)
    assert positions.detach().numpy() == pytest.approx(np.array(expected)[:, :3], abs=1e-5)
    assert rotations.detach().numpy() == pytest.approx(
        Rotation.from_quat(np.array(expected)[:, 3:], scalar_first=True).as_matrix(), abs=1e-5
    )
    assert torch.autograd.gradcheck(lambda angles: kinematics(*root, angles)[0][-4:], angles)


@pytest.mark.parametrize("size", SIZES.values())
def test_a_motion_survives_encoding(rng, size):
    _, plan = room_and_plan(Mode.PICK_SURFACE, rng)
    layout, conditions, made = Layout(size.bodies, with_box=True), Conditions.of(plan), follow_plan(plan)
    again = layout.decode(layout.encode(made, conditions), conditions, plan.contact)
    assert again.frames[:, PALMS : PALMS + 3] == pytest.approx(made.frames[:, PALMS : PALMS + 3], abs=1e-4)
    assert again.box[:, :3] == pytest.approx(made.box[:, :3], abs=1e-4)
    assert (again.planted == made.planted).all()


def test_a_reverse_step_keeps_the_forward_processs_marginal():
    noise, clean = torch.randn(2, 200_000, generator=torch.Generator().manual_seed(0)), torch.tensor(2.0)
    lower = posterior_sample(
        clean, 0.3**0.5 * clean + 0.7**0.5 * noise[0], torch.tensor(0.3), torch.tensor(0.8), noise[1]
    )
    assert (lower.mean().item(), lower.var().item()) == pytest.approx((2 * 0.8**0.5, 0.2), abs=0.005)


def test_the_shipped_models_follow_unseen_plans_in_physics(tracker, rng):
    source, faults = open_source("diffusion", instructions(list(Mode), None))[0], []
    for mode in Mode:
        room, plan = room_and_plan(mode, rng)
        trajectory = clean_up(plan, raw := source(plan, rng))
        twin = twin_for(room, plan, trajectory, rng)
        faults.append(penetration(twin, trajectory) or rehearsal(twin, trajectory, tracker))
        assert (raw.planted == (raw.frames[:, [SOLES + 2, SOLES + 9]] < 0.008)).mean() > 0.8
        assert plan.load is None or np.abs(raw.box[:, :3] - plan.load.poses[:, :3]).mean() < 0.02
    assert faults.count(None) >= 10, faults


def test_it_is_told_only_the_waypoints_and_the_grip_and_heeds_both(rng):
    _, plan = room_and_plan(Mode.PICK_FLOOR, rng)
    source = open_source("diffusion", [plan.instruction])[0]

    def last_palms(**changes):
        frame = source(dataclasses.replace(plan, **changes), np.random.default_rng(0)).frames[-1]
        return frame[PALMS : PALMS + 3], frame[PALMS + 7 : PALMS + 10]

    path, hands = plan.path.copy(), plan.hands.copy()
    path[1:15], hands[1:] = 9, 0
    assert np.array_equal(last_palms(path=path, hands=hands), last_palms())
    gaps = []
    for half in (0.13, 0.17):
        grip = plan.load.grip.copy()
        grip[:, 1] = half + 0.015, -half - 0.015
        box = dataclasses.replace(
            plan.load.box, half_size=(plan.load.box.half_size[0], half, plan.load.box.half_size[2])
        )
        gaps.append(np.linalg.norm(np.subtract(*last_palms(load=dataclasses.replace(plan.load, grip=grip, box=box)))))
    assert gaps == pytest.approx([0.29, 0.37], abs=0.025)


def test_a_recording_with_a_box_gives_its_contacts_and_its_grip(shared):
    for path in (shared / "data/motions/test").glob("*box*.npz"):
        plan, trajectory = explain(load_motion(path))
        with np.load(path) as arrays:
            if "contact_info" in arrays:  # the file's own labels, at 50 fps
                labels = arrays["contact_info"].squeeze()[np.arange(len(plan.contact)) * 50 // 30, -1]
                assert (plan.contact == labels).mean() > 0.95
        assert np.ptp(trajectory.box[plan.contact, 2]) > 0.1
        assert plan.load.grip[:, 1] == pytest.approx([0.2, -0.2], abs=0.08)


def test_text_encoders_of_both_kinds(minilm, tmp_path):
    from transformers import AutoTokenizer, CLIPConfig, CLIPModel

    texts = ["pick up the box", "lift the box", "turn around"]
    pick, lift, turn = embed(texts, minilm)
    assert pick @ lift > pick @ turn + 0.2
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    CLIPModel(
        CLIPConfig(text_config=small | {"eos_token_id": 102}, vision_config=small, projection_dim=8)
    ).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(minilm, model_max_length=77).save_pretrained(tmp_path)
    assert (vectors := embed(texts, str(tmp_path))).shape == (3, 8)
    assert vectors[0] @ vectors[2] < 0.999


def test_training_on_recordings_resumes_exactly_and_its_export_generates(minilm, shared, tmp_path, monkeypatch):
    (tmp_path / "clips").mkdir()
    for name in ("train/kimodo_walk.csv", "test/sub3_largebox_005_original.npz"):
        (tmp_path / "clips" / name.split("/")[1]).symlink_to(shared.absolute() / "data/motions" / name)
    command, save = (
        ("train", "motion", *TINY, "--text-encoder", minilm, "--motions", tmp_path / "clips"),
        checkpoints.save,
    )
    gofer(*command, "--out", tmp_path / "whole")

    def save_and_die(*arguments):
        save(*arguments)
        raise OSError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_and_die)
        with pytest.raises(AssertionError):
            gofer(*command, "--out", tmp_path / "run")
    assert "not a finished run" in refusal("generate", "--motion", tmp_path / "run", "--out", tmp_path / "data")
    gofer(*command, "--out", tmp_path / "run")
    torch.testing.assert_close(
        *(safetensors.torch.load_file(tmp_path / run / checkpoints.FILE_NAME) for run in ("whole", "run"))
    )
    gofer("export", tmp_path / "run", "--out", tmp_path / "slim")
    _, plan = room_and_plan(Mode.CARRY_TURN, rng := np.random.default_rng(0))
    assert np.isfinite(open_source(str(tmp_path / "slim"), [plan.instruction])[0](plan, rng).frames).all()


def test_the_paper_preset_takes_a_step(tmp_path):
    gofer(
        "train",
        "motion",
        *TINY,
        "--navigation-steps=1",
        "--interaction-steps=1",
        "--preset=paper",
        "--text-encoder=words",
        "--out",
        tmp_path,
    )
    assert checkpoints.describe(tmp_path)["step"] == 2
