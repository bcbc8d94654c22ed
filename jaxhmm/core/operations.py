"""The operations, on a prepared problem. The public functions and the models both call these."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core import tasks
from jaxhmm.core.derivatives import counts, solve, weighted_counts
from jaxhmm.core.problem import Outcome, Problem, end_rows
from jaxhmm.core.results import Backward, Counts, Forward, Pairs, Path, Posterior, Table
from jaxhmm.core.schedules import Method
from jaxhmm.core.scores import path_score
from jaxhmm.core.semirings import MaxPlus, with_lanes
from jaxhmm.core.structures import Dense, Structure


class Score(NamedTuple):
    log_weight: Array


def log_likelihood(problem: Problem, method: Method) -> Score:
    return Score(solve(tasks.LIKELIHOOD, method, problem).log_weight)


def path_log_prob(problem: Problem, method: Method, states: Array) -> Score:
    return Score(path_score(problem, states))


def viterbi(problem: Problem, method: Method) -> Path:
    best = solve(tasks.VITERBI, method, problem)
    return Path(best.steps, best.log_weight)


def posterior(problem: Problem, method: Method) -> Posterior:
    smoothed = solve(tasks.POSTERIOR, method, problem)
    return Posterior(smoothed.log_weight, smoothed.steps)


def expected_counts(problem: Problem, method: Method) -> Counts:
    log_likelihood, probs, moves, _ = counts(method, problem)
    initial, final = end_rows(probs, problem.lengths)
    moves = _between_steps(moves, problem) if problem.varying else moves
    return Counts(log_likelihood, initial, _as_given(moves), probs, final)


def pair_posteriors(problem: Problem, method: Method) -> Pairs:
    log_likelihood, (_, moves), *_ = solve(tasks.PAIRS, method, problem)
    return Pairs(log_likelihood, _as_given(_between_steps(moves, problem)))


def _between_steps(into_steps: Structure, problem: Problem) -> Structure:
    return jax.tree.map(
        lambda x: x[(slice(None),) * problem.lengths.ndim + (slice(1, None),)], into_steps
    )


def _as_given(moves: Structure) -> Any:
    return moves.matrix if isinstance(moves, Dense) else moves


def path_entropy(problem: Problem, method: Method) -> Score:
    """log Z less the expected log-weight. An outlier's offset would swamp their difference."""
    problem = _offset(problem)
    return Score(_entropy(problem, counts(method, problem)))


@jax.jit
def _offset(problem: Problem) -> Problem:
    problem = problem.emitted()
    logs = problem.observations
    return replace(problem, observations=logs - MaxPlus().offset(logs, logs.ndim - 1))


@jax.jit
def _entropy(problem: Problem, used: Outcome) -> Array:
    weights = problem.log_initial, problem.transition, problem.observations, problem.log_final
    return jnp.maximum(used.log_weight - weighted_counts(used, problem.lengths, *weights), 0)


def crf_loss(problem: Problem, method: Method, states: Array) -> Score:
    total, own = solve(tasks.LIKELIHOOD, method, problem).log_weight, path_score(problem, states)
    return Score(_lead(total, own))


@jax.jit
def _lead(total: Array, own: Array) -> Array:
    return jnp.where(own == -jnp.inf, jnp.inf, total - own)


def viterbi_table(problem: Problem, method: Method) -> Table:
    return _table(solve(tasks.VITERBI_TABLE, method, problem))


def forward(problem: Problem, method: Method) -> Forward:
    outcome = solve(tasks.FILTER, method, problem)
    *table, probs = outcome.steps
    return Forward(outcome.log_weight, probs, _table(outcome._replace(steps=table)).log_table)


def backward(problem: Problem, method: Method) -> Backward:
    """The backward table holds the forward predictions of the chain run in reverse."""
    return _unreversed(solve(tasks.PREDICTION_TABLE, method, _reversed(problem)), problem.lengths)


@jax.jit
def _table(outcome: Outcome) -> Table:
    rows, shifts, increments = outcome.steps
    earlier = jnp.concatenate([jnp.zeros_like(increments[..., :1, :]), increments[..., :-1, :]], -2)
    return Table(outcome.log_weight, rows + (shifts + jnp.cumsum(earlier, -2)))


def _flip(per_step: Array, lengths: Array) -> Array:
    """Reverse each sequence in time, and leave its padding where it is."""
    ends, axis = lengths[..., None], lengths.ndim
    steps = jnp.expand_dims(jnp.arange(per_step.shape[axis]), range(axis))
    order = with_lanes(jnp.where(steps < ends, ends - 1 - steps, steps), per_step.ndim)
    return lax.cond(
        (lengths == per_step.shape[axis]).all(),
        lambda: jnp.flip(per_step, axis),
        lambda: jnp.take_along_axis(per_step, order, axis, mode="clip"),
    )


@jax.jit
def _reversed(problem: Problem) -> Problem:
    problem = problem.map_steps(lambda x: _flip(x, problem.lengths))
    if problem.varying:  # the move into a step is now the one that left it
        moves = jax.tree.map(lambda x: jnp.roll(x, 1, -3).mT, problem.transition)
    else:
        moves = problem.transition.transposed()
    return replace(
        problem, log_initial=problem.log_final, transition=moves, log_final=problem.log_initial
    )


@jax.jit
def _unreversed(outcome: Outcome, lengths: Array) -> Backward:
    return Backward(outcome.log_weight, _flip(_table(outcome).log_table, lengths))
