"""The E-step, on which every way of fitting rests."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm import runner
from jaxhmm.core import schedules
from jaxhmm.core.problem import Pool, Problem
from jaxhmm.core.schedules import Method
from jaxhmm.data import parameters
from jaxhmm.emissions import Emission
from jaxhmm.fitting.corpus import Batch, Steps


class Statistics(NamedTuple):
    """What weighted sequences say about a model. Those of two data sets add, leaf by leaf."""

    log_likelihood: Any
    """`[]`."""
    initial: Any
    """`[K]`: expected starts."""
    transition: Any
    """`[K, K]`: expected moves from row to column."""
    final: Any
    """`[K]`: expected ends."""
    emission: Any
    """The emission's own sums, which are relative to its parameters."""


def sufficient(emission: Emission, steps: Steps, weights: Array, kept: Array) -> Any:
    return emission.statistics(emission.blanked(steps.observations, kept), weights)


def slopes(emission: Emission, steps: Steps, weights: Array, kept: Array) -> list[Array]:
    return emission.slopes(emission.blanked(steps.observations, kept), weights)


def _emit(emission: Emission, steps: Steps, kept: Array | None = None) -> Array:
    densities = runner.from_encoded(emission, steps.observations, kept)
    if steps.labels is None:
        return densities
    labels = steps.labels[..., None]
    states = jnp.expand_dims(jnp.arange(emission.num_states), range(steps.labels.ndim))
    return jnp.where((labels < 0) | (labels == states), densities, densities - jnp.inf)


def expect(
    chain: runner.Chain,
    emission: Emission,
    batches: Sequence[Batch],
    tally: Callable,
    method: Method,
) -> tuple[list, Statistics]:
    """Each batch's log-likelihoods, and the statistics, with `tally`'s for the emission.

    Concrete results are NumPy arrays, added up in float64.
    """
    log_likelihoods, parts = [], []
    for steps, lengths, weights in batches:
        pool = Pool(weights, Partial(tally, emission))
        problem = Problem(*chain, steps, lengths, Partial(_emit, emission), pool)
        outcome = schedules.pool(method, problem)
        xp = parameters.namespace(outcome)
        outcome = jax.tree.map(np.float64, outcome) if xp is np else outcome
        total = (weights * xp.where(weights > 0, outcome.log_weight, 0)).sum()
        initial, moves, final, own = outcome.totals
        log_likelihoods.append(outcome.log_weight)
        parts.append(Statistics(total, initial, moves.matrix, final, own))
    return log_likelihoods, reduce(lambda a, b: jax.tree.map(operator.add, a, b), parts)
