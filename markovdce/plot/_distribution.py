"""Figures of probability distributions and of samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._chain import Distribution
from .._utils.errors import InputError
from ._style import (
    COLOURS,
    add_font_fallback,
    add_legend,
    escape_label,
    format_node_label,
    get_line_style,
    get_or_create_axes,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_BAR_COUNT = 64


@add_font_fallback
def distribution(law: Distribution | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a probability distribution, or histograms of samples.

    One numeric variable with more than 12 values is drawn as a line. Other distributions with up to 64 states
    are drawn as bars, and larger ones of two numeric variables as a heat map. A table of samples is drawn as one
    histogram for each numeric column or, if no column is numeric, as the relative frequency of each label.

    Parameters
    ----------
    law : Distribution or pandas.DataFrame
        A distribution, or a table of samples such as `SCM.sample` returns.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the distribution has more than 64 states, and does not consist of one or two numeric variables.

    Examples
    --------
    >>> import markovdce as md
    >>> md.plot.distribution(md.MarkovChain([[0, 1], [1, 0]]).stationary()).get_ylabel()
    'probability'
    """
    if not isinstance(law, Distribution):
        return _draw_histograms(law, ax)
    names, probabilities = [format_node_label(name) for name in law.variables], law.to_pandas()
    is_numeric = all(law.space.is_numeric(name) for name in law.variables)
    if is_numeric and len(names) == 1 and len(probabilities) > 12:
        ax, probabilities = get_or_create_axes(ax, (5, 3.4)), probabilities.sort_index()
        ax.fill_between(probabilities.index, probabilities, step="mid", color=COLOURS[0], alpha=0.3, linewidth=0)
        ax.step(probabilities.index, probabilities, where="mid", color=COLOURS[0])
        ax.set(xlabel=names[0], ylabel="probability", ylim=(0, None), xlim=_compute_visible_range(probabilities))
        return ax
    if len(probabilities) <= _MAX_BAR_COUNT:
        return _draw_bars(probabilities.to_dict(), ", ".join(names), ax)
    if not is_numeric or len(names) != 2:
        raise InputError(
            f"`law` has {len(probabilities):,} states, over the limit of {_MAX_BAR_COUNT} bars. Pass a marginal."
        )
    ax, table = get_or_create_axes(ax, (5, 4)), probabilities.unstack(0, fill_value=0).sort_index().sort_index(axis=1)
    mesh = ax.pcolormesh(table.columns, table.index, table, cmap="Blues", vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="probability")
    ax.set(
        xlabel=names[0],
        ylabel=names[1],
        xlim=_compute_visible_range(table.sum()),
        ylim=_compute_visible_range(table.sum(axis=1)),
    )
    return ax


def _compute_visible_range(probabilities: pd.Series) -> tuple[float, float] | None:
    """Return axis limits that exclude the tails below 1e-4 of the largest probability."""
    values, (visible_indices,) = probabilities.index, np.nonzero(probabilities.to_numpy() > 1e-4 * probabilities.max())
    if len(values) < 2:
        return None
    edges = np.pad(values.to_numpy(float), 1, "reflect", reflect_type="odd")
    return (edges[visible_indices[0]] + edges[visible_indices[0] + 1]) / 2, (
        edges[visible_indices[-1] + 1] + edges[visible_indices[-1] + 2]
    ) / 2


def _draw_bars(probabilities: dict[Any, float], title: str, ax: Axes | None) -> Axes:
    """Draw vertical bars, or horizontal bars if the tick labels would overlap."""
    labels = [escape_label(", ".join(map(str, key)) if isinstance(key, tuple) else key) for key in probabilities]
    if len(labels) * (max(map(len, labels)) + 2) <= 50:
        ax = get_or_create_axes(ax, (5, 3.4))
        ax.bar(range(len(labels)), list(probabilities.values()), 0.7, color=COLOURS[0])
        ax.set_xticks(range(len(labels)), labels)
        ax.set(xlabel=title, ylabel="probability")
        return ax
    ax = get_or_create_axes(ax, (4.5 + 0.08 * max(map(len, labels)), max(3, 0.9 + 0.2 * len(labels))))
    ax.barh(range(len(labels)), list(probabilities.values()), 0.7, color=COLOURS[0])
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="probability", ylabel=title, ylim=(len(labels) - 0.4, -0.6))
    return ax


def _draw_histograms(samples: pd.DataFrame, ax: Axes | None) -> Axes:
    if hasattr(samples, "columns") and len(samples) and samples.select_dtypes("number").empty:
        frequencies_by_column = {name: samples[name].value_counts(normalize=True, sort=False) for name in samples}
        frequencies_by_label = {
            f"{name} = {label}": frequency
            for name, frequencies in frequencies_by_column.items()
            for label, frequency in frequencies.items()
        }
        return _draw_bars(frequencies_by_label, "", ax)
    if not hasattr(samples, "columns") or (samples := samples.select_dtypes("number")).empty:
        raise InputError("`law` must be a Distribution, or a DataFrame of samples with one column for each variable.")
    ax = get_or_create_axes(ax, (6, 3.6))
    for index, name in enumerate(samples):
        values, style = samples[name].dropna(), {"label": escape_label(name), **get_line_style(index)}
        if values.nunique() == 1:  # a constant has no density
            ax.axvline(values.iloc[0], **style)
        elif len(values):
            bins = int(np.clip(2 * len(values) ** (1 / 3), 5, 80))
            ax.stairs(*np.histogram(values, bins, density=True), linewidth=1.4, **style)
    ax.set(xlabel="value", ylabel="density")
    return add_legend(ax)
