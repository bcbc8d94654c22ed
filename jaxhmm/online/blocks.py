"""Read a block of a stream, and cut it into pieces of a few sizes, so that few programs compile."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm import runner
from jaxhmm.core.problem import is_traced
from jaxhmm.data import ragged, sequences
from jaxhmm.view import View

LONGEST_PIECE = 1 << 14  # steps
LARGEST_PIECE = 1 << 20  # numbers in one table
SMALL_PIECE = 1 << 10  # numbers: padding it costs less than a second call
BRIEF_WAIT = 1e-4  # seconds to poll for a result: sleeping would add a third to a small update


class Block(NamedTuple):
    """The next steps of each stream."""

    observed: tuple[Any, Any]  # encoded values, and inputs or None; arrays are [..., T, ...]
    lengths: Any  # [...]
    steps: int  # T
    listed: bool = False  # whether it came as a list of sequences


def read(view: View, batch: tuple[int, ...], data: Any, lengths: Any, inputs: Any) -> Block:
    """Faults are sought before any arithmetic: one in a lag would only show in the next block."""
    if isinstance(data, jax.Array) and not is_traced(data):
        data = np.asarray(data)  # slicing a JAX array compiles once for each length
    if batch and lengths is None and getattr(data, "shape", None) == (*batch, 1):
        lengths = np.ones(batch, np.int32)  # one step of each stream, and not a column
    given = sequences.read(data, lengths, view, inputs)
    found = (len(given),) if isinstance(given, list) else given.lengths.shape
    if found != batch:
        raise ValueError(
            f"data holds {_described(found)}, but this object follows {_described(batch)}. A block "
            "is laid out as a sequence is; only OnlineFilter(model, batch_shape=) takes several."
        )
    if isinstance(given, list):
        runner.check_observations(view, given)
        lengths = np.array([item.steps for item in given], np.int32)
        shape = len(given), int(lengths.max())
        observed = ragged.pad([(item.values, item.inputs) for item in given], shape)
        return Block(observed, lengths, shape[1], listed=True)
    values = given.values
    if isinstance(values, jax.Array):
        values = view.encode(values)
    elif not isinstance(given.lengths, jax.Array):
        runner.check_observations(view, [given])
    return Block((values, given.inputs), given.lengths, given.steps)


def _described(batch: tuple[int, ...]) -> str:
    return f"a batch of streams of shape {batch}" if batch else "one stream"


def spans(steps: int, width: int) -> Iterator[tuple[int, int, int]]:
    """`(start, stop, size)` of pieces that cover `steps` rows of `width` numbers; at least one.

    Each size is a power of four. At least half of it is used, unless it is small.
    """

    def is_too_long(size: int, left: int) -> bool:
        most_padding = 4 if size * width <= SMALL_PIECE else 2
        return size >= most_padding * left or size * width > LARGEST_PIECE

    start, size = 0, LONGEST_PIECE
    while True:
        while size > 1 and is_too_long(size, steps - start):
            size //= 4
        yield start, min(start + size, steps), size
        start += size
        if start >= steps:
            return


def padded(rows: Any, start: int, size: int, axis: int = 0) -> Any:
    """`size` rows from `start` on, filled up with zeros."""
    if not start and rows.shape[axis] == size:
        return rows
    xp = rows.__array_namespace__()
    rows = rows[(slice(None),) * axis + (slice(start, start + size),)]
    filler = *rows.shape[:axis], size - rows.shape[axis], *rows.shape[axis + 1 :]
    return xp.concatenate([rows, xp.zeros(filler, rows.dtype)], axis)


def pieces(block: Block, width: int, *, whole: bool = False) -> Iterator[Block]:
    """The block as smaller ones, whose arrays are padded past their `steps`."""
    observed, lengths, steps, _ = block
    for start, stop, size in [(0, steps, max(steps, 1))] if whole else spans(steps, width):
        if size == steps:
            yield block
        else:
            cut = partial(padded, start=start, size=size, axis=lengths.ndim)
            own = lengths if whole else lengths.clip(start, stop) - np.int32(start)
            yield Block(jax.tree.map(cut, observed), own, stop - start)


def fetched(result: Any) -> np.ndarray:
    """A concrete result in NumPy, unless it shows a fault."""
    deadline = time.perf_counter() + BRIEF_WAIT
    while not result.is_ready() and time.perf_counter() < deadline:
        pass
    values = np.asarray(result)
    if np.isnan(values).any():
        raise ValueError(
            "The model holds NaN or infinite parameters or gives this block an infinite density, "
            "or an earlier block had a fault that went unchecked under a JAX transformation."
        )
    return values
