"""A chain's symbols, and the codes of tokens."""

import reprlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.problem import is_traced
from jaxhmm.data.alphabet import Alphabet, drawable
from jaxhmm.data.values import is_missing
from jaxhmm.markov.corpus import Corpus, Reading
from jaxhmm.markov.packing import Packed
from jaxhmm.markov.text import code_points


def in_order(labels: Iterable[Hashable]) -> tuple:
    """The distinct labels as plain Python values: sorted if they can be, or else as they came."""
    plain = (x.item() if isinstance(x, np.generic) else x for x in dict.fromkeys(labels))
    present = [label for label in plain if not is_missing(label)]
    try:
        return tuple(sorted(present))
    except TypeError:
        return tuple(present)


def symbols_of(corpus: Corpus) -> Iterable[Hashable]:
    if isinstance(corpus.tokens, str):
        return map(chr, np.flatnonzero(np.bincount(code_points(corpus.tokens))).tolist())
    if isinstance(corpus.tokens, np.ndarray):
        return np.unique(corpus.tokens).tolist()
    return corpus.tokens


@dataclass(frozen=True)
class Vocabulary:
    """Codes 0 to Q-1 are the symbols, Q is any other token, and Q+1 separates sequences."""

    symbols: tuple[Hashable, ...] = field(hash=False)
    reading: Reading
    closed: bool = False
    """Whether other tokens are errors. A closed vocabulary reads tokens as `Categorical` does."""

    @property
    def unseen(self) -> int:
        return len(self.symbols)

    @property
    def separator(self) -> int:
        return len(self.symbols) + 1

    @cached_property
    def of_numbers(self) -> bool:
        return all(isinstance(symbol, Real) for symbol in self.symbols)

    @cached_property
    def any_numbers(self) -> bool:
        return any(isinstance(symbol, Real) for symbol in self.symbols)

    def packed(self, corpus: Corpus) -> Packed:
        return Packed.of(self.encode(corpus), corpus.lengths.ravel(), self.separator)

    def encode(self, corpus: Corpus) -> np.ndarray:
        """Numbers are indices, unless there are numbers among the symbols."""
        tokens = corpus.tokens
        if self.closed or (isinstance(tokens, np.ndarray) and not self._mixed):
            codes, missing, wrong = self._by_alphabet(np, tokens)
        elif isinstance(tokens, str):
            return self._character_codes.take(code_points(tokens), mode="clip")
        else:
            codes, missing, wrong = self._by_dictionary(tokens)
        corpus.reject(missing, "a chain cannot pass over a missing token. Split the data there.")
        corpus.reject(wrong, f"this chain's tokens are {self._described}.")
        return codes

    def encode_traced(self, values: Any) -> tuple[Array, Array]:
        """The codes of an array of numbers, and where `encode` would have raised."""
        if self._mixed:
            raise TypeError("These symbols mix numbers with other tokens, so cannot be traced.")
        codes, missing, wrong = self._by_alphabet(jnp, jnp.asarray(values))
        return codes, missing | wrong

    def decode(self, codes: Array) -> Any:
        """A string of characters, a list of other tokens, or an array of numbers."""
        if is_traced(codes):
            return drawable(self._alphabet.numbers)[codes]
        if self.of_numbers:
            return self._alphabet.numbers[np.asarray(codes)]
        tokens = [self.symbols[code] for code in codes.tolist()]
        return "".join(map(str, tokens)) if self.reading.tokens == "characters" else tokens

    def _by_alphabet(self, xp: Any, tokens: Any) -> tuple[Any, Any, Any]:
        """The codes, and which tokens are missing and which are wrong."""
        codes = self._alphabet.encode(tokens).astype(np.int32)
        wrong = (codes == self._alphabet.unknown_code) & (self.closed or not self.any_numbers)
        return xp.minimum(codes, self.unseen), codes == self._alphabet.missing_code, wrong

    def _by_dictionary(self, tokens: Any) -> tuple[Any, Any, Any]:
        codes = np.fromiter(map(self._codes.get, tokens, repeat(self.unseen)), np.int32)
        missing, wrong = np.zeros((2, len(codes)), bool)
        others = np.flatnonzero(codes == self.unseen).tolist()
        missing[others] = [is_missing(tokens[place]) for place in others]
        wrong[others] = [self._is_of_another_kind(tokens[place]) for place in others]
        return codes, missing, wrong

    def _is_of_another_kind(self, token: Any) -> bool:
        """Such a token is a mistake in the data's form, rather than one that is merely new."""
        if isinstance(token, str):
            return self.of_numbers or (self.reading.tokens == "characters" and len(token) != 1)
        return not self.any_numbers and isinstance(token, Real)

    @cached_property
    def _described(self) -> str:
        kind = "numbers" if self.of_numbers else self.reading.tokens or "labels"
        return f"{'' if self.closed else kind + ' such as '}{reprlib.repr(self.symbols)}"

    @property
    def _mixed(self) -> bool:
        return self.any_numbers and not (self.of_numbers or self.closed)

    @cached_property
    def _alphabet(self) -> Alphabet:
        return Alphabet(self.symbols if self.closed or self.of_numbers else (*range(self.unseen),))

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        codes: dict = {} if self.any_numbers else {code: code for code in range(self.unseen)}
        return codes | {symbol: code for code, symbol in enumerate(self.symbols)}

    @cached_property
    def _character_codes(self) -> np.ndarray:
        """By code point. The last entry stands for every higher one."""
        codes = {ord(s): c for s, c in self._codes.items() if isinstance(s, str) and len(s) == 1}
        table = np.full(max(codes, default=0) + 2, self.unseen, np.int32)
        table[list(codes)] = list(codes.values())
        return table
