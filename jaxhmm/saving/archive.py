"""A tree of JSON values and arrays, as an uncompressed zip file that `np.load` can read."""

import io
import json
import math
import os
import stat
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from jaxhmm import files

VERSION = 1
DESCRIPTION = "jaxhmm.json"
DEEPEST = 64  # lists and objects within each other
JSON_GROWTH = 32  # parsed, it can take this many times its size
DTYPES = "|b1 |i1 <i2 <i4 <i8 |u1 <u2 <u4 <u8 <f2 <f4 <f8 <c8 <c16"


def write(path: str | os.PathLike, model: Any) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(node: Any, place: str) -> Any:
        if not isinstance(node, np.ndarray):
            return None
        arrays[place] = node.astype(node.dtype.newbyteorder("<"), order="C", copy=False)
        _check_dtype(place, arrays[place].dtype)
        return {"array": place}

    description = {"version": VERSION, "model": _swapped(model, set_aside)}
    # As escapes, two lone surrogates would be read back as one character.
    text = json.dumps(description, ensure_ascii=False, allow_nan=False)
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_entry(DESCRIPTION), text.encode("utf-8", "surrogatepass"))
        for name, array in arrays.items():
            with archive.open(_entry(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read(path: str | os.PathLike, max_bytes: int) -> Any:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
        raise ValueError("it is a folder, a pipe or a device, and not a file.")
    with open(path, "rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(30 + len(DESCRIPTION))
        if start[:4] != b"PK\3\4" or start[30:] != DESCRIPTION.encode():
            raise ValueError(f"it is {'not a file from jaxhmm.save' if size else 'empty'}.")
        check_size("the file", size, max_bytes)
        try:
            return _unpacked(file, size, max_bytes)
        except (zipfile.BadZipFile, EOFError, NotImplementedError, UnicodeDecodeError) as error:
            raise ValueError(f"it is cut short or damaged ({error}).") from None


def check_size(what: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(
            f"{what} would take {size:,} bytes, but max_bytes is {max_bytes:,}. "
            "If you trust the file, pass a larger max_bytes."
        )


def _entry(name: str) -> zipfile.ZipInfo:
    """With no trace of the time or the system, so that a model always has the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.create_system, entry.external_attr = 3, 0o644 << 16
    return entry


def _unpacked(file: IO[bytes], size: int, max_bytes: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        unread = _members(archive, size)

        def take(name: str) -> bytes:
            if name not in unread:
                raise zipfile.BadZipFile(f"{name[:200]!r} is missing, or is used twice")
            return archive.read(unread.pop(name))  # which checks its CRC

        def put_back(node: Any, place: str) -> Any:
            is_array = isinstance(node, dict) and node.keys() == {"array"}
            return _array(place, take(f"{node['array']}.npy")) if is_array else None

        if DESCRIPTION in unread and (length := unread[DESCRIPTION].file_size) > 1 << 20:
            check_size("its JSON, once parsed,", JSON_GROWTH * length, max_bytes)
        model = _swapped(_described(take(DESCRIPTION)), put_back)
        if unread:
            raise zipfile.BadZipFile(f"{next(iter(unread))!r} is no part of the model")
        return model


def _members(archive: zipfile.ZipFile, size: int) -> dict[str, zipfile.ZipInfo]:
    """By name. Reading them all takes no more memory than the file's size."""
    entries = archive.infolist()
    if any(x.compress_type != zipfile.ZIP_STORED or x.flag_bits & 1 for x in entries):
        raise ValueError("it has compressed or encrypted members, which jaxhmm.save never writes.")
    members = {x.filename: x for x in entries}
    placed = all(0 <= x.header_offset < size and x.file_size == x.compress_size for x in entries)
    if not placed or len(members) < len(entries) or sum(x.file_size for x in entries) > size:
        raise zipfile.BadZipFile("its members overlap, or claim more than it holds")
    return members


def _described(text: bytes) -> Any:
    try:
        description = json.loads(text.decode("utf-8", "surrogatepass"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged, or nested too deeply ({error}).") from None
    version = description.get("version") if isinstance(description, dict) else None
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade jaxhmm."
        )
    if type(version) is not int or version < 1 or description.keys() != {"version", "model"}:
        raise ValueError("its JSON must hold a version from 1 up, a model, and nothing else.")
    return description["model"]


def _array(place: str, content: bytes) -> np.ndarray:
    """`np.load` would first allocate whatever the header claims."""
    stream = io.BytesIO(content)
    try:
        version = np.lib.format.read_magic(stream)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    except Exception:  # the header is parsed as Python, which fails in many ways
        raise zipfile.BadZipFile(f"{place} is not an array") from None
    _check_dtype(place, dtype)
    held = len(content) - stream.tell()
    if version != (1, 0) or min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
        raise zipfile.BadZipFile(f"{place} claims shape {shape}, but holds {held} bytes")
    flat = np.frombuffer(content, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if by_columns else "C")


def _check_dtype(place: str, dtype: np.dtype) -> None:
    if dtype.str not in DTYPES.split():
        raise TypeError(f"{place} has dtype {dtype}, which a file cannot hold.")


def _swapped(node: Any, swap: Callable, place: str = "model", depth: int = 1) -> Any:
    """The tree, with what `swap` gives in place of each node for which that is not None."""
    if (other := swap(node, place)) is not None:
        return other
    if depth > DEEPEST:
        raise ValueError(f"it is nested too deeply: the most is {DEEPEST} levels.")

    def inner(key: Any, child: Any) -> Any:
        has_parts = isinstance(child, list | dict | np.ndarray)
        return _swapped(child, swap, f"{place}.{key!s:.40}", depth + 1) if has_parts else child

    if isinstance(node, dict):
        return {key: inner(key, child) for key, child in node.items()}
    return [inner(*pair) for pair in enumerate(node)] if isinstance(node, list) else node
