"""What every online object shares: the model's parts, and a sweep that goes on where it stopped."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core import checks, tasks
from jaxhmm.core.derivatives import solve
from jaxhmm.core.problem import Problem
from jaxhmm.core.recursions import Trellis, sweep
from jaxhmm.core.semirings import MaxPlus, Semiring
from jaxhmm.core.structures import Structure
from jaxhmm.core.summation import accurate_sum
from jaxhmm.model import HMM, ready
from jaxhmm.module import Module
from jaxhmm.online import blocks, totals
from jaxhmm.view import View

WORTH_SCHEDULING = 1 << 13  # numbers: past this an offline schedule beats a sweep in log-sum-exp


def as_count(name: str, value: Any, least: int = 0) -> Any:
    """An option as Python integers."""
    advice = f"it must be a whole number from {least} to 2**31 - 1."
    value = checks.numbers(name, value)
    return checks.whole_numbers(name, value, least, 2**31 - 1, advice).tolist()


class Cursor(NamedTuple):
    """All that a stream's future needs of its past."""

    message: Any  # [K]: normalised logs at the last step, or the initial ones before any
    recent: Any  # the last `num_lags` values and inputs, or None if there are no lags
    steps: Array  # see `totals`
    log_weight: Array


class Rows(NamedTuple):
    """Logs `[T, K]`, each row up to a constant. Rows past `length` are padding."""

    messages: Any
    emission: Any
    length: int


class Stream(Module):
    """A model, and how far it has read."""

    _moves: Structure
    _log_final: Array
    _view: View
    _cursor: Cursor

    def __init__(self, model: HMM, batch: tuple[int, ...] = ()) -> None:
        model = ready(model)
        (log_initial, moves, log_final), view = model._chain(), model._view()
        dtype, recent = log_initial.dtype, None
        if lags := view.num_lags:
            inputs = np.zeros((lags, view.num_inputs), dtype) if view.num_inputs else None
            recent = view.encode(jnp.zeros((lags, *view.event_shape), dtype)), inputs
        steps = jnp.zeros(totals.COUNT_WORDS, jnp.uint32)
        cursor = Cursor(log_initial, recent, steps, jnp.zeros(totals.SUM_WORDS, dtype))
        cursor = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape), cursor)
        self._assign(_moves=moves, _log_final=log_final, _view=view, _cursor=cursor)

    @property
    def steps(self) -> Any:
        """How many steps it has been given."""
        return totals.count_of(self._cursor.steps)

    def _arguments(self) -> dict[str, Any]:
        """It keeps no model, so it shows how far it has got, and its options."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        waiting = {"pending": self.pending} if hasattr(self, "pending") else {}
        return {"num_states": self._view.num_states, "steps": self.steps, **waiting, **public}

    def _read(self, data: Any, lengths: Any, inputs: Any) -> blocks.Block:
        message = self._cursor.message
        if self._log_final.ndim != 1:
            raise ValueError("This is a stack of online objects; update it under jax.vmap.")
        if message.dtype != checks.default_float():
            raise ValueError(
                f"This stream began in {message.dtype}, so 64-bit mode must be as it was then."
            )
        return blocks.read(self._view, message.shape[:-1], data, lengths, inputs)

    def _pieces(self, data: Any, inputs: Any) -> Iterator[blocks.Block]:
        return blocks.pieces(self._read(data, None, inputs), len(self._log_final))

    def _advanced(self, ring: Semiring, piece: blocks.Block) -> tuple[Self, Rows]:
        """One concrete stream after a piece."""
        parts = self._moves, self._view, self._cursor
        cursor, messages, emission = advance(ring, *parts, piece.observed, piece.lengths)
        if isinstance(messages, jax.core.Tracer):
            raise TypeError(
                f"{type(self).__name__} returns a varying number of steps, so it cannot run "
                "under a JAX transformation. OnlineFilter can."
            )
        blocks.fetched(cursor.message)
        return self._with(_cursor=cursor), Rows(messages, emission, piece.steps)

    def _log_weight(self, ring: Semiring) -> Any:
        """The weight of the stream, if it ends here."""
        ending = _log_ending(ring, self._cursor, self._log_final)
        return totals.sum_of(self._cursor.log_weight, ending)


@partial(jax.jit, static_argnums=0)
def advance(
    ring: Semiring, moves: Structure, view: View, cursor: Cursor, observed: Any, length: Any
) -> tuple[Cursor, Array, Array]:
    """Take one stream through `length` steps; also give their messages and log emissions."""
    active = jnp.arange(len(jax.tree.leaves(observed)[0])) < length
    conditioned, recent = _conditioned(view, cursor, observed, length)
    log_emission = view.log_density(view.blanked(conditioned, active))
    log_emission = jnp.where(active[:, None], log_emission, 0)
    offset = ring.offset(log_emission, 1)
    log_emission, started = log_emission - offset, totals.at_most(cursor.steps, 1) > 0
    messages, sums = resume(ring, moves, cursor.message, started, log_emission, length)
    gain = accurate_sum(jnp.where(active, (sums + offset)[:, 0], 0), 0)
    spoilt = jnp.where(length < 0, jnp.nan, 0)  # a traced length out of range
    cursor = Cursor(
        jnp.where(length > 0, messages[length - 1], cursor.message) + spoilt,
        recent,
        totals.counted(cursor.steps, jnp.maximum(length, 0)),
        totals.added(cursor.log_weight, gain + spoilt),
    )
    return cursor, messages + spoilt, log_emission


@partial(jax.jit, static_argnums=0)
def resume(
    ring: Semiring, moves: Structure, message: Array, started: Any, log_emission: Any, length: Any
) -> tuple[Array, Array]:
    """The normalised messages `[T, K]` after `message`, and their totals `[T, 1]`."""
    initial = jnp.where(started, moves.propagator(ring)(message), message)
    free, (steps, states) = jnp.zeros_like(initial), log_emission.shape
    if isinstance(ring, MaxPlus) or steps * min(states, 64) <= WORTH_SCHEDULING:
        active = jnp.arange(steps)[:, None] < length
        forward = sweep(ring, Trellis(initial, moves, log_emission, free, active))
        return ring.divide(forward.messages, forward.totals), forward.totals
    problem = Problem(initial, moves, free, log_emission, length)
    rows, _, sums = solve(tasks.FORWARD_TABLE, "auto", problem).steps
    return normalised(ring, rows), sums


def normalised(ring: Semiring, rows: Array) -> Array:
    """Logs `[T, K]`, each row with a total of 1; an impossible one stays so."""
    rows = rows - ring.offset(rows, 1)
    return ring.divide(rows, ring.sum(rows, 1))


def _conditioned(view: View, cursor: Cursor, observed: Any, length: Any) -> tuple[Any, Any]:
    """A piece as `log_density` takes it, and the steps that the next one will look back on."""
    lags = view.num_lags
    if not lags:
        return view.conditioned(*observed), None
    joined = jax.tree.map(
        lambda old, new: jnp.concatenate([old, new.astype(old.dtype)]), cursor.recent, observed
    )
    # An emission treats a sequence's first steps apart, so a young stream must start at row 0.
    held = totals.at_most(cursor.steps, lags)
    whole = view.conditioned(*jax.tree.map(lambda x: jnp.roll(x, held - lags, 0), joined))
    return (
        jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, held, len(x) - lags), whole),
        jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, length, lags), joined),
    )


@partial(jax.jit, static_argnums=0)
def _log_ending(ring: Semiring, cursor: Cursor, log_final: Array) -> Array:
    """The log-weight of ending now; 0 for an empty stream."""
    message = cursor.message
    log_final = jnp.expand_dims(log_final, range(log_final.ndim - 1, message.ndim - 1))
    # Dividing by a total of 1, as rounded, gives exactly 0 for a model without an end.
    ending = ring.divide(*(ring.sum(x, x.ndim - 1) for x in (message + log_final, message)))[..., 0]
    return jnp.where(totals.at_most(cursor.steps, 1) > 0, ending, 0)
