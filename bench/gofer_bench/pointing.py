"""How often `carry-base` points at the named object in photographs, beside its detector alone."""

import argparse
import collections
import csv
from pathlib import Path

import cv2
import numpy as np

from gofer_bench.rows import Row
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.planning.images import prepare_image
from gofer_server.base.encoder_graphs import IMAGE_SIZE
from gofer_server.base.networks import BaseNetworks
from gofer_server.base.policy import describe_detection

_CORNER_COLUMNS = ("x_min", "y_min", "x_max", "y_max")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=Path, help="photographs, and a boxes.csv of file, name and corners as shares of the image"
    )
    parser.add_argument("--policy", default="carry-base", help="a base policy's bundle")


def run(arguments: argparse.Namespace) -> list[Row]:
    true_boxes = collections.defaultdict(list)
    with (arguments.directory / "boxes.csv").open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            true_boxes[row["file"], row["name"]].append([float(row[column]) for column in _CORNER_COLUMNS])
    bundle = open_bundle(arguments.policy, PolicyManifest)
    networks = BaseNetworks(bundle, threads=1)
    ray_features = bundle.arrays(str(bundle.manifest.golden))["ray_features"]  # detection does not read them
    policy_misses = []
    detector_misses = []
    for (filename, name), boxes in true_boxes.items():
        photograph = cv2.imread(arguments.directory / filename, cv2.IMREAD_COLOR_RGB)
        if photograph is None:
            raise GoferError(f"{arguments.directory / filename} is missing or is not an image: correct boxes.csv")
        query = networks.encoder.encode_text(name)
        perception = networks.perceive(prepare_image(photograph, *IMAGE_SIZE), ray_features, query)
        detection = describe_detection(perception)
        policy_misses.append(detection is None or not _is_centred_in(np.array(detection["box"]), np.array(boxes)))
        detector_misses.append(not _is_centred_in(perception.boxes[0], np.array(boxes)))
    label = f"misses in {len(true_boxes)} queries"
    return [Row(label, "%", 100 * float(np.mean(policy_misses)), 100 * float(np.mean(detector_misses)), "top box")]


def _is_centred_in(box: Array, true_boxes: Array) -> bool:
    centre = (box[:2] + box[2:]) / 2
    return bool(((true_boxes[:, :2] <= centre) & (centre <= true_boxes[:, 2:])).all(axis=1).any())
