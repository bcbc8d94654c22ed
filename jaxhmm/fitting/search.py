"""Fit a model to data alone: many starts, the best of them polished."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxhmm import labels as known_states
from jaxhmm.core import checks
from jaxhmm.data import sequences
from jaxhmm.emissions import Emission, Gaussian
from jaxhmm.emissions.base import Role, template
from jaxhmm.fitting import clusters, em, gradient
from jaxhmm.fitting.corpus import Corpus
from jaxhmm.fitting.loop import Climb, Stopping, follow, progress_bar
from jaxhmm.fitting.objective import Objective, Point, row, stacked
from jaxhmm.fitting.ordering import named_states, sorted_states
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Comparison, Fit
from jaxhmm.fitting.scales import check_resolution
from jaxhmm.fitting.space import Frozen, Space, map_roles
from jaxhmm.fitting.starts import Assignment, guessed_model
from jaxhmm.fitting.survey import survey
from jaxhmm.model import HMM, ready
from jaxhmm.transitions import Logit

SEARCHED_STEPS = 1 << 16  # of longer data, the restarts see only an excerpt
ROUNDS = (12, 18, 30, 60)  # steps; restarts that run one by one are halved after each round


def fit(
    data: Any,
    num_states: int,
    emission: Any = Gaussian,
    *,
    lengths: Any = None,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    states: Iterable[Hashable] | None = None,
    initial: ArrayLike | None = None,
    transition: Any = None,
    final: ArrayLike | None = None,
    frozen: Frozen = None,
    prior: Prior | None = None,
    stationary: bool = False,
    floor: float | None = None,
    restarts: int | None = None,
    seed: int = 0,
    max_steps: int = 1000,
    tol: float = 1e-4,
    progress: bool | None = None,
) -> Fit:
    """The most likely model that a search from many starting values finds.

    States come out sorted by their emissions' first parameter, unless something given tells them
    apart. A 2-D array is one sequence of vectors, unless it has `lengths`. Other options are as
    for `fit_em`; `max_steps` and `tol` apply to the polishing.

    Args:
        emission: a class, such as `emissions.Poisson`; a class with options, such as
            `emissions.Gaussian.family(covariance="diagonal")`; or an emission to imitate.
        states: the states' names; by default those among `labels`, or 0 to K-1. With an emission
            to imitate, each goes to the fitted state that is most like that one's.
        initial, transition, final: a chain to imitate, as `HMM` takes it. Its zeros are kept.
        restarts: by default 32, or 8 for a model with a part that has no M-step.
        seed: the same seed gives the same result.

    >>> from jaxhmm import emissions
    >>> result = fit([2, 1, 3, 2, 40, 45, 35], 2, emissions.Poisson)
    >>> [round(rate) for rate in result.model.emission.rates.tolist()]
    [2, 40]
    """
    stopping = Stopping(max_steps, tol, progress).check()
    num_states = checks.positive_count("num_states", num_states)
    data, given = sequences.gathered(data), isinstance(emission, Emission)
    observed = None if given else survey(data, lengths, inputs, labels)
    if observed and isinstance(transition, Logit):  # the last inputs are the chain's
        width = observed.num_inputs - np.shape(transition.coefficients)[-1]
        observed = observed._replace(num_inputs=max(width, 0))
    model = _pattern(initial, transition, final, template(emission, observed, num_states), states)
    read = sequences.read(data, lengths, model._view(), inputs)
    if labels is not None and states is None:
        model = model._with(states=tuple(known_states.names_for(labels, read, num_states)))
    corpus = Corpus.of(model, read, labels, weights)
    check_resolution(read)
    objective = Objective.of(model, corpus, frozen, prior, stationary, floor)
    usual = 32 if objective.space.has_m_step else 8
    restarts = usual if restarts is None else checks.positive_count("restarts", restarts)
    start, before, cut = _search(objective, restarts, given, np.random.default_rng(seed), progress)
    stopping = stopping._replace(max_steps=0) if cut else stopping
    point, history, stop = _polish(objective, start, restarts, stopping)
    if labels is None and not any(map(np.ndim, prior or ())):
        if all(x is None for x in (frozen, initial, transition, final)):
            point = sorted_states(objective.space, point)
        if given and states is not None:
            objective, point = named_states(objective, point, frozen=frozen is not None)
    stop = "interrupted" if cut else stop
    return Fit.of(objective, point, before + history, stop, labels=labels, weights=weights)


def compare_states(
    data: Any, num_states: Iterable[int], *arguments: Any, **options: Any
) -> Comparison:
    """`fit` with each of several numbers of states; the other arguments are `fit`'s."""
    data, fits = sequences.gathered(data), {}
    for size in num_states:
        try:
            fits[size] = fit(data, size, *arguments, **options)
        except KeyboardInterrupt:
            if not fits:
                raise
            break
        if fits[size].stop == "interrupted":
            break
    if not fits:
        raise ValueError("num_states is empty; give numbers such as range(1, 5).")
    return Comparison(fits)


def _pattern(initial: Any, transition: Any, final: Any, emission: Emission, states: Any) -> HMM:
    even = np.full(emission.num_states, 1 / emission.num_states)
    if transition is None:
        going_on = 1 if final is None else 1 - np.reshape(final, (-1, 1))
        transition = going_on * np.stack([even] * len(even))
    return ready(
        HMM(even if initial is None else initial, transition, emission, states=states, final=final)
    )


def _search(
    objective: Objective,
    restarts: int,
    given: bool,
    rng: np.random.Generator,
    progress: bool | None,
) -> tuple[HMM, list[float], bool]:
    """The best restart, its earlier scores if it saw all the data, and whether Ctrl-C cut it short.

    If the emission was `given`, the model that holds it is one of the starts.
    """
    excerpt, space = objective.corpus.excerpt(SEARCHED_STEPS, rng), objective.space
    coarse = jax.tree.map(np.maximum, space.floor, excerpt.summary.floor(coarse=True))
    trial = replace(
        objective,
        source=excerpt,
        summary=excerpt.summary,
        space=space._with(floor=jax.device_put(coarse)),
    )
    assignment, guesses = Assignment(trial), clusters.guesses(excerpt, space.anchor.num_states, rng)
    models = (guessed_model(assignment, states, rng) for states in guesses)
    starts = list(islice(chain([space.anchor] * given, models), restarts))

    leader, interrupted = None, False
    try:
        with progress_bar("searching", sum(ROUNDS), progress) as advance:
            for leader in _race(trial, starts):
                advance(1, leader[0].objective)
    except KeyboardInterrupt:
        if leader is None:
            raise
        interrupted = True
    assert leader is not None
    best, scores = leader
    trial.check(best)
    if excerpt is not objective.corpus:
        return _softened(space, best.model), [], interrupted
    return best.model, [score for score, _ in groupby(scores)][:-1], interrupted


def _race(objective: Objective, starts: list[HMM]) -> Iterator[tuple[Point, list[float]]]:
    """The leader after each step, with its scores so far."""
    by_em = objective.space.has_m_step
    history: list[np.ndarray] = []
    together = by_em and objective.in_one_program(len(starts))
    for steps in [sum(ROUNDS)] if together else ROUNDS:
        if by_em:
            stacks = em.accelerated(objective.em_step, stacked(starts))
        else:
            stacks = _in_step([gradient.ascent(objective, start) for start in starts])
        for taken, stack in enumerate(islice(stacks, steps)):
            ranking = _ranking(objective, stack)
            history.append(stack.objective)
            yield row(stack, ranking[0]), [float(scores[ranking[0]]) for scores in history]
            if taken >= 6 and not (history[-1] > history[-7] + 1e-2).any():
                break
        kept = ranking[: -(-len(ranking) // 2)]
        starts, history = [row(stack.model, i) for i in kept], [scores[kept] for scores in history]


def _in_step(ascents: list[Iterator[tuple]]) -> Iterator[Point]:
    points = [next(ascent) for ascent in ascents]
    while True:
        yield stacked([point for _, point, _ in points])
        points = [next(ascent, point) for ascent, point in zip(ascents, points, strict=True)]


def _ranking(objective: Objective, stack: Point) -> np.ndarray:
    """Best first. A state that has collapsed onto a few points scores well, but means nothing."""
    model = objective.space.anchor
    few = (
        2
        + np.prod(model.emission.event_shape)
        + model.emission.num_inputs
        + model.emission.num_lags
    )
    thin = (stack.visits < few * objective.corpus.weights.mean()).any(1)
    collapsed = thin & np.any(stack.at_limits, 0)
    return np.lexsort((-stack.objective, collapsed, ~np.isfinite(stack.objective)))


def _softened(space: Space, model: HMM) -> HMM:
    """Without the zeros that an excerpt left, which the rest of the data may contradict."""

    def soften(role: Role, leaf: np.ndarray, anchor: np.ndarray, free: np.ndarray) -> np.ndarray:
        of_chain = not role.name.startswith("emission")
        extreme = free & (np.isinf(leaf) | of_chain | (role.kind == "distribution"))
        return np.where(extreme, np.clip(leaf, anchor - 12, anchor + 12), leaf).astype(leaf.dtype)

    return map_roles(soften, *jax.tree.map(np.asarray, (model, space.anchor, space.free)))


def _polish(objective: Objective, start: HMM, restarts: int, stopping: Stopping) -> Climb:
    if not objective.space.has_m_step:
        return gradient.climb(objective, start, stopping)
    # Running copies costs less than compiling the search's program again for one model.
    copies = restarts if objective.in_one_program(restarts) else 1
    points = em.accelerated(objective.em_step, stacked([start] * copies))
    return follow(
        objective, lambda _: ((1, row(point, 0), None) for point in points), stopping, patience=9
    )
