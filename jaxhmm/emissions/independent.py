"""Columns of mixed families."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.emissions import lanes
from jaxhmm.emissions.base import Emission, Observed, Role, template, within
from jaxhmm.emissions.composite import Composite
from jaxhmm.emissions.tails import Tails
from jaxhmm.module import static


@final
class Independent(Composite):
    """Each part emits its own columns, independently given the state.

    Args:
        parts: a list of emissions, which take an array's columns in turn; or a dict, whose keys
            also name the columns to take from a DataFrame. A tuple of names goes with a vector.

    `emission[key]` is the part with that name or index.
    """

    parts: tuple[Emission, ...]
    names: tuple[Hashable, ...] | None = static()

    reads_text = False

    def __init__(self, parts: Iterable[Emission] | Mapping[Hashable, Emission]) -> None:
        names = tuple(parts) if isinstance(parts, Mapping) else None
        emissions = self._checked("parts", parts.values() if isinstance(parts, Mapping) else parts)
        for name, part in zip(names or (), emissions, strict=False):
            if part.event_shape != ((len(name),) if isinstance(name, tuple) else ()):
                raise ValueError(
                    f"The part for {name!r} emits shape {part.event_shape}; name a vector's "
                    "columns with a tuple, and a number's with one label."
                )
        self._assign(parts=emissions, names=names)

    def __getitem__(self, key: Any) -> Emission:
        return dict(zip(self._keys, self.parts, strict=True))[key]

    def _arguments(self) -> dict[str, Any]:
        return {
            "parts": dict(zip(self.names, self.parts, strict=True)) if self.names else self.parts
        }

    @property
    def _keys(self) -> Sequence[Hashable]:
        return self.names or range(len(self.parts))

    @property
    def _parts(self) -> tuple[Emission, ...]:
        return self.parts

    def _with_parts(self, parts: Iterable[Emission]) -> Self:
        return self._with(parts=tuple(parts))

    def _each(self, x: Any) -> Sequence:
        return x

    def _with_own(self, x: tuple) -> Iterable[tuple[Emission, Any]]:
        return zip(self.parts, x, strict=True)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (sum(math.prod(part.event_shape) for part in self.parts),)

    @property
    def column_names(self) -> tuple | None:
        return self.names and _flattened(self.names)

    @property
    def requirement(self) -> str:
        return " ".join(f"For part {key!r}, {self[key].requirement}" for key in self._keys)

    def encode(self, data: Any) -> tuple:
        encoded, start = [], 0
        for part in self.parts:
            width = math.prod(part.event_shape)
            columns = data[..., start : start + width]
            encoded.append(part.encode(columns.reshape(data.shape[:-1] + part.event_shape)))
            start += width
        return tuple(encoded)

    def invalid(self, x: Any) -> np.ndarray:
        return self._side_by_side(np, [part.invalid(own) for part, own in self._with_own(x)])

    def _side_by_side(self, xp: Any, arrays: list) -> Any:
        each = zip(self.parts, arrays, strict=True)
        return xp.concatenate([x if part.event_shape else x[..., None] for part, x in each], -1)

    def conditioned(self, x: Any, inputs: Any) -> tuple:
        return tuple(part.conditioned(own, inputs) for part, own in self._with_own(x))

    def log_density(self, x: Any) -> Array:
        densities = [lanes.to_lanes(part.log_density(own)) for part, own in self._with_own(x)]
        return lanes.from_lanes(reduce(jnp.add, densities))

    def log_tails(self, x: Any) -> Tails:
        return Tails(*self._by_column("log_tails", 3, x))

    def moments(self, x: Any) -> tuple[Array, Array]:
        means, variances = self._by_column("moments", 2, x)
        return means, variances

    def _by_column(self, method: str, count: int, x: Any) -> Array:
        """`[count, K, D, ...]`; NaN for a column, such as one of symbols, that lacks the method."""

        def of_part(part: Emission, own: Any) -> Array:
            shape = self.num_states, math.prod(part.event_shape), *part.is_missing(own).shape
            try:
                return jnp.stack([jnp.broadcast_to(y, shape) for y in getattr(part, method)(own)])
            except NotImplementedError:
                return jnp.full((count, *shape), jnp.nan)

        return jnp.concatenate([of_part(*pair) for pair in self._with_own(x)], 2)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        each = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        draws = [part.sample(k, states, *inputs[: part.num_inputs]) for part, k in each]
        return self._side_by_side(jnp, [x.astype(float) for x in draws])

    def statistics(self, x: Any, weights: Array) -> list:
        return [part.statistics(own, weights) for part, own in self._with_own(x)]

    def slopes(self, x: Any, weights: Array) -> list[Array]:
        return [slope for part, own in self._with_own(x) for slope in part.slopes(own, weights)]

    def roles(self) -> list[Role]:
        labels = ("+".join(map(str, _flattened([key]))) for key in self._keys)
        each = zip(labels, self.parts, strict=True)
        return [role for label, part in each for role in within(label, part.roles())]

    @classmethod
    def for_data(cls, observed: Observed, num_states: int, parts: Any = None) -> Self:
        """`parts` is a list with a family for each column, or a dict from names to families."""
        if not parts:
            raise ValueError("Name the columns' families: Independent.family([Gaussian, Poisson]).")
        named = isinstance(parts, Mapping)
        families = dict(parts) if named else dict(enumerate(parts))
        wanted = _flattened(families)
        columns = list(observed.columns if named and observed.columns else wanted)
        if absent := [name for name in wanted if name not in columns]:
            raise ValueError(f"The data has no column {absent[0]!r}; it has {columns}.")
        if np.shape(observed.values)[1:] != (len(columns),):
            raise ValueError(
                f"Each step has shape {np.shape(observed.values)[1:]}, but the parts take "
                f"{len(columns)} columns."
            )

        def build(key: Hashable) -> Emission:
            place = (
                [columns.index(x) for x in key] if isinstance(key, tuple) else columns.index(key)
            )
            own = observed._replace(values=observed.values[:, place], columns=None)
            return template(families[key], own, num_states)

        built = {key: build(key) for key in families}
        return cls(built if named else built.values())


def _flattened(names: Iterable[Hashable]) -> tuple:
    return tuple(x for name in names for x in (name if isinstance(name, tuple) else (name,)))
