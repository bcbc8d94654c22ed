"""Time banded and sparse Viterbi beside librosa and dynamax, and the CRF beside pytorch-crf.

pip install -e ".[benchmark,benchmark-crf]"    # librosa 1.0 needs Python 3.12
python benchmarks/structures.py
"""

import argparse
import os
from functools import partial
from importlib.metadata import version

import jax
import judging
import numpy as np
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm import transitions


def random_graph(size: int, rng: np.random.Generator, hubs: int = 0) -> transitions.Sparse:
    """Each state moves to the next, to seven at random, and to each of the hubs."""
    targets = np.c_[np.arange(1, size + 1) % size, rng.integers(size, size=(size, 7))]
    targets = np.c_[targets, np.tile(np.arange(hubs), (size, 1))]
    keys = np.unique(np.arange(size)[:, None] * size + targets)
    sources, weights = keys // size, rng.uniform(0.5, 1, len(keys))
    probs = weights / np.bincount(sources, weights)[sources]
    return transitions.edges(sources, keys % size, probs, num_states=size)


def viterbi(label: str, moves: transitions.Sparse, steps: int, rng: np.random.Generator) -> None:
    from librosa.sequence import _viterbi

    size = moves.num_states
    initial = np.full(size, -np.log(size), np.float32)
    emission = 3 * rng.standard_normal((steps, size), np.float32)
    moves32 = jax.tree.map(lambda x: jax.device_put(np.float32(x)), moves)
    calls = {"ours": partial(jaxhmm.viterbi, initial, moves32, jax.device_put(emission))}
    first, path = judging.timed(calls["ours"])
    if size <= 10_000:
        matrix = np.full((size, size), -np.inf)
        matrix[moves.sources, moves.targets] = moves.weights
        logs, chain = np.float64(emission), (np.float64(initial), -1e3)
        # The kernel reads columns, so it gets the layout that suits it.
        calls["librosa"] = partial(_viterbi, logs, np.asfortranarray(matrix), *chain)
        calls["setup"] = partial(_viterbi, logs[:1], calls["librosa"].args[1], *chain)
        assert_allclose(path.log_prob, calls["librosa"]()[1], rtol=1e-6)
        calls["setup"]()
    if size <= 2000:
        from dynamax.hidden_markov_model import hmm_posterior_mode

        dense = map(jax.device_put, (np.exp(initial), np.exp(matrix), emission))
        calls["dynamax"] = partial(jax.jit(hmm_posterior_mode), *dense)
        judging.timed(calls["dynamax"])
    seconds = judging.race(calls)
    ours, theirs = seconds["ours"], seconds.get("librosa", np.nan)
    print(
        f"| {label} | {size} | {len(moves.weights)} | {steps} | {ours * 1e3:.1f} "
        f"| {theirs / ours:.1f} | {(theirs - seconds.get('setup', np.nan)) / ours:.1f} "
        f"| {seconds.get('dynamax', np.nan) / ours:.1f} | {first - ours:.1f} |".replace("nan", ""),
        flush=True,
    )


def crf(shape: tuple[int, int, int], rng: np.random.Generator) -> None:
    import torch
    from torchcrf import CRF

    count, steps, size = shape
    peer = CRF(size)
    lengths = np.r_[steps, rng.integers(steps // 2, steps + 1, count - 1)]
    emission, tags = rng.standard_normal(shape, np.float32), rng.integers(size, size=shape[:2])
    weights = peer.start_transitions, peer.transitions, peer.end_transitions
    initial, moves, final = (jax.device_put(x.detach().numpy()) for x in weights)
    ours = initial, moves, *jax.device_put((emission, lengths)), final
    scores = torch.tensor(emission.swapaxes(0, 1).copy(), requires_grad=True)
    their_tags, mask = torch.tensor(tags.T), torch.tensor(np.arange(steps)[:, None] < lengths)

    def loss(*arguments: jax.Array) -> jax.Array:
        return jaxhmm.crf_loss(*arguments, states=tags).sum()

    def their_gradient() -> tuple:
        value = -peer(scores, their_tags, mask)
        return value, torch.autograd.grad(value, (scores, *weights))

    @torch.no_grad()
    def their_paths() -> list:
        return peer.decode(scores, mask)

    gradient = jax.value_and_grad(loss, (2, 0, 1, 4))
    calls = {
        "loss": partial(jax.jit(gradient), *ours),
        "eager loss": partial(gradient, *ours),
        "their loss": their_gradient,
        "paths": partial(jaxhmm.viterbi, *ours),
        "their paths": their_paths,
    }
    found = {name: call() for name, call in calls.items()}
    (value, slopes), (their_value, their_slopes) = found["loss"], found["their loss"]
    assert_allclose(value, their_value.item(), rtol=1e-5)
    assert_allclose(slopes[2], their_slopes[2], atol=1e-2)
    best = found["paths"]
    theirs = np.array([path + [-1] * (steps - len(path)) for path in found["their paths"]])
    assert_allclose(jaxhmm.path_log_prob(*ours, states=theirs), best.log_prob, rtol=1e-6)
    for name in "loss", "eager loss":
        calls[name] = lambda call=calls[name]: jax.block_until_ready(call())
    s = judging.race(calls)
    print(
        f"| {' x '.join(map(str, shape))} | {s['loss'] * 1e3:.1f} "
        f"| {s['their loss'] / s['loss']:.1f} "
        f"| {s['their loss'] / s['eager loss']:.1f} | {s['paths'] * 1e3:.1f} "
        f"| {s['their paths'] / s['paths']:.1f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time structures and the CRF beside their peers.")
    parser.add_argument(
        "--parts", nargs="+", choices=["viterbi", "crf"], default=["viterbi", "crf"]
    )
    options, rng = parser.parse_args(), np.random.default_rng()
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; jax {version('jax')}")
    if "viterbi" in options.parts:
        print(f"\nlibrosa {version('librosa')}, dynamax {version('dynamax')}\n")
        print("| shape | states | moves | steps | ms | librosa | less setup | dynamax | first, s |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
        size, reach = rng.integers((500, 3), (2000, 100))
        viterbi("banded", transitions.local(1400, 25), 2000, rng)
        viterbi("banded", transitions.local(14_000, 25), 2000, rng)
        viterbi("banded, at random", transitions.local(size, reach), 1000, rng)
        for size in 1000, 10_000, 100_000:
            viterbi("sparse", random_graph(size, rng), 500, rng)
        viterbi("sparse, with 3 hubs", random_graph(10_000, rng, hubs=3), 500, rng)
    if "crf" in options.parts:
        print(f"\npytorch-crf {version('pytorch-crf')}, torch {version('torch')}\n")
        print("| B x T x K | loss and gradient, ms | ratio | without jit | decoding, ms | ratio |")
        print("|---|--:|--:|--:|--:|--:|")
        for shape in (64, 128, 17), (32, 512, 64), tuple(rng.integers((8, 20, 5), (128, 300, 50))):
            crf(tuple(map(int, shape)), rng)


if __name__ == "__main__":
    main()
