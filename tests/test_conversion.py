"""`from_hmmlearn`, against the real hmmlearn."""

import subprocess
import sys
from functools import cache

import jax
import numpy as np
import pytest
from hmmlearn import hmm, vhmm
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import from_hmmlearn

# hmmlearn 0.3.3 sets shapes, to which NumPy 2.5 objects, and takes the log of a weight of zero.
pytestmark = [
    pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:hmmlearn"),
    pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:hmmlearn"),
]

FORMS = "spherical", "diag", "full", "tied"
STATES = np.repeat([0, 1, 2, 1, 0, 2], 20)
ONWARD = [[0.9, 0.1, 0], [0, 0.8, 0.2], [0.1, 0, 0.9]]
TABLE = [[0.5, 0.5, 0, 0], [0.1, 0.2, 0.7, 0], [0, 0.3, 0.3, 0.4]]


def data(kind, columns):
    rng, size = np.random.default_rng(0), (len(STATES), columns)
    if "Categorical" in kind:
        return rng.multinomial(1, np.take(TABLE, STATES, 0)).argmax(1)[:, None]
    if kind == "MultinomialHMM":
        return rng.multinomial(rng.integers(3, 9, len(STATES)), np.take(TABLE, STATES, 0))
    if kind == "PoissonHMM":
        return rng.poisson(1 + 4 * STATES[:, None], size)
    return (3 * STATES[:, None] + rng.normal(size=size)) @ np.tri(columns)


@cache
def fitted(kind, form, columns):
    options = {"n_mix": 2} if kind == "GMMHMM" else {}
    options |= {"covariance_type": form} if form else {}
    peer = getattr(vhmm if "Variational" in kind else hmm, kind)
    x = data(kind, columns)
    return peer(3, n_iter=3, random_state=0, **options).fit(x), x


def by_hand(peer, **attributes):
    """With zeros in the start and in the moves."""
    for name, value in ({"startprob_": [1, 0, 0], "transmat_": ONWARD} | attributes).items():
        setattr(peer, name, value)
    return peer


def case(kind, form, columns, *, slow=False):
    name = f"{kind}-{form}-{columns}" if form else f"{kind}-{columns}"
    return pytest.param(kind, form, columns, id=name, marks=[pytest.mark.slow] * slow)


def cases(is_quick):
    """Three columns are as many as there are states, so shapes alone do not tell the forms."""
    normal = "GaussianHMM", "GMMHMM", "VariationalGaussianHMM"
    found = [(kind, form, size) for kind in normal for form in FORMS for size in (1, 2, 3)]
    found += [("PoissonHMM", None, 1), ("PoissonHMM", None, 3), ("MultinomialHMM", None, 4)]
    found += [("CategoricalHMM", None, 1), ("VariationalCategoricalHMM", None, 1)]
    return [case(*each, slow=not is_quick(*each)) for each in found]


def path_score(peer, x, states):
    """Best paths tie, so ours is judged by its score under hmmlearn's float64 parameters."""
    moves = (
        np.log(peer.startprob_[states[0]]) + np.log(peer.transmat_[states[:-1], states[1:]]).sum()
    )
    return moves + peer._compute_log_likelihood(x)[np.arange(len(x)), states].sum()


def check(peer, x, log_likelihood, path, posterior):
    score, probs = peer.score_samples(x)
    best, _ = peer.decode(x)
    assert np.isfinite(score)
    assert_allclose(log_likelihood, score, rtol=2e-6)
    assert_allclose(path.log_prob, best, rtol=2e-6)
    assert_allclose(path_score(peer, x, np.asarray(path.states)), best, rtol=1e-7)
    assert_allclose(posterior.probs, probs, atol=2e-5)


def for_us(model, x):
    return x if model.emission.event_shape else x[:, 0]


def check_methods(peer, x):
    own = for_us(model := from_hmmlearn(peer), x)
    check(peer, x, model.log_likelihood(own), model.viterbi(own), model.posterior(own))


@jax.jit
def potentials(model, x):
    densities = model.emission.log_density(model.emission.encode(for_us(model, x)))
    return jax.numpy.log(model.initial), jax.numpy.log(model.transition), densities


def check_potentials(peer, x):
    """The same through the core, which compiles once for all the models."""
    logs = potentials(from_hmmlearn(peer), x)
    check(peer, x, jaxhmm.log_likelihood(*logs), jaxhmm.viterbi(*logs), jaxhmm.posterior(*logs))


@pytest.mark.parametrize(
    ("kind", "form", "columns"),
    cases(lambda kind, form, size: size > 2 and "Variational" not in kind),
)
def test_fitted_parameters(kind, form, columns):
    check_potentials(*fitted(kind, form, columns))


@pytest.mark.parametrize(
    ("kind", "form", "columns"),
    cases(lambda *each: each == ("CategoricalHMM", None, 1)),
)
def test_methods_take_hmmlearns_own_arrays(kind, form, columns):
    check_methods(*fitted(kind, form, columns))


MEANS = np.outer([0, 3, 6], [3, 2, 1])
MATRIX = np.array([[3, 2, 1], [2, 2, 1], [1, 1, 1]])


@pytest.mark.parametrize(
    ("form", "covariances", "shape"),
    [
        ("spherical", [1, 2, 3], (3,)),
        ("spherical", [[1], [2], [3]], (3,)),
        ("spherical", MATRIX, (3, 3)),  # hmmlearn scores this as diagonal
        ("diag", MATRIX, (3, 3)),
        ("tied", MATRIX, (3, 3)),
        ("full", [MATRIX, 2 * MATRIX, np.eye(3)], (3, 3, 3)),
    ],
)
def test_gaussians_set_by_hand(form, covariances, shape):
    peer = by_hand(hmm.GaussianHMM(3, form), means_=MEANS.tolist(), covars_=covariances)
    emission = from_hmmlearn(peer).emission  # before hmmlearn has tidied its own attributes
    assert (emission.covariances.shape, emission.tied) == (shape, form == "tied")
    check_potentials(peer, data("GaussianHMM", 3))


def test_a_spherical_fit_stays_spherical():
    peer, _ = fitted("GaussianHMM", "spherical", 3)
    assert from_hmmlearn(peer).emission.log_scale.shape == (3,)


def mixture(**changes):
    attributes = {
        "weights_": [[1, 0], [0.5, 0.5], [0, 1]],
        "means_": np.stack([MEANS, MEANS + 1], 1),
        "covars_": np.ones((3, 2, 3)),
    }
    return by_hand(hmm.GMMHMM(3, 2), **attributes | changes)


def with_zeros(kind):
    if kind == "GMMHMM":
        return mixture()
    if kind == "PoissonHMM":
        return by_hand(hmm.PoissonHMM(3), lambdas_=[[0, 1, 1], [5, 5, 5], [9, 0, 9]])
    options = {"n_trials": 5} if kind == "MultinomialHMM" else {}
    return by_hand(getattr(hmm, kind)(3, **options), emissionprob_=TABLE)


@pytest.mark.parametrize(
    "checker", [check_potentials, pytest.param(check_methods, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("kind", ["CategoricalHMM", "MultinomialHMM", "PoissonHMM", "GMMHMM"])
def test_zeros_stay_zero(kind, checker):
    peer = with_zeros(kind)
    model = from_hmmlearn(peer)
    assert_array_equal(np.asarray(model.transition) == 0, np.equal(ONWARD, 0))
    checker(peer, peer.sample(len(STATES), random_state=0)[0].reshape(len(STATES), -1))


def test_trials():
    assert from_hmmlearn(with_zeros("MultinomialHMM")).emission.trials == 5


def test_the_model_is_a_copy():
    peer = by_hand(hmm.GaussianHMM(3), means_=np.float32(MEANS), covars_=MATRIX)
    model = from_hmmlearn(peer)
    peer.means_ += 1
    assert_array_equal(model.emission.means, MEANS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["CategoricalHMM", "PoissonHMM"])
def test_concatenated_sequences_and_further_fitting(kind):
    (peer, x), lengths = fitted(kind, None, 1), [50, 1, 69]
    pieces = np.split(for_us(model := from_hmmlearn(peer), x), np.cumsum(lengths)[:-1])
    with pytest.raises(ValueError, match=r"np\.split"):
        model.log_likelihood(x, lengths)
    assert_allclose(model.log_likelihood(pieces).sum(), peer.score(x, lengths), rtol=2e-6)
    assert jaxhmm.fit_em(model, pieces).log_likelihood > peer.score(x, lengths)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", ["GaussianHMM", "GMMHMM"])
def test_float64(kind):
    peer, x = fitted(kind, "full", 3)
    assert_allclose(from_hmmlearn(peer).log_likelihood(x), peer.score(x), rtol=1e-12)


@pytest.mark.slow
def test_hmmlearn_is_not_imported():
    code = "import sys; sys.modules['hmmlearn'] = None; from jaxhmm import from_hmmlearn"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_subclass_that_only_fits_differently():
    class GaussianHMM(hmm.CategoricalHMM):  # its own name must not mislead
        def _do_mstep(self, stats):
            self.params = "te"
            super()._do_mstep(stats)

    x = data("CategoricalHMM", 1)
    check_potentials(GaussianHMM(3, n_iter=2, random_state=0).fit(x), x)


def test_a_changed_density_is_refused():
    class Tempering:
        def _compute_log_likelihood(self, X):
            return super()._compute_log_likelihood(X) / 2

    class Tempered(Tempering, hmm.CategoricalHMM):
        pass

    patched = with_zeros("CategoricalHMM")
    patched._compute_likelihood = np.ones_like
    for peer in by_hand(Tempered(3), emissionprob_=TABLE), patched:
        with pytest.raises(TypeError, match=r"replaces CategoricalHMM\._compute_.*Custom"):
            from_hmmlearn(peer)


@pytest.mark.parametrize(
    "other", [None, "model.pkl", hmm.GaussianHMM, hmm.BaseHMM(), type("GaussianHMM", (), {})()]
)
def test_other_objects_are_refused(other):
    with pytest.raises(TypeError, match="must be an instance of one of hmmlearn's"):
        from_hmmlearn(other)


def test_a_row_that_hmmlearn_left_empty():
    """The last state is met only at the last step, so no move from it is counted."""
    peer = by_hand(hmm.CategoricalHMM(3, init_params=""), emissionprob_=np.eye(3))
    peer.n_iter = 1
    peer.fit([[0], [0], [1], [1], [2]])
    with pytest.raises(ValueError, match=r"sum of transmat_\[2\] is 0.*Set that row"):
        from_hmmlearn(peer)


@pytest.mark.parametrize(
    ("peer", "message"),
    [
        (hmm.GaussianHMM(3), "has no startprob_; fit it"),
        (vhmm.VariationalGaussianHMM(3), "has no startprob_; fit it"),
        (by_hand(hmm.GaussianHMM(3), means_=MEANS), "has no covars_"),
        (by_hand(hmm.GaussianHMM(3), means_=[0, 1, 2], covars_=MATRIX), "must have 2 axes"),
        (by_hand(hmm.GaussianHMM(3), means_=MEANS, covars_=[[1]] * 3), r"shape \(3, 1\)"),
        (by_hand(hmm.PoissonHMM(3), lambdas_=[[1], [np.nan], [2]]), r"lambdas_\[1, 0\] is nan"),
        (by_hand(hmm.CategoricalHMM(3), emissionprob_=np.tri(3, k=-1)), r"emissionprob_\[0\] is 0"),
        (mixture(covars_=np.zeros((3, 2, 3))), "a variance must be positive"),
        (mixture(covars_=np.ones((3, 3, 3))), "covars_ has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_incomplete_and_broken_models_are_refused(peer, message):
    with pytest.raises(ValueError, match=message):
        from_hmmlearn(peer)
