"""Add up a tile's posteriors while they are in cache, so that a batch's never exist."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Structure
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import Answer

CACHED_BLOCK = 2048  # observations to tally at once, on a CPU
LARGEST_BLOCK = 1 << 16  # few enough for a float32 sum


class Totals(NamedTuple):
    """Expected counts, summed over weighted sequences."""

    initial: Array  # [K]
    transition: Structure
    final: Array  # [K]
    emission: Any  # what the tally returns


class Tile(NamedTuple):
    """Some windows of a batch, as its lanes."""

    observations: Any  # [N, lanes, *event], at the steps that each window owns
    weights: Array  # [lanes]
    first: Array  # [lanes]: the step at which the window's sequence starts; it may lie outside
    last: Array  # [lanes]: the step at which it ends


def add_up(tally: Partial, tile: Tile, counts: Answer, *, cached: bool) -> Totals:
    """`counts` holds the posteriors `[lanes, N, K]`, and each lane's expected moves."""

    def weighted(x: Array) -> Array:
        weights = with_lanes(tile.weights.astype(x.dtype), x.ndim)
        return jnp.where(weights > 0, weights * x, 0)

    def at(step: Array) -> Array:
        rows = counts.steps.at[jnp.arange(len(step)), step]
        return rows.get(mode="fill", fill_value=0, wrap_negative_indices=False)

    chain = at(tile.first), counts.sums, at(tile.last)
    initial, moves, final = jax.tree.map(lambda x: accurate_sum(weighted(x), 0), chain)
    return Totals(initial, moves, final, _tallied(tally, tile, counts.steps.swapaxes(0, 1), cached))


def _tallied(tally: Partial, tile: Tile, probs: Array, cached: bool) -> Any:
    """Take `probs` `[N, lanes, K]` a few steps at a time."""
    steps, lanes = probs.shape[:2]

    def block(size: int, index: Any) -> tuple:
        """The tally's arguments, with the observations last. The last block overlaps."""
        start = jnp.minimum(index * size, steps - size)
        times = start + jnp.arange(size)[:, None]
        inside = (times >= index * size) & (times <= tile.last[None]) & (tile.weights[None] > 0)
        x, own = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, start, size), (tile.observations, probs)
        )
        weights = jnp.where(
            inside[..., None], own * tile.weights[None, :, None].astype(own.dtype), 0
        )

        def flat(x: Array) -> Array:
            x = jnp.moveaxis(x, (0, 1), (-2, -1)).reshape(*x.shape[2:], size * lanes)
            return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -size * lanes % 256)])

        return jax.tree.map(flat, (x, weights, inside))

    def sums(arguments: tuple) -> Any:
        return tally(*jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), arguments))

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: sums(block(1, 0))))
    # Each block costs a pass over the totals, which a large vocabulary makes dear.
    largest = max((x.size for x in jax.tree.leaves(nothing)), default=0)
    wanted = min(max(CACHED_BLOCK, largest // 8), LARGEST_BLOCK) if cached else LARGEST_BLOCK
    whole = 256 // math.gcd(lanes, 256)  # steps that need no padding
    size = min(max(round(wanted / lanes / whole) * whole or wanted // lanes, 1), steps)
    if size == steps:
        return sums(block(size, 0))

    def add(totals: Any, index: Array) -> tuple[Any, None]:
        # The branch skips padding, and keeps XLA from slicing anew in every consumer.
        arguments = block(size, index)
        terms = lax.cond(index * size <= tile.last.max(), sums, lambda _: nothing, arguments)
        return jax.tree.map(jnp.add, totals, terms), None

    return lax.scan(add, nothing, jnp.arange(-(-steps // size)))[0]
