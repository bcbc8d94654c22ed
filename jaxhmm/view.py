"""A model's emission as its chain sees it: over the expanded states, and with any driven moves."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.semirings import LogSumExp, with_lanes
from jaxhmm.emissions import Emission, lanes
from jaxhmm.emissions.composite import Composite
from jaxhmm.module import static


class Moved(NamedTuple):
    """Observations, with what drove the move into each."""

    own: Any
    inputs: Array  # [..., P]
    moved: Array  # [...]: false at a sequence's first step


class Steps(NamedTuple):
    observations: Any  # as `log_density` takes them
    labels: Any  # as `labels.read` gives them


@final
class View(Composite):
    emission: Emission
    tilt: tuple[Array, Array] | None  # of driven moves: log-probabilities at 0, and coefficients
    num_expanded: int = static()
    ages: int = static()

    @property
    def padding_value(self) -> float:  # type: ignore[override]
        return self.emission.padding_value

    @property
    def _parts(self) -> tuple[Emission, ...]:
        return (self.emission,)

    def _with_parts(self, parts: Iterable[Emission]) -> Self:
        (emission,) = parts
        return self._with(emission=emission)

    def _each(self, x: Any) -> Sequence:
        return [self.own(x)]

    def own(self, x: Any) -> Any:
        """The emission's part of some observations."""
        return x if self.tilt is None else x.own

    @property
    def is_expanded(self) -> bool:
        return self.num_expanded != self.num_states or self.tilt is not None

    @property
    def num_inputs(self) -> int:
        return self.emission.num_inputs + (0 if self.tilt is None else self.tilt[1].shape[-1])

    @property
    def num_lags(self) -> int:
        return max(self.emission.num_lags, int(self.tilt is not None))

    def invalid(self, x: Any) -> Any:
        return self.emission.invalid(x)

    def conditioned(self, x: Any, inputs: Any) -> Any:
        if self.tilt is None:
            return self.emission.conditioned(x, inputs)
        xp, own = inputs.__array_namespace__(), self.emission.num_inputs
        moved = xp.broadcast_to(xp.arange(inputs.shape[-2]) > 0, inputs.shape[:-1])
        return Moved(self.emission.conditioned(x, inputs[..., :own]), inputs[..., own:], moved)

    # Each expanded state ends in a few of the model's states: `width` is how many such endings.

    def reported(self, states: Array, width: int | None = None) -> Array:
        """Each expanded state's ending; by default, the model's state."""
        if not self.is_expanded:
            return states
        xp = states.__array_namespace__()
        return xp.where(states < 0, states, states // self.ages % (width or self.num_states))

    def grouped(self, x: Array, width: int | None = None) -> Array:
        """`[..., older states, width, ages]`."""
        width = width or self.num_states
        return x.reshape(*x.shape[:-1], self.num_expanded // width // self.ages, width, self.ages)

    def folded(self, x: Array, width: int | None = None) -> Array:
        """Sums over the expanded states `[..., S]` with each ending."""
        whole = (width or self.num_states) == self.num_expanded
        return x if whole else self.grouped(x, width).sum((-3, -1))

    def spread(self, x: Array) -> Array:
        """`[..., S]`, from a value for each ending."""
        *batch, width = x.shape
        if width == self.num_expanded:
            return x
        shape = *batch, self.num_expanded // width // self.ages, width, self.ages
        return jnp.broadcast_to(x[..., None, :, None], shape).reshape(*batch, self.num_expanded)

    @property
    def emitting(self) -> int:
        """The width of the endings that the emission depends on."""
        return self.num_states**self.emission.state_memory

    def log_density(self, x: Any) -> Array:
        densities = self.emission.log_density(self.own(x))
        if self.emitting < self.num_expanded:
            densities = self.spread(lanes.from_lanes(lanes.stored(lanes.to_lanes(densities))))
        return densities if self.tilt is None else densities + self.spread(log_moves(self.tilt, x))

    def scored(self, steps: Steps, kept: Array | None = None) -> Array:
        """The log-densities, with -inf where labels rule a state out."""
        x, labels = steps
        densities = self.log_density(x if kept is None else self.blanked(x, kept))
        if labels is None:
            return densities
        if labels.dtype == bool:
            return jnp.where(self.spread(labels), densities, densities - jnp.inf)
        labels = labels[..., None]
        states = jnp.expand_dims(jnp.arange(self.num_states), range(labels.ndim - 1))
        allowed = self.spread((labels == -1) | (labels == states))
        return jnp.where(allowed, densities, densities - jnp.where(labels < -1, jnp.nan, jnp.inf))

    def blanked(self, x: Any, kept: Array) -> Any:
        own = self.emission.blanked(self.own(x), kept)
        return own if self.tilt is None else Moved(own, x.inputs, x.moved & kept)

    def statistics(self, x: Any, weights: Array) -> Any:
        return self.emission.statistics(self.own(x), self.folded(weights, self.emitting))

    def slopes(self, x: Any, weights: Array) -> list[Array]:
        own = self.emission.slopes(self.own(x), self.folded(weights, self.emitting))
        if self.tilt is None:
            return own
        _, pull_back = jax.vjp(lambda tilt: log_moves(tilt, x), self.tilt)
        return [*own, *pull_back(self.folded(weights, self.num_states**2))[0]]


def log_moves(tilt: tuple[Array, Array], x: Moved) -> Array:
    """`[..., K * K]`: the log-probability of each move into each step; 0 at a sequence's first."""
    (base, coefficients), ring = tilt, LogSumExp(8)
    inputs = lanes.to_lanes(jnp.where(x.moved[..., None], x.inputs, 0))
    inputs = jnp.where(jnp.isinf(inputs), jnp.nan, inputs)[None]
    columns = [inputs[:, group] for group in lanes.groups(inputs.shape[1])]
    logits = with_lanes(base, inputs.ndim) + lanes.apply(coefficients, columns)
    logs = jnp.where(x.moved[None, None], ring.divide(logits, ring.sum(logits, 1)), 0)
    return lanes.from_lanes(logs.reshape(base.size, *x.moved.shape))
