"""Artists that hold every step, but draw no more than the pixels can show.

They thin afresh whenever they are drawn, so zooming in brings the detail back.
"""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D
from matplotlib.path import Path

MARGIN = 4  # pixels out of view that are still drawn with care
LEAST_SHARE = 0.5  # of a pooled cell's height: what its states are sure to get between them
LEVELS = 256  # heights to round to, which bounds the work where there are thousands of states


class _Ruler:
    """Converts between x and pixels from the lower end of the view, on any scale."""

    def __init__(self, ax: Any) -> None:
        self.scale, self.width = ax.xaxis.get_transform(), max(ax.bbox.width, 1)
        self.low, high = self.scale.transform(np.array(ax.get_xbound()))
        self.pixel = (high - self.low) / self.width

    def pixels(self, x: np.ndarray) -> np.ndarray:
        return (self.scale.transform(x) - self.low) / self.pixel

    def x(self, pixels: np.ndarray) -> np.ndarray:
        return self.scale.inverted().transform(pixels * self.pixel + self.low)


def _starts(groups: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))


class Trace(Line2D):
    """A line, broken at NaN, through each pixel column's first, least, greatest and last points."""

    def __init__(self, x: np.ndarray, y: np.ndarray, **options: Any) -> None:
        super().__init__([], [], marker="o", markersize=2.5, markeredgewidth=0)
        self.set(**options)
        seen = np.isfinite(y)
        self.x, self.y, self.gaps_before = x[seen], y[seen], np.cumsum(~seen)[seen]

    def add_to(self, ax: Axes) -> "Trace":
        ax.add_line(self)
        if len(self.y):
            ax.update_datalim([(self.x[0], self.y.min()), (self.x[-1], self.y.max())])
            ax.autoscale_view()
            self._thin()
        return self

    def _thin(self) -> None:
        ruler = _Ruler(self.axes)
        # All that lies out of view falls into one more column on each side.
        self._keep(np.floor(ruler.pixels(self.x).clip(-MARGIN, ruler.width + MARGIN)).astype(int))

    def _keep(self, columns: np.ndarray) -> None:
        starts = _starts(columns)
        sizes = np.diff(starts, append=len(columns))
        ends = [starts, starts + sizes - 1]
        for extreme in np.minimum, np.maximum:
            found = np.flatnonzero(self.y == extreme.reduceat(self.y, starts).repeat(sizes))
            ends.append(found[found.searchsorted(starts)])
        kept = np.unique(ends)
        columns = columns[kept]
        breaks = np.flatnonzero(np.diff(self.gaps_before[kept]) * np.diff(columns)) + 1
        firsts, lasts = np.append(0, breaks), np.append(breaks, len(kept)) - 1
        self.set_data(*(np.insert(values[kept], breaks, np.nan) for values in (self.x, self.y)))
        # A piece within one column may have no length, so it gets a dot.
        self.set_markevery((firsts + np.arange(len(firsts)))[columns[firsts] == columns[lasts]])

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        if len(self.y):
            self._thin()
        super().draw(renderer)


class Dots(Trace):
    """Small whole numbers, as one dot for each that occurs in a cell."""

    def _keep(self, columns: np.ndarray) -> None:
        places = (columns - columns[0]) // 2 * int(self.y.max() + 1) + self.y.astype(int)
        steps = np.full(places.max() + 1, -1)
        steps[places] = np.arange(len(places))
        kept = np.sort(steps[steps >= 0])
        self.set_data(self.x[kept], self.y[kept])


class _Pooled(NamedTuple):
    """The states that occur in each cell, in order of cell and then state."""

    cells: np.ndarray
    states: np.ndarray
    totals: np.ndarray  # the state's probability, times width, summed over the cell
    peaks: np.ndarray  # its greatest probability there


class Bands(PathCollection):
    """Stacks the states over each stretch of x, within `span` of the axes' height.

    `values` has a state for each stretch, or -1 for none; or else a row of probabilities.
    """

    def __init__(
        self, edges: np.ndarray, values: np.ndarray, palette: np.ndarray, span: tuple = (0, 1)
    ) -> None:
        super().__init__([], linewidths=0, antialiaseds=False, snap=True, zorder=0.2)
        # In pixels: narrower stretches are pooled, and nothing is drawn under half as wide.
        self.cell = 3 if values.ndim == 1 else 2
        if values.ndim == 1:
            runs = _starts(values)
            edges, values = np.append(edges[runs], edges[-1]), values[runs]
            # The rarest state is stacked lowest, where neither the data nor the frame covers it.
            order = np.bincount(values + 1, np.diff(edges), len(palette) + 1)[1:].argsort()
            values, palette = np.append(order.argsort(), -1)[values], palette[order]
        self.edges, self.values, self.palette, self.span = edges, values, palette, span

    def add_to(self, ax: Axes, *, in_data: bool = False) -> None:
        self.set_transform(ax.transData if in_data else ax.get_xaxis_transform())
        ax.add_collection(self, autolim=False)
        ax.update_datalim([(self.edges[0], 0), (self.edges[-1], 0)], updatey=False)
        self.sticky_edges.x[:] = self.edges[[0, -1]]
        ax.autoscale_view(scaley=False)

    def _pooled(self, values: np.ndarray, widths: np.ndarray, starts: np.ndarray) -> _Pooled:
        if values.ndim == 2:
            peaks = np.maximum.reduceat(values, starts)
            totals = np.add.reduceat(values * widths[:, None].astype(values.dtype), starts)
            cells, states = np.nonzero(peaks)
            return _Pooled(cells, states, totals[cells, states], peaks[cells, states])
        cells = np.arange(len(starts)).repeat(np.diff(starts, append=len(values)))
        count = len(self.palette) + 1
        pairs, which = np.unique(cells * count + values + 1, return_inverse=True)
        totals = np.bincount(which, widths)
        return _Pooled(pairs // count, pairs % count - 1, totals, np.ones(len(pairs)))

    def _thin(self) -> None:
        ruler = _Ruler(self.axes)
        edges = ruler.pixels(self.edges).clip(-MARGIN, ruler.width + MARGIN)
        first = max(int(edges.searchsorted(0)) - 1, 0)
        last = min(int(edges.searchsorted(ruler.width, "right")), len(self.values))
        if first >= last:
            self.set_paths([])
            return
        edges = edges[first : last + 1]
        widths = np.maximum(np.diff(edges), 1e-20)
        starts = _cells(edges, self.cell)
        pooled = self._pooled(self.values[first:last], widths, starts)
        bottoms, tops = np.interp(_stacked(pooled), (0, 1), self.span)
        bounds = edges[np.append(starts, len(widths))]
        growth = np.maximum(self.cell / 2 - np.diff(bounds), 0) / 2
        left, right = ruler.x(bounds[:-1] - growth), ruler.x(bounds[1:] + growth)
        left, right = left[pooled.cells], right[pooled.cells]
        corners = np.array([[left, left, right, right], [bottoms, tops, tops, bottoms]]).T

        # One path for each colour leaves no seams. Cells that had to grow go on top.
        layers = pooled.states + len(self.palette) * (growth > 0)[pooled.cells]
        order = np.flatnonzero((tops > bottoms) & (pooled.states >= 0))
        order = order[layers[order].argsort()]
        groups = np.split(order, _starts(layers[order])[1:]) if len(order) else []
        self.set_paths([Path.make_compound_path_from_polys(corners[own]) for own in groups])
        self.set_facecolor(self.palette[[pooled.states[own[0]] for own in groups]])  # type: ignore[arg-type]

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        self._thin()
        super().draw(renderer)


def _cells(edges: np.ndarray, size: float) -> np.ndarray:
    """Each cell's first stretch. A wide one is alone; the others go by where their middles lie."""
    wide = np.diff(edges) >= size
    starts = _starts(np.floor((edges[:-1] + edges[1:]) / (2 * size)) + 0.5 * wide)
    # A sliver would grow over a narrow neighbour, so it joins one: the last, or else the next.
    sliver, wide = np.diff(edges[np.append(starts, len(wide))]) < size / 2, wide[starts]
    after_wide = np.append(True, wide[:-1])
    joins = sliver & ~after_wide | np.append(False, (sliver & after_wide)[:-1]) & ~wide
    return starts[~joins]


def _stacked(pooled: _Pooled) -> np.ndarray:
    """Each entry's bottom and top. Its height is its share of the cell, unless that is tiny."""

    def shares(values: np.ndarray) -> np.ndarray:
        return values / np.bincount(pooled.cells, values)[pooled.cells]

    heights = shares(np.maximum(shares(pooled.totals), LEAST_SHARE * shares(pooled.peaks)))
    tops = heights.cumsum() - pooled.cells
    return np.round(np.array([tops - heights, tops]) * LEVELS) / LEVELS


def edges_around(x: np.ndarray) -> np.ndarray:
    """Each step reaches halfway to its neighbours."""
    halves = np.diff(x) / 2 if len(x) > 1 else np.array([0.5])
    return np.concatenate([x[:1] - halves[0], x[:-1] + halves, x[-1:] + halves[-1]])
