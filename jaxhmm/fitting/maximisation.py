"""The M-step."""

import jax
from jax import Array

from jaxhmm.data import parameters
from jaxhmm.fitting.expectation import Statistics
from jaxhmm.fitting.prior import Pseudocounts
from jaxhmm.fitting.space import Space, owners_of, rows_of, share_out, with_rows
from jaxhmm.fitting.stationary import improved_moves
from jaxhmm.model import HMM


@jax.jit
def maximise(space: Space, prior: Pseudocounts | None, model: HMM, statistics: Statistics) -> HMM:
    """The best model for the statistics, once it is projected. Parts with no data stay put."""
    _, starts, moves, ends, own, dwelling = statistics
    moves = model.dynamics.join(moves, None if model.final_logits is None else ends)
    if prior is not None:
        starts, moves, own = starts + prior.initial, moves + prior.rows, prior.added_to(own)
    rows, free, owners = rows_of(model), rows_of(space.free), owners_of(model)

    def fitted(counts: Array) -> Array:
        return share_out(parameters.log_shares(counts, free, rows, owners), rows, free, owners)

    if space.stationary:
        rows = improved_moves(rows, statistics.initial, moves, fitted, model.dynamics)
    else:
        rows = parameters.log_shares(moves, free, rows, owners)
    initial = parameters.log_shares(starts, space.free.initial_logits, model.initial_logits)
    emission = model.emission
    emission = emission.maximised(own, space.free.emission) if emission.has_m_step else emission
    dynamics = model.dynamics.maximised(dwelling, space.free.dynamics)
    return with_rows(model, rows)._with(
        initial_logits=initial, dynamics=dynamics, emission=emission
    )
