"""Standard errors and confidence intervals, from the observed information."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm.fitting.curvature import Chart, Entries, Local, Surface, jacobian
from jaxhmm.fitting.estimates import Estimate, StandardErrors
from jaxhmm.fitting.natural import Parameter, axis_labels
from jaxhmm.fitting.objective import Objective
from jaxhmm.fitting.precision import in_float64
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Fit
from jaxhmm.fitting.space import Frozen, Space
from jaxhmm.fitting.streams import FIELDS, source_of
from jaxhmm.model import HMM, ready
from jaxhmm.transitions.dynamics import Listed

MOST_GAIN = 0.1  # log-likelihood that may be left: the estimate is within half a standard error
MOST_ROUNDS = 20
# Slopes and curvatures, in units of a change that matters:
SPENT = 1e-2  # near the end of its range, a parameter with less has arrived there
IDLE = 1e-4  # a direction with less is not followed
FLAT = 1e-6  # a direction with less is not identified

STATUSES = np.array(["fixed", "estimated", "boundary", "not identified"], object)
FIXED, ESTIMATED, BOUNDARY, UNIDENTIFIED = range(4)


@in_float64
def standard_errors(
    fitted: Fit | HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    level: float = 0.95,
    labels: Any = None,
    weights: Any = None,
    frozen: Frozen = None,
    prior: Prior | None = None,
    stationary: bool = False,
    floor: float | None = None,
) -> StandardErrors:
    """Standard errors of the natural parameters, by the delta method from the exact Hessian.

    Intervals are symmetric in the log odds of a probability, and in the log of a positive number.
    An entry on a boundary is marked, and held there for the others. So is one that the data does
    not identify, which the others allow for.

    Args:
        fitted: a `Fit`, which knows its options; or a model at a maximum, with the options that it
            was fitted with, as `fit_em` takes them. A model's zeros count as fixed.
        data, lengths, inputs: those that it was fitted to.
        level: the intervals' confidence.
    """
    if not 0 < level < 1:
        raise ValueError(f"level is {level}, but must be between 0 and 1, such as 0.95.")
    if isinstance(fitted, Fit):
        if stationary or any(x is not None for x in (labels, weights, frozen, prior, floor)):
            raise ValueError("A Fit knows its options. To give others, pass its `.model`.")
        labels, weights = fitted.setup.labels, fitted.setup.weights
    model = ready(fitted.model if isinstance(fitted, Fit) else fitted)
    given = dict(zip(FIELDS, (data, lengths, inputs, labels, weights), strict=True))
    source = source_of(model, given, [None])
    if isinstance(fitted, Fit):
        space, pseudocounts = fitted.setup.about(model)
    else:
        options: Any = {"frozen": frozen, "prior": prior, "stationary": stationary, "floor": floor}
        objective = Objective.of(model, source, **options)
        space, pseudocounts = objective.space, objective.prior
    entries = Entries.of(space)
    surface = Surface(Chart.of(space, entries), pseudocounts, source)
    local = surface.at(np.zeros(len(surface.chart.places)))
    if isinstance(fitted, Fit):
        _check_same_data(fitted, local, float(source.summary.observations))
    if not all(np.isfinite(x).all() for x in local):
        raise ValueError(
            "The data is impossible under the model, or its derivatives are not finite."
        )
    peak = _peak(surface, local, entries.each(_near_an_end)[surface.chart.places])
    return _reported(space, entries, *_errors(space, entries, surface.chart, peak), level)


def _check_same_data(fitted: Fit, local: Local, observations: float) -> None:
    rounding = 0.05 * math.sqrt(observations) + 1e-4 * abs(fitted.log_likelihood)
    same = math.isclose(observations, fitted.num_observations, rel_tol=1e-6)
    if not (same and abs(local.log_likelihood - fitted.log_likelihood) <= rounding):
        raise ValueError(
            f"This is not the data that was fitted: it has {observations:g} observations and a "
            f"log-likelihood of {local.log_likelihood:.6g}, but the fit had "
            f"{fitted.num_observations:g} and {fitted.log_likelihood:.6g}."
        )


def _near_an_end(parameter: Parameter) -> Any:
    """Of a range whose end is infinitely far in the leaf. A variance stops at its floor instead."""
    values = parameter.values
    if parameter.range == "probability":
        return (values < 0.05) | (values > 0.95)
    if parameter.range == "real" or parameter.field.startswith("log_scale"):
        return False
    return (values < 0.05) | (values > 20) & (parameter.field not in ("log_rates", "log_means"))


class _Peak(NamedTuple):
    point: np.ndarray
    inside: np.ndarray  # the coordinates that are not on a boundary
    curvatures: np.ndarray
    directions: np.ndarray  # among those coordinates, as columns
    known: np.ndarray  # the directions that the data determines


def _peak(surface: Surface, local: Local, near_an_end: np.ndarray) -> _Peak:
    """Newton's method, for as long as it takes to see what kind of maximum this is.

    A fit stops short. There, a probability on its way to 0 still looks curved, and so does a bent
    ridge of equally good models; both flatten as the slope is spent.
    """
    point, first, reach = np.zeros(len(local.slope)), local.objective, 1.0
    inside = np.ones(len(point), bool)
    for _ in range(MOST_ROUNDS):
        spent = np.maximum(abs(local.slope), abs(local.information.diagonal())) < SPENT
        inside &= ~(near_an_end & spent)
        curvatures, directions = np.linalg.eigh(local.information[np.ix_(inside, inside)])
        slopes = local.slope[inside] @ directions
        sizes = np.maximum(abs(curvatures), abs(slopes))
        steps = np.where(sizes > IDLE, slopes / np.maximum(sizes, IDLE), 0)
        if (gain := local.objective - first + slopes @ steps / 2) > MOST_GAIN:
            raise _not_a_maximum(f"its log-likelihood can rise by {gain:.2g} or so")
        doubt = FLAT + 4 * np.linalg.norm(slopes) + 1e-13 * sizes.max(initial=0)
        known = curvatures > doubt
        if abs(steps).max(initial=0) < (0.01 if known.all() else 1e-7):
            if (curvatures < -max(doubt, SPENT)).any():
                raise _not_a_maximum("it is at a saddle, as when two states are alike")
            return _Peak(point, inside, curvatures, directions, known)
        trial = point.copy()
        trial[inside] += reach * directions @ steps
        reached = surface.at(trial)
        if reached.objective > local.objective - 1e-12 * abs(first):
            point, local, reach = trial, reached, min(2 * reach, 1)
        else:
            reach /= 4
    raise _not_a_maximum("Newton's method does not settle there")


def _not_a_maximum(reason: str) -> ValueError:
    return ValueError(
        f"The model is not at a maximum for this data and these options: {reason}. Fit it "
        "further, with more max_steps or a smaller tol, or from another start."
    )


def _errors(
    space: Space, entries: Entries, chart: Chart, peak: _Peak
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's standard error and status."""
    free = entries.free & ~entries.alone(entries.free)
    bounded = entries.at_limit.copy()
    bounded[chart.places[~peak.inside]] = True
    bounded |= entries.alone(entries.free & ~bounded)
    status = np.where(free, np.where(bounded, BOUNDARY, ESTIMATED), FIXED)
    derived = entries.each(lambda x: space.stationary and x.name == "initial")
    wanted = np.flatnonzero((status == ESTIMATED) | derived)
    errors, slopes = np.full(len(status), np.nan), np.zeros((len(wanted), len(peak.point)))
    if slopes.size:
        slopes = np.asarray(jacobian(chart, peak.point, wanted))
    shares = (slopes[:, peak.inside] @ peak.directions) ** 2 / np.maximum(peak.curvatures, FLAT)
    variances, unknown = (shares[:, which].sum(1) for which in (peak.known, ~peak.known))
    errors[wanted] = np.sqrt(variances)
    status[wanted] = np.where(unknown > variances / 20, UNIDENTIFIED, ESTIMATED)
    if space.stationary:  # the start is as certain as the moves that set it
        moves = status[entries.each(lambda x: x.name == "transition")]
        values = entries.values
        still = (errors < 1e-12) | (np.minimum(values, 1 - values) * space.anchor.num_states < 1e-6)
        mark = BOUNDARY if (moves == BOUNDARY).any() else FIXED
        status[derived & still & (status == ESTIMATED)] = mark
    return np.where(status == ESTIMATED, errors, np.nan), status


def _reported(
    space: Space, entries: Entries, errors: np.ndarray, status: np.ndarray, level: float
) -> StandardErrors:
    model, quantile = space.anchor, NormalDist().inv_cdf((1 + level) / 2)
    estimates, labels, start = {}, {}, 0
    for parameter in entries.parameters:
        value, name = np.array(parameter.values), parameter.name
        error, codes = (
            x[start : start + value.size].reshape(value.shape) for x in (errors, status)
        )
        start += value.size
        if parameter.role.kind == "triangle":
            lower = np.tri(value.shape[-1], dtype=bool)
            error, codes = (np.where(lower, x, x.mT) for x in (error, codes))
        ends = (_shifted(parameter, sign * quantile * error) for sign in (-1, 1))
        fields, labels[name] = (value, error, *ends, codes), axis_labels(model, parameter)
        if name == "transition" and isinstance(model.dynamics, Listed) and model.dynamics.as_matrix:
            edges = np.asarray(model.dynamics.natural(jax.numpy.arange(1, value.size + 1)))
            each = zip((0, np.nan, np.nan, np.nan, FIXED), fields, strict=True)
            fields, labels[name] = tuple(np.append(*x)[edges] for x in each), [model.states] * 2
        numbers = map(np.asarray, fields[:4])
        estimates[name] = Estimate(*numbers, np.asarray(STATUSES[fields[4]]))  # type: ignore[call-arg]
    return StandardErrors(level, estimates, labels)


def _shifted(parameter: Parameter, change: np.ndarray) -> np.ndarray:
    """The value after a small change, continued on the scale that keeps it in its range."""
    value = parameter.values
    with np.errstate(all="ignore"):  # marked entries are NaN anyway
        if parameter.range == "probability":
            return value / (value + (1 - value) * np.exp(-change / (value * (1 - value))))
        positive: Any = parameter.range == "positive"
        if parameter.role.kind == "triangle":
            positive = np.eye(value.shape[-1], dtype=bool)
        return np.where(positive, value * np.exp(change / value), value + change)
