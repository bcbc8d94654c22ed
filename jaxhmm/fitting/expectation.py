"""The E-step, on which every way of fitting rests."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core import alignment, schedules
from jaxhmm.core.problem import Pool, Problem
from jaxhmm.core.schedules import Method
from jaxhmm.core.schedules.pooling import Totals
from jaxhmm.data import parameters
from jaxhmm.fitting.corpus import Batch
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


def expect(
    chain: Chain, view: View, batches: Sequence[Batch], tally: Callable, method: Method
) -> tuple[list, Any, Totals]:
    """Each batch's log-likelihoods; their weighted sum; and the counts, with `tally`'s sums.

    Concrete results are NumPy arrays, added up in float64.
    """
    log_likelihoods, parts = [], []
    for steps, lengths, weights in batches:
        pool = Pool(weights, Partial(tally, view))
        problem = Problem(*chain, steps, lengths, Partial(View.scored, view), pool)
        if isinstance(steps.labels, InOrder):
            unlabelled = replace(problem, observations=steps._replace(labels=None))
            outcome = alignment.pooled(method, unlabelled, steps.labels.states)
        else:
            outcome = schedules.pool(method, problem)
        xp = parameters.namespace(outcome)
        outcome = jax.tree.map(np.float64, outcome) if xp is np else outcome
        log_likelihoods.append(outcome.log_weight)
        parts.append(
            ((weights * xp.where(weights > 0, outcome.log_weight, 0)).sum(), outcome.totals)
        )
    return log_likelihoods, *reduce(lambda a, b: jax.tree.map(operator.add, a, b), parts)


def in_own_terms(model: HMM, log_likelihood: Any, totals: Totals) -> Statistics:
    """The counts of a model's parameters, from those of its chain's weights."""
    dynamics, (starts, usage, ends, emission) = model.dynamics, totals
    own = dynamics.own_statistics(usage, ends, censored=model.final_logits is None)
    starts = starts.reshape(-1, dynamics.size, dynamics.ages).sum((0, 2))
    return Statistics(
        log_likelihood, starts, dynamics.moves_in(usage), dynamics.ends_in(ends), emission, own
    )
