"""A fine-tuned policy retains its parent's other tasks, and records its data's camera."""

import pytest
import torch

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_runtime.bundle import SHIPPED
from gofer_sdk import checkpoints
from gofer_sdk.data.columns import CLASSES
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.world import parse_camera
from gofer_sdk.experts.lessons import TAUGHT
from gofer_sdk.policy import presets, replay, training, vlk_stages
from gofer_sdk.policy.compact import CompactPolicy
from gofer_sdk.policy.course import PolicyRecipe
from gofer_sdk.policy.starting import Choice, vlk_start
from gofer_sdk.tasks.modes import instructions
from support import gofer, refusal

TURNS = ("generate", "--demonstrate", "turn-around", "--episodes", 2, "--workers", 1)


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    directory = tmp_path_factory.mktemp("turns")
    gofer(*TURNS, "--out", directory)
    return Dataset(directory)


def test_fine_tuning_on_turns_also_trains_on_each_of_the_parents_other_tasks(turns, tmp_path, monkeypatch):
    trained_instructions = set()
    compute_loss = vlk_stages._head_loss

    def record_loss(network, objective, named, batch):
        if torch.is_grad_enabled():
            trained_instructions.update(network.instructions.known[index] for index in batch["instruction"])
        return compute_loss(network, objective, named, batch)

    monkeypatch.setattr(vlk_stages, "_head_loss", record_loss)
    monkeypatch.setattr(replay, "_STEPS_PER_EPISODE", 2)
    training.train_policy(tmp_path, [turns], PolicyRecipe(encoder_steps=0, head_steps=2), 1, Choice(start="carry"))
    for mode in TAUGHT:
        assert trained_instructions.intersection(instructions([mode], None))
    assert checkpoints.describe(tmp_path)["instructions"] == checkpoints.describe(SHIPPED / "carry")["instructions"]


def test_only_replayed_instructions_get_the_parents_own_chunks_as_targets():
    parent, _, examples = presets.load(SHIPPED / "carry")
    known = ["walk to the piano", "turn around"]
    batch = {name: examples[name][:2] for name in ("state", "image_age", "progress")}
    batch |= {"instruction": torch.arange(2), "image": torch.arange(2), "done": torch.zeros(2, 1)}
    batch["chunks"] = torch.zeros(2, 30, 70)
    inputs = presets.with_noise(parent, {name: values[1:2] for name, values in examples.items()})
    with torch.no_grad():
        vlk_stages.Teacher(parent, ["turn around"]).relabel_batch(batch, examples["images"], known)
        expected, _ = parent(**inputs | {"instruction": torch.tensor([parent.instructions.known.index("turn around")])})
    assert not batch["chunks"][0].any()
    assert (batch["chunks"][1] - expected[0]).abs().mean() < 0.03  # two samples of one policy differ by about 0.01


def test_the_fetch_policy_replays_the_kinds_that_the_data_lacks():
    parent, _, _ = presets.load(SHIPPED / "fetch")
    taught = [text for text in parent.instructions.known if text.endswith(("bowl", "mug"))]
    plan = replay.plan_replay(parent, taught, HEAD_CAMERA)
    ((recipe, _),) = plan.recipes
    assert set(recipe.houses.kinds) == {"can", "bottle", "apple"}
    assert plan.lost == []


def test_an_instruction_that_cannot_be_replayed_is_no_longer_listed(turns, tmp_path):
    known = ["walk to the chair", "walk to the piano", "turn left"]
    sizes = {"classes": [*CLASSES, "piano"], "components": 128, "handles": True}
    parent = CompactPolicy(known, **sizes)
    checkpoints.save(tmp_path, parent, None, presets.describe("compact", known, sizes), {})
    plan = replay.plan_replay(parent, turns.tasks, HEAD_CAMERA)
    assert plan.replayed == ["walk to the chair", "turn left"]
    child, description, _ = vlk_start(Choice(start=str(tmp_path)), turns.tasks, CLASSES, plan.lost)
    assert description["instructions"] == ["walk to the chair", "turn left", *turns.tasks]
    child_word, parent_word = (each.head.words(each.tokens[0]) for each in (child, parent))
    torch.testing.assert_close(child_word[:4], parent_word[:4])


def test_a_checkpoint_records_its_datas_camera_and_cameras_are_not_mixed(turns, tmp_path):
    gofer(*TURNS, "--camera", "d435i", "--out", tmp_path / "data")
    options = ("--from", "carry", "--encoder-steps", 0, "--head-steps", 1, "--workers", 1, "--out", tmp_path / "run")
    assert "different cameras" in refusal("train", "policy", tmp_path / "data", turns.root, *options)
    gofer("train", "policy", tmp_path / "data", *options)
    assert parse_camera(checkpoints.describe(tmp_path / "run")["camera"]) == STOCK_CAMERA
