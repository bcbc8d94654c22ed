"""Dirichlet priors on a model's distributions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.emissions.base import Frequencies, Role
from jaxhmm.fitting.space import map_roles, owners_of, rows_of
from jaxhmm.model import HMM


class Prior(NamedTuple):
    """Dirichlet concentrations, each a number or an array of its parameter's shape.

    A concentration of 1 + c adds c to the expected count; 1 is no prior. Zeros stay zero.
    """

    initial: ArrayLike = 1.0
    transition: ArrayLike = 1.0
    final: ArrayLike = 1.0
    emission: ArrayLike = 1.0
    """On categorical and multinomial probabilities, and on mixture weights."""
    stay: ArrayLike = 0.0
    """Added to the transitions' diagonal, which makes the prior sticky."""


class Pseudocounts(NamedTuple):
    initial: Array
    rows: Array  # as `rows_of` lays them out
    emission: Array

    @classmethod
    def of(cls, prior: Prior | None, model: HMM) -> "Pseudocounts | None":
        if prior is None:
            return None
        if not isinstance(prior, Prior):
            raise TypeError(f"prior is of type {type(prior).__name__}, but must be a jaxhmm.Prior.")

        def read(field: str, shape: tuple[int, ...], least: int = 1) -> Any:
            name = f"prior.{field}"
            values = parameters.read(name, getattr(prior, field))
            values = model.dynamics.stored(name, values) if field == "transition" else values
            if values.ndim:
                checks.expect_shape(name, values, shape, "or else it must be one number.")
            advice = f"below {least}, the posterior has no maximum."
            return (
                parameters.require(name, values, values >= least, advice) - least + np.zeros(shape)
            )

        size = model.num_states
        stays, sources = model.dynamics.stays()
        moves = read("transition", stays.shape) + read("stay", (size,), 0)[sources] * stays
        ends = None if model.final_logits is None else read("final", model.final_logits.shape)
        rows = model.dynamics.join(moves, ends)
        each = zip(model.emission.roles(), jax.tree.leaves(model.emission), strict=True)
        shapes = [leaf.shape for role, leaf in each if role.kind == "distribution"] or [()]
        emission = [read("emission", shape if np.ndim(prior.emission) else ()) for shape in shapes]
        counts = read("initial", (size,)), rows, emission[0]
        return cls(*(x.astype(checks.default_float()) for x in counts))

    def added_to(self, statistics: Any) -> Any:
        """An emission's statistics, with the pseudocounts."""

        def is_counts(node: Any) -> bool:
            return isinstance(node, Frequencies)

        def add(node: Any) -> Any:
            return Frequencies(node.counts + self.emission) if is_counts(node) else node

        return jax.tree.map(add, statistics, is_leaf=is_counts)

    def log_density(self, model: HMM, free: HMM) -> Array:
        """Up to a constant."""

        def score(counts: Array, logits: Array, free: Array, owners: Any = None) -> Array:
            return (
                counts * jnp.where(free & (counts > 0), parameters.log_softmax(logits, owners), 0)
            ).sum()

        def of_leaf(role: Role, *leaves: Array) -> Any:
            return score(self.emission, *leaves) if role.kind == "distribution" else 0

        emission = sum(jax.tree.leaves(map_roles(of_leaf, model.emission, free.emission)))
        rows = score(self.rows, rows_of(model), rows_of(free), owners_of(model))
        return score(self.initial, model.initial_logits, free.initial_logits) + rows + emission
