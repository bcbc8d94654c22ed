"""Forced alignment: only the paths that pass through given states in order.

Each place n in the order becomes two states: 2n on entering it, and 2n + 1 on staying. A move's
weight then follows from its target, and rides with the emissions, so a batch shares one chain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.derivatives import solve
from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.results import Path, Posterior
from jaxhmm.core.schedules import Method
from jaxhmm.core.schedules.plans import Shape
from jaxhmm.core.schedules.pooling import Totals
from jaxhmm.core.structures import Banded, Graph
from jaxhmm.core.tasks import LIKELIHOOD


@dataclass(frozen=True)
class Aligned:
    """An operation, on the paths that follow `order` `[..., N]`: states, and then -1."""

    operation: Callable

    @staticmethod
    def shape(own: Shape, order: Array) -> Shape:
        """That of the problem which is solved in the end."""
        states = 2 * order.shape[-1]
        return Shape(own.sequences, own.steps, states, 2 * states, Banded, one_way=True)

    def __call__(self, problem: Problem, method: Method, order: Array) -> Any:
        result = self.operation(along(problem, order), method)
        if isinstance(result, Path):
            return result._replace(states=_states(result.states, order))
        if isinstance(result, Posterior):
            return result._replace(probs=_probs(result.probs, order, problem.log_initial))
        return result


@lru_cache(maxsize=64)
def _graph(places: int) -> Graph:
    sources = np.arange(2 * places).repeat(2)
    targets = sources // 2 * 2 + np.tile([1, 2], 2 * places)
    inside = targets < 2 * places
    return Graph(2 * places, sources[inside], targets[inside])


@jax.jit
def along(problem: Problem, order: Array) -> Problem:
    problem, places = problem.emitted(), order.shape[-1]
    states, count = jnp.maximum(order, 0), (order >= 0).sum(-1, keepdims=True)
    place = jnp.broadcast_to(jnp.arange(places), order.shape)
    weight = problem.transition.weight
    entering = jnp.where(
        place == 0, problem.log_initial[states], weight(jnp.roll(states, 1, -1), states)
    )
    moves = jnp.where(
        (place < count)[..., None], jnp.stack([entering, weight(states, states)], -1), -jnp.inf
    )

    active = problem.active()
    is_last = active & ~jnp.pad(
        active[..., 1:], [(0, 0)] * (active.ndim - 1) + [(0, min(problem.num_steps, 1))]
    )
    ending = jnp.where(place == count - 1, problem.log_final[states], -jnp.inf)
    emitted = jnp.take_along_axis(problem.observations, states[..., None, :], -1)
    emitted += jnp.where(is_last[..., None], ending[..., None, :], 0)
    emitted = (emitted[..., None] + moves[..., None, :, :]).reshape(*active.shape, 2 * places)

    in_order = ((order >= 0) == (place < count)) & (order >= -1) & (order < problem.num_states)
    sound = ((problem.observations < jnp.inf) | ~active[..., None]).all((-2, -1))
    lengths = jnp.where(problem.valid() & in_order.all(-1) & sound, problem.lengths, -1)
    graph, zeros = _graph(places), jnp.zeros(2 * places, emitted.dtype)
    chain = Banded(jnp.zeros(len(graph), emitted.dtype), graph)
    return Problem(zeros.at[1:].set(-jnp.inf), chain, zeros, emitted, lengths)


@partial(jax.jit, static_argnums=0)
def pooled(method: Method, problem: Problem, order: Array) -> Outcome:
    """As `schedules.pool`, on the paths that follow `order`. Counts are gradients."""
    assert problem.pool is not None
    (weights, tally), emitted = problem.pool, problem.emitted()

    def total(initial: Array, moves: Any, final: Array, emission: Array) -> tuple[Array, Array]:
        aligned = along(Problem(initial, moves, final, emission, problem.lengths), order)
        scores = solve(LIKELIHOOD, method, aligned).log_weight
        return (weights * jnp.where(weights > 0, scores, 0)).sum(), scores

    chain = problem.log_initial, problem.transition, problem.log_final
    (starts, moves, ends, probs), scores = jax.grad(total, range(4), has_aux=True)(
        *chain, emitted.observations
    )
    steps = problem.observations, probs, problem.active() & (weights > 0)[:, None]
    own = tally(*jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps))
    return Outcome(scores, (), (), Totals(starts, moves, ends, own))


@jax.jit
def _states(path: Array, order: Array) -> Array:
    return jnp.where(path < 0, -1, jnp.take_along_axis(order, jnp.maximum(path, 0) // 2, -1))


@jax.jit
def _probs(probs: Array, order: Array, like: Array) -> Array:
    def of_step(places: Array, order: Array) -> Array:
        return jnp.zeros_like(like).at[order].add(places[::2] + places[1::2])

    return jnp.vectorize(of_step, signature="(s),(n)->(k)")(probs, order[..., None, :])
