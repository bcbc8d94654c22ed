"""Pictures of models, data and fits. Each takes `ax=`, and returns the axes that it drew on."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        'jaxhmm.plot needs matplotlib: pip install matplotlib, or the extra "jaxhmm[plot]".',
        name="matplotlib",
    )

from jaxhmm.plot.checking import history, residuals
from jaxhmm.plot.distributions import densities
from jaxhmm.plot.lattice import trellis
from jaxhmm.plot.matrix import transitions
from jaxhmm.plot.over_time import posteriors, states
from jaxhmm.plot.style import state_colors

__all__ = [
    "densities",
    "history",
    "posteriors",
    "residuals",
    "state_colors",
    "states",
    "transitions",
    "trellis",
]
