"""Cloning FetchMan's expert, at a tiny size."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models

from gofer_runtime.bundle import SHIPPED
from gofer_sdk.data.columns import IMAGE, WRIST_IMAGE
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.samples import Samples
from gofer_sdk.policy import fetchman_stages, presets
from support import gofer, refusal

TINY = "--workers=1", "--encoder-steps=3", "--encoder-batch=4", "--head-steps=3", "--head-batch=8"
SMALL_VIT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("fetches")
    gofer("generate", "--fetch", "mug,bowl", "--episodes", 2, "--image-size", 96, 56, "--workers", 1, "--out", data)
    return data


def test_a_sample_has_both_cameras_and_its_labels_in_the_policys_order(data):
    dataset = Dataset(data)
    samples, episode = Samples([dataset], dataset.tasks, ["bowl", "can", "mug"], (96, 56)), dataset.episodes[1]
    batch, row = samples.load(samples.training).batch(torch.tensor([4])), episode["dataset_from_index"] + 4
    assert np.array_equal(batch["images"][0], [dataset.image(episode, 4, key) for key in (IMAGE, WRIST_IMAGE)])
    assert np.array_equal(batch["chunks"][0], dataset.column("action")[row])
    assert np.array_equal(batch["spottings"][0, :, [2, 0]], dataset.column("spottings")[row])
    assert batch["labelled"].tolist() == [[1, 0, 1]]


@pytest.mark.parametrize("absolute", [False, True])
def test_eleven_values_are_changes_from_the_state_unless_it_is_absolute(absolute):
    network, _, examples = presets.untrained("fetchman", **presets.TINY_SIZES["fetchman"], absolute=absolute)
    torch.nn.init.zeros_(network.clean.weight)
    inputs, shift = presets.with_noise(network, examples), torch.linspace(0.1, 1.2, 12)
    change = network(**inputs | {"state": inputs["state"] + shift})[0] - network(**inputs)[0]
    expected = torch.tensor([0, 0, 0, *shift[:11], 0]) * (not absolute)
    torch.testing.assert_close(change, expected.expand_as(change))


def test_the_compact_policy_trains_exports_and_is_scored(data, tmp_path):
    gofer("train", "policy", data, "--out", tmp_path / "run", *TINY)
    assert gofer("export", tmp_path / "run", "--out", tmp_path / "bundle", "--flow-steps", 1)["radians"] < 1e-3
    command = "eval", tmp_path / "bundle", "--task", "pick", "--episodes", 1, "--validation"
    assert gofer(*command, "--fetch", "mug", "--report", tmp_path / "report.html")["successes"] == 0
    assert "<video" in (tmp_path / "report.html").read_text()
    assert "does not know 'fetch the can'" in refusal(*command, "--fetch", "can")


def test_the_shipped_policy_is_fine_tuned(data, tmp_path):
    gofer("train", "policy", data, "--from", "fetch", "--out", tmp_path, *TINY)
    child, parent = (presets.load(folder)[0] for folder in (tmp_path, SHIPPED / "fetch"))
    assert 0 < (child.clean.weight - parent.clean.weight).abs().max() < 1e-3
    assert "leave out --from" in refusal("train", "policy", data, "--from", "carry", "--out", tmp_path / "other")


@pytest.mark.parametrize(("kind", "keeps_tokens"), [("dinov3_vit", True), ("siglip", False)])
def test_a_pretrained_encoder_is_loaded_stays_frozen_and_grounds_the_name_if_it_can_read(
    data, tmp_path, monkeypatch, kind, keeps_tokens
):
    sizes = {"vision_config": SMALL_VIT, "text_config": SMALL_VIT} if kind == "siglip" else SMALL_VIT
    source = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    source.save_pretrained(tmp_path / "encoder")
    words = Tokenizer(models.WordLevel({"<pad>": 0, "mug": 1, "bowl": 2}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", model_max_length=8)
    tokenizer.save_pretrained(tmp_path / "encoder")
    monkeypatch.setattr(fetchman_stages, "_MOST_KEPT", 2**30 * keeps_tokens)
    monkeypatch.setitem(presets.PAPER_SIZES, "fetchman", presets.PAPER_SIZES["fetchman"] | {"layers": 1})
    command = "train", "policy", data, "--preset", "paper", "--out", tmp_path / "run", *TINY
    assert "cannot load the encoder" in refusal(*command, "--encoder", tmp_path)
    assert np.isfinite(gofer(*command, "--encoder", tmp_path / "encoder")["chunk"])
    network = presets.load(tmp_path / "run")[0]
    theirs = getattr(source, "vision_model", source).state_dict()
    torch.testing.assert_close(network.encoder.tower.state_dict(), theirs, rtol=0, atol=0)
    assert (network.image_size, network.encoder.tokens) == ((96, 64), 24)
    texts = network.read(network.tokens[[network.instructions.index(f"get the {name}") for name in ("mug", "bowl")]])
    seen, sensed = torch.randn(1, 48, 32).expand(2, -1, -1), (torch.zeros(2, size) for size in (12, 1, 3))
    for_mug, for_bowl = network.understand(texts, seen, *sensed)[0][:, :48]
    assert torch.allclose(for_mug, for_bowl, atol=1e-4) == (kind != "siglip")  # which has a text tower


def test_the_real_siglip_grounds_each_name_in_its_own_text_vector(data, tmp_path):
    name = "google/siglip-base-patch16-224"
    try:
        source, tokenizer = (
            transformers.AutoModel.from_pretrained(name),
            transformers.AutoTokenizer.from_pretrained(name),
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    assert np.isfinite(gofer("train", "policy", data, "--encoder", name, "--out", tmp_path, *TINY)["chunk"])
    network = presets.load(tmp_path)[0]
    theirs = source.text_model(**tokenizer(network.classes, padding="max_length", return_tensors="pt")).pooler_output
    assert torch.cosine_similarity(network.grounding.names, theirs).min() > 0.999
