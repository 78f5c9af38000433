"""PLY files as numpy tables. The splat libraries accept only some orders and types of column, so this part is ours."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_sdk.splats.splats import MOST_SPLATS

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_LONGEST_HEADER = 2000  # lines


def read_tables(path: Path) -> dict[str, Array]:
    """Each element, as a structured array."""
    with path.open("rb") as file:
        encoding, elements = "", list[tuple[str, int, list[tuple[str, str]]]]()
        for _ in range(_LONGEST_HEADER):
            match file.readline(4096).decode("latin-1").split():
                case ["end_header"]:
                    break
                case ["format", encoding, _]:
                    pass
                case ["element", name, rows]:
                    elements.append((name, int(rows), []))
                case ["property", "list", *_] if elements[-1][1]:
                    raise GoferError("it is a plain mesh, not Gaussian splats: export splats, or reconstruct them")
                case ["property", kind, name]:
                    elements[-1][2].append((name, _TYPES.get(kind, kind)))
        else:
            raise GoferError("it is cut off inside its header: copy or download it again")

        tables = {}
        for name, count, columns in elements:
            check_count(count)
            dtype = np.dtype(columns).newbyteorder(">" if encoding == "binary_big_endian" else "<")
            if count and columns:
                if encoding == "ascii":
                    table = np.loadtxt(itertools.islice(filter(bytes.strip, file), count), dtype, ndmin=1)
                else:
                    table = np.fromfile(file, dtype, count)
                if len(table) < count:
                    raise GoferError(
                        f"it is cut off, after {len(table):,} of {count:,} rows: copy or download it again"
                    )
                tables[name] = table
        return tables


def encode_tables(tables: Mapping[str, Array]) -> bytes:
    names, lines = {code: name for name, code in _TYPES.items()}, ["ply", "format binary_little_endian 1.0"]
    for name, table in tables.items():
        lines.append(f"element {name} {len(table)}")
        lines += [f"property {names[kind[1:]]} {column}" for column, kind, *_ in table.dtype.descr]
    return b"".join(["\n".join([*lines, "end_header\n"]).encode(), *(table.data for table in tables.values())])


def check_count(count: int) -> None:
    if not 0 <= count <= MOST_SPLATS:
        raise GoferError(f"it has {count:,} splats, and the limit is {MOST_SPLATS:,}: crop it to the room")
