"""Schedules: the order and layout in which a task's arithmetic is done."""

from jaxhmm.core.problem import Outcome, Problem, is_traced
from jaxhmm.core.schedules import compiled, plans, threads
from jaxhmm.core.schedules.compiled import Method
from jaxhmm.core.tasks import Task

__all__ = ["Method", "solve"]


def solve(task: Task, method: Method, problem: Problem) -> Outcome:
    """Run a task on the schedule that suits the problem. Only `method="scan"` is differentiable."""
    if method == "auto" and not is_traced(problem) and threads.suits(problem):
        if not plans.Shape.of(problem).tiny:
            return threads.solve(task, problem)
        method = "scan"
    return compiled.solve(task, method, problem)
