"""Number the n-grams that some chains have seen, and walk through them by length."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, final

import numpy as np

from jaxhmm.markov import lookup
from jaxhmm.markov.counts import Counts
from jaxhmm.markov.lookup import Lookup
from jaxhmm.module import Module, static


class Level(NamedTuple):
    """One chain's `Endings` of one length, with their rows."""

    rows: np.ndarray
    contexts: np.ndarray
    """The row of each without its latest token."""
    shorter: np.ndarray
    complete: np.ndarray
    counts: np.ndarray


@final
class Index(Module):
    """A row number for every n-gram: first the codes themselves, then each lookup's slots."""

    lookups: tuple[Lookup, ...]
    """For each length from 2 up: (row of an n-gram, the token before it) to the longer n-gram."""
    separator: int = static()

    @classmethod
    def of(cls, chains: Sequence[Counts], separator: int) -> "Index":
        """For every ending of every chain's n-grams."""
        endings = Counts.added(chains).endings(separator)
        index, rows = cls((), separator), next(endings).oldest
        for back, (oldest, shorter, _, _) in enumerate(endings, 1):
            table, slots = lookup.build(rows[shorter], oldest)
            index = cls((*index.lookups, table), separator)
            rows = slots + np.int32(index.span(back).start)
        return index

    def span(self, back: int) -> slice:
        """The rows of the n-grams that reach `back` tokens back."""
        sizes = [self.separator + 1, *(len(table.seeds) for table in self.lookups)]
        return slice(sum(sizes[:back]), sum(sizes[: back + 1]))

    def extend(self, back: int, rows: Any, tokens: Any) -> Any:
        """The rows of n-grams once a token is put in front, `back` places back; or -1."""
        if not back:
            return tokens
        slots = self.lookups[back - 1].find(rows, tokens)
        return slots + (slots >= 0) * np.int32(self.span(back).start)

    def levels(self, counts: Counts) -> Iterator[Level]:
        """From single tokens up."""
        for back, (oldest, shorter, complete, times) in enumerate(counts.endings(self.separator)):
            if not back:
                rows, contexts = oldest, np.zeros_like(oldest)
            else:
                rows = self.extend(back, rows[shorter], oldest)
                contexts = self.extend(back - 1, contexts[shorter], oldest)
            yield Level(rows, contexts, shorter, complete, times)
