"""Renders labelled views from random poses and cameras, in cluttered generated rooms and in varied scans."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gofer_bridge.camera import HEAD_CAMERA, STOCK_CAMERA, CameraModel
from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_COUNT, JOINT_NAMES
from gofer_bridge.spatial import from_euler, multiply
from gofer_bridge.twin.head_camera import TwinCamera
from gofer_runtime.control.reference import JOINTS
from gofer_sdk.base.labels import RoomLabeller, ViewLabels
from gofer_sdk.base.view_files import ViewShard, write_shard
from gofer_sdk.parallel import run_jobs
from gofer_sdk.scans.scene import Scene
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.cluttered import generate_cluttered_room, vary_scan
from gofer_sdk.scenes.randomisation import Developer, Look, Randomisation
from gofer_sdk.scenes.renderer import shared_renderer
from gofer_sdk.scenes.room import Room
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.navigation import standing_at
from gofer_server.base.encoder_graphs import IMAGE_SIZE
from gofer_server.base.geometry import CELL_GRID, HIDDEN, CameraView
from gofer_server.base.guidance import MAX_BACKWARD_LEAN

_VIEWS_PER_SHARD = 24
_VIEWS_PER_LOOK = 6  # which share a camera and its colour changes
_SCAN_INTERVAL = 5  # one shard in this many is of a scan
_MIN_CLEARANCE = 0.33  # m around a pose
_BLANK_SHARE = 0.01  # of the images, which are replaced by noise so that a broken camera shows no free floor
_POSE_ERROR = 0.012  # rad, the standard deviation of the error in the camera orientation that the heads are given
_WAIST_ROLL = JOINTS + JOINT_NAMES.index("waist_roll_joint")
_WAIST_PITCH = JOINTS + JOINT_NAMES.index("waist_pitch_joint")
_SHOULDER_PITCHES = [JOINTS + JOINT_NAMES.index(f"{side}_shoulder_pitch_joint") for side in ("left", "right")]


def render_views(
    output_directory: Path,
    assets_directory: Path,
    seed: int,
    workers: int,
    stream: Stream,
    view_count: int,
    scenes: Sequence[Scene],
) -> list[ViewShard]:
    """Returns shards with at least `view_count` views, and renders those that `output_directory` lacks.

    The validation `stream` uses the test split of the assets, and any other the training split.
    """
    split = "test" if stream is Stream.VALIDATION else "train"
    scene_directories = tuple(scene.folder for scene in scenes)
    renderer = ShardRenderer(output_directory, AssetLibrary(assets_directory, split), scene_directories, stream, seed)
    indices = range(max(math.ceil(view_count / _VIEWS_PER_SHARD), 1))
    missing = [index for index in indices if not renderer.get_path(index).exists()]
    list(run_jobs(renderer.render_shard, missing, workers, "Rendering views"))
    return [ViewShard(renderer.get_path(index)) for index in indices]


@dataclasses.dataclass(frozen=True)
class ShardRenderer:
    output_directory: Path
    library: AssetLibrary
    scene_directories: tuple[Path, ...]
    stream: Stream
    seed: int

    def get_path(self, index: int) -> Path:
        return self.output_directory / f"{self.stream.name.lower()}-{index:05}.safetensors"

    def render_shard(self, index: int) -> None:
        rng = generator(self.stream, self.seed, index)
        is_scan = bool(self.scene_directories) and index % _SCAN_INTERVAL == _SCAN_INTERVAL - 1
        if is_scan:
            directory = self.scene_directories[index // _SCAN_INTERVAL % len(self.scene_directories)]
            room = vary_scan(rng, _load_scan(directory), self.library)
        else:
            room = generate_cluttered_room(rng, self.library)
        renderer = shared_renderer(IMAGE_SIZE)
        labeller = RoomLabeller(room)
        positions = _sample_positions(rng, room)
        samples = []
        for look_positions in positions.reshape(-1, _VIEWS_PER_LOOK, 2):
            look = Look.draw(
                rng, Randomisation.ALL if rng.random() < 0.6 else Randomisation.CAMERA, _sample_camera(rng)
            )
            renderer.show(room, None, look.camera)
            sensor = TwinCamera(renderer, rng, camera=look.camera)
            develop = Developer(look, rng, IMAGE_SIZE)
            for position in look_positions:
                qpos, qvel = _sample_state(rng, position, look.camera)
                image = develop(sensor.expose(qpos, qvel))
                camera_position, rotation = look.camera.pose(qpos)
                labels = labeller.label_view(CameraView.from_camera(look.camera, np.r_[camera_position, rotation]))
                if rng.random() < _BLANK_SHARE:
                    image, labels = _sample_blank_view(rng, image.shape)
                estimated_rotation = multiply(rotation, from_euler(*rng.normal(0, _POSE_ERROR, 3)))
                estimated_view = CameraView.from_camera(look.camera, np.r_[camera_position, estimated_rotation])
                samples.append((image, estimated_view, labels))
        write_shard(self.get_path(index), samples, is_exhaustive=not is_scan)


@functools.cache
def _load_scan(directory: Path) -> Room:
    return Scene(directory).room()


def _sample_positions(rng: np.random.Generator, room: Room) -> Array:
    candidates = rng.uniform(-1, 1, (4000, 2)) * room.half_size
    candidates = candidates[room.gaps(candidates) > _MIN_CLEARANCE]
    if not len(candidates):
        raise GoferError(f"a scene has no walkable floor that is {_MIN_CLEARANCE} m clear: check its annotation")
    return np.resize(candidates, (_VIEWS_PER_SHARD, 2))


def _sample_camera(rng: np.random.Generator) -> CameraModel:
    selector = rng.random()
    if selector < 0.5:
        return HEAD_CAMERA
    if selector < 0.8:
        return STOCK_CAMERA
    return dataclasses.replace(
        HEAD_CAMERA,
        width=round(HEAD_CAMERA.height * rng.uniform(4 / 3, 1.8)),
        vertical_fov=math.radians(rng.uniform(40, 78)),
        position=(rng.uniform(0.05, 0.12), rng.uniform(-0.06, 0.06), rng.uniform(0.3, 0.55)),
        tilt=(0.0, math.radians(rng.uniform(15, 50)), 0.0),
    )


def _sample_state(rng: np.random.Generator, position: Array, camera: CameraModel) -> tuple[Array, Array]:
    """Returns the qpos and qvel of a robot that walks or turns at `position`, leaning back if its camera looks down."""
    qpos = standing_at((position[0], position[1], rng.uniform(-math.pi, math.pi)))
    qpos[_WAIST_ROLL] = rng.normal(0, 0.02)
    qpos[_WAIST_PITCH] = rng.normal(0, 0.03)
    if camera.tilt[1] - camera.vertical_fov / 2 > 0.15:
        qpos[_WAIST_PITCH] -= MAX_BACKWARD_LEAN * min(rng.uniform(0, 2), 1)
    qpos[_SHOULDER_PITCHES] += rng.normal(0, 0.15, 2)
    qvel = np.zeros(6 + JOINT_COUNT)
    qvel[3:6] = rng.normal(0, (0.1, 0.15, 0.5))
    return qpos, qvel


def _sample_blank_view(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Array, ViewLabels]:
    amplitude = rng.choice([2, 30, 255])
    image = rng.integers(256 - amplitude) + rng.integers(amplitude, size=shape)
    labels = ViewLabels(np.full(CELL_GRID, HIDDEN, np.uint8), np.zeros(CELL_GRID), [], np.zeros((0, 4)))
    return image.astype(np.uint8), labels
