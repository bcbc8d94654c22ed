"""A chain that is given by its start table and its transition table."""

import math
from functools import cached_property
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.data import parameters
from jaxhmm.module import Module, static


@final
class Listing(Module):
    """A row for every n-gram up to the chain's length: shorter ones first, then by their codes."""

    log_probs: Array
    order: int = static()
    separator: int = static()

    def find(self, codes: Array) -> Array:
        symbols, size = self.separator - 1, len(codes) - self.order
        rows = jnp.zeros(size, jnp.int32)
        for place in range(self.order + 1):
            tokens = codes[place : place + size]
            rows = jnp.where(tokens < symbols, rows * symbols + tokens + 1, 0)
        return rows

    def read(self, rows: Array) -> Array:
        return self.log_probs[rows, None]


@final
class Explicit(Module):
    """The two tables as logits."""

    initial_logits: Array
    transition_logits: Array
    order: int = static()

    @classmethod
    def of(cls, initial: Any, transition: Any) -> "Explicit":
        moves = parameters.probabilities("transition", transition)
        if len(set(moves.shape)) != 1 or not moves.size:
            raise ValueError(
                f"transition has shape {moves.shape}, but must have shape [Q] * (order + 1): "
                "an axis for each token of the context, oldest first, and one for the next token."
            )
        start = parameters.probabilities("initial", 1 if initial is None else initial)
        meaning = f"a chain of order {moves.ndim - 1} starts with that many tokens."
        checks.expect_shape("initial", start, moves.shape[1:], meaning)
        log_start = parameters.log_rows("initial", start.ravel()).reshape(start.shape)
        return cls(
            parameters.leaf("initial", log_start),
            parameters.leaf("transition", parameters.log_rows("transition", moves)),
            start.ndim,
        )

    def listing(self) -> Listing:
        if self.initial_logits.ndim != self.order:
            raise ValueError("This is a stack of chains; call their methods under jax.vmap.")
        return _listing(self) if is_traced(self) else self._concrete_listing

    @cached_property
    def _concrete_listing(self) -> Listing:
        with jax.ensure_compile_time_eval():  # a tracer must not be kept
            return _listing(self)


@jax.jit
def _listing(chain: Explicit) -> Listing:
    """The start table becomes each early token's distribution, given those before it."""
    start, symbols = chain.initial_logits, chain.transition_logits.shape[-1]
    levels = [parameters.log_softmax(chain.transition_logits)]
    while start.ndim:
        marginal = LogSumExp().sum(start, -1)
        given = LogSumExp().divide(start, marginal)
        levels.insert(0, jnp.where(marginal == -jnp.inf, -math.log(symbols), given))
        start = marginal[..., 0]
    log_probs = jnp.pad(jnp.concatenate([level.ravel() for level in levels]), (1, 0))
    return Listing(log_probs, chain.order, symbols + 1)
