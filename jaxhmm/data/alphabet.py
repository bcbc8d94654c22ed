"""Symbols and their integer codes."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm.core import checks
from jaxhmm.data.sequences import as_text
from jaxhmm.data.values import as_array, converted, is_missing


def _fold(token: Any) -> Any:
    return token.casefold() if isinstance(token, str) else token


@dataclass(frozen=True)
class Alphabet:
    """Codes 0 to Q-1 are the symbols, Q is a missing value, and Q+1 is anything else."""

    symbols: tuple[Hashable, ...]
    missing: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        if shared := set(self.symbols) & set(self.missing):
            raise ValueError(f"{shared.pop()!r} is in both symbols and missing; keep it in one.")
        for label in self.symbols + self.missing:
            if isinstance(label, tuple):
                raise ValueError(f"The label {label!r} would read as a sequence; use a string.")
        for marker in self.missing if self.of_characters else ():
            if isinstance(marker, str) and len(marker) != 1:
                raise ValueError(
                    f"missing holds {marker!r}, which would read as a sequence, since the symbols "
                    "are characters. Replace it in the data with None, or with one character."
                )

    def __hash__(self) -> int:
        # Every call of a compiled function hashes this, and a vocabulary can be long.
        return hash((len(self.symbols), self.symbols[:8], self.missing))

    @property
    def missing_code(self) -> int:
        return len(self.symbols)

    @property
    def unknown_code(self) -> int:
        return len(self.symbols) + 1

    @cached_property
    def of_characters(self) -> bool:
        """Whether a string is a sequence of symbols rather than one of them."""
        return all(isinstance(symbol, str) and len(symbol) == 1 for symbol in self.symbols)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The number that stands for each symbol: itself if all are numbers, or else its index."""
        if all(isinstance(symbol, Real) for symbol in self.symbols):
            return np.array(self.symbols) * 1
        return np.arange(len(self.symbols))

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        codes = {number: code for code, number in enumerate(self.numbers.tolist())}
        codes |= {symbol: code for code, symbol in enumerate(self.symbols)}
        return codes | dict.fromkeys(self.missing, self.missing_code)

    @cached_property
    def _folded_codes(self) -> dict[Hashable, int]:
        folded = {_fold(token): code for token, code in self._codes.items()}
        unambiguous = all(folded[_fold(token)] == code for token, code in self._codes.items())
        return folded if unambiguous else {}

    @cached_property
    def _number_codes(self) -> tuple[np.ndarray, np.ndarray]:
        pairs = sorted((n, code) for n, code in self._codes.items() if isinstance(n, Real))
        return np.array([n for n, _ in pairs]), np.array([code for _, code in pairs], np.int32)

    def code(self, token: Any) -> int:
        if is_missing(token):
            return self.missing_code
        token = as_text(token)
        if not isinstance(token, Hashable):
            return self.unknown_code
        exact = self._codes.get(token)
        return self._folded_codes.get(_fold(token), self.unknown_code) if exact is None else exact

    def encode(self, data: Any) -> Any:
        """The codes of a string, or of an array of tokens or numbers."""
        if isinstance(data, jax.Array):
            return self._encode_numbers(jnp, data)
        dtype = np.dtype(np.uint8 if self.unknown_code < 256 else np.uint32)
        if isinstance(data, str):
            codes, codec = _CharacterCodes(self), "latin-1" if dtype == np.uint8 else "utf-32-le"

            def of_text(text: str) -> np.ndarray:
                return np.frombuffer(text.translate(codes).encode(codec, "surrogatepass"), dtype)

            return converted(of_text, data, dtype)
        array = as_array(data)
        if array.dtype.kind in "biuf":
            return converted(partial(self._encode_numbers, np), array, dtype)
        return np.fromiter(map(self.code, array.flat), dtype, array.size).reshape(array.shape)

    def _encode_numbers(self, xp: Any, x: Any) -> Any:
        numbers, codes = self._number_codes
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        if x.dtype.itemsize < 4:  # so that every number fits
            x = x.astype(xp.float32 if is_float else xp.int32)
        if np.array_equal(numbers, codes):
            known = (x >= 0) & (x < len(codes)) & (x == xp.floor(x) if is_float else True)
            found = xp.where(known, x, self.unknown_code).astype(xp.int32)
        else:
            fits = np.full(len(numbers), True) if is_float else numbers.astype(x.dtype) == numbers
            numbers, codes = xp.asarray(numbers[fits].astype(x.dtype)), xp.asarray(codes[fits])
            if not len(numbers):
                return xp.full(x.shape, self.unknown_code)
            place = xp.minimum(xp.searchsorted(numbers, x), len(numbers) - 1)
            found = xp.where(numbers[place] == x, codes[place], self.unknown_code)
        return xp.where(xp.isnan(x), self.missing_code, found) if is_float else found


def drawable(numbers: np.ndarray) -> jax.Array:
    """The numbers that stand for symbols, in JAX's precision, which must hold the integers."""
    narrowed = numbers.astype(jax.dtypes.canonicalize_dtype(numbers.dtype))
    lost = (narrowed != numbers) & (numbers.dtype.kind != "f")
    checks.reject("symbols", numbers, lost, f"to draw it, {checks.X64_ADVICE}.")
    return jnp.asarray(narrowed)


def markers(missing: Any, of_characters: bool) -> tuple[Hashable, ...]:
    """The labels that mark a missing observation, given as one or as several."""
    missing = as_text(missing)
    one_token = isinstance(missing, str) and not of_characters
    labels = missing if isinstance(missing, Iterable) and not one_token else (missing,)
    return tuple(as_text(label) for label in labels if not is_missing(label))


def find_symbols(tokens: str | np.ndarray, missing: Any, fold_case: bool | None) -> list[Hashable]:
    """The distinct symbols among some tokens, in order."""
    if isinstance(tokens, np.ndarray) and tokens.ndim != 1:
        raise ValueError(
            f"Each step holds {tokens.shape[1:]} values, but a symbol is one. Pass one column; "
            "for a batch, pass `lengths` too; for several columns, use emissions.Independent."
        )
    numeric = isinstance(tokens, np.ndarray) and tokens.dtype != object
    found = np.unique(tokens).tolist() if numeric else dict.fromkeys(tokens)
    found = [_plain(token) for token in found if not is_missing(token)]
    of_characters = Alphabet(tuple(found)).of_characters
    ignored = set(markers(missing, of_characters))
    if fold_case or (fold_case is None and of_characters):  # words keep their case by default
        spellings = set(map(_fold, ignored))
        ignored = {token for token in found if _fold(token) in spellings}
    found = sorted(
        {token for token in found if token not in ignored},
        key=lambda token: (0, token) if isinstance(token, Real) else (1, str(token)),
    )
    folded = {_fold(token): token for token in reversed(found)}
    merged = [token for token in found if folded[_fold(token)] == token]
    if fold_case is None and of_characters and len(merged) < len(found):
        twin = next(token for token in found if token not in merged)
        raise ValueError(
            f"The data holds both {folded[_fold(twin)]!r} and {twin!r}. Say whether they are one "
            "symbol, with emission=Categorical.family(fold_case=True) or False."
        )
    return merged if fold_case else found


def _plain(token: Any) -> Any:
    token = as_text(token.item() if isinstance(token, np.generic) else token)
    return int(token) if isinstance(token, float) and token.is_integer() else token


class _CharacterCodes(dict):
    """A table for `str.translate` that looks each character up once."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet

    def __missing__(self, point: int) -> int:
        return self.setdefault(point, self.alphabet.code(chr(point)))
