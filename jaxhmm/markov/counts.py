"""How often each token followed each context."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxhmm.markov.packing import Packed


class Endings(NamedTuple):
    """The distinct n-grams of one length that a chain's n-grams end in."""

    oldest: np.ndarray
    """The first token of each."""
    shorter: np.ndarray
    """The place of the rest among the endings one shorter; for a single token, its code."""
    complete: np.ndarray
    """Whether it has all the context there is: the chain's order, or back to a sequence's start."""
    counts: np.ndarray
    """Occurrences of a complete one; for any other, how many distinct tokens came before it."""


class Counts(NamedTuple):
    """The distinct n-grams of one chain, sorted so that those that end alike are neighbours."""

    grams: np.ndarray
    """`[order + 1, N]` codes. Row k is k steps back; separators fill it before a sequence."""
    times: np.ndarray
    """`[N]` int64: how often each occurred."""

    @classmethod
    def of(cls, packed: Packed, order: int) -> "Counts":
        separator = packed.separator
        codes = packed.codes.astype(np.min_scalar_type(separator))
        is_token = codes != separator
        grams = np.empty((order + 1, is_token.sum()), codes.dtype)
        for row in grams:
            row[:] = codes[is_token]
            codes = np.where(is_token, np.roll(codes, 1), codes)
        return _distinct(grams, np.ones(grams.shape[1], np.int64))

    @classmethod
    def added(cls, parts: Sequence["Counts"]) -> "Counts":
        if len(parts) == 1:
            return parts[0]
        return _distinct(*(np.concatenate(field, -1) for field in zip(*parts, strict=True)))

    @property
    def order(self) -> int:
        return len(self.grams) - 1

    def recoded(self, new_codes: np.ndarray) -> "Counts":
        """The same counts over another alphabet, in which symbols may merge."""
        narrow = new_codes.astype(np.min_scalar_type(new_codes.max()))
        return _distinct(narrow[self.grams], self.times)

    def num_endings(self) -> int:
        """An upper bound on how many there are, of all lengths."""
        return self.grams.size - int(self._shared().sum())

    def endings(self, separator: int) -> Iterator[Endings]:
        """From single tokens up."""
        shared = self._shared()
        return (self._endings(back, shared, separator) for back in range(self.order + 1))

    def _endings(self, back: int, shared: np.ndarray, separator: int) -> Endings:
        # The n-grams with one ending form a run, which begins where fewer tokens are shared.
        def begins_run(back: int) -> np.ndarray:
            return (shared <= back) & (self.grams[back - 1] != separator if back else True)

        firsts = np.flatnonzero(begins_run(back))
        oldest = self.grams[back, firsts].astype(np.int32)
        shorter = begins_run(back - 1).cumsum(dtype=np.int32)[firsts] - 1 if back else oldest
        complete = (oldest == separator) | (back == self.order)
        counts = np.add.reduceat(begins_run(back + 1), firsts, dtype=np.int64)
        np.copyto(counts, self.times[firsts], where=complete)
        return Endings(oldest, shorter, complete, counts)

    def _shared(self) -> np.ndarray:
        """`[N]`: how many of its latest tokens each n-gram has in common with the one before."""
        shared = np.zeros(len(self.times), np.uint8)
        for back, row in enumerate(self.grams):
            shared[1:] += (shared[1:] == back) & (row[1:] == row[:-1])
        return shared


def _distinct(grams: np.ndarray, times: np.ndarray) -> Counts:
    # One integer sorts much faster than several. Where another token would overflow it, it is
    # first replaced by its rank.
    base, keys = int(grams.max(initial=0)) + 1, np.zeros(len(times), np.int64)
    for row in grams:
        if (int(keys.max(initial=0)) + 1) * base >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + row
    ordering = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[ordering], prepend=-1))
    return Counts(grams.take(ordering[firsts], 1), np.add.reduceat(times[ordering], firsts))
