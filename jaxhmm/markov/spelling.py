"""Spell a classifier's texts for models that each read them for themselves."""

from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from jaxhmm.data.sequences import as_text
from jaxhmm.markov.corpus import are_characters
from jaxhmm.markov.text import fold_keeping_case


def listed(data: Any) -> Any:
    """A list if it is a flat collection, with strings for bytes; so it can be read again."""
    of_strings = getattr(getattr(data, "dtype", None), "kind", None) in ("O", "U", "S", "T")
    if isinstance(data, list | tuple | Iterator) or (of_strings and data.ndim == 1):
        return list(map(as_text, data))
    return as_text(data)


def composed(data: Any) -> Any:
    """With its strings in NFC."""
    data = listed(data)
    return list(map(_composed, data)) if isinstance(data, list) else _composed(data)


def as_fitted_chains_count(data: Any) -> Any:
    """With one character for each that a fitted chain scores, so that scores can be compared."""
    data = listed(data)
    if isinstance(data, str):
        return fold_keeping_case(data)
    if not isinstance(data, list) or are_characters(data):  # ready-made tokens
        return composed(data)
    return [_one_of_several(listed(item)) for item in data]


def _composed(token: Any) -> Any:
    return normalize("NFC", token) if isinstance(token, str) else token


def _one_of_several(item: Any) -> Any:
    if not (isinstance(item, str) or (isinstance(item, list) and are_characters(item))):
        return item
    text = fold_keeping_case("".join(item))
    return [text] if len(text) == 1 else text  # on its own, it would read as a token
