"""Text for people: calls and tables, of a bounded size however large their contents."""

import reprlib
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jax
import numpy as np

WIDTH = 100
MOST_ITEMS = 12  # of a tuple, a list or a dict
MOST_NUMBERS = 100  # of an array


@dataclass(frozen=True)
class Call:
    """It prints as `name(argument=value, ...)`."""

    name: str
    arguments: dict[str, Any]

    def __repr__(self) -> str:
        return _bracketed(f"{self.name}(", [(f"{k}=", v) for k, v in self.arguments.items()], ")")


def of_record(record: Any) -> str:
    """The repr of a named tuple."""
    return repr(Call(type(record).__name__, record._asdict()))


def _bracketed(opening: str, items: Iterable[tuple[str, Any]], closing: str) -> str:
    some = list(islice(items, MOST_ITEMS + 1))
    texts = [label + _text(value, len(label)) for label, value in some[:MOST_ITEMS]]
    texts += ["..."] * (len(some) > MOST_ITEMS)
    line = opening + ", ".join(texts) + closing
    if len(line) <= WIDTH - 12 and "\n" not in line:
        return line
    return opening + "\n" + textwrap.indent("".join(f"{x},\n" for x in texts), "    ") + closing


def _text(value: Any, column: int) -> str:
    if isinstance(value, jax.Array | np.ndarray):
        if isinstance(value, jax.core.Tracer) or not getattr(value, "is_fully_addressable", True):
            return f"{value.dtype}{list(value.shape)}"
        if isinstance(value, jax.Array) and (
            value.is_deleted() or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)
        ):
            return repr(value)
        return _array(np.asarray(value), column)
    if isinstance(value, np.generic):
        return repr(value.item())
    if type(value) is dict:
        return _bracketed("{", ((f"{reprlib.repr(k)}: ", v) for k, v in value.items()), "}")
    if type(value) in (tuple, list):
        return _bracketed("[", (("", item) for item in value), "]")
    if isinstance(value, str | bytes):
        return repr(value) if len(value) <= 2 * WIDTH else reprlib.repr(value)
    return getattr(value, "__name__", None) or repr(value)


def _array(values: np.ndarray, column: int) -> str:
    if values.size > MOST_NUMBERS and values.ndim > 3:  # even its corners would be too many
        return f"{values.dtype}{list(values.shape)}"
    return np.array2string(
        values,
        WIDTH - 12,
        separator=", ",
        prefix=" " * column,
        formatter={"float_kind": lambda x: number(float(x))},
        threshold=MOST_NUMBERS,
        edgeitems=3 if values.ndim < 3 else 2,
    )


def number(value: float) -> str:
    """Four digits; more for a large number, or for a probability that would look certain."""
    return f"{value:.{7 if 0.999 < value < 1 or 1e3 <= abs(value) < 1e7 else 4}g}"


def label(name: Any) -> str:
    """A state's or a symbol's name, on one short line."""
    text = str(name)
    text = text if text.isprintable() and text.strip() else repr(text)
    return text if len(text) <= 32 else text[:29] + "..."


def places(count: int, most: int) -> list[int | None]:
    """The indices to show, with None for the gap if there are too many."""
    if count <= most:
        return list(range(count))
    return [*range(most // 2), None, *range(count - most // 2, count)]


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
