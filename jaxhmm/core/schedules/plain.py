"""`method="scan"`: one scan per sequence, in logarithms, vmapped over the batch.

Every other schedule is tested against this one, and takes its derivatives from it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import Trellis
from jaxhmm.core.semirings import LogSumExp, MaxPlus
from jaxhmm.core.structures import Structure
from jaxhmm.core.tasks import Task
from jaxhmm.core.window import Window


def solve(task: Task, problem: Problem) -> Outcome:
    ring = MaxPlus() if task.best_path else LogSumExp()

    def one_sequence(trellis: Trellis) -> Outcome:
        answer = task.run(Window.of(ring, trellis, 0, problem.num_steps))
        return Outcome(answer.log_weight, answer.steps, answer.sums)

    return each_sequence(one_sequence, problem.emitted())


def each_sequence(function: Callable, problem: Problem, *per_sequence: Array) -> Any:
    """Map a function of a trellis over an emitted problem."""

    def call(moves: Structure, log_emission: Array, active: Array, *others: Array) -> Any:
        log_emission = jnp.where(active, log_emission, 0)  # keeps junk out of the derivatives
        initial, final = problem.log_initial, problem.log_final
        return function(
            Trellis(initial, moves, log_emission, final, active, problem.varying), *others
        )

    for _ in problem.lengths.shape:
        call = jax.vmap(call, (0 if problem.varying else None, 0, 0, *(0 for _ in per_sequence)))
    return call(
        problem.transition, problem.observations, problem.active()[..., None], *per_sequence
    )
