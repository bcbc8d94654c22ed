"""Emissions that depend on the last few states."""

from collections.abc import Iterable
from typing import Any, Self, final

from jax import Array

from jaxhmm.core import checks
from jaxhmm.emissions.base import Emission, Observed, Role, template, within
from jaxhmm.emissions.composite import Composite
from jaxhmm.emissions.gaussian import Gaussian
from jaxhmm.emissions.tails import Tails
from jaxhmm.module import static


@final
class Recent(Composite):
    """Each step emits from the distribution of `base` that its last `memory` states pick.

    `base` has K ** memory states, numbered as digits with the oldest first. Before its first step,
    the chain is taken to have been in its first state.
    """

    base: Emission
    memory: int = static()

    sort_key = None

    def __init__(self, base: Emission, memory: int) -> None:
        (base,) = self._checked("base", [base])
        self._assign(base=base, memory=checks.positive_count("memory", memory))
        if self.num_states**memory != base.num_states:
            raise ValueError(f"base has {base.num_states} states, but needs K ** {memory} of them.")

    @property
    def num_states(self) -> int:
        return round(self.base.num_states ** (1 / self.memory))

    @property
    def state_memory(self) -> int:
        return self.memory

    @property
    def _parts(self) -> tuple[Emission, ...]:
        return (self.base,)

    def _with_parts(self, parts: Iterable[Emission]) -> Self:
        (base,) = parts
        return self._with(base=base)

    def invalid(self, x: Any) -> Any:
        return self.base.invalid(x)

    def log_density(self, x: Any) -> Array:
        return self.base.log_density(x)

    def log_tails(self, x: Any) -> Tails:
        return self.base.log_tails(x)

    def moments(self, x: Any) -> tuple[Array, Array]:
        return self.base.moments(x)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        return self.base.sample(key, states, *inputs)

    def statistics(self, x: Any, weights: Array) -> list:
        return [self.base.statistics(x, weights)]

    def slopes(self, x: Any, weights: Array) -> list[Array]:
        return self.base.slopes(x, weights)

    def roles(self) -> list[Role]:
        return within("base", self.base.roles())

    @classmethod
    def for_data(
        cls, observed: Observed, num_states: int, base: Any = Gaussian, memory: int = 2
    ) -> Self:
        return cls(
            template(base, observed, num_states ** checks.positive_count("memory", memory)), memory
        )
