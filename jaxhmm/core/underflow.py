"""Proof that a sweep in plain numbers lost nothing that matters.

A weight below the smallest normal number becomes zero. That is harmless unless later evidence
favours the lost paths, so we bound their weight, the *doubt*, relative to each message's total.
Doubt that lands on a state whose own weight dwarfs it is absorbed: from then on it is a relative
error smaller than one rounding. A sweep whose doubt stays that small is as good as one in logs.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.recursions import Sweep, Trellis, delay, linked, sweep
from jaxhmm.core.semirings import MaxPlus, Semiring, SumProduct


def least_move(message: Array) -> float:
    """A chain with no move below this is *well connected*: it absorbs all doubt at once."""
    number = jnp.finfo(message.dtype)
    return (len(message) + 2) * math.sqrt(8 * float(number.tiny / number.eps))


class Limits(NamedTuple):
    """What one step of a sweep, in either direction, can do to the doubt."""

    negligible: float  # the share of a weight that may go missing: well under one rounding
    gain: Array  # []: the most that the moves multiply doubt by
    capacity: Array  # []: the doubt that every state absorbs; 0 if some move is absent
    ends: Array  # [1]: at least 1, and at least every initial and final weight
    loss: Array  # [1]: the most weight that the step flushes to zero

    @classmethod
    def of(cls, trellis: Trellis) -> "Limits":
        states, number = len(trellis.initial), jnp.finfo(trellis.initial.dtype)
        least, most = trellis.transition.extremes()
        negligible, gain = float(number.eps) / 8, jnp.maximum(most, 1)
        loss, capacity = (states + 2) ** 2 * float(number.tiny) * gain, negligible * least / gain
        ends = jnp.maximum(jnp.maximum(trellis.initial, trellis.final).max(0, keepdims=True), 1)
        return cls(negligible, gain, capacity, ends, loss * ends)

    def fresh(self, totals: Array) -> Array:
        """The doubt `[T, 1]` that each step adds by itself; infinite where a total overflows."""
        loss = self.loss[None]
        return jnp.where(totals * loss < 1, loss / jnp.minimum(totals, 1), jnp.inf)

    def absorbed(self, totals: Array) -> Array:
        """The doubt `[T, 1]` where every state absorbs it at once, and infinity elsewhere."""
        fresh = self.fresh(totals)
        return jnp.where(fresh <= self.capacity, fresh, jnp.inf)


def guarded_sweep(ring: SumProduct, trellis: Trellis) -> tuple[Sweep, Array]:
    """A forward sweep, and the doubt `[T, 1]` in each of its messages."""
    limits = Limits.of(trellis)

    def absorbing() -> tuple[Sweep, Array]:
        forward = sweep(ring, trellis)
        return forward, limits.absorbed(forward.totals)

    def tracking() -> tuple[Sweep, Array]:
        forward = sweep(ring, trellis)
        return forward, _track(ring, trellis, limits, forward)

    if ring.well_connected is None:
        return lax.cond(
            trellis.transition.extremes()[0] >= least_move(trellis.initial), absorbing, tracking
        )
    return absorbing() if ring.well_connected else tracking()


def _track(ring: Semiring, trellis: Trellis, limits: Limits, forward: Sweep) -> Array:
    """Follow the doubt from step to step, as if it all went to the state that suits it best."""

    def remaining(unabsorbed: Array, total: Array, fresh: Array) -> Array:
        return jnp.maximum(MaxPlus(ring.block).sum(unabsorbed), 0) / total + fresh

    def step(unabsorbed: Array, inputs: tuple) -> tuple[Array, Array]:
        emission, message, follows, *earlier = inputs
        doubt = remaining(unabsorbed, *earlier)
        arriving = jnp.where(follows, limits.gain * doubt, 0)
        return arriving * emission - limits.negligible * message, doubt

    own = forward.totals, limits.fresh(forward.totals)
    inputs = trellis.emission, forward.messages, linked(trellis.active)
    last, doubts = lax.scan(
        step, forward.last, (*inputs, *(delay(x, x[0]) for x in own)), unroll=trellis.unroll
    )
    return delay(doubts, remaining(last, *(x[-1] for x in own)), reverse=True)
