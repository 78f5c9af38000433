"""Posed RGB-D frames, from a Polycam raw export, a `transforms.json`, or the layout of 7-Scenes."""

import io
import json
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.splats.splats import Viewpoint

type File = Any  # a `Path`, or a `zipfile.Path`
MOST_FRAMES = 20_000
_RANGE = (0.2, 5.0)  # m. Further off, a phone's depth is a guess.
_WIDEST = 640  # px: larger images are reduced, since depth has no finer detail
_HELD_UPRIGHT = 0.7  # the mean of the images' up. If they lie on their side, it cancels as the camera turns.
_FROM_OPENGL = np.diag([1.0, -1, -1, 1])


@dataclass(frozen=True)
class Frame:
    view: Viewpoint  # of the depth image, at any size
    colour: File
    depth: File
    confidence: File | None = None
    depth_unit: float = 0.001  # m
    distortion: tuple[float, ...] = ()
    colour_zoom: float = 1.0  # the colour camera's focal length, over the depth camera's

    def read_colour(self) -> tuple[Array, Viewpoint]:
        image = _decode(self.colour, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        image, view = self._fitted(image, cv2.INTER_AREA)
        return image, replace(view, focal=(view.focal[0] * self.colour_zoom, view.focal[1] * self.colour_zoom))

    def read_depth(self) -> tuple[Array, Viewpoint]:
        """In metres, and 0 where there is none to trust."""
        if self.depth.name.endswith(".npy"):
            depth = np.load(io.BytesIO(self.depth.read_bytes()), allow_pickle=False).squeeze()
        else:
            depth = _decode(self.depth, cv2.IMREAD_UNCHANGED)
        if depth.ndim != 2 or depth.dtype == np.uint8:
            raise GoferError(f"{self.depth} is a picture of depth, and not depth: it needs one channel of 16 bits")
        depth = depth.astype(np.float32) * self.depth_unit
        trusted = (depth > _RANGE[0]) & (depth < _RANGE[1])
        if self.confidence is not None:
            trusted &= _decode(self.confidence, cv2.IMREAD_GRAYSCALE) > 0
        return self._fitted(np.where(trusted, depth, 0), cv2.INTER_NEAREST_EXACT)

    def _fitted(self, image: Array, interpolation: int) -> tuple[Array, Viewpoint]:
        if (shrink := _WIDEST / max(image.shape)) < 1:
            image = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=interpolation)
        view = self.view.resized((image.shape[1], image.shape[0]))
        if any(self.distortion):
            maps = cv2.initUndistortRectifyMap(
                view.matrix, np.array(self.distortion), np.eye(3), view.matrix, view.size, cv2.CV_32FC1
            )
            image = cv2.remap(image, *maps, cv2.INTER_NEAREST)
        return image, view


@dataclass(frozen=True)
class Capture:
    frames: list[Frame]
    skipped: int  # listed, but without an image, a depth image or a pose
    up: Array | None  # roughly: as the format says, or as the camera was held


def load_capture(path: Path) -> Capture:
    """`path` is a folder, a zip of one, or a `transforms.json`."""
    path.stat()
    try:
        if path.suffix.lower() == ".json":
            listed, up = list(_from_transforms(path)), None
        else:
            listed, up = _from_folder(path if path.is_dir() else zipfile.Path(path))
    except (ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise GoferError(f"{path} is damaged, or is not a capture: {error!r}") from error
    frames = [
        frame
        for frame in listed
        if frame and frame.colour.is_file() and frame.depth.is_file() and _is_rigid(frame.view.pose)
    ]
    if not 3 <= len(frames) <= MOST_FRAMES:
        raise GoferError(
            f"{path} has {len(frames)} frames with colour, depth and a rigid pose, of {len(listed)} listed: "
            f"it needs 3 to {MOST_FRAMES:,}"
        )
    held = -np.mean([frame.view.pose[:3, 1] for frame in frames], axis=0)
    if up is None and np.linalg.norm(held) > _HELD_UPRIGHT:
        up = held / np.linalg.norm(held)
    return Capture(frames, len(listed) - len(frames), up)


def _from_folder(folder: File) -> tuple[list[Frame | None], Array | None]:
    if (folder / "keyframes").is_dir():
        return list(_from_polycam(folder / "keyframes")), np.array([0.0, 1.0, 0.0])
    if (folder / "transforms.json").is_file():
        return list(_from_transforms(folder / "transforms.json")), None
    if (folder / "camera-intrinsics.txt").is_file():
        return list(_from_seven_scenes(folder)), None
    if len(inner := _entries(folder)) == 1 and inner[0].is_dir():
        return _from_folder(inner[0])
    raise GoferError(f"{folder} is not a capture: it has no keyframes, transforms.json or camera-intrinsics.txt")


def _from_polycam(keyframes: File) -> Iterator[Frame]:
    """Polycam leaves the corrected cameras out when a scan is too large to optimise on the phone."""
    corrected = "corrected_" * (
        (keyframes / "corrected_cameras").is_dir() and bool(_entries(keyframes / "corrected_cameras"))
    )
    for file in _entries(keyframes / f"{corrected}cameras"):
        camera, stamp = json.loads(file.read_bytes()), file.stem
        pose = np.array([*([camera[f"t_{row}{column}"] for column in range(4)] for row in range(3)), (0, 0, 0, 1)])
        optics = (camera["fx"], camera["fy"]), (camera["cx"], camera["cy"]), (camera["width"], camera["height"])
        confidence = keyframes / "confidence" / f"{stamp}.png"
        yield Frame(
            Viewpoint(pose @ _FROM_OPENGL, *optics),
            keyframes / f"{corrected}images" / f"{stamp}.jpg",
            keyframes / "depth" / f"{stamp}.png",
            confidence if confidence.is_file() else None,
        )


def _from_transforms(path: File) -> Iterator[Frame | None]:
    """As nerfstudio and instant-ngp write it. A frame's own values override the file's."""
    whole = json.loads(path.read_bytes())
    if not any("depth_file_path" in frame or "depth_path" in frame for frame in whole["frames"]):
        raise GoferError(
            f"{path} has no depth images, and so no metric scale: train splats from it with another tool, "
            "and bring them in with `gofer scene import --ceiling`"
        )
    for own in whole["frames"]:
        frame = whole | own
        if "FISHEYE" in frame.get("camera_model", ""):
            raise GoferError(f"{path} has a fisheye camera: undistort its images first")
        if not (depth := frame.get("depth_file_path") or frame.get("depth_path")):
            yield None
            continue
        width, height = int(frame["w"]), int(frame["h"])
        focal = frame.get("fl_x") or width / 2 / math.tan(frame["camera_angle_x"] / 2)
        optics = (focal, frame.get("fl_y", focal)), (frame.get("cx", width / 2), frame.get("cy", height / 2))
        colour, depth = (Path(name.replace("\\", "/")) for name in (frame["file_path"], depth))
        yield Frame(
            Viewpoint(
                np.vstack([frame["transform_matrix"][:3], (0, 0, 0, 1)]) @ _FROM_OPENGL, *optics, (width, height)
            ),
            path.parent / str(colour if colour.suffix else colour.with_suffix(".png")),
            path.parent / str(depth),
            depth_unit=frame.get("integer_depth_scale") or frame.get("depth_unit_scale_factor", 0.001),
            distortion=tuple(frame.get(key, 0.0) for key in ("k1", "k2", "p1", "p2", "k3")),
        )


def _from_seven_scenes(folder: File) -> Iterator[Frame | None]:
    matrix, files = _matrix(folder / "camera-intrinsics.txt", 3), _entries(folder)
    colours = {file.name.partition(".color.")[0]: file for file in files if ".color." in file.name}
    if not colours:
        return
    height, width = _decode(next(iter(colours.values())), cv2.IMREAD_GRAYSCALE).shape
    optics = (matrix[0, 0], matrix[1, 1]), (matrix[0, 2] + 0.5, matrix[1, 2] + 0.5), (width, height)
    for name, colour in colours.items():
        pose = folder / f"{name}.pose.txt"
        yield (
            Frame(Viewpoint(_matrix(pose, 4), *optics), colour, folder / f"{name}.depth.png")
            if pose.is_file()
            else None
        )


def _entries(folder: File) -> list[File]:
    """Without what macOS and other systems hide in folders."""
    return sorted((entry for entry in folder.iterdir() if not entry.name.startswith((".", "__"))), key=str)


def _matrix(file: File, side: int) -> Array:
    return np.array(file.read_text(encoding="utf-8-sig").split(), float).reshape(side, side)


def _is_rigid(pose: Array) -> bool:
    return bool(np.isfinite(pose).all() and np.allclose(pose[:3, :3].T @ pose[:3, :3], np.eye(3), atol=0.02))


def _decode(file: File, flags: int) -> Array:
    data = np.frombuffer(file.read_bytes(), np.uint8)
    if not len(data) or (image := cv2.imdecode(data, flags)) is None:
        raise GoferError(f"{file} is cut off, or is not an image")
    return image
