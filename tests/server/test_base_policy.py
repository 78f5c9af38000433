"""The shipped `carry-base` and its frozen encoder, request by request."""

import contextlib
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from gofer_bridge.camera import STOCK_CAMERA
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.images import prepare_image
from gofer_sdk.base.batches import encode_with_torch
from gofer_sdk.evaluation.live import serving_bundle
from gofer_sdk.tasks.navigation import standing_at
from gofer_server.base import hub
from gofer_server.base.encoder_graphs import IMAGE_SIZE, PIXEL_MEAN, PIXEL_STD
from gofer_server.base.networks import BaseNetworks
from gofer_server.base.request import parse_request
from gofer_server.policy import open_policy
from support import walking_chunk

STANDING_STATE = walking_chunk((0, 0, 0))[0]


@pytest.fixture(scope="module")
def bundle():
    return open_bundle("carry-base", PolicyManifest)


@pytest.fixture(scope="module")
def policy(bundle, frozen_encoder):
    return open_policy(bundle)


@pytest.fixture(scope="module")
def image(bundle):
    return prepare_image(bundle.arrays("golden.npz")["image"], *IMAGE_SIZE)


def create_request(image, prompt="please walk over to the red armchair"):
    return {protocol.IMAGE: image, protocol.STATE: STANDING_STATE, protocol.PROMPT: prompt}


def test_the_encoder_agrees_with_transformers(frozen_encoder, image):
    source = {"pretrained_model_name_or_path": hub.OWL_VIT.repository, "revision": hub.OWL_VIT.revision}
    model = transformers.OwlViTForObjectDetection.from_pretrained(**source)
    description = "Zoë's 2nd chair"
    tokens = transformers.AutoTokenizer.from_pretrained(**source)([f"a photo of a {description}"], return_tensors="pt")
    pixels = torch.from_numpy((image - PIXEL_MEAN) / PIXEL_STD).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = model(pixel_values=pixels, interpolate_pos_encoding=True, **tokens)
    expected_logits = expected.logits[0, :, 0].numpy()
    query = frozen_encoder.encode_text(description)
    np.testing.assert_allclose(query, expected.text_embeds[0, 0], atol=1e-3)

    in_torch = encode_with_torch(model, torch.from_numpy(image).permute(2, 0, 1)[None].float())
    np.testing.assert_allclose(in_torch["class_embeddings"][0].numpy() @ np.r_[query, 1], expected_logits, atol=0.02)
    np.testing.assert_allclose(in_torch["boxes"], expected.pred_boxes, atol=1e-4)

    in_int8 = frozen_encoder.encode_image(image)
    logit_errors = np.abs(in_int8["class_embeddings"][0] @ np.r_[query, 1] - expected_logits)
    assert np.median(logit_errors) < 0.5 * expected_logits.std()
    assert np.median(np.abs(in_int8["boxes"] - expected.pred_boxes.numpy())) < 0.02
    assert torch.cosine_similarity(torch.from_numpy(in_int8["features"]), in_torch["features"], dim=-1).mean() > 0.95


def test_an_encoder_directory_is_checked_against_the_pinned_checksums(tmp_path, monkeypatch):
    monkeypatch.setenv(hub.DIRECTORY_VARIABLE, str(tmp_path))
    with pytest.raises(GoferError, match="is missing"):
        hub.fetch_encoder_file(hub.OWL_VIT, hub.MERGES_FILE)
    (tmp_path / hub.MERGES_FILE).write_text("another model's")
    with pytest.raises(GoferError, match="does not match the SHA-256"):
        hub.fetch_encoder_file(hub.OWL_VIT, hub.MERGES_FILE)


def test_a_bundle_whose_perception_is_off_its_golden_example_is_refused(bundle, frozen_encoder):
    class AlteredBundle(type(bundle)):
        def arrays(self, name):
            golden = super().arrays(name)
            return golden | {"class_probabilities": golden["class_probabilities"][::-1]}

    with pytest.raises(GoferError, match="golden perception"):
        BaseNetworks(AlteredBundle(bundle.manifest, bundle.folder, bundle.name), threads=1)


def test_openpis_client_needs_only_an_image_a_state_and_a_prompt(frozen_encoder, image):
    with serving_bundle("carry-base") as (get_url, _), contextlib.ExitStack() as stack:
        client = WebsocketClientPolicy("127.0.0.1", int(get_url().rpartition(":")[2]))
        stack.callback(client._ws.close)
        reply = client.infer(create_request(image))
        following = client.infer(create_request(image) | {protocol.MEMORY: reply[protocol.MEMORY]})
    assert reply["actions"].shape == (30, 70)
    assert (reply["outcome"], reply["done"], len(reply["free_floor"])) == ("running", 0.0, 42)
    assert min(reply["free_floor"]) < 0.7
    assert following[protocol.MEMORY] != reply[protocol.MEMORY]
    assert not any(isinstance(value, np.ndarray) for key, value in reply.items() if key != "actions")


@pytest.mark.parametrize("amplitude", [256, 3], ids=["noise", "covered lens"])
def test_it_does_not_walk_on_an_image_that_shows_nothing(policy, rng, amplitude):
    reply = policy.infer(create_request(rng.integers(amplitude, size=(376, 672, 3), dtype=np.uint8)))
    assert reply["detection"] is None
    assert min(reply["free_floor"]) > 0.9
    assert abs(reply["actions"][:, 0].sum()) < 0.08


@pytest.mark.parametrize(("prompt", "sign"), [("turn left", 1), ("turn right", -1), ("stop", 0)])
def test_turns_go_the_named_way_and_stop_stands(policy, image, prompt, sign):
    turned = policy.infer(create_request(image, prompt))["actions"][:, 2].sum()
    assert turned == pytest.approx(0.65 * sign, abs=0.15 if sign else 0.03)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({protocol.PROMPT: "walk to the " + "椅" * 30}, "fewer words"),
        ({protocol.PROMPT: "pick up the mug"}, "walk to the mug"),
        ({protocol.STATE: np.zeros(70)}, "above the floor"),
        ({protocol.IMAGE_AGE: 300}, "image_age"),
        ({protocol.CAMERA: [70, 42, 0, 0, 0.4, 0, 0, 0]}, "rad"),
        ({protocol.CAMERA_POSE: [0, 0, 1.2, 0, 0, 0, 0]}, "valid rotation"),
        ({protocol.PROGRESS: [1e6, 0, 0]}, "start of the step"),
        ({protocol.IMAGE: np.zeros((480, 640, 3), np.uint8)}, "640 x 480"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(policy, image, changes, cause):
    with pytest.raises(GoferError, match=cause):
        policy.infer(create_request(image) | changes)


def test_the_default_camera_pose_is_the_mounting_at_the_states_posture_and_the_progress(bundle):
    camera = dataclasses.replace(STOCK_CAMERA, width=640, height=480)
    request = create_request(np.zeros((480, 640, 3), np.uint8)) | {
        protocol.CAMERA: [camera.horizontal_fov, camera.vertical_fov, *camera.position, *camera.tilt],
        protocol.PROGRESS: [2.0, 0.0, np.pi / 2],
    }
    expected = np.concatenate(camera.pose(standing_at((0.0, 2.0, np.pi / 2))))
    np.testing.assert_allclose(parse_request(request, bundle.manifest).view.pose, expected, atol=2e-3)


def test_serving_imports_no_torch():
    program = "import sys, gofer_server.base.policy; sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
