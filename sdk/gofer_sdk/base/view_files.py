"""The files of rendered training views: one safetensors shard for each room, with JPEG images and their labels."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import safetensors
import safetensors.numpy

from gofer_bridge.compiled import Array
from gofer_bridge.files import replacing
from gofer_sdk.base.labels import ViewLabels
from gofer_server.base.geometry import CameraView

MAX_OBJECTS = 40  # labelled in one view
_JPEG_QUALITY = 88


def write_shard(path: Path, samples: Sequence[tuple[Array, CameraView, ViewLabels]], is_exhaustive: bool) -> None:
    """Writes `samples` of an RGB image, its view and its labels. `is_exhaustive` says that every object is named."""
    names = sorted({name for _, _, labels in samples for name in labels.object_names})
    tensors: dict[str, Array] = {}
    for index, (image, view, labels) in enumerate(samples):
        object_count = min(len(labels.object_names), MAX_OBJECTS)
        name_indices = np.full(MAX_OBJECTS, -1)
        name_indices[:object_count] = [names.index(name) for name in labels.object_names[:object_count]]
        boxes = np.zeros((MAX_OBJECTS, 4), np.float32)
        boxes[:object_count] = labels.object_boxes[:object_count]
        fields = {
            "jpeg": cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1],
            "pose": view.pose,
            "field_of_view": view.field_of_view,
            "cell_classes": labels.cell_classes,
            "ranges": labels.ranges.astype(np.float16),
            "object_names": name_indices,
            "object_boxes": boxes,
        }
        tensors |= {f"{index}/{name}": np.ascontiguousarray(values) for name, values in fields.items()}
    metadata = {"view_count": len(samples), "names": names, "is_exhaustive": is_exhaustive}
    with replacing(path) as partial_path:
        safetensors.numpy.save_file(tensors, partial_path, {"views": json.dumps(metadata)})


class ViewShard:
    def __init__(self, path: Path) -> None:
        self.path = path
        with safetensors.safe_open(path, "np") as file:
            metadata = json.loads(file.metadata()["views"])
        self.view_count: int = metadata["view_count"]
        self.names: list[str] = metadata["names"]
        self.is_exhaustive: bool = metadata["is_exhaustive"]

    def read_image(self, index: int) -> Array:
        with safetensors.safe_open(self.path, "np") as file:
            return np.asarray(cv2.imdecode(file.get_tensor(f"{index}/jpeg"), cv2.IMREAD_COLOR_RGB))

    def read_labels(self, index: int) -> dict[str, Array]:
        """Returns the labels of view `index` and its `ray_features`. `object_names` index `names`, or are -1."""
        with safetensors.safe_open(self.path, "np") as file:
            view = CameraView(file.get_tensor(f"{index}/pose"), file.get_tensor(f"{index}/field_of_view"))
            fields = ("cell_classes", "ranges", "object_names", "object_boxes")
            labels = {name: file.get_tensor(f"{index}/{name}") for name in fields}
        return labels | {"ray_features": view.compute_ray_features()}
