"""Colours, labels, legends and axes that all figures share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.display import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colour-blind-safe palette of Okabe and Ito.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINE_STYLES = ("-", "--", ":", "-.")
_CJK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "WenQuanYi Zen Hei")


def add_font_fallback[**Arguments](draw: Callable[Arguments, Axes]) -> Callable[Arguments, Axes]:
    """Wrap `draw` so that Chinese, Japanese and Korean labels fall back to an installed CJK font."""

    @wraps(draw)
    def draw_with_fallback(*arguments: Arguments.args, **options: Arguments.kwargs) -> Axes:
        from matplotlib import font_manager
        from matplotlib.text import Text

        ax = draw(*arguments, **options)
        installed = set(font_manager.get_font_names())
        fallback_fonts = [font for font in _CJK_FONTS if font in installed]
        for text in ax.findobj(Text):
            if max(text.get_text(), default="") >= "\u2e80":
                text.set_fontfamily([*text.get_fontfamily(), *fallback_fonts])
        return ax

    return draw_with_fallback


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax` or, if it is None, the axes of a new figure of `size` inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour and dash pattern of line `index`. The styles repeat after 28 lines."""
    cycle_index, colour_index = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour_index], "linestyle": _LINE_STYLES[cycle_index % len(_LINE_STYLES)]}


def escape_label(name: object) -> str:
    """Escape `name` so that matplotlib neither parses it as mathtext nor omits it from a legend."""
    text = escape_unprintable(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def format_node_label(node: object) -> str:
    """Format a variable or a (variable, time) node: ("x", 2) becomes x(2)."""
    return escape_label(f"{node[0]}({node[1]})" if isinstance(node, tuple) and len(node) == 2 else node)


def add_legend(ax: Axes) -> Axes:
    """Add a legend to the right of the axes, if any artist has a label."""
    if count := len(ax.get_legend_handles_labels()[1]):
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + (count - 1) // 16, fontsize="small")
    return ax


def draw_curves(ax: Axes, lines: Mapping[str, tuple[Any, Any]], max_labelled_count: int) -> Axes:
    """Draw (x, y) `lines` by label: the `max_labelled_count` largest in colour, and the others in grey."""
    ranked = sorted(lines, key=lambda name: -np.abs(lines[name][1]).max())
    for rank, name in enumerate(ranked):
        if rank < max_labelled_count:
            marker = "os^vDPX"[rank % 7] if len(lines[name][0]) <= 25 else None
            z_order = 3 - rank / len(ranked)  # the largest curve is drawn on top
            ax.plot(*lines[name], label=escape_label(name), marker=marker, ms=4, zorder=z_order, **get_line_style(rank))
        else:
            label = f"{len(ranked) - max_labelled_count} others" if rank == max_labelled_count else None
            ax.plot(*lines[name], label=label, color="0.8", linewidth=0.7, zorder=1)
    return add_legend(ax)
