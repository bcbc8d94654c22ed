"""Schedules: the order and layout in which a task's arithmetic is done."""

from typing import Any, get_args

import jax

from jaxhmm.core.problem import Outcome, Problem, is_traced
from jaxhmm.core.schedules import compiled, host, plans, threads
from jaxhmm.core.schedules.compiled import FIRST_PLAN, Method
from jaxhmm.core.tasks import TOTALS, Task

__all__ = ["Method", "check_method", "pool", "quick_methods", "solve"]

_METHODS = get_args(Method)


def check_method(method: Method) -> None:
    if method not in _METHODS:
        raise ValueError(f"method is {method!r}; choose one of {_METHODS}.")


def quick_methods(method: Method, problem: Problem, shape: plans.Shape) -> tuple[Any, ...]:
    """What to try in turn on a small, concrete problem. Each leaves NaN where it fails."""
    if method != "auto" or jax.default_backend() != "cpu":
        return (method,)
    if shape.tiny or host.debugging():
        return ("scan",)
    if shape.steps <= plans.LONGEST_SCANNED:
        return FIRST_PLAN, "scan"
    return (FIRST_PLAN,) if shape.dense and not threads.hints(problem).sticky else ()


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
