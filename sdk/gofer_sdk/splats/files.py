"""Reading and writing splats. docs/formats.md lists the kinds. gsply decodes the packed ones."""

import gzip
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.files import replacing
from gofer_sdk.splats.ply import check_count, encode_tables, read_tables
from gofer_sdk.splats.sog import INDEX_NAMES, is_sog_directory, read_sog_archive, read_sog_directory
from gofer_sdk.splats.splats import SH_C0, Splats, convert_from_gsply

SUFFIXES = (".ply", ".spz", ".sog", ".splat")
_MESHES = (".obj", ".stl", ".glb", ".gltf", ".fbx", ".usdz", ".las", ".laz", ".e57", ".xyz", ".pcd", ".pts")
_WIDEST_PACKED = 100  # bytes a splat, in SPZ
_FIRST_ZSTD_SPZ_VERSION = 4
_FLAT = 1e-4  # of a 2D Gaussian's width: the thickness that it is given
_SPLAT_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 4), ("rotation", "u1", 4)])
_CHUNK_BOUNDS = [f"{end}_{part}{axis}" for part in ("", "scale_") for end in ("min", "max") for axis in "xyz"]
_CHUNK_COLOURS = [f"{end}_{channel}" for end in ("min", "max") for channel in "rgb"]
_PACKED = [f"packed_{part}" for part in ("position", "rotation", "scale", "color")]


def holds_splats(path: Path) -> bool:
    if path.name in INDEX_NAMES:
        return is_sog_directory(path.parent)
    return path.suffix.lower() in SUFFIXES or is_sog_directory(path)


def load_splats(path: Path) -> Splats:
    """Splats that cannot be drawn, such as those that training left not a number, are dropped."""
    try:
        with np.errstate(all="ignore"):
            splats = _read(path)
            lengths = np.linalg.norm(splats.rotations, axis=1, keepdims=True)
            columns = splats.means, splats.scales, 1 / lengths, splats.opacities, splats.colours, splats.harmonics
            sound = np.all([np.isfinite(column).all(axis=tuple(range(1, column.ndim))) for column in columns], axis=0)
            np.divide(splats.rotations, lengths, out=splats.rotations)
            np.maximum(splats.scales, 1e-12, out=splats.scales)
        if 2 * sound.sum() <= len(splats):
            raise GoferError("it holds no splats" if not len(splats) else "most of its values are not numbers")
    except GoferError as error:
        raise GoferError(f"{path}: {error}") from error
    except (EOFError, struct.error, zipfile.BadZipFile) as error:
        raise GoferError(f"{path}: it is cut off: copy or download it again") from error
    except (ValueError, TypeError, AttributeError, LookupError, RuntimeError, gzip.BadGzipFile, zlib.error) as error:
        raise GoferError(f"{path}: it is cut off or damaged ({error}): export it again") from error
    return splats if sound.all() else splats[sound]


def save_splats(path: Path, splats: Splats) -> None:
    """As the PLY that every splat viewer reads."""
    opacities = splats.opacities.clip(1e-6, 1 - 1e-6)
    parts = {
        "f_dc": (splats.colours - 0.5) / SH_C0,
        "f_rest": splats.harmonics.transpose(0, 2, 1).reshape(len(splats), -1),
        "scale": np.log(splats.scales),
        "rot": splats.rotations,
    }
    names = [*"xyz", "opacity", *(f"{name}_{i}" for name, part in parts.items() for i in range(part.shape[1]))]
    values = np.column_stack([splats.means, np.log(opacities / (1 - opacities)), *parts.values()])
    with replacing(path) as partial:
        partial.write_bytes(encode_tables({"vertex": _table(values, names, "<f4")}))


def _read(path: Path) -> Splats:
    """By its first bytes, since tools differ in how they name files. Only `.splat` has none to go by."""
    if path.is_dir() or path.name in INDEX_NAMES:
        return read_sog_directory(path if path.is_dir() else path.parent)
    with path.open("rb") as file:
        start = file.read(4)
    if start[:3] == b"ply":
        return _read_ply(path)
    if start == b"PK\x03\x04" and path.suffix.lower() not in _MESHES:
        with zipfile.ZipFile(path) as archive:
            return read_sog_archive(archive)
    if path.suffix.lower() == ".splat":
        return _read_rows(path)
    if start == b"NGSP" or start[:2] == b"\x1f\x8b":
        return _read_spz(path, zipped=start != b"NGSP")
    if path.suffix.lower() in _MESHES:
        raise GoferError("it is a plain mesh or point cloud, not Gaussian splats: export splats, or reconstruct them")
    raise GoferError("it is empty" if not start else f"it is not a splat file ({', '.join(SUFFIXES)})")


def _read_ply(path: Path) -> Splats:
    from scipy.special import expit  # imported late, to keep the start-up of the demo short

    tables = read_tables(path)
    if (vertex := tables.get("vertex")) is None:
        raise GoferError("it holds no splats")
    if "chunk" in tables:
        return _read_compressed(tables)
    names = vertex.dtype.names or ()
    if not ({"scale_0", "scale_1", "rot_3"} <= set(names) and {"opacity", "opacity_linear"} & set(names)):
        raise GoferError(
            "it is a plain point cloud, not Gaussian splats: its points have no scale, rotation or opacity"
        )

    def numbered(prefix: str) -> Array:
        return _columns(vertex, [f"{prefix}_{i}" for i in range(sum(name.startswith(f"{prefix}_") for name in names))])

    scales = np.exp(numbered("scale"))
    scales = np.hstack([scales, _FLAT * scales])[:, :3]
    colours = 0.5 + SH_C0 * numbered("f_dc") if "f_dc_0" in names else _columns(vertex, ["red", "green", "blue"]) / 255
    harmonics = numbered("f_rest").reshape(len(vertex), 3, -1).transpose(0, 2, 1)
    if harmonics.shape[1] not in (0, 3, 8, 15, 24):
        raise GoferError(f"its {3 * harmonics.shape[1]} f_rest columns are not whole bands of harmonics")
    if "opacity_linear" in names:  # splat-transform's column for opacities that may exceed 1
        opacities = _columns(vertex, ["opacity_linear"])[:, 0].clip(0, 1)
    else:
        opacities = expit(_columns(vertex, ["opacity"])[:, 0])
    return Splats(_columns(vertex, list("xyz")), scales, numbered("rot"), opacities, colours, harmonics[:, :15])


def _read_compressed(tables: dict[str, Array]) -> Splats:
    """Older files give no range for their colours, which gsply expects."""
    import gsply

    chunks, vertex = tables["chunk"], tables["vertex"]
    if len(chunks) != -(-len(vertex) // 256):
        raise GoferError(f"it has {len(chunks):,} chunks for {len(vertex):,} splats, where each must hold 256")
    whole_range = np.tile(np.repeat([0, 1], 3), (len(chunks), 1))
    colours = _columns(chunks, _CHUNK_COLOURS) if "min_r" in (chunks.dtype.names or ()) else whole_range
    usual = {
        "chunk": _table(np.hstack([_columns(chunks, _CHUNK_BOUNDS), colours]), _CHUNK_BOUNDS + _CHUNK_COLOURS, "<f4"),
        "vertex": _table(structured_to_unstructured(vertex[_PACKED]), _PACKED, "<u4"),
    }
    return convert_from_gsply(
        gsply.decompress_from_bytes(encode_tables(usual | ({"sh": tables["sh"]} if "sh" in tables else {})))
    )


def _read_spz(path: Path, zipped: bool) -> Splats:
    import gsply
    import zstandard

    with gzip.open(path) if zipped else path.open("rb") as file:
        magic, version, count = struct.unpack("<4sII", file.read(12))
        if magic != b"NGSP":
            raise GoferError("it is a gzip file, but not SPZ: unpack it first")
        check_count(count)
        file.seek(_WIDEST_PACKED * count + 2**16)
        if file.read(1):
            raise GoferError(f"it is far too long for its {count:,} splats")
    if not zipped and version < _FIRST_ZSTD_SPZ_VERSION:
        with tempfile.NamedTemporaryFile(suffix=".spz") as container:  # gsply reads these versions only from gzip files
            container.write(gzip.compress(path.read_bytes(), compresslevel=0))
            container.flush()
            return convert_from_gsply(gsply.read_spz(container.name))
    try:
        return convert_from_gsply(gsply.read_spz(path))
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def _read_rows(path: Path) -> Splats:
    count, left_over = divmod(path.stat().st_size, _SPLAT_ROW.itemsize)
    check_count(count)
    if left_over:
        raise GoferError(f"it is cut off, {left_over} bytes into a splat: copy or download it again")
    rows = np.fromfile(path, _SPLAT_ROW)
    colours, rotations = rows["colour"] / np.float32(255), (rows["rotation"] - np.float32(128)) / 128
    if count and np.median(np.abs(np.linalg.norm(rotations, axis=1) - 1)) > 0.05:
        raise GoferError("it is not in the .splat layout, of 32 bytes a splat")
    harmonics = np.zeros((count, 0, 3), np.float32)
    return Splats(rows["mean"].copy(), rows["scale"].copy(), rotations, colours[:, 3], colours[:, :3], harmonics)


def _columns(table: Array, names: list[str]) -> Array:
    return structured_to_unstructured(table[names], np.float32, copy=True) if names else np.zeros((len(table), 0), "f4")


def _table(values: Array, names: list[str], kind: str) -> Array:
    return unstructured_to_structured(np.ascontiguousarray(values, kind), names=names)
