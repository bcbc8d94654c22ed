"""An exact map from pairs of 32-bit integers to slots, that takes two reads whatever it holds.

It is a perfect hash, by hashing and displacing: pairs fall into buckets, and each bucket has a
seed that sends its pairs to slots of their own. Slots store their pairs, so an absent pair is
never mistaken for another.
"""

from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.core.structures.base import pick

LOAD = 0.8
FEWEST_SLOTS = 256  # so that small chains share their shapes, and so their compiled code
VACANT = -2


class Lookup(NamedTuple):
    """Its arrays may be NumPy's or JAX's."""

    seeds: Any
    """`[S]` uint16: each bucket's seed."""
    pairs: Any
    """`[S, 2]` int32: what each slot holds."""

    def find(self, first: Any, second: Any) -> Any:
        """The slot of each pair, or -1."""
        size, xp = len(self.seeds), self.seeds.__array_namespace__()
        read: Any = partial(np.take, axis=0) if xp is np else pick
        seeds = read(self.seeds, _hash(first, second, np.zeros(1, np.uint16), size))
        slots = _hash(first, second, seeds, size)
        stored = read(self.pairs, slots)
        return xp.where((stored[:, 0] == first) & (stored[:, 1] == second), slots, -1)


def build(first: np.ndarray, second: np.ndarray) -> tuple[Lookup, np.ndarray]:
    """The map for some distinct pairs, and the slot that each was given."""
    size = max(int(len(first) / LOAD), FEWEST_SLOTS)
    buckets = _hash(first, second, np.zeros(1, np.uint16), size)
    crowds = np.bincount(buckets).astype(np.uint8)[buckets]
    seeds, slots = np.zeros(size, np.uint16), np.zeros(len(first), np.int32)
    holders = np.full(size, -1, np.int32)

    # Crowded buckets go first, while there is room. Those of one size try each seed together.
    for crowd in range(crowds.max(initial=0), 0, -1):
        waiting = np.flatnonzero(crowds == crowd)
        for seed in count(1):
            if not len(waiting):
                break
            own = buckets[waiting]
            wanted = _hash(first[waiting], second[waiting], np.array([seed], np.uint16), size)
            free = holders[wanted] < 0
            holders[wanted[free]] = waiting[free]
            won = holders[wanted] == waiting
            seeds[own] = seed
            seeds[own[~won]] = 0
            placed = seeds[own] > 0
            holders[wanted[won & ~placed]] = -1
            slots[waiting[placed]] = wanted[placed]
            waiting = waiting[~placed]

    pairs = np.full((size, 2), VACANT, np.int32)
    pairs[slots, 0], pairs[slots, 1] = first, second
    return Lookup(seeds, pairs), slots


def _hash(first: Any, second: Any, seed: Any, size: int) -> Any:
    # The seed enters before the two halves meet, so that no two pairs collide under every seed.
    mixed = _mix(first.astype(np.uint32) + seed.astype(np.uint32) * np.uint32(0x9E3779B9))
    return (_mix(mixed + second.astype(np.uint32)) % np.uint32(size)).astype(np.int32)


def _mix(x: Any) -> Any:
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
