"""Weighted least squares from additive statistics, with some coefficients frozen."""

import jax.numpy as jnp
from jax import Array


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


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
