"""Dirichlet priors on a model's distributions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.emissions.base import Emission, Frequencies, Role
from jaxhmm.fitting.space import Space, map_roles, owners_of, rows_of
from jaxhmm.model import HMM


class Prior(NamedTuple):
    """Dirichlet concentrations, each a number or an array of its parameter's shape.

    A concentration of 1 + c adds c to the expected count; 1 is no prior. Zeros stay zero.
    One for a part that the model lacks raises.
    """

    initial: ArrayLike = 1.0
    transition: ArrayLike = 1.0
    final: ArrayLike = 1.0
    emission: ArrayLike = 1.0
    """On categorical and multinomial probabilities, and on mixture weights."""
    stay: ArrayLike = 0.0
    """Added to the transitions' diagonal, which makes the prior sticky."""


PARTS = {
    "initial": "start of its own, but a stationary one",
    "transition": "moves",
    "final": "`final` probabilities",
    "emission": "categorical or multinomial probabilities, or mixture weights",
    "stay": "move from a state to itself",
}


def distributions(emission: Emission) -> list[tuple[int, ...]]:
    """The shapes of the leaves that `Prior.emission` acts on."""
    each = zip(emission.roles(), jax.tree.leaves(emission), strict=True)
    return [leaf.shape for role, leaf in each if role.kind == "distribution"]


class Pseudocounts(NamedTuple):
    initial: Array
    rows: Array  # as `rows_of` lays them out
    emission: Array

    @classmethod
    def of(cls, prior: Prior | None, space: Space) -> "Pseudocounts | None":
        if prior is None:
            return None
        if not isinstance(prior, Prior):
            raise TypeError(f"prior is of type {type(prior).__name__}, but must be a jaxhmm.Prior.")

        def read(field: str, shape: tuple[int, ...], applies: Any = True) -> Any:
            name, least = f"prior.{field}", Prior._field_defaults[field]
            values = parameters.read(name, getattr(prior, field))
            advice = f"it has nothing to act on, as this model has no {PARTS[field]}."
            values = parameters.require(name, values, applies | (values == least), advice)
            values = model.dynamics.stored(name, values) if field == "transition" else values
            if values.ndim:
                checks.expect_shape(name, values, shape, "or else it must be one number.")
            advice = f"below {least:g}, the posterior has no maximum."
            values = parameters.require(name, values, values >= least, advice)
            return values - least + np.zeros(shape)

        model, size = space.anchor, space.anchor.num_states
        (stays, sources), xp = model.dynamics.stays(), parameters.namespace(model)
        can_stay = xp.any(stays * xp.isfinite(model.transition_logits))
        moves = read("transition", stays.shape) + read("stay", (size,), can_stay)[sources] * stays
        has_ends = model.final_logits is not None
        ends = read("final", np.shape(model.final_logits), has_ends)  # type: ignore[arg-type]
        rows = model.dynamics.join(moves, ends if has_ends else None)
        shapes = distributions(model.emission)
        emission = [
            read("emission", shape if np.ndim(prior.emission) else (), bool(shapes))
            for shape in shapes or [()]
        ]
        counts = read("initial", (size,), not space.stationary), rows, emission[0]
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
