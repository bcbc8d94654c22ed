"""One emission of every kind, each with its log-density written again with SciPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions
from scipy import special, stats

from jaxhmm import emissions as e

A = np.array
MEANS = A([[0.0, 1, -1], [3, -2, 2]])
FULL = A(
    [[[1, 0.5, 0.2], [0.5, 2, -0.4], [0.2, -0.4, 1]], [[2, -0.6, 0], [-0.6, 1, 0.3], [0, 0.3, 1]]]
)
DIAGONAL = A([[1, 2, 3], [0.5, 4, 1]])
PROBS = A([[0.7, 0.2, 0.1], [0.05, 0.15, 0.8]])
SLOPES = A([[1.0, -2], [-1.5, 2]])
GAINS = np.stack([SLOPES, SLOPES[::-1], -SLOPES], 1)
LAGS = A([[0.5, -0.3], [-0.4, 0.2]])
MATRIX_LAGS = 0.2 * np.stack([FULL, -FULL.mT], 2) / A([1, 2])[:, None]


class Case(NamedTuple):
    build: Callable[[], e.Emission]
    family: Any
    oracle: Callable  # (state, observation, its inputs or else the observations before it)


def normal(mean, covariance, x):
    seen = ~np.isnan(x)
    return stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(x[seen])


def gaussian(form, given, matrices, tied=False):
    return Case(
        lambda: e.Gaussian(MEANS, given[0] if tied else given, tied=tied),
        e.Gaussian.family(covariance=form, tied=tied),
        lambda k, x, _: normal(MEANS[k], matrices[0 if tied else k], x),
    )


def multinomial(k, x, _):
    seen = ~np.isnan(x)
    return stats.multinomial(x[seen].sum(), PROBS[k, seen] / PROBS[k, seen].sum()).logpmf(x[seen])


def gamma(k, x, _=None):
    return stats.gamma([2, 30][k], scale=[1 / 2, 6 / 30][k]).logpdf(x)


def von_mises(k, x, _=None):
    return stats.vonmises([2, 40][k], [-3, 0.5][k]).logpdf(x)


def inflated_gamma(k, x, _=None):
    return np.log([0.3, 0.1][k]) if x == 0 else np.log([0.7, 0.9][k]) + gamma(k, x)


def mixed_columns(k, x, _):
    terms = inflated_gamma, von_mises, lambda k, x: np.log(PROBS[k, int(x)])
    return sum(term(k, value) for term, value in zip(terms, x, strict=True) if value == value)


def log_normal(params, x):
    return numpyro.distributions.LogNormal(params["centres"], jnp.exp(params["logs"])).log_prob(x)


def draw_log_normal(params, key, k):
    return jnp.exp(params["centres"][k] + jnp.exp(params["logs"][k]) * jax.random.normal(key))


def network(params, inputs):
    weights, biases, activation = params
    return biases + activation(weights @ inputs)


def network_density(params, x, inputs):
    return jax.scipy.stats.norm.logpdf(x, network(params, inputs), 0.3)


def draw_network(params, key, k, inputs):
    return network(params, inputs)[k] + 0.3 * jax.random.normal(key)


def build_gamma():
    return e.Gamma([1, 6], [2, 30])


def build_log_normal():
    params = {"centres": A([0.0, 3]), "logs": np.log([0.5, 0.8])}
    return e.Custom(log_normal, params, sample=draw_log_normal)


def build_network():
    params = SLOPES / 3, A([0.0, 3]), jnp.tanh
    return e.Custom(network_density, params, num_inputs=2, sample=draw_network)


FORMS = {
    "spherical": (DIAGONAL[:, 1], DIAGONAL[:, 1, None, None] * np.eye(3)),
    "diagonal": (DIAGONAL, DIAGONAL[..., None] * np.eye(3)),
    "full": (FULL, FULL),
}
CASES = {
    **{form: gaussian(form, *given) for form, given in FORMS.items()},
    **{f"tied {form}": gaussian(form, *given, tied=True) for form, given in FORMS.items()},
    "normal": Case(
        lambda: e.Gaussian([0, 5], [1, 4]),
        e.Gaussian,
        lambda k, x, _: stats.norm([0, 5][k], [1, 2][k]).logpdf(x),
    ),
    "categorical": Case(
        lambda: e.Categorical(PROBS), e.Categorical, lambda k, x, _: np.log(PROBS[k, int(x)])
    ),
    "bernoulli": Case(
        lambda: e.Bernoulli(PROBS),
        e.Bernoulli,
        lambda k, x, _: np.nansum(stats.bernoulli(PROBS[k]).logpmf(x)),
    ),
    "multinomial": Case(lambda: e.Multinomial(PROBS, trials=6), e.Multinomial, multinomial),
    "poisson": Case(
        lambda: e.Poisson([2, 15]), e.Poisson, lambda k, x, _: stats.poisson([2, 15][k]).logpmf(x)
    ),
    "negative binomial": Case(
        lambda: e.NegativeBinomial([3, 60], [1.5, 12]),
        e.NegativeBinomial,
        lambda k, x, _: stats.nbinom([1.5, 12][k], [1.5 / 4.5, 12 / 72][k]).logpmf(x),
    ),
    "gamma": Case(build_gamma, e.Gamma, gamma),
    "student t": Case(
        lambda: e.StudentT([0, 9], [1, 2], [2, 4]),
        e.StudentT,
        lambda k, x, _: stats.t([2, 4][k], [0, 9][k], [1, 2][k]).logpdf(x),
    ),
    "von mises": Case(lambda: e.VonMises([-3, 0.5], [2, 40]), e.VonMises, von_mises),
    "inflated poisson": Case(
        lambda: e.ZeroInflated([0.4, 0.1], e.Poisson([2, 15])),
        e.ZeroInflated,
        lambda k, x, _: np.log(
            [0.4, 0.1][k] * (x == 0) + [0.6, 0.9][k] * stats.poisson([2, 15][k]).pmf(x)
        ),
    ),
    "inflated gamma": Case(
        lambda: e.ZeroInflated([0.3, 0.1], build_gamma()),
        e.ZeroInflated.family(e.Gamma),
        inflated_gamma,
    ),
    "mixture": Case(
        lambda: e.Mixture(
            [[0.3, 0.7], [0.6, 0.4]], [e.Gaussian([0, 10], [1, 1]), e.Gaussian([5, 16], [1, 2])]
        ),
        e.Mixture,
        lambda k, x, _: special.logsumexp(
            stats.norm([[0, 5], [10, 16]][k], [[1, 1], [1, 2**0.5]][k]).logpdf(x),
            b=[[0.3, 0.7], [0.6, 0.4]][k],
        ),
    ),
    "linear": Case(
        lambda: e.LinearRegression([0, 1], SLOPES, [1, 0.25]),
        e.LinearRegression,
        lambda k, x, u: stats.norm(k + SLOPES[k] @ u, [1, 0.5][k]).logpdf(x),
    ),
    "linear vectors": Case(
        lambda: e.LinearRegression(MEANS, GAINS, FULL),
        e.LinearRegression,
        lambda k, x, u: normal(MEANS[k] + GAINS[k] @ u, FULL[k], x),
    ),
    "logistic": Case(
        lambda: e.LogisticRegression([-1, 1], SLOPES),
        e.LogisticRegression,
        lambda k, x, u: stats.bernoulli(special.expit([-1, 1][k] + SLOPES[k] @ u)).logpmf(x),
    ),
    "autoregression": Case(
        lambda: e.Autoregression([0, 5], LAGS, [1, 0.25]),
        e.Autoregression.family(lags=2),
        lambda k, x, past: stats.norm([0, 5][k] + LAGS[k] @ past, [1, 0.5][k]).logpdf(x),
    ),
    "vector autoregression": Case(
        lambda: e.Autoregression(MEANS, MATRIX_LAGS, FULL),
        e.Autoregression.family(lags=2),
        lambda k, x, past: normal(MEANS[k] + (MATRIX_LAGS[k] * past).sum((1, 2)), FULL[k], x),
    ),
    "independent": Case(
        lambda: e.Independent(
            [
                e.ZeroInflated([0.3, 0.1], build_gamma()),
                e.VonMises([-3, 0.5], [2, 40]),
                e.Categorical(PROBS),
            ]
        ),
        e.Independent.family([e.ZeroInflated.family(e.Gamma), e.VonMises, e.Categorical]),
        mixed_columns,
    ),
    "numpyro": Case(
        build_log_normal,
        None,
        lambda k, x, _: stats.lognorm([0.5, 0.8][k], scale=np.exp([0, 3][k])).logpdf(x),
    ),
    "network": Case(
        build_network,
        None,
        lambda k, x, u: stats.norm([0, 3][k] + np.tanh(SLOPES[k] @ u / 3), 0.3).logpdf(x),
    ),
}
