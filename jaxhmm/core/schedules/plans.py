"""Choose, from shapes and platform alone, the plans to try: fastest first, infallible last."""

import math
from dataclasses import replace
from typing import NamedTuple

from jaxhmm.core.problem import Problem
from jaxhmm.core.schedules.windows import Plan
from jaxhmm.core.semirings import LogSumExp, MaxPlus, Semiring, SumProduct
from jaxhmm.core.tasks import Task

SHORTEST_MARGIN = 96  # steps: enough for a chain that stays put 80% of the time to forget
CACHED_TILE = 1 << 20  # numbers: past this a tile's buffers are paged in afresh on every call
LARGEST_TILE = 1 << 24  # numbers
WORTH_SHARING = 1 << 22  # operations: less work than this does not repay waking a thread


class Shape(NamedTuple):
    sequences: int
    steps: int
    states: int

    @classmethod
    def of(cls, problem: Problem) -> "Shape":
        return cls(problem.num_sequences, problem.num_steps, problem.num_states)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _rings(task: Task, block: int) -> list[Semiring]:
    return [MaxPlus(block)] if task.best_path else [SumProduct(block), LogSumExp(block)]


def _cuts(task: Task, ring: Semiring, steps: int, chunk: int) -> list[Plan]:
    """Speculative cuts in time: one for chains that forget quickly, one for sticky chains."""
    shortest = max(SHORTEST_MARGIN, chunk // 16)
    return [
        Plan(ring, _ceil(steps, windows), margin, margin if task.looks_ahead else 0)
        for margin in (shortest, 24 * shortest)
        if (windows := steps // max(chunk, 3 * margin)) >= 4
    ]


def _ideal_lanes(states: int) -> int:
    """Enough lanes to outweigh the cost of starting each operation; few enough to stay in cache."""
    return 256 if states <= 4 else 128 if states <= 8 else 64 if states <= 32 else 32


def _tiled(task: Task, plan: Plan, shape: Shape, workers: int | None) -> Plan:
    """Share a plan's windows evenly among tiles, and these among the workers."""
    lanes = count = shape.sequences * plan.windows(shape.steps)
    if workers:
        window = (plan.run_in + plan.chunk + plan.run_out) * shape.states
        most = max(CACHED_TILE // window, _ideal_lanes(shape.states) // 2)
        most = min(most, _ideal_lanes(shape.states), max(LARGEST_TILE // window, 1))
        tiles = _ceil(count, most)
        # Below a few lanes, a step's time goes on reading the matrix, however many share it.
        if count * window * (shape.states + 16) > WORTH_SHARING:
            tiles = _ceil(tiles, workers) * workers
        lanes = _ceil(count, tiles)
    lanes_last = lanes >= 8 and shape.states <= (20 if task.best_path else 32)
    if lanes_last and lanes < count:
        lanes = _ceil(lanes, 8) * 8
    return replace(plan, lanes=lanes if workers else None, lanes_last=lanes_last)


def for_cpu(task: Task, shape: Shape, workers: int | None) -> list[Plan]:
    """`workers` is the number of threads that share the tiles, or None to forbid tiling."""
    lanes = _ideal_lanes(shape.states)
    chunk = _ceil(shape.steps, _ceil((workers or 1) * lanes, shape.sequences))
    chunk = min(chunk, max(CACHED_TILE // (2 * lanes * shape.states), 6 * SHORTEST_MARGIN))
    plans = []
    for ring in _rings(task, shape.states if task.best_path and shape.states <= 64 else 16):
        cuts = _cuts(task, ring, shape.steps, chunk)
        plans += cuts
        if not cuts or shape.sequences * shape.states**2 > 64:
            plans.append(Plan(ring, shape.steps))
        elif not ring.underflows:  # so few lanes leave room for K times the arithmetic
            coarse = Plan(ring, cuts[0].windows(shape.steps))
            plans.append(Plan(ring, cuts[0].chunk, run_in=1, coarse=coarse))
    return [_tiled(task, plan, shape, workers) for plan in plans]


def in_parallel(task: Task, shape: Shape) -> Plan:
    """Transfer matrices of transfer matrices, so that depth grows as log T for any chain."""
    ring = _rings(task, 32)[-1]
    # Windows of at least K steps keep the matrices no larger than the emissions.
    chunk = max(min(32, math.isqrt(shape.steps)), shape.states, 2)
    windows = _ceil(shape.steps, chunk)
    coarse = in_parallel(task, shape._replace(steps=windows)) if windows > 64 else None
    return Plan(ring, chunk, run_in=1, lanes_last=True, coarse=coarse or Plan(ring, windows))


def for_accelerator(task: Task, shape: Shape) -> list[Plan]:
    """A dependent step costs about as much as millions of operations, so steps must be few."""
    few_states = shape.states <= 32
    spare_arithmetic = shape.sequences * shape.states**3 <= 1 << 22
    if few_states and shape.steps > 64 and (spare_arithmetic or shape.steps > 2048):
        return [in_parallel(task, shape)]
    chunk = _ceil(shape.steps, _ceil((1 << 26) // shape.states**2 + 1, shape.sequences))
    plans = []
    for ring in _rings(task, 32 if few_states else 0):
        plans += [*_cuts(task, ring, shape.steps, chunk), Plan(ring, shape.steps)]
    unroll = 8 if shape.states <= 8 else 4
    return [replace(plan, lanes_last=few_states, unroll=unroll) for plan in plans]
