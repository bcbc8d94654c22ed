"""Settle which fitted state is which: a search finds them in any order."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm.emissions import Emission
from jaxhmm.emissions.base import Role
from jaxhmm.fitting.objective import Objective, Point
from jaxhmm.fitting.space import Space, map_roles
from jaxhmm.model import HMM

RULED_OUT = 1e4  # the cost of an observation that a state cannot emit, beyond that of any other


def sorted_states(space: Space, point: Point) -> Point:
    """By their emissions' first parameter."""
    key = jax.device_get(point.model.emission).sort_key
    if key is None:
        return point
    return _reordered(space, point, np.lexsort(key.reshape(len(key), -1).T[::-1]))


def named_states(objective: Objective, point: Point, *, frozen: bool) -> tuple[Objective, Point]:
    """Each name goes to the state that is most like the anchor's of that name."""
    space, anchor = objective.space, objective.space.anchor
    order, square = _matches(objective, point), (anchor.num_states,) * 2
    plain = anchor.transition_logits.shape == square and anchor.dynamics.has_m_step
    if plain and anchor.emission.sort_key is not None:
        return objective, _reordered(space, point, order)
    has_zeros = any(np.isinf(x).any() for x in jax.tree.leaves(anchor))
    if frozen or has_zeros or anchor.transition_logits.ndim == 1:
        return objective, point
    # These parameters cannot be moved from state to state, so the names move instead.
    names = tuple(anchor.states[i] for i in np.argsort(order))
    model, anchor, free = (x._with(states=names) for x in (point.model, anchor, space.free))
    space = space._with(anchor=anchor, free=free)
    return replace(objective, space=space), point._replace(model=model)


def _reordered(space: Space, point: Point, order: np.ndarray) -> Point:
    """Unless zeros or frozen entries tell the states apart."""

    def reordered(model: HMM) -> HMM:
        model = map_roles(lambda role, x: x if role.shared else x[order], model)
        return model._with(transition_logits=model.transition_logits[:, order])

    def held(role: Role, leaf: np.ndarray, free: np.ndarray) -> np.ndarray:
        return np.where(free | (role.kind == "auxiliary"), np.nan, leaf)

    point, anchor, free = jax.device_get((point, space.anchor, space.free))
    fixed = map_roles(held, anchor, free)
    each = zip(*map(jax.tree.leaves, (fixed, reordered(fixed))), strict=True)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in each):
        return point
    return point._replace(model=reordered(point.model), flows=point.flows[order])


@jax.jit
def _log_densities(emission: Emission, x: Any) -> Array:
    """`[N, K]`, by the latest state if it depends on several."""
    densities = emission.log_density(x)
    return densities.reshape(len(densities), -1, emission.num_states).max(1)


def _matches(objective: Objective, point: Point) -> np.ndarray:
    """For each of the anchor's states, the fitted one whose observations it should account for."""
    import optax

    x = objective.corpus.view.own(objective.corpus.sample)

    def scores(model: HMM) -> np.ndarray:
        logs = np.asarray(_log_densities(model.emission, x), np.float64)
        return np.fmax(logs, logs[np.isfinite(logs)].min(initial=0) - RULED_OUT)

    given, found = scores(objective.space.anchor), scores(point.model)
    shares = found + np.log(np.maximum(np.float64(point.visits), np.finfo(float).tiny))
    for axis in 1, 0:  # each observation among the states; then each state among the observations
        shares -= np.logaddexp.reduce(shares, axis, keepdims=True)
    costs = np.nan_to_num(-given.T @ np.exp(shares))
    costs -= costs.min(0)
    costs -= costs.min(1, keepdims=True)
    rows, columns = jax.device_get(jax.jit(optax.assignment.hungarian_algorithm)(costs))
    gain = costs.trace() - costs[rows, columns].sum()
    return columns[np.argsort(rows)] if gain > 1e-6 else np.arange(len(costs))
