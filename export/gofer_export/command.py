"""Turn a checkpoint into a bundle."""

import argparse
from pathlib import Path

from gofer_bridge.errors import GoferError
from gofer_export.base_policies import export_base_policy
from gofer_export.bundles import staging
from gofer_export.policies import export_policy
from gofer_export.trackers import export_tracker
from gofer_export.triton_repository import write_repository
from gofer_runtime.bundle.bundle import MANIFEST, open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.cli import Report, number
from gofer_runtime.planning.spaces import TOLERANCES
from gofer_sdk import checkpoints
from gofer_sdk.base.network import BASE_POLICY_KIND
from gofer_sdk.policy import presets


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("checkpoint", type=Path, nargs="?", help="a folder from `gofer train`, or a policy bundle")
    source.add_argument("--random", choices=presets.PAPER_SIZES, help="a paper's network with random weights")
    parser.add_argument("--out", type=Path, required=True, help="the bundle's folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle that is already there")
    policy = parser.add_argument_group("for a policy")
    policy.add_argument("--precision", choices=TOLERANCES, help="fp16 is for a GPU, int8 for a CPU (default: fp32)")
    policy.add_argument("--flow-steps", type=number(int, 1, 100), help="default: the network's own")
    policy.add_argument("--triton", type=Path, metavar="DIR", help="also add it to this Triton model repository")
    policy.add_argument("--triton-backend", choices=["onnxruntime", "python"], default="onnxruntime")


def run(arguments: argparse.Namespace) -> Report:
    out, source = arguments.out, arguments.checkpoint
    _check_free(out, arguments.overwrite)
    if source:
        source = checkpoints.resolve_directory(source)
    if source and source.resolve() == out.resolve():
        raise GoferError(f"{out} is what is being exported, and would lose its weights: choose another --out")
    kind = checkpoints.describe(source)["kind"] if source else None
    if kind in ("tracker", "motion", BASE_POLICY_KIND) and (
        arguments.precision or arguments.flow_steps or arguments.triton
    ):
        raise GoferError(f"{source} is a {kind} model: leave out --precision, --flow-steps and --triton")
    if kind == "motion":
        with staging(out) as staged:
            checkpoints.keep_weights_only(source, staged)
        return Report({"path": str(out)}, f"wrote {out}: the weights alone, in fp16")
    if kind == "tracker":
        radians = export_tracker(source, out)
        return Report(
            {"path": str(out), "radians": radians}, f"wrote {out}, within {radians:.2g} rad of its checkpoint"
        )

    if kind == BASE_POLICY_KIND:
        deviation = export_base_policy(source, out)
        return Report({"path": str(out), **deviation._asdict()}, f"wrote {out}, within {deviation} of its checkpoint")

    policy = presets.load(source) if source else presets.untrained(arguments.random)
    deviation = export_policy(*policy, out, arguments.precision or "fp32", arguments.flow_steps)
    data, text = {"path": str(out), **deviation._asdict()}, f"wrote {out}, within {deviation} of its checkpoint"
    if arguments.triton:
        model = write_repository(open_bundle(out, PolicyManifest), arguments.triton, arguments.triton_backend)
        data, text = data | {"triton_model": str(model)}, f"{text}\nwrote {model}"
    return Report(data, text)


def _check_free(out: Path, overwrite: bool) -> None:
    if (out / checkpoints.FILE_NAME).exists() and not (out / MANIFEST).exists():
        raise GoferError(f"{out} holds a training run, which a bundle would overwrite: choose another --out")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise GoferError(f"{out} is not empty: choose another --out, or pass --overwrite")
