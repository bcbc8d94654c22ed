"""Standard errors, against statsmodels, closed forms and finite differences."""

import jax
import jax.flatten_util
import numpy as np
import oracles
import pytest
from families import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess
from stories import MOVES, START, STORIES

import jaxhmm
from jaxhmm import HMM, Prior, fit_em, standard_errors, transitions
from jaxhmm import emissions as e

slow = pytest.mark.slow
COUNTS = HMM(START, MOVES, e.Poisson([2, 9]), states=["calm", "busy"])
RNG = np.random.default_rng(0)
STATES = np.repeat(np.arange(60) % 2, RNG.geometric(0.15, 60))
X = RNG.poisson(np.where(STATES, 9, 2))


def by_differences(log_likelihood, point):
    return np.sqrt(np.linalg.inv(-approx_hess(np.float64(point), log_likelihood)).diagonal())


def two_by_two(p, q):
    return np.array([[1 - p, p], [q, 1 - q]])


def poisson_score(initial, moves, rates, x, allowed=0.0):
    emission = stats.poisson(rates).logpmf(np.c_[x]) + allowed
    chain = oracles.log(initial), oracles.log(moves)
    return oracles.by_recursion(*chain, emission, np.zeros(len(rates))).log_likelihood


@slow
def test_counts_against_finite_differences():
    result = fit_em(COUNTS, X)
    found, model = standard_errors(result, X, level=0.9), result.model
    point = *model.transition[[0, 1], [1, 0]], *model.emission.rates
    expected = by_differences(lambda y: poisson_score([1, 0], two_by_two(*y[:2]), y[2:], X), point)
    moves, rates = found["transition"], found["emission.rates"]
    assert_allclose(moves.error, np.c_[expected[:2], expected[:2]], rtol=1e-3)
    assert_allclose(rates.error, expected[2:], rtol=1e-3)
    assert_allclose(np.log(rates.upper / rates.value), 1.644854 * rates.error / rates.value, 1e-6)
    width = special.logit(moves.value) - special.logit(moves.lower)
    assert_allclose(width, 1.644854 * moves.error / moves.value / (1 - moves.value), 1e-6)
    assert_array_equal(found["initial"].status, "boundary")
    assert np.isnan(found["initial"][1:4]).all()
    assert "transition[calm, busy]" in result.summary(found)
    with pytest.raises(ValueError, match="not the data that was fitted"):
        standard_errors(result, X[::2])
    with pytest.raises(ValueError, match="not at a maximum"):
        standard_errors(COUNTS, X)


@pytest.mark.parametrize("refitted", [False, pytest.param(True, marks=slow)])
def test_a_switching_regression_against_statsmodels(refitted):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    rng = np.random.default_rng(1)
    u = 5 + rng.normal(size=len(STATES))
    y = np.where(STATES, 4 - u, u - 3) + (1 + STATES) * rng.normal(size=len(u))
    theirs = MarkovRegression(y, 2, exog=u, switching_variance=True).fit(
        [0.85, 0.15, -3, 4, 1, -1, 1, 4], cov_type="approx", gtol=1e-6, maxiter=500
    )
    (p, q), levels, gains, variances = theirs.params.reshape(4, 2)
    moves, emission = two_by_two(1 - p, q), e.LinearRegression(levels, np.c_[gains], variances)
    model, order = HMM(np.array([q, 1 - p]) / (1 - p + q), moves, emission), np.s_[:]
    if refitted:
        result = jaxhmm.fit(y, 2, e.LinearRegression, inputs=u, stationary=True, tol=1e-7)
        assert_allclose(result.log_likelihood, theirs.llf, atol=1e-3)
        found, order = standard_errors(result, y, inputs=u), np.s_[::-1]  # their states, swapped
    else:
        found = standard_errors(model, y, inputs=u, stationary=True)
        assert "transition[0, 1]" in jaxhmm.summary(model, found)
    names = "intercepts", "coefficients", "covariances"
    ours = [found["transition"].error[order, 0]]
    ours += [found[f"emission.{name}"].error.ravel()[order] for name in names]
    assert_allclose(np.concatenate(ours), theirs.bse, rtol=1e-3)
    assert not jax.config.jax_enable_x64
    with pytest.raises(ValueError, match="another model"):
        jaxhmm.summary(HMM(model.initial, moves[::-1], emission), found)
    assert_array_equal(found["initial"].status, "estimated")


@slow
def test_labels_weights_a_prior_and_frozen_entries_come_from_the_fit():
    data, weights = [X[:300], X[300:330]], [1.0, 3.0]
    labels = [np.where(np.arange(300) % 7, -1, STATES[:300]), np.full(30, -1)]
    options = {"labels": labels, "weights": weights, "prior": Prior(initial=3, stay=20)}
    options["frozen"] = {"emission.rates": [True, False]}
    result = fit_em(COUNTS, data, tol=1e-6, **options)

    def score(y):
        initial, moves = np.array([y[0], 1 - y[0]]), two_by_two(*y[1:3])
        total = 2 * np.log(initial).sum() + 20 * np.log(moves.diagonal()).sum()
        for x, weight, known in zip(data, weights, labels, strict=True):
            allowed = oracles.log((np.c_[known] < 0) | (np.c_[known] == [0, 1]))
            total += weight * poisson_score(initial, moves, [2, y[3]], x, allowed)
        return total

    def picked(get):
        return [get("initial")[0], *get("transition")[[0, 1], [1, 0]], get("emission.rates")[1]]

    for found in standard_errors(result, data), standard_errors(result.model, data, **options):
        expected = by_differences(score, picked(lambda name, found=found: found[name].value))
        assert_allclose(picked(lambda name, found=found: found[name].error), expected, rtol=1e-3)
        assert found["emission.rates"].status.tolist() == ["fixed", "estimated"]
    with pytest.raises(ValueError, match="knows its options"):
        standard_errors(result, data, weights=weights)


@slow
def test_a_move_that_em_leaves_on_its_way_to_zero():
    rng, states = np.random.default_rng(3), np.tile(np.repeat([0, 1, 2], 6), 20)
    x = rng.poisson(np.array([2, 7, 15])[states])
    moves = [[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0.4, 0, 0.6]]
    result = fit_em(HMM([1, 0, 0], moves, e.Poisson([2, 7, 15])), x, tol=0.01)
    found = standard_errors(result, x)["transition"]
    assert found.value[1, 0] > 1e-7
    assert (found.status[1, 0], found.status[0, 2]) == ("boundary", "boundary")
    assert found.status[2, 1] == "fixed"

    def score(y):
        return poisson_score(
            [1, 0, 0], np.diag(1 - y[:3]) + np.roll(np.diag(y[:3]), 1, 1), y[3:], x
        )

    onward = [0, 1, 2], [1, 2, 0]
    best = fit_em(result.model, x, tol=1e-7).model
    expected = by_differences(score, [*best.transition[onward], *best.emission.rates])
    assert_allclose(found.error[onward], expected[:3], rtol=1e-3)


@slow
def test_a_floor_and_a_state_without_data():
    x = np.r_[np.random.default_rng(0).normal(size=200), [50.0] * 20]
    start = HMM([1, 0, 0], transitions.sticky(3), e.Gaussian([0, 50, 1000], [1, 1, 1]))
    found = standard_errors(fit_em(start, x), x)
    variances, means = found["emission.covariances"], found["emission.means"]
    assert variances.status.tolist() == ["estimated", "boundary", "not identified"]
    assert means.status[2] == "not identified"
    assert_allclose(means.error[0], x[:200].std() / 200**0.5, rtol=1e-4)
    assert_allclose(variances.error[0], x[:200].var() / 100**0.5, rtol=1e-4)
    assert_array_equal(found["transition"].status[2], "not identified")


@slow
def test_ridges_leave_the_other_parameters_right():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(300, 2))
    y, twice = u @ [1, 2] + rng.normal(size=300), u[:, [0, 1, 1]]
    start = HMM([1], [[1]], e.LinearRegression([0], [[0, 0, 0]], [1]))
    result = fit_em(start, y, inputs=twice)
    found = standard_errors(result, y, inputs=twice)["emission.coefficients"]
    assert found.status.tolist() == [["estimated", "not identified", "not identified"]]
    design = np.c_[np.ones(300), u]
    variance = np.linalg.inv(design.T @ design)[1, 1] * result.model.emission.covariances[0]
    assert_allclose(found.error[0, 0], variance**0.5, rtol=1e-4)

    coins = e.Mixture([[0.4, 0.6]], [e.Bernoulli([0.2]), e.Bernoulli([0.6])])  # a bent ridge
    x = rng.random(300) < 0.3
    found = standard_errors(fit_em(HMM([1], [[1]], coins), x), x)
    for name in ("weights", "components.0.probs", "components.1.probs"):
        assert_array_equal(found[f"emission.{name}"].status, "not identified")


@slow
def test_a_saddle_and_too_many_parameters():
    result = fit_em(HMM([0.5, 0.5], transitions.sticky(2), e.Poisson([5, 5])), X)
    with pytest.raises(ValueError, match="not at a maximum"):
        standard_errors(result, X)
    large = HMM(np.full(40, 1 / 40), transitions.sticky(40), e.Poisson(np.arange(1, 41)))
    with pytest.raises(ValueError, match="1639 free parameters"):
        standard_errors(large, X)


@slow
def test_a_tied_full_covariance_has_wisharts_errors():
    model = HMM(START, MOVES, CASES["tied full"].build())
    states, x = map(np.asarray, model.sample(jax.random.key(0), 500))
    found = standard_errors(fit_em(model, x, labels=states), x)["emission.covariances"]
    variances = found.value.diagonal()
    assert_allclose(found.error**2, (found.value**2 + np.outer(variances, variances)) / 500, 1e-4)


@slow
def test_edges_come_back_as_they_were_given():
    size = 40
    moves = np.exp(np.asarray(transitions.cyclic(size, 0.8).matrix))
    states = np.tile(np.arange(size).repeat(5), 4)[:-1]
    for given in (moves, transitions.cyclic(size, 0.8)):
        model = HMM(np.eye(size)[0], given, e.Poisson(np.ones(size)))
        result = fit_em(model, 0 * states, labels=states, frozen="emission")
        found = standard_errors(result, 0 * states)["transition"]
        assert_allclose(found.value, result.model.transition, atol=1e-6)
        assert_allclose(found.error.ravel()[:2], (0.8 * 0.2 / 20) ** 0.5, rtol=1e-4)


@slow
@pytest.mark.parametrize(
    ("story", "family"),
    [
        ("ending", "negative binomial"),
        ("second order", "categorical"),
        ("durations", "inflated gamma"),
        ("logit", "normal"),
        ("plain", "autoregression"),
        ("plain", "network"),
    ],
)
def test_other_models_against_differences_of_their_likelihood(story, family, x64):
    """The oracle moves the leaves, and knows nothing of the coordinates that are under test."""
    model, count = STORIES[story].model(CASES[family].build()), 200
    width = model._view().num_inputs
    inputs = np.random.default_rng(0).normal(size=(count, 12, width)) if width else None
    keys = jax.random.split(jax.random.key(0), count)
    sample = jax.vmap(lambda key, u: model.sample(key, 12, inputs=u))(keys, inputs)
    x, lengths = np.asarray(sample.observations), np.asarray(sample.length)
    labels = np.where(np.arange(12) % 2, -1, sample.states)
    result = fit_em(model, x, lengths, inputs=inputs, labels=labels, tol=1e-9, max_steps=5000)
    found = standard_errors(result, x, lengths, inputs=inputs)

    params, rebuild = jaxhmm.trainable(result.model)
    point, unravel = jax.flatten_util.ravel_pytree(params)

    @jax.jit
    def score(y):
        given = {"inputs": inputs, "labels": labels, "method": "scan"}
        return rebuild(unravel(y)).log_likelihood(x, lengths, **given).sum()

    covariance = np.linalg.pinv(-approx_hess(np.asarray(point), score, 1e-3), 1e-6)
    name = {"ending": "shapes", "durations": "zero_probs", "second order": "probs"}.get(story)
    name = "params.1" if family == "network" else name or "covariances"
    getters = {
        "transition": lambda m: m.transition,
        f"emission.{name}": lambda m: (
            getattr(m.emission, name, None) if "." not in name else m.emission.params[1]
        ),
    }
    if story in ("durations", "logit"):
        own = "durations" if story == "durations" else "coefficients"
        getters[f"dynamics.{own}"] = lambda m: getattr(m.dynamics, own)
    for key, get in getters.items():
        slopes = jax.jacfwd(lambda y, get=get: get(rebuild(unravel(y))))(point)
        expected = np.sqrt(np.einsum("...i,ij,...j", slopes, covariance, slopes))
        assert_allclose(np.nan_to_num(found[key].error), expected, rtol=2e-3, atol=1e-9)
