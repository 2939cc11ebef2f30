"""CSV output in which text cells cannot be interpreted as spreadsheet formulas."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

type Columns = Mapping[str, Sequence[Any]]

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def write_csv(columns: Columns, stream: TextIO) -> None:
    """Write `columns` to `stream` as CSV, escaping formula-like text."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows(zip(*map(_escape_column, columns.values()), strict=True))


def _escape_column(column: Sequence[object]) -> Iterable[object]:
    return map(escape_formula, column) if str in set(map(type, column)) else column


def escape_formula(cell: object) -> object:
    """Prefix formula-like text with an apostrophe, which spreadsheets read as a text marker."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_PREFIXES) else cell


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text != escape_formula(text) and text.startswith("'") else text
