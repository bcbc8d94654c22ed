"""The causal filter."""

from functools import partial
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.problem import is_traced
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.core.structures import Structure
from jaxhmm.model import HMM
from jaxhmm.online import blocks, totals
from jaxhmm.online.stream import Cursor, Stream, advance, as_count
from jaxhmm.view import View


@final
class OnlineFilter(Stream):
    """Each step's state given the data up to it. An immutable pytree, of constant size.

    Args:
        model: the HMM.
        batch_shape: the shape of a batch of independent streams; by default there is one.

    >>> from jaxhmm import emissions
    >>> coins = emissions.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
    >>> online = OnlineFilter(HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], coins))
    >>> online, probs = online.update("H")
    >>> print(probs.round(2), online.steps, online.log_likelihood.round(3))
    [[0.36 0.64]] 1 -0.357
    """

    def __init__(self, model: HMM, *, batch_shape: int | tuple[int, ...] = ()) -> None:
        sizes = np.atleast_1d(as_count("batch_shape", batch_shape, least=1))
        super().__init__(model, tuple(sizes.tolist()))

    def update(self, data: Any, lengths: Any = None, *, inputs: Any = None) -> tuple[Self, Any]:
        """The filter after a block `[..., T, *event]`, and its probabilities `[..., T, K]`."""
        block, cursor, parts = self._read(data, lengths, inputs), self._cursor, []
        whole = is_traced((block, cursor.message))
        for piece in blocks.pieces(block, cursor.message.size, whole=whole):
            cursor, probs = _filtered(
                self._moves, self._view, cursor, piece.observed, piece.lengths
            )
            traced = isinstance(probs, jax.core.Tracer)
            parts.append((probs if traced else blocks.fetched(probs))[..., : piece.steps, :])
        probs = (jnp if traced else np).concatenate(parts, -2)
        if block.listed:
            probs = [rows[:length] for rows, length in zip(probs, block.lengths, strict=True)]
        return self._with(_cursor=cursor), probs

    @property
    def log_likelihood(self) -> Any:
        """`[...]`: what `model.log_likelihood` gives for all the data so far."""
        return self._log_weight(LogSumExp())

    @property
    def prefix_log_likelihood(self) -> Any:
        """`[...]`: the same, but without end probabilities: the stream may yet go on."""
        return totals.sum_of(self._cursor.log_weight)


@jax.jit
def _filtered(
    moves: Structure, view: View, cursor: Cursor, observed: Any, lengths: Array
) -> tuple[Cursor, Array]:
    step = partial(advance, LogSumExp(), moves, view)
    for _ in lengths.shape:
        step = jax.vmap(step)
    cursor, messages, _ = step(cursor, observed, lengths)
    steps = jnp.expand_dims(jnp.arange(messages.shape[-2]), range(lengths.ndim))
    padding = (steps >= lengths[..., None]) & (lengths[..., None] >= 0)
    return cursor, view.folded(jnp.where(padding[..., None], 0, jnp.exp(messages)))
