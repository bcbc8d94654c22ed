"""The Viterbi algorithm's table, with its back-pointers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxhmm.data.values import as_array
from jaxhmm.model import HMM
from jaxhmm.plot import style
from jaxhmm.plot.reading import Data, check_possible

MOST_STEPS, MOST_STATES = 30, 12


def trellis(
    model: HMM, data: Any, lengths: Any = None, *, inputs: Any = None, ax: Axes | None = None
) -> Axes:
    """The log-probability of the best path to each step and state, for a small example.

    A thin line leads back to the state before on that path. The Viterbi path is in bold.
    """
    read = Data.read_one(model, data, lengths)
    steps, size = int(read.lengths[0]), model.num_states
    if steps > MOST_STEPS or size > MOST_STATES:
        raise ValueError(
            f"A trellis has room for {MOST_STEPS} steps and {MOST_STATES} states, but this has "
            f"{steps} and {size}. Pass a slice of the data, or use plot.states."
        )
    best = model.viterbi(read.given, lengths, inputs=inputs)
    check_possible(best.log_prob)
    path, (table, before) = read.joined(best.states), _tables(model, read, inputs)

    ax = style.axes(
        ax, (0.75 * max(steps, 3) + style.room_for(model.states) + 0.5, 0.6 * size + 1.2)
    )
    reached = np.argwhere(table[1:] > -np.inf)
    links = [[(t, before[t, k]), (t + 1, k)] for t, k in reached]
    ax.add_collection(LineCollection(links, colors=[style.ink(ax, 0.4)], linewidths=1, zorder=1))
    ax.plot(path, color=style.ink(ax), linewidth=2.5)
    palette = style.colors(size)
    for (t, k), score in np.ndenumerate(table):
        possible, chosen = score > -np.inf, path[t] == k
        box = {
            "boxstyle": "round,pad=0.35",
            "facecolor": style.tint(ax, palette[k], 0.45 if chosen else 0.12 * possible),
            "edgecolor": style.ink(ax)
            if chosen
            else style.tint(ax, palette[k], 0.3 + possible / 2),
            "linewidth": 1.8 if chosen else 1,
        }
        text = f"{score:.{2 if abs(score) < 100 else 0}f}" if abs(score) < 1e5 else f"{score:.0e}"
        text = text.replace("inf", "∞").replace("-", "\N{MINUS SIGN}")
        color = style.ink(ax, 1 if possible else 0.45)
        ax.text(t, k, text, color=color, ha="center", va="center", size="small", bbox=box)

    ax.set(xlim=(-0.5, steps - 0.5), ylim=(size - 0.5, -0.5))
    ax.spines[:].set_visible(False)
    ax.grid(False)
    ax.tick_params("x", length=0)
    style.name_ticks(ax.yaxis, model.states)
    style.mark_states(ax.yaxis, palette)
    style.name_ticks(ax.xaxis, _captions(read))
    style.slant_if_crowded(ax)
    if len(read.names) == 1 and read.names[0] is not None:
        style.write(ax.xaxis.label, read.names[0])
    return ax


def _tables(model: HMM, read: Data, inputs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's table `[T, K]`, and the state before each entry past the first, `[T-1, K]`.

    Pinning each step to each state in turn asks nothing of the kind of moves that the model has.
    """
    steps, size, (item,) = int(read.lengths[0]), model.num_states, read.items
    given = as_array(list(item.given)) if isinstance(item.given, str) else item.given
    pinned = np.where(np.eye(steps, dtype=bool)[:, None], np.arange(size)[:, None], -1)
    allowed = (pinned[..., None] == -1) | (pinned[..., None] == np.arange(size))

    def repeated(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values[:steps], (steps * size, steps, *values.shape[1:]))

    tables = model.viterbi_table(
        repeated(given.reshape(item.steps, *model.emission.event_shape)),
        np.full(steps * size, steps),
        inputs=None if inputs is None else repeated(as_array(inputs).reshape(item.steps, -1)),
        labels=allowed.reshape(-1, steps, size),
    )
    by_pin, t = np.asarray(tables).reshape(steps, size, steps, size), np.arange(steps - 1)
    return by_pin[0].max(0), by_pin[t, :, t + 1].argmax(1)


def _captions(read: Data) -> list[str]:
    """Each step's observation, if it is a single value, above its entry in any index."""
    rows = []
    if len(read.names) == 1:
        _, _, values, symbols, _ = read.column(None)
        written = (lambda x: str(symbols[int(x)])) if symbols else "{:.4g}".format
        rows.append(["" if np.isnan(x) else written(x) for x in values])
    if read.index is not None:
        rows.append(list(read.index.to_flat_index().astype(str).fillna("")))
    rows = rows or [list(map(str, range(read.lengths[0])))]
    return ["\n".join(lines) for lines in zip(*rows, strict=True)]
