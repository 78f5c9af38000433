"""An exported manifest records the cameras that the network was trained for."""

import dataclasses
import json
from types import SimpleNamespace

import pytest

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA
from gofer_export.policies import _manifest
from gofer_runtime.planning.spaces import COMMAND, KINEMATIC
from gofer_runtime.protocol import IMAGES

DESCRIPTION = {"network": "compact", "instructions": ["turn around"]}


def build_manifest(space, camera_count, description):
    network = SimpleNamespace(image_size=(224, 128), space=space, cameras=IMAGES[:camera_count], flow_steps=4)
    return _manifest(network, json.loads(json.dumps(description)), "fp32")


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, HEAD_CAMERA), ({"camera": dataclasses.asdict(STOCK_CAMERA)}, STOCK_CAMERA)]
)
def test_the_head_camera_is_the_checkpoints(fields, expected):
    assert build_manifest(KINEMATIC, 1, DESCRIPTION | fields).camera.model == expected


def test_a_fetching_policy_records_where_both_of_its_cameras_are():
    cameras = build_manifest(COMMAND, 2, DESCRIPTION).robot_cameras()
    assert (cameras["head"].position, cameras["wrist"].position) == ((0.09, 0.0, 0.46), (0.02, 0.0, 0.07))
