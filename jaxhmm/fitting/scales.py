"""The scale of each column of the data, from the differences between successive steps.

Unlike the overall deviation, these are blind to outliers and to how far apart the states lie.
"""

from typing import Any

import numpy as np

from jaxhmm.core import checks
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_floats

SAMPLED = 2048  # differences in each column
FLOOR = 1e-3  # of the first decile of the differences


def _differences(column: np.ndarray) -> np.ndarray:
    """A sorted sample of those that are not 0."""
    column = column[np.isfinite(column)]
    moved = np.flatnonzero(column[1:] != column[:-1])
    moved = moved[:: len(moved) // SAMPLED + 1]
    return np.sort(abs(column[moved + 1].astype(np.float64) - column[moved]))


def floor(x: np.ndarray, coarse: bool) -> np.ndarray:
    """The least deviation for each column of `[N, ...]`.

    If `coarse`, it is also enough that a spike on one rounded value scores no more than certainty.
    """

    def of_column(column: np.ndarray) -> float:
        differences = _differences(column)
        if not len(differences):
            return FLOOR * (float(abs(column[np.isfinite(column)]).max(initial=0)) or 1)
        return max(FLOOR * differences[len(differences) // 10], coarse * 0.4 * differences[0])

    if x.dtype.kind != "f":  # symbols have no scale
        return np.ones(x.shape[1:], checks.default_float())
    floors = [of_column(column) for column in x.reshape(len(x), -1).T]
    return np.array(floors, x.dtype).reshape(x.shape[1:])


def check_resolution(items: list[Sequences]) -> None:
    """Refuse data whose spread was lost in rounding it to JAX's precision."""
    item = max(items, key=lambda item: item.steps)
    row: Any = np.unravel_index(np.argmax(item.lengths), item.lengths.shape)
    dtype, arrays = checks.default_float(), [item.given, item.given_inputs]
    for name, array in zip((item.name, "inputs"), arrays, strict=True):
        if not isinstance(array, np.ndarray) or not item.lengths[row]:
            continue
        head = as_floats(array[row][: min(item.lengths[row], SAMPLED)], np.dtype(np.float64))
        for column in head.reshape(len(head), -1).T:
            column = column[np.isfinite(column)]
            lost, differences = np.sort(abs(column - column.astype(dtype))), _differences(column)
            if len(differences) and lost[len(lost) // 2] > differences[len(differences) // 2] / 20:
                raise ValueError(
                    f"{name} holds values near {column[0]:.6g}, where {dtype} cannot resolve their "
                    f"spread. Centre them, or {checks.X64_ADVICE}."
                )
