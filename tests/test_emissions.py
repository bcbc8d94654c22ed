"""What is particular to one emission; `test_contract.py` has what all share."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxhmm import HMM
from jaxhmm import emissions as e
from jaxhmm.emissions import Categorical, Emission, Gaussian

RNG = np.random.default_rng(0)
MEANS = RNG.normal(size=(2, 3))
ROOTS = RNG.normal(size=(2, 3, 3))
FULL = ROOTS @ ROOTS.mT + np.eye(3)
DIAGONAL = np.array([[1, 2, 3], [0.5, 4, 1]])
FORMS = {
    "spherical": (DIAGONAL[:, 1], DIAGONAL[:, 1, None, None] * np.eye(3)),
    "diagonal": (DIAGONAL, DIAGONAL[..., None] * np.eye(3)),
    "full": (FULL, FULL),
}


@pytest.fixture(params=[(form, tied) for form in FORMS for tied in (False, True)], ids=str)
def gaussian(request):
    """An emission, and its covariances as full matrices."""
    form, tied = request.param
    given, matrices = FORMS[form]
    emission = Gaussian(MEANS, given[0] if tied else given, tied=tied)
    assert_allclose(emission.covariances, given[0] if tied else given, rtol=1e-5)
    return emission, matrices[[0, 0]] if tied else matrices


def test_gaussian_samples(gaussian):
    emission, matrices = gaussian
    draws = emission.sample(jax.random.key(0), jnp.arange(2).repeat(40_000).reshape(2, -1))
    assert_allclose(draws.mean(1), MEANS, atol=0.05)
    assert_allclose([np.cov(x.T) for x in draws], matrices, atol=0.15)


def test_scalar_gaussian_far_from_zero():
    x = 1e5 + np.array([0, 0.5, 7])
    right = stats.norm(1e5 + np.array([0, 5]), [1, 2]).logpdf(x[:, None])
    found = Gaussian([1e5, 1e5 + 5], [1, 4]).log_density(jnp.asarray(x))
    assert_allclose(found, right, rtol=1e-6)


def test_categorical_samples():
    probs = np.array([[0, 0.25, 0, 0.75], [0.5, 0, 0.5, 0]])
    emission = Categorical(probs, symbols=[10, 20, 30, 40])
    draws = emission.sample(jax.random.key(0), jnp.arange(2).repeat(40_000).reshape(2, -1))
    shares = (np.asarray(draws)[..., None] == emission.symbols).mean(1)
    assert_allclose(shares, probs, atol=0.01)
    assert_array_equal(shares == 0, probs == 0)


def test_an_emission_needs_only_a_log_density():
    class Exponential(Emission):
        log_rates: jax.Array

        @property
        def num_states(self):
            return len(self.log_rates)

        def log_density(self, x):
            log_rates = jnp.broadcast_to(self.log_rates, (*x.shape, self.num_states))
            return log_rates - jnp.exp(log_rates) * x[..., None]

    model = HMM([1], [[1]], Exponential(jnp.log(jnp.array([2.0]))))
    value, gradient = jax.value_and_grad(HMM.log_likelihood)(model, [1.0, 3.0])
    assert_allclose(value, stats.expon(scale=0.5).logpdf([1, 3]).sum(), rtol=1e-6)
    assert_allclose(gradient.emission.log_rates, [2 - 2 * 4], rtol=1e-6)


@pytest.mark.parametrize("form", ["diagonal", "full"])
def test_many_columns(form):
    """Past a dozen, sums over the columns take another path."""
    rng = np.random.default_rng(0)
    means, roots, x = (
        rng.normal(size=(2, 14)),
        rng.normal(size=(2, 14, 30)),
        rng.normal(size=(2048, 14)),
    )
    matrices = roots @ roots.mT / 30 * (1 if form == "full" else np.eye(14))
    emission = Gaussian(means, matrices if form == "full" else matrices.diagonal(0, 1, 2))
    right = [
        stats.multivariate_normal(*state).logpdf(x) for state in zip(means, matrices, strict=True)
    ]
    weights = rng.random((2048, 2))

    @jax.jit
    def m_step(x, weights):
        free = jax.tree.map(lambda leaf: np.ones(leaf.shape, bool), emission)
        return emission.log_density(x), emission.maximised(emission.statistics(x, weights), free)

    densities, fitted = m_step(x, weights)
    assert_allclose(densities.T, right, rtol=1e-5)
    scatter = np.cov(x.T, aweights=weights[:, 1], ddof=0)
    assert_allclose(
        fitted.covariances[1], scatter if form == "full" else scatter.diagonal(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("emission", "x", "right"),
    [
        (lambda: e.Poisson([1e6]), 1_000_900, stats.poisson(1e6).logpmf),
        (lambda: e.Poisson([0]), [0, 1], stats.poisson(0).logpmf),
        (lambda: e.Bernoulli([1]), [0, 1], stats.bernoulli(1).logpmf),
        (lambda: e.NegativeBinomial([50], [1e6]), 60, stats.nbinom(1e6, 1e6 / (1e6 + 50)).logpmf),
        (lambda: e.NegativeBinomial([1e6], [0.1]), [0, 3], stats.nbinom(0.1, 1e-7).logpmf),
        (lambda: e.Gamma([1], [1e5]), 1.003, stats.gamma(1e5, scale=1e-5).logpdf),
        (lambda: e.StudentT([0], [1], [1e7]), 2, stats.t(1e7).logpdf),
        (lambda: e.VonMises([0], [1e6]), 1e-3, stats.vonmises(1e6).logpdf),
        (
            lambda: e.Multinomial([[0.25, 0.75, 0]]),
            [[25_100, 74_900, 0], [1, 1, 1], [0, 0, 0]],
            lambda x: [stats.multinomial(sum(row), [0.25, 0.75, 0]).logpmf(row) for row in x],
        ),
    ],
)
def test_extreme_parameters_in_float32(emission, x, right):
    emission, x = emission(), np.atleast_1d(x)
    found = jax.jit(emission.log_density)(np.float32(x))
    assert_allclose(found[:, 0], right(x), rtol=1e-4)


@pytest.mark.parametrize(
    ("emission", "x", "message"),
    [
        (lambda: e.Poisson([1]), [1, 2.5], r"data\[1\] is 2.5: .*whole number"),
        (lambda: e.Bernoulli([0.5]), [2], "0 or 1"),
        (lambda: e.Gamma([1], [1]), [1, 0], "ZeroInflated"),
        (lambda: e.VonMises([0], [1]), [90], "radians"),
        (lambda: e.Multinomial([[0.5, 0.5]]), [[1, -1]], r"data\[0, 1\] is -1"),
        (lambda: e.Autoregression([0], [[1]], [1]), [1, None, 2, 3], r"data\[1\].*Split"),
        (lambda: e.LinearRegression([0], [[1]], [1]), [1], "needs `inputs=`"),
        (lambda: e.Independent([e.Poisson([1]), e.Gamma([1], [1])]), [[1, -1]], r"data\[0, 1\]"),
    ],
)
def test_observations_outside_the_support(emission, x, message):
    with pytest.raises(ValueError, match=message):
        HMM([1], [[1]], emission()).log_likelihood(x)


def test_inputs():
    model = HMM([1], [[1]], e.LinearRegression([1], [[2]], [1]))
    right = stats.norm([3, 5, 7]).logpdf([3, 4, 9])
    found = model.log_likelihood([[3, 4], [9]], inputs=[[1, 2], pd.Series([3])])
    assert_allclose(found, [right[:2].sum(), right[2]], rtol=1e-6)
    traced = jax.jit(lambda x, u: model.log_likelihood(x, inputs=u))
    assert_allclose(traced(np.array([3, 4, 9]), np.array([1, 2, 3])), right.sum(), rtol=1e-6)
    assert np.isnan(traced(np.array([3, 4, 9]), np.array([1, np.inf, 3])))
    with pytest.raises(ValueError, match=r"inputs\[1\] is None"):
        model.viterbi([3, 4], inputs=[1, None])
    with pytest.raises(ValueError, match="inputs has shape"):
        model.viterbi([3, 4], inputs=[1, 2, 3])
    with pytest.raises(ValueError, match="takes none"):
        HMM([1], [[1]], e.Poisson([1])).viterbi([3], inputs=[1])


def test_named_columns_come_from_a_table_in_any_order():
    parts = {"n": e.Poisson([2]), "word": Categorical([[0.2, 0.8]], symbols=["no", "yes"])}
    model = HMM([1], [[1]], e.Independent(parts))
    table = pd.DataFrame({"word": ["yes", None], "other": ["a", "b"], "n": [1, 3]})
    right = stats.poisson(2).logpmf([1, 3]).sum() + np.log(0.8)
    assert_allclose(model.log_likelihood(table), right, rtol=1e-6)
    assert model.emission["n"] is parts["n"]
    with pytest.raises(ValueError, match="no column 'n'"):
        model.log_likelihood(table[["word"]])
