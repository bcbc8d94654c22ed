"""Python, NumPy and pandas values as NumPy arrays, with one notion of a missing value."""

import math
import sys
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.core.schedules import host

BLOCK = 1 << 20  # numbers to work on at once, so that NumPy's temporaries stay small


def blocks(tree: Any) -> Iterator[Any]:
    """Arrays that share their first axis, a stretch of it at a time."""
    first = tree if isinstance(tree, np.ndarray) else jax.tree.leaves(tree)[0]
    if first.size <= BLOCK:
        yield tree
        return
    size = max(BLOCK * len(first) // first.size, 1)
    for start in range(0, len(first), size):
        yield jax.tree.map(itemgetter(slice(start, start + size)), tree)


def converted(convert: Callable[[Any], Any], values: Any, dtype: np.dtype) -> np.ndarray:
    """An elementwise conversion of an array or a string. JAX can adopt a large result as it is."""
    shape = (len(values),) if isinstance(values, str) else values.shape
    if math.prod(shape) <= BLOCK:
        return convert(values).astype(dtype, copy=False)
    result, flat = (
        host.aligned_empty(shape, dtype),
        values if isinstance(values, str) else values.reshape(-1),
    )
    for start in range(0, result.size, BLOCK):
        result.reshape(-1)[start : start + BLOCK] = convert(flat[start : start + BLOCK])
    return result


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN or pandas' NA."""
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def as_array(data: Any) -> np.ndarray:
    """A numeric array if the data is all numbers, or else an array of the objects as given."""
    kinds = set(map(type, data)) if isinstance(data, list) else set()
    if kinds == {str}:
        return np.fromiter(data, object, len(data))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        data = np.ma.stack(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(data)
    # NumPy would turn a list that mixes text and NaN into text.
    return array if array.dtype.kind not in "US" else np.asarray(data, dtype=object)


def as_floats(data: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """By default in JAX's precision; with NaN if missing, and infinity if not a number."""
    array = as_array(data)
    if array.dtype == object:
        array = np.vectorize(_as_float, otypes=[float])(array)
    with np.errstate(over="ignore"):
        array, dtype = checks.numbers("data", array), dtype or checks.default_float()
        return array if array.dtype == dtype else converted(np.asarray, array, dtype)


def _as_float(value: Any) -> float:
    if is_missing(value):
        return np.nan
    return float(value) if hasattr(value, "__float__") else np.inf
