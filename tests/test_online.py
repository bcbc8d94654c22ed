"""Streams give the offline answers, however they are cut."""

import itertools
import pickle

import families
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log, unit_gaussian

from jaxhmm import HMM, FixedLagSmoother, OnlineFilter, OnlineViterbi, emissions

slow = pytest.mark.slow
LAG = 3
KINDS = OnlineFilter, OnlineViterbi, lambda model: FixedLagSmoother(model, LAG)
DENSE = [0.5, 0.3, 0.2], [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]
LEFT_TO_RIGHT = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
ENDING = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 0.5]], [0, 0, 0.5]
FROZEN = [0.5, 0.5, 0], np.eye(3)
PERIODIC = [0.5, 0.3, 0.2], np.roll(np.eye(3), 1, 1)
DNA = HMM(
    *DENSE,
    emissions.Categorical(
        [[0.7, 0.1, 0.2, 0], [0.1, 0.7, 0.2, 0], [0.1, 0.1, 0.8, 0]], symbols="ACGT", missing="N"
    ),
)


def gaussian(chain, means=(0, 1, 2), x=()):
    """A model, and the oracles' arguments for `x`."""
    initial, transition, final = (*chain, None)[:3]
    model = HMM(initial, transition, emissions.Gaussian(means, np.ones(len(means))), final=final)
    ends = log(np.ones(len(means)) if final is None else final)
    return model, (log(initial), log(transition), np.nan_to_num(unit_gaussian(x, means)), ends)


def fed(online, x, sizes, inputs=None):
    """The object after all of `x`, in blocks of `sizes` in turn, and all that it returned."""
    parts, start = [], 0
    for size in itertools.cycle(sizes):
        part = slice(start, start := start + size)
        online, out = online.update(x[part], inputs=None if inputs is None else inputs[part])
        parts.append(out)
        assert online.steps == min(start, len(x))
        assert sum(map(len, parts)) + getattr(online, "pending", 0) == online.steps
        if start >= len(x):
            parts += [] if isinstance(online, OnlineFilter) else [online.finish()]
            return online, np.concatenate(parts)


def lagged(initial, transition, emission, final, lag):
    def posterior(stop):
        ends = final if stop > len(emission) else np.zeros_like(final)
        return oracles.by_recursion(initial, transition, emission[:stop], ends).probs

    return np.array([posterior(t + lag + 1)[t] for t in range(len(emission))])


def check(model, potentials, x, sizes, inputs=None, atol=2e-5):
    right = oracles.by_recursion(*potentials)
    online, probs = fed(OnlineFilter(model), x, sizes, inputs)
    assert_allclose(probs, right.filtered, atol=atol)
    assert_allclose(online.log_likelihood, right.log_likelihood, rtol=2e-6)
    assert_allclose(online.prefix_log_likelihood, np.logaddexp.reduce(right.forward[-1]), rtol=2e-6)
    online, states = fed(OnlineViterbi(model), x, sizes, inputs)
    assert_allclose(oracles.path_score(*potentials, states), right.best, rtol=1e-7)
    assert_allclose(online.log_prob, right.best, rtol=2e-6)
    assert online.forced == 0
    _, probs = fed(FixedLagSmoother(model, LAG), x, sizes, inputs)
    assert_allclose(probs, lagged(*potentials, LAG), atol=atol)


@pytest.mark.parametrize(
    "sizes", [[1], [0, 3, 1, 7, 0, 2], pytest.param([31], marks=slow)], ids=str
)
@pytest.mark.parametrize("chain", [DENSE, LEFT_TO_RIGHT, ENDING, FROZEN, PERIODIC])
def test_any_cut_gives_the_offline_answers(chain, sizes):
    x = np.random.default_rng(0).normal(np.linspace(0, 1.5, 31))
    x[[0, 9, 10]] = np.nan
    check(*gaussian(chain, x=x), x, sizes)


@pytest.mark.parametrize(
    ("chain", "means", "x"),
    [
        (LEFT_TO_RIGHT, [0, 5, 20], [20, 0, 0]),
        (LEFT_TO_RIGHT, [0, 5, 40], [40, 40, 40]),
        (FROZEN, [0, 10, 0], [0] * 20 + [10] * 30),
        pytest.param(FROZEN, [0, 2, 0], [0] * 500 + [2] * 50, marks=slow),
        (([1, 0, 0], [[0.9, 0.1, 0], [0, 1, 0], [0, 0, 1]]), [0, 7, 0], [0, 7, 0, 0, 0, 7]),
        (([0.5, 0.5, 0], np.eye(3) + 1e-9), [0, 10, 99], [0] * 3 + [10] * 3),
        (DENSE, [0, 3, -3], [3, 99999, 1.2]),
        (DENSE, [1, 1, 1], [1] * 20),
    ],
    ids=["outlier", "start", "late", "drift", "trap", "rare", "gross outlier", "flat"],
)
def test_hard_cases(chain, means, x):
    for sizes in [1], [4]:
        check(*gaussian(chain, means, x), x, sizes, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x == "autoregression" else slow) for x in families.CASES],
)
def test_every_emission(name):
    case, chain = families.CASES[name], ([0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]])
    model = HMM(*chain, emission := case.build())
    lags, width = emission.num_lags, emission.num_inputs
    inputs = np.random.default_rng(0).normal(size=(13, width)) if width else None
    x = np.asarray(model.sample(jax.random.key(0), 13, inputs=inputs).observations, float)
    scores = np.zeros((13, 2))
    for t, k in itertools.product(range(lags, 13), range(2)):
        scores[t, k] = case.oracle(k, x[t], inputs[t] if width else x[:t][::-1][:lags])
    for sizes in [1], [0, 1, 3, 4], [3]:
        check(model, (*map(log, chain), scores, np.zeros(2)), x, sizes, inputs, atol=1e-4)


@slow
def test_parts_with_different_lags_and_inputs():
    parts = [families.CASES[name].build() for name in ("autoregression", "linear", "categorical")]
    parts.append(emissions.Autoregression([0, 1], [[0.5], [-0.5]], [1, 1]))
    model = HMM([0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]], emissions.Independent(parts))
    rng = np.random.default_rng(0)
    x, inputs = rng.integers(3, size=(9, 4)), rng.normal(size=(9, 2))
    right = model.forward(x, inputs=inputs)
    for sizes in [1], [2, 3]:
        online, probs = fed(OnlineFilter(model), x, sizes, inputs)
        assert_allclose(probs, right.probs, atol=1e-5)
        assert_allclose(online.log_likelihood, right.log_likelihood, rtol=1e-6)


@slow
@pytest.mark.parametrize("size", [1, 2, 20, 70, 1100])
def test_random_chains_with_zeros(size):
    rng = np.random.default_rng(size)
    moves = rng.random((size, size)) * (rng.random((size, size)) < 0.4) + np.eye(size)
    chain = np.ones(size) / size, moves / moves.sum(1, keepdims=True)
    x = rng.normal(size=6 if size > 100 else 90)
    check(*gaussian(chain, rng.normal(size=size), x), x, [1, 5, 40])


@pytest.mark.parametrize(
    "lag", [0, pytest.param(1, marks=slow), pytest.param(9, marks=slow), 10**9]
)
def test_any_lag(lag):
    x = np.linspace(0, 2, 12)
    model, potentials = gaussian(ENDING, x=x)
    _, probs = fed(FixedLagSmoother(model, lag), x, [4])
    assert_allclose(probs, lagged(*potentials, lag), atol=1e-5)


def test_states_are_released_as_soon_as_the_survivors_agree():
    x = np.random.default_rng(1).normal(1, 1, 60)
    model, potentials = gaussian(DENSE, x=x)
    table, online = oracles.by_recursion(*potentials).viterbi, OnlineViterbi(model)
    paths = np.arange(3)[:, None]
    for t in range(len(x)):
        online, _ = online.update(x[t : t + 1])
        assert online.pending == np.ptp(paths, axis=0).astype(bool).sum()
        paths = np.c_[paths[(table[t][:, None] + potentials[1]).argmax(0)], np.arange(3)]


def test_a_long_backlog_is_a_few_arrays_and_can_be_saved():
    model, _ = gaussian(FROZEN)
    online, states = OnlineViterbi(model), []
    for _ in range(1000):
        online, states = online.update([0.4])
    assert (online.pending, len(states)) == (1000, 0)
    assert len(online._survivors.stretches) <= 10
    later, _ = pickle.loads(pickle.dumps(online)).update([200.0])
    assert_array_equal(later.finish(), [1] * 1001)
    assert_array_equal(online.finish(), [0] * 1000)


@pytest.mark.parametrize("delay", [0, 2, 7, 100])
@pytest.mark.parametrize("chain", [DENSE, LEFT_TO_RIGHT, FROZEN, PERIODIC])
def test_max_delay_gives_a_feasible_path(chain, delay):
    for seed, size in enumerate([1, 1, 3, 16]):
        x = np.random.default_rng(seed).normal(0.7, 1.5, 40)
        model, potentials = gaussian(chain, x=x)
        online, parts = OnlineViterbi(model, max_delay=delay), []
        for start in range(0, len(x), size):
            online, states = online.update(x[start : start + size])
            assert online.pending <= delay
            parts.append(states)
        score = oracles.path_score(*potentials, np.concatenate([*parts, online.finish()]))
        assert score > -np.inf
        assert online.forced or np.isclose(score, oracles.by_recursion(*potentials).best, 1e-7)
        assert online.forced == 0 or delay < len(x)


def test_forced_decisions_are_counted_and_kept():
    online, states = fed(OnlineViterbi(gaussian(FROZEN)[0], max_delay=4), [0] * 7 + [30] * 3, [1])
    assert_array_equal(states, 0)
    assert (online.forced, online.pending, np.isnan(online.log_prob)) == (3, 0, True)


def test_a_short_delay_does_not_trap_a_sticky_chain():
    model, _ = gaussian((DENSE[0], np.eye(3) + 1e-6), [0, 2, 9])
    _, states = fed(OnlineViterbi(model, max_delay=1), [0] * 20 + [2] * 20, [1])
    assert_array_equal(states, [0] * 25 + [1] * 15)  # seven steps of 2 nats pay for the switch


def test_forcing_still_finds_the_end_if_it_can_be_reached():
    model, x = gaussian(ENDING)[0], [0.0] * 9
    _, states = fed(OnlineViterbi(model, max_delay=2), x, [1])
    assert_array_equal(states, [0] * 7 + [1, 2])
    for delay in 0, 1:
        with pytest.raises(ValueError, match=f"max_delay={delay} forced"):
            fed(OnlineViterbi(model, max_delay=delay), x, [1])


def test_an_impossible_stream():
    online, probs = fed(OnlineFilter(DNA), "ACTG", [1])
    assert online.log_likelihood == -np.inf
    assert_allclose(probs.sum(1), [1, 1, 0, 0], rtol=1e-6)
    online, states = fed(OnlineViterbi(DNA), "ACTG", [1])
    assert online.log_prob == -np.inf
    assert_array_equal(states, [0, -1, -1, -1])  # the first was out before the T came
    _, probs = fed(FixedLagSmoother(DNA, LAG), "AAAATA", [1])
    assert_allclose(probs.sum(1), [1, 0, 0, 0, 0, 0], rtol=1e-6)


def test_a_stream_that_cannot_end_yet_and_an_empty_one():
    model, _ = gaussian(ENDING)
    assert_array_equal(fed(OnlineViterbi(model), [0.0, 0], [1])[1], [0, -1])
    assert_array_equal(fed(FixedLagSmoother(model, LAG), [0.0, 0], [1])[1], 0)
    assert OnlineFilter(model).update([])[0].log_likelihood == 0
    assert [fed(kind(model), [], [1])[1].shape for kind in KINDS] == [(0, 3), (0,), (0, 3)]


@pytest.mark.parametrize("kind", KINDS)
def test_data_as_people_hold_it_and_bad_blocks(kind):
    online, _ = kind(DNA).update("G")
    right = online.update("A")[1]
    for block in "a", b"A", ["A"], [0], np.uint8([0]), jnp.zeros(1, int), pd.Series(["A"], [7]):
        assert_array_equal(online.update(block)[1], right)
    assert_array_equal(online.update([None])[1], online.update("N")[1])
    for block, message in [
        ("AX", r"data\[1\] is 'X'"),
        (jnp.array([7]), r"data\[0\] is 7"),
        ([-1], "is -1"),
        (0, r"shape \(\)"),
        (np.zeros((3, 1)), "one value a step"),
        (["AC", "GG"], "follows one stream"),
    ]:
        with pytest.raises(ValueError, match=message):
            online.update(block)
    assert_array_equal(online.update("A")[1], right)
    with pytest.raises(AttributeError):
        online.steps = 0


def test_other_mistakes():
    model, _ = gaussian(DENSE)
    lagging = HMM([1], [[1]], emissions.Autoregression([0], [[0.5]], [1]))
    broken = jax.tree.map(lambda x: x * np.nan, model)
    for call, message in [
        (lambda: OnlineFilter(lagging).update([1, np.nan]), r"data\[1\] is nan"),
        (lambda: OnlineFilter(model).update([np.inf]), r"data\[0\] is inf"),
        (lambda: OnlineFilter(model).update([1], inputs=[1]), "takes none"),
        (lambda: OnlineFilter(model, batch_shape=2).update([1, 2]), r"of shape \(2,\)"),
        (lambda: OnlineFilter(broken).update([1]), "model holds NaN"),
        (lambda: OnlineViterbi(broken).update([1]), "model holds NaN"),
        (lambda: OnlineFilter(model, batch_shape=-1), "batch_shape is -1"),
        (lambda: OnlineViterbi(model, max_delay=-1), "max_delay is -1"),
        (lambda: FixedLagSmoother(model, -1), "lag is -1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="OnlineFilter can"):
        jax.jit(OnlineViterbi(model).update)(np.zeros(1))
    online = OnlineFilter(model)
    with jax.enable_x64(), pytest.raises(ValueError, match="began in float32"):
        online.update([1])


def test_a_batch_of_ragged_streams():
    x = np.random.default_rng(0).normal(size=(3, 6))
    lengths = np.array([[3, 0, 0], [2, 1, 0]])
    model, _ = gaussian(LEFT_TO_RIGHT)
    online = listed = OnlineFilter(model, batch_shape=3)
    seen = [[], [], []]
    for block, sizes in zip(np.split(x, 2, 1), lengths, strict=True):
        rows = [row[:size] for row, size in zip(block, sizes, strict=True)]
        online, probs = online.update(np.where(np.arange(3) < sizes[:, None], block, np.inf), sizes)
        listed, unpadded = listed.update(rows)
        for own, row, padded, alone in zip(seen, rows, probs, unpadded, strict=True):
            own += list(row)
            assert_array_equal(padded, np.r_[alone, np.zeros((3 - len(row), 3))])
            if len(row):
                right = oracles.by_recursion(*gaussian(LEFT_TO_RIGHT, x=own)[1])
                assert_allclose(alone, right.filtered[-len(row) :], atol=1e-6)
    right = [oracles.by_recursion(*gaussian(LEFT_TO_RIGHT, x=own)[1]) for own in seen[:2]]
    assert_allclose(online.log_likelihood, [*(r.log_likelihood for r in right), 0], rtol=1e-6)
    assert_array_equal(online.update(x[:, :1])[0].steps, [6, 2, 1])


def test_under_jit_vmap_and_scan():
    x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    x[2, 1, 0], lengths = np.inf, np.array([[2, 1, 2]] * 3 + [[2, 3, 2]])
    model, _ = gaussian(ENDING)

    def run(blocks, lengths):
        return jax.lax.scan(lambda f, xs: f.update(*xs), OnlineFilter(model), (blocks, lengths))

    online, probs = jax.jit(jax.vmap(run))(x, lengths)
    kept = np.array([0, 1, 2, 4, 5])
    for i in 0, 1:
        right = oracles.by_recursion(*gaussian(ENDING, x=x[i].ravel()[kept])[1])
        assert_allclose(probs[i].reshape(6, 3)[kept], right.filtered, atol=1e-6)
        assert_allclose(online.log_likelihood[i], right.log_likelihood, rtol=1e-6)
    assert np.isnan(online.log_likelihood[2:]).all()
    assert np.isnan(probs[2:, -1]).all()
    with pytest.raises(ValueError, match=r"under jax\.vmap"):
        online.update(x[:, 0])


@slow
def test_the_gradient_at_forbidden_moves():
    model, x = gaussian(LEFT_TO_RIGHT)[0], np.array([0, 0.5, 1, 2, 2])

    def score(model):
        return OnlineFilter(model).update(x[:2])[0].update(x[2:])[0].log_likelihood

    both = jax.grad(score)(model), jax.grad(HMM.log_likelihood)(model, x)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5, equal_nan=False), *both)


@slow
def test_64_bit_mode(x64):
    x = np.random.default_rng(0).normal(size=20)
    check(*gaussian(ENDING, x=x), x, [1, 4], atol=1e-12)
