"""Draw a sequence from a model."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.semirings import with_lanes
from jaxhmm.transitions.dynamics import Chain
from jaxhmm.view import Moved, View, log_moves


class Sample(NamedTuple):
    """A sequence drawn from a model."""

    states: Array
    """`[T]`; -1 once the sequence has ended."""
    observations: Array
    """`[T, *event_shape]`; -1 or NaN once the sequence has ended."""

    @property
    def length(self) -> Array:
        """The number of steps before the sequence ended."""
        return (self.states >= 0).sum(-1)


@partial(jax.jit, static_argnums=(0, 1))
def draw(length: int, may_end: bool, chain: Chain, view: View, key: Array, inputs: Any) -> Sample:
    path_key, emission_key = jax.random.split(key)
    path = _path(length, may_end, chain, view, path_key, inputs)
    own = view.emission.num_inputs
    emitting = jnp.maximum(view.reported(path, view.emitting), 0)
    observations = view.emission.sample(emission_key, emitting, *([inputs[:, :own]] if own else []))
    blank = jnp.nan if jnp.issubdtype(observations.dtype, jnp.floating) else -1
    ended = with_lanes(path < 0, observations.ndim)
    return Sample(view.reported(path), jnp.where(ended, blank, observations))


def _path(length: int, may_end: bool, chain: Chain, view: View, key: Array, inputs: Any) -> Array:
    """Expanded states, and -1 after the end. Adding Gumbel noise makes an argmax a draw."""
    log_initial, moves, log_final = chain
    if not length:
        return jnp.zeros(0, jnp.int32)
    tilts = None
    if view.tilt is not None:
        driving = Moved((), inputs[1:, view.emission.num_inputs :], jnp.ones(length - 1, bool))
        tilts = log_moves(view.tilt, driving).reshape(length - 1, *view.tilt[0].shape)

    def step(state: Array, given: tuple) -> tuple[Array, Array]:
        noise, tilt = given
        targets, weights = moves.row(jnp.maximum(state, 0))
        weights = weights if tilt is None else tilt[view.reported(state)]
        pick = jnp.argmax(jnp.append(weights, log_final[state] if may_end else -jnp.inf) + noise)
        following = pick if targets is None else targets[pick]
        state = jnp.where((state < 0) | (pick == len(weights)), -1, following).astype(jnp.int32)
        return state, state

    ways = len(moves.row(jnp.int32(0))[1])
    noise = jax.random.gumbel(key, (length, ways + 1), log_initial.dtype)
    if ways == len(log_initial):
        first = jnp.argmax(log_initial + noise[0, :-1]).astype(jnp.int32)
    else:
        first = jax.random.categorical(jax.random.fold_in(key, 1), log_initial).astype(jnp.int32)
    return jnp.append(first, lax.scan(step, first, (noise[1:], tilts))[1])
