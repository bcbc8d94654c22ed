"""Arithmetic with the observations on the last axes, as lanes.

With a few states or columns last, XLA's CPU code would leave most of each vector unit empty.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.summation import pairwise

UNROLLED = 12  # up to this many columns, sums over them are spelled out
SHORT = 1024  # lanes: a plain reduction of so few compiles in less time than a tree saves
BRANCHES = 16


def to_lanes(x: Array, axes: int = 1) -> Array:
    """`[..., *own]` as `[*own, ...]`, where `own` is that many axes."""
    return jnp.moveaxis(x, range(-axes, 0), range(axes))


def from_lanes(x: Array) -> Array:
    """`[K, ...]` as `[..., K]`."""
    return jnp.moveaxis(x, 0, -1)


def as_columns(x: Array, event_shape: tuple[int, ...]) -> Array:
    """Numbers or vectors, as `[D, ...]`."""
    return to_lanes(x) if event_shape else x[None]


def groups(size: int) -> list[slice]:
    """Columns one by one, so that a sum over them fuses; or if they are many, all together."""
    return [slice(d, d + 1) for d in range(size)] if size <= UNROLLED else [slice(None)]


def sum_columns(terms: Sequence[Array]) -> Array:
    """`[K, ...]`, from `[K, d, ...]` for each of the `groups`."""
    return pairwise(jnp.add, terms).sum(1)


def any_column(flags: Array) -> Array:
    return pairwise(jnp.logical_or, [flags[group] for group in groups(len(flags))]).any(0)


def apply(matrices: Array, vectors: Sequence[Array]) -> Array:
    """`[K, I, ...]`, from `[K, I, J]`, and `[K, j, ...]` for each of the first few `groups`."""
    if vectors[0].shape[1] > 1:
        return jnp.einsum("kij,kj...->ki...", matrices, vectors[0], precision="highest")
    return pairwise(
        jnp.add, [with_lanes(matrices[..., j], x.ndim) * x for j, x in enumerate(vectors)]
    )


def _apart(function: Callable, if_nan: Callable, *arrays: Array) -> Array:
    """Apply a function behind a branch, which is the one thing that XLA never fuses across."""
    return lax.cond(jnp.isnan(arrays[0][(0,) * arrays[0].ndim]), if_nan, function, *arrays)


def stored(x: Array) -> Array:
    """`x`, computed once: XLA would compute it anew for each copy that a broadcast makes."""
    return _apart(lambda x: x, lambda x: x + 0.0 * jnp.isnan(x), x) if x.size else x


def total(terms: Array) -> Array:
    """The sum over the last axis."""
    return _tree_sum(lambda x: x, terms)


def inner_sum(a: Array, b: Array) -> Array:
    """The sum of the products, over the last axis."""
    return _tree_sum(jnp.multiply, a, b)


def outer_sum(a: Array, b: Array) -> Array:
    """`[K, I, J]`: the sums of the products of `[K, I, N]` and `[K, J, N]`."""
    if a.shape[1] * b.shape[1] > UNROLLED**2:
        return jnp.einsum("kin,kjn->kij", a, b, precision="highest")
    return _tree_sum(lambda a, b: a[:, :, None] * b[:, None], a, b)


def _tree_sum(term: Callable[..., Array], *factors: Array) -> Array:
    """XLA reduces along lanes one number at a time, but adds slices of them as vectors."""
    size = factors[0].shape[-1]
    if size <= SHORT or size % BRANCHES**2:
        return term(*factors).sum(-1)

    def folded(*factors: Array) -> Any:
        slices = zip(*(jnp.split(x, BRANCHES, -1) for x in factors), strict=True)
        terms = pairwise(jnp.add, [term(*parts) for parts in slices])
        return pairwise(jnp.add, jnp.split(terms, BRANCHES, -1)).sum(-1)

    # Fused, the factors would be computed again for every product.
    spoilt = jnp.full_like(jax.eval_shape(folded, *factors), jnp.nan)
    return _apart(folded, lambda *_: spoilt, *factors)
