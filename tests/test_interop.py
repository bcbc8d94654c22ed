"""Models among NumPyro, Equinox and `jax.export`: the examples, and what the docs say of them."""

import io
import re
import runpy
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer.util import log_density
from scipy import stats

import jaxhmm
from jaxhmm import HMM, emissions, transitions

EXAMPLES = Path(__file__).parent.parent / "examples"
MOVES = [[0.9, 0.1], [0, 1]]
NORMAL = emissions.Gaussian([0.0, 1.0], [1.0, 2.0])


@pytest.fixture
def example(capsys):
    def run(name):
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out

    return run


def test_what_nuts_climbs():
    """The log posterior and its gradient, against hmmlearn and SciPy in float64."""
    regimes = runpy.run_path(str(EXAMPLES / "bayesian.py"))["regimes"]
    x, point = np.array([-1.2, -0.7, 2.5, 0.9, -1]), np.array([0.9, 0.7, -1, 2, 0.5, 1.5])

    def ours(point):
        values = {"stays": point[:2], "means": point[2:4], "deviations": point[4:]}
        return log_density(regimes, (x,), {}, values)[0]

    def right(point):
        (a, b), (low, high), deviations = point.reshape(3, 2)
        peer = hmm.GaussianHMM(2)
        peer.startprob_, peer.transmat_ = [0.5, 0.5], [[a, 1 - a], [1 - b, b]]
        peer.means_, peer.covars_ = [[low], [high]], deviations[:, None] ** 2
        prior = stats.beta(2, 1).logpdf([a, b]) + stats.lognorm(1).logpdf(deviations)
        prior += stats.norm(0, 3).logpdf([low, np.log(high - low)]) - [0, np.log(high - low)]
        return peer.score(x[:, None]) + prior.sum()

    value, slope = jax.jit(jax.value_and_grad(ours))(point)
    assert_allclose(value, right(point), rtol=1e-6)
    differences = [(right(point + h) - right(point - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    assert_allclose(slope, differences, atol=1e-4)


@pytest.mark.slow
def test_nuts_recovers_the_parameters(example):
    with jax.numpy_rank_promotion("allow"):  # NumPyro's own distributions need it
        _, *rows, last = example("bayesian.py")[1].splitlines()
    true, mean, deviation = np.float64([row.split()[1:] for row in rows]).T
    assert len(true) == 6
    assert (abs(mean - true) < 3 * deviation).all()
    assert (deviation < 0.15).all()  # far inside the priors
    assert last == "0 divergences"


def test_steps_of_the_equinox_module():
    names = runpy.run_path(str(EXAMPLES / "equinox_module.py"))
    tracker = start = names["Tracker"](jax.random.key(0))
    batch, losses = names["make_batch"](np.random.default_rng(0), 2, 20), []
    state = jax.jit(names["optimizer"].init)(eqx.filter(tracker, eqx.is_array))
    for _ in range(30):
        tracker, state, value = names["step"](tracker, state, batch)
        losses.append(float(value))
    assert losses[-1] < losses[0] / 2
    before, after = (np.asarray(x.hmm.transition_logits) for x in (start, tracker))
    assert_array_equal(after == before, np.isinf(before))


@pytest.mark.slow
def test_equinox_module(example):
    """The true radius alone, step by step, gives 73%."""
    names, out = example("equinox_module.py")
    assert float(re.search(r"accuracy (.*)%", out)[1]) > 90
    moves = np.asarray(names["tracker"].hmm.transition)
    assert_array_equal(moves == 0, np.roll(np.eye(3), -1, 1))
    assert_allclose(moves.diagonal(), 0.9, atol=0.1)


class Holder(eqx.Module):
    held: HMM | dict


def test_rebuild_holds_nothing_for_a_module_to_train():
    _, rebuild = jaxhmm.trainable(HMM([1, 0], MOVES, NORMAL), frozen="emission")
    assert not any(map(eqx.is_array, jax.tree.leaves(rebuild)))


def test_equinox_edits_and_stores_a_model():
    holder, file = Holder(HMM([1, 0], MOVES, NORMAL)), io.BytesIO()
    edited = eqx.tree_at(lambda tree: tree.held.emission.means, holder, replace_fn=lambda x: x + 1)
    eqx.tree_serialise_leaves(file, edited)
    file.seek(0)
    loaded = eqx.tree_deserialise_leaves(file, holder).held
    assert_array_equal(loaded.emission.means, [1, 2])
    assert_array_equal(loaded.transition_logits, holder.held.transition_logits)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 40], ids=["matrix", "edges"])
@pytest.mark.parametrize("decays", [False, True])
def test_training_in_a_module_keeps_zeros(size, decays):
    moves = 0.5 * (np.eye(size) + np.roll(np.eye(size), 1, 1))
    model = HMM(np.eye(size)[0], moves, emissions.Gaussian(np.arange(size), np.ones(size)))
    held, rebuild = jaxhmm.trainable(model) if decays else (model, lambda model: model)
    holder, optimizer = Holder(held), (optax.adamw if decays else optax.adam)(0.1)
    x = np.repeat([0.5, 2.0, 3.0], 5)

    @eqx.filter_jit
    def step(holder, state):
        slope = eqx.filter_grad(lambda tree: -rebuild(tree.held).log_likelihood(x))(holder)
        updates, state = optimizer.update(slope, state, holder)
        return eqx.apply_updates(holder, updates), state

    state = optimizer.init(holder)
    for _ in range(10):
        holder, state = step(holder, state)
    trained = rebuild(holder.held)
    assert trained.log_likelihood(x) > model.log_likelihood(x) + 1
    assert_array_equal(np.asarray(trained.transition) == 0, moves == 0)


def test_exported_decoder(example):
    names, _ = example("exported_decoder.py")
    peer = hmm.CategoricalHMM(2)
    peer.startprob_, peer.transmat_ = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
    peer.emissionprob_ = [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    each = zip(names["rolls"], names["lengths"], *names["there"], strict=True)
    for rolls, length, states, score in each:
        best, path = peer.decode(np.array(rolls[:length])[:, None] - 1)
        assert states == [*path, *[-1] * (len(rolls) - length)]
        assert_allclose(score, best, rtol=1e-6)


@pytest.mark.slow
def test_an_exported_decoder_marks_bad_data(example):
    exported = example("exported_decoder.py")[0]["exported"]
    states, scores = exported.call(np.int32([[6, 7], [6, 6]]), np.int32([2, 2]))
    assert_array_equal(states, [[-1, -1], [1, 1]])
    assert_array_equal(np.isnan(scores), [True, False])


MODELS = {
    "numbers": (MOVES, NORMAL),
    "full": (MOVES, emissions.Gaussian([[0, 0], [1, 1]], [[2, 1], [1, 2]], tied=True)),
    "mixture": (MOVES, emissions.Mixture(MOVES, [NORMAL, emissions.Gaussian([2, 3], [1, 1])])),
    "columns": (MOVES, emissions.Independent([emissions.Poisson([1, 3]), NORMAL])),
    "edges": (transitions.left_to_right(2), NORMAL),
    "durations": (transitions.Durations([[0, 1], [1, 0]], MOVES), NORMAL),
}
METHODS = "log_likelihood", "posterior", "forward", "backward", "top_paths"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "shape"),
    [
        *((name, "viterbi", "b, t") for name in MODELS),
        *(("numbers", method, "b, t") for method in METHODS),
        ("numbers", "pair_posteriors", "b, t + 1"),
        *(("numbers", method, "b, t") for method in ("expected_counts", "path_entropy", "grad")),
        ("edges", "expected_counts", "b, t"),
    ],
)
def test_symbolic_sizes(name, method, shape):
    model = HMM([0.5, 0.5], *MODELS[name])
    event, sizes = model.emission.event_shape, jax.export.symbolic_shape(shape)

    @jax.jit
    def function(x, lengths):
        if method == "grad":
            return jax.tree.leaves(jax.grad(lambda m: m.log_likelihood(x, lengths).sum())(model))
        return jax.tree.leaves(getattr(model, method)(x, lengths))

    shapes = (
        jax.ShapeDtypeStruct(sizes + event, np.float32),
        jax.ShapeDtypeStruct(sizes[:1], np.int32),
    )
    blob = jax.export.export(function)(*shapes).serialize()
    x = np.float32(np.random.default_rng(0).poisson(2, (2, 600, *event)))
    x[:, 3] = np.nan
    arguments = x, np.int32([600, 9])
    each = zip(jax.export.deserialize(blob).call(*arguments), function(*arguments), strict=True)
    for found, right in each:
        assert_allclose(found, right, rtol=1e-5, atol=1e-6)
