"""Default fits of public data reach the known maxima, from nearly every seed."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from Bio import SeqIO
from numpy.testing import assert_allclose
from scipy import stats

import jaxhmm
from jaxhmm import HMM, transitions
from jaxhmm.emissions import (
    Categorical,
    Custom,
    Gamma,
    Gaussian,
    Independent,
    Poisson,
    Recent,
    VonMises,
    ZeroInflated,
)

pytestmark = pytest.mark.slow


def successes(reached, *arguments, **options):
    fits = (jaxhmm.fit(*arguments, seed=seed, **options) for seed in range(20))
    return sum(fit.converged and reached(fit) for fit in fits)


@pytest.fixture
def earthquakes(public_data):
    return pd.read_csv(public_data / "earthquakes/earthquakes.csv")["count"]


@pytest.mark.parametrize(
    ("size", "stationary", "scores"),
    [
        (2, False, (-341.8787, 693.7574, 707.1216)),
        (2, True, (-342.3183, 692.6365, 703.3278)),
        (3, False, (-328.5275, 679.055, 708.4561)),
        (3, True, (-329.4603, 676.9206, 700.976)),
    ],
)
def test_earthquakes(earthquakes, size, stationary, scores):
    """Zucchini, MacDonald and Langrock, Hidden Markov Models for Time Series."""

    def reached(fit):
        return np.allclose((fit.log_likelihood, fit.aic, fit.bic), scores, rtol=0, atol=1e-3)

    assert successes(reached, earthquakes, size, Poisson, stationary=stationary) >= 19


def test_earthquake_rates_and_four_states(earthquakes):
    rates = jaxhmm.fit(earthquakes, 3, Poisson).model.emission.rates
    assert_allclose(rates, [13.13374, 19.71312, 29.70964], atol=1e-3)

    def reached(fit):
        model = fit.model
        chain = oracles.log(model.initial), oracles.log(model.transition)
        emission = stats.poisson(np.float64(model.emission.rates)).logpmf(np.c_[earthquakes])
        return oracles.by_recursion(*chain, emission, np.zeros(4)).log_likelihood > -326.4635

    assert successes(reached, earthquakes, 4, Poisson) >= 19


@pytest.mark.parametrize(
    ("file", "column", "size", "best", "digits"),
    [
        ("geyser/geyser.csv", "waiting", 2, -1092.3995, 1e-3),
        ("geyser/geyser.csv", "waiting", 3, -1050.3262, 1e-3),
        ("speed/speed.csv", "rt", 2, -88.73, 5e-3),
    ],
)
def test_gaussian_series(public_data, file, column, size, best, digits):
    """Azzalini and Bowman 1990, with hmmlearn's best; Dutilh and others 2011, with depmixS4's."""
    x = pd.read_csv(public_data / file)[column]
    assert successes(lambda fit: abs(fit.log_likelihood - best) < digits, x, size, Gaussian) >= 19


def test_lambda_phage(public_data):
    """hmmlearn's maximum, in float64. A float32 model's own rounding is worth about 0.003."""
    with open(public_data / "genomes/lambda_NC_001416.fa") as file:
        genome = str(SeqIO.read(file, "fasta").seq)
    bases = Categorical([[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]], symbols="ACGT")
    start = HMM([0.5, 0.5], [[0.999, 0.001], [0.001, 0.999]], bases)
    assert_allclose(jaxhmm.fit_em(start, genome).log_likelihood, -66678.0713, rtol=0, atol=0.01)
    assert successes(lambda fit: fit.log_likelihood > -66678.0813, genome, 2, Categorical) >= 19


def switching_mean(params, x, past):
    """Deviations from the states' means follow an AR(4). The states come oldest first."""
    means = params["means"][np.indices((2,) * 5).reshape(5, -1)[::-1]]
    predicted = means[0] + params["lags"] @ (past[:, None] - means[1:])
    return jax.scipy.stats.norm.logpdf(x, predicted, jnp.exp(params["log_sd"]))


def hamilton_emission():
    params = {"means": np.zeros(2), "lags": np.zeros(4), "log_sd": 0.0}
    return Recent(Custom(switching_mean, params, lags=4), memory=5)


def logit():
    return transitions.Logit(np.full((2, 2), 0.5), np.zeros((2, 2, 1)))


def test_hamilton(public_data):
    """Hamilton 1989, as in statsmodels' tests."""
    growth = pd.read_csv(public_data / "hamilton_gnp/gnp.csv")["rgnp"]
    result = jaxhmm.fit(growth, 2, hamilton_emission(), stationary=True)
    params = result.model.emission.base.params
    low, high = np.argsort(params["means"])
    assert_allclose(result.log_likelihood, -181.26339, atol=1e-3)
    assert_allclose(result.model.transition[[low, high], low], [0.754673, 0.095915], atol=2e-3)
    assert_allclose(np.sort(params["means"]), [-0.358811, 1.163516], atol=2e-3)
    assert_allclose(params["lags"], [0.013486, -0.057521, -0.246983, -0.212923], atol=2e-3)
    assert_allclose(params["log_sd"], -0.262658, atol=2e-3)


def test_filardo(public_data):
    """As in statsmodels' tests, but with a free start."""
    table = pd.read_csv(public_data / "filardo/filardo.csv")
    given = {"transition": logit(), "inputs": table["dmdlleading"][:-1]}
    result = jaxhmm.fit(table["dlip"][1:], 2, hamilton_emission(), **given)
    assert result.log_likelihood > -586.5718


def test_speed_with_a_covariate(public_data):
    """Dutilh and others 2011, as in depmixS4, where the covariate drives the move out of a step."""
    table = pd.read_csv(public_data / "speed/speed.csv")
    pay = ((table["Pacc"] - table["Pacc"].mean()) / table["Pacc"].std()).shift(fill_value=0)
    result = jaxhmm.fit(table["rt"], 2, transition=logit(), inputs=pay)
    assert_allclose(result.log_likelihood, -44.19948, atol=2e-3)

    series = [rows for _, rows in table.groupby("series")]
    family = Independent.family({"rt": Gaussian, "corr": Categorical})
    pay = [rows["Pacc"].shift(fill_value=0) for rows in series]
    result = jaxhmm.fit(series, 2, family, transition=logit(), inputs=pay)
    assert_allclose(result.log_likelihood, -248.972219, atol=2e-3)


def test_elk(public_data):
    """Morales and others 2004, with moveHMM's model. The covariate is left in metres."""
    tracks = [rows for _, rows in pd.read_csv(public_data / "elk/elk.csv").groupby("ID")]
    family = Independent.family({"step_km": ZeroInflated.family(Gamma), "angle": VonMises})
    water = [track["dist_water"] for track in tracks]
    result = jaxhmm.fit(tracks, 2, family, transition=logit(), inputs=water)
    assert_allclose(result.log_likelihood, -1884.7466, atol=5e-3)


def test_tagging(public_data):
    """Universal Dependencies English EWT, where NLTK's smoothed HMM tags 87.6% rightly."""

    def read(name):
        text = (public_data / "pos_ewt" / name).read_text("utf-8")
        rows = [[line.split("\t") for line in s.splitlines()] for s in text.strip().split("\n\n")]
        return [[word for word, _ in s] for s in rows], [[tag for _, tag in s] for s in rows]

    model, (words, tags) = jaxhmm.fit_labelled(*read("train.tsv")), read("test.tsv")
    found = model.names(model.viterbi(words))
    assert np.mean(np.concatenate(found) == np.concatenate(tags)) > 0.876
