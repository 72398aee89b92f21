"""The bytes of a file: a fixed preamble, a JSON header, and the arrays one after another.

Nothing is compressed and no byte is used twice, so reading needs memory only in proportion to
the size of the file.
"""

import json
import math
import os
import secrets
import shutil
import stat
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from workbench.graph.saving.errors import (
    MOST_AXES,
    MOST_BYTES,
    MOST_HEADER_BYTES,
    GraphFileError,
    field,
    malformed,
)

MAGIC = b"WBGRAPH\n"
VERSION = 1
# Magic, version, checksum of all that follows, and the lengths of the header and of the data.
_PREAMBLE = struct.Struct("<8sIIQQ")

# Long doubles are left out, because their bytes mean different things on different machines.
_DTYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
DTYPES = {name: np.dtype(name) for name in _DTYPE_NAMES}


def dtype_name(dtype: Any) -> str:
    if dtype.name not in DTYPES:
        raise GraphFileError(f"files cannot hold dtype {dtype}. Convert it with astype.")
    return str(dtype.name)


def named_dtype(name: Any) -> Any:
    if type(name) is not str or name not in DTYPES:
        raise malformed("a dtype", f"one of {', '.join(DTYPES)}", name)
    return DTYPES[name]


def require_shape(shape: list[Any], itemsize: int, what: str) -> None:
    if len(shape) > MOST_AXES or not all(type(size) is int and size >= 0 for size in shape):
        raise malformed(f"the shape of {what}", f"at most {MOST_AXES} sizes from 0 up", shape)
    # An axis of size 0 must not hide a huge one, which a sum over the first would bring out.
    if math.prod(min(size, MOST_BYTES + 1) or 1 for size in shape) * itemsize > MOST_BYTES:
        raise GraphFileError(
            f"{what} has shape {tuple(shape)}, which is over the limit of {MOST_BYTES >> 30} GiB."
        )


def _require_lengths(header_length: int, data_length: int) -> None:
    for part, length, most in (
        ("graph", header_length, MOST_HEADER_BYTES),
        ("arrays", data_length, MOST_BYTES),
    ):
        if length > most:
            raise GraphFileError(
                f"its {part} would take {length:,} bytes, which is over the limit of {most:,}. "
                "Pass large arrays as arguments, and write long loops with wb.foreach."
            )


def _bytes_of(array: Any) -> Any:
    little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return little.reshape(-1).view(np.uint8)


def write_file(path: str, graph: Any, arrays: list[Any]) -> None:
    table = [{"dtype": dtype_name(each.dtype), "shape": list(each.shape)} for each in arrays]
    header = json.dumps({"arrays": table, "graph": graph}, separators=(",", ":")).encode()
    lengths = len(header), sum(each.nbytes for each in arrays)
    _require_lengths(*lengths)
    target = Path(os.path.realpath(path))  # through a link, as a plain write would go
    if target.exists() and not target.is_file():
        raise GraphFileError(f"{path} is a folder or a device. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as file:
            file.seek(_PREAMBLE.size)
            file.write(header)
            checksum = zlib.crc32(header)
            for chunk in map(_bytes_of, arrays):
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            file.seek(0)
            file.write(_PREAMBLE.pack(MAGIC, VERSION, checksum, *lengths))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_file(path: str) -> tuple[Any, list[Any]]:
    """The description of the graph, and the arrays that it refers to by number."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise GraphFileError("it is not a regular file.")
    with open(path, "rb") as file:
        expected_checksum, header_length, data_length = _read_preamble(file)
        text = file.read(header_length)
        try:
            header = json.loads(text.decode())
        except (ValueError, RecursionError) as error:
            raise GraphFileError(f"it is damaged, for its header is not JSON ({error}).") from None
        layouts = list(map(_layout, field(header, "arrays", list)))
        declared = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts)
        if declared != data_length:
            raise malformed("the bytes of its arrays", f"{data_length} in all", declared)
        checksum, arrays = zlib.crc32(text), []
        for shape, dtype in layouts:
            array = np.fromfile(file, dtype.newbyteorder("<"), math.prod(shape))
            checksum = zlib.crc32(array.data, checksum)
            arrays.append((array, shape, dtype))
    if checksum != expected_checksum:
        raise GraphFileError("it is damaged, for its checksum is wrong. Copy or save it again.")
    graph = field(header, "graph", dict)
    return graph, [x.astype(dtype, copy=False).reshape(shape) for x, shape, dtype in arrays]


def _layout(record: Any) -> tuple[list[int], Any]:
    shape, dtype = field(record, "shape", list), named_dtype(field(record, "dtype", str))
    require_shape(shape, dtype.itemsize, "an array")
    return shape, dtype


def _read_preamble(file: BinaryIO) -> tuple[int, int, int]:
    size, preamble = os.fstat(file.fileno()).st_size, file.read(_PREAMBLE.size)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise GraphFileError(
            "it is not a file that graph.save wrote, or it was copied as text or compressed since."
        )
    if len(preamble) < _PREAMBLE.size:
        raise GraphFileError(f"it is truncated, at only {size} bytes. Copy or save it again.")
    _magic, version, checksum, header_length, data_length = _PREAMBLE.unpack(preamble)
    if version > VERSION:
        raise GraphFileError(
            f"it has format version {version}, which is newer than the {VERSION} that this release "
            "reads. Upgrade workbench."
        )
    if version < 1:
        raise malformed("its version", "at least 1", version)
    _require_lengths(header_length, data_length)
    whole = _PREAMBLE.size + header_length + data_length
    if size != whole:
        fault = "truncated" if size < whole else "damaged"
        raise GraphFileError(
            f"it is {fault}, for it has {size:,} bytes, not {whole:,}. Copy or save it again."
        )
    return checksum, header_length, data_length
