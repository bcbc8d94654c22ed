"""The E-step, on which every way of fitting rests."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core import alignment, schedules
from jaxhmm.core.problem import Outcome, Pool, Problem
from jaxhmm.core.schedules import Method
from jaxhmm.core.schedules.pooling import Totals
from jaxhmm.data import parameters
from jaxhmm.fitting.corpus import Batch, Corpus
from jaxhmm.labels import InOrder
from jaxhmm.model import HMM
from jaxhmm.transitions.dynamics import Chain
from jaxhmm.view import Steps, View


class Statistics(NamedTuple):
    """What weighted sequences say about a model. Those of two data sets add, leaf by leaf."""

    log_likelihood: Any
    """`[]`."""
    initial: Any
    """`[K]`: expected starts."""
    transition: Any
    """`[K, K]`: expected moves from row to column; or as the model's `transition_logits`."""
    final: Any
    """`[K]`: expected ends."""
    emission: Any
    """The emission's own sums, which are relative to its parameters."""
    dynamics: Any = ()
    """Those of durations."""


def sufficient(view: View, steps: Steps, weights: Array, kept: Array) -> Any:
    return view.statistics(view.blanked(steps.observations, kept), weights)


def slopes(view: View, steps: Steps, weights: Array, kept: Array) -> list[Array]:
    return view.slopes(view.blanked(steps.observations, kept), weights)


def nothing(*_: Any) -> tuple:
    return ()


def pooled(chain: Chain, view: View, batch: Batch, tally: Callable, method: Method) -> Outcome:
    """Each sequence's `log_weight`, and as `totals` the counts, with `tally`'s sums."""
    steps, lengths, weights = batch
    pool = Pool(weights, Partial(tally, view))
    problem = Problem(*chain, steps, lengths, Partial(View.scored, view), pool)
    if not isinstance(steps.labels, InOrder):
        return schedules.pool(method, problem)
    unlabelled = replace(problem, observations=steps._replace(labels=None))
    return alignment.pooled(method, unlabelled, steps.labels.states)


def expect(
    method: Method, chain: Chain, view: View, batches: Iterable[Batch], tally: Callable
) -> tuple[Any, Totals]:
    """Terms that sum to the weighted log-likelihood, and the totals; if concrete, in float64.

    Traced terms are left apart, so that the host can still add them in float64.
    """
    started = ((batch.weights, pooled(chain, view, batch, tally, method)) for batch in batches)
    terms: list = []
    totals: Any = None
    # Enough are started at once to keep every device busy.
    while some := list(islice(started, jax.local_device_count())):
        for weights, outcome in some:
            xp = parameters.namespace(outcome)
            outcome = jax.tree.map(np.float64, outcome) if xp is np else outcome
            weighted = weights * xp.where(weights > 0, outcome.log_weight, 0)
            totals = jax.tree.map(operator.add, totals, outcome.totals) if terms else outcome.totals
            terms.append(weighted.sum(keepdims=True) if xp is np else weighted)
    return xp.concatenate(terms), totals


def explain(model: HMM, corpora: Iterable[Corpus]) -> NoReturn:
    """Name the first sequence that the model cannot score."""
    for corpus in corpora:
        scores = np.zeros(len(corpus.lengths))
        for rows, batch in zip(corpus.groups, corpus.batches, strict=False):
            outcome = pooled(model._chain(), model._view(), batch, nothing, "auto")
            scores[rows] = np.asarray(outcome.log_weight)[: len(rows)]
        if np.isnan(scores).any():
            name = corpus.name(int(np.isnan(scores).argmax()))
            raise ValueError(f"The model holds NaN or infinite parameters, or gives NaN on {name}.")
        if np.isinf(scores).any():
            raise ValueError(
                f"{corpus.name(int(np.isinf(scores).argmax()))} is impossible under the model and "
                "any labels, so nothing can be learned from it. Remove it, or the zeros."
            )
    raise ValueError("The model cannot score the data; if that is shared, see the other processes.")


def in_own_terms(model: HMM, log_likelihood: Any, totals: Totals) -> Statistics:
    """The counts of a model's parameters, from those of its chain's weights."""
    dynamics, (starts, usage, ends, emission) = model.dynamics, totals
    own = dynamics.own_statistics(usage, ends, censored=model.final_logits is None)
    starts = dynamics.starts_in(starts)
    return Statistics(
        log_likelihood, starts, dynamics.moves_in(usage), dynamics.ends_in(ends), emission, own
    )
