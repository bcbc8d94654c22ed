"""A model, and how it was fitted, as tables."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxhmm import printing
from jaxhmm.fitting.estimates import StandardErrors
from jaxhmm.fitting.long_run import dwell_times, stationary_distribution
from jaxhmm.fitting.natural import Parameter, axis_labels, parameters_of
from jaxhmm.fitting.precision import in_float64
from jaxhmm.model import HMM, ready

if TYPE_CHECKING:
    from jaxhmm.fitting.result import Fit

MOST_ROWS, MOST_COLUMNS = 24, 10


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str.__str__(self)


@in_float64
def summary(fitted: "Fit | HMM", errors: StandardErrors | None = None) -> Summary:
    """Tables of the parameters by state, dwell times, the stationary distribution and the scores.

    Args:
        fitted: a `Fit`, or a model.
        errors: its `standard_errors`, to show with the parameters.
    """
    model = ready(getattr(fitted, "model", fitted))  # type: ignore[arg-type]
    size, kind = model.num_states, type(model.emission).__name__
    head = [f"HMM with {size} state{'s' * (size != 1)} and {kind} emissions"]
    if not isinstance(fitted, HMM):
        head += _scores(fitted)
    parameters = parameters_of(model)
    if errors is None:
        tables = [_table(x.name, np.asarray(x.values), axis_labels(model, x)) for x in parameters]
    elif not isinstance(errors, StandardErrors):
        raise TypeError("errors must be what jaxhmm.standard_errors returns.")
    elif not all(_describes(errors, model, x) for x in parameters):
        raise ValueError("These standard errors are those of another model.")
    else:
        tables = [repr(errors)]
    return Summary("\n\n".join(["\n".join(head), *_long_run(model), *tables]))


def _describes(errors: StandardErrors, model: HMM, parameter: Parameter) -> bool:
    name = parameter.name
    own = model.transition if name == "transition" else parameter.values  # in the form given
    same_shape = name in errors and errors[name].value.shape == own.shape
    return same_shape and np.allclose(errors[name].value, own, 1e-6, 1e-9)


def _scores(fit: "Fit") -> list[str]:
    return [
        f"log-likelihood {fit.log_likelihood:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}",
        f"{fit.num_params} free parameters, {fit.num_observations:.10g} observations, "
        + ("converged" if fit.converged else f"not converged ({fit.stop})"),
        *fit.notes,
    ]


def _long_run(model: HMM) -> Iterator[str]:
    columns, absent = {}, set()
    for name, compute in (("stationary", stationary_distribution), ("dwell time", dwell_times)):
        try:
            columns[name] = compute(model)
        except ValueError as error:
            absent.add(str(error))
    if columns:
        yield _table("state", np.column_stack(list(columns.values())), [model.states, [*columns]])
    yield from sorted(absent)


def _table(name: str, values: np.ndarray, axes: list[Sequence]) -> str:
    """The last of several axes runs across, and the others down."""
    if values.ndim < 2:
        values, axes = values[..., None], [*axes, ["value"]]
    across = printing.places(values.shape[-1], MOST_COLUMNS)
    rows = [[name, *("..." if j is None else printing.label(axes[-1][j]) for j in across)]]
    for i in printing.places(math.prod(values.shape[:-1]), MOST_ROWS):
        if i is None:
            rows.append(["...", *[""] * len(across)])
            continue
        place = tuple(map(int, np.unravel_index(i, values.shape[:-1]))) if values.ndim > 1 else ()
        index = ", ".join(printing.label(axis[k]) for axis, k in zip(axes, place, strict=False))
        cells = ("..." if j is None else printing.number(values[place][j]) for j in across)
        rows.append([index, *cells])
    return printing.table(rows)
