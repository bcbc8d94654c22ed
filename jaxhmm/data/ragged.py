"""Pad sequences into a few batches of round sizes, so that new lengths seldom compile anew."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm.core.problem import is_traced
from jaxhmm.core.results import own_steps
from jaxhmm.core.rounding import padded_length, round_up


def buckets(lengths: np.ndarray, spare: int = 0) -> list[np.ndarray]:
    """Group sequences within a factor of two in length; the last few join the group before.

    `spare` steps of padding are known to cost less than another group would.
    """
    groups, remaining = [], np.argsort(-lengths, kind="stable")
    affordable = max(int(lengths.sum()) // 8, 1 << 12, spare)
    while len(remaining):
        longest = padded_length(int(lengths[remaining[0]]))
        count = int((2 * np.maximum(lengths[remaining], 16) > longest).sum())
        if (len(remaining) - count) * longest <= affordable:
            count = len(remaining)
        groups.append(remaining[:count])
        remaining = remaining[count:]
    return groups


def round_shape(lengths: np.ndarray) -> tuple[int, int]:
    """The sequences and steps of a batch that holds these. It may end with some empty ones."""
    return round_up(len(lengths), 16), padded_length(int(lengths.max()))


def pad_lengths(lengths: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    padded = np.zeros(shape[0], np.int32)
    padded[: len(lengths)] = lengths
    return padded


def pad(sequences: Sequence[Any], shape: tuple[int, int]) -> Any:
    """One batch, from sequences that are each an array or a pytree of arrays."""

    def pad_arrays(*arrays: np.ndarray) -> np.ndarray:
        if shape == (1, len(arrays[0])):
            return arrays[0][None]
        batch = np.zeros((*shape, *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array in zip(batch, arrays, strict=False):
            row[: len(array)] = array
        return batch

    if sequences[0] is None:
        return None
    alone = isinstance(sequences[0], np.ndarray)  # walking thousands of trees takes a while
    return pad_arrays(*sequences) if alone else jax.tree.map(pad_arrays, *sequences)


def unpad(results: list[Any], groups: list[np.ndarray], lengths: np.ndarray) -> Any:
    """Join each group's result into one, in the sequences' own order."""
    xp = jnp if is_traced(results) else np
    order = np.argsort(np.concatenate(groups))

    def join(field: str, *parts: Any) -> Any:
        parts = tuple(xp.asarray(x)[: len(rows)] for x, rows in zip(parts, groups, strict=True))
        if own_steps(field, 0) is None:
            return xp.concatenate(parts)[order]
        rows = [row for part in parts for row in part]
        return [rows[place][own_steps(field, n)] for place, n in zip(order, lengths, strict=True)]

    return type(results[0])(*map(join, results[0]._fields, *results))
