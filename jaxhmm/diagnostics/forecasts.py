"""Where a sequence goes next."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import labels as known_states
from jaxhmm import limits, runner
from jaxhmm.core import checks
from jaxhmm.core.problem import Problem
from jaxhmm.core.schedules import Method
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.core.structures import Structure
from jaxhmm.data import sequences
from jaxhmm.data.sequences import Sequences
from jaxhmm.diagnostics import states
from jaxhmm.diagnostics.predictive import Forecast, Mixtures, conditioned
from jaxhmm.emissions import Autoregression, Emission, Independent, Mixture, Recent
from jaxhmm.emissions.base import Driven
from jaxhmm.fitting.precision import in_float64
from jaxhmm.model import HMM, ready
from jaxhmm.view import Moved, View


class _Next(NamedTuple):
    log_likelihood: Array
    log_probs: Array  # [..., S]: of the expanded state after the last step, before any driven move


@in_float64
def forecast(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    steps: int,
    inputs: Any = None,
    future_inputs: Any = None,
    key: Array | None = None,
    num_samples: int = 10_000,
) -> Forecast:
    """The distribution of the state and the observation at each of the next `steps` steps.

    It is exact, but for an autoregression's observations after the first step. Those are averages
    over `num_samples` simulated continuations, drawn with `key` or else a fixed one.

    Args:
        inputs: those of the data.
        future_inputs: `[..., steps, P]`, for a model that takes inputs.

    >>> from jaxhmm import emissions
    >>> model = HMM([1, 0], [[0.9, 0.1], [0, 1]], emissions.Poisson([1, 11]))
    >>> ahead = forecast(model, [2], steps=2)
    >>> print(ahead.probs[-1].round(3), ahead.mean.round(3))
    [0.81 0.19] [2.  2.9]
    """
    model, steps = ready(model), checks.positive_count("steps", steps)
    chain, view, dynamics = model._for_core()
    read = sequences.read(data, lengths, view, inputs)
    items = read if isinstance(read, list) else [read]
    batch = (len(read),) if isinstance(read, list) else read.lengths.shape
    future = _read_future(future_inputs, batch, steps, view.num_inputs)
    lags, count = view.emission.num_lags, math.prod(batch)
    samples = checks.positive_count("num_samples", num_samples) if lags and steps > 1 else 1
    width = view.num_expanded + (lags + 1) * math.prod(view.event_shape)
    if (size := 8 * count * steps * samples * width) > limits.result_bytes:
        raise ValueError(
            f"The forecast would take {size / 2**30:.3g} GiB, more than jaxhmm.limits.result_bytes. "
            "Ask for fewer sequences, steps or samples."
        )
    labels, moves = known_states.read(None, read, ()), chain[1]
    start = runner.run(_next, "auto", (chain, view, dynamics), read, labels).log_probs
    start, history = start.reshape(count, view.num_expanded), _last_values(items, view, lags)
    started = np.concatenate([np.ravel(item.lengths) for item in items]) > 0
    probs, weights = _spread(moves, view, start, future, started)
    if not lags or steps == 1:
        pasts = jax.tree.map(lambda x: np.repeat(x[:, None, None], steps, 1), history)
    else:
        key = jax.random.key(0) if key is None else key
        keys = jax.random.split(key, (count, samples))
        weights, pasts = _simulated(moves, view, start, future, history, keys)
    mixtures = Mixtures(view.emission, weights, pasts, future[..., : view.emission.num_inputs])
    probs = np.array(probs).reshape(*batch, steps, model.num_states)
    return Forecast(probs, jax.device_get(mixtures))


def _read_future(given: Any, batch: tuple[int, ...], steps: int, width: int) -> np.ndarray:
    """`[N, steps, P]`."""
    if (given is None) == bool(width):
        raise ValueError(
            f"This model needs `future_inputs=`, with {width} for each of the {steps} steps ahead."
            if width
            else "future_inputs is given, but this model takes no inputs."
        )
    if width:
        given = sequences.read_inputs("future_inputs", given, np.full(batch, steps), steps, width)
    return np.reshape(given if width else [], (math.prod(batch), steps, width))


def _last_values(items: list[Sequences], view: View, lags: int) -> Any:
    """`[N, lags, ...]`, encoded."""

    def of_item(item: Sequences) -> Any:
        advice = f"an autoregression needs {lags} steps to go on from."
        checks.reject(f"the length of {item.name}", item.lengths, item.lengths < lags, advice)
        values, axis = item.values, item.lengths.ndim
        values = view.encode(np.asarray(values)) if isinstance(values, jax.Array) else values
        times = np.reshape(item.lengths, (-1, 1)) + np.arange(-lags, 0)
        rows = np.arange(len(times))[:, None]
        return jax.tree.map(lambda x: x.reshape(len(rows), *x.shape[axis:])[rows, times], values)

    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(of_item, items))


@partial(jax.jit, static_argnums=1)
def _next(problem: Problem, method: Method) -> _Next:
    """A filter that keeps no table, and is not told that the sequence ends."""
    flat, ring = problem.flattened(), LogSumExp(8)
    propagate = problem.transition.propagator(ring)

    def step(carry: tuple[Array, Array], now: tuple) -> tuple[tuple[Array, Array], None]:
        (predicted, so_far), (x, active) = carry, now
        joint = predicted + flat.emit(x, active).T  # type: ignore[misc]
        total = ring.sum(joint)
        predicted = jnp.where(active[None], propagate(ring.divide(joint, total)), predicted)
        return (predicted, so_far + jnp.where(active, total[0], 0)), None

    start = jnp.tile(flat.log_initial[:, None], (1, flat.num_sequences))
    in_time = jax.tree.map(lambda x: x.swapaxes(0, 1), (flat.observations, flat.active()))
    (predicted, total), _ = lax.scan(step, (start, jnp.zeros(flat.num_sequences)), in_time)
    predicted = jnp.where(total[None] > -jnp.inf, predicted, jnp.nan)
    shape = problem.lengths.shape
    return _Next(total.reshape(shape), predicted.T.reshape(*shape, problem.num_states))


def _arrived(view: View, predicted: Array, inputs: Array, moved: Array) -> Array:
    return states.tilted(view, predicted, Moved((), inputs[view.emission.num_inputs :], moved))


@jax.jit
def _spread(
    moves: Structure, view: View, start: Array, future: Array, started: Array
) -> tuple[Array, Array]:
    """The states' probabilities `[N, steps, K]`, and the emitting ones' logs `[N, steps, 1, E]`."""
    propagate = moves.propagator(LogSumExp())

    def step(predicted: Array, now: tuple) -> tuple[Array, tuple[Array, Array]]:
        logs = _arrived(view, predicted, *now)
        return propagate(logs), (view.folded(jnp.exp(logs)), states.emitting(view, logs)[None])

    def of_sequence(start: Array, future: Array, started: Array) -> tuple[Array, Array]:
        moved = (jnp.arange(len(future)) > 0) | started  # no move leads to a first step
        return lax.scan(step, start, (future, moved))[1]

    return jax.vmap(of_sequence)(start, future, started)


@jax.jit
def _simulated(
    moves: Structure, view: View, start: Array, future: Array, history: Any, keys: Array
) -> tuple[Array, Any]:
    """Each continuation's weights on the emitting states, and its lags, as `[N, steps, M, ...]`.

    A continuation never ends, but carries the chance that it would have got so far.
    """
    ring, emission = LogSumExp(), view.emission
    propagate = moves.propagator(ring)

    def step(carry: tuple, now: tuple) -> tuple[tuple, tuple]:
        (predicted, past), (inputs, key) = carry, now
        logs = _arrived(view, predicted, inputs, jnp.array(True))
        choosing, drawing = jax.random.split(key)
        state = jax.random.categorical(choosing, logs)
        last = jax.tree.map(lambda x: x[-1], past)
        x = conditioned(emission, past, last, inputs[: emission.num_inputs])
        new = _drawn(emission, drawing, view.reported(state, view.emitting), x)
        later = jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), past, new)
        alone = jnp.where(jnp.arange(len(logs)) == state, ring.sum(logs), -jnp.inf)
        return (propagate(alone), later), (states.emitting(view, logs), past)

    def continuation(start: Array, future: Array, past: Any, key: Array) -> tuple:
        return lax.scan(step, (start, past), (future, jax.random.split(key, len(future))))[1]

    return jax.vmap(jax.vmap(continuation, (None, None, None, 0), 1))(start, future, history, keys)


def _drawn(emission: Emission, key: Array, state: Array, x: Any) -> Any:
    """One encoded observation, given its lags. A part that no later step looks at is not drawn."""
    if isinstance(emission, Recent):
        return _drawn(emission.base, key, state, x)
    if isinstance(emission, Independent):
        each = zip(emission.parts, jax.random.split(key, len(x)), x, strict=True)
        return tuple(_drawn(part, own_key, state, own) for part, own_key, own in each)
    if not emission.num_lags:
        return x.response if isinstance(x, Driven) else x
    if isinstance(emission, Mixture):
        choosing, drawing = jax.random.split(key)
        draws = jnp.stack([_drawn(part, drawing, state, x) for part in emission.components])
        return draws[jax.random.categorical(choosing, emission.logits[state])]
    if isinstance(emission, Autoregression):
        drawn = emission._drawn_means(state, x.inputs) + emission._noise.draw(key, state)
        return drawn.reshape(emission.event_shape)
    raise NotImplementedError(
        f"A {type(emission).__name__} with lags cannot be simulated, so it can be forecast only "
        "with steps=1."
    )
