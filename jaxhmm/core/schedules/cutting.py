"""Cut sequences into windows, solve a tile of windows side by side, and join the answers.

A window owns `chunk` steps and also reads a margin on each side. Chains forget their start, so
past the margin its messages are usually the true ones; where two windows overlap we check that
they are. A sequence that is not cut is one window with no margins.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.recursions import Trellis
from jaxhmm.core.schedules import pooling
from jaxhmm.core.semirings import Semiring
from jaxhmm.core.summation import accurate_sum
from jaxhmm.core.tasks import Answer, Task
from jaxhmm.core.window import Window


@dataclass(frozen=True)
class Plan:
    """One way to run a task."""

    ring: Semiring
    chunk: int  # steps that each window owns
    run_in: int = 0
    run_out: int = 0
    lanes: int | None = None  # windows in a tile; None takes them all, and keeps a batch sharded
    lanes_last: bool = False  # whether vector units run across windows rather than states
    unroll: int = 1
    coarse: "Plan | None" = None  # the plan for the chain of transfer matrices, if it uses them
    chained: bool = False  # whether its windows run in turn

    @property
    def speculative(self) -> bool:
        """Whether it guesses the messages at the seams."""
        return self.run_in > 0 and self.coarse is None and not self.chained

    def windows(self, steps: int) -> int:
        return -(-steps // self.chunk)


class Edges(NamedTuple):
    """Log messages `[B, windows, K]` for the step before each window, and for its last step."""

    before: Array
    after: Array


class Verdict(NamedTuple):
    """How each sequence `[B]` fared in the checks."""

    sound: Array  # whether nothing was lost to underflow
    seams: Array  # [B, windows - 1]: those that lie within it
    broken: Array  # [B, windows - 1]: those at which the two windows disagree

    @property
    def holds(self) -> Array:
        return self.sound & ~self.broken.any(-1)

    @property
    def share_broken(self) -> float:
        """Of the seams of the worst sound sequence, for a verdict in NumPy."""
        shares = self.broken.sum(1) / np.maximum(self.seams.sum(1), 1)
        return float(shares[self.sound].max(initial=0))


def pinned(states: Array, like: Array, axis: int) -> Array:
    """Log messages that allow only `states`, along a new `axis` the size of `like`'s first."""
    return jnp.log(jax.nn.one_hot(states, len(like), dtype=like.dtype, axis=axis))


def solve_tile(
    task: Task, plan: Plan, problem: Problem, ids: Array | None, edges: Edges | None = None
) -> Answer:
    """Solve the windows numbered `ids`, sequence by sequence, or else all of them.

    Each array of the answer, but for its totals, has the windows as its first axis. A number past
    the last window only fills the tile.
    """
    problem = problem.flattened()
    logs, tile = _load(plan, problem, ids, edges)
    start, stop = plan.run_in, plan.run_in + plan.chunk
    windows = Window.of(plan.ring, logs, start, stop, axis=1 if plan.lanes_last else 2)

    def solve(window: Window) -> Answer:
        answer = task.run(window)
        steps = jax.tree.map(lambda x: x[start:stop], answer.steps)
        return answer._replace(steps=steps, seams=answer.seams if plan.speculative else ())

    if plan.lanes_last:
        answer = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), solve(windows))
    else:
        moves = 1 if logs.varying else None
        axes: Any = replace(logs, initial=0, transition=moves, emission=1, final=0, active=1)  # type: ignore[arg-type]
        answer = jax.vmap(solve, (replace(windows, logs=axes, trellis=axes, offset=1),))(windows)  # type: ignore[arg-type]
    if not task.pooled:
        return answer
    assert problem.pool is not None
    totals = pooling.add_up(problem.pool.tally, tile, answer, cached=plan.lanes is not None)
    return answer._replace(steps=(), sums=(), totals=totals)


def _load(
    plan: Plan, problem: Problem, ids: Array | None, edges: Edges | None
) -> tuple[Trellis, pooling.Tile]:
    """Each window as a small problem of its own: `[N, K, lanes]`, or else `[N, lanes, K]`."""
    windows = plan.windows(problem.num_steps)
    offsets = jnp.arange(-plan.run_in, plan.chunk + plan.run_out)

    def per_window(x: Array) -> Array:  # [B, windows, ...] -> [lanes, ...]
        x = x.reshape(-1, *x.shape[2:])
        return x if ids is None else x.at[ids].get(mode="clip")

    grid = problem.num_sequences, windows
    lengths = per_window(jnp.broadcast_to(problem.lengths[:, None], grid))
    starts = per_window(jnp.broadcast_to(plan.chunk * jnp.arange(windows), grid))

    times = offsets[:, None] + starts[None]

    def pick(x: Array, *index: Array) -> Array:
        return x.at[index].get(mode="clip", wrap_negative_indices=False)

    def cut(x: Array) -> Array:  # [B, T, ...] -> [N, ...], with lanes
        whole = offsets.size == problem.num_steps == plan.chunk
        if ids is None:
            steps = plan.chunk * jnp.arange(windows)[:, None] + offsets[None]
            x = x if whole else per_window(jnp.take(x, steps, 1, mode="clip"))
            return _lanes_last(x) if plan.lanes_last else x.swapaxes(0, 1)
        if not plan.lanes_last:
            return pick(x, ids[None] // windows, times)
        x = pick(x, ids) if whole else pick(x, ids[:, None] // windows, times.T)
        return _unfused(_lanes_last, x, always=ids[0] >= 0)

    def edge(holds_end: Array, weights: Array, message: Array) -> Array:
        chosen = jnp.where(holds_end[:, None], weights[None], message)
        return chosen.T if plan.lanes_last else chosen

    observations = jax.tree.map(cut, problem.observations)
    if plan.lanes_last:  # an emission takes the lanes before its own axes; XLA folds this away
        observations = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 1), observations)
    emission = observations if problem.emit is None else problem.emit(observations)
    emission = emission.swapaxes(1, 2) if plan.lanes_last else emission
    if (
        plan.coarse or plan.chained
    ):  # the message for the step before a window already holds its emission
        emission = jnp.where(offsets[:, None, None] < 0, 0, emission)
    before, after = map(per_window, edges) if edges else jnp.zeros(2, emission.dtype)
    logs = Trellis(
        edge(times[0] <= 0, problem.log_initial, before),
        jax.tree.map(cut, problem.transition) if problem.varying else problem.transition,
        emission,
        edge(times[-1] >= lengths - 1, problem.log_final, after),
        jnp.expand_dims((times >= 0) & (times < lengths[None]), 1 if plan.lanes_last else 2),
        problem.varying,
        plan.unroll,
    )
    weights = problem.pool.weights if problem.pool else jnp.ones(problem.num_sequences)
    weights = per_window(jnp.broadcast_to(weights[:, None], grid))
    return logs, pooling.Tile(
        jax.tree.map(lambda x: x[plan.run_in : plan.run_in + plan.chunk], observations),
        weights if ids is None else jnp.where(ids < math.prod(grid), weights, 0),
        -starts,
        lengths - 1 - starts,
    )


def _lanes_last(x: Array) -> Array:
    # XLA transposes a matrix far faster than three axes.
    return x.reshape(len(x), -1).T.reshape(*x.shape[1:], len(x))


def _unfused(transpose: Callable[[Array], Array], x: Array, always: Array) -> Array:
    """Keep a transposition apart: XLA would redo it, a number at a time, in each consumer.

    A branch is the one thing that XLA's CPU back end never fuses across.
    """
    shape = jax.eval_shape(transpose, x).shape
    return lax.cond(
        always, lambda: transpose(x).ravel(), lambda: jnp.zeros_like(x).ravel()
    ).reshape(shape)


def total_weight(log_weights: Any) -> Any:
    """Add up `[B, windows]`; on the host, into float64."""
    on_host = isinstance(log_weights, np.ndarray)
    return accurate_sum(log_weights.astype(np.float64) if on_host else log_weights, 1)


def join(plan: Plan, answer: Answer, lengths: Any, steps: int) -> tuple[Outcome, Verdict]:
    """Put together the answers for all windows of some sequences, in NumPy or in JAX."""
    xp, size, windows = answer.log_weight.__array_namespace__(), len(lengths), plan.windows(steps)
    totals, answer = answer.totals, answer._replace(totals=())
    answer = jax.tree.map(lambda x: x.reshape(size, windows, *x.shape[1:]), answer)
    outcome = Outcome(
        total_weight(answer.log_weight),
        jax.tree.map(
            lambda x: x.reshape(size, windows * plan.chunk, *x.shape[3:])[:, :steps], answer.steps
        ),
        jax.tree.map(lambda x: accurate_sum(x, 1) if windows > 1 else x[:, 0], answer.sums),
        totals,
    )
    sound = ~(xp.isnan(outcome.log_weight) & plan.ring.underflows)
    seams = plan.chunk * xp.arange(1, windows)[None] < lengths[:, None]
    broken, dtype = xp.zeros_like(seams), answer.log_weight.dtype
    for seam in answer.seams:
        ours, theirs = seam[:, 1:, 0].astype(dtype), seam[:, :-1, 1].astype(dtype)
        # Two runs that have forgotten their starts still differ by accumulated rounding.
        close = abs(ours - theirs) < float(xp.finfo(dtype).eps) * (64 + 8 * abs(ours))
        broken = broken | (seams & ~(close | (ours == theirs)).all(2))
    return outcome, Verdict(sound, seams, broken)
