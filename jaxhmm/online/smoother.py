"""The fixed-lag smoother."""

from collections.abc import Iterator
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.recursions import Trellis, sweep
from jaxhmm.core.rounding import padded_length
from jaxhmm.core.semirings import LogSumExp, with_lanes
from jaxhmm.core.structures import Structure
from jaxhmm.model import HMM
from jaxhmm.module import static
from jaxhmm.online import blocks
from jaxhmm.online.stream import Rows, Stream, as_count, normalised
from jaxhmm.view import View

RING = LogSumExp()


@final
class FixedLagSmoother(Stream):
    """Each step's state given the data up to `lag` steps after it. Immutable.

    A step costs as much as `lag` steps of the filter.
    """

    lag: int = static()
    _num_states: int = static()
    _held: np.ndarray  # [2, pending, K]: the messages and log emissions of the steps that wait

    def __init__(self, model: HMM, lag: int) -> None:
        super().__init__(model)
        nothing = np.zeros((2, 0, len(self._log_final)), self._log_final.dtype)
        self._assign(lag=as_count("lag", lag), _num_states=model.num_states, _held=nothing)

    @property
    def pending(self) -> int:
        """How many steps it has been given but has not returned."""
        return self._held.shape[1]

    def update(self, data: Any, *, inputs: Any = None) -> tuple[Self, np.ndarray]:
        """The smoother after a block, and the probabilities `[n, K]` of the steps now due."""
        online, parts = self, [np.zeros((0, self._num_states), self._held.dtype)]
        for piece in self._pieces(data, inputs):
            online, (*new, length) = online._advanced(RING, piece)
            held = np.concatenate([online._held, np.array(new)[:, :length]], 1)
            due = max(held.shape[1] - self.lag, 0)
            parts += self._smoothed(held, due) if due else []
            online = online._with(_held=held[:, due:])
        return online, np.concatenate(parts)

    def finish(self) -> np.ndarray:
        """The probabilities `[pending, K]` of the remaining steps, if the stream ends here."""
        messages, emission = blocks.padded(self._held, 0, padded_length(self.pending), 1)
        rows = Rows(messages, emission, self.pending)
        probs = _to_the_end(self._moves, self._view, rows, self._log_final)
        return np.array(blocks.fetched(probs)[: self.pending])

    def _smoothed(self, held: np.ndarray, due: int) -> Iterator[np.ndarray]:
        num_moves = sum(x.size for x in jax.tree.leaves(self._moves))
        width = max((self.lag + 1) * len(self._log_final), num_moves)
        for start, stop, size in blocks.spans(due, width):
            messages = blocks.padded(held[0], start, size)
            ahead = blocks.padded(held[1], start, size + self.lag)
            probs = _lagged(self._moves, self._view, messages, ahead)
            yield np.asarray(probs)[: stop - start]


def _probs(view: View, log_joint: Array) -> Array:
    return view.folded(jnp.exp(normalised(RING, log_joint)))


@jax.jit
def _lagged(moves: Structure, view: View, messages: Array, log_emission: Array) -> Array:
    """Sweep back over each message's own window of later steps, all side by side."""
    lag, few_states = len(log_emission) - len(messages), messages.shape[1] <= 8
    ring = LogSumExp(8) if few_states else RING

    def joint(window: Array) -> Array:
        free, active = jnp.zeros_like(window[0]), with_lanes(jnp.ones(lag + 1, bool), window.ndim)
        return sweep(ring, Trellis(free, moves, window, free, active), reverse=True).last

    # With the forward message as its first emission, a window's last message is the joint.
    steps = jnp.arange(len(messages))[:, None] + jnp.arange(lag + 1)[None]
    windows = log_emission[steps].at[:, 0].set(messages)
    # Few states leave the vector units idle, unless the windows lie along them as lanes.
    return _probs(
        view, joint(windows.transpose(1, 2, 0)).T if few_states else jax.vmap(joint)(windows)
    )


@jax.jit
def _to_the_end(moves: Structure, view: View, rows: Rows, log_final: Array) -> Array:
    active = jnp.arange(len(rows.emission))[:, None] < rows.length
    trellis = Trellis(log_final, moves, rows.emission, log_final, active)
    return _probs(view, rows.messages + sweep(RING, trellis, reverse=True).predicted)
