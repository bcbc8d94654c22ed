"""Transition structures: the only code that knows which moves exist and how they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self, final

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import MaxPlus, Semiring, with_lanes
from jaxhmm.core.summation import accurate_sum


class Structure(ABC):
    """A pytree whose floating-point leaves hold one weight for each move."""

    @abstractmethod
    def transposed(self) -> Self:
        """The same moves, each running the other way."""

    @abstractmethod
    def propagator(self, ring: Semiring) -> Callable[[Array], Array]:
        """The function that carries a `[K, ...]` message along every move."""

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

    def propagator(self, ring: Semiring) -> Callable[[Array], Array]:
        if isinstance(ring, MaxPlus) or len(self.matrix) <= 16 or self.matrix.ndim > 2:
            return partial(ring.contract, self.matrix)
        # Added one by one to the weight of staying, many small moves would each be rounded the
        # same way at every step, and a sticky chain remembers that for long.
        stay = self.matrix.diagonal()
        leave = jnp.where(jnp.eye(len(stay), dtype=bool), ring.zero, self.matrix)
        return lambda message: ring.add(
            [ring.times(with_lanes(stay, message.ndim), message), ring.contract(leave, message)]
        )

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
        source, target = (_in_runs(x, ring.zero, max(512, len(matrix))) for x in (source, target))
        if ring.underflows and matrix.ndim == 2:
            by_run = (x.reshape(x.shape[1], len(x), -1) for x in (source, target))
            pairs = jnp.einsum("rti,rtj->rij", *by_run, precision="highest")
            return Dense(matrix * accurate_sum(pairs, 0))

        def moves(source: Array, target: Array) -> Array:
            return ring.to_linear(ring.times(ring.times(source[:, None], matrix), target[None]))

        @jax.checkpoint
        def accumulate(totals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            return totals + jax.vmap(moves)(*step), None

        nothing = 0 * jax.vmap(moves)(source[0], target[0])
        totals, _ = lax.scan(accumulate, nothing, (source, target))
        return Dense(accurate_sum(totals, 0))


def _in_runs(steps: Array, filler: float, longest: int) -> Array:
    """`[T, ...]` as `[t, runs, ...]`: a float32 total drops small terms once it has grown."""
    runs = len(steps) // longest + 1
    run = max(-(-len(steps) // runs), 1)
    padding = [(0, runs * run - len(steps))] + [(0, 0)] * (steps.ndim - 1)
    return jnp.pad(steps, padding, constant_values=filler).reshape(run, runs, *steps.shape[1:])
