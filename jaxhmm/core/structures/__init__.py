"""Transition structures: the only code that knows which moves exist and how they are stored."""

from jaxhmm.core.structures.base import Structure
from jaxhmm.core.structures.dense import Dense, Varying
from jaxhmm.core.structures.edges import Banded, Edges, Sparse
from jaxhmm.core.structures.expanded import Ages, Shift
from jaxhmm.core.structures.graph import Graph

__all__ = ["Ages", "Banded", "Dense", "Edges", "Graph", "Shift", "Sparse", "Structure", "Varying"]
