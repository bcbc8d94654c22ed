"""Tell one sequence from several, and check their shapes."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.rounding import SMALL_ARRAY, fetched_if_small
from jaxhmm.data.values import as_array, as_floats, is_missing

LIST_WITH_LENGTHS = "lengths goes with a padded array; a list of sequences needs none."


class Reader(Protocol):
    """What reading data needs of an emission."""

    @property
    def event_shape(self) -> tuple[int, ...]: ...

    @property
    def reads_text(self) -> bool: ...

    @property
    def column_names(self) -> tuple | None: ...

    @property
    def num_inputs(self) -> int: ...

    def encode(self, data: Any) -> Any: ...


class Sequences(NamedTuple):
    """One argument, or one item of a list of sequences."""

    name: str  # as an error should call it
    given: Any  # a string, or an array-like `[..., T, *event]`
    values: Any  # encoded, in NumPy; a JAX array stays as it is, on its devices
    lengths: Any  # [...]
    steps: int  # T
    inputs: Any = None  # [..., T, P]
    given_inputs: Any = None


def gathered(data: Any) -> Any:
    """Text, an array-like, or else a list."""
    if isinstance(data, Mapping | set | frozenset):
        raise TypeError(f"data is a {type(data).__name__}; give a list, a string or an array.")
    if isinstance(data, Iterable) and not (is_text(data) or hasattr(data, "__array__")):
        return list(data)
    return data


def read(
    data: Any, lengths: Any, reader: Reader, inputs: Any = None
) -> Sequences | list[Sequences]:
    """Read an array or one sequence; or else a list of sequences, as a list."""
    data, width = gathered(data), reader.num_inputs
    expect_inputs(inputs, width)
    if not holds_sequences(data, len(reader.event_shape), reader.reads_text):
        data = checks.numbers("data", data) if is_traced(data) else data
        return _with_inputs(_read_array("data", data, lengths, reader), "inputs", inputs, width)
    if lengths is not None:
        raise ValueError(LIST_WITH_LENGTHS)
    if is_traced(data):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    items = _read_alike(data, reader) or [
        _read_item(f"data[{i}]", item, reader) for i, item in enumerate(data)
    ]
    if not width:
        return items
    each = zip(items, one_for_each("inputs", inputs, len(items)), strict=True)
    return [_with_inputs(item, f"inputs[{i}]", own, width) for i, (item, own) in enumerate(each)]


def one_for_each(name: str, values: Any, count: int) -> list:
    """An argument that goes with a list of sequences."""
    values = list(values)
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} items, but data has {count} sequences.")
    return values


def expect_inputs(inputs: Any, width: int) -> None:
    if inputs is None and width:
        raise ValueError(f"This emission needs `inputs=`, with {width} for each step.")
    if inputs is not None and not width:
        raise ValueError("inputs is given, but this emission takes none.")


def read_inputs(name: str, inputs: Any, lengths: Any, steps: int, width: int) -> Any:
    """As `[..., T, P]`; a single input may come without its axis."""
    given = checks.numbers(name, inputs) if is_traced(inputs) else as_array(inputs)
    values = given.astype(checks.default_float()) if is_traced(given) else as_floats(given)
    shape = *lengths.shape, steps, width
    if not (width == 1 and values.shape == shape[:-1]):
        checks.expect_shape(name, values, shape, f"the emission takes {width} at each step.")
    if not is_traced((values, lengths)):
        wrong = ~np.isfinite(values).reshape(shape) & checks.within(lengths, steps)[..., None]
        advice = "an input must be a finite number, and cannot be missing."
        checks.reject(name, given, wrong.reshape(given.shape), advice)
    return values.reshape(shape)


def _with_inputs(data: Sequences, name: str, inputs: Any, width: int) -> Sequences:
    if not width:
        return data
    given = inputs if is_traced(inputs) else as_array(inputs)
    values = read_inputs(name, given, data.lengths, data.steps, width)
    return data._replace(inputs=values, given_inputs=given)


def is_text(value: Any) -> bool:
    return isinstance(value, str | bytes | bytearray)


def as_text(value: Any, name: str = "") -> Any:
    """Bytes as a string, and anything else as it is."""
    if not isinstance(value, bytes | bytearray):
        return value
    try:
        return value.decode("ascii")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name or reprlib.repr(value)}[{error.start}] is the byte {value[error.start]:#x}, "
            "which is not ASCII; decode the bytes to a string first."
        ) from None


def holds_sequences(data: Any, event_axes: int, reads_text: bool) -> bool:
    def is_sequence(item: Any) -> bool:
        if is_text(item):
            return reads_text and len(item) != 1
        if isinstance(item, Sequence):
            return not item or any(np.ndim(step) >= event_axes for step in item)
        return getattr(item, "ndim", 0) > event_axes

    if not isinstance(data, list):
        kind = getattr(getattr(data, "dtype", None), "kind", "")
        if getattr(data, "ndim", 0) != 1 or kind not in ("O", "U", "S", "T"):
            return False
    scalars = set(map(type, data)) <= {int, float, bool, type(None), int if reads_text else str}
    return not scalars and any(map(is_sequence, data))


def _read_alike(data: Any, reader: Reader) -> list[Sequences]:
    """Many short strings or arrays of one kind, encoded end to end; or else nothing."""
    kinds, event = set(map(type, data)), reader.event_shape
    if kinds == {np.ndarray}:
        layout, *others = {(x.dtype, x.ndim, x.shape[1:]) for x in data}
        if others or layout[0].kind not in "biuf" or layout[1:] != (len(event) + 1, event):
            return []
    elif kinds != {str} or not reader.reads_text:
        return []
    lengths = np.fromiter(map(len, data), np.int64)
    if lengths.mean() > SMALL_ARRAY:  # joining them would cost more than it saves
        return []
    values = reader.encode("".join(data) if kinds == {str} else np.concatenate(list(data)))
    if not isinstance(values, np.ndarray):
        return []
    each = zip(
        data, lengths.astype(np.int32), lengths.tolist(), lengths.cumsum().tolist(), strict=True
    )
    return [
        Sequences(f"data[{i}]", given, values[end - steps : end], length, steps)
        for i, (given, length, steps, end) in enumerate(each)
    ]


def _read_item(name: str, item: Any, reader: Reader) -> Sequences:
    if is_missing(item):
        raise ValueError(
            f"{name} is {item!r}, but the other items are sequences. An empty one is []."
        )
    item = np.asarray(item) if isinstance(item, jax.Array) else item
    sequence = _read_array(name, item, None, reader)
    if sequence.lengths.ndim:
        raise ValueError(f"{name} has shape {np.shape(sequence.given)}, but must be one sequence.")
    return sequence


def _read_array(name: str, data: Any, lengths: Any, reader: Reader) -> Sequences:
    data = fetched_if_small(data)
    event, is_table = reader.event_shape, hasattr(data, "columns")
    if is_table and reader.column_names:
        if absent := [label for label in reader.column_names if label not in data.columns]:
            raise ValueError(f"{name} has no column {absent[0]!r}; it has {list(data.columns)}.")
        data = data[list(reader.column_names)]
    if is_text(data):
        data = as_text(data, name)
        data = data if reader.reads_text else as_array([data])
    elif isinstance(data, jax.Array):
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

    shape = (len(data),) if isinstance(data, str) else data.shape
    time = len(shape) - len(event) - 1
    if time < 0 or shape[time + 1 :] != event:
        wanted = ", ".join(map(str, ("...", "T", *event)))
        raise ValueError(f"{name} has shape {shape}, but this emission needs shape [{wanted}].")
    if time and (is_table or (not event and shape[-1] == 1 and lengths is None)):
        raise ValueError(
            f"{name} has shape {shape}, but this emission takes one value a step. Pass one "
            "column, as x[:, 0] or frame[name]; for a batch, pass an array and its `lengths`."
        )
    values = data if isinstance(data, jax.Array) else reader.encode(data)
    lengths = checks.sequence_lengths(lengths, shape[:time], shape[time])
    return Sequences(name, data, values, lengths, shape[time])
