"""MarkovClassifier against the worked values, dictionaries of counts and real sentences."""

# ruff: noqa: RUF001

import math
import pickle
import sys
import unicodedata
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_markov_chain import Reference
from test_markov_data import FORMS

from jaxhmm import HMM, KneserNey, MarkovChain, MarkovClassifier, emissions
from jaxhmm.markov import tally, text

SENTENCES = {
    "de": ["die straße ist groß", "über die brücke geht der müde bär", "das ist schön", ""],
    "el": ["ο δρόμος είναι μεγάλος", "η γέφυρα της πόλης"],
    "en": ["the street is wide", "the tired bear is on the bridge", "that is the thing"],
    "tr": ["ışık istanbul için yanıyor", "ılık bir çay içiyorum"],
}
TEXTS = [sentence for group in SENTENCES.values() for sentence in group]
LABELS = [label for label, group in SENTENCES.items() for _ in group]
PROBES = ["die große brücke", "the bridge", "", "ο δρόμος της", "ılık ışık için", "中 the"]


@cache
def languages():
    return MarkovClassifier.fit(TEXTS, LABELS, order=2)


@cache
def sources(symbols=None):
    chains = [
        MarkovChain([2 / 3, 1 / 3], [[1 / 2, 1 / 2], [1 / 11, 10 / 11]], symbols=symbols),
        MarkovChain([1 / 2, 1 / 2], [[0, 1], [1 / 3, 2 / 3]], symbols=symbols),
    ]
    return MarkovClassifier(chains, priors=[0.75, 0.25], classes=[1, 2])


@pytest.mark.parametrize(("symbols", "sent"), [(None, [0, 1, 1, 0]), ("01", "0110")])
def test_two_sources(symbols, sent):
    assert_allclose(np.exp(sources(symbols).log_scores(sent)), [5 / 242, 1 / 36], rtol=1e-6)
    assert_allclose(sources(symbols).predict_proba(sent), [90 / 211, 121 / 211], rtol=1e-6)
    assert sources(symbols).predict(sent) == 2
    assert sources(symbols).predict(x for x in (sent, sent[:1] * 2)) == [2, 1]


def test_gradient_in_the_priors():
    def score(classifier, sent):
        return classifier.predict_proba(sent)[1]

    slope = jax.jit(jax.grad(score))(sources(), np.array([0, 1, 1, 0]))
    assert_allclose(slope.prior_logits, np.array([-1, 1]) * 90 * 121 / 211**2, rtol=1e-5)


def test_gradient_in_a_fitted_classifiers_priors():
    def score(classifier):
        return jnp.log(classifier.predict_proba("i")[0])

    slope = jax.jit(jax.grad(score, allow_int=True))(languages())
    assert_allclose(slope.prior_logits, np.eye(4)[0] - languages().predict_proba("i"), atol=1e-6)


def test_one_hmm_a_class():
    coins = emissions.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
    casino = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], coins)
    honest = MarkovChain(None, [0.5, 0.5], symbols="HT")
    classifier = MarkovClassifier(
        {"casino": casino, "honest": honest}, {"honest": 0.2, "casino": 0.8}
    )
    joint = np.array([0.8 * 0.11628, 0.2 * 0.125])
    found = classifier.predict_proba(pd.Series(["hht", ""]))
    assert_allclose(found, [joint / joint.sum(), [0.8, 0.2]], rtol=1e-6)
    with pytest.raises(TypeError, match="must be a chain"):
        classifier.segment("HHT")


@pytest.mark.parametrize("smoothing", [KneserNey(), 0.5, 0], ids=str)
def test_scores_match_dictionaries(smoothing):
    groups = [[text.fold(sentence) for sentence in group] for group in SENTENCES.values()]
    alphabets = [set("".join(group)) for group in groups]
    weights = {w: sum(w in seen for seen in alphabets) ** 2 for w in set.union(*alphabets)}
    expected = []
    for group, share in zip(groups, [0.3, 0.2, 0.3, 0.2], strict=True):
        reference = Reference(group, 2, smoothing, weights)
        reference.base = lambda token: weights.get(token, 1) / (sum(weights.values()) + 1)
        expected.append([math.log(share) + reference.log_probs(text.fold(x)).sum() for x in PROBES])
    classifier = MarkovClassifier.fit(TEXTS, LABELS, order=2, smoothing=smoothing)
    assert_allclose(classifier.log_scores(PROBES), np.transpose(expected), rtol=1e-6)


def test_models_are_the_chains_it_uses():
    classifier = languages()
    scores = np.transpose([chain.log_likelihood(PROBES) for chain in classifier.models])
    assert_allclose(
        classifier.log_scores(PROBES) - scores, [np.log(classifier.priors)] * 6, atol=1e-5
    )
    assert classifier.classes == ("de", "el", "en", "tr")
    assert_allclose(classifier.models[1].next_probs("ο δ").sum(), 1, rtol=1e-6)


def test_classes_spread_over_several_tables(monkeypatch):
    monkeypatch.setattr(tally, "WIDEST_TABLE", 1)
    classifier = MarkovClassifier.fit(TEXTS, LABELS, order=2)
    assert len(classifier.tables) == 4
    assert_allclose(classifier.log_scores(PROBES), languages().log_scores(PROBES), rtol=1e-6)


def test_separately_fitted_chains_share_one_alphabet():
    chains = {
        label: MarkovChain.fit([sentence.upper() for sentence in group], order=2)
        for label, group in SENTENCES.items()
    }
    classifier = MarkovClassifier(chains, languages().priors)
    assert_allclose(classifier.log_scores(PROBES), languages().log_scores(PROBES), rtol=1e-6)


def test_chains_of_different_kinds():
    chains = [
        MarkovChain.fit("ABABAB", order=2, smoothing=0),
        MarkovChain.fit("AAC", order=0, smoothing=1),
    ]
    expected = np.array([1, 3 / 7 * 1 / 7, 1 / 4])
    assert_allclose(MarkovClassifier(chains).log_scores("ab"), np.log(expected[:2] / 2), rtol=1e-6)
    mixed = MarkovClassifier([*chains, MarkovChain(None, [0.5, 0.5], symbols="AB")])
    assert_allclose(mixed.log_scores("ab"), np.log(expected / 3), rtol=1e-6)


def test_a_large_alphabet_is_not_penalised():
    chinese = "".join(map(chr, range(0x4E00, 0x5A00)))
    classifier = MarkovClassifier([MarkovChain.fit("abab"), MarkovChain.fit(chinese)])
    assert classifier.predict([chinese[::-300], "ba"]) == [1, 0]


SPELLINGS = {
    "NFD": partial(unicodedata.normalize, "NFD"),
    "upper": str.upper,
    "title": str.title,
    "Turkish upper": lambda x: x.replace("i", "İ").upper(),
    "lowered again": lambda x: x.replace("i", "İ").lower(),
    "from a file": lambda x: f"\ufeff{x}\r\n",
    "spaced": lambda x: " " + x.replace(" ", "  ").replace("e  ", "e\xa0"),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_spelling_does_not_matter(spell):
    classifier = MarkovClassifier.fit(list(map(spell, TEXTS)), LABELS, order=2)
    expected = languages().log_scores(PROBES)
    assert_array_equal(classifier.log_scores(PROBES), expected)
    assert_array_equal(languages().log_scores(list(map(spell, PROBES))), expected)


@pytest.mark.slow
def test_every_character_folds_alike_in_every_spelling():
    for point in range(sys.maxunicode + 1):
        word = f"a{chr(point)}b"
        forms = word.upper(), word.lower(), word.title(), unicodedata.normalize("NFD", word)
        assert {text.fold(form) for form in forms} == {text.fold(word)}, hex(point)


@pytest.mark.parametrize("piece", [1, 3, text.PIECE, 10**6])
def test_folding_a_batch_equals_folding_each(monkeypatch, piece):
    monkeypatch.setattr(text, "PIECE", piece)
    pieces = [*"aIßİ  \n\0\ufeff\u0301\u0307\u0345\u1100\u1161\u212b\ud800가ΐ中😀"]
    rng = np.random.default_rng(0)
    texts = ["".join(pieces[i] for i in rng.integers(len(pieces), size=n % 5)) for n in range(5000)]
    texts += "".join(texts), "", "ab " * 500
    joined, lengths = text.fold_all(texts)
    assert joined == "".join(map(text.fold, texts))
    assert lengths.tolist() == [len(text.fold(x)) for x in texts]


@pytest.mark.slow
def test_folding_a_batch_composes_every_character():
    characters = list(map(chr, range(sys.maxunicode + 1)))
    for texts in [f"a{x}" for x in characters], list(map(SPELLINGS["NFD"], characters)):
        assert text.fold_all(texts)[0] == "".join(map(text.fold, texts))


def test_given_tables_ignore_case_and_form():
    assert_array_equal(sources("aé").log_scores("AE\u0301éa"), sources("01").log_scores("0110"))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_given_and_fitted_models_score_the_same_tokens(form):
    even = MarkovChain(None, [0.25] * 4, symbols="Aas ")
    mixed = MarkovClassifier([even, MarkovChain.fit("as sa", order=0, smoothing=0)])
    expected = np.log([[0.25**3 / 2, 0.4 * 0.2 * 0.4 / 2], [0.25 / 2, 0.4 / 2]])
    assert_allclose(mixed.log_scores(FORMS[form](["  A \t s\n", "a "])), expected, rtol=1e-6)
    assert_allclose(mixed.log_scores(FORMS[form](["a ", " s"])), expected[[1, 1]], rtol=1e-6)


def test_a_mixed_classifier_reads_one_text_in_any_form():
    loud = MarkovChain(None, [0.7, 0.1, 0.1, 0.1], symbols="Aas ")
    mixed = MarkovClassifier([loud, MarkovChain.fit("as sa", order=0, smoothing=0)])
    expected = np.log([0.7 * 0.1**3 / 2, 0.4**3 * 0.2 / 2])
    for spelt in "A ss", "\ufeffA  ß ", b" A   ss", list("A ss"):
        assert_allclose(mixed.log_scores(spelt), expected, rtol=1e-6)
    for spelt in "AAA   ßß", b"AAA   ssss":
        assert mixed.segment(spelt, switch=0.5) == [(0, 6, 0), (6, len(spelt), 1)]


def test_spelling_can_be_kept():
    classifier = MarkovClassifier.fit(["AAA", "aaa"], ["loud", "quiet"], order=2, normalise=False)
    assert classifier.predict(["A", "a"]) == ["loud", "quiet"]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_forms_of_data(form):
    spell = FORMS[form]
    texts, probes = ([x.encode("ascii", "replace").decode() for x in xs] for xs in (TEXTS, PROBES))
    labels = np.array(LABELS) if "NumPy" in form else pd.Series(LABELS, dtype="category")
    classifier = MarkovClassifier.fit(spell(texts), labels, order=2)
    plain = MarkovClassifier.fit(texts, LABELS, order=2)
    assert set(map(type, classifier.classes)) == {str}
    assert_array_equal(classifier.log_scores(spell(probes)), plain.log_scores(probes))


def test_lists_of_characters_fold_as_text_does():
    classifier = MarkovClassifier.fit(list(map(list, TEXTS)), LABELS, order=2)
    assert_array_equal(
        classifier.log_scores(list(map(list, PROBES))), languages().log_scores(PROBES)
    )


def test_words_and_numbers():
    words = MarkovClassifier.fit(TEXTS, LABELS, order=2, tokens="words")
    assert words.predict(["The", "DIE"]) == ["en", "de"]
    assert words.predict([["The", "never-seen", "bear"]]) == ["en"]
    numbers = MarkovClassifier.fit(np.array([[5, 6, 5, 6], [5, 5, 5, 0]]), [7, 3], [4, 3], order=2)
    assert numbers.predict([[6, 5, 6], [5, 5]]) == [7, 3]
    assert numbers.predict([5, 5]) == 3


def test_empty_text_gives_the_priors():
    priors = [0.3, 0.2, 0.3, 0.2]
    assert_allclose(languages().predict_proba(""), priors, rtol=1e-6)
    assert_allclose(languages().predict_proba([" \n", None, np.nan]), [priors] * 3, rtol=1e-6)
    assert_allclose(languages().predict_proba(pd.Series([np.nan])), [priors], rtol=1e-6)
    assert languages().predict([]) == []
    assert languages().predict_proba([]).shape == (0, 4)


def test_given_priors_go_by_label():
    priors = pd.Series({"tr": 0.9, "en": 0.1, "el": 0, "de": 0})
    classifier = MarkovClassifier.fit([*TEXTS, None], [*LABELS, None], order=2, priors=priors)
    assert_allclose(classifier.priors, [0, 0, 0.1, 0.9], rtol=1e-6)
    assert classifier.predict("") == "tr"
    assert {run.state for run in classifier.segment("das ist schön")} <= {"en", "tr"}


def test_impossible_text_has_no_label():
    classifier = MarkovClassifier.fit(["abab", "baba"], [0, 1], order=2, smoothing=0)
    assert classifier.predict(["aba", "aa"]) == [0, None]
    assert_array_equal(classifier.predict_proba("aa"), [0, 0])
    assert classifier.segment("zz") == []


@pytest.mark.parametrize("smoothing", [KneserNey(), 0.5], ids=str)
def test_expected_entropy_is_that_of_leaving_each_token_out(smoothing):
    texts, total = ["abc", "abc", "abb", "bbc", "cab", "b", "dab"], 0
    for sentence in texts:
        for place, token in enumerate(sentence):
            context = Reference([], 2, smoothing).context(sentence, place)
            others = Reference(texts, 2, smoothing, without=(context, token))
            total -= math.log(others.prob(context, token))
    chain = MarkovChain.fit(texts, order=2, smoothing=smoothing)
    assert_allclose(chain.tally.entropies, [total / len("".join(texts))], rtol=1e-12)


def test_none_of_these():
    texts = ["the bear is on the street", "مرحبا بالعالم"]
    assert languages().predict(texts, reject=True) == ["en", None]
    scrambled, (own,) = "eht ht eehtts hh", languages().tally.entropies[:1]
    ratio = -languages().models[0].log_likelihood(scrambled) / 16 / own - 1.5 / 4
    assert [languages().predict(scrambled, reject=ratio * x) for x in (0.99, 1.01)] == [None, "de"]
    assert languages().predict("", reject=True) == languages().predict("")
    assert None not in languages().predict(texts)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_segments_index_the_text_as_given(spell):
    parts = [
        spell(part) for part in ("die straße ist groß", "ο δρόμος είναι", "ışık istanbul için")
    ]
    mixed = " ".join(parts)
    runs = languages().segment(mixed)
    assert [run.state for run in runs] == ["de", "el", "tr"]
    assert [text.fold(mixed[start:end]) for start, end, _ in runs] == list(map(text.fold, parts))
    assert "".join(mixed[start:end] for start, end, _ in runs) == mixed


def test_segments_of_words_and_numbers():
    words = MarkovClassifier.fit(TEXTS, LABELS, order=2, tokens="words")
    runs = words.segment("Die Straße ist groß  the tired bear is on", switch=0.1)
    assert runs == [(0, 21, "de"), (21, 41, "en")]
    assert sources().segment([0] * 5 + [1, 1, 0] * 20, switch=0.01)[0][::2] == (0, 1)
    assert sources().segment([0] * 5 + [1, 1, 0] * 20, switch=0) == [(0, 65, 1)]
    assert languages().segment(" ") == []


def test_pickles():
    copy = pickle.loads(pickle.dumps(languages()))
    assert_array_equal(copy.log_scores(PROBES), languages().log_scores(PROBES))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovClassifier.fit(["a", "b"], [1]), "2 texts, but 1 labels"),
        (lambda: MarkovClassifier.fit("ab", "xy"), "list of texts"),
        (lambda: MarkovClassifier.fit(["a", "b"], np.ones((2, 1))), "flat list"),
        (lambda: MarkovClassifier.fit(["a", "b"], [1, np.nan]), r"labels\[1\] is nan"),
        (lambda: MarkovClassifier.fit(["a", " "], ["x", "y"]), "class 'y' is empty"),
        (lambda: MarkovClassifier.fit([], []), "no tokens"),
        (lambda: MarkovClassifier.fit(["a", "b"], [1, 2], priors=[1, 1]), "sum of priors"),
        (lambda: MarkovClassifier.fit(["a", "b"], [1, 2], priors=[1]), "priors has shape"),
        (lambda: MarkovClassifier.fit(["a", "b"], [1, 2], priors={1: 1}), "differ over 2"),
        (lambda: MarkovClassifier([]), "for each class"),
        (lambda: MarkovClassifier(sources().models, classes="aa"), "distinct"),
        (
            lambda: MarkovClassifier([MarkovChain.fit("a"), MarkovChain.fit("a", tokens="words")]),
            "different tokens",
        ),
        (lambda: languages().predict(["the", 42]), r"data\[1\] is 42"),
        (lambda: languages().predict(pd.DataFrame({"text": ["the"]})), "one column"),
        (lambda: languages().segment(["the", "die"]), "one text"),
        (lambda: languages().segment("the", switch=2), "probability"),
        (lambda: languages().predict("the", reject=-1), "positive number"),
        (lambda: sources().predict([0, 1], reject=True), "fitted chains"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_identifies_languages(public_data):
    """The floors are an untuned Kneser-Ney chain's accuracies, less 0.2 points."""

    def read(part):
        files = sorted((public_data / "langid" / part).glob("*.txt"))
        rows = [(x, file.stem) for file in files for x in file.read_text("utf-8").splitlines()]
        return zip(*rows, strict=True)

    classifier, (texts, labels) = MarkovClassifier.fit(*read("train")), read("test")
    assert np.mean(np.array(classifier.predict(texts)) == labels) >= 0.973
    assert np.mean(np.array(classifier.predict([x[:20] for x in texts])) == labels) >= 0.918
