"""Transitions other than one dense matrix."""

from jaxhmm.core.structures import Banded, Dense, Sparse, Varying
from jaxhmm.transitions.builders import compress, cyclic, edges, left_to_right, local, sticky

__all__ = [
    "Banded",
    "Dense",
    "Sparse",
    "Varying",
    "compress",
    "cyclic",
    "edges",
    "left_to_right",
    "local",
    "sticky",
]
