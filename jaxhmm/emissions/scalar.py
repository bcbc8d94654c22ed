"""What the families of single numbers share: shapes, missing values and the form of the M-step."""

from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.semirings import with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions import lanes
from jaxhmm.emissions.base import Emission
from jaxhmm.emissions.least_squares import has_data
from jaxhmm.emissions.tails import Tails


class Scalar(Emission):
    """Every parameter is `[K]`; or `[K, D]`, for D columns that are independent given the state.

    A subclass writes its formulas as if for one number and one state; they are broadcast.
    """

    support: ClassVar[str] = "a finite number"

    @abstractmethod
    def _log_pdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _draw(self, key: Array) -> Array:
        """One number for each entry of the parameters."""

    @abstractmethod
    def _terms(self, x: Array) -> tuple[Array, ...]:
        """What the M-step needs the weighted means of."""

    @abstractmethod
    def _fitted(self, free: Self, *means: Array) -> Self: ...

    @abstractmethod
    def _log_tails(self, x: Array) -> Tails:
        """At any finite number, in the support or not."""

    def _moments(self) -> tuple[Array, Array]:
        return super().moments(None)

    def _lighter(self) -> Self | None:
        """The same with lighter tails, for a family in which EM only creeps that way."""
        return None

    def _supports(self, x: Any) -> Any:
        """It must hold for 1, and is asked in NumPy and in JAX."""
        return True

    def _store(self, **leaves: tuple[str, Any]) -> None:
        """Each field's value, with the name of the argument that it came from."""
        (first, values), *others = leaves.values()
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(f"{first} has shape {values.shape}, but must be [K] or [K, D].")
        for name, other in others:
            checks.expect_shape(name, other, values.shape, f"that of {first}.")
        self._assign(**{field: parameters.leaf(*given) for field, given in leaves.items()})

    @property
    def _first(self) -> Array:
        return jax.tree.leaves(self)[0]

    @property
    def num_states(self) -> int:
        return len(self._first)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._first.shape[1:]

    @property
    def sort_key(self) -> np.ndarray:
        return np.asarray(self._first)

    @property
    def requirement(self) -> str:
        return f"a {type(self).__name__} observation is {self.support}, or NaN or None if missing."

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return ~(np.isfinite(x) & self._supports(x) | np.isnan(x))

    def _aligned(self, x: Array) -> tuple[Self, Array, Array]:
        """The parameters and the observations, as `[K, D, ...]`; and which are usable."""
        x = lanes.as_columns(x, self.event_shape)[None]
        aligned = jax.tree.map(lambda leaf: with_lanes(leaf, x.ndim), self)
        return aligned, x, jnp.isfinite(x) & self._supports(x)

    def log_density(self, x: Array) -> Array:
        aligned, x, usable = self._aligned(x)
        terms = aligned._log_pdf(jnp.where(usable, x, 1))
        terms = jnp.where(usable, terms, jnp.where(jnp.isnan(x), 0, jnp.nan))
        return lanes.from_lanes(lanes.sum_columns([terms[:, g] for g in lanes.groups(x.shape[1])]))

    def log_tails(self, x: Array) -> Tails:
        aligned, x, _ = self._aligned(x)
        return aligned._log_tails(x)

    def moments(self, x: Array) -> tuple[Array, Array]:
        return self._aligned(x)[0]._moments()

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        return jax.tree.map(lambda leaf: leaf[states], self)._draw(key)

    def statistics(self, x: Array, weights: Array) -> tuple[Array, ...]:
        aligned, x, usable = self._aligned(x)
        weights = jnp.where(usable, weights.T[:, None], 0)
        x, lighter = jnp.where(usable, x, 1), aligned._lighter()
        terms: tuple = 1, *aligned._terms(x)
        terms += () if lighter is None else (lighter._log_pdf(x) - aligned._log_pdf(x),)
        sums = (lanes.total(jnp.where(weights > 0, weights * term, 0)) for term in terms)
        return tuple(total.reshape(self._first.shape) for total in sums)

    def maximised(self, statistics: tuple[Array, ...], free: Self) -> Self:
        count, *sums = statistics
        known = has_data(count)
        means, lighter = [total / jnp.where(known, count, 1) for total in sums], self._lighter()
        if lighter is None:
            fitted = self._fitted(free, *means)
        else:  # the tails' parameter is the last
            leap = (means.pop() > 8 * jnp.finfo(count.dtype).eps) & jax.tree.leaves(free)[-1]
            fitted = jax.tree.map(partial(jnp.where, leap), lighter, self._fitted(free, *means))
        return jax.tree.map(lambda new, old: jnp.where(known, new, old), fitted, self)
