"""The two halves of an EM iteration, as pure functions for a loop of one's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm import runner
from jaxhmm.core import checks, operations
from jaxhmm.core.problem import is_traced
from jaxhmm.core.schedules import Method
from jaxhmm.data import sequences
from jaxhmm.fitting import labels as known_states
from jaxhmm.fitting.corpus import Batch, Corpus, Steps, read_weights
from jaxhmm.fitting.expectation import Statistics, expect, sufficient
from jaxhmm.fitting.maximisation import maximise
from jaxhmm.fitting.objective import check_scores
from jaxhmm.fitting.prior import Prior, Pseudocounts
from jaxhmm.fitting.space import Frozen, Space, blank_steps, project, uniform_floor
from jaxhmm.model import HMM, ready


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
    operations.check_method(method)
    model = ready(model)
    emission, chain = model.emission, model._chain()
    read = sequences.read(data, lengths, emission, inputs)
    if is_traced((read, labels, weights)):
        batch = _traced_batch(model, read, labels, weights)
        return expect(chain, emission, [batch], sufficient, method)[1]
    indices = None if labels is None else known_states.read(labels, read, model.states)
    corpus = Corpus.of(emission, read, indices, weights)
    batches = corpus.batches or [_empty_batch(model)]
    scores, statistics = expect(chain, emission, batches, sufficient, method)
    if not is_traced(scores):
        check_scores(corpus, scores)
    return statistics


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
    return project(space, maximise(space, Pseudocounts.of(prior, model), space.anchor, statistics))


def _traced_batch(model: HMM, read: Any, labels: Any, weights: Any) -> Batch:
    if isinstance(read, list):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    if labels is not None:
        labels = checks.path_states(labels, read.lengths, read.steps, model.num_states)
    steps = Steps(runner.observed(model.emission, read.values, read.inputs), labels)
    axes, count = read.lengths.ndim, read.lengths.size
    weights = jnp.asarray(read_weights(weights, read.lengths.shape), checks.default_float())
    lengths = read.lengths.reshape(count)
    if labels is not None:  # a label that is no state spoils its sequence, as a bad length does
        spoilt = ((labels < -1) & checks.within(read.lengths, read.steps)).any(-1)
        lengths = jnp.where(spoilt.reshape(count), -1, lengths)
    return Batch(jax.tree.map(lambda x: x.reshape(count, *x.shape[axes:]), steps), lengths, weights)


def _empty_batch(model: HMM) -> Batch:
    steps = jax.tree.map(lambda x: x[None], blank_steps(model.emission))
    return Batch(Steps(steps, None), np.zeros(1, np.int32), np.zeros(1, checks.default_float()))
