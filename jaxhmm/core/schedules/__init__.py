"""Schedules: the order and layout in which a task's arithmetic is done."""

from jaxhmm.core.problem import Outcome, Problem, is_traced
from jaxhmm.core.schedules import compiled, plans, threads
from jaxhmm.core.schedules.compiled import Method
from jaxhmm.core.tasks import TOTALS, Task

__all__ = ["Method", "pool", "solve"]


def solve(task: Task, method: Method, problem: Problem) -> Outcome:
    """Run a task on the schedule that suits the problem. Only `method="scan"` is differentiable."""
    chosen = _choose(method, problem)
    return compiled.solve(task, chosen, problem) if chosen else threads.solve(task, problem)


def pool(method: Method, problem: Problem) -> Outcome:
    """Each sequence's `log_weight`, and the batch's `totals`, for a problem with one batch axis.

    They are float64 NumPy arrays wherever the host does the adding.
    """
    chosen = _choose(method, problem)
    return compiled.pool(chosen, problem) if chosen else threads.solve_flat(TOTALS, problem)


def _choose(method: Method, problem: Problem) -> Method | None:
    """The method to compile as one program, or None to use host threads."""
    if method == "auto" and not is_traced(problem) and threads.suits(problem):
        return "scan" if plans.Shape.of(problem).tiny else None
    return method
