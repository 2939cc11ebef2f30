"""Figures of causal graphs, optionally weighted by effects."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._causal.graph import causal_graph
from .._utils.errors import InputError, make_unknown_error
from .._utils.validation import validate_integer
from ._effects import append_unit, get_values_by_pair, select_quantifier
from ._layout import NodePositions, Position, compute_circular_layout, compute_temporal_layout
from ._style import COLOURS, add_font_fallback, escape_label, format_node_label, get_or_create_axes

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.axes import Axes

    from .._models.system import System

_MAX_ARROW_WIDTH = 4.0  # points
_MAX_HORIZONTAL_LABELS = 14  # with more nodes, the labels are rotated to point along the radii
_MAX_LABEL_WIDTH = 20  # characters
_ZERO_EFFECT_STYLE: dict[str, Any] = {"linewidth": 0.6, "color": "0.65", "linestyle": "-"}
_UNCONFIRMED_STYLE: dict[str, Any] = {"color": "#9DB8CC", "linestyle": ":"}
_HIDDEN_CAUSE_STYLE = {"linewidth": 1.0, "color": "0.4", "linestyle": ":"}


@add_font_fallback
def graph(
    system: System | nx.DiGraph,
    effects: pd.DataFrame | None = None,
    quantifier: str | None = None,
    *,
    max_nodes: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """Draw the causal graph of a system.

    With `effects`, the width of each arrow increases linearly with the magnitude of its effect. Negative
    effects are dashed. Links whose effect is 0, or is not in the table, are grey. Hidden common causes are open
    circles. A graph whose nodes are (name, time) pairs is drawn along a time axis. In a graph from
    `md.series.network_graph`, links that are not confirmed are pale and dotted, and delays above 1 are written out.

    Parameters
    ----------
    system : MarkovChain, model, pgmpy network or networkx.DiGraph
        Any input that `md.causal_graph` accepts.
    effects : pandas.DataFrame, optional
        A table from `md.effects` at one horizon.
    quantifier : str, optional
        The quantifier that sets the arrow widths. The default is the first in `effects`.
    max_nodes : int, default 60
        A larger graph is reduced to its strongest links or, without `effects`, to the links between its most
        connected nodes. The title says so. A graph along a time axis is never reduced.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the graph is empty, or if `effects` has an unknown variable or several rows for one pair.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, {"x": 2, "y": 2})
    >>> md.plot.graph(chain, md.effects(chain)).get_legend().get_title().get_text()
    'transfer entropy (nats)'
    """
    import networkx as nx

    if not (digraph := causal_graph(system)):
        raise InputError("The causal graph of `system` has no nodes. Pass a system with at least one variable.")
    weights, title = None, ""
    if effects is not None:
        rows, name, unit = select_quantifier(effects, quantifier)
        pairs, title = get_values_by_pair(rows), append_unit(name, unit)
        if unknown_nodes := [node for pair in pairs for node in pair if node not in digraph]:
            raise make_unknown_error("variable", unknown_nodes[0], list(digraph), " in `effects`")
        weights = {edge: pairs.get(edge, 0.0) for edge in digraph.edges}
    temporal_layout, heading = compute_temporal_layout(digraph), ""
    if len(digraph) > validate_integer(max_nodes, "max_nodes", 2) and not temporal_layout:
        digraph, heading = _select_strongest_links(digraph, weights, max_nodes)
        weights = weights and {edge: weights[edge] for edge in digraph.edges}
    hidden = {node for node, is_hidden in digraph.nodes(data="hidden") if is_hidden}
    edges = system.edges(data=True) if isinstance(system, nx.DiGraph) else ()
    links = {(source, target): attributes for source, target, attributes in edges if "confirmed" in attributes}
    unconfirmed = {edge for edge, attributes in links.items() if not attributes["confirmed"]}
    ax, positions = (
        _create_time_axes(ax, *temporal_layout)
        if temporal_layout
        else _create_circular_axes(ax, digraph, hidden, weights is not None or bool(unconfirmed))
    )
    for node, position in positions.items():
        ax.plot(*position, "o", ms=8, color="0.15", mfc="white" if node in hidden else "0.15", zorder=4)
    max_magnitude = max((abs(value) for value in (weights or {}).values() if math.isfinite(value)), default=0)
    for edge in sorted(digraph.edges, key=lambda edge: abs(weights[edge]) if weights else 0):
        if edge[0] != edge[1]:
            start, end = positions[edge[0]], positions[edge[1]]
            curvature = (
                _compute_temporal_curvature(start, end)
                if temporal_layout
                else _compute_circular_curvature(start, end, digraph.has_edge(*edge[::-1]))
            )
            style = _get_arrow_style(weights[edge] if weights else None, max_magnitude or 1)
            style = style | _UNCONFIRMED_STYLE if edge in unconfirmed else style
            _draw_arrow(ax, start, end, curvature, _HIDDEN_CAUSE_STYLE if edge[0] in hidden else style)
            if (lag := links.get(edge, {}).get("lag", 1)) > 1 and len(digraph) <= _MAX_HORIZONTAL_LABELS:
                _label_delay(ax, start, end, curvature, lag)
    if unconfirmed:
        ax.plot([], [], label="not confirmed", linewidth=1.5, **_UNCONFIRMED_STYLE)
    if weights:
        _add_width_legend(ax, [value for edge, value in weights.items() if edge[0] not in hidden], max_magnitude, title)
    elif unconfirmed:
        _add_legend_below(ax, None)
    if heading:
        ax.set_title(heading, fontsize="medium")
    return ax


def _select_strongest_links(
    digraph: nx.DiGraph, weights: dict[Any, float] | None, max_nodes: int
) -> tuple[nx.DiGraph, str]:
    """Return the subgraph of the strongest links that have at most `max_nodes` nodes, and its description."""
    import networkx as nx

    links = [edge for edge in digraph.edges if edge[0] != edge[1]]
    links.sort(key=lambda edge: -abs(weights[edge]) if weights else -min(digraph.degree[node] for node in edge))
    subgraph = nx.DiGraph()
    for edge in links:
        if len(subgraph) + sum(node not in subgraph for node in edge) > max_nodes:
            break
        subgraph.add_nodes_from((node, digraph.nodes[node]) for node in edge)
        subgraph.add_edge(*edge)
    if not links:
        return digraph.subgraph(list(digraph)[:max_nodes]), f"{max_nodes} of {len(digraph):,} variables"
    kind = "the strongest" if weights else "those between the most connected variables"
    return subgraph, f"{len(subgraph.edges):,} of {len(links):,} links: {kind}"


def _create_circular_axes(
    ax: Axes | None, digraph: nx.DiGraph, hidden: set[Any], has_legend: bool
) -> tuple[Axes, NodePositions]:
    positions, rotate_labels = compute_circular_layout(digraph), len(digraph) > _MAX_HORIZONTAL_LABELS
    labels = {node: "hidden" if node in hidden else _wrap_label(format_node_label(node)) for node in digraph}
    radius = float(np.clip(1.05 + 0.06 * len(digraph), 1, 6))  # inches
    margin = 0.25 + 0.09 * max(len(line) for label in labels.values() for line in label.split("\n"))
    has_user_axes = ax is not None
    if ax is not None:  # the font size is fixed, so the radius shrinks to fit the labels
        available_radius = min(np.multiply(ax.get_position().size, ax.figure.bbox.size)) / ax.figure.dpi / 2
        radius = max(available_radius - margin * rotate_labels, available_radius / 2)
    width = radius + margin
    height = width if rotate_labels else 0.5 if len(digraph) < 3 else radius + 0.4
    ax = get_or_create_axes(ax, (max(2 * width, 3.6), 2 * height + 0.7 * has_legend))
    for node, (x, y) in positions.items():
        ax.annotate(
            labels[node],
            (x, y),
            (9 * x, 9 * y),
            textcoords="offset points",
            ha=("right" if x < 0 else "left") if rotate_labels or abs(x) > 0.2 else "center",
            va="center" if rotate_labels or abs(y) < 0.5 else "top" if y < 0 else "bottom",
            rotation=math.degrees(math.atan(y / (x or 1e-9))) if rotate_labels else 0,
            rotation_mode="anchor",
        ).set_in_layout(has_user_axes)  # in a new figure, the axis limits already include the labels
    ax.set(xlim=(-width / radius, width / radius), ylim=(-height / radius, height / radius), aspect="equal")
    ax.set_axis_off()
    return ax, positions


def _wrap_label(label: str) -> str:
    """Split a long label into two lines, after the underscore or space that is nearest to its middle."""
    indices = [index for index in range(2, len(label)) if label[index - 1] in "_ "]
    if len(label) <= _MAX_LABEL_WIDTH or not indices:
        return label
    index = min(indices, key=lambda index: abs(2 * index - len(label)))
    return f"{label[:index]}\n{label[index:]}"


def _create_time_axes(
    ax: Axes | None, positions: NodePositions, names: list[Any], times: list[Any]
) -> tuple[Axes, NodePositions]:
    ax = get_or_create_axes(ax, (min(2 + 1.1 * len(times), 14), min(0.8 + 0.55 * len(names), 14)))
    ax.set_xticks(range(len(times)), map(escape_label, times))
    ax.set_yticks(-np.arange(len(names)), map(escape_label, names))
    ax.set(xlabel="time", xlim=(-0.3, len(times) - 0.7), ylim=(0.6 - len(names), 0.4))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax, positions


def _compute_circular_curvature(start: Position, end: Position, is_bidirectional: bool) -> float:
    """Return a curvature towards the centre, which avoids other nodes and separates opposite edges."""
    orientation = start[0] * end[1] - start[1] * end[0]
    proximity = 1 - math.dist(start, end) / 2
    return -math.copysign(0.4 * proximity, orientation) + is_bidirectional * 0.17


def _compute_temporal_curvature(start: Position, end: Position) -> float:
    """Return 0, unless the straight line from `start` to `end` passes through another node."""
    return 0.25 * (math.gcd(int(end[0] - start[0]), int(end[1] - start[1])) > 1)


def _get_arrow_style(value: float | None, max_magnitude: float) -> dict[str, Any]:
    if value is None:
        return {"linewidth": 1.1, "color": COLOURS[0], "linestyle": "-"}
    if not value:
        return _ZERO_EFFECT_STYLE
    width = 0.5 + _MAX_ARROW_WIDTH * min(abs(value) / max_magnitude, 1.3)
    return {"linewidth": width, "color": COLOURS[int(value < 0)], "linestyle": "--" if value < 0 else "-"}


def _draw_arrow(ax: Axes, start: Position, end: Position, curvature: float, style: dict[str, Any]) -> None:
    """Draw the shaft and the head as separate patches, so that wide or dashed arrows have a sharp head."""
    from matplotlib.patches import FancyArrowPatch

    head_length = 5.5 + 1.5 * style["linewidth"]
    path: dict[str, Any] = {"connectionstyle": f"arc3,rad={curvature}", "shrinkA": 6, "zorder": 3, "capstyle": "butt"}
    head_style = f"-|>,head_length={head_length},head_width={0.38 * head_length}"
    for patch in (
        FancyArrowPatch(start, end, arrowstyle="-", shrinkB=5 + head_length, **path, **style),
        FancyArrowPatch(start, end, arrowstyle=head_style, shrinkB=6, lw=0, color=style["color"], **path),
    ):
        ax.add_artist(patch).set_in_layout(False)


def _label_delay(ax: Axes, start: Position, end: Position, curvature: float, lag: int) -> None:
    """Write `lag` at the middle of the arrow's arc."""
    (x0, y0), (x1, y1), box = start, end, {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    middle = (x0 + x1 + curvature * (y1 - y0)) / 2, (y0 + y1 - curvature * (x1 - x0)) / 2
    ax.text(*middle, f"lag {lag}", ha="center", va="center", fontsize="x-small", bbox=box, zorder=5)


def _add_width_legend(ax: Axes, values: list[float], max_magnitude: float, title: str) -> None:
    max_sample = float(f"{max_magnitude:.1g}")
    samples = [max_sample, max_sample / 5] * (max_sample > 0 and max(values) > 0) + [-max_sample / 2] * (
        max_sample > 0 and min(values) < 0
    )
    if len(distinct_values := {float(f"{value:.3g}") for value in values if value and math.isfinite(value)}) <= 3:
        samples = sorted(distinct_values, reverse=True)
    for value in samples + sorted({value for value in values if math.isinf(value)}):
        ax.plot(
            [],
            [],
            label=f"{value:g}".replace("-", "−").replace("inf", "∞"),
            **_get_arrow_style(value, max_magnitude or 1),
        )
    if 0 in values:
        ax.plot([], [], label="0, or not given", **_ZERO_EFFECT_STYLE)
    _add_legend_below(ax, title)


def _add_legend_below(ax: Axes, title: str | None) -> None:
    ax.legend(
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=4,
        frameon=False,
        fontsize="small",
        handlelength=3,
    )
