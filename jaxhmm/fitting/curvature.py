"""The exact Hessian of a fit's objective, in coordinates that have no redundancy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import limits
from jaxhmm.fitting.corpus import Batch, Corpus
from jaxhmm.fitting.natural import Parameter, parameters_of
from jaxhmm.fitting.objective import Context, gradient_by_scan
from jaxhmm.fitting.prior import Pseudocounts
from jaxhmm.fitting.space import Params, Space, owners_of, rows_of, to_params
from jaxhmm.fitting.streams import Streamed

MOST_PARAMETERS = 1000
TABLES = 24  # of a number for each step and state, that one column of the Hessian needs at once
SHARED_PASS = 1 << 23  # numbers in such a table, for all the columns that one pass computes


def flat(arrays: Any) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in arrays])


class Entries(NamedTuple):
    """All the natural parameters' entries, end to end."""

    parameters: list[Parameter]
    free: np.ndarray
    at_limit: np.ndarray  # free, but infinite or held by a bound
    rows: np.ndarray  # the distribution that each belongs to, or -1

    @classmethod
    def of(cls, space: Space) -> Self:
        model = space.anchor
        parameters = jax.device_get(parameters_of(model))
        leaves, free = (jax.tree.leaves(jax.device_get(x)) for x in (model, space.free))
        held = _held(space)
        held = [False] * (len(leaves) - len(held)) + jax.device_get(held)
        owners = owners_of(model)
        owners = np.indices(rows_of(model).shape)[0] if owners is None else owners
        moves, ends = model.dynamics.split(1 + owners)
        rows, count = {"initial": 0, "transition": moves, "final": ends}, owners.max() + 2
        for role, place, *_ in parameters:
            if role.kind == "distribution":
                rows[role.name] = count + np.arange(len(leaves[place]))[:, None]
                count += len(leaves[place])
        return cls(
            parameters,
            flat(free[x.place] for x in parameters),
            flat(free[x.place] & (held[x.place] | np.isinf(leaves[x.place])) for x in parameters),
            flat(np.broadcast_to(rows.get(x.name, -1), leaves[x.place].shape) for x in parameters),
        )

    @property
    def values(self) -> np.ndarray:
        return flat(x.values for x in self.parameters)

    def each(self, of_parameter: Any) -> np.ndarray:
        return flat(np.broadcast_to(of_parameter(x), x.values.shape) for x in self.parameters)

    def alone(self, among: np.ndarray) -> np.ndarray:
        """Those that are the only one of their distribution, and so cannot move."""
        sizes = np.bincount(self.rows + 1, among)
        return among & (self.rows >= 0) & (sizes[self.rows + 1] == 1)

    def coordinates(self) -> np.ndarray:
        """The entries that can move, but for the largest of each distribution."""
        moving = np.flatnonzero(self.free & ~self.at_limit)
        moving = moving[np.argsort(-self.values[moving], kind="stable")]
        rows, firsts = np.unique(self.rows[moving], return_index=True)
        return np.sort(np.delete(moving, firsts[rows >= 0]))


@jax.jit
def _held(space: Space) -> list[Array]:
    return space.held(space.anchor)


class Chart(NamedTuple):
    """Coordinates about a model. In each, 1 is a change that matters."""

    space: Space
    origin: list[Array]  # for each natural parameter, its leaf as `Space.from_params` takes it
    places: Any  # of the coordinates, among the entries
    units: Any

    @classmethod
    def of(cls, space: Space, entries: Entries) -> Self:
        places = entries.coordinates()
        if len(places) > MOST_PARAMETERS:
            raise ValueError(
                f"The model has {len(places)} free parameters, but standard errors need a pass "
                f"over the data for each, and allow {MOST_PARAMETERS}. Freeze some."
            )
        finite = jax.tree.map(lambda x, free: free & np.isfinite(x), space.anchor, space.free)
        space = space._with(free=finite)
        params = to_params(space, space.anchor, tuple(x.name for x in entries.parameters))
        # Nothing but its size tells the scale of a user's own parameter.
        units = entries.each(
            lambda x: 1 if x.field or x.role.unit else np.maximum(abs(x.values), 1)
        )
        return cls(space, [params[x.name] for x in entries.parameters], places, units[places])

    def params(self, point: Array) -> Params:
        sizes = np.cumsum([x.size for x in self.origin])
        moves = jnp.split(jnp.zeros(sizes[-1]).at[self.places].set(point * self.units), sizes[:-1])
        each = zip(parameters_of(self.space.anchor), self.origin, moves, strict=True)
        return {x.name: start + move.reshape(start.shape) for x, start, move in each}


@jax.jit
def jacobian(chart: Chart, point: Array, wanted: Array) -> Array:
    """`[wanted entries, coordinates]`."""

    def natural(point: Array) -> Array:
        found = parameters_of(chart.space.from_params(chart.params(point)))
        return jnp.concatenate([x.values.ravel() for x in found])[wanted]

    return lax.map(lambda way: jax.jvp(natural, (point,), (way,))[1], jnp.eye(len(point))).T


class Local(NamedTuple):
    """The objective about a point."""

    log_likelihood: float
    objective: float
    slope: np.ndarray
    information: np.ndarray  # minus the Hessian


@dataclass(frozen=True)
class Surface:
    chart: Chart
    prior: Pseudocounts | None
    source: Corpus | Streamed

    def at(self, point: np.ndarray) -> Local:
        """A few columns at a time, each by differentiating the E-step forwards."""
        size, total = len(point), [0.0] * 4
        for prior, batch in self._terms():
            table = (
                len(batch.lengths)
                * batch.lengths.max()
                * self.chart.space.anchor.dynamics.num_expanded
            )
            if (needed := 8 * TABLES * float(table)) > limits.result_bytes:
                raise ValueError(
                    f"The Hessian would need {needed / 2**30:.3g} GiB, more than "
                    "jaxhmm.limits.result_bytes. Give the sequences as a Stream, or raise that."
                )
            passes = -(-max(size, 1) // max(SHARED_PASS // max(int(table), 1), 1))
            ways = np.eye(passes * -(-max(size, 1) // passes), size)
            found = [_columns(self.chart, prior, batch, point, x) for x in np.split(ways, passes)]
            terms = *found[0][:3], np.concatenate([x[3] for x in found])[:size]
            total = [a + np.asarray(b) for a, b in zip(total, terms, strict=True)]
        log_likelihood, loss, slope, information = np.asarray(total[0]), *map(np.asarray, total[1:])
        return Local(float(log_likelihood), -float(loss), -slope, (information + information.T) / 2)

    def _terms(self) -> Iterator[tuple[Pseudocounts | None, Batch]]:
        """The prior counts once."""
        for number, batch in enumerate(self.source.batches):
            yield jax.tree.map(partial(np.multiply, number == 0), self.prior), batch


@jax.jit
def _columns(chart: Chart, prior: Any, batch: Batch, point: Array, ways: Array) -> tuple:
    def descent(point: Array) -> tuple[Array, tuple[Array, Array]]:
        params, pull_back = jax.vjp(chart.params, point)
        context = Context(chart.space, prior, [batch], jnp.ones(()))
        reached, loss, slope = gradient_by_scan(context, params)
        return pull_back(slope)[0], (reached.log_likelihood.sum(), loss)

    slope, columns, scores = jax.vmap(
        lambda way: jax.jvp(descent, (point,), (way,), has_aux=True), out_axes=(None, 0, None)
    )(ways)
    return *scores, slope, columns
