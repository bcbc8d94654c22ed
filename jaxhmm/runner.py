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


def from_encoded(emission: Emission, x: Any, kept: Array | None = None) -> Array:
    return emission.log_density(x if kept is None else emission.blanked(x, kept))


def _from_given(emission: Emission, x: Array, kept: Array | None = None) -> Array:
    return from_encoded(emission, emission.encode(x), kept)


def observed(emission: Emission, values: Any, inputs: Any) -> Any:
    """Whole sequences as `log_density` takes them, from the fields of `Sequences`."""
    encoded = emission.encode(values) if isinstance(values, jax.Array) else values
    return emission.conditioned(encoded, inputs)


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

    def solve(lengths: Any, values: Any, inputs: Any, *paths: Any) -> Any:
        if isinstance(values, jax.Array) and not (emission.num_inputs or emission.num_lags):
            emit = Partial(_from_given, emission)  # so that it is encoded a tile at a time
        else:
            emit, values = Partial(from_encoded, emission), observed(emission, values, inputs)
        problem = Problem(*chain, placed(values), lengths, emit)
        result = operations.run(operation, problem, method, *paths)
        if operations.failed(result):
            check_observations(emission, items)
            raise ValueError("The model holds NaN or infinite parameters.")
        return result

    def solve_ragged(*paths: list) -> Any:
        lengths = np.array([item.steps for item in items])
        fields = [item.values for item in items], [item.inputs for item in items], *paths
        groups, results = ragged.buckets(lengths), []
        for rows in groups:
            shape = ragged.round_shape(lengths[rows])
            padded = (ragged.pad([field[i] for i in rows], shape) for field in fields)
            results.append(solve(ragged.pad_lengths(lengths[rows], shape), *padded))
        return ragged.unpad(results, groups, lengths)

    if isinstance(data, list):
        result = solve_ragged(*paths)
    elif _is_plain_sequence(data) and not is_traced((chain, emission, paths)):
        batch = solve_ragged(*([np.asarray(path)] for path in paths))
        result = jax.device_put(type(batch)(*(field[0] for field in batch)))
    else:
        result = solve(data.lengths, data.values, data.inputs, *paths)
    if is_traced(result):  # it cannot show a fault in the data
        check_observations(emission, [item for item in items if not is_traced(item)])
    return result


def _is_plain_sequence(data: Sequences) -> bool:
    """Whether it is one whole sequence on the host, and so can be padded to a round length."""
    on_host = not isinstance(data.values, jax.Array) and not is_traced((data.lengths, data.inputs))
    return on_host and not data.lengths.ndim and data.lengths == data.steps


def check_observations(emission: Emission, items: list[Sequences]) -> None:
    for name, given, values, lengths, steps, *_ in items:
        values = emission.encode(np.asarray(values)) if isinstance(values, jax.Array) else values
        invalid = emission.invalid(values)
        if invalid.any():
            active = checks.within(lengths, steps)
            active = active.reshape(active.shape + (1,) * (invalid.ndim - active.ndim))
            shown = np.array(list(given)) if isinstance(given, str) else np.asarray(given)
            checks.reject(name, shown, invalid & active, emission.requirement)
