"""Houses from a folder in the layout of MolmoSpaces (github.com/allenai/molmospaces).

A scene is `NAME.xml` beside `NAME_metadata.json`, whose `objects` are keyed by body. An object's grasps are found by
its `asset_id`: in a `grasps_index.json`, or as `ASSET_ID_grasps_filtered.npz`.
"""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import pydantic
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError, problems
from gofer_sdk.houses.house import House, Thing

_METADATA, _GRASPS = "_metadata.json", "_grasps_filtered.npz"
_FINGERS_ALONG_X = np.array([(0, 0, -1), (0, 1, 0), (1, 0, 0)])  # theirs point along z; both open along y
_FLOOR = 0.02  # m. A fixed shape that reaches no higher is floor, which the twin has already.


class _Object(pydantic.BaseModel):
    asset_id: str
    category: str
    is_static: bool


class _Scene(pydantic.BaseModel):
    objects: dict[str, _Object]


class _GraspIndex(pydantic.BaseModel):
    grasp_paths: dict[str, dict[str, Path]]


class MolmoSpaces:
    """A source of houses."""

    def __init__(self, folder: Path) -> None:
        files = sorted(root / name for root, _, names in folder.walk(follow_symlinks=True) for name in names)
        described = {
            path.with_name(path.name.removesuffix(_METADATA) + ".xml"): path
            for path in files
            if path.name.endswith(_METADATA)
        }
        self.scenes = {scene: metadata for scene, metadata in described.items() if scene.is_file()}
        if not self.scenes:
            raise GoferError(f"{folder} holds no MolmoSpaces scene: each is NAME.xml beside NAME{_METADATA}")
        self._grasps = {path.name.removesuffix(_GRASPS): path for path in files if path.name.endswith(_GRASPS)}
        for index in (path for path in files if path.name == "grasps_index.json"):
            for paths in _read(index, _GraspIndex).grasp_paths.values():
                self._grasps |= {asset: index.parent / path for asset, path in paths.items()}

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(path.read_bytes() for path in self.scenes.values())).hexdigest()[:16]

    def kinds(self) -> list[str]:
        objects = (each for path in self.scenes.values() for each in _read(path, _Scene).objects.values())
        return sorted({each.category.lower() for each in objects if not each.is_static})

    def __call__(self, rng: np.random.Generator) -> House:
        return self.load(list(self.scenes)[rng.integers(len(self.scenes))])

    def load(self, scene: Path) -> House:
        """Doors and drawers are fixed where they are."""
        try:
            spec = mujoco.MjSpec.from_file(str(scene))
            data = mujoco.MjData(model := spec.compile())
        except ValueError as error:
            raise GoferError(f"MuJoCo cannot load {scene}: {' '.join(str(error).split())}") from error
        mujoco.mj_kinematics(model, data)
        _leave_out_the_floor(spec, model, data)
        objects, things = _read(self.scenes[scene], _Scene).objects, {}
        for part in (*spec.keys, *spec.actuators, *spec.equalities, *spec.tendons, *spec.sensors):
            spec.delete(part)
        for joint in list(spec.joints):
            found = objects.get(joint.parent.name)
            if joint.type == mujoco.mjtJoint.mjJNT_FREE and found and not found.is_static:
                things[joint.parent.name] = Thing(found.category.lower(), self._grasps_of(found.asset_id))
            else:
                spec.delete(joint)
        return House(spec, things)

    def _grasps_of(self, asset: str) -> Array | None:
        if (path := self._grasps.get(asset)) is None:
            return None
        try:
            with np.load(path) as file:
                transforms = file["transforms"].astype(float).reshape(-1, 4, 4)
            rotations = Rotation.from_matrix(transforms[:, :3, :3] @ _FINGERS_ALONG_X)
        except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise GoferError(f"{path} must hold `transforms`, N x 4 x 4: {error}") from error
        return np.c_[transforms[:, :3, 3], rotations.as_quat(scalar_first=True)] if len(transforms) else None


def _leave_out_the_floor(spec: Any, model: Any, data: Any) -> None:
    upward = data.geom_xmat[:, 6:]
    tops = data.geom_xpos[:, 2] + (upward * model.geom_aabb[:, :3] + np.abs(upward) * model.geom_aabb[:, 3:]).sum(1)
    for geom, top, body in zip(spec.geoms, tops, model.geom_bodyid, strict=True):
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE or (top < _FLOOR and not model.body_weldid[body]):
            geom.contype = geom.conaffinity = 0


def _read[Model: pydantic.BaseModel](path: Path, kind: type[Model]) -> Model:
    try:
        return kind.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except pydantic.ValidationError as error:
        raise GoferError(f"{path}: {problems(error, kind.model_json_schema())}") from error
