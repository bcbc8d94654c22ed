"""The public functions on log-potentials.

A path z has the log-weight

    log_initial[z_0] + Σ log_transition[z_t-1, z_t] + Σ log_emission[t, z_t] + log_final[z_last]

and nothing need be normalised, so these functions also serve a linear-chain CRF. They all take:

    log_initial     [K]
    log_transition  [K, K], from row to column; or a structure from `jaxhmm.transitions`
    log_emission    [..., T, K]; the leading axes are the batch
    lengths         [...], optional; steps past a sequence's length may hold anything
    log_final       [K], optional
    method          "auto" picks a schedule by platform and shape; "scan" is the plain
                    reference; "parallel" is parallel in time
"""

from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks, operations
from jaxhmm.core.alignment import Aligned
from jaxhmm.core.decoders import Best, Sampled
from jaxhmm.core.potentials import call
from jaxhmm.core.results import Backward, Counts, Forward, Path, Posterior
from jaxhmm.core.schedules import Method
from jaxhmm.core.structures import Structure, Varying

Moves = ArrayLike | Structure | Varying


def viterbi(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Path:
    """Find the most probable path: the z that maximises the log-weight of z.

    Returns `.states` `[..., T]` and `.log_prob` `[...]`. The score is differentiable: its
    gradient counts the weights that the path uses.

    >>> import numpy as np
    >>> heads, tails = np.log([0.5, 0.9]), np.log([0.5, 0.1])
    >>> path = viterbi(np.log([0.5, 0.5]), np.log([[0.9, 0.1], [0.1, 0.9]]), [heads, heads, tails])
    >>> path.states.tolist(), round(float(np.exp(path.log_prob)), 6)
    ([0, 0, 0], 0.050625)
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.viterbi, method, *arguments)


def log_likelihood(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Array:
    """The log of the summed weight of all paths, `[...]`.

    It is differentiable to any order, and its gradient is `expected_counts`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.log_likelihood, method, *arguments).log_weight


def forward(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Forward:
    """Run f[t, k] = e[t, k] Σ_l f[t-1, l] P[l, k], from f[0, k] = π[k] e[0, k].

    Returns `.log_likelihood` `[...]`, and `[..., T, K]` `.probs` (filtered) and `.log_table`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.forward, method, *arguments)


def backward(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Backward:
    """Run b[t, k] = Σ_l P[k, l] e[t+1, l] b[t+1, l], from the final weights.

    Returns `.log_likelihood` `[...]` and `.log_table` `[..., T, K]`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.backward, method, *arguments)


def viterbi_table(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Array:
    """The log of V[t, k] = e[t, k] max_l V[t-1, l] P[l, k], `[..., T, K]`; -inf in padding."""
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.viterbi_table, method, *arguments).log_table


def posterior(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Posterior:
    """Each step's state given the whole sequence: f[t, k] b[t, k] / P(x).

    Returns `.log_likelihood` `[...]`, `.probs` `[..., T, K]` and `.states` `[..., T]`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.posterior, method, *arguments)


def expected_counts(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Counts:
    """How often each sequence is expected to use each weight: the E-step of Baum-Welch.

    Returns `.log_likelihood` `[...]`, `.initial` and `.final` `[..., K]`, `.transition`
    `[..., K, K]` and `.emission` `[..., T, K]`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.expected_counts, method, *arguments)


def path_log_prob(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    states: ArrayLike,
) -> Array:
    """The log-weight `[...]` of the path `states` `[..., T]`; -inf if it holds state -1."""
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.path_log_prob, "auto", *arguments, states).log_weight


def top_paths(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    k: int = 5,
) -> Path:
    """The `k` most probable paths, distinct and best first.

    Returns `.states` `[..., k, T]` and `.log_prob` `[..., k]`. If there are fewer than `k`, the
    rest have -inf and states -1.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(Best(checks.positive_count("k", k)), "auto", *arguments)


def sample_paths(
    key: Array,
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    num_samples: int = 1,
    method: Method = "auto",
) -> Array:
    """Independent draws `[..., num_samples, T]` from the posterior over paths."""
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    operation = Sampled(checks.positive_count("num_samples", num_samples))
    return call(operation, method, *arguments, key=key).states


def path_entropy(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Array:
    """The entropy `[...]` of the posterior over paths, in nats; 0 if no path is possible."""
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.path_entropy, method, *arguments).log_weight


def pair_posteriors(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    method: Method = "auto",
) -> Array:
    """`[..., T-1, K, K]`: P(state t = i, state t+1 = j | x); 0 in padding.

    For a banded or sparse structure it returns one of those, with weights `[..., T-1, E]`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.pair_posteriors, method, *arguments).pairs


def crf_loss(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    states: ArrayLike,
    method: Method = "auto",
) -> Array:
    """-log P(states | x), `[...]`: the loss of a linear-chain CRF; inf for an impossible path."""
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(operations.crf_loss, method, *arguments, states).log_weight


def align(
    log_initial: ArrayLike,
    log_transition: Moves,
    log_emission: ArrayLike,
    lengths: ArrayLike | None = None,
    log_final: ArrayLike | None = None,
    *,
    states: ArrayLike,
    method: Method = "auto",
) -> Path:
    """The best path through `states` `[..., N]` in turn, staying a step or more in each.

    In a batch, -1 fills up the shorter rows of `states`.
    """
    arguments = log_initial, log_transition, log_emission, lengths, log_final
    return call(Aligned(operations.viterbi), method, *arguments, states)
