"""Figures of estimates from time series: tested links, and predictive asymmetry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.errors import InputError, make_unknown_error
from ._effects import append_unit, select_quantifier
from ._style import (
    COLOURS,
    add_font_fallback,
    add_legend,
    draw_curves,
    escape_label,
    get_line_style,
    get_or_create_axes,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_SETTINGS = ("bins", "history", "lag", "order")
_MAX_BAR_COUNT = 30


@add_font_fallback
def links(network: pd.DataFrame, x: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the estimated links of a time series, and mark those that are significant.

    Each link is a bar: filled if it is confirmed, pale if it is significant but not told apart from measurement noise
    or mixing, and empty otherwise. At most 30 bars are drawn, in that order and then by strength. If the table has a
    column `bias`, it is marked on the bars.

    Parameters
    ----------
    network : pandas.DataFrame
        A table from `md.series.network`.
    x : str, optional
        A column that contains a setting, such as "lag". Each link is then a line of its bias-corrected value
        against that setting, on which the significant points are filled.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a required column is missing, or if `x` is omitted and there are several rows for one pair.

    Examples
    --------
    >>> import markovdce as md
    >>> x = np.random.default_rng(0).integers(2, size=500)
    >>> md.plot.links(md.series.network({"x": x, "y": np.roll(x, 1)})).get_xlabel()
    'transfer entropy (nats)'
    """
    rows, title, unit = select_quantifier(network, None)
    if "significant" not in rows:
        raise InputError("`network` has no column 'significant'. Pass a table from md.series.network.")
    if x is None:
        return _draw_bars(rows, append_unit(title, unit), ax)
    if x not in rows:
        raise make_unknown_error("column", x, list(rows))
    if "bias" in rows:
        rows, title = rows.assign(value=rows.value - rows.bias), f"{title} less bias"
    ax = _draw_lines(rows, x, get_or_create_axes(ax))
    ax.set(xlabel=escape_label(x), ylabel=append_unit(title, unit))
    return ax


def _draw_bars(rows: pd.DataFrame, label: str, ax: Axes | None) -> Axes:
    if rows.duplicated(["source", "target"]).any():
        raise InputError("The table has several rows for a pair. Pass the column in which they differ as `x`.")
    pair_count, strength = len(rows), (rows.value - rows.get("bias", 0)).abs()
    confirmed_label = "confirmed" if "confirmed" in rows else "significant"
    rows = rows.iloc[np.lexsort((-strength, ~rows[confirmed_label], ~rows.significant))[:_MAX_BAR_COUNT]]
    ax, positions = get_or_create_axes(ax, (6.4, 1.2 + 0.27 * max(len(rows), 4))), -np.arange(len(rows))
    for name, fill, mask in (
        (confirmed_label, COLOURS[0], rows.significant & rows[confirmed_label]),
        ("significant, not confirmed", (COLOURS[0], 0.3), rows.significant & ~rows[confirmed_label]),
        ("not significant", "white", ~rows.significant),
    ):
        if mask.any():
            ax.barh(positions[mask], rows.value[mask], 0.65, color=fill, edgecolor=COLOURS[0], label=name)
    if "bias" in rows:
        ax.vlines(rows.bias, positions - 0.42, positions + 0.42, color=COLOURS[4], linewidth=2, label="bias")
    if "standard_error" in rows:
        ax.errorbar(rows.value, positions, xerr=rows.standard_error, fmt="none", color="black", label="standard error")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(
        positions,
        [escape_label(f"{source} → {target}") for source, target in zip(rows.source, rows.target, strict=True)],
    )
    ax.set(xlabel=label, ylabel="" if pair_count == len(rows) else f"{len(rows)} of {pair_count:,} pairs")
    ax.locator_params(axis="x", nbins=5)
    ax.margins(y=0.3 / len(rows))
    return add_legend(ax)


def _draw_lines(rows: pd.DataFrame, x: str, ax: Axes) -> Axes:
    setting_columns = [name for name in _SETTINGS if name != x and name in rows]
    others = [name for name in setting_columns if name != "lag"]
    if not rows.duplicated(["source", "target", x, *others]).any():  # then `lag` is a result, not a setting
        setting_columns = others
    groups = list(rows.sort_values(x).groupby(["source", "target", *setting_columns], sort=False))
    groups.sort(key=lambda group: (-group[1].significant.sum(), -group[1].value.abs().max()))
    max_labelled_count = 2 * len(COLOURS)
    for rank, ((source, target, *values), line) in enumerate(groups):
        name = ", ".join(
            [
                f"{source} → {target}",
                *(f"{column} = {value}" for column, value in zip(setting_columns, values, strict=True)),
            ]
        )
        style: dict[str, Any] = get_line_style(rank) | {"label": escape_label(name)}
        if rank >= max_labelled_count:
            style = {
                "color": "0.8",
                "zorder": 1,
                "label": f"{len(groups) - max_labelled_count} others" * (rank == max_labelled_count),
            }
        ax.plot(line[x], line.value, **style)
        fills = np.where(line.significant, style["color"], "white")
        ax.scatter(
            line[x], line.value, 28, fills, edgecolors=style["color"], zorder=3 - 2 * (rank >= max_labelled_count)
        )
    for name, fill in ("significant", "0.3"), ("not significant", "white"):
        ax.plot([], [], "o", color="0.3", markerfacecolor=fill, markersize=5, label=name)
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.locator_params(axis="x", integer=True)
    return add_legend(ax)


@add_font_fallback
def asymmetry(found: pd.Series | Sequence[pd.Series], *, ax: Axes | None = None) -> Axes:
    """Draw the predictive asymmetry as a function of the lag.

    Parameters
    ----------
    found : pandas.Series or sequence of pandas.Series
        One or more results of `md.series.predictive_asymmetry`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the results have different units.

    Examples
    --------
    >>> import markovdce as md
    >>> x = np.random.default_rng(0).integers(2, size=500)
    >>> curve = md.series.predictive_asymmetry({"x": x, "y": np.roll(x, 1)}, source="x", target="y")
    >>> md.plot.asymmetry(curve).get_ylabel()
    'predictive asymmetry (nats)'
    """
    curves: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if not curves or not all(getattr(curve, "ndim", 0) == 1 and hasattr(curve, "attrs") for curve in curves):
        raise InputError("`found` must be a Series from md.series.predictive_asymmetry, or a list of such Series.")
    if len(units := {curve.attrs.get("unit", "") for curve in curves}) > 1:
        raise InputError(f"The asymmetries are in {' and '.join(sorted(units))}. Compute all with the same `base`.")
    lines: dict[str, tuple[Any, Any]] = {}
    for number, curve in enumerate(curves, 1):
        label = f"{curve.name} ({number})" if str(curve.name) in lines else str(curve.name)
        lines[label] = curve.index, curve.to_numpy()
    ax = draw_curves(get_or_create_axes(ax), lines, 2 * len(COLOURS))
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set(xlabel="lag (steps)", ylabel=append_unit("predictive asymmetry", units.pop()))
    ax.locator_params(axis="x", integer=True)
    return ax
