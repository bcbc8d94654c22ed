"""Time the online objects through their public calls, warm, on NumPy blocks.

python benchmarks/online.py [steps] [blocks] [backlog]
"""

import sys
import time
from functools import partial

import numpy as np

from jaxhmm import HMM, FixedLagSmoother, OnlineFilter, OnlineViterbi, emissions

KINDS = {
    "filter": OnlineFilter,
    "Viterbi": OnlineViterbi,
    "smoother, lag 16": partial(FixedLagSmoother, lag=16),
}


def case(family: str, states: int, steps: int) -> tuple[HMM, np.ndarray]:
    """A dense chain with 0.8 added to the diagonal, and data that keeps it guessing."""
    rng = np.random.default_rng(0)
    transition = 0.2 * rng.dirichlet(np.ones(states), states) + 0.8 * np.eye(states)
    means, ones = np.arange(states), np.ones(states)
    data = (rng.integers(states, size=steps).repeat(5)[:steps] + rng.normal(size=steps)).astype("f")
    if family == "Categorical":
        emission = emissions.Categorical(rng.dirichlet(np.ones(4), states))
        data = rng.integers(4, size=steps)
    elif family == "Autoregression":
        emission = emissions.Autoregression(means, rng.uniform(0, 0.2, (states, 2)), ones)
    else:
        emission = emissions.Gaussian(means, ones)
    return HMM(ones / states, transition, emission), data


def median_update(online, blocks) -> float:
    """Seconds. Results are NumPy arrays, so nothing is left running when an update returns."""
    seconds = []
    for block in blocks:
        start = time.perf_counter()
        online, _ = online.update(block)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[1:]))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def steps() -> None:
    row("µs for an update of one step", "K", *KINDS)
    cases = [("Gaussian", k) for k in (4, 16, 64)] + [("Categorical", 4), ("Autoregression", 4)]
    for family, states in cases:
        model, data = case(family, states, 2000)
        seconds = (median_update(kind(model), data[:, None]) for kind in KINDS.values())
        row(family, states, *(f"{x * 1e6:.0f}" for x in seconds))


def blocks() -> None:
    row("ns a step", "K", "block", *KINDS)
    for states, size in (4, 100), (4, 100_000), (16, 20_000), (64, 2000):
        model, data = case("Gaussian", states, size)
        repeats = max(20_000 // size, 4)
        seconds = (median_update(kind(model), [data] * repeats) for kind in KINDS.values())
        row("Gaussian", states, size, *(f"{x / size * 1e9:,.0f}" for x in seconds))


def backlog() -> None:
    row("pending steps", "µs for an update of one step")
    frozen = HMM([0.5, 0.5], np.eye(2), emissions.Gaussian([-1, 1], [1, 1]))
    for pending in 1000, 100_000, 10_000_000:
        online, _ = OnlineViterbi(frozen).update(np.zeros(pending, np.float32))
        row(f"{online.pending:,}", f"{median_update(online, np.zeros((2000, 1), 'f')) * 1e6:.0f}")


if __name__ == "__main__":
    for table in steps, blocks, backlog:
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
