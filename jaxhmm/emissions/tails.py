"""Distribution functions in logs, which keep their precision far into both tails.

Each gives `Tails`: the log-probabilities of less than a number, exactly it, and more.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.emissions.special import LOG_SQRT_TAU, excess, stirling_gap

MOST_TERMS = 100_000  # of a continued fraction; it needs about the root of its shapes


class Tails(NamedTuple):
    below: Array
    at: Array
    above: Array


def continuous(below: Array, above: Array) -> Tails:
    return Tails(below, jnp.full_like(below, -jnp.inf), above)


def _from_lesser(lesser: Array, is_below: Array) -> Tails:
    greater = jnp.log1p(-jnp.exp(lesser))
    return continuous(jnp.where(is_below, lesser, greater), jnp.where(is_below, greater, lesser))


def normal(scores: Array) -> Tails:
    size = abs(scores) / math.sqrt(2)
    # Before erfc underflows, a few terms of its asymptotic series are exact to rounding.
    r = 1 / (2 * size**2)
    series = 1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))
    far = size**2 > -0.9 * math.log(jnp.finfo(size.dtype).tiny)
    scaled = jnp.where(far, series / (size * math.sqrt(math.pi)), lax.erfc(size))
    return _from_lesser(jnp.log(scaled / 2) - jnp.where(far, size**2, 0), scores < 0)


def normal_score(below: Array, above: Array) -> Array:
    """The inverse of `normal`."""
    lesser = jnp.minimum(below, above)
    square = -2 * (lesser + LOG_SQRT_TAU)
    far = square
    for _ in range(3):  # the series above, solved for the squared score
        far = square - jnp.log(far) - (2 - 5 / far) / far
    near = -jax.scipy.special.ndtri(jnp.exp(lesser))
    underflows = (lesser < 0.9 * math.log(jnp.finfo(lesser.dtype).tiny)) & (lesser > -jnp.inf)
    return jnp.where(below < above, -1, 1) * jnp.where(underflows, jnp.sqrt(far), near)


def _log_fraction(terms: Callable, first: Array) -> Array:
    """The log of first + a₁ / (b₁ + a₂ / (b₂ + ...)), where `terms(n)` gives aₙ and bₙ."""

    def step(carry: tuple) -> tuple:
        n, value, c, d, _ = carry
        for _ in range(2):  # odd and even terms may differ greatly in size
            a, b = terms(n)
            c, d = b + a / c, 1 / (b + a * d)
            n, value = n + 1, value * c * d
        return n, value, c, d, (abs(value / carry[1] - 1) > 64 * jnp.finfo(c.dtype).eps).any()

    start = jnp.ones((), first.dtype), first, first, jnp.zeros_like(first), True
    return jnp.log(lax.while_loop(lambda x: x[-1] & (x[0] < MOST_TERMS), step, start)[1])


def gamma(shape: Array, x: Array) -> Tails:
    """Of a gamma variable with a scale of 1 (DLMF 8.9)."""
    shape, x = jnp.broadcast_arrays(shape, jnp.maximum(x, 0))
    low = x < shape + 1

    def terms(n: Array) -> tuple[Array, Array]:
        rising = jnp.where(n % 2 == 1, -(shape + (n - 1) / 2), n / 2) * x
        a = jnp.where(low, rising, n * (shape - n))
        return a, jnp.where(low, shape + n, x + 2 * n + 1 - shape)

    kernel = stirling_gap(shape) - shape * excess(jnp.log(x / shape))
    return _from_lesser(kernel - _log_fraction(terms, jnp.where(low, shape, x + 1 - shape)), low)


def beta(a: Array, b: Array, log_odds: Array) -> Tails:
    """Of a beta variable, at the number with these log odds (DLMF 8.17.22)."""
    low = log_odds < jnp.log((a + 1) / (b + 1))
    a, b = jnp.where(low, a, b), jnp.where(low, b, a)
    log_odds = jnp.where(low, log_odds, -log_odds)
    x = jax.nn.sigmoid(log_odds)

    def terms(n: Array) -> tuple[Array, Array]:
        m = n // 2
        top = jnp.where(n % 2 == 1, -(a + m) * (a + b + m), m * (b - m))
        return top * x / ((a + n - 1) * (a + n)), jnp.ones_like(x)

    kernel = a * jax.nn.log_sigmoid(log_odds) + b * jax.nn.log_sigmoid(-log_odds)
    kernel += lax.lgamma(a + b) - lax.lgamma(a + 1) - lax.lgamma(b)
    return _from_lesser(kernel - _log_fraction(terms, jnp.ones_like(x)), low)


def student(dofs: Array, scores: Array) -> Tails:
    outside = beta(dofs / 2, jnp.full_like(dofs, 0.5), jnp.log(dofs) - 2 * jnp.log(abs(scores)))
    return _from_lesser(outside.below - math.log(2), scores < 0)


def _counted(x: Array, below: Array, at: Array, above: Array) -> Tails:
    """At any number, from the tails at the count `floor(x)`, which may be junk below 1."""
    whole, below = x == jnp.floor(x), jnp.where(x >= 1, below, -jnp.inf)
    at, above = jnp.where(x >= 0, at, -jnp.inf), jnp.where(x >= 0, above, 0)
    return Tails(
        jnp.where(whole, below, jnp.logaddexp(below, at)), jnp.where(whole, at, -jnp.inf), above
    )


def counts(x: Array, log_pdf: Callable, waiting: Callable[[Array], Tails]) -> Tails:
    """`waiting(n)` has the chance of n or more as `below`, and of fewer as `above`."""
    count = jnp.maximum(jnp.floor(x), 0)
    both = jax.vmap(waiting)(jnp.stack([jnp.maximum(count, 1), count + 1]))
    return _counted(x, both.above[0], log_pdf(count), both.below[1])


def yes_or_no(logits: Array, x: Array) -> Tails:
    no, yes = jax.nn.log_sigmoid(-logits), jax.nn.log_sigmoid(logits)
    at = jnp.where(x < 1, no, jnp.where(x < 2, yes, -jnp.inf))
    return _counted(x, jnp.where(x < 2, no, 0), at, jnp.where(x < 1, yes, -jnp.inf))


def von_mises(mean: Array, kappa: Array, x: Array) -> Tails:
    """Of an angle from -π to π, by quadrature over arcs on which the density is monotone."""
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def arc(start: Array, end: Array) -> Array:
        # Half angles from the mean: the density is proportional to exp(-2κ sin²).
        ends = [abs(y / 2 - math.pi * jnp.round(y / math.tau)) for y in (start, end)]
        near, far = jnp.minimum(*ends), jnp.maximum(*ends)
        peak = jnp.sin(near) ** 2
        far = jnp.minimum(far, jnp.arcsin(jnp.sqrt(jnp.minimum(peak + 11 / kappa, 1))))
        width = jnp.maximum(far - near, 0)
        total = sum(
            float(w) * jnp.exp(2 * kappa * (peak - jnp.sin(near + width * float(t + 1) / 2) ** 2))
            for t, w in zip(nodes, weights, strict=True)
        )
        return jnp.log(total * width) - 2 * kappa * peak

    def edge(turns: Array | int) -> Array:
        return jnp.clip(turns * math.pi, -math.pi - mean, math.pi - mean)

    x = jnp.clip(x, -math.pi, math.pi) - mean
    own = jnp.floor(x / math.pi)
    below, above = arc(edge(own), x), arc(x, edge(own + 1))
    wholes = lax.map(lambda turn: arc(edge(turn), edge(turn + 1)), jnp.arange(-2.0, 2))
    for turn, whole in zip(range(-2, 2), wholes, strict=True):
        below = jnp.logaddexp(below, jnp.where(turn < own, whole, -jnp.inf))
        above = jnp.logaddexp(above, jnp.where(turn > own, whole, -jnp.inf))
    total = jnp.logaddexp(below, above)
    return continuous(below - total, above - total)
