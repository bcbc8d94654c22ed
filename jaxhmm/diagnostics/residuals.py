"""Normal pseudo-residuals."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import labels as known_states
from jaxhmm import runner
from jaxhmm.core import operations, sizes, tasks
from jaxhmm.core.derivatives import solve
from jaxhmm.core.problem import Problem
from jaxhmm.core.schedules import Method
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.data import sequences
from jaxhmm.diagnostics import states
from jaxhmm.emissions import Emission, Independent, VonMises, lanes, tails
from jaxhmm.emissions.base import Driven
from jaxhmm.emissions.composite import Composite
from jaxhmm.fitting.precision import in_float64
from jaxhmm.model import HMM, ready
from jaxhmm.view import View

BLOCK = 1 << 13  # states times steps: a continued fraction runs until a whole block has settled


class _Residuals(NamedTuple):
    log_likelihood: Array
    emission: Array  # [..., T, *event_shape], under a name that is cut to each sequence's length


@in_float64
def pseudo_residuals(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    kind: Literal["forecast", "ordinary"] = "forecast",
    key: Array | None = None,
) -> Any:
    """Φ⁻¹ of each observation's place in its distribution: standard normal if the model is right.

    The result is laid out as the data is, in NumPy, with NaN where an observation is missing,
    padded or taken as given, and throughout an impossible sequence. Each column of a vector is
    placed in its own marginal distribution, and is NaN if that has no order, as symbols have none.

    Args:
        kind: `"forecast"` conditions on the earlier steps, which makes the residuals independent;
            `"ordinary"` on all the other steps.
        key: a value with a probability of its own, such as a count, covers an interval. The
            residual is at its middle; or with a key, at a random point, which is exactly normal.

    >>> from jaxhmm import emissions
    >>> model = HMM([1], [[1]], emissions.Gaussian([10], [4]))
    >>> print(pseudo_residuals(model, [12, None, 6]).round(3))
    [ 1. nan -2.]
    """
    if kind not in ("forecast", "ordinary"):
        raise ValueError(f'kind is {kind!r}; choose "forecast" or "ordinary".')
    chain, view, dynamics = ready(model)._for_core()
    if kind == "ordinary" and view.emission.num_lags:
        raise ValueError(
            'Later steps of an autoregression depend on each observation, so use kind="forecast".'
        )
    if kind == "forecast":  # it must not look ahead to the end
        chain = *chain[:2], jnp.zeros_like(chain[2])
    read = sequences.read(data, lengths, view, inputs)
    items = read if isinstance(read, list) else [read]
    steps = sum(item.lengths.size * item.steps for item in items)
    sizes.check(operations.forward, len(items), steps, view.num_expanded, 0)
    operation, labels = _Place(kind == "ordinary"), known_states.read(None, read, ())
    found = runner.run(operation, "auto", (chain, view, dynamics), read, labels, key=key).emission
    return found if isinstance(read, list) else np.array(found)


@dataclass(frozen=True)
class _Place:
    """The operation. It keys a compiled program, so it holds nothing of the model."""

    looks_ahead: bool

    def __call__(self, problem: Problem, method: Method, keys: Array | None = None) -> _Residuals:
        predicted = solve(tasks.PREDICTION_TABLE, method, problem)
        rows = predicted.steps[0]  # each state's weight before the step's emission, up to a factor
        if self.looks_ahead:
            rows += operations.backward(problem, method).log_table
        view, x = problem.emit.args[0], problem.observations.observations  # type: ignore[union-attr]
        if isinstance(x, jax.Array) and not (view.num_inputs or view.num_lags):
            x = view.encode(x)
        counted = problem.active() & (predicted.log_weight > -jnp.inf)[..., None]
        return _Residuals(predicted.log_weight, _placed(view, x, rows, counted, keys))


@jax.jit
def _placed(view: View, x: Any, rows: Array, counted: Array, keys: Array | None) -> Array:
    shape = *counted.shape, *view.event_shape
    if not counted.size:
        return jnp.zeros(shape)
    columns = np.prod(view.event_shape, dtype=int)
    if keys is None:
        shares = jnp.full((*counted.shape, columns), 0.5)
    else:
        draw = partial(jax.random.uniform, shape=(counted.shape[-1], columns), minval=1e-300)
        shares = jax.vmap(draw)(keys.reshape(-1, *keys.shape[counted.ndim - 1 :]))
        shares = shares.reshape(*counted.shape, columns)
    size = min(max(BLOCK // view.emitting, 16), counted.size)

    def in_blocks(y: Array) -> Array:
        y = y.reshape(counted.size, *y.shape[counted.ndim :])
        y = jnp.pad(y, [(0, -len(y) % size)] + [(0, 0)] * (y.ndim - 1))
        return y.reshape(-1, size, *y.shape[1:])

    def of_block(block: tuple) -> Array:
        x, rows, counted, shares = block
        x = view.blanked(x, counted)
        weights = states.emitting(view, states.tilted(view, rows, x)).T[:, None]
        ring, own = LogSumExp(16), _in_range(view.emission, view.own(x))
        weights -= ring.sum(weights)
        below, at, above = (ring.sum(weights + y)[0] for y in view.emission.log_tails(own))
        scores = tails.normal_score(
            jnp.logaddexp(below, at + jnp.log(shares.T)),
            jnp.logaddexp(above, at + jnp.log1p(-shares.T)),
        )
        return jnp.where(
            counted[None] & ~jnp.isnan(_columns(view.emission, own)), scores, jnp.nan
        ).T

    found = lax.map(of_block, jax.tree.map(in_blocks, (x, rows, counted, shares)))
    return found.reshape(-1, columns)[: counted.size].reshape(shape)


def _in_range(emission: Emission, x: Any) -> Any:
    """With angles strictly between -π and π: those are one, so neither is infinitely far out."""
    if isinstance(emission, Independent):
        return tuple(_in_range(*pair) for pair in emission._with_own(x))
    if isinstance(emission, Composite):
        return _in_range(emission._parts[0], x)
    if not isinstance(emission, VonMises):
        return x
    return jnp.clip(jnp.arctan2(jnp.sin(x), jnp.cos(x)), 1e-6 - np.pi, np.pi - 1e-6)


def _columns(emission: Emission, x: Any) -> Array:
    """`[D, ...]`: the observations themselves."""
    if isinstance(emission, Independent):
        return jnp.concatenate([_columns(*pair) for pair in emission._with_own(x)])
    if isinstance(emission, Composite):
        return _columns(emission._parts[0], x)
    return lanes.as_columns(x.response if isinstance(x, Driven) else x, emission.event_shape)
