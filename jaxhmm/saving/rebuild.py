"""Models from their keys. Each key has been checked alone; here they must agree with each other.

Where a constructor has the checks, it is run on stand-in probabilities, and the saved logits then
take their place: a trip through probabilities would round them.
"""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm import emissions as e
from jaxhmm import transitions
from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.data.alphabet import Alphabet
from jaxhmm.markov import smoothing
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.classifier import MarkovClassifier
from jaxhmm.markov.corpus import Reading, Tokens
from jaxhmm.markov.counts import Counts
from jaxhmm.markov.explicit import Explicit
from jaxhmm.markov.lookup import FEWEST_SLOTS
from jaxhmm.markov.tally import HIGHEST_ORDER, Tally
from jaxhmm.markov.vocabulary import Vocabulary
from jaxhmm.model import HMM
from jaxhmm.saving.archive import check_size
from jaxhmm.saving.forms import Walk, assembled, check_precision, require
from jaxhmm.transitions.dynamics import Driven, Dwelling, Listed, Matrix
from jaxhmm.transitions.reading import MOST_EXPANDED


def _even(shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, 1 / shape[-1])


def hmm(states: tuple, dynamics: Any, emission: e.Emission, **logits: Any) -> HMM:
    size, memory = len(states), emission.state_memory
    require(
        emission.num_states == size,
        f"there are {size} states, but the emission has {emission.num_states}.",
    )
    dynamics, moves = _for_states(dynamics, size, memory), np.asarray(logits["transition_logits"])
    require(dynamics.num_expanded <= MOST_EXPANDED, f"it has over {MOST_EXPANDED} expanded states.")
    rows = size**dynamics.order
    shape = (len(dynamics.graph),) if isinstance(dynamics, Listed) else (rows, size)
    checks.expect_shape("transition_logits", moves, shape, "one for each move.")
    if isinstance(dynamics, Dwelling):
        require((moves.diagonal() == -np.inf).all(), "with durations, no state can move to itself.")
    ends = logits["final_logits"]
    if ends is not None:
        require(not isinstance(dynamics, Driven), "moves that inputs drive cannot have an end.")
        checks.expect_shape("final_logits", ends, (rows,), "one for each row of moves.")
    possible = dynamics.join(moves > -np.inf, None if ends is None else np.asarray(ends) > -np.inf)
    ways = parameters.row_sums(possible, dynamics.owners(possible))
    require(np.count_nonzero(ways) == rows, "some state can neither move nor end.")
    return assembled(HMM, states=states, dynamics=dynamics, emission=emission, **logits)


def _for_states(dynamics: Any, size: int, memory: int) -> Any:
    """With the fields that follow from the model's states, and from its emission's memory."""
    if isinstance(dynamics, Matrix):
        return dynamics._with(size=size, memory=max(dynamics.order, memory))
    own = len(dynamics.logits) if isinstance(dynamics, Dwelling) else dynamics.size
    require(own == size, f"there are {size} states, but the dynamics have {own}.")
    if isinstance(dynamics, Driven):
        return dynamics._with(memory=max(memory, 2))
    require(memory == 1, "these dynamics need an emission that depends on one state alone.")
    return dynamics._with(size=size)


def listed(num_states: int, sources: Any, targets: Any, banded: bool, as_matrix: bool) -> Listed:
    weights = np.zeros(len(sources))
    graph = transitions.edges(sources, targets, log_weights=weights, num_states=num_states).graph
    kind = transitions.Banded if banded else transitions.Sparse
    return Listed(num_states, graph, kind, as_matrix)


def driven(coefficients: Array, spread: Array, pinned: np.ndarray) -> Driven:
    return Driven(len(pinned), coefficients, spread, 2, tuple((pinned > 0).ravel().tolist()))


def categorical(logits: Array, symbols: tuple, unseen: bool, missing: tuple) -> e.Categorical:
    shape = len(logits), len(symbols) + unseen
    checks.expect_shape("logits", logits, shape, "a column for each symbol.")
    return assembled(e.Categorical, logits=logits, alphabet=Alphabet(symbols, missing))


def normal(cls: type, **fields: Any) -> Any:
    """Any emission with normal noise."""
    emission = assembled(cls, **fields, expects_gaps=True)
    states = () if emission.tied else (emission.num_states,)
    shapes = list(dict.fromkeys(states + emission.event_shape * rank for rank in range(3)))
    require(
        emission.log_scale.shape in shapes,
        f"log_scale has shape {emission.log_scale.shape}, but must have one of {shapes}.",
    )
    return emission


def autoregression(**fields: Any) -> e.Autoregression:
    emission = normal(e.Autoregression, **fields)
    spare = emission.gains.shape[-1] % math.prod(emission.event_shape)
    require(not spare, "gains must cover a whole number of earlier observations.")
    return emission


def zero_inflated(zero_logits: Array, base: e.Emission) -> e.ZeroInflated:
    return e.ZeroInflated(np.zeros(len(zero_logits)), base)._with(zero_logits=zero_logits)


def mixture(logits: Array, components: tuple) -> e.Mixture:
    return e.Mixture(_even(logits.shape), components)._with(logits=logits)


def independent(parts: tuple, names: tuple | None) -> e.Independent:
    require(names is None or len(set(names)) == len(parts), "its names must be distinct.")
    return e.Independent(parts if names is None else dict(zip(names, parts, strict=True)))


def chain(
    symbols: tuple, order: int, initial_logits: Array, transition_logits: Array
) -> MarkovChain:
    meaning = "an axis of symbols for each token. A stack of chains must be saved one by one."
    checks.expect_shape("initial_logits", initial_logits, (len(symbols),) * order, meaning)
    shape = (len(symbols),) * (order + 1)
    checks.expect_shape("transition_logits", transition_logits, shape, meaning)
    require(np.asarray(initial_logits).max() > -np.inf, "no start is possible.")
    table = Explicit(initial_logits, transition_logits, order)
    return MarkovChain(None, _even(shape[:1]), symbols=symbols)._with(table=table)


def classifier(models: tuple, **fields: Any) -> MarkovClassifier:
    return assembled(MarkovClassifier, given=models, tally=None, tables=(), **fields)


def fitted_chain(walk: Walk, precision: str, tally: Tally) -> MarkovChain:
    (table,) = _tables(walk, precision, tally, 1)
    return assembled(MarkovChain, table=table, vocabulary=tally.vocabulary, tally=tally)


def fitted_classifier(walk: Walk, precision: str, tally: Tally, **fields: Any) -> MarkovClassifier:
    tables = _tables(walk, precision, tally, len(fields["classes"]))
    return assembled(MarkovClassifier, given=(), tally=tally, tables=tables, **fields)


def _tables(walk: Walk, precision: str, tally: Tally, chains: int) -> tuple:
    require(len(tally.counts) == chains, f"it has {len(tally.counts)} counts, but needs {chains}.")
    dtype = np.dtype(precision)
    check_precision(dtype)
    # However few its n-grams, a chain has two cells for each symbol and for each spare slot.
    rows = sum(tally.vocabulary.separator + FEWEST_SLOTS * own.order for own in tally.counts)
    walk.derived_bytes += 2 * rows * dtype.itemsize
    check_size("its tables", walk.derived_bytes, walk.max_bytes)
    with jax.enable_x64(dtype == np.float64):
        return tally.tables()


def precision_of(tables: tuple, tally: Tally) -> str:
    """The precision in which the counts give these tables. Only the counts are saved."""
    dtype = np.dtype(tables[0].log_grams.dtype)
    with jax.enable_x64(dtype == np.float64):
        again = tally.tables()
    rounding = 4 * np.finfo(dtype).eps  # they may have been pickled on another machine

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        inexact = a.shape == b.shape and a.dtype.kind == "f"
        return np.array_equal(a, b) or (inexact and np.allclose(a, b, rounding, rounding))

    pairs = zip(*(map(np.asarray, jax.tree.leaves(x)) for x in (tables, again)), strict=True)
    require(
        all(agree(*pair) for pair in pairs),
        "its tables were changed after the fit, but a file holds only the counts. Pickle it.",
    )
    return dtype.name


def additive(pseudocount: Any) -> smoothing.Smoothing:
    return smoothing.read(pseudocount)


def tally(
    symbols: tuple,
    tokens: Tokens | None,
    normalise: bool,
    classes_with: np.ndarray,
    counts: tuple[Counts, ...],
    smoothings: tuple,
) -> Tally:
    vocabulary = Vocabulary(symbols, Reading(tokens, normalise))
    meaning = "one for each symbol, and one for all other tokens."
    checks.expect_shape("classes_with", classes_with, (len(symbols) + 1,), meaning)
    counts = tuple(_as_counted(*own, vocabulary) for own in counts)
    return Tally(vocabulary, counts, smoothings, classes_with.astype(np.int64))


def _as_counted(grams: np.ndarray, times: np.ndarray, vocabulary: Vocabulary) -> Counts:
    """Tables are built on trust that some sequences could have given these counts."""
    separator = vocabulary.separator
    require(len(grams) <= HIGHEST_ORDER + 1, f"the order of its counts is over {HIGHEST_ORDER}.")
    require(times.sum(dtype=float) < 2**62, "its counts are too large to add up.")
    wrong = (grams == vocabulary.unseen) | (grams > separator)
    checks.reject("grams", grams, wrong, f"there are {len(vocabulary.symbols)} symbols.")
    grams = grams.astype(np.min_scalar_type(separator), copy=False)
    before_start = grams == separator
    require(
        not before_start[0].any() and (before_start[1:] >= before_start[:-1]).all(),
        "an n-gram reaches back past the start of its sequence.",
    )
    counts = Counts(grams, times.astype(np.int64, copy=False))
    shared = counts._shared()[1:]
    first_change = np.minimum(shared, counts.order), np.arange(len(shared))
    rising = grams[:, 1:][first_change] > grams[:, :-1][first_change]
    require(rising.all(), "its n-grams must be distinct and in order.")
    if counts.order:
        # A context is how the n-gram before it ended, so contexts add nothing to the endings.
        endings = grams[:-1, np.r_[True, shared < counts.order]]
        parts = endings, grams[1:, ~before_start[1]]
        both = Counts.added([Counts(x, np.ones(x.shape[1], np.int8)) for x in parts])
        require(len(both.times) == endings.shape[1], "an n-gram's context never occurred.")
    return counts
