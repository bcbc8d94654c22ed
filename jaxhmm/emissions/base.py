"""What a model needs of an emission."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.data.values import as_floats
from jaxhmm.module import Module


class Emission(Module, ABC):
    """One distribution of observations for each state.

    A subclass declares its parameters as fields, and defines `num_states` and `log_density`.
    """

    @property
    @abstractmethod
    def num_states(self) -> int: ...

    @abstractmethod
    def log_density(self, x: Array) -> Array:
        """`[..., K]`, for encoded observations `[..., *event_shape]`.

        It is 0 for a missing observation, and NaN for an invalid one.
        """

    def sample(self, key: Array, states: Array) -> Array:
        """Draw an observation `[..., *event_shape]` from each of `states` `[...]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `sample`.")

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return ()

    @property
    def reads_text(self) -> bool:
        """Whether a string is a sequence of observations."""
        return False

    def invalid(self, x: np.ndarray) -> np.ndarray:
        """Which entries of concrete, encoded observations to report as errors."""
        return np.isinf(x)

    @property
    def requirement(self) -> str:
        """What to tell the user about an invalid observation."""
        dtype = checks.default_float()
        return f"an observation must be a finite {dtype} number, or NaN or None if it is missing."

    def encode(self, data: Any) -> Any:
        """Observations as `log_density` takes them. Invalid ones pass: they may be padding."""
        if isinstance(data, jax.Array):
            return data.astype(checks.default_float())
        return as_floats(data)
