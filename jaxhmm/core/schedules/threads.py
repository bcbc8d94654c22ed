"""Run tiles on all cores, for concrete inputs on a CPU.

One compiled scan keeps about one core busy, so host threads each take tiles. Outside a compiled
program a fallback is also compiled only when needed, and runs only on the sequences that need it.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.schedules import chained, host, plans, transfer
from jaxhmm.core.schedules.compiled import mark_failures
from jaxhmm.core.schedules.cutting import Edges, Plan, Verdict, join
from jaxhmm.core.schedules.tiles import solve_tiles
from jaxhmm.core.structures import Dense
from jaxhmm.core.tasks import LIKELIHOOD, VITERBI, Answer, Task
from jaxhmm.core.underflow import least_move


def suits(problem: Problem) -> bool:
    """Whether a concrete problem is not empty, and lies on one CPU device."""
    if host.debugging():
        return False
    arrays = [x for x in jax.tree.leaves(problem) if isinstance(x, jax.Array)]
    devices: set[Any] = {device for x in arrays for device in x.sharding.device_set}
    return [device.platform for device in devices] == ["cpu"] and problem.data.size > 0


def solve(task: Task, problem: Problem) -> Outcome:
    batch, observations = problem.lengths.shape, problem.data
    outcome = jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), solve_flat(task, problem))
    outcome = outcome._replace(log_weight=outcome.log_weight.astype(problem.log_initial.dtype))
    all_finite = np.isfinite(outcome.log_weight).all()
    outcome = jax.device_put(outcome, observations.device if observations.committed else None)
    return outcome if all_finite else mark_failures(problem, outcome)


def hints(problem: Problem) -> plans.Hints:
    if problem.varying or not isinstance(problem.transition, Dense):
        return plans.Hints(well_connected=False)
    matrix = np.asarray(problem.transition.matrix)
    return plans.Hints(
        well_connected=bool(matrix.min() >= math.log(least_move(problem.log_initial))),
        sticky=bool(matrix.diagonal().max() * plans.SHORTEST_MARGIN > -1),
        absorbing=bool((matrix.diagonal() == 0).any()),
    )


def solve_flat(task: Task, problem: Problem) -> Outcome:
    remaining = plans.for_cpu(task, plans.Shape.of(problem), host.WORKERS, hints(problem))
    rows, problem = np.arange(problem.num_sequences), _on_device(problem)
    outcome: Any = None
    retried: Any
    while True:
        plan, *remaining = remaining
        if plan.chained or plan.coarse:
            outcome = retried = None  # these take the whole batch, and need the room
        if plan.chained:
            return jax.device_get(_compiled(_chained, task, plan, problem)(problem))
        if plan.coarse:
            return _by_transfer(task, plan, problem)
        retried, verdict = _attempt(task, plan, problem, rows)
        if task.pooled and not verdict.holds.all():  # the totals hold the failures too
            held = rows[verdict.holds]
            totals = _attempt(task, plan, problem, held)[0].totals if len(held) else ()
            retried = retried._replace(totals=totals)
        if outcome is None:
            outcome = retried
        else:
            _store(outcome, retried, rows)
            outcome = outcome._replace(totals=host.plus(outcome.totals, retried.totals))
        rows = rows[~verdict.holds]
        if not len(rows):
            return outcome
        remaining = plans.after_failure(task, plan, verdict, remaining)


def _on_device(problem: Problem) -> Problem:
    """Once, rather than for each tile."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), problem)


def _chained(task: Task, plan: Plan, problem: Problem) -> Outcome:
    return chained.solve(task, plan, problem.flattened())


def _by_transfer(task: Task, plan: Plan, problem: Problem) -> Outcome:
    rows = np.arange(problem.num_sequences)
    ids = _windows_of(plan, problem, rows).ravel()
    crossing = _solve_windows(transfer.TRANSFER_MATRIX, plan, problem, ids)
    program = _compiled(transfer.solve_coarse, task, plan, problem, crossing)
    log_weight, edges = program(problem, crossing)
    outcome = (
        _attempt(task, plan, problem, rows, edges)[0] if edges else Outcome(log_weight, (), ())
    )
    return outcome._replace(log_weight=transfer.with_crossings(np.asarray(log_weight), crossing))


def _attempt(
    task: Task, plan: Plan, problem: Problem, rows: np.ndarray, edges: Edges | None = None
) -> tuple[Outcome, Verdict]:
    """Solve the sequences numbered `rows`, in NumPy arrays."""
    ids, lengths = _windows_of(plan, problem, rows), np.asarray(problem.lengths).ravel()[rows]
    answer = _solve_windows(task, plan, problem, ids.ravel(), edges)
    with np.errstate(all="ignore"):  # seams hold -inf, and a failed attempt holds anything
        outcome, verdict = join(plan, answer, lengths, problem.num_steps)
        if not (wider := plans.for_repair(task, plan, verdict, problem.num_states)):
            return outcome, verdict
        broken = np.pad(verdict.broken & verdict.sound[:, None], [(0, 0), (1, 1)])
        beside = broken[:, :-1] | broken[:, 1:]
        _store(answer, _solve_windows(task, wider, problem, ids[beside]), beside.ravel())
        return join(plan, answer, lengths, problem.num_steps)


def _windows_of(plan: Plan, problem: Problem, rows: np.ndarray) -> np.ndarray:
    """`[rows, windows]`: their numbers."""
    windows = plan.windows(problem.num_steps)
    return (rows[:, None] * windows + np.arange(windows)).astype(np.int32)


def _solve_windows(
    task: Task, plan: Plan, problem: Problem, ids: np.ndarray, edges: Edges | None = None
) -> Answer:
    count, lanes = problem.num_sequences * plan.windows(problem.num_steps), plan.lanes or 1
    lanes *= _tiles_in_a_call(task, -(-count // lanes)) if len(ids) == count else 1
    filler = np.full(-len(ids) % lanes, count, np.int32)
    tiles = np.concatenate([ids, filler]).reshape(-1, lanes)
    program = _compiled(solve_tiles, task, plan, problem, tiles[0], edges)
    answer = jax.tree.map(
        lambda x: host.aligned_empty((tiles.size, *x.shape[1:]), x.dtype),
        program.out_info._replace(totals=()),
    )
    totals, x64 = host.OrderedSum(), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def work(share: range) -> None:
        with jax.enable_x64(x64):
            queued = [(tile, program(problem, tiles[tile], edges)) for tile in share]
        for tile, parts in queued:
            _store(answer, parts, slice(tile * lanes, (tile + 1) * lanes))
            totals.add(tile, jax.tree.map(lambda x: np.asarray(x, np.float64), parts.totals))

    size = min(host.QUEUED_TILES, -(-len(tiles) // host.WORKERS))
    host.share_out(work, [range(len(tiles))[i : i + size] for i in range(0, len(tiles), size)])
    return jax.tree.map(lambda x: x[: len(ids)], answer)._replace(totals=totals.value)


def _tiles_in_a_call(task: Task, tiles: int) -> int:
    """Starting a call costs a tenth of a tile; but a large result would leave the cache."""
    each = -(-tiles // host.WORKERS)
    most = host.JOINED_TILES if task in (LIKELIHOOD, VITERBI) else 1
    return max(count for count in range(1, most + 1) if each % count == 0)


def _store(whole: Any, part: Any, rows: Any) -> None:
    """Copy all but the totals of one outcome or answer into some rows of another."""
    arrays = (jax.tree.leaves(x._replace(totals=())) for x in (whole, part))
    for target, source in zip(*arrays, strict=True):
        target[rows] = np.asarray(source)


def _compiled(function: Callable, task: Task, plan: Plan, *arguments: Any) -> Any:
    """Compile here, once: worker threads do not inherit the caller's JAX settings."""
    leaves, layout = jax.tree.flatten(arguments)
    types = tuple((x.shape, x.dtype) for x in leaves)
    (device,) = arguments[0].data.devices()
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    return _compile(function, task, plan, layout, types, device, x64)


@lru_cache(maxsize=256)
def _compile(
    function: Callable, task: Task, plan: Plan, layout: Any, types: tuple, device: Any, x64: bool
) -> Any:
    arguments = layout.unflatten(jax.ShapeDtypeStruct(*kind) for kind in types)
    with jax.default_device(device):
        lowered = jax.jit(partial(function, task, plan)).lower(*arguments)
    if arguments[0].num_sequences == plan.lanes == 1:  # no other tile wants the other cores
        return lowered.compile()
    return host.compile_for_one_core(lowered)
