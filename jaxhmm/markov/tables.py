"""What scoring needs of a chain, and its jitted kernels."""

from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.summation import pairwise
from jaxhmm.markov.packing import BLOCK


class ChainTable(Protocol):
    """The conditional probabilities of C chains of one order, over one alphabet."""

    @property
    def order(self) -> int: ...

    @property
    def separator(self) -> int: ...

    def find(self, codes: Array) -> Any:
        """Where to read T tokens' scores, given `[order + T]` codes that begin with context."""

    def read(self, rows: Any) -> Array:
        """The log-probabilities `[T, C]` at those places."""


def code_scores(table: ChainTable, codes: Array) -> Array:
    """`[T, C]`: each code's log-probability, given those before it."""
    return table.read(table.find(codes))


def block_scores(table: ChainTable, codes: Array) -> Array:
    """`[T / BLOCK, C]`: the sums of `code_scores` over each block."""
    rows = table.find(codes)

    def add_up() -> Array:
        return pairwise(jnp.add, [table.read(_every(BLOCK, i, rows)) for i in range(BLOCK)])

    # The branch is always taken. It keeps XLA from fusing the search into the loop that reads
    # rows, which would then wait on one cache miss at a time and take twice as long.
    return lax.cond(codes[0] >= 0, add_up, lambda: jnp.zeros_like(add_up()))


@jax.jit
def padded_scores(table: ChainTable, codes: Array) -> Array:
    """`[..., T, C]` for a batch `[..., T]` whose padding holds separators."""
    spaced = jnp.insert(codes, 0, table.separator, axis=-1)
    scores = code_scores(table, jnp.pad(spaced.ravel(), (table.order, 0)))
    return scores.reshape(*spaced.shape, scores.shape[-1])[..., 1:, :]


@partial(jax.jit, static_argnums=2)
def next_scores(table: ChainTable, context: Array, outcomes: int) -> Array:
    """The first chain's log-probabilities of the codes below `outcomes`, after `order` codes."""
    candidates = jnp.arange(outcomes, dtype=context.dtype)
    grams = jnp.column_stack([jnp.broadcast_to(context, (outcomes, table.order)), candidates])
    return table.read(_every(table.order + 1, 0, table.find(grams.ravel())))[:, 0]


@partial(jax.jit, static_argnums=3)
def draw(table: ChainTable, context: Array, key: Array, length: int) -> Array:
    """`length` symbols' codes from the first chain, after `order` codes."""

    def step(context: Array, key: Array) -> tuple[Array, Array]:
        drawn = jax.random.categorical(key, next_scores(table, context, table.separator - 1))
        return jnp.append(context, drawn.astype(context.dtype))[1:], drawn

    return lax.scan(step, context, jax.random.split(key, length))[1]


def _every(step: int, start: int, rows: Any) -> Any:
    return jax.tree.map(lambda x: lax.slice_in_dim(x, start, None, step), rows)
