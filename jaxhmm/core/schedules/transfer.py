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
from jaxhmm.core.recursions import sweep
from jaxhmm.core.schedules import tiles
from jaxhmm.core.schedules.cutting import Edges, Plan
from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Dense
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import LIKELIHOOD, VITERBI, Answer, Task, forward_pass
from jaxhmm.core.window import Window


def _pinned(state: Array, like: Array) -> Array:
    """Log messages shaped `like`, which allow only `state`; states are the first axis."""
    allowed = with_lanes(jnp.arange(len(like)), like.ndim) == state
    return jnp.where(allowed, 0, jnp.full_like(like, -jnp.inf))


def _transfer_matrix(window: Window) -> Answer:
    ring, logs = window.ring, window.logs

    def cross(state: Array) -> tuple[Array, Array]:
        # The first window has no step before it: every row starts as the sequence does.
        initial = jnp.where(logs.active[0], _pinned(state, logs.initial), logs.initial)
        swept = sweep(ring, replace(window.trellis, initial=initial), peers="rows")
        return swept.totals, ring.divide(swept.last, swept.totals[-1])

    states = jnp.arange(len(logs.initial))
    totals, matrix = jax.vmap(cross, out_axes=(None, 0), axis_name="rows")(states)
    terms = jnp.where(window.owned, totals + window.offset, 0)
    return Answer(accurate_sum(terms[:, 0], 0), sums=matrix)


def _messages(window: Window) -> Answer:
    answer, forward = forward_pass(window)
    backward = sweep(window.ring, window.trellis, reverse=True)
    return answer._replace(steps=(forward.messages, backward.predicted))


def _path(window: Window) -> Answer:
    # Pinning both ends of each window makes the pieces one path, however ties are broken.
    answer = VITERBI.run(window)
    pinned = jax.vmap(_pinned, (0, None))(answer.steps[:, None], window.logs.initial)
    return answer._replace(steps=(pinned, pinned))


TRANSFER_MATRIX, _MESSAGES, _PATH = Task(_transfer_matrix), Task(_messages), Task(_path)


def solve(task: Task, plan: Plan, problem: Problem) -> Outcome:
    """Solve a problem with one batch axis, by a plan that cannot fail."""
    if plan.coarse is None:
        return tiles.attempt(task, plan, problem)[0]
    crossing = tiles.solve_windows(TRANSFER_MATRIX, plan, problem)
    log_weight, edges = solve_coarse(task, plan, problem, crossing)
    outcome = tiles.attempt(task, plan, problem, edges)[0] if edges else Outcome(log_weight, (), ())
    return outcome._replace(log_weight=log_weight)


def solve_coarse(
    task: Task, plan: Plan, problem: Problem, crossing: Answer
) -> tuple[Array, Edges | None]:
    """From all transfer matrices: each sequence's weight and, if the task needs more, the edges."""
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
    log_weight = outcome.log_weight + accurate_sum(crossing.log_weight.reshape(size, -1), 1)
    if task is LIKELIHOOD:
        return log_weight, None
    forward, backward = outcome.steps
    return log_weight, Edges(jnp.roll(forward, 1, 1), backward)
