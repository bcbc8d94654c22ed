"""Exact, fast, differentiable hidden Markov models on JAX."""

from jaxhmm import emissions
from jaxhmm.core.inference import (
    backward,
    expected_counts,
    forward,
    log_likelihood,
    path_log_prob,
    posterior,
    viterbi,
    viterbi_table,
)
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior
from jaxhmm.fitting.em import fit_em
from jaxhmm.fitting.expectation import Statistics
from jaxhmm.fitting.gradient import fit_gradient
from jaxhmm.fitting.labelled import fit_labelled
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Comparison, Fit
from jaxhmm.fitting.search import compare_states, fit
from jaxhmm.fitting.space import trainable
from jaxhmm.fitting.steps import e_step, m_step
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.classifier import MarkovClassifier
from jaxhmm.markov.smoothing import KneserNey
from jaxhmm.model import HMM, Sample
from jaxhmm.paths import Segment

__all__ = [
    "HMM",
    "Backward",
    "Comparison",
    "Counts",
    "Fit",
    "Forward",
    "KneserNey",
    "MarkovChain",
    "MarkovClassifier",
    "Path",
    "Posterior",
    "Prior",
    "Sample",
    "Segment",
    "Statistics",
    "backward",
    "compare_states",
    "e_step",
    "emissions",
    "expected_counts",
    "fit",
    "fit_em",
    "fit_gradient",
    "fit_labelled",
    "forward",
    "log_likelihood",
    "m_step",
    "path_log_prob",
    "posterior",
    "trainable",
    "viterbi",
    "viterbi_table",
]
