"""Output of results as a formatted table, CSV or JSON."""

import io
import json
import math
import re
import sys
from collections.abc import Container, Iterable
from itertools import zip_longest
from typing import NamedTuple
from unicodedata import east_asian_width

import click

from ..._io.csv_writer import Columns, write_csv
from ..._utils.display import count_supported_decimals, escape_unprintable, format_supported_digits

_MIN_VISIBLE_ERROR = 5e-5  # half of the last decimal
_KEYWORD_PATTERN = re.compile(r"`(?:--)?(?P<quoted>\w+)=?`|(?<= )(?P<name>\w+)=(?P<value>True|False|'\w+'|(?=[ ,]))")


class DisplayTable(NamedTuple):
    """The arguments of `print_table`."""

    columns: Columns
    left_column_count: int = 1


class PreformattedText(str):
    """Text whose line breaks and spaces are preserved."""


def print_note(text: str) -> None:
    """Print a note to stderr, unless an earlier note of the command contains it."""
    context = click.get_current_context(silent=True)
    printed = context.meta.setdefault("notes", []) if context else []
    if not any(text in earlier for earlier in printed):
        printed.append(text)
        click.echo(f"Note: {replace_keywords_with_options(text)}", err=True)


def replace_keywords_with_options(message: str) -> str:
    """Replace the Python keyword arguments in `message` with the options of the running command."""
    context = click.get_current_context(silent=True)
    if context is None:
        return message
    command = context.command
    if isinstance(command, click.Group):
        command = command.get_command(context, context.invoked_subcommand or "") or command
    options = {name for option in command.params for name in [*option.opts, *option.secondary_opts]}

    def format_option(match: re.Match[str]) -> str:
        name, value = (match["quoted"] or match["name"]).replace("_", "-"), match["value"] or "True"
        option = f"--no-{name}" if value == "False" else f"--{name}"
        if option not in options:
            return match[0]
        return option if value in ("True", "False") else f"{option} {value[1:-1]}"

    return _KEYWORD_PATTERN.sub(format_option, message)


def format_decimal(value: float, error: float = 0.0) -> str:
    """Format `value` with four decimals or in scientific notation, but with no digit that `error` does not support.

    A value within an error that is too small to show is "0".
    """
    if abs(value) <= error < _MIN_VISIBLE_ERROR:
        return "0"
    is_fixed_point = 1e-3 <= abs(value) < 1e6
    if error == math.inf or (math.isfinite(value) and error > (1e-4 if is_fixed_point else abs(value) / 10)):
        if is_fixed_point and error < 0.9:
            return f"{value:z.{count_supported_decimals(error)}f}"
        return format_supported_digits(value, error)
    return f"{value:.4f}" if is_fixed_point else f"{value:.1e}"


def format_probabilities(probabilities: Iterable[float], error: float) -> list[str]:
    """Format probabilities that each have `error`. A rounding error is relative, so it hides no small probability."""
    return [format_decimal(probability, error if error > 1e-6 else 0) for probability in probabilities]


def format_label(label: object) -> str:
    """Format a label. A float, such as the centre of a grid cell, gets six significant digits."""
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Append underscores to `name` until it is not in `existing_names`."""
    return make_unique_name(f"{name}_", existing_names) if name in existing_names else name


def print_table(columns: Columns, left_column_count: int = 1) -> None:
    """Print `columns` under headers of one or more lines. The first `left_column_count` are left-aligned."""
    headers = list(zip_longest(*(reversed(name.split("\n")) for name in columns), fillvalue=""))[::-1]
    padded = []
    for index, column in enumerate(columns.values()):
        header = [escape_unprintable(line[index]) for line in headers]
        cells = [escape_unprintable(cell) for cell in column]
        width = max(map(_get_display_width, header + cells))
        lines = [*header, "-" * width, *cells]
        pad = str.ljust if index < left_column_count else str.rjust
        padded.append([pad(line, width + len(line) - _get_display_width(line)) for line in lines])
    click.echo("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def print_records(columns: Columns, output_format: str) -> None:
    """Print `columns` at full precision, as "csv" or "json", in UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if output_format == "csv":
        write_csv(columns, sys.stdout)
    else:
        rows = zip(*(map(_encode_json_value, column) for column in columns.values()), strict=True)
        records = (json.dumps(dict(zip(columns, row, strict=True))) for row in rows)
        sys.stdout.write("[\n" + ",\n".join(records) + "\n]\n")


def _get_display_width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(character) in "WF") for character in text)


def _encode_json_value(cell: object) -> object:
    """Replace NaN and infinities, which JSON cannot represent."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else "Infinity" if cell > 0 else "-Infinity"
    return cell
