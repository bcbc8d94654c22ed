"""A chain that starts in its stationary distribution."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.data import parameters
from jaxhmm.emissions.least_squares import matmul
from jaxhmm.transitions.dynamics import Dynamics

SQUARINGS = 64


def log_stationary(logits: Array) -> Array:
    """Where the chain settles from an even start.

    Squaring subtracts nothing, so unlike a linear solve it keeps a sticky chain's precision, and
    it takes reducible chains. Staying put half the time removes any period.
    """

    def square(matrix: Array, _: None) -> tuple[Array, None]:
        matrix = matmul(matrix, matrix)
        return matrix / matrix.sum(1, keepdims=True), None

    moves = jnp.exp(parameters.log_softmax(logits))
    lazy = (moves + jnp.eye(len(moves), dtype=moves.dtype)) / 2
    return parameters.log(lax.scan(square, lazy, length=SQUARINGS)[0].mean(0))


def improved_moves(
    logits: Array, starts: Array, moves: Array, fitted: Callable, dynamics: Dynamics
) -> Array:
    """The M-step for transitions that also set the start. It has no closed form.

    The starts' gradient counts as extra moves, and we go as far that way as helps.
    `fitted` gives the logits for a matrix of counts.
    """

    def weighted(counts: Array, logs: Array) -> Array:
        return jnp.where(counts > 0, counts * logs, 0).sum()

    def start_score(logits: Array) -> Array:
        return weighted(starts, log_stationary(dynamics.matrix(logits)))

    owners = dynamics.owners(logits)
    now = parameters.log_softmax(logits, owners)
    slope, probs = jax.grad(start_score)(now), jnp.exp(now)

    def candidate(damping: Array) -> tuple[Array, Array]:
        counts = moves + damping * starts.sum() * probs
        trial = fitted(jnp.maximum(counts + slope, counts / 16))
        gain = weighted(moves, parameters.log_softmax(trial, owners) - now) + start_score(trial)
        return trial, jnp.where(jnp.isnan(gain), -jnp.inf, gain)

    trials, gains = jax.vmap(candidate)(jnp.append(0, 4.0 ** jnp.arange(-1, 7)).astype(now.dtype))
    return jnp.where(gains.max() >= start_score(now), trials[gains.argmax()], logits)
