"""Special functions, in forms that do not cancel when counts or shapes are large."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

LOG_SQRT_TAU = math.log(math.tau) / 2
MOST_LOG_SHAPE = math.log(1e6)  # of shapes and concentrations: repeated values stop here
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def excess(u: Array) -> Array:
    """exp(u) - 1 - u: how far the ratio exp(u) is from 1."""
    return jnp.expm1(u) - u


def stirling_gap(a: Array) -> Array:
    """a log a - a - log Γ(a), for a > 0."""
    small, large = jnp.where(a < 10, a, 1), jnp.where(a < 10, 10, a)
    series = jnp.zeros_like(large)
    for coefficient in _STIRLING:
        series = series / large**2 + coefficient
    asymptotic = jnp.log(large) / 2 - LOG_SQRT_TAU - series / large
    return jnp.where(a < 10, small * jnp.log(small) - small - lax.lgamma(small), asymptotic)


def mean_excess(shape: Array) -> Array:
    """log a - ψ(a): the expected `excess` of a gamma variable over its mean."""
    return jax.jvp(stirling_gap, (shape,), (jnp.ones_like(shape),))[1]


def recentred_excess(mean: Array, ratio: Array, shift: Array) -> Array:
    """The mean of excess(u - shift), from those of excess(u) and of exp(u)."""
    return mean + ratio * jnp.expm1(-shift) + shift


def log_poisson(count: Array, log_rate: Array) -> Array:
    some = jnp.where(count > 0, count, 1)
    positive = stirling_gap(some) - jnp.log(some) - some * excess(log_rate - jnp.log(some))
    return jnp.where(count > 0, positive, -jnp.exp(log_rate))


def log_shape_at(decreasing: Callable[[Array], Array], target: Array) -> Array:
    """The log of the shape at which a function of it falls to `target`, by bisection."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, step = bracket
        return jnp.where(
            decreasing(jnp.exp(middle)) > target, middle + step, middle - step
        ), step / 2

    start = jnp.zeros_like(target), jnp.asarray(MOST_LOG_SHAPE / 2, target.dtype)
    return lax.fori_loop(0, jnp.finfo(target.dtype).nmant + 4, halve, start)[0]
