"""What a released Gofer stored must open in every later one. A new version gets new samples, and these stay."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gofer_bridge.errors import GoferError
from gofer_runtime.commands.options import open_controller
from gofer_runtime.control.tracker import Tracker
from gofer_runtime.logs import format as logs
from gofer_sdk import checkpoints
from gofer_sdk.api import load_policy
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.samples import Samples, classes_of
from gofer_sdk.policy import presets
from gofer_sdk.scans.scene import Scene
from support import gofer, refusal

SAMPLES = Path(__file__).with_name("version_1")


def test_a_policy_bundle_is_served():
    policy, image = load_policy(SAMPLES / "policy"), np.zeros((16, 32, 3), np.uint8)
    request = dict.fromkeys(policy.manifest.cameras, image) | {"observation/state": np.zeros(12)}
    assert policy.infer(request | {"prompt": policy.manifest.instructions[0]})["actions"].shape == (16, 15)


def test_a_controller_bundle_is_wired():
    assert Tracker(open_controller(str(SAMPLES / "controller"), None)).observation.size == 3


@pytest.mark.parametrize("name", ["checkpoint", "policy"])
def test_a_checkpoint_gives_the_answer_that_it_gave(name):
    network, golden = presets.load(SAMPLES / name)[0], np.load(SAMPLES / "policy/golden.npz")
    inputs = {key: torch.from_numpy(values) for key, values in golden.items() if key not in ("actions", "done")}
    assert network(**inputs)[0].detach().numpy() == pytest.approx(golden["actions"], abs=1e-4)


def test_a_checkpoint_keeps_its_optimiser():
    network = presets.load(SAMPLES / "checkpoint")[0]
    checkpoints.load(SAMPLES / "checkpoint", network, optimiser := torch.optim.Adam(network.head_parts().parameters()))
    assert {int(state["step"]) for state in optimiser.state.values()} == {1}


@pytest.mark.parametrize(
    ("name", "frames", "chunk"), [("demonstrations", 11, (30, 70)), ("paired", 132, (30, 70)), ("fetches", 8, (16, 15))]
)
def test_a_dataset_opens_whole_and_gives_samples(name, frames, chunk, monkeypatch):
    monkeypatch.setattr("gofer_sdk.data.samples.is_held_out", lambda index: False)
    dataset = Dataset(SAMPLES / name)
    assert len(list(dataset.images())) == len(dataset.column("action")) == frames
    assert gofer("inspect", SAMPLES / name)["lacks_for_gofer"] == []
    samples = Samples([dataset], dataset.tasks, classes_of(dataset), (32, 32))
    assert samples.load(samples.training).batch(torch.tensor([0]))["chunks"].shape == (1, *chunk)


def test_a_scene_stands_where_it_stood():
    scene = Scene(SAMPLES / "scene")
    assert scene.splats.means[1] == pytest.approx([0.6, 0.8, 2.0])
    assert (scene.summary()["walkable_m2"], scene.room().find("café table").design.height) == (16, 0.7)


def test_a_log_that_was_cut_off_replays():
    assert {"/state", "/tick", "/replan", "/chosen_frame"} <= gofer("inspect", SAMPLES / "log.mcap")["topics"].keys()
    assert gofer("replay", SAMPLES / "log.mcap")["ticks"] > 30


@pytest.mark.parametrize(
    "file", ["policy/manifest.json", "paired/meta/gofer.json", "scene/scene.json", "scene/annotation.json"]
)
def test_a_newer_version_is_refused_by_name(file, tmp_path):
    folder = shutil.copytree(SAMPLES / (name := file.partition("/")[0]), tmp_path / name)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_bytes()) | {"format_version": 7}))
    assert "has format version 7: upgrade" in refusal("inspect", folder)


def test_so_is_a_newer_checkpoint_or_log(tmp_path):
    checkpoints.write(tmp_path, {}, {"format_version": 7})
    with pytest.raises(GoferError, match="has format version 7: upgrade"):
        presets.load(tmp_path)
    with (tmp_path / "log.mcap").open("wb") as file:
        logs.LogWriter(file, {"format_version": 7}, 0).finish()
    assert "has format version 7: upgrade" in refusal("inspect", tmp_path / "log.mcap")


@pytest.mark.parametrize("name", ["policy", "checkpoint", "paired", "scene"])
def test_no_command_overwrites_what_is_stored(name, tmp_path):
    out = shutil.copytree(SAMPLES / name, tmp_path / 'it\'s "mine" é')
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    for command in (
        ("generate", "--demonstrate", "turn-around", "--episodes", 2),
        ("export", "carry"),
        ("scene", "import", SAMPLES / "scene/splats.ply"),
        *[("train", "grpo", "carry", "--task", "walk-to", "--workers", 1)] * (name in ("policy", "checkpoint")),
    ):
        assert "--out" in refusal(*command, "--out", out)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before
