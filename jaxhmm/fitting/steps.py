"""The two halves of an EM iteration, as pure functions for a loop of one's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm import labels as known_states
from jaxhmm import runner
from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.schedules import Method, check_method
from jaxhmm.data import sequences
from jaxhmm.fitting.corpus import Batch, Corpus, read_weights
from jaxhmm.fitting.expectation import Statistics, expect, explain, in_own_terms, sufficient
from jaxhmm.fitting.maximisation import maximise
from jaxhmm.fitting.prior import Prior, Pseudocounts
from jaxhmm.fitting.space import Frozen, Space, project, uniform_floor
from jaxhmm.model import HMM, ready
from jaxhmm.view import Steps


def e_step(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    method: Method = "auto",
) -> Statistics:
    """Expected counts and the emission's statistics, summed over the sequences.

    The arguments are `fit_em`'s. A plain call adds up in float64, and returns NumPy arrays.
    Traced labels must be state indices.
    """
    check_method(method)
    model = ready(model)
    chain, view, _ = model._for_core()
    read, corpus = sequences.read(data, lengths, view, inputs), None
    if is_traced((read, labels, weights)):
        batches = [_traced_batch(model, read, labels, weights)]
    else:
        corpus = Corpus.of(model, read, labels, weights)
        batches = corpus.batches
    terms, totals = expect(method, chain, view, batches, sufficient)
    log_likelihood = terms.sum()
    if corpus and not is_traced(log_likelihood) and not np.isfinite(log_likelihood):
        explain(model, [corpus])
    return in_own_terms(model, log_likelihood, totals)


def m_step(
    model: HMM,
    statistics: Statistics,
    *,
    frozen: Frozen = None,
    prior: Prior | None = None,
    stationary: bool = False,
    floor: float | None = None,
) -> HMM:
    """The next model, from the statistics that `e_step` gave for `model`.

    The options are `fit_em`'s. Having no data to scale a `floor` by, it sets none by default.
    """
    model = ready(model)
    space = Space.of(model, frozen, stationary, floor=uniform_floor(model.emission, floor))
    if not is_traced(space.free) and not space.has_m_step:
        raise TypeError("A free part of this model has no M-step; freeze it, or use fit_gradient.")
    return project(space, maximise(space, Pseudocounts.of(prior, space), space.anchor, statistics))


def _traced_batch(model: HMM, read: Any, labels: Any, weights: Any) -> Batch:
    if isinstance(read, list):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    view = model._view()
    known_states.check_order(labels, view.is_expanded)
    (labels,) = known_states.read(labels, read, model.states)
    steps = Steps(runner.observed(view, read.values, read.inputs), known_states.batched(labels))
    axes, count = read.lengths.ndim, read.lengths.size
    weights = jnp.asarray(read_weights(weights, read.lengths.shape), checks.default_float())
    lengths = read.lengths.reshape(count)
    return Batch(jax.tree.map(lambda x: x.reshape(count, *x.shape[axes:]), steps), lengths, weights)
