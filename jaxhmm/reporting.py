"""Results over a chain's expanded states, in the model's own."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.results import Counts, Forward, Pairs, Posterior, Table
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.core.structures import Dense
from jaxhmm.transitions.dynamics import Dynamics
from jaxhmm.view import View


@jax.jit
def report(dynamics: Dynamics, view: View, result: Any) -> Any:
    def usage(moves: Any) -> Any:
        return Dense(moves) if isinstance(moves, jax.Array) else moves

    def total(logs: Array) -> Array:
        return LogSumExp().sum(LogSumExp().sum(view.grouped(logs), -1), -3)[..., 0, :, 0]

    match result:
        case Posterior():
            return result._replace(probs=view.folded(result.probs))
        case Forward():
            return result._replace(
                probs=view.folded(result.probs), log_table=total(result.log_table)
            )
        case Table():
            return result._replace(log_table=jnp.max(view.grouped(result.log_table), (-3, -1)))
        case Pairs():
            return result._replace(pairs=dynamics.pairs_in(usage(result.pairs)))
        case Counts(log_likelihood, initial, moves, visits, final):
            moves = dynamics.natural(dynamics.moves_in(usage(moves)))
            return Counts(
                log_likelihood, view.folded(initial), moves, *map(view.folded, (visits, final))
            )
    if "states" in result._fields:
        return result._replace(states=view.reported(result.states))
    return result
