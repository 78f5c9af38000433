"""Reading a camera's frame size and factory intrinsics before the daemon starts.

Each query runs in a child process: the daemon forks later, and a driver's threads and USB handles do not survive that.
"""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.cameras.sources import RealCamera, RealSenseLens, read_realsense_lens
from gofer_bridge.errors import GoferError


def probe_frame_size(settings: CameraSettings) -> tuple[int, int]:
    """Returns the (width, height) of the camera's frames, in pixels, after any `side_by_side` crop."""
    if settings.uses_device_intrinsics:
        return probe_realsense_lens(settings).size
    return _run_in_child_process(_read_frame_size, settings)


@functools.cache  # so that the camera's process inherits the result, and does not query a streaming device
def probe_realsense_lens(settings: CameraSettings) -> RealSenseLens:
    """Returns the factory intrinsics of the colour stream that `settings` selects."""
    return _run_in_child_process(read_realsense_lens, settings)


def _read_frame_size(settings: CameraSettings) -> tuple[int, int]:
    height, width, _ = RealCamera(settings).read().shape
    return width, height


def _run_in_child_process[T](query: Callable[[CameraSettings], T], settings: CameraSettings) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        try:
            return executor.submit(query, settings).result()
        except BrokenExecutor as error:
            raise GoferError(f"the driver of {settings.public_source} crashed: check its `source`") from error
