"""What the recursions need of a structure."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import Semiring, SumProduct
from jaxhmm.core.summation import accurate_sum

Propagator = Callable[[Array], Array]


class Structure(ABC):
    """A pytree whose leaves hold the weights of moves. Messages may have trailing lanes."""

    prefers_lanes: ClassVar[bool] = False
    """Whether its own axes are too short for the vector units, however many states it has."""

    @property
    @abstractmethod
    def num_states(self) -> int: ...

    @property
    def one_way(self) -> bool:
        """Whether its layout alone shows that no path returns to a state that it has left."""
        return False

    @abstractmethod
    def transposed(self) -> Self:
        """The same moves, each running the other way."""

    @abstractmethod
    def propagator(self, ring: Semiring) -> Propagator:
        """The function that carries a `[K, ...]` message along every move.

        In max-plus a message may be complex, with a label in its imaginary part.
        """

    @abstractmethod
    def row(self, source: Array) -> tuple[Array | None, Array]:
        """The targets `[n, ...]` of the moves out of `source` `[...]`, and their log-weights.

        Targets of None are all the states, in order. A short row is filled with -inf.
        """

    @abstractmethod
    def usage(self, ring: Semiring, source: Array, target: Array) -> Self:
        """For each weight, the plain sum of source[i] · move · target[j] over its moves."""

    def weight(self, source: Array, target: Array) -> Array:
        """The log-weights of the moves from `source` to `target`, elementwise."""
        targets, weights = self.row(source)
        if targets is None:
            return jnp.take_along_axis(weights, target[None], 0)[0]
        return jnp.where(targets == target[None], weights, -jnp.inf).max(0)

    def extremes(self) -> tuple[Array, Array]:
        """Of plain weights: the least between two states, and the most that leaves one in all."""
        ones = jnp.ones(self.num_states, jax.tree.leaves(self)[0].dtype)
        sums = (moves.propagator(SumProduct())(ones) for moves in (self, self.transposed()))
        return jnp.zeros((), ones.dtype), jnp.maximum(*sums).max()

    def count(self, ring: Semiring, source: Array, target: Array) -> Self:
        """The `usage` of `[T, K, ...]` messages, summed over T."""
        source, target = (in_runs(x, ring.zero, 512) for x in (source, target))
        of_runs = jax.vmap(lambda *step: self.usage(ring, *step))

        @jax.checkpoint
        def accumulate(totals: Self, step: tuple[Array, Array]) -> tuple[Self, None]:
            return jax.tree.map(jnp.add, totals, of_runs(*step)), None

        nothing = jax.tree.map(lambda x: 0 * x, of_runs(source[0], target[0]))
        totals, _ = lax.scan(accumulate, nothing, (source, target))
        return jax.tree.map(lambda x: accurate_sum(x, 0), totals)


def in_runs(steps: Array, filler: float, longest: int) -> Array:
    """`[T, ...]` as `[t, runs, ...]`: a float32 total drops small terms once it has grown."""
    length, longest = steps.shape[0], max(longest, steps.shape[1])
    runs = length // longest + 1
    run = longest if jax.export.is_symbolic_dim(length) else max(-(-length // runs), 1)
    padding = [(0, runs * run - length)] + [(0, 0)] * (steps.ndim - 1)
    return jnp.pad(steps, padding, constant_values=filler).reshape(run, runs, *steps.shape[1:])


def used(ring: Semiring, source: Array, weight: Array, target: Array) -> Array:
    return ring.to_linear(ring.times(ring.times(source, weight), target))


def pick(table: Any, index: Any) -> Array:
    """`table[index]`, for indices that are known to be in range."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
