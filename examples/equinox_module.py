"""A network and a hidden Markov model in one Equinox module, trained together with optax.

A machine goes round three phases, and its sensor reads a point on a ring of that phase's size.
No Gaussian fits a ring, so the network must learn a feature that one does fit.
"""

import equinox as eqx
import jax
import numpy as np
import optax

from jaxhmm import HMM, emissions


class Tracker(eqx.Module):
    network: eqx.nn.MLP
    hmm: HMM

    def __init__(self, key):
        self.network = eqx.nn.MLP(2, "scalar", width_size=16, depth=1, key=key)
        cycle = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]
        self.hmm = HMM(np.full(3, 1 / 3), cycle, emissions.Gaussian([-1, 0, 1], [1, 1, 1]))

    def features(self, readings):
        return jax.vmap(jax.vmap(self.network))(readings)


def loss(tracker, readings, phases):
    """-log P(phases | readings), for each step."""
    hmm, x = tracker.hmm, tracker.features(readings)
    return (hmm.log_likelihood(x) - hmm.path_log_prob(x, states=phases)).sum() / phases.size


def in_network(tracker):
    """A forbidden move is a logit of -inf, which weight decay would turn into NaN."""
    return jax.tree.map_with_path(lambda path, _: path[0].name == "network", tracker)


optimizer = optax.adamw(0.03, weight_decay=0.01, mask=in_network)


@eqx.filter_jit
def step(tracker, state, batch):
    value, gradient = eqx.filter_value_and_grad(loss)(tracker, *batch)
    updates, state = optimizer.update(gradient, state, eqx.filter(tracker, eqx.is_array))
    return eqx.apply_updates(tracker, updates), state, value


def make_batch(rng, size=16, length=50):
    phases = (rng.integers(3, size=(size, 1)) + (rng.random((size, length)) < 0.1).cumsum(1)) % 3
    radii = 1 + phases + 0.6 * rng.normal(size=phases.shape)
    angles = rng.uniform(0, 2 * np.pi, phases.shape)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1), phases


if __name__ == "__main__":
    rng, tracker = np.random.default_rng(0), Tracker(jax.random.key(0))
    state = optimizer.init(eqx.filter(tracker, eqx.is_array))
    for number in range(301):
        tracker, state, value = step(tracker, state, make_batch(rng))
        if number % 100 == 0:
            print(f"step {number:3}: loss {value:.3f}")

    for row in np.asarray(tracker.hmm.transition):
        print("moves", *(f"{x:.2g}" for x in row))
    readings, phases = make_batch(rng)
    path = tracker.hmm.viterbi(tracker.features(readings))
    print(f"held-out accuracy {np.mean(np.asarray(path.states) == phases):.1%}")
