"""Paths as people read and write them: state names and segments."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_array

Names = tuple[Hashable, ...]


class Segment(NamedTuple):
    """A run of one state over the steps `start` to `end`, counted from 0 with `end` left out."""

    start: int
    end: int
    state: Hashable


def _each_path(convert: Callable[[np.ndarray], list], path: Any, names: Names) -> list:
    path = getattr(path, "states", path)
    path = path if isinstance(path, list | tuple) else np.asarray(path)
    if len(path) and np.ndim(path[0]):
        return [_each_path(convert, row, names) for row in path]
    states = checks.numbers("path", path)
    if (
        states.dtype.kind != "i"
        or not len(states)
        or states.min() < -1
        or states.max() >= len(names)
    ):
        states = checks.path_states(states, np.array(len(states)), len(states), len(names))
    return convert(states)


def to_names(path: Any, names: Names) -> list:
    labels = np.fromiter((*names, None), object)
    return _each_path(lambda states: labels[states].tolist(), path, names)


def to_segments(path: Any, names: Names) -> list:
    def convert(states: np.ndarray) -> list[Segment]:
        edges = np.flatnonzero(np.diff(states, prepend=-1, append=-1))
        runs = zip(
            edges[:-1].tolist(), edges[1:].tolist(), states[edges[:-1]].tolist(), strict=True
        )
        return [Segment(start, end, names[state]) for start, end, state in runs if state >= 0]

    return _each_path(convert, path, names)


def read(path: Any, data: Sequences | list[Sequences], names: Names) -> Any:
    """A path of indices or of names, as indices laid out as the data is."""
    path = getattr(path, "states", path)
    if isinstance(data, list):
        if len(path) != len(data):
            raise ValueError(f"states has {len(path)} paths, but data has {len(data)} sequences.")
        return [read(*pair, names) for pair in zip(path, data, strict=True)]
    if isinstance(path, list | tuple) and any(
        isinstance(name, Real) and name != index for index, name in enumerate(names)
    ):
        raise ValueError(
            f"The states are named {names}, so a list of numbers could be names or indices. Give "
            "indices as an integer array, or names as np.array(names, dtype=object)."
        )
    if not (isinstance(path, jax.Array) or is_traced(path)):
        path = as_array(list(path) if isinstance(path, str) else path)
        if path.dtype == object:
            indices = {None: -1} | {name: index for index, name in enumerate(names)}
            found = np.vectorize(lambda name: indices.get(name, -2), otypes=[int])(path)
            checks.reject("states", path, found == -2, f"the states are {names}.")
            path = found
    return checks.path_states(path, data.lengths, data.steps, len(names))
