"""Check the log-potentials given to a public function, and run an operation on them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import calls, checks, rounding, sizes
from jaxhmm.core.alignment import Aligned
from jaxhmm.core.problem import Problem, is_traced, placed
from jaxhmm.core.schedules import Method
from jaxhmm.core.structures import Dense, Structure, Varying

_STATES = "log_emission has {} states. Use jax.vmap for a batch of chains."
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
    key: Any = None,
) -> Any:
    emission = rounding.fetched_if_small(checks.numbers("log_emission", log_emission))
    if emission.ndim < 2 or emission.shape[-1] == 0:
        raise ValueError(
            f"log_emission has shape {emission.shape}, but must have shape [..., T, K]: "
            "for each step, one log-potential for each of K ≥ 1 states."
        )
    *batch, steps, size = emission.shape
    lengths = checks.sequence_lengths(lengths, tuple(batch), steps)
    moves, given = _moves(log_transition, emission.shape, lengths)
    count = size**2 if isinstance(moves, Dense) else sum(x.size for x in jax.tree.leaves(moves))
    inputs = emission, log_initial, moves, lengths
    sizes.check(operation, lengths.size, lengths.size * steps, size, count, inputs)
    ends = {"log_initial": log_initial} | ({} if log_final is None else {"log_final": log_final})
    ends = {name: checks.numbers(name, x) for name, x in ends.items()}
    dtype = _precision(emission, *jax.tree.leaves((ends, moves)))
    for name, weights in ends.items():
        checks.expect_shape(name, weights, (size,), _STATES.format(size))
        ends[name] = checks.cast(name, _checked(name, weights), dtype)
    moves = jax.tree.map(lambda x: checks.cast(given, _checked(given, x), dtype), moves)
    varying = isinstance(log_transition, Varying)
    if varying and is_traced(emission):  # or each sequence's copy would be a compiled constant
        moves = placed(moves)
    problem = Problem(
        ends["log_initial"],
        _into_each_step(moves, lengths, steps) if varying else moves,
        ends.get("log_final", np.zeros(size, dtype)),
        checks.cast("log_emission", emission, dtype, lengths),
        lengths,
        varying=varying,
    )
    if isinstance(operation, Aligned):
        if varying:
            raise ValueError("align needs transitions that do not vary in time.")
        paths = [checks.state_order("states", order, lengths.shape, size) for order in states]
    else:
        paths = [checks.path_states(path, lengths, steps, size) for path in states]

    def explain(failed: bool) -> None:
        if not is_traced((emission, lengths)):
            _check_emission(emission, lengths)
        if failed:
            raise ValueError(f"The log-potentials add up to more than {dtype} can hold.")

    return calls.run(operation, method, problem, tuple(paths), key, explain)


def _moves(given: Any, shape: tuple[int, ...], lengths: Any) -> tuple[Structure, str]:
    """The structure, and what an error should call its weights. `shape` is the emissions'."""
    *batch, steps, size = shape
    if isinstance(given, Varying):
        name, matrices = "log_matrices", checks.numbers("log_matrices", given.log_matrices)
        wanted = *(batch if matrices.ndim > 3 else ()), max(steps - 1, 0), size, size
        checks.expect_shape(name, matrices, wanted, "one matrix for each move, or T - 1 in all.")
        xp, in_use = (
            jnp if is_traced((matrices, lengths)) else np,
            checks.within(lengths, steps)[..., 1:],
        )
        in_use = in_use if matrices.ndim > 3 else in_use.any(tuple(range(len(batch))))
        return Dense(xp.where(in_use[..., None, None], matrices, 0)), name
    if isinstance(given, Structure) and not isinstance(given, Dense):
        if given.num_states != size:
            raise ValueError(
                f"log_transition has {given.num_states} states, but {_STATES.format(size)}"
            )
        return given, "log_transition.weights"
    matrix = checks.numbers("log_transition", given.matrix if isinstance(given, Dense) else given)
    advice = f"{_STATES.format(size)} For a matrix at each step, use transitions.Varying."
    checks.expect_shape("log_transition", matrix, (size, size), advice)
    return Dense(matrix), "log_transition"


def _checked(name: str, weights: Any) -> Any:
    if not is_traced(weights) and not (host := np.asarray(weights)).max(initial=0) < np.inf:
        checks.reject(name, host, ~(host < np.inf), _ADVICE)
    return weights


def _into_each_step(moves: Dense, lengths: Array, steps: int) -> Dense:
    xp = moves.matrix.__array_namespace__()
    matrices = xp.broadcast_to(moves.matrix, (*lengths.shape, *moves.matrix.shape[-3:]))
    return Dense(xp.pad(matrices, [(0, 0)] * lengths.ndim + [(min(steps, 1), 0), (0, 0), (0, 0)]))


def _precision(*arrays: Any) -> np.dtype:
    """The widest floating-point type among them, within what JAX's mode allows."""
    sizes = [x.dtype.itemsize for x in arrays if x.dtype.kind not in "biu"]
    return np.dtype(np.float32) if sizes and max(sizes) <= 4 else checks.default_float()


def _check_emission(log_emission: Any, lengths: Any) -> None:
    values = np.asarray(log_emission)
    if not values.max(initial=0) < np.inf:
        wrong = ~(values < np.inf) & checks.within(lengths, values.shape[-2])[..., None]
        advice = f"{_ADVICE} A missing observation has 0 for every state; padding needs `lengths`."
        checks.reject("log_emission", values, wrong, advice)
