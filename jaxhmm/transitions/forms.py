"""Transitions that only a model can take, since they need states beyond the model's own."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from jaxhmm.printing import of_record


class HigherOrder(NamedTuple):
    """Each state depends on the m before it.

    Before its first step, the chain is taken to have been in its first state all along.
    """

    probs: ArrayLike
    """`[K] * (m + 1)`: the oldest state first, and the next one last."""

    __repr__ = of_record


class Durations(NamedTuple):
    """Each visit to a state lasts for a time of its own distribution: a semi-Markov chain.

    The first visit begins at the first step. Without `final`, the last may be cut short.
    """

    probs: ArrayLike
    """`[K, K]`: where the chain goes when a visit ends. The diagonal is 0."""
    durations: ArrayLike
    """`[K, D]`: the probabilities of lasting 1 to D steps."""

    __repr__ = of_record


class Logit(NamedTuple):
    """Inputs drive the moves, through a multinomial logit.

    The inputs at step t drive the move *into* step t, so the first step's have no effect:

        P(i → j) ∝ probs[i, j] · exp(coefficients[i, j] · inputs[t])
    """

    probs: ArrayLike
    """`[K, K]`: the transitions where the inputs are 0."""
    coefficients: ArrayLike
    """`[K, K, P]`. They are stored relative to staying."""

    __repr__ = of_record
