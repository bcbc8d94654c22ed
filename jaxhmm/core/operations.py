"""The operations, on a prepared problem. The public functions and the models both call these."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import tasks
from jaxhmm.core.derivatives import solve
from jaxhmm.core.problem import Outcome, Problem, end_rows, is_traced
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior, Table
from jaxhmm.core.schedules import Method, devices
from jaxhmm.core.scores import path_score
from jaxhmm.core.semirings import LogSumExp, with_lanes


class Score(NamedTuple):
    log_weight: Array


def check_method(method: Method) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method is {method!r}; choose one of {get_args(Method)}.")


def run(operation: Callable, problem: Problem, method: Method, *per_sequence: Array) -> Any:
    """Apply one of the operations below, on whichever devices hold the batch."""
    check_method(method)
    if devices.batch_spec(problem) is None:
        return operation(problem, method, *per_sequence)
    return _run_sharded(operation, method, problem, *per_sequence)


@partial(jax.jit, static_argnums=(0, 1))
def _run_sharded(operation: Callable, method: Method, problem: Problem, *others: Array) -> Any:
    return devices.per_shard(lambda part, *rest: operation(part, method, *rest), problem, *others)


def failed(result: Any) -> bool:
    """Whether a concrete result shows bad input. Looking for it only then makes checks free."""
    log_weight = result.log_prob if isinstance(result, Path) else result[0]
    if is_traced(log_weight):
        return False
    return any(np.isnan(np.asarray(shard.data)).any() for shard in log_weight.addressable_shards)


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
    log_likelihood, probs, moves, _ = solve(tasks.COUNTS, method, problem)
    initial, final = end_rows(probs, problem.lengths)
    return Counts(log_likelihood, initial, moves.matrix, probs, final)


def viterbi_table(problem: Problem, method: Method) -> Table:
    return _table(solve(tasks.VITERBI_TABLE, method, problem))


def forward(problem: Problem, method: Method) -> Forward:
    return _filtered(solve(tasks.FORWARD_TABLE, method, problem))


def backward(problem: Problem, method: Method) -> Backward:
    """The backward table holds the forward predictions of the chain run in reverse."""
    return _unreversed(solve(tasks.PREDICTION_TABLE, method, _reversed(problem)), problem.lengths)


@jax.jit
def _table(outcome: Outcome) -> Table:
    rows, shifts, increments = outcome.steps
    earlier = jnp.concatenate([jnp.zeros_like(increments[..., :1, :]), increments[..., :-1, :]], -2)
    return Table(outcome.log_weight, rows + (shifts + jnp.cumsum(earlier, -2)))


@jax.jit
def _filtered(outcome: Outcome) -> Forward:
    rows, ring = outcome.steps[0], LogSumExp(8)
    rows = ring.divide(rows, jax.lax.stop_gradient(rows).max(-1, keepdims=True))
    probs = jnp.exp(ring.divide(rows, ring.sum(rows, rows.ndim - 1)))
    return Forward(outcome.log_weight, probs, _table(outcome).log_table)


def _flip(per_step: Array, lengths: Array) -> Array:
    """Reverse each sequence in time, and leave its padding where it is."""
    ends = lengths[..., None]
    steps = jnp.expand_dims(jnp.arange(per_step.shape[lengths.ndim]), range(lengths.ndim))
    order = with_lanes(jnp.where(steps < ends, ends - 1 - steps, steps), per_step.ndim)
    return jnp.take_along_axis(per_step, order, lengths.ndim, mode="clip")


@jax.jit
def _reversed(problem: Problem) -> Problem:
    return replace(
        problem,
        log_initial=problem.log_final,
        transition=problem.transition.transposed(),
        log_final=problem.log_initial,
        observations=jax.tree.map(lambda x: _flip(x, problem.lengths), problem.observations),
    )


@jax.jit
def _unreversed(outcome: Outcome, lengths: Array) -> Backward:
    return Backward(outcome.log_weight, _flip(_table(outcome).log_table, lengths))
