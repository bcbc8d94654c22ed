"""What emissions that are made of other emissions share."""

import operator
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxhmm.core.semirings import LogSumExp
from jaxhmm.emissions.base import Emission


def share_out(weights: Array, joint: Sequence[Array]) -> list[Array]:
    """Split weights `[N, K]` among causes, by the log-weight `[K, N]` of each."""
    ring = LogSumExp()
    total, weights = ring.add(joint), weights.T
    return [jnp.where(weights > 0, weights * jnp.exp(ring.divide(x, total)), 0).T for x in joint]


def pooled_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Those of a mixture over the first axis. What has no weight need have no moments."""
    mean = jnp.where(weights > 0, weights * means, 0).sum(0)
    return mean, jnp.where(weights > 0, weights * (variances + (means - mean[None]) ** 2), 0).sum(0)


class Composite(Emission):
    """Unless a subclass says otherwise, every part sees the same observations as the first."""

    padding_value = jnp.nan

    @property
    @abstractmethod
    def _parts(self) -> tuple[Emission, ...]: ...

    @abstractmethod
    def _with_parts(self, parts: Iterable[Emission]) -> Self: ...

    def _each(self, x: Any) -> Sequence:
        """Each part's share of the observations."""
        return [x] * len(self._parts)

    @staticmethod
    def _checked(name: str, parts: Iterable[Emission]) -> tuple[Emission, ...]:
        parts = tuple(parts)
        if not parts or not all(isinstance(part, Emission) for part in parts):
            raise TypeError(f"{name} must hold one or more emissions, such as Poisson([1, 5]).")
        if any(part.state_memory > 1 for part in parts):
            raise ValueError(f"{name} cannot hold a Recent emission; put Recent around the whole.")
        if len(sizes := {part.num_states for part in parts}) > 1:
            raise ValueError(f"{name} must all have one number of states, but have {sizes}.")
        if len(widths := {part.num_inputs for part in parts} - {0}) > 1:
            raise ValueError(f"{name} must all take the same inputs, but take {widths}.")
        return parts

    @property
    def num_states(self) -> int:
        return self._parts[0].num_states

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._parts[0].event_shape

    @property
    def reads_text(self) -> bool:
        return self._parts[0].reads_text

    @property
    def column_names(self) -> tuple | None:
        return self._parts[0].column_names

    @property
    def requirement(self) -> str:
        return " ".join(dict.fromkeys(part.requirement for part in self._parts))

    @property
    def is_discrete(self) -> bool:
        return all(part.is_discrete for part in self._parts)

    @property
    def num_inputs(self) -> int:
        return max(part.num_inputs for part in self._parts)

    @property
    def num_lags(self) -> int:
        return max(part.num_lags for part in self._parts)

    @property
    def has_m_step(self) -> bool:
        return all(part.has_m_step for part in self._parts)

    @property
    def sort_key(self) -> Any:
        locations = [part.sort_key for part in self._parts]
        return None if any(x is None for x in locations) else locations[0]

    def encode(self, data: Any) -> Any:
        return self._parts[0].encode(data)

    def conditioned(self, x: Any, inputs: Any) -> Any:
        return self._parts[0].conditioned(x, inputs)

    def is_missing(self, x: Any) -> Any:
        each = zip(self._parts, self._each(x), strict=True)
        return reduce(operator.and_, [part.is_missing(own) for part, own in each])

    def maximised(self, statistics: Any, free: Any) -> Self:
        each = zip(self._parts, statistics, free._parts, strict=True)
        return self._with_parts(part.maximised(*given) for part, *given in each)

    def bounded(self, floor: Any) -> Self:
        each = zip(self._parts, self._each(floor), strict=True)
        return self._with_parts(part.bounded(own) for part, own in each)

    def centred(self, x: Any, free: Self) -> Self:
        each = zip(self._parts, self._each(x), free._parts, strict=True)
        return self._with_parts(part.centred(*given) for part, *given in each)
