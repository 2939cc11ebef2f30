"""The heat map of a screen of interventions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._utils.errors import InputError
from .._utils.validation import validate_integer
from ._style import add_font_fallback, escape_label, get_or_create_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_ANNOTATED_CELLS = 150


@add_font_fallback
def screen(table: pd.DataFrame, *, max_count: int = 40, ax: Axes | None = None) -> Axes:
    """Draw the change that each intervention causes in the mean of each target as a heat map.

    Rows are interventions, ordered by their largest absolute change, and columns are targets. A change within its error
    of 0 is drawn as 0.

    Parameters
    ----------
    table : pandas.DataFrame
        A table from `md.screen_interventions`.
    max_count : int, default 40
        The maximum number of rows and of columns. Those with the largest changes are drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `table` is empty or lacks a column.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.25] * 4] * 4, {"x": 2, "y": 2})
    >>> md.plot.screen(md.screen_interventions(chain, "knockout")).get_xlabel()
    'target'
    """
    if not {"intervention", "target", "change", "error"} <= set(getattr(table, "columns", ())) or table.empty:
        raise InputError("Expected the DataFrame that md.screen_interventions returns, with at least one row.")
    max_count = validate_integer(max_count, "max_count")
    resolved = table.assign(change=table["change"].mask(table["change"].abs() <= table["error"], 0.0))
    changes = resolved.pivot_table("change", "intervention", "target", sort=False)
    rows, columns = (changes.abs().max(axis=axis).nlargest(max_count).index for axis in (1, 0))
    shown = changes.loc[rows, changes.columns.isin(columns)]
    ax = get_or_create_axes(ax, (max(5, 3 + 0.45 * shown.shape[1]), max(3, 1.8 + 0.24 * len(shown))))
    limit = shown.abs().max(axis=None) or 1.0
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="change of the mean")
    ax.set_xticks(range(shown.shape[1]), map(escape_label, shown.columns), rotation=45, ha="right")
    ax.set_yticks(range(len(shown)), map(escape_label, shown.index))
    ax.set(xlabel="target", ylabel="intervention")
    if shown.shape != changes.shape:
        ax.set_title(f"{len(shown)} of {len(changes)} interventions, {shown.shape[1]} of {changes.shape[1]} targets")
    for row, values in enumerate(shown.to_numpy() if shown.size <= _MAX_ANNOTATED_CELLS else ()):
        for column in values.nonzero()[0]:
            colour = "white" if abs(values[column]) > 0.6 * limit else "black"
            ax.text(column, row, f"{values[column]:+.2g}", ha="center", va="center", color=colour, fontsize="small")
    return ax
