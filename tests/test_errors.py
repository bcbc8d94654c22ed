"""Bad input raises when it is concrete, naming the cause; under `jit` it gives NaN and -1."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxhmm
from jaxhmm import HMM
from jaxhmm.emissions import Categorical, Gaussian

EVEN, ROWS = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
LETTERS = Categorical([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], symbols="abc")
TEXT = HMM(EVEN, ROWS, LETTERS)
NUMBERS = HMM(EVEN, ROWS, Gaussian([0, 1], [1, 1]))
VECTORS = HMM(EVEN, ROWS, Gaussian([[0, 0], [1, 1]], [1, 1]))
CORE = {
    "log_initial": np.zeros(2),
    "log_transition": np.zeros((2, 2)),
    "log_emission": np.zeros((2, 4, 2)),
}


def emission_with(value):
    emission = np.zeros((2, 4, 2))
    emission[1, 2, 0] = value
    return emission


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_initial": np.zeros(3)}, r"log_initial has shape \(3,\).*\(2,\)"),
        ({"log_transition": np.zeros((3, 2, 2))}, r"log_transition has shape \(3, 2, 2\)"),
        ({"log_final": np.zeros((2, 2))}, "log_final has shape"),
        ({"log_emission": np.zeros(4)}, r"log_emission has shape \(4,\)"),
        ({"log_emission": [[0, 0], [0]]}, "log_emission must be a rectangular array"),
        ({"log_initial": [0, np.nan]}, r"log_initial\[1\] is nan"),
        ({"log_transition": [[0, 0], [np.inf, 0]]}, r"log_transition\[1, 0\] is inf"),
        ({"log_final": [0, -1e300]}, r"log_final\[1\] is -1e\+300.*64-bit"),
        ({"log_emission": emission_with(np.nan)}, r"log_emission\[1, 2, 0\] is nan"),
        ({"log_emission": emission_with(-1e300)}, r"log_emission\[1, 2, 0\] is -1e\+300"),
        ({"lengths": [4, -1]}, r"lengths\[1\] is -1"),
        ({"lengths": [5, 4]}, r"lengths\[0\] is 5.*4 steps"),
        ({"lengths": [4, 2**32 + 1]}, r"lengths\[1\] is 4294967297"),
        ({"lengths": [4, 1.5]}, r"lengths\[1\] is 1.5"),
        ({"lengths": [2, 2], "log_emission": np.zeros((4, 2))}, "concatenated.*np.split"),
        ({"method": "fast"}, "method is 'fast'"),
    ],
)
@pytest.mark.parametrize("function", [jaxhmm.viterbi, jaxhmm.backward])
def test_core_arguments(function, change, message):
    with pytest.raises(ValueError, match=message):
        function(**CORE | change)


@pytest.mark.parametrize("value", [None, "ab", np.zeros(2, complex)])
def test_potentials_must_be_real_numbers(value):
    with pytest.raises(TypeError, match="log_initial must hold real numbers"):
        jaxhmm.viterbi(**CORE | {"log_initial": value})


def test_concrete_faults_raise_under_grad():
    with pytest.raises(ValueError, match=r"log_emission\[1, 2, 0\] is nan"):
        jax.grad(lambda x: jaxhmm.log_likelihood(x, np.zeros((2, 2)), emission_with(np.nan)).sum())(
            np.zeros(2)
        )
    with pytest.raises(ValueError, match=r"data\[1\] is 'x'"):
        jax.grad(lambda model: model.log_likelihood("axb"))(TEXT)


@pytest.mark.parametrize("length", [-1, 5, 1.5])
def test_bad_lengths_under_jit(length):
    path = jax.jit(jaxhmm.viterbi)(**CORE, lengths=jnp.array([length, 4]))
    assert_array_equal(path.log_prob, [np.nan, 0])
    assert_array_equal(path.states, [[-1] * 4, [0] * 4])
    smoothed = jax.jit(jaxhmm.posterior)(**CORE, lengths=jnp.array([length, 4]))
    assert_array_equal(smoothed.probs[:, 0, 0], [np.nan, 0.5])
    assert_array_equal(smoothed.states[:, 0], [-1, 0])


def test_bad_paths():
    states = np.array([[0, 1, 2, 0], [0, 0, 0, 0]])
    with pytest.raises(ValueError, match=r"states\[0, 2\] is 2"):
        jaxhmm.path_log_prob(**CORE, states=states)
    with pytest.raises(ValueError, match=r"states has shape \(4,\)"):
        jaxhmm.path_log_prob(**CORE, states=states[0])
    with pytest.raises(ValueError, match=r"states\[1\] is 'hot'"):
        TEXT.path_log_prob("ab", states=[0, "hot"])
    assert_array_equal(jax.jit(jaxhmm.path_log_prob)(**CORE, states=states), [np.nan, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HMM(EVEN, [[1.2, -0.2], EVEN], LETTERS), r"transition\[0, 1\] is -0.2"),
        (lambda: HMM(EVEN, [EVEN, [1, 1]], LETTERS), r"sum of transition\[1\] is 2.0"),
        (lambda: HMM([0.5, 0.4], ROWS, LETTERS), "sum of initial is 0.9"),
        (lambda: HMM([np.nan, 1], ROWS, LETTERS), r"initial\[0\] is nan"),
        (lambda: HMM(EVEN, ROWS, LETTERS, final=[0, 0.5]), r"final and transition\[1\] is 1.5"),
        (lambda: HMM([1], ROWS, LETTERS), "initial has shape.*2 states"),
        (lambda: HMM(EVEN, ROWS, LETTERS, states="abc"), "states has 3 entries"),
        (lambda: HMM(EVEN, ROWS, LETTERS, states="aa"), "states holds 'a'"),
        (lambda: Categorical([0.5, 0.5]), r"probs has shape \(2,\)"),
        (lambda: Categorical([[0, 0]]), r"sum of probs\[0\] is 0.0"),
        (lambda: Categorical(ROWS, symbols="abc"), "symbols has 3 entries"),
        (lambda: Categorical(ROWS, symbols="ab", missing="b"), "'b' is in both"),
        (lambda: Categorical(ROWS, symbols="ab", missing=["NA"]), "'NA'.*read as a sequence"),
        (lambda: Categorical(ROWS, symbols=[(0, 0), (0, 1)]), "read as a sequence"),
        (lambda: jax.grad(lambda p: HMM([p, 1], ROWS, LETTERS).initial[0])(0.5), "initial is 1.5:"),
        (lambda: Gaussian([0, 1], [1, 0]), r"covariances\[1\] is 0.0.*positive"),
        (lambda: Gaussian([0, 1], [1, 1, 1]), r"covariances has shape \(3,\)"),
        (lambda: Gaussian([[0, 0]], [[[1, 2], [2, 1]]]), r"covariances\[0\].*positive definite"),
        (lambda: Gaussian([[0, 0]], [[[1, 0.5], [0, 1]]]), r"covariances\[0, 0, 1\].*symmetric"),
        (lambda: Gaussian([0, 1e12], [1, 1]), r"means\[1\].*64-bit"),
    ],
)
def test_parameters(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("rows", [[[1.2, -0.2], EVEN], [EVEN, [1.0, 1.0]]])
def test_bad_parameters_under_jit(rows):
    path = jax.jit(lambda rows: HMM(EVEN, rows, LETTERS).viterbi("abc"))(jnp.array(rows))
    assert np.isnan(path.log_prob)
    assert_array_equal(path.states, -1)


def test_parameters_spoilt_by_training():
    with pytest.raises(ValueError, match="NaN or infinite parameters"):
        jax.tree.map(lambda leaf: leaf * jnp.nan, NUMBERS).viterbi([0.0, 1.0])


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (TEXT, "abxc", r"data\[2\] is 'x'.*\('a', 'b', 'c'\).*missing="),
        (TEXT, "abc\n", r"data\[3\] is '\\n'"),
        (TEXT, ["ab", "cé"], r"data\[1\]\[1\] is 'é'"),
        (TEXT, np.array([[0, 1], [2, 3]], np.uint8), r"data\[1, 1\] is 3"),
        (TEXT, np.array([0, 2**32]), r"data\[1\] is 4294967296"),
        (TEXT, jnp.array([0, 7]), r"data\[1\] is 7"),
        (TEXT, np.zeros((5, 1), int), r"x\[:, 0\]"),
        (TEXT, b"a\xff", r"data\[1\] is"),
        (TEXT, 1, r"needs shape \[..., T\]"),
        (NUMBERS, [0, np.inf], r"data\[1\] is inf"),
        (NUMBERS, np.array([0, 1e300]), r"data\[1\] is 1e\+300.*float32"),
        (NUMBERS, [0, "1"], r"data\[1\] is '1'"),
        (NUMBERS, pd.DataFrame({"a": [0, 1], "b": [1, 0]}), r"frame\[name\]"),
        (NUMBERS, [np.zeros((3, 2))], r"data\[0\] has shape \(3, 2\)"),
        (VECTORS, np.zeros((5, 3)), r"needs shape \[..., T, 2\]"),
        (VECTORS, [np.array([[np.nan, 0], [0, -np.inf]])], r"data\[0\]\[1, 1\] is -inf"),
    ],
)
def test_data(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.log_likelihood(data)


@pytest.mark.parametrize("symbol", [3, 7, -1, 1.5, np.inf])
def test_a_symbol_outside_the_alphabet(symbol):
    data = np.array([[0, symbol, 1], [0, 1, 2]])
    with pytest.raises(ValueError, match=rf"data\[0, 1\] is {symbol}"):
        TEXT.viterbi(data)
    path = jax.jit(TEXT.viterbi)(data)
    assert_array_equal(np.isnan(path.log_prob), [True, False])
    assert_array_equal(path.states == -1, [[True] * 3, [False] * 3])


def test_concatenated_sequences_get_the_fix():
    with pytest.raises(ValueError, match=r"np\.split"):
        VECTORS.viterbi(np.zeros((10, 2)), lengths=[4, 6])
    with pytest.raises(ValueError, match="a list of sequences needs none"):
        TEXT.viterbi(["ab", "ab"], lengths=[1, 2])


def test_numbers_that_could_be_names_or_indices():
    model = HMM(EVEN, ROWS, LETTERS, states=[1, 0])
    path = model.viterbi("aaa")
    with pytest.raises(ValueError, match="names or indices"):
        model.path_log_prob("aaa", states=model.names(path))
    for states in path.states, np.array(model.names(path), object):
        assert model.path_log_prob("aaa", states=states) == pytest.approx(float(path.log_prob))


def test_what_cannot_be_represented_is_refused():
    with jax.enable_x64():
        wide = HMM(EVEN, ROWS, Gaussian([1e9, 1e9 + 3], [1, 1]))
    with pytest.raises(ValueError, match="built in float64"):
        wide.viterbi([1e9])
    with pytest.raises(ValueError, match=r"symbols\[1\].*64-bit"):
        HMM(EVEN, ROWS, Categorical(ROWS, symbols=[0, 10**10])).sample(jax.random.key(0), 3)
    with pytest.raises(ValueError, match="stack of models"):
        jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), NUMBERS).viterbi(np.zeros((4, 2)))
    with pytest.raises(TypeError, match="real numbers"):
        NUMBERS.viterbi(jnp.array([1j, 3]))
