"""Playing a group of episodes from one start, side by side, with one call of the network for all of them."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch

from gofer_runtime import protocol
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.evaluation.play import Turns
from gofer_sdk.evaluation.policy_run import Control
from gofer_sdk.policy import presets
from gofer_sdk.policy.flow import FlowPolicy, Tensors
from gofer_sdk.refining.objective import Group, joined
from gofer_sdk.refining.sampler import NoisySampler, Predict
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import Task
from gofer_sdk.trainer import Batch

_SENSED = {"state": protocol.STATE, "image_age": protocol.IMAGE_AGE, "progress": protocol.PROGRESS}


class Job(NamedTuple):
    weights: bytes  # of all but the encoder, `packed`
    stream: Stream
    tasks: Sequence[Task]  # which take turns
    starts: range
    sampler: NoisySampler
    group_size: int
    keeps_all: bool = False  # decisions, and not only those of a mixed group


@dataclass(frozen=True)
class Rollouts:
    evaluation: Evaluation

    @torch.no_grad()
    def __call__(self, job: Job) -> list[Group]:
        network = _network_of(self.evaluation.policy.folder)
        network.head_parts().load_state_dict(safetensors.torch.load(job.weights))
        return [self._group(network, job, start) for start in job.starts]

    def _group(self, network: FlowPolicy, job: Job, start: int) -> Group:
        """All else being drawn alike, the flow's first noise too, the episodes differ only in the SDE's."""
        task = job.tasks[start % len(job.tasks)]
        evaluation = replace(self.evaluation, task=task, stream=job.stream)
        trial, rng = evaluation.trial(start // len(job.tasks))
        own_noise, decisions = torch.Generator().manual_seed(int(rng.integers(2**63))), list[Batch]()
        with contextlib.ExitStack() as stack:
            control = Control.FEW_FRAMES if job.stream is Stream.TRAINING else Control.NONE
            setting = evaluation.controller, evaluation.policy.manifest, stack, control
            episodes = [Turns(trial, copy.deepcopy(rng), *setting) for _ in range(job.group_size)]
            under_way = dict(enumerate(episodes))
            while under_way := {index: each for index, each in under_way.items() if each.advance()}:
                requests = [each.request for each in under_way.values()]
                epsilon = np.array(
                    [each.play.policy_rng.standard_normal(network.noise_shape, "f4") for each in under_way.values()]
                )
                decision, chunks, done = _decide(network, job.sampler, requests, torch.from_numpy(epsilon), own_noise)
                decisions.append(decision | {"episode": torch.tensor(list(under_way))})
                for each, chunk, (chance,) in zip(under_way.values(), chunks.numpy(), done.tolist(), strict=True):
                    each.answer(chunk, chance)
        rewards, seconds = torch.tensor([(each.play.failure() is None, each.play.lockstep.now) for each in episodes]).T
        group = Group(rewards, seconds, joined(decisions))
        return group if group.is_mixed or job.keeps_all else group._replace(decisions={})


def packed(weights: Batch) -> bytes:
    return safetensors.torch.save({name: values.cpu().contiguous() for name, values in weights.items()})


def denoiser(network: FlowPolicy, batch: Batch) -> tuple[Predict, Tensors]:
    """For decisions whose images are encoded already. Always in float32, or ratios would differ from 1 by rounding."""
    text = network.read(network.tokens[batch["instruction"]])
    context = network.understand(text, batch["seen"], *(batch[name] for name in _SENSED))
    memory = network.remember(context)
    return lambda x, alpha: network.denoise(memory, x, network.modulation(alpha)), context


def _decide(
    network: FlowPolicy,
    sampler: NoisySampler,
    requests: Sequence[dict[str, Any]],
    epsilon: torch.Tensor,
    noise: torch.Generator,
) -> tuple[Batch, torch.Tensor, torch.Tensor]:
    batch = {
        name: torch.tensor(np.array([np.ravel(each[key]) for each in requests], "f4")) for name, key in _SENSED.items()
    }
    batch["instruction"] = torch.tensor([network.instructions.index(each[protocol.PROMPT]) for each in requests])
    images = torch.from_numpy(np.array([[each[key] for key in network.cameras] for each in requests]))
    text = network.read(network.tokens[batch["instruction"]])
    batch["seen"] = network.encode(text, images.float(), batch["state"], batch["image_age"])
    predict, context = denoiser(network, batch)
    x, scored = sampler.sample(predict, epsilon, *sampler.draw(len(requests), network.noise_shape, noise))
    chunks, done = network.decode(context, x)
    return batch | scored._asdict(), chunks, done


@functools.lru_cache(maxsize=1)
def _network_of(folder: Any) -> FlowPolicy:
    torch.set_num_threads(1)
    return presets.load(folder)[0]
