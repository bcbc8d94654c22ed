"""Positive numbers, numbers with outliers, and angles."""

import math
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxhmm.data import parameters
from jaxhmm.emissions import special, tails
from jaxhmm.emissions.base import Observed, Role
from jaxhmm.emissions.discrete import MeanAndShape
from jaxhmm.emissions.scalar import Scalar
from jaxhmm.emissions.special import MOST_LOG_SHAPE, excess, mean_excess, stirling_gap
from jaxhmm.emissions.tails import Tails


@final
class Gamma(MeanAndShape):
    """Positive numbers with variance mean² / shape. `means` and `shapes` are `[K]` or `[K, D]`."""

    support = "positive (wrap it in ZeroInflated to allow 0)"

    def roles(self) -> list[Role]:
        return [Role("means", unit=lambda: (1 + self.shapes) ** -0.5), Role("shapes")]

    def _supports(self, x: Any) -> Any:
        return x > 0

    def _log_pdf(self, x: Array) -> Array:
        return stirling_gap(self.shapes) - self.shapes * self._terms(x)[1] - jnp.log(x)

    def _log_tails(self, x: Array) -> Tails:
        return tails.gamma(self.shapes, x * self.shapes / self.means)

    def _moments(self) -> tuple[Array, Array]:
        return self.means, self.means**2 / self.shapes

    def _draw(self, key: Array) -> Array:
        draws = jnp.exp(self.log_means + self._log_ratios(key))
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)

    def _terms(self, x: Array) -> tuple[Array, ...]:
        log_ratio = jnp.log(x) - self.log_means
        return jnp.exp(log_ratio), excess(log_ratio)

    def _fitted(self, free: Self, *means: Array) -> Self:
        ratio, spread = means
        return self._refitted(free, self.log_means + jnp.log(ratio), ratio, spread)


@final
class StudentT(Scalar):
    """Numbers with heavy tails: `locations` + `scales` · t, with `dofs` degrees of freedom.

    Each is `[K]` or `[K, D]`.
    """

    locations: Array
    log_scales: Array
    log_dofs: Array

    def __init__(self, locations: ArrayLike, scales: ArrayLike, dofs: ArrayLike) -> None:
        self._store(
            locations=("locations", parameters.read("locations", locations)),
            log_scales=("scales", parameters.log(parameters.positive("scales", scales))),
            log_dofs=("dofs", parameters.log(parameters.positive("dofs", dofs))),
        )

    @property
    def scales(self) -> Array:
        return jnp.exp(self.log_scales)

    @property
    def dofs(self) -> Array:
        return jnp.exp(self.log_dofs)

    def roles(self) -> list[Role]:
        return [Role("locations", unit=lambda: self.scales), Role("scales"), Role("dofs")]

    def bounded(self, floor: Array) -> Self:
        return self._with(log_scales=jnp.maximum(self.log_scales, jnp.log(floor)[None]))

    def _lighter(self) -> Self:
        return self._with(log_dofs=jnp.minimum(self.log_dofs + 0.5, MOST_LOG_SHAPE))

    def _log_pdf(self, x: Array) -> Array:
        dofs, scores = self.dofs, (x - self.locations) / self.scales
        tail = (dofs + 1) / 2 * (jnp.log1p(1 / dofs) - jnp.log1p(scores**2 / dofs))
        constant = stirling_gap(dofs / 2) - stirling_gap((dofs + 1) / 2) - 0.5
        return tail + constant - special.LOG_SQRT_TAU - self.log_scales

    def _log_tails(self, x: Array) -> Tails:
        return tails.student(self.dofs, (x - self.locations) / self.scales)

    def _moments(self) -> tuple[Array, Array]:
        dofs = self.dofs
        variances = jnp.where(dofs > 2, self.scales**2 * dofs / (dofs - 2), jnp.inf)
        return jnp.where(dofs > 1, self.locations, jnp.nan), variances

    def _draw(self, key: Array) -> Array:
        draws = jax.random.t(key, self.dofs, self.dofs.shape, self.locations.dtype)
        return self.locations + self.scales * draws

    def _terms(self, x: Array) -> tuple[Array, ...]:
        # A t variable is a normal one whose precision is drawn from a gamma distribution.
        dofs, scores = self.dofs, (x - self.locations) / self.scales
        log_precision = jnp.log1p(1 / dofs) - jnp.log1p(scores**2 / dofs)
        precision = jnp.exp(log_precision)
        return precision, precision * scores, precision * scores * scores, excess(log_precision)

    def _fitted(self, free: Self, *means: Array) -> Self:
        precision, first, second, spread = means
        step = jnp.where(free.locations, self.scales * first / precision, 0)
        locations = self.locations + step
        shift = (locations - self.locations) / self.scales
        variance = second - shift * (2 * first - shift * precision)
        variance = jnp.maximum(variance, jnp.finfo(variance.dtype).eps)
        spread += mean_excess((self.dofs + 1) / 2)
        return self._with(
            locations=locations,
            log_scales=self.log_scales + jnp.log(variance) / 2,
            log_dofs=special.log_shape_at(lambda dofs: mean_excess(dofs / 2), spread),
        )

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        mean, variance = (np.stack([x] * num_states) for x in observed.moments())
        return cls(mean, np.sqrt(variance), np.full_like(mean, 5))


@final
class VonMises(Scalar):
    """Angles in radians, about `means` with `concentrations`; each is `[K]` or `[K, D]`."""

    angles: Array
    log_concentrations: Array

    support = "an angle in radians, from -2π to 2π"

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        logs = parameters.log(parameters.positive("concentrations", concentrations))
        self._store(
            angles=("means", parameters.read("means", means)),
            log_concentrations=("concentrations", logs),
        )

    @property
    def means(self) -> Array:
        """From -π to π."""
        return _wrapped(self.angles)

    @property
    def concentrations(self) -> Array:
        return jnp.exp(self.log_concentrations)

    def roles(self) -> list[Role]:
        return [
            Role("means", unit=lambda: (1 + self.concentrations) ** -0.5),
            Role("concentrations"),
        ]

    def bounded(self, floor: Array) -> Self:
        return self._with(log_concentrations=jnp.minimum(self.log_concentrations, MOST_LOG_SHAPE))

    def _supports(self, x: Any) -> Any:
        return abs(x) <= 6.3  # refuses degrees, but not a rounded 2π

    def _log_pdf(self, x: Array) -> Array:
        kappa = self.concentrations
        return -kappa * _versine(x - self.angles) - jnp.log(math.tau * lax.bessel_i0e(kappa))

    def _log_tails(self, x: Array) -> Tails:
        return tails.von_mises(self.means, self.concentrations, x)

    def _draw(self, key: Array) -> Array:
        # Since 1 - cos θ ≥ 2θ²/π², a normal curve lies above the density, and 2/π of draws pass.
        kappa = self.concentrations
        edge = 2 * jnp.sqrt(kappa)

        def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key, turns = carry
            key, proposing, accepting = jax.random.split(key, 3)
            scores = jax.random.truncated_normal(proposing, -edge, edge, dtype=edge.dtype)
            proposed = math.pi * scores / edge
            slack = jax.random.exponential(accepting, edge.shape, edge.dtype)
            rejected = kappa * _versine(proposed) - scores**2 / 2 > slack
            return key, jnp.where((turns == jnp.inf) & ~rejected, proposed, turns)

        start = key, jnp.full_like(kappa, jnp.inf)
        _, turns = lax.while_loop(lambda carry: (carry[1] == jnp.inf).any(), retry, start)
        return _wrapped(self.angles + turns)

    def _terms(self, x: Array) -> tuple[Array, ...]:
        return jnp.sin(x - self.angles), _versine(x - self.angles)

    def _fitted(self, free: Self, *means: Array) -> Self:
        sine, versine = means
        turn = jnp.where(free.angles, jnp.arctan2(sine, 1 - versine), 0)
        spread = _versine(turn) + versine * jnp.cos(turn) - sine * jnp.sin(turn)
        return self._with(
            angles=_wrapped(self.angles + turn),
            log_concentrations=special.log_shape_at(_mean_versine, spread),
        )

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        ones = np.ones((num_states, *observed.moments()[0].shape))
        return cls(0 * ones, ones)


def _versine(angle: Array) -> Array:
    """1 - cos, without cancellation."""
    return 2 * jnp.sin(angle / 2) ** 2


def _wrapped(angle: Array) -> Array:
    return angle - math.tau * jnp.round(angle / math.tau)


def _mean_versine(kappa: Array) -> Array:
    series = (1 / 2 + (1 / 8 + (1 / 8 + 25 / 128 / kappa) / kappa) / kappa) / kappa
    exact = 1 - lax.bessel_i1e(kappa) / lax.bessel_i0e(kappa)
    return jnp.where(kappa > jnp.finfo(kappa.dtype).eps ** -0.2, series, exact)
