"""Derivatives of the tasks, so that no tuned schedule is ever differentiated."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core import schedules
from jaxhmm.core.problem import Outcome, Problem, end_rows, is_traced
from jaxhmm.core.schedules import Method
from jaxhmm.core.scores import path_score
from jaxhmm.core.tasks import COUNTS, LIKELIHOOD, VITERBI, Task


def solve(task: Task, method: Method, problem: Problem) -> Outcome:
    """Run a task, differentiably to any order."""
    return (_differentiable if is_traced(problem) else schedules.solve)(task, method, problem)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(task: Task, method: Method, problem: Problem) -> Outcome:
    return schedules.solve(task, method, problem)


@_differentiable.defjvp
def _jvp(task: Task, method: Method, primals: tuple, tangents: tuple) -> tuple[Outcome, Outcome]:
    if task not in (LIKELIHOOD, VITERBI):
        return jax.jvp(partial(schedules.solve, task, "scan"), primals, tangents)

    (problem,), (change,) = primals, tangents
    if problem.emit is not None:
        problem, change = jax.jvp(jax.jit(Problem.emitted), primals, tangents)

    if task is VITERBI:  # the best path stays the best under a small change
        best = solve(VITERBI, method, problem)

        def rescored(problem: Problem) -> Outcome:
            return best._replace(log_weight=path_score(problem, best.steps))

        return best, jax.jvp(rescored, (problem,), (change,))[1]

    used = solve(COUNTS, method, problem)
    slope = _likelihood_slope(
        used,
        problem.lengths,
        change.log_initial,
        change.transition,
        change.observations,
        change.log_final,
    )
    return Outcome(used.log_weight, (), ()), Outcome(slope, (), ())


@jax.jit
def _likelihood_slope(used: Outcome, lengths: Array, *changes: Any) -> Array:
    """The gradient of the log-likelihood in each log-weight is how often that weight is used."""

    @jax.checkpoint  # so that the mask is never stored
    def inner(count: Array, change: Array) -> Array:
        flat = (*lengths.shape, math.prod(count.shape[lengths.ndim :]))
        count, change = count.reshape(flat), jnp.broadcast_to(change, count.shape).reshape(flat)
        # The change may be junk where nothing uses the weight: in padding, or at -inf.
        return (count * jnp.where(count == 0, 0, change)).sum(-1)

    first, last = end_rows(used.steps, lengths)
    counts = jax.tree.leaves((first, used.sums, used.steps, last))
    return reduce(jnp.add, map(inner, counts, jax.tree.leaves(changes)))
