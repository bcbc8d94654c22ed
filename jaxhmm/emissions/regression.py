"""Observations that depend on inputs, or on the observations before them."""

import math
import operator
from abc import abstractmethod
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.emissions import covariance as noise
from jaxhmm.emissions import lanes, least_squares, tails
from jaxhmm.emissions.base import Driven, Observed, Role, with_lags
from jaxhmm.emissions.discrete import log_chance
from jaxhmm.emissions.predictor import Regression
from jaxhmm.module import static


def _read(intercepts: ArrayLike, coefficients: ArrayLike, most_axes: int) -> tuple[Any, Any]:
    levels = parameters.read("intercepts", intercepts)
    if not 1 <= levels.ndim <= most_axes or not levels.size:
        shapes = " or ".join(["[K]", "[K, D]"][:most_axes])
        raise ValueError(f"intercepts has shape {levels.shape}, but must be {shapes}.")
    gains = parameters.read("coefficients", coefficients)
    if gains.ndim <= levels.ndim or not gains.size:
        raise ValueError(
            f"coefficients has shape {gains.shape}, but needs an axis of inputs or lags besides "
            f"the intercepts' {levels.shape}."
        )
    return levels, gains


def _no_gains(observed: Observed, levels: np.ndarray) -> np.ndarray:
    if not observed.num_inputs:
        raise ValueError("A regression needs `inputs=`.")
    return np.zeros((*levels.shape, observed.num_inputs))


@final
class LogisticRegression(Regression):
    """Each state emits 1 with log odds `intercepts` `[K]` + `coefficients` `[K, P]` · inputs."""

    requirement = "a LogisticRegression observation is 0 or 1, or NaN or None if missing."
    is_discrete = True

    def __init__(self, intercepts: ArrayLike, coefficients: ArrayLike) -> None:
        levels, gains = _read(intercepts, coefficients, 1)
        checks.expect_shape("coefficients", gains, (len(levels), gains.shape[-1]), "[K, P].")
        self._store(levels, gains)

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return (x != 0) & (x != 1) & ~np.isnan(x)

    def log_density(self, x: Any) -> Array:
        y, logits, _ = self._predicted(x)
        unusable = jnp.where(jnp.isnan(y), 0, jnp.nan)
        densities = jnp.where((y == 0) | (y == 1), log_chance(y == 1, logits[:, 0]), unusable)
        return lanes.from_lanes(densities)

    def log_tails(self, x: Driven) -> tails.Tails:
        y, logits, _ = self._predicted(x)
        return tails.yes_or_no(logits, y[None])

    def moments(self, x: Driven) -> tuple[Array, Array]:
        logits = self._predicted(x)[1]
        return jax.nn.sigmoid(logits), jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        probs = jax.nn.sigmoid(self._drawn_means(states, *inputs)[..., 0])
        return jax.random.bernoulli(key, probs).astype(jnp.int32)

    def statistics(self, x: Driven, weights: Array) -> tuple[Array, Array]:
        # Jaakkola and Jordan's quadratic bound: unlike a Newton step, its maximum never overshoots.
        y, logits, features = self._predicted(x)
        weights = jnp.where(jnp.isnan(y), 0, weights.T)[:, None]
        size = jnp.maximum(abs(logits), 1e-4)
        errors = jnp.where(y[None] == 1, jax.nn.sigmoid(-logits), -jax.nn.sigmoid(logits))
        curvature = weights * jnp.tanh(size / 2) / (2 * size)
        gram = lanes.outer_sum(curvature * features, features)
        return gram, lanes.outer_sum(weights * errors, features)

    def maximised(self, statistics: tuple[Array, Array], free: Self) -> Self:
        gram, slope = statistics
        step = least_squares.solve(gram, slope, free._table)
        return self._refitted(self._table + step, gram, free)

    def roles(self) -> list[Role]:
        return self._roles(lambda: jnp.ones_like(self.levels)[:, None])

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        return cls(np.zeros(num_states), _no_gains(observed, np.zeros(num_states)))


class NormalRegression(Regression):
    """A regression with normal noise."""

    log_scale: Array
    tied: bool = static()
    expects_gaps: bool = static()  # false only during a fit to data that has none

    @abstractmethod
    def __init__(self) -> None: ...

    def _store_noise(self, covariances: ArrayLike, tied: bool) -> None:
        log_scale, _ = noise.read(covariances, self.levels.shape, tied)
        self._assign(
            log_scale=parameters.leaf("covariances", log_scale), tied=bool(tied), expects_gaps=True
        )

    @property
    def covariances(self) -> Array:
        return self._noise.covariances

    @property
    def _noise(self) -> noise.Noise:
        shape = self.num_states, math.prod(self.event_shape)
        return noise.Noise(self.log_scale, self.tied, shape, self.expects_gaps)

    def log_density(self, x: Any) -> Array:
        y, means, _ = self._predicted(x)
        return lanes.from_lanes(self._noise.log_density(y, means))

    def log_tails(self, x: Driven) -> tails.Tails:
        return self._noise.log_tails(*self._predicted(x)[:2])

    def moments(self, x: Driven) -> tuple[Array, Array]:
        return self._noise.with_variances(self._predicted(x)[1])

    def statistics(self, x: Driven, weights: Array) -> noise.Moments:
        y, means, features = self._predicted(x)
        return self._noise.moments(y, means, weights.T, features)

    def slopes(self, x: Driven, weights: Array) -> list[Array]:
        table, of_scale = self._noise.slopes(self.statistics(x, weights))
        of_origin = -(table[..., :1] * self._table[..., 1:]).sum(1)
        levels = table[..., 0].reshape(self.levels.shape)
        gains = table[..., 1:].reshape(self.gains.shape)
        return [levels, gains, of_origin, jnp.zeros_like(self.spread), of_scale]

    def maximised(self, statistics: noise.Moments, free: Self) -> Self:
        table, log_scale = self._noise.regress(statistics, self._table, free._table)
        return self._refitted(table, statistics.gram, free)._with(log_scale=log_scale)

    def bounded(self, floor: Driven) -> Self:
        return self._with(log_scale=self._noise.bounded(floor.response))

    def roles(self) -> list[Role]:
        return [*self._roles(lambda: self._noise.deviations), self._noise.role]


@final
class LinearRegression(NormalRegression):
    """Each state emits intercepts + coefficients · inputs, plus normal noise.

    Args:
        intercepts: `[K]` for numbers, `[K, D]` for vectors.
        coefficients: `[K, P]` or `[K, D, P]`, for P inputs.
        covariances, tied: as for `Gaussian`.
    """

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        covariances: ArrayLike,
        *,
        tied: bool = False,
    ) -> None:
        levels, gains = _read(intercepts, coefficients, 2)
        shape = *levels.shape, gains.shape[-1]
        checks.expect_shape("coefficients", gains, shape, "a row of inputs for each intercept.")
        self._store(levels, gains)
        self._store_noise(covariances, tied)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        draws = self._drawn_means(states, *inputs) + self._noise.draw(key, states)
        return draws.reshape(states.shape + self.event_shape)

    @classmethod
    def for_data(
        cls,
        observed: Observed,
        num_states: int,
        *,
        covariance: noise.Form = "full",
        tied: bool = False,
    ) -> Self:
        levels, covariances = noise.alike(observed, num_states, covariance, tied)
        return cls(levels, _no_gains(observed, levels), covariances, tied=tied)


@final
class Autoregression(NormalRegression):
    """Each state emits intercepts + coefficients · the last observations, plus normal noise.

    The first `lags` observations of a sequence are taken as given, and score 0.

    Args:
        intercepts: `[K]` for numbers, `[K, D]` for vectors.
        coefficients: `[K, lags]` or `[K, D, lags, D]`, with the latest observation first.
        covariances, tied: as for `Gaussian`.
    """

    requirement = (
        "later steps depend on it, so an Autoregression needs a finite number. "
        "Split the sequence at its gaps, and pass the pieces as a list."
    )

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        covariances: ArrayLike,
        *,
        tied: bool = False,
    ) -> None:
        levels, gains = _read(intercepts, coefficients, 2)
        shape = *levels.shape, gains.shape[levels.ndim], *levels.shape[1:]
        checks.expect_shape("coefficients", gains, shape, "[K, lags] or [K, D, lags, D].")
        self._store(levels, gains.reshape(*levels.shape, -1))
        self._store_noise(covariances, tied)

    @property
    def coefficients(self) -> Array:
        return self.gains.reshape(*self.levels.shape, self.num_lags, *self.event_shape)

    @property
    def num_inputs(self) -> int:
        return 0

    @property
    def num_lags(self) -> int:
        return self.origin.shape[-1] // math.prod(self.event_shape)

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return ~np.isfinite(x)

    def conditioned(self, x: Any, inputs: Any) -> Driven:
        return with_lags(x, self.event_shape, self.num_lags)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        """The last axis of `states` is time. What came before it is taken to be `origin`."""

        def step(history: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            drawn = self._drawn_means(now[0], history) + now[1]
            return jnp.concatenate([drawn, history], -1)[..., : history.shape[-1]], drawn

        in_time = jnp.moveaxis(states, -1, 0)
        if not len(in_time):
            return self.levels[states]
        shocks = self._noise.draw(key, in_time)
        _, draws = lax.scan(step, self.origin[in_time[0]], (in_time, shocks))
        return jnp.moveaxis(draws, 0, -2).reshape(states.shape + self.event_shape)

    @classmethod
    def for_data(
        cls,
        observed: Observed,
        num_states: int,
        lags: int = 1,
        *,
        covariance: noise.Form = "full",
        tied: bool = False,
    ) -> Self:
        if operator.index(lags) < 1:
            raise ValueError(f"lags is {lags}, but must be at least 1.")
        levels, covariances = noise.alike(observed, num_states, covariance, tied)
        gains = np.zeros((*levels.shape, lags, *levels.shape[1:]))
        return cls(levels, gains, covariances, tied=tied)
