"""Find where a sequence passes from one class to another."""

import numpy as np

from jaxhmm.core.inference import viterbi

SHORTEST_PADDED = 1 << 10


def best_classes(scores: np.ndarray, priors: np.ndarray, switch: float) -> np.ndarray:
    """The Viterbi path through tokens' log-probabilities `[T, C]`; -1 if there is none.

    The classes are the states. Before each token, the class is drawn again from the priors with
    probability `switch`.
    """
    if not 0 <= switch <= 1:
        raise ValueError(f"switch is {switch!r}, but must be a probability.")
    moves = (1 - switch) * np.eye(len(priors)) + switch * priors
    with np.errstate(divide="ignore"):
        log_priors, log_moves = np.log(priors), np.log(moves)
    # Lengths are rounded up to powers of two, so that few of them compile.
    steps = len(scores)
    padded = np.pad(scores, [(0, max(1 << steps.bit_length(), SHORTEST_PADDED) - steps), (0, 0)])
    return np.asarray(viterbi(log_priors, log_moves, padded, steps, method="scan").states)[:steps]
