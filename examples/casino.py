"""Catch a casino that now and then swaps in a loaded die (Durbin et al. 1998).

python examples/casino.py
"""

import jax

from jaxhmm import HMM, emissions

dice = emissions.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols=range(1, 7))
casino = HMM([0.99, 0.01], [[0.95, 0.05], [0.1, 0.9]], dice, states=["fair", "loaded"])

truth, rolls = casino.sample(jax.random.key(2), 72)
path = casino.viterbi(rolls)
chance_loaded = casino.posterior(rolls).probs[:, 1]

print("rolls     ", "".join(map(str, rolls.tolist())))
print("true die  ", "".join(name[0] for name in casino.names(truth)))
print("decoded   ", "".join(name[0] for name in casino.names(path)))
print("P(loaded) ", "".join(str(min(int(10 * p), 9)) for p in chance_loaded.tolist()), "(tenths)")
print(f"log-likelihood {casino.log_likelihood(rolls):.2f}")
for start, end, die in casino.segments(path):
    print(f"rolls {start + 1} to {end}: {die}")
