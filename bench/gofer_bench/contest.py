"""Several ways to run one policy network, timed in turn on the same observations and checked against its output."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gofer_bench.rows import Row
from gofer_bridge.compiled import Array
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.planning.spaces import Deviation
from gofer_sdk.policy import presets
from gofer_sdk.policy.flow import FlowPolicy, Tensors, sample, schedule
from gofer_sdk.policy.torch_backend import prepare
from gofer_server.backends import Run

_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Result:
    milliseconds: float
    deviation: Deviation


class Contest:
    def __init__(self, name: str, device: str, tiny: bool, observations: int) -> None:
        sizes = presets.TINY_SIZES.get(name, {}) if tiny else {}
        with torch.device(device):
            loaded = presets.load(SHIPPED / "carry") if name == "compact" else presets.untrained(name, **sizes)
        self.network, self.description, examples = loaded
        self.examples = {key: values[:observations] for key, values in examples.items()}
        self.title = name if name == "compact" else f"{name} ({'tiny, ' * tiny}random weights)"
        inputs = presets.with_noise(self.network, self.examples)
        self.cases = [{key: values[[row]].numpy() for key, values in inputs.items()} for row in range(observations)]
        self._expected = list(map(prepare(self.network, self.cases[0], device, capture=False), self.cases))

    def race(self, contenders: Mapping[str, Run], seconds: float) -> dict[str, Result]:
        """The median of calls from arrays on the host to arrays on the host, for about `seconds` in all."""
        expected, deviation = _joined(self._expected), self.network.space.deviation
        errors = {name: deviation(_joined(list(map(run, self.cases))), expected) for name, run in contenders.items()}
        calls = {
            name: lambda round_index, run=run: run(self.cases[round_index % len(self.cases)])
            for name, run in contenders.items()
        }
        return {name: Result(milliseconds, errors[name]) for name, milliseconds in time_in_turn(calls, seconds).items()}

    def row(self, name: str, results: Mapping[str, Result], peer: str | None, headline: bool = False) -> Row:
        """The name carries the output's error, against PyTorch in fp32."""
        (radians, metres, _), ours = results[name].deviation, results[name].milliseconds
        label = f"{self.title}: {name}, off by {radians:.1e} rad and {metres:.1e} m"
        return Row(label, "ms", ours, results[peer].milliseconds if peer else None, peer, headline and bool(peer))


def time_in_turn(calls: Mapping[str, Callable[[int], object]], seconds: float) -> dict[str, float]:
    """Returns the median ms of each of `calls`, which take the round's index, over rounds that fill `seconds`."""
    durations: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.monotonic() + seconds
    rng = np.random.default_rng(0)
    round_index = 0
    while round_index < _LEAST_ROUNDS or time.monotonic() < deadline:
        round_index += 1
        for name in rng.permutation(list(calls)).tolist():  # each leaves the caches changed for the next
            start_time = time.perf_counter()
            calls[name](round_index)
            durations[name].append(1000 * (time.perf_counter() - start_time))
    return {name: float(np.median(values)) for name, values in durations.items()}


class Baseline(nn.Module):
    """The network as it is trained, or with its context's keys and values cached.

    Compiling the encoder and one step gives the same kernels as compiling all ten, in a fraction of the time.
    """

    def __init__(self, network: FlowPolicy, cached: bool, compiler: Callable[[Any], Any] = lambda code: code) -> None:
        super().__init__()
        self.network, self._cached = network, cached
        self._observe, self._remember = compiler(network.observe), compiler(network.remember)
        self._step = compiler(self._cached_step if cached else network.predict)

    def forward(
        self, images: Tensor, instruction: Tensor, state: Tensor, image_age: Tensor, progress: Tensor, noise: Tensor
    ) -> Tensors:
        network, alphas = self.network, schedule(self.network.flow_steps, noise.device)[:, None].unbind()
        context = self._observe(network.read(network.tokens[instruction]), images.float(), state, image_age, progress)
        known = self._remember(context) if self._cached else context
        return network.decode(context, sample(lambda x, step: self._step(known, x, alphas[step]), noise, len(alphas)))

    def _cached_step(self, memory: Tensors, x_alpha: Tensor, alpha: Tensor) -> Tensor:
        return self.network.denoise(memory, x_alpha, self.network.modulation(alpha))


def _joined(answers: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(part) for part in zip(*answers, strict=True)]
