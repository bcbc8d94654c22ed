"""The shapes and chains that are timed, with data simulated from each chain."""

from typing import NamedTuple

import numpy as np

# Sequences, steps, states.
GRID = [
    (1, 1_000_000, 2),
    (1, 1_000_000, 4),
    (1, 200_000, 16),
    (1, 50_000, 64),
    (1, 5_000, 256),
    (2048, 500, 4),
    (512, 500, 16),
    (128, 500, 64),
    (16, 500, 256),
    (2, 400, 1024),
]
# The standard deviation of the states' means, in units of the noise, in each of three dimensions.
SPREADS = {"dense": 2.0, "fitted": 12.0, "sticky": 0.1, "left-to-right": 2.0}


class Case(NamedTuple):
    initial: np.ndarray  # [K], float64
    transition: np.ndarray  # [K, K], float64
    log_emission: np.ndarray  # [B, T, K], float32; 0 in padding
    lengths: np.ndarray  # [B]

    @property
    def ragged(self) -> bool:
        return bool(self.lengths.min() < self.lengths.max())

    def log_chain(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(divide="ignore"):
            return np.log(self.initial), np.log(self.transition)


def random_shape(rng: np.random.Generator) -> tuple[int, int, int]:
    """Odd sizes, with about as many log emissions as the grid's shapes."""
    states = int(np.exp(rng.uniform(np.log(2), np.log(300))))
    steps = int(rng.uniform(1e6, 4e6) / states)
    sequences = int(np.exp(rng.uniform(0, np.log(steps / 100))))
    return sequences, steps // sequences, states


def _chain(name: str, steps: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    eye, initial = np.eye(size), np.full(size, 1 / size)
    transition = 0.8 * eye + 0.2 * rng.dirichlet(np.ones(size), size)
    if name == "sticky":
        transition = 0.999 * eye + 0.001 * (1 - eye) / (size - 1)
    elif name == "left-to-right":
        advance = min(size / steps, 0.5)
        initial, transition = eye[0], (1 - advance) * eye + advance * np.eye(size, k=1)
    elif name == "fitted":
        chance = np.where(eye + np.roll(eye, 1, 1), 1, rng.random((size, size)))
        transition = np.where(chance < 0.25, 0, np.where(chance < 0.5, 1e-30, transition))
    return initial, transition / transition.sum(1, keepdims=True)


def simulate(name: str, shape: tuple[int, ...], rng: np.random.Generator, ragged: bool) -> Case:
    sequences, steps, size = shape
    initial, transition = _chain(name, steps, size, rng)
    edges, draws = transition.cumsum(1), rng.random((steps, sequences, 1))
    states = np.empty((steps, sequences), int)
    states[0] = rng.choice(size, sequences, p=initial)
    for step in range(1, steps):
        states[step] = (edges[states[step - 1]] > draws[step]).argmax(1)
    means = SPREADS[name] * rng.normal(size=(size, 3))
    x = means[states.T] + rng.normal(size=(sequences, steps, 3))
    distances = (x**2).sum(-1, keepdims=True) - 2 * x @ means.T + (means**2).sum(-1)
    log_emission = np.float32(-(distances + 3 * np.log(2 * np.pi)) / 2)
    lengths = np.full(sequences, steps, np.int32)
    if ragged:
        lengths[1:] = rng.integers(steps // 2, steps + 1, sequences - 1)
        log_emission[np.arange(steps) >= lengths[:, None]] = 0
    return Case(initial, transition, log_emission, lengths)
