"""Reductions spelled out as trees, so that their order is ours and XLA vectorises them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

_BRANCHES = 16


def pairwise(combine: Callable[[Array, Array], Array], terms: Sequence[Array]) -> Array:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(pairwise(combine, terms[:half]), pairwise(combine, terms[half:]))


def accurate_sum(terms: Any, axis: int) -> Any:
    """Sum along `axis`. Left to itself XLA may add in one long run, which drifts in float32."""
    if isinstance(terms, np.ndarray):
        return terms.sum(axis, dtype=np.float64).astype(terms.dtype)
    axis %= terms.ndim
    if not isinstance(terms.shape[axis], int) or not terms.shape[axis]:  # symbolic, or empty
        return terms.sum(axis)
    while (size := terms.shape[axis]) > 1:
        parts = min(size, _BRANCHES)
        terms = jnp.pad(terms, [(0, -size % parts * (a == axis)) for a in range(terms.ndim)])
        terms = pairwise(jnp.add, jnp.split(terms, parts, axis))
    return terms.squeeze(axis)
