"""Find where a sequence passes from one class to another."""

import numpy as np

from jaxhmm.core.inference import viterbi
from jaxhmm.core.rounding import LONGEST_PADDED, round_up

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
    # Coarser than `viterbi` would round it, since texts vary more in length than they cost.
    steps = len(scores)
    size = round_up(max(steps, SHORTEST_PADDED), LONGEST_PADDED)
    padded = np.pad(scores, [(0, size - steps), (0, 0)])
    return np.asarray(viterbi(log_priors, log_moves, padded, steps, method="scan").states)[:steps]
