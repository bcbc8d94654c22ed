"""Data as people hold it gives the same result as clean data."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log

from jaxhmm import HMM, fit
from jaxhmm.emissions import UNSEEN, Categorical, Gaussian
from jaxhmm.fitting.survey import survey

CHAIN = [0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]]
PROBS = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
NAN = np.nan


def categorical(**labels):
    return HMM(*CHAIN, Categorical(PROBS, **labels))


def reference(codes):
    """Code 3 is a missing value."""
    table = np.vstack([log(PROBS.T), [0, 0]])
    return oracles.by_recursion(*map(log, CHAIN), table[codes], np.zeros(2))


LETTERS = categorical(symbols="ACG", missing="N-")
WORDS = categorical(symbols=["low", "Mid", "high"], missing="n/a")
LABELS = categorical(symbols=[30, -1, 7], missing=-99)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        *((LETTERS, text) for text in ["AGNCA", "agnCa", b"AG-CA", bytearray(b"agnca")]),
        *((LETTERS, ["A", "G", gap, "c", "A"]) for gap in [None, NAN, pd.NA, "N"]),
        *((LETTERS, np.array(list("AGNCA"), dtype)) for dtype in ["U", "S", "O", "T"]),
        *(
            (LETTERS, pd.Series(["A", "G", None, "C", "A"], dtype=d))
            for d in ["string", "category", object]
        ),
        (LETTERS, iter("AGNCA")),
        (LETTERS, (0, 2, None, 1, 0)),
        (LETTERS, pd.Series([0, 2, None, 1, 0], index=[5, 4, 3, 2, 1], dtype="Int64")),
        (LETTERS, np.ma.masked_equal([0, 2, 9, 1, 0], 9)),
        *((LETTERS, np.array([0, 2, NAN, 1, 0], dtype)) for dtype in ["f2", "f4", ">f8"]),
        (LETTERS, jnp.array([0, 2, NAN, 1, 0])),
        (WORDS, ["low", "HIGH", "n/a", "mid", "low"]),
        (WORDS, pd.Series(["low", "high", NAN, "Mid", "low"])),
        (LABELS, [30, 7, None, -1, 30]),
        (LABELS, np.array([30, 7, -99, -1, 30], np.int8)),
        (LABELS, jnp.array([30, 7, -99, -1, 30])),
        (LABELS, pd.Series([30, 7, NAN, -1, 30])),
        (categorical(missing=[NAN, -1]), np.array([0, 2, -1, 1, 0])),
        (categorical(symbols="aAé", missing="😀"), "aé😀Aa"),
    ],
)
def test_one_sequence_of_symbols(model, data):
    smoothed, right = model.posterior(data), reference([0, 2, 3, 1, 0])
    assert_allclose(smoothed.log_likelihood, right.log_likelihood, rtol=1e-6)
    assert_allclose(smoothed.probs, right.probs, atol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint32, np.uint64, np.int64])
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_integer_types(dtype, convert):
    found = LETTERS.log_likelihood(convert(np.array([0, 1, 1], dtype)))
    assert_allclose(found, reference([0, 1, 1]).log_likelihood, rtol=1e-6)


def test_any_kind_of_inner_sequence():
    right = [reference([0, 1, 2]).log_likelihood, reference([0, 1]).log_likelihood]
    assert_allclose(LETTERS.log_likelihood([range(3), range(2)]), right, rtol=1e-6)


def test_a_string_is_one_token_when_symbols_are_words():
    assert_allclose(WORDS.log_likelihood("high"), reference([2]).log_likelihood, rtol=1e-6)


@pytest.mark.parametrize(
    ("tokens", "missing", "fold_case", "is_kept"),
    [
        (["na", "da", "NA", "da"], "NA", None, True),
        (["na", "da", "NA", "da"], "NA", False, True),
        (["na", "da", "NA", "da"], "NA", True, False),
        (["na", "da", b"NA", "da"], [b"NA"], None, True),
        ("ndNd", "N", False, True),
        ("ndNd", "N", None, False),
    ],
)
def test_a_missing_marker_keeps_its_case_as_symbols_do(tokens, missing, fold_case, is_kept):
    observed = survey([tokens], None, None)
    emission = Categorical.for_data(observed, 1, missing=missing, fold_case=fold_case)
    assert emission.symbols == (tokens[1], tokens[0])[: 1 + is_kept]
    assert emission.is_missing(emission.encode(tokens)).tolist() == [not is_kept, 0, 1, 0]


@pytest.mark.parametrize(
    "data",
    [
        "aéaü".encode(),
        ["aé".encode(), "aü".encode()],
        [["é".encode("latin-1"), "ü".encode("latin-1")]],
        np.array([b"\xe9", b"\xfc"]),
    ],
)
def test_bytes_beyond_ascii_are_refused(data):
    with pytest.raises(ValueError, match="not ASCII"):
        fit(data, 2, Categorical)
    with pytest.raises(ValueError, match="not ASCII"):
        categorical(symbols=["a", "é", UNSEEN]).log_likelihood(data)


def test_an_alphabet_too_large_for_a_byte():
    symbols, probs = [chr(0x4E00 + i) for i in range(300)], np.arange(1, 301) / 45150
    model = HMM([1], [[1]], Categorical([probs], symbols=symbols))
    for data in symbols[299] + symbols[255], [299, 255], jnp.array([299, 255], jnp.int16):
        assert_allclose(model.log_likelihood(data), log(probs[[299, 255]]).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        np.array([1, NAN, 3]),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        np.ma.masked_equal([1, 0, 3], 0),
        jnp.array([1, NAN, 3], jnp.bfloat16),
    ],
)
def test_one_sequence_of_numbers(data):
    emission = np.nan_to_num(oracles.unit_gaussian([1, NAN, 3], [0, 3]))
    right = oracles.by_enumeration(*map(log, CHAIN), emission, np.zeros(2)).log_likelihood
    assert_allclose(HMM(*CHAIN, Gaussian([0, 3], [1, 1])).log_likelihood(data), right, rtol=1e-6)


def test_vectors():
    model = HMM(*CHAIN, Gaussian([[0, 0], [1, 2]], [[1, 2], [3, 1]]))
    x = np.array([[0.5, 1], [NAN, 2], [1, 0]])
    right = model.log_likelihood(x)
    frame = pd.DataFrame({"a": pd.array([0.5, None, 1], dtype="Float64"), "b": [1, 2, 0]})
    masked = list(np.ma.masked_equal(np.nan_to_num(x, nan=9), 9))
    for data in frame, x.tolist(), list(x), np.asfortranarray(x), masked, pd.Series(list(x)):
        assert_array_equal(model.log_likelihood(data), right, strict=True)
    gap = model.log_likelihood([[1, 2], [NAN, NAN], [3, 3]])
    assert model.log_likelihood([[1, 2], None, [3, 3]]) == gap
    assert model.log_likelihood([[None, [1, 2]], [[1, 2]]]).shape == (2,)
    several = model.log_likelihood([frame, x.tolist(), [], x[:0]])
    assert_allclose(several, [right, right, 0, 0], rtol=1e-6)


@pytest.mark.parametrize("container", [list, tuple, iter, pd.Series, np.array])
def test_a_list_of_sequences(container):
    rng = np.random.default_rng(0)
    codes = [rng.integers(4, size=n) for n in (3, 9000, 0, 1, 700, 17, *range(30, 50))]
    texts = ["".join(np.array(list("ACGN"))[sequence]) for sequence in codes]
    counts = LETTERS.expected_counts(container(texts))
    path = LETTERS.viterbi(container(texts))
    assert counts.transition.shape == (len(codes), 2, 2)
    assert all(type(x) is np.ndarray for x in path.states + counts.emission)
    assert [len(states) for states in path.states] == [len(text) for text in texts]
    assert_allclose(LETTERS.path_log_prob(texts, states=path.states), path.log_prob, rtol=1e-6)
    for index in 0, 1, 3, 4, 25:
        right = reference(codes[index])
        assert_allclose(counts.log_likelihood[index], right.log_likelihood, rtol=1e-6)
        assert_allclose(counts.emission[index], right.probs, atol=1e-5)
        assert_allclose(path.log_prob[index], right.best, rtol=1e-6)


@pytest.mark.parametrize("empty", ["", [], b"", np.zeros(0, int), jnp.zeros(0, int)])
def test_an_empty_sequence(empty):
    path = LETTERS.viterbi(empty)
    assert (path.log_prob, path.states.shape, LETTERS.segments(path)) == (0, (0,), [])


def test_a_padded_batch_may_hold_anything_past_its_lengths():
    data, lengths = np.array([[0, 2, 1], [1, -1, 99]]), np.array([3, 1], np.uint8)
    right = [reference([0, 2, 1]).log_likelihood, reference([1]).log_likelihood]
    assert_allclose(LETTERS.log_likelihood(data, lengths), right, rtol=1e-6)
    assert_allclose(jax.jit(HMM.log_likelihood)(LETTERS, data, lengths), right, rtol=1e-6)
    assert_allclose(LETTERS.log_likelihood(data[1], 1), right[1], rtol=1e-6)


@pytest.mark.parametrize("operation", ["viterbi", "log_likelihood", "posterior", "backward"])
def test_a_thousand_lengths_compile_a_few_times(compilations, operation):
    rng = np.random.default_rng(0)
    model = HMM(*CHAIN, Gaussian([0, 3], [1, 1]))
    getattr(model, operation)([rng.normal(size=n) for n in range(1, 1001)])
    assert 0 < len(compilations) <= 12


def test_a_loop_over_lengths_stops_compiling(compilations):
    for length in range(1, 200):
        LETTERS.segments(LETTERS.viterbi("A" * length))
    assert 0 < len(compilations) <= 6
