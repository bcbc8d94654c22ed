"""Follow an optimiser until it stops, and lose nothing on the way."""

import operator
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm.core import checks
from jaxhmm.fitting import checkpoints
from jaxhmm.fitting.objective import Objective, Point
from jaxhmm.fitting.result import Stop

CHECKPOINT_SECONDS = 5.0
QUIET_SECONDS = 2.0  # before a progress bar appears


Optimiser = Callable[[Any], Iterator[tuple[int, Point, Any]]]
"""From None, or a state that it gave: that point and each later one, with the steps that were
taken to reach it, and the state to begin at it from. If they run out, it returns why."""


class Stopping(NamedTuple):
    max_steps: int
    tol: float
    progress: bool | None
    checkpoint: str | os.PathLike | None = None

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


class _Progress(NamedTuple):
    kept: Point
    steps: Any
    state: Any  # the optimiser's, at the latest point


def follow(
    objective: Objective,
    optimiser: Optimiser,
    stopping: Stopping,
    *,
    patience: int = 4,
    ascends: bool = True,
) -> Climb:
    """It has converged when `patience` points have gained less than `tol`.

    If they need not ascend, the best is kept, and the last few must also have stopped swinging.
    """
    points = optimiser(None)
    _, start, state = next(points)
    objective.check(start)
    history, now = [float(start.objective)], _Progress(start, 0, state)
    path = None if stopping.checkpoint is None else Path(stopping.checkpoint)
    identity = path and (history[0], objective.identity())
    if path and path.exists():
        history, now = checkpoints.read(path, identity, now)
        points = optimiser(now.state)
        next(points)
    # Rounding a parameter moves every observation's score alike, which can hide a small gain.
    noise = np.finfo(checks.default_float()).eps * objective.summary.observations
    patience *= 3 if noise > stopping.tol else 1

    def has_converged() -> bool:
        recent = history[-patience - 1 :]
        gain = max(recent) - (recent[0] if ascends else min(recent) + 4 * noise)
        return len(recent) > patience and stopping.tol > max(gain, 0)

    def save() -> float:
        if path and not (objective.distributed and jax.process_index()):
            checkpoints.write(path, identity, history, now)
        return time.monotonic()

    stop: Stop | None = None
    saved = -np.inf  # so that a path that cannot be written fails after one step
    try:
        with progress_bar("fitting", stopping.max_steps, stopping.progress) as advance:
            while not has_converged() and now.steps < stopping.max_steps:
                taken, point, state = next(points)
                if not np.isfinite(point.objective):
                    stop = "diverged"
                    break
                kept = point if ascends or point.objective > now.kept.objective else now.kept
                now = _Progress(kept, now.steps + taken, state)
                history.append(float(point.objective))
                advance(taken, history[-1])
                saved = save() if time.monotonic() - saved >= CHECKPOINT_SECONDS else saved
    except StopIteration as end:
        stop = end.value
    except KeyboardInterrupt:
        stop = "interrupted"
    save()
    return Climb(now.kept, history, stop or ("converged" if has_converged() else "max_steps"))
