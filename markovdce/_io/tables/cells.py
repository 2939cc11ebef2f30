"""The rows of delimited text and of worksheets."""

import csv
import io
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import ZipFile

from ..._utils.errors import InputError, format_names, make_unknown_error
from ..text import parse_number

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

# Spreadsheet error values, such as #N/A, also start with # and must not match. Grace (.xvg) commands start with @.
COMMENT = re.compile(r'[ \t]*"?(#(?![A-Z/0]+[!?]|N/A|NV\b)|%|//|```|sep=|\|[ :]*---|@(\s|TYPE|target))| *$')


class TableRow(NamedTuple):
    """The cells of one row, with its line number."""

    line: int  # in the file or the sheet, from 1
    cells: list[str]


def split_rows(text: str, separator: str, first_line: int = 1) -> list[TableRow]:
    """Split the lines that are not blank or comments. If `separator` is a space, any whitespace separates cells."""
    lines = io.StringIO(text)
    stripped = (re.sub("[\t\xa0]", " ", line).strip() for line in lines) if separator == " " else lines
    content = ("" if COMMENT.match(line) else line for line in stripped)
    reader = csv.reader(content, delimiter=separator, skipinitialspace=True)
    try:
        return [TableRow(first_line - 1 + reader.line_num, list(map(str.strip, cells))) for cells in reader if cells]
    except csv.Error as error:
        raise InputError(f"The text is not a table ({error}). Check for an unclosed quote.") from None


def read_sheet_rows(path: Path, sheet: str | int | None) -> list[TableRow]:
    """Read the rows of the worksheet with this name or index; by default, of the only one with numbers."""
    sheets = _read_sheets(path, data_only=False)
    names = list(sheets)
    if sheet is None:
        candidates = [name for name in names if any(map(_has_numbers, sheets[name]))] or names[:1]
        if len(candidates) > 1:
            raise InputError(f"The sheets {format_names(candidates)} all contain numbers. Choose one with sheet=.")
        sheet = candidates[0]
    if (name := names[sheet] if isinstance(sheet, int) and 0 <= sheet < len(names) else str(sheet)) not in sheets:
        raise make_unknown_error("sheet", sheet, names)
    rows = sheets[name]
    if formulas := [cell for cells in rows for cell in cells if cell.data_type == "f"]:
        rows = _read_sheets(path, data_only=True)[name]
        # XlsxWriter saves 0 for each formula and requests a calculation. An empty result has the data type "str".
        with ZipFile(path) as archive:
            placeholders = (None, 0) if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else (None,)
        for formula in formulas:
            if (cell := rows[formula.row - 1][formula.column - 1]).value in placeholders and cell.data_type == "n":
                raise InputError(
                    f"The formula in cell {formula.coordinate} was never calculated. Open and save the workbook in a "
                    "spreadsheet program, or replace the formulas with numbers."
                )
    width = max(map(len, rows), default=0)
    return [TableRow(line, _format_cells(cells) + [""] * (width - len(cells))) for line, cells in enumerate(rows, 1)]


def _has_numbers(cells: tuple[ReadOnlyCell, ...]) -> bool:
    return any(cell.data_type == "f" or parse_number(str(cell.value)) is not None for cell in cells)


def _read_sheets(path: Path, data_only: bool) -> dict[str, list[tuple[ReadOnlyCell, ...]]]:
    from openpyxl import load_workbook

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # warnings about styles, which are not read
        try:
            for sheet in load_workbook(file, read_only=True, data_only=data_only).worksheets:
                sheet.reset_dimensions()  # some programs write incorrect dimensions
                sheets[sheet.title] = list(sheet.rows)
        except Exception as error:  # openpyxl propagates the exceptions of its zip and XML parsers
            raise InputError(f"The file is not a readable workbook ({error}). Save it again as .xlsx.") from None
    return sheets


def _format_cells(cells: tuple[ReadOnlyCell, ...]) -> list[str]:
    """Format the values, with the 15 significant digits of a spreadsheet."""
    values = ("" if cell.value is None else cell.value for cell in cells)
    return [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values]
