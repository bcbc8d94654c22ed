"""The distribution of future observations."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import runner
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.data import sequences
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import as_array, as_floats
from jaxhmm.emissions import Categorical, Emission, Mixture, Recent
from jaxhmm.emissions.composite import pooled_moments
from jaxhmm.fitting.precision import in_float64


class Mixtures(NamedTuple):
    """For N sequences and H steps, a mixture over M continuations and E emitting states."""

    emission: Emission
    log_weights: Any  # [N, H, M, E], up to a constant
    pasts: Any  # [N, H, M, lags, ...], encoded
    inputs: Any  # [N, H, P]


def conditioned(emission: Emission, past: Any, value: Any, inputs: Array) -> Any:
    """One encoded observation as `log_density` takes it, after those in `past`."""
    window = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new[None].astype(old.dtype)]), past, value
    )
    inputs = jnp.tile(inputs[None], (emission.num_lags + 1, 1))
    return jax.tree.map(lambda x: x[-1], emission.conditioned(window, inputs))


@dataclass(frozen=True, eq=False)
class Forecast:
    """What `forecast` returns, in NumPy. `...` is the data's batch.

    The observation's distribution at a step is given that the sequence gets that far. It is NaN
    where the sequence cannot, and everything is NaN after impossible data.
    """

    probs: np.ndarray
    """`[..., steps, K]`. With `final`, each row sums to the chance of not having ended before."""
    _mixtures: Mixtures

    def __repr__(self) -> str:
        return f"Forecast(probs={np.array2string(self.probs, precision=4, prefix=' ' * 15)})"

    @property
    def mean(self) -> np.ndarray:
        """`[..., steps, *event_shape]`."""
        return self._moments[0]

    @property
    def variance(self) -> np.ndarray:
        """`[..., steps, *event_shape]`: each column's own."""
        return self._moments[1]

    @cached_property
    @in_float64
    def symbol_probs(self) -> np.ndarray:
        """`[..., steps, Q]`, in the order of a `Categorical`'s symbols."""
        emission = part = self._mixtures.emission
        while isinstance(part, Mixture | Recent):
            part = part._parts[0]
        if not isinstance(part, Categorical):
            raise TypeError(f"{type(emission).__name__} has no symbols; use log_density(values).")
        codes = np.arange(len(part.symbols))
        codes[len(part.alphabet.symbols) :] = part.alphabet.unknown_code
        found = np.array(_symbol_probs(self._mixtures, codes))
        return found.reshape(*self.probs.shape[:-1], len(codes))

    @in_float64
    def log_density(self, values: Any) -> np.ndarray:
        """`[..., steps]`: the log of each step's own density or probability, at `values`.

        They are `[..., steps, *event_shape]`, or broadcast to that.
        """
        emission, values, steps = self._mixtures.emission, self._read(values), self.probs.shape[:-1]
        encoded, lengths = emission.encode(values), np.full(steps[:-1], steps[-1])
        given = Sequences("values", values, encoded, lengths, steps[-1])
        runner.check_observations(emission, [given])
        return np.array(_log_density(self._mixtures, self._flat(encoded))).reshape(steps)

    @in_float64
    def cdf(self, values: Any) -> np.ndarray:
        """`[..., steps, *event_shape]`: the chance of no more than `values`, column by column."""
        x = as_floats(self._read(values))
        found = np.exp(self._tails(np.where(np.isfinite(x), x, 0))[0])
        return np.where(np.isfinite(x) | np.isnan(found), found, np.heaviside(x, 0))

    @in_float64
    def quantile(self, q: float) -> np.ndarray:
        """`[..., steps, *event_shape]`: the least value whose `cdf` is at least `q`."""
        if not 0 < q < 1:
            raise ValueError(f"q is {q}, but must be between 0 and 1.")
        # Floats are ordered as their bits are, so 64 halvings end exactly on any atom.
        reach = np.full(self._shape, 1e150).view(np.int64)
        low, high = -reach, reach
        for _ in range(64):
            middle = low // 2 + high // 2 + (low % 2 | high % 2)
            at_most, more = self._tails(_floats(middle))
            short = at_most < math.log(q) if q <= 0.5 else more > math.log1p(-q)
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        found = np.where(abs(_floats(high)) < 1e-300, 0, _floats(high))
        return np.where(high > 1 - reach, found, np.nan)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that has at least this probability."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}, but must be between 0 and 1.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.probs.shape[:-1] + self._mixtures.emission.event_shape

    @cached_property
    @in_float64
    def _moments(self) -> np.ndarray:
        return np.array(_moments(self._mixtures)).reshape(2, *self._shape)

    def _tails(self, x: np.ndarray) -> np.ndarray:
        encoded = self._flat(self._mixtures.emission.encode(x))
        return np.asarray(_log_tails(self._mixtures, encoded)).reshape(2, *self._shape)

    def _flat(self, encoded: Any) -> Any:
        """As `[N, H, ...]`."""
        flat, axes = self._mixtures.inputs.shape[:2], self.probs.ndim - 1
        return jax.tree.map(lambda x: x.reshape(*flat, *x.shape[axes:]), encoded)

    def _read(self, values: Any) -> np.ndarray:
        emission = self._mixtures.emission
        if hasattr(values, "iloc") and emission.column_names:  # a table, or one of its rows
            if absent := [name for name in emission.column_names if name not in values]:
                raise ValueError(f"values has no column {absent[0]!r}.")
            values = values[list(emission.column_names)]
        if emission.reads_text and sequences.is_text(values):
            values = list(sequences.as_text(values))
        elif emission.reads_text and sequences.holds_sequences(values, 0, True):
            values = [list(text) for text in values]
        values = as_array(values)
        try:
            return np.broadcast_to(values, self._shape)
        except ValueError:
            raise ValueError(
                f"values has shape {values.shape}, but must broadcast to {self._shape}."
            ) from None


def _floats(bits: np.ndarray) -> np.ndarray:
    return np.sign(bits) * abs(bits).view(np.float64)


def _laid_out(mixtures: Mixtures, values: Any) -> tuple[Array, Any]:
    """Normalised log-weights `[E, N, H, M]`, and observations `[N, H, M]` to go with them."""
    emission, logs, pasts, inputs = mixtures
    each = jax.vmap(lambda *given: conditioned(emission, *given), (0, None, None))
    logs = jnp.moveaxis(logs, -1, 0)
    return logs - _total(logs)[None, ..., None], jax.vmap(jax.vmap(each))(pasts, values, inputs)


def _total(logs: Array) -> Array:
    """Over the states, which come first, and the continuations, which come last."""
    return LogSumExp().sum(LogSumExp().sum(logs, 0), -1)[0, ..., 0]


@jax.jit
def _log_density(mixtures: Mixtures, values: Any) -> Array:
    logs, x = _laid_out(mixtures, values)
    return _total(logs + jnp.moveaxis(mixtures.emission.log_density(x), -1, 0))


@jax.jit
def _symbol_probs(mixtures: Mixtures, codes: Array) -> Array:
    weights = jax.nn.softmax(mixtures.log_weights[:, :, 0])
    return weights @ jnp.exp(mixtures.emission.log_density(codes)).T


@jax.jit
def _log_tails(mixtures: Mixtures, values: Any) -> tuple[Array, Array]:
    """`[N, H, D]`: of at most the values, and of more."""
    logs, x = _laid_out(mixtures, values)
    below, at, above = mixtures.emission.log_tails(x)
    at_most, more = (_total(logs[:, None] + y) for y in (jnp.logaddexp(below, at), above))
    return jnp.moveaxis(at_most, 0, -1), jnp.moveaxis(more, 0, -1)


@jax.jit
def _moments(mixtures: Mixtures) -> Array:
    emission = mixtures.emission
    blank = jnp.zeros((*mixtures.inputs.shape[:2], *emission.event_shape))
    logs, x = _laid_out(mixtures, emission.encode(blank))
    parts = jnp.broadcast_arrays(jnp.exp(logs)[:, None], *emission.moments(x))
    merged = (lax.collapse(jnp.moveaxis(y, -1, 0), 0, 2) for y in parts)
    found = jnp.where(
        jnp.isnan(logs[None, :1, ..., 0]), jnp.nan, jnp.stack(pooled_moments(*merged))
    )
    return jnp.moveaxis(found, 1, -1)
