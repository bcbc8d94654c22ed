"""Tell one sequence from several, and check their shapes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.data.values import as_array, is_missing


class Reader(Protocol):
    """What reading data needs of an emission."""

    @property
    def event_shape(self) -> tuple[int, ...]: ...

    @property
    def reads_text(self) -> bool: ...

    def encode(self, data: Any) -> Any: ...


class Sequences(NamedTuple):
    """One argument, or one item of a list of sequences."""

    name: str  # as an error should call it
    given: Any  # a string, or an array-like `[..., T, *event]`
    values: Any  # encoded, in NumPy; a JAX array stays as it is, on its devices
    lengths: Any  # [...]


def read(data: Any, lengths: Any, reader: Reader) -> Sequences | list[Sequences]:
    """Read an array or one sequence; or else a list of sequences, as a list."""
    if isinstance(data, Mapping | set | frozenset):
        raise TypeError(f"data is a {type(data).__name__}; give a list, a string or an array.")
    if isinstance(data, Iterable) and not (_is_text(data) or hasattr(data, "__array__")):
        data = list(data)
    if not _holds_sequences(data, reader):
        return _read_array("data", data, lengths, reader)
    if lengths is not None:
        raise ValueError("lengths goes with a padded array; a list of sequences needs none.")
    if is_traced(data):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    return [_read_item(f"data[{i}]", item, reader) for i, item in enumerate(data)]


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes | bytearray)


def _holds_sequences(data: Any, reader: Reader) -> bool:
    def is_sequence(item: Any) -> bool:
        if _is_text(item):
            return reader.reads_text and len(item) != 1
        if isinstance(item, Sequence):
            return not item or any(np.ndim(step) >= len(reader.event_shape) for step in item)
        return getattr(item, "ndim", 0) > len(reader.event_shape)

    if not isinstance(data, list):
        kind = getattr(getattr(data, "dtype", None), "kind", "")
        if getattr(data, "ndim", 0) != 1 or kind not in ("O", "U", "S", "T"):
            return False
    scalars = set(map(type, data)) <= {int, float, bool, type(None)}
    return not scalars and any(map(is_sequence, data))


def _read_item(name: str, item: Any, reader: Reader) -> Sequences:
    item = np.asarray(item) if isinstance(item, jax.Array) else item
    sequence = _read_array(name, item, None, reader)
    if sequence.lengths.ndim:
        raise ValueError(f"{name} has shape {sequence.values.shape}, but must be one sequence.")
    return sequence


def _read_array(name: str, data: Any, lengths: Any, reader: Reader) -> Sequences:
    event, is_table = reader.event_shape, hasattr(data, "columns")
    if _is_text(data):
        data = data if isinstance(data, str) else data.decode("ascii", "replace")
        data = data if reader.reads_text else as_array([data])
    elif isinstance(data, jax.Array) or is_traced(data):
        data = checks.numbers(name, data)
    else:
        if event and (
            isinstance(data, Sequence) or (getattr(data, "ndim", 0) == 1 and data.dtype == object)
        ):
            data = [np.full(event, np.nan) if is_missing(step) else step for step in data]
        try:
            data = as_array(data)
        except ValueError as error:
            raise ValueError(f"{name} has rows of different lengths: {error}") from None
        data = data.reshape(0, *event) if data.shape == (0,) else data

    values = data if isinstance(data, jax.Array) else reader.encode(data)
    shape, time = values.shape, values.ndim - len(event) - 1
    if time < 0 or shape[time + 1 :] != event:
        wanted = ", ".join(map(str, ("...", "T", *event)))
        raise ValueError(f"{name} has shape {shape}, but this emission needs shape [{wanted}].")
    if time and (is_table or (not event and shape[-1] == 1 and lengths is None)):
        raise ValueError(
            f"{name} has shape {shape}, but this emission takes one value a step. Pass one "
            "column, as x[:, 0] or frame[name]; for a batch, pass an array and its `lengths`."
        )
    return Sequences(
        name, data, values, checks.sequence_lengths(lengths, shape[:time], shape[time])
    )
