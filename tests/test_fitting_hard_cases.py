"""Inputs that break other libraries' fitting."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM
from jaxhmm.data import sequences
from jaxhmm.emissions import (
    UNSEEN,
    Autoregression,
    Categorical,
    Custom,
    Gamma,
    Gaussian,
    Independent,
    LinearRegression,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from jaxhmm.fitting.scales import check_resolution

STATES = np.arange(3).repeat(100)
BLOCKS = 5 * STATES[:, None] + np.random.default_rng(0).normal(size=(300, 2))
MEANS = BLOCKS.reshape(3, 100, 2).mean(1)
STICKY = 0.85 * np.eye(3) + 0.05
EVEN = np.full(3, 1 / 3)


def guess(scale=1.0, transition=STICKY, means=(1, 4, 9)):
    return HMM(
        EVEN, transition, Gaussian(scale * np.c_[means, means], np.full((3, 2), 2 * scale**2))
    )


def assert_ascends(result):
    assert np.isfinite(result.history).all()
    assert np.diff(result.history).min() > -1e-6 * max(
        abs(result.history[-1]), result.num_observations
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-4, 0), (1e-12, 0), (1e9, 0), (1, 1e6)])
def test_any_scale_and_place(scale, shift):
    x = BLOCKS * scale + shift
    result = jaxhmm.fit(x, 3)
    assert result.converged
    assert not result.notes
    assert_array_equal(result.model.viterbi(x).states, STATES)
    rounding = np.spacing(np.float32(shift)) + 1e-3
    assert_allclose((np.float64(result.model.emission.means) - shift) / scale, MEANS, atol=rounding)
    right = [np.cov(block.T, ddof=0) for block in np.split(BLOCKS, 3)]
    assert_allclose(
        np.float64(result.model.emission.covariances) / scale**2, right, atol=rounding / 3 + 2e-3
    )


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1)], ids=["lbfgs", "adam"])
def test_gradient_fits_at_any_scale(optimizer):
    for scale in 1, 1e-4:
        result = jaxhmm.fit_gradient(guess(scale), BLOCKS * scale, optimizer)
        assert_allclose(result.model.emission.means / scale, MEANS, atol=0.02)


def test_states_far_apart_keep_their_own_spread():
    x = BLOCKS + 1e4 * STATES[:, None]
    found = jaxhmm.fit(x, 3).model.emission.covariances
    assert_allclose(found, [np.cov(block.T, ddof=0) for block in np.split(x, 3)], atol=2e-3)


@pytest.mark.parametrize("shift", [1e12, 1e8])
def test_spread_that_float32_cannot_resolve(shift):
    with pytest.raises(ValueError, match="64-bit mode"):
        jaxhmm.fit(BLOCKS + shift, 3)


FAR, LONG = BLOCKS[:40] + 1e12, np.tile(BLOCKS, (10, 1))


@pytest.mark.parametrize(
    ("x", "lengths"),
    [
        ([BLOCKS, FAR], None),
        (np.stack([BLOCKS, np.resize(FAR, (300, 2))]), [300, 40]),
        (np.r_[LONG, FAR], None),
        (np.insert(BLOCKS, np.arange(40) // 4 * 30, FAR, 0), None),
        (list(FAR[:, None]), None),
        (jaxhmm.Stream([BLOCKS, FAR]), None),
    ],
    ids=["second", "padded", "late", "brief visits", "single steps", "stream"],
)
def test_unresolved_spread_is_found_wherever_it_lies(x, lengths):
    with pytest.raises(ValueError, match=r"near 1e\+12.*64-bit mode"):
        jaxhmm.fit_em(guess(), x, lengths)


def test_smooth_curves_and_chance_ties_are_not_unresolved_spread():
    noise = np.random.default_rng(0).normal(size=20_000)
    jitter = 40 + np.spacing(40.0) * (np.arange(500) % 2)
    weekly = np.cos(2 * np.pi * np.arange(20_000) / 7)
    for x in weekly, 40 - 0.9 ** np.arange(500), 0.99 ** np.arange(15_000), jitter, 1e4 + noise:
        check_resolution(sequences.read([noise, x], None, Gaussian([0], [1])))
    reader, inputs = LinearRegression([0], [[0]], [1]), [noise, FAR[:, 0]]
    with pytest.raises(ValueError, match="inputs holds values near"):
        check_resolution(sequences.read([noise, noise[:40]], None, reader, inputs))


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_large_identifiers_are_not_rounded(mixed):
    ids = 10**9 + STATES
    x = np.c_[ids, BLOCKS[:, 0]] if mixed else ids
    family = Independent.family([Categorical, Gaussian]) if mixed else Categorical
    emission = jaxhmm.fit_labelled(x, STATES, family, smoothing=0).emission
    emission = emission[0] if mixed else emission
    assert emission.symbols == (10**9, 10**9 + 1, 10**9 + 2)
    assert_array_equal(emission.probs, np.eye(3))


@pytest.mark.slow
def test_the_same_in_float64(x64):
    assert_allclose(jaxhmm.fit(BLOCKS + 1e12, 3).model.emission.means - 1e12, MEANS, atol=1e-3)


DEGENERATE = {
    "constant": np.c_[BLOCKS[:, 0], np.full(300, 7.3)],
    "zero": np.c_[np.zeros(300), BLOCKS[:, 0]],
    "duplicated": BLOCKS[:, [0, 0]],
    "collinear": np.c_[BLOCKS[:, 0], 3 * BLOCKS[:, 0] + 1],
    "repeated": np.where(STATES[:, None] == 1, 5, BLOCKS),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_columns(name):
    x = DEGENERATE[name]
    result, small = jaxhmm.fit(x, 3), jaxhmm.fit(x * 2.0**-20, 3)
    assert result.converged
    assert "emission.covariances is at its limit" in result.notes[-1]
    assert (result.model.viterbi(x).states == STATES).mean() > 0.99
    if name != "zero":  # which has no scale to follow
        assert_allclose(
            small.log_likelihood - 600 * 20 * np.log(2), result.log_likelihood, atol=0.1
        )
    start = HMM(EVEN, STICKY, Gaussian(x[50::100], np.stack([np.eye(2)] * 3)))
    from_model = jaxhmm.fit_em(start, x)
    assert_ascends(from_model)
    assert_allclose(from_model.log_likelihood, result.log_likelihood, atol=0.1)


@pytest.mark.slow
def test_repeated_values_under_other_families():
    x = np.where(STATES == 1, 5, abs(BLOCKS[:, 0]))
    for result in jaxhmm.fit(x, 3, Gamma), jaxhmm.fit_gradient(guess(), DEGENERATE["repeated"]):
        assert_ascends(result)
        assert "at its limit" in result.notes[-1]


@pytest.mark.slow
def test_regressions_far_from_zero():
    years = 1900.0 + np.arange(300) % 100
    y = BLOCKS[:, 0] + 20 * STATES + 0.02 * (years - 1950)
    right = [np.polyfit(years[:100], block, 1) for block in np.split(y, 3)]
    start = HMM(EVEN, STICKY, LinearRegression([0, 25, 50], np.zeros((3, 1)), np.ones(3)))
    for result in (
        jaxhmm.fit(y, 3, LinearRegression, inputs=years),
        jaxhmm.fit_gradient(start, y, inputs=years),
    ):
        found = np.c_[result.model.emission.coefficients, result.model.emission.intercepts]
        assert_allclose(found, right, rtol=2e-3)
    series = [block + 1000 * k for k, block in enumerate(np.split(BLOCKS[:, 0], 3))]
    model = jaxhmm.fit_labelled(series, np.split(STATES, 3), Autoregression)
    right = [np.polyfit(block[:-1], block[1:], 1)[0] for block in series]
    assert_allclose(model.emission.coefficients[:, 0], right, atol=1e-3)


def test_a_state_that_gets_no_data():
    start = guess(means=(1, 9, 1000))
    result = jaxhmm.fit_em(start, BLOCKS)
    assert_array_equal(result.model.emission.means[2], start.emission.means[2])
    assert_array_equal(result.model.emission.covariances[2], start.emission.covariances[2])
    assert_allclose(result.model.transition[2], STICKY[2], rtol=1e-6)
    assert result.notes == ("These states got no data, so their parameters were not learned: [2].",)


def test_a_state_that_occurs_only_at_the_end():
    result = jaxhmm.fit_em(guess(means=(1, 4, 1000)), np.r_[BLOCKS[:199], [[1000, 1001]]])
    assert_allclose(result.model.transition[2], STICKY[2], rtol=1e-6)
    assert_allclose(result.model.transition.sum(1), 1, rtol=1e-6)
    assert "rows were not learned: [2]" in result.notes[0]


def test_only_sequences_of_one_step():
    result = jaxhmm.fit_em(guess(), BLOCKS[:, None])
    assert_allclose(result.model.transition, STICKY, rtol=1e-6)
    assert_allclose(result.model.emission.means, MEANS, atol=0.05)
    assert "rows were not learned: [0, 1, 2]" in result.notes[0]


@pytest.mark.parametrize(
    "optimizer",
    [
        "em",
        None,
        pytest.param(optax.adam(0.1), id="adam"),
        pytest.param(optax.adamw(0.1), id="adamw"),
        pytest.param(optax.lbfgs(), id="optax.lbfgs", marks=pytest.mark.slow),
    ],
)
def test_zeros_stay_zero(optimizer):
    onward = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    arguments = guess(transition=onward), BLOCKS
    result = (
        jaxhmm.fit_em(*arguments)
        if optimizer == "em"
        else jaxhmm.fit_gradient(*arguments, optimizer)
    )
    assert_array_equal(result.model.transition == 0, onward == 0)
    assert_allclose(result.model.transition.diagonal(), [0.99, 0.99, 1], atol=2e-3)
    assert result.num_params == 2 + 2 + 12


@pytest.mark.parametrize("way", [jaxhmm.fit_em, jaxhmm.fit_gradient, jaxhmm.e_step])
def test_an_impossible_sequence_is_named(way):
    model = HMM([1, 0], np.eye(2), Categorical([[1, 0], [0.5, 0.5]], symbols="ab"))
    with pytest.raises(ValueError, match=r"data\[2\] is impossible"):
        way(model, ["aa", "", "ab", "aaaa"])


@pytest.mark.parametrize("way", [jaxhmm.fit_em, jaxhmm.fit_gradient])
def test_the_step_limit_is_not_convergence(way):
    result = way(guess(means=(4, 5, 6)), BLOCKS, max_steps=2)
    assert (result.converged, result.stop, len(result.history)) == (False, "max_steps", 3)
    assert_allclose(result.log_likelihood, result.model.log_likelihood(BLOCKS), rtol=1e-6)


def rooted(squares, x):
    """Its gradient is infinite at 0, and it is NaN below."""
    return -((x - jnp.sqrt(squares)) ** 2)


def walled(mean, x):
    return jnp.where(mean < 1, -((x - mean) ** 2), jnp.nan)


@pytest.mark.parametrize(
    "way",
    [
        jaxhmm.fit_em,
        jaxhmm.fit_gradient,
        pytest.param(lambda *x: jaxhmm.fit_gradient(*x, optax.adam(0.1)), marks=pytest.mark.slow),
        pytest.param(lambda model, x: jaxhmm.fit(x, 1, model.emission), marks=pytest.mark.slow),
    ],
)
def test_a_gradient_that_is_not_finite_at_the_start(way):
    with pytest.raises(ValueError, match=r"gradient in emission\.params is NaN or infinite"):
        way(HMM([1], [[1]], Custom(rooted, np.zeros(1))), [1.0, 2, 3])


@pytest.mark.slow
def test_a_climb_that_nan_blocks_has_not_converged():
    start = HMM([1], [[1]], Custom(walled, np.zeros(1)))
    blocked, free = (jaxhmm.fit_gradient(start, [x - 1, x + 1]) for x in (50, 0.9))
    assert (blocked.stop, free.stop) == ("diverged", "converged")
    assert_allclose([x.model.emission.params[0] for x in (blocked, free)], [1, 0.9], atol=1e-3)


def test_divergence_keeps_the_best_model():
    result = jaxhmm.fit_gradient(guess(), BLOCKS, optax.sgd(1e9))
    assert result.stop == "diverged"
    assert result.log_likelihood == result.history.max()


@pytest.mark.slow
def test_more_events_than_float32_can_count():
    count = 3 * 2**23
    x = np.zeros(count, np.uint8)
    x[-4:] = 255
    model = jaxhmm.fit_labelled(x, x, smoothing=0)
    assert model.states == model.emission.symbols == (0, 255)
    assert_allclose(model.transition[0, 1], 1 / (count - 4), rtol=1e-5)
    even = HMM([1], [[1]], Categorical([[0.5, 0.5]], symbols=[0, 255]))
    statistics = jaxhmm.e_step(even, x)
    assert_allclose(statistics.emission.counts, [[count - 4, 4]], rtol=1e-7)
    assert_allclose(statistics.transition, count - 1, rtol=1e-7)


def test_small_integers_do_not_overflow():
    x = np.arange(200, dtype=np.uint8)
    model = jaxhmm.fit_labelled(x, x, smoothing=0)
    assert_array_equal(model.transition[:-1], np.eye(200, k=1)[:-1])
    assert_array_equal(model.emission.probs, np.eye(200))


def test_an_unseen_word():
    sentences = [
        s.split() for s in ("the dog runs", "the cat runs", "the bird sings", "the dog sings")
    ]
    model = jaxhmm.fit_labelled(sentences, [["DET", "NOUN", "VERB"]] * 4)
    assert model.emission.symbols[-1] == UNSEEN
    path = model.viterbi(["The", "zebra", "sings"])
    assert np.isfinite(path.log_prob)
    assert model.names(path) == ["DET", "NOUN", "VERB"]
    # Four nouns, two of them seen once; seven symbols.
    assert_allclose(model.emission.probs[1, -1], 2.01 / 6.07, rtol=1e-5)
    assert_allclose(model.transition[0], np.array([0.01, 4.01, 0.01]) / 4.03, rtol=1e-5)


@pytest.mark.slow
def test_a_thousand_lengths_compile_a_few_times(compilations):
    rng = np.random.default_rng(0)
    start = guess()
    compilations.clear()
    jaxhmm.fit_em(start, [rng.normal(size=(n, 2)) for n in range(1, 1001)], max_steps=3)
    assert len(compilations) <= 12


def test_a_second_fit_compiles_nothing(compilations):
    jaxhmm.fit(BLOCKS[:, 0], 3)
    compilations.clear()
    for length in 110, 250, 700:
        assert jaxhmm.fit(np.resize(BLOCKS[::2, 1], length), 3, seed=length).converged
    assert not compilations


def test_a_model_fitted_to_whole_vectors_takes_gaps():
    model = jaxhmm.fit(BLOCKS, 3).model
    rebuilt = HMM(
        model.initial, model.transition, Gaussian(model.emission.means, model.emission.covariances)
    )
    x = [[0.5, None], [None, 0.1]]
    assert_allclose(model.log_likelihood(x), rebuilt.log_likelihood(x), rtol=1e-5)


@pytest.mark.slow
def test_tails_no_heavier_than_the_limiting_family():
    rng = np.random.default_rng(0)
    counts, numbers = rng.binomial(40, 0.1 + 0.3 * STATES), rng.random(300) + 2 * STATES
    for x, family, limit in (counts, NegativeBinomial, Poisson), (numbers, StudentT, Gaussian):
        result = jaxhmm.fit(x, 3, family, max_steps=30)
        assert result.converged
        assert_allclose(result.log_likelihood, jaxhmm.fit(x, 3, limit).log_likelihood, atol=0.01)
