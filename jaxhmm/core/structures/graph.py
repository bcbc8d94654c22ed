"""Which moves exist, and the tables that lay them out for a sweep. All of it is NumPy."""

import hashlib
from functools import cached_property
from typing import NamedTuple

import numpy as np


def _int32(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.int32)


class Bucket(NamedTuple):
    """Targets with about as many moves in, as columns. A short one is filled with edge E."""

    edges: np.ndarray  # [degree, n]
    sources: np.ndarray  # [degree, n]


class Graph:
    """Distinct moves `sources[e]` → `targets[e]`. It is hashable, so that it can be static."""

    def __init__(self, size: int, sources: np.ndarray, targets: np.ndarray) -> None:
        self.size, self.sources, self.targets = size, _int32(sources), _int32(targets)
        self._key = size, hashlib.sha256(np.stack([self.sources, self.targets]).data).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._key == other._key

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        return f"Graph({self.size} states, {len(self)} moves)"

    @cached_property
    def reversed(self) -> "Graph":
        return Graph(self.size, self.targets, self.sources)

    @cached_property
    def one_way(self) -> bool:
        return bool((self.sources <= self.targets).all() or (self.sources >= self.targets).all())

    @cached_property
    def outgoing(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges by source and then target, with a last one numbered E; and for each source,
        where its edges start and how many it has."""
        degrees = np.bincount(self.sources, minlength=self.size)
        order = np.append(np.lexsort((self.targets, self.sources)), len(self))
        return _int32(order), _int32(degrees.cumsum() - degrees), _int32(degrees)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The distinct values of target - source, around the ring of states."""
        return np.unique((self.targets - self.sources) % self.size)

    @cached_property
    def diagonals(self) -> np.ndarray:
        """`[offsets, K]`: the edge that reaches each target by each offset, or E."""
        table = np.full((len(self.offsets), self.size), len(self), np.int32)
        rows = np.searchsorted(self.offsets, (self.targets - self.sources) % self.size)
        table[rows, self.targets] = np.arange(len(self))
        return table

    @cached_property
    def buckets(self) -> tuple[list[Bucket], np.ndarray]:
        """Targets by their number of moves in, so that filling at most doubles the work.

        With them comes each target's place among all the buckets' columns.
        """
        order, starts, degrees = self.reversed.outgoing
        classes = np.ceil(np.log2(np.maximum(degrees, 1)))
        buckets, sources = [], np.append(self.sources, np.int32(0))
        for own in np.unique(classes):
            members = np.flatnonzero(classes == own)
            slots = np.arange(max(degrees[members].max(), 1))[:, None]
            edges = order[np.where(slots < degrees[members], starts[members] + slots, len(self))]
            buckets.append(Bucket(edges, sources[edges]))
        return buckets, _int32(np.argsort(np.argsort(classes, kind="stable")))
