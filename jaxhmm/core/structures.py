"""Transition structures: the only code that knows which moves exist and how they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, final

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import Semiring, with_lanes
from jaxhmm.core.summation import accurate_sum


class Structure(ABC):
    """A pytree whose floating-point leaves hold one weight for each move."""

    @abstractmethod
    def transposed(self) -> Self:
        """The same moves, each running the other way."""

    @abstractmethod
    def propagate(self, ring: Semiring, message: Array) -> Array:
        """Carry a `[K, ...]` message along every move."""

    @abstractmethod
    def row(self, source: Array) -> Array:
        """The log-weights `[K, ...]` of the moves out of the states `source` `[...]`."""

    @abstractmethod
    def weight(self, source: Array, target: Array) -> Array:
        """The log-weights of the moves from `source` to `target`, elementwise."""

    @abstractmethod
    def extremes(self) -> tuple[Array, Array]:
        """Of plain weights: the least between two states, and the most that leaves one in all."""

    @abstractmethod
    def count(self, ring: Semiring, source: Array, target: Array) -> Self:
        """For each move i → j, the plain sum over t of source[t, i] · weight · target[t, j]."""


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Structure):
    """A `[K, K]` matrix, from row to column; or one for each lane, `[K, K, ...]`."""

    matrix: Array

    def transposed(self) -> "Dense":
        return Dense(self.matrix.swapaxes(0, 1))

    def propagate(self, ring: Semiring, message: Array) -> Array:
        return ring.contract(self.matrix, message)

    def row(self, source: Array) -> Array:
        matrix = with_lanes(self.matrix, source.ndim + 2)
        if self.matrix.ndim > 2:
            return jnp.take_along_axis(matrix, source[None, None], 0, mode="clip")[0]
        if source.ndim == 0:
            return self.matrix.at[source].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return self.matrix.T.at[:, source].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )

    def weight(self, source: Array, target: Array) -> Array:
        return self.matrix[source, target]

    def extremes(self) -> tuple[Array, Array]:
        return self.matrix.min(), jnp.maximum(self.matrix.sum(0), self.matrix.sum(1)).max()

    def count(self, ring: Semiring, source: Array, target: Array) -> "Dense":
        matrix = with_lanes(self.matrix, source.ndim)
        if ring.underflows and source.ndim == 2:
            return Dense(matrix * jnp.matmul(source.T, target, precision=lax.Precision.HIGHEST))

        def moves(source: Array, target: Array) -> Array:
            return ring.to_linear(ring.times(ring.times(source[:, None], matrix), target[None]))

        return Dense(_sum_over_steps(ring, moves, source, target))


def _sum_over_steps(ring: Semiring, term: Callable[..., Array], *factors: Array) -> Array:
    """Sum `term` over the steps of `factors` without ever holding all the terms."""
    # A float32 total drops small terms once it has grown, so each one covers only a short run.
    runs = len(factors[0]) // 512 + 1
    run = max(-(-len(factors[0]) // runs), 1)

    def in_runs(factor: Array) -> Array:
        filler = jnp.full((runs * run - len(factor), *factor.shape[1:]), ring.zero, factor.dtype)
        return jnp.concatenate([factor, filler]).reshape(run, runs, *factor.shape[1:])

    @jax.checkpoint
    def accumulate(total: Array, step: list[Array]) -> tuple[Array, None]:
        return total + jax.vmap(term)(*step), None

    steps = [in_runs(factor) for factor in factors]
    nothing = 0 * jax.vmap(term)(*(step[0] for step in steps))
    return accurate_sum(lax.scan(accumulate, nothing, steps)[0], 0)
