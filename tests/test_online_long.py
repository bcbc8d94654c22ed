"""Streams that run for long, or come in long blocks."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import unit_gaussian
from test_online import (
    DENSE,
    DNA,
    FROZEN,
    KINDS,
    LAG,
    LEFT_TO_RIGHT,
    PERIODIC,
    fed,
    gaussian,
)

from jaxhmm import FixedLagSmoother, OnlineFilter, OnlineViterbi
from jaxhmm.online import totals

slow = pytest.mark.slow


@pytest.mark.parametrize("steps", [2**31 - 2, 2**32 - 2, 2**40])
def test_totals_stay_accurate_late_in_a_stream(steps):
    model, _ = gaussian(DENSE, [0, 0, 0])
    online, before = OnlineFilter(model), np.float32(-steps)
    words = np.uint32(divmod(steps, 2**32)), np.float32([before, 0, 0])
    online = online._with(_cursor=online._cursor._replace(steps=words[0], log_weight=words[1]))
    online, _ = fed_under_jit(online, np.zeros((1000, 1), np.float32))
    assert online.steps == steps + 1000
    assert_allclose(online.log_likelihood - before, 1000 * unit_gaussian(0, [0])[0], rtol=1e-6)


@jax.jit
def fed_under_jit(online, blocks):
    return jax.lax.scan(OnlineFilter.update, online, blocks)


def test_a_constant_total_keeps_its_rounding_error():
    total = jax.jit(lambda x: totals.added(jnp.float32([2**30, 0, 0]), x))(0.25)
    assert totals.sum_of(total) == 2**30 + 0.25


@slow
def test_more_than_two_billion_steps_of_one():
    term = np.float32(-0.7)

    def add(_, words):
        return totals.added(words[0], term), totals.counted(words[1], jnp.int32(1))

    words = jnp.zeros(totals.SUM_WORDS), jnp.zeros(totals.COUNT_WORDS, jnp.uint32)
    for _ in range(2):
        words = jax.lax.fori_loop(0, 2**30 + 1, add, words)
    assert totals.count_of(words[1]) == 2**31 + 2
    assert_allclose(totals.sum_of(words[0]), (2**31 + 2) * float(term), rtol=1e-12)


@slow
@pytest.mark.parametrize(
    ("chain", "means"), [(LEFT_TO_RIGHT, [0, 5, 20]), (DENSE, [0, 5, 20]), (FROZEN, [0.01, 0, 0])]
)
def test_blocks_long_enough_for_a_fast_schedule(chain, means):
    x = np.random.default_rng(0).normal(size=7000)
    x[[0, 2999, 3000]] = 20
    model, potentials = gaussian(chain, means, x)
    right = oracles.by_recursion(*potentials)
    online, probs = fed(OnlineFilter(model), x, [3000, 4000])
    assert_allclose(probs, right.filtered, atol=1e-5)
    assert_allclose(online.log_likelihood, right.log_likelihood, rtol=1e-6)


@slow
def test_long_blocks_that_turn_impossible_or_are_decoded_again():
    online, probs = fed(OnlineFilter(DNA), "ACG" * 1000 + "T" + "A" * 5000, [4000])
    assert online.log_likelihood == -np.inf
    assert_allclose(probs.sum(1), np.arange(8001) < 3000, atol=1e-6)
    online = OnlineViterbi(gaussian(FROZEN)[0], max_delay=20_000)
    online, states = fed(online, np.r_[np.zeros(20_001), np.full(30_000, 9)], [20_001])
    assert_array_equal(states, 0)
    assert online.forced == 1


@slow
@pytest.mark.parametrize("chain", [DENSE, LEFT_TO_RIGHT, FROZEN, PERIODIC])
def test_a_million_steps(chain):
    model, _ = gaussian(chain)
    x = np.asarray(model.sample(jax.random.key(0), 1_000_000).observations)
    _, potentials = gaussian(chain, x=x)
    with jax.enable_x64():
        exact = gaussian(chain)[0]
        right, best = exact.forward(x, method="scan"), float(exact.viterbi(x).log_prob)
        smoothed = [exact.posterior(x[: t + LAG + 1]).probs[t] for t in (16_383, 990_000)]
    online, probs = fed(OnlineFilter(model), x, [100_003, 17])
    assert_allclose(online.log_likelihood, right.log_likelihood, rtol=1e-6)
    assert_allclose(probs, right.probs, atol=1e-4)
    _, states = fed(OnlineViterbi(model), x, [100_003, 17])
    assert_allclose(oracles.path_score(*potentials, states), best, rtol=1e-7)
    _, probs = fed(FixedLagSmoother(model, LAG), x, [100_003, 17])
    assert_allclose(probs[[16_383, 990_000]], smoothed, atol=1e-4)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_new_block_sizes_stop_compiling(kind, compilations):
    online, rng = kind(gaussian(DENSE)[0]), np.random.default_rng(0)
    for size in 4 ** np.arange(8)[::-1].repeat(2):
        online, _ = online.update(rng.normal(size=size))
    compilations.clear()
    for size in [*range(70), *rng.integers(40_000, size=20)]:
        online, _ = online.update(jax.device_put(rng.normal(size=size)))
    assert not compilations
