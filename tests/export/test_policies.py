import functools

import numpy as np
import onnx_ir as ir
import psutil
import pytest
import torch
import transformers

from gofer_bridge.errors import GoferError
from gofer_export import policies
from gofer_export.policies import export_policy
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.spaces import COMMAND, KINEMATIC
from gofer_runtime.protocol import NETWORK_INPUTS
from gofer_sdk.policy import presets
from gofer_server.backends import Options
from gofer_server.network import load_network
from gofer_server.policy import BundlePolicy
from serving import OBSERVATION
from support import gofer, refusal, walking_chunk


def tiny_fetchman(**sizes):
    network, description, examples = presets.untrained("fetchman", **presets.TINY_SIZES["fetchman"] | sizes)
    return network.requires_grad_(False), description, {name: values[:4] for name, values in examples.items()}


def answers(folder, inputs):
    run = load_network(open_bundle(folder, PolicyManifest), Options(largest_batch=4))[4]
    return run({name: inputs[name].numpy() for name in NETWORK_INPUTS})[0]


def test_errors_are_in_radians_and_metres_and_add_up_along_the_chunk():
    chunk, done = walking_chunk((0, 0, 0))[None], np.zeros((1, 1))
    other, angle = chunk.copy(), np.arctan2(chunk[..., 13], chunk[..., 42]) + 0.05
    other[..., 0] += 0.001
    other[..., 13], other[..., 42] = np.sin(angle), np.cos(angle)
    assert KINEMATIC.deviation([other, done + 0.25], [chunk, done]) == pytest.approx((0.05, 0.03, 0.25))
    still = np.zeros((1, 16, 15))
    assert COMMAND.deviation([still + np.r_[0.1, 0, 0.2, [0] * 12], done], [still, done]) == pytest.approx(
        (0.32, 0.16, 0)
    )


@pytest.mark.parametrize(("name", "shape"), [("pi05", (30, 70)), ("fetchman", (16, 15))])
def test_a_papers_network_exports_and_serves_and_is_labelled_random(tiny, name, shape):
    bundle = tiny(name)
    request = OBSERVATION | {"observation/wrist_image": OBSERVATION["observation/image"]}
    request["observation/state"] = request["observation/state"][: bundle.manifest.space.state_values]
    assert BundlePolicy(bundle).infer(request)["actions"].shape == shape
    assert "RANDOM WEIGHTS" in gofer("inspect", bundle.folder)["description"]
    operators = {node.op_type for node in ir.load(bundle.folder / "network.onnx").graph}
    assert name == "pi05" or not operators & {"Sin", "Cos"}  # time was embedded at export; pi0.5 rotates by position


def test_a_robot_is_never_given_a_policy_with_a_camera_that_it_lacks(carry):
    manifest = carry.manifest.model_copy(update={"cameras": carry.manifest.cameras | {"rear": carry.manifest.camera}})
    with pytest.raises(GoferError, match="can be served, but a robot has only"):
        manifest.robot_cameras()


def test_int8_is_smaller_and_still_turns_the_robot(carry, tmp_path):
    assert 1e-4 < gofer("export", "carry", "--precision", "int8", "--out", tmp_path)["radians"] < 0.06
    assert (tmp_path / "checkpoint.safetensors").stat().st_size < 0.8 * carry.checked(
        "checkpoint.safetensors"
    ).stat().st_size
    (graph,) = tmp_path.glob("*.onnx")
    weights = [each.const_value.numpy() for each in ir.load(graph).graph.initializers.values()]
    assert 2 * 255 * max(np.abs(each.astype(int)).max() for each in weights if each.dtype == np.int8) < 2**15
    assert gofer("eval", tmp_path, "--task", "turn-around", "--episodes", 1, "--validation")["successes"] == 1
    assert "int8" in refusal("export", tmp_path, "--out", tmp_path / "again")


def test_layers_that_overflow_stay_in_fp32_and_without_that_the_export_fails(tmp_path, monkeypatch, capsys):
    network, description, examples = tiny_fetchman(layers=1)
    network.blocks[0].up.weight *= 1e6
    network.blocks[0].down.weight /= 1e6
    assert export_policy(network, description, examples, tmp_path / "kept", "fp16", 1).radians < 0.002
    assert "2 products would overflow" in capsys.readouterr().err
    monkeypatch.setattr("gofer_export.precision._LARGEST_HALF", np.inf)
    with pytest.raises(GoferError, match="off the checkpoint by nan rad"), np.errstate(over="ignore"):
        export_policy(network, description, examples, tmp_path / "broken", "fp16", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_an_export_that_is_slightly_off_fails(carry, tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "Sampler", functools.partial(policies.Sampler, flow_steps=1))
    assert "no bundle was written" in refusal("export", "carry", "--out", tmp_path / "bundle")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-3)])
def test_fault_25_raw_inputs_with_mean_5_and_deviation_a_tenth_give_the_checkpoints_answer(
    tmp_path, precision, tolerance
):
    network, description, examples = tiny_fetchman(layers=1)
    for name, buffer in network.normaliser.named_buffers():
        buffer.fill_(5 if name.endswith("mean") else 0.1)
    export_policy(network, description, examples | {"state": 5 + 0.1 * torch.randn(4, 12)}, tmp_path, precision, 2)
    inputs = presets.with_noise(network, examples | {"state": 5 + 0.1 * torch.randn(4, 12)})
    np.testing.assert_allclose(actions := answers(tmp_path, inputs), network(**inputs)[0], atol=tolerance, rtol=0)
    assert actions[..., :3].mean() == pytest.approx(5, abs=0.1)


def test_with_real_dinov2_weights_the_encoder_and_its_export_match_transformers(tmp_path):
    try:
        real = transformers.AutoModel.from_pretrained("facebook/dinov2-small", use_safetensors=True).requires_grad_(
            False
        )
    except OSError:
        pytest.skip("facebook/dinov2-small cannot be downloaded")
    network, description, examples = tiny_fetchman(encoder=real.config.to_dict(), image_size=(112, 56), layers=1)
    network.encoder.tower.load_state_dict(real.state_dict())
    images = examples["images"][:, 0]
    mean, deviation = (
        torch.tensor(values)
        for values in (transformers.image_utils.IMAGENET_DEFAULT_MEAN, transformers.image_utils.IMAGENET_DEFAULT_STD)
    )
    expected = real(((images / 255 - mean) / deviation).permute(0, 3, 1, 2)).last_hidden_state[:, 1:]
    torch.testing.assert_close(network.encoder(images[:, None], None), expected, atol=1e-3, rtol=0)

    for block in network.blocks:  # so that the answer is mostly the encoder's
        block.cross_out.weight *= 100
    inputs = presets.with_noise(network, examples)
    export_policy(network, description, examples, tmp_path, flow_steps=1)
    np.testing.assert_allclose(actions := answers(tmp_path, inputs), network(**inputs)[0], atol=1e-5)
    assert np.abs(answers(tmp_path, inputs | {"images": 255 - inputs["images"]}) - actions).max() > 1e-2


@pytest.mark.skipif(psutil.virtual_memory().available < 12e9, reason="it needs 12 GB of memory")
def test_a_graph_over_2_gb_exports_and_loads(tmp_path):
    sizes = presets.TINY_SIZES["pi05"] | {"expert": (1024, 90_000)}
    network, description, examples = presets.untrained("pi05", **sizes)
    export_policy(network, description, {name: values[:2] for name, values in examples.items()}, tmp_path, flow_steps=1)
    del network
    weights = ir.load(tmp_path / "network.onnx").graph.initializers.values()
    assert (
        2**31
        < sum(value.const_value.nbytes for value in weights)
        > 0.9 * (tmp_path / "checkpoint.safetensors").stat().st_size
    )
    assert BundlePolicy(open_bundle(tmp_path, PolicyManifest)).infer(OBSERVATION)["actions"].shape == (30, 70)
    (tmp_path / "checkpoint.safetensors").unlink()
