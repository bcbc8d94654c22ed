"""Running totals that stay accurate however long a stream is, with 64-bit mode off.

Each is held in several words along its last axis, the most significant first.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core.problem import is_traced

SUM_WORDS = 3  # two float32 words would round each term to five digits by step 2³¹
COUNT_WORDS = 2


def _with_error(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b, and exactly what rounding took from it (Knuth's two-sum)."""
    total = a + b
    part = total - a
    return total, jnp.where(jnp.isfinite(total), (a - (total - part)) + (b - part), 0)


def added(words: Array, term: Array) -> Array:
    # XLA would cancel the errors away if it knew either operand to be a constant.
    (high, middle, low), term = lax.optimization_barrier((jnp.unstack(words), term))
    high, error = _with_error(high, term)
    middle, error = _with_error(middle, error)
    high, middle = _with_error(high, middle)
    return jnp.stack([high, *_with_error(middle, low + error)])


def sum_of(words: Array, term: Any = 0.0) -> Any:
    """The sum and one more term: in float64, unless traced."""
    if not is_traced((words, term)):
        return np.asarray(words, np.float64).sum(-1) + np.asarray(term)
    total = words.sum(-1) + term
    return jnp.where(total == -jnp.inf, -jnp.inf, total)  # which has no gradient


def counted(words: Array, more: Array) -> Array:
    more = more.astype(jnp.uint32)
    low = words[1] + more
    return jnp.stack([words[0] + (low < more), low])


def at_most(words: Array, limit: int) -> Array:
    """The count, or `limit` if that is less."""
    return jnp.where(words[..., 0] > 0, limit, jnp.minimum(words[..., 1], limit)).astype(jnp.int32)


def count_of(words: Array) -> Any:
    """The count: in int64 or, if traced, in the widest float there is."""
    wide = words.astype(float) if is_traced(words) else np.asarray(words, np.int64)
    return wide[..., 0] * 2**16 * 2**16 + wide[..., 1]
