"""The linear predictor that every regression has, and how fitting keeps it well conditioned."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.semirings import with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions import lanes
from jaxhmm.emissions.base import Driven, Emission, Role
from jaxhmm.emissions.least_squares import has_data


class Regression(Emission):
    """Each state predicts levels + gains · (inputs - origin).

    Fitting moves each origin to the middle of its state's inputs. Inputs far from zero, such as
    years, would otherwise be all but collinear with the intercept.
    """

    levels: Array  # [K, *event_shape]
    gains: Array  # [K, *event_shape, P]
    origin: Array  # [K, P]
    spread: Array  # [K, P]: the inputs' rough scale, to size an optimiser's steps by

    @abstractmethod
    def __init__(self) -> None: ...

    def _store(self, levels: Any, gains: Any) -> None:
        origin = np.zeros((len(levels), gains.shape[-1]))
        self._assign(
            levels=parameters.leaf("intercepts", levels),
            gains=parameters.leaf("coefficients", gains),
            origin=parameters.leaf("origin", origin),
            spread=parameters.leaf("spread", origin + 1),
        )

    @property
    def intercepts(self) -> Array:
        return self._moved_to(jnp.zeros_like(self.origin)).levels

    @property
    def coefficients(self) -> Array:
        return self.gains

    @property
    def num_states(self) -> int:
        return len(self.levels)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.levels.shape[1:]

    @property
    def num_inputs(self) -> int:
        return self.origin.shape[-1]

    @property
    def sort_key(self) -> np.ndarray:
        return np.asarray(self.levels)

    @property
    def _table(self) -> Array:
        """`[K, D, 1 + P]`: each column's level, and then its gains."""
        table = jnp.concatenate([self.levels[..., None], self.gains], -1)
        return table.reshape(self.num_states, -1, table.shape[-1])

    def _predicted(self, x: Driven) -> tuple[Array, Array, Array]:
        """Responses `[D, ...]`, their means `[K, D, ...]`, and features `[K, 1 + P, ...]`."""
        response = lanes.as_columns(x.response, self.event_shape)
        inputs = jnp.where(
            lanes.any_column(~jnp.isnan(response))[None], lanes.to_lanes(x.inputs), 0
        )
        inputs = jnp.where(jnp.isinf(inputs), jnp.nan, inputs)
        origin, table = with_lanes(self.origin, inputs.ndim + 1), self._table
        centred = [inputs[None, group] - origin[:, group] for group in lanes.groups(len(inputs))]
        means = with_lanes(table[..., 0], origin.ndim) + lanes.apply(table[..., 1:], centred)
        return response, means, jnp.concatenate([jnp.ones_like(centred[0][:, :1]), *centred], 1)

    def _drawn_means(self, states: Array, inputs: Array) -> Array:
        """`[..., D]`."""
        table, centred = self._table[states], inputs - self.origin[states]
        return table[..., 0] + (table[..., 1:] * centred[..., None, :]).sum(-1)

    def _moved_to(self, origin: Array, free: "Regression | None" = None) -> Self:
        """The same predictions, about another origin. A frozen intercept needs an origin of 0."""
        if free is not None:
            origin = jnp.where(free.levels.reshape(len(origin), -1).all(1)[:, None], origin, 0)
        shift = (self._table[..., 1:] * (origin - self.origin)[:, None]).sum(-1)
        return self._with(levels=self.levels + shift.reshape(self.levels.shape), origin=origin)

    def _refitted(self, table: Array, gram: Array, free: "Regression") -> Self:
        counts = gram[:, 0, :1]
        shift = jnp.where(has_data(counts), gram[:, 0, 1:] / jnp.where(counts > 0, counts, 1), 0)
        levels, gains = table[..., 0].reshape(self.levels.shape), table[..., 1:]
        fitted = self._with(levels=levels, gains=gains.reshape(self.gains.shape))
        return fitted._moved_to(self.origin + shift, free)

    def centred(self, x: Driven, free: Self) -> Self:
        mean, spread = (
            jnp.broadcast_to(y, self.origin.shape) for y in (x.inputs.mean(0), x.inputs.std(0))
        )
        origin = jnp.where(self.origin == 0, mean, self.origin)
        return self._moved_to(origin, free)._with(spread=jnp.where(spread > 0, spread, self.spread))

    def _roles(self, unit: Callable[[], Array]) -> list[Role]:
        """`unit` `[K, D]` is that of the predictions."""

        def per_input() -> Array:
            return (unit()[..., None] / self.spread[:, None]).reshape(self.gains.shape)

        return [
            Role("intercepts", unit=lambda: unit().reshape(self.levels.shape)),
            Role("coefficients", unit=per_input),
            Role("origin", "auxiliary"),
            Role("spread", "auxiliary"),
        ]
