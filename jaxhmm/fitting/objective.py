"""Score models on a corpus, and take an EM step or a gradient from the same pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm import labels as known_states
from jaxhmm.core.schedules import Method
from jaxhmm.core.schedules.pooling import Totals
from jaxhmm.data.sequences import Sequences
from jaxhmm.emissions.base import is_float
from jaxhmm.emissions.covariance import expecting_gaps
from jaxhmm.fitting import scales
from jaxhmm.fitting.corpus import Batch, Corpus
from jaxhmm.fitting.expectation import expect, in_own_terms, slopes, sufficient
from jaxhmm.fitting.maximisation import maximise
from jaxhmm.fitting.prior import Prior, Pseudocounts
from jaxhmm.fitting.space import Frozen, Params, Space, uniform_floor
from jaxhmm.model import HMM
from jaxhmm.transitions.dynamics import Dynamics

# Up to these sizes the plain scan, over all restarts at once, repays its quick compile.
ONE_PROGRAM_STEPS = 1 << 13
ONE_PROGRAM_MOVES = 1 << 22


class Point(NamedTuple):
    """A model and how it fares; in a stack, every leaf has a leading axis of restarts."""

    model: HMM
    log_prior: Any
    at_limits: list  # for each leaf of the emission, whether a bound holds it back
    scores: list  # each batch's log-likelihoods
    log_likelihood: Any
    flows: Any  # [K, 2]: each state's expected visits, and moves out

    @property
    def objective(self) -> Any:
        return self.log_likelihood + self.log_prior

    @property
    def visits(self) -> Any:
        return self.flows[..., 0]


class Context(NamedTuple):
    """An objective as a pytree, for compiled code."""

    space: Space
    prior: Pseudocounts | None
    batches: list[Batch]
    num_observations: Array


def row(stack: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], stack)


def stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def check_scores(corpus: Corpus, scores: list) -> None:
    """Name the first sequence that the model cannot score."""
    found = np.zeros(len(corpus.lengths))
    for rows, own in zip(corpus.groups, scores, strict=False):
        found[rows] = own[: len(rows)]
    if np.isnan(found).any():
        name = corpus.name(int(np.isnan(found).argmax()))
        raise ValueError(f"The model holds NaN or infinite parameters, or gives NaN on {name}.")
    if np.isinf(found).any():
        raise ValueError(
            f"{corpus.name(int(np.isinf(found).argmax()))} is impossible under the model and any "
            "labels, so nothing can be learned from it. Remove it, or start without the zeros."
        )


@dataclass(frozen=True)
class Objective:
    """The weighted log-likelihood plus the log prior, over a space of models."""

    corpus: Corpus
    space: Space
    prior: Pseudocounts | None

    @classmethod
    def of(
        cls,
        model: HMM,
        data: Sequences | list[Sequences],
        *,
        labels: Any,
        weights: Any,
        frozen: Frozen,
        prior: Prior | None,
        stationary: bool,
        floor: float | None,
        all_labelled: bool = False,
    ) -> Self:
        view = model._view()
        known_states.check_order(labels, view.is_expanded)
        labels = known_states.read(labels, data, model.states, complete=all_labelled)
        corpus = Corpus.of(view, data, labels, weights)
        if not corpus.num_observations:
            raise ValueError("The data holds no observations, or all its weights are 0.")
        scales.check_resolution(data if isinstance(data, list) else [data])
        least = corpus.floor() if floor is None else uniform_floor(model.emission, floor)
        space = Space.of(
            expecting_gaps(model, corpus.has_gaps), frozen, stationary, corpus.sample, least
        )
        return cls(corpus, *jax.device_put((space, Pseudocounts.of(prior, model))))

    @staticmethod
    def released(model: HMM) -> HMM:
        """A fitted model, ready for any data."""
        return jax.device_put(expecting_gaps(model, True))

    def in_one_program(self, models: int) -> bool:
        steps, anchor = self.corpus.padded_steps, self.space.anchor
        moves = max(anchor.transition_logits.size, 2 * anchor.dynamics.num_expanded)
        return steps <= ONE_PROGRAM_STEPS and models * steps * moves <= ONE_PROGRAM_MOVES

    def em_step(self, stack: HMM) -> tuple[Point, HMM]:
        """How a stack of models fares, and their successors."""
        count, context = len(stack.initial_logits), self.context()
        if not self.in_one_program(count):
            return stacked([_em_step("auto", context, row(stack, i)) for i in range(count)])
        point, successors = jax.tree.map(np.asarray, _em_steps(context, stack))
        return self._in_float64(point, context.batches), successors

    def gradient(self, params: Params, batch: Batch | None = None) -> tuple[Point, Array, Params]:
        """How a model fares; and its loss, for each observation, with the gradient of that."""
        context = self.context(batch)
        step = _small_gradient if self.in_one_program(1) else partial(_gradient, "auto")
        point, loss, slope = step(context, params)
        return self._in_float64(point, context.batches), loss, slope

    def context(self, batch: Batch | None = None) -> Context:
        """For the whole corpus, or for a batch that stands for it."""
        batches = self.corpus.batches if batch is None else [batch]
        return Context(self.space, self.prior, batches, self._count)

    @cached_property
    def _count(self) -> Array:
        return jax.device_put(self.corpus.num_observations)

    @staticmethod
    def _in_float64(point: Point, batches: list[Batch]) -> Point:
        each = zip(point.scores, batches, strict=True)
        total = sum(np.where(b.weights > 0, np.float64(x), 0) @ b.weights for x, b in each)
        return point._replace(log_likelihood=total, log_prior=np.float64(point.log_prior))


@jax.jit
def _prepare(space: Space, prior: Pseudocounts | None, model: HMM) -> tuple:
    model = space.project(model)
    log_prior = 0.0 if prior is None else prior.log_density(model, space.free)
    return model._chain(), model._view(), model, log_prior, space.at_limits(model)


@jax.jit
def _flows(dynamics: Dynamics, starts: Array, usage: Any) -> Array:
    starts = starts.reshape(-1, dynamics.size, dynamics.ages).sum((0, 2))
    return dynamics.flows_in(usage).at[:, 0].add(starts)


def _pass(
    method: Method, prepared: tuple, batches: list[Batch], tally: Callable
) -> tuple[Point, Totals]:
    chain, view, model, log_prior, at_limits = prepared
    scores, log_likelihood, totals = expect(chain, view, batches, tally, method)
    flows = _flows(model.dynamics, totals.initial, totals.transition)
    return Point(model, log_prior, at_limits, scores, log_likelihood, flows), totals


def _em_step(method: Method, context: Context, model: HMM) -> tuple[Point, HMM]:
    space, prior, batches, _ = context
    tally = sufficient if model.emission.has_m_step else _nothing
    point, totals = _pass(method, _prepare(space, prior, model), batches, tally)
    return point, _successor(space, prior, point.model, totals)


@jax.jit
def _successor(space: Space, prior: Pseudocounts | None, model: HMM, totals: Totals) -> HMM:
    return maximise(space, prior, model, in_own_terms(model, None, totals))


def _nothing(*_: Any) -> tuple:
    return ()


_em_steps = jax.jit(jax.vmap(partial(_em_step, "scan"), (None, 0)))


@jax.jit
def _prepare_params(space: Space, prior: Pseudocounts | None, params: Params) -> tuple:
    return _prepare(space, prior, space.from_params(params))


@jax.jit
def _pull_back(
    space: Space,
    prior: Pseudocounts | None,
    count: Array,
    params: Params,
    log_likelihood: Array,
    totals: Totals,
) -> tuple[Array, Params]:
    """The gradient in each log-weight of the chain is its expected count."""

    def parts(params: Params) -> tuple:
        model = space.from_params(params)
        floats = list(filter(is_float, jax.tree.leaves(model._view())))
        log_prior = jnp.zeros(()) if prior is None else prior.log_density(model, space.free)
        return log_prior, *model._chain(), floats

    (log_prior, *_), pull_back = jax.vjp(parts, params)
    (slope,) = pull_back((jnp.ones(()), *totals))
    return jax.tree.map(lambda x: -x / count, (log_likelihood + log_prior, slope))


def _gradient(method: Method, context: Context, params: Params) -> tuple[Point, Array, Params]:
    space, prior, batches, count = context
    point, totals = _pass(method, _prepare_params(space, prior, params), batches, slopes)
    loss, slope = _pull_back(space, prior, count, params, point.log_likelihood, totals)
    return point, loss, slope


_small_gradient = jax.jit(partial(_gradient, "scan"))


def traced_loss(context: Context, params: Params) -> Array:
    """The loss as a differentiable function, for an optimiser that runs its own line search."""
    fixed = jax.lax.stop_gradient(params)
    _, loss, slope = _gradient("auto", context, fixed)
    return loss + sum((slope[name] * (params[name] - fixed[name])).sum() for name in params)
