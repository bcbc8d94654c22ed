"""What goes into a schedule, and what comes out."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Structure


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One chain, and a batch of sequences to run it on."""

    log_initial: Array  # [K]
    transition: Structure  # if `varying`, its leaves are [..., T, ...]: the moves into each step
    log_final: Array  # [K]
    observations: Array  # [..., T, *event]
    lengths: Array  # [...]
    emit: Partial | None = None
    """From observations to log emissions, so that these need only ever exist a tile at a time.
    Without it, the observations are the log emissions."""
    varying: bool = field(default=False, metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.log_initial.shape[-1]

    @property
    def num_steps(self) -> int:
        return self.observations.shape[self.lengths.ndim]

    @property
    def num_sequences(self) -> int:
        return math.prod(self.lengths.shape)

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
            per_sequence(self.observations),
            per_sequence(self.lengths),
            jax.tree.map(shared, self.emit),
            self.varying,
        )

    def valid(self) -> Array:
        """`[...]`: false where a length is out of range, or the chain holds NaN or +inf."""
        valid = (self.lengths >= 0) & (self.lengths <= self.num_steps)
        for weights in jax.tree.leaves((self.log_initial, self.transition, self.log_final)):
            valid &= (weights < jnp.inf).all()
        return valid

    def flattened(self) -> "Problem":
        """The same problem with exactly one batch axis."""
        size, axes = self.num_sequences, self.lengths.ndim
        return self.map_sequences(lambda x: x.reshape(size, *x.shape[axes:]))

    def emitted(self) -> "Problem":
        """The same problem with its log emissions computed."""
        if self.emit is None:
            return self
        # Junk in the padding would put NaN into the gradient of the emission's parameters.
        active = with_lanes(self.active(), self.observations.ndim)
        blanked = jnp.where(active, self.observations, jnp.zeros_like(self.observations))
        return replace(self, observations=self.emit(blanked), emit=None)


@jax.jit
def end_rows(per_step: Array, lengths: Array) -> tuple[Array, Array]:
    """Each sequence's first and last row of `[..., T, K]`, whose padding holds zeros."""
    if not per_step.shape[-2]:
        return per_step.sum(-2), per_step.sum(-2)
    last = jnp.maximum(lengths - 1, 0)[..., None, None]
    return per_step[..., 0, :], jnp.take_along_axis(per_step, last, -2, mode="clip")[..., 0, :]


def placed(x: Any) -> Array:
    """On a device; under `jit`, a constant becomes a tracer."""
    return x if isinstance(x, jax.core.Tracer) else jax.device_put(x)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class Outcome(NamedTuple):
    """A task's result for every sequence of a problem."""

    log_weight: Array  # [...]
    steps: Any  # arrays [..., T, ...]
    sums: Any  # arrays [..., ...]
