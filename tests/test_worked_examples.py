"""The fair and biased coin, by hand, and models whose answers are printed in textbooks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM
from jaxhmm.emissions import Categorical

SWAP = np.array([[0.9, 0.1], [0.1, 0.9]])
FACES = np.array([[0.5, 0.5], [0.9, 0.1]])
COINS = HMM([0.5, 0.5], SWAP, Categorical(FACES, symbols="HT"), states="FB")


@pytest.mark.parametrize("layer", ["core", "model"])
def test_coin(layer):
    def ask(name, **options):
        if layer == "model":
            return getattr(COINS, name)("HHT", **options)
        potentials = np.log([0.5, 0.5]), np.log(SWAP), np.log(FACES.T[[0, 0, 1]])
        return getattr(jaxhmm, name)(*potentials, **options)

    tables = [ask("viterbi_table"), ask("forward").log_table, ask("backward").log_table]
    right = [
        [0.25, 0.45, 0.25, 0.45, 0.2196, 0.1364],
        [0.1125, 0.3645, 0.135, 0.387, 0.46, 0.14],
        [0.050625, 0.032805, 0.0801, 0.03618, 1, 1],
    ]
    assert_allclose(np.exp(np.hstack(tables)), right, rtol=1e-6)
    assert_allclose(ask("posterior").probs[:, 0], [0.472136, 0.534056, 0.688854], atol=1e-6)
    assert_allclose(np.exp(ask("log_likelihood")), 0.11628, rtol=1e-6)
    assert_allclose(np.exp(ask("viterbi").log_prob), 0.050625, rtol=1e-6)
    assert_allclose(np.exp(ask("path_log_prob", states=[1, 1, 1])), 0.032805, rtol=1e-6)
    assert COINS.names(ask("viterbi")) == list("FFF")
    assert COINS.names(ask("posterior")) == list("BFF")


def check(model, x, log_likelihood, best, viterbi, decoded):
    """Against values computed with hmmlearn 0.3.3."""
    assert_allclose(model.log_likelihood(x), log_likelihood, rtol=1e-6)
    assert_allclose(model.viterbi(x).log_prob, best, rtol=1e-6)
    assert "".join(model.names(model.viterbi(x))) == viterbi
    assert "".join(model.names(model.posterior(x))) == decoded


def test_eisner_ice_cream():
    """Eisner 2002, an interactive spreadsheet for teaching the forward-backward algorithm."""
    cones = Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], symbols="123")
    model = HMM([0.5, 0.5], [[0.8, 0.1], [0.1, 0.8]], cones, states="CH", final=[0.1, 0.1])
    x = "233232322313311121113121112332322"
    assert_allclose(np.exp(model.log_likelihood(x)), 9.12e-19, atol=1e-21)
    best, decoded = "H" * 13 + "C" * 13 + "H" * 7, "H" * 13 + "C" * 14 + "H" * 6
    found = "".join(model.names(model.viterbi(x)))
    assert found in (best, decoded)  # a tie: day 27's two cones suit both states equally
    check(model, x, -41.53781782107519, -43.7376951005062, found, decoded)


def test_jurafsky_ice_cream():
    """Jurafsky and Martin, Speech and Language Processing, in the version with an end state."""
    cones = Categorical([[0.2, 0.4, 0.4], [0.5, 0.4, 0.1]], symbols=[1, 2, 3])
    model = HMM([0.8, 0.2], [[0.6, 0.3], [0.4, 0.5]], cones, states="HC", final=[0.1, 0.1])
    x = [3, 1, 3]
    tables = [model.forward(x).log_table, model.backward(x).log_table, model.viterbi_table(x)]
    printed = [
        [0.32, 0.02, 0.00639, 0.00741, 0.32, 0.02],
        [0.04, 0.053, 0.027, 0.021, 0.0384, 0.048],
        [0.01808, 0.00385, 0.1, 0.1, 0.009216, 0.0024],
    ]
    assert_allclose(np.exp(np.hstack(tables)), printed, rtol=2e-6)
    assert_allclose(np.exp(model.log_likelihood(x)), 0.002193, rtol=1e-6)
    check(model, x, -6.122484809546385, -6.989399268022646, "HHH", "HCH")


def test_umbrella():
    """Russell and Norvig, Artificial Intelligence: A Modern Approach."""
    seen = Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["umbrella", "no umbrella"])
    model = HMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], seen, states="RD")
    x = ["umbrella", "umbrella", "no umbrella", "umbrella", "umbrella"]
    backward = np.exp(model.backward(x).log_table)
    rain = model.forward(x).probs, backward / backward.sum(1)[:, None], model.posterior(x).probs
    printed = [
        [0.8182, 0.8834, 0.1907, 0.7308, 0.8673],
        [0.5923, 0.3763, 0.6533, 0.6273, 0.5],
        [0.8673, 0.8204, 0.3075, 0.8204, 0.8673],
    ]
    assert_allclose(np.array(rain)[..., 0], printed, atol=5e-5)
    check(model, x, -3.3725020443321747, -4.459028291034797, "RRDRR", "RRDRR")


def test_fever():
    """Wikipedia's article on the Viterbi algorithm."""
    felt = Categorical([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], symbols=["normal", "cold", "dizzy"])
    model = HMM([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], felt, states="HF")
    x = ["normal", "cold", "dizzy"]
    printed = [[0.3, 0.04], [0.084, 0.027], [0.00588, 0.01512]]
    assert_allclose(np.exp(model.viterbi_table(x)), printed, rtol=1e-6)
    check(model, x, -3.316488653735201, np.log(0.01512), "HHF", "HHF")


def test_tree_rings():
    """Stamp, A Revealing Introduction to Hidden Markov Models."""
    rings = Categorical([[0.1, 0.4, 0.5], [0.7, 0.2, 0.1]], symbols="SML")
    model = HMM([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], rings, states="HC")
    printed = [0.1881698098, 0.5194317521, 0.2288776273, 0.8039793969]
    assert_allclose(model.posterior("SMSL").probs[:, 0], printed, atol=1e-6)
    check(model, "SMSL", -4.642913590898749, -5.870167692151802, "CCCH", "CHCH")


def test_occasionally_dishonest_casino():
    """Durbin, Eddy, Krogh and Mitchison 1998; the start vector is from the R package aphid."""
    dice = Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols="123456")
    model = HMM([0.99, 0.01], [[0.95, 0.05], [0.1, 0.9]], dice, states="FL")
    rolls = (
        "315116246446644245311321631164152133625144543631656626566666651166453132651"
        "245636664631636663162326455236266666625151631222555441666566563564324364131"
        "513465146353411126414626253356366163666466232534413661661163252562462255265"
        "252266435353336233121625364414432335163243633665562566662632666612355245242"
    )

    def line(loaded):
        return "".join("L" if any(a <= t < b for a, b in loaded) else "F" for t in range(300))

    printed = [(48, 66), (78, 112), (179, 192), (270, 289)]
    decoded = [(47, 66), (78, 95), (104, 112), (129, 138), (179, 192), (201, 207), (269, 289)]
    check(model, rolls, -516.452530185644, -538.8109058010659, line(printed), line(decoded))
    assert_array_equal([s[:2] for s in model.segments(model.viterbi(rolls))[1::2]], printed)
