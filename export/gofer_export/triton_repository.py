"""A policy bundle as a model in a repository for NVIDIA's Triton Inference Server."""

import shutil
from pathlib import Path

from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.protocol import NETWORK_INPUTS, NETWORK_OUTPUTS

_TYPES = {"uint8": "TYPE_UINT8", "int64": "TYPE_INT64", "float32": "TYPE_FP32"}


def write_repository(bundle: Bundle[PolicyManifest], repository: Path, backend: str) -> Path:
    """Returns the model's folder. It is named by the bundle's digest, so no other network can answer in its place."""
    manifest, model = bundle.manifest, repository / bundle.digest
    (version := model / "1").mkdir(parents=True, exist_ok=True)
    for name in manifest.files.keys() - {manifest.golden}:
        shutil.copyfile(bundle.checked(name), version / name)
    # Gofer's server makes the batches, so here a batch is only a dimension of any size.
    lines = [f'backend: "{backend}"', "max_batch_size: 0"]
    if backend == "python":
        shutil.copyfile(Path(__file__).with_name("triton_model.py"), version / "model.py")
    else:
        lines.append(f'default_model_filename: "{manifest.graph}"')
    if backend == "python" or manifest.precision == "int8":
        lines.append("instance_group { kind: KIND_CPU }")
    else:
        lines.append("instance_group { kind: KIND_GPU }")  # without one it fails, where the default would use the CPU
    golden = bundle.arrays(str(manifest.golden))
    for role, names in (("input", NETWORK_INPUTS), ("output", NETWORK_OUTPUTS)):
        for name in names:
            kind, sizes = _TYPES[golden[name].dtype.name], [-1, *golden[name].shape[1:]]
            lines.append(f'{role} {{ name: "{name}" data_type: {kind} dims: {sizes} }}')
    (model / "config.pbtxt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return model
