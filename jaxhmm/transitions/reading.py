"""Check the transitions given to a model, and choose how to store them."""

from typing import Any

import numpy as np

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.structures import Dense, Edges, Varying
from jaxhmm.data import parameters
from jaxhmm.transitions.builders import compress
from jaxhmm.transitions.dynamics import Driven, Dwelling, Dynamics, Listed, Matrix
from jaxhmm.transitions.forms import Durations, HigherOrder, Logit

MOST_EXPANDED = 1 << 22  # states


def read(given: Any, final: Any, size: int, memory: int) -> tuple[Dynamics, Any, Any]:
    """The dynamics, and the log-probabilities of the moves and of any ends.

    `memory` is how many of the last states the emission depends on.
    """
    if isinstance(given, Varying):
        raise TypeError("A model's moves vary through transitions.Logit; Varying is for the core.")
    if isinstance(given, Edges) and memory == 1:
        dynamics, moves = _listed(given, size)
    else:
        dynamics, moves = _tabled(given, size, memory)
    if dynamics.num_expanded > MOST_EXPANDED:
        raise ValueError(
            f"This needs {dynamics.num_expanded} expanded states; the most is {MOST_EXPANDED}."
        )
    name, ends = "transition", None
    if final is not None:
        if isinstance(given, Logit):
            raise ValueError("Moves that are driven by inputs cannot have `final` probabilities.")
        name, ends = (
            "final and transition",
            _probabilities("final", final, size, dynamics.order).ravel(),
        )
    elif isinstance(dynamics, Listed) and not (degrees := dynamics.graph.outgoing[2]).all():
        raise ValueError(
            f"No move leaves state {degrees.argmin()}; give it one, if only to itself."
        )
    rows = dynamics.join(moves, ends)
    moves, ends = dynamics.split(parameters.log_rows(name, rows, dynamics.owners(rows)))
    plain = isinstance(dynamics, Matrix) and dynamics.memory == 1 and not is_traced(moves)
    if plain and isinstance(listed := compress(moves), Edges):
        return Listed(size, listed.graph, type(listed), True), listed.weights, ends
    return dynamics, moves, ends


def _probabilities(name: str, value: Any, size: int, axes: int) -> Any:
    probs = parameters.probabilities(name, value)
    checks.expect_shape(name, probs, (size,) * axes, f"the emission has {size} states.")
    return probs


def _plain(logs: Any) -> Any:
    return parameters.namespace(logs).exp(logs if is_traced(logs) else np.float64(logs))


def _listed(given: Edges, size: int) -> tuple[Dynamics, Any]:
    if given.num_states != size:
        raise ValueError(f"transition has {given.num_states} states, but the emission has {size}.")
    probs = parameters.probabilities("transition", _plain(given.weights))
    return Listed(size, given.graph, type(given), False), probs


def _tabled(given: Any, size: int, memory: int) -> tuple[Dynamics, Any]:
    table = given.probs if isinstance(given, HigherOrder | Durations | Logit) else given
    table = _plain(table.matrix) if isinstance(table, Dense | Edges) else table
    order = max(np.ndim(table) - 1, 1) if isinstance(given, HigherOrder) else 1
    probs = _probabilities("transition", table, size, order + 1).reshape(-1, size)
    if isinstance(given, Durations):
        return _dwelling(given, probs, memory)
    if isinstance(given, Logit):
        return _driven(given, probs, memory), probs
    return Matrix(size, order, max(order, memory)), probs


def _dwelling(given: Durations, probs: Any, memory: int) -> tuple[Dynamics, Any]:
    if memory > 1:
        raise ValueError("Durations need an emission that depends on the current state alone.")
    advice = "the durations say how long a state stays, so the diagonal must be 0."
    probs = parameters.require("transition", probs, probs * np.eye(len(probs)) == 0, advice)
    logits = parameters.table("durations", given.durations, "lengths")
    checks.expect_shape("durations", logits, (len(probs), logits.shape[1]), "a row for each state.")
    return Dwelling(len(probs), logits), probs


def _driven(given: Logit, probs: Any, memory: int) -> Dynamics:
    size, values = len(probs), parameters.read("coefficients", given.coefficients)
    shape = size, size, values.shape[-1] if values.ndim == 3 and values.size else 1
    checks.expect_shape("coefficients", values, shape, "[K, K, P], for P inputs.")
    present = np.ones((size, size), bool) if is_traced(probs) else probs > 0
    states = np.arange(size)
    reference = np.where(present.diagonal(), states, present.argmax(1))
    values = values - values[states, reference][:, None]
    pinned = ~present | (states == reference[:, None])
    leaves = parameters.leaf("coefficients", values), parameters.leaf("spread", np.ones(shape[2]))
    return Driven(size, *leaves, max(memory, 2), tuple(pinned.ravel().tolist()))
