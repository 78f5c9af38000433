"""Generate, train, export and run a policy, at a tiny size."""

import dataclasses
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Tokenizer, models, pre_tokenizers

from gofer_runtime.bundle import SHIPPED
from gofer_sdk import checkpoints, trainer
from gofer_sdk.data.columns import CLASSES
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.samples import Samples, Shard
from gofer_sdk.evaluation.live import serving_bundle
from gofer_sdk.policy import presets, training
from gofer_sdk.policy.course import PolicyRecipe
from gofer_sdk.policy.losses import WEIGHTS
from gofer_sdk.policy.starting import Choice, vlk_start
from gofer_sdk.scans.editing import Editor
from support import gofer, refusal, tiny_pi05

TINY = PolicyRecipe(encoder_steps=10, encoder_batch=8, head_steps=12, head_batch=16, window=30)
OPTIONS = ["--workers=1", *(f"--{name.replace('_', '-')}={value}" for name, value in dataclasses.asdict(TINY).items())]
PAIRED = "--image-size", 64, 48, "--no-rehearsal", "--workers", 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    gofer("generate", "--out", folder / "decisions", "--episodes", 3, "--workers", 1)
    gofer("generate", "--out", folder / "paired", "--episodes", 4, "--modes", "turn-around,pick-floor", *PAIRED)
    gofer("train", "policy", folder / "decisions", folder / "paired", "--out", folder / "run", *OPTIONS)
    return folder


def weights(run):
    return safetensors.torch.load_file(run / checkpoints.FILE_NAME)


def test_a_trained_policy_exports_to_a_bundle_that_runs(folder):
    assert gofer("export", folder / "run", "--out", folder / "bundle")["radians"] < 1e-3
    assert b"site-packages" not in (folder / "bundle/network.onnx").read_bytes()
    assert gofer("inspect", folder / "bundle")["role"] == "policy"
    assert gofer("eval", folder / "bundle", "--task", "turn-around", "--episodes", 1, "--validation")["episodes"] == 1
    assert "--overwrite" in refusal("export", folder / "run", "--out", folder / "bundle")
    assert "training run" in refusal("export", folder / "bundle", "--out", folder / "run", "--overwrite")
    assert "lose its weights" in refusal("export", folder / "bundle", "--out", folder / "bundle", "--overwrite")


def test_tensorboard_has_each_of_the_six_losses_for_training_and_held_out_episodes(folder):
    tags = EventAccumulator(str(folder / "run/curves")).Reload().Tags()["scalars"]
    assert {f"Flow head{part}/{name}" for part in ("", ", held out") for name in WEIGHTS} <= set(tags)


def test_training_that_is_stopped_in_each_stage_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    save, datasets = checkpoints.save, [Dataset(folder / name) for name in ("decisions", "paired")]

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_and_die)
        patch.setattr(trainer, "_SAVE_EVERY", 7)
        for step in (7, 10, 17):
            with pytest.raises(KeyboardInterrupt):
                training.train_policy(tmp_path, datasets, TINY, 1)
            assert checkpoints.describe(tmp_path)["step"] == step
    assert "not trained yet" in refusal("export", tmp_path, "--out", tmp_path / "bundle")
    assert "other settings" in refusal("train", "policy", folder / "paired", "--out", tmp_path)
    training.train_policy(tmp_path, datasets, TINY, 1)
    torch.testing.assert_close(weights(tmp_path), weights(folder / "run"), rtol=0, atol=0)


def test_a_sample_is_a_rows_own_chunk_and_the_last_image_before_it(folder):
    dataset = Dataset(folder / "paired")
    samples, episode = Samples([dataset], dataset.tasks, CLASSES, (64, 48)), dataset.episodes[1]
    rows, window = (
        slice(episode["dataset_from_index"], episode["dataset_to_index"]),
        samples.load([Shard(dataset, [episode])]),
    )
    batch, actions = window.batch(torch.tensor([47, episode["length"] - 2])), dataset.column("action")[rows]
    assert np.array_equal(batch["chunks"], [actions[47:77], actions[[-2, *[-1] * 29]]])
    assert np.array_equal(batch["images"][0, 0], dataset.image(episode, 40))
    assert np.array_equal(batch["sightings"][0], dataset.column("sightings")[rows][40])
    assert batch["image_age"][0].item() == pytest.approx(7 / 30)


def test_a_stream_holds_a_window_at_a_time_covers_the_data_and_keeps_held_out_episodes_out(folder, monkeypatch):
    dataset, loads = Dataset(folder / "paired"), []
    samples = Samples([dataset], dataset.tasks, CLASSES, (64, 48))
    load = samples.load
    monkeypatch.setattr(samples, "load", lambda shards, epoch: loads.append(shards) or load(shards, epoch))
    list(itertools.islice(samples.batches((0,), 8, 30, 0), 30))
    assert {episode["episode_index"] for shards in loads for shard in shards for episode in shard.episodes} == {1, 2, 3}
    assert max(map(len, loads)) < 3
    assert [episode["episode_index"] for shard in samples.held_out for episode in shard.episodes] == [0]


def test_the_weights_that_are_kept_are_an_average_with_less_jitter_than_the_last_step(tmp_path, monkeypatch):
    model, seen = torch.nn.Linear(2000, 1, bias=False), []

    def loss(_):
        seen.append(model.weight.std().item())
        return {"noisy": (model.weight - torch.randn(2000)).square().mean()}

    def save_and_die(*arguments, save=checkpoints.save):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_die)
    with pytest.raises(KeyboardInterrupt), trainer.training(tmp_path, model, {"recipe": {"seed": 0}}, 5000, 1) as run:
        run.stage("A", model, 5000, 0.5, lambda _: itertools.repeat({}), loss)
    assert weights(tmp_path)["training/model.weight"].std().item() == pytest.approx(seen[-1], rel=0.2)
    assert weights(tmp_path)["model/weight"].std() < seen[-1] / 2


@pytest.mark.isolated
def test_two_processes_under_torchrun_share_their_gradients(folder, tmp_path):
    (tmp_path / "script.py").write_text(
        "import itertools, pathlib, sys, torch\n"
        "from gofer_sdk.trainer import training\n"
        "model = torch.nn.Linear(1, 1, bias=False)\n"
        "with training(pathlib.Path(sys.argv[1]), model, {'recipe': {'seed': 0}}, 400, 1) as run:\n"
        "    run.stage('A', model, 400, 0.1, lambda _: itertools.repeat({}),\n"
        "              lambda _: {'a': (model.weight - 2 * run.rank).square().sum()})\n"
    )
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=29511",
    ]
    subprocess.run([*torchrun, tmp_path / "script.py", tmp_path / "mean"], check=True)
    assert weights(tmp_path / "mean")["model/weight"].item() == pytest.approx(
        1, abs=0.05
    )  # alone, each would find 0 or 2
    subprocess.run(
        [*torchrun, "-m", "gofer_runtime", "train", "policy", folder / "paired", "--out", tmp_path / "run", *OPTIONS],
        check=True,
    )
    described = checkpoints.describe(tmp_path / "run")
    assert (described["recipe"]["processes"], described["unfinished"]) == (2, False)


def test_the_shipped_policy_is_fine_tuned_on_a_room_with_new_names(scene, tmp_path):
    room = shutil.copytree(scene.folder, tmp_path / "room")
    Editor(room).edit(
        lambda fields: next(box for box in fields["boxes"] if box["name"] == "chair").update(name="Old Sofa")
    )
    gofer("generate", "--scene", room, "--out", tmp_path / "data", "--episodes", 3, "--modes", "walk-to", *PAIRED)
    gofer(
        "train",
        "policy",
        tmp_path / "data",
        "--from",
        "carry",
        "--out",
        tmp_path / "run",
        *OPTIONS,
        "--encoder-steps=0",
        "--head-steps=1",
    )
    (child, described, _), (parent, _, examples) = map(presets.load, (tmp_path / "run", SHIPPED / "carry"))
    assert (child.classes[-1], "walk to the old sofa" in described["instructions"]) == ("old sofa", True)
    assert "put down the box on the table" in child.instructions.known
    inputs = presets.with_noise(parent, examples)
    seen = (
        network.encoder(inputs["images"][:, 0], inputs["state"], inputs["image_age"]) for network in (child, parent)
    )
    torch.testing.assert_close(next(seen)[:, : len(parent.classes), :4], next(seen)[..., :4], atol=1e-3, rtol=0)
    torch.testing.assert_close(child.head.clean.weight, parent.head.clean.weight, atol=1e-3, rtol=0)


def test_a_policy_from_the_first_release_passes_on_its_encoder(tmp_path):
    sizes = {"classes": list(CLASSES), "components": 96, "handles": False}
    parent = presets.build(description := presets.describe("compact", ["turn around"], sizes))
    checkpoints.save(tmp_path, parent, None, description, {})
    child, _, fitted = vlk_start(Choice(start=str(tmp_path)), ["pick up the box"], CLASSES)
    assert (child.instructions.known, fitted) == (["pick up the box"], False)
    torch.testing.assert_close(child.encoder.heat.weight, parent.encoder.heat.weight)


def test_pi05_is_loaded_adapted_trained_end_to_end_exported_and_served(folder, tmp_path):
    source = tiny_pi05(max_action_dim=32)
    source.save_pretrained(tmp_path / "pi05")
    words = ["<pad>", "<unk>", "Task", "turn", "around", "pick", "up", "the", "box"]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / "pi05")
    command = "train", "policy", folder / "paired", "--preset", "paper", "--out", tmp_path / "run", *OPTIONS
    assert "pass --from" in refusal(*command)
    gofer(*command, "--from", tmp_path / "pi05")
    network, described, examples = presets.load(tmp_path / "run")
    assert described["sizes"]["tokens"][0][:4] == [2, 1, 3, 4]
    for ours, theirs in (
        (network.vision.embeddings.patch_embedding, source.model.vlm.vision_tower.embeddings.patch_embedding),
        (network.language[0].down, source.model.vlm.language_model.layers[0].mlp.down_proj),
        (network.expert[1].down, source.model.dit.layers[1].mlp.down_proj),
    ):
        assert 0 < (ours.weight - theirs.weight).abs().max() < 1e-3
    gofer("export", tmp_path / "run", "--out", tmp_path / "bundle", "--flow-steps", 2)
    with serving_bundle(str(tmp_path / "bundle")) as (url, _):
        request = {
            "observation/image": examples["images"][0, 0].numpy(),
            "observation/state": examples["state"][0].numpy(),
        }
        reply = WebsocketClientPolicy(url()).infer(request | {"prompt": "pick up the box"})
    assert reply["actions"].shape == (30, 70)
