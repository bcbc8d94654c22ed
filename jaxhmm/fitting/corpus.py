"""Training data, checked once and laid out for many passes."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxhmm import labels as known_states
from jaxhmm import runner
from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.data import ragged
from jaxhmm.data.sequences import Sequences
from jaxhmm.fitting import scales
from jaxhmm.view import Steps, View

SMALLEST_BATCH = 1024  # steps: all small data sets then share one compiled program
COARSE_BATCH = 4096  # steps: up to this, sizes are powers of two


class Batch(NamedTuple):
    steps: Steps  # [B, T, ...]
    lengths: Any  # [B]
    weights: Any  # [B]; 0 for a row that only pads


def read_weights(weights: Any, shape: tuple[int, ...]) -> Any:
    """Flattened."""
    if weights is None:
        return np.ones(math.prod(shape))
    weights = checks.numbers("weights", weights)
    if shape or weights.shape != (1,):
        checks.expect_shape("weights", weights, shape, "one for each sequence.")
    if is_traced(weights):
        return weights.ravel()
    weights = np.asarray(weights, np.float64)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    checks.reject("weights", weights, wrong, "a weight must be finite, and not negative.")
    return weights.ravel()


@dataclass(frozen=True)
class Corpus:
    """Sequences on the host. None is empty, or has a weight of 0."""

    view: View  # the one that read it
    sequences: list[Steps]  # each [T, ...]
    lengths: np.ndarray
    weights: np.ndarray
    name: Callable[[int], str]  # what an error should call a sequence

    @classmethod
    def of(
        cls,
        view: View,
        data: Sequences | list[Sequences],
        labels: list,
        weights: Any,
    ) -> Self:
        items = data if isinstance(data, list) else [data]
        items = [_on_host(view, item) for item in items]
        runner.check_observations(view, items)
        shape = (len(items),) if isinstance(data, list) else data.lengths.shape
        weights = read_weights(weights, shape)
        rows = [
            row
            for item, own in zip(items, labels, strict=True)
            for row in _rows(Steps(view.conditioned(item.values, item.inputs), own), item)
        ]
        lengths = np.concatenate([np.ravel(item.lengths) for item in items])
        kept = np.flatnonzero((lengths > 0) & (weights > 0))

        def name(row: int) -> str:
            place = np.unravel_index(kept[row], shape)
            return f"data[{', '.join(map(str, place))}]" if place else "data"

        return cls(view, [rows[i] for i in kept], lengths[kept], weights[kept], name)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The sequences in each batch."""
        return ragged.buckets(self.lengths)

    @cached_property
    def batches(self) -> list[Batch]:
        return [self.batch(rows, _shape(self.lengths[rows])) for rows in self.groups]

    def batch(self, rows: np.ndarray, shape: tuple[int, int]) -> Batch:
        weights = np.zeros(shape[0], checks.default_float())
        weights[: len(rows)] = self.weights[rows]
        steps = ragged.pad([self.sequences[i] for i in rows], shape)
        steps = steps._replace(labels=known_states.batched(steps.labels))
        return Batch(jax.device_put(steps), ragged.pad_lengths(self.lengths[rows], shape), weights)

    @cached_property
    def padded_steps(self) -> int:
        return sum(math.prod(_shape(self.lengths[rows])) for rows in self.groups)

    @cached_property
    def joined(self) -> Steps:
        """All sequences end to end."""
        if len(self.sequences) == 1:
            return self.sequences[0]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *self.sequences)

    @property
    def emitted(self) -> Any:
        """The emission's own part of `joined`."""
        return self.view.own(self.joined.observations)

    @cached_property
    def known(self) -> np.ndarray:
        """The states of `joined` where the labels suggest them, and -1 elsewhere."""
        each = zip(self.sequences, self.lengths, strict=True)
        return np.concatenate([known_states.guessed(x.labels, steps) for x, steps in each])

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether something was observed at each step of `joined`."""
        return ~self.view.is_missing(self.joined.observations)

    @property
    def has_gaps(self) -> bool:
        """Whether any vector is missing in part."""
        missing = [np.isnan(x) for x in jax.tree.leaves(self.emitted) if x.ndim == 2]
        return any(x.any() and (x != x[:, :1]).any() for x in missing)

    @cached_property
    def num_observations(self) -> float:
        """The weighted number of steps at which something was observed."""
        if not self.sequences:
            return 0.0
        starts = np.cumsum(self.lengths) - self.lengths
        return float(np.add.reduceat(self.seen, starts, dtype=np.int64) @ self.weights)

    @cached_property
    def sample(self) -> Any:
        """A fixed number of observations, evenly spread."""
        steps = np.flatnonzero(self.seen)
        steps = steps[np.linspace(0, len(steps) - 1, 1024).astype(int)]
        return jax.tree.map(lambda x: x[steps], self.joined.observations)

    def floor(self, *, coarse: bool = False) -> Any:
        """The least deviation that a state may have; see `scales.floor`."""
        return jax.tree.map(lambda x: scales.floor(x, coarse), self.emitted)

    def excerpt(self, steps: int, rng: np.random.Generator) -> Self:
        """About that many steps, as random pieces; those with known states are taken first."""
        if self.lengths.sum() <= steps:
            return self
        whole = known_states.is_order(self.joined.labels)  # an order cannot be cut
        size = self.lengths.max() if whole else steps // 64
        counts = -(-self.lengths // size)
        rows = np.repeat(np.arange(len(counts)), counts)
        starts = size * (np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts))
        lengths = np.minimum(self.lengths[rows] - starts, size)
        offsets, priority = np.cumsum(lengths) - lengths, rng.random(len(rows))
        priority -= 2 * np.maximum.reduceat(self.seen, offsets)
        priority -= np.maximum.reduceat(self.known >= 0, offsets)
        order = np.argsort(priority)
        chosen = np.sort(order[np.cumsum(lengths[order]) - lengths[order] < steps])

        def piece(i: int) -> Steps:
            return jax.tree.map(lambda x: x[offsets[i] : offsets[i] + lengths[i]], self.joined)

        return replace(
            self,
            sequences=[piece(i) for i in chosen],
            lengths=lengths[chosen],
            weights=self.weights[rows[chosen]],
            name=lambda row: self.name(rows[chosen[row]]),
        )


def _on_host(view: View, item: Sequences) -> Sequences:
    if isinstance(item.values, jax.Array):
        return item._replace(values=view.encode(np.asarray(item.values)))
    return item


def _rows(steps: Steps, item: Sequences) -> list[Steps]:
    if not item.lengths.ndim and item.lengths == item.steps:
        return [steps]
    return [
        jax.tree.map(operator.itemgetter((*place, slice(length))), steps)
        for place, length in np.ndenumerate(item.lengths)
    ]


def _shape(lengths: np.ndarray) -> tuple[int, int]:
    rows, steps = (1 << (int(x) - 1).bit_length() for x in (len(lengths), lengths.max()))
    if rows * steps > COARSE_BATCH:
        return ragged.round_shape(lengths)
    return rows, max(steps, SMALLEST_BATCH // rows)
