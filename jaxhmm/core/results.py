"""What the operations return: small immutable pytrees.

Leading axes `...` are the batch. When a model is given a list of sequences, each field with a
time axis is a list of NumPy arrays instead.
"""

from typing import NamedTuple

import jax
from jax import Array


class Path(NamedTuple):
    """The most probable path."""

    states: Array
    """`[..., T]`; -1 in padding, and throughout an impossible sequence."""
    log_prob: Array
    """`[...]`: the log of the joint probability of this path and the observations."""


class Forward(NamedTuple):
    """The forward pass."""

    log_likelihood: Array
    """`[...]`: log P(x)."""
    probs: Array
    """`[..., T, K]`: P(state t = k | x up to t); 0 in padding."""
    log_table: Array
    """`[..., T, K]`: log P(x up to t, state t = k); -inf in padding."""


class Backward(NamedTuple):
    """The backward pass."""

    log_likelihood: Array
    """`[...]`: log P(x)."""
    log_table: Array
    """`[..., T, K]`: log P(x after t, and the end | state t = k); -inf in padding."""


class Posterior(NamedTuple):
    """Each step's state, given the whole sequence."""

    log_likelihood: Array
    """`[...]`: log P(x)."""
    probs: Array
    """`[..., T, K]`: P(state t = k | x); 0 in padding, and throughout an impossible sequence."""

    @property
    def states(self) -> Array:
        """`[..., T]`: the most probable state at each step, or -1 where there is none.

        Unlike the Viterbi path, this sequence may hold moves that the model forbids.
        """
        return jax.tree.map(_most_probable, self.probs)


def _most_probable(probs: Array) -> Array:
    xp = probs.__array_namespace__()
    return xp.where(probs.max(-1) > 0, probs.argmax(-1), -1).astype(xp.int32)


class Counts(NamedTuple):
    """How often each weight is expected to be used: the log-likelihood's gradient in its log."""

    log_likelihood: Array
    """`[...]`: log P(x)."""
    initial: Array
    """`[..., K]`: starts in each state."""
    transition: Array
    """`[..., K, K]`: moves from row to column. For a structure, it is laid out as that is."""
    emission: Array
    """`[..., T, K]`: visits to each state at each step, which is the posterior."""
    final: Array
    """`[..., K]`: ends in each state."""


class Pairs(NamedTuple):
    log_likelihood: Array
    pairs: Array  # [..., T-1, K, K]


class Table(NamedTuple):
    """A table of logarithms, with the weight of the whole sequence."""

    log_weight: Array
    log_table: Array


def own_steps(field: str, length: int) -> tuple | None:
    """The index of one sequence's own steps in its row of a field, if that has a time axis."""
    if field == "states":
        return ..., slice(length)
    if field == "pairs":
        return (slice(max(length - 1, 0)),)
    return (slice(length),) if field in ("probs", "log_table", "emission") else None
