"""Reprs, summaries, and the long run of a chain."""

import pickle

import jax
import numpy as np
import pytest
from families import CASES
from numpy.testing import assert_allclose
from stories import ENDS, LASTING, MOVES, SECOND, STORIES

import jaxhmm
from jaxhmm import HMM, dwell_times, emissions, stationary_distribution, transitions
from jaxhmm.fitting import long_run

slow = pytest.mark.slow
COINS = emissions.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
CASINO = HMM([0.5, 0.5], [[0.99999, 0.00001], [0.25, 0.75]], COINS, states=["fair", "biased"])
NAMES = {"HMM": HMM, **vars(emissions), **vars(transitions)}


def chain(initial, transition, **options):
    return HMM(initial, transition, emissions.Poisson(np.ones(len(initial))), **options)


def rows(text):
    return [line.split() for line in str(text).splitlines()]


def check_repr_rebuilds(model):
    rebuilt = eval(repr(model), dict(NAMES))
    assert jax.tree.structure(rebuilt) == jax.tree.structure(model)
    for ours, theirs in zip(*map(jax.tree.leaves, (rebuilt, model)), strict=True):
        assert_allclose(ours, theirs, atol=2e-3)


def test_a_repr_is_the_call_that_builds_the_model():
    check_repr_rebuilds(CASINO)
    assert "states=['fair', 'biased']" in repr(CASINO)
    assert "0.99999" in repr(CASINO)


@slow
def test_reprs_of_every_emission_and_chain():
    for name, case in CASES.items():
        if name in ("numpyro", "network"):
            assert repr(case.build()).replace("\n    ", "").startswith("Custom(log_density=")
        else:
            check_repr_rebuilds(case.build())
    for story in STORIES.values():
        check_repr_rebuilds(story.model(COINS))
    check_repr_rebuilds(emissions.Independent({"a": COINS, "b": emissions.Poisson([1, 2])}))
    check_repr_rebuilds(emissions.Recent(emissions.Poisson([1, 2, 3, 4]), 2))


def test_what_cannot_be_read_back_shows_its_leaves():
    for change in (lambda x: np.stack([x, x]), lambda x: object(), lambda x: None, np.shape):
        assert "Categorical(logits=" in "".join(repr(jax.tree.map(change, CASINO)).split())
    seen = []
    jax.eval_shape(lambda model: seen.append(repr(model)), CASINO)
    assert "transition_logits=float32[2, 2]" in seen[0]


@slow
def test_reprs_of_chains_classifiers_and_streams():
    given = jaxhmm.MarkovChain([0.5, 0.5], [[0, 1], [0.25, 0.75]], symbols="ab")
    assert "[0.25, 0.75]" in repr(given)
    words = " ".join(map(str, range(5000)))
    fitted = repr(jaxhmm.MarkovChain.fit(words, order=3, tokens="words"))
    assert "order=3" in fitted
    assert len(fitted) < 400
    assert "classes=['x', 'y']" in repr(jaxhmm.MarkovClassifier.fit(["ab", "cd"], ["x", "y"]))
    online, _ = jaxhmm.FixedLagSmoother(CASINO, 2).update("HHT")
    assert repr(online) == "FixedLagSmoother(num_states=2, steps=3, pending=2, lag=2)"


@slow
def test_a_large_model_prints_briefly():
    size = 10_000
    model = chain(np.eye(1, size)[0], transitions.cyclic(size, np.linspace(0.1, 0.9, size)))
    assert len(repr(model)) < 1000
    assert len(jaxhmm.summary(model).splitlines()) < 120
    waits = 1 / np.linspace(0.9, 0.1, size)
    assert_allclose(stationary_distribution(model), waits / waits.sum(), rtol=1e-5)


def test_the_summary_of_a_model():
    table = jaxhmm.summary(CASINO)
    assert repr(table) == str(table)
    assert ["biased", "4e-05", "4"] in rows(table)
    assert ["emission.probs", "H", "T"] in rows(table)
    assert ["biased", "0.9", "0.1"] in rows(table)


@slow
def test_the_summary_of_a_fit():
    result = pickle.loads(pickle.dumps(jaxhmm.fit_em(CASINO, "HHTHHHHHHHTTHTHT", max_steps=2)))
    table = result.summary()
    assert f"{result.log_likelihood:.3f}, AIC {result.aic:.3f}, BIC {result.bic:.3f}" in table
    assert "not converged (max_steps)" in table
    assert "states=['fair', 'biased']" in repr(result)
    assert "no stationary distribution" in jaxhmm.summary(STORIES["logit"].model(COINS))


@pytest.mark.parametrize("eliminated", [long_run.MOST_ELIMINATED, 0])
@pytest.mark.parametrize(
    ("initial", "transition", "shares", "dwells"),
    [
        ([1, 0, 0], [[0, 1, 0], [0, 0, 1], [1, 0, 0]], [1 / 3] * 3, [1, 1, 1]),
        ([1, 0, 0], [[0.5, 0.1, 0.4], [0, 1, 0], [0, 0, 1]], [0, 0.2, 0.8], [2, np.inf, np.inf]),
        ([0.4, 0, 0.6], [[0.9, 0.1, 0], [0.3, 0.7, 0], [0, 0, 1]], [0.3, 0.1, 0.6], None),
        ([1, 0, 0], [[1, 1e-30, 0], [3e-30, 1, 0], [0, 0, 1]], [0.75, 0.25, 0], None),
    ],
)
def test_periodic_absorbing_reducible_and_sticky_chains(
    initial, transition, shares, dwells, eliminated, monkeypatch
):
    monkeypatch.setattr(long_run, "MOST_ELIMINATED", eliminated)
    model = chain(initial, transition)
    assert_allclose(stationary_distribution(model), shares, rtol=1e-5)
    if dwells:
        assert_allclose(dwell_times(model), dwells, rtol=1e-6)


@slow
def test_the_long_run_of_other_chains():
    ending, lasting, second = (
        STORIES[name].model(COINS) for name in ("ending", "durations", "second order")
    )
    assert_allclose(dwell_times(ending), 1 / (1 - MOVES.diagonal() * (1 - ENDS)), rtol=1e-6)
    with pytest.raises(ValueError, match="can end"):
        stationary_distribution(ending)
    means = LASTING @ [1, 2, 3]
    assert_allclose(dwell_times(lasting), means, rtol=1e-6)
    assert_allclose(stationary_distribution(lasting), means / means.sum(), rtol=1e-6)
    pairs = np.full((2, 2), 0.25)
    for _ in range(500):
        pairs = np.einsum("ij,ijk->jk", pairs, SECOND)
    assert_allclose(stationary_distribution(second), pairs.sum(0), rtol=1e-6)
    assert_allclose(dwell_times(second), pairs.sum(0) / pairs[0, 1], rtol=1e-6)
    dense = np.random.default_rng(0).dirichlet(np.ones(400), 400)
    shares = stationary_distribution(chain(dense[0], dense))
    assert_allclose(shares @ dense, shares, rtol=1e-6)
