"""What a fit returns."""

import math
import reprlib
from dataclasses import dataclass, field
from typing import Literal

import jax
import numpy as np

from jaxhmm.fitting.objective import Objective, Point
from jaxhmm.model import HMM

Stop = Literal["converged", "max_steps", "interrupted", "diverged"]
NO_DATA = 1e-6  # expected visits, for sequences of average weight


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and how the fit went."""

    model: HMM = field(repr=False)
    log_likelihood: float
    """Of `model`, weighted, and summed in float64. With labels, it is that of data and labels."""
    history: np.ndarray = field(repr=False)
    """The log-likelihood plus the log prior, at the start and after each step."""
    stop: Stop
    """Why it stopped."""
    num_params: int
    """How many parameters were free."""
    num_observations: float
    """The weighted number of steps at which something was observed."""
    notes: tuple[str, ...]
    """Which parameters the data did not determine."""

    @property
    def converged(self) -> bool:
        return self.stop == "converged"

    @property
    def aic(self) -> float:
        return 2 * self.num_params - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.num_params * math.log(self.num_observations) - 2 * self.log_likelihood

    @classmethod
    def of(cls, objective: Objective, point: Point, history: list[float], stop: Stop) -> "Fit":
        return cls(
            objective.released(point.model),
            float(point.log_likelihood),
            np.array(history),
            stop,
            objective.space.num_params,
            float(objective.summary.observations),
            _notes(point, NO_DATA * objective.summary.mean_weight),
        )


def _notes(point: Point, least: float) -> tuple[str, ...]:
    point, notes = jax.tree.map(np.asarray, point), []
    model = point.model
    visits, departures = point.flows.T
    stuck = (visits >= least) & (departures < least) & (model.final_logits is None)
    for which, note in (
        (visits < least, "These states got no data, so their parameters were not learned"),
        (stuck, "No move starts from these states, so their rows were not learned"),
    ):
        if which.any():
            notes.append(
                f"{note}: {reprlib.repr([model.states[i] for i in np.flatnonzero(which)])}."
            )
    for role, at_limit in zip(model.emission.roles(), point.at_limits, strict=True):
        if at_limit:
            notes.append(f"emission.{role.name} is at its limit: the data would push it further.")
    return tuple(notes)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Fits with different numbers of states. It prints as a table."""

    fits: dict[int, Fit]

    @property
    def best(self) -> Fit:
        """The fit with the least BIC."""
        return min(self.fits.values(), key=lambda fit: fit.bic)

    def __repr__(self) -> str:
        lines = [f"{'states':>6} {'params':>6} {'log L':>14} {'AIC':>14} {'BIC':>14}  stop"]
        for size, fit in self.fits.items():
            scores = " ".join(f"{x:14.3f}" for x in (fit.log_likelihood, fit.aic, fit.bic))
            best = ", least BIC" * (fit is self.best)
            lines.append(f"{size:6} {fit.num_params:6} {scores}  {fit.stop}{best}")
        return "\n".join(lines)
