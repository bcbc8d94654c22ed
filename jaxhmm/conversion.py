"""Models from hmmlearn, read through their attributes so that it need not be imported."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxhmm import emissions
from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.model import HMM

# A subclass that replaces one of these is another model than its parameters describe.
_SCORING_METHODS = (
    "_compute_likelihood",
    "_compute_log_likelihood",
    "_compute_log_weighted_gaussian_densities",
    "_score_log",
    "_score_scaling",
    "_decode_viterbi",
)


def from_hmmlearn(fitted: Any) -> HMM:
    """The `HMM` that scores data as a model of hmmlearn's does, fitted or set by hand.

    It takes the same arrays, `[T, D]`, even where D is 1; but symbols come as `[T]`. A variational
    model gives the point estimates that its own `score` and `decode` use.
    """
    kind = _ancestor(fitted)
    for name in _SCORING_METHODS:
        if name in vars(fitted) or getattr(type(fitted), name, 0) is not getattr(kind, name, 0):
            raise TypeError(
                f"This {type(fitted).__name__} replaces {kind.__name__}.{name}, so its parameters "
                "do not tell its scores. Build an HMM with its density as an emissions.Custom."
            )
    initial, transition = _table(fitted, "startprob_"), _table(fitted, "transmat_")
    return HMM(initial, transition, _EMISSIONS[kind.__name__](fitted))


def _ancestor(fitted: Any) -> type:
    for kind in type(fitted).__mro__:
        if kind.__module__.startswith("hmmlearn.") and kind.__name__ in _EMISSIONS:
            return kind
    raise TypeError(
        f"fitted is of type {type(fitted).__name__}, but must be an instance of one of hmmlearn's "
        f"{', '.join(_EMISSIONS)}."
    )


def _read(fitted: Any, name: str, axes: int | None = None) -> np.ndarray:
    if not hasattr(fitted, name):
        raise ValueError(
            f"This {type(fitted).__name__} has no {name.lstrip('_')}; fit it, or set that by hand."
        )
    values, name = np.asarray(getattr(fitted, name), float), name.lstrip("_")
    if axes not in (None, values.ndim):
        raise ValueError(f"{name} has shape {values.shape}, but must have {axes} axes.")
    advice = "hmmlearn leaves that in a state or component that got no data. Fit with fewer."
    checks.reject(name, values, np.isnan(values), advice)
    return values


def _table(fitted: Any, name: str) -> np.ndarray:
    probs = parameters.probabilities(name, _read(fitted, name))
    advice = (
        "hmmlearn leaves a row empty if its fit counted nothing there, and cannot score such a "
        "model itself. Set that row to a distribution, or fit with fewer states."
    )
    checks.reject(f"the sum of {name}", probs.sum(-1), ~probs.any(-1), advice)
    return probs


def _categorical(fitted: Any) -> emissions.Emission:
    return emissions.Categorical(np.atleast_2d(_table(fitted, "emissionprob_")))


def _multinomial(fitted: Any) -> emissions.Emission:
    # A fit may leave each training step's own total there. Only `sample` uses it.
    trials = 1 if fitted.n_trials is None else round(np.mean(fitted.n_trials))
    return emissions.Multinomial(np.atleast_2d(_table(fitted, "emissionprob_")), trials=trials)


def _poisson(fitted: Any) -> emissions.Emission:
    return emissions.Poisson(np.atleast_2d(_read(fitted, "lambdas_")))


def _gaussian(fitted: Any) -> emissions.Emission:
    # Scores come from `_covars_`. The public `covars_` makes a full matrix of every form, and
    # after a spherical fit K * D of them.
    means, covariances = _read(fitted, "means_", 2), _read(fitted, "_covars_")
    form = fitted.covariance_type
    if form == "spherical" and covariances.ndim == 2 and not np.ptp(covariances, axis=1).any():
        covariances = covariances[:, 0]  # a fit repeats each variance for every column
    return emissions.Gaussian(means, covariances, tied=form == "tied")


def _mixture(fitted: Any) -> emissions.Emission:
    weights, means = _table(fitted, "weights_"), _read(fitted, "means_", 3)
    covariances = _read(fitted, "covars_")
    if fitted.covariance_type == "tied":  # among one state's components, not among states
        covariances = np.stack([covariances] * means.shape[1], 1)
    checks.expect_shape(
        "covars_", covariances, means.shape[:2] + covariances.shape[2:], "one for each mean."
    )
    components = map(emissions.Gaussian, means.swapaxes(0, 1), covariances.swapaxes(0, 1))
    return emissions.Mixture(weights, components)


_EMISSIONS: dict[str, Callable[[Any], emissions.Emission]] = {
    "CategoricalHMM": _categorical,
    "GaussianHMM": _gaussian,
    "GMMHMM": _mixture,
    "MultinomialHMM": _multinomial,
    "PoissonHMM": _poisson,
    "VariationalCategoricalHMM": _categorical,
    "VariationalGaussianHMM": _gaussian,
}
