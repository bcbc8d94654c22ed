"""The hidden Markov model."""

import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, final
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm import labels as known_states
from jaxhmm import paths, runner, sampling
from jaxhmm.core import checks, operations
from jaxhmm.core.decoders import Best, Sampled
from jaxhmm.core.problem import is_traced
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior
from jaxhmm.core.schedules import Method
from jaxhmm.data import parameters, sequences
from jaxhmm.emissions import Emission
from jaxhmm.labels import InOrder
from jaxhmm.module import Module, static
from jaxhmm.sampling import Sample
from jaxhmm.transitions import reading
from jaxhmm.transitions.dynamics import Chain, Driven, Dynamics
from jaxhmm.view import View

Prepared = tuple[Chain, View, Dynamics]

_ALIGNED = (
    operations.viterbi,
    operations.log_likelihood,
    operations.posterior,
    operations.path_entropy,
)


@final
class HMM(Module):
    """A hidden Markov model: an immutable pytree whose leaves are unconstrained parameters.

    Args:
        initial: `[K]` probabilities of starting in each state.
        transition: `[K, K]` probabilities of moving from row to column, or one of `transitions`.
        emission: how each state produces observations.
        states: K names; by default 0 to K-1.
        final: `[K]` probabilities of ending in each state. Each then sums to 1 with its row.

    Every method takes `data` as a string, an array `[..., T, *event_shape]` with optional
    `lengths`, a pandas object, or a list of sequences of any lengths. None and NaN are missing.
    A regression also takes `inputs`, laid out as the data is, with P numbers at each step.
    `labels` says what is known of the states: some of them, a mask of those allowed, or `InOrder`.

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
    dynamics: Dynamics
    emission: Emission
    states: tuple[Hashable, ...] = static()

    def __init__(
        self,
        initial: ArrayLike,
        transition: Any,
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
        start = parameters.probabilities("initial", initial)
        checks.expect_shape("initial", start, (size,), f"the emission has {size} states.")
        start = parameters.log_rows("initial", start)
        dynamics, moves, ends = reading.read(transition, final, size, emission.state_memory)
        self._assign(
            initial_logits=parameters.leaf("initial", start),
            transition_logits=parameters.leaf("transition", moves),
            final_logits=None if final is None else parameters.leaf("final", ends),
            dynamics=dynamics,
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
        return jnp.exp(_log_probs(self)[0])

    @property
    def transition(self) -> Array:
        """As it was given: for a list of edges, one probability for each."""
        return self.dynamics.natural(jnp.exp(_log_probs(self)[1]))

    @property
    def final(self) -> Array | None:
        if self.final_logits is None:
            return None
        return jnp.exp(_log_probs(self)[2]).reshape((self.num_states,) * self.dynamics.order)

    def viterbi(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Path:
        """The most probable path: `.states` and `.log_prob`."""
        return self._run(operations.viterbi, method, data, lengths, inputs, labels)

    def log_likelihood(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Array:
        """log P(x), for each sequence."""
        return self._run(
            operations.log_likelihood, method, data, lengths, inputs, labels
        ).log_weight

    def posterior(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Posterior:
        """Each step's state given the whole sequence: `.probs`, `.states`, `.log_likelihood`."""
        return self._run(operations.posterior, method, data, lengths, inputs, labels)

    def forward(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Forward:
        """The forward pass: `.probs` (filtered), `.log_table` and `.log_likelihood`."""
        return self._run(operations.forward, method, data, lengths, inputs, labels)

    def backward(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Backward:
        """The backward pass: `.log_table` and `.log_likelihood`."""
        if self.dynamics.num_expanded != self.num_states:
            raise ValueError(
                "What follows depends on more than the state, so it has no such table."
            )
        return self._run(operations.backward, method, data, lengths, inputs, labels)

    def viterbi_table(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Array:
        """The log-probability of the best path to each step and state."""
        return self._run(operations.viterbi_table, method, data, lengths, inputs, labels).log_table

    def expected_counts(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Counts:
        """Expected starts, moves, visits and ends, for each sequence."""
        return self._run(operations.expected_counts, method, data, lengths, inputs, labels)

    def pair_posteriors(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Array:
        """`[..., T-1, K, K]`: P(state t = i, state t+1 = j | x)."""
        return self._run(operations.pair_posteriors, method, data, lengths, inputs, labels).pairs

    def path_entropy(
        self,
        data: Any,
        lengths: Any = None,
        *,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Array:
        """The entropy of the posterior over paths, in nats."""
        return self._run(operations.path_entropy, method, data, lengths, inputs, labels).log_weight

    def top_paths(
        self, data: Any, lengths: Any = None, *, k: int = 5, inputs: Any = None, labels: Any = None
    ) -> Path:
        """The `k` most probable paths: `.states` `[..., k, T]` and `.log_prob` `[..., k]`."""
        return self._run(Best(checks.positive_count("k", k)), "auto", data, lengths, inputs, labels)

    def sample_paths(
        self,
        key: Array,
        data: Any,
        lengths: Any = None,
        *,
        num_samples: int = 1,
        inputs: Any = None,
        labels: Any = None,
        method: Method = "auto",
    ) -> Array:
        """Independent draws `[..., num_samples, T]` from the posterior over paths."""
        operation = Sampled(checks.positive_count("num_samples", num_samples))
        return self._run(operation, method, data, lengths, inputs, labels, key=key).states

    def path_log_prob(
        self, data: Any, lengths: Any = None, *, states: Any, inputs: Any = None
    ) -> Array:
        """log P(x, path), for a path of state indices or of state names."""
        model = prepared(self)
        view = model[1]
        read = sequences.read(data, lengths, view, inputs)
        path, labels = paths.read(states, read, self.states), known_states.read(None, read, ())
        if not view.is_expanded:
            return runner.run(
                operations.path_log_prob, "auto", model, read, labels, path
            ).log_weight
        # One expanded path has these labels. None has the label K, which stands for state -1.
        labels = [
            x + (x == -1) * (self.num_states + 1)
            for x in (path if isinstance(read, list) else [path])
        ]
        return runner.run(operations.log_likelihood, "auto", model, read, labels).log_weight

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
        length, (chain, view, _) = operator.index(length), prepared(self)
        sequences.expect_inputs(inputs, view.num_inputs)
        if view.num_inputs:
            inputs = sequences.read_inputs(
                "inputs", inputs, np.array(length), length, view.num_inputs
            )
        return sampling.draw(length, self.final_logits is not None, chain, view, key, inputs)

    def _chain(self) -> Chain:
        return _chain(self._with(emission=None))

    def _view(self) -> View:
        dynamics = self.dynamics
        tilt = (
            (_log_probs(self)[1], dynamics.coefficients) if isinstance(dynamics, Driven) else None
        )
        return View(self.emission, tilt, dynamics.num_expanded, dynamics.ages)

    def _for_core(self) -> Prepared:
        return self._chain(), self._view(), self.dynamics

    def _run(
        self,
        operation: Callable,
        method: Method,
        data: Any,
        lengths: Any,
        inputs: Any,
        labels: Any,
        key: Array | None = None,
    ) -> Any:
        model = prepared(self)
        known_states.check_order(labels, model[1].is_expanded)
        if isinstance(labels, InOrder) and operation not in _ALIGNED:
            raise ValueError(
                "InOrder goes with viterbi, log_likelihood, posterior and path_entropy."
            )
        read = sequences.read(data, lengths, model[1], inputs)
        labels = known_states.read(labels, read, self.states)
        return runner.run(operation, method, model, read, labels, key=key)


_PREPARED: WeakKeyDictionary[HMM, tuple[np.dtype, Prepared]] = WeakKeyDictionary()


def prepared(model: HMM) -> Prepared:
    """A model's parts for the core. They are kept, since a small call takes less time than they."""
    dtype, parts = _PREPARED.get(model, (None, None))
    if parts is None or dtype != checks.default_float():
        parts = ready(model)._for_core()
        immutable = all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
        on_no_mesh = jax.sharding.get_abstract_mesh().empty  # or its parts would stay on that mesh
        if immutable and on_no_mesh and not is_traced(parts):
            _PREPARED[model] = checks.default_float(), parts
    return parts


def ready(model: HMM) -> HMM:
    """The model in the precision that JAX is now set to."""
    if not isinstance(model, HMM):
        raise TypeError(
            f"model is of type {type(model).__name__}, but must be an HMM, such as a fit's .model."
        )
    if model.initial_logits.ndim != 1:
        raise ValueError("This is a stack of models; call their methods under jax.vmap.")
    return jax.tree.map(_in_current_precision, checks.within_precision(model))


def _in_current_precision(leaf: Any) -> Any:
    dtype = checks.default_float()
    if not isinstance(leaf, jax.Array | np.ndarray) or not jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf
    return checks.cast("a parameter", leaf, dtype)


@jax.jit
def _log_probs(model: HMM) -> tuple[Array, Array, Any]:
    rows = model.dynamics.join(model.transition_logits, model.final_logits)
    rows = parameters.log_softmax(rows, model.dynamics.owners(rows))
    return parameters.log_softmax(model.initial_logits), *model.dynamics.split(rows)


@jax.jit
def _chain(model: HMM) -> Chain:
    return model.dynamics.chain(*_log_probs(model))
