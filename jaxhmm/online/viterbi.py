"""The most probable path of a stream."""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.semirings import MaxPlus
from jaxhmm.core.structures import Structure
from jaxhmm.model import HMM
from jaxhmm.module import static
from jaxhmm.online import blocks
from jaxhmm.online.stream import Rows, Stream, as_count, resume
from jaxhmm.online.survivors import Stretch, Survivors, trace

RING = MaxPlus(64)


@final
class OnlineViterbi(Stream):
    """Releases each step's state once the best paths to all states agree on it. Immutable.

    Args:
        model: the HMM.
        max_delay: the most steps to hold back after an update. Older ones are then decided by
            the best path so far, and counted in `forced`; the path may no longer be the best.
    """

    max_delay: int | None = static()
    forced: int
    """How many states it released before all paths agreed. While this is 0 the path is optimal."""
    _survivors: Survivors
    _last: int  # the chain's state at the last step released
    _restarted: bool  # whether a forced decision has ruled paths out
    _labels: np.ndarray  # [K]: what to report for each of the chain's states

    def __init__(self, model: HMM, *, max_delay: int | None = None) -> None:
        super().__init__(model)
        labels = self._view.reported(jnp.arange(len(self._log_final)))
        self._assign(
            max_delay=None if max_delay is None else as_count("max_delay", max_delay),
            forced=0,
            _survivors=Survivors(),
            _last=-1,
            _restarted=False,
            _labels=np.asarray(labels, np.int32),
        )

    @property
    def pending(self) -> int:
        """How many steps it has been given but has not released."""
        return self._survivors.steps

    @property
    def log_prob(self) -> float:
        """What `model.viterbi` gives for all the data so far; NaN once a state was forced."""
        best = self._log_weight(RING)
        return np.nan if self.forced and best > -np.inf else best

    def update(self, data: Any, *, inputs: Any = None) -> tuple["OnlineViterbi", np.ndarray]:
        """The decoder after a block, and the states that it now releases: the path's next few."""
        online, parts = self, []
        for piece in self._pieces(data, inputs):
            advanced, rows = online._advanced(RING, piece)
            online, states = advanced._traced(online._cursor.message, rows)._released()
            parts.append(states)
        if self.max_delay is not None and online.pending > self.max_delay:
            online, states = online._released(online.pending - self.max_delay)
            parts.append(states)
        return online, np.concatenate(parts)

    def finish(self) -> np.ndarray:
        """The states of the `pending` steps, if the stream ends here."""
        if not self.steps:
            return np.zeros(0, np.int32)
        return self._released(self.pending, ending=True)[1]

    def _traced(self, before: Any, rows: Rows) -> "OnlineViterbi":
        """Extend the survivors by the steps that follow the message `before`."""
        table = trace(self._moves, before, rows.messages, rows.length)
        table = np.asarray(table)[: rows.length + 1]
        emission = np.asarray(rows.emission)[: rows.length, : 0 if self.max_delay is None else None]
        stretch = Stretch(table[0], table[1:], emission)
        return self._with(_survivors=self._survivors.extended(stretch))

    def _released(
        self, least: int = 0, *, ending: bool = False
    ) -> tuple["OnlineViterbi", np.ndarray]:
        """Release the agreed steps of the best path so far, or `least` steps if that is more."""
        scores = np.asarray(self._cursor.message) + (np.asarray(self._log_final) if ending else 0)
        best, agreed = int(scores.argmax()), self._survivors.agreed()
        if scores[best] == -np.inf:
            if self._restarted:
                raise ValueError(
                    f"No path goes on from the {self.forced} states that max_delay="
                    f"{self.max_delay} forced. Decode with a larger max_delay, or with none."
                )
            return self._with(_survivors=Survivors()), np.full(self.pending, -1, np.int32)
        path = self._survivors.path(best, max(agreed, least))
        if self.forced and not self._joins(path, ending):
            return self._decoded_again()._released(least, ending=ending)
        return self._with(
            forced=self.forced + len(path) - agreed,
            _survivors=self._survivors.without(len(path)),
            _last=int(path[-1]) if len(path) else self._last,
        ), self._labels[path]

    # A forced decision prunes no survivor: on a sticky chain, the rival path would never gather
    # the evidence to win. Only if the winner cannot follow what was released is it given up.

    def _joins(self, path: np.ndarray, ending: bool) -> bool:
        """Whether the model allows what comes next to follow the last state released."""
        if len(path):
            return np.asarray(_moved(self._moves, self._only_last()))[path[0]] > -np.inf
        return not ending or np.asarray(self._log_final)[self._last] > -np.inf

    def _only_last(self) -> np.ndarray:
        message = np.full(len(self._labels), -np.inf, self._log_final.dtype)
        message[self._last] = 0
        return message

    def _decoded_again(self) -> "OnlineViterbi":
        """Keep only the paths that go on from the last state released."""
        online, message = self._with(_survivors=Survivors(), _restarted=True), self._only_last()
        for stretch in self._survivors.stretches:
            for start, stop, size in blocks.spans(len(stretch.emission), len(message)):
                emission, length = blocks.padded(stretch.emission, start, size), stop - start
                messages, _ = resume(RING, self._moves, message, True, emission, length)
                online = online._traced(message, Rows(messages, emission, length))
                message = np.asarray(messages)[length - 1]
        return online._with(_cursor=self._cursor._replace(message=message))


@jax.jit
def _moved(moves: Structure, message: Array) -> Array:
    return moves.propagator(RING)(message)
