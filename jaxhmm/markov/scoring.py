"""Score data in any of the forms that users hold it in, under a row of tables.

Concrete data goes through the kernels in chunks, and its scores are NumPy arrays.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.summation import accurate_sum
from jaxhmm.markov.chunks import Chunked
from jaxhmm.markov.corpus import Corpus, read_array
from jaxhmm.markov.packing import BLOCK, Packed
from jaxhmm.markov.tables import block_scores, code_scores, padded_scores
from jaxhmm.markov.vocabulary import Vocabulary


class Scorer(NamedTuple):
    """The last axis of every result has an entry for each chain of each table in turn."""

    vocabulary: Vocabulary
    tables: Sequence[Chunked]
    as_texts: bool = False

    def sequences(self, data: Any, lengths: Any) -> Any:
        """`[..., C]`: each sequence's log-probability."""
        if _is_traced(data, lengths):
            scores = self._traced(data, lengths)
            return accurate_sum(scores, scores.ndim - 2)
        return self.totals(self.read(data, lengths))

    def tokens(self, data: Any, lengths: Any) -> Any:
        """`[..., T, C]`, or a list of `[T, C]`: each token's log-probability; 0 in padding."""
        if _is_traced(data, lengths):
            return self._traced(data, lengths)
        corpus = self.read(data, lengths)
        packed = self.vocabulary.packed(corpus)
        scores = self._each_table(partial(_code_scores, packed))
        if corpus.steps is None:
            spans = zip(packed.starts.tolist(), packed.lengths.tolist(), strict=True)
            return [scores[start : start + length] for start, length in spans]
        places = packed.starts[:, None] + np.arange(corpus.steps)
        places *= checks.within(packed.lengths, corpus.steps)  # a separator comes first
        return scores[places.reshape(*corpus.lengths.shape, corpus.steps)]

    def total(self, data: Any, lengths: Any) -> tuple[Any, Any]:
        """The sum of every score, and the number of tokens."""
        if _is_traced(data, lengths):
            return self.sequences(data, lengths).sum(), read_array(data, lengths).lengths.sum()
        corpus = self.read(data, lengths)
        return self.totals(corpus).sum(), len(corpus.tokens)

    def read(self, data: Any, lengths: Any) -> Corpus:
        return self.vocabulary.reading.read(data, lengths, as_texts=self.as_texts)

    def totals(self, corpus: Corpus) -> Any:
        packed = self.vocabulary.packed(corpus)
        totals = self._each_table(partial(_totals, packed))
        return totals.reshape(*corpus.lengths.shape, totals.shape[-1])

    def _traced(self, data: Any, lengths: Any) -> Array:
        array = read_array(data, lengths)
        codes, wrong = self.vocabulary.encode_traced(array.values)
        active = checks.within(array.lengths, codes.shape[-1])
        codes = jnp.where(active, codes, self.vocabulary.separator)
        scores = self._each_table(lambda chunked: padded_scores(chunked.table, codes))
        wrong = (wrong & active) | (array.lengths < 0)[..., None]
        return jnp.where(wrong[..., None], jnp.nan, scores)

    def _each_table(self, score: Callable[[Chunked], Any]) -> Any:
        parts = [score(table) for table in self.tables]
        if len(parts) == 1:
            return parts[0]
        return (jnp if is_traced(parts) else np).concatenate(parts, -1)


def _is_traced(data: Any, lengths: Any) -> bool:
    # Walking a long list of texts would take as long as scoring them.
    if isinstance(data, list | tuple) and data and is_traced(data[0]):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    return isinstance(data, jax.core.Tracer) or is_traced(lengths)


def _code_scores(packed: Packed, table: Chunked) -> Any:
    """`[at least len(packed.codes), C]`."""
    if table.is_traced:
        return table.at_once(code_scores, packed)
    return np.concatenate(table.run(code_scores, packed, lambda _, scores: scores))


def _totals(packed: Packed, table: Chunked) -> Any:
    """`[N, C]`, added up in float64 unless they are traced."""
    firsts = (packed.starts - 1) // BLOCK
    if table.is_traced:
        blocks = table.at_once(block_scores, packed)
        return _accurate_segment_sums(blocks, np.diff(firsts, append=len(blocks)))[: len(firsts)]

    def add_up(chunk: int, blocks: np.ndarray) -> tuple[int, np.ndarray]:
        """The first sequence in the chunk, and the part that each from there on has in it."""
        start = chunk * len(blocks)
        first = bisect_right(firsts, start) - 1
        edges = firsts[first : bisect_left(firsts, start + len(blocks))] - start
        edges[:1] = 0
        return first, np.add.reduceat(blocks.astype(np.float64), edges)

    parts = table.run(block_scores, packed, add_up)
    if len(parts) == 1:
        return parts[0][1]
    totals = np.zeros((len(firsts), parts[0][1].shape[1]))
    for first, part in parts:
        totals[first : first + len(part)] += part
    return totals


def _accurate_segment_sums(terms: Array, runs: np.ndarray, branches: int = 64) -> Array:
    """The sums of consecutive runs. Added as a tree, since one long float32 sum drifts."""
    while runs.max(initial=1) > 1:
        groups = -(-runs // branches)
        places = np.arange(len(terms)) - (runs.cumsum() - runs).repeat(runs)
        owners = (groups.cumsum() - groups).repeat(runs) + places // branches
        terms, runs = jax.ops.segment_sum(terms, owners, int(groups.sum())), groups
    return terms
