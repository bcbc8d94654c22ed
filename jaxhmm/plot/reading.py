"""A user's data as the pictures need it: one column of numbers, and where each step lies."""

import math
import reprlib
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from jaxhmm import emissions
from jaxhmm.data import sequences
from jaxhmm.data.sequences import Sequences
from jaxhmm.emissions import Emission
from jaxhmm.model import HMM, ready
from jaxhmm.plot import style


class Column(NamedTuple):
    place: int
    name: Hashable | None
    values: np.ndarray  # [N], with NaN where missing; a symbol is its place in `symbols`
    symbols: tuple | None
    family: Emission


def check_possible(log_weight: Any) -> None:
    if np.isneginf(log_weight).any():
        raise ValueError("The data is impossible under this model, so it has no states to draw.")


def families(emission: Emission) -> list[Emission]:
    """The emission that says what each column holds."""
    if isinstance(emission, emissions.Independent):
        return [family for part in emission.parts for family in families(part)]
    if isinstance(emission, emissions.Mixture):
        return families(emission.components[0])
    if isinstance(emission, emissions.Recent):
        return families(emission.base)
    return [emission] * math.prod(emission.event_shape)


@dataclass(frozen=True)
class Data:
    """Sequences as a model reads them."""

    given: Any  # to pass on to the model: an iterator has become a list
    found: Sequences | list[Sequences]
    emission: Emission

    @classmethod
    def read(cls, model: HMM, data: Any, lengths: Any) -> "Data":
        emission = ready(model).emission
        data = np.asarray(data) if isinstance(data, jax.Array) else sequences.gathered(data)
        asked = "event_shape", "reads_text", "column_names", "encode"
        reader: Any = SimpleNamespace(**{x: getattr(emission, x) for x in asked})
        reader.num_inputs = 0  # the model's own methods read them
        read = cls(data, sequences.read(data, lengths, reader), emission)
        if not read.lengths.sum():
            raise ValueError("data has no steps, so there is nothing to draw.")
        return read

    @classmethod
    def read_one(cls, model: HMM, data: Any, lengths: Any) -> "Data":
        read = cls.read(model, data, lengths)
        if len(read.lengths) > 1:
            raise ValueError(
                f"data holds {len(read.lengths)} sequences, but this picture shows one; "
                "draw each on axes of its own."
            )
        return read

    @property
    def items(self) -> list[Sequences]:
        return self.found if isinstance(self.found, list) else [self.found]

    @property
    def lengths(self) -> np.ndarray:
        return np.concatenate([np.ravel(item.lengths) for item in self.items])

    @property
    def _first(self) -> Any:
        """The first sequence as it was given, with any names and index."""
        return next(iter(self.given)) if isinstance(self.found, list) else self.given

    def joined(self, result: Any) -> np.ndarray:
        """`[N, ...]`: a result for each step, with the sequences end to end and no padding."""
        each = zip(result if isinstance(result, list) else [result], self.items, strict=True)
        return np.concatenate([_unpadded(np.asarray(x), item) for x, item in each])

    @property
    def names(self) -> list:
        """Those of the columns; numbers if a table's have none, and None for a nameless series."""
        if not self.emission.event_shape:
            return [getattr(self._first, "name", None)]
        numbers = range(math.prod(self.emission.event_shape))
        columns = getattr(self._first, "columns", numbers)
        return list(self.emission.column_names or columns)

    def column(self, wanted: Hashable | None) -> Column:
        """By name or else by place; by default the first."""
        names = self.names
        if wanted is None or wanted in names:
            place = 0 if wanted is None else names.index(wanted)
        elif isinstance(wanted, Integral) and -len(names) <= int(wanted) < len(names):
            place = int(wanted) % len(names)
        else:
            has = reprlib.repr(names) if len(names) > 1 else "only one"
            raise ValueError(f"data has no column {wanted!r}; it has {has}.")
        return self.column_at(place)

    def column_at(self, place: int) -> Column:
        family, name = families(self.emission)[place], self.names[place]
        values = self.joined([_column(item, place) for item in self.items]).astype(float)
        symbols: tuple | None = (0, 1) if isinstance(family, emissions.Bernoulli) else None
        if isinstance(family, emissions.Categorical):
            symbols = family.symbols  # any unseen token's code is past the last, which is UNSEEN
            values = np.where(family.is_missing(values), np.nan, values.clip(0, len(symbols) - 1))
        name = (
            f"column {name}" if isinstance(name, Integral) and self.emission.event_shape else name
        )
        return Column(place, name, values, symbols, family)

    @property
    def index(self) -> Any:
        """The pandas index of a single sequence, or None."""
        index = getattr(self._first, "index", None)
        is_pandas = hasattr(index, "inferred_type") and len(self.lengths) == 1
        return index[: self.lengths[0]] if is_pandas else None  # type: ignore[index]

    def lay_out(self, ax: Axes) -> np.ndarray:
        """Set up the x axis, and give each step's place on it, in rising order."""
        index = self.index
        if index is None:
            ax.set_xlabel("step")
            style.whole_ticks(ax.xaxis)
            return np.arange(self.lengths.sum(), dtype=float)
        places, unit = _places(index)
        style.write(ax.xaxis.label, "" if index.name is None else index.name)
        if not (np.isfinite(places).all() and (np.diff(places) > 0).all()):
            # The order of the rows is the model's time, so it is never sorted away.
            style.name_some_ticks(ax.xaxis, index)
            return np.arange(len(index), dtype=float)
        if unit == "date":
            zone = getattr(index, "tz", None) or dates.UTC
            locator = dates.AutoDateLocator(zone, minticks=4)
            ax.xaxis.axis_date(zone)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
        elif unit:
            style.write(ax.xaxis.label, unit if index.name is None else f"{index.name} ({unit})")
        return places


def _unpadded(values: np.ndarray, item: Sequences) -> np.ndarray:
    if not item.lengths.ndim:
        return values[: int(item.lengths)]
    return values[np.arange(item.steps) < np.asarray(item.lengths)[..., None]]


def _column(item: Sequences, place: int) -> np.ndarray:
    shape = *item.lengths.shape, item.steps
    leaves = (
        x.reshape(*shape, math.prod(x.shape[len(shape) :])) for x in jax.tree.leaves(item.values)
    )
    return [x[..., i] for x in leaves for i in range(x.shape[-1])][place]


def _places(index: Any) -> tuple[np.ndarray, str]:
    """An index as numbers, which are NaN if it has none; and their unit."""
    kind = index.inferred_type
    if kind == "period":
        index, kind = index.to_timestamp(), "datetime64"
    if kind in ("datetime64", "date"):
        index = index.tz_convert(None) if getattr(index, "tz", None) else index
        return dates.date2num(index.to_numpy()), "date"
    if kind == "timedelta64":
        return index.total_seconds().to_numpy(), "seconds"
    if kind in ("integer", "floating"):
        return index.to_numpy(float, na_value=np.nan), ""
    return np.array([np.nan]), ""
