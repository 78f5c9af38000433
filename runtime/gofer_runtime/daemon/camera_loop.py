"""A camera's process."""

import gc
from collections.abc import Callable

from gofer_bridge.camera import Camera
from gofer_bridge.compiled import Array
from gofer_runtime.daemon.board import Board
from gofer_runtime.daemon.supervisor import Life
from gofer_runtime.planning.frames import FrameIntake


def run_camera(board: Board, name: str, camera: Camera, rectify: Callable[[Array], Array] | None, life: Life) -> None:
    gc.enable()
    intake = FrameIntake(*board.image_size)
    while True:
        if captured := camera.capture():
            time, image = captured
            if intake.take(time, rectify(image) if rectify else image):
                board.frames[name].write(intake.frame)
        life.beat()
