"""Check and time every GPU path that is installed, beside torch.compile with CUDA graphs, and write a report.

The PyTorch path needs only torch, Triton, transformers, safetensors, numba, SciPy, OpenCV and msgpack.
"""

import argparse
import copy
import functools
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from gofer_bench.contest import Baseline, Contest
from gofer_bench.rows import Row, table
from gofer_bridge.errors import GoferError
from gofer_runtime.cli import number
from gofer_runtime.planning.spaces import TOLERANCES
from gofer_sdk.policy.flow import Sampler
from gofer_sdk.policy.torch_backend import fastest, halved, prepare
from gofer_server.backends import Options, Run, choice

_NETWORKS = ("compact", "fetchman", "pi05")
_OURS, _PEER = "ours", "torch.compile with CUDA graphs"
_OBSERVATIONS, _TIMING = 2, 2.0  # and seconds, for each network


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=_NETWORKS, nargs="+", default=_NETWORKS)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--minutes", type=number(float, 0, 600), default=7, help="after which no new path is begun")
    parser.add_argument(
        "--rehearse", action="store_true", help="on the CPU with tiny networks, not compiled; needs TRITON_INTERPRET=1"
    )


def run(arguments: argparse.Namespace) -> list[Row]:
    if not arguments.rehearse and not torch.cuda.is_available():
        raise GoferError(f"torch {torch.__version__} finds no GPU: run this on a machine with one")
    torch.backends.cudnn.allow_tf32 = False  # for the fp32 reference
    device, started = "cpu" if arguments.rehearse else "cuda", time.monotonic()
    card = "A rehearsal on the CPU: these times mean nothing" if arguments.rehearse else torch.cuda.get_device_name()
    rows: list[Row] = []
    skipped: list[str] = []
    failed: list[str] = []
    for place, name in enumerate(arguments.only, 1):
        contest, contenders = Contest(name, device, arguments.rehearse, _OBSERVATIONS), {}
        for label, make in _paths(contest, device):
            # Each network has its share of the time. Our path and its peer come first, and always run.
            is_late = time.monotonic() - started > 60 * arguments.minutes * place / len(arguments.only)
            if is_late and not label.startswith((f"{_OURS}, Triton", f"{_PEER}, bf16")):
                skipped.append(f"{name}: {label} (pass more --minutes)")
                continue
            try:
                (call := make())(contest.cases[0])
                contenders[label] = call
            except Exception as error:  # the other paths are still worth their figures
                traceback.print_exc()
                failed.append(f"{name}: {label} ({str(error)[:300]})")
        results = contest.race(contenders, 0 if arguments.rehearse else _TIMING) if contenders else {}
        peer = next((label for label in results if label.startswith(f"{_PEER}, bf16")), None)
        for label, result in results.items():
            is_ours = label.startswith(_OURS)
            rows.append(contest.row(label, results, peer if is_ours else None, headline="Triton" in label))
            if is_ours and not result.deviation.is_within(TOLERANCES["fp32" if "fp32" in label else "fp16"]):
                failed.append(f"{name}: {label} (off by {result.deviation})")
        notes = [*(f"Skipped {note}" for note in skipped), *(f"FAILED {note}" for note in failed)]
        heading = f"{card}; torch {torch.__version__}; {time.monotonic() - started:.0f} s"
        arguments.report.write_text("\n".join([heading, table(rows) if rows else "", *notes, ""]), encoding="utf-8")
    if failed:
        raise GoferError(f"{'; '.join(failed)} failed: {arguments.report} has the rest")
    return rows


def _paths(contest: Contest, device: str) -> Iterator[tuple[str, Callable[[], Run]]]:
    compiler = torch.compile if device == "cuda" else lambda code: code
    network, ready = (
        (lambda: copy.deepcopy(contest.network)),
        functools.partial(prepare, example=contest.cases[0], device=device),
    )
    half = device == "cuda"  # Triton's interpreter has no bfloat16

    def compiled_encoder() -> Run:
        compiled = network()
        compiled.observe = compiler(compiled.observe)  # type: ignore[method-assign]
        return ready(fastest(compiled, half))

    yield f"{_OURS}, Triton kernels, {'bf16' if half else 'fp32'}", lambda: ready(fastest(network(), half))
    yield f"{_PEER}, bf16", lambda: ready(halved(Baseline(network(), False, compiler)))
    yield "PyTorch eager, bf16", lambda: ready(halved(network()), capture=False)
    yield f"{_OURS}, without the kernels, bf16", lambda: ready(halved(Sampler(network())))
    if half:
        yield f"{_OURS}, with the kernels, fp32", lambda: ready(fastest(network(), False))
        yield f"{_OURS}, with the encoder compiled, bf16", compiled_encoder
    if contest.description["network"] == "fetchman":  # pi0.5 caches them as it is trained
        yield f"{_PEER}, keys and values cached, bf16", lambda: ready(halved(Baseline(network(), True, compiler)))
    for backend in choice.gpu_backends() if device == "cuda" else ():
        if backend != "torch" and contest.description["network"] != "pi05":  # whose export alone takes too long
            yield f"{_OURS}, {backend}, fp16", functools.partial(_from_a_bundle, contest, backend)


def _from_a_bundle(contest: Contest, backend: str) -> Run:
    from gofer_export.policies import export_policy
    from gofer_runtime.bundle.bundle import open_bundle
    from gofer_runtime.bundle.manifest import PolicyManifest
    from gofer_server.network import load_network

    with tempfile.TemporaryDirectory() as folder:
        export_policy(copy.deepcopy(contest.network).cpu(), contest.description, contest.examples, Path(folder), "fp16")
        return load_network(open_bundle(folder, PolicyManifest), Options(backend=backend))[1]
