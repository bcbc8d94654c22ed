"""Any move may have a weight."""

from dataclasses import dataclass
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core.semirings import MaxPlus, Semiring, with_lanes
from jaxhmm.core.structures.base import Propagator, Structure, in_runs, pick, used
from jaxhmm.core.summation import accurate_sum


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Structure):
    """A `[K, K]` matrix, from row to column; or one for each lane, `[K, K, ...]`."""

    matrix: Array

    @property
    def num_states(self) -> int:
        return len(self.matrix)

    def transposed(self) -> "Dense":
        return Dense(self.matrix.swapaxes(0, 1))

    def propagator(self, ring: Semiring) -> Propagator:
        if isinstance(ring, MaxPlus) or len(self.matrix) <= 16 or self.matrix.ndim > 2:
            return partial(ring.contract, self.matrix)
        # Added one by one to the weight of staying, many small moves would each be rounded the
        # same way at every step, and a sticky chain remembers that for long.
        stay = self.matrix.diagonal()
        leave = jnp.where(jnp.eye(len(stay), dtype=bool), ring.zero, self.matrix)
        return lambda message: ring.add(
            [ring.times(with_lanes(stay, message.ndim), message), ring.contract(leave, message)]
        )

    def row(self, source: Array) -> tuple[None, Array]:
        if self.matrix.ndim > 2:
            return None, jnp.take_along_axis(self.matrix, source[None, None], 0, mode="clip")[0]
        if source.ndim == 0:
            return None, pick(self.matrix, source)
        return None, pick(self.matrix.T, (slice(None), source))

    def weight(self, source: Array, target: Array) -> Array:
        return self.matrix[source, target]

    def extremes(self) -> tuple[Array, Array]:
        return self.matrix.min(), jnp.maximum(self.matrix.sum(0), self.matrix.sum(1)).max()

    def usage(self, ring: Semiring, source: Array, target: Array) -> "Dense":
        matrix = with_lanes(self.matrix, source.ndim + 1)
        return Dense(used(ring, source[:, None], matrix, target[None]))

    def count(self, ring: Semiring, source: Array, target: Array) -> "Dense":
        if not ring.underflows or source.ndim > 2:
            return super().count(ring, source, target)
        runs = (in_runs(x, ring.zero, 512) for x in (source, target))
        by_run = (x.reshape(x.shape[1], len(x), -1) for x in runs)
        pairs = jnp.einsum("rti,rtj->rij", *by_run, precision="highest")
        return Dense(self.matrix * accurate_sum(pairs, 0))


@final
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Varying:
    """A matrix of log-weights for each move: entry t takes the chain from step t to step t + 1.

    `log_matrices` is `[..., T-1, K, K]`, with the batch's leading axes or with none.
    """

    log_matrices: ArrayLike
