"""Follow an optimiser until it stops, and lose nothing on the way."""

import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.core import checks
from jaxhmm.fitting.objective import Objective, Point, check_scores
from jaxhmm.fitting.result import Stop

QUIET_SECONDS = 2.0  # before a progress bar appears


class Stopping(NamedTuple):
    max_steps: int
    tol: float
    progress: bool | None

    def check(self) -> "Stopping":
        if operator.index(self.max_steps) < 0:
            raise ValueError(f"max_steps is {self.max_steps}, but cannot be negative.")
        if np.isnan(self.tol):
            raise ValueError("tol is NaN; give a gain in log-likelihood, or 0 to take every step.")
        return self


class Climb(NamedTuple):
    point: Point
    history: list[float]
    stop: Stop


@contextmanager
def progress_bar(title: str, total: int, shown: bool | None) -> Iterator[Any]:
    """Yields a function that takes the steps just done, and the objective."""
    if shown is None:
        shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not shown:
        yield lambda steps, objective: None
        return
    from tqdm import tqdm  # only now, to keep `import jaxhmm` quick

    with tqdm(desc=title, total=total, delay=QUIET_SECONDS, leave=False, unit="step") as bar:

        def advance(steps: int, objective: float) -> None:
            bar.set_postfix_str(f"log L {objective:.3f}", refresh=False)
            bar.update(steps)

        yield advance


def follow(
    objective: Objective,
    points: Iterator[tuple[int, Point]],
    stopping: Stopping,
    *,
    patience: int = 4,
    ascends: bool = True,
) -> Climb:
    """`points` gives the start, and then each later point, with the steps taken to reach it.

    It has converged when `patience` points have gained less than `tol`, or when they run out.
    If they need not ascend, the best is kept, and the last few must also have stopped swinging.
    """
    _, kept = next(points)
    check_scores(objective.corpus, kept.scores)
    history, steps = [float(kept.objective)], 0
    # Rounding a parameter moves every observation's score alike, which can hide a small gain.
    noise = np.finfo(checks.default_float()).eps * objective.corpus.num_observations
    patience *= 3 if noise > stopping.tol else 1
    stop: Stop = "max_steps"
    try:
        with progress_bar("fitting", stopping.max_steps, stopping.progress) as advance:
            while steps < stopping.max_steps and stop == "max_steps":
                taken, point = next(points, (0, None))
                if point is None:
                    stop = "converged"
                elif not np.isfinite(point.objective):
                    stop = "diverged"
                else:
                    kept = point if ascends or point.objective > kept.objective else kept
                    history.append(float(point.objective))
                    steps += taken
                    advance(taken, history[-1])
                    recent = history[-patience - 1 :]
                    gain = max(recent) - (recent[0] if ascends else min(recent) + 4 * noise)
                    if len(recent) > patience and stopping.tol > max(gain, 0):
                        stop = "converged"
    except KeyboardInterrupt:
        stop = "interrupted"
    return Climb(kept, history, stop)
