"""The scale of each column of the data, from the differences between successive steps.

Unlike the overall deviation, these are blind to outliers and to how far apart the states lie.
"""

import math
from typing import Any

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_floats, blocks

FLOOR = 1e-3  # of the first decile of the differences
HEAD = 2048  # steps of each sequence's inputs that are checked for rounding
FEW = 5  # blurred steps, which may be chance
LEAST_OCTAVE, BINS = -160, 320  # of a histogram of sizes, with a bin for each power of two


def _differences(column: np.ndarray) -> np.ndarray:
    """The sizes of those that are not 0."""
    finite = np.isfinite(column)
    with np.errstate(over="ignore"):
        sizes = abs(np.diff(column if finite.all() else column[finite]))
    return sizes[sizes > 0]


def _octave(values: np.ndarray) -> np.ndarray:
    return (np.frexp(values)[1] - LEAST_OCTAVE).clip(0, BINS - 1)


def _octaves(values: np.ndarray) -> np.ndarray:
    return np.bincount(_octave(values), minlength=BINS)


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
    items = data if isinstance(data, list) else [data]
    are_numbers = [
        x.dtype.kind == "f"
        for x in jax.tree.leaves(items[0].values)
        for _ in range(math.prod(x.shape[items[0].lengths.ndim + 1 :]))
    ]
    if any(are_numbers):
        _check_columns("data", [(x.given, x.lengths) for x in items], np.array(are_numbers))
    # Further on, an input may be a trend that is too slow to resolve, which does no harm.
    heads = [(x.given_inputs, x.lengths.clip(0, HEAD)) for x in items if x.inputs is not None]
    _check_columns("inputs", heads, slice(None))


def _check_columns(name: str, batches: list[tuple[Any, np.ndarray]], columns: Any) -> None:
    dtype = checks.default_float()
    rows = [
        array[place][:length].reshape(length, -1)
        for array, lengths in batches
        if isinstance(array, np.ndarray) and not np.can_cast(array.dtype, dtype)
        for place, length in np.ndenumerate(lengths)
        if length
    ]
    for block in blocks(np.concatenate(rows) if rows[1:] else rows[0]) if rows else ():
        for column in as_floats(block[:, columns], np.dtype(np.float64)).T:
            if len(values := _unresolved(column[np.isfinite(column)], dtype)):
                raise ValueError(
                    f"{name} holds values near {values[0]:.6g}, where {dtype} cannot resolve their "
                    f"spread. Centre them, or {checks.X64_ADVICE}."
                )


def _unresolved(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values whose steps rounding blurs: if that is most of them, or the noise at one size."""
    values, steps = column[1:], np.diff(column)
    sizes = abs(steps)
    blurred = (sizes > 0) & (sizes < 20 * abs(values - values.astype(dtype)))
    if 2 * blurred.sum() > np.count_nonzero(sizes):
        return values[blurred]
    if (blurred[1:] & blurred[:-1]).sum() < FEW:
        return values[:0]
    # Unlike a smooth curve, noise keeps turning. Jumps and float64's own rounding are not noise.
    noise = (sizes < abs(values) / 2) & (sizes > 1e-14 * (abs(values) + np.median(abs(values))))
    signs = np.sign(steps) * (blurred & noise)
    blurred = signs * np.roll(signs, 1) < 0
    lost, counted = _octaves(values[blurred]), _octaves(values[noise])
    return values[blurred & (lost >= np.maximum(counted / 4, FEW))[_octave(values)]]
