"""Yes-or-no answers and counts."""

from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.data import parameters
from jaxhmm.emissions import special, tails
from jaxhmm.emissions.base import Observed, Role
from jaxhmm.emissions.scalar import Scalar
from jaxhmm.emissions.special import excess, mean_excess, stirling_gap
from jaxhmm.emissions.tails import Tails


def is_count(x: Any) -> Any:
    return (x >= 0) & (x == x.__array_namespace__().floor(x))


def log_chance(happened: Array, logits: Array) -> Array:
    """The log-probability of an outcome, from log odds that may be infinite."""
    return jax.nn.log_sigmoid(jnp.where(happened, logits, -logits))


def typical(observed: Observed, num_states: int) -> np.ndarray:
    """The mean of positive data, for each state."""
    mean, _ = observed.moments()
    return np.stack([np.where(mean > 0, mean, 1)] * num_states)


@final
class Bernoulli(Scalar):
    """Each state emits 1 with probability `probs`, `[K]` or `[K, D]`, and otherwise 0."""

    logits: Array

    support = "0 or 1"
    is_discrete = True

    def __init__(self, probs: ArrayLike) -> None:
        self._store(logits=("probs", parameters.log_odds("probs", probs)))

    @property
    def probs(self) -> Array:
        return jax.nn.sigmoid(self.logits)

    def roles(self) -> list[Role]:
        return [Role("probs", unit=lambda: 1.0)]

    def _supports(self, x: Any) -> Any:
        return (x == 0) | (x == 1)

    def _log_pdf(self, x: Array) -> Array:
        return log_chance(x == 1, self.logits)

    def _log_tails(self, x: Array) -> Tails:
        return tails.yes_or_no(self.logits, x)

    def _moments(self) -> tuple[Array, Array]:
        return self.probs, self.probs * jax.nn.sigmoid(-self.logits)

    def _draw(self, key: Array) -> Array:
        return jax.random.bernoulli(key, self.probs).astype(jnp.int32)

    def _terms(self, x: Array) -> tuple[Array, ...]:
        return x, 1 - x

    def _fitted(self, free: Self, *means: Array) -> Self:
        ones, zeros = means
        return self._with(logits=jnp.log(ones) - jnp.log(zeros))

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        return cls(np.full_like(typical(observed, num_states), 0.5))


@final
class Poisson(Scalar):
    """Each state emits counts with mean `rates`, `[K]` or `[K, D]`."""

    log_rates: Array

    support = "a whole number from 0 up"
    is_discrete = True

    def __init__(self, rates: ArrayLike) -> None:
        values = parameters.read("rates", rates)
        values = parameters.require("rates", values, values >= 0, "a rate cannot be negative.")
        self._store(log_rates=("rates", parameters.log(values)))

    @property
    def rates(self) -> Array:
        return jnp.exp(self.log_rates)

    def roles(self) -> list[Role]:
        return [Role("rates", unit=lambda: (1 + self.rates) ** -0.5)]

    def _supports(self, x: Any) -> Any:
        return is_count(x)

    def _log_pdf(self, x: Array) -> Array:
        return special.log_poisson(x, self.log_rates)

    def _log_tails(self, x: Array) -> Tails:
        return tails.counts(x, self._log_pdf, lambda n: tails.gamma(n, self.rates))

    def _moments(self) -> tuple[Array, Array]:
        return self.rates, self.rates

    def _draw(self, key: Array) -> Array:
        return jax.random.poisson(key, self.rates)

    def _terms(self, x: Array) -> tuple[Array, ...]:
        return (x,)

    def _fitted(self, free: Self, *means: Array) -> Self:
        return self._with(log_rates=jnp.log(means[0]))

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        return cls(typical(observed, num_states))


class MeanAndShape(Scalar):
    """A family built on a gamma distribution with these `means` and `shapes`."""

    log_means: Array
    log_shapes: Array

    def __init__(self, means: ArrayLike, shapes: ArrayLike) -> None:
        self._store(
            log_means=("means", parameters.log(parameters.positive("means", means))),
            log_shapes=("shapes", parameters.log(parameters.positive("shapes", shapes))),
        )

    @property
    def means(self) -> Array:
        return jnp.exp(self.log_means)

    @property
    def shapes(self) -> Array:
        return jnp.exp(self.log_shapes)

    def bounded(self, floor: Array) -> Self:
        return self._with(log_shapes=jnp.minimum(self.log_shapes, special.MOST_LOG_SHAPE))

    def _log_ratios(self, key: Array) -> Array:
        """Draws from the gamma distribution, over its mean."""
        return jax.random.loggamma(key, self.shapes, dtype=self.log_shapes.dtype) - self.log_shapes

    def _refitted(
        self, free: "MeanAndShape", log_means: Array, ratio: Array, spread: Array
    ) -> Self:
        """From the means of the gamma variable's ratio to the current mean, and of its excess."""
        shift = jnp.where(free.log_means, jnp.log(ratio), 0)
        spread = special.recentred_excess(spread, ratio, shift)
        return self._with(log_means=log_means, log_shapes=special.log_shape_at(mean_excess, spread))

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        means = typical(observed, num_states)
        return cls(means, np.ones_like(means))


@final
class NegativeBinomial(MeanAndShape):
    """Counts with variance mean + mean² / shape. `means` and `shapes` are `[K]` or `[K, D]`."""

    support = Poisson.support
    is_discrete = True

    def roles(self) -> list[Role]:
        def unit() -> Array:
            return jnp.sqrt(1 / (1 + self.means) + 1 / (1 + self.shapes))

        return [Role("means", unit=unit), Role("shapes")]

    def _supports(self, x: Any) -> Any:
        return is_count(x)

    def _lighter(self) -> Self:
        return self._with(log_shapes=jnp.minimum(self.log_shapes + 0.5, special.MOST_LOG_SHAPE))

    def _log_ratio(self, x: Array) -> Array:
        """The log of the hidden Poisson rate's expectation given `x`, over the mean."""
        total = self.shapes + self.means
        change = (x - self.means) / total
        near = jnp.log1p(jnp.maximum(change, -0.5))
        return jnp.where(change > -0.5, near, jnp.log((self.shapes + x) / total))

    def _log_pdf(self, x: Array) -> Array:
        shapes, log_ratio = self.shapes, self._log_ratio(x)
        hidden = stirling_gap(shapes) - stirling_gap(shapes + x) - shapes * excess(log_ratio)
        return hidden + special.log_poisson(x, self.log_means + log_ratio)

    def _log_tails(self, x: Array) -> Tails:
        log_odds = self.log_means - self.log_shapes
        return tails.counts(x, self._log_pdf, lambda n: tails.beta(n, self.shapes, log_odds))

    def _moments(self) -> tuple[Array, Array]:
        return self.means, self.means + self.means**2 / self.shapes

    def _draw(self, key: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        return jax.random.poisson(count_key, jnp.exp(self.log_means + self._log_ratios(rate_key)))

    def _terms(self, x: Array) -> tuple[Array, ...]:
        log_ratio = self._log_ratio(x)
        return x, jnp.exp(log_ratio), excess(log_ratio) + mean_excess(self.shapes + x)

    def _fitted(self, free: Self, *means: Array) -> Self:
        mean, ratio, spread = means
        # A mean of exactly 0 would leave the shape undefined.
        return self._refitted(free, jnp.log(jnp.maximum(mean, 1e-30)), ratio, spread)
