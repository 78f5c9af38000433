"""Frames from a V4L2 or UVC device, a RealSense, a network stream, a video file or the user's own code."""

import logging
import runpy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from gofer_bridge.cameras.settings import CameraSettings
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError

_TIMEOUT, _RETRY = 2.0, 0.25  # s
_LOW_LATENCY = {
    "fflags": "nobuffer",
    "flags": "low_delay",
    "probesize": "65536",
    "analyzeduration": "1",
    "fpsprobesize": "0",
}

_MIN_RATE_SHARE = 0.95  # of the requested `fps`; drivers report 29.97 for 30

_log = logging.getLogger(__name__)


class CameraUnavailableError(GoferError):
    """The source gives no frames now, but may later: it is unplugged, busy or not yet streaming."""


@dataclass(frozen=True, kw_only=True)
class RealSenseLens:
    """The factory intrinsics of a colour stream, in pixels, with `distortion` in OpenCV's order."""

    size: tuple[int, int]
    focal_lengths: tuple[float, float]
    principal_point: tuple[float, float]
    distortion: tuple[float, ...]


class RealCamera:
    """Opens its source on demand, and again whenever it is lost."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings, self._complained = settings, False
        self._frames: Iterator[Array] | None = None

    def capture(self) -> tuple[float, Array] | None:
        try:
            image = self.read()
        except GoferError as error:
            if not self._complained:
                _log.warning("%s", error)
            self._complained = True
            time.sleep(_RETRY)
            return None
        self._complained = False
        return time.monotonic() - self._settings.latency, image

    def read(self) -> Array:
        settings = self._settings
        self._frames = self._frames or _frames_of(settings)
        try:
            image = next(self._frames)
        except (StopIteration, av.FFmpegError, OSError, RuntimeError, IndexError, ValueError, SyntaxError) as error:
            self._frames = None
            cause = getattr(error, "strerror", None) or str(error) or "it ended"
            message = f"no frames from {settings.public_source} ({cause})"
            if _is_permanent_failure(settings, error):
                raise GoferError(f"{message}: correct the file, or `source`") from error
            raise CameraUnavailableError(f"{message}: check that it is connected and not in use") from error
        return np.ascontiguousarray(image[:, : image.shape[1] // 2] if settings.side_by_side else image)


def read_realsense_lens(settings: CameraSettings) -> RealSenseLens:
    """Returns the intrinsics of the colour stream that `settings` selects, without starting it."""
    import pyrealsense2 as rs

    try:
        pipeline, config = _configure_realsense(settings)
        stream = config.resolve(rs.pipeline_wrapper(pipeline)).get_stream(rs.stream.color)
        intrinsics = stream.as_video_stream_profile().get_intrinsics()
    except RuntimeError as error:
        raise GoferError(f"cannot read the lens of {settings.source} ({error}): check that it is connected") from error
    return RealSenseLens(
        size=(intrinsics.width, intrinsics.height),
        focal_lengths=(intrinsics.fx, intrinsics.fy),
        principal_point=(intrinsics.ppx, intrinsics.ppy),
        distortion=tuple(intrinsics.coeffs),
    )


def _is_permanent_failure(settings: CameraSettings, error: Exception) -> bool:
    """Only a local file can fail for good: it is missing, is not a video, or is a script that breaks its contract."""
    if settings.is_realsense or "://" in settings.source or settings.source.startswith("/dev/"):
        return False
    return isinstance(error, ValueError | IndexError | SyntaxError) or not Path(settings.source).exists()


def _frames_of(settings: CameraSettings) -> Iterator[Array]:
    if settings.is_realsense:
        return _realsense(settings)
    return (
        _scripted(settings) if settings.source.endswith(".py") and "://" not in settings.source else _ffmpeg(settings)
    )


def _scripted(settings: CameraSettings) -> Iterator[Array]:
    if not callable(frames := runpy.run_path(settings.source).get("frames")):
        raise ValueError("it must define `frames(settings)`")
    for image in frames(settings):
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise ValueError("each frame must be a uint8 RGB array of height x width x 3")
        yield image


def _ffmpeg(settings: CameraSettings) -> Iterator[Array]:
    is_device, is_stream = settings.source.startswith("/dev/"), "://" in settings.source
    if is_device:
        container = _open_v4l2(settings)
    else:
        container = av.open(settings.source, "r", None, dict(_LOW_LATENCY) if is_stream else {}, timeout=_TIMEOUT)
    with container:
        start = None
        for frame in container.decode(container.streams.video[0]):
            if not (is_device or is_stream):  # a file is played at its own pace
                start = start or time.monotonic() - (frame.time or 0)
                time.sleep(max(start + (frame.time or 0) - time.monotonic(), 0))
            yield frame.to_ndarray(format="rgb24")


def _open_v4l2(settings: CameraSettings) -> av.container.InputContainer:
    """Opens a device for raw frames, or for MJPEG if only that gives the requested `size` and `fps`."""
    options = {"framerate": str(settings.fps)}
    if settings.size:
        options["video_size"] = "{}x{}".format(*settings.size)
    # A driver substitutes the nearest size and rate that the pixel format has, and reports no error.
    for format_options in ({}, {"input_format": "mjpeg"}):
        try:
            container = av.open(settings.source, "r", "v4l2", options | format_options, timeout=_TIMEOUT)
        except av.FFmpegError:
            continue
        stream = container.streams.video[0]
        has_size = settings.size in (None, (stream.cctx.width, stream.cctx.height))
        if has_size and (stream.average_rate or settings.fps) >= _MIN_RATE_SHARE * settings.fps:
            return container
        container.close()
    return av.open(settings.source, "r", "v4l2", options, timeout=_TIMEOUT)


def _configure_realsense(settings: CameraSettings) -> tuple[Any, Any]:
    """Returns a pipeline and a configuration for the colour stream of `realsense`, or of `realsense:SERIAL`."""
    import pyrealsense2 as rs

    pipeline = rs.pipeline()
    config = rs.config()
    if serial := settings.source.partition(":")[2]:
        config.enable_device(serial)
    config.enable_stream(rs.stream.color, *(settings.size or (0, 0)), rs.format.rgb8, settings.fps)
    if not config.can_resolve(rs.pipeline_wrapper(pipeline)):
        raise RuntimeError("no RealSense is connected that offers this size and rate")
    return pipeline, config


def _realsense(settings: CameraSettings) -> Iterator[Array]:
    pipeline, config = _configure_realsense(settings)
    pipeline.start(config)
    try:
        while True:
            yield np.asarray(pipeline.wait_for_frames(int(1000 * _TIMEOUT)).get_color_frame().get_data())
    finally:
        pipeline.stop()
