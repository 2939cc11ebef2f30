"""Display of user-supplied names as literal text in terminals, figures and notebooks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

MAX_DISPLAY_ROWS = 32


def escape_unprintable(name: object) -> str:
    """Escape the control characters in `name`, which could otherwise control a terminal or corrupt an SVG."""
    text = str(name)
    return text if text.isprintable() else repr(text)[1:-1]


def count_supported_decimals(error: float) -> int:
    """Return the decimal position of the leading digit of a finite `error` > 0. It is negative from 10 upward."""
    return -math.floor(math.log10(round_error_up(error)) + 1e-9)


def round_error_up(error: float) -> float:
    """Round `error` up to one significant digit, so that the printed error also covers the true value."""
    if not 1e-300 < error < 1e300:
        return error
    mantissa, exponent = f"{error:.6e}".split("e")
    return float(f"{math.ceil(float(mantissa))}e{exponent}")


def format_supported_digits(value: float, error: float) -> str:
    """Format `value` with at most 10 digits, and none after the leading digit of `error`; one if `error` is inf."""
    if 0 < error < math.inf:
        value = round(float(value), count_supported_decimals(error)) + 0.0  # adding 0 turns −0.0 into 0.0
    return f"{float(f'{value:.1g}') if error == math.inf else value:.10g}"


def format_error(error: float) -> str:
    return f"{round_error_up(error):g}"


def format_html_text(text: str) -> str:
    """Return `text` as HTML that preserves line breaks and wraps long lines."""
    return f'<pre style="white-space:pre-wrap">{escape(text)}</pre>'


def format_html_table(caption: str, columns: Mapping[Any, Sequence[Any]], row_count: int | None = None) -> str:
    """Return the first rows of `columns` as HTML. `row_count` is the total, if `columns` is already truncated."""
    body = [
        _format_row("td", cells)
        for cells in zip(*(column[:MAX_DISPLAY_ROWS] for column in columns.values()), strict=True)
    ]
    omitted_count = (row_count or max(map(len, columns.values()))) - len(body)
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # MathJax must not interpret dollar signs in names
        f"<p>{escape(caption)}</p><table><thead>{_format_row('th', columns)}</thead><tbody>{''.join(body)}</tbody>"
        f"</table>{f'<p>and {omitted_count:,} more rows</p>' if omitted_count else ''}</div>"
    )


def _format_row(tag: str, cells: Iterable[Any]) -> str:
    texts = (f"{cell:.6g}" if isinstance(cell, float) else escape(escape_unprintable(cell)) for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in texts) + "</tr>"
