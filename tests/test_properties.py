"""Every schedule against path enumeration and a float64 reference, on seeded random problems."""

import chains
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm


@pytest.mark.parametrize("kind", chains.KINDS)
def test_agrees_with_enumeration(run, kind):
    for seed in range(3):
        arguments = chains.problem(kind, seed, batch=11, steps=5, size=3)
        chains.check_main_operations(run, arguments, oracles.by_enumeration)


@pytest.mark.parametrize("shape", [(5, 331, 3), (19, 41, 11), (2, 173, 37)], ids=str)
def test_agrees_with_float64_recursions(run, shape):
    for kind in chains.KINDS:
        chains.check_main_operations(run, chains.problem(kind, 0, *shape), oracles.by_recursion)


def test_float64(run, x64):
    for kind in chains.KINDS:
        arguments = chains.problem(kind, 1, batch=4, steps=317, size=2, dtype=np.float64)
        chains.check_main_operations(run, arguments, oracles.by_recursion)


@pytest.mark.parametrize("kind", chains.KINDS)
def test_tables_and_posteriors(run, kind):
    arguments = chains.problem(kind, 2, batch=5, steps=331, size=3)
    forward, smoothed = run(jaxhmm.forward, *arguments), run(jaxhmm.posterior, *arguments)
    backward = run(jaxhmm.backward, *arguments)
    tables = {
        "forward": np.asarray(forward.log_table),
        "backward": np.asarray(backward.log_table),
        "viterbi": np.asarray(run(jaxhmm.viterbi_table, *arguments)),
    }
    filtered, probs, states = map(np.asarray, (forward.probs, smoothed.probs, smoothed.states))
    for row, length, sequence in chains.sequences(arguments):
        assert_array_equal(filtered[row, length:], 0)
        assert_array_equal(states[row, length:], -1)
        assert_array_equal([table[row, length:] for table in tables.values()], -np.inf)
        if not length:
            continue
        right = oracles.by_recursion(*sequence)
        for name, table in tables.items():
            # A state that trails for good is rounded at its own magnitude on each step.
            drift = 2 * np.sqrt(length) * np.finfo(np.float32).eps
            assert_allclose(table[row, :length], getattr(right, name), rtol=drift, atol=5e-4)
        for result in forward, backward, smoothed:
            assert_allclose(result.log_likelihood[row], right.log_likelihood, rtol=1e-6, atol=5e-4)
        assert_allclose(filtered[row, :length], right.filtered, atol=1e-4)
        assert_allclose(probs[row, :length], right.probs, atol=1e-4)
        chosen = right.probs[np.arange(length), states[row, :length]]
        assert_allclose(chosen, right.probs.max(1), atol=2e-4)


@pytest.mark.parametrize("kind", ["zeros", "crf"])
def test_path_log_prob(kind):
    arguments = chains.problem(kind, 0, batch=40, steps=6, size=3)
    paths = np.random.default_rng(0).integers(3, size=(40, 6))
    paths[np.arange(6) >= arguments[3][:, None]] = 99
    right = [oracles.path_score(*x, paths[row, :n]) for row, n, x in chains.sequences(arguments)]
    assert_allclose(jaxhmm.path_log_prob(*arguments, states=paths), right, rtol=1e-6, atol=1e-5)
    best = jaxhmm.viterbi(*arguments)
    scored = jaxhmm.path_log_prob(*arguments, states=best.states)
    assert_allclose(scored, best.log_prob, rtol=1e-6, atol=1e-5)


def test_the_same_call_repeats_exactly(run):
    arguments = chains.problem("ties", 0, batch=5, steps=331, size=3)
    for function in jaxhmm.viterbi, jaxhmm.posterior:
        for first, second in zip(run(function, *arguments), run(function, *arguments), strict=True):
            assert_array_equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(run, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, 2, 4, 5, 8, 9, 16, 17, 33, 70]))
    steps = int(np.exp(rng.uniform(0, np.log(3000 if size < 20 else 300))))
    batch = int(np.exp(rng.uniform(0, np.log(min(300, 6000 // steps)))))
    for kind in chains.KINDS:
        arguments = chains.problem(kind, seed, batch, steps, size)
        chains.check_main_operations(run, arguments, oracles.by_recursion)
