"""Run a kernel on packed codes, in chunks of two fixed sizes so that new lengths do not compile."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.core.schedules import host
from jaxhmm.markov.packing import BLOCK, Packed
from jaxhmm.markov.tables import ChainTable

CHUNKS = (1 << 9, 1 << 13)
MOST_SMALL_CHUNKS = 4  # before one large chunk is quicker


class Chunked:
    """A table with its compiled kernels. Walking its pytree takes as long as a short text does."""

    def __init__(self, table: ChainTable) -> None:
        self._table, self.order = table, table.order
        self.leaves, self.layout = jax.tree.flatten(table)
        self.is_traced = is_traced(self.leaves)
        self._programs: dict[tuple, Callable] = {}

    @property
    def table(self) -> ChainTable:
        return checks.within_precision(self._table)

    def at_once(self, kernel: Callable, packed: Packed) -> Array:
        """Without chunks, for a table that is traced."""
        return _jitted(kernel, self.table, packed.padded(self.order, BLOCK))

    def run(self, kernel: Callable, packed: Packed, digest: Callable) -> list:
        """`digest(number, result)` for each chunk, called while the result is in a core's cache."""
        small, large = CHUNKS
        size = small if len(packed.codes) <= small * MOST_SMALL_CHUNKS else large
        x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        codes, program = packed.padded(self.order, size), self._program(kernel, size, x64)
        chunks = range((len(codes) - self.order) // size)
        results: list = [None] * len(chunks)

        def work(share: range) -> None:
            windows = [codes[i * size : self.order + (i + 1) * size] for i in share]
            with jax.enable_x64(x64), jax.disable_jit(False):
                queued = [program(*self.leaves, window) for window in windows]
            for chunk, result in zip(share, queued, strict=True):
                results[chunk] = digest(chunk, np.asarray(result))

        if size == small:  # not worth waking a thread
            work(chunks)
        else:
            step = min(host.QUEUED_TILES, -(-len(chunks) // host.WORKERS))
            host.share_out(work, [chunks[i : i + step] for i in chunks[::step]])
        return results

    def _program(self, kernel: Callable, size: int, x64: bool) -> Callable:
        if (key := (kernel, size, x64)) not in self._programs:
            leaves = jax.tree.leaves(self.table)
            types = tuple((x.shape, x.dtype, getattr(x, "sharding", None)) for x in leaves)
            self._programs[key] = _compile(kernel, self.layout, types, self.order + size, x64)
        return self._programs[key]


@partial(jax.jit, static_argnums=0)
def _jitted(kernel: Callable, table: ChainTable, codes: Array) -> Array:
    return kernel(table, codes)


@lru_cache(maxsize=256)
def _compile(kernel: Callable, layout: Any, types: tuple, size: int, x64: bool) -> Any:
    def on_leaves(*arrays: Any) -> Any:
        return kernel(layout.unflatten(arrays[:-1]), arrays[-1])

    leaves = [jax.ShapeDtypeStruct(*kind[:2], sharding=kind[2]) for kind in types]
    with jax.disable_jit(False):
        lowered = jax.jit(on_leaves).lower(*leaves, jax.ShapeDtypeStruct((size,), np.int32))
    return host.compile_for_one_core(lowered)
