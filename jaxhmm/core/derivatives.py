"""Derivatives of the tasks, so that no tuned schedule is ever differentiated."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core import schedules
from jaxhmm.core.problem import Outcome, Problem, is_traced
from jaxhmm.core.results import Counts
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

    # The gradient of the log-likelihood in each log-weight is how often that weight is used.
    counts = expected_counts(problem, method)
    weights = change.log_initial, change.transition, change.observations, change.log_final
    return Outcome(counts.log_likelihood, (), ()), Outcome(_slope(counts, weights), (), ())


def expected_counts(problem: Problem, method: Method) -> Counts:
    log_likelihood, probs, moves = solve(COUNTS, method, problem)
    initial, final = _end_counts(problem, probs)
    return Counts(log_likelihood, initial, moves.matrix, probs, final)


@jax.jit
def _end_counts(problem: Problem, probs: Array) -> tuple[Array, Array]:
    if not problem.num_steps:
        return probs.sum(-2), probs.sum(-2)
    return probs[..., 0, :], problem.last_step(probs)


@jax.jit
def _slope(counts: Counts, changes: tuple) -> Array:
    axes = counts.log_likelihood.ndim

    def inner(count: Array, change: Array) -> Array:
        # The change may be junk where nothing uses the weight: in padding, or at -inf.
        change = jnp.where(count == 0, 0, jnp.broadcast_to(change, count.shape))
        return (count * change).sum(range(axes, count.ndim))

    return reduce(jnp.add, map(inner, jax.tree.leaves(counts[1:]), jax.tree.leaves(changes)))
