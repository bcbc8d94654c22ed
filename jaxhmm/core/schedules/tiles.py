"""Run one plan inside a compiled program."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.schedules.cutting import Edges, Plan, Verdict, join, solve_tile
from jaxhmm.core.tasks import Answer, Task


def solve_windows(task: Task, plan: Plan, problem: Problem, edges: Edges | None = None) -> Answer:
    """Solve every window, one cache-sized tile after another."""
    count = problem.num_sequences * plan.windows(problem.num_steps)
    if plan.lanes is None or plan.lanes == count:
        return solve_tile(task, plan, problem, None, edges)
    tiles = -(-count // plan.lanes)
    ids = jnp.minimum(jnp.arange(tiles * plan.lanes), count - 1).reshape(tiles, plan.lanes)
    answers = lax.map(lambda ids: solve_tile(task, plan, problem, ids, edges), ids)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], answers)


def attempt(
    task: Task, plan: Plan, problem: Problem, edges: Edges | None = None
) -> tuple[Outcome, Verdict]:
    """Solve a problem with one batch axis, and say for which sequences the result holds."""
    answer = solve_windows(task, plan, problem, edges)
    return join(plan, answer, problem.lengths, problem.num_steps)
