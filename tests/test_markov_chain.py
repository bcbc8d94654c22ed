"""MarkovChain against enumeration, dictionaries of counts, nltk.lm and the worked values."""

import copy
import itertools
import math
import pickle
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxhmm import KneserNey, MarkovChain
from jaxhmm.markov import chunks, lookup

TRAINING = ["abracadabra", "a", "", "cabbac", "barbarbar", "abracadabra", "dab"]
PROBES = ["abracadabra", "", "b", "rrrr", "abzra", "zzab", "cabbacabbacabbac", "dabarbar"]
SMOOTHINGS = [KneserNey(), KneserNey(0.5, 0), 0.3, 0]
START = "<start>"


class Reference:
    """The estimators as the books write them, in float64 dictionaries."""

    def __init__(self, sequences, order, smoothing, symbols=(), without=None):
        self.order, self.smoothing = order, smoothing
        self.symbols = {*itertools.chain(*sequences), *symbols}
        self.followers = defaultdict(Counter)
        for sequence in sequences:
            for place, token in enumerate(sequence):
                self.followers[self.context(sequence, place)][token] += 1
        if without:
            self.followers[without[0]] -= Counter([without[1]])
        for length in range(order, 0, -1):
            for context in [c for c in self.followers if len(c) == length]:
                self.followers[context[1:]].update(self.followers[context].keys())

    def context(self, sequence, place):
        start = place - self.order
        return tuple(sequence[start:place]) if start >= 0 else (START, *sequence[:place])

    def base(self, token):
        return 1 / (len(self.symbols) + 1)

    def prob(self, context, token):
        counts = self.followers.get(context, Counter())
        total, size = counts.total(), len(self.symbols)
        if self.smoothing == 0:
            return counts[token] / total if total else (token in self.symbols) / size
        if not isinstance(self.smoothing, KneserNey):
            return (counts[token] + self.smoothing) / (total + self.smoothing * (size + 1))
        lower = self.prob(context[1:], token) if context else self.base(token)
        if not total:
            return lower
        cuts = {w: self.smoothing.discount * n**self.smoothing.growth for w, n in counts.items()}
        return (counts[token] - cuts.get(token, 0) + sum(cuts.values()) * lower) / total

    def log_probs(self, sequence):
        probs = [self.prob(self.context(sequence, i), token) for i, token in enumerate(sequence)]
        return np.array([math.log(p) if p else -math.inf for p in probs])


@cache
def fitted(order=2, smoothing=SMOOTHINGS[0]):
    return MarkovChain.fit(TRAINING, order=order, smoothing=smoothing)


@cache
def second_order():
    rows = [[[0.5, 0.5], [0.25, 0.75]], [[1, 0], [0.4, 0.6]]]
    return MarkovChain([[1 / 3, 1 / 3], [0, 1 / 3]], rows, symbols="01")


def test_order_two_formula():
    chain = second_order()
    texts = ["0110", "01", "0", "1", "", "10", "1101"]
    expected = [1 / 3 * 0.75 * 0.4, 1 / 3, 2 / 3, 1 / 3, 1, 0, 0]
    assert_allclose(np.exp(chain.log_likelihood(texts)), expected, rtol=1e-6)
    assert_allclose(np.exp(chain.token_log_probs("0110")), [2 / 3, 1 / 2, 0.75, 0.4], rtol=1e-6)
    assert_allclose(chain.perplexity(["0110", "01"]), (0.1 / 3) ** (-1 / 6), rtol=1e-6)
    assert_allclose(chain.next_probs("001"), [0.25, 0.75], rtol=1e-6)
    assert_allclose(chain.initial, [[1 / 3, 1 / 3], [0, 1 / 3]], rtol=1e-6)


@pytest.mark.parametrize("order", [0, 3])
def test_tables_match_enumeration(order):
    rng = np.random.default_rng(order)
    initial = rng.dirichlet(np.ones(3**order)).reshape([3] * order)
    transition = rng.dirichlet(np.ones(3), [3] * order)
    chain = MarkovChain(initial if order else None, transition)
    every = list(itertools.product(range(3), repeat=5))
    expected = [
        initial[x[:order]] * math.prod(transition[x[i - order : i + 1]] for i in range(order, 5))
        for x in every
    ]
    assert_allclose(np.exp(chain.log_likelihood(np.array(every))), expected, rtol=1e-5)
    assert_allclose(chain.transition, transition, rtol=1e-5)
    assert_allclose(chain.initial, initial, rtol=1e-5)


@pytest.mark.parametrize("smoothing", SMOOTHINGS, ids=str)
@pytest.mark.parametrize("order", [0, 1, 2, 4])
def test_estimators(order, smoothing):
    chain, reference = fitted(order, smoothing), Reference(TRAINING, order, smoothing)
    for text, found in zip(PROBES, chain.token_log_probs(PROBES), strict=True):
        assert_allclose(found, reference.log_probs(text), atol=2e-6)


@pytest.mark.parametrize("smoothing", SMOOTHINGS, ids=str)
@pytest.mark.parametrize("order", [0, 2, 4])
def test_every_distribution_sums_to_one(order, smoothing):
    """After every possible start, the unseen token z included."""
    every = list(itertools.product("abcdrz", repeat=order + 1))
    probs = np.exp(fitted(order, smoothing).token_log_probs(every))[:, -1]
    assert_allclose(probs.reshape(-1, 6).sum(1), 1, rtol=2e-6)


@pytest.mark.parametrize("smoothing", SMOOTHINGS, ids=str)
def test_next_probs(smoothing):
    chain, reference = fitted(2, smoothing), Reference(TRAINING, 2, smoothing)
    for start in ["", "a", "z", "ab", "dd", "abz", "zzb"]:
        context = reference.context(start, len(start))
        expected = [reference.prob(context, w) for w in (*chain.symbols, "z")]
        assert_allclose(chain.next_probs(start), expected, rtol=3e-6)
        assert_allclose(chain.next_probs(start).sum(), 1, rtol=2e-6)


def test_plain_counts_are_the_textbook_tables():
    chain = MarkovChain.fit(["0110", "000", "111", "011"], order=2, smoothing=0)
    assert_allclose(chain.initial, [[1 / 4, 2 / 4], [0, 1 / 4]], rtol=1e-6)
    assert_allclose(chain.transition, [[[1, 0], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]], rtol=1e-6)
    assert chain.counts[("0",)] == 3
    assert chain.counts[("0", "1", "1")] == 2


@pytest.mark.parametrize("pseudocount", [0, 0.1, 1])
def test_agrees_with_nltk(pseudocount):
    lm = pytest.importorskip("nltk.lm")
    theirs = lm.Lidstone(pseudocount, 3) if pseudocount else lm.MLE(3)
    grams = [zip(text, text[1:], text[2:], strict=False) for text in TRAINING]
    theirs.fit(grams, "".join(TRAINING))
    for text in PROBES:
        found = np.exp(fitted(2, pseudocount).token_log_probs(text))
        # Under plain counts nltk gives an unseen context no distribution at all.
        places = [
            i for i in range(2, len(text)) if pseudocount or theirs.counts[[*text[i - 2 : i]]]
        ]
        expected = [theirs.score(text[i], tuple(text[i - 2 : i])) for i in places]
        assert_allclose(found[places], expected, rtol=2e-6)


def test_kneser_ney_agrees_with_nltk_above_its_unsmoothed_unigrams():
    lm = pytest.importorskip("nltk.lm")

    class SmoothedUnigrams(lm.smoothing.KneserNey):
        def unigram_score(self, word):
            count, total = self._continuation_counts(word)
            return (count - 0.5 + 0.5 * 5 / 6) / total  # five symbols, and the unseen token

    theirs = lm.models.InterpolatedLanguageModel(
        SmoothedUnigrams, 3, params={"discount": 0.5, "order": 3}
    )
    texts = [(START, *text) for text in TRAINING]
    theirs.fit(
        [[x[i : i + n] for n in (2, 3) for i in range(len(x) - n + 1)] for x in texts], "abcdr"
    )
    theirs.vocab.update([START])
    for text in ["abracadabra", "dabarbar", "rrrr"]:
        expected = [theirs.score(text[i], tuple(text[i - 2 : i])) for i in range(2, len(text))]
        found = fitted(2, KneserNey(0.5, 0)).token_log_probs(text)[2:]
        assert_allclose(np.exp(found), expected, rtol=2e-6)


def test_update_equals_fitting_everything():
    first = MarkovChain.fit(["dab", "a"], order=2)
    both = first.update(text for text in TRAINING[:-1] if text != "a").update("")
    assert (both.symbols, both.counts) == (fitted().symbols, fitted().counts)
    assert_array_equal(both.log_likelihood(PROBES), fitted().log_likelihood(PROBES))
    assert first.symbols == ("a", "b", "d")


def test_lookup_is_exact():
    rng = np.random.default_rng(0)
    pairs = np.unique(rng.integers([2**31 - 1, 4], size=(60_000, 2), dtype=np.int32), axis=0)
    present, absent = pairs[::2], pairs[1::2]
    table, slots = lookup.build(*present.T)
    assert len(set(slots.tolist())) == len(present)
    assert_array_equal(table.find(*present.T), slots)
    assert (table.find(*absent.T) == -1).all()
    assert (table.find(present[:, 0], present[:, 1] + 4) == -1).all()


def test_order_five_over_thousands_of_characters():
    """A context does not fit 64 bits, and the probe spans several chunks and threads."""
    rng = np.random.default_rng(0)
    letters = [chr(0x4E00 + i) for i in range(3315)]
    words = ["".join(rng.choice(letters[-30:], 4)) for _ in range(100)]
    training, probe = ("".join(rng.choice(words, n)) for n in (2000, 9000))
    texts, probes = [training, "".join(letters)], [probe, "?" + probe[:9], "".join(letters[::-50])]
    chain, reference = MarkovChain.fit(texts, order=5), Reference(texts, 5, KneserNey())
    reference.prob = cache(reference.prob)
    expected = [reference.log_probs(text).sum() for text in probes]
    assert len(chain.symbols) == 3315
    assert_allclose(chain.log_likelihood(probes), expected, rtol=2e-7)


def test_order_two_over_fifty_thousand_words():
    words = [f"w{i}" for i in np.random.default_rng(0).permutation(70_000) % 50_000]
    chain = MarkovChain.fit(" ".join(words), order=2, smoothing=0.01, tokens="words")
    probe = [*words[:5], "new", *words[100:105]]
    assert len(chain.symbols) == 50_000
    expected = Reference([words], 2, 0.01).log_probs(probe)
    assert_allclose(chain.token_log_probs(" ".join(probe)), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="too large"):
        _ = chain.transition


def test_narrow_integers_do_not_overflow():
    data = np.array([255, 254, 255, 255, 0], np.uint8)
    chain = MarkovChain.fit(data, smoothing=0)
    assert chain.counts == {(255,): 1, (255, 254): 1, (254, 255): 1, (255, 255): 1, (255, 0): 1}
    assert MarkovChain.fit([np.array([2**63 + 1], "u8"), np.array([-1])]).symbols == (-1, 2**63 + 1)
    assert_allclose(chain.log_likelihood(data), 3 * math.log(1 / 3), rtol=1e-6)


@pytest.mark.slow
def test_counts_beyond_float32():
    size = 2**24 + 3
    chain = MarkovChain.fit("a" * size + "b", smoothing=0)
    assert chain.counts["a", "a"] == size - 1
    expected = (size - 1) * math.log1p(-1 / size) - math.log(size)
    assert_allclose(chain.log_likelihood("a" * size + "b"), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_million_tokens_fit_in_three_gigabytes():
    """The worst case: nearly every n-gram of four lengths is new."""
    script = """if True:
        import numpy as np, jaxhmm
        data = np.random.default_rng(0).integers(3315, size=10**7, dtype=np.int16)
        jaxhmm.MarkovChain.fit(data, order=5).log_likelihood(data[:100])
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    kibibytes = subprocess.check_output([sys.executable, "-c", script])
    assert int(kibibytes) * 1024 < 3e9


@pytest.mark.parametrize("chain", [fitted, second_order])
def test_padded_and_traced_batches(chain):
    chain, lengths = chain(), np.array([[4, 0], [1, 3]])
    batch = np.array([[[0, 1, 1, 0], [9, 9, 9, 9]], [[1, -5, 9, 9], [0, 0, 1, 9]]])
    texts = ["".join(chain.symbols[i] for i in x) for x in ([0, 1, 1, 0], [], [1], [0, 0, 1])]
    expected = np.reshape(
        [np.pad(x, (0, 4 - len(x))) for x in chain.token_log_probs(texts)], (2, 2, 4)
    )

    def score(chain, *data):
        return chain.token_log_probs(*data), chain.log_likelihood(*data), chain.perplexity(*data)

    for run in (score, jax.jit(score)):
        tokens, totals, perplexity = run(chain, batch, lengths)
        assert_allclose(tokens, expected, atol=1e-6)
        assert_allclose(totals, expected.sum(-1), atol=1e-6)
        assert_allclose(perplexity, np.exp(-expected.sum() / 8), rtol=1e-6)


def test_bad_traced_data_gives_nan():
    batch, lengths = jnp.array([[0, 1], [0, 7], [-1, 0], [0, 1]]), jnp.array([2, 2, 2, 3])
    scores = jax.jit(jax.vmap(second_order().log_likelihood))(batch, lengths)
    assert_allclose(scores, [math.log(1 / 3), np.nan, np.nan, np.nan], rtol=1e-6)


def test_gradient_is_counts_minus_expected_counts():
    chain, texts = second_order(), ["0110", "0", "01" + "1" * 1000]
    slope = jax.jit(jax.grad(lambda chain: chain.log_likelihood(texts).sum()))(chain).table
    moves = np.array([[[0, 0], [0, 2]], [[0, 0], [1, 999]]])
    expected = moves - moves.sum(-1, keepdims=True) * np.asarray(chain.transition)
    assert_allclose(slope.transition_logits, expected, rtol=1e-5, atol=1e-5)
    assert_allclose(slope.initial_logits, [[-0.5, 1.5], [0, -1]], atol=1e-5)


def test_gradient_through_the_constructor():
    def score(p):
        return MarkovChain([0.5, 0.5], jnp.array([[1 - p, p], [1, 0]])).log_likelihood([0, 1, 0, 1])

    assert_allclose(jax.jit(jax.value_and_grad(score))(0.25), [math.log(1 / 32), 8], rtol=1e-6)


@pytest.mark.parametrize("chain", [lambda: fitted(1, 0), second_order])
def test_samples_follow_the_chain(chain):
    chain = chain()
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = np.asarray(jax.vmap(lambda key: chain.sample(key, 3))(keys))
    seen, times = np.unique(drawn, axis=0, return_counts=True)
    probs = np.exp(chain.log_likelihood(seen))
    assert_allclose(probs.sum(), 1, rtol=1e-5)
    assert (abs(times - len(keys) * probs) < 4 * np.sqrt(len(keys) * probs)).all()


def test_samples_come_as_tokens():
    key = jax.random.key(0)
    assert MarkovChain.fit("abca", smoothing=0).sample(key, 4, start="ab") == "cabc"
    assert MarkovChain.fit([["x", "yy", "z", "x"]], smoothing=0).sample(key, 4)[:2] == ["x", "yy"]
    assert MarkovChain.fit([5, 9, 2**40, 5], smoothing=0).sample(key, 4).tolist() == [
        5,
        9,
        2**40,
        5,
    ]


def test_new_lengths_do_not_compile():
    chunks._compile.cache_clear()
    for length in range(0, 40_000, 397):
        fitted().log_likelihood(["ab" * length, "c"])
    assert chunks._compile.cache_info().misses == len(chunks.CHUNKS)


def test_float64(x64):
    found = MarkovChain.fit(TRAINING, order=2).log_likelihood(PROBES)
    reference = Reference(TRAINING, 2, KneserNey())
    assert_allclose(found, [reference.log_probs(text).sum() for text in PROBES], rtol=1e-13)


def test_float64_chains_need_their_mode():
    with jax.enable_x64():
        chain = MarkovChain.fit("ab")
    with pytest.raises(ValueError, match="64-bit mode"):
        chain.log_likelihood("ab")


def test_many_sequences_across_chunks():
    texts = PROBES * 700
    with jax.disable_jit():
        found = fitted().log_likelihood(texts)
    assert_allclose(found, np.tile(fitted().log_likelihood(PROBES), 700), rtol=1e-6)


def test_equal_counts_give_one_tree_structure():
    layout = jax.tree.structure(fitted())
    again = MarkovChain.fit(TRAINING[:3], order=2).update(TRAINING[3:])
    for same in copy.deepcopy(fitted()), pickle.loads(pickle.dumps(fitted())), again:
        assert jax.tree.structure(same) == layout
        assert hash(same.tally) == hash(fitted().tally)
    for other in fitted().update("dab"), fitted(2, 0.3), fitted(1):
        assert jax.tree.structure(other) != layout


def test_pickles():
    for chain, text in (fitted(), "abra"), (second_order(), "0110"):
        assert pickle.loads(pickle.dumps(chain)).log_likelihood(text) == chain.log_likelihood(text)
