"""Counts of several outcomes at each step."""

import operator
from typing import Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core.semirings import LogSumExp, with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions.base import Emission, Frequencies, Observed, Role
from jaxhmm.emissions.discrete import is_count, typical
from jaxhmm.emissions.special import log_poisson
from jaxhmm.module import static


@final
class Multinomial(Emission):
    """Each step shares its own total among Q outcomes.

    Where some of a step's counts are missing, the others are scored given their own total.

    Args:
        probs: `[K, Q]`; each row sums to 1.
        trials: the total that `sample` draws; it has no bearing on densities.
    """

    logits: Array
    trials: int = static()

    requirement = "a Multinomial count is a whole number from 0 up, or NaN or None if missing."

    def __init__(self, probs: ArrayLike, *, trials: int = 1) -> None:
        if operator.index(trials) < 0:
            raise ValueError(f"trials is {trials}, but cannot be negative.")
        self._assign(logits=parameters.table("probs", probs, "outcomes"), trials=int(trials))

    @property
    def probs(self) -> Array:
        return jnp.exp(parameters.log_softmax(self.logits))

    @property
    def num_states(self) -> int:
        return len(self.logits)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.logits.shape[1:]

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return ~(np.isfinite(x) & is_count(x) | np.isnan(x))

    def _log_rates(self, x: Array) -> tuple[Array, Array, Array]:
        """The counts `[..., 1, Q]`, which of them are seen, and each outcome's expected count."""
        seen = (jnp.isfinite(x) & is_count(x))[..., None, :]
        counts = jnp.where(seen, x[..., None, :], 0)
        logits, ring = jnp.expand_dims(self.logits, range(x.ndim - 1)), LogSumExp()
        shares = ring.divide(logits, ring.sum(jnp.where(seen, logits, -jnp.inf), -1))
        return counts, seen, shares + parameters.log(counts.sum(-1, keepdims=True))

    def log_density(self, x: Array) -> Array:
        # Independent Poisson counts, given their total.
        counts, seen, log_rates = self._log_rates(x)
        total = counts.sum(-1)
        joint = jnp.where(seen, log_poisson(counts, log_rates), 0).sum(-1)
        valid = (seen | jnp.isnan(x)[..., None, :]).all(-1)
        return jnp.where(valid, joint - log_poisson(total, parameters.log(total)), jnp.nan)

    def moments(self, x: Array) -> tuple[Array, Array]:
        probs = with_lanes(self.probs, x.ndim + 1)
        return self.trials * probs, self.trials * probs * (1 - probs)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        return jax.random.multinomial(key, self.trials, self.probs[states]).astype(jnp.int32)

    def statistics(self, x: Array, weights: Array) -> Frequencies:
        counts, seen, log_rates = self._log_rates(x)
        completed, weights = jnp.where(seen, counts, jnp.exp(log_rates)), weights[..., None]
        return Frequencies(jnp.where(weights > 0, weights * completed, 0).sum(0))

    def maximised(self, statistics: Frequencies, free: Self) -> Self:
        return self._with(logits=parameters.log_shares(statistics.counts, free.logits, self.logits))

    def roles(self) -> list[Role]:
        return [Role("probs", "distribution", unit=lambda: max(self.trials, 1) ** -0.5)]

    @property
    def sort_key(self) -> np.ndarray:
        return np.asarray(self.probs) @ np.arange(self.logits.shape[1])

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        means = typical(observed, num_states)
        if means.ndim != 2:
            raise ValueError("A Multinomial needs arrays [T, Q], with a count for each outcome.")
        trials = round(observed.moments()[0].clip(0).sum())
        return cls(means / means.sum(-1, keepdims=True), trials=trials)
