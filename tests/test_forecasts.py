"""Forecasts, against sums over every path."""

import jax
import numpy as np
import pandas as pd
import pytest
from families import CASES, PROBS
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from stories import MOVES, START, STORIES

from jaxhmm import HMM, forecast
from jaxhmm import emissions as e

slow = pytest.mark.slow
NORMAL = e.Gaussian([0, 2], [1, 4])
X = np.array([0.3, np.nan, 2.5])
U = np.array([0.4, -1.0, 0.2, 1.3, -0.6, 0.9])
PLAIN = STORIES["plain"]


def by_enumeration(story, x, steps, inputs=None):
    def joint(total):
        paths, weights = story.paths(total, inputs)
        seen = paths[:, : len(x)]
        return paths, weights * np.nanprod(stats.norm(2 * seen, 1 + seen).pdf(x), 1)

    evidence = joint(len(x))[1].sum() if len(x) else 1
    ahead = map(joint, range(len(x) + 1, len(x) + steps + 1))
    return np.array([np.bincount(paths[:, -1], weights) for paths, weights in ahead]) / evidence


@pytest.mark.parametrize(
    "name", [x if x == "ending" else pytest.param(x, marks=slow) for x in STORIES]
)
def test_every_chain_against_enumeration(name):
    story, driven = STORIES[name], name == "logit"
    for x in (X, X[:0]):
        inputs = {"inputs": U[: len(x)], "future_inputs": U[len(x) :][:3]} if driven else {}
        found = forecast(story.model(NORMAL), x, steps=3, **inputs)
        probs = by_enumeration(story, x, 3, U)
        assert_allclose(found.probs, probs, atol=1e-6)
        probs /= probs.sum(1, keepdims=True)
        assert_allclose(found.mean, probs @ [0, 2], atol=1e-6)
        assert_allclose(found.variance, probs @ [1, 8] - found.mean**2, atol=1e-6)
        each = stats.norm([0, 2], [1, 2])
        assert_allclose(np.exp(found.log_density(0.7)), probs @ each.pdf(0.7), rtol=1e-6)
        for q, end in zip((0.05, 0.95), found.interval(0.9), strict=True):
            assert_allclose((probs * each.cdf(end[:, None])).sum(1), q, rtol=1e-6)


@slow
@pytest.mark.parametrize("name", list(CASES))
def test_every_emission_against_simulation(name):
    """The first state is known, so the steps of long samples can stand for the forecast."""
    emission = CASES[name].build()
    model, count, lags = HMM([1, 0], MOVES, emission), 20_000, emission.num_lags
    inputs = np.array([[0.3, -0.2], [1.0, 0.5], [-0.4, 0.1]]) if emission.num_inputs else None
    keys = jax.random.split(jax.random.key(0), count)
    if lags:  # samples go on from zeros, at a first step whose state is the forecast's third
        drawn = HMM(np.linalg.matrix_power(MOVES, lags)[0], MOVES, emission)
    x = jax.vmap(lambda key: (drawn if lags else model).sample(key, 3, inputs=inputs))(keys)
    x = np.float64(x.observations)
    past = np.zeros((lags, *emission.event_shape))
    found = forecast(
        model, past, steps=3, inputs=None if inputs is None else inputs[:0], future_inputs=inputs
    )
    probs = [np.linalg.matrix_power(MOVES, lags + h)[0] for h in range(3)]
    assert_allclose(found.probs, probs, atol=1e-6)
    now = None if inputs is None else inputs[0]
    each = [CASES[name].oracle(k, x[0, 0], past if lags else now) for k in (0, 1)]
    assert_allclose(found.log_density(x[0])[0], np.log(probs[0] @ np.exp(each)), atol=1e-4)

    if name in ("categorical", "von mises", "numpyro", "network"):
        with pytest.raises(NotImplementedError, match="no mean"):
            _ = found.mean
    else:
        own = np.s_[:, 0] if name == "independent" else np.s_[:]
        assert (abs(found.mean - x.mean(0))[own] <= 8 * x.std(0)[own] / count**0.5).all()
        variance = np.inf if name == "student t" else x.var(0)[own]
        assert_allclose(found.variance[own], variance, rtol=0.1)
    if name not in ("categorical", "multinomial", "independent", "numpyro", "network"):
        for q in (0.1, 0.75):
            end = found.quantile(q)
            assert ((x < end).mean(0) < q + 0.02).all()
            assert ((x <= end).mean(0) > q - 0.02).all()


@slow
def test_quantiles_of_counts_are_exact():
    model = HMM([1], [[1]], e.Poisson([[0.5, 40, 1e5]]))
    found = forecast(model, np.zeros((0, 3)), steps=1)
    for q in (1e-9, 0.3, 0.9, 1 - 1e-9):
        assert_array_equal(found.quantile(q)[0], stats.poisson([0.5, 40, 1e5]).ppf(q))
    assert_allclose(found.cdf([-1, 40.5, 0])[0], [0, stats.poisson(40).cdf(40), 0], atol=1e-6)
    assert_array_equal(found.cdf([None, np.inf, -np.inf])[0], [np.nan, 1, 0])


@slow
def test_an_autoregression_that_may_end_against_enumeration():
    story, levels, gains = STORIES["ending"], np.array([0, 3]), np.array([0.9, -0.5])
    model = story.model(e.Autoregression(levels, gains[:, None], [1, 1]))
    paths, weights = story.paths(5)
    weights *= stats.norm(levels[paths[:, 1]] + gains[paths[:, 1]]).pdf(2)
    mean, variance = 2, 0
    for states in paths.T[2:]:
        mean, variance = levels[states] + gains[states] * mean, gains[states] ** 2 * variance + 1
    found = forecast(model, [[1, 2], [0, 0, 0]], steps=3, num_samples=100_000)
    assert_allclose(found.mean[0, -1], np.average(mean, weights=weights), atol=0.02)
    density = np.average(stats.norm(mean, variance**0.5).pdf(1), weights=weights)
    assert_allclose(np.exp(found.log_density(1)[0, -1]), density, rtol=0.02)
    with pytest.raises(ValueError, match=r"length of data\[1\] is 0"):
        forecast(model, [[1, 2], []], steps=3)


@slow
def test_strings_lists_and_batches():
    model = PLAIN.model(e.Categorical(PROBS, symbols="abc"))
    texts = ["abcc", "", "a"]
    filtered = [model.forward(text).probs[-1] @ MOVES if text else START for text in texts]
    listed = forecast(model, texts, steps=2)
    assert_allclose(listed.probs[:, 0], filtered, atol=1e-6)
    assert_allclose(listed.symbol_probs, listed.probs @ PROBS, atol=1e-6)
    assert_allclose(np.exp(listed.log_density("ca")), listed.symbol_probs[:, [0, 1], [2, 0]])
    codes = jax.numpy.array([[0, 1, 2, 2], [9, 9, 9, 9], [0, 9, 9, 9]])
    assert_allclose(forecast(model, codes, [4, 0, 1], steps=2).probs, listed.probs)
    assert_allclose(forecast(model, "abcc", steps=2).probs, listed.probs[0])
    assert forecast(PLAIN.model(NORMAL), np.zeros((0, 4)), steps=2).mean.shape == (0, 2)
    with pytest.raises(ValueError, match="none of the symbols"):
        listed.log_density("az")
    never = forecast(HMM([1], [[1]], e.Poisson([0])), [1], steps=1)
    assert np.isnan([never.probs[0], never.mean, never.quantile(0.5)]).all()


@slow
def test_named_columns_with_symbols_among_them():
    parts = {"sky": e.Categorical([[0.2, 0.8]], symbols=["rain", "sun"]), "n": e.Poisson([4])}
    row, counts = pd.Series({"n": 3, "sky": "sun"}), stats.poisson(4)
    found = forecast(HMM([1], [[1]], e.Independent(parts)), pd.DataFrame([row]), steps=1)
    assert_allclose(found.log_density(row), [np.log(0.8) + counts.logpmf(3)], rtol=1e-6)
    assert_allclose(found.cdf(row), [[np.nan, counts.cdf(3)]], rtol=1e-6)
    assert_array_equal(found.quantile(0.9), [[np.nan, counts.ppf(0.9)]])
    with pytest.raises(ValueError, match="no column 'sky'"):
        found.log_density(row[:1])


@slow
def test_recent_states():
    model = HMM([1, 0], [[0, 1], [1, 0]], e.Recent(e.Poisson([1, 2, 3, 4]), 2))
    assert_allclose(forecast(model, [], steps=3).mean, [1, 2, 3], rtol=1e-6)


def test_errors():
    with pytest.raises(ValueError, match="future_inputs"):
        forecast(STORIES["logit"].model(NORMAL), X, steps=2, inputs=U[:3])
    with pytest.raises(ValueError, match="steps is 0"):
        forecast(PLAIN.model(NORMAL), X, steps=0)
    with pytest.raises(ValueError, match="GiB"):
        forecast(PLAIN.model(NORMAL), X, steps=10**12)
