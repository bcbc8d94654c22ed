"""Add up a tile's posteriors while they are in cache, so that a batch's never exist."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxhmm.core.problem import Pool
from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Structure
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import Answer

BLOCK = 4096  # observations tallied at once: few enough for the cache, and for a float32 sum
LONGEST_RUN = 2048  # steps that one lane may add one by one
SMALL_TALLY = 2048  # numbers: up to this each lane keeps totals of its own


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


def add_up(pool: Pool, tile: Tile, counts: Answer, *, lanes_last: bool) -> Totals:
    """`counts` holds the posteriors `[lanes, N, K]`, and each lane's expected moves."""

    def weighted(x: Array) -> Array:
        weights = with_lanes(tile.weights.astype(x.dtype), x.ndim)
        return jnp.where(weights > 0, weights * x, 0)

    def at(step: Array) -> Array:
        rows = counts.steps.at[jnp.arange(len(step)), step]
        return rows.get(mode="fill", fill_value=0, wrap_negative_indices=False)

    chain = at(tile.first), counts.sums, at(tile.last)
    initial, moves, final = jax.tree.map(lambda x: accurate_sum(weighted(x), 0), chain)
    steps = tile.observations, weighted(counts.steps).swapaxes(0, 1)
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[2:]), x.dtype), steps)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(pool.tally, *one))
    size = sum(x.size for x in jax.tree.leaves(nothing))
    small = size <= SMALL_TALLY and counts.steps.shape[1] <= LONGEST_RUN
    by_lane = lanes_last and pool.elementwise and small
    emission = (_by_lane if by_lane else _by_block)(pool.tally, steps, nothing)
    return Totals(initial, moves, final, emission)


def _by_lane(tally: Partial, steps: Any, nothing: Any) -> Any:
    """With no sum inside a step, XLA runs it along the lanes, ten times as fast."""
    steps = jax.tree.map(lambda x: jnp.moveaxis(x, 1, -1), steps)
    lanes = steps[1].shape[-1]

    def add(totals: Any, step: Any) -> tuple[Any, None]:
        terms = jax.vmap(tally, -1, -1)(*jax.tree.map(lambda x: x[None], step))
        return jax.tree.map(jnp.add, totals, terms), None

    totals = jax.tree.map(lambda x: jnp.zeros((*x.shape, lanes), x.dtype), nothing)
    return jax.tree.map(lambda x: x.sum(-1), lax.scan(add, totals, steps)[0])


def _by_block(tally: Partial, steps: Any, nothing: Any) -> Any:
    count = math.prod(steps[1].shape[:2])
    # Each block costs a pass over the totals, which a large vocabulary makes dear.
    largest = max((x.size for x in jax.tree.leaves(nothing)), default=0)
    blocks = -(-count // min(max(BLOCK, largest // 8), 16 * BLOCK))
    size = -(-count // blocks)

    def in_blocks(x: Array) -> Array:
        flat = x.reshape(count, *x.shape[2:])
        padding = [(0, blocks * size - count)] + [(0, 0)] * (flat.ndim - 1)
        return jnp.pad(flat, padding).reshape(blocks, size, *flat.shape[1:])

    def add(totals: Any, block: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, totals, tally(*block)), None

    if blocks == 1:
        return tally(*jax.tree.map(lambda x: in_blocks(x)[0], steps))
    return lax.scan(add, nothing, jax.tree.map(in_blocks, steps))[0]
