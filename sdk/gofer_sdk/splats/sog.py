"""Reads PlayCanvas's SOG files, versions 1 to 3, and streamed SOG level-of-detail (LOD) trees."""

import collections
import dataclasses
import io
import json
import zipfile
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.splats.ply import check_count
from gofer_sdk.splats.splats import MOST_SPLATS, Splats, concatenate_splats, convert_from_gsply

LOD_INDEX_NAME = "lod-meta.json"
SOG_INDEX_NAME = "meta.json"
INDEX_NAMES = (LOD_INDEX_NAME, SOG_INDEX_NAME)  # in order of precedence
_MAX_INDEX_BYTES = 2**26
_MAX_TEXTURE_BYTES = 8 * MOST_SPLATS
_MAX_TEXTURE_BYTES_PER_SPLAT = 100
_OPAQUE_BYTE = 204  # version 3 stores 204 * sqrt(opacity)


def is_sog_directory(directory: Traversable) -> bool:
    """Whether `directory` holds a LOD tree, or a `meta.json` that is SOG's: other tools use that file name too."""
    if (directory / LOD_INDEX_NAME).is_file():
        return True
    if not (directory / SOG_INDEX_NAME).is_file():
        return False
    return b'"means"' in _read_member(directory, SOG_INDEX_NAME, _MAX_INDEX_BYTES)


def read_sog_archive(archive: zipfile.ZipFile) -> Splats:
    """Reads the outermost LOD tree or SOG in `archive`."""
    members = [PurePosixPath(name) for name in archive.namelist()]
    indices = [member for member in members if member.name in INDEX_NAMES]
    outermost = min(indices, key=lambda member: len(member.parts), default=PurePosixPath(SOG_INDEX_NAME))
    return read_sog_directory(zipfile.Path(archive).joinpath(*outermost.parent.parts))


def read_sog_directory(directory: Traversable) -> Splats:
    """Reads the LOD tree or the SOG in `directory`, which is on disk or in a zip archive."""
    if (directory / LOD_INDEX_NAME).is_file():
        return _read_lod_tree(directory)
    return _read_sog(directory)


def _read_lod_tree(directory: Traversable) -> Splats:
    """Reads the finest level within `MOST_SPLATS`, and the environment. Each level covers the whole scene."""
    index = _read_index(directory, LOD_INDEX_NAME, newest_version=1)
    splat_counts = collections.Counter[int]()
    chunk_paths = collections.defaultdict[int, set[str]](set)
    nodes = [index["tree"]]
    while nodes:
        node = nodes.pop()
        nodes.extend(node.get("children", ()))
        for level, reference in node.get("lods", {}).items():
            splat_counts[int(level)] += reference["count"]
            chunk_paths[int(level)].add(index["filenames"][reference["file"]])
    if not splat_counts:
        raise GoferError("it holds no splats")
    check_count(min(splat_counts.values()))
    finest_level = min(level for level, count in splat_counts.items() if count <= MOST_SPLATS)
    paths = sorted(chunk_paths[finest_level])
    if index.get("environment"):
        paths.append(index["environment"])

    chunks = []
    for path in paths:
        chunks.append(_read_lod_chunk(directory, path))
        check_count(sum(map(len, chunks)))
    return concatenate_splats(chunks)


def _read_lod_chunk(directory: Traversable, path: str) -> Splats:
    relative_path = PureWindowsPath(path)  # accepts both separators
    if relative_path.anchor or ".." in relative_path.parts:
        raise GoferError(f"its {LOD_INDEX_NAME} lists {path!r}, which is outside its directory: export it again")
    chunk = directory.joinpath(*relative_path.parts)
    if not chunk.is_file():
        raise GoferError(f"it has no {path}, which {LOD_INDEX_NAME} lists: copy the whole directory")
    if relative_path.name == SOG_INDEX_NAME:
        return _read_sog(directory.joinpath(*relative_path.parent.parts))
    with chunk.open("rb") as file, zipfile.ZipFile(file) as archive:
        return _read_sog(zipfile.Path(archive))


def _read_sog(directory: Traversable) -> Splats:
    index = _read_index(directory, SOG_INDEX_NAME, newest_version=3)
    count = index["count"] if "count" in index else index["means"]["shape"][0]
    check_count(count)
    byte_limit = min(_MAX_TEXTURE_BYTES_PER_SPLAT * count + 2**24, _MAX_TEXTURE_BYTES)
    attributes = [index[key] for key in ("means", "scales", "quats", "sh0", "shN") if key in index]
    textures = {name: _read_member(directory, name, byte_limit) for part in attributes for name in part["files"]}
    if index.get("version") == 3:
        return _decode_version_3(index, textures)
    return _decode_with_gsply(index, textures)


def _decode_with_gsply(index: dict[str, Any], textures: dict[str, bytes]) -> Splats:
    """Passes gsply an archive of only `textures`, so that it opens no path that `index` names."""
    from gsply.sog_reader import sogread

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(SOG_INDEX_NAME, json.dumps(index))
        for name, content in textures.items():
            archive.writestr(name, content)
    return convert_from_gsply(sogread(buffer.getvalue()))


def _decode_version_3(index: dict[str, Any], textures: dict[str, bytes]) -> Splats:
    """gsply reads up to version 2. Version 3 differs in its rotations, its opacities and its 24-bit palette indices."""
    from imagecodecs import webp_decode
    from scipy.spatial.transform import Rotation  # imported late, to keep the start-up of the demo short

    def decode_texels(attribute: str, file_index: int) -> Array:
        return webp_decode(textures[index[attribute]["files"][file_index]], hasalpha=True).reshape(-1, 4)

    count = index["count"]
    without_harmonics = {key: value for key, value in index.items() if key != "shN"}
    splats = _decode_with_gsply(without_harmonics | {"version": 2}, textures)
    rotation_vectors = np.pi * (decode_texels("quats", 0)[:count, :3] - 128.0) / 127
    rotations = Rotation.from_rotvec(rotation_vectors).as_quat(scalar_first=True).astype(np.float32)
    opacities = np.square(decode_texels("sh0", 0)[:count, 3] / np.float32(_OPAQUE_BYTE))
    harmonics = splats.harmonics
    if band_count := index.get("shN", {}).get("bands"):
        codebook = np.array(index["shN"]["codebook"], np.float32)
        palette = codebook[decode_texels("shN", 0)[:, :3]].reshape(-1, (band_count + 1) ** 2 - 1, 3)
        harmonics = palette[decode_texels("shN", 1)[:count, :3] @ np.array([1, 2**8, 2**16])]
    return dataclasses.replace(splats, rotations=rotations, opacities=opacities.clip(max=1), harmonics=harmonics)


def _read_index(directory: Traversable, name: str, newest_version: int) -> dict[str, Any]:
    index: dict[str, Any] = dict(json.loads(_read_member(directory, name, _MAX_INDEX_BYTES)))
    if index.get("version", 1) > newest_version:
        raise GoferError(
            f"its {name} has version {index['version']}, and Gofer reads up to version {newest_version}: "
            "convert it to PLY"
        )
    return index


def _read_member(directory: Traversable, name: str, byte_limit: int) -> bytes:
    member = directory / PurePosixPath(name).name
    if not member.is_file():
        raise GoferError(f"it has no {name}, which SOG needs")
    with member.open("rb") as file:
        return file.read(byte_limit)
