"""Time and peak memory on one long sequence of symbols with 8 states, each in a new process.

python benchmarks/long.py    # Linux only
"""

import argparse
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxhmm
from jaxhmm import HMM, emissions, transitions

OPERATIONS = {
    "Viterbi": HMM.viterbi,
    "log-likelihood": HMM.log_likelihood,
    "E-step": jaxhmm.e_step,
    "gradient": jax.grad(HMM.log_likelihood),
}


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(operation: str, steps: int, stay: float) -> None:
    rng = np.random.default_rng(0)
    symbols = emissions.Categorical(rng.dirichlet(np.full(4, 3), 8), symbols="ACGT")
    model = HMM(np.full(8, 1 / 8), transitions.sticky(8, stay), symbols)
    drawn = np.asarray(model.sample(jax.random.key(0), 100_000).observations)
    text = "".join(np.array(symbols.symbols)[drawn]) * (steps // 100_000)
    call, seconds = partial(OPERATIONS[operation], model, text), []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    print(f" {seconds[1]:.2f} s, {megabytes('VmHWM'):.0f} MB |", end="")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time and memory on long sequences.")
    parser.add_argument("--stay", type=float, default=0.8, help="the probability of staying")
    parser.add_argument("--millions", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    parser.add_argument("--here", action="store_true", help="measure one cell in this process")
    options = parser.parse_args()
    if options.here:
        return measure(*options.operations, options.millions[0] * 10**6, options.stay)
    print("| steps |", *(f"{size} million |" for size in options.millions))
    print("|---|" + "--:|" * len(options.millions))
    for operation in options.operations:
        print(f"| {operation} |", end="", flush=True)
        for size in options.millions:
            cell = "--operations", operation, "--millions", str(size), "--stay", str(options.stay)
            subprocess.run([sys.executable, __file__, "--here", *cell], check=True)
        print()


if __name__ == "__main__":
    main()
