"""Export a Viterbi decoder to one file, and run it in a process that cannot import jaxhmm."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax import export

from jaxhmm import HMM, emissions

dice = emissions.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols=range(1, 7))
casino = HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], dice)


def decode(rolls, lengths):
    path = casino.viterbi(rolls, lengths)
    return path.states, path.log_prob  # a plain tuple: the reader will not know our `Path`


# Named sizes stay open, so one file decodes any number of games of any length.
games, steps = export.symbolic_shape("games, steps")
exported = export.export(jax.jit(decode))(
    jax.ShapeDtypeStruct((games, steps), np.int32), jax.ShapeDtypeStruct((games,), np.int32)
)

READER = """
import json, pathlib, sys
sys.modules["jaxhmm"] = None  # importing it now fails
import jax, numpy as np

decoder = jax.export.deserialize(pathlib.Path(sys.argv[1]).read_bytes())
results = decoder.call(*map(np.int32, json.load(sys.stdin)))
print(json.dumps([result.tolist() for result in results]))
"""

rolls = [[3, 1, 5, 2, 4, 1, 2, 3, 6, 6, 6, 6, 6, 6], [6, 6, 2, 6, 6, 0, 0, 0, 0, 0, 0, 0, 0, 0]]
lengths = [14, 5]

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder) / "decoder.jax"
    print(file.write_bytes(exported.serialize()), "bytes")
    command = [sys.executable, "-c", READER, file]
    there = json.loads(
        subprocess.check_output(command, input=json.dumps([rolls, lengths]).encode())
    )

for place, results in {"here": decode(np.array(rolls), lengths), "there": there}.items():
    for states, score in zip(*results, strict=True):
        print(f"{place:6}{score:9.4f}", "".join("FL "[state] for state in np.asarray(states)))
