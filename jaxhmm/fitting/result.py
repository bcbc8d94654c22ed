"""What a fit returns."""

import math
import reprlib
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxhmm.fitting.estimates import StandardErrors
from jaxhmm.fitting.objective import Objective, Point
from jaxhmm.fitting.prior import Pseudocounts
from jaxhmm.fitting.space import Space
from jaxhmm.fitting.summary import Summary, summary
from jaxhmm.model import HMM
from jaxhmm.printing import Call

Stop = Literal["converged", "max_steps", "interrupted", "diverged"]
NO_DATA = 1e-6  # expected visits, for sequences of average weight


class Setup(NamedTuple):
    """The options of a fit, which its standard errors must share."""

    space: Space  # in NumPy, without its anchor
    prior: Pseudocounts | None
    labels: Any  # as given
    weights: Any

    def about(self, model: HMM) -> tuple[Space, Pseudocounts | None]:
        anchor = jax.tree.structure(self.space.free).unflatten(jax.tree.leaves(model))
        floor, prior = jax.tree.map(lambda x: np.asarray(x, float), (self.space.floor, self.prior))
        return self.space._with(anchor=anchor, floor=floor), prior


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and how the fit went."""

    model: HMM
    log_likelihood: float
    """Of `model`, weighted, and summed in float64. With labels, it is that of data and labels."""
    history: np.ndarray
    """The log-likelihood plus the log prior, at the start and after each step."""
    stop: Stop
    """Why it stopped."""
    num_params: int
    """How many parameters were free."""
    num_observations: float
    """The weighted number of steps at which something was observed."""
    notes: tuple[str, ...]
    """Which parameters the data did not determine."""
    setup: Setup

    def __repr__(self) -> str:
        names = "log_likelihood", "aic", "bic"
        scores = {name: round(getattr(self, name), 3) for name in names}
        counts = {"num_params": self.num_params, "num_observations": self.num_observations}
        notes = {"notes": self.notes} if self.notes else {}
        return repr(
            Call("Fit", {"model": self.model, **scores, **counts, "stop": self.stop, **notes})
        )

    def summary(self, errors: StandardErrors | None = None) -> Summary:
        """Tables of the model and its scores; with `standard_errors`, if they are given."""
        return summary(self, errors)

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
    def of(
        cls,
        objective: Objective,
        point: Point,
        history: list[float],
        stop: Stop,
        *,
        labels: Any,
        weights: Any,
    ) -> "Fit":
        options = jax.device_get((objective.space._with(anchor=None), objective.prior))
        return cls(
            objective.released(point.model),
            float(point.log_likelihood),
            np.array(history),
            stop,
            objective.space.num_params,
            float(objective.summary.observations),
            _notes(point, NO_DATA * objective.summary.mean_weight),
            Setup(*options, labels, weights),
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
