"""The scale of each column of the data, from the differences between successive steps.

Unlike the overall deviation, these are blind to outliers and to how far apart the states lie.
"""

from typing import Any

import numpy as np

from jaxhmm.core import checks
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_floats

FLOOR = 1e-3  # of the first decile of the differences
SAMPLED = 2048  # steps that are checked for rounding
LEAST_OCTAVE, BINS = -160, 320  # of a histogram of sizes, with a bin for each power of two


def _differences(column: np.ndarray) -> np.ndarray:
    """The sizes of those that are not 0."""
    finite = np.isfinite(column)
    with np.errstate(over="ignore"):
        sizes = abs(np.diff(column if finite.all() else column[finite]))
    return sizes[sizes > 0]


def _octaves(sizes: np.ndarray) -> np.ndarray:
    return np.bincount((np.frexp(sizes)[1] - LEAST_OCTAVE).clip(0, BINS - 1), minlength=BINS)


def histograms(x: np.ndarray) -> np.ndarray:
    """`[..., 2, BINS]` for `[N, ...]`: of each column's differences, and of its first value's size.

    Those of several stretches of data add.
    """
    found = np.zeros((*x.shape[1:], 2, BINS))
    for place in np.ndindex(x.shape[1:]) if x.dtype.kind == "f" and len(x) else ():
        column = np.ascontiguousarray(x[:, *place])
        first = abs(column[np.isfinite(column).argmax()][None])
        found[place] = _octaves(_differences(column)), _octaves(first[first > 0])
    return found


def floor(histograms: np.ndarray, coarse: bool) -> np.ndarray:
    """The least deviation for each column. A constant one is scaled by its value, or else by 1.

    If `coarse`, it is also enough that a spike on one rounded value scores no more than certainty.
    """

    def size_at(counts: np.ndarray, share: float) -> np.ndarray:
        running = counts.cumsum(-1)
        bins = (running > share * running[..., -1:]).argmax(-1)
        return np.where(running[..., -1] > 0, 2.0 ** (bins + LEAST_OCTAVE - 1), 0)

    differences, values = np.moveaxis(histograms, -2, 0)
    usual, value = size_at(differences, 0.1), size_at(values, 0.5)
    least = FLOOR * np.where(usual > 0, usual, np.where(value > 0, value, 1))
    return np.maximum(least, coarse * 0.5 * size_at(differences, 0)).astype(checks.default_float())


def check_resolution(data: Sequences | list[Sequences]) -> None:
    """Refuse data whose spread was lost in rounding it to JAX's precision."""
    item = max(data if isinstance(data, list) else [data], key=lambda item: item.steps)
    if not item.lengths.size:
        return
    row: Any = np.unravel_index(np.argmax(item.lengths), item.lengths.shape)
    dtype, arrays = checks.default_float(), [item.given, item.given_inputs]
    for name, array in zip((item.name, "inputs"), arrays, strict=True):
        if not isinstance(array, np.ndarray) or not item.lengths[row]:
            continue
        head = as_floats(array[row][: min(item.lengths[row], SAMPLED)], np.dtype(np.float64))
        for column in head.reshape(len(head), -1).T:
            column = column[np.isfinite(column)]
            lost, differences = abs(column - column.astype(dtype)), _differences(column)
            if len(differences) and np.median(lost) > np.median(differences) / 20:
                raise ValueError(
                    f"{name} holds values near {column[0]:.6g}, where {dtype} cannot resolve their "
                    f"spread. Centre them, or {checks.X64_ADVICE}."
                )
