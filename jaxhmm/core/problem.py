"""What goes into a schedule, and what comes out."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core.structures import Structure


class Pool(NamedTuple):
    """How to add up what a batch says about a model."""

    weights: Any  # [...]: how many times each sequence counts
    tally: Partial
    """Sums over observations `[N, *event]`, given their weights `[N, K]` and which `[N]` count."""

    def map(self, per_sequence: Any, shared: Any) -> "Pool":
        return Pool(per_sequence(self.weights), jax.tree.map(shared, self.tally))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One chain, and a batch of sequences to run it on."""

    log_initial: Array  # [K]
    transition: Structure  # if `varying`, its leaves are [..., T, ...]: the moves into each step
    log_final: Array  # [K]
    observations: Any  # an array [..., T, *event], or with `emit` a pytree of them
    lengths: Array  # [...]
    emit: Partial | None = None
    """From observations to log emissions, so that these need only ever exist a tile at a time.
    Without it, the observations are the log emissions. It may be given a mask of the steps that
    count, and must then keep junk at the others out of its gradient."""
    pool: Pool | None = None  # for a pooled task
    varying: bool = field(default=False, metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.log_initial.shape[-1]

    @property
    def data(self) -> Array:
        """One array of the observations, to tell their shape and place by."""
        return jax.tree.leaves(self.observations)[0]

    @property
    def num_moves(self) -> int:
        """How many weights one step of one sequence has."""
        own = self.lengths.ndim + 1 if self.varying else 0
        return sum(math.prod(x.shape[own:]) for x in jax.tree.leaves(self.transition))

    @property
    def num_steps(self) -> int:
        return self.data.shape[self.lengths.ndim]

    @property
    def num_sequences(self) -> int:
        return math.prod(self.lengths.shape)

    @property
    def is_symbolic(self) -> bool:
        return any(map(jax.export.is_symbolic_dim, self.data.shape))

    def active(self) -> Array:
        """`[..., T]`: true before each sequence's end."""
        steps = jnp.expand_dims(jnp.arange(self.num_steps), range(self.lengths.ndim))
        return steps < self.lengths[..., None]

    def map_sequences(self, per_sequence: Any, shared: Any = lambda x: x) -> "Problem":
        """Apply one function to the leaves that have batch axes, and another to the rest."""
        return Problem(
            shared(self.log_initial),
            jax.tree.map(per_sequence if self.varying else shared, self.transition),
            shared(self.log_final),
            jax.tree.map(per_sequence, self.observations),
            per_sequence(self.lengths),
            jax.tree.map(shared, self.emit),
            self.pool and self.pool.map(per_sequence, shared),
            self.varying,
        )

    def map_steps(self, function: Any) -> "Problem":
        """Apply a function to the leaves that have a time axis."""
        moves = jax.tree.map(function, self.transition) if self.varying else self.transition
        observations = jax.tree.map(function, self.observations)
        return replace(self, transition=moves, observations=observations)

    def valid(self) -> Array:
        """`[...]`: false where a length is out of range, or the chain holds NaN or +inf."""
        valid = (self.lengths >= 0) & (self.lengths <= self.num_steps)
        valid &= (self.log_initial < jnp.inf).all() & (self.log_final < jnp.inf).all()
        for weights in jax.tree.leaves(self.transition):
            own = self.lengths.ndim if self.varying else 0
            valid &= (weights < jnp.inf).all(tuple(range(own, weights.ndim)))
        return valid

    def flattened(self) -> "Problem":
        """The same problem with exactly one batch axis."""
        size, axes = self.num_sequences, self.lengths.ndim
        return self.map_sequences(lambda x: x.reshape(size, *x.shape[axes:]))

    def emitted(self) -> "Problem":
        """The same problem with its log emissions computed."""
        if self.emit is None:
            return self
        return replace(self, observations=self.emit(self.observations, self.active()), emit=None)


@jax.jit
def end_rows(per_step: Array, lengths: Array) -> tuple[Array, Array]:
    """Each sequence's first and last row of `[..., T, K]`, whose padding holds zeros."""
    if not per_step.shape[-2]:
        return per_step.sum(-2), per_step.sum(-2)
    last = jnp.maximum(lengths - 1, 0)[..., None, None]
    return per_step[..., 0, :], jnp.take_along_axis(per_step, last, -2, mode="clip")[..., 0, :]


def placed(tree: Any) -> Any:
    """On a device; under `jit`, a constant becomes a tracer."""

    def place(x: Any) -> Array:
        stays = is_traced(x) or not getattr(x, "is_fully_addressable", True)
        return x if stays else jax.device_put(x)

    return jax.tree.map(place, tree)


def is_traced(tree: Any) -> bool:
    return any(map(_is_tracer_type, set(map(type, jax.tree_util.tree_leaves(tree)))))


@cache
def _is_tracer_type(kind: type) -> bool:
    return issubclass(kind, jax.core.Tracer)


class Outcome(NamedTuple):
    """A task's result for every sequence of a problem."""

    log_weight: Array  # [...]
    steps: Any  # arrays [..., T, ...]
    sums: Any  # arrays [..., ...]
    totals: Any = ()  # a pooled task's sums over the whole batch
