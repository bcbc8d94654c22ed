"""Training data that is read a part at a time, on every pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from jaxhmm.core.schedules import host
from jaxhmm.data import sequences
from jaxhmm.fitting.corpus import Batch, Corpus, Summary
from jaxhmm.fitting.scales import check_resolution
from jaxhmm.model import HMM

MAPPED_BYTES = 1 << 24  # of a memory-mapped batch, read at a time
FIELDS = "data", "lengths", "inputs", "labels", "weights"


@dataclass(frozen=True)
class Stream:
    """As the data of `fit_em` or `fit_gradient`: parts that are loaded one at a time.

    `source` is an iterable that can be gone through many times, or a function that returns a new
    iterator. Each part is data as a model takes it, or a dict of `data` and any of `lengths`,
    `inputs`, `labels` and `weights`. Every pass must give the same sequences.
    """

    source: Iterable | Callable[[], Iterable]

    def __post_init__(self) -> None:
        if isinstance(self.source, Iterator):
            raise TypeError("An iterator can be read only once; give the function that makes it.")

    def __iter__(self) -> NoReturn:
        """Whatever needs its data at hand would otherwise load every part, as a sequence."""
        raise TypeError(
            "This call needs its data at hand, so it takes no Stream. Give it one part; a model "
            "that is fitted to that can go on to fit_em or fit_gradient, which do take one."
        )


def source_of(model: HMM, given: dict[str, Any], devices: list) -> "Corpus | Streamed":
    """`given` holds each of `FIELDS`."""
    data = given["data"]
    if isinstance(data, Stream):
        if others := [name for name in FIELDS[1:] if given[name] is not None]:
            raise ValueError(
                f"With a Stream, give {others[0]} in each part, as a dict with `data`."
            )
        return Streamed(model, data, devices)
    is_batch = isinstance(data, np.memmap) and data.ndim > 1 + len(model.emission.event_shape)
    if is_batch and data.nbytes > MAPPED_BYTES:
        for name, values in given.items():
            if values is not None and len(getattr(values, "states", values)) != len(data):
                raise ValueError(f"{name} must have an entry for each of data's {len(data)} rows.")
        return Streamed(model, Stream(partial(_row_blocks, given)), devices)
    return _corpus(model, given, devices)


def _corpus(model: HMM, given: Mapping[str, Any], devices: list, *, again: bool = False) -> Corpus:
    data, lengths, inputs, labels, weights = map(given.get, FIELDS)
    read = sequences.read(data, lengths, model._view(), inputs)
    corpus = replace(Corpus.of(model, read, labels, weights), devices=devices)
    if not again:
        check_resolution(read)
    return corpus


def _row_blocks(given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    def rows(values: Any, block: slice) -> Any:
        if hasattr(values, "states"):  # a path, or an order
            return values._replace(states=values.states[block])
        return None if values is None else values[block]

    size = max(MAPPED_BYTES // given["data"][0].nbytes, 1)
    for start in range(0, len(given["data"]), size):
        yield {name: rows(values, slice(start, start + size)) for name, values in given.items()}


@dataclass(frozen=True)
class Streamed:
    """It answers as a `Corpus` does."""

    model: HMM
    stream: Stream
    devices: list

    padded_steps = np.inf

    def _read(self, *, again: bool) -> Iterator[Corpus]:
        source = self.stream.source
        for number, part in enumerate(source if isinstance(source, Iterable) else source()):
            given = part if isinstance(part, Mapping) else {"data": part}
            if "data" not in given or not set(given) <= set(FIELDS):
                raise ValueError(f"Part {number} has the keys {list(given)}; they may be {FIELDS}.")
            try:
                corpus = _corpus(self.model, given, self.devices, again=again)
            except ValueError as error:
                raise ValueError(f"In part {number} of the data: {error}") from None
            yield replace(corpus, name=partial(_within_part, number, corpus.name))

    def corpora(self) -> Iterator[Corpus]:
        steps = 0
        for corpus in self._read(again=True):
            steps += corpus.lengths.sum()
            yield corpus
        if steps != self.summary.steps:
            raise ValueError(
                f"The stream gave {self.summary.steps:.0f} steps on its first pass and {steps} on "
                "a later one, but every pass must give the same sequences."
            )

    @property
    def batches(self) -> Iterator[Batch]:
        return (batch for corpus in self.corpora() for batch in corpus.batches)

    @cached_property
    def _first_pass(self) -> tuple[Summary, Any]:
        """The summary, and a sample from the first part that has any observations."""
        summary: Any = ()
        for corpus in self._read(again=False):
            if not (summary and summary.observations):
                sample = corpus.sample
            summary = host.plus(summary, corpus.summary)
        if not summary:
            raise ValueError("The stream gave no parts.")
        return summary, sample

    summary = property(lambda self: self._first_pass[0])
    sample = property(lambda self: self._first_pass[1])


def _within_part(number: int, name: Callable[[int], str], row: int) -> str:
    return f"{name(row)} of part {number}"
