"""Structures whose cost follows their edges."""

from dataclasses import dataclass, field
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core.semirings import Semiring, with_lanes
from jaxhmm.core.structures.base import Propagator, Structure, pick, used
from jaxhmm.core.structures.graph import Graph

GATHER_COST = 4  # of a move whose source must be looked up, over that of one on a diagonal
UNROLLED = 32  # diagonals, or moves into a state
LARGEST_MATRIX = 1 << 28  # entries that may be written out


@dataclass(frozen=True)
class Edges(Structure):
    """One log-weight for each move `sources[e]` → `targets[e]`; all others are impossible."""

    weights: Array  # [E]
    graph: Graph = field(metadata={"static": True})

    @staticmethod
    def cheapest(weights: Any, graph: Graph) -> "Edges":
        on_diagonals = len(graph.offsets) * graph.size <= GATHER_COST * len(graph)
        return (Banded if on_diagonals else Sparse)(weights, graph)

    @property
    def num_states(self) -> int:
        return self.graph.size

    @property
    def one_way(self) -> bool:
        return self.graph.one_way

    @property
    def sources(self) -> np.ndarray:
        return self.graph.sources

    @property
    def targets(self) -> np.ndarray:
        return self.graph.targets

    @property
    def matrix(self) -> Array:
        """The log-weights written out, `[K, K]`."""
        return self.written_out(-np.inf)

    def written_out(self, filler: float) -> Array:
        size = self.num_states
        if size**2 > LARGEST_MATRIX:
            raise ValueError(
                f"A matrix of {size} by {size} is too large to write out; use its edges."
            )
        weights = jnp.asarray(self.weights)
        matrix = jnp.full((*weights.shape[:-1], size, size), filler, weights.dtype)
        return matrix.at[..., self.sources, self.targets].set(weights, unique_indices=True)

    def transposed(self) -> Self:
        return type(self)(self.weights, self.graph.reversed)

    def row(self, source: Array) -> tuple[Array, Array]:
        order, starts, degrees = self.graph.outgoing
        slots = with_lanes(jnp.arange(max(degrees.max(), 1)), source.ndim + 1)
        present = slots < pick(degrees, source)[None]
        edges = pick(order, jnp.where(present, pick(starts, source)[None] + slots, 0))
        return pick(self.targets, edges), jnp.where(present, pick(self.weights, edges), -jnp.inf)

    def usage(self, ring: Semiring, source: Array, target: Array) -> Self:
        ends = pick(source, self.sources), pick(target, self.targets)
        weights = with_lanes(self.weights, source.ndim)
        return type(self)(used(ring, ends[0], weights, ends[1]), self.graph)

    def _laid_out(self, ring: Semiring, edges: np.ndarray) -> Array:
        return pick(jnp.pad(self.weights, (0, 1), constant_values=ring.zero), edges)


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Banded(Edges):
    """Moves on a few diagonals, which may wrap around. Each is a slice of the message."""

    def propagator(self, ring: Semiring) -> Propagator:
        size, starts = self.num_states, self.num_states - self.graph.offsets
        table = self._laid_out(ring, self.graph.diagonals)
        blocks, first = divmod(len(starts) - 1, UNROLLED)
        first += 1

        def propagate(message: Array) -> Array:
            twice, weights = (
                jnp.concatenate([message, message]),
                with_lanes(table, message.ndim + 1),
            )

            def along(starts: Any, weights: Array) -> Array:
                slices = (lax.dynamic_slice_in_dim(twice, start, size) for start in starts)
                return ring.add([ring.times(*pair) for pair in zip(slices, weights, strict=True)])

            total = along(starts[:first].tolist(), weights[:first])
            for block in range(blocks):
                own = slice(first + block * UNROLLED, first + (block + 1) * UNROLLED)
                total = ring.add([total, along(starts[own].tolist(), weights[own])])
            return total

        return propagate


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Edges):
    """Any moves. States with about as many moves in are taken together."""

    def propagator(self, ring: Semiring) -> Propagator:
        buckets, places = self.graph.buckets
        tables = [self._laid_out(ring, bucket.edges) for bucket in buckets]

        def into(message: Array, sources: np.ndarray, table: Array) -> Array:
            terms = ring.times(pick(message, sources), with_lanes(table, message.ndim + 1))
            return ring.sum(terms)[0]

        def propagate(message: Array) -> Array:
            each = zip(buckets, tables, strict=True)
            parts = [into(message, bucket.sources, table) for bucket, table in each]
            return parts[0] if len(parts) == 1 else pick(jnp.concatenate(parts), places)

        return propagate
