"""Normally distributed numbers and vectors."""

from typing import Any, Self, final

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.semirings import with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions import covariance as noise
from jaxhmm.emissions import lanes, tails
from jaxhmm.emissions.base import Emission, Observed, Role
from jaxhmm.module import static


@final
class Gaussian(Emission):
    """Each state emits from a normal distribution. Missing entries of a vector are marginalised.

    Args:
        means: `[K]` for numbers, `[K, D]` for vectors.
        covariances: variances `[K]` (numbers, or spherical), `[K, D]` (diagonal) or `[K, D, D]`.
        tied: whether all states share one covariance, given without the K axis.
    """

    means: Array
    log_scale: Array
    tied: bool = static()
    expects_gaps: bool = static()  # false only during a fit to data that has none

    def __init__(self, means: ArrayLike, covariances: ArrayLike, *, tied: bool = False) -> None:
        centres = parameters.read("means", means)
        if centres.ndim not in (1, 2) or not centres.size:
            raise ValueError(f"means has shape {centres.shape}, but must be [K] or [K, D].")
        log_scale, variances = noise.read(covariances, centres.shape, tied)
        _check_resolution(centres, variances[None] if tied else variances)
        self._assign(
            means=parameters.leaf("means", centres),
            log_scale=parameters.leaf("covariances", log_scale),
            tied=bool(tied),
            expects_gaps=True,
        )

    @property
    def covariances(self) -> Array:
        """In the shape that they were given in."""
        return self._noise.covariances

    @property
    def num_states(self) -> int:
        return len(self.means)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    @property
    def _noise(self) -> noise.Noise:
        shape = self.num_states, self.means.size // self.num_states
        return noise.Noise(self.log_scale, self.tied, shape, self.expects_gaps)

    def _about_means(self, x: Array) -> tuple[Array, Array]:
        x = lanes.as_columns(x, self.event_shape)
        return x, with_lanes(self.means.reshape(self._noise.shape), x.ndim + 1)

    def log_density(self, x: Array) -> Array:
        return lanes.from_lanes(self._noise.log_density(*self._about_means(x)))

    def log_tails(self, x: Array) -> tails.Tails:
        return self._noise.log_tails(*self._about_means(x))

    def moments(self, x: Array) -> tuple[Array, Array]:
        return self._noise.with_variances(self._about_means(x)[1])

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        means = self.means[states]
        return means + self._noise.draw(key, states).reshape(means.shape)

    def statistics(self, x: Array, weights: Array) -> noise.Moments:
        return self._noise.moments(*self._about_means(x), weights.T, None)

    def slopes(self, x: Array, weights: Array) -> list[Array]:
        of_means, of_scale = self._noise.slopes(self.statistics(x, weights))
        return [of_means.reshape(self.means.shape), of_scale]

    def maximised(self, statistics: noise.Moments, free: Self) -> Self:
        column = (*self._noise.shape, 1)
        means, log_scale = self._noise.regress(
            statistics, self.means.reshape(column), free.means.reshape(column)
        )
        return self._with(means=means.reshape(self.means.shape), log_scale=log_scale)

    def bounded(self, floor: Array) -> Self:
        return self._with(log_scale=self._noise.bounded(floor))

    def roles(self) -> list[Role]:
        return [
            Role("means", unit=lambda: self._noise.deviations.reshape(self.means.shape)),
            self._noise.role,
        ]

    @property
    def sort_key(self) -> np.ndarray:
        """A column in which all the means agree would order them by rounding alone."""
        means, deviations = (
            np.asarray(self.means).reshape(self._noise.shape),
            np.asarray(_deviations(self)),
        )
        return means * (np.ptp(means, axis=0) > deviations.min(0) / 1000)

    @classmethod
    def for_data(
        cls,
        observed: Observed,
        num_states: int,
        *,
        covariance: noise.Form = "full",
        tied: bool = False,
    ) -> Self:
        return cls(*noise.alike(observed, num_states, covariance, tied), tied=tied)


@jax.jit
def _deviations(emission: Gaussian) -> Array:
    return emission._noise.deviations


def _check_resolution(means: Any, variances: Any) -> None:
    """Refuse means so far from zero that rounding the data would blur the states."""
    if not is_traced((means, variances)):
        dtype = checks.default_float()
        spread = np.sqrt(variances).reshape(len(variances), *(-1,) * (means.ndim - 1))
        advice = (
            f"{dtype} cannot resolve its spread there. Centre the data, or {checks.X64_ADVICE}."
        )
        checks.reject("means", means, abs(means) * np.finfo(dtype).eps > spread / 4, advice)
