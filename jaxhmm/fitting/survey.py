"""Look at training data before there is an emission to read it."""

from collections.abc import Sized
from typing import Any

import numpy as np

from jaxhmm.core import checks
from jaxhmm.data import sequences
from jaxhmm.data.values import as_array
from jaxhmm.emissions.base import Observed
from jaxhmm.labels import InOrder

_TOKENS_OR_SEQUENCES = (
    "data is a list of strings, which could be one sequence of tokens or several sequences of "
    "characters. Pass [data] for tokens, or [list(text) for text in data] for characters."
)


def survey(data: Any, lengths: Any, inputs: Any, labels: Any = None) -> Observed:
    """All the observations, end to end. `data` has been through `sequences.gathered`."""
    if sequences.is_text(data):
        return Observed(sequences.as_text(data))
    labels = None if isinstance(labels, InOrder) else labels
    several = sequences.holds_sequences(data, 0, reads_text=True)
    if several and all(map(sequences.is_text, data)):
        return _survey_strings(data, labels)
    several = sequences.holds_sequences(data, 0, reads_text=False)
    first = next(iter(data)) if several else data
    columns = tuple(first.columns) if hasattr(first, "columns") else None
    if several:
        parts = [_steps(item[list(columns)] if columns else item, None)[0] for item in data]
        values, axes = _joined(parts), 1
        inputs = None if inputs is None else next(iter(inputs))
    else:
        values, axes = _steps(data, lengths)
    if not len(values):
        raise ValueError("The data holds no observations.")
    shape = np.shape(inputs)
    width = 0 if inputs is None else shape[-1] if len(shape) > axes else 1
    return Observed(values, columns, width)


def _survey_strings(data: Any, labels: Any) -> Observed:
    """Strings are sequences if their labels are; or, without labels, if none of them repeats."""
    texts = list(map(sequences.as_text, data))
    if labels is not None:
        pairs = zip(texts, labels, strict=False)
        as_sequences = all(isinstance(y, Sized) and len(y) == len(x) for x, y in pairs)
    else:
        as_sequences = len(set(texts)) == len(texts)
    if as_sequences:
        return Observed("".join(texts))
    unsettled = labels is None and isinstance(data, list)
    return Observed(np.array(texts, object), doubt=_TOKENS_OR_SEQUENCES * unsettled)


def _steps(data: Any, lengths: Any) -> tuple[np.ndarray, int]:
    """An array's observations `[N, *event]`, and how many of its axes are the batch and time."""
    array = as_array(list(sequences.as_text(data)) if sequences.is_text(data) else data)
    if not array.ndim:
        raise ValueError(f"data holds {data!r}, but must be one sequence or a list of them.")
    if lengths is None:
        axes = max(array.ndim - 1, 1)
        return array.reshape(int(np.prod(array.shape[:axes])), *array.shape[axes:]), axes
    batch = min(np.ndim(lengths), array.ndim - 1)
    steps = array.shape[batch]
    lengths = checks.sequence_lengths(lengths, array.shape[:batch], steps)
    return array[checks.within(lengths, steps)], batch + 1


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    parts = [part for part in parts if len(part)] or parts
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"The sequences' observations differ in shape: {sorted(shapes)}.")
    return np.concatenate(parts)
