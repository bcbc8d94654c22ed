"""What each operation makes of the sweeps over one window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.recursions import Sweep, delay, linked, sweep, traceback
from jaxhmm.core.semirings import SumProduct
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.underflow import Limits, guarded_sweep
from jaxhmm.core.window import Window


class Answer(NamedTuple):
    """A task's result on one window."""

    log_weight: Array  # []: its share of the log-likelihood or score; NaN if underflow spoilt it
    steps: Any = ()  # arrays [T, ...]
    sums: Any = ()  # arrays that add up over windows
    seams: tuple[Array, ...] = ()  # arrays [2, n], on which neighbouring windows must agree
    totals: Any = ()  # arrays that add up over tiles; see `Task.pooled`
    edge: Any = ()  # [K]: the log message for the next window, if they run in turn


@dataclass(frozen=True)
class Task:
    """An operation, with what a schedule must know to plan for it."""

    run: Callable[[Window], Answer]
    best_path: bool = False  # whether it runs in max-plus
    looks_ahead: bool = True  # whether later steps bear on a step's result
    pooled: bool = False  # whether each tile's steps and sums are added up at once, and dropped


def forward_pass(window: Window) -> tuple[Answer, Sweep]:
    ring, trellis = window.ring, window.trellis
    if isinstance(ring, SumProduct):
        forward, doubt = guarded_sweep(ring, trellis)
    else:
        forward, doubt = sweep(ring, trellis), None
    seams = tuple(ring.to_log(window.seam(x)) for x in (forward.messages, doubt) if x is not None)
    return Answer(_log_weight(window, forward, doubt), seams=seams), forward


def _log_weight(window: Window, forward: Sweep, doubt: Array | None) -> Array:
    """The log of the product of the owned steps' totals, and of the final weights."""
    ring, trellis = window.ring, window.trellis
    stops = ~linked(trellis.active, reverse=True)
    last = ring.divide(forward.last, ring.sum(forward.last))
    closing = ring.sum(ring.times(last, trellis.final))[None]
    terms = ring.to_log(forward.totals) + window.offset + jnp.where(stops, ring.to_log(closing), 0)
    if doubt is not None:
        limits = Limits.of(trellis)
        share = jnp.where(closing < jnp.inf, closing / limits.ends[None], 0)
        terms = jnp.where(doubt <= limits.negligible * jnp.where(stops, share, 1), terms, jnp.nan)
    return accurate_sum(jnp.where(window.owned, terms, 0)[:, 0], 0)


def _likelihood(window: Window) -> Answer:
    answer, forward = forward_pass(window)
    if not window.start or len(forward.last) > 32:
        return answer
    # With few states, sweeping the margin again costs less than keeping every message.
    head = sweep(window.ring, window.trellis.head(window.start))
    messages = window.ring.to_log(jnp.stack([head.last, forward.last]))
    return answer._replace(seams=(messages, *answer.seams[1:]))


def _viterbi(window: Window) -> Answer:
    answer, forward = forward_pass(window)
    states = jnp.where(window.logs.active[:, 0], traceback(window.trellis, forward), -1)
    return answer._replace(steps=states, seams=(*answer.seams, window.seam(states)[:, None]))


def _smooth(window: Window, *, moves: Literal["none", "summed", "each"]) -> Answer:
    ring, trellis, active = window.ring, window.trellis, window.logs.active
    answer, forward = forward_pass(window)
    backward = sweep(ring, trellis, reverse=True)
    joint = ring.times(forward.messages, backward.predicted)
    totals = ring.sum(joint, axis=1)
    probs = jnp.where(active, ring.to_linear(ring.divide(joint, totals)), 0)
    answer = answer._replace(steps=probs, seams=(*answer.seams, window.seam(probs)))

    if ring.underflows:
        # The forward sweep is proved complete, so it tells what the backward one's losses weigh.
        limits = Limits.of(trellis)
        lost = limits.fresh(delay(backward.totals, backward.totals[-1], reverse=True))
        safe = (limits.gain**2 * lost <= limits.negligible * totals) & (totals * lost < 1)
        spoilt = (window.owned & ~safe).any((0, 1))
        answer = answer._replace(log_weight=jnp.where(spoilt, jnp.nan, answer.log_weight))

    if moves != "none":
        moved = (window.owned & linked(active))[1:]
        source = jnp.where(moved, ring.divide(forward.messages, totals)[:-1], ring.zero)
        target = jnp.where(moved, ring.divide(backward.messages, backward.totals)[1:], ring.zero)
        if moves == "summed":
            return answer._replace(sums=trellis.transition.count(ring, source, target))
        source, target = (jnp.insert(x, 0, ring.zero, 0) for x in (source, target))
        usage = jax.vmap(
            lambda x, *ends: x.usage(ring, *ends), (0 if trellis.varying else None, 0, 0)
        )
        return answer._replace(steps=(probs, usage(trellis.transition, source, target)))
    return answer


def _table(window: Window, *, emitted: bool, filtered: bool = False) -> Answer:
    """A table's rows near 0, the shift that each needs, and the increment for those after it.

    If `filtered`, the rows as probabilities follow.
    """
    ring, logs, offset = window.ring, window.logs, window.offset
    forward = sweep(ring, window.trellis)
    # A table shows even its least entries, so none of them may be in doubt.
    doubt = Limits.of(window.trellis).absorbed(forward.totals) if ring.underflows else None
    rows = jnp.where(linked(logs.active), ring.to_log(forward.predicted), logs.initial[None])
    rows = jnp.where(logs.active, rows + (logs.emission - offset) if emitted else rows, -jnp.inf)
    shifts = offset if emitted else jnp.zeros_like(offset), ring.to_log(forward.totals) + offset
    probs = [ring.to_linear(ring.divide(forward.messages, forward.totals))] * filtered
    return Answer(
        _log_weight(window, forward, doubt),
        steps=(rows, *(jnp.where(logs.active, x, 0) for x in (*shifts, *probs))),
        seams=(ring.to_log(window.seam(forward.predicted)),),
    )


LIKELIHOOD = Task(_likelihood, looks_ahead=False)
VITERBI = Task(_viterbi, best_path=True)
POSTERIOR = Task(partial(_smooth, moves="none"))
COUNTS = Task(partial(_smooth, moves="summed"))
PAIRS = Task(partial(_smooth, moves="each"))  # the usage of the move into each step
TOTALS = replace(COUNTS, pooled=True)
FORWARD_TABLE = Task(partial(_table, emitted=True), looks_ahead=False)
FILTER = Task(partial(_table, emitted=True, filtered=True), looks_ahead=False)
PREDICTION_TABLE = Task(partial(_table, emitted=False), looks_ahead=False)
VITERBI_TABLE = replace(FORWARD_TABLE, best_path=True)
