"""Inputs that break HMM libraries. Emissions are Gaussian with sd 1; values are from float64."""

import chains
import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log, unit_gaussian

import jaxhmm
from jaxhmm import HMM, emissions

LEFT_TO_RIGHT = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
FROZEN = [0.5, 0.5], np.eye(2)


def potentials(initial, transition, means, x):
    return log(initial), log(transition), unit_gaussian(x, means)


def gaussian_model(initial, transition, means):
    return HMM(initial, transition, emissions.Gaussian(means, np.ones(len(means))))


@pytest.mark.parametrize(
    ("chain", "means", "x", "log_likelihood", "state"),
    [
        (LEFT_TO_RIGHT, [0, 5, 20], [20, 0, 0], -202.967536, 0),
        (FROZEN, [0, 10], [0] * 20 + [10] * 30, -1046.640074, 1),
        (FROZEN, [0, 2], [0] * 500 + [2] * 50, -606.109340, 0),
        (([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]]), [0, 3], [3, 3, np.nan, 3, 3], -6.319741, 1),
    ],
    ids=["outlier at the start", "late evidence", "slow drift", "a gap"],
)
def test_one_state_throughout(run, chain, means, x, log_likelihood, state):
    model, x = gaussian_model(*chain, means), np.array(x)
    smoothed = run(HMM.posterior, model, x)
    assert_allclose(run(HMM.log_likelihood, model, x), log_likelihood, rtol=1e-6)
    assert_allclose(smoothed.log_likelihood, log_likelihood, rtol=1e-6)
    assert_allclose(smoothed.probs.sum(1), 1, rtol=1e-6)
    assert_array_equal(smoothed.states, state)
    assert_array_equal(run(HMM.viterbi, model, x).states, state)


def test_a_forbidden_start_is_never_taken(run):
    path = run(jaxhmm.viterbi, *potentials(*LEFT_TO_RIGHT, [0, 5, 40], [40, 40, 40]))
    assert_array_equal(path.states, [0, 1, 2])
    assert_allclose(path.log_prob, -1419.861986, rtol=1e-6)


def test_an_outlier_does_not_trap_the_chain(run):
    arguments = potentials([1, 0], [[0.9, 0.1], [0, 1]], [0, 7], [0, 7, 0, 0, 0, 7])
    smoothed = run(jaxhmm.posterior, *arguments)
    assert_allclose(smoothed.log_likelihood, -32.737658, rtol=1e-6)
    assert_allclose(smoothed.probs[1, 0], 1, rtol=1e-6)


def test_a_rare_switch_is_counted(run):
    rows = [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]]
    counts = run(jaxhmm.expected_counts, *potentials([0.5, 0.5], rows, [0, 10], [0] * 3 + [10] * 3))
    assert_allclose(counts.log_likelihood, -26.930044, rtol=1e-6)
    assert_allclose(counts.transition, [[2, 1], [0, 2]], atol=1e-5)


def test_gradient_at_forbidden_moves(run):
    arguments = potentials(*LEFT_TO_RIGHT, [0, 1, 2], [0, 0.5, 1, 2, 2])
    value, gradient = jax.value_and_grad(lambda *x: run(jaxhmm.log_likelihood, *x), 1)(*arguments)
    assert_allclose(value, -6.859377, rtol=1e-6)
    right = [[1.01338, 0.93807, 0], [0, 1.47926, 0.31328], [0, 0, 0.25601]]
    assert_allclose(gradient, right, atol=1e-5)
    assert_array_equal(gradient[arguments[1] == -np.inf], 0)


def test_a_path_lost_by_both_sweeps_is_still_found(run):
    """State 1 trails by 200 nats at either end, and wins by far in between."""
    emission = np.float32([[0, -200], [-500, 0], [-500, 0], [0, -200]])
    smoothed = run(jaxhmm.posterior, log([0.5, 0.5]), log(np.eye(2)), emission)
    assert_allclose(smoothed.log_likelihood, -400 + np.log(0.5), rtol=1e-6)
    assert_array_equal(smoothed.states, 1)


@pytest.mark.parametrize("shift", [-150.0, -60.0, 60.0, 150.0])
def test_unnormalised_weights_of_any_scale(run, shift):
    arguments = chains.problem("dense", 0, batch=11, steps=5, size=3)
    for shifted in 0, 1, 4:
        moved = [x + np.float32(shift) if i == shifted else x for i, x in enumerate(arguments)]
        counts = run(jaxhmm.expected_counts, *moved)
        right = oracles.by_enumeration(*next(chains.sequences(moved))[2])
        assert_allclose(run(jaxhmm.log_likelihood, *moved)[0], right.log_likelihood, rtol=1e-6)
        assert_allclose(counts.emission[0], right.probs, atol=1e-4)
        assert_allclose(counts.transition[0], right.moves, atol=1e-4)


def test_an_impossible_sequence_leaves_its_batch_alone(run):
    initial, transition, emission = potentials(*LEFT_TO_RIGHT, [0, 1, 2], [[0, 1, 2, 2]] * 3)
    emission[1, 1, :2] = -np.inf  # state 2 cannot be reached so soon
    right = oracles.by_enumeration(initial, transition, emission[0], np.zeros(3))
    path = run(jaxhmm.viterbi, initial, transition, emission)
    smoothed = run(jaxhmm.posterior, initial, transition, emission)
    total = right.log_likelihood
    assert_allclose(smoothed.log_likelihood, [total, -np.inf, total], rtol=1e-6)
    assert_allclose(path.log_prob, [right.best, -np.inf, right.best], rtol=1e-6)
    assert_array_equal([path.states[1], smoothed.states[1]], -1)
    assert_allclose(smoothed.probs, [right.probs, 0 * right.probs, right.probs], atol=1e-6)
    for score in (
        lambda *x: run(jaxhmm.log_likelihood, *x)[1],
        lambda *x: run(jaxhmm.viterbi, *x).log_prob[1],
    ):
        for gradient in jax.grad(score, (0, 1, 2))(initial, transition, emission):
            assert_array_equal(gradient, 0)


def test_padding_has_no_gradient_and_spoils_none(run):
    arguments = chains.problem("dense", 0, batch=11, steps=5, size=3)
    initial, transition, emission, lengths, final = arguments

    def total(transition, emission):
        return run(jaxhmm.log_likelihood, initial, transition, emission, lengths, final).sum()

    by_move, by_step = jax.grad(total, (0, 1))(transition, emission)
    moves, visits = np.zeros((3, 3)), np.zeros(emission.shape)
    for row, length, sequence in chains.sequences(arguments):
        if length:
            right = oracles.by_enumeration(*sequence)
            moves, visits[row, :length] = moves + right.moves, right.probs
    assert_allclose(by_move, moves, rtol=1e-5)
    assert_allclose(by_step, visits, atol=1e-6)


@pytest.mark.parametrize("size", [3, 24, 40])
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_bad_potentials_spoil_only_their_own_sequence(run, size, junk):
    initial, transition, emission, _, _ = chains.problem("dense", 0, 1, 20, size)
    emission = emission.repeat(9, 0)
    emission[[1, 2, 3], [0, 7, 19], [0, size - 1, 1]] = junk
    if not run.traced:
        with pytest.raises(ValueError, match=rf"log_emission\[1, 0, 0\] is {junk}"):
            run(jaxhmm.viterbi, initial, transition, emission)
        return
    bad = np.isin(np.arange(9), [1, 2, 3])
    path = run(jaxhmm.viterbi, initial, transition, emission)
    assert_array_equal(np.isnan(path.log_prob), bad)
    assert_array_equal((path.states == -1).all(1), bad)
    assert_array_equal(np.isnan(run(jaxhmm.log_likelihood, initial, transition, emission)), bad)


def test_a_tiny_probability_keeps_its_logarithm():
    model = HMM([1.0], [[1.0]], emissions.Categorical(np.array([[1.0, 1e-50]])))
    assert_allclose(model.log_likelihood([1]), -115.129255, rtol=1e-6)
    rare = HMM([1, 0], [[1, 1e-50], [0, 1]], emissions.Categorical(np.eye(2)))
    assert_allclose(rare.log_likelihood([0, 1]), -115.129255, rtol=1e-6)


def test_a_gross_outlier_does_not_disturb_its_neighbours(run):
    model = gaussian_model([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [0, 3])
    assert_array_equal(run(HMM.viterbi, model, np.array([3, 99999, 1.2])).states, 1)
    emission = np.float32([[-5, 0], [-1e9, -1e9], [0, -0.5]])
    arguments = log([0.5, 0.5]), log([[0.9, 0.1], [0.1, 0.9]]), emission
    right = oracles.by_recursion(*arguments[:2], emission - emission.max(1)[:, None], np.zeros(2))
    assert_allclose(run(jaxhmm.forward, *arguments).probs, right.filtered, atol=1e-6)
    assert_array_equal(run(jaxhmm.viterbi, *arguments).states, 1)


def test_an_outlier_that_only_an_unreachable_state_explains(run):
    emission = np.float32([[0, 0, 0], [-1e7, -2e7, 0], [0, 0, 0]])
    smoothed = run(jaxhmm.posterior, *map(log, LEFT_TO_RIGHT), emission)
    assert_allclose(smoothed.probs, [[1, 0, 0], [1, 0, 0], [0.9, 0.1, 0]], atol=1e-6)
