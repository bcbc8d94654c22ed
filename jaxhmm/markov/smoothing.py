"""Estimators. Each n-gram gives up part of its count c to the next shorter context:

    P(w | h) = own(h, w) + rest(h) P(w | h without its oldest token)
    own = (c - given up) / total,  rest = (all that h's n-grams give up + added) / total

where the total is the sum of h's counts, plus what the estimator adds to each context.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, final

import numpy as np

from jaxhmm.markov.ngrams import Level


@final
@dataclass(frozen=True)
class KneserNey:
    """Interpolated Kneser-Ney smoothing, with discounts that grow with the count.

    A count c gives up `discount * c**growth` to the next shorter context. With `growth=0` this is
    the textbook estimator.
    """

    discount: float = 0.85
    growth: float = 0.35

    def __post_init__(self) -> None:
        if not (0 < self.discount <= 1 and 0 <= self.growth <= 1):
            raise ValueError(f"{self} needs 0 < discount <= 1 and 0 <= growth <= 1.")

    def base(self, classes_with: np.ndarray) -> np.ndarray:
        """The distribution beneath order 0, from how many classes have seen each token.

        It is uniform for one chain. Among many, it keeps a stray Latin letter in a Greek text from
        costing as much as a rare Chinese character would.
        """
        weights = np.maximum(classes_with, 1) ** 2
        return weights / weights.sum()

    def given_up(self, counts: np.ndarray, complete: np.ndarray) -> np.ndarray:
        return np.minimum(self.discount * counts**self.growth, counts)

    def added(self, outcomes: int) -> float:
        return 0


@final
@dataclass(frozen=True)
class Additive:
    """Relative counts, after adding `pseudocount` for each symbol and for the unseen token."""

    pseudocount: float

    def base(self, classes_with: np.ndarray) -> np.ndarray:
        weights = np.ones(len(classes_with))
        weights[-1] = self.pseudocount > 0  # plain counts never expect the unseen token
        return weights / weights.sum()

    def given_up(self, counts: np.ndarray, complete: np.ndarray) -> np.ndarray:
        """Shorter contexts have no say: they pass the base on as it is."""
        return np.where(complete, 0, counts)

    def added(self, outcomes: int) -> float:
        return self.pseudocount * outcomes


Smoothing = KneserNey | Additive
DEFAULT = KneserNey()


def read(smoothing: Any) -> Smoothing:
    if isinstance(smoothing, KneserNey):
        return smoothing
    is_number = isinstance(smoothing, Real) and not isinstance(smoothing, bool)
    if is_number and 0 <= smoothing < math.inf:
        return Additive(float(smoothing))
    raise ValueError(
        f"smoothing is {smoothing!r}, but must be KneserNey(), a positive number to add to every "
        "count, or 0 for plain relative counts."
    )


def estimate(
    levels: Iterable[Level], smoothing: Smoothing, base: np.ndarray
) -> Iterator[tuple[Level, np.ndarray, np.ndarray]]:
    """Each level, with its n-grams' probabilities and their contexts' `rest`, in float64."""
    probs = base
    for level in levels:
        probs, rests = _interpolate(level, probs[level.shorter], smoothing, len(base), left_out=0)
        yield level, probs, rests
        del level, rests  # before the next level is made, since each can be large


def held_out_entropy(levels: Iterable[Level], smoothing: Smoothing, base: np.ndarray) -> float:
    """The mean of -log P over the training tokens, each under the counts of all the others."""
    shorter_probs = without_one = base
    total, tokens = 0.0, 0
    for level, probs, _ in estimate(levels, smoothing, base):
        # The shorter n-gram counts this one once, so it changes only if this one disappears.
        lower = np.where(
            level.counts == 1, without_one[level.shorter], shorter_probs[level.shorter]
        )
        without_one, _ = _interpolate(level, lower, smoothing, len(base), left_out=1)
        shorter_probs, times = probs, level.counts[level.complete]
        with np.errstate(divide="ignore"):
            total -= (times * np.log(without_one[level.complete])).sum()
        tokens += times.sum()
    return total / tokens


def _interpolate(
    level: Level, lower: np.ndarray, smoothing: Smoothing, outcomes: int, left_out: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability and `rest`, were its count alone lower by `left_out`."""
    contexts = level.contexts - (level.contexts.min() if len(lower) else 0)

    def by_context(values: np.ndarray) -> np.ndarray:
        return np.bincount(contexts, values)[contexts] + float(smoothing.added(outcomes))

    totals = by_context(level.counts) - left_out
    given_up = smoothing.given_up(level.counts, level.complete)
    rests = by_context(given_up) - given_up
    given_up = smoothing.given_up(level.counts - left_out, level.complete)
    rests += given_up
    emptied = totals == 0  # then the shorter context has it all
    rests[emptied] = totals[emptied] = 1
    rests /= totals
    return (level.counts - left_out - given_up) / totals + rests * lower, rests
