"""From weights on a chain's expanded states to those on the states that emit."""

from typing import Any

from jax import Array

from jaxhmm.core.semirings import LogSumExp
from jaxhmm.view import View, log_moves


def tilted(view: View, logs: Array, x: Any) -> Array:
    """`[..., S]`, with the weight of a driven move, which the chain leaves to the emission."""
    return logs if view.tilt is None else logs + view.spread(log_moves(view.tilt, x))


def emitting(view: View, logs: Array) -> Array:
    """`[..., S]`, summed over the expanded states that share a distribution."""
    if view.emitting == view.num_expanded:
        return logs
    ring = LogSumExp()
    return ring.sum(ring.sum(view.grouped(logs, view.emitting), -1), -3)[..., 0, :, 0]
