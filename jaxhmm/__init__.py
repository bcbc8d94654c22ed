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
from jaxhmm.model import HMM, Sample
from jaxhmm.paths import Segment

__all__ = [
    "HMM",
    "Backward",
    "Counts",
    "Forward",
    "Path",
    "Posterior",
    "Sample",
    "Segment",
    "backward",
    "emissions",
    "expected_counts",
    "forward",
    "log_likelihood",
    "path_log_prob",
    "posterior",
    "viterbi",
    "viterbi_table",
]
