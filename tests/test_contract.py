"""What every emission must do. One that is added to `families.CASES` gets all of these."""

from functools import cache

import jax
import numpy as np
import optax
import pytest
from families import CASES
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm import HMM

# One of each kind of code; the others wait for the long run.
QUICK = {"full", "categorical", "multinomial", "negative binomial", "student t", "mixture"}
QUICK |= {"logistic", "autoregression", "independent", "numpyro"}
pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in CASES]
)
STEPS = 8000


def model_of(name):
    return HMM([0.5, 0.5], [[0.95, 0.05], [0.04, 0.96]], CASES[name].build())


@cache
def drawn(name):
    """The states, the observations, the same with gaps, and any inputs."""
    with jax.enable_x64(False):
        model, rng = model_of(name), np.random.default_rng(0)
        width = model.emission.num_inputs
        inputs = rng.normal(size=(STEPS, width)) if width else None
        states, x = map(np.array, model.sample(jax.random.key(0), STEPS, inputs=inputs))
    gaps = rng.random(x.shape) < 0.1
    gaps[3] = True
    return states, x, x if model.emission.num_lags else np.where(gaps, np.nan, x), inputs


def head(inputs, steps):
    return None if inputs is None else inputs[:steps]


def moved(model, size):
    params, rebuild = jaxhmm.trainable(model)
    wave = {x: size * np.cos(2.0 * np.arange(y.size)).reshape(y.shape) for x, y in params.items()}
    return rebuild(jax.tree.map(np.add, params, wave))


def test_density_with_gaps(name):
    emission, (_, _, x, inputs) = CASES[name].build(), drawn(name)
    x, inputs, lags = x[:60], head(inputs, 60), emission.num_lags
    right = np.zeros((60, 2))
    for step, state in np.ndindex(right.shape):
        if step >= lags and not np.isnan(x[step]).all():
            given = x[:step][::-1][:lags] if inputs is None else inputs[step]
            right[step, state] = CASES[name].oracle(state, np.float64(x[step]), given)
    found = jax.jit(type(emission).log_density)(
        emission, emission.conditioned(emission.encode(x), inputs)
    )
    assert_allclose(found, right, rtol=1e-5, atol=1e-5)


def test_em_recovers_what_was_sampled(name):
    """With the density checked above, this checks sampling and the M-step against it."""
    truth, (_, _, x, inputs) = model_of(name), drawn(name)
    start = moved(truth, 0.4)
    result = jaxhmm.fit_em(start, x, inputs=inputs, tol=0.01)
    assert result.converged
    assert np.diff(result.history).min() > -3e-7 * abs(result.history[0])
    # By Wilks' theorem, twice the maximum's lead over the truth is χ² in the parameters.
    at_truth = jaxhmm.fit_em(truth, x, inputs=inputs, max_steps=0).log_likelihood
    assert (
        0 < result.log_likelihood - at_truth < result.num_params + 8 < at_truth - result.history[0]
    )
    natural = "means probs rates locations intercepts coefficients weights zero_probs covariances"
    for field in filter(lambda x: hasattr(truth.emission, x), natural.split()):
        found, right = (getattr(model.emission, field) for model in (result.model, truth))
        assert_allclose(found, right, rtol=0.12, atol=0.12)


@pytest.mark.slow
def test_gradients(name, x64):
    """Autodiff, the E-step's gradient and finite differences agree, despite junk in the padding."""
    _, _, x, inputs = drawn(name)
    x, lengths = np.array(x[:24], np.float64).reshape(2, 12, *x.shape[1:]), np.array([12, 7])
    x[1, 7:] = np.inf
    inputs = None if inputs is None else inputs[:24].reshape(2, 12, -1)
    model = moved(model_of(name), 0.2)

    def total(model):
        return model.log_likelihood(x, lengths, inputs=inputs).sum()

    slope, total = jax.jit(jax.grad(total))(model), jax.jit(total)
    wave = jax.tree.map(lambda w: np.cos(np.arange(w.size)).reshape(w.shape), model)
    ends = [total(jax.tree.map(lambda w, d, h=h: w + h * d, model, wave)) for h in (1e-6, -1e-6)]
    along = sum(jax.tree.leaves(jax.tree.map(np.vdot, slope, wave)))
    assert_allclose(along, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)

    options = {"lengths": lengths, "inputs": inputs, "tol": 0}
    model = jaxhmm.fit_gradient(model, x, max_steps=0, **options).model
    params, rebuild = jaxhmm.trainable(model)
    squares = sum((g**2).sum() for g in jax.grad(lambda p: total(rebuild(p)))(params).values())
    result = jaxhmm.fit_gradient(model, x, optax.sgd(1e-7), max_steps=1, **options)
    gain = np.diff(result.history)[0] / 1e-7 * result.num_observations
    assert_allclose(gain, squares, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_em_stops_where_the_gradient_is_zero(name, frozen, x64):
    """Also with the first entry of each of the emission's parameters frozen."""
    _, _, x, inputs = drawn(name)
    x, inputs, start = x[:1000], head(inputs, 1000), moved(model_of(name), 0.2)
    params, _ = jaxhmm.trainable(start)
    masks = {
        key: np.arange(value.size).reshape(value.shape) == 0
        for key, value in params.items()
        if frozen and key.startswith("emission") and "covariances" not in key
    }
    result = jaxhmm.fit_em(start, x, inputs=inputs, frozen=masks, tol=1e-9, max_steps=5000)
    assert np.diff(result.history).min() > -1e-9
    params, rebuild = jaxhmm.trainable(result.model, masks)
    slope = jax.jit(jax.grad(lambda p: rebuild(p).log_likelihood(x, inputs=inputs)))(params)
    assert max(abs(g).max() for g in slope.values()) < 2e-3


@pytest.mark.slow
def test_fit_from_the_data_alone(name):
    truth, (states, _, x, inputs) = model_of(name), drawn(name)
    x, inputs = x[:1000], head(inputs, 1000)
    alike = (
        jax.tree.map(lambda w: np.stack([w[0] / 2] * 2), truth.emission)
        if not CASES[name].family
        else None
    )
    family = CASES[name].family or alike
    best = jaxhmm.fit_em(truth, x, inputs=inputs)
    result = jaxhmm.fit(x, 2, family, inputs=inputs)
    assert result.converged
    assert result.num_params == best.num_params
    assert result.log_likelihood > best.log_likelihood - 0.05

    labelled = jaxhmm.fit_labelled(x, states[:1000], family, inputs=inputs, smoothing=0)
    right = jaxhmm.fit_gradient(truth, x, inputs=inputs, labels=states[:1000], tol=1e-6)
    assert_allclose(
        labelled.path_log_prob(x, states=states[:1000], inputs=inputs),
        right.log_likelihood,
        atol=0.02,
    )
