"""Reading G1 motion files. docs/formats.md lists the kinds, and how each is told from the others."""

import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_COUNT, JOINT_NAMES
from gofer_bridge.spatial import from_euler
from gofer_sdk.motion.conventions import ISAAC_ORDER, XYZW_TO_WXYZ, find_joint_order, find_quaternion_order
from gofer_sdk.motion.motion import Motion, tidy

LARGEST_FILE = 2**30  # bytes, unpacked: hours of motion in any of these layouts
SUFFIXES = (".csv", ".npz", ".pkl")
_QPOS = 7 + JOINT_COUNT


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a file's contents may leave open."""

    fps: float | None = None
    quaternion: str | None = None  # "wxyz" or "xyzw"
    joint_order: str | None = None  # "sdk" or "isaac"


def load_motion(path: Path, hints: Hints | None = None) -> Motion:
    readers = dict(zip(SUFFIXES, (_read_csv, _read_npz, _read_pickle), strict=True))
    if path.suffix.lower() not in readers:
        raise GoferError(f"{path} is not a motion file: its name must end in {', '.join(SUFFIXES)}")
    try:
        _check_size(path.stat().st_size)
        return tidy(readers[path.suffix.lower()](path, hints or Hints()))
    except GoferError as error:
        raise GoferError(f"{path}: {error}") from error
    except (ValueError, TypeError, IndexError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise GoferError(f"{path} is damaged, or is not a G1 motion: {error}") from error


def load_folder(folder: Path) -> list[Motion]:
    paths = [
        path for path in sorted(folder.iterdir()) if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    ]
    if not paths:
        raise GoferError(f"{folder} has no motion files ({', '.join(SUFFIXES)})")
    return [load_motion(path) for path in paths]


def _read_csv(path: Path, hints: Hints) -> Motion:
    lines = enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1)
    rows = [(number, cells) for number, line in lines if (cells := _cells(line))]
    if not rows:
        raise GoferError("it is empty")
    header = [cell.lower() for cell in rows[0][1]]
    if "root_translatex" not in header:
        table = _numbers(rows, _QPOS)
        fps = hints.fps or 30.0
        if (order := hints.quaternion or find_quaternion_order(table, fps)) == "xyzw":
            table[:, 3:7] = table[:, 3:7][:, XYZW_TO_WXYZ]
        return Motion(table, fps, "LAFAN1 CSV" if order == "xyzw" else "Kimodo CSV")

    table = _numbers(rows[1:], len(header))
    root = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "xyz"]
    values = table[:, _columns(header, [*root, *JOINT_NAMES])]
    angles = np.radians(values[:, 3:])
    rotations = np.reshape([from_euler(*row) for row in angles[:, :3]], (-1, 4))
    return Motion(np.hstack([values[:, :3] / 100, rotations, angles[:, 3:]]), hints.fps or 120.0, "BONES-SEED CSV")


def _cells(line: str) -> list[str]:
    """Where semicolons or tabs part the cells, a comma can only be a decimal comma."""
    if re.search(r"[;\t]", line.strip()):
        cells = [cell.replace(",", ".") for cell in re.split(r"[;\t]", line)]
    else:
        cells = line.split(",") if "," in line else line.split()
    cells = [cell.strip().strip('"').strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    is_comment = cells and cells[0].startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cells[0])  # #REF!
    return [] if is_comment or line.lower().startswith("sep=") else cells  # which Excel reads its separator from


def _numbers(rows: list[tuple[int, list[str]]], width: int) -> Array:
    table = np.empty((len(rows), width))
    for row, (number, cells) in zip(table, rows, strict=True):
        if len(cells) != width:
            raise GoferError(f"line {number} has {len(cells)} values where {width} are expected")
        try:
            row[:] = cells
        except ValueError as error:
            raise GoferError(f"line {number} must hold only numbers ({error})") from error
    return table


def _columns(found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    names = [str(name).removesuffix("_dof").removesuffix("_joint") for name in found]
    missing = [name for name in wanted if name.removesuffix("_joint") not in names]
    if missing:
        raise GoferError(f"it has no {missing[0]}; only the 29-joint G1 is supported")
    return [names.index(name.removesuffix("_joint")) for name in wanted]


def _read_npz(path: Path, hints: Hints) -> Motion:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        fps = _fps(arrays, hints)
        if "qpos" in arrays:
            qpos = _table(arrays, "qpos", _QPOS, _QPOS + 7)
            root, joints, thing = np.split(qpos, [7, _QPOS], axis=1)
            poses = np.roll(thing, 3, axis=1) if thing.size else None
            return Motion(np.hstack([np.roll(root, 3, axis=1), joints]), fps, "OmniRetarget npz", poses)

        joints, order = _table(arrays, "joint_pos", JOINT_COUNT, _QPOS), _named_order(arrays)
        if joints.shape[1] == _QPOS:
            qpos = np.hstack([joints[:, :7], joints[:, 7:][:, order or slice(None)]])
            return Motion(qpos, fps, "holosoma npz", _object(arrays, len(qpos)))

        if "body_pos_w" not in arrays or "body_quat_w" not in arrays:
            raise GoferError("it has no root pose: body_pos_w and body_quat_w are needed beside joint_pos")
        bodies = arrays["body_pos_w"]
        root = np.hstack([bodies[:, 0], arrays["body_quat_w"][:, 0]]).astype(float)
        if order is None:
            isaac = (hints.joint_order or find_joint_order(root, joints, bodies)) == "isaac"
            order = np.argsort(ISAAC_ORDER).tolist() if isaac else list(range(JOINT_COUNT))
        return Motion(np.hstack([root, joints[:, order]]), fps, "BeyondMimic npz", _object(arrays, len(root)))


def _object(arrays: Mapping[str, Array], frames: int) -> Array | None:
    """Tracking does not need it, so an object in any other layout is left out and is no error."""
    parts = [np.squeeze(arrays[key]) for key in ("object_pos_w", "object_quat_w") if key in arrays]
    return np.hstack(parts).astype(float) if [part.shape for part in parts] == [(frames, 3), (frames, 4)] else None


def _named_order(arrays: Mapping[str, Array]) -> list[int] | None:
    try:
        names = arrays["joint_names"]
    except KeyError, ValueError:  # absent, or pickled and so not to be read
        return None
    return _columns(names.astype(str).tolist(), JOINT_NAMES)


def _read_pickle(path: Path, hints: Hints) -> Motion:
    with path.open("rb") as file:
        fields = _ArraysOnly(file).load()
    if not isinstance(fields, dict):
        raise GoferError("it does not hold a dictionary with root_pos, root_rot and dof_pos")
    rotations = _table(fields, "root_rot", 4)
    rotations = rotations if hints.quaternion == "wxyz" else rotations[:, XYZW_TO_WXYZ]
    qpos = np.hstack([_table(fields, "root_pos", 3), rotations, _table(fields, "dof_pos", JOINT_COUNT)])
    return Motion(qpos, _fps(fields, hints), "GMR pickle")


class _ArraysOnly(pickle.Unpickler):
    """Builds numpy arrays and plain containers, and refuses to import anything else."""

    _ALLOWED = (
        ("numpy", "ndarray"),
        ("numpy", "dtype"),
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy._core.multiarray", "scalar"),
        ("numpy._core.numeric", "_frombuffer"),
        ("_codecs", "encode"),
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self._ALLOWED:
            raise GoferError(f"it holds a {module}.{name}, which could run code; save it with numpy arrays only")
        return super().find_class(module, name)


def _table(arrays: Mapping[str, Any], key: str, *widths: int) -> Array:
    if key not in arrays:
        raise GoferError(f"it has no {key!r}, only {', '.join(map(str, arrays)) or 'nothing'}")
    table = np.asarray(arrays[key], float)
    if table.ndim != 2 or table.shape[1] not in widths:
        wanted = " or ".join(map(str, widths))
        raise GoferError(f"{key} has shape {table.shape}, where the 29-joint G1 needs {wanted} columns")
    return table


def _fps(arrays: Mapping[str, Any], hints: Hints) -> float:
    if hints.fps is None and "fps" not in arrays:
        raise GoferError("it does not give its frame rate: pass --fps")
    return hints.fps or float(np.ravel(arrays["fps"])[0])


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise GoferError(f"it is larger than {LARGEST_FILE // 2**20} MB: split it into shorter clips")
