"""`method="scan"`: one scan per sequence, in logarithms, vmapped over the batch.

Every other schedule is tested against this one, and takes its derivatives from it.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import Trellis
from jaxhmm.core.semirings import LogSumExp, MaxPlus
from jaxhmm.core.tasks import Task
from jaxhmm.core.window import Window


def solve(task: Task, problem: Problem) -> Outcome:
    """Solve a problem with one batch axis."""
    ring = MaxPlus() if task.best_path else LogSumExp()

    def one_sequence(log_emission: Array, active: Array) -> Outcome:
        log_emission = jnp.where(active, log_emission, 0)  # keeps junk out of the derivatives
        trellis = Trellis(
            problem.log_initial, problem.transition, log_emission, problem.log_final, active
        )
        answer = task.run(Window.of(ring, trellis, 0, problem.num_steps))
        return Outcome(answer.log_weight, answer.steps, answer.sums)

    return jax.vmap(one_sequence)(problem.emitted().observations, problem.active()[..., None])
