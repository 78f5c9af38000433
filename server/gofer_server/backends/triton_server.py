"""NVIDIA's Triton Inference Server, over gRPC. `gofer export --triton` writes its model repository."""

from tritonclient import grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.protocol import NETWORK_OUTPUTS
from gofer_server.backends import Inputs, Options, Prepare

_TIMEOUT = 60.0  # s


def load(bundle: Bundle[PolicyManifest], options: Options) -> Prepare:
    client, model = grpc.InferenceServerClient(options.triton_address), bundle.digest

    def run(request: Inputs) -> list[Array]:
        tensors = [
            grpc.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
            for name, values in request.items()
        ]
        try:
            result = client.infer(model, tensors, client_timeout=_TIMEOUT)
            return [result.as_numpy(name) for name in NETWORK_OUTPUTS]
        except (InferenceServerException, ValueError) as error:  # the second is for tensors that came back empty
            raise GoferError(
                f"Triton at {options.triton_address} did not run the model {model} ({error}): start it on the "
                "repository that `gofer export --triton` wrote with this bundle"
            ) from error

    return lambda example: run
