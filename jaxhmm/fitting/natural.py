"""A model's natural parameters, entry for entry with its leaves, and what to call each entry."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxhmm.emissions import Emission
from jaxhmm.emissions.base import Role, is_float
from jaxhmm.fitting.space import roles
from jaxhmm.model import HMM
from jaxhmm.module import Module
from jaxhmm.printing import label
from jaxhmm.transitions.dynamics import Listed


class Parameter(NamedTuple):
    role: Role
    place: int  # among the model's leaves
    field: str  # that stores it; empty if the leaf is reported as it is
    owner: Any
    values: Any  # a list of edges stays a list

    @property
    def name(self) -> str:
        return self.role.name

    @property
    def range(self) -> Literal["probability", "positive", "real"]:
        """That of a full covariance is its diagonal's."""
        if self.field.endswith("logits"):
            return "probability"
        return "positive" if self.field.startswith("log_") else "real"


def parameters_of(model: HMM) -> list[Parameter]:
    if isinstance(model.dynamics, Listed):
        model = model._with(dynamics=model.dynamics._with(as_matrix=False))

    def read(place: int, role: Role, path: tuple, leaf: Array) -> Parameter:
        owner, name = reduce(_child, path[:-1], model), role.name.rpartition(".")[2]
        field = path[-1].name if isinstance(owner, Module) else ""
        if field and name != field and hasattr(type(owner), name):
            return Parameter(role, place, field, owner, getattr(owner, name))
        return Parameter(role, place, "", owner, leaf)

    each = enumerate(zip(roles(model), jax.tree.leaves_with_path(model), strict=True))
    return [
        read(place, role, path, leaf)
        for place, (role, (path, leaf)) in each
        if role.kind != "auxiliary" and is_float(leaf)
    ]


def _child(node: Any, key: Any) -> Any:
    children, _ = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    return next(child for (own,), child in children if own == key)


def axis_labels(model: HMM, parameter: Parameter) -> list[Sequence]:
    """For each axis: states, symbols or lengths where it runs over those, and otherwise indices."""
    owner, shape = parameter.owner, np.shape(parameter.values)
    axes: list[Sequence] = [range(size) for size in shape]
    if parameter.name == "transition" and isinstance(model.dynamics, Listed):
        graph, names = model.dynamics.graph, list(map(label, model.states))
        return [_Edges(names, graph.sources, graph.targets)]
    if isinstance(owner, HMM):
        return [model.states] * len(shape)
    if parameter.name == "dynamics.coefficients":
        return [model.states, model.states, axes[2]]
    if parameter.name == "dynamics.durations":
        return [model.states, range(1, shape[1] + 1)]
    if (
        isinstance(owner, Emission)
        and not parameter.role.shared
        and shape[:1] == (owner.num_states,)
    ):
        recent = itertools.product(map(label, model.states), repeat=model.emission.state_memory)
        axes[0] = [" → ".join(states) for states in recent]
        axes[-1] = getattr(owner, "symbols", axes[-1]) if parameter.field else axes[-1]
    return axes


class _Edges(Sequence):
    """Labels that are written only if they are shown."""

    def __init__(self, names: list[str], sources: np.ndarray, targets: np.ndarray) -> None:
        self.names, self.sources, self.targets = names, sources, targets

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, edge: Any) -> Any:
        return f"{self.names[self.sources[edge]]} → {self.names[self.targets[edge]]}"
