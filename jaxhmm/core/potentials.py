"""Check the log-potentials given to a public function, and run an operation on them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxhmm.core import checks, operations
from jaxhmm.core.problem import Problem, is_traced, placed
from jaxhmm.core.schedules import Method
from jaxhmm.core.structures import Dense

_ADVICE = "a log-potential must be finite, or -inf for something impossible."


def call(
    operation: Callable,
    method: Method,
    log_initial: Any,
    log_transition: Any,
    log_emission: Any,
    lengths: Any,
    log_final: Any,
    *states: Any,
) -> Any:
    emission = checks.numbers("log_emission", log_emission)
    if emission.ndim < 2 or emission.shape[-1] == 0:
        raise ValueError(
            f"log_emission has shape {emission.shape}, but must have shape [..., T, K]: "
            "for each step, one log-potential for each of K ≥ 1 states."
        )
    *batch, steps, size = emission.shape
    lengths = checks.sequence_lengths(lengths, tuple(batch), steps)
    chain = {"log_initial": log_initial, "log_transition": log_transition, "log_final": log_final}
    chain = {
        name: checks.numbers(name, x)
        for name, x in chain.items()
        if x is not None or name != "log_final"
    }
    dtype = _precision(emission, *chain.values())
    for name, weights in chain.items():
        meaning = f"log_emission has {size} states. Use jax.vmap for a batch of chains."
        checks.expect_shape(name, weights, (size,) * (1 + (name == "log_transition")), meaning)
        if not is_traced(weights) and not (host := np.asarray(weights)).max() < np.inf:
            checks.reject(name, host, ~(host < np.inf), _ADVICE)
        chain[name] = checks.cast(name, weights, dtype)
    problem = Problem(
        chain["log_initial"],
        Dense(chain["log_transition"]),
        chain.get("log_final", np.zeros(size, dtype)),
        placed(checks.cast("log_emission", emission, dtype, lengths)),
        lengths,
    )
    paths = [checks.path_states(path, lengths, steps, size) for path in states]
    result = operations.run(operation, problem, method, *paths)
    if operations.failed(result):
        _check_emission(emission, lengths)
        raise ValueError(f"The log-potentials add up to more than {dtype} can hold.")
    if is_traced(result) and not is_traced((emission, lengths)):
        _check_emission(emission, lengths)  # a traced result cannot show the fault
    return result


def _precision(*arrays: Any) -> np.dtype:
    """The widest floating-point type among them, within what JAX's mode allows."""
    sizes = [x.dtype.itemsize for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    return np.dtype(np.float32) if sizes and max(sizes) <= 4 else checks.default_float()


def _check_emission(log_emission: Any, lengths: Any) -> None:
    values = np.asarray(log_emission)
    if not values.max(initial=0) < np.inf:
        wrong = ~(values < np.inf) & checks.within(lengths, values.shape[-2])[..., None]
        advice = f"{_ADVICE} A missing observation has 0 for every state; padding needs `lengths`."
        checks.reject("log_emission", values, wrong, advice)
