"""Pad sequences into a few batches of round sizes, so that new lengths seldom compile anew.

All padding and slicing is in NumPy: slicing a JAX array compiles once for each length.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxhmm.core.problem import is_traced
from jaxhmm.core.results import PER_STEP_FIELDS


def _round_up(size: int, coarse_below: int) -> int:
    """To a power of two or, where that would waste much, to a quarter step between two."""
    bits = max(size - 1, 0).bit_length()
    step = 1 << (bits if size <= coarse_below else bits - 3)
    return -(-size // step) * step


def padded_length(length: int) -> int:
    return _round_up(max(length, 16), 256)


def buckets(lengths: np.ndarray) -> list[np.ndarray]:
    """Group sequences within a factor of two in length; the last few join the group before."""
    groups, remaining = [], np.argsort(-lengths, kind="stable")
    affordable = max(int(lengths.sum()) // 8, 1 << 12)
    while len(remaining):
        longest = padded_length(int(lengths[remaining[0]]))
        count = int((2 * np.maximum(lengths[remaining], 16) > longest).sum())
        if (len(remaining) - count) * longest <= affordable:
            count = len(remaining)
        groups.append(remaining[:count])
        remaining = remaining[count:]
    return groups


def pad(sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A padded batch and its lengths. It may end with some empty sequences."""
    lengths = np.zeros(_round_up(len(sequences), 16), np.int32)
    lengths[: len(sequences)] = [len(sequence) for sequence in sequences]
    shape = len(lengths), padded_length(int(lengths.max())), *sequences[0].shape[1:]
    batch = np.zeros(shape, sequences[0].dtype)
    for row, sequence in zip(batch, sequences, strict=False):
        row[: len(sequence)] = sequence
    return batch, lengths


def unpad(results: list[Any], groups: list[np.ndarray], lengths: np.ndarray) -> Any:
    """Join each group's result into one, in the sequences' own order."""
    xp = jnp if is_traced(results) else np
    order = np.argsort(np.concatenate(groups))

    def join(field: str, *parts: Any) -> Any:
        parts = tuple(xp.asarray(x)[: len(rows)] for x, rows in zip(parts, groups, strict=True))
        if field not in PER_STEP_FIELDS:
            return xp.concatenate(parts)[order]
        rows = [row for part in parts for row in part]
        return [rows[place][:length] for place, length in zip(order, lengths, strict=True)]

    return type(results[0])(*map(join, results[0]._fields, *results))
