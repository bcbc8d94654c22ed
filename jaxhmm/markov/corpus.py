"""Tell one sequence of tokens from several, and split text into tokens."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jaxhmm.core import checks
from jaxhmm.data import sequences
from jaxhmm.data.sequences import as_text, is_text
from jaxhmm.data.values import is_missing
from jaxhmm.markov import text

Tokens = Literal["characters", "words"]


class Corpus(NamedTuple):
    """Sequences end to end."""

    tokens: str | np.ndarray | list
    lengths: np.ndarray
    """In the batch's shape, which is `()` for one sequence."""
    steps: int | None
    """The length of an array's time axis, or None for a list of sequences."""

    def reject(self, wrong: np.ndarray, advice: str) -> None:
        """Raise if any token is `wrong`, naming the first."""
        if wrong.any():
            place, ends = int(wrong.argmax()), self.lengths.ravel().cumsum()
            row = np.searchsorted(ends, place, "right")
            step = place - ends[row] + self.lengths.flat[row]
            index = "".join(f"[{i}]" for i in (*np.unravel_index(row, self.lengths.shape), step))
            token = self.tokens[place]
            shown = token.item() if isinstance(token, np.generic) else token
            raise ValueError(f"data{index} is {shown!r}: {advice}")


class _Verbatim:
    """A `sequences.Reader` that leaves tokens as they are."""

    event_shape: ClassVar[tuple[int, ...]] = ()
    reads_text = False
    column_names = None
    num_inputs = 0

    def encode(self, data: Any) -> Any:
        return data


def read_array(data: Any, lengths: Any) -> sequences.Sequences:
    """An array `[..., T]` with its checked lengths. It may be traced."""
    array = sequences.read(data, lengths, _Verbatim())
    if isinstance(array, list):
        raise ValueError(sequences.LIST_WITH_LENGTHS)
    return array


@dataclass(frozen=True)
class Reading:
    """How strings become tokens."""

    tokens: Tokens | None
    """What a string is split into; with None it is one token."""
    normalise: bool = False

    def read(self, data: Any, lengths: Any = None, *, as_texts: bool = False) -> Corpus:
        """With `as_texts`, a list of strings is several sequences even if each is one token."""
        data, as_texts = sequences.gathered(data), as_texts and self.tokens is not None
        if lengths is None and (is_text(data) or is_missing(data)):
            corpus = self._several([data])
            return corpus._replace(lengths=corpus.lengths[0], steps=len(corpus.tokens))
        if not isinstance(data, Iterable):
            raise TypeError(f"data is {data!r}; give a list, a string or an array.")
        # pandas holds a column with no text at all as floats.
        numeric = _is_array_of(data, "biu" if as_texts else "biuf")
        if lengths is not None or numeric or getattr(data, "ndim", 1) != 1:
            return self._padded(data, lengths)
        items = as_list(data)
        if as_texts or self._holds_sequences(items):
            return self._several(items)
        if self.tokens == "words":  # each is one word, but may still have its line end
            items = [item.strip() if is_text(item) else item for item in items]
        return Corpus(self._folded(_decoded(items)), np.array(len(items)), len(items))

    def split(self, string: str) -> str | list[str]:
        string = text.fold(string) if self.normalise else string
        if self.tokens == "characters" or not string:
            return string
        return string.split() if self.tokens == "words" else [string]

    def _holds_sequences(self, items: list) -> bool:
        one_of_each_kind = dict(zip(map(type, items), items, strict=True)).values()
        if any(isinstance(item, Iterable) and not is_text(item) for item in one_of_each_kind):
            return True
        if self.tokens is None or not any(map(is_text, one_of_each_kind)):
            return False
        strings = filter(is_text, items)
        return any(len(s.split() if self.tokens == "words" else s) != 1 for s in strings)

    def _padded(self, data: Any, lengths: Any) -> Corpus:
        array = read_array(data, lengths)
        values = np.asarray(array.values)
        tokens = values[checks.within(array.lengths, values.shape[-1])]
        if tokens.dtype.kind not in "biuf":
            tokens = self._folded(_decoded(tokens.tolist()))
        return Corpus(tokens, array.lengths, values.shape[-1])

    def _several(self, items: list) -> Corpus:
        if not set(map(type, items)) <= {str}:
            items = [self._row(index, item) for index, item in enumerate(items)]
        if self.tokens == "characters" and self.normalise and set(map(type, items)) == {str}:
            return Corpus(*text.fold_all(items), None)
        rows: list = [self.split(x) if isinstance(x, str) else x for x in items]
        lengths = np.fromiter(map(len, rows), int, len(rows))
        rows = list(filter(len, rows))
        kinds = set(map(type, rows))
        if kinds == {str}:
            return Corpus("".join(rows), lengths, None)
        if kinds == {np.ndarray} and len({row.dtype for row in rows}) == 1:
            return Corpus(np.concatenate(rows), lengths, None)
        return Corpus(list(chain.from_iterable(rows)), lengths, None)

    def _row(self, index: int, item: Any) -> Any:
        """One of several sequences, as a string, a list of tokens or an array of numbers."""
        if is_text(item):
            return str(as_text(item))
        if is_missing(item):
            return ""
        if isinstance(item, Mapping | set | frozenset) or not isinstance(item, Iterable):
            raise TypeError(f"data[{index}] is {item!r}, but must be a text or a list of tokens.")
        if getattr(item, "ndim", 1) != 1:
            raise ValueError(f"data[{index}] is a table, but must be one sequence.")
        if _is_array_of(item, "biuf"):
            return np.asarray(item)
        tokens = _decoded(as_list(item))
        # Folding can merge or split characters, so a list of them is folded as one text.
        if self.tokens == "characters" and self.normalise and are_characters(tokens):
            return "".join(tokens)
        return self._folded(tokens)

    def _folded(self, tokens: list) -> list:
        return list(map(text.fold_letters, tokens)) if self.normalise else tokens


def as_list(values: Any) -> list:
    """Of plain Python values, where they come from NumPy or pandas."""
    return values.tolist() if hasattr(values, "tolist") else list(values)


def are_characters(tokens: Iterable) -> bool:
    return all(isinstance(token, str) and len(token) == 1 for token in tokens)


def _decoded(tokens: list) -> list:
    any_bytes = any(issubclass(kind, bytes | bytearray) for kind in set(map(type, tokens)))
    return list(map(as_text, tokens)) if any_bytes else tokens


def _is_array_of(data: Any, kinds: str) -> bool:
    """pandas' own dtypes and masked arrays do not count, since they can hold missing values."""
    dtype = getattr(data, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in kinds and not np.ma.is_masked(data)
