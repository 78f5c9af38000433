"""Writing video and pictures."""

import io
from collections.abc import Iterable
from pathlib import Path

import av
import cv2

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.files import replacing


def write_picture(path: Path, image: Array) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise GoferError(f"{path} must end in .png or .jpg")
    with replacing(path) as partial:
        partial.write_bytes(cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].data)


def encode_video(images: Iterable[Array], fps: int, **x264: str) -> bytes:
    """RGB images to H.264 in an MP4 file."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        # Its AVX-512 rate control gives other bytes for the same frames from one run to the next.
        stream = container.add_stream(
            "libx264", fps, {"preset": "veryfast", "x264-params": "cpu-independent=1", **x264}
        )
        for index, image in enumerate(images):
            if index == 0:
                stream.cctx.height, stream.cctx.width, _ = image.shape
                stream.cctx.pix_fmt, stream.cctx.thread_count = "yuv420p", 1
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
