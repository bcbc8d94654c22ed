"""Sample the posterior of a hidden Markov model with NumPyro's NUTS.

The log-likelihood sums the states out, so the sampler sees only continuous parameters.
"""

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.distributions.transforms import OrderedTransform
from numpyro.infer import MCMC, NUTS, init_to_median

from jaxhmm import HMM, emissions


def build(stays, means, deviations):
    moves = [[stays[0], 1 - stays[0]], [1 - stays[1], stays[1]]]
    return HMM([0.5, 0.5], moves, emissions.Gaussian(means, deviations**2))


def regimes(x):
    stays = numpyro.sample("stays", dist.Beta(np.full(2, 2.0), 1))
    # Ordered means keep the two states from swapping names in mid-run.
    ordered = dist.TransformedDistribution(dist.Normal(np.zeros(2), 3), OrderedTransform())
    means = numpyro.sample("means", ordered)
    deviations = numpyro.sample("deviations", dist.LogNormal(np.zeros(2), 1))
    numpyro.factor("x", build(stays, means, deviations).log_likelihood(x))


if __name__ == "__main__":
    truth = {"stays": [0.95, 0.8], "means": [-1.0, 2.0], "deviations": [0.5, 1.5]}
    simulating, sampling = jax.random.split(jax.random.key(0))
    x = build(*map(np.array, truth.values())).sample(simulating, 1000).observations

    kernel = NUTS(regimes, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=500, progress_bar=False)
    mcmc.run(sampling, x)

    print(f"{'':14}{'true':>7}{'mean':>7}{'sd':>7}")
    for name, values in truth.items():
        draws = np.asarray(mcmc.get_samples()[name])
        for state, row in enumerate(zip(values, draws.mean(0), draws.std(0), strict=True)):
            print(f"{f'{name}[{state}]':14}" + "".join(f"{value:7.3f}" for value in row))
    print(mcmc.get_extra_fields()["diverging"].sum(), "divergences")
