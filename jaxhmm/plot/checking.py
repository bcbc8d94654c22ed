"""How a fit went, and how well its model suits the data."""

from collections.abc import Hashable
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from jax import Array
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from jaxhmm.diagnostics.residuals import pseudo_residuals
from jaxhmm.fitting.result import Fit
from jaxhmm.model import HMM
from jaxhmm.plot import style
from jaxhmm.plot.distributions import bin_edges
from jaxhmm.plot.reading import Data
from jaxhmm.plot.thinning import Trace

Check = Literal["series", "histogram", "qq", "autocorrelation"]
CHECKS: tuple[Check, ...] = "series", "histogram", "qq", "autocorrelation"
NORMAL = NormalDist()
BOUND = NORMAL.inv_cdf(0.975)
TAIL = 250  # points at each end of a QQ plot that are all drawn; the rest lie close together


def history(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The objective at the start of a fit and after each step, with why it stopped."""
    if not isinstance(fit, Fit):
        raise TypeError(f"fit is of type {type(fit).__name__}, but must be what a fit returns.")
    ax, values = style.axes(ax, style.PLAIN), np.asarray(fit.history, float)
    steps = np.arange(len(values), dtype=float)
    line = Trace(steps, values, color=style.ink(ax), linewidth=1.5).add_to(ax)
    ax.plot(steps[-1:], values[-1:], "o", color=line.get_color(), markersize=5)
    ax.set(xlabel="step", ylabel="log-likelihood" + " + log prior" * (fit.setup.prior is not None))
    # A fit that began at its maximum moves by rounding alone, which must not fill the picture.
    least_span = max(0.1, 1e-5 * abs(fit.log_likelihood))
    ax.update_datalim([(0, values[-1] - least_span)])
    ax.autoscale_view()
    ax.ticklabel_format(axis="y", useOffset=False)
    style.whole_ticks(ax.xaxis)
    ax.set_title(f"{fit.stop}: {values[-1]:,.2f} at step {len(values) - 1}", fontsize="medium")
    return ax


def residuals(
    model: HMM,
    data: Any,
    lengths: Any = None,
    *,
    inputs: Any = None,
    kind: Literal["forecast", "ordinary"] = "forecast",
    key: Array | None = None,
    column: Hashable | None = None,
    check: Check | None = None,
    ax: Any = None,
) -> Any:
    """Checks that the `pseudo_residuals` are independent and standard normal.

    Args:
        kind, key: passed on to `pseudo_residuals`.
        column: which column of vector data to check, by name or place; by default the first.
        check: one of "series", "histogram", "qq" and "autocorrelation"; by default all four.
        ax: four axes; or one, which by default gets the QQ plot.

    Returns:
        The axes of one check, or an array of four.
    """
    if check not in (None, *CHECKS):
        raise ValueError(f"check is {check!r}, but must be one of {CHECKS}.")
    checks = (check or "qq",) if check or isinstance(ax, Axes) else CHECKS
    if ax is not None and np.size(ax) != len(checks):
        raise ValueError(f"ax holds {np.size(ax)} axes, but needs one for each of {checks}.")
    read = Data.read(model, data, lengths)
    shown = read.column(column)
    found = pseudo_residuals(model, read.given, lengths, inputs=inputs, kind=kind, key=key)
    values = read.joined(found).reshape(-1, len(read.names))[:, shown.place]
    if not np.isfinite(values).any():
        raise ValueError(
            "No step has a residual: the data is missing or impossible, or the column holds "
            "something without an order, such as symbols. Choose another with column=."
        )

    if ax is None and len(checks) > 1:
        ax = plt.subplots(2, 2, figsize=(9, 5.5), layout="constrained")[1]
    panels = [style.axes(x, style.PLAIN) for x in np.ravel(ax)]
    draw = {"series": _series, "histogram": _histogram, "qq": _qq, "autocorrelation": _correlations}
    for panel, own in zip(panels, checks, strict=True):
        draw[own](panel, values, read)
    if shown.name is not None:
        style.write(panels[0].set_title("", fontsize="medium"), shown.name)
    return panels[0] if len(checks) == 1 else np.reshape(np.array(panels), np.shape(ax))


def _guide(ax: Axes) -> dict[str, Any]:
    """The look of what a right model would give."""
    return {"color": style.ink(ax, 0.55), "linestyle": "--", "linewidth": 1}


def _series(ax: Axes, values: np.ndarray, read: Data) -> None:
    x, ends = read.lay_out(ax), read.lengths.cumsum()[:-1]
    x, values = np.insert(x, ends, np.nan), np.insert(values, ends, np.nan)
    Trace(x, values, color=style.ink(ax), linewidth=0.8).add_to(ax)
    for level in -BOUND, BOUND:
        ax.axhline(level, **_guide(ax))
    ax.set_ylabel("residual")


def _histogram(ax: Axes, values: np.ndarray, read: Data) -> None:
    values = values[np.isfinite(values)]
    heights, edges = np.histogram(values, bin_edges(values), density=True)
    ax.stairs(heights, edges, fill=True, color=style.ink(ax, 0.2))
    x = np.linspace(-4, 4, 161)
    ax.plot(x, list(map(NORMAL.pdf, x)), **_guide(ax))
    ax.set(xlabel="residual", ylabel="density")


def _qq(ax: Axes, values: np.ndarray, read: Data) -> None:
    values = np.sort(values[np.isfinite(values)])
    count = len(values)
    # Evenly spaced ranks would thin out towards the tails, just where the eye looks.
    lower = np.append(np.arange(TAIL), np.geomspace(TAIL, max(count / 2, TAIL), 2 * TAIL).round())
    lower = lower[lower < count].astype(int)
    ranks = np.union1d(lower, count - 1 - lower)
    normal = [NORMAL.inv_cdf((rank + 0.5) / count) for rank in ranks]
    ax.plot(normal, values[ranks], "o", color=style.ink(ax), markersize=3, markeredgewidth=0)
    ax.axline((0, 0), slope=1, **_guide(ax))
    ax.set(xlabel="normal quantile", ylabel="residual")


def _correlations(ax: Axes, values: np.ndarray, read: Data) -> None:
    seen, owners = np.isfinite(values), np.arange(len(read.lengths)).repeat(read.lengths)
    centred = np.where(seen, values - values[seen].mean(), 0)
    lags = np.arange(1, min(int(10 * np.log10(seen.sum())), 40, read.lengths.max() - 1) + 1)
    products, pairs = np.zeros((2, len(lags)))
    for i, lag in enumerate(lags):
        paired = seen[lag:] & seen[:-lag] & (owners[lag:] == owners[:-lag])
        products[i], pairs[i] = (centred[lag:] * paired) @ centred[:-lag], np.count_nonzero(paired)
    ax.bar(lags, products / (centred @ centred or np.nan), 0.5, color=style.ink(ax))
    for sign in -1, 1:  # a lag with fewer pairs has a smaller sum by chance, too
        ax.plot(lags, sign * BOUND * np.sqrt(pairs) / seen.sum(), **_guide(ax))
    ax.axhline(0, color=style.ink(ax), linewidth=0.8)
    ax.set(xlabel="lag", ylabel="autocorrelation")
    style.whole_ticks(ax.xaxis)
