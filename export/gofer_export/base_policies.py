"""A base policy's checkpoint as a bundle. The frozen encoder is named in the manifest, and not copied."""

from pathlib import Path

import numpy as np
import torch

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_NAMES
from gofer_export.bundles import GOLDEN, seal, staging
from gofer_export.graphs import save_with_checkpoint, to_onnx
from gofer_runtime import protocol
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.bundle.bundle import cpu_session
from gofer_runtime.bundle.manifest import CameraInput, PolicyManifest
from gofer_runtime.planning.images import prepare_image
from gofer_runtime.planning.spaces import KINEMATIC, TOLERANCES, Deviation
from gofer_sdk import checkpoints
from gofer_sdk.base.network import BaseNetwork
from gofer_sdk.tasks.navigation import standing_at
from gofer_server.base import hub
from gofer_server.base.encoder import FrozenEncoder
from gofer_server.base.encoder_graphs import IMAGE_SIZE
from gofer_server.base.geometry import CameraView
from gofer_server.base.networks import GOLDEN_DESCRIPTION, PERCEPTION_GRAPH, Perception

_EXAMPLE_INSTRUCTIONS = ["walk to the chair", "find the sofa", "turn left", "turn right", "turn around"]
_PROBABILITY_TOLERANCE = 1e-3
_PERCEPTION_OUTPUTS = [f"predicted_{name}" for name in Perception._fields]


def export_base_policy(checkpoint_directory: Path, output_directory: Path) -> Deviation:
    """Writes the bundle, and returns how far its chunks are from those of the checkpoint."""
    description = checkpoints.describe(checkpoint_directory)
    if description.get("unfinished") or description["trained_stages"] != ["flow", "perception"]:
        raise GoferError(f"{checkpoint_directory} is not fully trained: finish it with `gofer train base`")
    network = BaseNetwork().eval()
    checkpoints.load(checkpoint_directory, network)
    examples = checkpoints.examples(checkpoint_directory)
    noise_shape = len(examples["state"]), network.flow_head.component_count
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(noise_shape, np.float32))
    flow_inputs = {"state": examples["state"], "guidance": examples["guidance"], "noise": noise}

    image = checkpoints.examples(SHIPPED / "carry")["images"][0, 0].numpy()
    camera_pose = np.concatenate(HEAD_CAMERA.pose(standing_at((0.0, 0.0, 0.0))))
    view = CameraView.from_camera(HEAD_CAMERA, camera_pose)
    encoder = FrozenEncoder()
    golden = {"ray_features": view.compute_ray_features(), "query": encoder.encode_text(GOLDEN_DESCRIPTION)}
    perception_arrays = encoder.encode_image(prepare_image(image, *IMAGE_SIZE))
    perception_arrays |= {name: values[None] for name, values in golden.items()}
    perception_inputs = {name: torch.from_numpy(values) for name, values in perception_arrays.items()}
    with torch.no_grad():
        expected_chunks = network.flow_head(**flow_inputs).numpy()
        expected_probabilities = network.perception(**perception_inputs)[0].numpy()

    manifest = PolicyManifest(
        description="A base policy: learned heads on a frozen OWL-ViT, trained on generated rooms and scans.",
        joint_names=list(JOINT_NAMES),
        cameras={protocol.IMAGE: CameraInput.from_model(HEAD_CAMERA, IMAGE_SIZE)},
        instructions=_EXAMPLE_INSTRUCTIONS,
        precision="int8",
        flow_steps=network.flow_head.flow_steps,
        encoder=hub.OWL_VIT,
    )
    models = {
        manifest.graph: to_onnx(network.flow_head, flow_inputs, ["actions"]),
        PERCEPTION_GRAPH: to_onnx(network.perception, perception_inputs, _PERCEPTION_OUTPUTS),
    }
    tensors = {f"model/{name}": values for name, values in network.state_dict().items()}
    tensors |= {f"examples/{name}": values for name, values in examples.items()}
    with staging(output_directory) as staged:
        save_with_checkpoint(models, staged, tensors, description)
        flow_arrays = {name: values.numpy() for name, values in flow_inputs.items()}
        (chunks,) = cpu_session(staged / manifest.graph).run(None, flow_arrays)
        perception = Perception(*cpu_session(staged / PERCEPTION_GRAPH).run(None, perception_arrays))
        deviation = KINEMATIC.deviation([chunks, np.zeros(1)], [expected_chunks, np.zeros(1)])
        probability_error = np.abs(perception.class_probabilities - expected_probabilities).max()
        if not (deviation.is_within(TOLERANCES["fp32"]) and probability_error <= _PROBABILITY_TOLERANCE):
            raise GoferError(
                f"the graphs are off the checkpoint by {deviation}, and by {probability_error:.2g} in free space, so "
                "no bundle was written: check the versions of torch and onnxruntime"
            )
        golden |= {name: values[:1] for name, values in flow_arrays.items()}
        golden |= {"image": image, "class_probabilities": expected_probabilities.astype(np.float16)}
        np.savez_compressed(staged / GOLDEN, allow_pickle=False, actions=expected_chunks[:1], **golden)
        seal(staged, manifest)
    return deviation
