"""MarkovChain on data as people hold it, and on bad input."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_markov_chain import PROBES, TRAINING, Reference, fitted, second_order

from jaxhmm import KneserNey, MarkovChain

FORMS = {
    "generator": lambda texts: (text for text in texts),
    "tuple": tuple,
    "NumPy strings": np.array,
    "objects": lambda texts: np.array(texts, object),
    "Series": lambda texts: pd.Series(texts, index=range(len(texts), 0, -1)),
    "NA rows": lambda texts: pd.Series([text or None for text in texts], dtype="string"),
    "NaN rows": lambda texts: [text or math.nan for text in texts],
    "bytes": lambda texts: [text.encode() for text in texts],
    "lists": lambda texts: [list(text) for text in texts],
    "arrays": lambda texts: [np.array(list(text)) for text in texts],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_of_data(form):
    chain = MarkovChain.fit(form(TRAINING), order=2)
    assert chain.counts == fitted().counts
    assert_array_equal(chain.log_likelihood(form(PROBES)), fitted().log_likelihood(PROBES))


@pytest.mark.parametrize(
    "tokens", [("x", "yy", "z z"), (7, -1, 2**40), (0.5, 1.0, 2), (("a", 1), ("b", 2), 3)], ids=str
)
def test_any_tokens(tokens):
    spell = dict(zip("abc", tokens, strict=True))
    training, probe = ([[spell[c] for c in text]] for text in ("abcabbcaa", "cabc"))
    expected = Reference(["abcabbcaa"], 1, KneserNey()).log_probs("cabc")
    assert_allclose(MarkovChain.fit(training).token_log_probs(probe)[0], expected, atol=2e-6)


def test_a_list_of_single_tokens_is_one_sequence():
    assert fitted().log_likelihood(list("abra")) == fitted().log_likelihood("abra")
    weather = MarkovChain.fit(pd.Series(["sun", "rain", "sun"], dtype="category"), tokens="words")
    assert weather.counts == {("sun",): 1, ("sun", "rain"): 1, ("rain", "sun"): 1}
    assert MarkovChain.fit(["sun\n", "rain\r\n", "sun"], tokens="words").counts == weather.counts
    assert weather.log_likelihood(["sun rain", "sun"]).shape == (2,)


def test_a_fitted_chain_keeps_case_and_given_symbols():
    chain = MarkovChain.fit("aA", symbols="b")
    assert chain.symbols == ("A", "a", "b")
    assert chain.log_likelihood("aA") > chain.log_likelihood("aa")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovChain([0.5, 0.5], np.ones((2, 3)) / 3), r"transition has shape \(2, 3\)"),
        (lambda: MarkovChain([0.5, 0.5], np.ones((2, 2, 2)) / 2), r"initial has shape \(2,\)"),
        (lambda: MarkovChain([0.5, 0.5], [[1, 1], [1, 0]]), r"sum of transition\[0\] is 2"),
        (lambda: MarkovChain(None, [1.2, -0.2]), r"transition\[1\] is -0.2"),
        (lambda: MarkovChain(None, [0.5, 0.5], symbols="abc"), "symbols has 3"),
        (lambda: second_order().log_likelihood(["01", "", "012"]), r"data\[2\]\[2\] is '2'"),
        (lambda: second_order().log_likelihood([0, -1]), r"data\[1\] is -1"),
        (lambda: second_order().log_likelihood(np.array([0, 1.5])), r"data\[1\] is 1.5"),
        (lambda: second_order().log_likelihood(np.zeros((1, 2)), [3]), r"lengths\[0\] is 3"),
        (lambda: second_order().update("01"), "needs a fitted chain"),
        (lambda: fitted().log_likelihood(["a", None, "b"]), r"data\[1\] is None.*missing"),
        (lambda: fitted().log_likelihood("é".encode()), "not ASCII"),
        (lambda: fitted().log_likelihood(["ab", 3]), r"data\[1\] is 3"),
        (lambda: fitted().perplexity(""), "no tokens"),
        (lambda: fitted().next_probs(["ab", "ra"]), "must be one"),
        (lambda: fitted().sample(jax.random.key(0), -1), "negative"),
        (lambda: fitted().update([0, 1]), "numbers"),
        (lambda: fitted().update([["word"]]), "'word'.*characters such as"),
        (lambda: fitted().log_likelihood([("abra",), ("cab",)]), "'abra'.*characters such as"),
        (lambda: jax.tree.map(lambda x: jnp.stack([x, x]), second_order()).order, "stack of"),
        (lambda: MarkovChain.fit([0, 1]).log_likelihood("01"), r"data\[0\] is '01'"),
        (lambda: fitted().log_likelihood([0, -1]), r"data\[1\] is -1"),
        (lambda: fitted().log_likelihood(np.array([0, 97], "uint8")), r"data\[1\] is 97"),
        (lambda: MarkovChain.fit(np.array([1, np.nan, 2])), r"data\[1\] is nan.*missing"),
        (lambda: MarkovChain.fit(pd.Series([1, None], dtype="Int64")), r"data\[1\].*missing"),
        (lambda: MarkovChain.fit(pd.DataFrame({"text": ["ab", "c"]})), "one column"),
        (lambda: MarkovChain.fit({"ab", "ba"}), "is a set"),
        (lambda: MarkovChain.fit(["", None]), "no tokens"),
        (lambda: MarkovChain.fit("ab", order=-1), "order is -1"),
        (lambda: MarkovChain.fit("ab", order=10**9), "0 to 32"),
        (lambda: MarkovChain.fit("ab", order=1.5), "order is 1.5"),
        (lambda: MarkovChain.fit("ab", smoothing=-1), "smoothing is -1"),
        (lambda: MarkovChain.fit("ab", tokens="chars"), "tokens is 'chars'"),
        (lambda: KneserNey(1.5), "discount"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
