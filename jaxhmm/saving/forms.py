"""What a key may hold, and the walk that writes or reads a model by a table of kinds.

Writing runs the same checks as reading, so that whatever is saved can be loaded.
"""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.saving import values


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def check_precision(dtype: Any) -> None:
    require(
        jax.dtypes.canonicalize_dtype(dtype) == dtype,
        f"it was saved in {dtype}, which would be rounded; {checks.X64_ADVICE}.",
    )


def on_device(array: np.ndarray) -> jax.Array:
    check_precision(array.dtype)
    return jax.device_put(array)


def assembled(cls: Any, **fields: Any) -> Any:
    """A module with just these fields. Its constructor would round them, or choose a structure."""
    module = object.__new__(cls)
    module._assign(**fields)
    return module


@dataclass(frozen=True)
class Form:
    """Any plain value. Subclasses say more."""

    of: str | Callable | None = field(default=None, kw_only=True)
    """The attribute or function that gives the key's value, if not the attribute of its name."""

    def checked(self, value: Any, walk: "Walk") -> Any:
        return value

    def write(self, value: Any, walk: "Walk") -> Any:
        return values.write(self.checked(value, walk))

    def read(self, data: Any, walk: "Walk") -> Any:
        return self.checked(values.read(data), walk)


@dataclass(frozen=True)
class Choice(Form):
    options: tuple

    def checked(self, value: Any, walk: "Walk") -> Any:
        require(value in self.options, f"it is {reprlib.repr(value)}, not one of {self.options}.")
        return self.options[self.options.index(value)]


@dataclass(frozen=True)
class Flag(Choice):
    options: tuple = (False, True)


@dataclass(frozen=True)
class Whole(Form):
    low: int = 0
    high: int = 2**31 - 1

    def checked(self, value: Any, walk: "Walk") -> int:
        require(
            isinstance(value, int | np.integer) and self.low <= value <= self.high,
            f"it is {reprlib.repr(value)}, but must be a whole number in {self.low}..{self.high}.",
        )
        return int(value)


@dataclass(frozen=True)
class Labels(Form):
    """Distinct, and none None. `size` is a letter, as in a shape."""

    size: str

    def checked(self, value: Any, walk: "Walk") -> tuple:
        require(isinstance(value, tuple), "it must be a list of labels.")
        parameters.distinct("it", value, walk.sizes.setdefault(self.size, len(value)), "needed")
        return value


@dataclass(frozen=True)
class _Array(Form):
    shape: str | None
    """A letter for each axis, which has one size throughout a kind; or None for any shape.

    A small letter is an axis that all of the kind's arrays have, or all lack.
    """

    def _shaped(self, array: Any, walk: "Walk", fits: Callable, dtypes: str) -> np.ndarray:
        require(isinstance(array, np.ndarray), "it must be an array.")
        require(fits(array.dtype), f"it has dtype {array.dtype}, but must hold {dtypes}.")
        require(array.size, "it is empty.")
        if self.shape is not None:
            present = [x for x in self.shape if x.isupper() or array.ndim >= len(self.shape)]
            found = dict.fromkeys(self.shape, 0) | dict(zip(present, array.shape, strict=False))
            wanted = [walk.sizes.get(x, x) for x in self.shape]
            agree = all(walk.sizes.setdefault(x, size) == size for x, size in found.items())
            require(
                agree and array.shape == tuple(found[x] for x in present),
                f"it has shape {array.shape}, but must be "
                f"[{', '.join(str(x) for x in wanted if x)}]."
                + " A stack of models must be saved one by one."
                * (array.ndim > len(self.shape)),
            )
        return array

    def write(self, value: Any, walk: "Walk") -> np.ndarray:
        return self.checked(np.asarray(value), walk)


_RANGES: dict[str, Callable] = {
    "finite": np.isfinite,
    "positive": lambda x: np.isfinite(x) & (x > 0),
    "finite or -inf": lambda x: x < np.inf,
    "a number or infinite": lambda x: x == x,
}


@dataclass(frozen=True)
class Floats(_Array):
    range: Literal["finite", "positive", "finite or -inf", "a number or infinite"] = "finite"

    def checked(self, value: Any, walk: "Walk") -> np.ndarray:
        array = self._shaped(value, walk, (np.float32, np.float64).__contains__, "float32 or 64")
        checks.reject("its entry", array, ~_RANGES[self.range](array), f"it must be {self.range}.")
        return array

    def read(self, data: Any, walk: "Walk") -> jax.Array:
        return on_device(self.checked(data, walk))


@dataclass(frozen=True)
class Logits(Floats):
    """Distributions along the last axis."""

    range: Literal["finite or -inf"] = "finite or -inf"

    def checked(self, value: Any, walk: "Walk") -> np.ndarray:
        array = super().checked(value, walk)
        require(array.ndim and array.max(-1).min() > -np.inf, "a distribution is all zeros.")
        return array


@dataclass(frozen=True)
class Integers(_Array):
    """They are written in the narrowest type that holds them."""

    low: int = 0
    high: int = 2**31 - 1

    def checked(self, value: Any, walk: "Walk") -> np.ndarray:
        array = self._shaped(value, walk, lambda dtype: dtype.kind in "iu", "integers")
        advice = f"it must be from {self.low} to {self.high}."
        checks.reject("its entry", array, (array < self.low) | (array > self.high), advice)
        return array.astype(np.min_scalar_type(array.max()), copy=False)

    def read(self, data: Any, walk: "Walk") -> np.ndarray:
        return self.checked(data, walk)


@dataclass(frozen=True)
class Nested(Form):
    """Something that has a kind of its own."""

    types: Any

    def write(self, value: Any, walk: "Walk") -> dict:
        return walk.write(value, self.types)

    def read(self, data: Any, walk: "Walk") -> Any:
        return walk.read(data, self.types)


@dataclass(frozen=True)
class Each(Form):
    """A list. `size` is a letter, as in a shape."""

    size: str
    form: Form

    def write(self, value: Any, walk: "Walk") -> list:
        return list(self._each(self.form.write, list(value), walk))

    def read(self, data: Any, walk: "Walk") -> tuple:
        return tuple(self._each(self.form.read, data, walk))

    def _each(self, convert: Callable, items: Any, walk: "Walk") -> Iterator:
        require(isinstance(items, list), "it must be a list.")
        wanted = walk.sizes.setdefault(self.size, len(items))
        require(len(items) == wanted, f"it has {len(items)} entries, but needs {wanted}.")
        for index, item in enumerate(items):
            with walk.at(index):
                converted = convert(item, walk)
            yield converted


@dataclass(frozen=True)
class Maybe(Form):
    form: Form

    def write(self, value: Any, walk: "Walk") -> Any:
        return None if value is None else self.form.write(value, walk)

    def read(self, data: Any, walk: "Walk") -> Any:
        return None if data is None else self.form.read(data, walk)


class Kind:
    """One row of the table: a class, and a form for each of its keys.

    Args:
        build: makes the object from its keys, and checks them against each other. By default
            each key is a field.
        on_load: the same, but it takes the walk first, and is not tried when saving.
        when: tells this kind from others that share its class.
    """

    def __init__(
        self,
        cls: type,
        build: Callable | None = None,
        *,
        on_load: Callable | None = None,
        when: Callable[[Any], Any] | None = None,
        **keys: Form,
    ) -> None:
        self.cls, self.build, self.on_load, self.when, self.keys = cls, build, on_load, when, keys

    def fits(self, thing: Any) -> bool:
        if self.when is None:
            return type(thing) is self.cls
        return isinstance(thing, self.cls) and bool(self.when(thing))

    def take(self, thing: Any, key: str) -> Any:
        source = self.keys[key].of or key
        return (attrgetter(source) if isinstance(source, str) else source)(thing)

    def make(self, found: dict[str, Any]) -> Any:
        if self.build:
            return self.build(**found)
        return assembled(self.cls, **{str(self.keys[x].of or x): found[x] for x in found})


@dataclass
class Walk:
    """The state of one save or load."""

    kinds: dict[str, Kind]
    custom: list = field(default_factory=list)  # what the caller gave that is still unused
    max_bytes: int = 0
    derived_bytes: int = 0  # of the tables rebuilt so far, beyond what the file's size bounds
    place: list = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # of the letters in the current kind

    @property
    def where(self) -> str:
        return ", at model." + ".".join(map(str, self.place)) if self.place else ""

    @contextmanager
    def at(self, step: str | int) -> Iterator[None]:
        """An error leaves `place` where it arose."""
        self.place.append(step)
        yield
        self.place.pop()

    def write(self, thing: Any, types: Any) -> dict:
        name = next((name for name, kind in self.kinds.items() if kind.fits(thing)), None)
        if name is None or not isinstance(thing, types):
            raise TypeError(f"it is of type {type(thing).__name__}, which a file cannot hold.")
        kind = self.kinds[name]
        found = {key: kind.take(thing, key) for key in kind.keys}
        written = self._convert(kind, found, lambda form, value: form.write(value, self))
        if not kind.on_load:
            kind.make(found)
        return {"kind": name, **written}

    def read(self, data: Any, types: Any) -> Any:
        name = data.get("kind") if isinstance(data, dict) else None
        if not isinstance(name, str):
            raise ValueError("it must be an object with a kind.")
        require(name in self.kinds, f"the kind {name[:80]!r} is unknown. Try upgrading jaxhmm.")
        kind = self.kinds[name]
        require(issubclass(kind.cls, types), f"the kind {name!r} does not belong here.")
        odd = sorted(data.keys() ^ {"kind", *kind.keys})
        require(not odd, f"for the kind {name!r}, {reprlib.repr(odd)} are missing or unknown keys.")
        found = self._convert(kind, data, lambda form, value: form.read(value, self))
        return kind.on_load(self, **found) if kind.on_load else kind.make(found)

    def _convert(self, kind: Kind, given: dict, convert: Callable) -> dict[str, Any]:
        outer, self.sizes, converted = self.sizes, {}, {}
        for key, form in kind.keys.items():
            with self.at(key):
                converted[key] = convert(form, given[key])
        self.sizes = outer
        return converted
