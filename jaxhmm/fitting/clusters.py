"""Guess each step's state in many different ways, from the observations alone."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxhmm.emissions.base import Driven
from jaxhmm.fitting.corpus import Corpus


def guesses(corpus: Corpus, num_states: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """States `[N]` for `corpus.joined`, without end.

    Each clusters a view of the data: its values or their ranks, perhaps with their sizes and their
    products with the inputs; step by step, or averaged over a window to bring out slow regimes.
    """
    observations, labels = corpus.emitted, corpus.known
    count, lengths = len(corpus.seen), corpus.lengths
    position = (np.arange(count) - np.repeat(np.cumsum(lengths) - lengths, lengths)) / np.repeat(
        lengths, lengths
    )
    numbers, products, symbols = _columns(observations, count)
    ranks = _standardised(np.column_stack([position[:, None][:, :0], *map(_ranks, numbers.T)]))
    widest = max(int(lengths.max()) // (2 * num_states), 2)

    for attempt in range(1 << 62):
        values = ranks if attempt % 3 == 2 else numbers
        features = [values, *(rng.normal(size=(int(x.max()) + 1, 3))[x] for x in symbols)]
        if attempt % 4 >= 2:  # for states that differ in spread, or in slope
            features += [_standardised(abs(values)), products]
        view = np.column_stack(features)
        if attempt >= 2:
            view = view * rng.exponential(size=view.shape[1])
        if attempt % 2:
            view = _smoothed(view, round(widest ** rng.uniform(0.2, 1)))
        if attempt % 16 == 15:  # for chains that run from left to right
            view = position[:, None]
        states = _k_means(view, num_states, labels, rounds=10 if attempt % 8 < 4 else 1, rng=rng)
        if labels.max() < 0:  # number them in order of appearance, which such chains need too
            times = np.bincount(states, position, num_states)
            states = np.argsort(
                np.argsort(times / np.maximum(np.bincount(states, None, num_states), 1))
            )[states]
        yield states


def _columns(observations: Any, count: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Standardised numbers, their products with any inputs, and columns of symbols."""
    numbers, products, symbols = [np.zeros((count, 0))], [np.zeros((count, 0))], []
    for part in jax.tree.leaves(observations, is_leaf=lambda x: isinstance(x, Driven)):
        if isinstance(part, Driven):
            seen = ~np.isnan(part.response.reshape(count, -1)).all(1, keepdims=True)
            response, inputs = (
                _standardised(np.where(seen, x.reshape(count, -1), np.nan)) for x in part
            )
            residuals = _standardised(response - inputs @ np.linalg.lstsq(inputs, response)[0])
            numbers += [response, residuals]
            products.append(_standardised(residuals[:, :1] * inputs))
        elif part.dtype.kind == "f":
            numbers.append(_standardised(part.reshape(count, -1)))
        else:
            symbols.append(part)
    return np.hstack(numbers), np.hstack(products), symbols


def _standardised(columns: np.ndarray) -> np.ndarray:
    """What is missing becomes 0."""
    seen = np.isfinite(columns)
    counts = np.maximum(seen.sum(0), 1)
    values = np.where(seen, columns, 0).astype(np.float64)
    centred = np.where(seen, values - values.sum(0) / counts, 0)
    deviations = np.sqrt((centred**2).sum(0) / counts)
    return centred / np.where(deviations > 0, deviations, 1)


def _ranks(column: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which]


def _smoothed(view: np.ndarray, reach: int) -> np.ndarray:
    sums, steps = np.cumsum(np.pad(view, [(1, 0), (0, 0)]), 0), np.arange(len(view))
    low, high = (
        np.maximum(steps - reach // 2, 0),
        np.minimum(steps + reach // 2 + 1 + reach % 2, len(view)),
    )
    return (sums[high] - sums[low]) / (high - low)[:, None]


def _k_means(
    points: np.ndarray, size: int, labels: np.ndarray, rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """Lloyd's algorithm from greedy k-means++ seeds. Labelled points keep their labels."""
    chosen = np.sort(rng.permutation(len(points))[: max(4096, 64 * size)])
    chosen = np.union1d(chosen, rng.permutation(np.flatnonzero(labels >= 0))[:1024])
    sample, known = points[chosen], labels[chosen]

    def distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
        squares = (points**2).sum(1)[:, None] + (centres**2).sum(1)
        return np.maximum(squares - 2 * points @ centres.T, 0)

    def moved(centres: np.ndarray, states: np.ndarray) -> np.ndarray:
        members = states == np.arange(size)[:, None]
        counts = members.sum(1, keepdims=True)
        return np.where(counts > 0, members @ sample / np.maximum(counts, 1), centres)

    centres = moved(np.full((size, points.shape[1]), np.nan), known)
    placed = ~np.isnan(centres[:, 0])
    nearest = distances(sample, centres[placed]).min(1, initial=np.finfo(np.float32).max)
    for state in np.flatnonzero(~placed):
        odds = nearest + np.finfo(np.float32).tiny
        candidates = sample[rng.choice(len(sample), 1 + rounds // 3, p=odds / odds.sum())]
        options = np.minimum(nearest[:, None], distances(sample, candidates))
        best = options.sum(0).argmin()
        centres[state], nearest = candidates[best], options[:, best]
    for _ in range(rounds):
        centres = moved(centres, np.where(known < 0, distances(sample, centres).argmin(1), known))
    return np.where(labels < 0, distances(points, centres).argmin(1), labels)
