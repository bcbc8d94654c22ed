"""Known states that come with training data."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxhmm.core import checks
from jaxhmm.data import sequences
from jaxhmm.data.alphabet import Alphabet, find_symbols
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_array

UNKNOWN = -1


def _arrays(labels: Any, data: Sequences | list[Sequences]) -> list[tuple[str, np.ndarray, Any]]:
    """For each item of the data: its labels' name, the labels, and which are not padding."""
    labels = getattr(labels, "states", labels)
    if isinstance(data, list):
        given = enumerate(sequences.one_for_each("labels", labels, len(data)))
        each = [(f"labels[{i}]", own, data[i]) for i, own in given]
    else:
        each = [("labels", labels, data)]
    arrays = []
    for name, own, item in each:
        array = as_array(list(own) if isinstance(own, str) else own)
        checks.expect_shape(name, array, (*item.lengths.shape, item.steps), "one for each step.")
        arrays.append((name, array, checks.within(item.lengths, item.steps)))
    return arrays


def find_names(labels: Any, data: Sequences | list[Sequences]) -> list[Hashable]:
    """The distinct states among the labels, in order."""
    found = np.concatenate([array[active] for _, array, active in _arrays(labels, data)])
    return find_symbols(found, UNKNOWN, fold_case=False)


def names_for(labels: Any, data: Sequences | list[Sequences], count: int) -> list[Hashable]:
    """Names for `count` states: those among the labels, and numbers for the rest."""
    found, numbers = find_names(labels, data), list(range(count))
    if set(found) <= set(numbers):
        return list(numbers)
    if len(found) > count:
        raise ValueError(f"The labels name {len(found)} states, but num_states is {count}.")
    return (found + [number for number in numbers if number not in found])[:count]


def read(
    labels: Any, data: Sequences | list[Sequences], names: tuple, *, complete: bool = False
) -> list[np.ndarray]:
    """State indices for each item of the data. They read as symbols do, and -1 is unknown."""
    alphabet = Alphabet(names, () if UNKNOWN in names else (UNKNOWN,))
    indices = []
    for name, array, active in _arrays(labels, data):
        codes = alphabet.encode(array).astype(np.int32)
        advice = f"the states are {names}, and None or -1 means unknown."
        checks.reject(name, array, active & (codes == alphabet.unknown_code), advice)
        if complete:
            advice = "every state must be known. For partial labels, use fit(..., labels=)."
            checks.reject(name, array, active & (codes == alphabet.missing_code), advice)
        indices.append(np.where(codes < len(names), codes, UNKNOWN).astype(np.int32))
    return indices
