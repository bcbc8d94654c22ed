"""Cut a sequence in time exactly, for any chain, at K times the arithmetic.

A window's transfer matrix holds the weight of crossing it from each state to each state. These
matrices form a coarse, time-varying chain with one step for each window. Solving that chain,
perhaps in the same way, gives every window its true messages at both edges.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import Trellis, sweep
from jaxhmm.core.schedules import tiles
from jaxhmm.core.schedules.windows import Edges, Plan
from jaxhmm.core.semirings import Semiring, with_lanes
from jaxhmm.core.structures import Dense
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import LIKELIHOOD, VITERBI, Answer, Span, Task, forward_pass, lift


def _pinned(state: Array, like: Array) -> Array:
    """Log messages shaped `like`, which allow only `state`; states are the first axis."""
    allowed = with_lanes(jnp.arange(len(like)), like.ndim) == state
    return jnp.where(allowed, 0, jnp.full_like(like, -jnp.inf))


def _transfer_matrix(ring: Semiring, logs: Trellis, span: Span) -> Answer:
    trellis, offset = lift(ring, logs)
    owned = span.owned(logs.active)

    def cross(state: Array) -> tuple[Array, Array]:
        # The first window has no step before it: every row starts as the sequence does.
        initial = jnp.where(logs.active[0], _pinned(state, logs.initial), logs.initial)
        swept = sweep(ring, replace(trellis, initial=initial))
        return jnp.where(owned, swept.totals, 0), ring.divide(swept.last, ring.sum(swept.last))

    totals, last = jax.vmap(cross)(jnp.arange(len(logs.initial)))
    # Rows differ by far less than their totals, so take out what they share before summing.
    shared = totals.max(0, keepdims=True)
    matrix = accurate_sum(ring.divide(totals, shared), 1) + last
    return Answer(accurate_sum(jnp.where(owned, shared[0] + offset, 0)[:, 0], 0), sums=matrix)


def _messages(ring: Semiring, logs: Trellis, span: Span) -> Answer:
    answer, trellis, forward = forward_pass(ring, logs, span)
    backward = sweep(ring, trellis, reverse=True)
    return answer._replace(steps=(forward.messages, backward.predicted))


def _path(ring: Semiring, logs: Trellis, span: Span) -> Answer:
    # Pinning both ends of each window makes the pieces one path, however ties are broken.
    answer = VITERBI.run(ring, logs, span)
    pinned = jax.vmap(_pinned, (0, None))(answer.steps[:, None], logs.initial)
    return answer._replace(steps=(pinned, pinned))


_TRANSFER_MATRIX, _MESSAGES, _PATH = Task(_transfer_matrix), Task(_messages), Task(_path)


def solve(task: Task, plan: Plan, problem: Problem) -> Outcome:
    """Solve a problem with one batch axis, by a plan that cannot fail."""
    if plan.coarse is None:
        return tiles.attempt(task, plan, problem)[0]

    crossing = tiles.solve_windows(_TRANSFER_MATRIX, plan, problem)
    size, states = problem.num_sequences, problem.num_states
    matrices = crossing.sums.reshape(size, -1, states, states)
    coarse = Problem(
        jnp.zeros_like(problem.log_initial),
        Dense(matrices),
        problem.log_final,
        jnp.zeros_like(matrices[:, :, 0]).at[:, 0].set(matrices[:, 0, 0]),
        -(-problem.lengths // plan.chunk),
        varying=True,
    )
    inner = task if task is LIKELIHOOD else _PATH if task in (VITERBI, _PATH) else _MESSAGES
    outcome = solve(inner, plan.coarse, coarse)
    log_weight = outcome.log_weight + accurate_sum(crossing.log_weight.reshape(size, -1), 1)
    if task is not LIKELIHOOD:
        forward, backward = outcome.steps
        outcome, _ = tiles.attempt(task, plan, problem, Edges(jnp.roll(forward, 1, 1), backward))
    return outcome._replace(log_weight=log_weight)
