"""The states of one sequence, step by step."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxhmm import paths, runner
from jaxhmm.model import HMM
from jaxhmm.plot import style
from jaxhmm.plot.reading import Data, check_possible
from jaxhmm.plot.thinning import Bands, Dots, Trace, edges_around


def states(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    labels: Any = None,
    path: Any = None,
    column: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One sequence, shaded by the states of its Viterbi path.

    Args:
        path: other states to shade by: a result such as `model.posterior(data)`, indices or names.
        column: which column of vector data to draw, by name or place; by default the first.
    """
    read = Data.read_one(model, data, lengths)
    shown = read.column(column)
    if path is None:
        best = model.viterbi(read.given, lengths, inputs=inputs, labels=labels)
        check_possible(best.log_prob)
        decoded = read.joined(best.states)
    else:
        runner.check_observations(model.emission, read.items)
        decoded = read.joined(paths.read(path, read.found, model.states))

    ax = style.axes(ax, style.WIDE)
    x, palette = read.lay_out(ax), style.colors(model.num_states)
    # A strip in full colour is clear of the data. Where states may be stacked, it needs more room.
    edges, ribbon = edges_around(x), 0.04 if len(x) <= 300 else 0.1
    Bands(edges, decoded, style.tint(ax, palette, 0.3), (0, 1 - ribbon)).add_to(ax)
    Bands(edges, decoded, palette, (1 - ribbon, 1)).add_to(ax)
    ax.set_ymargin(0.04 + 1.2 * ribbon)
    if shown.symbols and len(shown.symbols) <= style.MOST_NAMED:
        Dots(x, shown.values, color=style.ink(ax), linestyle="", markersize=3.5).add_to(ax)
        ax.set_ylim(-0.5, len(shown.symbols) / (1 - ribbon) - 0.5)
    else:
        Trace(x, shown.values, color=style.ink(ax), linewidth=1).add_to(ax)
    if shown.symbols:
        style.name_ticks(ax.yaxis, shown.symbols)
    if shown.name is not None:
        style.write(ax.yaxis.label, shown.name)
    style.state_legend(ax, model, np.bincount(decoded + 1, minlength=model.num_states + 1)[1:])
    return ax


def posteriors(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    labels: Any = None,
    filtered: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each state's probability at each step of one sequence, stacked with the first at the bottom.

    Args:
        filtered: whether to use only the data up to each step, rather than all of it.
    """
    read = Data.read_one(model, data, lengths)
    infer = model.forward if filtered else model.posterior
    result = infer(read.given, lengths, inputs=inputs, labels=labels)
    check_possible(result.log_likelihood)
    probs = read.joined(result.probs)

    ax = style.axes(ax, style.WIDE)
    edges = edges_around(read.lay_out(ax))
    Bands(edges, probs, style.colors(model.num_states)).add_to(ax, in_data=True)
    ax.set(ylim=(0, 1), ylabel="filtered probability" if filtered else "probability")
    style.state_legend(ax, model, probs.sum(0))
    return ax
