"""Reductions spelled out as trees, so that their order is ours and XLA vectorises them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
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
    return _tree_sum(terms, axis)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _tree_sum(terms: Array, axis: int) -> Array:
    size = terms.shape[axis]
    if not isinstance(size, int) or not size:  # symbolic, or empty
        return terms.sum(axis)
    if size <= _BRANCHES:
        return pairwise(jnp.add, jnp.unstack(terms, axis=axis))
    run, rest = divmod(size, _BRANCHES)
    *runs, remainder = jnp.split(terms, run * np.arange(1, _BRANCHES + 1), axis)
    total = _tree_sum(pairwise(jnp.add, runs), axis)
    return total + remainder.sum(axis) if rest else total


@_tree_sum.defjvp
def _tree_sum_jvp(axis: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The tree's transpose is a nest of concatenations, which XLA takes minutes to compile.
    return _tree_sum(primals[0], axis), tangents[0].sum(axis)
