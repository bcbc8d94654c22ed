"""Take a very long sequence one window at a time, for any chain, in little memory.

A first pass keeps only the message before each window. A second goes back through the windows,
and gives each the message from the one after it.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import sweep
from jaxhmm.core.schedules.cutting import Edges, Plan, join, pinned, solve_tile
from jaxhmm.core.tasks import LIKELIHOOD, Answer, Task, forward_pass
from jaxhmm.core.window import Window


def _onward(window: Window) -> Answer:
    answer, forward = forward_pass(window)
    return answer._replace(edge=window.ring.divide(forward.last, forward.totals[-1]))


@cache
def _handing_back(task: Task) -> Task:
    def run(window: Window) -> Answer:
        answer = task.run(window)
        if not task.looks_ahead:
            return answer._replace(edge=jnp.zeros_like(window.logs.initial))
        if task.best_path:
            return answer._replace(edge=pinned(answer.steps[0], window.logs.initial, axis=0))
        backward = sweep(window.ring, window.trellis, reverse=True)
        return answer._replace(edge=backward.predicted[0])

    return replace(task, run=run)


_ONWARD = Task(_onward)


def solve(task: Task, plan: Plan, problem: Problem) -> Outcome:
    """Solve a problem with one batch axis, in logarithms."""
    size, windows = problem.num_sequences, plan.windows(problem.num_steps)
    flat = jnp.zeros((size, problem.num_states), problem.log_initial.dtype)

    def window(task: Task, index: Array, *messages: Array) -> Answer:
        edges = (jnp.broadcast_to(x[:, None], (size, windows, x.shape[1])) for x in messages)
        return solve_tile(task, plan, problem, windows * jnp.arange(size) + index, Edges(*edges))

    def onward(before: Array, index: Array) -> tuple[Array, Any]:
        answer = window(_ONWARD, index, before, flat)
        return answer.edge, (before, answer.log_weight)

    _, (befores, log_weights) = lax.scan(onward, flat, jnp.arange(windows))
    answer = Answer(log_weights)
    if task is not LIKELIHOOD:
        solve_window = jax.jit(lambda *given: window(_handing_back(task), *given))

        def back(carry: tuple, given: tuple) -> tuple[tuple, Answer]:
            own = solve_window(*given, carry[0])
            totals = jax.tree.map(jnp.add, carry[1], own.totals)
            return (own.edge, totals), own._replace(edge=(), totals=())

        nothing: Any = jax.eval_shape(solve_window, 0, flat, flat).totals
        start = flat, jax.tree.map(jnp.zeros_like, nothing)
        (_, totals), answer = lax.scan(back, start, (jnp.arange(windows), befores), reverse=True)
    else:
        totals = ()
    by_sequence = jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(size * windows, *x.shape[2:]),
        answer._replace(log_weight=log_weights),
    )
    return join(plan, by_sequence._replace(totals=totals), problem.lengths, problem.num_steps)[0]
