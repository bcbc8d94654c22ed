"""Numbers with extra zeros."""

from collections.abc import Iterable
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.core.semirings import LogSumExp, with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions import lanes
from jaxhmm.emissions.base import Emission, Observed, Role, template, within
from jaxhmm.emissions.composite import Composite, share_out
from jaxhmm.emissions.discrete import Poisson
from jaxhmm.emissions.least_squares import has_data
from jaxhmm.emissions.tails import Tails


@final
class ZeroInflated(Composite):
    """Each state emits exactly 0 with probability `zero_probs` `[K]`, and otherwise from `base`.

    A discrete base, such as `Poisson`, may emit zeros of its own; `Gamma` and its like never do.
    """

    zero_logits: Array
    base: Emission

    def __init__(self, zero_probs: ArrayLike, base: Emission) -> None:
        self._checked("base", [base])
        if base.event_shape or base.num_inputs or base.num_lags or hasattr(base, "alphabet"):
            raise ValueError("base must emit single numbers, with no inputs or lags.")
        logits = parameters.log_odds("zero_probs", zero_probs)
        checks.expect_shape("zero_probs", logits, (base.num_states,), "one for each state.")
        self._assign(zero_logits=parameters.leaf("zero_probs", logits), base=base)

    @property
    def zero_probs(self) -> Array:
        return jax.nn.sigmoid(self.zero_logits)

    @property
    def _parts(self) -> tuple[Emission, ...]:
        return (self.base,)

    def _with_parts(self, parts: Iterable[Emission]) -> Self:
        (base,) = parts
        return self._with(base=base)

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return self.base.invalid(x) & (x != 0)

    def _joint(self, x: Array) -> tuple[Array, Array, Array]:
        """The log-weights `[K, ...]` of an extra zero and of the base; and what the base sees."""
        logits, zero = with_lanes(self.zero_logits, x.ndim + 1), (x == 0)[None]
        shown = x if self.base.is_discrete else jnp.where(x == 0, jnp.nan, x)
        drawn = jax.nn.log_sigmoid(-logits) + lanes.to_lanes(self.base.log_density(shown))
        drawn = drawn if self.base.is_discrete else jnp.where(zero, -jnp.inf, drawn)
        return jnp.where(zero, jax.nn.log_sigmoid(logits), -jnp.inf), drawn, shown

    def log_density(self, x: Array) -> Array:
        densities = LogSumExp().add(self._joint(x)[:2])
        return lanes.from_lanes(jnp.where(jnp.isnan(x)[None], 0, densities))

    def log_tails(self, x: Array) -> Tails:
        logits = with_lanes(self.zero_logits, x.ndim + 2)
        zero, drawn = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
        each = zip((x > 0, x == 0, x < 0), self.base.log_tails(x), strict=True)
        return Tails(
            *(
                jnp.logaddexp(jnp.where(y[None, None], zero, -jnp.inf), drawn + own)
                for y, own in each
            )
        )

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean, variance = self.base.moments(x)
        share = with_lanes(jax.nn.sigmoid(-self.zero_logits), mean.ndim)
        return share * mean, share * (variance + (1 - share) * mean**2)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        choosing, drawing = jax.random.split(key)
        zero = jax.random.bernoulli(choosing, self.zero_probs[states])
        return jnp.where(zero, 0, self.base.sample(drawing, states))

    def statistics(self, x: Array, weights: Array) -> tuple[Array, Array, Any]:
        *joint, shown = self._joint(x)
        extra, drawn = share_out(jnp.where(jnp.isnan(x)[:, None], 0, weights), joint)
        return lanes.total(extra.T), lanes.total(drawn.T), self.base.statistics(shown, drawn)

    def maximised(self, statistics: tuple[Array, Array, Any], free: Self) -> Self:
        extra, drawn, of_base = statistics
        logits = jnp.where(
            has_data(extra + drawn), jnp.log(extra) - jnp.log(drawn), self.zero_logits
        )
        return super().maximised([of_base], free)._with(zero_logits=logits)

    def roles(self) -> list[Role]:
        return [Role("zero_probs"), *within("base", self.base.roles())]

    @classmethod
    def for_data(cls, observed: Observed, num_states: int, base: Any = Poisson) -> Self:
        return cls(np.full(num_states, 0.2), template(base, observed, num_states))
