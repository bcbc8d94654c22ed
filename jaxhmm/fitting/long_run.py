"""Where a chain spends its time, and how long it stays."""

from typing import NamedTuple

import numpy as np

from jaxhmm.fitting.precision import in_float64
from jaxhmm.model import HMM, ready
from jaxhmm.transitions.dynamics import Driven, Dwelling, Listed

RESTART = 1e-150  # a chance at each step, far below any that a model's own moves have
NEVER = 1e-100  # a share of the time that only restarts can explain
MOST_ELIMINATED = 5e6  # updates of a move
MOST_ITERATED = 5e8  # moves times rounds


class _Moves(NamedTuple):
    """A first-order chain, of which state s stands for the model's state s % K."""

    initial: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    probs: np.ndarray
    final: np.ndarray


@in_float64
def stationary_distribution(model: HMM) -> np.ndarray:
    """`[K]`: each state's share of the time in the long run.

    A periodic chain has it too. If a chain has several stationary distributions, this is the one
    that its start leads to.

    >>> from jaxhmm import emissions
    >>> model = HMM([1, 0], [[0.9, 0.1], [0.3, 0.7]], emissions.Poisson([1, 5]))
    >>> print(stationary_distribution(model).round(3), dwell_times(model).round(3))
    [0.75 0.25] [10.     3.333]
    """
    model = ready(model)
    if model.final is not None and np.any(np.asarray(model.final)):
        raise ValueError("A chain that can end has no stationary distribution.")
    shares = _shares(_moves(model)).reshape(-1, model.num_states).sum(0)
    return np.where(shares > NEVER, shares, 0)


@in_float64
def dwell_times(model: HMM) -> np.ndarray:
    """`[K]`: the expected steps in one visit to each state; infinite if it is never left.

    In a higher-order chain that depends on the way in, so it is the average over all visits, and
    NaN for a state that gets none.
    """
    model = ready(model)
    moves, size = _moves(model), model.num_states
    # Summing the ways out keeps the digits that subtracting a sticky diagonal from 1 would lose.
    leaves = moves.sources % size != moves.targets % size
    rates = np.bincount(moves.sources, moves.probs * leaves, len(moves.initial)) + moves.final
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(rates) == size:
            return 1 / rates
        shares = _shares(moves).reshape(-1, size)
        rates = (shares / shares.sum(0) * rates.reshape(-1, size)).sum(0)
        return 1 / np.where(rates < NEVER, 0, rates)


def _moves(model: HMM) -> _Moves:
    dynamics, size = model.dynamics, model.num_states
    if isinstance(dynamics, Driven):
        raise ValueError(
            "Moves that depend on inputs have no stationary distribution or dwell times."
        )
    count = size**dynamics.order
    initial = np.zeros(count)
    initial[np.arange(size) * sum(size**digit for digit in range(dynamics.order))] = model.initial
    final = np.zeros(count) if model.final is None else np.asarray(model.final).ravel()
    if isinstance(dynamics, Listed):
        probs = np.asarray(model._with(dynamics=dynamics._with(as_matrix=False)).transition)
        return _Moves(initial, dynamics.graph.sources, dynamics.graph.targets, probs, final)
    table = np.asarray(model.transition).reshape(count, size)
    if isinstance(dynamics, Dwelling):  # geometric visits with the same means share time alike
        means = np.asarray(dynamics.durations) @ np.arange(1, dynamics.ages + 1)
        table, final = table / means[:, None], final / means
    sources, following = np.nonzero(table)
    return _Moves(initial, sources, (sources * size + following) % count, table[table != 0], final)


def _shares(moves: _Moves) -> np.ndarray:
    """Of a chain that starts again when it ends. What stays put has no bearing, and is left out."""
    initial, sources, targets, probs, final = moves
    if not np.isfinite(probs).all():
        raise ValueError("The model holds NaN or infinite parameters.")
    kept = (sources != targets) & (probs > 0)
    moves = _Moves(initial, sources[kept], targets[kept], probs[kept], final)
    shares = _eliminated(moves)
    shares = _iterated(moves) if shares is None else shares
    return shares / shares.sum()


def _eliminated(moves: _Moves) -> np.ndarray | None:
    """Grassmann, Taksar and Heyman's elimination, which subtracts nothing; None if it fills up.

    State -1 is added to restart through. That makes any chain irreducible, and barely changes it.
    """
    size, work = len(moves.initial), 0
    if len(moves.probs) ** 2 / size > 3 * MOST_ELIMINATED:
        return None
    leaving = [{-1: end + RESTART} for end in moves.final.tolist()]
    leaving.append({state: p for state, p in enumerate(moves.initial.tolist()) if p})
    entering: list[set[int]] = [{-1} if p else set() for p in [*moves.initial, 0]]
    for source, target, p in zip(*(x.tolist() for x in moves[1:4]), strict=True):
        leaving[source][target] = p
        entering[target].add(source)
    inflows = []
    for last in reversed(range(size)):
        onward = leaving[last]
        onward.pop(last, None)
        total = sum(onward.values())
        inflows.append({i: leaving[i].pop(last) / total for i in entering[last] if i < last})
        if (work := work + len(inflows[-1]) * len(onward)) > MOST_ELIMINATED:
            return None
        for target, p in onward.items():
            entering[target].update(inflows[-1])
            for source, share in inflows[-1].items():
                leaving[source][target] = leaving[source].get(target, 0) + share * p
    shares = [1.0] * (size + 1)
    for state, inflow in enumerate(reversed(inflows)):
        shares[state] = sum(shares[source] * share for source, share in inflow.items())
    return np.array(shares[:-1])


def _iterated(moves: _Moves) -> np.ndarray:
    """Run the chain, sped up until its quickest state all but always moves, to a balance."""
    initial, sources, targets, probs, final = moves
    size, now = len(initial), initial
    rates = np.bincount(sources, probs, size) + final
    for _ in range(int(MOST_ITERATED / (len(probs) + 4 * size))):
        gain = np.bincount(targets, now[sources] * probs, size) + (now @ final) * initial
        if abs(gain - now * rates).sum() <= 1e-13 * gain.sum():
            return now
        now = now + 0.75 * (gain - now * rates) / rates.max()  # lingering removes any period
        now[now < NEVER] = 0
    raise ValueError(f"This chain of {size} states settles too slowly to find its long run.")
