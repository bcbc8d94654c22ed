"""Draw the pictures in the docs.

python examples/gallery.py docs/images
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from PIL import Image
from statsmodels.datasets import macrodata

import jaxhmm
from jaxhmm import HMM, emissions, plot


def output_growth() -> pd.Series:
    """Quarterly growth of real US GDP, 1959 to 2009, from the St. Louis Fed's FRED."""
    gdp = macrodata.load_pandas().data.realgdp
    gdp.index = pd.period_range("1959Q1", periods=len(gdp), freq="Q")
    return (100 * np.log(gdp).diff()).rename("US GDP growth (%)")


def pictures() -> Iterator[tuple[str, Figure]]:
    growth = output_growth()
    noise = emissions.Gaussian([1, 0], [0.5, 2])
    guess = HMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], noise, states=["calm", "volatile"])
    result = jaxhmm.fit_em(guess, growth)
    model = result.model

    figure, (above, below) = plt.subplots(
        2, sharex=True, figsize=(10, 3.8), height_ratios=[5, 2], layout="constrained"
    )
    plot.states(model, growth, ax=above)
    plot.posteriors(model, growth, ax=below).get_legend().remove()
    yield "regimes", figure

    figure, (left, middle, right) = plt.subplots(
        1, 3, figsize=(11, 3), width_ratios=[5, 3, 4], layout="constrained"
    )
    plot.densities(model, growth, ax=left)
    plot.transitions(model, ax=middle)
    plot.history(result, ax=right)
    yield "model", figure

    yield "residuals", plot.residuals(model, growth)[0, 0].figure

    dice = emissions.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols=range(1, 7))
    casino = HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], dice, states=["fair", "loaded"])
    yield "trellis", plot.trellis(casino, [3, 1, 5, 2, 6, 6, 6, None, 6, 4, 1, 2]).figure

    counts = emissions.Poisson([4, 10, 40])
    moves = [[1 - 1e-5, 1e-5, 0], [1e-5, 1 - 3e-5, 2e-5], [0, 0.5, 0.5]]
    server = HMM([1, 0, 0], moves, counts, states=["idle", "busy", "burst"])
    draws = np.array(server.sample(jax.random.key(3), 1_000_000).observations, float)
    draws[600_000:630_000] = np.nan
    seconds = pd.date_range("2024-03-01", periods=len(draws), freq="s", tz="Europe/Paris")
    yield "million", plot.states(server, pd.Series(draws, seconds, name="requests")).figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the pictures in the docs.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in pictures():
        path = folder / f"{name}.png"
        figure.savefig(path, dpi=130)
        plt.close(figure)
        with Image.open(path) as image:  # a palette makes the file a third of the size
            image.convert("RGB").quantize(dither=Image.Dither.NONE).save(path, optimize=True)
        print(path)


if __name__ == "__main__":
    main()
