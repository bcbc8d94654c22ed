"""Structures for the usual shapes. They hold logs, and suit both the core functions and `HMM`."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.structures import Dense, Edges, Graph, Sparse, Structure
from jaxhmm.core.structures.edges import GATHER_COST
from jaxhmm.data import parameters

FEWEST_STATES = 32  # below this a matrix is quick, whatever it holds
EDGE_COST = 4  # of a move on a diagonal, over that of one in a matrix


def compress(log_transition: ArrayLike) -> Structure:
    """The cheapest structure for a `[K, K]` matrix of log-weights, in which -inf is no move.

    >>> type(compress(left_to_right(100).matrix)).__name__
    'Banded'
    """
    if is_traced(log_transition):
        raise TypeError(
            "compress needs a concrete matrix; call it outside jit, and pass its result in."
        )
    matrix: Any = np.asarray(checks.numbers("log_transition", log_transition))
    checks.expect_shape("log_transition", matrix, (len(np.atleast_1d(matrix)),) * 2, "[K, K].")
    present = matrix != -np.inf
    if len(matrix) < FEWEST_STATES or not 0 < EDGE_COST * np.count_nonzero(present) <= matrix.size:
        return Dense(matrix)
    moves = Edges.cheapest(matrix[present], Graph(len(matrix), *np.nonzero(present)))
    dear = isinstance(moves, Sparse) and EDGE_COST * GATHER_COST * len(moves.graph) > matrix.size
    return Dense(matrix) if dear else moves


def edges(
    sources: ArrayLike,
    targets: ArrayLike,
    probs: ArrayLike | None = None,
    *,
    log_weights: ArrayLike | None = None,
    num_states: int | None = None,
) -> Edges:
    """The moves `sources[e]` → `targets[e]`, with no `[K, K]` matrix at any point.

    They have `probs`, or else `log_weights`; by default each state's moves are equally likely.
    """
    given = {"sources": sources, "targets": targets}
    most = 2**31 - 2 if num_states is None else checks.positive_count("num_states", num_states) - 1
    advice = f"a state must be a whole number from 0 to {most}."
    if is_traced(given):
        raise TypeError("sources and targets must be concrete; only the weights may be traced.")
    start, end = (
        checks.whole_numbers(n, checks.numbers(n, x), 0, most, advice) for n, x in given.items()
    )
    if start.ndim != 1 or not start.size:
        raise ValueError(f"sources has shape {start.shape}, but must list one or more moves.")
    checks.expect_shape("targets", end, start.shape, "one for each source.")
    size = num_states or int(max(start.max(), end.max())) + 1
    keys = np.sort(start.astype(np.int64) * size + end)
    if len(twice := keys[1:][keys[1:] == keys[:-1]]):
        raise ValueError("The move {} → {} is listed twice.".format(*divmod(twice[0], size)))
    if probs is not None and log_weights is not None:
        raise ValueError("Give probs or log_weights, but not both.")
    if log_weights is None:
        probs = 1 / np.bincount(start)[start] if probs is None else probs
        name, weights = "probs", parameters.log(parameters.probabilities("probs", probs))
    else:
        name, weights = "log_weights", checks.numbers("log_weights", log_weights)
    checks.expect_shape(name, weights, start.shape, "one for each move.")
    return Edges.cheapest(weights, Graph(size, start, end))


def sticky(num_states: int, stay: ArrayLike = 0.9) -> Dense:
    """Stay with probability `stay`, one or `[K]`; or else move to any other state alike."""
    size = checks.positive_count("num_states", num_states)
    stays = _stays(stay, size)[:, None] if size > 1 else np.ones((1, 1))
    moves = parameters.namespace(stays).where(
        np.eye(size, dtype=bool), stays, (1 - stays) / max(size - 1, 1)
    )
    return Dense(parameters.log(moves))


def left_to_right(num_states: int, stay: ArrayLike = 0.5, *, reach: int = 1) -> Edges:
    """Stay with probability `stay`; or else go 1 to `reach` states on, alike. The last stays."""
    return _onward(num_states, stay, reach, wrap=False)


def cyclic(num_states: int, stay: ArrayLike = 0.5, *, reach: int = 1) -> Edges:
    """As `left_to_right`, but the first state follows the last."""
    return _onward(num_states, stay, reach, wrap=True)


def local(num_states: int, reach: int, *, wrap: bool = False) -> Edges:
    """Move at most `reach` states either way, with a probability that falls off as a triangle."""
    size, reach = checks.positive_count("num_states", num_states), operator.index(reach)
    if reach < 0 or (wrap and 2 * reach >= size):
        raise ValueError(
            f"reach is {reach}, but must be 0 or more, and under half a ring's states."
        )
    most = min(reach, size - 1)
    sources, targets, steps = _band(size, np.arange(-most, most + 1), wrap)
    heights = reach + 1 - abs(steps)
    return edges(
        sources, targets, heights / np.bincount(sources, heights)[sources], num_states=size
    )


def _stays(stay: ArrayLike, size: int) -> Any:
    stays = parameters.probabilities("stay", stay)
    stays = parameters.require("stay", stays, stays <= 1, "a probability cannot be over 1.")
    if stays.ndim:
        checks.expect_shape("stay", stays, (size,), "or else it must be one number.")
    return stays + np.zeros(size)


def _band(size: int, steps: np.ndarray, wrap: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sources, targets and steps of the moves that stay among the states."""
    sources, steps = np.arange(size).repeat(len(steps)), np.tile(steps, size)
    inside = wrap | ((sources + steps >= 0) & (sources + steps < size))
    return sources[inside], (sources + steps)[inside] % size, steps[inside]


def _onward(num_states: int, stay: ArrayLike, reach: int, wrap: bool) -> Edges:
    size = checks.positive_count("num_states", num_states)
    most = min(checks.positive_count("reach", reach), size - 1)
    sources, targets, steps = _band(size, np.arange(most + 1), wrap)
    ways, stays = np.bincount(sources)[sources] - 1, _stays(stay, size)[sources]
    xp = parameters.namespace(stays)
    probs = xp.where(steps == 0, xp.where(ways == 0, 1, stays), (1 - stays) / np.maximum(ways, 1))
    return edges(sources, targets, probs, num_states=size)
