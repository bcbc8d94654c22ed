"""The E-step against enumeration, and EM's iterates against hmmlearn's and published ones."""

import jax
import numpy as np
import oracles
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM, Prior
from jaxhmm.emissions import Categorical, Gaussian, Mixture, Poisson

# hmmlearn 0.3.3 does so, and NumPy 2.5 objects.
pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:hmmlearn")

INITIAL = np.array([0.2, 0.3, 0.5])
MOVES = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
PROBS = np.array([[0.6, 0.2, 0.1, 0.1], [0.1, 0.5, 0.3, 0.1], [0.2, 0.1, 0.1, 0.6]])
MEANS = np.array([[0.0, 0], [2, 1], [1, 3]])
LETTERS = HMM(INITIAL, MOVES, Categorical(PROBS))


def reference(model, sequences, weights, labels=None, solve=oracles.by_recursion):
    """The statistics of a categorical model."""
    final = np.zeros(model.num_states) if model.final is None else oracles.log(model.final)
    table, parts = oracles.log(model.emission.probs), []
    for x, known in zip(sequences, labels or [-1] * len(sequences), strict=True):
        allowed = (np.c_[known] == np.arange(model.num_states)) | (np.c_[known] < 0)
        emission = table.T[x] + oracles.log(allowed)
        found = solve(oracles.log(model.initial), oracles.log(model.transition), emission, final)
        symbols = found.probs.T @ np.eye(table.shape[1])[x]
        parts.append((found.log_likelihood, found.probs[0], found.moves, found.probs[-1], symbols))
    return [np.tensordot(weights, column, 1) for column in zip(*parts, strict=True)]


def check(statistics, right):
    for found, expected in zip(jax.tree.leaves(statistics), right, strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_e_step_against_enumeration():
    model = HMM(INITIAL, MOVES * 0.9, Categorical(PROBS), final=[0.1] * 3)
    sequences, labels = [[0, 3, 1, 2, 2], [1], [3, 3, 0]], [[-1, 1, -1, -1, 0], [-1], [2, -1, -1]]
    weights = [0.5, 2, 3]
    right = reference(model, sequences, weights, labels, oracles.by_enumeration)
    check(
        jaxhmm.e_step(model, [*sequences, []], labels=[*labels, []], weights=[*weights, 1]), right
    )


def test_e_step_on_every_schedule(run):
    """The last sequence underflows in plain numbers, and must be counted exactly once."""
    probs = [[0.9, 0.1 - 1e-20, 1e-20, 0], [0.1, 0.1, 0.7, 0.1], [1e-20, 0.1, 0.1, 0.8]]
    model = HMM([0.5, 0.5, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0.1, 0.9]], Categorical(probs))
    x = np.random.default_rng(0).integers(1, 4, size=(5, 150))
    x[4] = [2] * 3 + [0] * 147
    lengths, weights = np.array([150, 149, 1, 70, 150]), np.array([1, 0.25, 2, 0, 3])
    right = reference(model, [row[:n] for row, n in zip(x, lengths, strict=True)], weights)
    x[2, 1:] = 99
    check(run(weighted_e_step, model, x, lengths, weights), right)


def weighted_e_step(model, x, lengths, weights, method):
    return jaxhmm.e_step(model, x, lengths, weights=weights, method=method)


@pytest.mark.parametrize("stay", [0.8, pytest.param(0.9999, marks=pytest.mark.slow)])
def test_e_step_on_a_long_sequence(stay):
    model = HMM(INITIAL, stay * np.eye(3) + (1 - stay) / 3, Categorical(0.24 + PROBS / 25))
    x = np.random.default_rng(0).integers(4, size=20_011)
    statistics = jaxhmm.e_step(model, x)
    check(statistics, reference(model, [x], [1]))
    assert statistics.log_likelihood.dtype == np.float64


def test_own_loop_of_pure_steps():
    x = np.asarray(LETTERS.sample(jax.random.key(0), 200).observations)

    @jax.jit
    def step(model, x):
        halves = [jaxhmm.e_step(model, half) for half in x]
        return jaxhmm.m_step(model, jax.tree.map(lambda a, b: a + b, *halves), frozen="initial")

    model = step(step(LETTERS, x.reshape(2, -1)), x.reshape(2, -1))
    right = jaxhmm.fit_em(LETTERS, x.reshape(2, -1), frozen="initial", max_steps=2).model
    assert_allclose(model.transition, right.transition, rtol=1e-5)
    assert_allclose(model.emission.probs, right.emission.probs, rtol=1e-5)
    assert_allclose(model.initial, INITIAL, rtol=1e-6)


def follow(peer, emission, compared, *, steps=8, length=300, **options):
    model = HMM(INITIAL, MOVES, emission)
    x = np.asarray(model.sample(jax.random.key(1), length).observations)
    sequences = np.split(x, [length // 3, length // 2])
    peer.startprob_, peer.transmat_ = INITIAL, MOVES
    peer.n_iter, peer.monitor_.tol, peer.init_params = steps, -np.inf, ""
    peer.fit(x.reshape(length, -1) * (1.0 if x.dtype.kind == "f" else 1), list(map(len, sequences)))
    result = jaxhmm.fit_em(model, sequences, max_steps=steps, tol=0, **options)
    if "prior" not in options:
        assert_allclose(result.history[:-1], peer.monitor_.history, rtol=2e-6)
    assert np.diff(result.history).min() > 0
    assert_allclose(result.model.initial, peer.startprob_, atol=1e-4)
    assert_allclose(result.model.transition, peer.transmat_, atol=1e-4)
    for ours, theirs in compared.items():
        found = getattr(result.model.emission, ours)
        assert_allclose(found.ravel(), theirs(peer).ravel(), atol=2e-4)
    return result


@pytest.mark.parametrize("length", [300, 30_000])
def test_follows_hmmlearn_with_priors(length):
    stickiness, rows = 5 * np.eye(3), 1 + np.arange(9).reshape(3, 3)
    peer = hmm.CategoricalHMM(
        3, startprob_prior=2, transmat_prior=rows + stickiness, emissionprob_prior=1.5
    )
    peer.emissionprob_ = PROBS
    prior = Prior(initial=2, transition=rows, stay=5, emission=1.5)
    follow(
        peer, Categorical(PROBS), {"probs": lambda m: m.emissionprob_}, prior=prior, length=length
    )


@pytest.mark.parametrize(
    ("form", "covariances", "length"),
    [
        ("diag", np.ones((3, 2)), 300),
        pytest.param("spherical", np.ones(3), 300, marks=pytest.mark.slow),
        pytest.param("tied", np.eye(2) + 0.3, 300, marks=pytest.mark.slow),
        pytest.param("full", np.stack([np.eye(2) + 0.3] * 3), 300, marks=pytest.mark.slow),
        pytest.param("full", np.stack([np.eye(2) + 0.3] * 3), 30_000, marks=pytest.mark.slow),
    ],
)
def test_follows_hmmlearn_gaussian(form, covariances, length):
    peer = hmm.GaussianHMM(
        3, form, covars_prior=0, covars_weight=0 if form in "diag spherical" else 1
    )
    peer.means_, peer.covars_ = MEANS, covariances
    compared = {
        "means": lambda m: m.means_,
        "covariances": lambda m: m._covars_[:, 0] if form == "spherical" else m._covars_,
    }
    follow(peer, Gaussian(MEANS, covariances, tied=form == "tied"), compared, length=length)


@pytest.mark.slow
def test_follows_hmmlearn_poisson():
    peer = hmm.PoissonHMM(3)
    peer.lambdas_ = 1 + 3 * MEANS
    follow(peer, Poisson(1 + 3 * MEANS), {"rates": lambda m: m.lambdas_})


@pytest.mark.slow
def test_follows_hmmlearn_mixture():
    """Its covariances are about the old means, so they agree only if those are frozen."""
    peer = hmm.GMMHMM(3, n_mix=2, covariance_type="diag", params="stwc")
    peer.means_, peer.covars_ = np.stack([MEANS, MEANS + 3], 1), np.ones((3, 2, 2))
    peer.weights_ = np.full((3, 2), 0.5)
    emission = Mixture(peer.weights_, [Gaussian(x, np.ones((3, 2))) for x in (MEANS, MEANS + 3)])
    frozen = [f"emission.components.{m}.means" for m in range(2)]
    result = follow(peer, emission, {"weights": lambda m: m.weights_}, frozen=frozen)
    assert_allclose(result.model.emission.components[1].covariances, peer.covars_[:, 1], atol=2e-4)


def test_eisner_ice_cream():
    """Eisner 2002, an interactive spreadsheet for teaching the forward-backward algorithm."""

    def fitted(initial, steps):
        cones = Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], symbols="123")
        model = HMM(initial, [[0.8, 0.1], [0.1, 0.8]], cones, final=[0.1, 0.1])
        return jaxhmm.fit_em(
            model, "233232322313311121113121112332322", max_steps=steps, tol=0
        ).model

    once, even, ten = fitted([0.3, 0.7], 1), fitted([0.5, 0.5], 1), fitted([0.3, 0.7], 10)
    assert_allclose(once.initial, [0.0597, 0.9403], atol=1e-4)
    assert_allclose(once.transition, [[0.8797, 0.1049], [0.0921, 0.8658]], atol=1e-4)
    assert_allclose(
        even.emission.probs, [[0.6765, 0.2188, 0.1047], [0.0584, 0.4251, 0.5165]], atol=1e-4
    )
    assert_allclose(even.final, [0.0153, 0.0423], atol=1e-4)
    assert_allclose(ten.initial, [0, 1], atol=3e-4)
    assert_allclose(ten.transition, [[0.9337, 0.0663], [0.0718, 0.865]], atol=3e-4)
    assert_allclose(
        ten.emission.probs, [[0.6407, 0.1481, 0.2112], [0.00015, 0.5341, 0.4657]], atol=3e-4
    )
    assert_allclose(ten.final, [0, 0.0632], atol=3e-4)


def test_weights_count_as_copies():
    a, b, impossible = [0, 1, 1, 3, 2], [3, 3, 0], [0]
    weighted = jaxhmm.fit_em(LETTERS, [a, b, impossible], weights=[2, 1, 0], max_steps=5)
    copied = jaxhmm.fit_em(LETTERS, [a, a, b], max_steps=5)
    assert_allclose(weighted.history, copied.history, rtol=1e-6)
    assert_allclose(weighted.bic, copied.bic, rtol=1e-6)
    assert (weighted.num_observations, weighted.num_params) == (13, 2 + 6 + 9)


def test_a_frozen_probability_keeps_its_value():
    x = np.random.default_rng(0).integers(4, size=100)
    frozen = {"transition": np.eye(3, dtype=bool), "emission": [True, False, False]}
    result = jaxhmm.fit_em(LETTERS, x, frozen=frozen, max_steps=1)
    moves = reference(LETTERS, [x], [1])[2] * (1 - np.eye(3))
    right = np.diag(MOVES.diagonal()) + moves * ((1 - MOVES.diagonal()) / moves.sum(1))[:, None]
    assert_allclose(result.model.transition, right, rtol=1e-5)
    assert_array_equal(result.model.emission.logits[0], LETTERS.emission.logits[0])
    assert result.num_params == 2 + 3 + 6


@pytest.mark.parametrize("length", [2, pytest.param(300, marks=pytest.mark.slow)])
def test_stationary_start(length):
    """With short sequences the starts weigh as much as the moves. L-BFGS is the witness."""
    truth = HMM([0.9, 0.1], [[0.6, 0.4], [0.2, 0.8]], Poisson([1, 9]))
    keys = jax.random.split(jax.random.key(0), 600 // length)
    x = np.asarray(jax.vmap(lambda key: truth.sample(key, length).observations)(keys))
    result = jaxhmm.fit_em(truth, x, stationary=True)
    assert np.diff(result.history).min() > -1e-3
    assert_allclose(result.model.initial @ result.model.transition, result.model.initial, rtol=1e-5)
    assert_allclose(
        jaxhmm.fit_gradient(truth, x, stationary=True).log_likelihood,
        result.log_likelihood,
        atol=2e-3,
    )
    assert result.num_params == 4


@pytest.mark.parametrize("way", ["e_step", "gradient"])
def test_memory_does_not_grow_with_sequences_times_moves(way):
    size, count = 256, 8192
    model = HMM(np.full(size, 1 / size), np.full((size, size), 1 / size), Poisson(np.ones(size)))
    gradient = jax.grad(lambda model, x: model.log_likelihood(x).sum())
    program = jax.jit(jaxhmm.e_step if way == "e_step" else gradient).lower(
        model, np.ones((count, 3))
    )
    assert program.compile().memory_analysis().temp_size_in_bytes < 4 * count * size**2 / 4


@pytest.mark.slow
def test_gradient_of_many_short_sequences():
    rng = np.random.default_rng(0)
    model = HMM(
        rng.dirichlet(np.ones(256)),
        rng.dirichlet(np.ones(256), 256),
        Poisson(rng.uniform(1, 9, 256)),
    )
    x, weights = rng.poisson(4, (300, 3)), rng.random(300)
    slope = jax.grad(lambda model: model.log_likelihood(x) @ weights)(model)
    moves = jaxhmm.e_step(model, x, weights=weights).transition
    right = moves - moves.sum(1, keepdims=True) * model.transition
    assert_allclose(slope.transition_logits, right, atol=1e-6)
