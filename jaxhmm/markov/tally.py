"""All that fitting learns: a vocabulary, and integer counts for each chain that shares it."""

import hashlib
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby

import numpy as np

from jaxhmm.markov import backoff, text
from jaxhmm.markov.backoff import Backoff
from jaxhmm.markov.corpus import Corpus, Reading, Tokens, are_characters
from jaxhmm.markov.counts import Counts
from jaxhmm.markov.ngrams import Index
from jaxhmm.markov.packing import Packed
from jaxhmm.markov.smoothing import Smoothing, held_out_entropy
from jaxhmm.markov.vocabulary import Vocabulary, in_order, symbols_of

HIGHEST_ORDER = 32
# One table scores its chains for little more than the price of one, but has a cell for every chain
# in every row. These keep that waste from growing with the number of classes, or of tokens.
WIDEST_TABLE = 32
AFFORDABLE_CELLS = 1 << 27


def reading_for(tokens: Tokens, normalise: bool) -> Reading:
    if tokens not in ("characters", "words"):
        raise ValueError(f'tokens is {tokens!r}, but must be "characters" or "words".')
    return Reading(tokens, normalise)


@dataclass(frozen=True, eq=False, repr=False)
class Tally:
    """The tables are computed from this alone. It is part of a pytree's structure."""

    vocabulary: Vocabulary
    counts: tuple[Counts, ...]
    smoothings: tuple[Smoothing, ...]
    classes_with: np.ndarray
    """`[Q + 1]`: how many of the chains that were fitted together have seen each token."""

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Tally) and self._contents == other._contents)

    def __hash__(self) -> int:
        return hash((self.vocabulary, self.smoothings))

    @cached_property
    def _contents(self) -> tuple:
        """With the arrays digested, since a compiled function compares them on every call."""
        arrays = (self.classes_with, *chain(*self.counts))
        digests = [(x.shape, hashlib.sha256(np.ascontiguousarray(x).data).digest()) for x in arrays]
        return digests, self.smoothings, self.vocabulary

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        reading: Reading,
        order: int,
        smoothing: Smoothing,
        *,
        owners: np.ndarray | None = None,
        symbols: Iterable[Hashable] = (),
    ) -> "Tally":
        """Count each sequence for one chain, or for the chain that `owners` numbers it with."""
        if not hasattr(order, "__index__") or not 0 <= order <= HIGHEST_ORDER:
            raise ValueError(f"order is {order!r}; give a whole number from 0 to {HIGHEST_ORDER}.")
        seen = in_order(symbols_of(corpus))
        reading = replace(reading, tokens=_natural_split(seen, reading.tokens))
        vocabulary = Vocabulary(in_order(chain(seen, symbols)), reading)
        codes, lengths = vocabulary.encode(corpus), corpus.lengths.ravel()
        if not len(codes):
            raise ValueError("data holds no tokens, so there is nothing to fit.")
        parts = [(codes, lengths)] if owners is None else _by_owner(codes, lengths, owners)
        counts = [
            Counts.of(Packed.of(own, sizes, vocabulary.separator), operator.index(order))
            for own, sizes in parts
        ]
        return cls._together(vocabulary, counts, [smoothing] * len(counts))

    @classmethod
    def shared(cls, tallies: Sequence["Tally"], reading: Reading) -> "Tally":
        """The chains of several tallies, over one vocabulary."""
        vocabularies = [tally.vocabulary for tally in tallies]
        if any(v.of_numbers for v in vocabularies) and not all(v.any_numbers for v in vocabularies):
            raise ValueError("Some of these sequences hold numbers, and others only other tokens.")
        spellings = [
            [*map(text.fold_letters, symbols)] if reading.normalise else list(symbols)
            for symbols in (own.symbols for own in vocabularies)
        ]
        vocabulary, counts = Vocabulary(in_order(chain(*spellings)), reading), []
        for tally, symbols in zip(tallies, spellings, strict=True):
            codes = vocabulary.encode(Corpus(symbols, np.array(len(symbols)), None))
            codes = np.r_[codes, vocabulary.unseen, vocabulary.separator]
            counts += [own.recoded(codes) for own in tally.counts]
        return cls._together(vocabulary, counts, [s for tally in tallies for s in tally.smoothings])

    @classmethod
    def _together(cls, vocabulary: Vocabulary, counts: list, smoothings: list) -> "Tally":
        classes_with = np.zeros(vocabulary.separator, np.int64)
        for own in counts:
            classes_with[own.grams[0]] += 1  # once for each token, however often it is listed
        return cls(vocabulary, tuple(counts), tuple(smoothings), classes_with)

    def plus(self, corpus: Corpus) -> "Tally":
        """One chain's tally, with more sequences counted."""
        (counts,), (smoothing,), reading = self.counts, self.smoothings, self.vocabulary.reading
        self.vocabulary.encode(corpus)  # it must be data that this chain could score
        more = Tally.of(corpus, reading, counts.order, smoothing)
        both = Tally.shared([self, more], reading)
        return self._together(both.vocabulary, [Counts.added(both.counts)], [smoothing])

    def member(self, index: int) -> "Tally":
        return replace(self, counts=(self.counts[index],), smoothings=(self.smoothings[index],))

    def tables(self) -> tuple[Backoff, ...]:
        """Their columns are the chains, in order."""
        rows = sum(own.num_endings() for own in self.counts)
        width = min(max(AFFORDABLE_CELLS // rows, 1), WIDEST_TABLE)
        chains, tables = zip(self.counts, self.smoothings, strict=True), []
        for (_, smoothing), run in groupby(chains, lambda pair: (pair[0].order, pair[1])):
            alike, base = [counts for counts, _ in run], smoothing.base(self.classes_with)
            for start in range(0, len(alike), width):
                tables.append(backoff.build(alike[start : start + width], smoothing, base))
        return tuple(tables)

    @cached_property
    def entropies(self) -> np.ndarray:
        """`[C]`: the -log P that each chain can expect of a token in new data like its own."""

        def entropy(counts: Counts, smoothing: Smoothing) -> float:
            levels = Index.of([counts], self.vocabulary.separator).levels(counts)
            return held_out_entropy(levels, smoothing, smoothing.base(self.classes_with))

        return np.array(list(map(entropy, self.counts, self.smoothings)))


def _natural_split(symbols: tuple, asked: Tokens | None) -> Tokens | None:
    """How to split a string into such symbols, which may have come as ready-made tokens."""
    if not all(isinstance(symbol, str) for symbol in symbols):
        return None
    if asked == "characters" and are_characters(symbols):
        return "characters"
    return "words" if all(symbol.split() == [symbol] for symbol in symbols) else None


def _by_owner(codes: np.ndarray, lengths: np.ndarray, owners: np.ndarray) -> Iterable[tuple]:
    """The codes and the lengths of each chain's sequences."""
    owners = owners.astype(np.min_scalar_type(owners.max()))  # small integers sort in linear time

    def grouped(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
        ends = np.bincount(keys, minlength=int(owners.max()) + 1).cumsum()
        return np.split(values[np.argsort(keys, kind="stable")], ends[:-1])

    return zip(grouped(codes, owners.repeat(lengths)), grouped(lengths, owners), strict=True)
