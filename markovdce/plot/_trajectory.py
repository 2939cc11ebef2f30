"""Figures of trajectories and time series."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import InputError
from ._style import COLOURS, add_font_fallback, add_legend, escape_label, get_line_style, get_or_create_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_DISCRETE_VALUES = 12
_MAX_SCALE_RATIO = 50
_ROW_HEIGHT = 0.75  # as a fraction of the distance between stacked rows
_SEGMENT_COUNT = 2000


@add_font_fallback
def trajectory(data: pd.DataFrame, *, lanes: bool | None = None, ax: Axes | None = None) -> Axes:
    """Draw the variables of a trajectory or a time series against time.

    Parameters
    ----------
    data : pandas.DataFrame
        A table from `simulate` or `md.read_series`.
    lanes : bool, optional
        Whether to draw each variable in a separate row, with its range written on the right. By default, several
        variables are stacked in rows if any is discrete, if there are more than seven, or if their magnitudes
        differ by a factor of more than 50.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If `data` is empty or is not a DataFrame.

    Examples
    --------
    >>> import markovdce as md
    >>> md.plot.trajectory(md.MarkovChain([[0, 1], [1, 0]]).simulate(10)).get_xlabel()
    'time'
    """
    if not hasattr(data, "columns") or data.empty:
        raise InputError(
            "`data` must be a non-empty DataFrame with one column for each variable, as `simulate` returns."
        )
    # A chain's trajectory has the time as its index, so a column named "time" is then a variable.
    index_columns = [] if data.index.name == "time" else ["time"]
    index_columns += ["repetition"] * ("repetition" in data and (bool(index_columns) or data.index.has_duplicates))
    times = np.asarray(data["time"] if "time" in index_columns and "time" in data else data.index)
    repetitions = list(data.groupby("repetition").indices.values()) if "repetition" in index_columns else [slice(None)]
    columns = {name: _encode_column(data[name]) for name in data if name not in index_columns}
    has_discrete = any(labels is not None for _, labels in columns.values())
    if lanes is None:
        magnitudes = [magnitude for values, _ in columns.values() if (magnitude := np.nanmax(abs(values), initial=0))]
        scales_differ = max(magnitudes, default=0) > _MAX_SCALE_RATIO * min(magnitudes, default=0)
        lanes = len(columns) > 1 and (has_discrete or scales_differ or len(columns) > len(COLOURS))
    stacked_height = max(2.2, 0.9 + len(columns) * float(np.clip(5 / len(columns), 0.24, 0.8)))
    ax = get_or_create_axes(ax, (7, stacked_height) if lanes else (6.4, 2.6 if has_discrete else 4))
    for index, (name, (values, labels)) in enumerate(columns.items()):
        if lanes:
            values = _scale_to_row(ax, values, labels, -index)
        style = {"color": COLOURS[0]} if lanes else get_line_style(index)
        style |= {"linewidth": 0.9 if lanes or len(repetitions) > 1 or len(times) > 300 else 1.5}
        style |= {"drawstyle": "default" if labels is None else "steps-post"}
        style |= {"alpha": max(len(repetitions) ** -0.4, 0.1)}
        for repetition_index, row_indices in enumerate(repetitions):
            x, y = _downsample_to_extrema(times[row_indices], values[row_indices])
            ax.plot(x, y, label=None if repetition_index or lanes else escape_label(name), **style)
            if lanes and labels is not None and len(repetitions) == 1:
                ax.fill_between(x, -index, y, step="post", color=COLOURS[0], alpha=0.3, linewidth=0)
    ax.set_xlabel("time")
    ax.margins(x=0)
    if lanes:
        ax.set_yticks(_ROW_HEIGHT / 2 - np.arange(len(columns)), map(escape_label, columns))
        ax.set_ylim(0.8 - len(columns), _ROW_HEIGHT + 0.2)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        return ax
    if len(columns) > 1:
        ax.set_ylabel("value")
        return add_legend(ax)
    ((name, (values, labels)),) = columns.items()
    if labels is not None and len(labels) <= 2 * _MAX_DISCRETE_VALUES:
        ax.set_yticks(np.unique(values[~np.isnan(values)]), map(escape_label, labels))
    ax.set_ylabel(escape_label(name))
    return ax


def _encode_column(column: pd.Series) -> tuple[Array, list[Any] | None]:
    """Return `column` as floats and, if it is discrete, its sorted labels."""
    if column.dtype.kind in "iuf":
        is_discrete = column.dtype.kind != "f" and column.nunique() <= _MAX_DISCRETE_VALUES
        return column.to_numpy(float, na_value=np.nan), sorted(column.dropna().unique()) if is_discrete else None
    codes, labels = column.factorize(sort=True)
    return np.where(codes < 0, np.nan, codes), list(labels)


def _scale_to_row(ax: Axes, values: Array, labels: list[Any] | None, baseline: int) -> Array:
    """Rescale `values` to the stacked row at `baseline`, and annotate the row with their range."""
    finite_values = values[np.isfinite(values)]
    low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (np.nan, np.nan)
    ends = [str(labels[0]), str(labels[-1])] if labels else _format_range(low, high)
    text = escape_label((" or " if len(labels or ()) == 2 else " to ").join(dict.fromkeys(ends)))
    placement: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "xytext": (6, 0), "textcoords": "offset points"}
    ax.annotate(text, (1, baseline + _ROW_HEIGHT / 2), va="center", size="small", color="0.35", **placement)
    return baseline + _ROW_HEIGHT * ((values - low) / (high - low) if high > low else values == 1)


def _format_range(low: float, high: float) -> list[str]:
    """Format both ends with three significant digits, or with as many as tell them apart."""
    digit_count = next((count for count in range(3, 18) if f"{low:.{count}g}" != f"{high:.{count}g}"), 3)
    return [f"{float(f'{end:.{digit_count}g}'):.{max(digit_count, 6)}g}" for end in (low, high)]


def _downsample_to_extrema(times: Array, values: Array) -> tuple[Array, Array]:
    """Reduce a long line to the minimum and maximum of each segment, which preserves its appearance."""
    segment_length = len(values) // _SEGMENT_COUNT
    if segment_length < 4:
        return times, values
    segments = np.pad(values, (0, -len(values) % segment_length), "edge").reshape(-1, segment_length)
    is_missing, starts = np.isnan(segments), np.arange(0, len(values), segment_length)
    extrema = [np.where(is_missing, np.inf, segments).argmin(1), np.where(is_missing, -np.inf, segments).argmax(1)]
    indices = np.unique([0, len(values) - 1, *(starts + extrema[0]), *(starts + extrema[1])])
    return times[indices], values[indices]
