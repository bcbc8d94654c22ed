"""Baum-Welch from a given model."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxhmm.fitting import gradient
from jaxhmm.fitting.loop import Stopping, follow
from jaxhmm.fitting.objective import Objective, Point, row, stacked
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Fit
from jaxhmm.fitting.space import Frozen
from jaxhmm.model import HMM

Step = Callable[[HMM], tuple[Point, HMM]]


def fit_em(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    frozen: Frozen = None,
    prior: Prior | None = None,
    stationary: bool = False,
    floor: float | None = None,
    distributed: bool = False,
    checkpoint: str | os.PathLike | None = None,
    max_steps: int = 1000,
    tol: float = 1e-4,
    progress: bool | None = None,
) -> Fit:
    """Climb from `model` to a maximum of the likelihood, by EM. Zeros stay zero.

    If a part has no M-step, it uses L-BFGS instead. Ctrl-C returns the fit so far.

    Args:
        data, lengths, inputs: as the model's methods take them. `data` may also be a `Stream`.
        labels: known states, with None or -1 where unknown; a mask of allowed ones; or `InOrder`.
        weights: how many times each sequence counts.
        frozen: names such as `"transition"`, `"emission"` or `"emission.means"`; or a dict from
            names to boolean masks, true at the entries to keep.
        prior: makes it climb the posterior.
        stationary: whether the start is the transitions' stationary distribution.
        floor: the least standard deviation; by default one that follows each column's scale.
        distributed: whether `data` is this process's share, and all processes make this call.
        checkpoint: a file to keep the progress in, and to go on from if it exists.
        tol: it has converged when several steps together gain less log-likelihood than this.
            At 0 it takes all `max_steps`.
        progress: whether a long fit shows a bar; by default, on a terminal or in a notebook.

    >>> from jaxhmm import emissions
    >>> guess = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emissions.Poisson([1, 10]))
    >>> result = fit_em(guess, [2, 1, 3, 2, 40, 45, 35])
    >>> result.converged, [round(rate) for rate in result.model.emission.rates.tolist()]
    (True, [2, 40])
    """
    stopping = Stopping(max_steps, tol, progress, checkpoint).check()
    given, options = (data, lengths, inputs, labels, weights), (frozen, prior, stationary, floor)
    objective = Objective.read(model, given, *options, distributed=distributed)
    if objective.space.has_m_step:
        climb = follow(objective, partial(_iterates, objective), stopping)
    else:
        climb = gradient.climb(objective, objective.space.anchor, stopping)
    return Fit.of(objective, *climb, labels=labels, weights=weights)


def _iterates(objective: Objective, stack: HMM | None) -> Iterator[tuple[int, Point, HMM]]:
    stack = stacked([objective.space.anchor]) if stack is None else stack
    while True:
        point, successors = objective.em_step(stack)
        yield 1, row(point, 0), stack
        stack = successors


def accelerated(step: Step, stack: HMM) -> Iterator[Point]:
    """EM on a stack of models, with a leap after every two steps that is kept only if it gains.

    The leap is Varadhan and Roland's squared extrapolation. Each model's grows while it succeeds.
    """
    reach = np.full(len(stack.initial_logits), 2.0)
    while True:
        first, stack = step(stack)
        yield first
        second, third = step(stack)
        yield second
        leaped, beyond = step(_extrapolated(reach, first.model, second.model, third))
        gained = leaped.objective > second.objective
        point, stack = _chosen(gained, (leaped, beyond), (second, third))
        yield point
        reach = np.where(gained, 2 * reach, np.maximum(reach / 3, 1.5))


def _by_model(values: np.ndarray, leaf: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *(1,) * (leaf.ndim - 1))


def _chosen(which: np.ndarray, stack: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: np.where(_by_model(which, a), a, b), stack, otherwise)


def _extrapolated(reach: np.ndarray, *stacks: HMM) -> HMM:
    def leap(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        size = _by_model(reach, a)
        with np.errstate(all="ignore"):  # zeros are -inf
            far = (a + 2 * size * (b - a) + size**2 * ((c - b) - (b - a))).astype(a.dtype)
        return np.where(np.isfinite(far), far, c)

    return jax.tree.map(leap, *stacks)
