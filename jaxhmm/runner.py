"""Run a core operation for a model, on data in any of the forms that users hold it in."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core import checks, operations
from jaxhmm.core.problem import Problem, is_traced, placed
from jaxhmm.core.schedules import Method
from jaxhmm.core.structures import Structure
from jaxhmm.data import ragged
from jaxhmm.data.sequences import Sequences
from jaxhmm.emissions import Emission

Chain = tuple[Array, Structure, Array]


def _from_encoded(emission: Emission, x: Array) -> Array:
    return emission.log_density(x)


def _from_given(emission: Emission, x: Array) -> Array:
    return emission.log_density(emission.encode(x))


def run(
    operation: Callable,
    method: Method,
    chain: Chain,
    emission: Emission,
    data: Sequences | list[Sequences],
    *paths: Any,
) -> Any:
    """`paths` are the operation's further arguments, each laid out as the data is."""
    items = data if isinstance(data, list) else [data]

    def solve(values: Any, lengths: Any, *paths: Any) -> Any:
        emit = Partial(_from_given if isinstance(values, jax.Array) else _from_encoded, emission)
        problem = Problem(*chain, placed(values), lengths, emit)
        result = operations.run(operation, problem, method, *paths)
        if operations.failed(result):
            _check_observations(emission, items)
            raise ValueError("The model holds NaN or infinite parameters.")
        return result

    def solve_ragged(*columns: list[np.ndarray]) -> Any:
        lengths = np.array([item.lengths for item in items])
        groups, results = ragged.buckets(lengths), []
        for rows in groups:
            (values, padded), *rest = (ragged.pad([column[i] for i in rows]) for column in columns)
            results.append(solve(values, padded, *(path for path, _ in rest)))
        return ragged.unpad(results, groups, lengths)

    if isinstance(data, list):
        result = solve_ragged([item.values for item in items], *paths)
    elif _is_plain_sequence(data) and not is_traced((chain, emission, paths)):
        batch = solve_ragged([data.values], *([np.asarray(path)] for path in paths))
        result = jax.device_put(type(batch)(*(field[0] for field in batch)))
    else:
        result = solve(data.values, data.lengths, *paths)
    if is_traced(result):  # it cannot show a fault in the data
        _check_observations(emission, [item for item in items if not is_traced(item)])
    return result


def _is_plain_sequence(data: Sequences) -> bool:
    """Whether it is one whole sequence on the host, and so can be padded to a round length."""
    on_host = isinstance(data.values, np.ndarray) and not is_traced(data.lengths)
    return on_host and not data.lengths.ndim and data.lengths == len(data.values)


def _check_observations(emission: Emission, items: list[Sequences]) -> None:
    for name, given, values, lengths in items:
        values = emission.encode(np.asarray(values)) if isinstance(values, jax.Array) else values
        invalid = emission.invalid(values)
        if invalid.any():
            active = checks.within(lengths, values.shape[lengths.ndim])
            active = active.reshape(active.shape + (1,) * (invalid.ndim - active.ndim))
            shown = np.array(list(given)) if isinstance(given, str) else np.asarray(given)
            checks.reject(name, shown, invalid & active, emission.requirement)
