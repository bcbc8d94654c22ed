"""A small network under a linear-chain CRF, trained end to end with optax.

The task is to label each step of a noisy signal as rising, falling or level.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxhmm

TAGS, WINDOW, HIDDEN, STEPS = 3, 9, 32, 80


def make_batch(rng, size):
    """Windows of the signal `[size, STEPS, WINDOW]`, its tags, and lengths."""
    tags = (
        rng.integers(TAGS, size=(size, 1)) + (rng.random((size, STEPS)) < 0.06).cumsum(1)
    ) % TAGS
    signal = (0.3 * (tags - 1)).cumsum(1) + 0.5 * rng.normal(size=tags.shape)
    padded = np.pad(signal, [(0, 0), (WINDOW // 2,) * 2], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW, 1)
    return windows - windows.mean(-1, keepdims=True), tags, rng.integers(40, STEPS + 1, size)


def potentials(params, windows):
    scores = jnp.tanh(windows @ params["inner"]) @ params["outer"]
    return params["initial"], params["transition"], scores


def loss(params, windows, tags, lengths):
    return jaxhmm.crf_loss(*potentials(params, windows), lengths, states=tags).sum() / lengths.sum()


@jax.jit
def step(params, state, batch):
    value, gradient = jax.value_and_grad(loss)(params, *batch)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


rng, optimizer = np.random.default_rng(0), optax.adam(0.03)
shapes = {
    "inner": (WINDOW, HIDDEN),
    "outer": (HIDDEN, TAGS),
    "initial": TAGS,
    "transition": (TAGS, TAGS),
}
params = {name: jnp.asarray(0.1 * rng.normal(size=shape)) for name, shape in shapes.items()}
state = optimizer.init(params)
for number in range(501):
    params, state, value = step(params, state, make_batch(rng, 32))
    if number % 100 == 0:
        print(f"step {number:3}: loss {value:.3f}")

windows, tags, _ = make_batch(rng, 256)
path = jaxhmm.viterbi(*potentials(params, windows))
print(f"held-out accuracy {(path.states == tags).mean():.1%}")
