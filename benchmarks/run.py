"""Time jaxhmm beside its peers, on whichever device JAX finds, and print Markdown tables.

pip install -e ".[benchmark]"
python benchmarks/run.py
"""

import argparse
import os
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import cases
import contenders
import genome
import jax
import judging
import numpy as np

# torbi needs room on the GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ON_GPU = jax.default_backend() == "gpu"
HEADER = """
| B x T x K | operation | ms | ratio | under jit+vmap | fastest peer | its ms | over scan | over floor | first call, s | wrong |
|---|---|--:|--:|--:|---|--:|--:|--:|--:|---|"""  # noqa: E501


class Cell(NamedTuple):
    operation: str
    ratio: float  # the fastest peer's time over that of our plain call
    traced_ratio: float  # the same, for our call under jit and vmap
    over_scan: float  # the slower of those two calls' time over the plain exact scan's
    first_call: float  # the time that the plain call spends compiling
    traced_first_call: float


def measure(operation: str, case: cases.Case, only_right_peers: bool) -> Cell:
    right = contenders.reference(operation, case)
    calls, first_calls = contenders.ours(operation, case), {}
    for name, call in calls.items():
        first_calls[name], found = judging.timed(call)
        error = judging.error(operation, case, found, right, knows_lengths=True)
        # A float32 scan in logarithms gets a sticky chain's expected moves to about 1e-4.
        if not error <= (10 if operation == "gradient" and name != "jaxhmm" else 1):
            raise SystemExit(f"{name} is wrong for {operation}: {error:.3g} times the tolerance")

    peers, wrong = {}, []
    for name, call in contenders.peers(operation, case, ON_GPU).items():
        costly = case.log_emission.size * len(case.initial) > 5e7
        if name == "hmmlearn log" and costly and "hmmlearn scaling" not in wrong:
            continue  # the work of `scaling`, plus an exponential for each move
        try:
            with np.errstate(all="ignore"):
                error = judging.error(operation, case, call(), right, "dynamax" not in name)
        except ValueError:  # hmmlearn's answer to underflow
            wrong.append(name)
            continue
        wrong += [name] * (not error <= judging.PEER_SLACK)
        if not (only_right_peers and name in wrong):
            peers[name] = call

    with np.errstate(all="ignore"):
        seconds = judging.race(calls | peers)
    best = min(peers, key=seconds.__getitem__, default=None)
    theirs, plain, traced = seconds.get(best, np.nan), seconds["jaxhmm"], seconds["jit+vmap"]
    first = first_calls["jaxhmm"] - plain, first_calls["jit+vmap"] - traced
    cell = Cell(
        operation, theirs / plain, theirs / traced, max(plain, traced) / seconds["scan"], *first
    )
    print(
        f"| {' x '.join(map(str, case.log_emission.shape))} | {operation} | {plain * 1e3:.1f} "
        f"| {cell.ratio:.1f} | {cell.traced_ratio:.1f} | {best} | {theirs * 1e3:.1f} "
        f"| {plain / seconds['scan']:.2f}, {traced / seconds['scan']:.2f} "
        f"| {plain / judging.floor(operation, case):.1f} | {first[0]:.1f}, {first[1]:.1f} "
        f"| {', '.join(wrong)} |",
        flush=True,
    )
    return cell


def summarise(cells: list[Cell]) -> None:
    print(
        "\n| operation | mean ratio | least | mean under jit+vmap | least |\n|---|--:|--:|--:|--:|"
    )
    for operation in (*dict.fromkeys(cell.operation for cell in cells), "all"):
        chosen = [c for c in cells if operation in (c.operation, "all") and c.ratio > 0]
        columns = zip(*((c.ratio, c.traced_ratio) for c in chosen), strict=True)
        print(f"| {operation} |", *(f"{geometric_mean(x):.1f} | {min(x):.2f} |" for x in columns))
    print(
        f"\nAt worst {max(cell.over_scan for cell in cells):.2f} times the plain scan's time; "
        f"longest first call {max(cell.first_call for cell in cells):.1f} s, "
        f"or {max(cell.traced_first_call for cell in cells):.1f} s under jit and vmap."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time jaxhmm beside its peers.")
    tables = [*cases.SPREADS, "random", "genome"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--operations", nargs="+", choices=contenders.OPERATIONS)
    parser.add_argument("--seed", type=int, help="by default, a new one each run")
    options = parser.parse_args()
    seed = int(np.random.default_rng().integers(10**6)) if options.seed is None else options.seed
    versions = ", ".join(f"{p} {version(p)}" for p in ("jax", "dynamax", "hmmlearn", "librosa"))
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; {versions}; seed {seed}")

    for table in options.tables:
        if table == "genome":
            if "JAXHMM_DATA" in os.environ:
                genome.report(Path(os.environ["JAXHMM_DATA"]))
            else:
                print("\nSkipping E. coli: set JAXHMM_DATA to the folder of public data sets.")
            continue
        rng, drawn = np.random.default_rng([seed, tables.index(table)]), table == "random"
        print(f"\n## {table}\n{HEADER}")
        cells = []
        for sequences, *rest in (
            [cases.random_shape(rng) for _ in range(6)] if drawn else cases.GRID
        ):
            shape = (sequences * (16 if ON_GPU and sequences > 1 else 1), *rest)
            case = cases.simulate("dense" if drawn else table, shape, rng, ragged=drawn)
            for operation in options.operations or contenders.OPERATIONS:
                cells.append(measure(operation, case, table not in ("dense", "random")))
        summarise(cells)


if __name__ == "__main__":
    main()
