"""Figures of functions of a chain's state (eigenvectors, committors and memberships), and of implied timescales."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._chain import MarkovChain
from .._coarse_graining.eigenvectors import Eigenvectors
from .._coarse_graining.validation import validate_chain
from .._core.state_space import Name, Names, StateSpace
from .._utils.arrays import Array
from .._utils.errors import InputError, format_names
from .._utils.validation import validate_integer
from ._style import COLOURS, add_font_fallback, add_legend, escape_label, get_line_style, get_or_create_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_CONTOUR_COUNT = 12  # of the stationary distribution
_MAX_MARKED_LABELS = 25


class _Projection:
    """The one or two variables of a figure. The other variables are averaged under the stationary distribution."""

    def __init__(self, chain: MarkovChain, variables: Names | None):
        self._space = space = validate_chain(chain).space
        self.names: list[Name] = space.visible if variables is None else space.resolve_names(variables)
        if len(self.names) not in (1, 2):
            raise InputError(
                f"A figure shows one or two variables. Select them from {format_names(space.visible)} with `variables`."
            )
        self._grid = StateSpace({name: space.labels[name] for name in self.names})
        self._grid.require_memory(16, "A figure")
        self._cells = np.ravel_multi_index([space.get_column(name) for name in self.names], self._grid.shape)
        self._weights = chain.stationary("uniform").probabilities + 1e-300
        self._orders = [np.argsort(self._get_positions(name)) for name in self.names]
        self._positions = [np.sort(self._get_positions(name)) for name in self.names]

    def _get_positions(self, name: Name) -> Array:
        labels = self._space.labels[name]
        return np.asarray(labels, dtype=float) if self._space.is_numeric(name) else np.arange(len(labels))

    def _sum_cells(self, values: Array) -> Array:
        return np.bincount(self._cells, values, self._grid.size).reshape(self._grid.shape)[np.ix_(*self._orders)]

    def average_values(self, values: Array) -> Array:
        """Return the mean of `values` in each cell of the figure, or NaN in one without states."""
        totals = self._sum_cells(self._weights)
        return self._sum_cells(self._weights * values) / np.where(totals > 0, totals, np.nan)

    def validate_columns(self, values: ArrayLike, parameter_name: str) -> Array:
        if (array := np.asarray(values)).ndim != 2 or len(array) != self._space.size:
            raise InputError(
                f"`{parameter_name}` has the shape {array.shape}, but `chain` has {self._space.size:,} states. "
                "Pass the chain on which it was computed."
            )
        return array.real

    def draw_lines(self, lines: Mapping[str, Array], title: str, ax: Axes | None) -> Axes:
        ax, (positions,) = get_or_create_axes(ax, (6, 3.6)), self._positions
        marker = "o" if len(positions) <= _MAX_MARKED_LABELS else None
        for index, (label, values) in enumerate(lines.items()):
            ax.plot(positions, self.average_values(values), label=label, marker=marker, ms=4, **get_line_style(index))
        ax.set_ylabel(title)
        return add_legend(self._label_axes(ax))

    def draw_map(
        self, table: Array, ax: Axes | None, title: str = "", colours: str = "", limits: tuple[float, float] = (0, 1)
    ) -> Axes:
        """Draw `table` as a heat map or, with a last axis of colours, as an image. Add the stationary contours."""
        ax = get_or_create_axes(ax, (5.6, 4.2))
        scale = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]} if colours else {}
        mesh = ax.pcolormesh(*self._positions, table.swapaxes(0, 1), shading="nearest", rasterized=True, **scale)  # type: ignore[arg-type]
        if colours:
            ax.figure.colorbar(mesh, ax=ax, label=title)
        if min(table.shape[:2]) > _MAX_MARKED_LABELS // 2:
            probabilities = self._sum_cells(self._weights)
            energies = -np.ma.log(probabilities / probabilities.max())
            step = max(float(np.quantile(energies.compressed(), 0.5)) / _MAX_CONTOUR_COUNT, 1)
            levels = step * np.arange(1, _MAX_CONTOUR_COUNT + 1)
            ax.contour(*self._positions, energies.T, levels, colors="k", linewidths=0.4, alpha=0.5)
        return self._label_axes(ax)

    def _label_axes(self, ax: Axes) -> Axes:
        for name, axis, positions in zip(self.names, (ax.xaxis, ax.yaxis), self._positions, strict=False):
            axis.set_label_text(escape_label(name))
            if not self._space.is_numeric(name) or len(positions) <= 6:
                labels = (
                    self._space.labels[name] if not self._space.is_numeric(name) else [f"{x:.3g}" for x in positions]
                )
                step = 1 + len(positions) // _MAX_MARKED_LABELS
                axis.set_ticks(positions[::step], list(map(escape_label, labels[::step])))
        return ax


@add_font_fallback
def committor(chain: MarkovChain, values: ArrayLike, *, variables: Names | None = None, ax: Axes | None = None) -> Axes:
    """Draw a committor: a line for one variable, or a heat map with contours of the stationary distribution for two.

    Parameters
    ----------
    chain : MarkovChain
        The chain.
    values : array_like
        The result of `markovdce.compute_committor` on it.
    variables : str or sequence of str, optional
        The one or two variables to show, by default all. The others are averaged under the stationary distribution.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    projection, space, array = _Projection(chain, variables), chain.space, np.asarray(values)
    if array.shape == space.shape:
        array = (array.ravel() if space.codes is None else array[tuple(space.codes.T)])[:, None]
    vector = projection.validate_columns(array, "values")[:, 0]
    if len(projection.names) == 1:
        return projection.draw_lines({"": vector}, "committor", ax)
    return projection.draw_map(projection.average_values(vector), ax, "committor", "RdBu_r")


@add_font_fallback
def eigenvectors(
    chain: MarkovChain,
    modes: Eigenvectors,
    index: int | None = None,
    *,
    variables: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the real parts of right eigenvectors: lines for one variable, or a heat map of one mode for two.

    Parameters
    ----------
    chain : MarkovChain
        The chain.
    modes : Eigenvectors
        The result of `markovdce.compute_eigenvectors` on it.
    index : int, optional
        The column to draw. By default, lines show every mode but the stationary one, and a heat map shows mode 1.
    variables : str or sequence of str, optional
        The one or two variables to show, by default all. The others are averaged under the stationary distribution.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(modes, Eigenvectors):
        raise InputError(f"`modes` must be the result of md.compute_eigenvectors, got a {type(modes).__name__}.")
    projection = _Projection(chain, variables)
    count = (vectors := projection.validate_columns(modes.right, "modes.right")).shape[1]
    indices = range(min(1, count - 1), count) if index is None else [validate_integer(index, "index", 0)]
    if indices[0] >= count:
        raise InputError(f"`index` must be below the number of modes, {count}, got {index!r}.")
    if len(projection.names) == 1:
        return projection.draw_lines({f"mode {k}": vectors[:, k] for k in indices}, "right eigenvector", ax)
    table = projection.average_values(vectors[:, indices[0]])
    limit = float(np.nanquantile(abs(table), 0.95)) or 1.0  # the values in improbable corners can be much larger
    return projection.draw_map(table, ax, f"right eigenvector {indices[0]}", "RdBu_r", (-limit, limit))


@add_font_fallback
def metastable_sets(
    chain: MarkovChain, memberships: ArrayLike, *, variables: Names | None = None, ax: Axes | None = None
) -> Axes:
    """Draw memberships: a line for each set for one variable, or a map that mixes the sets' colours for two.

    Parameters
    ----------
    chain : MarkovChain
        The chain.
    memberships : array_like
        The result of `markovdce.find_metastable_sets` on it.
    variables : str or sequence of str, optional
        The one or two variables to show, by default all. The others are averaged under the stationary distribution.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib import colormaps, colors

    projection = _Projection(chain, variables)
    lines = {f"set {k}": column for k, column in enumerate(projection.validate_columns(memberships, "memberships").T)}
    if len(projection.names) == 1:
        return projection.draw_lines(lines, "membership", ax)
    count = len(lines)
    palette = (
        colors.to_rgba_array(COLOURS[:count]) if count < len(COLOURS) else colormaps["turbo"](np.linspace(0, 1, count))
    )
    palette = 0.75 * palette + 0.25  # lighter, so that the contours are visible
    tables = np.stack([projection.average_values(column) for column in lines.values()], axis=-1)
    ax = projection.draw_map(np.nan_to_num(tables @ palette).clip(0, 1), ax)
    for label, colour in zip(lines, palette, strict=True):
        ax.fill([], [], color=colour, label=label)
    return add_legend(ax)


@add_font_fallback
def timescales(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw implied timescales against the lag, with their errors. In the grey region, they are shorter than the lag.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of `markovdce.estimate_timescales`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not {"lag", "mode", "timescale", "error"} <= set(getattr(table, "columns", ())) or table.empty:
        raise InputError("`table` must be a result of md.estimate_timescales that has at least one row.")
    ax, table = get_or_create_axes(ax, (6, 3.8)), table.sort_values("lag")
    lags, times = table["lag"].to_numpy(float), table["timescale"].to_numpy()
    visible = np.append(times[np.isfinite(times) & (times > 0)], lags)
    low, high = visible.min() / 2, visible.max() * 2
    for index, (mode, rows) in enumerate(table[np.isfinite(times)].groupby("mode")):
        style = get_line_style(index)
        ax.plot(rows["lag"], rows["timescale"], marker="o", ms=4, label=f"mode {mode}", **style)
        bounds = ((rows["timescale"] + sign * rows["error"]).clip(low, high) for sign in (-1, 1))
        ax.fill_between(rows["lag"], *bounds, color=style["color"], alpha=0.2, linewidth=0)
    ax.fill_between(lags, low, lags, color="0.9", zorder=0)
    ax.set(xscale="log", yscale="log", xlabel="lag", ylabel="implied timescale", ylim=(low, high))
    return add_legend(ax)
