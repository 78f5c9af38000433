from dataclasses import replace

import cv2
import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.scene import Shape, Solid
from gofer_bridge.twin.head_camera import TwinCamera
from gofer_sdk.scenes.room import Finish, empty_room
from gofer_sdk.tasks.navigation import standing_at

STAND = standing_at((-2.0, 0.0, 0.0))


@pytest.mark.parametrize(("distance", "half_height"), [(4.0, 0.45), (0.5, 0.15)])
def test_it_sees_an_object_4_m_away_and_a_box_on_the_floor_half_a_metre_ahead(renderer, rng, distance, half_height):
    room = replace(empty_room(rng), decorations=[])
    renderer.show(room)
    bare = renderer.render(STAND)
    box = Solid(Shape.BOX, (0.15, 0.15, half_height), (distance - 2 + 0.15, 0.0, half_height))
    renderer.show(replace(room, decorations=[(box, Finish((1.0, 0.0, 0.0), 0))]))
    image = renderer.render(STAND)
    rows, columns = np.nonzero((image != bare).any(axis=2))
    assert (image[rows, columns].mean(axis=0) > (60, -1, -1)).all()
    assert image[rows, columns, 1:].max() == 0

    corners = box.position + np.array(np.meshgrid(*[(-1, 1)] * 3)).reshape(3, -1).T * box.half_size
    expected = HEAD_CAMERA.project(STAND, corners) * image.shape[1::-1]
    top = expected[corners[:, 2] > 0]
    assert ((top > 0) & (top < image.shape[1::-1])).all()
    expected = np.minimum(expected, image.shape[1::-1])  # the near box's lowest edge is cut off
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == pytest.approx(
        (*expected.min(0), *expected.max(0)), abs=2
    )


def test_turning_blurs_the_image_along_the_turn(rng):
    class Noise:
        def render(self, qpos):
            return np.random.default_rng(1).integers(200, size=(188, 336, 3), dtype=np.uint8)

    def edges(spin):
        image = TwinCamera(Noise(), rng).expose(STAND, np.r_[0, 0, 0, spin, np.zeros(29)])
        return np.array([cv2.Sobel(image, cv2.CV_32F, *way, ksize=1).std() for way in ((1, 0), (0, 1))])

    across, down = edges((0, 0, 2.5)) / edges((0, 0, 0))
    assert across < 0.75 * down < 0.5
    across, down = edges((0, 2.5, 0)) / edges((0, 0, 0))
    assert down < 0.75 * across < 0.5
