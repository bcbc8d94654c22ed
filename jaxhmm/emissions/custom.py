"""An emission from a user's own log-density."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core import checks
from jaxhmm.core.semirings import with_lanes
from jaxhmm.emissions.base import Driven, Emission, Role, with_lags
from jaxhmm.module import static


@final
class Custom(Emission):
    """Any log-density over any pytree, such as a neural network or a NumPyro distribution.

    It is fitted by gradient. Missing observations never reach `log_density`.

    Args:
        log_density: `(params, x)`, or `(params, x, inputs)`, to `[K]`, for one observation.
        params: a pytree. Its floating-point arrays and floats are the parameters, and should be
            unconstrained; other arrays are kept fixed, and anything else must be hashable.
        event_shape: the shape of one observation.
        num_inputs: how many inputs each step has.
        lags: if given, `inputs` is that many earlier observations instead, latest first.
        sample: `(params, key, state)`, or with `inputs` too, to one observation.

    >>> def laplace(centres, x):
    ...     return -abs(x - centres) - jnp.log(2)
    >>> Custom(laplace, jnp.array([-1.0, 3.0])).num_states
    2
    """

    arrays: list
    layout: tuple = static()  # the structure of `params`, and its leaves that are not arrays
    function: Callable = static()
    sampler: Callable | None = static()
    shapes: tuple[int, tuple[int, ...], int, int] = static()  # states, an observation, inputs, lags

    padding_value = jnp.nan
    requirement = (
        "a Custom observation must be finite, or else missing as a whole and not a lag; and the "
        "log-density must not be NaN."
    )

    def __init__(
        self,
        log_density: Callable,
        params: Any,
        *,
        event_shape: tuple[int, ...] = (),
        num_inputs: int = 0,
        lags: int = 0,
        sample: Callable | None = None,
    ) -> None:
        leaves, structure = jax.tree.flatten(params)
        is_array = [isinstance(x, jax.Array | np.ndarray | np.generic | float) for x in leaves]
        each = list(zip(leaves, is_array, strict=True))
        self._assign(
            arrays=[jnp.array(x, jnp.result_type(x)) if kept else None for x, kept in each],
            layout=(structure, tuple(None if kept else x for x, kept in each)),
            function=log_density,
            sampler=sample,
        )
        if min(num_inputs, lags) != 0 or (lags and sample):
            raise ValueError("A Custom emission takes inputs or lags; with lags it cannot sample.")
        shapes = [tuple(event_shape), (lags, *event_shape) if lags else (num_inputs,)]
        shapes = shapes[: 1 + bool(num_inputs + lags)]
        one = [jax.ShapeDtypeStruct(shape, checks.default_float()) for shape in shapes]
        found = jax.eval_shape(partial(log_density, self.params), *one).shape
        if len(found) != 1:
            raise ValueError(
                f"log_density returns shape {found} for an observation of shape {event_shape}, "
                "but must return [K]: one number for each state."
            )
        self._assign(shapes=(found[0], tuple(event_shape), num_inputs, lags))

    @property
    def params(self) -> Any:
        structure, others = self.layout
        each = zip(self.arrays, others, strict=True)
        return structure.unflatten(other if array is None else array for array, other in each)

    def _arguments(self) -> dict[str, Any]:
        options = zip(("event_shape", "num_inputs", "lags"), self.shapes[1:], strict=True)
        given = {name: value for name, value in (*options, ("sample", self.sampler)) if value}
        return {"log_density": self.function, "params": self.params, **given}

    @property
    def num_states(self) -> int:
        return self.shapes[0]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.shapes[1]

    @property
    def num_inputs(self) -> int:
        return self.shapes[2]

    @property
    def num_lags(self) -> int:
        return self.shapes[3]

    def conditioned(self, x: Any, inputs: Any) -> Any:
        return (
            with_lags(x, self.event_shape, self.num_lags)
            if self.num_lags
            else super().conditioned(x, inputs)
        )

    def invalid(self, x: np.ndarray) -> np.ndarray:
        missing = self.is_missing(x) & (not self.num_lags)
        return ~np.isfinite(x) & ~np.reshape(missing, missing.shape + (1,) * len(self.event_shape))

    def log_density(self, x: Any) -> Array:
        given = tuple(x) if isinstance(x, Driven) else (x,)
        batch = self.is_missing(x).shape
        if self.num_lags:
            given = x.response, x.inputs.reshape(*batch, self.num_lags, *self.event_shape)
        given = tuple(y.reshape(math.prod(batch), *y.shape[len(batch) :]) for y in given)
        missing = self.is_missing(given[0])
        nothing = jnp.zeros((len(missing), self.num_states), given[0].dtype)

        def scored() -> Array:
            # Only a real observation is sure to keep NaN out of the gradient.
            first = jnp.argmin(missing)
            filled = (jnp.where(with_lanes(missing, y.ndim), y[first][None], y) for y in given)
            found = jax.vmap(partial(self.function, self.params))(*filled).astype(nothing.dtype)
            finite = jnp.isfinite(given[0]).reshape(len(missing), -1).all(1, keepdims=True)
            return jnp.where(missing[:, None], 0, jnp.where(finite, found, jnp.nan))

        found = lax.cond(missing.all(), lambda: nothing, scored) if len(missing) else nothing
        return found.reshape(*batch, self.num_states)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        if self.sampler is None:
            raise NotImplementedError("To draw from a Custom emission, give it `sample=`.")
        flat = (x.reshape(states.size, self.num_inputs) for x in inputs)
        keys = jax.random.split(key, states.size)
        draws = jax.vmap(partial(self.sampler, self.params))(keys, states.ravel(), *flat)
        return draws.reshape(states.shape + self.event_shape)

    def roles(self) -> list[Role]:
        paths = jax.tree.leaves_with_path(self.layout[0].unflatten(range(len(self.arrays))))
        names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths)
        each = zip(names, self.arrays, strict=True)
        return [Role(f"params.{name}".rstrip(".")) for name, array in each if array is not None]
