"""The best path to each state, over the steps that have not been released."""

from bisect import bisect_left
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core.recursions import Sweep, Trellis, traceback
from jaxhmm.core.semirings import MaxPlus
from jaxhmm.core.structures import Structure


def _predecessors(moves: Structure, message: Array) -> Array:
    """`[K]`: where the best move into each state comes from, at the cost of one step of a sweep."""
    # Complex numbers compare by their real parts first, so an imaginary tag follows the winner.
    tagged = lax.complex(message, -jnp.arange(len(message), dtype=message.dtype))
    return -moves.propagator(MaxPlus())(tagged).imag.astype(jnp.int32)


@jax.jit
def trace(moves: Structure, before: Array, messages: Array, length: int) -> Array:
    """`[1 + T, K]`: where the best path to each state is, from the step before a piece on.

    A state that no path reaches stands in for the best one, so that it never disagrees.
    """
    messages = jnp.concatenate([before[None], messages])
    last, states = messages[length], jnp.arange(len(before), dtype=jnp.int32)
    ends = jnp.where(last > -jnp.inf, states, last.argmax().astype(jnp.int32))

    def apart(carry: tuple) -> Array:
        step, lanes, _ = carry
        return (step > 0) & (lanes != lanes[0]).any()

    def step_back(carry: tuple) -> tuple:
        step, lanes, table = carry
        earlier = _predecessors(moves, messages[step - 1])[lanes]
        return step - 1, earlier, table.at[step - 1].set(earlier)

    table = jnp.broadcast_to(ends, messages.shape)
    met, lanes, table = lax.while_loop(apart, step_back, (length, ends, table))

    # Before the step where they meet there is one path, which is far cheaper to follow.
    steps, only = jnp.arange(len(messages))[:, None], jnp.where(states == lanes[0], 0, -jnp.inf)
    trellis = Trellis(before, moves, messages, only, steps <= met)
    best = Sweep(messages, messages, jnp.zeros_like(messages[:, :1]), jnp.zeros_like(before))
    return jnp.where(steps < met, traceback(trellis, best)[:, None], table)


class Stretch(NamedTuple):
    """Consecutive steps, and the paths through them to each state of the last."""

    entries: np.ndarray  # [K]: each path's state at the step before
    paths: np.ndarray  # [n, K]
    emission: np.ndarray  # [n, K], or [n, 0] if these steps will not be decoded again

    def then(self, later: "Stretch") -> "Stretch":
        return Stretch(
            self.entries[later.entries],
            np.concatenate([self.paths[:, later.entries], later.paths]),
            np.concatenate([self.emission, later.emission]),
        )


class Survivors(NamedTuple):
    """Stretches merge as the digits of a binary counter do, so n steps make about log n."""

    stretches: tuple[Stretch, ...] = ()

    @property
    def steps(self) -> int:
        return sum(len(stretch.paths) for stretch in self.stretches)

    def extended(self, new: Stretch) -> "Survivors":
        older = list(self.stretches)
        while older and len(older[-1].paths) < 2 * len(new.paths):
            new = older.pop().then(new)
        return Survivors((*older, new))

    def agreed(self) -> int:
        """On how many of the oldest steps all paths agree."""
        count = 0
        for paths, ends in self._ends(slice(None)):
            same = bisect_left(paths, True, key=partial(_differ, ends))
            count += same
            if same < len(paths):
                break
        return count

    def path(self, end: int, count: int) -> np.ndarray:
        """The oldest `count` states of the path that ends in state `end`."""
        parts = [np.zeros(0, np.int32)]
        for paths, column in self._ends(end):
            parts.append(paths[:count, column])
            count -= len(parts[-1])
        return np.concatenate(parts)

    def without(self, count: int) -> "Survivors":
        """Drop the oldest `count` steps."""
        kept = []
        for entries, paths, emission in self.stretches:
            if count < len(paths):
                kept.append(Stretch(entries, paths[count:], emission[count:]))
            count = max(count - len(paths), 0)
        return Survivors(tuple(kept))

    def _ends(self, columns: Any) -> list[tuple[np.ndarray, Any]]:
        """Each stretch's paths, oldest first, and which of them the newest `columns` continue."""
        found = []
        for stretch in reversed(self.stretches):
            found.append((stretch.paths, columns))
            columns = stretch.entries[columns]
        return found[::-1]


def _differ(columns: Any, row: np.ndarray) -> bool:
    states = row[columns]
    return bool(np.count_nonzero(states != states[0]))
