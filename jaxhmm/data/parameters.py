"""Check natural parameters, and turn them into the unconstrained leaves that models store."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.data.sequences import as_text

ROW_SUM_TOLERANCE = 0.01  # books print rounded tables


def namespace(*values: Any) -> ModuleType:
    """NumPy for concrete values, so that they are checked and transformed in float64."""
    return jnp if is_traced(values) else np


def read(name: str, value: Any) -> Any:
    """A parameter as finite floating-point numbers."""
    value = checks.numbers(name, value)
    value = value.astype(checks.default_float()) if is_traced(value) else np.array(value, float)
    return require(name, value, namespace(value).isfinite(value), "it must be finite.")


def require(name: str, values: Any, holds: Any, advice: str) -> Any:
    """Raise where a condition on concrete values fails; if they are traced, put NaN there."""
    if is_traced(holds):
        return jnp.where(holds, values, jnp.nan)
    checks.reject(name, values, ~holds, advice)
    return values


def leaf(name: str, values: Any) -> Array:
    return jax.device_put(checks.cast(name, values, checks.default_float()))


def probabilities(name: str, value: Any) -> Any:
    values = read(name, value)
    return require(name, values, values >= 0, "a probability cannot be negative.")


def positive(name: str, value: Any) -> Any:
    values = read(name, value)
    return require(name, values, values > 0, "it must be positive.")


def log(values: Any) -> Any:
    """Keeping zeros out of the logarithm keeps NaN out of its gradient."""
    xp = namespace(values)
    return xp.where(values == 0, -xp.inf, xp.log(xp.where(values == 0, 1, values)))


def log_odds(name: str, value: Any) -> Any:
    probs = probabilities(name, value)
    probs = require(name, probs, probs <= 1, "a probability cannot be over 1.")
    return log(probs) - log(1 - probs)


def row_sums(values: Any, owners: np.ndarray | None) -> Any:
    """Rows lie along the last axis, unless `owners` gives the row of each entry."""
    if owners is None:
        return values.sum(-1)
    if isinstance(values, np.ndarray):
        return np.bincount(owners, values)
    return jax.ops.segment_sum(values, owners, int(owners.max()) + 1)


def _for_entries(of_rows: Any, owners: np.ndarray | None) -> Any:
    return of_rows[..., None] if owners is None else of_rows[owners]


def log_row_sums(logs: Array, owners: np.ndarray | None) -> Array:
    """For each entry, the log of its row's total."""
    if owners is None:
        return LogSumExp().sum(logs, -1)
    peaks = jax.ops.segment_max(jax.lax.stop_gradient(logs), owners, int(owners.max()) + 1)[owners]
    peaks = jnp.where(peaks == -jnp.inf, 0, peaks)
    return peaks + log(row_sums(jnp.exp(logs - peaks), owners))[owners]


def log_rows(name: str, probs: Any, owners: np.ndarray | None = None) -> Any:
    """The logs of distributions, each normalised."""
    sums = row_sums(probs, owners)
    advice = f"it must be within {ROW_SUM_TOLERANCE} of 1. Divide each distribution by its sum."
    sums = require(f"the sum of {name}", sums, abs(sums - 1) <= ROW_SUM_TOLERANCE + 1e-6, advice)
    return log(probs) - _for_entries(log(sums), owners)


def table(name: str, value: Any, columns: str) -> Array:
    """The leaf for one distribution for each state."""
    probs = probabilities(name, value)
    if probs.ndim != 2 or not probs.size:
        raise ValueError(f"{name} has shape {probs.shape}, but must be [states, {columns}].")
    return leaf(name, log_rows(name, probs))


def log_softmax(logits: Array, owners: np.ndarray | None = None) -> Array:
    """Normalise each row; unlike JAX's, its derivatives are finite at -inf."""
    return logits - log_row_sums(logits, owners)


def log_shares(
    counts: Array, free: Array, otherwise: Array, owners: np.ndarray | None = None
) -> Array:
    """The logits that make the `free` entries of each row of counts most likely."""
    counts = jnp.where(free, counts, 0)
    totals = _for_entries(row_sums(counts, owners), owners)
    return jnp.where(totals > 0, jnp.log(counts / jnp.where(totals > 0, totals, 1)), otherwise)


def distinct(name: str, labels: Any, count: int, of: str) -> tuple:
    """Names of states or symbols, as a tuple of plain Python values."""
    if isinstance(labels, set | frozenset):
        raise TypeError(f"{name} is a set, which has no order; give a list.")
    labels = as_text(labels, name)
    labels = tuple(labels.tolist() if hasattr(labels, "tolist") else labels)
    labels = tuple(x.item() if isinstance(x, np.generic) else x for x in labels)
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} entries, but there are {count} {of}.")
    seen: set = set()
    for label in labels:
        if label is None or label in seen:
            raise ValueError(f"{name} holds {label!r}; each must be distinct, and none None.")
        seen.add(label)
    return labels
