"""Figures show the values and names of their input tables."""

import io
import warnings
from itertools import combinations, permutations
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import markovdce as md

matplotlib.use("agg")
SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "$x^$", "心拍", "_hidden"]


def make_effects_table(names, horizons=(1,)):
    rng = np.random.default_rng(0)
    rows = [
        (*pair, "liang_kleeman_flow", horizon, rng.normal(), 0.0, "bits")
        for pair in permutations(names, 2)
        for horizon in horizons
    ]
    return pd.DataFrame(rows, columns=["source", "target", "quantifier", "horizon", "value", "error", "unit"])


def make_cycle_graph(names):
    return nx.cycle_graph(names, nx.DiGraph)


def make_samples(names):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(50, len(names))), columns=names)


PLOT_FUNCTIONS = {
    "graph": lambda names, **ax: md.plot.graph(make_cycle_graph(names), make_effects_table(names), **ax),
    "matrix": lambda names, **ax: md.plot.matrix(make_effects_table(names), **ax),
    "against": lambda names, **ax: md.plot.against(make_effects_table(names, (1, 2)), most=20, **ax),
    "lines": lambda names, **ax: md.plot.trajectory(make_samples(names), **ax),
    "stacked": lambda names, **ax: md.plot.trajectory(make_samples(names) > 0, **ax),
    "histograms": lambda names, **ax: md.plot.distribution(make_samples(names), **ax),
    "distribution": lambda names, **ax: md.plot.distribution(
        md.MarkovChain(np.eye(len(names)), {"s": names}).stationary("uniform"), **ax
    ),
}


@pytest.mark.parametrize("kind", PLOT_FUNCTIONS)
def test_plot_draws_literal_names_on_given_axes(kind):
    ax, image = plt.subplots()[1], io.BytesIO()
    assert PLOT_FUNCTIONS[kind](SPECIAL_NAMES, ax=ax) is ax and len(plt.get_fignums()) == 1
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # if no CJK font is installed
        ax.figure.savefig(image, format="svg")
    labels = [text.text for text in ElementTree.fromstring(image.getvalue()).findall(".//{*}text")]
    assert set(SPECIAL_NAMES) <= {part.strip() for label in labels for part in label.split("→")}


@pytest.mark.parametrize("count", [2, 28])
@pytest.mark.parametrize("kind", ["graph", "matrix", "stacked"])
def test_plot_labels_fit_in_figure_without_overlap(kind, count):
    names = [f"apoptosome{k}" for k in range(count)]
    ax = PLOT_FUNCTIONS[kind](names)
    ax.figure.draw_without_rendering()
    texts = [text for text in (*ax.texts, *ax.get_xticklabels(), *ax.get_yticklabels()) if text.get_text() in names]
    boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) >= count and all(ax.figure.bbox.contains(*corner) for box in boxes for corner in (box.p0, box.p1))
    if kind != "graph":  # the bounding boxes of rotated labels can overlap although the text does not
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_matrix_rows_are_sources():
    effects = make_effects_table("abc")
    ax = md.plot.matrix(effects)
    assert ax.images[0].get_array()[0, 2] == effects.set_index(["source", "target"]).value["a", "c"]
    assert ax.figure.axes[1].get_ylabel() == "Liang-Kleeman flow (bits)"


def test_graph_arrow_width_follows_effect():
    effects = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "value": [1.0, -4.0]})
    shafts = [patch for patch in md.plot.graph(make_cycle_graph("abc"), effects).patches if patch.get_linewidth()]
    assert [shaft.get_linewidth() for shaft in shafts] == [0.6, 1.5, 4.5]
    assert [shaft.get_linestyle() for shaft in shafts] == ["-", "-", "--"]


def test_graph_orders_cycle_around_circle():
    shuffled_cycle = nx.DiGraph()
    shuffled_cycle.add_nodes_from("aebfcgdh")
    nx.add_cycle(shuffled_cycle, "abcdefgh")
    positions = {text.get_text(): np.array(text.xy) for text in md.plot.graph(shuffled_cycle).texts}
    assert [np.linalg.norm(positions[a] - positions[b]) for a, b in shuffled_cycle.edges] == pytest.approx(
        [2 * np.sin(np.pi / 8)] * 8
    )


def test_graph_of_timed_nodes_has_time_axis():
    ax = md.plot.graph(md.causal_graph(md.VAR([[[0.5, 1], [0, 0.5]]], np.eye(2), ["x", "y"]), "micro", steps=2))
    assert [text.get_text() for text in (*ax.get_xticklabels(), *ax.get_yticklabels())] == list("012xy")


def test_trajectory_downsampling_preserves_extrema():
    values = np.zeros(100_003)
    values[[777, -2]], values[5000:9000] = (3, -2), np.nan
    x, y = md.plot.trajectory(pd.DataFrame({"v": values})).lines[0].get_data()
    assert len(x) < 5000 and (x[np.nanargmax(y)], x[np.nanargmin(y)]) == (777, 100_001) and np.isnan(y).any()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: md.plot.matrix(make_effects_table("ab", (1, 2))), "several rows for a pair"),
        (lambda: md.plot.matrix(make_effects_table("ab"), "liang"), "Unknown quantifier"),
        (lambda: md.plot.matrix([1, 2]), "Expected a DataFrame"),
        (lambda: md.plot.graph(make_cycle_graph("ab"), make_effects_table("ac")), "Unknown variable 'c'"),
        (lambda: md.plot.against(make_effects_table("ab", ["rate"])), "no finite numbers"),
        (lambda: md.plot.trajectory(np.ones(3)), "`data` must be a non-empty DataFrame"),
    ],
)
def test_plot_rejects_invalid_tables(draw, message):
    with pytest.raises(md.InputError, match=message):
        draw()


def test_trajectory_range_distinguishes_close_ends():
    axes = md.plot.trajectory(pd.DataFrame({"x": [1.2, 1.19999], "y": [1234.5, 0.0]}), lanes=True)
    assert [text.get_text() for text in axes.texts] == ["1.19999 to 1.2", "0 to 1230"]
