"""Small chains of every kind, each with the probability of a path written out again."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxhmm import HMM, transitions

START = np.array([0.3, 0.7])
MOVES = np.array([[0.8, 0.2], [0.35, 0.65]])
ENDS = np.array([0.1, 0.4])
SECOND = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]])
LASTING = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
TILTS = np.array([[[0.0], [1.5]], [[-0.7], [0.0]]])


class Story(NamedTuple):
    transition: Any
    move: Callable  # (the path so far, the next state, its inputs)
    final: Any = None

    def model(self, emission):
        return HMM(START, self.transition, emission, final=self.final)

    def paths(self, steps, inputs=None):
        """Every path, and the probability that a sequence begins with it."""
        paths = list(itertools.product(range(2), repeat=steps))
        inputs = np.zeros(steps) if inputs is None else inputs
        moves = [[self.move(z[:t], z[t], inputs[t]) for t in range(1, steps)] for z in paths]
        return np.array(paths), START[[z[0] for z in paths]] * np.prod(moves, 1)


def _lasting(path, state, _):
    age = len(list(next(itertools.groupby(path[::-1]))[1]))
    left = LASTING[path[-1], age - 1 :]
    leaving = left[0] / left.sum() if len(left) else 1
    return 1 - leaving if state == path[-1] else leaving


def _driven(path, state, u):
    row = MOVES[path[-1]] * np.exp(TILTS[path[-1], :, 0] * u)
    return row[state] / row.sum()


STORIES = {
    "plain": Story(MOVES, lambda z, k, _: MOVES[z[-1], k]),
    "ending": Story(
        MOVES * (1 - ENDS[:, None]), lambda z, k, _: MOVES[z[-1], k] * (1 - ENDS[z[-1]]), ENDS
    ),
    "second order": Story(
        transitions.HigherOrder(SECOND), lambda z, k, _: SECOND[z[-2:][0], z[-1], k]
    ),
    "durations": Story(transitions.Durations([[0, 1], [1, 0]], LASTING), _lasting),
    "logit": Story(transitions.Logit(MOVES, TILTS), _driven),
}
