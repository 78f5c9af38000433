import numpy as np
import pytest
import torch

from gofer_bridge.compiled import new_record
from gofer_bridge.messages import STATE
from gofer_bridge.robot.description import MIRROR_JOINTS, MIRROR_SIGNS
from gofer_bridge.spatial import from_euler
from gofer_runtime.control.reference import QPOS, TICK
from gofer_runtime.control.tracker import Tracker
from gofer_sdk.motion.generated import wild_clip
from gofer_sdk.motion.motion import Motion
from gofer_sdk.policy import flow
from gofer_sdk.policy.compact import ChunkCodec
from gofer_sdk.tracker.network import OBSERVATION_MIRROR
from support import estimate_at


def test_in_a_mirrored_world_the_tracker_sees_and_does_the_mirror_image(tracker, rng):
    motion, state, estimate = Motion(wild_clip(rng)[:, :QPOS], 1 / TICK, ""), new_record(STATE), estimate_at(0.0)
    state["joints"], state["speeds"], state["gyro"] = motion.qpos[190, 7:], rng.normal(size=29), rng.normal(size=3)
    estimate["position"], estimate["velocity"] = motion.qpos[190, :3], rng.normal(size=3)
    estimate["orientation"] = from_euler(0.05, 0.1, 0.3)
    plain, mirrored = Tracker(tracker), Tracker(tracker)
    targets = plain.tick(state, estimate, motion.frames(), 200)["targets"]

    for name in ("joints", "speeds"):
        state[name] = state[name][MIRROR_JOINTS] * MIRROR_SIGNS
    state["gyro"] *= (-1, 1, -1)
    for name, signs in (("position", (1, -1, 1)), ("velocity", (1, -1, 1)), ("orientation", (1, -1, 1, -1))):
        estimate[name] *= signs
    mirrored.tick(state, estimate, motion.mirrored().frames(), 200)
    assert mirrored.observation == pytest.approx(
        OBSERVATION_MIRROR(torch.from_numpy(plain.observation)).numpy(), abs=1e-5
    )
    assert mirrored.command["targets"] == pytest.approx(targets[MIRROR_JOINTS] * MIRROR_SIGNS, abs=1e-4)


def test_the_sampler_keeps_two_modes_apart_where_one_step_would_average_them():
    def ideal(x_alpha, alpha):  # the posterior mean of a coin that is -1 or 1
        return torch.tanh(x_alpha * (1 - alpha) / alpha**2)

    noise = torch.randn(4000, 1, generator=torch.Generator().manual_seed(0))
    samples = flow.sample(lambda x_alpha, step: ideal(x_alpha, flow.schedule(8)[step]), noise, steps=8)
    assert (samples.abs() > 0.9).float().mean() > 0.97
    assert (samples > 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert flow.sample(lambda x_alpha, step: ideal(x_alpha, flow.schedule(1)[step]), noise, steps=1).abs().max() == 0

    torch.manual_seed(0)
    x_alpha, alpha = flow.noised(x := noise.sign())
    assert (ideal(x_alpha, alpha) - x).square().mean() < 0.7


def test_the_codec_gives_back_the_chunks_that_it_was_fitted_on():
    codec, chunks = ChunkCodec(96), torch.randn(40, 30, 70, generator=torch.Generator().manual_seed(0))
    codec.fit(chunks)
    assert np.abs((codec.decode(codec.encode(chunks)) - chunks).numpy()).max() < 0.02
