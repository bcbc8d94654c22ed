"""Derivatives of the tasks, so that no tuned schedule is ever differentiated."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from jaxhmm.core import schedules
from jaxhmm.core.problem import Outcome, Pool, Problem, end_rows, is_traced
from jaxhmm.core.schedules import Method, plans, pooling
from jaxhmm.core.scores import path_score
from jaxhmm.core.tasks import COUNTS, LIKELIHOOD, PAIRS, VITERBI, Task


def solve(task: Task, method: Method, problem: Problem) -> Outcome:
    """Run a task, differentiably to any order."""
    return (_differentiable if is_traced(problem) else schedules.solve)(task, method, problem)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(task: Task, method: Method, problem: Problem) -> Outcome:
    return schedules.solve(task, method, problem)


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _jvp(task: Task, method: Method, primals: tuple, tangents: tuple) -> tuple[Outcome, Outcome]:
    (problem,), (change,) = primals, tangents
    fixed = problem.emit is not None and all(map(_is_zero, jax.tree.leaves(change.observations)))
    if task is LIKELIHOOD and fixed and not problem.is_symbolic and plans.Shape.of(problem).long:
        change = jax.tree.map(
            _instantiated, *(replace(x, observations=()) for x in (problem, change))
        )
        log_weight, slope = _with_pooled_slope(method, problem, change)
        return Outcome(log_weight, (), ()), Outcome(slope, (), ())

    (change,) = tangents = jax.tree.map(_instantiated, primals, tangents)
    if task not in (LIKELIHOOD, VITERBI):
        return jax.jvp(partial(schedules.solve, task, "scan"), primals, tangents)
    if problem.emit is not None:
        problem, change = jax.jvp(_emitted, primals, tangents)

    if task is VITERBI:  # the best path stays the best under a small change
        best = solve(VITERBI, method, problem)

        def rescored(problem: Problem) -> Outcome:
            return best._replace(log_weight=path_score(problem, best.steps))

        return best, jax.jvp(rescored, (problem,), (change,))[1]

    lanes = plans.most_counting_lanes(problem)
    many = not problem.is_symbolic and problem.num_sequences > lanes and not problem.varying
    if many and problem.num_moves > problem.num_steps * problem.num_states:
        log_weight = solve(LIKELIHOOD, method, problem).log_weight
        slope = _slope_in_tiles(method, lanes, problem, change)
    else:
        log_weight, slope = _with_slope(method, problem, change)
    return Outcome(log_weight, (), ()), Outcome(slope, (), ())


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero)


def _instantiated(primal: Any, tangent: Any) -> Any:
    return jax.custom_derivatives.zero_from_primal(primal) if _is_zero(tangent) else tangent


def _with_pooled_slope(method: Method, problem: Problem, change: Problem) -> tuple[Array, Array]:
    """For long sequences: each one's gradient is added up a tile at a time, as in fitting."""
    of_emit = [x for x in jax.tree.leaves(change.emit) if x.dtype != jax.dtypes.float0]
    changes = jax.tree.leaves((change.log_initial, change.transition, change.log_final, of_emit))
    pool = Pool(np.ones(1, problem.log_initial.dtype), Partial(_emit_slopes, problem.emit))

    def of_sequence(own: tuple) -> tuple[Array, Any]:
        alone = replace(problem, observations=own[0], lengths=own[1]).flattened()
        log_weight, *_, totals = _pooled(method, replace(alone, pool=pool))
        each = zip(jax.tree.leaves(totals), changes, strict=True)
        return log_weight[0], sum((n * jnp.where(n == 0, 0, moved)).sum() for n, moved in each)

    if problem.num_sequences == 1:  # outside a loop, a concrete one can use the host's threads
        found = of_sequence((problem.observations, problem.lengths))
    else:
        flat = problem.flattened()
        found = lax.map(of_sequence, (flat.observations, flat.lengths))
    return jax.tree.map(lambda x: x.reshape(problem.lengths.shape), found)


def _emit_slopes(emit: Partial, observations: Any, weights: Array, kept: Array) -> list[Array]:
    densities, pull_back = jax.vjp(lambda emit: emit(observations, kept), emit)
    (slopes,) = pull_back(weights.astype(densities.dtype))
    return [x for x in jax.tree.leaves(slopes) if x.dtype != jax.dtypes.float0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _pooled(method: Method, problem: Problem) -> Outcome:
    dtype = problem.log_initial.dtype
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), schedules.pool(method, problem))


_pooled.defjvp(
    lambda _, primals, tangents: jax.jvp(partial(schedules.pool, "scan"), primals, tangents)
)


@jax.jit
def _emitted(problem: Problem) -> Problem:
    """On a CPU, a few steps at a time, so that what the gradient stores of them stays in cache."""
    axis, steps = problem.lengths.ndim, problem.num_steps
    if problem.is_symbolic or jax.default_backend() != "cpu":
        return problem.emitted()
    size = -(-pooling.CACHED_BLOCK // max(problem.num_sequences, 1))
    if steps < 4 * size:
        return problem.emitted()

    def in_blocks(x: Array) -> Array:
        x = jnp.moveaxis(x, axis, 0)
        x = jnp.pad(x, [(0, -steps % size)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(-1, size, *x.shape[1:])

    blocks = jax.tree.map(in_blocks, (problem.observations, problem.active()))
    emitted = lax.map(jax.checkpoint(lambda block: problem.emit(*block)), blocks)  # type: ignore[misc]
    emitted = jnp.moveaxis(emitted.reshape(-1, *emitted.shape[2:])[:steps], 0, axis)
    return replace(problem, observations=emitted, emit=None)


def counts(method: Method, problem: Problem) -> Outcome:
    """The posteriors as `steps`, and as `sums` how often each weight of a move is used."""
    if not problem.varying:
        return solve(COUNTS, method, problem)
    log_weight, (probs, moves), *_ = solve(PAIRS, method, problem)
    return Outcome(log_weight, probs, moves)


def _with_slope(method: Method, problem: Problem, change: Problem) -> tuple[Array, Array]:
    used = counts(method, problem)
    changes = change.log_initial, change.transition, change.observations, change.log_final
    return used.log_weight, weighted_counts(used, problem.lengths, *changes)


def _slope_in_tiles(method: Method, lanes: int, problem: Problem, change: Problem) -> Array:
    """For many short sequences, whose counts of moves would outweigh all else together."""

    @jax.checkpoint
    def of_sequence(own: tuple[Array, Array, Array]) -> Array:
        alone = replace(problem, observations=own[0], lengths=own[1])
        return _with_slope(method, alone, replace(change, observations=own[2]))[1]

    flat = problem.flattened()
    sequences = flat.observations, flat.lengths, change.observations.reshape(flat.data.shape)
    return lax.map(of_sequence, sequences, batch_size=lanes).reshape(problem.lengths.shape)


@jax.jit
def weighted_counts(used: Outcome, lengths: Array, *changes: Any) -> Array:
    """The sum of each weight's expected count times its change: the log-likelihood's change."""

    @jax.checkpoint  # so that the mask is never stored
    def inner(count: Array, change: Array) -> Array:
        flat = (*lengths.shape, math.prod(count.shape[lengths.ndim :]))
        count, change = count.reshape(flat), jnp.broadcast_to(change, count.shape).reshape(flat)
        # The change may be junk where nothing uses the weight: in padding, or at -inf.
        return (count * jnp.where(count == 0, 0, change)).sum(-1)

    first, last = end_rows(used.steps, lengths)
    every = jax.tree.leaves((first, used.sums, used.steps, last))
    return reduce(jnp.add, map(inner, every, jax.tree.leaves(changes)))
