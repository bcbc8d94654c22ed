"""One of two processes: it runs the example, fits by gradient, and says where its sockets lie."""

import contextlib
import json
import os
import runpy
import socket
import sys
from pathlib import Path

import jax
import numpy as np

import jaxhmm
from jaxhmm.fitting import processes


def own_addresses():
    """The local address of each of this process's TCP sockets."""
    found = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(int(name))) as own:
            if own.family in (socket.AF_INET, socket.AF_INET6):
                found.append(own.getsockname()[0])
    return found


example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "several_machines.py"))
example["main"]()

exchanges, summed = [], processes.summed
processes.summed = lambda *given: exchanges.append(1) or summed(*given)
# The second process has no data at all in the first fit.
shares = [example["load"](number) for number in range(8)]
guess = jaxhmm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], jaxhmm.emissions.Gaussian([-1, 1], [4, 4]))
rank = jax.process_index()
by_em = jaxhmm.fit_em(guess, [[]] if rank else shares, distributed=True, max_steps=3)
count = len(exchanges)
by_gradient = jaxhmm.fit_gradient(guess, shares[rank::2], distributed=True)
report = {
    "em": by_em.history.tolist(),
    "exchanges": count,
    "gradient": np.asarray(by_gradient.model.emission.means).tolist(),
    "addresses": own_addresses(),
}
json.dump(report, sys.stdout)
