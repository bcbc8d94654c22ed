"""The visible Markov chain."""

import operator
from collections.abc import Hashable, Iterable
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.data import parameters
from jaxhmm.data.alphabet import Alphabet
from jaxhmm.markov import smoothing as smoothings
from jaxhmm.markov import tables
from jaxhmm.markov.backoff import Backoff
from jaxhmm.markov.chunks import Chunked
from jaxhmm.markov.corpus import Reading, Tokens
from jaxhmm.markov.explicit import Explicit
from jaxhmm.markov.scoring import Scorer
from jaxhmm.markov.smoothing import KneserNey
from jaxhmm.markov.tally import Tally, reading_for
from jaxhmm.markov.vocabulary import Vocabulary
from jaxhmm.module import Module, static

LARGEST_WRITTEN_OUT = 1 << 22  # entries in the transition table of a fitted chain


@final
class MarkovChain(Module):
    """A chain of order m: each token depends on the m before it. Give its tables, or `fit` it.

        log P(t) = log initial[t_1..t_m] + Σ_q>m log transition[t_q-m..t_q]

    Args:
        initial: `[Q] * m` probabilities of the first m tokens, which sum to 1; None for order 0.
        transition: `[Q] * (m + 1)` probabilities of the last token, given the others, oldest first.
        symbols: Q labels, such as `"ACGT"` or a list of words; by default 0 to Q-1.

    Methods take `data` as a string, an array `[..., T]` with optional `lengths`, or a list of
    texts or sequences of any lengths.

    >>> chain = MarkovChain([0.5, 0.5], [[0, 1], [1 / 3, 2 / 3]], symbols="01")
    >>> round(float(np.exp(-chain.log_likelihood("0110"))))
    9
    """

    table: Explicit | Backoff
    vocabulary: Vocabulary = static()
    tally: Tally | None = static()

    def __init__(
        self,
        initial: ArrayLike | None,
        transition: ArrayLike,
        *,
        symbols: Iterable[Hashable] | None = None,
    ) -> None:
        table = Explicit.of(initial, transition)
        size = table.transition_logits.shape[-1]
        labels = range(size) if symbols is None else symbols
        alphabet = Alphabet(parameters.distinct("symbols", labels, size, "columns in transition"))
        reading = Reading("characters" if alphabet.of_characters else None)
        vocabulary = Vocabulary(alphabet.symbols, reading, closed=True)
        self._assign(table=table, vocabulary=vocabulary, tally=None)

    @classmethod
    def fit(
        cls,
        data: Any,
        lengths: Any = None,
        *,
        order: int = 1,
        smoothing: KneserNey | float = smoothings.DEFAULT,
        tokens: Tokens = "characters",
        symbols: Iterable[Hashable] = (),
    ) -> "MarkovChain":
        """Count the n-grams of some sequences. Storage follows what they hold, not Q to the m.

        Args:
            order: how many earlier tokens each depends on.
            smoothing: `KneserNey()`, a number to add to every count, or 0 for relative counts.
            tokens: whether a string is split into "characters" or, at white space, into "words".
            symbols: tokens that belong to the alphabet even if the data lacks them.
        """
        reading, estimator = reading_for(tokens, normalise=False), smoothings.read(smoothing)
        tally = Tally.of(reading.read(data, lengths), reading, order, estimator, symbols=symbols)
        return cls.from_tally(tally)

    @classmethod
    def from_tally(cls, tally: Tally) -> "MarkovChain":
        chain, (table,) = object.__new__(cls), tally.tables()
        chain._assign(table=table, vocabulary=tally.vocabulary, tally=tally)
        return chain

    def update(self, data: Any, lengths: Any = None) -> "MarkovChain":
        """The chain that `fit` would give for the sequences so far together with these."""
        tally, corpus = self._fitted("update"), self.vocabulary.reading.read(data, lengths)
        return self.from_tally(tally.plus(corpus)) if len(corpus.tokens) else self

    @property
    def order(self) -> int:
        return self._table().order

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        return self.vocabulary.symbols

    @property
    def counts(self) -> dict[tuple, int]:
        """How often each n-gram occurred. Those shorter than `order + 1` began a sequence."""
        (counts,), symbols = self._fitted("counts").counts, self.symbols
        return {
            tuple(symbols[code] for code in gram if code < len(symbols)): times
            for gram, times in zip(
                counts.grams[::-1].T.tolist(), counts.times.tolist(), strict=True
            )
        }

    @property
    def initial(self) -> Array:
        """`[Q] * order`. A smoothed chain's tables leave out the unseen token's share."""
        return jnp.exp(self._written_out(self.order).sum(-1))

    @property
    def transition(self) -> Array:
        """`[Q] * (order + 1)`."""
        return jnp.exp(self._written_out(self.order + 1)[..., -1])

    def log_likelihood(self, data: Any, lengths: Any = None) -> Any:
        """log P(sequence), for each sequence."""
        return self._scorer().sequences(data, lengths)[..., 0][()]

    def token_log_probs(self, data: Any, lengths: Any = None) -> Any:
        """log P(token | those before it): `[..., T]` with 0 in padding, or a list for a list."""
        scores = self._scorer().tokens(data, lengths)
        return [part[:, 0] for part in scores] if isinstance(scores, list) else scores[..., 0]

    def perplexity(self, data: Any, lengths: Any = None) -> Any:
        """exp(-log P / tokens), over all the sequences together."""
        total, count = self._scorer().total(data, lengths)
        if not is_traced(count) and not count:
            raise ValueError("data holds no tokens, so it has no perplexity.")
        return parameters.namespace(total).exp(-total / count)

    def next_probs(self, start: Any = ()) -> Array:
        """The distribution of the token that follows `start`, the sequence so far.

        It has an entry for each of `symbols`; a fitted chain adds one for all unseen tokens.
        """
        outcomes = len(self.symbols) + (not self.vocabulary.closed)
        return jnp.exp(tables.next_scores(self._table(), self._context(start), outcomes))

    def sample(self, key: Array, length: int, *, start: Any = ()) -> Any:
        """Draw the `length` tokens that follow `start`, from `symbols` only.

        They come as a string of characters, an array of numbers, or a list of other tokens. Under
        a transformation, symbols that are not numbers come as their indices.
        """
        if operator.index(length) < 0:
            raise ValueError(f"length is {length}, but cannot be negative.")
        codes = tables.draw(self._table(), self._context(start), key, operator.index(length))
        return self.vocabulary.decode(codes)

    def _arguments(self) -> dict[str, Any]:
        if self.tally is None:
            return super()._arguments()
        return {"order": self.order, "symbols": self.symbols, "smoothing": self.tally.smoothings[0]}

    def _table(self) -> tables.ChainTable:
        table = checks.within_precision(self.table)
        return table.listing() if isinstance(table, Explicit) else table

    def _scorer(self) -> Scorer:
        return Scorer(self.vocabulary, [Chunked(self._table())])

    def _fitted(self, wanted: str) -> Tally:
        if self.tally is None:
            raise TypeError(f"{wanted} needs a fitted chain; this one was given as tables.")
        return self.tally

    def _context(self, start: Any) -> np.ndarray:
        """The last `order` codes of one sequence."""
        corpus = self.vocabulary.reading.read(start)
        if corpus.lengths.ndim:
            raise ValueError("start holds several sequences, but must be one.")
        before = np.full(self.order, self.vocabulary.separator)
        return np.r_[before, self.vocabulary.encode(corpus)][len(corpus.tokens) :].astype(np.int32)

    def _written_out(self, length: int) -> Array:
        """`[Q] * length + [length]`: the tokens' log-probabilities in every sequence that long."""
        shape = (len(self.symbols),) * length
        if self.tally and len(self.symbols) ** length > LARGEST_WRITTEN_OUT:
            raise ValueError(f"A table of shape {shape} is too large to write out; use next_probs.")
        every_sequence = jnp.moveaxis(jnp.indices(shape, jnp.int32), 0, -1)
        return tables.padded_scores(self._table(), every_sequence)[..., 0]
