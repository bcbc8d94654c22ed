"""Structures over states that remember more than where the chain is."""

from dataclasses import dataclass, field, replace
from typing import Self, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.semirings import Semiring, with_lanes
from jaxhmm.core.structures.base import Propagator, Structure, pick, used
from jaxhmm.core.structures.dense import Dense


def _summed(ring: Semiring, terms: list[Array]) -> Array:
    return ring.add(terms) if ring.block and len(terms) <= 32 else ring.sum(jnp.stack(terms))[0]


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shift(Structure):
    """A state is the last `memory` of K symbols, as digits with the oldest first.

    A move drops the oldest and appends one, with a weight that depends on the latest `order`.
    """

    weights: Array  # [K ** order, K]
    memory: int = field(metadata={"static": True})
    backwards: bool = field(default=False, metadata={"static": True})

    prefers_lanes = True

    @property
    def num_states(self) -> int:
        return self.weights.shape[1] ** self.memory

    def transposed(self) -> Self:
        return replace(self, backwards=not self.backwards)

    def _table(self, lanes: int) -> Array:
        """`[oldest, the others, new]`; the first axis is 1 long if the oldest has no bearing."""
        contexts, size = self.weights.shape
        kept = self.num_states // size
        table = jnp.tile(self.weights, (max(kept // contexts, 1), 1)).reshape(-1, kept, size)
        return with_lanes(table, 3 + lanes)

    def _leaving(self, ring: Semiring, message: Array) -> Array:
        """`[oldest, the others, 1]`, to go with the table."""
        contexts, size = self.weights.shape
        digits = message.reshape(size, -1, 1, *message.shape[1:])
        return digits if contexts == self.num_states else _summed(ring, list(digits))[None]

    def propagator(self, ring: Semiring) -> Propagator:
        size = self.weights.shape[1]

        def forward(message: Array) -> Array:
            each = zip(self._leaving(ring, message), self._table(message.ndim - 1), strict=True)
            return _summed(ring, [ring.times(*pair) for pair in each]).reshape(message.shape)

        def backward(message: Array) -> Array:
            table, digits = (
                self._table(message.ndim - 1),
                message.reshape(1, -1, size, *message.shape[1:]),
            )
            total = _summed(
                ring, [ring.times(table[:, :, k], digits[:, :, k]) for k in range(size)]
            )
            return jnp.broadcast_to(total, (size, *total.shape[1:])).reshape(message.shape)

        return backward if self.backwards else forward

    def row(self, source: Array) -> tuple[Array, Array]:
        (contexts, size), source = self.weights.shape, source[None]
        digits, kept = (
            with_lanes(jnp.arange(size, dtype=source.dtype), source.ndim),
            self.num_states // size,
        )
        others = digits * kept + source // size if self.backwards else source % kept * size + digits
        earlier, later = (others, source) if self.backwards else (source, others)
        return others, pick(self.weights.ravel(), earlier % contexts * size + later % size)

    def usage(self, ring: Semiring, source: Array, target: Array) -> Self:
        lanes = source.shape[1:]
        arriving = target.reshape(1, -1, self.weights.shape[1], *lanes)
        terms = used(ring, self._leaving(ring, source), self._table(len(lanes)), arriving)
        return replace(self, weights=terms.reshape(-1, *self.weights.shape, *lanes).sum(0))


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ages(Structure):
    """State k·D + a has been in k for a + 1 steps. It stays and ages, or leaves and switches.

    Leaving and switching are separate factors, so a step costs K² + K·D.
    """

    stay: Array  # [K, D]; the last column is never used
    leave: Array  # [K, D]
    switch: Dense
    backwards: bool = field(default=False, metadata={"static": True})

    prefers_lanes = True

    @property
    def num_states(self) -> int:
        return self.stay.size

    def transposed(self) -> Self:
        return replace(self, switch=self.switch.transposed(), backwards=not self.backwards)

    def _by_age(self, message: Array) -> tuple[Array, Array, Array]:
        """The message, `stay` and `leave`, as `[K, D, ...]`."""
        ages = message.reshape(*self.stay.shape, *message.shape[1:])
        return ages, with_lanes(self.stay, ages.ndim), with_lanes(self.leave, ages.ndim)

    def propagator(self, ring: Semiring) -> Propagator:
        switch = self.switch.propagator(ring)

        def forward(message: Array) -> Array:
            ages, stay, leave = self._by_age(message)
            entering = switch(ring.sum(ring.times(ages, leave), 1)[:, 0])
            aged = ring.times(ages, stay)[:, :-1]
            return jnp.concatenate([entering[:, None], aged], 1).reshape(message.shape)

        def backward(message: Array) -> Array:
            ages, stay, leave = self._by_age(message)
            leaving = ring.times(leave, switch(ages[:, 0])[:, None])
            return ring.add([leaving, ring.times(stay, _older(ring, ages))]).reshape(message.shape)

        return backward if self.backwards else forward

    def row(self, source: Array) -> tuple[Array | None, Array]:
        size, longest = self.stay.shape
        switches = self.switch.row(source // longest)[1]
        stay = self.stay.at[:, -1].set(-jnp.inf).ravel()
        if self.backwards:
            entered = with_lanes(self.leave, source.ndim + 2) + switches[:, None]
            entered = entered.reshape(self.num_states, *source.shape)
            states = with_lanes(jnp.arange(self.num_states), entered.ndim)
            aged = jnp.where(states == source[None] - 1, with_lanes(stay, entered.ndim), -jnp.inf)
            return None, jnp.where(source[None] % longest == 0, entered, aged)
        firsts = with_lanes(longest * jnp.arange(size, dtype=source.dtype), switches.ndim)
        targets = jnp.broadcast_to(firsts, switches.shape), (source[None] + 1) % self.num_states
        weights = pick(self.leave.ravel(), source[None]) + switches, pick(stay, source[None])
        return jnp.concatenate(targets), jnp.concatenate(weights)

    def usage(self, ring: Semiring, source: Array, target: Array) -> Self:
        (before, stay, leave), after = self._by_age(source), self._by_age(target)[0]
        onward = self.switch.transposed().propagator(ring)(after[:, 0])
        leaving = ring.sum(ring.times(before, leave), 1)[:, 0]
        return replace(
            self,
            stay=used(ring, before, stay, _older(ring, after)),
            leave=used(ring, before, leave, onward[:, None]),
            switch=self.switch.usage(ring, leaving, after[:, 0]),
        )


def _older(ring: Semiring, ages: Array) -> Array:
    return jnp.concatenate([ages[:, 1:], jnp.full_like(ages[:, :1], ring.zero)], 1)
