"""`fit` and its kin, as users call them."""

import io
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM, Prior, transitions
from jaxhmm.emissions import Categorical, Custom, Gaussian, Independent, Poisson
from jaxhmm.fitting import loop
from jaxhmm.fitting.objective import Objective

RNG = np.random.default_rng(0)
STATES = RNG.integers(2, size=30).repeat(10)
COUNTS = RNG.poisson(np.array([12, 2])[STATES])
GUESS = HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], Poisson([3, 8]))
PIECES = np.split(COUNTS, [90, 110, 200])


def leaves_equal(a, b):
    jax.tree.map(assert_array_equal, a, b)


def test_states_are_sorted_and_a_seed_repeats():
    results = [jaxhmm.fit(COUNTS, 2, Poisson, seed=seed) for seed in (0, 1, 2, 3, 0)]
    for result in results:
        assert_allclose(result.model.emission.rates, [2, 12], rtol=0.1)
        assert_allclose(result.model.log_likelihood(COUNTS), result.log_likelihood, rtol=1e-6)
    leaves_equal(results[0].model, results[-1].model)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        iter,
        pd.Series,
        np.uint8,
        jax.numpy.asarray,
        lambda x: pd.array(x, "Int64"),
        lambda x: [x, []],
    ],
)
def test_one_sequence_in_any_form(form):
    leaves_equal(jaxhmm.fit(form(COUNTS), 2, Poisson).model, jaxhmm.fit(COUNTS, 2, Poisson).model)


def test_a_padded_batch_is_its_list():
    lengths = np.array(list(map(len, PIECES)))
    padded = np.full((4, 100), -7.5)
    padded[np.arange(100) < lengths[:, None]] = COUNTS
    leaves_equal(
        jaxhmm.fit(padded, 2, Poisson, lengths=lengths).model, jaxhmm.fit(PIECES, 2, Poisson).model
    )


def test_partial_labels_name_and_place_the_states():
    labels = np.where(np.arange(300) % 50, None, np.array(["busy", "calm"])[STATES])
    result = jaxhmm.fit(COUNTS, 2, Poisson, labels=labels)
    assert result.model.states == ("busy", "calm")
    assert_allclose(result.model.emission.rates, [12, 2], rtol=0.1)
    start = HMM(GUESS.initial, GUESS.transition, Poisson([5, 5]), states=["busy", "calm"])
    for way in jaxhmm.fit_em, jaxhmm.fit_gradient:
        assert_allclose(
            way(start, COUNTS, labels=labels).log_likelihood, result.log_likelihood, atol=0.01
        )


@pytest.mark.parametrize("options", [{}, {"transition": transitions.sticky(2)}])
@pytest.mark.parametrize(
    ("rates", "right"), [([20, 3], [12, 2]), ([3, 20], [2, 12]), ([900, 80], [12, 2])]
)
def test_names_follow_the_emission_to_imitate(rates, right, options):
    for seed in range(3):
        model = jaxhmm.fit(COUNTS, 2, Poisson(rates), states="ab", seed=seed, **options).model
        assert model.states == ("a", "b")
        assert_allclose(model.emission.rates, right, rtol=0.1)


@pytest.mark.parametrize("emission", [Poisson, Poisson([5, 5])])
def test_names_that_nothing_ties_down_take_the_sorted_states(emission):
    model = jaxhmm.fit(COUNTS, 2, emission, states="ab").model
    assert_allclose(model.emission.rates, [2, 12], rtol=0.1)


@pytest.mark.slow
def test_names_follow_emissions_of_other_kinds():
    states = np.random.default_rng(1).integers(3, size=30).repeat(10)
    noise = np.random.default_rng(1).normal(size=300)
    centres, names = np.array([5.0, 10, 0]), np.array(["mid", "high", "low"])
    for x, emission in [
        (centres[states] + noise, Gaussian(centres + 4, np.ones(3))),
        (centres[states] + noise, Custom(lambda means, x: -((x - means) ** 2) / 2, centres + 4)),
        (np.array([1, 2, 0])[states], Categorical(0.1 + 0.7 * np.eye(3)[[1, 2, 0]])),
    ]:
        for seed in range(3):
            result = jaxhmm.fit(x, 3, emission, states=names, seed=seed)
            assert np.mean(result.model.names(result.model.viterbi(x)) == names[states]) > 0.98
            assert result.setup.space.free.states == result.model.states


def test_the_history_has_the_winning_climb():
    result = jaxhmm.fit(COUNTS, 2, Poisson([3, 8]), restarts=32)
    assert result.history[0] < result.log_likelihood - 0.1
    assert np.diff(result.history).min() > -1e-3
    assert result.history[-1] == result.log_likelihood


@pytest.mark.slow
def test_a_new_optimiser_compiles_no_pass_over_the_data(compilations):
    jaxhmm.fit_gradient(GUESS, COUNTS, optax.adam(0.1), max_steps=2)
    compilations.clear()
    jaxhmm.fit_gradient(GUESS, COUNTS, optax.adam(0.2), max_steps=2)
    assert len(compilations) == 2  # its `init` and its `update`


def test_a_chain_to_imitate():
    x = [np.r_[RNG.poisson(9, n), RNG.poisson(1, 10)] for n in range(5, 15)]
    chain = {"initial": [1, 0], "transition": [[0.5, 0.5], [0, 0.5]], "final": [0, 0.5]}
    result = jaxhmm.fit(x, 2, Poisson, **chain)
    assert_allclose(result.model.transition, [[8.5 / 9.5, 1 / 9.5], [0, 0.9]], rtol=0.02)
    assert result.num_params == 4


def test_text():
    text = "".join(
        RNG.choice(list(["AT", "CG"][state] + "N"), p=[0.45, 0.45, 0.1]) for state in STATES
    )
    family = Categorical.family(missing="N", fold_case=True)
    clean = jaxhmm.fit([text[:100], text[100:]], 2, family)
    assert clean.model.emission.symbols == tuple("ACGT")
    assert clean.num_observations == 300 - text.count("N")
    leaves_equal(
        clean.model, jaxhmm.fit([text[:100].lower(), text[100:].encode()], 2, family).model
    )


@pytest.mark.slow
def test_a_table_of_mixed_columns():
    table = pd.DataFrame({"id": range(300), "n": COUNTS, "word": np.array(["up", "down"])[STATES]})
    result = jaxhmm.fit(
        [table[:100], table[100:]], 2, Independent.family({"n": Poisson, "word": Categorical})
    )
    assert_array_equal(result.model.viterbi(table).states, 1 - STATES)
    assert result.model.emission["word"].symbols == ("down", "up")


@pytest.mark.slow
def test_long_data_with_a_symbol_that_the_search_may_miss():
    states = RNG.integers(3, size=10_000).repeat(50)
    x = np.where(RNG.random(len(states)) < 0.7, states, RNG.integers(3, size=len(states)))
    x[123_456] = 3
    result = jaxhmm.fit(x, 3, Categorical)
    assert result.converged
    assert_allclose(result.model.emission.probs[:, :3], 0.7 * np.eye(3) + 0.1, atol=0.01)


@pytest.mark.slow
def test_compare_states():
    comparison = jaxhmm.compare_states(COUNTS, range(1, 4), Poisson)
    assert comparison.best is comparison.fits[2]
    assert_allclose(comparison.fits[1].model.emission.rates, COUNTS.mean(), rtol=1e-6)
    assert [fit.num_params for fit in comparison.fits.values()] == [1, 5, 11]
    assert "least BIC" in str(comparison).splitlines()[2]


@pytest.mark.slow
def test_minibatches_weights_and_priors_reach_the_maximum_that_em_does():
    options = {"weights": np.arange(1, 31) / 10, "prior": Prior(initial=3, stay=20)}
    x = COUNTS.reshape(10, 30).T
    best = jaxhmm.fit_em(GUESS, x, **options)
    adam = optax.adam(optax.cosine_decay_schedule(0.2, 400))
    result = jaxhmm.fit_gradient(GUESS, x, adam, batch_size=8, max_steps=400, **options)
    assert len(result.history) <= 101
    assert_allclose(result.history.max(), best.history[-1], atol=0.05)
    assert_allclose(
        jaxhmm.fit_gradient(GUESS, x, **options).history[-1], best.history[-1], atol=5e-3
    )


def test_own_loop_with_weight_decay():
    model = HMM([1, 0], [[0.9, 0.1], [0, 1]], Poisson([3, 8]))
    params, rebuild = jaxhmm.trainable(model, {"emission.rates": [True, False]})
    adamw = optax.adamw(0.1, weight_decay=0.01)

    @jax.jit
    def step(params, state):
        slope = jax.grad(lambda params: -rebuild(params).log_likelihood(COUNTS))(params)
        changes, state = adamw.update(slope, state, params)
        return optax.apply_updates(params, changes), state

    carry = params, adamw.init(params)
    for _ in range(30):
        carry = step(*carry)
    fitted = rebuild(carry[0])
    assert fitted.log_likelihood(COUNTS) > model.log_likelihood(COUNTS) + 10
    assert fitted.emission.rates[0] == model.emission.rates[0]
    assert fitted.transition[1, 0] == fitted.initial[1] == 0


@pytest.mark.parametrize(
    ("method", "calls", "way"),
    [
        ("em_step", 4, lambda: jaxhmm.fit_em(GUESS, COUNTS)),
        ("gradient", 6, lambda: jaxhmm.fit_gradient(GUESS, COUNTS)),
        ("em_step", 4, lambda: jaxhmm.fit(COUNTS, 2, Poisson)),
        ("em_step", 4, lambda: jaxhmm.compare_states(COUNTS, [2, 3], Poisson).best),
    ],
)
def test_ctrl_c_keeps_what_was_learned(monkeypatch, method, calls, way):
    original, count = getattr(Objective, method), iter(range(1000))

    def interrupted(*arguments):
        if next(count) == calls:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(Objective, method, interrupted)
    result = way()
    assert (result.stop, result.converged) == ("interrupted", False)
    assert result.log_likelihood > GUESS.log_likelihood(COUNTS) + 50
    assert_allclose(result.log_likelihood, result.model.log_likelihood(COUNTS), rtol=1e-6)


@pytest.mark.parametrize(("terminal", "notebook"), [(False, False), (True, False), (False, True)])
def test_a_progress_bar_only_where_it_is_seen(monkeypatch, terminal, notebook):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(loop, "QUIET_SECONDS", 0)
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    jaxhmm.fit_em(GUESS, COUNTS)
    assert ("fitting" in stream.getvalue()) == (terminal or notebook)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxhmm.fit([], 2), "no observations"),
        (lambda: jaxhmm.fit([None, np.nan], 2), "no observations"),
        (lambda: jaxhmm.fit("", 2, Categorical), "no symbols"),
        (lambda: jaxhmm.fit(COUNTS, 0), "num_states is 0"),
        (lambda: jaxhmm.fit("ACGT", 2), "Categorical"),
        (lambda: jaxhmm.fit(COUNTS, 2, "poisson"), "must be a class"),
        (lambda: jaxhmm.fit([1, np.inf], 2), r"data\[1\] is inf"),
        (lambda: jaxhmm.fit([[1], [2, -3]], 2, Poisson), r"data\[1\]\[1\] is -3"),
        (lambda: jaxhmm.fit("acGTAC", 2, Categorical), "both 'A' and 'a'"),
        (lambda: jaxhmm.fit(["up", "down", "up"], 2, Categorical), r"Pass \[data\]"),
        (lambda: jaxhmm.fit(np.ones((4, 5)), 2, Categorical), "lengths"),
        (lambda: jaxhmm.fit(COUNTS, 2, lengths=[100, 200]), "concatenated"),
        (lambda: jaxhmm.fit(COUNTS, 2, Gaussian.family(covariance="diag")), "diagonal"),
        (lambda: jaxhmm.fit(COUNTS, 3, Poisson([1, 2])), "2 states, not 3"),
        (lambda: jaxhmm.fit([1, 2, 3], 2, labels="abc"), "name 3 states"),
        (lambda: jaxhmm.fit_em(GUESS, [1, 2], labels=[0, 5]), r"labels\[1\] is 5"),
        (lambda: jaxhmm.fit_em(GUESS, [1, 2], labels=[0]), "one for each step"),
        (lambda: jaxhmm.fit_em(GUESS, PIECES, weights=[1, 1, -1, 1]), r"weights\[2\]"),
        (lambda: jaxhmm.fit_em(GUESS, PIECES, weights=[1]), "one for each sequence"),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, frozen="means"), "emission.rates"),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, frozen={"initial": [0, 1]}), "boolean"),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, frozen={"initial": [True] * 3}), "shape"),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, prior=Prior(transition=0.5)), "no maximum"),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, prior=Prior(emission=2)), "no categorical"),
        (
            lambda: jaxhmm.fit_em(GUESS, COUNTS, prior=Prior(final=[1, 2])),
            r"final\[1\].*no `final`",
        ),
        (lambda: jaxhmm.fit_em(GUESS, COUNTS, prior=Prior(2), stationary=True), "no start"),
        (lambda: jaxhmm.fit(COUNTS, 2, transition=1 - np.eye(2), prior=Prior(stay=1)), "to itself"),
        (lambda: jaxhmm.fit_em(COUNTS, GUESS), "must be an HMM"),
        (lambda: jaxhmm.fit_gradient(GUESS, PIECES, batch_size=2), "needs an optimizer"),
        (lambda: jaxhmm.fit_gradient(GUESS, COUNTS, [300]), "lengths by name"),
        (lambda: jaxhmm.fit_labelled("abc", ["x", None, "y"]), r"labels\[1\].*partial"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
