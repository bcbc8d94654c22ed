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
from jaxhmm.emissions import lanes
from jaxhmm.emissions.base import Emission, Frequencies, Observed, Role, template, within
from jaxhmm.emissions.composite import Composite, pooled_moments, share_out
from jaxhmm.emissions.gaussian import Gaussian
from jaxhmm.emissions.tails import Tails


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
        """`[K, ...]` for each component."""
        each = zip(parameters.log_softmax(self.logits).T, self.components, strict=True)
        pairs = [(log_weight, lanes.to_lanes(part.log_density(x))) for log_weight, part in each]
        return [with_lanes(log_weight, density.ndim) + density for log_weight, density in pairs]

    def log_density(self, x: Any) -> Array:
        return lanes.from_lanes(LogSumExp().add(self._joint(x)))

    def log_tails(self, x: Any) -> Tails:
        logs = jnp.stack([jnp.stack(part.log_tails(x)) for part in self.components])
        weights = with_lanes(parameters.log_softmax(self.logits).T[:, None], logs.ndim)
        return Tails(*LogSumExp().add(list(weights + logs)))

    def moments(self, x: Any) -> tuple[Array, Array]:
        each = jnp.stack(
            jnp.broadcast_arrays(*(y for part in self._parts for y in part.moments(x)))
        )
        return pooled_moments(with_lanes(self.weights.T, each.ndim), each[::2], each[1::2])

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        if self.num_lags:
            raise NotImplementedError("A mixture of autoregressions cannot be sampled.")
        choosing, *keys = jax.random.split(key, len(self.components) + 1)
        chosen = jax.random.categorical(choosing, self.logits[states])
        draws = jnp.stack(
            [x.sample(k, states, *inputs) for x, k in zip(self._parts, keys, strict=True)]
        )
        return jnp.take_along_axis(draws, with_lanes(chosen[None], draws.ndim), 0)[0]

    def _shared_out(self, x: Any, weights: Array) -> tuple[Array, Iterable[tuple[Emission, Array]]]:
        """The components' total weights `[K, M]`, and each with its weights `[N, K]`."""
        shares = share_out(weights, self._joint(x))
        totals = jnp.stack([lanes.total(share.T) for share in shares], -1)
        return totals, zip(self.components, shares, strict=True)

    def statistics(self, x: Any, weights: Array) -> tuple[Frequencies, list]:
        totals, each = self._shared_out(x, weights)
        return Frequencies(totals), [part.statistics(x, share) for part, share in each]

    def slopes(self, x: Any, weights: Array) -> list[Array]:
        totals, each = self._shared_out(x, weights)
        of_parts = [slope for part, share in each for slope in part.slopes(x, share)]
        return [totals - self.weights * totals.sum(1, keepdims=True), *of_parts]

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
