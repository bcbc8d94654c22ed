"""The two recursions behind every operation: a sweep along the trellis, and a traceback.

Forward, backward and Viterbi are one sweep, run in different semirings and directions. Arrays
are `[T, K]` for one sequence; a schedule may append an axis of lanes to each.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import Semiring, with_lanes
from jaxhmm.core.structures import Structure


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trellis:
    """The weights of one sequence's paths."""

    initial: Array  # [K]
    transition: Structure  # if `varying`, its leaves are [T, ...]: the moves into each step
    emission: Array  # [T, K]
    final: Array  # [K]
    active: Array  # [T, 1]: true on one run of steps, false on the padding around it
    varying: bool = field(default=False, metadata={"static": True})
    unroll: int = field(default=1, metadata={"static": True})

    def head(self, steps: int) -> "Trellis":
        """The first `steps` steps."""
        moves = jax.tree.map(lambda x: x[:steps] if self.varying else x, self.transition)
        emission, active = self.emission[:steps], self.active[:steps]
        return replace(self, transition=moves, emission=emission, active=active)


class Sweep(NamedTuple):
    """Messages, each relative to the total of the one before, so that none grows with T."""

    predicted: Array  # [T, K]: before the step's emission
    messages: Array  # [T, K]: after it
    totals: Array  # [T, 1]: each message's sum
    last: Array  # [K]: the message at the last active step


def delay(x: Array, entering: Array, *, reverse: bool = False) -> Array:
    """Give each step the value of the step before it; the first gets `entering`."""
    return jnp.concatenate([x[1:], entering[None]] if reverse else [entering[None], x[:-1]])


def linked(active: Array, *, reverse: bool = False) -> Array:
    """Whether the step before each step is active."""
    return delay(active, jnp.zeros_like(active[0]), reverse=reverse)


def _moves(trellis: Trellis, reverse: bool) -> tuple[Structure | None, Structure | None]:
    """The moves that reach each step in one direction, as (shared by all steps, per step)."""
    moves = trellis.transition
    if not trellis.varying:
        return (moves.transposed() if reverse else moves), None
    if reverse:
        moves = jax.tree.map(lambda x: jnp.roll(x, -1, 0), jax.vmap(type(moves).transposed)(moves))
    return None, moves


def sweep(
    ring: Semiring, trellis: Trellis, *, reverse: bool = False, pooled: bool = False
) -> Sweep:
    """Pass messages from the first step to the last or, in reverse, from the last to the first.

    If `pooled`, the first axis of lanes shares its largest total, so that they stay comparable.
    """
    shared, per_step = _moves(trellis, reverse)
    shared_propagator = shared.propagator(ring) if shared else None
    start = trellis.final if reverse else trellis.initial

    def total_of(message: Array) -> Array:
        total = ring.sum(message)
        return total.max(1, keepdims=True) if pooled else total

    # Recomputing the step keeps its [K, K] terms out of what reverse-mode autodiff stores.
    @jax.checkpoint
    def step(previous: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array, Array]]:
        emission, active, follows, moves = inputs
        total = total_of(previous)
        propagate = shared_propagator or moves.propagator(ring)
        if ring.underflows:  # dividing last saves a pass, and costs plain numbers no precision
            moved = ring.divide(propagate(previous), total)
        else:
            moved = propagate(ring.divide(previous, total))
        predicted = jnp.where(follows, moved, start)
        message = jnp.where(active, ring.times(predicted, emission), previous)
        return message, (predicted, message, total)

    last, (predicted, messages, earlier_totals) = lax.scan(
        step,
        ring.times(start, trellis.emission[0]),  # only its type matters: no step follows it
        (trellis.emission, trellis.active, linked(trellis.active, reverse=reverse), per_step),
        reverse=reverse,
        unroll=trellis.unroll,
    )
    # Summing a message one step late lets XLA compute it once rather than once per consumer.
    totals = delay(earlier_totals, total_of(last), reverse=not reverse)
    return Sweep(predicted, messages, totals, last)


def _argmax(scores: Array) -> Array:
    if scores.ndim > 1 or len(scores) <= 16:
        return lax.argmax(scores, 0, jnp.int32)
    # Along a vector, XLA runs these two plain reductions four times as fast as its argmax.
    states = jnp.arange(len(scores), dtype=jnp.int32)
    return jnp.where(scores == scores.max(), states, len(scores) - 1).min()


def _best(scores: Array, memory: None, noise: None) -> tuple[Array, None]:
    return _argmax(scores), memory


def traceback(
    trellis: Trellis,
    forward: Sweep,
    choose: Callable = _best,
    memory: Any = None,
    noise: tuple[Any, Any] = (None, None),
) -> Array:
    """A path `[T]`, from a forward sweep; by default the best, from one in max-plus.

    The sweep keeps no back-pointers: finding all K at every step costs K², while the one that
    the path follows costs K here. `choose(scores, memory, the step's noise)` picks among the
    ways to the following state, and returns its pick with the next `memory`. `noise` is that for
    each step, and that for choosing the last state.
    """
    shared, per_step = _moves(trellis, reverse=True)
    end = choose(forward.last - forward.totals[-1] + trellis.final, memory, noise[1])

    def step(following: tuple, inputs: tuple) -> tuple[tuple, Array]:
        message, total, continues, moves, noise = inputs
        sources, weights = (shared or moves).row(following[0])
        if sources is not None:
            sources = with_lanes(sources, message.ndim)
            message = jnp.take_along_axis(message, sources, 0, mode="clip")
        state, memory = choose(
            message - total + with_lanes(weights, message.ndim), following[1], noise
        )
        if sources is not None:
            state = jnp.take_along_axis(
                sources.reshape(weights.shape), state[None], 0, mode="clip"
            )[0]
        chosen = jax.tree.map(
            partial(jnp.where, continues.reshape(state.shape)), (state, memory), end
        )
        return chosen, chosen[0]

    continues = linked(trellis.active, reverse=True)
    inputs = forward.messages, forward.totals, continues, per_step, noise[0]
    return lax.scan(step, end, inputs, reverse=True, unroll=trellis.unroll)[1]
