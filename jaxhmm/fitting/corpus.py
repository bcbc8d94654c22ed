"""Training data, checked once and laid out for many passes."""

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxhmm import labels as known_states
from jaxhmm import runner
from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.rounding import round_up
from jaxhmm.core.schedules import host
from jaxhmm.data import ragged
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.values import blocks
from jaxhmm.fitting import scales
from jaxhmm.fitting.space import blank_steps
from jaxhmm.model import HMM
from jaxhmm.view import Steps, View

SMALLEST_BATCH = 1024  # steps: all small data sets then share one compiled program
SAMPLE = 1024
COARSE_BATCH = 4096  # steps: up to this, sizes are powers of two


class Batch(NamedTuple):
    steps: Steps  # [B, T, ...]
    lengths: Any  # [B]
    weights: Any  # [B]; 0 for a row that only pads


class Summary(NamedTuple):
    """What a fit must know of its data beforehand. Those of several parts add."""

    observations: Any  # the weighted number of steps at which something was observed
    steps: Any
    sequences: Any
    weight: Any  # of all the sequences
    gaps: Any  # how many vectors are missing in part
    sizes: Any  # `scales.histograms` for each leaf of the emission's observations

    def floor(self, *, coarse: bool = False) -> Any:
        """The least deviation that a state may have."""
        return jax.tree.map(lambda x: scales.floor(x, coarse), self.sizes)

    @property
    def mean_weight(self) -> float:
        return float(self.weight / self.sequences)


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
    devices: Sequence[Any] = (None,)  # to share the batches among

    @classmethod
    def of(
        cls,
        model: HMM,
        data: Sequences | list[Sequences],
        labels: Any,
        weights: Any,
        *,
        complete: bool = False,
    ) -> Self:
        """If `complete`, every step must have its label."""
        view = model._view()
        known_states.check_order(labels, view.is_expanded)
        labels = known_states.read(labels, data, model.states, complete=complete)
        items = [_on_host(view, item) for item in (data if isinstance(data, list) else [data])]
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
        shares = (np.array_split(rows, len(self.devices)) for rows in ragged.buckets(self.lengths))
        return [rows for share in shares for rows in share if len(rows)]

    @cached_property
    def batches(self) -> list[Batch]:
        if not self.sequences:  # the statistics still need their shapes
            steps = Steps(jax.tree.map(lambda x: x[None], blank_steps(self.view)), None)
            return [Batch(steps, np.zeros(1, np.int32), np.zeros(1, checks.default_float()))]
        each = zip(self.groups, itertools.cycle(self.devices))
        return [self.batch(rows, _shape(self.lengths[rows]), device) for rows, device in each]

    def corpora(self) -> Iterator[Self]:
        yield self

    def batch(self, rows: np.ndarray, shape: tuple[int, int], device: Any = None) -> Batch:
        weights = np.zeros(shape[0], checks.default_float())
        weights[: len(rows)] = self.weights[rows]
        steps = ragged.pad([self.sequences[i] for i in rows], shape)
        steps = steps._replace(labels=known_states.batched(steps.labels))
        return Batch(
            jax.device_put(steps, device), ragged.pad_lengths(self.lengths[rows], shape), weights
        )

    @cached_property
    def padded_steps(self) -> int:
        return sum(math.prod(_shape(self.lengths[rows])) for rows in self.groups)

    @cached_property
    def joined(self) -> Steps:
        """All sequences end to end."""
        if not self.sequences:
            return Steps(jax.tree.map(lambda x: np.asarray(x)[:0], blank_steps(self.view)), None)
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

    @cached_property
    def summary(self) -> Summary:
        """It takes a block of steps at a time, so that a long sequence needs no more room."""
        ends, start = np.cumsum(self.lengths), 0
        total: Any = ()
        for block in blocks(self.joined.observations):
            own, seen = self.view.own(block), np.flatnonzero(~self.view.is_missing(block)) + start
            observed = np.diff(np.searchsorted(seen, ends), prepend=0) @ self.weights
            missing = [np.isnan(x) for x in jax.tree.leaves(own) if x.ndim == 2]
            gaps = sum((x != x[:, :1]).sum() for x in missing if x.any())
            sizes = jax.tree.map(scales.histograms, own)
            total = host.plus(total, Summary(observed, 0, 0, 0, gaps, sizes))
            start += len(jax.tree.leaves(block)[0])
        return total._replace(steps=start, sequences=len(ends), weight=self.weights.sum())

    @cached_property
    def sample(self) -> Any:
        """A fixed number of observations, evenly spread; zeros if there are none."""
        steps = np.arange(0, self.lengths.sum(), self.lengths.sum() // (16 * SAMPLE) + 1)
        spread = jax.tree.map(lambda x: x[steps], self.joined.observations)
        if not len(seen := np.flatnonzero(~self.view.is_missing(spread))):
            return jax.tree.map(lambda x: np.zeros((SAMPLE, *x.shape[1:]), x.dtype), spread)
        chosen = seen[np.linspace(0, len(seen) - 1, SAMPLE).astype(int)]
        return jax.tree.map(lambda x: x[chosen], spread)

    def checksum(self) -> int:
        """Of the sequences with their labels and weights. Those of several parts add."""
        total = 0
        for sequence in zip(self.weights, self.sequences, strict=True):
            code = 0
            for array in jax.tree.leaves(sequence):
                code = zlib.crc32(np.ascontiguousarray(array).data, code)
            total += code
        return total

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
    rows, steps = (round_up(int(x), COARSE_BATCH) for x in (len(lengths), lengths.max()))
    if rows * steps > COARSE_BATCH:
        return ragged.round_shape(lengths)
    return rows, max(steps, SMALLEST_BATCH // rows)
