"""Transitions other than one dense matrix."""

from jaxhmm.core.structures import Banded, Dense, Sparse, Varying
from jaxhmm.transitions.builders import compress, cyclic, edges, left_to_right, local, sticky
from jaxhmm.transitions.forms import Durations, HigherOrder, Logit

__all__ = [
    "Banded",
    "Dense",
    "Durations",
    "HigherOrder",
    "Logit",
    "Sparse",
    "Varying",
    "compress",
    "cyclic",
    "edges",
    "left_to_right",
    "local",
    "sticky",
]
