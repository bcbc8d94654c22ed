"""Time the calls around a model, beside hmmlearn's or else beside the model's forward pass."""

import argparse
import pickle
import tempfile
from functools import partial
from pathlib import Path

import doors
import interfaces
import jax
import numpy as np
import pandas as pd

import jaxhmm


def jobs(setting: doors.Setting, path: Path) -> dict[str, tuple]:
    """For each, our call and the one to put beside it."""
    model, peer, _, x = setting
    forward = {"forward": partial(model.forward, x)}
    fitted, pickled = jaxhmm.fit_em(model, x), path.with_suffix(".pickle")
    return {
        "sample": (
            partial(model.sample, jax.random.key(0), len(x)),
            {"hmmlearn": partial(peer.sample, len(x))},
        ),
        "forecast": (lambda: jaxhmm.forecast(model, x, steps=10).probs, forward),
        "pseudo_residuals": (partial(jaxhmm.pseudo_residuals, model, x), forward),
        "standard_errors": (partial(jaxhmm.standard_errors, fitted, x), forward),
        "summary": (fitted.summary, {}),
        "from_hmmlearn": (partial(jaxhmm.from_hmmlearn, peer), {}),
        "save": (
            partial(jaxhmm.save, path, model),
            {"pickle": lambda: pickled.write_bytes(pickle.dumps(peer))},
        ),
        "load": (
            partial(jaxhmm.load, path),
            {"pickle": lambda: pickle.loads(pickled.read_bytes())},
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=3)
    parser.add_argument("--steps", type=int, nargs="+", default=[200, 20_000, 200_000])
    options, cells = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for steps in options.steps:
            setting = doors.Setting.draw((steps,), options.states, False, np.random.default_rng(0))
            for name, (ours, beside) in jobs(setting, Path(folder) / "model").items():
                found = interfaces.measure(doors.Job(ours, beside, [], lambda _: None))
                cells.append({"steps": steps, "call": name} | found)
    table = pd.DataFrame(cells).drop(columns="over parts")
    print(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
