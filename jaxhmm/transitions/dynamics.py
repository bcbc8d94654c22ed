"""How a model's transition parameters become a chain for the core, and counts come back.

The chain's states may be *expanded*: each is one of the model's, with older states before it or
an age after it. The model's state is then the middle axis of `[-1, K, ages]`.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core import checks
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.core.structures import Ages, Dense, Edges, Graph, Shift, Structure
from jaxhmm.data import parameters
from jaxhmm.emissions.base import Role
from jaxhmm.module import Module, static
from jaxhmm.printing import Call
from jaxhmm.transitions.forms import Durations, HigherOrder, Logit

Chain = tuple[Array, Structure, Array]


class Dynamics(Module, ABC):
    """`moves` are laid out as the model's `transition_logits`, perhaps after batch axes."""

    size: int = static()  # K

    ages = 1
    order = 1
    has_m_step = True

    @property
    def num_expanded(self) -> int:
        return self.size

    @abstractmethod
    def chain(self, initial: Array, moves: Array, final: Array | None) -> Chain:
        """From log-probabilities."""

    @abstractmethod
    def moves_in(self, usage: Any) -> Array:
        """The counts of `moves`, from those of the chain's weights."""

    def pairs_in(self, usage: Any) -> Array:
        """`[..., K, K]`: the counts of consecutive states."""
        moves = self.moves_in(usage)
        return moves.reshape(*moves.shape[:-2], self.size_before, self.size, self.size).sum(-3)

    @property
    def size_before(self) -> int:
        """How many contexts of older states each state's moves have."""
        return self.size ** (self.order - 1)

    def flows_in(self, usage: Any) -> Array:
        """`[K, 2]`: the counts of steps into each state, and of `moves` out of it."""
        leaving = self.moves_in(usage).reshape(-1, self.size, self.size).sum((0, 2))
        return jnp.stack([self.pairs_in(usage).sum(0), leaving], 1)

    def starts_in(self, counts: Array) -> Array:
        """The counts of the initial probabilities, from those of the expanded states."""
        return counts.reshape(-1, self.size, self.ages).sum((0, 2))

    def ends_in(self, counts: Array) -> Array:
        """The counts of the final probabilities, from those of the expanded states."""
        return counts.reshape(-1, self.size_before * self.size, self.ages).sum((0, 2))

    def own_statistics(self, usage: Any, ends: Array, censored: bool) -> Any:
        return ()

    def maximised(self, statistics: Any, free: Self) -> Self:
        return self

    def roles(self) -> list[Role]:
        return []

    def scaled(self, inputs: np.ndarray) -> Self:
        """With leaves that suit inputs like these."""
        return self

    def natural(self, moves: Array) -> Array:
        """As the user gave them."""
        return moves

    def _arguments_for(self, owner: Any) -> dict[str, Any]:
        if owner.initial_logits.ndim != 1:
            raise ValueError("A stack of models has no arguments.")
        return {"transition": self._form(owner)}

    def _form(self, model: Any) -> Any:
        """The model's `transition` argument."""
        return model.transition if self.order == 1 else HigherOrder(model.transition)

    def stored(self, name: str, values: Any) -> Any:
        """The inverse of `natural`, for a mask or a prior; it may have only the first axes."""
        return values

    def matrix(self, moves: Array) -> Array:
        """`[K, K]` logits, if the states alone are a Markov chain."""
        raise ValueError("A stationary start needs first-order moves, with no inputs or durations.")

    def stays(self) -> np.ndarray:
        """Which of the `moves` stay, and for each the state that it leaves."""
        sources = np.arange(self.size_before * self.size)[:, None] % self.size
        return np.stack(np.broadcast_arrays(sources == np.arange(self.size), sources))

    # A state's moves, and its end if it has one, are one distribution: a row.

    def join(self, moves: Any, final: Any) -> Any:
        return (
            moves
            if final is None
            else parameters.namespace(moves, final).column_stack([moves, final])
        )

    def split(self, rows: Any) -> tuple[Any, Any]:
        return rows[:, : self.size], rows[:, -1] if rows.shape[1] > self.size else None

    def owners(self, rows: Any) -> np.ndarray | None:
        """The row of each entry; or None if each row lies along the last axis."""
        return None


def _remembering(initial: Array, moves: Array, final: Array | None, memory: int) -> Chain:
    size, count = len(initial), len(initial) ** memory
    final = (
        jnp.zeros(count, initial.dtype) if final is None else jnp.tile(final, count // len(final))
    )
    if memory == 1:
        return initial, Dense(moves), final
    all_along = np.arange(size) * sum(size**digit for digit in range(memory))
    return jnp.full_like(final, -jnp.inf).at[all_along].set(initial), Shift(moves, memory), final


@final
class Matrix(Dynamics):
    """Moves `[K ** order, K]`. Its states remember as many as they, or the emission, need."""

    order: int = static()
    memory: int = static()

    @property
    def num_expanded(self) -> int:
        return self.size**self.memory

    def chain(self, initial: Array, moves: Array, final: Array | None) -> Chain:
        return _remembering(initial, moves, final, self.memory)

    def moves_in(self, usage: Any) -> Array:
        return jax.tree.leaves(usage)[0]

    def natural(self, moves: Array) -> Array:
        return moves.reshape(moves.shape[:-2] + (self.size,) * (self.order + 1))

    def stored(self, name: str, values: Any) -> Any:
        if self.order == 1 or not values.ndim:
            return values
        shape = (self.size,) * (self.order + 1)
        checks.expect_shape(name, values, shape[: max(values.ndim, self.order)], "as given.")
        return values.reshape(-1, *values.shape[self.order :])

    def matrix(self, moves: Array) -> Array:
        return moves if self.order == 1 else super().matrix(moves)


@final
class Listed(Dynamics):
    """Moves `[E]`, along the edges of a graph."""

    graph: Graph = static()
    kind: type[Edges] = static()
    as_matrix: bool = static()  # whether the user gave a matrix, and so expects one back

    def chain(self, initial: Array, moves: Array, final: Array | None) -> Chain:
        return (
            initial,
            self.kind(moves, self.graph),
            jnp.zeros_like(initial) if final is None else final,
        )

    def moves_in(self, usage: Any) -> Array:
        return usage.weights

    def pairs_in(self, usage: Any) -> Array:
        return usage.written_out(0)

    def flows_in(self, usage: Any) -> Array:
        ends = self.graph.targets, self.graph.sources
        return jnp.stack([jax.ops.segment_sum(usage.weights, x, self.size) for x in ends], 1)

    def natural(self, moves: Array) -> Array:
        return self.kind(moves, self.graph).written_out(0) if self.as_matrix else moves

    def _form(self, model: Any) -> Any:
        probs = model._with(dynamics=self._with(as_matrix=False)).transition
        edges = {"sources": self.graph.sources, "targets": self.graph.targets, "probs": probs}
        return Call(self.kind.__name__, edges)

    def stored(self, name: str, values: Any) -> Any:
        if not (self.as_matrix and values.ndim):
            return values
        checks.expect_shape(name, values, (self.size,) * min(values.ndim, 2), "as given.")
        return values[(self.graph.sources, self.graph.targets)[: values.ndim]]

    def matrix(self, moves: Array) -> Array:
        return self.kind(moves, self.graph).matrix

    def stays(self) -> np.ndarray:
        return np.stack([self.graph.sources == self.graph.targets, self.graph.sources])

    def join(self, moves: Any, final: Any) -> Any:
        return (
            moves
            if final is None
            else parameters.namespace(moves, final).concatenate([moves, final])
        )

    def split(self, rows: Any) -> tuple[Any, Any]:
        count = len(self.graph)
        return rows[:count], rows[count:] if len(rows) > count else None

    def owners(self, rows: Any) -> np.ndarray:
        return np.append(self.graph.sources, np.arange(self.size, dtype=np.int32))[: len(rows)]


@final
class Dwelling(Dynamics):
    """Moves `[K, K]` between visits, whose lengths have distributions of their own."""

    logits: Array

    @property
    def durations(self) -> Array:
        """`[K, D]`: the probabilities of lasting 1 to D steps."""
        return jnp.exp(parameters.log_softmax(self.logits))

    @property
    def ages(self) -> int:  # type: ignore[override]
        return self.logits.shape[1]

    @property
    def num_expanded(self) -> int:
        return self.logits.size

    def _form(self, model: Any) -> Any:
        return Durations(model.transition, self.durations)

    def _survival(self) -> tuple[Array, Array]:
        """The log-probabilities of lasting exactly each length, and at least it."""
        exactly = parameters.log_softmax(self.logits)
        return exactly, _running_total(exactly, reverse=True)

    def chain(self, initial: Array, moves: Array, final: Array | None) -> Chain:
        ring, (exactly, at_least) = LogSumExp(), self._survival()
        longer = jnp.pad(at_least[:, 1:], [(0, 0), (0, 1)], constant_values=-jnp.inf)
        stay, leave = ring.divide(longer, at_least), ring.divide(exactly, at_least)
        initial = jnp.full_like(stay, -jnp.inf).at[:, 0].set(initial)
        final = jnp.zeros_like(stay) if final is None else leave + final[:, None]
        return initial.ravel(), Ages(stay, leave, Dense(moves)), final.ravel()

    def moves_in(self, usage: Any) -> Array:
        return usage.switch.matrix

    def pairs_in(self, usage: Any) -> Array:
        switches = self.moves_in(usage)
        diagonal = np.eye(self.size, dtype=bool)[(None,) * (switches.ndim - 2)]
        return jnp.where(diagonal, usage.stay.sum(-1, keepdims=True), switches)

    def own_statistics(self, usage: Any, ends: Array, censored: bool) -> Array:
        """Visits by length. One that the data cuts short counts for all that it might have had."""
        ends = ends.reshape(self.logits.shape)
        if not censored:
            return usage.leave + ends
        exactly, at_least = self._survival()
        return usage.leave + jnp.exp(
            exactly + _running_total(LogSumExp().divide(jnp.log(ends), at_least))
        )

    def maximised(self, statistics: Array, free: Self) -> Self:
        return self._with(logits=parameters.log_shares(statistics, free.logits, self.logits))

    def roles(self) -> list[Role]:
        return [Role("durations", "distribution")]


def _running_total(logs: Array, reverse: bool = False) -> Array:
    return lax.associative_scan(lambda *pair: LogSumExp().add(pair), logs, reverse, axis=1)


@final
class Driven(Dynamics):
    """Moves `[K, K]` that inputs tilt.

    Its states remember the one before, so that a move's weight can ride with the emissions.
    """

    coefficients: Array  # [K, K, P]
    spread: Array  # [P]: the inputs' rough scale, to size an optimiser's steps by
    memory: int = static()
    pinned: tuple[bool, ...] = static()  # [K * K]: each row's reference, and its absent moves

    has_m_step = False

    @property
    def num_expanded(self) -> int:
        return self.size**self.memory

    def chain(self, initial: Array, moves: Array, final: Array | None) -> Chain:
        return _remembering(initial, jnp.zeros_like(moves), None, self.memory)

    def moves_in(self, usage: Any) -> Array:
        return usage.weights

    def roles(self) -> list[Role]:
        pinned = np.reshape(self.pinned, (self.size, self.size, 1))
        return [
            Role("coefficients", unit=lambda: 1 / self.spread[None, None], pinned=pinned),
            Role("spread", "auxiliary"),
        ]

    def _form(self, model: Any) -> Any:
        return Logit(model.transition, self.coefficients)

    def scaled(self, inputs: np.ndarray) -> Self:
        sizes = np.linalg.norm(np.float64(inputs), axis=0) / math.sqrt(len(inputs))
        return self._with(spread=np.where(sizes > 0, sizes, 1).astype(self.spread.dtype))
