"""Weighted least squares from additive statistics, with some coefficients frozen."""

import jax.numpy as jnp
from jax import Array

from jaxhmm.core.summation import pairwise

UNROLLED = 8  # up to this many columns, sums over them are spelled out so that XLA vectorises them


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def sum_columns(terms: Array) -> Array:
    if terms.shape[-1] > 2 * UNROLLED:
        return terms.sum(-1)
    return pairwise(jnp.add, [terms[..., d] for d in range(terms.shape[-1])])


def apply(matrices: Array, vectors: Array) -> Array:
    """`[..., K, I]`, from a matrix `[K, I, J]` and vectors `[..., K, J]` for each state."""
    if matrices.shape[-1] > UNROLLED:
        return jnp.einsum("kij,...kj->...ki", matrices, vectors, precision="highest")
    matrices = jnp.expand_dims(matrices, range(vectors.ndim - 2))
    columns = range(matrices.shape[-1])
    return pairwise(jnp.add, [matrices[..., j] * vectors[..., j, None] for j in columns])


def outer_sum(a: Array, b: Array) -> Array:
    """`[..., I, J]`: the sum over N of the outer products of `[N, ..., I]` and `[N, ..., J]`."""
    if len(a) == 1:
        return a[0, ..., None] * b[0, ..., None, :]
    return jnp.einsum("n...i,n...j->...ij", a, b, precision="highest")


def has_data(weight: Array) -> Array:
    """Whether a total weight is too large for its statistics to have underflowed."""
    return weight > jnp.finfo(weight.dtype).tiny ** 0.5


def solve(gram: Array, targets: Array, free: Array) -> Array:
    """Steps `[K, D, F]`, zero unless `free`, for which steps · gram `[K, F, F]` is `targets`.

    Directions that the data leaves open are damped, so they stay where they are.
    """
    size, diagonal = gram.shape[-1], gram.diagonal(0, -2, -1)[:, None]
    free = free & has_data(diagonal)
    scale = jnp.where(free, jnp.where(free, diagonal, 1) ** -0.5, 0)
    if size == 1:
        return targets * scale**2
    correlations = gram[:, None] * scale[..., None] * scale[..., None, :]
    damping = jnp.where(free, 8 * size * jnp.finfo(gram.dtype).eps, 1)
    system = correlations + damping[..., None] * jnp.eye(size, dtype=gram.dtype)[None, None]
    return scale * jnp.linalg.solve(system, (targets * scale)[..., None])[..., 0]
