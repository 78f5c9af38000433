"""A policy network on the CPU, beside PyTorch, torch.compile and a plain ONNX export, at the same flow steps.

The baselines also get bfloat16 where the CPU has it, and torch.compile gets frozen weights.
"""

import argparse
import copy
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir
import torch
from torch._inductor import config as inductor

from gofer_bench.base_inference import measure_base_inference
from gofer_bench.contest import Baseline, Contest
from gofer_bench.rows import Row
from gofer_export.policies import export_policy
from gofer_export.unrolling import unrolled
from gofer_runtime.bundle.bundle import Bundle, cpu_session, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import number
from gofer_runtime.commands.options import open_controller
from gofer_runtime.planning.spaces import TOLERANCES, Precision
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_sdk.commands.options import add_seed, add_stream, add_workers
from gofer_sdk.evaluation.closed_loop import Evaluation
from gofer_sdk.policy.torch_backend import halved, prepare
from gofer_sdk.precision import has_fast_bfloat16
from gofer_sdk.tasks.navigation import Task
from gofer_server.backends import Options, Run
from gofer_server.network import load_network

_OBSERVATIONS = {"compact": 16, "fetchman": 2}
_PARTS = (*_OBSERVATIONS, "base", "steps")
_CHEAPER: tuple[tuple[Precision, int], ...] = (("fp32", 4), ("int8", 4), ("fp32", 2), ("fp32", 1))
_CACHED = "keys and values cached"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=_PARTS, nargs="+", default=_PARTS)
    parser.add_argument("--threads", type=number(int, 1, 256), default=1)
    parser.add_argument("--seconds", type=number(float, 0, 3600), default=20, help="of timing for each network")
    parser.add_argument("--episodes", type=number(int, 1, 10**4), default=100, help="for each count of flow steps")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    for add in (add_seed, add_stream, add_workers):
        add(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder, inductor.patch(freezing=True):
        return [row for name in arguments.only for row in _measure_part(name, arguments, Path(folder))]


def _measure_part(name: str, arguments: argparse.Namespace, scratch_directory: Path) -> Iterator[Row]:
    if name == "base":
        return measure_base_inference(arguments.threads, arguments.seconds, not arguments.no_compile, scratch_directory)
    if name == "steps":
        return _fewer_steps(arguments, scratch_directory)
    return _network(name, arguments, scratch_directory)


def _network(name: str, arguments: argparse.Namespace, folder: Path) -> Iterator[Row]:
    contest = Contest(name, "cpu", False, _OBSERVATIONS[name])
    ours = {f"ours, {kind}": _exported(contest, folder, arguments.threads, kind)[1] for kind in ("fp32", "int8")}
    peers = dict(_peers(contest, arguments, folder))
    results = contest.race(ours | peers, arguments.seconds)
    fit = [peer for peer in peers if _CACHED not in peer and results[peer].deviation.is_within(TOLERANCES["int8"])]
    fastest = min(fit, key=lambda peer: results[peer].milliseconds)
    yield from (contest.row(label, results, fastest, headline="int8" in label) for label in ours)
    yield from (contest.row(peer, results, None) for peer in peers)


def _peers(contest: Contest, arguments: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Run]]:
    case, is_large = contest.cases[0], contest.description["network"] != "compact"
    batch = {name: torch.from_numpy(values) for name, values in case.items()}
    model = unrolled(contest.network, lambda as_trained: as_trained, "predict", batch)
    ir.save(model, path := folder / "plain.onnx", external_data=f"{contest.description['network']}.weights")
    yield "plain ONNX export", functools.partial(cpu_session(path, arguments.threads).run, NETWORK_OUTPUTS)
    for half in (False, True)[: 1 + has_fast_bfloat16()]:
        network = copy.deepcopy(contest.network)
        variants = {"PyTorch eager": network, f"PyTorch eager, {_CACHED}": Baseline(network, True)}
        if not is_large:  # it has no keys and values, and is small enough to compile whole
            variants = {"PyTorch eager": network, "torch.compile": torch.compile(network)}  # type: ignore[dict-item]
        elif half == has_fast_bfloat16():
            variants["torch.compile"] = Baseline(network, False, torch.compile)
            variants[f"torch.compile, {_CACHED}"] = Baseline(network, True, torch.compile)
        for label, variant in variants.items():
            if not (arguments.no_compile and "compile" in label):
                yield (
                    f"{label}, {'bf16' if half else 'fp32'}",
                    prepare(halved(variant) if half else variant, case, "cpu"),
                )


def _fewer_steps(arguments: argparse.Namespace, folder: Path) -> Iterator[Row]:
    contest = Contest("compact", "cpu", False, _OBSERVATIONS["compact"])
    exports = {
        f"{precision}, {steps} flow steps": _exported(contest, folder, arguments.threads, precision, steps)
        for precision, steps in _CHEAPER
    }
    results = contest.race({label: call for label, (_, call) in exports.items()}, arguments.seconds)
    for label, (bundle, _) in exports.items():
        yield contest.row(label, results, None)
        controller, draw = open_controller("tracker", None), {"seed": arguments.seed, "stream": arguments.stream}
        evaluation = Evaluation(policy=bundle, controller=controller, task=Task.WALK_TO, **draw)
        failures = arguments.episodes - evaluation.run(arguments.episodes, arguments.workers)["successes"]
        yield Row(f"compact: {label}, walk-to failures in {arguments.episodes}", "episodes", failures)


def _exported(
    contest: Contest, folder: Path, threads: int, precision: Precision, steps: int | None = None
) -> tuple[Bundle[PolicyManifest], Run]:
    out = Path(tempfile.mkdtemp(dir=folder))
    export_policy(contest.network, contest.description, contest.examples, out, precision, steps)
    bundle = open_bundle(out, PolicyManifest)
    return bundle, load_network(bundle, Options(threads=threads))[1]
