"""A batch sharded over four devices stays sharded, and gets the same answers."""

import re
from functools import partial

import chains
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm import HMM, emissions

OPERATIONS = ["viterbi", "log_likelihood", "posterior", "forward", "backward", "viterbi_table"]
OPERATIONS += ["expected_counts", "path_log_prob"]
MODES = ["auto", "explicit", "shard_map"]
ROWS = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]]


def check(mode, function, shared, batch, *, sharded_result=True):
    """`function(shared, *batch)` needs no gather, and equals its value on one device."""
    right = jax.jit(partial(function, method="scan"))(shared, *batch)
    kind = AxisType.Auto if mode == "auto" else AxisType.Explicit
    mesh = jax.make_mesh((4,), ("data",), (kind,))
    along_batch = NamedSharding(mesh, P("data"))
    batch = jax.device_put(batch, along_batch)
    if mode == "shard_map":
        specs = (P(), *[P("data")] * len(batch))
        result_spec = P("data") if sharded_result else P()
        function = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=result_spec)
    with jax.set_mesh(mesh):
        program = jax.jit(function).lower(shared, *batch).compile()
        found = program(shared, *batch)
    assert not re.findall("all-gather|all-to-all|collective-permute", program.as_text())
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(right), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        assert not sharded_result or ours.sharding.is_equivalent_to(along_batch, ours.ndim)


def call(function, name, lengths, steps, *arguments, method):
    if name != "path_log_prob":
        return function(*arguments, method=method)
    return function(*arguments, states=(lengths[:, None] + np.arange(steps)[None] // 9) % 3)


def core_problem(steps):
    initial, transition, emission, lengths, final = chains.problem("dense", 0, 12, steps, 3)
    return (initial, transition, final), (emission, lengths)


def core(names, chain, emission, lengths, method="auto"):
    arguments = *chain[:2], emission, lengths, chain[2]
    steps = emission.shape[1]
    return [call(getattr(jaxhmm, n), n, lengths, steps, *arguments, method=method) for n in names]


@pytest.mark.parametrize("mode", MODES)
def test_core(mode):
    check(mode, partial(core, OPERATIONS), *core_problem(30))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "parallel", "scan"])
@pytest.mark.parametrize("mode", MODES)
def test_sequences_cut_in_time(mode, method):
    check(mode, partial(core, ["viterbi", "posterior"], method=method), *core_problem(1501))


@pytest.mark.parametrize("mode", MODES)
def test_under_vmap(mode):
    def mapped(chain, emission, lengths, method="auto"):
        posterior = partial(jaxhmm.posterior, method=method)
        return jax.vmap(posterior, (None, None, 0, 0))(*chain[:2], emission, lengths)

    check(mode, mapped, *core_problem(30))


def model_problem(kind):
    rng = np.random.default_rng(0)
    if kind == "categorical":
        emission = emissions.Categorical(rng.dirichlet(np.ones(4), 3), symbols=[5, 3, 9, 1])
        x = rng.choice([5, 3, 9, 1], (12, 30))
    else:
        spread = np.eye(2) + 0.3 if kind == "full" else np.ones(2)
        emission = emissions.Gaussian(rng.normal(size=(3, 2)), spread, tied=True)
        x = np.where(rng.random((12, 30, 2)) < 0.1, np.nan, rng.normal(size=(12, 30, 2)))
    return HMM([0.5, 0.3, 0.2], ROWS, emission), (x, rng.integers(31, size=12))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_model(mode):
    def methods(model, x, lengths, method="auto"):
        return [
            call(getattr(model, n), n, lengths, 30, x, lengths, method=method) for n in OPERATIONS
        ]

    check(mode, methods, *model_problem("categorical"))


@pytest.mark.parametrize(
    "kind",
    ["diagonal", *(pytest.param(x, marks=pytest.mark.slow) for x in ("categorical", "full"))],
)
@pytest.mark.parametrize("mode", MODES)
def test_gradients(mode, kind):
    def loss(model, x, lengths, method):
        total = model.log_likelihood(x, lengths, method=method).sum()
        if kind == "categorical":
            total += model.viterbi(x, lengths, method=method).log_prob.sum()
            total += jnp.square(model.posterior(x, lengths, method=method).probs).sum()
        return total

    def gradient(model, x, lengths, method="auto"):
        return jax.grad(loss)(model, x, lengths, method)

    check(mode, gradient, *model_problem(kind), sharded_result=False)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_without_jit(kind):
    model, (x, _) = model_problem("diagonal")
    along_batch = NamedSharding(jax.make_mesh((4,), ("data",), (kind,)), P("data"))
    found = model.posterior(jax.device_put(x, along_batch))
    assert found.probs.sharding.is_equivalent_to(along_batch, 3)
    assert_allclose(found.probs, model.posterior(x).probs, atol=1e-5)
    assert found.states.sharding.is_equivalent_to(along_batch, 2)


def test_results_stay_on_the_inputs_device():
    model, (x, _) = model_problem("diagonal")
    device = jax.devices()[2]
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        model.viterbi(x)  # it must leave nothing on the mesh
    assert model.viterbi(jax.device_put(x, device)).states.devices() == {device}
    assert jax.device_put(model, device).viterbi(x).states.devices() == {device}
