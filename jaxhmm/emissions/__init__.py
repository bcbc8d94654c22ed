"""Emissions: how each hidden state produces observations."""

from jaxhmm.emissions.base import Emission
from jaxhmm.emissions.categorical import Categorical
from jaxhmm.emissions.gaussian import Gaussian

__all__ = ["Categorical", "Emission", "Gaussian"]
