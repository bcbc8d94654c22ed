"""Check answers, time contenders in turn, and find the machine's own limits."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import Case

# Ours must keep the documented bounds. A peer counts as right if it is within 100 times them.
TOLERANCES = {"viterbi": 1e-7, "likelihood": 1e-6, "posterior": 1e-4, "gradient": 1e-4}
PEER_SLACK = 100


def _score(case: Case, log_chain: tuple, row: int, path: np.ndarray) -> float:
    initial, transition = log_chain
    emitted = case.log_emission[row, np.arange(len(path)), path].sum(dtype=float)
    return initial[path[0]] + transition[path[:-1], path[1:]].sum() + emitted


def error(operation: str, case: Case, found: Any, right: Any, knows_lengths: bool) -> float:
    """The worst error over its tolerance. Scores are compared, since best paths can tie."""
    found = found.cpu().numpy() if hasattr(found, "cpu") else jax.device_get(found)
    comparable = knows_lengths or not case.ragged
    errors, log_chain = [], case.log_chain()
    if operation == "gradient":
        (moves, found), (right_moves, right) = found, right
        errors += [np.max(abs(moves - right_moves) / (1 + right_moves))] * comparable
    for row, length in enumerate(case.lengths if comparable else case.lengths[:1]):
        if operation == "likelihood":
            errors.append(abs(found[row] / right[row] - 1))
        elif operation == "viterbi":
            ours, best = (_score(case, log_chain, row, x[row][:length]) for x in (found, right))
            errors.append(abs(ours / best - 1))
        else:
            errors.append(abs(found[row][:length] - right[row][:length]).max())
    return float(np.max(errors)) / TOLERANCES[operation]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    # Walking a peer's long list of NumPy arrays is not part of its work.
    leaves = result if isinstance(result, tuple) else (result,)
    jax.block_until_ready([x for x in leaves if isinstance(x, jax.Array)])
    return time.perf_counter() - start, result


def race(
    calls: dict[str, Callable[[], Any]], rounds: int = 15, budget: float = 0.25
) -> dict[str, float]:
    """Median seconds of warm calls, taken in turn because a machine's speed drifts.

    A contender stops once it has used `budget` seconds, so the slowest run only once.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(times[name]) < budget:
                times[name].append(timed(call)[0])
    return {name: float(np.median(seconds)) for name, seconds in times.items()}


@cache
def peak_rates() -> tuple[float, float]:
    """Bytes read and multiply-adds done in a second, by this device's own best kernels."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.ones((size, size))
    add_up, multiply = jax.jit(jnp.sum), jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    calls = {"read": lambda: add_up(matrix), "multiply": lambda: multiply(matrix)}
    race(calls, 1)
    seconds = race(calls)
    return matrix.nbytes / seconds["read"], size**3 / seconds["multiply"]


def floor(operation: str, case: Case) -> float:
    """The seconds that the least possible memory traffic, or else arithmetic, would take."""
    bandwidth, arithmetic = peak_rates()
    cells = int(case.lengths.sum()) * len(case.initial)
    tables = 2 if operation in ("posterior", "gradient") else 1
    # An add and a maximum are two instructions, where a multiply-add is one.
    products = {"viterbi": 2, "likelihood": 1, "posterior": 2, "gradient": 3}[operation]
    return max(4 * cells * tables / bandwidth, products * cells * len(case.initial) / arithmetic)
