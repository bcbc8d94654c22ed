"""A model from sequences whose states are all known."""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm import labels as known_states
from jaxhmm.data import parameters, sequences
from jaxhmm.emissions import Categorical, Emission
from jaxhmm.emissions.base import Frequencies, Role, template
from jaxhmm.fitting.corpus import Corpus
from jaxhmm.fitting.objective import Objective
from jaxhmm.fitting.prior import Prior, distributions
from jaxhmm.fitting.scales import check_resolution
from jaxhmm.fitting.space import Frozen, map_roles, project, rows_of, unit_of, with_rows
from jaxhmm.fitting.starts import Assignment, count_moves, improved
from jaxhmm.fitting.survey import survey
from jaxhmm.model import HMM, ready

MOST_STEPS = 1000  # for an emission whose M-step must be repeated
SETTLED = 1e-5  # units that a leaf may still move by in a step


def fit_labelled(
    data: Any,
    labels: Any,
    emission: Any = Categorical,
    *,
    lengths: Any = None,
    inputs: Any = None,
    weights: Any = None,
    states: Iterable[Hashable] | None = None,
    final: bool = False,
    smoothing: float = 0.01,
    frozen: Frozen = None,
    floor: float | None = None,
) -> HMM:
    """Count starts, moves and observations in each state.

    Other options are as for `fit`.

    Args:
        labels: every step's state, laid out as the data is.
        states: the states' names; by default those among `labels`, sorted.
        final: whether to learn end probabilities too.
        smoothing: added to every count. Unless it is 0, symbols gain `emissions.UNSEEN`, which
            also counts as often in each state as do the symbols that were seen only once.

    >>> model = fit_labelled([["the", "dog"], ["the", "cat"]], [["DET", "NOUN"]] * 2)
    >>> model.names(model.viterbi(["the", "zebra"]))
    ['DET', 'NOUN']
    """
    if not 0 <= smoothing < np.inf:
        raise ValueError(f"smoothing is {smoothing}, but must be finite, and not negative.")
    data, labels = sequences.gathered(data), sequences.gathered(getattr(labels, "states", labels))
    observed = None
    if not isinstance(emission, Emission):
        observed = survey(data, lengths, inputs, labels)._replace(expects_unseen=smoothing > 0)
    reader = emission if observed is None else template(emission, observed, 1)
    read = sequences.read(data, lengths, reader, inputs)
    states = known_states.find_names(labels, read) if states is None else list(states)
    size = max(len(states), 1)
    even = np.full((size, size + final), 1 / (size + final))
    pattern = HMM(
        np.full(size, 1 / size),
        even[:, :size],
        template(emission, observed, size),
        states=states or None,
        final=even[:, size] if final else None,
    )
    corpus = Corpus.of(pattern, read, labels, weights, complete=True)
    check_resolution(read)
    prior = Prior(emission=1 + smoothing) if distributions(pattern.emission) else None
    objective = Objective.of(ready(pattern), corpus, frozen, prior, False, floor)
    anchor = objective.space.anchor
    starts, moves = count_moves(corpus, corpus.joined.labels, anchor)
    initial = _logits(starts + smoothing, anchor.initial_logits)
    model = with_rows(anchor, _logits(moves + smoothing, rows_of(anchor)))
    model = model._with(initial_logits=initial, emission=_emission(objective))
    return objective.released(project(objective.space, model))


def _logits(counts: np.ndarray, otherwise: Any) -> np.ndarray:
    """Unlike `parameters.log_shares` it works in float64, so that no small share becomes 0."""
    totals = counts.sum(-1, keepdims=True)
    logits = parameters.log(counts / np.where(totals > 0, totals, 1))
    return np.where(totals > 0, logits, otherwise).astype(otherwise.dtype)


def _emission(objective: Objective) -> Emission:
    assignment, states = Assignment(objective), objective.corpus.joined.labels
    space, emission = objective.space, objective.space.anchor.emission
    if isinstance(emission, Categorical):
        counts = assignment.statistics(emission, states, 0.0).counts
        if emission.takes_unseen:  # Good and Turing's estimate
            once = np.bincount(objective.corpus.joined.observations, None, counts.shape[1]) == 1
            counts[:, -1] += counts[:, :-1] @ once[: counts.shape[1] - 1]
        return improved(space, objective.prior, emission, Frequencies(counts))
    emission = assignment.settled(states, 0.0, np.random.default_rng(0))
    for better in islice(assignment.m_steps(emission, states, 0.0), 1, MOST_STEPS):
        emission, moved = better, _largest_move(emission, better)
        if moved < SETTLED:
            break
    return emission


@jax.jit
def _largest_move(before: Emission, after: Emission) -> Any:
    def move(role: Role, old: Any, new: Any) -> Any:
        moved = (new != old) & (role.kind != "auxiliary")
        return jnp.where(moved, abs(new - old) / unit_of(role), 0).max(initial=0)

    return jnp.array(jax.tree.leaves(map_roles(move, before, after))).max(initial=0)
