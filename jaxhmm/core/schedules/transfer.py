"""Cut a sequence in time exactly, for any chain, at K times the arithmetic.

A window's transfer matrix holds the weight of crossing it from each state to each state. These
matrices form a coarse, time-varying chain with one step for each window. Solving that chain,
perhaps in the same way, gives every window its true messages at both edges.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import sweep
from jaxhmm.core.schedules import chained, tiles
from jaxhmm.core.schedules.cutting import Edges, Plan, pinned, total_weight
from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Dense
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import LIKELIHOOD, VITERBI, Answer, Task, forward_pass
from jaxhmm.core.window import Window


def _transfer_matrix(window: Window) -> Answer:
    """Sweep from every state at once, along one more axis of lanes."""
    trellis, lanes = window.trellis, window.trellis.initial.ndim - 1
    spread = jax.tree.map(
        lambda x: jnp.expand_dims(x, x.ndim - lanes),
        trellis if trellis.varying else replace(trellis, transition=None),  # type: ignore[arg-type]
    )
    each_state = pinned(jnp.arange(len(trellis.initial)), trellis.initial, axis=0)
    # The first window has no step before it: every row starts as the sequence does.
    initial = jnp.where(spread.active[0], with_lanes(each_state, lanes + 2), spread.initial)
    spread = replace(spread, initial=initial, transition=spread.transition or trellis.transition)
    swept = sweep(window.ring, spread, pooled=True)
    terms = jnp.where(window.owned, swept.totals[:, 0] + window.offset, 0)
    matrix = window.ring.divide(swept.last, swept.totals[-1]).swapaxes(0, 1)
    return Answer(accurate_sum(terms[:, 0], 0), sums=matrix)


def _messages(window: Window) -> Answer:
    answer, forward = forward_pass(window)
    backward = sweep(window.ring, window.trellis, reverse=True)
    return answer._replace(steps=(forward.messages, backward.predicted))


def _path(window: Window) -> Answer:
    # Pinning both ends of each window makes the pieces one path, however ties are broken.
    answer = VITERBI.run(window)
    ends = pinned(answer.steps, window.logs.initial, axis=1)
    return answer._replace(steps=(ends, ends))


TRANSFER_MATRIX, _MESSAGES, _PATH = Task(_transfer_matrix), Task(_messages), Task(_path)


def solve(task: Task, plan: Plan, problem: Problem) -> Outcome:
    """Solve a problem with one batch axis, by a plan that cannot fail."""
    if plan.chained:
        return chained.solve(task, plan, problem)
    if plan.coarse is None:
        return tiles.attempt(task, plan, problem)[0]
    crossing = tiles.solve_windows(TRANSFER_MATRIX, plan, problem)
    log_weight, edges = solve_coarse(task, plan, problem, crossing)
    outcome = tiles.attempt(task, plan, problem, edges)[0] if edges else Outcome(log_weight, (), ())
    return outcome._replace(log_weight=with_crossings(log_weight, crossing))


def with_crossings(log_weight: Any, crossing: Answer) -> Array:
    """Each sequence's weight: that of its coarse chain, and what was taken out of the matrices."""
    return log_weight + total_weight(crossing.log_weight.reshape(len(log_weight), -1))


def solve_coarse(
    task: Task, plan: Plan, problem: Problem, crossing: Answer
) -> tuple[Array, Edges | None]:
    """The weight of the chain of transfer matrices and, if the task needs more, the edges."""
    assert plan.coarse is not None
    size, states = problem.num_sequences, problem.num_states
    matrices = crossing.sums.reshape(size, -1, states, states)
    coarse = Problem(
        jnp.zeros_like(problem.log_initial),
        Dense(matrices),
        problem.log_final,
        jnp.zeros_like(matrices[:, :, 0]).at[:, 0].set(matrices[:, 0, 0]),
        -(-problem.lengths.ravel() // plan.chunk),
        varying=True,
    )
    inner = task if task is LIKELIHOOD else _PATH if task in (VITERBI, _PATH) else _MESSAGES
    outcome = solve(inner, plan.coarse, coarse)
    if task is LIKELIHOOD:
        return outcome.log_weight, None
    forward, backward = outcome.steps
    return outcome.log_weight, Edges(jnp.roll(forward, 1, 1), backward)
