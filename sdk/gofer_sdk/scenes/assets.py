"""A directory of meshes and textures that furnish generated worlds."""

import csv
import functools
import hashlib
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gofer_bridge.errors import GoferError
from gofer_sdk.scenes.mesh_files import Mesh, create_texture, load_mesh
from gofer_sdk.scenes.surfaces import Texture

SPLITS = ("train", "test")
_INDEX_NAME = "index.csv"
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_TEST_TEXTURE_PERIOD = 10
_NAMES_BY_CATEGORY = {"bin": "trash can", "carton": "box", "couch": "sofa", "jug": "pitcher", "shelf": "bookshelf"}
_NAMES_BY_FILE_KEYWORD = {"bench": "bench", "clothes_basket": "laundry basket", "ottoman": "ottoman"}
_MAX_MESH_SIDE = 6.0  # m


@dataclass(frozen=True)
class MeshEntry:
    path: Path
    name: str  # an everyday word, such as "trash can"
    up_axis: str | None = None
    split: str | None = None  # None: in both

    def load(self) -> Mesh:
        mesh = load_mesh(self.path, self.up_axis)
        if mesh.size.max() > _MAX_MESH_SIDE:
            raise GoferError(f"{self.path} is {mesh.size.max():.0f} m across: rescale it to metres, or remove it")
        return mesh


class AssetLibrary:
    """Lists the GLB meshes and the images under `directory` that belong to `split`, and loads them on demand.

    An index.csv with `path` and `category` columns, and optionally `split` and `up`, describes the meshes that it
    lists. Any other mesh is in both splits, and is named for its subdirectory, or for its file if it has none.
    A texture's category is its subdirectory. A tenth of the textures, chosen by file name, form the test split.
    """

    def __init__(self, directory: Path, split: str = "train") -> None:
        if split not in SPLITS:
            raise GoferError(f"the asset split must be one of {', '.join(SPLITS)}, not {split!r}")
        self.directory = Path(directory).resolve()
        self.split = split
        if not self.directory.is_dir():
            raise GoferError(f"{directory} is not a directory: give --assets a directory of GLB meshes and textures")
        paths = sorted(path for path in self.directory.rglob("*") if path.is_file() and not path.name.startswith("."))
        entries = _list_meshes(self.directory, paths)
        images = [path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES]
        if not entries and not images:
            raise GoferError(f"{directory} has no .glb, .jpg or .png files: give --assets a directory that has some")
        self.meshes = [entry for entry in entries if entry.split in (None, split)]
        if entries and not self.meshes:
            raise GoferError(f"{directory} has no mesh in the {split} split: change the `split` column of index.csv")
        self.textures = [path for path in images if _get_texture_split(path) == split] or images

    @property
    def names(self) -> list[str]:
        return sorted({entry.name for entry in self.meshes})

    def sample_texture(self, rng: np.random.Generator, *categories: str) -> Texture | None:
        """Returns a texture of one of `categories`, or of any if none matches; None if the library has no textures."""
        paths = [path for path in self.textures if path.parent.name in categories] or self.textures
        if not paths:
            return None
        return _load_texture(paths[rng.integers(len(paths))])

    def check_files(self) -> None:
        """Loads every mesh and texture, and raises `GoferError` for the first that is unusable."""
        for entry in self.meshes:
            entry.load()
        for path in self.textures:
            _load_texture(path)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the files' contents and names. It does not depend on where `directory` is."""
        digest = hashlib.sha256(repr([(entry.name, entry.up_axis) for entry in self.meshes]).encode())
        for path in [entry.path for entry in self.meshes] + self.textures:
            digest.update(path.parent.name.encode() if path.parent != self.directory else b"")
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]


def _list_meshes(directory: Path, paths: list[Path]) -> list[MeshEntry]:
    indexed = {entry.path: entry for path in paths if path.name == _INDEX_NAME for entry in _read_index(path)}
    entries = []
    for path in paths:
        if path.suffix.lower() == ".glb":
            has_category = path.parent not in (directory, directory / "meshes")
            category = path.parent.name if has_category else path.stem
            entries.append(indexed.get(path.resolve()) or MeshEntry(path, _get_name(category, path)))
    return entries


def _read_index(index_path: Path) -> list[MeshEntry]:
    try:
        with index_path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except (UnicodeError, csv.Error) as error:
        raise GoferError(f"{index_path} is not a UTF-8 CSV file: correct or remove it") from error
    entries = []
    for row in rows:
        if not row.get("path"):
            raise GoferError(f"{index_path} has a row with no `path`: add that column, or remove the file")
        path = index_path.parent / row["path"]
        if path.suffix.lower() != ".glb":
            continue
        if not path.is_file():
            raise GoferError(f"{index_path} lists {row['path']}, which does not exist: remove that row")
        for column, choices in (("split", SPLITS), ("up", ("y", "z"))):
            if row.get(column) and row[column] not in choices:
                raise GoferError(f"{index_path}: `{column}` must be {' or '.join(choices)}, not {row[column]!r}")
        name = _get_name(row.get("category") or path.parent.name, path)
        entries.append(MeshEntry(path.resolve(), name, row.get("up") or None, row.get("split") or None))
    return entries


def _get_name(category: str, path: Path) -> str:
    for keyword, name in _NAMES_BY_FILE_KEYWORD.items():
        if f"_{keyword}_" in f"_{path.stem.lower()}_":
            return name
    words = " ".join(re.findall(r"[^\W\d_]+", category.lower())) or "object"
    return _NAMES_BY_CATEGORY.get(words, words)


def _get_texture_split(path: Path) -> str:
    return "test" if zlib.crc32(path.name.encode()) % _TEST_TEXTURE_PERIOD == 0 else "train"


@functools.lru_cache(maxsize=512)
def _load_texture(path: Path) -> Texture:
    pixels = cv2.imread(str(path))
    if pixels is None:
        raise GoferError(f"{path} is not a readable image: replace or remove it")
    return create_texture(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
