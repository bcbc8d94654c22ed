"""Run tiles on all cores, for concrete inputs on a CPU.

One compiled scan keeps about one core busy, so host threads each take tiles. Outside a compiled
program a fallback is also compiled only when needed, and runs only on the sequences that need it.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxhmm.core.problem import Outcome, Problem
from jaxhmm.core.schedules import plans, transfer
from jaxhmm.core.schedules.compiled import mark_failures
from jaxhmm.core.schedules.windows import Plan, Verdict, join, solve_tile
from jaxhmm.core.tasks import Task

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
QUEUED_TILES = 4  # a thread starts this many at once, so that its core never waits for Python
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the other cores have their own tiles
}


def suits(problem: Problem) -> bool:
    """Whether a concrete problem is not empty, and lies on one CPU device."""
    arrays = [x for x in jax.tree.leaves(problem) if isinstance(x, jax.Array)]
    devices: set[Any] = {device for x in arrays for device in x.sharding.device_set}
    return [device.platform for device in devices] == ["cpu"] and problem.observations.size > 0


def solve(task: Task, problem: Problem) -> Outcome:
    batch, observations = problem.lengths.shape, problem.observations
    outcome = jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), _solve_flat(task, problem))
    all_finite = np.isfinite(outcome.log_weight).all()
    outcome = jax.device_put(outcome, observations.device if observations.committed else None)
    return outcome if all_finite else mark_failures(problem, outcome)


def _solve_flat(task: Task, problem: Problem) -> Outcome:
    remaining = plans.for_cpu(task, plans.Shape.of(problem), WORKERS)
    rows, outcome = np.arange(problem.num_sequences), None
    while True:
        plan, *remaining = remaining
        if plan.coarse:
            return jax.device_get(_compiled(_by_transfer, task, plan, problem)(problem))
        retried, verdict = _attempt(task, plan, problem, rows)
        if outcome is None:
            outcome = retried
        else:
            for whole, part in zip(*map(jax.tree.leaves, (outcome, retried)), strict=True):
                whole[rows] = part
        rows = rows[~(verdict.sound & verdict.joined)]
        if not len(rows):
            return outcome
        if not verdict.sound.all():
            remaining = [p for p in remaining if not p.ring.underflows]
        if (verdict.sound & ~verdict.joined).any():
            remaining = [p for p in remaining if not p.speculative or p.run_in > plan.run_in]


def _by_transfer(task: Task, plan: Plan, problem: Problem) -> Outcome:
    return transfer.solve(task, plan, problem.flattened())


def _attempt(task: Task, plan: Plan, problem: Problem, rows: np.ndarray) -> tuple[Outcome, Verdict]:
    """Solve the sequences numbered `rows`, in NumPy arrays."""
    windows, lanes = plan.windows(problem.num_steps), plan.lanes or 1
    ids = (rows[:, None] * windows + np.arange(windows)).ravel().astype(np.int32)
    tiles = np.resize(ids, (-(-len(ids) // lanes), lanes))
    program = _compiled(solve_tile, task, plan, problem, tiles[0])
    answer = jax.tree.map(lambda x: _empty((len(ids), *x.shape[1:]), x.dtype), program.out_info)
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def work(share: range) -> None:
        with jax.enable_x64(x64):
            queued = [(tile, program(problem, tiles[tile])) for tile in share]
        for tile, parts in queued:
            for whole, part in zip(*map(jax.tree.leaves, (answer, parts)), strict=True):
                room = whole[tile * lanes : (tile + 1) * lanes]
                room[...] = np.asarray(part)[: len(room)]

    size = min(QUEUED_TILES, -(-len(tiles) // WORKERS))
    shares = [range(len(tiles))[first : first + size] for first in range(0, len(tiles), size)]
    list(_pool().map(work, shares) if len(shares) > 1 else map(work, shares))
    with np.errstate(all="ignore"):  # seams hold -inf, and a failed attempt holds anything
        return join(plan, answer, np.asarray(problem.lengths).ravel()[rows], problem.num_steps)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="jaxhmm")


def _compiled(function: Callable, task: Task, plan: Plan, *arguments: Any) -> Any:
    """Compile here, once: worker threads do not inherit the caller's JAX settings."""
    leaves, layout = jax.tree.flatten(arguments)
    types = tuple((x.shape, x.dtype) for x in leaves)
    (device,) = arguments[0].observations.devices()
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    return _compile(function, task, plan, layout, types, device, x64)


@lru_cache(maxsize=256)
def _compile(
    function: Callable, task: Task, plan: Plan, layout: Any, types: tuple, device: Any, x64: bool
) -> Any:
    arguments = layout.unflatten(jax.ShapeDtypeStruct(*kind) for kind in types)
    with jax.default_device(device):
        return jax.jit(partial(function, task, plan)).lower(*arguments).compile(COMPILER_OPTIONS)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array aligned so that JAX can adopt it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
