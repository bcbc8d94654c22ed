"""What a GPU would be asked to run, checked without one."""

import re
from functools import partial

import chains
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm import HMM, emissions


def path_log_prob(*weights, method):
    return jaxhmm.path_log_prob(*weights, states=jnp.zeros(weights[2].shape[:-1], int))


def gradient(*weights, method):
    total = partial(jaxhmm.log_likelihood, method=method)
    return jax.grad(lambda *weights: total(*weights).sum(), (0, 1, 2))(*weights)


FUNCTIONS = [jaxhmm.viterbi, jaxhmm.log_likelihood, jaxhmm.posterior, jaxhmm.expected_counts]
FUNCTIONS += [jaxhmm.forward, jaxhmm.backward, jaxhmm.viterbi_table, path_log_prob, gradient]


def traced(function, method, batch, steps, size):
    shapes = (size,), (size, size), (batch, steps, size)
    arguments = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    return jax.jit(partial(function, method=method)).trace(*arguments)


def check_for_cuda(program):
    """Returns the number of matrix products."""
    text = program.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.findall("callback|infeed|outfeed|stablehlo.send|stablehlo.recv", text)
    products = re.findall("stablehlo.dot_general.*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    return len(products)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", [(1, 100_000, 4), (8192, 500, 16), (1, 50_000, 64)], ids=str)
def test_lowers_for_cuda_at_full_precision(function, shape):
    products = check_for_cuda(traced(function, "auto", *shape))
    assert products or shape[2] == 4 or "viterbi" in function.__name__ or function is path_log_prob


def test_model_lowers_for_cuda_at_full_precision():
    model = HMM([1], [[1]], emissions.Gaussian(np.zeros((1, 3)), np.eye(3)[None]))

    def loss(model, key):
        return model.log_likelihood(model.sample(key, 9).observations)

    assert check_for_cuda(jax.jit(jax.grad(loss)).trace(model, jax.random.key(0)))


def depth(jaxpr):
    """The loop steps that must follow one another on an accelerator, if every fallback runs."""
    total = 0
    for equation in jaxpr.eqns:
        assert equation.primitive.name != "while"
        inner = [depth(part) for part in jaxprs_in_params(equation.params)]
        if platforms := equation.params.get("branches_platforms"):
            inner = [inner[platforms.index(None)]]
        steps = max(inner, default=0)
        total += equation.params["length"] * max(steps, 1) if "length" in equation.params else steps
    return total


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("size", [2, 32])
def test_a_million_steps_take_few_dependent_ones(function, size):
    assert depth(traced(function, "auto", 3, 1_000_000, size).jaxpr.jaxpr) < 500


def test_depth_sees_the_plain_scan():
    assert depth(traced(jaxhmm.viterbi, "scan", 3, 1_000_000, 2).jaxpr.jaxpr) == 2_000_000


def test_an_export_holds_each_platforms_own_schedule():
    arguments = chains.problem("dense", 0, 1, 3001, 3)

    def loops(method, platform):
        function = jax.jit(partial(jaxhmm.log_likelihood, method=method))
        module = jax.export.export(function, platforms=[platform])(*arguments).mlir_module()
        return module.count("stablehlo.while")

    assert loops("auto", "cuda") == loops("parallel", "cuda") != loops("auto", "cpu")
    both = jax.export.export(jax.jit(jaxhmm.log_likelihood), platforms=["cpu", "cuda"])(*arguments)
    right = oracles.by_recursion(*next(chains.sequences(arguments))[2]).log_likelihood
    assert_allclose(both.call(*arguments), right, rtol=1e-6)


def test_an_export_may_leave_its_shapes_open():
    initial, transition, emission, _, _ = chains.problem("dense", 0, 1, 50, 3)
    decode = jax.jit(lambda emission: jaxhmm.viterbi(initial, transition, emission).log_prob)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, t, 3"), np.float32)
    right = oracles.by_recursion(initial, transition, emission[0], np.zeros(3)).best
    assert_allclose(jax.export.export(decode)(shape).call(emission), right, rtol=1e-6)


@pytest.mark.parametrize("function", [jaxhmm.viterbi, gradient])
def test_parallel_memory_follows_the_emissions(function):
    program = traced(function, "parallel", 1, 1_000_000, 16).lower().compile()
    assert program.memory_analysis().temp_size_in_bytes < 10 * (4 * 1_000_000 * 16)
