"""Streams of models with structured transitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_dynamics import KINDS, inputs_for, joint, some_slow
from test_online import fed

from jaxhmm import HMM, FixedLagSmoother, OnlineFilter, OnlineViterbi, transitions
from jaxhmm.emissions import Gaussian


def enumerated(kind, x, inputs):
    """Each step's posterior."""
    paths, weights = joint(kind, x, inputs)
    return np.tensordot(weights / weights.sum(), np.eye(3)[paths], 1)


@some_slow("logit")
@pytest.mark.parametrize("sizes", [pytest.param([1], marks=pytest.mark.slow), [2, 3]], ids=str)
def test_streams_equal_enumeration(kind, sizes):
    model, x = KINDS[kind][0](), np.array([0.3, 2, 2.9, 4.4, 0.5])
    inputs = (inputs_for(kind, [5]) or [None])[0]
    paths, weights = joint(kind, x, inputs)
    online, probs = fed(OnlineFilter(model), x, sizes, inputs)
    assert_allclose(online.log_likelihood, np.log(weights.sum()), rtol=1e-5)
    _, states = fed(OnlineViterbi(model), x, sizes, inputs)
    assert_array_equal(states, paths[weights.argmax()])
    _, smoothed = fed(FixedLagSmoother(model, 2), x, sizes, inputs)
    assert_allclose(smoothed[3:], enumerated(kind, x, inputs)[3:], atol=1e-5)
    for stop in [] if kind == "ending" else [3, 4, 5]:  # there, enumeration ends each prefix
        right = enumerated(kind, x[:stop], None if inputs is None else inputs[:stop])
        assert_allclose([smoothed[stop - 3], probs[stop - 1]], right[[-3, -1]], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_long_streams_equal_offline_and_forced_paths_are_feasible(kind):
    model, x = KINDS[kind][0](), np.random.default_rng(0).normal(2.5, 2, 5000)
    inputs = (inputs_for(kind, [len(x)]) or [None])[0]
    _, probs = fed(OnlineFilter(model), x, [7, 4000], inputs)
    assert_allclose(probs, model.forward(x, inputs=inputs).probs, atol=1e-5)
    for delay in None, 1:
        online, states = fed(OnlineViterbi(model, max_delay=delay), x, [1, 3, 50], inputs)
        score = model.path_log_prob(x, states=states, inputs=inputs)
        assert score > -np.inf
        assert online.forced or np.isclose(score, model.viterbi(x, inputs=inputs).log_prob, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ring", "durations"])
def test_a_hundred_thousand_states(kind):
    size, rng = 100_000 if kind == "ring" else 100, np.random.default_rng(0)
    if kind == "ring":
        moves = transitions.cyclic(size, np.full(size, 0.5))
    else:
        moves = transitions.Durations((1 - np.eye(size)) / 99, np.full((size, 1000), 1e-3))
    model = HMM(np.ones(size) / size, moves, Gaussian(rng.normal(size=size), np.ones(size)))
    x = rng.normal(size=12)
    _, probs = fed(OnlineFilter(model), x, [5])
    assert_allclose(probs, model.forward(x).probs, atol=1e-5)
    _, probs = fed(FixedLagSmoother(model, 2), x, [5])
    assert_allclose(probs[-3:], model.posterior(x).probs[-3:], atol=1e-5)
    _, states = fed(OnlineViterbi(model), x, [5])
    assert_allclose(model.path_log_prob(x, states=states), model.viterbi(x).log_prob, rtol=1e-6)
