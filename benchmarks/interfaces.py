"""Time every operation through every interface, at sizes drawn at random. It needs Linux.

pip install -e ".[benchmark]"
python benchmarks/interfaces.py
"""

import argparse
import ctypes
import itertools
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import doors
import jax
import judging
import numpy as np
import pandas as pd

SIZES = ["tiny", "usual", "tenfold"]


def draw_shapes(rng: np.random.Generator) -> dict[str, tuple[int, int, int]]:
    """Sequences, steps and states. A usual job has 20,000 to 60,000 steps in all."""
    states = round(np.exp(rng.uniform(np.log(2), np.log(24))))
    steps = int(np.exp(rng.uniform(np.log(100), np.log(2000))))
    sequences = int(rng.uniform(20_000, 60_000) / steps)
    return {
        "tiny": (1, int(rng.integers(100, 200)), int(rng.integers(2, 9))),
        "usual": (sequences, steps, states),
        "tenfold": (10 * sequences, steps, states),
    }


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far one warm call raises the resident memory, once freed memory is handed back."""

    def resident(field: str) -> float:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    judging.timed(call)
    return resident("VmHWM") - before


def measure(job: doors.Job) -> dict[str, Any]:
    first, result = judging.timed(job.ours)
    job.check(result)
    others = job.peers | {f"part {i}": part for i, part in enumerate(job.parts)}
    judging.race(others, rounds=1)
    seconds = judging.race({"ours": job.ours} | others, rounds=50, budget=0.06)
    ours, best = seconds["ours"], min(job.peers, key=seconds.__getitem__, default=None)
    parts = sum(time for name, time in seconds.items() if name.startswith("part"))
    return {
        "ms": ours * 1e3,
        "peer": best or "",
        "ratio": seconds.get(best, np.nan) / ours,
        "over parts": ours / parts if parts else np.nan,
        "first call, s": first,
        "peak MB": peak_megabytes(job.ours),
    }


def summarise(cells: pd.DataFrame) -> None:
    def mean(x: pd.Series) -> float:
        return np.exp(np.log(x).mean())

    table = cells.groupby(["size", "door"], sort=False).agg(
        **{
            "mean ratio": ("ratio", mean),
            "least": ("ratio", "min"),
            "mean over parts": ("over parts", mean),
            "most": ("over parts", "max"),
            "median first call, s": ("first call, s", "median"),
            "longest": ("first call, s", "max"),
            "most MB": ("peak MB", "max"),
        }
    )
    print(table.to_string(float_format="{:.2f}".format, na_rep=""))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time every operation through every interface.")
    choices = {
        "operations": doors.OPERATIONS,
        "doors": doors.CORE_DOORS + doors.MODEL_DOORS,
        "sizes": SIZES,
        "dtypes": ["float32", "float64"],
    }
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=values)
    parser.add_argument("--seed", type=int, help="by default, a new one each run")
    parser.add_argument("--csv", type=Path, help="where to write every cell")
    options = parser.parse_args()
    seed = int(np.random.default_rng().integers(10**6)) if options.seed is None else options.seed
    print(", ".join(f"{p} {version(p)}" for p in ("jax", "dynamax", "hmmlearn")), "; seed", seed)

    cells = []
    for dtype, size, door in itertools.product(options.dtypes, options.sizes, options.doors):
        jax.config.update("jax_enable_x64", dtype == "float64")
        rng = np.random.default_rng([seed, np.dtype(dtype).itemsize])
        sequences, steps, states = draw_shapes(rng)[size]
        shape = (sequences, steps) if door in doors.BATCHED else (sequences * steps,)
        setting = doors.Setting.draw(shape, states, door == "string", rng)
        for operation in options.operations:
            in_core = door in doors.CORE_DOORS
            if in_core or operation != "crf_loss":
                job = (doors.core_job if in_core else doors.model_job)(operation, door, setting)
                where = {"dtype": dtype, "size": size, "shape": (*shape, states), "door": door}
                cells.append(where | {"operation": operation} | measure(job))
                shown = (f"{x:.3g}" if isinstance(x, float) else x for x in cells[-1].values())
                print(*shown, sep=" | ", flush=True)
    if options.csv:
        pd.DataFrame(cells).to_csv(options.csv, index=False)
    summarise(pd.DataFrame(cells))


if __name__ == "__main__":
    main()
