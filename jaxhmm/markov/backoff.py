"""Smoothed chains as tables with a row for each n-gram that was seen, and a column for each chain.

A token's probability is that of the longest n-gram ending in it that has a row, times the `rest`
of each longer context. Call B(h) the sum of log rest over h and its shorter contexts. Then

    log P(w | h) = [log P(w | g) - B(g)] + B(h)     where (g, w) is that n-gram,

so whatever the order, a token costs two rows for all the chains together. A complete n-gram has
g = h, and stores its log-probability as it is: under plain counts its B is -inf.
"""

from collections.abc import Sequence
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.schedules import host
from jaxhmm.core.structures.base import pick
from jaxhmm.markov.counts import Counts
from jaxhmm.markov.ngrams import Index
from jaxhmm.markov.smoothing import Smoothing, estimate
from jaxhmm.module import Module


@final
class Backoff(Module):
    """A `ChainTable` of fitted chains."""

    index: Index
    log_grams: Array | np.ndarray
    """`[rows, C]`: the bracket above."""
    log_rests: Array | np.ndarray
    """`[rows, C]`: B. No n-gram follows the unseen token, so its row is 0 and stands for none."""

    @property
    def order(self) -> int:
        return len(self.index.lookups)

    @property
    def separator(self) -> int:
        return self.index.separator

    def find(self, codes: Array) -> tuple[Array, Array]:
        # One more position is matched at the front: it is the first token's context.
        codes, size = jnp.pad(codes, (1, 0)), len(codes) - self.order + 1
        rows = longest = context = codes[self.order :]
        complete = (rows == self.separator) | (self.order == 0)
        for back in range(1, self.order + 1):
            tokens = codes[self.order - back :][:size]
            rows = self.index.extend(back, rows, tokens)
            context, longest = longest, jnp.where(rows < 0, longest, rows)
            complete |= (rows >= 0) & ((tokens == self.separator) | (back == self.order))
        return longest[1:], jnp.where(complete[1:], self.separator - 1, context[:-1])

    def read(self, rows: tuple[Array, Array]) -> Array:
        return pick(self.log_grams, rows[0]) + pick(self.log_rests, rows[1])


def build(chains: Sequence[Counts], smoothing: Smoothing, base: np.ndarray) -> Backoff:
    """`base` is the distribution over the symbols and the unseen token that all back off to."""
    index, dtype = Index.of(chains, separator=len(base)), checks.default_float()
    order = len(index.lookups)
    estimates = [estimate(index.levels(counts), smoothing, base) for counts in chains]
    # Aligned, so that JAX adopts them without a copy.
    log_grams, log_rests = (
        host.aligned_empty((index.span(back).stop, len(chains)), dtype)
        for back in (order, max(order - 1, 0))
    )
    log_grams[index.span(0)] = log_rests[index.span(0)] = 0
    with np.errstate(divide="ignore"):
        for column, (level, probs, rests) in enumerate(map(next, estimates)):
            log_grams[: len(base), column] = np.log(base * rests[0])
            log_grams[level.rows, column] = np.log(probs)
        for back in range(1, order + 1):
            _fill(log_grams, log_rests, index, back, list(map(next, estimates)))
    del estimates  # to make room for the copy of the index
    with jax.ensure_compile_time_eval():
        return jax.device_put(Backoff(index, log_grams, log_rests))


def _fill(
    log_grams: np.ndarray, log_rests: np.ndarray, index: Index, back: int, seen: list
) -> None:
    """Write the n-grams that reach `back` tokens back, and their contexts, from `estimate`s."""
    # A chain that has not seen an n-gram treats it as it would without its oldest token.
    for table, reach in (log_rests, back - 1), (log_grams, back):
        if reach:
            span, shorter = index.span(reach), index.lookups[reach - 1].pairs[:, 0]
            table[: span.start].take(shorter, 0, out=table[span], mode="clip")
    span, none = index.span(back), index.separator - 1
    whole_contexts = np.full(span.stop - span.start, none, np.int32)
    for column, (level, _, rests) in enumerate(seen):
        log_rests[level.contexts, column] += np.log(rests)
        whole_contexts[level.rows - span.start] = np.where(level.complete, level.contexts, none)
    log_grams[span] += log_rests.take(whole_contexts, 0)
    for column, (level, probs, _) in enumerate(seen):
        added_later = log_rests[np.where(level.complete, none, level.contexts), column]
        log_grams[level.rows, column] = np.log(probs) - added_later
