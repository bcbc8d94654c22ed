"""Add up statistics over all processes, on JAX's distributed runtime."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxhmm.core import checks


@cache
def _program() -> tuple[NamedSharding, Callable]:
    mesh = Mesh(np.array(jax.devices()), ("devices",))
    rows, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["devices"], []))
    return rows, jax.jit(lambda x: x.sum(0), out_shardings=whole)


def summed(exact: Any, tree: Any) -> tuple[np.float64, Any]:
    """A number and a pytree, each summed over the processes, by one all-reduce.

    The number keeps float64's precision: each process sends its two halves in places of its own.
    """
    dtype, leaves = checks.default_float(), jax.tree.leaves(tree)
    halves = np.zeros((jax.process_count(), 2), dtype)
    high = dtype.type(exact)
    halves[jax.process_index()] = high, np.float64(exact) - high if np.isfinite(high) else 0
    flat = np.concatenate([np.ravel(x) for x in (halves, *leaves)], dtype=dtype)
    own = np.zeros((jax.local_device_count(), len(flat)), dtype)
    own[0] = flat
    sharding, add = _program()
    total = add(jax.make_array_from_process_local_data(sharding, own)).addressable_data(0)
    edges = np.cumsum([np.size(x) for x in (halves, *leaves)])[:-1]
    parts = iter(np.split(np.asarray(total, np.float64), edges))
    return next(parts).sum(), jax.tree.map(lambda x: next(parts).reshape(np.shape(x)), tree)
