"""Learn a left-to-right model with optax, in a loop of one's own."""

import jax
import numpy as np
import optax

import jaxhmm
from jaxhmm import HMM, emissions

truth = HMM(
    [1, 0, 0],
    [[0.9, 0.1, 0], [0, 0.95, 0.05], [0, 0, 1]],
    emissions.Gaussian([0.0, 3.0, 6.0], [1.0, 0.25, 1.0]),
)
keys = jax.random.split(jax.random.key(0), 512)
data = np.asarray(jax.vmap(lambda key: truth.sample(key, 60).observations)(keys))

guess = HMM(
    [1, 0, 0],
    [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]],
    emissions.Gaussian([1.0, 2.0, 4.0], [4.0, 4.0, 4.0]),
)
# The optimiser never sees the zeros, so they stay zero.
params, rebuild = jaxhmm.trainable(guess)
optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 400))


def loss(params, batch):
    return -rebuild(params).log_likelihood(batch).sum() / batch.size


@jax.jit
def step(params, state, batch):
    value, gradient = jax.value_and_grad(loss)(params, batch)
    updates, state = optimizer.update(gradient, state, params)
    return optax.apply_updates(params, updates), state, value


state, rng = optimizer.init(params), np.random.default_rng(0)
for number in range(401):
    params, state, value = step(params, state, rng.choice(data, 32))
    if number % 100 == 0:
        print(f"step {number:3}: loss {value:.3f}")

model = rebuild(params)
print("means", *(f"{x:.2f}" for x in model.emission.means))
print("stays", *(f"{x:.2f}" for x in model.transition.diagonal()))
