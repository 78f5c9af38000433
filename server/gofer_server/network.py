"""A bundle's network on a backend, proven on the golden example at every batch size before it serves anyone."""

import importlib.metadata

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.spaces import TOLERANCES
from gofer_runtime.protocol import NETWORK_INPUTS, NETWORK_OUTPUTS
from gofer_server.backends import CPU, Options, Run

BACKENDS = importlib.metadata.entry_points(group="gofer.backends")
_TRIALS = 3  # a CUDA graph is captured in the first calls, and only then replayed


def load_network(bundle: Bundle[PolicyManifest], options: Options) -> dict[int, Run]:
    """A call for each power of two up to the largest batch."""
    manifest, backend = bundle.manifest, options.backend
    if manifest.golden is None:
        raise GoferError(f"{bundle.folder} has no golden example, so it cannot be checked: export it again")
    if manifest.precision == "int8" and backend not in (CPU, "triton"):
        raise GoferError(f"int8 bundles are for the CPU: export with --precision fp16 for {backend}")
    for name in {manifest.graph, *manifest.files}:
        bundle.checked(name)
    golden, prepare, calls = bundle.arrays(manifest.golden), BACKENDS[backend].load()(bundle, options), {}
    for size in (2**power for power in range(options.largest_batch.bit_length())):
        batch = {name: values.repeat(size, 0) for name, values in golden.items()}
        inputs = {name: batch[name] for name in NETWORK_INPUTS}
        calls[size] = prepare(inputs)
        for _ in range(1 if backend == CPU else _TRIALS):
            deviation = manifest.space.deviation(calls[size](inputs), [batch[name] for name in NETWORK_OUTPUTS])
            if not deviation.is_within(TOLERANCES[manifest.precision]):
                raise GoferError(
                    f"on {backend}, {bundle.folder} is off its golden output by {deviation}, at {manifest.precision} "
                    f"and a batch of {size}: export it at a higher --precision, or pass another --backend"
                )
    return calls
