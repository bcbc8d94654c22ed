"""The weight of one given path."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core.problem import Problem
from jaxhmm.core.summation import accurate_sum


@jax.jit
def path_score(problem: Problem, states: Array) -> Array:
    """The log-weight `[...]` of `states` `[..., T]`; -inf, with gradient 0, if it is impossible."""
    problem = problem.emitted()
    active, log_emission = problem.active(), problem.observations
    known = jnp.clip(states, 0, problem.num_states - 1)
    steps = jnp.broadcast_to(jnp.arange(problem.num_steps), states.shape)
    weight = type(problem.transition).weight
    for _ in range(states.ndim * problem.varying):
        weight = jax.vmap(weight)
    entering = weight(problem.transition, jnp.roll(known, 1, -1), known)
    terms = (
        jnp.where(steps == 0, problem.log_initial[known], entering)
        + jnp.take_along_axis(log_emission, known[..., None], -1)[..., 0]
        + jnp.where(steps == problem.lengths[..., None] - 1, problem.log_final[known], 0)
    )
    score = accurate_sum(jnp.where(active, terms, 0), -1)
    impossible = (active & (states == -1)).any(-1) | (score == -jnp.inf)
    bad_step = ~(log_emission < jnp.inf).all(-1) | (states < -1) | (states >= problem.num_states)
    valid = problem.valid() & ~(active & bad_step).any(-1)
    return jnp.where(valid, jnp.where(impossible, -jnp.inf, score), jnp.nan)
