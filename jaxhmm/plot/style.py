"""What all the pictures share: the states' colours, legends, and text that is shown as written."""

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import hsv_to_rgb, to_hex, to_rgb, to_rgba
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import Formatter, MaxNLocator

from jaxhmm.model import HMM, ready

WIDE, PLAIN = (9, 3), (6, 3.8)  # inches
MOST_NAMED = 30  # entries of a legend, or ticks of an axis

# No grey, which is the data's.
_FIRST = (
    "2b7bba f28e2b 2a9d78 c0392b 9467bd 8c564b ee8fc8 bcbd22 56cbe6 1b2f6e "
    "9be08a 8e2c6f ffd23f 0b5d3b c5b0e5 ff8a7a 6b6b12 e91e8c d9b38c 5b3df5"
)


def colors(count: int) -> np.ndarray:
    """`[count, 3]`. A state's colour depends on its number alone."""
    first = np.array([to_rgb(f"#{code}") for code in _FIRST.split()])
    # Irrational strides never come back to a colour, and keep neighbours far apart.
    spread = (np.arange(max(count - len(first), 0))[:, None] * [0.618034, 0.414214, 0.732051]) % 1
    later = hsv_to_rgb(([0.27, 0.4, 0.95] + spread * [1, 0.55, -0.5]) % 1)
    return np.concatenate([first, later])[:count]


def state_colors(model: HMM) -> dict[Hashable, str]:
    """The colour that each state has in every picture, by name."""
    return dict(zip(ready(model).states, map(to_hex, colors(model.num_states)), strict=True))


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax is of type {type(ax).__name__}, but must be one matplotlib Axes.")
    return ax


def tint(ax: Axes, color: Any, strength: float) -> np.ndarray:
    """Colours faded into the background. They are opaque, so overlaps make no new colour."""
    paper = np.ones(3)
    for *layer, alpha in map(to_rgba, [ax.figure.get_facecolor(), ax.get_facecolor()]):
        paper += alpha * (layer - paper)
    return (strength * np.asarray(color) + (1 - strength) * paper).clip(0, 1)


def ink(ax: Axes, strength: float = 0.85) -> tuple:
    """A grey that suits light and dark styles alike."""
    return tuple(tint(ax, to_rgb(mpl.rcParams["text.color"]), strength))


def write(text: Text, value: Any) -> None:
    """Show a user's value as it is written, not as mathematics or TeX."""
    text.set(text=str(value), usetex=False, parse_math="$" not in str(value))


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


class _Names(Formatter):
    """Names the whole numbers. Ticks come and go as the view moves, so these escape their text."""

    def __init__(self, names: Any) -> None:
        self.names = names

    def __call__(self, x: float, pos: int | None = None) -> str:
        name = str(self.names[round(x)]) if 0 <= round(x) < len(self.names) else ""
        return name.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else name


def _longest(names: Any) -> int:
    """In characters, judging by a few where there are many."""
    return max(len(str(names[i])) for i in range(len(names) - 1, -1, -1 - len(names) // 100))


def room_for(names: Any) -> float:
    """About how many inches the widest of these labels takes."""
    return min(0.075 * _longest(names), 8)


def name_some_ticks(axis: Axis, names: Any) -> None:
    """Label a few of the places 0, 1, ... with their names, afresh for each view."""
    count = max(min(8, 80 // (_longest(names) + 3)), 2)
    axis.set_major_locator(MaxNLocator(count, integer=True, min_n_ticks=1))
    axis.set_major_formatter(_Names(names))


def name_ticks(axis: Axis, names: Sequence[Any]) -> None:
    """Label each of the places 0, 1, ... with its name, if there is room."""
    if len(names) > MOST_NAMED:
        name_some_ticks(axis, names)
    else:
        axis.set_ticks(range(len(names)), list(map(str, names)), parse_math=False, usetex=False)
        if len(names) > MOST_NAMED / 2:
            axis.set_tick_params(labelsize="small")


def slant_if_crowded(ax: Axes) -> None:
    """Turn the labels of the x axis, where they would run into each other."""
    labels = ax.get_xticklabels()
    widest = max(label.get_window_extent().width for label in labels)
    # Turning would not make a single letter any narrower.
    if widest * len(labels) > 0.9 * ax.bbox.width and any(len(x.get_text()) > 2 for x in labels):
        angle = 45 if len(labels) <= MOST_NAMED / 2 else 90
        plt.setp(labels, rotation=angle, ha="right", va="center_baseline", rotation_mode="anchor")


def mark_states(axis: Axis, palette: np.ndarray) -> None:
    """Turn the ticks that `name_ticks` made into swatches."""
    axis.set_tick_params(length=6, direction="out")
    for tick, color in zip(axis.get_major_ticks(), palette, strict=False):
        tick.tick1line.set(markeredgecolor=color, markeredgewidth=7, visible=True)


def legend(ax: Axes, entries: Sequence[tuple[Artist, Any]], title: str | None = None) -> None:
    """Beside the axes if the figure will make room for it, and otherwise within them."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "borderpad": 0}
    place: Any = beside if ax.figure.figure.get_layout_engine() else {"loc": "best"}
    handles, names = zip(*entries, strict=True)
    # The names go in afterwards, since matplotlib may drop those that start with "_".
    box = ax.legend(
        handles,
        ["name"] * len(names),
        title=title,
        ncols=-(-len(names) // 11),
        fontsize="small",
        title_fontsize="small",
        alignment="left",
        handlelength=1.2,
        columnspacing=1,
        **place,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        write(text, name)


def state_legend(ax: Axes, model: HMM, usage: np.ndarray, *others: tuple[Artist, str]) -> None:
    """Name all the states or, of many, those with the most `usage`."""
    shown, palette = np.sort(np.argsort(-usage, kind="stable")[:MOST_NAMED]), colors(len(usage))
    title = "state" if model.states == tuple(range(len(usage))) else None
    if len(shown) < len(usage):
        shown = shown[usage[shown] > 0]
        title = f"{len(shown)} of {len(usage):,} states"
    swatches = [(Patch(facecolor=palette[k], linewidth=0), model.states[k]) for k in shown]
    legend(ax, [*swatches, *others], title)
