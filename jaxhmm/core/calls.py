"""The one way from a public function or a model's method to an operation, and back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core import rounding
from jaxhmm.core.alignment import Aligned
from jaxhmm.core.problem import Problem, is_traced, placed
from jaxhmm.core.results import Path
from jaxhmm.core.schedules import Method, check_method, devices, plans, quick_methods


def run(
    operation: Callable,
    method: Method,
    problem: Problem,
    paths: tuple,
    key: Array | None,
    explain: Callable[[bool], None],
    report: Partial | None = None,
) -> Any:
    """Apply an operation, and then `report`, to a problem whose observations are unchecked.

    Bad input leaves NaN in a result, so looking for it only then makes the checks free.
    `explain(True)` must raise. `explain(False)` looks for faults that a traced result cannot show.
    """
    check_method(method)
    shape, axes = plans.Shape.of(problem), problem.lengths.ndim
    if isinstance(operation, Aligned):
        shape = operation.shape(shape, *paths)
    data, concrete = problem.data, not is_traced((problem, paths, key))
    on_host = concrete and isinstance(data, np.ndarray)
    length = rounding.padded_length(shape.steps) if on_host else shape.steps
    # Padding can multiply the work of a batch of short sequences.
    rounded = on_host and (not axes or shape._replace(steps=length).small)
    if rounded:
        problem, paths = rounding.padded(problem, paths, length)

    failed: bool | None = True
    if shape.small and (on_host or (concrete and not data.committed)):
        for quick in quick_methods(method, problem, shape):
            result = _whole(operation, quick, problem, paths, key, report)
            if not (failed := _failed(result)):
                break
    if failed is not False:
        apply = _whole if shape.small and not concrete else _apply
        result = apply(operation, method, problem.map_steps(placed), paths, key, report)
        if (failed := _failed(result)) is not False:
            explain(bool(failed))
    if rounded and length > shape.steps:
        return rounding.trimmed(result, axes, shape.steps, problem.varying)
    return result


def _apply(
    operation: Callable,
    method: Method,
    problem: Problem,
    per_sequence: tuple,
    key: Array | None,
    report: Partial | None,
) -> Any:
    if key is not None:
        per_sequence += (jax.random.split(key, problem.lengths.shape),)
    if devices.batch_spec(problem) is None:
        result = operation(problem, method, *per_sequence)
    else:
        result = _on_each_device(operation, method, problem, *per_sequence)
    return report(result) if report else result


# A small problem takes less time to solve than Python takes to start its parts one by one.
_whole = jax.jit(_apply, static_argnums=(0, 1))


@partial(jax.jit, static_argnums=(0, 1))
def _on_each_device(operation: Callable, method: Method, problem: Problem, *others: Array) -> Any:
    return devices.per_shard(lambda part, *rest: operation(part, method, *rest), problem, *others)


def _failed(result: Any) -> bool | None:
    """Whether a result holds NaN; None if it is traced."""
    log_weight = result.log_prob if isinstance(result, Path) else result[0]
    if isinstance(log_weight, jax.core.Tracer):
        return None
    if not log_weight.is_fully_addressable:
        return any(np.isnan(shard.data).any() for shard in log_weight.addressable_shards)
    values = np.asarray(log_weight)
    return bool(np.isnan(values).any() if values.ndim else values != values)
