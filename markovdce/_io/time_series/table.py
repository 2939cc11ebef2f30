"""The table in a time series file, as a DataFrame that is indexed by line number."""

import io
import re
from collections import Counter
from functools import partial
from itertools import dropwhile, pairwise, takewhile
from pathlib import Path

import pandas as pd

from ..._utils.errors import InputError, format_names
from ..._utils.literals import detect_decimal_marks, is_value, is_word
from ...series._data.values import LINE
from ..tables.cells import TableRow, read_sheet_rows, split_rows
from ..tables.layout import TableLayout, detect_layout, detect_separator, get_head, is_footnote, pad_row
from ..text import decode_text, format_excerpt, read_bytes
from .binary import BINARY_READERS, read_binary_table

_UNSUPPORTED_EXTENSIONS = (".xls", ".ods", ".npz", ".h5", ".nc", ".zip", ".json")
_BYTES_PER_CHARACTER = 10  # the parser's peak memory
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|mean|average|median|std|min|max)\W*", re.IGNORECASE)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+Z?)?")
_BLOCK_CHARACTERS = 1_500_000
_read_csv = partial(pd.read_csv, header=None, keep_default_na=False, na_values=["", "NaN", "nan", "NA"])


def read_table(
    path: Path,
    notes: list[str],
    names: list[str],
    header: int | None,
    decimal: str | None,
    sheet: str | int | None,
    encoding: str | None,
) -> tuple[pd.DataFrame, set[str]]:
    """Return the columns and the decimal marks. A column without a name is named ""."""
    text = head = separator = ""
    if path.suffix.lower() in _UNSUPPORTED_EXTENSIONS:
        raise InputError(f"A time series cannot be read from a {path.suffix} file. Save the table as .csv or .xlsx.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        rows = read_sheet_rows(path, sheet)
    elif sheet is not None:
        raise InputError("Only a workbook has sheets. Omit `sheet`.")
    elif path.suffix.lower() in BINARY_READERS:
        return read_binary_table(path, notes, names), {decimal or "."}
    else:
        head = get_head(text := decode_text(read_bytes(path, _BYTES_PER_CHARACTER), notes, encoding))
        rows = split_rows(head, separator := detect_separator(head))
    layout = detect_layout(rows, head, header)
    layout = _resolve_numeric_header(rows, layout, notes) if header is None else layout
    _note_skipped([row for row in rows[: layout.start] if row != layout.header], "above", notes)
    if layout.header not in (None, *rows[: layout.start]):
        notes.append("The columns are named after the comments above the data.")
    rows = rows[layout.start :]
    marks = {decimal} if decimal else detect_decimal_marks(cell for row in rows[:24] for cell in row.cells)
    is_regular = text and rows and len(marks) < 2 and separator not in marks
    if is_regular and (parsed := _parse_body(text, separator, rows[0], layout, min(marks, default="."))):
        frame, footer = parsed
    else:
        rows += split_rows(text[len(head) :], separator or ",", head.count("\n") + 1)
        footer = [*takewhile(partial(_is_footer, layout), reversed(rows))][::-1]
        rows = rows[: len(rows) - len(footer)]
        frame = pd.DataFrame([pad_row(row, layout) for row in rows], [row.line for row in rows]).replace("", None)
        if text and (empty := [a.line + 1 for a, b in pairwise(rows) if b.line > a.line + 1]):
            notes.append(f"Lines without data, from line {empty[0]} on, were skipped and do not break the series.")
    _note_skipped(footer, "below", notes)
    if not any(used := [bool(column[:1].count() or column.count()) for _, column in frame.items()]):
        raise InputError("The table has no rows of data. Write one step on each line.")
    if layout.header and len(layout.header.cells) == layout.width - 1 and re.search(r'\n"1".*\n"2"', head):
        layout.header.cells.insert(0, "")  # R's write.table omits the name of its quoted row numbers
    frame.columns = pd.Index(_resolve_names(layout.header, names, used))
    return frame.loc[:, (frame.columns != "") | used].rename_axis(LINE), marks


def _resolve_numeric_header(rows: list[TableRow], layout: TableLayout, notes: list[str]) -> TableLayout:
    """Use the first data row as the header if it numbers the columns, as in "time,1,2,3" or pandas' "0,1,2"."""
    sample = rows[layout.start : layout.start + 4]
    name_count = sum(map(bool, layout.header.cells)) if layout.header else 0
    if len(sample) < 2 or name_count >= layout.width - 1:
        return layout
    first, *others = cells = sample[0].cells
    below = [cell for row in sample[1:] for cell in row.cells]
    if re.fullmatch(r"[^\W\d]\D*", first) and is_word(first) and is_value(below[0]):
        is_header = all(map(is_value, others)) and len(set(others)) == len(others)
    else:
        numbers = cells if first else others
        has_decimals = all(re.search("[.,]", "".join(row.cells)) for row in sample[1:])
        is_header = numbers == list(map(str, range(len(numbers)))) and (not first or has_decimals)
    if is_header:
        return layout._replace(header=sample[0], start=layout.start + 1)
    if not name_count and len(set(filter(str.isdigit, cells))) == len(cells) and not any(map(str.isdigit, below)):
        notes.append(f"Line {sample[0].line} was read as data. If it names the columns, give it as `header`.")
    return layout


def _parse_body(
    text: str, separator: str, first: TableRow, layout: TableLayout, decimal: str
) -> tuple[pd.DataFrame, list[TableRow]] | None:
    """Parse the lines from `first` on with pandas, and return the footer too. Return None for irregular rows."""
    head = get_head(text)
    date_columns = [index for index, cell in enumerate(first.cells) if _ISO_TIME.fullmatch(cell)]
    read_block = partial(_read_csv, sep=separator.replace(" ", r"\s+"), decimal=decimal, parse_dates=date_columns)
    options = {"date_format": "ISO8601", "skip_blank_lines": False, "skipinitialspace": f"{separator} " in head}
    start, stop = sum(len(line) + 1 for line in head.split("\n")[: first.line - 1]), len(text)
    while stop > start:
        last_start = text.rfind("\n", 0, stop - 1) + 1
        if not all(_is_footer(layout, row) for row in split_rows(text[last_start:stop], separator)):
            break
        stop = last_start
    frames = []
    while start < stop:  # in blocks, which bounds the memory of the tokenizer
        block = text[start : (start := text.find("\n", min(start + _BLOCK_CHARACTERS, stop - 1)) + 1)]
        try:
            frames.append(frame := read_block(io.BytesIO(block.encode()), **options))
        except ValueError:
            return None
        # pandas pads short rows, so NaN in the last column may indicate an absent cell.
        is_padded = frame.iloc[:, -1].hasnans and not 0 < block.count(separator) == len(frame) * (layout.width - 1)
        if is_padded or frame.shape[1] != layout.width or "#" in block:
            return None
    if not frames or {"object", "bool"} & set(map(str, (frame := pd.concat(frames, ignore_index=True)).dtypes)):
        return None
    lines = pd.RangeIndex(first.line, first.line + len(frame))
    return frame.set_axis(lines), split_rows(text[stop:], separator, lines.stop)


def _is_footer(layout: TableLayout, row: TableRow) -> bool:
    is_summary = layout.value_columns and _SUMMARY.fullmatch(next(filter(None, row.cells), ""))
    return bool(is_summary) or is_footnote(row.cells, layout)


def _note_skipped(rows: list[TableRow], location: str, notes: list[str]) -> None:
    if rows := [row for row in rows if any(row.cells)]:
        start = f"{rows[0].line} ({format_excerpt(' '.join(filter(None, rows[0].cells)))})"
        subject = f"Line {start} was" if len(rows) == 1 else f"{len(rows)} lines from line {start} on were"
        notes.append(f"{subject} skipped, {location} the data.")


def _resolve_names(header: TableRow | None, given: list[str], used: list[bool]) -> list[str]:
    """Return the name of each column, or "" if it has none. `used` marks the nonempty columns."""
    width, names = len(used) - used[::-1].index(True), []
    if given:
        if len(given) not in (width, sum(used)):
            raise InputError(f"`names` has {len(given)} names, and the table has {width} columns. Name every column.")
        rest = iter(given)
        names = [next(rest) if is_used or len(given) == width else "" for is_used in used[:width]]
    elif header:
        names = [*dropwhile(lambda name: not name, reversed(header.cells))][::-1]
        if len(names) < width or len(names) > len(used):
            raise InputError(
                f"The header on line {header.line} is {'shorter' if len(names) < width else 'longer'} than "
                f"its rows: it has {len(names)} names ({format_names(names)}) for {width} columns, so names could "
                "be misaligned. Correct it, or name all columns with `names`. Prefix a title line with #."
            )
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"Several columns are named {duplicates[0]!r}. Make the names unique, or use `names`.")
    return names + [""] * (len(used) - len(names))
