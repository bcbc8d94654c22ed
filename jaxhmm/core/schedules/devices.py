"""Keep a batch that is sharded over devices where it lies."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxhmm.core.problem import Problem


def batch_spec(problem: Problem) -> PartitionSpec | None:
    """How the batch axes lie over the explicit axes of a mesh, if there are any."""
    spec = jax.typeof(problem.data).sharding.spec
    return PartitionSpec(*spec[: problem.lengths.ndim]) if any(spec) else None


def per_shard(function: Callable[..., Any], problem: Problem, *per_sequence: Any) -> Any:
    """Call `function` on each device's own share of an explicitly sharded batch."""
    batch = batch_spec(problem)
    if batch is None:
        return function(problem, *per_sequence)
    sharding = jax.typeof(problem.data).sharding
    mesh, names = sharding.mesh, set(jax.tree.leaves(tuple(sharding.spec)))
    spec = problem.map_sequences(lambda _: batch, lambda _: PartitionSpec())
    specs = (spec, *(batch for _ in per_sequence))
    arguments = jax.tree.map(
        lambda x, spec: jax.sharding.reshard(x, NamedSharding(mesh, spec)),
        (problem, *per_sequence),
        specs,
    )
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=batch, axis_names=names)(
        *arguments
    )


def may_be_partitioned() -> bool:
    """Whether the compiler might split the batch; tiles would then make it gather the batch."""
    return jax.device_count() > 1 and not jax.sharding.get_abstract_mesh().are_all_axes_manual
