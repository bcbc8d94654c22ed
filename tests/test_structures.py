"""Each structure equals its dense expansion, and each decoder equals enumeration."""

import itertools

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import jaxhmm
from jaxhmm import transitions
from jaxhmm.core.structures import Ages, Dense, Shift

KINDS = ["dense", "banded", "sparse", "order", "memory", "ages"]


def structure(kind, rng):
    """A structure of random weights, and its matrix written out by hand."""
    if kind == "dense":
        matrix = np.where(rng.random((4, 4)) < 0.2, -np.inf, rng.normal(size=(4, 4)))
        return matrix, matrix
    if kind in ("banded", "sparse"):
        size = 6 if kind == "banded" else 24
        present = np.eye(size, k=1) + np.eye(size) + np.eye(size, k=1 - size) > 0
        if kind == "sparse":  # with a hub, and a state that nothing reaches
            present = rng.random((size, size)) < 0.08
            present[:, 3], present[:, 5] = True, False
        matrix = np.where(present, rng.normal(size=present.shape), -np.inf)
        sources, targets = rng.permutation(np.argwhere(present)).T
        moves = transitions.edges(
            sources, targets, log_weights=matrix[sources, targets], num_states=size
        )
        assert type(moves).__name__.lower() == kind
        return moves, matrix
    if kind == "ages":
        stay, leave, switch = (
            rng.normal(size=(2, 3)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(2, 2)),
        )
        matrix = np.full((2, 3, 2, 3), -np.inf)
        matrix[..., 0] = leave[..., None] + switch[:, None]
        for state, age in np.ndindex(2, 2):
            matrix[state, age, state, age + 1] = stay[state, age]
        return Ages(stay, leave, Dense(switch)), matrix.reshape(6, 6)
    weights, matrix = rng.normal(size=(8 if kind == "order" else 2, 2)), np.full((8, 8), -np.inf)
    for source, new in np.ndindex(8, 2):
        matrix[source, source % 4 * 2 + new] = weights[source % len(weights), new]
    return Shift(weights, 3), matrix


def problem(kind, lengths, seed=0):
    rng = np.random.default_rng(seed)
    moves, matrix = structure(kind, rng)
    (initial, final), lengths = rng.normal(size=(2, len(matrix))), np.array(lengths)
    emission = 2 * rng.normal(size=(len(lengths), lengths.max(), len(matrix)))
    emission[np.arange(lengths.max()) >= lengths[:, None]] = np.nan
    dense = [(initial, matrix, x[:n], final) for x, n in zip(emission, lengths, strict=True)]
    return (initial, moves, emission, lengths, final), dense


def check_against_dense(run, kind):
    arguments, dense = problem(kind, [120, 1, 77])
    path, counts = run(jaxhmm.viterbi, *arguments), run(jaxhmm.expected_counts, *arguments)
    for row, one in enumerate(dense):
        right, steps = oracles.by_recursion(*one), len(one[2])
        assert_allclose(oracles.path_score(*one, path.states[row, :steps]), right.best, rtol=1e-6)
        assert_allclose(path.log_prob[row], right.best, rtol=1e-5)
        assert_allclose(counts.log_likelihood[row], right.log_likelihood, rtol=1e-5)
        assert_allclose(counts.emission[row, :steps], right.probs, atol=1e-4)
        if kind in ("banded", "sparse"):
            assert_allclose(counts.transition.written_out(0)[row], right.moves, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_equals_its_dense_expansion(kind):
    check_against_dense(lambda function, *arguments: function(*arguments), kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[1:])
def test_equals_its_dense_expansion_on_every_schedule(run, kind):
    check_against_dense(run, kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[1:])
def test_tables_and_derivatives(kind, x64):
    (initial, moves, *rest), dense = problem(kind, [9, 4])
    right = oracles.by_recursion(*dense[1])
    assert_allclose(jaxhmm.forward(initial, moves, *rest).log_table[1, :4], right.forward)
    assert_allclose(jaxhmm.backward(initial, moves, *rest).log_table[1, :4], right.backward)
    assert_allclose(jaxhmm.viterbi_table(initial, moves, *rest)[1, :4], right.viterbi)

    @jax.jit
    def scores(step):
        moved = jax.tree.map(lambda w: w + step * np.cos(np.arange(w.size)).reshape(w.shape), moves)
        total = jaxhmm.log_likelihood(initial, moved, *rest).sum()
        return jax.numpy.array([total, jaxhmm.viterbi(initial, moved, *rest).log_prob.sum()])

    assert_allclose(jax.jacrev(scores)(0.0), (scores(1e-6) - scores(-1e-6)) / 2e-6, rtol=1e-6)
    curvature = (scores(1e-3) - 2 * scores(0.0) + scores(-1e-3)) / 1e-6
    assert_allclose(jax.hessian(lambda x: scores(x)[0])(0.0), curvature[0], rtol=1e-4)


def every_path(initial, matrix, emission, final):
    """The possible paths, best first, with their scores. `matrix` may be one for each move."""
    steps, size = emission.shape
    paths = np.array(list(itertools.product(range(size), repeat=steps)))
    matrices = np.broadcast_to(matrix, (steps - 1, size, size))
    scores = initial[paths[:, 0]] + final[paths[:, -1]] + emission[np.arange(steps), paths].sum(1)
    scores += matrices[np.arange(steps - 1), paths[:, :-1], paths[:, 1:]].sum(1)
    order = np.argsort(-scores)[: (scores > -np.inf).sum()]
    return paths[order], scores[order]


def check_decoders(arguments, dense):
    top = jaxhmm.top_paths(*arguments, k=7)
    draws = np.asarray(jaxhmm.sample_paths(jax.random.key(0), *arguments, num_samples=4000))
    entropy, pairs = jaxhmm.path_entropy(*arguments), jaxhmm.pair_posteriors(*arguments)
    pairs = pairs.written_out(0) if hasattr(pairs, "written_out") else pairs
    loss = jaxhmm.crf_loss(*arguments, states=top.states[:, 1])
    for row, one in enumerate(dense):
        (paths, scores), (steps, size) = every_path(*one), one[2].shape
        probs, count = np.exp(scores - logsumexp(scores)), min(len(paths), 7)
        assert_array_equal(top.states[row, :count, :steps], paths[:7])
        assert_allclose(top.log_prob[row], np.r_[scores, [-np.inf] * 7][:7], rtol=1e-5, atol=1e-5)
        assert (top.states[row, count:] == -1).all()
        assert (top.states[row, :, steps:] == -1).all()
        assert (draws[row, :, steps:] == -1).all()
        assert_allclose(entropy[row], stats.entropy(probs), atol=1e-5)
        assert_allclose(loss[row], -np.log(probs[1]), atol=1e-5)
        drawn = (draws[row, :, None, :steps] == paths).all(-1)
        assert drawn.any(1).all()
        assert (abs(drawn.mean(0) - probs) < 5 * np.sqrt(probs / 4000) + 5e-4).all()
        if isinstance(pairs, jax.Array):
            visits = np.eye(size)[paths]
            right = np.einsum("p,pti,ptj->tij", probs, visits[:, :-1], visits[:, 1:])
            assert_allclose(pairs[row, : steps - 1], right, atol=1e-5)
            assert not pairs[row, steps - 1 :].any()


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in ("dense", "sparse"))) for x in KINDS],
)
def test_decoders_equal_enumeration(kind):
    check_decoders(*problem(kind, [3, 1, 2] if kind == "sparse" else [4, 1, 3], seed=1))


def varying(lengths, size=3):
    rng = np.random.default_rng(3)
    lengths, (initial, final) = np.array(lengths), rng.normal(size=(2, size))
    emission = rng.normal(size=(len(lengths), lengths.max(), size))
    matrices = rng.normal(size=(len(lengths), lengths.max() - 1, size, size))
    matrices[..., 0, 1] = -np.inf
    matrices[np.arange(1, lengths.max()) >= lengths[:, None]] = np.nan
    each = zip(matrices, emission, lengths, strict=True)
    dense = [(initial, moves[: n - 1], x[:n], final) for moves, x, n in each]
    return (initial, transitions.Varying(matrices), emission, lengths, final), dense


def test_varying_equals_enumeration():
    arguments, dense = varying([5, 1, 3])
    check_decoders(arguments, dense)
    slope = jax.grad(lambda moves: jaxhmm.log_likelihood(arguments[0], moves, *arguments[2:]).sum())
    pairs = jaxhmm.pair_posteriors(*arguments)
    assert_allclose(slope(arguments[1]).log_matrices, pairs, atol=1e-6)
    tables = jaxhmm.forward(*arguments).log_table + jaxhmm.backward(*arguments).log_table
    assert_allclose(logsumexp(tables[2, :3], 1), logsumexp(every_path(*dense[2])[1]), rtol=1e-5)


@pytest.mark.slow
def test_varying_on_every_schedule(run):
    arguments, _ = varying([400, 1, 333])
    for function in jaxhmm.viterbi, jaxhmm.expected_counts:
        found, right = run(function, *arguments), function(*arguments, method="scan")
        jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-4), found, right)


def test_top_paths_that_all_tie_are_distinct():
    top = jaxhmm.top_paths(np.zeros(2), np.zeros((2, 2)), np.zeros((4, 2)), k=20)
    assert len({tuple(path) for path in top.states[:16].tolist()}) == 16
    assert_array_equal(top.log_prob, [0] * 16 + [-np.inf] * 4)


def test_decoders_on_empty_and_impossible_sequences():
    emission = np.zeros((2, 3, 2))
    emission[1, 1] = -np.inf
    arguments = np.zeros(2), np.zeros((2, 2)), emission, [0, 3]
    top = jaxhmm.top_paths(*arguments, k=2)
    assert_array_equal(top.log_prob, [[0, -np.inf], [-np.inf, -np.inf]])
    assert (top.states == -1).all()
    assert (jaxhmm.sample_paths(jax.random.key(0), *arguments) == -1).all()
    assert_array_equal(jaxhmm.path_entropy(*arguments), [0, 0])
    assert not jaxhmm.pair_posteriors(*arguments).any()


def test_alignment_equals_enumeration():
    arguments, dense = problem("banded", [6, 4, 2])
    orders = np.array([[4, 5, 0], [1, -1, -1], [0, 1, 2]])
    found = jaxhmm.align(*arguments, states=orders)
    for row, one in enumerate(dense[:2]):
        wanted = orders[row][orders[row] >= 0].tolist()
        each = zip(*every_path(*one), strict=True)
        path, score = next(x for x in each if [k for k, _ in itertools.groupby(x[0])] == wanted)
        assert_array_equal(found.states[row, : len(path)], path)
        assert_allclose(found.log_prob[row], score, rtol=1e-5)
    assert found.log_prob[2] == -np.inf


def test_builders():
    def probs(moves):
        return np.exp(moves.matrix)

    assert_allclose(probs(transitions.sticky(3, 0.8)), 0.7 * np.eye(3) + 0.1)
    right = [[0.6, 0.2, 0.2], [0, 0.6, 0.4], [0, 0, 1]]
    assert_allclose(probs(transitions.left_to_right(3, 0.6, reach=2)), right, rtol=1e-6)
    right = [[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]]
    assert_allclose(probs(transitions.cyclic(3, 0.6)), right, rtol=1e-6)
    right = [[2 / 3, 1 / 3, 0], [0.25, 0.5, 0.25], [0, 1 / 3, 2 / 3]]
    assert_allclose(probs(transitions.local(3, 1)), right, rtol=1e-6)
    assert_allclose(probs(transitions.local(3, 1, wrap=True))[0], [0.5, 0.25, 0.25], rtol=1e-6)


def test_compress_picks_by_cost():
    rng = np.random.default_rng(0)
    band, scattered = transitions.local(200, 20).matrix, oracles.log(rng.random((200, 200)) < 0.02)
    for matrix, kind in (band, "Banded"), (scattered, "Sparse"), (np.zeros((200, 200)), "Dense"):
        assert type(transitions.compress(matrix)).__name__ == kind
        assert_array_equal(transitions.compress(matrix).matrix, matrix)


@pytest.mark.slow
def test_a_wide_band():
    moves, emission = transitions.local(200, 40), np.random.default_rng(0).normal(size=(30, 200))
    right = oracles.by_recursion(np.zeros(200), moves.matrix, emission, np.zeros(200))
    assert_allclose(jaxhmm.viterbi(np.zeros(200), moves, emission).log_prob, right.best, rtol=1e-5)
    assert_allclose(jaxhmm.posterior(np.zeros(200), moves, emission).probs, right.probs, atol=1e-5)


ZEROS = np.zeros(2), np.zeros((2, 2)), np.zeros((3, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jaxhmm.viterbi(ZEROS[0], transitions.Varying(np.zeros((1, 2, 2))), ZEROS[2]),
            "T - 1",
        ),
        (
            lambda: jaxhmm.viterbi(
                ZEROS[0], transitions.Varying(np.full((2, 2, 2), np.nan)), ZEROS[2]
            ),
            r"log_matrices\[0, 0, 0\]",
        ),
        (lambda: jaxhmm.viterbi(ZEROS[0], np.zeros((2, 2, 2)), ZEROS[2]), "Varying"),
        (lambda: jaxhmm.viterbi(ZEROS[0], transitions.cyclic(3), ZEROS[2]), "has 3 states"),
        (lambda: jaxhmm.top_paths(*ZEROS, k=0), "k is 0"),
        (lambda: jaxhmm.align(*ZEROS, states=[0, -1, 1]), r"states\[2\]"),
        (lambda: transitions.edges([0, 0], [1, 1]), "0 → 1 is listed twice"),
        (lambda: transitions.edges([0, -1], [1, 1]), r"sources\[1\]"),
        (lambda: transitions.left_to_right(20_000).matrix, "too large"),
        (lambda: transitions.sticky(2, 1.5), "over 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
