"""Emissions: how each hidden state produces observations."""

from jaxhmm.emissions.base import Emission
from jaxhmm.emissions.categorical import UNSEEN, Categorical
from jaxhmm.emissions.continuous import Gamma, StudentT, VonMises
from jaxhmm.emissions.custom import Custom
from jaxhmm.emissions.discrete import Bernoulli, NegativeBinomial, Poisson
from jaxhmm.emissions.gaussian import Gaussian
from jaxhmm.emissions.independent import Independent
from jaxhmm.emissions.mixture import Mixture
from jaxhmm.emissions.multinomial import Multinomial
from jaxhmm.emissions.recent import Recent
from jaxhmm.emissions.regression import Autoregression, LinearRegression, LogisticRegression
from jaxhmm.emissions.zero_inflated import ZeroInflated

__all__ = [
    "UNSEEN",
    "Autoregression",
    "Bernoulli",
    "Categorical",
    "Custom",
    "Emission",
    "Gamma",
    "Gaussian",
    "Independent",
    "LinearRegression",
    "LogisticRegression",
    "Mixture",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Recent",
    "StudentT",
    "VonMises",
    "ZeroInflated",
]
