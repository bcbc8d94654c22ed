"""Exact, fast, differentiable hidden Markov models on JAX."""

from importlib import import_module
from types import ModuleType

from jaxhmm import emissions, limits, transitions
from jaxhmm.conversion import from_hmmlearn
from jaxhmm.core.inference import (
    align,
    backward,
    crf_loss,
    expected_counts,
    forward,
    log_likelihood,
    pair_posteriors,
    path_entropy,
    path_log_prob,
    posterior,
    sample_paths,
    top_paths,
    viterbi,
    viterbi_table,
)
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior
from jaxhmm.diagnostics.forecasts import forecast
from jaxhmm.diagnostics.predictive import Forecast
from jaxhmm.diagnostics.residuals import pseudo_residuals
from jaxhmm.fitting.em import fit_em
from jaxhmm.fitting.errors import standard_errors
from jaxhmm.fitting.estimates import Estimate, StandardErrors
from jaxhmm.fitting.expectation import Statistics
from jaxhmm.fitting.gradient import fit_gradient
from jaxhmm.fitting.labelled import fit_labelled
from jaxhmm.fitting.long_run import dwell_times, stationary_distribution
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Comparison, Fit
from jaxhmm.fitting.search import compare_states, fit
from jaxhmm.fitting.space import trainable
from jaxhmm.fitting.steps import e_step, m_step
from jaxhmm.fitting.streams import Stream
from jaxhmm.fitting.summary import summary
from jaxhmm.labels import InOrder
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.classifier import MarkovClassifier
from jaxhmm.markov.smoothing import KneserNey
from jaxhmm.model import HMM
from jaxhmm.online.filter import OnlineFilter
from jaxhmm.online.smoother import FixedLagSmoother
from jaxhmm.online.viterbi import OnlineViterbi
from jaxhmm.paths import Segment
from jaxhmm.sampling import Sample
from jaxhmm.saving import load, save

__all__ = [
    "HMM",
    "Backward",
    "Comparison",
    "Counts",
    "Estimate",
    "Fit",
    "FixedLagSmoother",
    "Forecast",
    "Forward",
    "InOrder",
    "KneserNey",
    "MarkovChain",
    "MarkovClassifier",
    "OnlineFilter",
    "OnlineViterbi",
    "Path",
    "Posterior",
    "Prior",
    "Sample",
    "Segment",
    "StandardErrors",
    "Statistics",
    "Stream",
    "align",
    "backward",
    "compare_states",
    "crf_loss",
    "dwell_times",
    "e_step",
    "emissions",
    "expected_counts",
    "fit",
    "fit_em",
    "fit_gradient",
    "fit_labelled",
    "forecast",
    "forward",
    "from_hmmlearn",
    "limits",
    "load",
    "log_likelihood",
    "m_step",
    "pair_posteriors",
    "path_entropy",
    "path_log_prob",
    "posterior",
    "pseudo_residuals",
    "sample_paths",
    "save",
    "standard_errors",
    "stationary_distribution",
    "summary",
    "top_paths",
    "trainable",
    "transitions",
    "viterbi",
    "viterbi_table",
]


def __getattr__(name: str) -> ModuleType:
    """`plot` is imported on first use, since matplotlib is optional and slow to load."""
    if name == "plot":
        return import_module("jaxhmm.plot")
    raise AttributeError(f"module 'jaxhmm' has no attribute {name!r}")
