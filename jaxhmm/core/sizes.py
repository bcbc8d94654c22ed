"""Refuse a call whose result would not fit, before any work is done."""

from collections.abc import Callable
from typing import Any

from jaxhmm import limits
from jaxhmm.core import checks, operations
from jaxhmm.core.alignment import Aligned
from jaxhmm.core.decoders import Best, Sampled
from jaxhmm.core.problem import is_traced

_TABLES = {
    operations.posterior: 1,
    operations.forward: 2,
    operations.backward: 1,
    operations.viterbi_table: 1,
    operations.expected_counts: 1,
}


def check(
    operation: Callable, sequences: int, steps: int, states: int, moves: int, inputs: Any = None
) -> None:
    """`steps` are those of all the sequences together. A call with traced `inputs` passes."""
    operation = operation.operation if isinstance(operation, Aligned) else operation
    paths = (
        operation.count
        if isinstance(operation, Best | Sampled)
        else operation is operations.viterbi
    )
    numbers = steps * states * _TABLES.get(operation, 0)
    numbers += moves * {
        operations.pair_posteriors: steps,
        operations.expected_counts: sequences,
    }.get(operation, 0)
    size = 4 * paths * steps + checks.default_float().itemsize * numbers
    if isinstance(size, int) and size > limits.result_bytes and not is_traced(inputs):
        raise ValueError(
            f"The result would take {size / 2**30:.3g} GiB, and jaxhmm.limits.result_bytes allows "
            f"{limits.result_bytes / 2**30:.3g}. Pass fewer sequences at a time; take a long "
            "one in blocks, with OnlineViterbi or FixedLagSmoother; use e_step for counts "
            "that are summed; or raise that limit."
        )
