"""Densities against SciPy, missing entries, gradients and sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxhmm import HMM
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


@pytest.mark.parametrize("share_missing", [0, 0.4])
def test_gaussian_density(gaussian, share_missing):
    emission, matrices = gaussian
    rng = np.random.default_rng(1)
    x = np.where(rng.random((2, 21, 3)) < share_missing, np.nan, rng.normal(size=(2, 21, 3)))
    x[0, 0] = np.nan
    right = np.zeros((2, 21, 2))
    for row, step, state in np.ndindex(right.shape):
        if (seen := ~np.isnan(x[row, step])).any():
            normal = stats.multivariate_normal(MEANS[state, seen], matrices[state][seen][:, seen])
            right[row, step, state] = normal.logpdf(x[row, step, seen])
    assert_allclose(emission.log_density(jnp.asarray(x)), right, rtol=1e-5)


def test_gaussian_gradients_with_gaps_and_junk_padding(gaussian, x64):
    emission = jax.tree.map(np.float64, gaussian[0])
    model = HMM([1, 0], [[0.9, 0.1], [0, 1]], emission)
    x = np.random.default_rng(2).normal(size=(2, 4, 3))
    x[0, 1], x[0, 2, 1], x[1, 2:] = np.nan, np.nan, np.inf

    @jax.jit
    def total(step):
        moved = jax.tree.map(lambda w: w + step * np.cos(np.arange(w.size)).reshape(w.shape), model)
        return moved.log_likelihood(x, [4, 2]).sum()

    assert_allclose(jax.grad(total)(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-6)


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
