"""A million steps in float32, where totals drift and chains may never forget their start."""

from functools import cache

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import log, unit_gaussian

import jaxhmm

STEPS = 1_000_000


@cache
def mixing_chain(shift):
    """A problem and its answers, from the float64 scan, which enumeration vouches for."""
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(STEPS) < 0.05) % 3
    emission = unit_gaussian(states + rng.normal(size=STEPS), [0, 1, 2]) + shift
    rows = [[0.95, 0.04, 0.01], [0.01, 0.95, 0.04], [0.04, 0.01, 0.95]]
    arguments = tuple(map(np.float32, (log([0.2, 0.3, 0.5]), log(rows), emission)))
    with jax.enable_x64():
        wide = tuple(map(np.float64, arguments))
        counts = jax.device_get(jaxhmm.expected_counts(*wide, method="scan"))
        return arguments, counts, float(jaxhmm.viterbi(*wide, method="scan").log_prob)


@pytest.fixture(params=["auto", "jit", "scan", pytest.param("parallel", marks=pytest.mark.slow)])
def call(request):
    if request.param == "jit":
        return lambda function, *arguments: jax.jit(function)(*arguments)
    return lambda function, *arguments: function(*arguments, method=request.param)


@pytest.mark.parametrize("shift", [0, -55])
def test_a_million_steps(call, shift):
    arguments, right, best = mixing_chain(shift)
    assert_allclose(call(jaxhmm.log_likelihood, *arguments), right.log_likelihood, rtol=1e-6)
    counts = call(jaxhmm.expected_counts, *arguments)
    assert_allclose(counts.emission, right.emission, atol=1e-4)
    assert_allclose(counts.transition, right.transition, rtol=1e-5)
    path = call(jaxhmm.viterbi, *arguments)
    assert_allclose(path.log_prob, best, rtol=1e-6)
    assert_allclose(oracles.path_score(*arguments, np.zeros(3), path.states), best, rtol=1e-7)
    table = call(jaxhmm.forward, *arguments).log_table
    assert_allclose(jax.nn.logsumexp(table[-1]), right.log_likelihood, rtol=1e-6)


@pytest.mark.parametrize("rows", [np.eye(3), np.roll(np.eye(3), 1, 1)], ids=["frozen", "periodic"])
def test_a_chain_that_never_forgets(call, rows):
    """Only three paths exist, and they stay close, so the posterior rests on every step."""
    emission = np.float32(np.random.default_rng(1).normal(-1, 1e-3, (STEPS, 3)))
    initial, steps = log([0.2, 0.3, 0.5]), np.arange(STEPS)
    paths = [(start + steps * int(rows[0, 1])) % 3 for start in range(3)]
    scores = np.array([oracles.path_score(initial, log(rows), emission, [0] * 3, z) for z in paths])
    total = np.logaddexp.reduce(scores)
    smoothed = call(jaxhmm.posterior, initial, log(rows), emission)
    assert_allclose(smoothed.log_likelihood, total, rtol=1e-6)
    for path, score in zip(paths, scores, strict=True):
        assert_allclose(np.asarray(smoothed.probs)[steps, path], np.exp(score - total), atol=1e-4)
    best = call(jaxhmm.viterbi, initial, log(rows), emission)
    assert np.array_equal(best.states, paths[scores.argmax()])


def test_flat_emissions(call):
    """With no evidence the posterior is the chain's own law, which takes long to settle."""
    leave = 1e-3
    initial, rows = log([1, 0]), log([[1 - leave, leave], [leave, 1 - leave]])
    emission = np.full((STEPS, 2), -1.1, np.float32)
    smoothed = call(jaxhmm.posterior, initial, rows, emission)
    assert_allclose(smoothed.log_likelihood, STEPS * float(emission[0, 0]), rtol=1e-6)
    assert_allclose(smoothed.probs[:, 0], (1 + (1 - 2 * leave) ** np.arange(STEPS)) / 2, atol=1e-4)
    assert not call(jaxhmm.viterbi, initial, rows, emission).states.any()


@pytest.mark.parametrize("call", ["auto", "jit", "scan"], indirect=True)
def test_a_sticky_chain_with_many_states(call):
    """Weak evidence lets a bias in each step's rounding build up over a thousand steps."""
    size = 150
    emission = np.float32(np.random.default_rng(2).normal(-1, 0.1, (2000, size)))
    rows = np.where(np.eye(size), 0.999, 0.001 / (size - 1))
    arguments = np.float32(log(np.full(size, 1 / size))), np.float32(log(rows)), emission
    right = oracles.by_recursion(*arguments, np.zeros(size))
    counts = call(jaxhmm.expected_counts, *arguments)
    assert_allclose(counts.emission, right.probs, atol=1e-4)
    assert_allclose(counts.transition, right.moves, rtol=1e-4, atol=1e-4)
