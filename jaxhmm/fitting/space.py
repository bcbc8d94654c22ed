"""The models that a fit may move among: what is frozen, what is zero, and what is bounded."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm.core import checks
from jaxhmm.core.semirings import LogSumExp
from jaxhmm.data import parameters
from jaxhmm.emissions import Emission
from jaxhmm.emissions.base import Role, is_float, within
from jaxhmm.fitting.stationary import log_stationary
from jaxhmm.model import HMM, ready
from jaxhmm.module import Module, static
from jaxhmm.view import Moved

Frozen = str | Iterable[str] | Mapping[str, Any] | None
Params = dict[str, Array]


def roles(model: HMM) -> list[Role]:
    """One for each leaf."""
    chain = ["initial", "transition", "final"][: 2 + (model.final_logits is not None)]
    return [
        *map(Role, chain),
        *within("dynamics", model.dynamics.roles()),
        *within("emission", model.emission.roles()),
    ]


def map_roles(function: Callable, tree: Any, *others: Any) -> Any:
    """Map over the leaves of models, or of their parts, with each leaf's role first."""
    found = iter(roles(tree) if isinstance(tree, HMM) else tree.roles())
    return jax.tree.map(lambda *leaves: function(next(found), *leaves), tree, *others)


def rows_of(model: HMM) -> Any:
    """Each state's moves, and its end if it has one: together they are one distribution."""
    return model.dynamics.join(model.transition_logits, model.final_logits)


def with_rows(model: HMM, rows: Any) -> HMM:
    moves, final = model.dynamics.split(rows)
    return model._with(transition_logits=moves, final_logits=final)


def owners_of(model: HMM) -> np.ndarray | None:
    return model.dynamics.owners(rows_of(model))


def share_out(logits: Array, anchor: Array, free: Array, owners: np.ndarray | None = None) -> Array:
    """Give the free entries of each row the probability that the anchor's others leave."""
    room, total = (
        parameters.log_row_sums(jnp.where(free, x, -jnp.inf), owners) for x in (anchor, logits)
    )
    return jnp.where(free, LogSumExp().divide(logits, total) + room, anchor)


class Space(Module):
    anchor: HMM  # it has the values of whatever is not free
    free: HMM  # true where a leaf may change
    floor: Any  # for `Emission.bounded`, or None
    stationary: bool = static()

    @classmethod
    def of(
        cls, model: HMM, frozen: Frozen, stationary: bool, sample: Any = None, floor: Any = None
    ) -> Self:
        """`sample` is some observations, as the model's view takes them."""
        if stationary and model.final_logits is not None:
            raise ValueError("A chain with `final` probabilities ends, so it cannot be stationary.")
        masks, emission = _read_frozen(frozen, roles(model)), model.emission
        if stationary and "initial" in masks:
            raise ValueError("A stationary start follows the transitions, so it cannot be frozen.")
        if "transition" in masks:
            masks["transition"] = model.dynamics.stored("frozen['transition']", masks["transition"])
        free = map_roles(lambda role, leaf: _free_entries(role, leaf, masks), model)
        if stationary:
            jax.eval_shape(
                model.dynamics.matrix, model.transition_logits
            )  # it raises if it has none
            free = free._with(initial_logits=np.zeros(model.num_states, bool))
        own = sample.own if isinstance(sample, Moved) else sample
        if emission.num_inputs or emission.num_lags:
            model = model._with(emission=_centred(emission, free.emission, own))
        if isinstance(sample, Moved):
            model = model._with(dynamics=model.dynamics.scaled(np.asarray(sample.inputs)))
        return cls(model, free, floor, bool(stationary))

    @property
    def num_params(self) -> int:
        def of_rows(free: np.ndarray, owners: np.ndarray | None = None) -> int:
            return int(np.maximum(parameters.row_sums(free, owners) - 1, 0).sum())

        def of_leaf(role: Role, free: np.ndarray) -> int:
            return of_rows(free) if role.kind == "distribution" else int(free.sum())

        free = jax.device_get(self.free)
        parts = sum(
            jax.tree.leaves([map_roles(of_leaf, x) for x in (free.dynamics, free.emission)])
        )
        return of_rows(free.initial_logits) + of_rows(rows_of(free), owners_of(free)) + parts

    @property
    def has_m_step(self) -> bool:
        """Whether everything that is free has one. The space must be concrete."""
        free = self.free
        emission = self.anchor.emission.has_m_step or not any(
            map(np.any, jax.tree.leaves(free.emission))
        )
        return emission and self.anchor.dynamics.has_m_step

    @staticmethod
    def _restored(part: Any, anchor: Any, free: Any) -> Any:
        def restore(role: Role, leaf: Array, anchor: Array, free: Array) -> Array:
            if role.kind == "distribution":
                return share_out(leaf, anchor, free)
            return leaf if role.kind == "auxiliary" else jnp.where(free, leaf, anchor)

        return map_roles(restore, part, anchor, free)

    def project_emission(self, emission: Emission) -> Emission:
        emission = emission if self.floor is None else emission.bounded(self.floor)
        return self._restored(emission, self.anchor.emission, self.free.emission)

    def project(self, model: HMM) -> HMM:
        """The nearest model in the space."""
        trio = model, self.anchor, self.free
        rows = share_out(rows_of(model), rows_of(self.anchor), rows_of(self.free), owners_of(model))
        if self.stationary:
            initial = log_stationary(model.dynamics.matrix(rows))
        else:
            initial = share_out(
                model.initial_logits, self.anchor.initial_logits, self.free.initial_logits
            )
        dynamics = self._restored(*(x.dynamics for x in trio))
        emission = self.project_emission(model.emission)
        return with_rows(model, rows)._with(
            initial_logits=initial, dynamics=dynamics, emission=emission
        )

    def at_limits(self, model: HMM) -> list[Array]:
        """For each leaf of the emission, whether a bound holds it back."""
        return [entries.any() for entries in self.held(model)]

    def held(self, model: HMM) -> list[Array]:
        """For each leaf of the emission, the free entries that are at a bound."""

        def stopped(sign: int) -> list[Array]:
            nudged = map_roles(lambda role, x: x + sign * 0.02 * unit_of(role), model.emission)
            return jax.tree.leaves(jax.tree.map(jnp.not_equal, nudged.bounded(self.floor), nudged))

        each = zip(stopped(1), stopped(-1), jax.tree.leaves(self.free.emission), strict=True)
        return [(up | down) & free for up, down, free in each]

    def to_params(self, model: HMM, names: tuple[str, ...]) -> Params:
        """Finite leaves for an optimiser. One with a unit is a distance from the anchor, in it."""
        each = zip(
            roles(self.anchor), *map(jax.tree.leaves, (model, self.anchor, self.free)), strict=True
        )
        return {
            role.name: jnp.where(free, (leaf - anchor) / role.unit() if role.unit else leaf, 0)
            for role, leaf, anchor, free in each
            if role.name in names
        }

    def from_params(self, params: Params) -> HMM:
        def leaf(role: Role, anchor: Array, free: Array) -> Array:
            if role.name not in params:
                return anchor
            value = anchor + role.unit() * params[role.name] if role.unit else params[role.name]
            return jnp.where(free, value, anchor)

        return self.project(map_roles(leaf, self.anchor, self.free))

    def params(self, model: HMM) -> Params:
        """`to_params`, for the leaves that have something free. The space must be concrete."""
        each = zip(roles(self.anchor), jax.tree.leaves(self.free), strict=True)
        return to_params(self, model, tuple(role.name for role, free in each if np.any(free)))


project = jax.jit(Space.project)
to_params = jax.jit(Space.to_params, static_argnums=2)
_from_params = jax.jit(Space.from_params)


def unit_of(role: Role) -> Any:
    return role.unit() if role.unit else 1.0


def trainable(
    model: HMM, frozen: Frozen = None, *, stationary: bool = False
) -> tuple[Params, Callable[[Params], HMM]]:
    """Parameters that any optimiser can take, and the function that makes a model of them.

    Zeros and frozen entries are hidden, so they stay exactly as they are. Means and the like are
    measured from `model`'s in standard deviations, so one learning rate suits data of any scale.

    Args:
        frozen: names such as `"transition"`, `"emission"` or `"emission.means"`; or a dict from
            names to boolean masks, true at the entries to keep.
        stationary: whether the start is the transitions' stationary distribution.

    >>> from jaxhmm import emissions
    >>> model = HMM([1, 0], [[0.9, 0.1], [0, 1]], emissions.Poisson([1, 5]))
    >>> params, rebuild = trainable(model, frozen="emission")
    >>> sorted(params), rebuild(params).transition[1].tolist()
    (['initial', 'transition'], [0.0, 1.0])
    """
    space = Space.of(ready(model), frozen, stationary)
    return space.params(space.anchor), Partial(_from_params, space)


def blank_steps(emission: Emission) -> Any:
    """One step of zeros, as `log_density` takes it."""
    zeros = jnp.zeros((1, *emission.event_shape)), jnp.zeros((1, emission.num_inputs))
    return emission.conditioned(emission.encode(zeros[0]), zeros[1])


def uniform_floor(emission: Emission, floor: float | None) -> Any:
    """A user's floor, laid out as an observation."""
    if floor is None:
        return None
    value = parameters.positive("floor", floor)
    checks.expect_shape("floor", value, (), "one standard deviation, for every column.")
    steps = jax.eval_shape(blank_steps, emission)
    return jax.tree.map(lambda x: value + np.zeros(x.shape[1:]), steps)


@jax.jit
def _centred(emission: Emission, free: Emission, sample: Any) -> Emission:
    return emission.centred(blank_steps(emission) if sample is None else sample, free)


def _covers(name: str, role: Role) -> bool:
    return role.kind != "auxiliary" and f"{role.name}.".startswith(f"{name}.")


def _read_frozen(frozen: Frozen, found: list[Role]) -> dict[str, np.ndarray]:
    frozen = [frozen] if isinstance(frozen, str) else () if frozen is None else frozen
    masks = dict(frozen) if isinstance(frozen, Mapping) else dict.fromkeys(frozen, True)
    for name, mask in masks.items():
        if not any(_covers(name, role) for role in found):
            names = [role.name for role in found if role.kind != "auxiliary"]
            raise ValueError(f"frozen names {name!r}, but the parameters are {names}.")
        if np.asarray(mask).dtype != bool:
            raise TypeError(f"frozen[{name!r}] must be boolean: true at the entries to keep.")
    return {name: np.asarray(mask) for name, mask in masks.items()}


def _free_entries(role: Role, leaf: Any, masks: dict[str, np.ndarray]) -> Any:
    shape, xp = np.shape(leaf), parameters.namespace(leaf)
    adjustable = role.kind != "auxiliary" and is_float(leaf)
    frozen = np.full(shape, not adjustable) | role.pinned
    for name, mask in masks.items():
        if not _covers(name, role):
            continue
        if mask.ndim > len(shape) and mask.size == frozen.size:  # an autoregression's lags
            mask = mask.reshape(shape)
        if role.shared and name != role.name and mask.ndim:
            raise ValueError(f"{role.name} is tied, so frozen[{name!r}] cannot freeze it by state.")
        meaning = f"that of {role.name}, {shape}, or its first axes."
        checks.expect_shape(f"frozen[{name!r}]", mask, shape[: mask.ndim], meaning)
        frozen |= mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    if role.kind == "triangle":
        if (frozen.any((-2, -1)) != frozen.all((-2, -1))).any():
            raise ValueError(
                f"{role.name} holds full matrices, and each is frozen whole or not at all."
            )
        frozen |= ~np.tri(shape[-1], dtype=bool)
    # NaN stays free, so that it shows; an infinite logit is a probability of 0 or 1.
    return ~frozen & ~xp.isinf(xp.asarray(leaf))
