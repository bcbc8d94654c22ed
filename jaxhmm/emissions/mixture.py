"""Observations that come from one of several distributions within a state."""

import operator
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
from jaxhmm.emissions.base import Emission, Frequencies, Observed, Role, template, within
from jaxhmm.emissions.composite import Composite
from jaxhmm.emissions.gaussian import Gaussian


@final
class Mixture(Composite):
    """Each state picks one of M components, which then emits.

    Args:
        weights: `[K, M]`; each row sums to 1.
        components: M emissions of K states each, over the same observations.
    """

    logits: Array
    components: tuple[Emission, ...]

    def __init__(self, weights: ArrayLike, components: Iterable[Emission]) -> None:
        logits = parameters.table("weights", weights, "components")
        self._assign(logits=logits, components=self._checked("components", components))
        shape = self.num_states, len(self.components)
        checks.expect_shape("weights", logits, shape, "a weight for each state and component.")
        kinds = {
            (
                x.event_shape,
                x.num_inputs,
                x.num_lags,
                x.is_discrete,
                x.column_names,
                getattr(x, "alphabet", None),
            )
            for x in self.components
        }
        if len(kinds) > 1:
            raise ValueError(
                "The components must agree in shape, inputs, lags and symbols, and be all "
                "discrete or all continuous."
            )

    @property
    def weights(self) -> Array:
        return jnp.exp(parameters.log_softmax(self.logits))

    @property
    def _parts(self) -> tuple[Emission, ...]:
        return self.components

    def _with_parts(self, parts: Iterable[Emission]) -> Self:
        return self._with(components=tuple(parts))

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return np.any([part.invalid(x) for part in self.components], 0)

    def _joint(self, x: Any) -> list[Array]:
        densities = [part.log_density(x) for part in self.components]
        log_weights = jnp.expand_dims(
            parameters.log_softmax(self.logits), range(densities[0].ndim - 1)
        )
        return [density + log_weights[..., m] for m, density in enumerate(densities)]

    def log_density(self, x: Any) -> Array:
        return LogSumExp().add(self._joint(x))

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        if self.num_lags:
            raise NotImplementedError("A mixture of autoregressions cannot be sampled.")
        choosing, *keys = jax.random.split(key, len(self.components) + 1)
        chosen = jax.random.categorical(choosing, self.logits[states])
        draws = jnp.stack(
            [x.sample(k, states, *inputs) for x, k in zip(self._parts, keys, strict=True)]
        )
        return jnp.take_along_axis(draws, with_lanes(chosen[None], draws.ndim), 0)[0]

    def statistics(self, x: Any, weights: Array) -> tuple[Frequencies, list]:
        ring, joint = LogSumExp(), self._joint(x)
        total = ring.add(joint)
        shares = [
            jnp.where(weights > 0, weights * jnp.exp(ring.divide(j, total)), 0) for j in joint
        ]
        counts = Frequencies(jnp.stack([share.sum(0) for share in shares], -1))
        return counts, [part.statistics(x, w) for part, w in zip(self._parts, shares, strict=True)]

    def maximised(self, statistics: tuple[Frequencies, list], free: Self) -> Self:
        frequencies, of_parts = statistics
        logits = parameters.log_shares(frequencies.counts, free.logits, self.logits)
        return super().maximised(of_parts, free)._with(logits=logits)

    def roles(self) -> list[Role]:
        roles = [within(f"components.{m}", x.roles()) for m, x in enumerate(self.components)]
        return [Role("weights", "distribution"), *(role for part in roles for role in part)]

    @property
    def sort_key(self) -> Any:
        if super().sort_key is None:
            return None
        columns = [np.reshape(x.sort_key, (self.num_states, -1))[:, 0] for x in self.components]
        weights = np.asarray(self.weights)
        return (weights * np.where(weights > 0, np.column_stack(columns), 0)).sum(1)

    @classmethod
    def for_data(
        cls, observed: Observed, num_states: int, of: Any = Gaussian, components: int = 2
    ) -> Self:
        """`of` is the components' family, or a list with a family for each."""
        families = of if isinstance(of, list | tuple) else [of] * operator.index(components)
        if not families:
            raise ValueError("A mixture needs at least one component.")
        parts = [template(family, observed, num_states) for family in families]
        return cls(np.full((num_states, len(parts)), 1 / len(parts)), parts)
