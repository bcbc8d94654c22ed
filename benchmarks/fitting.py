"""Time an EM iteration and a gradient step beside hmmlearn and dynamax, and a first default fit.

pip install -e ".[benchmark]"
python benchmarks/fitting.py
"""

import argparse
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import judging
import numpy as np
import optax
from dynamax import hidden_markov_model as dynamax
from dynamax.parameters import from_unconstrained, to_unconstrained
from hmmlearn import hmm

import jaxhmm
from jaxhmm import HMM, emissions

KINDS = ["categorical", "diagonal", "full", "mixture"]
# Sequences, mean steps, states, columns.
SHAPES = [(1, 100_000, 4, 3), (1, 1_000_000, 3, 2), (1, 200_000, 16, 8)]
SHAPES += [(400, 250, 4, 3), (4000, 250, 3, 2), (800, 250, 16, 8)]
STEPS = 20  # in each of our calls, which also pays for reading the data and for a last pass
ADAM = optax.adam(0.01)
FIRST_FIT = """
import numpy as np, jaxhmm
rng = np.random.default_rng()
x = rng.normal(size=(400, *{event})) + 4 * rng.integers(3, size=20).repeat(20).reshape(400, *{ones})
jaxhmm.fit({data}, 3, jaxhmm.emissions.{emission})
"""


class Case(NamedTuple):
    kind: str
    model: HMM
    sequences: list[np.ndarray]

    @property
    def data(self) -> Any:
        return self.sequences if len(self.sequences) > 1 else self.sequences[0]


def simulate(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Case:
    count, steps, size, width = shape

    def gaussian(full: bool) -> emissions.Gaussian:
        roots = np.eye(width) + 0.2 * rng.normal(size=(size, width, width))
        spread = roots @ roots.mT if full else rng.uniform(0.5, 2, (size, width))
        return emissions.Gaussian(rng.normal(0, 2 * width**-0.5, (size, width)), spread)

    if kind == "categorical":
        emission = emissions.Categorical(rng.dirichlet(np.ones(4 * width), size))
    elif kind == "mixture":
        weights = rng.dirichlet(np.full(3, 5), size)
        emission = emissions.Mixture(weights, [gaussian(False) for _ in range(3)])
    else:
        emission = gaussian(kind == "full")
    transition = 0.8 * np.eye(size) + 0.2 * rng.dirichlet(np.ones(size), size)
    model = HMM(np.full(size, 1 / size), transition, emission)
    lengths = rng.integers(steps // 5, 9 * steps // 5, count) if count > 1 else np.array([steps])
    drawn = model.sample(jax.random.key(rng.integers(1 << 30)), int(lengths.sum()))
    return Case(kind, model, np.split(np.asarray(drawn.observations), lengths.cumsum()[:-1]))


def _natural(case: Case) -> dict[str, np.ndarray]:
    emission = case.model.emission
    if case.kind == "categorical":
        found = {"probs": emission.probs}
    elif case.kind == "mixture":
        found = {
            name: jnp.stack([getattr(part, name) for part in emission.components], 1)
            for name in ("means", "covariances")
        } | {"weights": emission.weights}
    else:
        found = {"means": emission.means, "covariances": emission.covariances}
    found |= {"initial": case.model.initial, "transition": case.model.transition}
    return {name: np.asarray(x, np.float64) for name, x in found.items()}


def hmmlearn_iteration(case: Case, implementation: str) -> Callable[[], float]:
    """Its E-step and M-step alone, without `fit`'s checks. It returns the log-likelihood."""
    given, size = _natural(case), case.model.num_states
    if case.kind == "categorical":
        peer = hmm.CategoricalHMM(size, implementation=implementation)
        peer.emissionprob_ = given["probs"]
    else:
        form = "full" if case.kind == "full" else "diag"
        build = partial(hmm.GMMHMM, n_mix=3) if case.kind == "mixture" else hmm.GaussianHMM
        peer = build(size, covariance_type=form, implementation=implementation)
        peer.means_, peer.covars_ = given["means"], given["covariances"]
        peer.weights_ = given.get("weights")
    peer.startprob_, peer.transmat_ = given["initial"], given["transition"]
    lengths = list(map(len, case.sequences))
    x = np.concatenate(case.sequences).reshape(sum(lengths), -1)
    x = x if case.kind == "categorical" else np.float64(x)
    peer._check()

    def iterate() -> float:
        statistics, total = peer._do_estep(x, lengths)
        peer._do_mstep(statistics)
        return total

    return iterate


def dynamax_steps(case: Case) -> tuple[Callable, Callable]:
    """Its EM and Adam steps, compiled once; its own loops compile anew on each call.

    It takes no lengths, so it fits the padding too.
    """
    given, size = jax.tree.map(jnp.asarray, _natural(case)), case.model.num_states
    x = np.zeros((len(case.sequences), max(map(len, case.sequences)), case.sequences[0][0].size))
    for row, sequence in zip(x, case.sequences, strict=True):
        row[:] = np.resize(sequence, row.shape)
    x, width = jnp.asarray(x, case.sequences[0].dtype), x.shape[-1]
    if case.kind == "categorical":
        peer = dynamax.CategoricalHMM(size, 1, given["probs"].shape[1])
        start = {"emission_probs": given["probs"][:, None]}
    elif case.kind == "full":
        peer = dynamax.GaussianHMM(size, width)
        start = {"emission_means": given["means"], "emission_covariances": given["covariances"]}
    else:
        peer = dynamax.DiagonalGaussianHMM(size, width)
        start = {
            "emission_means": given["means"],
            "emission_scale_diags": given["covariances"] ** 0.5,
        }
    if case.kind == "mixture":
        peer = dynamax.DiagonalGaussianMixtureHMM(size, 3, width)
        start["emission_weights"] = given["weights"]
    params, kinds = peer.initialize(
        initial_probs=given["initial"], transition_matrix=given["transition"], **start
    )

    @jax.jit
    def em_step(params: Any, x: jax.Array) -> Any:
        statistics, _ = jax.vmap(partial(peer.e_step, params))(x)
        state = peer.initialize_m_step_state(params, kinds)
        return peer.m_step(params, kinds, statistics, state)[0]

    def loss(free: Any, x: jax.Array) -> jax.Array:
        return -jax.vmap(partial(peer.marginal_log_prob, from_unconstrained(free, kinds)))(x).sum()

    free = to_unconstrained(params, kinds)
    return lambda: jax.block_until_ready(em_step(params, x)), _adam_step(loss, free, x)


def _adam_step(loss: Callable, params: Any, *data: Any) -> Callable:
    @jax.jit
    def step(params: Any, state: Any, *data: Any) -> Any:
        changes, state = ADAM.update(jax.grad(loss)(params, *data), state)
        return optax.apply_updates(params, changes), state

    state = ADAM.init(params)
    return lambda: jax.block_until_ready(step(params, state, *data))


def own_loop_step(case: Case) -> Callable:
    """A user's jitted Adam step through `trainable`, on one padded array."""
    params, rebuild = jaxhmm.trainable(case.model)
    lengths = np.array([len(sequence) for sequence in case.sequences])
    x = np.zeros(
        (len(lengths), lengths.max(), *case.sequences[0].shape[1:]), case.sequences[0].dtype
    )
    x[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(case.sequences)

    def loss(params: Any, *data: Any) -> jax.Array:
        return -rebuild(params).log_likelihood(*data).sum()

    return _adam_step(loss, params, jnp.asarray(x), jnp.asarray(lengths))


def measure(case: Case, with_log: bool) -> tuple[float, float, float]:
    options = {"max_steps": STEPS, "tol": 0, "progress": False}
    calls = {
        "EM": partial(jaxhmm.fit_em, case.model, case.data, **options),
        "gradient": partial(jaxhmm.fit_gradient, case.model, case.data, ADAM, **options),
        "own loop": own_loop_step(case),
        "hmmlearn scaling": hmmlearn_iteration(case, "scaling"),
    }
    if with_log:
        calls["hmmlearn log"] = hmmlearn_iteration(case, "log")
    calls["dynamax"], calls["dynamax gradient"] = dynamax_steps(case)
    first = {name: judging.timed(call) for name, call in calls.items()}
    right = [first["hmmlearn scaling"][1], calls["hmmlearn scaling"]()]
    for name, steps in ("EM", 2), ("gradient", 1):
        np.testing.assert_allclose(first[name][1].history[:steps], right[:steps], rtol=2e-6)

    seconds = judging.race(calls)
    em, gradient = seconds["EM"] / STEPS, seconds["gradient"] / STEPS
    peer = min((x for x in calls if "hmmlearn" in x or x == "dynamax"), key=seconds.__getitem__)
    theirs = seconds["dynamax gradient"]
    ratios = seconds[peer] / em, theirs / gradient, theirs / seconds["own loop"]
    steps = sum(map(len, case.sequences))
    print(
        f"| {case.kind} | {len(case.sequences)}, {steps}, {case.model.num_states} "
        f"| {em * 1e3:.1f} | {ratios[0]:.1f} | {peer} | {gradient * 1e3:.1f} | {ratios[1]:.1f} "
        f"| {ratios[2]:.1f} | {first['EM'][0] - seconds['EM']:.1f} |",
        flush=True,
    )
    return ratios


def first_fits() -> None:
    print("\n| A default fit of 400 points and 3 states | s, in a new process |\n|---|--:|")
    for label, emission, event, data in [
        ("Gaussian", "Gaussian", (), "x"),
        ("Gaussian, 3 columns", "Gaussian", (3,), "x"),
        ("Poisson", "Poisson", (), "abs(x).round()"),
        ("Categorical", "Categorical", (), "x.round()"),
        ("Gamma", "Gamma", (), "abs(x)"),
        ("Mixture", "Mixture", (), "x"),
    ]:
        ones, times = (1,) * len(event), []
        code = FIRST_FIT.format(emission=emission, event=event, ones=ones, data=data)
        for _ in range(3):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True)
            times.append(time.perf_counter() - start)
        print(f"| {label} | {median(times):.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time fitting beside hmmlearn and dynamax.")
    parts = [*KINDS, "first"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--shapes", nargs="+", type=int, help="by number; the last is random")
    parser.add_argument("--seed", type=int, help="by default, a new one each run")
    options = parser.parse_args()
    seed = int(np.random.default_rng().integers(10**6)) if options.seed is None else options.seed
    versions = ", ".join(f"{p} {version(p)}" for p in ("jax", "dynamax", "hmmlearn"))
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; {versions}; seed {seed}\n")
    logging.disable(logging.WARNING)

    print("| emission | sequences, steps, states | EM, ms | ratio | fastest peer ", end="")
    print("| gradient, ms | ratio | in one's own loop | first call, s |")
    print("|---|---|--:|--:|---|--:|--:|--:|--:|")
    rng, ratios = np.random.default_rng(seed), []
    for kind in (part for part in options.parts if part in KINDS):
        count = int(np.exp(rng.uniform(0, np.log(2000))))
        drawn = count, int(rng.uniform(1e5, 3e5) / count), *map(int, rng.integers(2, (24, 12)))
        shapes = [*SHAPES, drawn]
        for shape in (shapes[i] for i in options.shapes or range(len(shapes))):
            # `log` does the work of `scaling` and more, so it runs only where that is cheap.
            ratios.append(measure(simulate(kind, shape, rng), with_log=shape[2] <= 4))
    for name, column in zip(
        ("EM", "gradient", "own loop"), zip(*ratios, strict=True), strict=False
    ):
        print(f"\n{name}: mean ratio {geometric_mean(column):.1f}, least {min(column):.2f}", end="")
    print()
    if "first" in options.parts:
        first_fits()


if __name__ == "__main__":
    main()
