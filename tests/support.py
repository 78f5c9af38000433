"""Helpers that several test modules share."""

import contextlib
import io
import json

import numpy as np

from gofer_bridge.compiled import new_record
from gofer_bridge.spatial import from_euler
from gofer_runtime import cli
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.estimator import ESTIMATE
from gofer_runtime.control.reference import FRAME
from gofer_runtime.planning.kinematic import HORIZON, RATE, VALUES, encode
from gofer_sdk.video import encode_video


def gofer(*arguments):
    """The JSON report of a command that must succeed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert cli.main([*map(str, arguments), "--json"]) == 0
    return json.loads(output.getvalue())


def refusal(*arguments):
    """The one line with which a command must fail."""
    with contextlib.redirect_stderr(io.StringIO()) as output:
        assert cli.main(list(map(str, arguments))) == 1
    (line,) = output.getvalue().splitlines()
    return line


def write_video(path, images, fps, **x264):
    path.write_bytes(encode_video(images, fps, **x264))


def walk(command, count, dt, gait=None):
    """`count` frames of the gait, the first of them before it moves."""
    gait = gaits.standing_gait() if gait is None else gait
    frames = np.zeros((count, FRAME))
    gaits.step(gait, 0.0, frames[0])
    gait["command"] = command
    for frame in frames[1:]:
        gaits.step(gait, dt, frame)
    return frames


def chunk_of(frames):
    values = np.zeros((len(frames) - 1, VALUES))
    encode(frames, values)
    return values


def walking_chunk(command=(0.5, 0, 0)):
    return chunk_of(walk(command, HORIZON + 1, 1 / RATE))


def estimate_at(time, x=0.0, y=0.0, yaw=0.0):
    estimate = new_record(ESTIMATE)
    estimate["time"], estimate["position"], estimate["heading"] = time, (x, y, gaits.STANDING_HEIGHT), yaw
    estimate["orientation"] = from_euler(0.0, 0.0, float(yaw))
    return estimate


def yaws(qpos):
    w, x, y, z = np.atleast_2d(qpos)[:, 3:7].T
    return np.unwrap(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))


def tiny_pi05(max_action_dim):
    """transformers' own, with random weights. Its image token is 64."""
    import transformers

    from gofer_sdk.policy import presets

    gemma = {
        "model_type": "gemma",
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
    }
    language = gemma | {"hidden_size": 48, "intermediate_size": 64, "vocab_size": 64}
    vision = presets.TINY_SIZES["pi05"]["vision"] | {"model_type": "siglip_vision_model", "vision_use_head": False}
    vlm = {"text_config": language, "vision_config": vision, "projection_dim": 48, "image_token_id": 64}
    config = transformers.PI05Config(
        vlm_config=vlm | {"model_type": "paligemma"},
        dit_config=gemma | {"hidden_size": 32, "intermediate_size": 48},
        chunk_size=30,
        max_action_dim=max_action_dim,
    )
    theirs = transformers.PI05ForConditionalGeneration(config).eval().requires_grad_(False)
    for parameter in theirs.parameters():
        parameter.normal_(std=0.2)  # many start at zero, which would hide a mistake
    return theirs
