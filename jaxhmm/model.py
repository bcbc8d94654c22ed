"""The hidden Markov model."""

import operator
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxhmm import paths, runner
from jaxhmm.core import checks, operations
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior
from jaxhmm.core.schedules import Method
from jaxhmm.core.semirings import with_lanes
from jaxhmm.core.structures import Dense
from jaxhmm.data import parameters, sequences
from jaxhmm.emissions import Emission
from jaxhmm.module import Module, static


class Sample(NamedTuple):
    """A sequence drawn from a model."""

    states: Array
    """`[T]`; -1 once the sequence has ended."""
    observations: Array
    """`[T, *event_shape]`; -1 or NaN once the sequence has ended."""

    @property
    def length(self) -> Array:
        """The number of steps before the sequence ended."""
        return (self.states >= 0).sum(-1)


@final
class HMM(Module):
    """A hidden Markov model: an immutable pytree whose leaves are unconstrained parameters.

    Args:
        initial: `[K]` probabilities of starting in each state.
        transition: `[K, K]` probabilities of moving from row to column.
        emission: how each state produces observations.
        states: K names; by default 0 to K-1.
        final: `[K]` probabilities of ending in each state. Each then sums to 1 with its row.

    Every method takes `data` as a string, an array `[..., T, *event_shape]` with optional
    `lengths`, a pandas object, or a list of sequences of any lengths. None and NaN are missing.
    A regression also takes `inputs`, laid out as the data is, with P numbers at each step.

    >>> from jaxhmm import emissions
    >>> coins = emissions.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
    >>> model = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], coins, states=["fair", "biased"])
    >>> model.names(model.posterior("HHT"))
    ['biased', 'fair', 'fair']
    >>> model.segments(model.viterbi("HHT"))
    [Segment(start=0, end=3, state='fair')]
    """

    initial_logits: Array
    transition_logits: Array
    final_logits: Array | None
    emission: Emission
    states: tuple[Hashable, ...] = static()

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        emission: Emission,
        *,
        states: Iterable[Hashable] | None = None,
        final: ArrayLike | None = None,
    ) -> None:
        if not isinstance(emission, Emission):
            raise TypeError(
                f"emission is of type {type(emission).__name__}, but must be an Emission, "
                "such as emissions.Categorical(probs)."
            )
        size = emission.num_states

        def read(name: str, value: ArrayLike, *shape: int) -> Any:
            probs = parameters.probabilities(name, value)
            checks.expect_shape(name, probs, shape, f"the emission has {size} states.")
            return probs

        start = parameters.log_rows("initial", read("initial", initial, size))
        rows, name = read("transition", transition, size, size), "transition"
        if final is not None:
            ends, name = read("final", final, size), "final and transition"
            rows = parameters.namespace(rows, ends).column_stack([rows, ends])
        rows = parameters.log_rows(name, rows)
        self._assign(
            initial_logits=parameters.leaf("initial", start),
            transition_logits=parameters.leaf("transition", rows[:, :size]),
            final_logits=None if final is None else parameters.leaf("final", rows[:, size]),
            emission=emission,
            states=parameters.distinct(
                "states", range(size) if states is None else states, size, "states"
            ),
        )

    @property
    def num_states(self) -> int:
        return len(self.states)

    @property
    def initial(self) -> Array:
        return jnp.exp(self._chain()[0])

    @property
    def transition(self) -> Array:
        return jnp.exp(self._chain()[1].matrix)

    @property
    def final(self) -> Array | None:
        return None if self.final_logits is None else jnp.exp(self._chain()[2])

    def viterbi(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Path:
        """The most probable path: `.states` and `.log_prob`."""
        return self._run(operations.viterbi, data, lengths, inputs, method)

    def log_likelihood(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Array:
        """log P(x), for each sequence."""
        return self._run(operations.log_likelihood, data, lengths, inputs, method).log_weight

    def posterior(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Posterior:
        """Each step's state given the whole sequence: `.probs`, `.states`, `.log_likelihood`."""
        return self._run(operations.posterior, data, lengths, inputs, method)

    def forward(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Forward:
        """The forward pass: `.probs` (filtered), `.log_table` and `.log_likelihood`."""
        return self._run(operations.forward, data, lengths, inputs, method)

    def backward(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Backward:
        """The backward pass: `.log_table` and `.log_likelihood`."""
        return self._run(operations.backward, data, lengths, inputs, method)

    def viterbi_table(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Array:
        """The log-probability of the best path to each step and state."""
        return self._run(operations.viterbi_table, data, lengths, inputs, method).log_table

    def expected_counts(
        self, data: Any, lengths: Any = None, *, inputs: Any = None, method: Method = "auto"
    ) -> Counts:
        """Expected starts, moves, visits and ends, for each sequence."""
        return self._run(operations.expected_counts, data, lengths, inputs, method)

    def path_log_prob(
        self, data: Any, lengths: Any = None, *, states: Any, inputs: Any = None
    ) -> Array:
        """log P(x, path), for a path of state indices or of state names."""
        return self._run(operations.path_log_prob, data, lengths, inputs, "auto", states).log_weight

    def names(self, path: Any) -> list:
        """The name of each step's state, or None for state -1; nested lists for a batch.

        `path` is the result of `viterbi`, `posterior` or `sample`, or its `.states`.
        """
        return paths.to_names(path, self.states)

    def segments(self, path: Any) -> list:
        """The runs of one state, as `(start, end, name)`; nested lists for a batch."""
        return paths.to_segments(path, self.states)

    def sample(self, key: Array, length: int, *, inputs: Any = None) -> Sample:
        """Draw `length` steps. A model with `final` probabilities may end sooner."""
        if operator.index(length) < 0:
            raise ValueError(f"length is {length}, but cannot be negative.")
        length, width = operator.index(length), self.emission.num_inputs
        sequences.expect_inputs(inputs, width)
        if not width:
            return _sample(self, key, length)
        inputs = sequences.read_inputs("inputs", inputs, np.array(length), length, width)
        return _sample(self, key, length, inputs)

    def _chain(self) -> tuple[Array, Dense, Array]:
        return _normalised(self.initial_logits, self.transition_logits, self.final_logits)

    def _run(
        self, operation: Callable, data: Any, lengths: Any, inputs: Any, method: Method, *path: Any
    ) -> Any:
        model = ready(self)
        read = sequences.read(data, lengths, model.emission, inputs)
        indices = (paths.read(states, read, self.states) for states in path)
        return runner.run(operation, method, model._chain(), model.emission, read, *indices)


def ready(model: HMM) -> HMM:
    """The model in the precision that JAX is now set to."""
    if not isinstance(model, HMM):
        raise TypeError(f"model is of type {type(model).__name__}, but must be an HMM.")
    if model.initial_logits.ndim != 1:
        raise ValueError("This is a stack of models; call their methods under jax.vmap.")
    return jax.tree.map(_in_current_precision, checks.within_precision(model))


def _in_current_precision(leaf: Any) -> Any:
    dtype = checks.default_float()
    if not isinstance(leaf, jax.Array | np.ndarray) or not jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf
    return checks.cast("a parameter", leaf, dtype)


@jax.jit
def _normalised(initial: Array, moves: Array, final: Array | None) -> tuple[Array, Dense, Array]:
    initial = parameters.log_softmax(initial)
    if final is None:
        return initial, Dense(parameters.log_softmax(moves)), jnp.zeros_like(initial)
    rows = parameters.log_softmax(jnp.column_stack([moves, final]))
    return initial, Dense(rows[:, :-1]), rows[:, -1]


@partial(jax.jit, static_argnums=2)
def _sample(model: HMM, key: Array, length: int, *inputs: Array) -> Sample:
    log_initial, moves, log_final = model._chain()
    size, (path_key, emission_key) = model.num_states, jax.random.split(key)
    if model.final_logits is None:
        log_final = jnp.full_like(log_final, -jnp.inf)

    # The end is one more outcome, numbered `size`. Adding Gumbel noise makes an argmax a draw.
    def step(log_probs: Array, noise: Array) -> tuple[Array, Array]:
        drawn = jnp.argmax(log_probs + noise)
        state = jnp.minimum(drawn, size - 1)
        return jnp.append(moves.row(state)[1], log_final[state]), drawn

    noise = jax.random.gumbel(path_key, (length, size + 1), log_initial.dtype)
    _, drawn = lax.scan(step, jnp.append(log_initial, -jnp.inf), noise)
    ended = lax.cummax(drawn) == size
    observations = model.emission.sample(emission_key, jnp.where(ended, 0, drawn), *inputs)
    blank = jnp.nan if jnp.issubdtype(observations.dtype, jnp.floating) else -1
    return Sample(
        jnp.where(ended, -1, drawn).astype(jnp.int32),
        jnp.where(with_lanes(ended, observations.ndim), blank, observations),
    )
