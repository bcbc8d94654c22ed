"""The probabilities of the moves, as a table."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from jaxhmm.data import sequences
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.model import HMM, ready
from jaxhmm.plot import style
from jaxhmm.transitions.dynamics import Driven, Dwelling

MOST_CELLS = 200  # along a side: each then has a pixel or more
MOST_WRITTEN = 16, 10  # rows and columns that still have room for numbers


@dataclass(frozen=True)
class _Contexts:
    """The name of each row: the last `order` states, oldest first."""

    names: tuple
    order: int

    def __len__(self) -> int:
        return len(self.names) ** self.order

    def __getitem__(self, row: int) -> str:
        digits = np.unravel_index(range(len(self))[row], (len(self.names),) * self.order)
        return " → ".join(str(self.names[digit]) for digit in digits)


def transitions(model: HMM | MarkovChain, *, inputs: Any = None, ax: Axes | None = None) -> Axes:
    """The probability of moving from each row to each column. Impossible moves are blank.

    Args:
        inputs: for driven moves, the P numbers that drive them at one step; by default zeros.
    """
    model = model if isinstance(model, MarkovChain) else ready(model)
    names = model.states if isinstance(model, HMM) else model.symbols
    dynamics: Any = getattr(model, "dynamics", None)
    table, title = _at_inputs(np.asarray(model.transition), dynamics, inputs)
    if isinstance(dynamics, Dwelling):
        title = "at the end of a visit"
    if isinstance(model, HMM) and table.ndim == 1:
        order, rows, columns, probs = 1, dynamics.graph.sources, dynamics.graph.targets, table
    else:
        order, table = table.ndim - 1, table.reshape(-1, len(names))
        rows, columns = np.nonzero(table)
        probs = table[rows, columns]
    final = getattr(model, "final", None)
    sources, targets = _Contexts(names, order), names + ("(end)",) * (final is not None)

    # Where cells must be pooled, the likeliest move stands for them, so that none is lost.
    shape = np.array([len(sources), len(targets)])
    pooled = -(-shape // MOST_CELLS)
    cells = np.zeros(-(-shape // pooled), probs.dtype)
    np.maximum.at(cells, (rows // pooled[0], columns // pooled[1]), probs)
    if final is not None:
        np.maximum.at(cells[:, -1], np.arange(shape[0]) // pooled[0], np.ravel(final))

    has_numbers = (shape <= MOST_WRITTEN).all()
    width, height = np.maximum(shape[::-1] * [0.6, 0.4], [3, 2.2]) if has_numbers else (5.5, 4.6)
    width, height = width + style.room_for(sources), height + 0.7 * style.room_for(targets)
    ax = style.axes(ax, (width + 0.7, height + 0.7))
    shades = LinearSegmentedColormap.from_list("ink", [style.ink(ax, 0.1), style.ink(ax)])
    bottom, right = cells.shape * pooled - 0.5
    image = ax.imshow(
        np.ma.masked_equal(cells, 0),
        shades,
        vmin=0,
        vmax=1 if has_numbers else None,
        extent=(-0.5, right, bottom, -0.5),
        origin="upper",
        aspect="auto",
        interpolation="nearest",
    )
    ax.set(xlabel="to", ylabel="from", xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
    ax.grid(False)
    if title:
        ax.set_title(title, fontsize="medium")
    if has_numbers:
        for (row, column), p in np.ndenumerate(cells):
            color = style.ink(ax, 0 if p > 0.55 else 1 if p else 0.45)
            ax.text(column, row, _written(p), color=color, ha="center", va="center", size="small")
    else:
        label = "probability" if (pooled == 1).all() else "greatest probability in a cell"
        ax.figure.colorbar(image, ax=ax, label=label)
    style.name_ticks(ax.xaxis, targets)
    style.name_ticks(ax.yaxis, sources)  # type: ignore[arg-type]
    style.slant_if_crowded(ax)
    if isinstance(model, HMM) and len(targets) <= style.MOST_NAMED:
        palette = style.colors(len(names))
        style.mark_states(ax.xaxis, palette)
        if len(sources) <= style.MOST_NAMED:
            style.mark_states(ax.yaxis, np.resize(palette, (len(sources), 3)))
    return ax


def _at_inputs(table: np.ndarray, dynamics: Any, inputs: Any) -> tuple[np.ndarray, str]:
    if not isinstance(dynamics, Driven):
        if inputs is not None:
            raise ValueError("inputs is given, but no inputs drive this model's moves.")
        return table, ""
    coefficients = np.asarray(dynamics.coefficients, float)
    width = coefficients.shape[-1]
    inputs = np.zeros(width) if inputs is None else np.ravel(inputs)
    if len(inputs) != width:
        raise ValueError(f"inputs has {len(inputs)} numbers, but {width} drive one step's move.")
    (inputs,) = sequences.read_inputs("inputs", inputs[None], np.array(1), 1, width)
    with np.errstate(divide="ignore"):
        logits = np.log(table) + coefficients @ inputs
    table = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    return table, "at inputs " + ", ".join(f"{x:.3g}" for x in inputs)


def _written(p: float) -> str:
    """With enough digits that only certainty reads as 1, and only impossibility as 0."""
    if 0.01 <= p < 1:
        return f"{p:.{max(2, math.ceil(-math.log10(1 - p) - 0.05))}f}"
    return f"{p:.1g}"
