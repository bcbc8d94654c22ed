"""More than the one best path: the k best, and draws from the posterior."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core import tasks
from jaxhmm.core.derivatives import solve
from jaxhmm.core.problem import Problem
from jaxhmm.core.recursions import Sweep, Trellis, sweep, traceback
from jaxhmm.core.results import Path
from jaxhmm.core.schedules import Method, plain
from jaxhmm.core.scores import path_score
from jaxhmm.core.semirings import MaxPlus, TopPaths


class Draws(NamedTuple):
    log_weight: Array
    states: Array  # [..., n, T]


@dataclass(frozen=True)
class Best:
    """The operation that finds this many best paths."""

    count: int

    def __call__(self, problem: Problem, method: Method) -> Path:
        return _best(self.count, problem)


@dataclass(frozen=True)
class Sampled:
    """The operation that draws this many paths, given a key for each sequence."""

    count: int

    def __call__(self, problem: Problem, method: Method, keys: Array) -> Draws:
        log_weight, (filtered, *_), *_ = solve(tasks.FORWARD_TABLE, method, problem)
        return Draws(log_weight, _drawn(self.count, problem, log_weight, filtered, keys))


def _nth_best(scores: Array, rank: Array, _: None) -> tuple[Array, Array]:
    """Ties fall in a fixed order, so different ranks are different paths."""
    count = scores.shape[1]
    return jnp.divmod(lax.top_k(scores.ravel(), count)[1][rank], count)


@partial(jax.jit, static_argnums=0)
def _best(count: int, problem: Problem) -> Path:
    problem, ranks = problem.emitted(), jnp.arange(count, dtype=jnp.int32)

    def of_sequence(trellis: Trellis) -> tuple[Array, Array]:
        trellis = replace(
            trellis,
            initial=jnp.where(ranks[None] == 0, trellis.initial[:, None], -jnp.inf),
            emission=(trellis.emission - MaxPlus().offset(trellis.emission, 1))[..., None],
            final=trellis.final[:, None],
            active=trellis.active[..., None],
        )
        ring = TopPaths()
        swept = sweep(ring, trellis)
        swept = swept._replace(totals=swept.totals[..., :1])
        paths = jax.vmap(lambda rank: traceback(trellis, swept, _nth_best, rank))(ranks)
        possible = ring.sum(swept.last + trellis.final)[0] > -jnp.inf
        return paths, jnp.where(trellis.active[0, 0], possible, ranks == 0)

    if problem.num_steps:
        states, possible = plain.each_sequence(of_sequence, lax.stop_gradient(problem))
    else:
        states = jnp.zeros((*problem.lengths.shape, count, 0), jnp.int32)
        possible = jnp.broadcast_to(ranks == 0, states.shape[:-1])
    scores = jax.vmap(path_score, (None, -2), -1)(problem, states)
    scores = jnp.where(possible | jnp.isnan(scores), scores, -jnp.inf)
    # Each path is scored afresh, and rounding may swap two that all but tie.
    order = jnp.argsort(-scores, stable=True)
    scores = jnp.take_along_axis(scores, order, -1)
    states = jnp.take_along_axis(states, order[..., None], -2)
    return Path(_marked(states, problem, scores), scores)


def _at_random(scores: Array, memory: None, uniform: Array) -> tuple[Array, None]:
    weights = jnp.exp(scores - scores.max())
    # Rounding in the running sum must not open a gap for a move of probability zero.
    edges = jnp.where(weights > 0, weights.cumsum(), 0)
    # A uniform number can be exactly 0, which would choose the first move however unlikely.
    return lax.argmax(edges >= (1 - uniform) * edges.max(), 0, jnp.int32), memory


@partial(jax.jit, static_argnums=0)
def _drawn(count: int, problem: Problem, log_weight: Array, filtered: Array, keys: Array) -> Array:
    def of_sequence(trellis: Trellis, key: Array) -> Array:
        rows = trellis.emission
        last = rows[jnp.maximum(trellis.active.sum() - 1, 0)]
        swept = Sweep(rows, rows, MaxPlus(16).offset(rows, 1), last)

        def draw(uniform: Array) -> Array:
            return traceback(trellis, swept, _at_random, None, (uniform[1:], uniform[0]))

        # With the steps first, a step's noise does not depend on the padding after it.
        return jax.vmap(draw, 1)(jax.random.uniform(key, (len(rows) + 1, count), rows.dtype))

    if not problem.num_steps:
        return jnp.zeros((*problem.lengths.shape, count, 0), jnp.int32)
    problem = lax.stop_gradient(replace(problem, observations=filtered, emit=None))
    return _marked(plain.each_sequence(of_sequence, problem, keys), problem, log_weight[..., None])


def _marked(states: Array, problem: Problem, log_weight: Array) -> Array:
    """-1 in padding, and throughout a path that does not exist."""
    exists = jnp.isfinite(log_weight)[..., None] & problem.active()[..., None, :]
    return jnp.where(exists, states, -1)
