"""Run one plan inside a compiled program."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.schedules import plans
from jaxhmm.core.schedules.cutting import Edges, Plan, Verdict, join, solve_tile
from jaxhmm.core.tasks import Answer, Task


def solve_windows(task: Task, plan: Plan, problem: Problem, edges: Edges | None = None) -> Answer:
    """Solve every window, one cache-sized tile after another."""
    count = problem.num_sequences * plan.windows(problem.num_steps)
    lanes = plan.lanes or count
    if task.pooled:
        lanes = min(lanes, plans.most_counting_lanes(problem))
    if lanes == count:
        return solve_tile(task, plan, problem, None, edges)
    ids = jnp.arange(-(-count // lanes) * lanes)
    answer = solve_tiles(task, plan, problem, ids, edges, lanes)
    own = jax.tree.map(lambda x: x[:count], answer._replace(totals=()))
    return own._replace(totals=answer.totals)


def solve_tiles(
    task: Task,
    plan: Plan,
    problem: Problem,
    ids: Array,
    edges: Edges | None,
    lanes: int | None = None,
) -> Answer:
    """Solve the windows numbered `ids`: whole tiles of `lanes`, or of the plan's lanes."""
    tiles = ids.reshape(-1, lanes or plan.lanes or 1)
    if len(tiles) == 1:
        return solve_tile(task, plan, problem, ids, edges)
    solve = jax.jit(lambda ids: solve_tile(task, plan, problem, ids, edges))

    def step(totals: Any, ids: Array) -> tuple[Any, Answer]:
        answer = solve(ids)
        return jax.tree.map(jnp.add, totals, answer.totals), answer._replace(totals=())

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, tiles[0]).totals)
    totals, answers = lax.scan(step, nothing, tiles)
    answer = jax.tree.map(lambda x: x.reshape(len(ids), *x.shape[2:]), answers)
    return answer._replace(totals=totals)


def attempt(
    task: Task, plan: Plan, problem: Problem, edges: Edges | None = None
) -> tuple[Outcome, Verdict]:
    """Solve a problem with one batch axis, and say for which sequences the result holds."""
    answer = solve_windows(task, plan, problem, edges)
    return join(plan, answer, problem.lengths, problem.num_steps)
