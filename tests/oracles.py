"""Independent answers in NumPy float64, for one unpadded sequence."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp


def path_score(initial, transition, emission, final, path):
    initial, transition, emission, final = map(np.float64, (initial, transition, emission, final))
    path = np.asarray(path)
    if not len(path):
        return 0.0
    assert path.min() >= 0
    moves = transition[path[:-1], path[1:]].sum()
    return initial[path[0]] + moves + emission[np.arange(len(path)), path].sum() + final[path[-1]]


def by_enumeration(initial, transition, emission, final):
    """Score every path."""
    steps, size = emission.shape
    paths = np.array(list(itertools.product(range(size), repeat=steps)))
    scores = np.array([path_score(initial, transition, emission, final, path) for path in paths])
    total = logsumexp(scores)
    weights = np.exp(scores - total) if total > -np.inf else np.zeros(len(paths))
    visits = np.eye(size)[paths]
    return SimpleNamespace(
        log_likelihood=total,
        best=scores.max(),
        probs=np.einsum("p,ptk->tk", weights, visits),
        moves=np.einsum("p,pti,ptj->ij", weights, visits[:, :-1], visits[:, 1:]),
    )


def by_recursion(initial, transition, emission, final):
    """The textbook recursions, unscaled, in logarithms."""
    initial, transition, emission, final = map(np.float64, (initial, transition, emission, final))
    f, b, v = np.empty((3, *emission.shape))
    f[0] = v[0] = initial + emission[0]
    b[-1] = final
    for t in range(1, len(emission)):
        f[t] = emission[t] + np.logaddexp.reduce(f[t - 1][:, None] + transition, 0)
        v[t] = emission[t] + (v[t - 1][:, None] + transition).max(0)
        b[-1 - t] = np.logaddexp.reduce(transition + emission[-t] + b[-t], 1)
    total = np.logaddexp.reduce(f[-1] + final)
    scale = total if total > -np.inf else np.inf
    moves = np.zeros_like(transition)
    for t in range(1, len(emission)):
        moves += np.exp(f[t - 1][:, None] + transition + emission[t] + b[t] - scale)
    sums = np.logaddexp.reduce(f, 1, keepdims=True)
    return SimpleNamespace(
        log_likelihood=total,
        best=(v[-1] + final).max(),
        probs=np.exp(f + b - scale),
        moves=moves,
        filtered=np.exp(f - np.where(sums > -np.inf, sums, np.inf)),
        forward=f,
        backward=b,
        viterbi=v,
    )


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, float))


def unit_gaussian(x, means):
    return -((np.asarray(x, float)[..., None] - np.asarray(means)) ** 2 + np.log(2 * np.pi)) / 2
