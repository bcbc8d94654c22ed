"""One spelling for text that reads the same."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any
from unicodedata import category, combining, normalize

import numpy as np

PIECE = 256  # characters
_BYTE_ORDER_MARK, _DOT_ABOVE = "\ufeff", "\N{COMBINING DOT ABOVE}"
_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"


def fold_letters(token: Any) -> Any:
    """A string in NFC and in one letter case; any other token as it is."""
    if not isinstance(token, str):
        return token
    # Turkish pairs I with a dotless i, and i with a dotted I, so the four must fold together.
    folded = normalize("NFC", token).casefold().replace(_DOTLESS_I, "i")
    if _DOT_ABOVE in folded:
        folded = folded.replace("i" + _DOT_ABOVE, "i")
    return normalize("NFC", folded)


def fold(text: str) -> str:
    """With its letters folded, and single spaces between its words only."""
    return fold_letters(_single_spaced(text))


def fold_keeping_case(text: str) -> str:
    """As `fold`, but a letter that would fold to one other letter stays as it is."""
    cased = normalize("NFC", _single_spaced(text)).replace("i" + _DOT_ABOVE, "i")
    folds = {ord(letter): fold_letters(letter) for letter in set(cased)}
    return cased.translate({point: to for point, to in folds.items() if len(to) != 1})


def _single_spaced(text: str) -> str:
    if not text.isprintable() or "  " in text:  # rarely, and splitting is slow
        text = " ".join(text.replace(_BYTE_ORDER_MARK, "").split())
    return text.strip()


def fold_all(texts: list[str]) -> tuple[str, np.ndarray]:
    """What `fold` makes of each text, end to end, and the lengths; several times as fast.

    Most characters fold to one character whatever is beside them, so a table folds those. Only a
    piece of text with any other, or with two spaces in a row, goes through `fold`.
    """
    if sum(map(len, texts[:PIECE])) + len(texts) < PIECE:  # too little to be worth NumPy's calls
        texts = list(map(fold, texts))
        return "".join(texts), np.fromiter(map(len, texts), int, len(texts))
    texts = list(map(str.strip, texts))
    lengths = np.fromiter(map(len, texts), int, len(texts))
    given = "".join(texts)
    folded = _simple_folds().take(code_points(given), mode="clip")
    is_awkward = folded == 0
    is_space = folded == ord(" ")
    is_awkward[1:] |= is_space[1:] & is_space[:-1]
    joined, ends = folded.tobytes().decode("utf-16-le"), lengths.cumsum()
    # Folding never reaches between two simple characters that are not spaces.
    cuts = np.arange(PIECE, len(given), PIECE)
    cuts = cuts[np.minimum(folded[cuts - 1], folded[cuts]) > ord(" ")]
    edges = np.sort(np.concatenate([[0], ends, cuts]))
    pieces = np.unique(edges.searchsorted(np.flatnonzero(is_awkward), "right"))
    starts, stops = edges[pieces - 1], edges[pieces]
    parts: list[str] = []
    done = 0
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        parts += joined[done:start], fold(given[start:stop])
        done = stop
    growth = np.fromiter(map(len, parts[1::2]), int, len(pieces)) - (stops - starts)
    np.add.at(lengths, ends.searchsorted(starts, "right"), growth)
    return "".join([*parts, joined[done:]]), lengths


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


@cache
def _simple_folds() -> np.ndarray:
    """By code point, or 0. The last entry is a noncharacter's, and stands for all higher ones."""

    def simple_fold(character: str) -> int:
        # Marks and Hangul's jamo are all that can compose with the character before.
        if (
            not character.isprintable()
            or category(character)[0] == "M"
            or ord(character) >> 8 == 0x11
        ):
            return 0
        folded = fold_letters(character)
        return ord(folded) if len(folded) == 1 and ord(folded) < 1 << 16 else 0

    return np.array([simple_fold(chr(point)) for point in range(1 << 16)], "<u2")


def owners(text: str, tokens: Iterable[str]) -> np.ndarray:
    """For each character of `text`, the index of the token that it became.

    Folding changes lengths, but keeps each base letter. Spaces and accents go with the one before.
    """
    by_token, by_character = (np.fromiter(map(_base_letters, x), int) for x in (tokens, text))
    return np.searchsorted(by_token.cumsum(), by_character.cumsum())


@lru_cache(maxsize=1 << 16)
def _base_letters(token: str) -> int:
    return sum(not (combining(c) or c.isspace()) for c in normalize("NFD", fold(token)))
