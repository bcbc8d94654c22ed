"""Labels as JSON. Each comes back equal, and of the same type."""

import math
import reprlib
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import numpy as np

_NATIVE = str, int, bool, type(None)
_NUMPY = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"

# A tag's type, a simpler value that stands for it, and the way back.
TAGS: dict[str, tuple[type, Callable, Callable]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "date": (date, date.isoformat, date.fromisoformat),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "list": (list, tuple, list),
    "dict": (dict, lambda x: tuple(x.items()), dict),
    "numpy.str": (np.str_, lambda x: x[:], lambda x: np.str_(str(x))),
    "numpy.bytes": (np.bytes_, lambda x: bytes(x).hex(), lambda x: np.bytes_(bytes.fromhex(x))),
    "numpy.datetime64": (np.datetime64, str, np.datetime64),
    **{
        f"numpy.{name}": (np.dtype(name).type, lambda x: x.item(), np.dtype(name).type)
        for name in _NUMPY.split()
    },
}
_TAG_OF = {kind: tag for tag, (kind, _, _) in TAGS.items()}
_TAG_OF |= {np.longlong: "numpy.int64", np.ulonglong: "numpy.uint64"}


def refuse(value: Any) -> Any:
    raise TypeError(
        f"{reprlib.repr(value)} is of type {type(value).__name__}, which a file cannot hold. "
        "Use strings, numbers, booleans, bytes, dates or tuples of them."
    )


def _unknown(data: Any) -> Any:
    raise ValueError(f"{reprlib.repr(data)} is not a value that this release can read.")


def write(value: Any, otherwise: Callable = refuse) -> Any:
    """Types must match exactly, since a subclass such as an enum would not come back as itself."""
    kind = type(value)
    if kind in _NATIVE or (kind is float and math.isfinite(value)):
        return value
    if kind is tuple:
        return [write(item, otherwise) for item in value]
    if tag := _TAG_OF.get(kind):
        return {tag: write(TAGS[tag][1](value), otherwise)}
    return otherwise(value)


def read(data: Any, otherwise: Callable = _unknown) -> Any:
    if isinstance(data, list):
        return tuple(read(item, otherwise) for item in data)
    if isinstance(data, dict) and len(data) == 1 and (tag := next(iter(data))) in TAGS:
        kind, _, back = TAGS[tag]
        value = back(read(data[tag], otherwise))
        return value if type(value) is kind else _unknown(data)
    return otherwise(data) if isinstance(data, dict | np.ndarray) else data
