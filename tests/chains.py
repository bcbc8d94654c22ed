"""Seeded random problems, and the comparison of our answers with an oracle's."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log, path_score, unit_gaussian

import jaxhmm

KINDS = ["dense", "zeros", "ties", "sticky", "left-to-right", "periodic", "fitted", "crf", "wild"]


def simulate(rng, initial, transition, batch, steps):
    edges, draws = transition.cumsum(1), rng.random((steps, batch, 1))
    states = [rng.choice(len(initial), batch, p=initial)]
    for draw in draws[1:]:
        states.append((edges[states[-1]] <= draw * edges[states[-1], -1:]).sum(1))
    return np.stack(states, 1)


def problem(kind, seed, batch, steps, size, dtype=np.float32):
    """`(log_initial, log_transition, log_emission, lengths, log_final)`, padded with junk."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    eye = np.eye(size)
    initial, final = rng.dirichlet(np.ones(size)), rng.random(size)
    transition = 0.8 * eye + 0.2 * rng.dirichlet(np.ones(size), size)
    spacing = {"sticky": 0.1, "fitted": 25.0}.get(kind, 1.5)
    if kind in ("zeros", "fitted", "wild"):
        chance = rng.random((size, size))
        transition = np.where(chance < 0.3, 0, np.where(chance < 0.45, 1e-30, transition))
        transition += 0.1 * np.roll(eye, 1, 1)
    elif kind == "sticky":
        transition = 0.999 * eye + 0.001 / size
    elif kind == "left-to-right":
        initial, transition = eye[0], 0.9 * eye + 0.1 * np.eye(size, k=1)
    elif kind == "periodic":
        transition = np.roll(eye, 1, 1)
    transition /= transition.sum(1, keepdims=True)
    means = spacing * np.arange(size)
    x = means[simulate(rng, initial, transition, batch, steps)] + rng.normal(size=(batch, steps))
    weights = [log(initial), log(transition), unit_gaussian(x, means), log(final)]
    if kind == "zeros":
        for w, share in zip(weights, (0.3, 0, 0.5 / steps, 0.3), strict=True):
            w[rng.random(w.shape) < share] = -np.inf
    elif kind == "ties":
        weights = [-rng.integers(2, size=w.shape).astype(float) for w in weights]
    elif kind == "crf":
        weights = [3 * rng.normal(size=w.shape) + rng.normal(scale=5) for w in weights]
    elif kind == "wild":  # evidence that the chain cannot follow
        weights[2] = 60 * rng.normal(size=weights[2].shape)
    lengths = rng.integers(steps + 1, size=batch)
    lengths[:3] = [steps, 0, 1][:batch]
    padding = np.arange(steps) >= lengths[:, None]
    weights[2][padding] = rng.choice([np.nan, np.inf, -np.inf, 1e30], (padding.sum(), size))
    initial, transition, emission, final = (w.astype(dtype) for w in weights)
    return initial, transition, emission, lengths.astype(np.int32), final


def sequences(arguments):
    """Each sequence's index and length, and the oracle's arguments for it."""
    initial, transition, emission, lengths, final = arguments
    for row, length in enumerate(lengths):
        yield row, length, (initial, transition, emission[row, :length], final)


def check_main_operations(run, arguments, oracle):
    """`run(function, *arguments)` calls a core function on some schedule."""
    path, total, counts = (
        run(function, *arguments)
        for function in (jaxhmm.viterbi, jaxhmm.log_likelihood, jaxhmm.expected_counts)
    )
    path, counts = (type(x)(*map(np.asarray, x)) for x in (path, counts))
    total, dtype = np.asarray(total), arguments[2].dtype
    assert total.dtype == counts.emission.dtype == path.log_prob.dtype == dtype
    close = {np.dtype(np.float32): 1.0, np.dtype(np.float64): 1e-6}[dtype]
    for row, length, sequence in sequences(arguments):
        assert_array_equal(path.states[row, length:], -1)
        assert_array_equal(counts.emission[row, length:], 0)
        if length == 0:
            assert total[row] == path.log_prob[row] == counts.log_likelihood[row] == 0
            assert not counts.transition[row].any()
            assert not counts.initial[row].any()
            continue
        right = oracle(*sequence)
        # Terms of both signs can cancel, so the error is relative to their size, not their sum.
        size = np.abs(np.nan_to_num(sequence[2].max(1), neginf=0)).sum() + 10 * length
        rounding = {"rtol": 1e-6 * close, "atol": 2e-7 * size * close}
        assert_allclose(total[row], right.log_likelihood, **rounding)
        assert_allclose(counts.log_likelihood[row], right.log_likelihood, **rounding)
        assert_allclose(path.log_prob[row], right.best, **rounding)
        if right.best == -np.inf:
            assert_array_equal(path.states[row], -1)
        else:
            score = path_score(*sequence, path.states[row, :length])
            assert_allclose(score, right.best, rtol=1e-7 * close, atol=1e-5 * close)
        assert_allclose(counts.emission[row, :length], right.probs, atol=1e-4 * close)
        assert_allclose(counts.initial[row], right.probs[0], atol=1e-4 * close)
        assert_allclose(counts.final[row], right.probs[-1], atol=1e-4 * close)
        assert_allclose(counts.transition[row], right.moves, rtol=1e-4 * close, atol=1e-4 * close)
        assert_array_equal(counts.transition[row][sequence[1] == -np.inf], 0)
