"""Python, NumPy and pandas values as NumPy arrays, with one notion of a missing value."""

import sys
from typing import Any

import numpy as np

from jaxhmm.core import checks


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
        return checks.numbers("data", array).astype(dtype or checks.default_float(), copy=False)


def _as_float(value: Any) -> float:
    if is_missing(value):
        return np.nan
    return float(value) if hasattr(value, "__float__") else np.inf
