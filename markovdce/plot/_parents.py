"""The figure of a ranking of candidate parents."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ._style import COLOURS, add_font_fallback, escape_label, get_or_create_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..series._ranking import Ranking

_MAX_BAR_COUNT = 30


@add_font_fallback
def parents(ranking: Ranking, ax: Axes | None = None) -> Axes:
    """Draw a ranking of candidate parents as bars of −log₁₀ p.

    The first 30 variables are drawn, with the most likely parent at the top.

    Parameters
    ----------
    ranking : markovdce.series.Ranking
        A result of `md.series.rank_parents`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = ranking.variables[:_MAX_BAR_COUNT]
    ax = get_or_create_axes(ax, (5.0, 1.4 + 0.25 * len(table)))
    ax.barh(range(len(table)), -np.log10(table["p_value"].clip(lower=1e-300)), color=COLOURS[0])
    ax.set_yticks(range(len(table)), [escape_label(name) for name in table["variable"]])
    suffix = f" (the first {len(table)} of {len(ranking.variables)})" * (len(table) < len(ranking.variables))
    ax.set(xlabel="−log₁₀ p", title=f"Parents of {escape_label(ranking.target)}{suffix}", ylim=(len(table) - 0.4, -0.6))
    return ax
