"""The pictures: what they hold against references, and what reaches the pixels."""

import datetime
import io
import itertools
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from families import CASES, FULL, MEANS
from matplotlib import dates
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxhmm
from jaxhmm import HMM, plot, transitions
from jaxhmm import emissions as e

mpl.use("agg")
slow = pytest.mark.slow

CHAIN = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]]
NAMES = ["$5 to $10", "_a_b^"]
MODEL = HMM(*CHAIN, e.Gaussian([0, 5], [1, 4]), states=NAMES)
X = np.array([0.1, -0.4, 0.3, 6, np.nan, 5, np.nan, 4.5, 7, 0.2, -1, 0.5])
PATH = [0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0]
STEPS = np.arange(len(X))
DNA = HMM(*CHAIN, e.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], symbols="ACG", missing="N"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return plt.subplots(figsize=(6, 2))[1]


def pixels(ax):
    """The picture, with its rows from the bottom as display coordinates have them."""
    if ax.get_legend():
        ax.get_legend().set_visible(False)
    ax.figure.canvas.draw()
    return np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255


def has_state(picture, model, state):
    return abs(picture - to_rgb(plot.state_colors(model)[model.states[state]])).max(-1) < 0.01


def ribbon(ax, model, x):
    """The state whose colour is at the top of the axes, at each x."""
    row = pixels(ax)[int(ax.bbox.y1) - 3]
    row = row[ax.get_xaxis_transform().transform(np.c_[x, 0 * x])[:, 0].astype(int)]
    found = np.array([has_state(row, model, k) for k in range(model.num_states)])
    return np.where(found.any(0), found.argmax(0), -1).tolist()


def near(ax, x):
    """The pixels within the axes that are close to x."""
    column = int(ax.transData.transform((x, 0))[0])
    return pixels(ax)[int(ax.bbox.y0) + 2 : int(ax.bbox.y1) - 2, column - 3 : column + 4]


def svg(ax):
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    return file.getvalue()


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_states(ax):
    before = dict(mpl.rcParams)
    assert plot.states(MODEL, pd.Series(X, name="$x$"), ax=ax) is ax
    for text in *NAMES, "$x$":
        assert f">{text}</text>" in svg(ax)
    assert ribbon(ax, MODEL, STEPS) == PATH
    (line,) = ax.lines
    assert_allclose(line.get_ydata(), X, rtol=1e-6)
    assert list(line.get_markevery()) == [5]  # it has no neighbour to be joined to
    assert dict(mpl.rcParams) == before
    assert ribbon(pickle.loads(pickle.dumps(ax.figure)).axes[0], MODEL, STEPS) == PATH


DAYS = pd.date_range("2021-03-22", periods=len(X))
UNEVEN = np.cumsum(1 + STEPS % 3)
INDEXES = {
    "dates": (DAYS, dates.date2num(DAYS)),
    "zoned": (DAYS.tz_localize("Asia/Tokyo"), dates.date2num(DAYS) - 9 / 24),
    "date objects": (DAYS.date, dates.date2num(DAYS)),
    "periods": (DAYS.to_period(), dates.date2num(DAYS)),
    "durations": (pd.to_timedelta(UNEVEN, "min"), 60 * UNEVEN),
    "irregular": (UNEVEN, UNEVEN),
    "unsorted": (DAYS[::-1], STEPS),
    "repeated": (STEPS // 2, STEPS),
    "with NaT": (DAYS.insert(3, pd.NaT)[:-1], STEPS),
    "strings": ([f"${i}^$" for i in STEPS], STEPS),
    "levels": (pd.MultiIndex.from_arrays([STEPS // 4, STEPS % 4]), STEPS),
}


@pytest.mark.parametrize("name", INDEXES)
def test_index(ax, name):
    index, places = INDEXES[name]
    series = pd.Series(X, index)
    plot.states(MODEL, series, ax=ax)
    assert ribbon(ax, MODEL, places) == PATH
    assert_allclose(ax.lines[0].get_xdata()[:4], places[:4], rtol=0, atol=1e-6)
    if places is STEPS:
        assert f">{series.index[0]}</text>" in svg(ax)


def test_dates_read_in_their_own_zone(ax):
    hours = pd.date_range("2021-03-22 05:00", periods=len(X), freq="h", tz="Asia/Tokyo")
    plot.posteriors(MODEL, pd.Series(X, hours), ax=ax)
    moment = dates.num2date(ax.get_xticks()[1], datetime.timezone(datetime.timedelta(hours=9)))
    assert ticks(ax.xaxis)[1] == f"{moment:%H:%M}"


@pytest.mark.parametrize("filtered", [False, True])
def test_posteriors(ax, filtered):
    plot.posteriors(MODEL, X, filtered=filtered, ax=ax)
    heights = [has_state(near(ax, t), MODEL, 0).mean() for t in STEPS]
    expected = (MODEL.forward if filtered else MODEL.posterior)(X).probs
    assert_allclose(heights, np.asarray(expected)[:, 0], atol=0.02)


@pytest.mark.parametrize("listed", [False, True])
def test_a_path_of_names_on_transparent_axes(ax, listed):
    names = [NAMES[1 - k] for k in PATH]
    ax.set_facecolor("none")
    plot.states(MODEL, [X] if listed else X, path=[names] if listed else names, ax=ax)
    assert ribbon(ax, MODEL, STEPS) == [1 - k for k in PATH]
    assert np.median(near(ax, 6)) > 0.7  # the shading is pale


def test_symbols(ax):
    plot.states(DNA, "aNGC", path=[0, -1, 1, 1], ax=ax)
    assert ribbon(ax, DNA, np.arange(4)) == [0, -1, 1, 1]
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [2, 2], [3, 1]]
    assert ticks(ax.yaxis) == list("ACG")


def test_colours_are_distinct_and_do_not_depend_on_the_model():
    many = HMM(np.ones(30) / 30, np.ones((30, 30)) / 30, e.Poisson(np.ones(30)))
    colours = list(plot.state_colors(many).values())
    assert len(set(colours)) == 30
    assert colours[:2] == list(plot.state_colors(MODEL).values())
    ax = plot.states(many, np.ones(30), path=np.arange(30))
    assert [to_hex(x.get_facecolor()) for x in ax.get_legend().legend_handles] == colours
    assert ribbon(ax, many, np.arange(30)) == list(range(30))


THREE = HMM(np.ones(3) / 3, np.ones((3, 3)) / 3, e.Gaussian([0, 10, 20], [1, 1, 1]))


@pytest.mark.parametrize("busy", [False, True])
def test_thinning_hides_nothing(ax, busy):
    x = np.random.default_rng(0).normal(size=1_000_000)
    path = np.arange(len(x)) % 2 * busy
    path[314_159], x[271_828], x[500_000:510_000] = 2, -50, np.nan
    plot.states(THREE, x, path=path, ax=ax)
    assert has_state(near(ax, 314_159), THREE, 2).any()
    assert not has_state(near(ax, 400_000), THREE, 2).any()
    assert has_state(near(ax, 400_000), THREE, 1).any() == busy
    assert near(ax, 505_000)[:, 3].max(-1).min() > 0.5  # no ink in the gap
    assert [271_828, -50] in ax.lines[0].get_xydata().tolist()
    assert len(svg(ax)) < 500_000

    ax.set_xlim(314_150.5, 314_169.5)
    assert ribbon(ax, THREE, np.arange(314_151, 314_170)) == list(path[314_151:314_170])
    assert set(range(314_150, 314_171)) <= set(ax.lines[0].get_xdata())
    ax.set_xlim(-20, -10)
    assert ribbon(ax, THREE, np.array([-15])) == [-1]


def test_neighbouring_short_segments_both_show(ax):
    path = np.zeros(100_000, int)
    plot.states(THREE, path, path=path, ax=ax)
    edge = int(np.ceil(ax.transData.inverted().transform((ax.bbox.x0 + 150, 0))[0]))
    path[edge - 1 : edge + 1] = 1, 2  # on the two sides of a cell's edge
    ax.clear()
    plot.states(THREE, path, path=path, ax=ax)
    assert has_state(near(ax, edge), THREE, 1).any()
    assert has_state(near(ax, edge), THREE, 2).any()


@slow
def test_thinned_posteriors_keep_a_spike(ax):
    x = np.zeros(1_000_000)
    x[314_159] = 20
    plot.posteriors(THREE, x, ax=ax)
    assert has_state(near(ax, 314_159), THREE, 2).mean(0).max() > 0.15
    assert has_state(near(ax, 400_000), THREE, 0).all()


def test_densities(ax):
    plot.densities(MODEL, X, ax=ax)
    shares = np.asarray(MODEL.posterior(X).probs)[~np.isnan(X)].mean(0)
    x, curves = ax.lines[0].get_xdata(), np.array([line.get_ydata() for line in ax.lines]).T
    assert_allclose(curves[:, :2], shares * stats.norm([0, 5], [1, 2]).pdf(x[:, None]), rtol=1e-4)
    assert_allclose(curves[:, 2], curves[:, :2].sum(1))
    assert [line.get_color().tolist() for line in ax.lines[:2]] == [
        list(to_rgb(colour)) for colour in plot.state_colors(MODEL).values()
    ]
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights @ np.diff(edges), 1)


def test_bars_pool_sequences(ax):
    data = ["AANG", "GC"]
    plot.densities(DNA, data, ax=ax)
    shares = np.delete(np.concatenate(DNA.posterior(data).probs), 2, 0).mean(0)
    expected = [0.4, 0.2, 0.4, *(shares * np.asarray(DNA.emission.probs).T).ravel()]
    assert_allclose([bar.get_height() for bar in ax.patches], expected, rtol=1e-5)


@slow
def test_a_column_has_its_marginal_density(ax):
    model = HMM(*CHAIN, e.Gaussian(MEANS, FULL))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=[2, "b", 0])
    plot.densities(model, table, column=0, ax=ax)  # a name comes before a place
    x, y = ax.lines[1].get_data()
    share = np.mean(model.posterior(table).probs[:, 1])
    assert_allclose(y, share * stats.norm(MEANS[1, 2], FULL[1, 2, 2] ** 0.5).pdf(x), rtol=1e-4)
    assert plot.states(model, table, column=1).get_ylabel() == "b"


@slow
@pytest.mark.parametrize("name", CASES)
def test_every_emission(name):
    emission = CASES[name].build()
    model, width = HMM(*CHAIN, emission), emission.num_inputs
    inputs = np.random.default_rng(0).normal(size=(12, width)) if width else None
    data = model.sample(jax.random.key(0), 12, inputs=inputs).observations
    decoded = model.viterbi(data, inputs=inputs).states.tolist()
    assert ribbon(plot.states(model, data, inputs=inputs, column=-1), model, STEPS) == decoded
    assert plot.trellis(model, data, inputs=inputs).lines[0].get_ydata().tolist() == decoded
    if width or emission.num_lags:
        with pytest.raises(ValueError, match="no one density"):
            plot.densities(model, data, inputs=inputs)
        return
    ax = plot.densities(model, data)
    if not ax.lines:  # the data's bars, and the states', each come to 1
        assert_allclose(sum(bar.get_height() for bar in ax.patches), 2, atol=1e-3)
    elif not emission.event_shape:
        x, y = ax.lines[1].get_xydata()[1::20].T
        share = np.mean(model.posterior(data).probs[:, 1])
        expected = share * np.exp([CASES[name].oracle(1, value, None) for value in x])
        assert_allclose(y, expected, rtol=1e-3, atol=1e-20)


def table_of(ax):
    return ax.images[0].get_array().filled(0)


def test_transitions(ax):
    moves, ends = [[0.9996, 0], [0.2, 0.7]], [0.0004, 0.1]
    plot.transitions(HMM([1, 0], moves, MODEL.emission, states=NAMES, final=ends), ax=ax)
    assert " ".join(text.get_text() for text in ax.texts) == "0.9996 0 0.0004 0.20 0.70 0.10"
    assert ticks(ax.xaxis) == [*NAMES, "(end)"]
    assert svg(ax).count(f">{NAMES[0]}</text>") == 2


PROBS = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.2, 0.8]]])
SLOPES = np.array([[[0], [2]], [[-1], [0]]])
STRUCTURES = {
    "edges": (transitions.left_to_right(2, 0.7), [[0.7, 0.3], [0, 1]]),
    "order": (transitions.HigherOrder(PROBS), PROBS.reshape(4, 2)),
    "driven": (transitions.Logit(PROBS[0], SLOPES), PROBS[0]),
    "durations": (transitions.Durations([[0, 1], [1, 0]], PROBS[0]), [[0, 1], [1, 0]]),
}


@slow
@pytest.mark.parametrize("name", STRUCTURES)
def test_every_structure(name):
    given, table = STRUCTURES[name]
    model = HMM(CHAIN[0], given, MODEL.emission)
    assert_allclose(table_of(plot.transitions(model)), table, atol=1e-6)
    inputs = np.linspace(-1, 1, len(X)) if name == "driven" else None
    decoded = model.viterbi(X, inputs=inputs).states.tolist()
    assert ribbon(plot.states(model, X, inputs=inputs), model, STEPS) == decoded
    scores = [
        float(x.get_text().replace("\N{MINUS SIGN}", "-").replace("∞", "inf"))
        for x in plot.trellis(model, X, inputs=inputs).texts
    ]
    assert_allclose(scores, np.ravel(model.viterbi_table(X, inputs=inputs)), atol=0.006)
    if name == "driven":
        tilted = PROBS[0] * np.exp(0.5 * SLOPES[..., 0])
        found = table_of(plot.transitions(model, inputs=0.5))
        assert_allclose(found, tilted / tilted.sum(1, keepdims=True), rtol=1e-5)


@slow
def test_a_large_matrix_keeps_every_move():
    size = 100_000
    targets = np.where(np.arange(size) == 70_000, 3, np.arange(size))
    moves = transitions.edges(np.arange(size), targets, np.ones(size))
    table = table_of(plot.transitions(HMM(np.ones(size) / size, moves, e.Poisson(np.ones(size)))))
    assert np.argwhere(table - np.eye(len(table))).tolist() == [[0.7 * len(table), 0]]


@slow
def test_a_markov_chain():
    ax = plot.transitions(jaxhmm.MarkovChain([0.5, 0.5], PROBS[0], symbols="HT"))
    assert_allclose(table_of(ax), PROBS[0], rtol=1e-6)
    assert ticks(ax.yaxis) == ["H", "T"]


def test_trellis_against_enumeration(ax):
    text, emits = "AGNGA", np.array([[0.7, 0.1, 1], [0.1, 0.6, 1]])[:, [0, 1, 2, 1, 0]]

    def score(path):
        moves = np.array(CHAIN[1])[path[:-1], path[1:]]
        return np.log(CHAIN[0][path[0]] * moves.prod() * emits[path, range(len(path))].prod())

    best = [
        max(([*earlier, k] for earlier in itertools.product((0, 1), repeat=t)), key=score)
        for t, k in np.ndindex(5, 2)
    ]
    plot.trellis(DNA, text, ax=ax)
    assert [x.get_text()[1:] for x in ax.texts] == [f"{-score(path):.2f}" for path in best]
    assert [link[:, 1].tolist() for link in ax.collections[0].get_segments()] == [
        path[-2:] for path in best[2:]
    ]
    assert ax.lines[0].get_ydata().tolist() == max(best[-2:], key=score)
    assert ticks(ax.xaxis) == ["A", "G", "", "G", "A"]


def fit_with(history, prior=None):
    setup = SimpleNamespace(prior=prior)
    return jaxhmm.Fit(MODEL, history[-1], np.array(history), "converged", 7, 12, (), setup)


@pytest.mark.parametrize(
    ("prior", "label"), [(None, "log-likelihood"), (jaxhmm.Prior(), "log-likelihood + log prior")]
)
def test_history(ax, prior, label):
    plot.history(fit_with([-9, -4, -3], prior), ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, -9], [1, -4], [2, -3]]
    assert ax.get_ylabel() == label


def test_history_does_not_magnify_rounding(ax):
    plot.history(fit_with([-237.86357, -237.86358, -237.86357]), ax=ax)
    assert np.ptp(ax.get_ylim()) > 0.1


def test_residuals():
    from statsmodels.tsa.stattools import acf

    model = HMM([1], [[1]], e.Gaussian([10], [4]))
    z = np.random.default_rng(0).normal(size=60)
    z[7] = np.nan
    series, histogram, qq, correlations = plot.residuals(model, 10 + 2 * z).flat
    assert_allclose(series.lines[0].get_ydata(), z, atol=1e-5)
    assert_allclose(histogram.lines[0].get_ydata(), stats.norm.pdf(histogram.lines[0].get_xdata()))
    expected = np.c_[stats.norm.ppf((np.arange(59) + 0.5) / 59), np.sort(z)[:-1]]
    assert_allclose(qq.lines[0].get_xydata(), expected, atol=1e-5)
    heights = [bar.get_height() for bar in correlations.patches]
    assert_allclose(heights, acf(z, nlags=len(heights), missing="conservative")[1:], atol=1e-5)


@slow
def test_residuals_beside_a_column_of_symbols(ax):
    parts = {"base": DNA.emission, "level": e.Gaussian([1, 1], [4, 4])}
    model, table = HMM(*CHAIN, e.Independent(parts)), pd.DataFrame({"base": "A", "level": X})
    plot.residuals(model, table, column="level", check="series", ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), (X - 1) / 2, atol=1e-6)
    with pytest.raises(ValueError, match="such as symbols"):
        plot.residuals(model, table, column="base")


@slow
def test_residuals_pair_steps_within_a_sequence_only(ax):
    model = HMM([1], [[1]], e.Gaussian([0], [1]))
    padded = np.array([[1, 1, 9], [-1, -1, 9]])
    assert plot.residuals(model, padded, [2, 2], check="autocorrelation", ax=ax) is ax
    assert_allclose([bar.get_height() for bar in ax.patches], [0.5])


@slow
def test_a_long_qq_plot_keeps_its_tails(ax):
    z = np.random.default_rng(0).normal(size=100_000)
    plot.residuals(HMM([1], [[1]], e.Gaussian([0], [1])), z, ax=ax)
    drawn = ax.lines[0].get_ydata()
    assert len(drawn) < 2000
    assert_allclose(np.r_[drawn[:100], drawn[-100:]], np.sort(z)[np.r_[:100, -100:0]], atol=1e-5)


@slow
@pytest.mark.parametrize("draw", [plot.states, plot.posteriors, plot.densities, plot.trellis])
def test_forms_of_data_give_one_picture(draw):
    listed = [None if np.isnan(x) else x for x in X]
    forms = [(listed,), (iter(listed),), ([X],), (jnp.asarray(X),), (np.append(X, 9), len(X))]
    expected = pixels(draw(MODEL, X))
    for form in *forms, (pd.Series([X]),):
        assert_array_equal(pixels(draw(MODEL, *form)), expected)
    assert pixels(draw(MODEL, [1.0])).min() < 0.5


IMPOSSIBLE = HMM(*CHAIN, e.Categorical([[1, 0, 0], [1, 0, 0]], symbols="ACG", missing="N"))
REFUSALS = {
    "2 sequences": lambda: plot.states(MODEL, [X, X]),
    "no steps": lambda: plot.posteriors(MODEL, []),
    "no column 'b'": lambda: plot.states(MODEL, X, column="b"),
    "impossible": lambda: plot.states(IMPOSSIBLE, "AC"),
    "none of the symbols": lambda: plot.states(DNA, "AX", path=[0, 0]),
    "missing": lambda: plot.densities(MODEL, [None, None]),
    "room for 30 steps": lambda: plot.trellis(MODEL, np.zeros(1_000_000)),
    "no inputs drive": lambda: plot.transitions(MODEL, inputs=[1]),
    "must be an HMM": lambda: plot.transitions(np.eye(2)),
    "stack of models": lambda: plot.transitions(jax.tree.map(lambda x: np.stack([x, x]), MODEL)),
    "what a fit returns": lambda: plot.history(MODEL),
    "one matplotlib Axes": lambda: plot.transitions(MODEL, ax=Figure()),
    "check is 'pp'": lambda: plot.residuals(MODEL, X, check="pp"),
    "holds 2 axes": lambda: plot.residuals(MODEL, X, ax=Figure().subplots(2)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_leave_no_figure(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message]()
    assert not plt.get_fignums()


def test_matplotlib_is_optional():
    code = """
import sys, jaxhmm
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
try:
    jaxhmm.plot
except ImportError as error:
    print(error)
del sys.modules["matplotlib"]
print(jaxhmm.plot.states.__name__)
"""
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "pip install matplotlib" in found.stdout
    assert found.stdout.endswith("states\n")


@slow
def test_gallery_draws_the_docs_pictures(tmp_path, monkeypatch):
    root = Path(__file__).parent.parent
    monkeypatch.setattr(sys, "argv", ["gallery.py", str(tmp_path)])
    runpy.run_path(str(root / "examples/gallery.py"), run_name="__main__")
    assert {x.name for x in tmp_path.iterdir()} == {x.name for x in root.glob("docs/images/*")}
