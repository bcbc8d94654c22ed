"""Small calls are padded, and run as one program."""

import gc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM, emissions, transitions
from jaxhmm.core import decoders, rounding

CHAIN = np.log([0.6, 0.4]), np.log([[0.7, 0.3], [0.4, 0.6]])
EMISSION = np.random.default_rng(0).normal(size=(3, 32, 2)).astype(np.float32)


def gaussian():
    return HMM([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], emissions.Gaussian([0, 3], [1, 1]))


@pytest.mark.parametrize("hold", [np.asarray, jax.device_put])
def test_differing_lengths_share_a_program(compilations, hold):
    model = gaussian()
    model.viterbi([0.0])
    compilations.clear()
    for steps in range(17, 33):
        assert jaxhmm.viterbi(*CHAIN, hold(EMISSION[:, :steps])).states.shape == (3, steps)
        assert model.viterbi(hold(EMISSION[0, :steps, 0])).states.shape == (steps,)
    assert len(compilations) == 2


def test_padding_changes_no_draw():
    def draw(emission):
        return jaxhmm.sample_paths(jax.random.key(1), *CHAIN, emission, num_samples=4)

    assert_array_equal(draw(EMISSION[:, :21]), jax.jit(draw)(EMISSION[:, :21]))


def test_counts_of_varying_moves_are_trimmed():
    moves = transitions.Varying(np.zeros((4, 2, 2)))
    counts = jaxhmm.expected_counts(np.zeros(2), moves, np.zeros((5, 2)))
    assert_allclose(counts.transition, np.full((4, 2, 2), 0.25), rtol=1e-6)


def test_a_large_batch_of_short_sequences_is_not_padded(monkeypatch):
    monkeypatch.setattr(rounding, "padded", None)
    emission = np.zeros((30_000, 1, 2), np.float32)
    assert_allclose(jaxhmm.log_likelihood(*CHAIN, emission, method="scan"), 0, atol=1e-6)


@pytest.mark.parametrize("uniform", [0, 1 - 2**-23])
def test_no_random_number_draws_a_move_that_is_all_but_impossible(uniform):
    assert decoders._at_random(np.float32([-60, 0, -60]), None, np.float32(uniform))[0] == 1


def test_a_failed_shortcut_falls_back_also_inside_jit():
    """Plain numbers lose the one state that can explain the end."""
    x = np.repeat([0.0, 10.0], [120, 180])
    emission = -((x[:, None] - [0, 10]) ** 2) / 2

    def score():
        return jaxhmm.log_likelihood(np.log([0.5, 0.5]), np.where(np.eye(2), 0, -np.inf), emission)

    assert_allclose([score(), jax.jit(score)()], np.log(0.5) - 120 * 50, rtol=1e-6)


def test_a_model_follows_the_precision_and_is_not_kept_alive():
    model = gaussian()
    assert model.log_likelihood([1.0]).dtype == np.float32
    with jax.enable_x64():
        assert model.log_likelihood([1.0]).dtype == np.float64
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_model_with_numpy_leaves_follows_their_changes():
    model = jax.tree.map(np.array, gaussian())
    assert model.viterbi([0.0]).states == 0
    model.initial_logits[0] = -np.inf
    assert model.viterbi([0.0]).states == 1


def test_only_a_graph_without_cycles_is_one_way():
    assert transitions.left_to_right(4, 0.5).one_way
    assert transitions.left_to_right(4, 0.5).transposed().one_way
    assert not transitions.cyclic(4, 0.5).one_way
