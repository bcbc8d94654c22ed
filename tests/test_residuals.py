"""Pseudo-residuals, against SciPy and against sums over every path."""

import jax
import numpy as np
import pandas as pd
import pytest
from families import CASES, FULL, LAGS, MEANS, SLOPES
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from stories import ENDS, STORIES

from jaxhmm import HMM, pseudo_residuals
from jaxhmm import emissions as e

slow = pytest.mark.slow
NORMAL = e.Gaussian([0, 2], [1, 4])
X = np.array([0.3, 2.5, np.nan, -1.0, 4.0])
U = np.array([0.4, -1.0, 0.2, 1.3, -0.6])


def alone(emission):
    """A model that stays in its first state."""
    size = emission.num_states
    return HMM(np.eye(size)[0], np.eye(size), emission)


def score(log_below, log_above):
    lesser = special.ndtri_exp(np.minimum(log_below, log_above))
    return np.where(log_below < log_above, lesser, -lesser)


@pytest.mark.parametrize("kind", ["forecast", pytest.param("ordinary", marks=slow)])
@pytest.mark.parametrize(
    "name", [x if x == "plain" else pytest.param(x, marks=slow) for x in STORIES]
)
def test_every_chain_against_enumeration(name, kind):
    story, inputs = STORIES[name], U if name == "logit" else None
    expected = []
    for t in range(len(X)):
        steps = t + 1 if kind == "forecast" else len(X)
        paths, weights = story.paths(steps, inputs)
        if story.final is not None and kind == "ordinary":
            weights *= ENDS[paths[:, -1]]
        each = stats.norm(2 * paths, 1 + paths)
        weights *= np.nanprod(np.delete(each.pdf(X[:steps]), t, 1), 1)
        expected.append(stats.norm.ppf(weights @ each.cdf(X[:steps])[:, t] / weights.sum()))
    found = pseudo_residuals(story.model(NORMAL), X, inputs=inputs, kind=kind)
    assert_allclose(found, expected, atol=1e-6)


@slow
def test_new_lengths_and_parameters_compile_nothing(compilations):
    models = alone(NORMAL), alone(e.Gaussian([1, 2], [3, 4]))
    pseudo_residuals(models[0], X)
    compilations.clear()
    pseudo_residuals(models[1], X[:3])
    assert not compilations


def test_far_outliers():
    x = np.array([-1e4, -50, -37, -10, 0, 10, 35, 36, 50, 1e4])
    assert_allclose(pseudo_residuals(alone(NORMAL), x), x, rtol=1e-8, atol=1e-12)


@slow
@pytest.mark.parametrize(
    ("emission", "oracle", "x"),
    [
        (e.Gamma([3], [0.05]), stats.gamma(0.05, scale=60), [1e-30, 0.1, 3, 62, 64, 2e4]),
        (e.Gamma([3], [1e5]), stats.gamma(1e5, scale=3e-5), [2.8, 2.99, 3, 3.01, 3.2]),
        (e.StudentT([1], [2], [0.7]), stats.t(0.7, 1, 2), [-1e30, -3, 1, 1.001, 50]),
        (e.StudentT([1], [2], [1e6]), stats.t(1e6, 1, 2), [-50, -3, 1, 1.001, 4.4, 4.6, 50]),
        (e.Poisson([3.5]), stats.poisson(3.5), [0, 1, 3, 4, 5, 30, 150]),
        (e.Poisson([1e6]), stats.poisson(1e6), [99e4, 999e3, 1e6, 1001e3, 101e4]),
        (e.NegativeBinomial([60], [0.3]), stats.nbinom(0.3, 0.3 / 60.3), [0, 1, 60, 300, 5e4]),
        (e.NegativeBinomial([60], [1e6]), stats.nbinom(1e6, 1 / 1.00006), [0, 40, 60, 61, 200]),
        (e.Bernoulli([1e-9]), stats.bernoulli(1e-9), [0, 1]),
        (e.VonMises([2.5], [0.3]), None, [-3.1, -1, 0, 2.5, 3.1]),
        (e.VonMises([-1], [40]), None, [-3.1, -1.2, -1, 0, 2.2, 3.1]),
    ],
)
def test_families_against_scipy(emission, oracle, x):
    x = np.array(x, float)
    if oracle is None:
        pdf = stats.vonmises(emission.concentrations.item(), emission.means.item()).pdf
        sides = [[(-np.pi, y) for y in x], [(y, np.pi) for y in x]]
        below, above = (
            np.log([integrate.quad(pdf, *arc, epsabs=0)[0] for arc in side]) for side in sides
        )
    elif emission.is_discrete:
        half = oracle.pmf(x) / 2
        below, above = np.log(oracle.cdf(x - 1) + half), np.log(oracle.sf(x) + half)
    else:
        below, above = oracle.logcdf(x), oracle.logsf(x)
    # A float32 rate of a million is itself only good to a thousandth of a deviation.
    coarse = 1e-3 if x.min() > 1e5 else 1e-4
    assert_allclose(pseudo_residuals(alone(emission), x), score(below, above), atol=coarse)


@slow
def test_counts_beyond_the_range_of_float64():
    terms = stats.poisson(2).logpmf(np.arange(5000, 5100)) + np.log([0.5] + [1] * 99)
    expected = -special.ndtri_exp(special.logsumexp(terms))
    assert_allclose(pseudo_residuals(alone(e.Poisson([2])), [5000]), [expected], rtol=1e-7)


@slow
@pytest.mark.parametrize("name", list(CASES))
def test_a_models_own_data_gives_independent_normals(name):
    model, steps = STORIES["plain"].model(CASES[name].build()), 4000
    inputs = np.random.default_rng(0).normal(size=(steps, 2)) if model.emission.num_inputs else None
    x = model.sample(jax.random.key(0), steps, inputs=inputs).observations
    if name in ("categorical", "multinomial", "numpyro", "network"):
        with pytest.raises(NotImplementedError, match="no distribution function"):
            pseudo_residuals(model, x, inputs=inputs)
        return
    found = pseudo_residuals(model, x, inputs=inputs, key=jax.random.key(1))
    lags = model.emission.num_lags
    assert found.shape == x.shape
    assert np.isnan(found[:lags]).all()
    if name == "independent":
        symbols = [isinstance(part, e.Categorical) for part in model.emission.parts]
        assert np.isnan(found).all(0).tolist() == symbols
        found = found[:, np.invert(symbols)]
    for column in found[lags:].reshape(steps - lags, -1).T:
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 4 / steps**0.5


@slow
def test_columns_regressions_and_recent_states():
    x = np.array([[0.5, np.nan, 1], [2, 0, -3]])
    found = pseudo_residuals(alone(e.Gaussian(MEANS, FULL)), x)
    assert_allclose(found, (x - MEANS[0]) / np.sqrt(FULL[0].diagonal()), atol=1e-6)

    y, u = np.array([0.5, 1, -2, 0.1]), np.arange(8.0).reshape(4, 2)
    found = pseudo_residuals(alone(e.LinearRegression([0, 1], SLOPES, [1, 2])), y, inputs=u)
    assert_allclose(found, y - u @ SLOPES[0], atol=1e-6)

    parts = {"level": e.Autoregression([0, 5], LAGS, [1, 2]), "count": e.Poisson([2, 3])}
    table = pd.DataFrame({"count": [1, None, 0, 0], "level": y})
    found = pseudo_residuals(alone(e.Independent(parts)), table)
    assert_allclose(found[:, 0], [np.nan, np.nan, -2.35, 1.4], atol=1e-6)
    assert_allclose(found[:, 1], stats.norm.ppf(np.exp(-2) * np.array([2, np.nan, 0.5, 0.5])), 1e-6)

    model = HMM([1, 0], [[0, 1], [1, 0]], e.Recent(e.Gaussian([0, 1, 2, 3], [1] * 4), 2))
    assert_allclose(pseudo_residuals(model, y), y - [0, 1, 2, 1], atol=1e-6)


@slow
@pytest.mark.parametrize("kind", ["forecast", "ordinary"])
def test_lists_batches_and_impossible_sequences(kind):
    model = STORIES["plain"].model(NORMAL)
    each = [pseudo_residuals(model, X[:n], kind=kind) for n in (5, 0, 2)]
    listed = pseudo_residuals(model, [X, [], X[:2]], kind=kind)
    padded = np.where(np.arange(5) < np.c_[[5, 0, 2]], X, np.inf)
    batch = pseudo_residuals(model, jax.numpy.array(padded), [5, 0, 2], kind=kind)
    for own, item, row in zip(each, listed, batch, strict=True):
        assert_allclose(item, own, atol=1e-6)
        assert_allclose(row, np.append(own, [np.nan] * (5 - len(own))), atol=1e-6)
    assert np.isnan(pseudo_residuals(alone(e.Poisson([0])), [0, 1], kind=kind)).all()


def test_errors():
    with pytest.raises(NotImplementedError, match="Categorical has no distribution function"):
        pseudo_residuals(alone(e.Categorical([[0.5, 0.5]])), [0, 1])
    with pytest.raises(ValueError, match=r"data\[1\] is inf"):
        pseudo_residuals(alone(NORMAL), [0, np.inf])
    with pytest.raises(ValueError, match="choose"):
        pseudo_residuals(alone(NORMAL), X, kind="smoothed")
    with pytest.raises(TypeError, match="transformation"):
        jax.jit(pseudo_residuals)(alone(NORMAL), X)
