"""Figures of effect tables: a heat map of all pairs, and curves against the horizon or a parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from .._utils.errors import InputError, make_unknown_error
from ._style import add_font_fallback, draw_curves, escape_label, get_or_create_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_ANNOTATED_VARIABLES = 12


def select_quantifier(table: pd.DataFrame, quantifier: str | None) -> tuple[pd.DataFrame, str, str]:
    """Return the rows, the title and the unit of `quantifier`, which defaults to the first in `table`."""
    if not {"source", "target", "value"} <= set(getattr(table, "columns", ())):
        raise InputError("Expected a DataFrame with the columns source, target and value, as md.effects returns.")
    if (table := table[table.value.notna()]).empty:
        raise InputError("The column `value` is empty or all NaN. Pass a table with at least one value.")
    if "quantifier" not in table:  # a table from md.series.network
        table = table.assign(quantifier=table.attrs.get("settings", {}).get("method", "effect"))
    names = list(dict.fromkeys(table.quantifier))
    if quantifier is not None and quantifier not in names:
        raise make_unknown_error("quantifier", quantifier, names, " in this table")
    name = quantifier or names[0]
    rows = table[table.quantifier == name]
    unit = ", ".join(dict.fromkeys(rows.unit)) if "unit" in rows else table.attrs.get("unit", "")
    return (
        rows,
        escape_label(PAIRWISE_QUANTIFIERS[name].title if name in PAIRWISE_QUANTIFIERS else name),
        escape_label(unit),
    )


def get_values_by_pair(rows: pd.DataFrame) -> dict[tuple[Any, Any], float]:
    """Return the value of each (source, target) pair. A value within its error of 0 becomes 0."""
    if rows.duplicated(["source", "target"]).any():
        raise InputError("The table has several rows for a pair. Select one horizon, or use md.plot.against.")
    values = rows.value.mask(np.isfinite(rows.value) & (rows.value.abs() <= rows.get("error", 0)), 0.0)
    return dict(zip(zip(rows.source, rows.target, strict=True), values, strict=True))


def append_unit(title: str, unit: str) -> str:
    """Format an axis label as "title (unit)"."""
    return f"{title} ({unit})" if unit else title


@add_font_fallback
def matrix(effects: pd.DataFrame, quantifier: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the effects between all pairs of variables at one horizon as a heat map.

    Rows are sources and columns are targets. For up to 12 variables, each cell also shows its value. A pair
    that is not in the table is grey.

    Parameters
    ----------
    effects : pandas.DataFrame
        A table from `md.effects` at one horizon, or from `md.series.network`.
    quantifier : str, optional
        The quantifier to draw. The default is the first in the table.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `effects` has no values for `quantifier`, or has several rows for one pair.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, {"x": 2, "y": 2})
    >>> md.plot.matrix(md.effects(chain)).get_ylabel()
    'source'
    """
    rows, title, unit = select_quantifier(effects, quantifier)
    names, pairs = list(dict.fromkeys([*rows.source, *rows.target])), get_values_by_pair(rows)
    values = np.array([[pairs.get((source, target), np.nan) for target in names] for source in names])
    is_annotated = len(names) <= _MAX_ANNOTATED_VARIABLES
    margin = 0.07 * max(len(str(name)) for name in names)
    figure_height = float(np.clip(1.6 + margin + (0.38 if is_annotated else 0.17) * len(names), 3, 14))
    ax, max_magnitude = (
        get_or_create_axes(ax, (figure_height + 1, figure_height)),
        float(abs(values[np.isfinite(values)]).max(initial=0)) or 1.0,
    )
    has_negative = bool((values < 0).any())
    image = ax.imshow(
        np.clip(values, -max_magnitude, max_magnitude), "RdBu" if has_negative else "Blues", aspect="auto"
    )
    image.set_clim(-max_magnitude * has_negative, max_magnitude)
    ax.figure.colorbar(image, ax=ax, label=append_unit(title, unit), aspect=30)
    ax.set_facecolor("0.8")
    ax.spines[:].set_visible(False)
    font_size = "small" if len(names) < 7 else "x-small"
    for row, column in np.argwhere(~np.isnan(values) if is_annotated else np.isinf(values)):
        value = values[row, column]
        colour = "white" if abs(value) > 0.6 * max_magnitude else "black" if value else "0.5"
        ax.text(column, row, _format_cell(value, max_magnitude), ha="center", va="center", color=colour, size=font_size)
    rotate_labels = max(len(str(name)) for name in names) > (8 if len(names) < 4 else 3 if is_annotated else 1)
    ax.set_xticks(range(len(names)), map(escape_label, names), rotation=90 * rotate_labels)
    ax.set_yticks(range(len(names)), map(escape_label, names))
    ax.tick_params(length=0)
    ax.set(xlabel="target", ylabel="source")
    return ax


def _format_cell(value: float, max_magnitude: float) -> str:
    if not value or np.isinf(value):
        text = f"{value:g}".replace("inf", "∞")
    elif 0.01 <= max_magnitude < 1000:
        text = f"{value:z.{3 if max_magnitude < 0.1 else 2 if max_magnitude < 10 else 0}f}"
    else:
        text = f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e")
    return text.replace("-", "−")


@add_font_fallback
def against(
    effects: pd.DataFrame, x: str = "horizon", quantifier: str | None = None, *, most: int = 7, ax: Axes | None = None
) -> Axes:
    """Draw effects as a function of the horizon or of a parameter.

    There is one line for each pair of variables and each combination of the other parameters. The horizontal
    axis is logarithmic if the values of `x` are positive and evenly distributed over two or more decades.

    Parameters
    ----------
    effects : pandas.DataFrame
        A table from `md.effects` or `md.sweep`.
    x : str, default "horizon"
        The column for the horizontal axis. Rows in which it is not a finite number are ignored.
    quantifier : str, optional
        The quantifier to draw. The default is the first in the table.
    most : int, default 7
        The maximum number of labelled lines. Those of the largest magnitude are labelled, and the others are grey.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `effects` has no values for `quantifier`, or if the column `x` is missing or has no finite number.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, {"x": 2, "y": 2})
    >>> md.plot.against(md.effects(chain, horizons=range(5))).get_ylabel()
    'transfer entropy (nats)'
    """
    rows, title, unit = select_quantifier(effects, quantifier)
    if x not in rows:
        raise make_unknown_error("column", x, list(rows))
    rows = rows[[isinstance(x_value, int | float) and np.isfinite(x_value) for x_value in rows[x].tolist()]]
    if rows.empty:
        raise InputError(
            f"The column {x!r} has no finite numbers for the horizontal axis. Compute the table "
            "with several, such as horizons=[1, 2]."
        )
    result_columns = (x, "source", "target", "quantifier", "value", "error", "unit", "method", "failure")
    parameter_columns = [column for column in rows if column not in result_columns and rows[column].nunique() > 1]
    lines: dict[str, tuple[Any, Any]] = {}
    for (source, target, *values), line in rows.sort_values(x).groupby(
        ["source", "target", *parameter_columns], sort=False
    ):
        suffixes = (
            f", {name} = {format(value, '.4g' if isinstance(value, float) else '')}"
            for name, value in zip(parameter_columns, values, strict=True)
        )
        lines[f"{source} → {target}{''.join(suffixes)}"] = line[x].to_numpy(float), line.value.to_numpy(float)
    ax = draw_curves(get_or_create_axes(ax), lines, most)
    is_integer_axis = all(isinstance(x_value, int) for x_value in rows[x].tolist())
    ax.set_xlabel(f"horizon ({'steps' if is_integer_axis else 'time'})" if x == "horizon" else escape_label(x))
    ax.set_ylabel(append_unit(title, unit))
    if rows[x].min() > 0 and rows[x].max() >= 100 * rows[x].min() and rows[x].median() < rows[x].max() / 5:
        ax.set_xscale("log")
    elif is_integer_axis:
        ax.locator_params(axis="x", integer=True)
    return ax
