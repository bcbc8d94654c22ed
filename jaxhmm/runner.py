"""Run a core operation for a model, on data in any of the forms that users hold it in."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm import labels as known_states
from jaxhmm import reporting
from jaxhmm.core import calls, checks, operations, sizes
from jaxhmm.core.alignment import Aligned
from jaxhmm.core.problem import Problem, is_traced
from jaxhmm.core.schedules import Method
from jaxhmm.core.schedules.plans import WORTH_SHARING
from jaxhmm.core.structures import Dense
from jaxhmm.data import ragged
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import blocks
from jaxhmm.emissions import Emission
from jaxhmm.labels import InOrder
from jaxhmm.transitions.dynamics import Chain, Dynamics
from jaxhmm.view import Steps, View


def _scored_as_given(view: View, steps: Steps, kept: Array | None = None) -> Array:
    return view.scored(steps._replace(observations=view.encode(steps.observations)), kept)


def observed(emission: Emission, values: Any, inputs: Any) -> Any:
    """Whole sequences as `log_density` takes them, from the fields of `Sequences`."""
    encoded = emission.encode(values) if isinstance(values, jax.Array) else values
    return emission.conditioned(encoded, inputs)


def run(
    operation: Callable,
    method: Method,
    model: tuple[Chain, View, Dynamics],
    data: Sequences | list[Sequences],
    labels: list,
    *paths: Any,
    key: Array | None = None,
) -> Any:
    """`paths` are the operation's further arguments, each laid out as the data is."""
    chain, view, dynamics = model
    items = data if isinstance(data, list) else [data]
    _check_size(operation, chain, view, items)
    as_is = isinstance(chain[1], Dense) and not view.is_expanded
    report = None if as_is else Partial(reporting.report, dynamics, view)

    def explain(failed: bool) -> None:
        check_observations(view, [item for item in items if not is_traced(item)])
        if failed:
            raise ValueError("The model holds NaN or infinite parameters.")

    def solve(key: Any, lengths: Any, values: Any, inputs: Any, labels: Any, *paths: Any) -> Any:
        if isinstance(values, jax.Array) and not (view.num_inputs or view.num_lags):
            emit = Partial(_scored_as_given, view)  # so that it is encoded a tile at a time
        else:
            emit, values = Partial(View.scored, view), observed(view, values, inputs)
        applied, labels = operation, known_states.batched(labels)
        if isinstance(labels, InOrder):
            applied, paths, labels = Aligned(operation), (labels.states,), None
        problem = Problem(*chain, Steps(values, labels), lengths, emit)
        return calls.run(applied, method, problem, paths, key, explain, report)

    if not isinstance(data, list):
        return solve(key, data.lengths, data.values, data.inputs, labels[0], *paths)
    lengths = np.array([item.steps for item in items])
    fields = [item.values for item in items], [item.inputs for item in items], labels, *paths
    spare = WORTH_SHARING // (view.num_expanded + 8) ** 2  # steps that take as long as a call
    groups, results = ragged.buckets(lengths, spare), []
    for number, rows in enumerate(groups):
        shape = ragged.round_shape(lengths[rows])
        padded = (ragged.pad([field[i] for i in rows.tolist()], shape) for field in fields)
        own_key = None if key is None else jax.random.fold_in(key, number)
        results.append(solve(own_key, ragged.pad_lengths(lengths[rows], shape), *padded))
    return ragged.unpad(results, groups, lengths)


def _check_size(operation: Callable, chain: Chain, view: View, items: list[Sequences]) -> None:
    pairs, rows = operation is operations.pair_posteriors, items[0].lengths.size
    moves = view.num_states**2 if pairs else sum(x.size for x in jax.tree.leaves(chain[1]))
    steps = rows * sum(item.steps for item in items)
    sizes.check(
        operation, rows * len(items), steps, view.num_expanded, moves, (view, chain, items[0])
    )


def check_observations(emission: Emission, items: list[Sequences]) -> None:
    for name, given, values, lengths, steps, *_ in items:
        values = emission.encode(np.asarray(values)) if isinstance(values, jax.Array) else values
        if any(emission.invalid(block).any() for block in blocks(values)):
            invalid = emission.invalid(values)
            active = checks.within(lengths, steps)
            active = active.reshape(active.shape + (1,) * (invalid.ndim - active.ndim))
            shown = np.array(list(given)) if isinstance(given, str) else np.asarray(given)
            checks.reject(name, shown, invalid & active, emission.requirement)
