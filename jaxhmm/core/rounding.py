"""Pad a problem to a round length and trim its result, so that new lengths seldom compile anew.

Both are done in NumPy: padding or slicing a JAX array compiles once for each length.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxhmm.core.problem import Problem
from jaxhmm.core.results import own_steps
from jaxhmm.core.schedules import host

LONGEST_PADDED = 1 << 24  # steps: a longer sequence takes longer to run than to compile for
SMALL_ARRAY = 1 << 16  # numbers: so few cost little to pad, wherever they lie


def round_up(size: int, coarse_below: int) -> int:
    """To a power of two or, where that would waste much, to a quarter step between two."""
    bits = max(size - 1, 0).bit_length()
    step = 1 << (bits if size <= coarse_below else bits - 3)
    return -(-size // step) * step


def padded_length(length: int) -> int:
    return round_up(max(length, 16), 256) if length <= LONGEST_PADDED else length


def fetched_if_small(x: Any) -> Any:
    """A small JAX array in NumPy, unless it is traced or its user chose where it lies."""
    if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer):
        small = x.size <= SMALL_ARRAY and not x.committed and x.dtype.kind in "biuf"
        return np.asarray(x) if small else x
    return x


def _extended(x: np.ndarray, axis: int, size: int, filler: int) -> np.ndarray:
    shape, before = (*x.shape[:axis], size, *x.shape[axis + 1 :]), (slice(None),) * axis
    longer = (np.empty if x.size <= SMALL_ARRAY else host.aligned_empty)(shape, x.dtype)
    longer[(*before, slice(x.shape[axis]))] = x
    longer[(*before, slice(x.shape[axis], None))] = filler
    return longer


def padded(problem: Problem, paths: tuple, length: int) -> tuple[Problem, tuple]:
    """To `length` steps. `paths` hold a state for each step, or states to pass through in turn."""
    axis, steps = problem.lengths.ndim, problem.num_steps
    if length > steps:
        problem = problem.map_steps(lambda x: _extended(np.asarray(x), axis, length, 0))
    sizes = (length if x.shape[-1] == steps else round_up(x.shape[-1], 256) for x in paths)
    return problem, tuple(_extended(x, axis, n, -1) for x, n in zip(paths, sizes, strict=True))


def _part(index: tuple, x: Any) -> Any:
    if isinstance(x, jax.core.Tracer):
        return x[index]
    return jax.device_put(np.asarray(x)[index], x.sharding if x.committed else None)


def trimmed(result: Any, axes: int, steps: int, varying: bool) -> Any:
    """The first `steps` steps of a result with that many batch axes."""

    def trim(field: str, value: Any) -> Any:
        field = "pairs" if varying and field == "transition" else field
        if (own := own_steps(field, steps)) is None:
            return value
        index = (slice(None),) * axes + own
        return jax.tree.map(partial(_part, index), value)

    return type(result)(*map(trim, result._fields, result))
