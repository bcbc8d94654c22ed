"""The model as an object: parameters, pytree, names and samples."""

import copy
import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxhmm import HMM
from jaxhmm.emissions import Categorical, Gaussian

ROWS, PROBS = np.array([[0.8, 0.2], [0, 1]]), np.array([[0.9, 0.1], [0.3, 0.7]])
MODEL = HMM([1, 0], ROWS, Categorical(PROBS, symbols="HT"), states=["on", "off"])


def test_parameters_read_back_normalised():
    model = HMM([0.5, 0.501], [[0.5, 0.3], [0, 0.9]], MODEL.emission, final=[0.2, 0.1])
    assert_allclose(model.initial, np.array([0.5, 0.501]) / 1.001, rtol=1e-6)
    assert_allclose(model.transition, [[0.5, 0.3], [0, 0.9]], rtol=1e-6)
    assert_allclose(model.final, [0.2, 0.1], rtol=1e-6)
    assert_allclose(model.emission.probs, PROBS, rtol=1e-6)
    assert MODEL.final is None


def test_a_model_is_immutable_and_copies_whole():
    with pytest.raises(dataclasses.FrozenInstanceError):
        MODEL.states = ("a", "b")
    for twin in copy.deepcopy(MODEL), pickle.loads(pickle.dumps(MODEL)):
        assert twin.log_likelihood("HTT") == MODEL.log_likelihood("HTT")


def test_any_leaves_make_a_valid_model():
    moved = jax.tree.map(lambda leaf: 3 * leaf + 1, MODEL)
    assert_allclose(np.exp(moved.log_likelihood(["HH", "HT", "TH", "TT"])).sum(), 1, rtol=1e-6)
    assert moved.transition[1, 0] == 0


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_gradient_in_the_leaves(transform):
    texts = ["HHTT", "HTHTTHT"]
    gradient = transform(jax.grad(lambda model: model.log_likelihood(texts).sum()))(MODEL)
    moves = MODEL.expected_counts(texts).transition.sum(0)
    assert_allclose(gradient.transition_logits, moves - ROWS * moves.sum(1)[:, None], atol=1e-6)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_a_model_can_be_built_under_transformations():
    def log_likelihood(stay):
        rows = jnp.array([[stay, 1 - stay], [0, 1]])
        return HMM([1, 0], rows, MODEL.emission).log_likelihood("HH")

    stay = np.array([0.2, 0.8])
    values, slopes = jax.vmap(jax.value_and_grad(log_likelihood))(stay)
    assert_allclose(values, np.log(0.9 * (0.3 + 0.6 * stay)), rtol=1e-6)
    assert_allclose(slopes, 0.6 / (0.3 + 0.6 * stay), rtol=1e-5)


def test_names_and_segments():
    path = np.array([[0, 0, 1, -1], [-1, -1, -1, -1], [1, 0, 0, 1]])
    assert MODEL.names(path)[:2] == [["on", "on", "off", None], [None] * 4]
    assert MODEL.segments(path) == [
        [(0, 2, "on"), (2, 3, "off")],
        [],
        [(0, 1, "off"), (1, 3, "on"), (3, 4, "off")],
    ]
    assert MODEL.names(MODEL.viterbi(["HH", "HTT"])) == [["on", "on"], ["on", "off", "off"]]
    assert MODEL.names(MODEL.posterior(["HH", ""])) == [["on", "on"], []]
    assert_allclose(np.exp(MODEL.path_log_prob("HT", states=["on", "off"])), 0.126, rtol=1e-6)


def test_samples_follow_the_likelihood():
    model = HMM([0.7, 0.3], [[0.4, 0.3], [0, 0.5]], MODEL.emission, final=[0.3, 0.5])
    keys = jax.random.split(jax.random.key(0), 100_000)
    drawn = jax.vmap(lambda key: model.sample(key, 4))(keys)
    assert_array_equal(drawn.states == -1, drawn.observations == -1)
    assert not ((drawn.states[:, :-1] == 1) & (drawn.states[:, 1:] == 0)).any()
    ended = np.asarray(drawn.observations)[drawn.length < 4]
    outcomes, counts = np.unique(ended, axis=0, return_counts=True)
    right = np.exp(model.log_likelihood(outcomes, (outcomes >= 0).sum(1)))
    assert len(outcomes) == 2 + 4 + 8
    assert_allclose(counts / len(keys), right, atol=0.005)


def test_samples_without_an_end_run_their_length():
    states, observations = MODEL.sample(jax.random.key(1), 500)
    assert (states[0], states[-1], observations.shape) == (0, 1, (500,))
    assert np.isfinite(MODEL.path_log_prob(observations, states=states))


def test_importing_changes_no_setting_and_starts_no_device():
    script = """
import jax
before = dict(jax.config.values)
import jaxhmm
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)  # refused once a device has started
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("mode", [jax.disable_jit, jax.debug_nans, jax.enable_x64])
def test_under_jax_modes(mode):
    """The outlier makes the first plan underflow."""
    size = 16
    emission = Gaussian(20.0 * np.arange(size)[:, None], np.ones((size, 1, 1)))
    model, x = HMM(np.eye(size)[0], np.eye(size), emission), np.r_[20, np.zeros(39)][:, None]
    with mode(True):
        found = model.log_likelihood(x)
    assert_allclose(found, -200 - 20 * np.log(2 * np.pi), rtol=1e-6)
