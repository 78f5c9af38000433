"""A video of a run: a third-person view, beside what the robot saw."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from tqdm import tqdm

from gofer_bridge.camera import HEAD_CAMERA, CameraModel
from gofer_bridge.compiled import Array, Record
from gofer_bridge.spatial import Quaternion, Vector, from_euler
from gofer_sdk.evaluation import chase_camera
from gofer_sdk.scenes.renderer import HEAD_VIEW, shared_renderer
from gofer_sdk.scenes.room import Room
from gofer_sdk.tasks.navigation import Episode
from gofer_sdk.video import encode_video

FPS, _QUICK_FPS = 15, 10
_SIZE = (HEAD_CAMERA.width, HEAD_CAMERA.height)
_FOV, _PITCH = math.radians(40), math.radians(24)


def film_room(episode: Episode, camera: CameraModel, truths: Array, pictures: Sequence[Record] = ()) -> bytes:
    """Returns an MP4 of `truths`. The head view is the recorded `pictures`, or else is drawn anew through `camera`."""
    size = _SIZE if pictures else HEAD_VIEW
    shown, fps = frames_of_film(truths, bool(pictures))
    is_plain_room = episode.room.splats is None and episode.room.interior is None
    renderer = shared_renderer(size, bool(pictures) and is_plain_room)  # only a plain room's floor receives shadows

    def iterate_poses(room: Room, lens: CameraModel) -> Iterator[Array]:
        renderer.show(room, episode.box, lens)
        for truth in tqdm(shown, "Video", leave=False, disable=None):
            renderer.place_box(truth["box"])
            yield truth["qpos"]

    if pictures:
        indices = np.searchsorted([picture["time"] for picture in pictures], shown["time"])
        head_views: Iterable[Array] = (cv2.resize(pictures[max(index - 1, 0)]["pixels"], size) for index in indices)
    else:
        head_views = [renderer.render(qpos) for qpos in iterate_poses(episode.room, camera)]
    room = episode.room
    if is_plain_room:
        viewpoint = _viewpoint(episode, truths["qpos"][:, :2])
        room = _opened(room, viewpoint[0])
        viewpoints = [viewpoint] * len(shown)
        vertical_fov = _FOV
    else:
        viewpoints = chase_camera.plan_chase_camera(room, shown["qpos"])
        vertical_fov = chase_camera.VERTICAL_FOV
    images = (
        np.hstack([renderer.view(qpos, *viewpoint, vertical_fov), head_view])
        for qpos, viewpoint, head_view in zip(iterate_poses(room, HEAD_CAMERA), viewpoints, head_views, strict=True)
    )
    return filmed(images, episode.instruction, fps)


def frames_of_film(truths: Array, polished: bool) -> tuple[Array, int]:
    """The truths to show, and how many a second."""
    fps = FPS if polished else _QUICK_FPS
    return truths[np.searchsorted(truths["time"], np.arange(truths["time"][0], truths["time"][-1], 1 / fps))], fps


def filmed(images: Iterable[Array], instruction: str, fps: int) -> bytes:
    return encode_video((_captioned(image, f'"{instruction}"') for image in images), fps, crf="23")


def _opened(room: Room, eye: Vector) -> Room:
    """Returns a plain `room` without the walls that would hide the robot from a camera outside, at `eye`."""
    beyond = np.array([eye[0], eye[1], -eye[0], -eye[1]]) > np.tile(room.half_size, 2)
    outward = np.array([wall.position[:2] for wall, _ in room.walls])[beyond]
    hung = [part for part in room.decorations if (outward @ part[0].position[:2] < 0.95 * (outward**2).sum(1)).all()]
    return replace(room, walls=list(itertools.compress(room.walls, ~beyond)), decorations=hung)


def _viewpoint(episode: Episode, path: Array) -> tuple[Vector, Quaternion]:
    """From the side of the robot's path that faces the middle of the room."""
    target = episode.target
    points = np.vstack([path, [(target.x, target.y)]]) if target else path
    furthest = points[np.linalg.norm(points - points[0], axis=1).argmax()]
    ends = points[np.linalg.norm(points - furthest, axis=1).argmax()], furthest
    centre, along = (points.min(axis=0) + points.max(axis=0)) / 2, ends[1] - ends[0]
    heading = math.atan2(along[1], along[0])
    side = math.copysign(1, along[0] * centre[1] - along[1] * centre[0])
    yaw = heading + side * math.radians(75)
    distance = 2.6 + 0.62 * float(np.linalg.norm(along))
    x, y = centre - distance * math.cos(_PITCH) * np.array([math.cos(yaw), math.sin(yaw)])
    return (x, y, 0.55 + distance * math.sin(_PITCH)), from_euler(0.0, _PITCH, yaw)


def _captioned(image: Array, text: str) -> Array:
    band = len(image) // 12
    image[:band] //= 3
    return cv2.putText(
        image, text, (band // 3, band * 7 // 10), cv2.FONT_HERSHEY_SIMPLEX, band / 52, (255,) * 3, 1, cv2.LINE_AA
    )
