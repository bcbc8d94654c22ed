"""Score models on a corpus, and take an EM step or a gradient from the same pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core.schedules.pooling import Totals
from jaxhmm.emissions.base import is_float
from jaxhmm.emissions.covariance import expecting_gaps
from jaxhmm.fitting import processes
from jaxhmm.fitting.corpus import Batch, Corpus, Summary
from jaxhmm.fitting.expectation import expect, explain, in_own_terms, nothing, slopes, sufficient
from jaxhmm.fitting.maximisation import maximise
from jaxhmm.fitting.prior import Prior, Pseudocounts
from jaxhmm.fitting.space import Frozen, Params, Space, uniform_floor
from jaxhmm.fitting.streams import FIELDS, Streamed, source_of
from jaxhmm.model import HMM, ready
from jaxhmm.transitions.dynamics import Dynamics

# Up to these sizes the plain scan, over all restarts at once, repays its quick compile.
ONE_PROGRAM_STEPS = 1 << 13
ONE_PROGRAM_MOVES = 1 << 22


class Point(NamedTuple):
    """A model and how it fares; in a stack, every leaf has a leading axis of restarts."""

    model: HMM
    log_prior: Any
    at_limits: list  # for each leaf of the emission, whether a bound holds it back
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
    batches: Any  # of `Batch`; None in compiled code if they are streamed or shared
    num_observations: Array


def row(stack: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], stack)


def stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


@dataclass(frozen=True)
class Objective:
    """The weighted log-likelihood plus the log prior, over a space of models."""

    source: Corpus | Streamed  # this process's
    summary: Summary  # of all the processes' data
    space: Space
    prior: Pseudocounts | None
    distributed: bool = False

    @classmethod
    def of(
        cls,
        model: HMM,
        source: Corpus | Streamed,
        frozen: Frozen,
        prior: Prior | None,
        stationary: bool,
        floor: float | None,
        *,
        distributed: bool = False,
    ) -> Self:
        summary, sample = source.summary, source.sample
        if distributed:  # all must start from the same leaves, so they take the first's sample
            own = jax.tree.map(lambda x: np.where(jax.process_index(), 0, x), sample)
            count, (summary, own) = processes.summed(summary.observations, (summary, own))
            summary = summary._replace(observations=count)
            sample = jax.tree.map(lambda x, like: x.astype(like.dtype), own, sample)
        if not summary.observations:
            raise ValueError("The data holds no observations, or all its weights are 0.")
        least = summary.floor() if floor is None else uniform_floor(model.emission, floor)
        model = expecting_gaps(model, bool(summary.gaps))
        space = Space.of(model, frozen, stationary, sample, least)
        space, pseudocounts = jax.device_put((space, Pseudocounts.of(prior, space)))
        return cls(source, summary, space, pseudocounts, distributed)

    @classmethod
    def read(cls, model: HMM, given: tuple, *options: Any, distributed: bool) -> Self:
        """From a user's model and each of `FIELDS`; the options are those of `of`."""
        model, devices = ready(model), jax.local_devices() if distributed else [None]
        source = source_of(model, dict(zip(FIELDS, given, strict=True)), devices)
        return cls.of(model, source, *options, distributed=distributed)

    @property
    def corpus(self) -> Corpus:
        assert isinstance(self.source, Corpus)
        return self.source

    @property
    def at_hand(self) -> bool:
        """Whether all the data is in this process's memory."""
        return isinstance(self.source, Corpus) and not self.distributed

    def check(self, point: Point) -> None:
        if not np.isfinite(point.log_likelihood):
            explain(point.model, self.source.corpora())

    def identity(self) -> tuple:
        """A pytree of all that it depends on. It takes a pass over the data."""
        checksum = sum(corpus.checksum() for corpus in self.source.corpora()) % 2**32
        if self.distributed:
            checksum = int(processes.summed(checksum, ())[0]) % 2**32
        # In halves, since they are compared within rounding.
        return divmod(checksum, 2**16), self.space, self.space.stationary, self.prior

    @staticmethod
    def released(model: HMM) -> HMM:
        """A fitted model, ready for any data."""
        return jax.device_put(expecting_gaps(model, True))

    def in_one_program(self, models: int) -> bool:
        steps, anchor = self.source.padded_steps, self.space.anchor
        moves = max(anchor.transition_logits.size, 2 * anchor.dynamics.num_expanded)
        small = steps <= ONE_PROGRAM_STEPS and models * steps * moves <= ONE_PROGRAM_MOVES
        return small and self.at_hand

    def em_step(self, stack: HMM) -> tuple[Point, HMM]:
        """How a stack of models fares, and their successors."""
        count = len(stack.initial_logits)
        if not self.in_one_program(count):
            each = [_em_step(self._expect, self.context(), row(stack, i)) for i in range(count)]
            point, successors = stacked(each)
        else:
            point, successors = jax.tree.map(np.asarray, _em_steps(self.context(), stack))
        return _in_float64(point), successors

    def gradient(self, params: Params, batch: Batch | None = None) -> tuple[Point, Array, Params]:
        """How a model fares; and its loss, for each observation, with the gradient of that."""
        step = gradient_by_scan if self.in_one_program(1) else partial(_gradient, self._expect)
        point, loss, slope = step(self.context(batch), params)
        return _in_float64(point), loss, slope

    def context(self, batch: Batch | None = None) -> Context:
        """For all the data, or for a batch that stands for it."""
        batches = self.source.batches if batch is None else [batch]
        return Context(self.space, self.prior, batches, self._count)

    @cached_property
    def _count(self) -> Array:
        return jax.device_put(float(self.summary.observations))

    def _expect(self, *arguments: Any) -> tuple[Any, Totals]:
        terms, totals = expect("auto", *arguments)
        if not self.distributed:
            return terms, totals
        log_likelihood, totals = processes.summed(terms.sum(), totals)
        return np.array([log_likelihood]), totals


_by_scan = partial(expect, "scan")


def _in_float64(point: Point) -> Point:
    total = np.asarray(point.log_likelihood, np.float64).sum(-1)
    return point._replace(log_likelihood=total, log_prior=np.float64(point.log_prior))


@jax.jit
def _prepare(space: Space, prior: Pseudocounts | None, model: HMM) -> tuple:
    model = space.project(model)
    log_prior = 0.0 if prior is None else prior.log_density(model, space.free)
    return model._chain(), model._view(), model, log_prior, space.at_limits(model)


@jax.jit
def _flows(dynamics: Dynamics, starts: Array, usage: Any) -> Array:
    return dynamics.flows_in(usage).at[:, 0].add(dynamics.starts_in(starts))


def _pass(
    run: Callable, prepared: tuple, batches: list[Batch], tally: Callable
) -> tuple[Point, Totals]:
    chain, view, model, log_prior, at_limits = prepared
    log_likelihood, totals = run(chain, view, batches, tally)
    flows = _flows(model.dynamics, totals.initial, totals.transition)
    return Point(model, log_prior, at_limits, log_likelihood, flows), totals


def _em_step(run: Callable, context: Context, model: HMM) -> tuple[Point, HMM]:
    space, prior, batches, _ = context
    tally = sufficient if model.emission.has_m_step else nothing
    point, totals = _pass(run, _prepare(space, prior, model), batches, tally)
    return point, _successor(space, prior, point.model, totals)


@jax.jit
def _successor(space: Space, prior: Pseudocounts | None, model: HMM, totals: Totals) -> HMM:
    return maximise(space, prior, model, in_own_terms(model, None, totals))


_em_steps = jax.jit(jax.vmap(partial(_em_step, _by_scan), (None, 0)))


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


def _gradient(run: Callable, context: Context, params: Params) -> tuple[Point, Array, Params]:
    space, prior, batches, count = context
    point, totals = _pass(run, _prepare_params(space, prior, params), batches, slopes)
    loss, slope = _pull_back(space, prior, count, params, point.log_likelihood.sum(), totals)
    return point, loss, slope


gradient_by_scan = jax.jit(partial(_gradient, _by_scan))


def traced_loss(context: Context, params: Params) -> Array:
    """The loss as a differentiable function, for an optimiser that runs its own line search."""
    if context.batches is None:
        raise ValueError(
            "This optimiser evaluates the loss itself, which needs all the data in one process's "
            "memory. Leave `optimizer` out, for an L-BFGS that does not."
        )
    fixed = jax.lax.stop_gradient(params)
    _, loss, slope = _gradient(partial(expect, "auto"), context, fixed)
    return loss + sum((slope[name] * (params[name] - fixed[name])).sum() for name in params)
