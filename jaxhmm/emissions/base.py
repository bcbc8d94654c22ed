"""What a model needs of an emission."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.semirings import with_lanes
from jaxhmm.data.values import as_floats
from jaxhmm.emissions.tails import Tails
from jaxhmm.module import Module


class Driven(NamedTuple):
    """Observations, with the inputs or earlier observations that they depend on."""

    response: Array  # [..., *event_shape]
    inputs: Array  # [..., P]


class Frequencies(NamedTuple):
    """The statistics of a parameter whose rows are distributions. A prior adds to them."""

    counts: Array


class Role(NamedTuple):
    """What fitting must know about one leaf."""

    name: str  # of the natural parameter, as `frozen=` takes it
    kind: Literal["plain", "distribution", "triangle", "auxiliary"] = "plain"
    """Logits along the last axis; a lower triangle; or bookkeeping that is no parameter."""
    unit: Callable[[], Any] | None = None  # gives the size of a change that matters
    shared: bool = False  # whether it lacks the leading axis of states
    pinned: Any = False  # a mask of the entries that are never free


class Observed(NamedTuple):
    """Training data as given, with all sequences end to end."""

    values: Any  # a string, or an array [N, *event_shape]
    columns: tuple | None = None  # the names of a table's columns
    num_inputs: int = 0
    expects_unseen: bool = False  # whether new symbols may turn up later
    doubt: str = ""  # why the symbols cannot be told from the values alone

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean, and a positive stand-in for its variance."""
        if isinstance(self.values, str):
            raise TypeError("The data is text, so fit it with emission=emissions.Categorical.")
        values = np.ma.masked_invalid(as_floats(self.values).astype(np.float64))
        mean, variance = (np.ma.filled(x, 0.0) for x in (values.mean(0), values.var(0)))
        return mean, np.where(variance > 0, variance, np.where(mean != 0, mean**2, 1))


@dataclass(frozen=True)
class Family:
    """A kind of emission, with its options; see `Emission.family`."""

    kind: type["Emission"]
    arguments: tuple
    options: dict[str, Any]

    def for_data(self, observed: Observed, num_states: int) -> "Emission":
        return self.kind.for_data(observed, num_states, *self.arguments, **self.options)


def with_lags(x: Any, event_shape: tuple[int, ...], lags: int) -> Driven:
    """Whole sequences, with each step's last observations, latest first. The first are given."""
    xp, columns = (
        x.__array_namespace__(),
        x.reshape(*x.shape[: x.ndim - len(event_shape)], math.prod(event_shape)),
    )
    earlier = xp.concatenate([xp.roll(columns, lag, -2) for lag in range(1, lags + 1)], -1)
    given = xp.expand_dims(xp.arange(columns.shape[-2]) < lags, (*range(columns.ndim - 2), -1))
    return Driven(xp.where(given, xp.nan, columns).reshape(x.shape), xp.where(given, 0, earlier))


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def template(family: Any, observed: Observed | None, num_states: int) -> "Emission":
    """An emission that suits the data, from a class, a `Family` or an emission itself."""
    if isinstance(family, Emission):
        if family.num_states != num_states:
            raise ValueError(f"The emission has {family.num_states} states, not {num_states}.")
        return family
    if not hasattr(family, "for_data"):
        raise TypeError(
            f"emission is {family!r}, but must be a class such as emissions.Poisson, a family "
            'such as emissions.Gaussian.family(covariance="diagonal"), or an emission.'
        )
    return family.for_data(observed, num_states)


class Emission(Module, ABC):
    """One distribution of observations for each state.

    A subclass declares its parameters as fields, and defines `num_states` and `log_density`.
    That is enough to fit it by gradient. For EM it also defines `statistics` and `maximised`.
    """

    padding_value: ClassVar[float] = 0.0  # what `log_density` is shown in place of padding

    @property
    @abstractmethod
    def num_states(self) -> int: ...

    @abstractmethod
    def log_density(self, x: Array) -> Array:
        """`[..., K]`, for encoded observations `[..., *event_shape]`.

        It is 0 for a missing observation, and NaN for an invalid one.
        """

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        """Draw an observation `[..., *event_shape]` from each of `states` `[...]`.

        Only an emission that has inputs is given them, as one array `[..., P]`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `sample`.")

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return ()

    @property
    def reads_text(self) -> bool:
        """Whether a string is a sequence of observations."""
        return False

    def invalid(self, x: np.ndarray) -> np.ndarray:
        """Which entries of concrete, encoded observations to report as errors."""
        return np.isinf(x)

    @property
    def requirement(self) -> str:
        """What to tell the user about an invalid observation."""
        dtype = checks.default_float()
        return f"an observation must be a finite {dtype} number, or NaN or None if it is missing."

    def encode(self, data: Any) -> Any:
        """Observations as `log_density` takes them. Invalid ones pass: they may be padding."""
        if isinstance(data, jax.Array):
            return data.astype(checks.default_float())
        return as_floats(data)

    @property
    def column_names(self) -> tuple | None:
        """The columns to take from a table, by name; by default all of them."""
        return None

    @property
    def is_discrete(self) -> bool:
        """Whether a number has a probability rather than a density."""
        return False

    # Dependence on inputs and on the past.

    @property
    def num_inputs(self) -> int:
        return 0

    @property
    def num_lags(self) -> int:
        return 0

    @property
    def state_memory(self) -> int:
        """On how many of the last states it depends. See `Recent`."""
        return 1

    def conditioned(self, x: Any, inputs: Any) -> Any:
        """Whole encoded sequences, with all that `log_density` needs at each step."""
        return Driven(x, inputs) if self.num_inputs else x

    def is_missing(self, x: Any) -> Any:
        """`[...]`: the steps, of what `log_density` takes, at which nothing was observed."""
        x = x.response if isinstance(x, Driven) else x
        return (x != x).all(tuple(range(x.ndim - len(self.event_shape), x.ndim)))

    def blanked(self, x: Any, kept: Array) -> Any:
        """Replace the steps that are not `kept`: junk there would put NaN into any gradient."""

        def blank(values: Array) -> Array:
            filler = self.padding_value if is_float(values) else 0
            return jnp.where(
                with_lanes(kept, values.ndim), values, jnp.full((), filler, values.dtype)
            )

        return jax.tree.map(blank, x)

    # Each column's own distribution, for forecasts and residuals. `x` is as for `log_density`.

    def log_tails(self, x: Any) -> Tails:
        """`[K, D, ...]`: the log-probabilities of less than each entry, exactly it, and more."""
        raise NotImplementedError(
            f"{type(self).__name__} has no distribution function (`log_tails`), so it has no "
            "residuals or quantiles."
        )

    def moments(self, x: Any) -> tuple[Array, Array]:
        """Means and variances, which broadcast to `[K, D, ...]`, for steps with these inputs."""
        raise NotImplementedError(f"{type(self).__name__} has no mean or variance (`moments`).")

    # Fitting.

    def statistics(self, x: Any, weights: Array) -> Any:
        """A pytree of sums over observations `[N, *event_shape]`, weighted by `[N, K]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `statistics`.")

    def maximised(self, statistics: Any, free: Self) -> Self:
        """The M-step: an emission under which the weighted observations are no less likely.

        `free` has this emission's layout, and is true at the entries that may change. The others
        are put back afterwards, so it matters only where one best value depends on another.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `maximised`.")

    @property
    def has_m_step(self) -> bool:
        return type(self).maximised is not Emission.maximised

    def slopes(self, x: Any, weights: Array) -> list[Array]:
        """The gradient of the log-densities, weighted as for `statistics`, in each float leaf."""

        def score(floats: list[Array]) -> Array:
            given = iter(floats)
            moved = jax.tree.map(lambda leaf: next(given) if is_float(leaf) else leaf, self)
            return (weights * jnp.where(weights > 0, moved.log_density(x), 0)).sum()

        return jax.grad(score)(list(filter(is_float, jax.tree.leaves(self))))

    def bounded(self, floor: Any) -> Self:
        """The nearest emission that has not collapsed; `floor` is laid out as an observation."""
        return self

    def centred(self, x: Any, free: Self) -> Self:
        """The same distributions, with leaves that suit observations like `x` `[N, ...]`."""
        return self

    def roles(self) -> list[Role]:
        """One for each leaf."""
        paths = jax.tree.leaves_with_path(self)
        return [Role(jax.tree_util.keystr(path, simple=True, separator=".")) for path, _ in paths]

    @property
    def sort_key(self) -> Any:
        """`[K]`: what to sort fitted states by, or None if they cannot be reordered."""
        return None

    @classmethod
    def family(cls, *arguments: Any, **options: Any) -> Family:
        """This kind of emission, with the options of its `for_data`, to give to `fit`."""
        return Family(cls, arguments, options)

    @classmethod
    def for_data(cls, observed: Observed, num_states: int) -> Self:
        """An emission of the right shape and rough scale for the data; its states may be alike."""
        raise TypeError(f"{cls.__name__} cannot build itself from data; pass an instance of it.")


def within(name: Any, roles: list[Role]) -> list[Role]:
    """The roles of a part, as the emission that holds it names them."""
    return [role._replace(name=f"{name}.{role.name}") for role in roles]
