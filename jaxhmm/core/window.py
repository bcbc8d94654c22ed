"""A stretch of one sequence, ready for a task."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.recursions import Trellis
from jaxhmm.core.semirings import Semiring, with_lanes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """It answers for its steps `start` to `stop`; those around them only warm up its messages."""

    logs: Trellis
    trellis: Trellis  # the same in the semiring's own numbers, with `offset` off the emissions
    offset: Array  # [T, 1]
    ring: Semiring = field(metadata={"static": True})
    start: int = field(metadata={"static": True})
    stop: int = field(metadata={"static": True})

    @classmethod
    def of(cls, ring: Semiring, logs: Trellis, start: int, stop: int, axis: int = 1) -> "Window":
        """`axis` is where the states lie in `logs.emission`."""
        offset = ring.offset(logs.emission, axis)
        weights = replace(logs, emission=logs.emission - offset, active=jnp.zeros(()))
        trellis = replace(jax.tree.map(ring.from_log, weights), active=logs.active)
        return cls(logs, trellis, offset, ring, start, stop)

    @property
    def owned(self) -> Array:
        """`[T, 1]`: the active steps that it answers for."""
        active = self.logs.active
        steps = with_lanes(jnp.arange(active.shape[0]), active.ndim)
        return active & (steps >= self.start) & (steps < self.stop)

    def seam(self, per_step: Array) -> Array:
        """The values at the last step of the window before, and at this window's last."""
        if not self.start:  # the sequence is not cut
            return per_step[:0]
        return jnp.stack([per_step[self.start - 1], per_step[self.stop - 1]])
