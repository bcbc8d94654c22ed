"""A whole schedule as one compiled program: for traced inputs, accelerators and sharded batches."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.schedules import devices, plain, plans, tiles, transfer
from jaxhmm.core.schedules.cutting import Plan
from jaxhmm.core.semirings import LogSumExp, with_lanes
from jaxhmm.core.tasks import TOTALS, Task

Method = Literal["auto", "scan", "parallel"]
FIRST_PLAN = "first plan"  # as a method: a CPU's fastest plan alone, with NaN where it fails
Lift = Callable[[Callable], Callable]


@partial(jax.jit, static_argnums=(0, 1))
def solve(task: Task, method: Method, problem: Problem) -> Outcome:
    steps, axes = problem.num_steps, problem.lengths.ndim
    if steps == 0:  # a scan needs something to run on, so give it one step of padding
        padded = problem.map_steps(
            lambda x: jnp.pad(x, [(0, int(i == axes)) for i in range(x.ndim)])
        )
        outcome = solve(task, "scan", padded)
        unpadded = jax.tree.map(lambda x: lax.slice_in_dim(x, 0, 0, axis=axes), outcome.steps)
        return outcome._replace(steps=unpadded)

    if method == "scan" or problem.is_symbolic or not problem.num_sequences:
        outcome = _in_batch_shape(partial(plain.solve, task))(problem)
    elif method == FIRST_PLAN:
        outcome = _in_batch_shape(partial(_first_plan, task))(problem)
    else:
        outcome = _scheduled(task, method, plans.Shape.of(problem), _in_batch_shape)(problem)
    return mark_failures(problem, outcome)


@partial(jax.jit, static_argnums=0)
def pool(method: Method, problem: Problem) -> Outcome:
    """Run `TOTALS` on a problem with one batch axis. Bad input leaves NaN in `log_weight`."""
    shape = plans.Shape.of(problem)
    if method == "auto":
        outcome = _for_platform(TOTALS, shape, lambda solver: solver, problem, tiled=True)
    else:
        whole = Plan(LogSumExp(), shape.steps)
        plan = whole if method == "scan" else plans.in_parallel(TOTALS, shape)
        outcome = transfer.solve(TOTALS, plan, problem)
    return outcome._replace(log_weight=jnp.where(problem.valid(), outcome.log_weight, jnp.nan))


@jax.jit
def mark_failures(problem: Problem, outcome: Outcome) -> Outcome:
    """Give NaN and states -1 to a sequence with bad input, and states -1 to an impossible one."""
    log_weight = outcome.log_weight
    valid = problem.valid() & (log_weight < jnp.inf)

    def mark(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.integer):
            return jnp.where(with_lanes(valid & (log_weight > -jnp.inf), x.ndim), x, -1)
        return jnp.where(with_lanes(valid, x.ndim), x, jnp.nan)

    return jax.tree.map(mark, outcome)


def _in_batch_shape(solve_flat: Callable) -> Callable:
    def solve_any(problem: Problem) -> object:
        batch = problem.lengths.shape
        result = solve_flat(problem.flattened())
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), result)

    return solve_any


def _first_plan(task: Task, problem: Problem) -> Outcome:
    plan, *_ = plans.for_cpu(task, plans.Shape.of(problem), 1, plans.Hints())
    outcome, verdict = tiles.attempt(task, plan, problem)
    return outcome._replace(log_weight=jnp.where(verdict.holds, outcome.log_weight, jnp.nan))


def _scheduled(
    task: Task, method: Method, shape: plans.Shape, lift: Lift, over_models: bool = False
) -> Callable[[Problem], Outcome]:
    """The tuned schedule, with a `vmap` rule of its own.

    Left to itself `vmap` would plan for one sequence, and run both sides of the fallback.
    `lift` turns a solver of flat problems into one for the axes met so far.
    """

    @jax.custom_batching.custom_vmap
    def run(problem: Problem) -> Outcome:
        if method == "parallel":
            return _first_that_holds(task, [plans.in_parallel(task, shape)], lift, problem)
        return _for_platform(task, shape, lift, problem, tiled=not over_models)

    @run.def_vmap
    def run_mapped(size: int, in_batched: list[Problem], problem: Problem) -> tuple:
        (mapped,) = in_batched
        if over_models or any(jax.tree.leaves(mapped.map_sequences(lambda _: None))):
            axes = (jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped),)
            outer = _scheduled(task, method, shape, lambda f: jax.vmap(lift(f), axes), True)
            outcome = outer(problem)
        else:  # only the data is mapped: that is one more batch axis
            missing = mapped.map_sequences(lambda is_mapped: not is_mapped)
            problem = jax.tree.map(
                lambda x, add: jnp.broadcast_to(x, (size, *x.shape)) if add else x, problem, missing
            )
            outcome = devices.per_shard(partial(solve, task, method), problem)
        return outcome, jax.tree.map(lambda _: True, outcome)

    return run


def _for_platform(
    task: Task, shape: plans.Shape, lift: Lift, problem: Problem, *, tiled: bool
) -> Outcome:
    workers = 1 if tiled and not devices.may_be_partitioned() else None
    cpu = plans.for_cpu(task, shape, workers, plans.Hints())
    other = plans.for_accelerator(task, shape)
    return lax.platform_dependent(
        problem,
        cpu=partial(_first_that_holds, task, cpu[-1:] if shape.tiny else cpu, lift),
        default=partial(_first_that_holds, task, other, lift),
    )


def _first_that_holds(task: Task, candidates: list[Plan], lift: Lift, problem: Problem) -> Outcome:
    # Every plan here is compiled whether or not it runs, so those in between are left out.
    fastest, infallible = candidates[0], candidates[-1]
    fall_back = partial(lift(partial(transfer.solve, task, infallible)), problem)
    if fastest is infallible:
        return fall_back()
    outcome, verdict = lift(partial(tiles.attempt, task, fastest))(problem)
    return lax.cond(verdict.holds.all(), lambda: outcome, fall_back)
