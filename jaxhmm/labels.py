"""What is known of the states: some of them, those that each step may have, or their order."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.core import checks, rounding
from jaxhmm.core.problem import is_traced
from jaxhmm.data import sequences
from jaxhmm.data.alphabet import Alphabet, find_symbols
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_array

UNKNOWN = -1


class InOrder(NamedTuple):
    """As `labels`: the path passes through these states in turn, and stays a step or more in each.

    `states` is one list for one sequence; or one for each, or an array filled up with -1.
    """

    states: Any


class _Spread(NamedTuple):
    """An `InOrder` laid along the steps, so that it is padded as the data is: each state plus 1."""

    codes: np.ndarray


class _Given(NamedTuple):
    name: str
    array: Any
    item: Sequences


def _given(labels: Any, data: Sequences | list[Sequences]) -> list[_Given]:
    labels = getattr(labels, "states", labels)
    if isinstance(labels, Iterator):
        raise TypeError("labels is an iterator, which can be read only once; give a list.")
    if isinstance(data, list):
        if is_traced(labels):
            raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
        numbered = enumerate(sequences.one_for_each("labels", labels, len(data)))
        each = [(f"labels[{i}]", own, data[i]) for i, own in numbered]
    else:
        each = [("labels", labels, data)]
    return [
        _Given(name, x if is_traced(x) else as_array(list(x) if isinstance(x, str) else x), item)
        for name, x, item in each
    ]


def _is_mask(given: _Given) -> bool:
    return given.array.dtype == bool and given.array.ndim == given.item.lengths.ndim + 2


def _active(given: _Given) -> Any:
    shape = *given.item.lengths.shape, given.item.steps
    checks.expect_shape(given.name, given.array, shape, "one for each step, or a mask of states.")
    return checks.within(given.item.lengths, given.item.steps)


def find_names(labels: Any, data: Sequences | list[Sequences]) -> list[Hashable]:
    """The distinct states among the labels, in order."""
    found = [
        x.array.ravel() if isinstance(labels, InOrder) else x.array[_active(x)]
        for x in _given(labels, data)
        if not _is_mask(x)
    ]
    return find_symbols(np.concatenate(found), UNKNOWN, fold_case=False) if found else []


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
) -> list:
    """For each item of the data: None, state indices, a mask `[..., T, K]`, or an order.

    States read as symbols do, and traced ones are indices.
    """
    if labels is None:
        return [None] * (len(data) if isinstance(data, list) else 1)
    alphabet = Alphabet(names, () if UNKNOWN in names else (UNKNOWN,))

    def indices(given: _Given, counted: Any) -> Any:
        if is_traced(given.array):
            return checks.whole_numbers(given.name, given.array, UNKNOWN, len(names) - 1, "")
        codes = alphabet.encode(given.array).astype(np.int32)
        counted = False if is_traced(counted) else counted
        advice = f"the states are {names}, and None or -1 means unknown."
        checks.reject(given.name, given.array, counted & (codes == alphabet.unknown_code), advice)
        if complete:
            advice = "every state must be known. For partial labels, use fit(..., labels=)."
            checks.reject(given.name, given.array, counted & (codes == len(names)), advice)
        return np.where(codes < len(names), codes, len(names) - 1 - codes)

    def of_item(given: _Given) -> Any:
        batch = given.item.lengths.shape
        if (isinstance(labels, InOrder) or _is_mask(given)) and complete:
            raise ValueError("Every step needs its state. For other labels, use fit(..., labels=).")
        if isinstance(labels, InOrder):
            order = checks.state_order(given.name, indices(given, True), batch, len(names))
            return InOrder(order) if is_traced((order, given.item)) else _spread(order, given.item)
        if _is_mask(given):
            shape = *batch, given.item.steps, len(names)
            checks.expect_shape(given.name, given.array, shape, "the states allowed at each step.")
            return given.array
        return indices(given, _active(given))

    found = list(map(of_item, _given(labels, data)))
    if len({np.ndim(x) for x in found if not isinstance(x, tuple)}) > 1:
        raise ValueError("labels mixes masks with states; give one kind for all sequences.")
    return found


def _spread(order: np.ndarray, item: Sequences) -> _Spread:
    fits = (order >= 0).sum(-1) <= item.lengths  # an empty order is just as impossible
    codes = np.zeros((*fits.shape, item.steps), np.int32)
    codes[..., : order.shape[-1]] = (order[..., : item.steps] + 1) * fits[..., None]
    return _Spread(codes)


def batched(labels: Any) -> Any:
    """What `read` gave, once it is padded. An order is cut to a round length."""
    if not isinstance(labels, _Spread):
        return labels
    codes = np.pad(labels.codes, [(0, 0)] * (labels.codes.ndim - 1) + [(0, 1)])
    longest = int((codes > 0).sum(-1).max(initial=1))
    places = rounding.round_up(max(longest, 4), 256 if codes.size < 1 << 12 else 4)
    return InOrder(codes[..., :places] - 1)


def check_order(labels: Any, expanded: bool) -> None:
    if expanded and isinstance(labels, InOrder):
        raise ValueError("InOrder needs first-order moves, with no inputs, durations or Recent.")


def is_order(labels: Any) -> bool:
    return isinstance(labels, InOrder | _Spread)


def guessed(labels: Any, steps: int) -> np.ndarray:
    """One sequence's states where its labels suggest them, and -1 elsewhere."""
    if isinstance(labels, _Spread):  # each gets an equal share of the steps
        return labels.codes[np.arange(steps) * np.count_nonzero(labels.codes) // steps] - 1
    if labels is None:
        return np.full(steps, UNKNOWN)
    return labels if labels.ndim == 1 else np.where(labels.sum(1) == 1, labels.argmax(1), UNKNOWN)
