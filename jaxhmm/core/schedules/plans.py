"""Choose, from shapes and platform, the plans to try: fastest first, infallible last."""

import math
from dataclasses import replace
from typing import NamedTuple

from jaxhmm.core.problem import Problem
from jaxhmm.core.schedules.cutting import Plan, Verdict
from jaxhmm.core.semirings import LogSumExp, MaxPlus, Semiring, SumProduct
from jaxhmm.core.structures import Dense, Structure
from jaxhmm.core.tasks import Task

SHORTEST_MARGIN = 96  # steps: enough for a chain that stays put 80% of the time to forget
CACHED_TILE = 1 << 20  # numbers: past this a tile's buffers are paged in afresh on every call
LARGEST_TILE = 1 << 24  # numbers
LARGEST_TABLE = 1 << 25  # numbers in one sequence's [T, K]: past this, it is never held whole
MOST_WINDOWS = 1 << 16  # of one sequence, so that their seams take a bounded room
LONGEST_SCANNED = 1 << 10  # steps: the plain scan finishes fewer in the time that planning takes
WORTH_PLANNING = 1 << 10  # moves: on fewer, a shortcut saves nothing and is slower to compile
WORTH_SHARING = 1 << 22  # operations: less work than this does not repay waking a thread


class Shape(NamedTuple):
    sequences: int
    steps: int
    states: int
    moves: int
    kind: type[Structure] | None  # None if the moves vary in time
    one_way: bool = False  # whether no path can return to a state, so that the chain never forgets
    wide: bool = False  # whether it is in float64

    @classmethod
    def of(cls, problem: Problem) -> "Shape":
        kind = None if problem.varying else type(problem.transition)
        moves = max(problem.num_moves, problem.num_states)
        sizes = problem.num_sequences, problem.num_steps, problem.num_states, moves
        return cls(*sizes, kind, problem.transition.one_way, problem.log_initial.dtype == "float64")

    @property
    def dense(self) -> bool:
        return self.kind in (Dense, None)

    @property
    def prefers_lanes(self) -> bool:
        return self.kind is not None and self.kind.prefers_lanes

    @property
    def long(self) -> bool:
        return self.steps * self.states > LARGEST_TABLE and self.kind is not None

    @property
    def tiny(self) -> bool:
        return self.sequences * self.steps * self.moves < WORTH_PLANNING

    @property
    def small(self) -> bool:
        """Whether one program on one core is done before host threads would be."""
        work = self.sequences * self.steps * (self.moves + 16 * self.states)
        known = isinstance(work, int)  # a size may be symbolic
        return known and work < 3 * WORTH_SHARING and not self.long


class Hints(NamedTuple):
    """What a concrete transition matrix suggests. A hint changes the time, never the answer."""

    well_connected: bool | None = None  # see `underflow.py`
    sticky: bool = False  # some state is likely to outlast the shortest margin
    absorbing: bool = False  # some state is never left, so the chain never forgets


def most_counting_lanes(problem: Problem) -> int:
    """Each lane counts its own moves, so only this many may do so at once."""
    return max(LARGEST_TILE // problem.num_moves, 2)


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _rings(
    task: Task, shape: Shape, block: int, well_connected: bool | None = None
) -> list[Semiring]:
    if task.best_path:
        return [MaxPlus(block)]
    if shape.kind is None:  # exponentials of the moves would cost as much as plain numbers save
        return [LogSumExp(block)]
    return [SumProduct(block, well_connected), LogSumExp(block)]


def _cuts(task: Task, ring: Semiring, shape: Shape, chunk: int) -> list[Plan]:
    """Speculative cuts in time, for chains that are quick and slow to forget."""
    # Sums forget digit by digit, so twice the digits take twice as long. A small call can afford
    # a margin more easily than a second attempt, but a fit would pay for it at every step.
    doublings = (shape.wide and not task.best_path) + (shape.small and not task.pooled)
    shortest = max(SHORTEST_MARGIN << doublings, chunk // 16)
    cuts = []
    for margin in shortest, 16 * shortest:
        windows = shape.steps // max(chunk, 3 * margin)
        if shape.dense and shape.states >= 512 and not task.looks_ahead:
            # Reading such a matrix takes longer than multiplying eight vectors by it.
            windows = max(windows, min(shape.steps // margin, 8 // shape.sequences))
        if windows >= 4:
            cuts.append(Plan(ring, _ceil(shape.steps, windows), margin, margin * task.looks_ahead))
    return cuts


def _ideal_lanes(task: Task, states: int) -> int:
    """Enough lanes to outweigh the cost of starting each operation; few enough to stay in cache."""
    if task.best_path:
        return 128 if states <= 8 else 32
    if task.looks_ahead:  # it keeps two tables
        return 128 if states <= 8 else 64 if states <= 32 else 16
    return 256 if states <= 4 else 128 if states <= 8 else 64 if states <= 32 else 32


def _tiled(task: Task, plan: Plan, shape: Shape, workers: int | None) -> Plan:
    """Share a plan's windows evenly among tiles, and these among the workers."""
    lanes = count = shape.sequences * plan.windows(shape.steps)
    multiplies = plan.ring.underflows and shape.dense
    if workers:
        window = (plan.run_in + plan.chunk + plan.run_out) * (
            shape.states if shape.kind else shape.moves
        )
        most = max(CACHED_TILE // window, _ideal_lanes(task, shape.states) // 2)
        most = min(most, _ideal_lanes(task, shape.states), max(LARGEST_TILE // window, 1))
        tiles = _ceil(count, most)
        if count * window * (shape.moves // shape.states + 16) > WORTH_SHARING:
            tiles = _ceil(tiles, workers) * workers
        # A large product's time goes on reading the matrix, so lanes share it for free; and XLA
        # multiplies a lone vector by a transposed matrix thirty times too slowly.
        fewest = min(max(count, 2), 4) if multiplies and shape.states > 64 else 1
        lanes = max(_ceil(count, tiles), fewest)
    # XLA takes seconds to compile a matrix product with only a few dozen columns.
    enough = 33 if multiplies and shape.states > 8 else 8
    lanes_last = lanes >= enough and (
        shape.prefers_lanes or shape.states <= (20 if task.best_path else 32)
    )
    if lanes_last and lanes < count:
        lanes = max(lanes // 16, 1) * 16 if shape.prefers_lanes else _ceil(lanes, 8) * 8
    # Along the states, XLA does better with the plain reductions of a log-sum-exp.
    ring = LogSumExp() if isinstance(plan.ring, LogSumExp) and not lanes_last else plan.ring
    return replace(plan, ring=ring, lanes=lanes if workers else None, lanes_last=lanes_last)


def for_cpu(task: Task, shape: Shape, workers: int | None, hints: Hints) -> list[Plan]:
    """`workers` is the number of threads that share the tiles, or None to forbid tiling."""
    lanes = _ideal_lanes(task, shape.states)
    chunk = _ceil(shape.steps, _ceil((workers or 1) * lanes, shape.sequences))
    chunk = min(chunk, max(CACHED_TILE // (2 * lanes * shape.states), 6 * SHORTEST_MARGIN))
    chunk = max(chunk, _ceil(shape.steps, MOST_WINDOWS))
    block = shape.states if task.best_path and shape.states <= 64 else 16
    rings = _rings(task, shape, block, hints.well_connected)
    plans = [plan for ring in rings for plan in _ways_to_cut(task, ring, shape, chunk, hints)]
    return _in_bounded_memory(task, shape, [_tiled(task, plan, shape, workers) for plan in plans])


def _in_bounded_memory(task: Task, shape: Shape, plans: list[Plan]) -> list[Plan]:
    """For a long sequence, windows that run in turn take the place of the uncut plans."""
    if not shape.long:
        return plans
    chunk = max(CACHED_TILE // shape.states, math.isqrt(shape.steps) * task.looks_ahead, 1)
    last = Plan(MaxPlus(16) if task.best_path else LogSumExp(), chunk, run_in=1, chained=True)
    return [*(plan for plan in plans if plan.run_in), last]


def _ways_to_cut(task: Task, ring: Semiring, shape: Shape, chunk: int, hints: Hints) -> list[Plan]:
    cuts, whole = _cuts(task, ring, shape, chunk), Plan(ring, shape.steps)
    if not shape.dense:  # large ones fill the vector units as they are, and are slow to forget
        worth_a_try = (shape.prefers_lanes or shape.states <= 32) and not shape.one_way
        return [*cuts[:worth_a_try], whole]
    if not cuts or shape.sequences * shape.states**2 > 64:
        # A failed cut must cost little beside the uncut sequence, or else be unlikely.
        dear = (shape.states > 64 or hints.absorbing) if task.best_path else not ring.underflows
        no_gain = isinstance(ring, LogSumExp) and shape.states > 32
        return [whole] if no_gain or (dear and hints.sticky) else [*cuts, whole]
    if ring.underflows:
        return cuts[:1] if shape.states <= 4 else cuts
    # So few lanes leave the vector units room for transfer matrices, at K times the arithmetic.
    coarse = Plan(ring, cuts[0].windows(shape.steps))
    exact = Plan(ring, cuts[0].chunk, run_in=1, coarse=coarse)
    likely_to_fail = hints.sticky and (shape.states <= 4 or not task.best_path)
    return [exact, whole] if likely_to_fail else [cuts[0], exact, whole]


def for_repair(task: Task, failed: Plan, verdict: Verdict, states: int) -> Plan | None:
    """The plan for the windows beside broken seams, if redoing those alone is likely to do."""
    # Where some seams hold, a few times the margin is nearly always enough.
    if task.pooled or not 0 < verdict.share_broken < 0.75:
        return None
    lanes = min(failed.lanes or 1, 40 if failed.ring.underflows and states > 8 else 16)
    return replace(failed, run_in=4 * failed.run_in, run_out=4 * failed.run_out, lanes=lanes)


def after_failure(task: Task, failed: Plan, verdict: Verdict, remaining: list[Plan]) -> list[Plan]:
    """The plans that are still worth trying."""
    if not verdict.sound.all():
        remaining = [plan for plan in remaining if not plan.ring.underflows]
    if (broken := verdict.share_broken) > 0:
        # In max-plus the plan that cannot fail is quick enough to make long odds a poor bet.
        margin = math.inf if task.best_path and broken > 0.5 else failed.run_in
        remaining = [plan for plan in remaining if not plan.speculative or plan.run_in > margin]
    return remaining


def in_parallel(task: Task, shape: Shape) -> Plan:
    """Transfer matrices of transfer matrices, so that depth grows as log T for any chain."""
    ring = _rings(task, shape, 32)[-1]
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
    chunk = _ceil(shape.steps, _ceil((1 << 26) // shape.moves + 1, shape.sequences))
    plans = []
    for ring in _rings(task, shape, 32 if few_states else 0):
        plans += [*_cuts(task, ring, shape, chunk), Plan(ring, shape.steps)]
    # Unrolling saves launches, but is not worth its compile time in a fallback.
    unroll = 8 if shape.states <= 8 else 4
    fastest, *others = (replace(plan, lanes_last=few_states) for plan in plans)
    return [replace(fastest, unroll=unroll), *others]
