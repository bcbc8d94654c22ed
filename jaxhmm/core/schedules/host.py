"""Share compiled work among the host's cores."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
QUEUED_TILES = 4  # a thread starts this many at once, so that its core never waits for Python
JOINED_TILES = 8  # at most this many run in turn within one call
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the other cores have their own tiles
}


def debugging() -> bool:
    """Whether JAX is set to refuse what shortcuts need: compiling, and NaN to signal failure."""
    return jax.config.jax_disable_jit or jax.config.jax_debug_nans  # type: ignore[attr-defined]


def compile_for_one_core(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    try:
        return lowered.compile(COMPILER_OPTIONS)
    except jax.errors.JaxRuntimeError:  # XLA may drop an option; they only save time
        return lowered.compile()


def plus(a: Any, b: Any) -> Any:
    """Either may be `()`, for nothing."""
    return jax.tree.map(np.add, a, b) if a and b else a or b


class OrderedSum:
    """Adds numbered terms in order, whichever thread finishes first, so that results repeat."""

    def __init__(self) -> None:
        self.value: Any = ()
        self._waiting: dict[int, Any] = {}
        self._next, self._lock = 0, threading.Lock()

    def add(self, number: int, term: Any) -> None:
        with self._lock:
            self._waiting[number] = term
            while self._next in self._waiting:
                self.value = plus(self.value, self._waiting.pop(self._next))
                self._next += 1


def share_out(work: Callable[[range], None], shares: list[range]) -> None:
    """The caller works too, which saves waking one thread."""
    pending = iter(shares)

    def drain() -> None:
        for share in pending:
            work(share)

    helpers = [_pool().submit(drain) for _ in range(min(WORKERS, len(shares)) - 1)]
    try:
        drain()
    finally:
        shares.clear()  # so that an interrupt stops the helpers too
    for helper in helpers:
        helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="jaxhmm")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array aligned so that JAX can adopt it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
