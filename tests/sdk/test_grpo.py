"""Flow-GRPO: its sampler, its loss, its rollouts and its loop."""

import math
import os
import signal
import subprocess
import sys

import cv2
import psutil
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from gofer_runtime.bundle import SHIPPED
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_sdk import checkpoints
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.evaluation.report import paired_gain
from gofer_sdk.parallel import crew
from gofer_sdk.policy import flow, presets
from gofer_sdk.refining import rollouts
from gofer_sdk.refining.learner import Learner
from gofer_sdk.refining.objective import Group, experience, grpo_loss
from gofer_sdk.refining.recipe import PRESETS, GrpoRecipe
from gofer_sdk.refining.rollouts import Job, Rollouts, denoiser, packed
from gofer_sdk.refining.sampler import Gaussian, NoisySampler
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import Task
from running import wait_for
from support import gofer, refusal

CENTRES, SHARES, SPREAD = torch.tensor([-2.0, 1.0]), torch.tensor([0.3, 0.7]), 0.4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def exact_denoiser(x, alpha):
    """The mean of a mixture of two Gaussians, given a noised sample of it."""
    tau = 1 - alpha
    variance = (tau * SPREAD) ** 2 + alpha**2
    chances = (SHARES.log() - (x - tau * CENTRES) ** 2 / variance / 2).softmax(1)
    return (chances * (CENTRES + tau * SPREAD**2 / variance * (x - tau * CENTRES))).sum(1, keepdim=True)


def draw(sampler, predict, count, *shape):
    return sampler.sample(predict, torch.randn(count, *shape), *sampler.draw(count, shape, torch.default_generator))


def decisions_of(network, sampler, count, instruction=0):
    batch = {
        "instruction": torch.full((count,), instruction),
        "seen": torch.zeros(count, len(network.places), network.encoder.size),
        **{name: torch.zeros(count, size) for name, size in (("state", 12), ("image_age", 1), ("progress", 3))},
    }
    with torch.no_grad():
        x, scored = draw(sampler, denoiser(network, batch)[0], count, *network.noise_shape)
    return x, batch | scored._asdict() | {"episode": torch.arange(count)}


@pytest.mark.parametrize("every_step", [True, False])
def test_the_sampler_keeps_the_marginal_of_a_known_distribution(every_step):
    x, _ = draw(NoisySampler(steps=100, noise_level=0.7, every_step=every_step), exact_denoiser, 20000, 1)
    chances = (Normal(CENTRES, SPREAD).cdf(x.sort(0).values) * SHARES).sum(1)
    assert (chances - torch.linspace(0, 1, len(x))).abs().max() < 0.02  # Kolmogorov's distance


def test_the_noise_has_the_papers_schedule_and_without_it_the_sampler_is_the_one_that_is_served():
    epsilon, steps = torch.randn(4, 1), torch.tensor([0, 1, 5, 9])
    found = NoisySampler(steps=10, noise_level=0.7).transition(exact_denoiser, epsilon, steps).deviation
    assert found.tolist() == pytest.approx([0.7 * math.sqrt(ratio / 10) for ratio in (10, 9, 1, 1 / 9)])
    plain, _ = NoisySampler(steps=10, noise_level=0).sample(exact_denoiser, epsilon, torch.randn(4, 10, 1), steps)
    torch.testing.assert_close(plain, flow.sample(lambda x, n: exact_denoiser(x, flow.schedule(10)[n]), epsilon, 10))


def test_the_likelihood_and_the_divergence_are_those_of_torch_distributions():
    ours, other, x = (Gaussian(torch.randn(5, 3, 2), torch.linspace(0.1, 1, 5)) for _ in range(3))
    theirs, their_other = (Normal(each.mean, each.deviation[:, None, None]) for each in (ours, other))
    torch.testing.assert_close(ours.log_likelihood(x.mean), theirs.log_prob(x.mean).sum((1, 2)))
    torch.testing.assert_close(ours.divergence_from(other), kl_divergence(theirs, their_other).sum((1, 2)))


def test_uniform_groups_are_dropped_advantages_are_standardised_and_episodes_count_alike():
    def group(rewards, episodes):
        return Group(torch.tensor(rewards), torch.zeros(4), {"episode": torch.tensor(episodes)})

    found = experience([group([1.0] * 4, [0, 1, 2, 3]), group([1.0, 0, 0, 0], [0, 1, 2, 3, 1, 1, 1, 2])])
    assert found["advantage"].tolist() == pytest.approx([3**0.5, *[-(3**-0.5)] * 7])
    assert found["weight"].tolist() == pytest.approx([2, 0.5, 1, 2, 0.5, 0.5, 0.5, 1])
    assert experience([group([0.0] * 4, [0, 1, 2, 3])]) == {}


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain"), [(1.1, 2, 2.2), (2, 2, 2.4), (0.5, 2, 1), (0.5, -2, -1.6), (2, -2, -4), (9, -2, -6)]
)
def test_the_ratio_is_clipped_on_both_sides_and_the_kl_is_added(ratio, advantage, gain):
    now, cloned = (Gaussian(torch.tensor([[mean]]), torch.ones(1)) for mean in (0.0, 2.0))
    batch = {"after": now.mean, "log_likelihood": now.log_likelihood(now.mean) - math.log(ratio)}
    batch |= {"advantage": torch.tensor([advantage]), "weight": torch.tensor([0.5])}
    assert grpo_loss(now, cloned, batch, 0.01)[0].item() == pytest.approx(0.5 * (0.02 - gain))


def test_the_paper_presets_have_the_published_groups():
    found = [(each.groups, each.group_size, each.kl_weight) for each in (PRESETS["paper"], PRESETS["paper-named"])]
    assert found == [(32, 8, 0), (64, 8, 0.01)]


@pytest.mark.parametrize(("preset", "steps"), [("paper", range(10)), ("compact", [0, 1])])
def test_the_paper_preset_scores_any_step_and_the_compact_one_an_early_one(preset, steps):
    assert PRESETS[preset].sampler(10).draw(500, (1,), torch.default_generator)[1].unique().tolist() == list(steps)


def toy_run(updates, **settings):
    """Instruction 0 is rewarded for a chunk in the top fifth, and instruction 1 is kept."""
    torch.manual_seed(0)
    network = presets.untrained("fetchman", **presets.TINY_SIZES["fetchman"] | {"layers": 1})[0]
    sampler, rates = NoisySampler(steps=3, noise_level=0.7), []
    learner = Learner(network, sampler, GrpoRecipe(rate=3e-4, batch=256, **settings))
    usual = decisions_of(network, sampler, 200)[0][:, :, 0].mean(1).quantile(0.8)
    learner.kept = decisions_of(network, sampler, 64, instruction=1)[1]
    for _ in range(updates):
        x, decisions = decisions_of(network, sampler, 128)
        rates.append((rewards := (x[:, :, 0].mean(1) > usual).float()).mean())
        figures = learner.learn([Group(rewards, rewards, decisions)], torch.Generator())
    return rates, figures


def test_a_toy_task_is_learned():
    rates, _ = toy_run(25, keep_weight=0)
    assert (rates[0] < 0.3, rates[-1] > 0.7) == (True, True)


def test_a_task_that_is_kept_stays_near_the_cloned_policy():
    free, held = (toy_run(8, keep_weight=weight)[1]["kept_kl"] for weight in (0, 10))
    assert held < free / 5


def test_the_paired_gain_is_agresti_and_mins():
    # By hand: 64 / 1602, plus or minus 1.96 * sqrt(237 - 64 ** 2 / 1602) / 1602.
    found = paired_gain(range(86 + 570), range(86, 86 + 570 + 150), 1600)
    assert (found["won"], found["lost"], found["gain"]) == (150, 86, 0.04)
    assert found["gain_interval"] == pytest.approx((0.0212, 0.0587), abs=1e-4)


def test_a_policy_gains_nothing_on_itself():
    found = gofer("eval", "carry", "--against", "carry", "--task=turn-around", "--episodes=1", "--validation")
    assert (found["gain"], found["gain_interval"][0] < 0 < found["gain_interval"][1]) == (0, True)


@pytest.fixture(scope="module", params=[("fetch", Task.PICK), ("carry", Task.TURN_AROUND)], ids=["fetch", "carry"])
def played(request, tracker):
    """A shipped network, and a function that gives the decisions of one group of three."""
    (name, task), network = request.param, presets.load(SHIPPED / request.param[0])[0]
    work = Rollouts(Evaluation(policy=open_bundle(name, PolicyManifest), controller=tracker, task=task, seed=0))
    weights = packed(network.head_parts().state_dict())

    def play(noise_level):
        sampler = NoisySampler(steps=4, noise_level=noise_level)
        return work(Job(weights, Stream.TRAINING, [task], range(1), sampler, 3 if noise_level else 2, True))[
            0
        ].decisions

    return network, play, play(0.7)


def test_the_same_noise_gives_the_same_episode_and_a_group_differs_in_nothing_else(played, monkeypatch):
    (_, play, first), decide = played, rollouts._decide
    torch.testing.assert_close(play(0.7), first, rtol=0, atol=0)

    def as_the_first(network, sampler, requests, epsilon, noise):  # since a row's place in a batch changes its rounding
        assert torch.equal(epsilon[0], epsilon[1])
        decision, chunks, done = decide(network, sampler, requests, epsilon, noise)
        return decision, chunks[[0, 0]], done[[0, 0]]

    monkeypatch.setattr(rollouts, "_decide", as_the_first)
    for decisions, alike in ((play(0), True), (first, False)):
        one, other = (decisions["seen"][decisions["episode"] == each][:4] for each in (0, 1))
        assert torch.allclose(one, other, atol=1e-4) == alike


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_fault_27_before_the_first_update_the_ratio_is_1_at_any_batch_size(played, size):
    network, _, decisions = played
    learner = Learner(network, NoisySampler(steps=4, noise_level=0.7), GrpoRecipe())
    decisions = decisions | dict.fromkeys(("advantage", "weight"), torch.ones(len(decisions["step"])))
    for rows in torch.arange(len(decisions["step"])).split(size):
        assert learner.loss({name: each[rows] for name, each in decisions.items()})[1].tolist() == pytest.approx(
            [1] * len(rows), abs=1e-3
        )


def test_a_lost_worker_costs_only_its_job():
    with crew(eval, 2) as run:
        assert run(["1", "__import__('os')._exit(1)", "3", "4"]) == [1, None, 3, 4]
        assert run(["5", "6"]) == [5, 6]


def test_a_run_that_is_killed_resumes_and_the_encoder_stays_frozen(tmp_path):
    job = "train", "grpo", "fetch", "--task", "pick", "--groups=2", "--group-size=2", "--validation-starts=1"
    with subprocess.Popen([sys.executable, "-m", "gofer_runtime", *job, "--out", tmp_path, "--workers=2"]) as process:
        try:
            wait_for((tmp_path / checkpoints.FILE_NAME).exists)
            workers = [each for each in psutil.Process(process.pid).children() if "spawn_main" in str(each.cmdline())]
            os.kill(workers[0].pid, signal.SIGKILL)
            wait_for(lambda: len(checkpoints.describe(tmp_path)["history"]) > 1)
        finally:
            process.kill()
    before = checkpoints.describe(tmp_path)["history"]
    history = gofer(*job, "--out", tmp_path, "--workers=1", "--updates", len(before))["history"]
    assert (history[:-1], "validation" in history[-1]) == (before, True)
    assert cv2.imread(str(tmp_path / "curves.png")).std() > 10
    refined, cloned = (presets.load(folder)[0].encoder.state_dict() for folder in (tmp_path, SHIPPED / "fetch"))
    torch.testing.assert_close(refined, cloned, rtol=0, atol=0)
    assert "other settings" in refusal(*job, "--out", tmp_path, "--rate=1e-4")
