"""Long sums that keep float32's precision."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

_RUN = 16


def accurate_sum(terms: Any, axis: int) -> Any:
    """Sum along `axis` as a shallow tree. XLA may add in one long run, which drifts."""
    if isinstance(terms, np.ndarray):
        return terms.sum(axis, dtype=np.float64).astype(terms.dtype)
    axis %= terms.ndim
    while isinstance(size := terms.shape[axis], int) and size > _RUN:
        terms = jnp.pad(terms, [(0, -size % _RUN * (a == axis)) for a in range(terms.ndim)])
        runs = (*terms.shape[:axis], _RUN, terms.shape[axis] // _RUN, *terms.shape[axis + 1 :])
        # Without the barrier XLA merges the levels back into one.
        terms = lax.optimization_barrier(terms.reshape(runs).sum(axis))
    return lax.optimization_barrier(terms.sum(axis))
