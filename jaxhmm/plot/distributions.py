"""The states' emissions, over a histogram of the data."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxhmm import emissions
from jaxhmm.emissions import Emission
from jaxhmm.model import HMM
from jaxhmm.plot import style
from jaxhmm.plot.reading import Data, check_possible, families

MOST_STATES = 256
GRID = 1024  # points: so many are evenly spaced, and as many again lie where the data does
Entries = list[tuple[Artist, str]]


def densities(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    column: Hashable | None = None,
    bins: Any = None,
    discrete: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each state's density, scaled by its share of the data, and their sum, over a histogram.

    Symbols, and a multinomial's outcomes, get stacked bars. Several sequences are pooled.

    Args:
        column: which column of vector data to draw, by name or place; by default the first.
        bins: as for `np.histogram`.
        discrete: whether the numbers are whole ones. Only a `Custom` emission does not know.
    """
    read = Data.read(model, data, lengths)
    if model.num_states > MOST_STATES:
        raise ValueError(f"The model has {model.num_states} states; the most is {MOST_STATES}.")
    shown = read.column(column)
    part, place = _part(model.emission, shown.place)
    name, symbols, seen = shown.name, shown.symbols, ~np.isnan(shown.values)
    weights = seen.astype(float)
    if isinstance(part, emissions.Multinomial):  # each trial counts, at the steps that have all
        places = range(shown.place - place, shown.place - place + part.event_shape[0])
        table = np.column_stack([read.column_at(i).values for i in places])
        name, symbols = None, tuple(read.names[i] for i in places)
        weights = np.nan_to_num(table.sum(1))
    if not weights.any():
        raise ValueError("Every value to draw is missing.")
    result = model.posterior(read.given, lengths, inputs=inputs)
    check_possible(result.log_likelihood)
    shares = np.einsum("n,nk->k", weights / weights.sum(), read.joined(result.probs))

    def weighted(x: np.ndarray) -> np.ndarray:
        return shares * _marginal(part, place, x)

    ax = style.axes(ax, style.PLAIN)
    if symbols is None:
        discrete = shown.family.is_discrete if discrete is None else discrete
        entries = _curves(ax, shown.family, shown.values[seen], weighted, bins, discrete)
    elif isinstance(part, emissions.Multinomial):
        entries = _bars(ax, symbols, table[weights > 0].sum(0), shares * np.asarray(part.probs).T)
    else:
        counts = np.bincount(shown.values[seen].astype(int), minlength=len(symbols))
        entries = _bars(ax, symbols, counts, weighted(np.arange(len(symbols))))
    if name is not None:
        style.write(ax.xaxis.label, name)
    style.state_legend(ax, model, shares, *entries)
    return ax


def _part(emission: Emission, place: int) -> tuple[Emission, int]:
    """The least part that emits a column, and the column's place in it."""
    if isinstance(emission, emissions.Independent):
        each = [(x, i) for x in emission.parts for i in range(math.prod(x.event_shape))]
        return _part(*each[place])
    if emission.num_inputs or emission.num_lags or emission.state_memory > 1:
        raise ValueError(
            f"{type(emission).__name__} depends on inputs or on earlier steps, so a state has no "
            "one density. Check the fit with plot.residuals."
        )
    family = families(emission)[place]
    mixed_counts = isinstance(family, emissions.Multinomial) and family is not emission
    if mixed_counts or (isinstance(family, emissions.Custom) and family.event_shape):
        raise ValueError(
            f"One column of this {type(family).__name__} emission has no density of its own."
        )
    return emission, place


@jax.jit
def _log_density(emission: Emission, x: Any) -> jax.Array:
    return emission.log_density(x)


def _marginal(emission: Emission, place: int, x: np.ndarray) -> np.ndarray:
    """`[N, K]`: the density of one column, which is that of vectors missing all the others."""
    missing = emission.encode(np.full((len(x), *emission.event_shape), np.nan))
    leaves = (leaf.reshape(len(x), -1) for leaf in jax.tree.leaves(missing))
    own = [column for leaf in leaves for column in leaf.T][place]
    own[:] = x
    return np.exp(np.asarray(_log_density(emission, missing), float))


def _bars(ax: Axes, symbols: tuple, counts: np.ndarray, expected: np.ndarray) -> Entries:
    shown = np.arange(len(symbols))
    if len(symbols) > style.MOST_NAMED:
        shown = np.argsort(-counts, kind="stable")[: style.MOST_NAMED]
        ax.set_title(f"the {len(shown)} commonest of {len(symbols):,}", fontsize="medium")
    x, expected = np.arange(len(shown)), expected[shown]
    bars = ax.bar(x, counts[shown] / counts.sum(), 0.85, color=style.ink(ax, 0.2))
    bottoms, palette = expected.cumsum(1) - expected, style.colors(expected.shape[1])
    which, states = np.nonzero(expected > expected.max() / 1000)  # the rest are under a pixel
    ax.bar(which, expected[which, states], 0.45, bottoms[which, states], color=palette[states])
    ax.set(ylabel="share", ylim=(0, 1.05 * max(expected.sum(1).max(), counts.max() / counts.sum())))
    style.name_ticks(ax.xaxis, [symbols[i] for i in shown])
    style.slant_if_crowded(ax)
    return [(bars[0], "data")]


def bin_edges(values: np.ndarray, bins: Any = None) -> np.ndarray:
    """By default, whole numbers get as many in each bin, or the histogram would be a comb."""
    if bins is not None:
        return np.histogram_bin_edges(values, bins)
    count, low, high = int(np.clip(2 * len(values) ** 0.5, 10, 100)), values.min(), values.max()
    if not (values == values.round()).all():
        return np.histogram_bin_edges(values, count)
    width = math.ceil((high - low + 1) / max(count, 40))
    return low - 0.5 + width * np.arange((high - low) // width + 2)


def _curves(
    ax: Axes, family: Emission, values: np.ndarray, weighted: Callable, bins: Any, discrete: bool
) -> Entries:
    count = len(values)
    if isinstance(family, emissions.VonMises) and np.ptp(values) > math.tau:
        values = (values + math.pi) % math.tau - math.pi
    has_atom = isinstance(family, emissions.ZeroInflated) and not discrete
    others = values[values != 0] if has_atom else values
    edges = bin_edges(others if len(others) else values, bins)
    heights = np.histogram(others, edges)[0] / count / np.diff(edges)
    entries: Entries = [(ax.stairs(heights, edges, fill=True, color=style.ink(ax, 0.2)), "data")]

    typical = np.sort(values)[np.linspace(0, count - 1, GRID).astype(int)]
    x = np.append(np.linspace(edges[0], edges[-1], GRID), typical.clip(edges[0], edges[-1]))
    x = x.round().clip(math.ceil(edges[0]), math.floor(edges[-1])) if discrete else x
    curves = weighted(np.append(x, 0))  # the same shape for all data, so it compiles once
    x, distinct = np.unique(x, return_index=True)
    at_zero, curves, palette = curves[-1], curves[distinct], style.colors(curves.shape[1])
    tallest = heights.max()
    if has_atom:
        x, curves = x[x != 0], curves[x != 0]
        # A probability has no height among densities, so it gets a bar of that area.
        width = edges[1] - edges[0]
        zeros, masses = (count - len(others)) / count / width, at_zero / width
        bars = ax.bar(-width / 2, zeros, width, color=style.ink(ax, 0.2), edgecolor=style.ink(ax))
        entries.append((bars[0], "exact zeros"))
        ax.bar(-width / 2, masses, width / 2, masses.cumsum() - masses, color=palette)
        tallest = max(tallest, zeros, masses.sum())

    marker = "o" if discrete and len(x) <= 60 else ""
    for curve, color in zip(curves.T, palette, strict=True):
        ax.plot(x, curve, color=color, linewidth=1.8, marker=marker, markersize=4)
    total = curves.sum(1)
    entries.insert(0, (ax.plot(x, total, "--", color=style.ink(ax), linewidth=1)[0], "all states"))
    # A density may have a pole, which must not flatten the rest.
    peak = np.nanmax(total, initial=tallest)
    ax.set_ylim(0, 1.05 * (min(peak, 2.5 * tallest) or peak or 1))
    ax.set_ylabel("probability" if discrete else "density")
    if discrete:
        style.whole_ticks(ax.xaxis)
    return entries
