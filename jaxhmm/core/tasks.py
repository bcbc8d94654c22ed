"""What each operation makes of the sweeps, for one sequence or one window of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.recursions import Sweep, Trellis, delay, linked, sweep, traceback
from jaxhmm.core.semirings import Semiring, SumProduct, with_lanes
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.underflow import Limits, guarded_sweep


class Span(NamedTuple):
    """The steps that a window answers for. Those around them only warm up its messages."""

    start: int
    stop: int

    def owned(self, active: Array) -> Array:
        steps = with_lanes(jnp.arange(active.shape[0]), active.ndim)
        return active & (steps >= self.start) & (steps < self.stop)

    def seam(self, per_step: Array) -> Array:
        """The values at the last step of the window before, and at this window's last."""
        return jnp.stack([per_step[self.start - 1], per_step[self.stop - 1]])


class Answer(NamedTuple):
    """A task's result on one window."""

    log_weight: Array  # []: its share of the log-likelihood or score; NaN if underflow spoilt it
    steps: Any = ()  # arrays [T, ...]
    sums: Any = ()  # arrays that add up over windows
    seams: tuple[Array, ...] = ()  # arrays [2, n], on which neighbouring windows must agree


@dataclass(frozen=True)
class Task:
    """An operation, as a function of a semiring, a trellis of log-weights and a span."""

    run: Callable[[Semiring, Trellis, Span], Answer]
    best_path: bool = False  # whether it runs in max-plus
    looks_ahead: bool = True  # whether later steps bear on a step's result


def lift(ring: Semiring, logs: Trellis) -> tuple[Trellis, Array]:
    """A trellis in the semiring's own numbers, and the offset `[T, 1]` taken off its emissions."""
    offset = ring.offset(logs.emission)
    initial, transition, emission, final = jax.tree.map(
        ring.from_log, (logs.initial, logs.transition, logs.emission - offset, logs.final)
    )
    return replace(
        logs, initial=initial, transition=transition, emission=emission, final=final
    ), offset


def _log_weight(
    ring: Semiring, trellis: Trellis, offset: Array, span: Span, forward: Sweep, doubt: Array | None
) -> Array:
    """The log of the product of the owned steps' totals, and of the final weights."""
    owned, stops = span.owned(trellis.active), ~linked(trellis.active, reverse=True)
    last = ring.divide(forward.last, ring.sum(forward.last))
    closing = ring.sum(ring.times(last, trellis.final))[None]
    terms = ring.to_log(forward.totals) + offset + jnp.where(stops, ring.to_log(closing), 0)
    if doubt is not None:
        limits = Limits.of(trellis)
        share = jnp.where(closing < jnp.inf, closing / limits.ends[None], 0)
        terms = jnp.where(doubt <= limits.negligible * jnp.where(stops, share, 1), terms, jnp.nan)
    return accurate_sum(jnp.where(owned, terms, 0)[:, 0], 0)


def forward_pass(ring: Semiring, logs: Trellis, span: Span) -> tuple[Answer, Trellis, Sweep]:
    trellis, offset = lift(ring, logs)
    if isinstance(ring, SumProduct):
        forward, doubt = guarded_sweep(ring, trellis, Limits.of(trellis))
    else:
        forward, doubt = sweep(ring, trellis), None
    seams = tuple(ring.to_log(span.seam(x)) for x in (forward.messages, doubt) if x is not None)
    log_weight = _log_weight(ring, trellis, offset, span, forward, doubt)
    return Answer(log_weight, seams=seams), trellis, forward


def _likelihood(ring: Semiring, logs: Trellis, span: Span) -> Answer:
    answer, trellis, forward = forward_pass(ring, logs, span)
    if not span.start:
        return answer
    # Sweeping the margin again costs less than keeping every message for the sake of one.
    head = sweep(ring, trellis.head(span.start))
    messages = ring.to_log(jnp.stack([head.last, forward.last]))
    return answer._replace(seams=(messages, *answer.seams[1:]))


def _viterbi(ring: Semiring, logs: Trellis, span: Span) -> Answer:
    answer, trellis, forward = forward_pass(ring, logs, span)
    states = jnp.where(logs.active[:, 0], traceback(trellis, forward), -1)
    return answer._replace(steps=states, seams=(*answer.seams, span.seam(states)[:, None]))


def _smooth(ring: Semiring, logs: Trellis, span: Span, *, count: bool) -> Answer:
    answer, trellis, forward = forward_pass(ring, logs, span)
    active, owned = logs.active, span.owned(logs.active)
    backward = sweep(ring, trellis, reverse=True)
    joint = ring.times(forward.messages, backward.predicted)
    totals = ring.sum(joint, axis=1)
    probs = jnp.where(active, ring.to_linear(ring.divide(joint, totals)), 0)
    answer = answer._replace(steps=probs, seams=(*answer.seams, span.seam(probs)))

    if ring.underflows:
        # The forward sweep is proved complete, so it tells what the backward one's losses weigh.
        limits = Limits.of(trellis)
        lost = limits.fresh(delay(backward.totals, backward.totals[-1], reverse=True))
        safe = (limits.gain**2 * lost <= limits.negligible * totals) & (totals * lost < 1)
        spoilt = jnp.where(owned & ~safe, jnp.nan, 0).sum((0, 1))
        answer = answer._replace(log_weight=answer.log_weight + spoilt)

    if count:
        moved = (owned & linked(active))[1:]
        source = jnp.where(moved, ring.divide(forward.messages, totals)[:-1], ring.zero)
        target = jnp.where(moved, ring.divide(backward.messages, backward.totals)[1:], ring.zero)
        answer = answer._replace(sums=trellis.transition.count(ring, source, target))
    return answer


def _table(ring: Semiring, logs: Trellis, span: Span, *, emitted: bool) -> Answer:
    """Rows of a table, each less the increments of the steps before it, and those increments."""
    trellis, offset = lift(ring, logs)
    forward = sweep(ring, trellis)
    # A table shows even its least entries, so none of them may be in doubt.
    doubt = Limits.of(trellis).absorbed(forward.totals) if ring.underflows else None
    rows = jnp.where(linked(logs.active), ring.to_log(forward.predicted), logs.initial[None])
    rows = rows + logs.emission if emitted else rows
    increments = ring.to_log(forward.totals) + offset
    return Answer(
        _log_weight(ring, trellis, offset, span, forward, doubt),
        steps=(jnp.where(logs.active, rows, -jnp.inf), jnp.where(logs.active, increments, 0)),
        seams=(ring.to_log(span.seam(forward.predicted)),),
    )


LIKELIHOOD = Task(_likelihood, looks_ahead=False)
VITERBI = Task(_viterbi, best_path=True)
POSTERIOR = Task(partial(_smooth, count=False))
COUNTS = Task(partial(_smooth, count=True))
FORWARD_TABLE = Task(partial(_table, emitted=True), looks_ahead=False)
PREDICTION_TABLE = Task(partial(_table, emitted=False), looks_ahead=False)
VITERBI_TABLE = replace(FORWARD_TABLE, best_path=True)
