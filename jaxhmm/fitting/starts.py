"""Models from known or guessed states."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.rounding import round_up
from jaxhmm.core.schedules import host
from jaxhmm.data import parameters
from jaxhmm.emissions import Emission
from jaxhmm.emissions.base import Role
from jaxhmm.fitting import gradient
from jaxhmm.fitting.corpus import SMALLEST_BATCH, Corpus
from jaxhmm.fitting.objective import Objective
from jaxhmm.fitting.prior import Pseudocounts
from jaxhmm.fitting.space import Params, Space, map_roles, rows_of, with_rows
from jaxhmm.model import HMM

BLOCK = 1 << 16  # steps: their counts are exact in float32
SETTLING_STEPS = 3  # M-steps, before and after a shake


def count_moves(corpus: Corpus, states: np.ndarray, model: HMM) -> tuple[np.ndarray, np.ndarray]:
    """Weighted starts, and moves laid out as `rows_of` does, for the states of `corpus.joined`."""
    size, ends = model.num_states, np.cumsum(corpus.lengths)
    following = np.roll(states, -1).astype(np.int64)
    following[ends - 1] = size
    weights = np.repeat(corpus.weights, corpus.lengths)
    moves = np.bincount(states * np.int64(size + 1) + following, weights, size * (size + 1))
    starts = np.bincount(states[ends - corpus.lengths], corpus.weights, size)
    return starts, moves.reshape(size, -1)[:, : size + (model.final_logits is not None)]


class Assignment:
    """A corpus with a state for every step, in blocks of one size, to fit an emission to."""

    def __init__(self, objective: Objective) -> None:
        self.objective, corpus = objective, objective.corpus
        self.size = round_up(min(max(len(corpus.seen), SMALLEST_BATCH), BLOCK), BLOCK)
        self.steps = [jax.device_put(x) for x in self._blocks(corpus.emitted)]
        weights = np.repeat(corpus.weights, corpus.lengths).astype(checks.default_float())
        self.weights = list(self._blocks(weights))

    def _blocks(self, tree: Any) -> Iterator[Any]:
        def block(start: int, x: np.ndarray) -> np.ndarray:
            part = x[start : start + self.size]
            return np.pad(part, [(0, self.size - len(part))] + [(0, 0)] * (x.ndim - 1))

        for start in range(0, len(self.objective.corpus.seen), self.size):
            yield jax.tree.map(partial(block, start), tree)

    def _with_history(self, states: np.ndarray) -> np.ndarray:
        """Each step's last few states as one number, if the emission depends on them."""
        emission, lengths = self.objective.space.anchor.emission, self.objective.corpus.lengths
        if emission.state_memory == 1:
            return states
        firsts, steps = np.repeat(np.cumsum(lengths) - lengths, lengths), np.arange(len(states))
        back = np.arange(emission.state_memory)
        return emission.num_states**back @ states[np.maximum(steps - back[:, None], firsts)]

    def summed(self, function: Any, states: np.ndarray, leak: float) -> Any:
        """The sum over blocks, in float64, of a function of steps and `_memberships`' arguments."""
        each = zip(self.steps, self._blocks(self._with_history(states)), self.weights, strict=True)
        parts = ([function(steps, (*rest, leak))] for steps, *rest in each)
        return reduce(host.plus, (jax.tree.map(np.float64, part) for part in parts))[0]

    def statistics(self, emission: Emission, states: np.ndarray, leak: float) -> Any:
        return self.summed(partial(_statistics, emission), states, leak)

    def m_steps(self, emission: Emission, states: np.ndarray, leak: float) -> Iterator[Emission]:
        """Ever better emissions for these states. `leak` of each step goes to all states alike."""
        space, prior = self.objective.space, self.objective.prior
        if not emission.has_m_step:
            yield from self._gradient_steps(emission, states, leak)
            return
        while True:
            emission = improved(space, prior, emission, self.statistics(emission, states, leak))
            yield emission

    def _gradient_steps(self, emission: Emission, states: np.ndarray, leak: float) -> Iterator:
        space, count = self.objective.space, self.objective.summary.observations

        def evaluate(params: Params) -> tuple[Params, float, Params]:
            score, slope = self.summed(partial(_score, space, params), states, leak)
            dtype = checks.default_float()
            return params, -score / count, jax.tree.map(lambda x: (-x / count).astype(dtype), slope)

        start = space.params(space.anchor._with(emission=emission))
        for _, params, _ in gradient.lbfgs(evaluate, start):
            yield _emission_of(space, params)

    def settled(self, states: np.ndarray, leak: float, rng: np.random.Generator) -> Emission:
        """A rough fit. A shake halfway parts a mixture's components, and leaves no other trace."""
        space = self.objective.space
        emission = space.anchor.emission
        steps = SETTLING_STEPS if emission.has_m_step else 4 * SETTLING_STEPS
        *_, emission = islice(self.m_steps(emission, states, leak), steps)
        noise = jax.tree.map(lambda x: rng.normal(0, 0.5, np.shape(x)), emission)
        *_, emission = islice(self.m_steps(_shaken(space, emission, noise), states, leak), steps)
        return emission


def _memberships(
    emission: Emission, states: Array, weights: Array, leak: float
) -> tuple[Array, Array]:
    """Each step's weight in each state, and whether it counts at all."""
    size = emission.num_states**emission.state_memory
    return weights[:, None] * ((1 - leak) * jax.nn.one_hot(states, size) + leak / size), weights > 0


@jax.jit
def _statistics(emission: Emission, x: Any, given: tuple) -> Any:
    weights, kept = _memberships(emission, *given)
    return emission.statistics(emission.blanked(x, kept), weights)


@jax.jit
def improved(space: Space, prior: Pseudocounts | None, emission: Emission, statistics: Any) -> Any:
    statistics = statistics if prior is None else prior.added_to(statistics)
    return space.project_emission(emission.maximised(statistics, space.free.emission))


@jax.jit
def _emission_of(space: Space, params: Params) -> Emission:
    return space.from_params(params).emission


@jax.jit
@partial(jax.value_and_grad, argnums=1)
def _score(space: Space, params: Params, x: Any, given: tuple) -> Array:
    emission = _emission_of(space, params)
    weights, kept = _memberships(emission, *given)
    densities = emission.log_density(emission.blanked(x, kept))
    return (weights * jnp.where(weights > 0, densities, 0)).sum()


@jax.jit
def _shaken(space: Space, emission: Emission, noise: Emission) -> Emission:
    def shake(role: Role, leaf: Array, noise: Array, free: Array) -> Array:
        if role.unit is None or role.kind == "triangle":
            return leaf
        return jnp.where(free, leaf + noise * role.unit(), leaf)

    return map_roles(shake, emission, noise, space.free.emission)


def guessed_model(assignment: Assignment, states: np.ndarray, rng: np.random.Generator) -> HMM:
    """A model to climb from, once it is projected."""
    corpus, anchor = assignment.objective.corpus, assignment.objective.space.anchor
    model = anchor._with(emission=assignment.settled(states, 10 ** rng.uniform(-4, -0.7), rng))
    if anchor.transition_logits.shape != (anchor.num_states,) * 2:
        return model
    _, moves = count_moves(corpus, states, anchor)
    moves += corpus.weights.mean()
    # Mistaken guesses break up runs, so some starts are made stickier than they look.
    moves += np.eye(*moves.shape) * moves.sum(1, keepdims=True) * rng.choice([0, 0, 1, 8])
    logits = parameters.log(moves / moves.sum(1, keepdims=True)).astype(rows_of(anchor).dtype)
    return with_rows(model, logits)
