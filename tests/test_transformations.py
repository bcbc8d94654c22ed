"""The core under jit, vmap, grad, jvp and hessian, with -inf entries and padding."""

import math
from functools import partial

import chains
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm

METHODS = ["auto", "scan", "parallel"]
OUTPUTS = {
    "log_likelihood": jaxhmm.log_likelihood,
    "viterbi": lambda *x, **method: jaxhmm.viterbi(*x, **method).log_prob,
    "posterior": lambda *x, **method: jaxhmm.posterior(*x, **method).probs,
    "filtered": lambda *x, **method: jaxhmm.forward(*x, **method).probs,
    "forward": lambda *x, **method: jaxhmm.forward(*x, **method).log_table,
    "backward": lambda *x, **method: jaxhmm.backward(*x, **method).log_table,
    "viterbi_table": jaxhmm.viterbi_table,
    "counts": lambda *x, **method: jaxhmm.expected_counts(*x, **method).transition,
}


def scalar_function(name, method="auto"):
    """A scalar made from one output, as a function of a small change to every weight."""
    initial, transition, emission, lengths, final = chains.problem(
        "left-to-right", 0, 4, 5, 3, float
    )
    emission[0, 2, 0] = final[0] = -np.inf
    rng = np.random.default_rng(0)
    weights = initial, transition, emission, final
    directions = [rng.normal(size=(*w.shape, 3)) for w in weights]

    def function(change):
        *moved, end = (w + d @ change for w, d in zip(weights, directions, strict=True))
        output = OUTPUTS[name](*moved, lengths, end, method=method)
        mix = np.cos(np.arange(output.size)).reshape(output.shape)
        return (jnp.where(jnp.isinf(output), 0, output) * mix).sum()

    return jax.jit(function)


def finite_differences(function):
    return np.array([(function(h) - function(-h)) / 2e-6 for h in 1e-6 * np.eye(3)])


@pytest.mark.parametrize("name", OUTPUTS)
def test_first_derivatives(name, x64):
    function, zero = scalar_function(name), np.zeros(3)
    right = finite_differences(function)
    assert abs(right).min() > 1e-3
    assert_allclose(jax.grad(function)(zero), right, rtol=1e-6)
    assert_allclose(jax.jvp(function, (zero,), (np.ones(3),))[1], right.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *(("log_likelihood", method) for method in METHODS),
        ("posterior", "auto"),
        ("viterbi", "auto"),
    ],
)
def test_second_derivatives(name, method, x64):
    function, zero = scalar_function(name, method), np.zeros(3)
    right = finite_differences(jax.jit(jax.grad(function)))
    assert_allclose(jax.hessian(function)(zero), right, rtol=1e-6, atol=1e-8)
    if method == "auto":
        assert_allclose(jax.jacrev(jax.grad(function))(zero), right, rtol=1e-6, atol=1e-8)


def test_junk_tangents_at_unused_weights_are_ignored():
    *weights, lengths, _ = chains.problem("left-to-right", 0, 4, 5, 3)
    clean = [np.isfinite(w).astype(np.float32) for w in weights]
    junk = [np.where(c, c, np.nan) for c in clean]
    slope = partial(jax.jvp, partial(jaxhmm.log_likelihood, lengths=lengths), weights)
    assert_allclose(slope(junk)[1], 2 * lengths, rtol=1e-6)


def test_viterbi_gradient_counts_the_path():
    initial, transition, emission, _, _ = chains.problem("dense", 0, 1, 30, 3)
    states = np.asarray(jaxhmm.viterbi(initial, transition, emission[0]).states)
    visits = np.eye(3)[states]
    gradients = jax.grad(OUTPUTS["viterbi"], (0, 1, 2))(initial, transition, emission[0])
    for found, right in zip(
        gradients, (visits[0], visits[:-1].T @ visits[1:], visits), strict=True
    ):
        assert_array_equal(found, right)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["dense", "wild"])
def test_vmap_over_sequences(method, kind):
    def run(function, *arguments):
        return jax.vmap(partial(function, method=method), (None, None, 0, 0, None))(*arguments)

    chains.check_main_operations(run, chains.problem(kind, 0, 9, 23, 3), oracles.by_recursion)


@pytest.mark.parametrize("models_outside", [True, False])
def test_vmap_over_models_and_sequences(models_outside):
    initial, _, emission, lengths, final = chains.problem("wild", 0, 4, 23, 3)
    matrices = np.stack([chains.problem(kind, 0, 1, 1, 3)[1] for kind in ("dense", "wild")])
    axes = [(None, 0, None, None, None), (None, None, 0, 0, None)][:: 1 if models_outside else -1]
    for index, matrix in enumerate(matrices):

        def run(function, *_, index=index):
            mapped = jax.vmap(jax.vmap(function, axes[1]), axes[0], 0 if models_outside else 1)
            result = mapped(initial, matrices, emission, lengths, final)
            return jax.tree.map(lambda x: x[index], result)

        arguments = initial, matrix, emission, lengths, final
        chains.check_main_operations(run, arguments, oracles.by_recursion)


def test_vmap_over_lengths_alone():
    initial, transition, emission, _, final = chains.problem("dense", 0, 1, 9, 3)
    prefix = partial(jaxhmm.log_likelihood, initial, transition, emission[0])
    table = oracles.by_recursion(initial, transition, emission[0], final).forward
    assert_allclose(jax.vmap(prefix)(jnp.arange(1, 10)), np.logaddexp.reduce(table, 1), rtol=1e-6)


def test_per_sequence_gradients():
    arguments = chains.problem("dense", 0, 9, 23, 3)
    gradients = jax.vmap(jax.grad(jaxhmm.log_likelihood, 1), (None, None, 0, 0, None))(*arguments)
    assert_allclose(gradients, jaxhmm.expected_counts(*arguments).transition, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch", [(), (2, 3), (0,), (2, 0)], ids=str)
def test_any_batch_axes(method, batch):
    initial, transition, emission, _, final = chains.problem("dense", 0, 1, 7, 3)
    right = oracles.by_recursion(initial, transition, emission[0], 0 * final)
    emission = np.broadcast_to(emission[0], (*batch, 7, 3))
    smoothed = jaxhmm.posterior(initial, transition, emission, method=method)
    assert smoothed.log_likelihood.shape == batch
    assert_allclose(smoothed.probs, np.broadcast_to(right.probs, emission.shape), atol=1e-6)


@pytest.mark.parametrize("name", OUTPUTS)
def test_no_steps(name):
    output = OUTPUTS[name](np.zeros(3), np.zeros((3, 3)), np.zeros((2, 0, 3)))
    shapes = {"log_likelihood": (2,), "viterbi": (2,), "counts": (2, 3, 3)}
    assert_array_equal(output, np.zeros(shapes.get(name, (2, 0, 3)), np.float32), strict=True)


def test_constants_under_jit():
    arguments = jax.device_put(chains.problem("dense", 0, 9, 23, 3))
    right = jaxhmm.log_likelihood(*arguments)
    assert_allclose(jax.jit(lambda: jaxhmm.log_likelihood(*arguments))(), right, rtol=1e-6)


@pytest.mark.parametrize(
    "method", ["auto", *(pytest.param(x, marks=pytest.mark.slow) for x in ("scan", "parallel"))]
)
@pytest.mark.parametrize("name", ["log_likelihood", "viterbi", "posterior", "counts"])
def test_no_array_of_all_moves_at_all_steps(name, method):
    shapes = (32,), (32, 32), (40_000, 32)

    def loss(*weights):
        return (OUTPUTS[name](*weights, method=method) ** 2).sum()

    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    program = jax.jit(jax.value_and_grad(loss, (0, 1, 2))).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * math.prod(shapes[2]) * 24
