"""Score data in any of the forms that users hold it in, under a row of tables.

Concrete data goes through the kernels in chunks of two fixed sizes, so that new lengths do not
compile anew, and host threads share the chunks out. Its scores are NumPy arrays.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.schedules import host
from jaxhmm.core.summation import accurate_sum
from jaxhmm.markov.corpus import Corpus, read_array
from jaxhmm.markov.packing import BLOCK, Packed
from jaxhmm.markov.tables import ChainTable, block_scores, code_scores, padded_scores
from jaxhmm.markov.vocabulary import Vocabulary

CHUNKS = (1 << 9, 1 << 14)
MOST_SMALL_CHUNKS = 8  # before one large chunk is quicker


class Scorer(NamedTuple):
    """The last axis of every result has an entry for each chain of each table in turn."""

    vocabulary: Vocabulary
    tables: Sequence[ChainTable]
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
        scores = self._each_table(lambda table: padded_scores(table, codes))
        wrong = (wrong & active) | (array.lengths < 0)[..., None]
        return jnp.where(wrong[..., None], jnp.nan, scores)

    def _each_table(self, score: Callable[[ChainTable], Any]) -> Any:
        parts = [score(table) for table in self.tables]
        if len(parts) == 1:
            return parts[0]
        return (jnp if is_traced(parts) else np).concatenate(parts, -1)


def _is_traced(data: Any, lengths: Any) -> bool:
    # Walking a long list of texts would take as long as scoring them.
    if isinstance(data, list | tuple) and data and is_traced(data[0]):
        raise TypeError("Under a JAX transformation, give one padded array and its `lengths`.")
    return isinstance(data, jax.core.Tracer) or is_traced(lengths)


def _code_scores(packed: Packed, table: ChainTable) -> Any:
    """`[at least len(packed.codes), C]`."""
    if is_traced(table):
        return _at_once(code_scores, table, packed.padded(table.order, BLOCK))
    return np.concatenate(_in_chunks(code_scores, table, packed, lambda _, scores: scores))


def _totals(packed: Packed, table: ChainTable) -> Any:
    """`[N, C]`, added up in float64 unless they are traced."""
    firsts = (packed.starts - 1) // BLOCK
    if is_traced(table):
        blocks = _at_once(block_scores, table, packed.padded(table.order, BLOCK))
        return _accurate_segment_sums(blocks, np.diff(firsts, append=len(blocks)))[: len(firsts)]

    def add_up(chunk: int, blocks: np.ndarray) -> tuple[int, np.ndarray]:
        """The first sequence in the chunk, and the part that each from there on has in it."""
        start = chunk * len(blocks)
        first, end = np.searchsorted(firsts, [start + 1, start + len(blocks)]) - [1, 0]
        edges = np.maximum(firsts[first:end] - start, 0)
        return first, np.add.reduceat(blocks.astype(np.float64), edges)

    parts = _in_chunks(block_scores, table, packed, add_up)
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


@partial(jax.jit, static_argnums=0)
def _at_once(kernel: Callable, table: ChainTable, codes: Array) -> Array:
    return kernel(table, codes)


def _in_chunks(kernel: Callable, table: ChainTable, packed: Packed, digest: Callable) -> list:
    """`digest(number, result)` for each chunk, called while the result is in its core's cache."""
    small, large = CHUNKS
    size, order = small if len(packed.codes) <= small * MOST_SMALL_CHUNKS else large, table.order
    codes = packed.padded(order, size)
    results: list = [None] * ((len(codes) - order) // size)
    leaves, layout = jax.tree.flatten(table)
    types = tuple((x.shape, x.dtype, getattr(x, "sharding", None)) for x in leaves)
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    program = _compile(kernel, layout, types, order + size, x64)

    def work(share: range) -> None:
        with jax.enable_x64(x64), jax.disable_jit(False):
            queued = [program(table, codes[i * size : order + (i + 1) * size]) for i in share]
        for chunk, result in zip(share, queued, strict=True):
            results[chunk] = digest(chunk, np.asarray(result))

    chunks = range(len(results))
    step = min(host.QUEUED_TILES, -(-len(chunks) // host.WORKERS))
    step = len(chunks) if size == small else step  # not worth waking a thread
    host.share_out(work, [chunks[i : i + step] for i in chunks[::step]])
    return results


@lru_cache(maxsize=256)
def _compile(kernel: Callable, layout: Any, types: tuple, size: int, x64: bool) -> Any:
    table = layout.unflatten(jax.ShapeDtypeStruct(*kind[:2], sharding=kind[2]) for kind in types)
    with jax.disable_jit(False):
        lowered = jax.jit(kernel).lower(table, jax.ShapeDtypeStruct((size,), np.int32))
    return host.compile_for_one_core(lowered)
