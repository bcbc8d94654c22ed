"""Models with structured transitions, against each path's probability written out plainly."""

import itertools

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

import jaxhmm
from jaxhmm import HMM, InOrder, Prior, transitions
from jaxhmm.emissions import Categorical, Gaussian, Poisson, Recent

RNG = np.random.default_rng(0)
START, MEANS = np.array([0.5, 0.3, 0.2]), np.array([0.0, 2.5, 5])
MOVES = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]])
SECOND = RNG.dirichlet(np.full(3, 2), (3, 3))
SWITCHES = np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [0.9, 0.1, 0]])
LENGTHS = np.array([[0.1, 0.6, 0.3], [0.5, 0, 0.5], [0.3, 0.7, 0]])
SLOPES = RNG.normal(size=(3, 3, 2))
PAIR_MEANS = MEANS + 0.7 * np.arange(3)[:, None]


def normal():
    return Gaussian(MEANS, np.ones(3))


def first_order(path, inputs):
    return np.prod(MOVES[path[:-1], path[1:]])


def second_order(path, inputs):
    return np.prod(SECOND[np.r_[path[0], path][:-2], path[:-1], path[1:]])


def semi_markov(path, inputs, ends=None):
    states, lengths = np.array([(k, len(list(run))) for k, run in itertools.groupby(path)]).T
    if lengths.max() > 3:
        return 0
    whole = np.prod(LENGTHS[states[:-1], lengths[:-1] - 1] * SWITCHES[states[:-1], states[1:]])
    if ends is None:
        return whole * LENGTHS[states[-1], lengths[-1] - 1 :].sum()
    return whole * LENGTHS[states[-1], lengths[-1] - 1] * (1 - ends) ** (len(states) - 1) * ends


def driven(path, inputs):
    each = zip(path[:-1], path[1:], inputs[1:], strict=True)
    return np.prod([softmax(oracles.log(MOVES[i]) + SLOPES[i] @ u)[j] for i, j, u in each])


KINDS = {
    "edges": (lambda: HMM(START, transitions.cyclic(3, MOVES.diagonal()), normal()), first_order),
    "order": (lambda: HMM(START, transitions.HigherOrder(SECOND), normal()), second_order),
    "durations": (
        lambda: HMM(START, transitions.Durations(SWITCHES, LENGTHS), normal()),
        semi_markov,
    ),
    "ending": (
        lambda: HMM(
            START, transitions.Durations(0.9 * SWITCHES, LENGTHS), normal(), final=[0.1] * 3
        ),
        lambda path, inputs: semi_markov(path, inputs, ends=0.1),
    ),
    "logit": (lambda: HMM(START, transitions.Logit(MOVES, SLOPES), normal()), driven),
    "recent": (
        lambda: HMM(START, MOVES, Recent(Gaussian(PAIR_MEANS.ravel(), np.ones(9)), 2)),
        first_order,
    ),
}


def inputs_for(kind, lengths):
    rng = np.random.default_rng(1)
    return [rng.normal(size=(n, 2)) for n in lengths] if kind == "logit" else None


def joint(kind, x, inputs):
    paths = np.array(list(itertools.product(range(3), repeat=len(x))))
    before = np.c_[paths[:, :1], paths[:, :-1]]
    densities = stats.norm(PAIR_MEANS[before, paths] if kind == "recent" else MEANS[paths]).pdf(x)
    chain = np.array([KINDS[kind][1](path, inputs) for path in paths])
    return paths, START[paths[:, 0]] * chain * densities.prod(1)


def some_slow(*quick):
    marked = [pytest.param(x, marks=[pytest.mark.slow] * (x not in quick)) for x in KINDS]
    return pytest.mark.parametrize("kind", marked)


@some_slow("order", "durations", "logit")
def test_inference_equals_enumeration(kind):
    model, data = KINDS[kind][0](), [np.array([0.3, 2, 2.9, 4.4, 0.5]), np.array([4.0, 1])]
    inputs = inputs_for(kind, [5, 2])
    best, smoothed = model.viterbi(data, inputs=inputs), model.posterior(data, inputs=inputs)
    top, pairs = (
        model.top_paths(data, inputs=inputs, k=3),
        model.pair_posteriors(data, inputs=inputs),
    )
    scores = model.path_log_prob(data, inputs=inputs, states=best.states)
    for row, x in enumerate(data):
        paths, weights = joint(kind, x, inputs and inputs[row])
        probs, visits = weights / weights.sum(), np.eye(3)[paths]
        assert_allclose(smoothed.log_likelihood[row], np.log(weights.sum()), rtol=1e-5)
        assert_allclose(smoothed.probs[row], np.tensordot(probs, visits, 1), atol=1e-5)
        assert_array_equal(best.states[row], paths[weights.argmax()])
        assert_allclose([best.log_prob[row], scores[row]], np.log(weights.max()), rtol=1e-5)
        assert_array_equal(top.states[row], paths[np.argsort(-weights)[:3]])
        right = np.einsum("p,pti,ptj->tij", probs, visits[:, :-1], visits[:, 1:])
        assert_allclose(pairs[row], right, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_filtering_entropy_and_draws(kind):
    model, x = KINDS[kind][0](), np.array([0.3, 2, 2.9, 4.4])
    inputs = (inputs_for(kind, [4]) or [None])[0]
    paths, weights = joint(kind, x, inputs)
    assert_allclose(model.path_entropy(x, inputs=inputs), stats.entropy(weights), atol=1e-5)
    counts, right = model.expected_counts(x, inputs=inputs), np.bincount(paths[:, -1], weights)
    assert_allclose(counts.final, right / right.sum(), atol=1e-5)
    assert counts.transition.shape == model.transition.shape
    if kind != "ending":
        assert_allclose(np.exp(model.forward(x, inputs=inputs).log_table[-1]), right, rtol=1e-4)
        assert_allclose(
            model.viterbi_table(x, inputs=inputs)[-1].max(), np.log(weights.max()), rtol=1e-5
        )

    def check_draws(draws, probs):
        shares = (np.asarray(draws)[:, None] == paths).all(-1).mean(0)
        assert (abs(shares - probs) <= 5 * np.sqrt(probs / len(draws)) + 1e-4 * (probs > 0)).all()

    key = jax.random.key(0)
    check_draws(
        model.sample_paths(key, x, inputs=inputs, num_samples=20_000), weights / weights.sum()
    )
    draws = jax.vmap(
        lambda key: model.sample(key, 5 if kind == "ending" else 4, inputs=inputs).states
    )
    draws = np.array(draws(jax.random.split(key, 20_000)))
    if kind == "ending":  # only those that end after four steps
        draws = np.where(draws[:, 4:] < 0, draws[:, :4], -1)
    check_draws(draws, START[paths[:, 0]] * [KINDS[kind][1](path, inputs) for path in paths])


def sampled(kind, count, steps):
    model, inputs = KINDS[kind][0](), inputs_for(kind, [steps] * count)
    inputs = None if inputs is None else np.array(inputs)
    keys = jax.random.split(jax.random.key(0), count)
    drawn = jax.vmap(lambda key, u: model.sample(key, steps, inputs=u))(keys, inputs)
    lengths = np.where(drawn.length < steps, drawn.length, 0 if kind == "ending" else steps)
    return model, np.asarray(drawn.observations), {"lengths": lengths, "inputs": inputs}


@some_slow("durations")
def test_fitting_stops_where_the_gradient_is_zero(kind):
    truth, x, given = sampled(kind, 40, 100 if kind == "ending" else 25)
    result = jaxhmm.fit_em(truth, x, **given, tol=1e-5)
    assert np.diff(result.history).min() > -1e-3
    assert 0 < result.log_likelihood - result.history[0] < result.num_params + 8
    params, rebuild = jaxhmm.trainable(result.model)
    slope = jax.jit(jax.grad(lambda params: rebuild(params).log_likelihood(x, **given).sum()))(
        params
    )
    assert max(abs(g).max() for g in slope.values()) < 0.1
    assert_array_equal(result.model.transition == 0, truth.transition == 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["edges", "order", "durations", "logit", "recent"])
def test_fit_from_the_data_alone(kind):
    truth, x, given = sampled(kind, 100, 100)
    pattern = {
        "edges": transitions.cyclic(3),
        "order": transitions.HigherOrder(np.full((3, 3, 3), 1 / 3)),
        "durations": transitions.Durations((1 - np.eye(3)) / 2, np.full((3, 3), 1 / 3)),
        "logit": transitions.Logit((MOVES > 0) / 2, np.zeros((3, 3, 2))),
    }.get(kind)
    family = Recent if kind == "recent" else Gaussian
    best = jaxhmm.fit_gradient(truth, x, **given).log_likelihood
    assert jaxhmm.fit(x, 3, family, transition=pattern, **given).log_likelihood > best - 0.1


def test_a_matrix_with_enough_zeros_is_compressed_unseen():
    rng, matrix = np.random.default_rng(0), np.exp(transitions.local(40, 2).matrix)
    emission, x = Poisson(np.arange(1, 41)), rng.poisson(20, 60)
    model = HMM(np.full(40, 1 / 40), matrix, emission)
    assert model.transition_logits.shape == (194,)
    assert_allclose(model.transition, matrix, rtol=1e-5)
    logs = np.full(40, -np.log(40)), oracles.log(matrix), emission.log_density(jax.numpy.float32(x))
    right = oracles.by_recursion(*logs, np.zeros(40))
    assert_allclose(model.expected_counts(x).transition, right.moves, atol=1e-4)
    frozen, prior = (
        {"emission": True, "transition": np.arange(40) < 5},
        Prior(transition=1.5, stay=2),
    )
    fitted = jaxhmm.fit_em(model, x, frozen=frozen, prior=prior, max_steps=1).model.transition
    counts = (right.moves + 0.5 + 2 * np.eye(40)) * (matrix > 0)
    assert_allclose(fitted[5:], (counts / counts.sum(1, keepdims=True))[5:], atol=1e-5)
    assert_allclose(fitted[:5], matrix[:5], rtol=1e-5)


@pytest.mark.slow
def test_a_stationary_start_and_ends_on_edges():
    _, x, given = sampled("edges", 40, 25)
    for moves, options, final in (1, {"stationary": True}, None), (0.9, {}, [0.1] * 3):
        listed = transitions.edges(*np.nonzero(MOVES), moves * MOVES[MOVES > 0])
        models = [HMM(START, rows, normal(), final=final) for rows in (listed, moves * MOVES)]
        fits = [jaxhmm.fit_em(model, x, **given, **options, max_steps=5) for model in models]
        assert_allclose(fits[0].history, fits[1].history, rtol=1e-6)
        assert fits[0].num_params == fits[1].num_params


@pytest.mark.slow
def test_a_hundred_thousand_states():
    size = 100_000
    symbols = np.random.default_rng(0).integers(4, size=size)
    model = HMM(
        np.full(size, 1 / size), transitions.cyclic(size, 0.1), Categorical(np.eye(4)[symbols])
    )
    drawn = model.sample(jax.random.key(0), 60)
    x = np.asarray(drawn.observations)
    assert model.viterbi(x).log_prob >= model.path_log_prob(x, states=drawn.states) - 1e-3
    result = jaxhmm.fit_em(model, x, max_steps=2)
    assert result.history[-1] > result.history[0] + 10
    assert len(result.notes) < 10


@pytest.mark.parametrize("form", ["states", "mask", "order"])
def test_known_states(form):
    model = HMM(START, MOVES, normal(), states="abc")
    data = [np.array([0.3, 2, 2.9, 4.4, 0.5]), np.array([4.0, 1, 0])]
    masks = [np.ones((5, 3), bool), np.ones((3, 3), bool)]
    masks[0][1, 1] = masks[1][:2, 2] = False
    labels, holds = {
        "states": (
            [[None, "a", None, None, "c"], [None] * 3],
            lambda p, row: row or (p[1], p[4]) == (0, 2),
        ),
        "mask": (masks, lambda p, row: masks[row][np.arange(len(p)), p].all()),
        "order": (
            InOrder(["abc", "ca"]),
            lambda p, row: [k for k, _ in itertools.groupby(p)] == [[0, 1, 2], [2, 0]][row],
        ),
    }[form]
    best, smoothed = model.viterbi(data, labels=labels), model.posterior(data, labels=labels)
    statistics, moves = jaxhmm.e_step(model, data, labels=labels, weights=[2, 1]), 0
    for row, x in enumerate(data):
        paths, weights = joint("edges", x, None)
        weights = weights * [holds(path, row) for path in paths]
        probs, visits = weights / weights.sum(), np.eye(3)[paths]
        assert_array_equal(best.states[row], paths[weights.argmax()])
        assert_allclose(smoothed.log_likelihood[row], np.log(weights.sum()), rtol=1e-5)
        assert_allclose(smoothed.probs[row], np.tensordot(probs, visits, 1), atol=1e-5)
        moves += (2 - row) * np.einsum("p,pti,ptj->ij", probs, visits[:, :-1], visits[:, 1:])
    assert_allclose(statistics.transition, moves, atol=1e-5)


@pytest.mark.slow
def test_fitting_to_orders_alone():
    truth = HMM(START, transitions.sticky(3), normal(), states="abc")
    drawn = [truth.sample(key, 40) for key in jax.random.split(jax.random.key(0), 60)]
    data = [np.asarray(x.observations) for x in drawn]
    orders = InOrder([[run.state for run in truth.segments(x)] for x in drawn])
    result = jaxhmm.fit(data, 3, labels=orders)
    assert result.model.states == tuple("abc")
    assert_allclose(result.model.emission.means, MEANS, atol=0.15)
    by_gradient = jaxhmm.fit_gradient(truth, data, labels=orders)
    assert_allclose(by_gradient.log_likelihood, result.log_likelihood, atol=0.01)
    traced = jax.jit(lambda x, order: truth.log_likelihood(x, labels=InOrder(order)))
    order = np.array(["abc".index(name) for name in orders.states[0]])
    assert_allclose(traced(data[0], order), truth.log_likelihood(data, labels=orders)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HMM(START, transitions.Durations(MOVES, LENGTHS), normal()), "diagonal must be 0"),
        (lambda: HMM(START, transitions.Logit(MOVES, np.zeros((3, 3))), normal()), r"\[K, K, P\]"),
        (lambda: HMM(START, transitions.edges([0, 1], [1, 2]), normal()), "No move leaves state 2"),
        (
            lambda: HMM(START, transitions.edges([0, 1, 2], [1, 2, 0], [1, 2, 1]), normal()),
            r"transition\[1\] is 2",
        ),
        (lambda: Recent(normal(), 2), r"K \*\* 2"),
        (lambda: KINDS["logit"][0]().viterbi([1.0, 2]), "needs `inputs=`"),
        (lambda: KINDS["order"][0]().backward([1.0, 2]), "more than the state"),
        (lambda: KINDS["order"][0]().viterbi([1.0, 2], labels=InOrder([0])), "first-order"),
        (lambda: jaxhmm.fit_em(KINDS["durations"][0](), [1.0, 2], stationary=True), "first-order"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
