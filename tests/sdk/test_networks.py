"""The papers' networks, against transformers' own and against themselves as they are trained."""

import contextlib

import pytest
import torch
import torch.utils._device
import transformers

from gofer_sdk.policy import presets
from gofer_sdk.policy.flow import Sampler, sample, schedule
from support import tiny_pi05


def tiny_with_inputs(name):
    network, _, examples = presets.untrained(name, **presets.TINY_SIZES[name])
    return network.requires_grad_(False), presets.with_noise(network, examples)


def millions(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters()) / 1e6


def test_the_paper_presets_have_the_published_sizes():
    with torch.device("meta"):
        fetchman, pi05 = (
            presets.build(presets.describe(name, ["go"], presets.PAPER_SIZES[name])) for name in presets.PAPER_SIZES
        )
        published = transformers.PI05ForConditionalGeneration(transformers.PI05Config())
    assert millions(fetchman.encoder) == pytest.approx(85.7, abs=0.1)  # DINOv3's model card
    assert not any(parameter.requires_grad for parameter in fetchman.encoder.parameters())
    assert millions(pi05) == pytest.approx(millions(published), abs=0.5)


@pytest.mark.parametrize("name", ["compact", "fetchman", "pi05"])
def test_a_network_makes_no_tensor_on_another_device(name, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # which "meta" lacks
    torch.utils._device._device_constructors.cache_clear()  # it may list functions that transformers had patched
    with torch.device("meta"):
        network = presets.build(presets.describe(name, ["go"], presets.TINY_SIZES.get(name, {})))
        images = torch.zeros(2, len(network.cameras), *network.image_size[::-1], 3)
        rest = [torch.zeros(2, *shape) for shape in ([network.space.state_values], [1], [3], network.noise_shape)]
        instruction = torch.zeros(2, dtype=torch.long)
    actions, done = Sampler(network)(images, instruction, *rest)
    assert (actions.shape, done.shape) == ((2, network.space.horizon, network.space.values), (2, 1))


@pytest.mark.parametrize("name", ["fetchman", "pi05"])
def test_the_sampler_gives_the_trained_networks_answer_and_does_each_thing_once(name, monkeypatch):
    network, inputs = tiny_with_inputs(name)
    expected, sampler, calls = network(**inputs), Sampler(network), []
    for stage in ("read", "observe", "remember", "modulation", "denoise"):
        real = getattr(network, stage)
        monkeypatch.setattr(network, stage, lambda *a, stage=stage, real=real: calls.append(stage) or real(*a))
    torch.testing.assert_close(sampler(**inputs), expected)
    assert calls == ["observe", "remember", *["denoise"] * 10]


def test_pi05_computes_what_transformers_does():
    network, inputs = tiny_with_inputs("pi05")
    theirs, image_token, state_token = tiny_pi05(max_action_dim=71), 64, 63
    network.take_weights(theirs)

    padded = [network.instructions.index(text) for text in ("turn around", "walk to the box")]
    for row, instruction in enumerate(padded):
        case = {name: values[[row]] for name, values in inputs.items()} | {"instruction": torch.tensor([instruction])}
        state = network.state(network.normaliser(case["state"], case["image_age"], case["progress"]))
        theirs.model.get_input_embeddings().weight[state_token] = state[0, 0] / 48**0.5
        ids = torch.tensor([[*[image_token] * 4, state_token, *network.tokens[instruction]]])
        prefix = {
            "input_ids": ids,
            "attention_mask": ids.ne(0).long(),
            "pixel_values": (case["images"] / 127.5 - 1).permute(0, 1, 4, 2, 3),
            "pixel_attention_mask": torch.ones(1, 1, dtype=torch.bool),
        }
        x = sample(
            lambda x, step, p=prefix: theirs(**p, noise=x, timestep=schedule(10)[step]).logits, case["noise"], 10
        )
        torch.testing.assert_close(Sampler(network)(**case), network.normaliser.decode(x), atol=2e-5, rtol=0)
