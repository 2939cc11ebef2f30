"""Detection of the separator, header, body and footer of a table: a matrix or a time series."""

import re
from collections import Counter
from functools import cache
from itertools import islice
from statistics import multimode
from typing import NamedTuple

from ..._utils.errors import InputError
from ..._utils.literals import MISSING_MARKERS, is_value, is_word
from .cells import COMMENT, TableRow, split_rows

_HEAD_ROW_COUNT = 400
_HEAD = re.compile(rf"(?:(?:[#%@].*)?\n)*+(?:.*\n){{0,{_HEAD_ROW_COUNT}}}")
_SAMPLE_SIZE = 16
_SEPARATOR = re.compile("[\t;|,]")
_UNIT = re.compile(r"[(\[].*[)\]]|.*[°%/µ].*|[mkn]?([smgVAWl]|Hz|Pa)|cm|K|min|ppm|bpm|deg ?C|units?|-|")


class TableLayout(NamedTuple):
    """The location and shape of the data within the rows of a file."""

    header: TableRow | None
    start: int  # the index of the first row of data
    width: int
    value_columns: list[int]  # the columns of numbers or times


def get_head(text: str) -> str:
    """Return the leading comments and the next `_HEAD_ROW_COUNT` lines, from which the layout is detected."""
    return next(_HEAD.finditer(text))[0]


def detect_separator(head: str) -> str:
    """Return the separator that leaves the fewest words. Commas rank low because they may be decimal marks."""
    lines = (line[:2000] for line in reversed(head.split("\n")) if re.search(r"\w", line) and not COMMENT.match(line))
    sample, scores = "\n".join(islice(lines, _SAMPLE_SIZE)).replace(",\t", ","), {}
    for separator in filter((sample + ";").__contains__, "\t;|, "):  # an absent separator gives one column
        rows = [row.cells for row in split_rows(sample, separator)]
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if width > 1 and separator in "\t;|" and 3 * count > 2 * len(rows):
            return separator
        # A word counts twice if it contains another separator.
        words = [(1 + bool(_SEPARATOR.search(cell))) / len(row) for row in rows for cell in filter(is_word, row)]
        scores[separator] = round(sum(words), 6), width <= 1
    return min(scores, key=scores.__getitem__)


def detect_layout(rows: list[TableRow], text: str = "", header_line: int | None = None) -> TableLayout:
    """Detect the layout of the first `rows` of `text`. `header_line` is 0 for no header, or None to detect it."""
    rows = rows[:_HEAD_ROW_COUNT]
    nonempty = [row.cells for row in rows if any(row.cells)]
    if not (last_half := nonempty[len(nonempty) // 2 :]):
        raise InputError("There is no table of numbers. Write one row on each line, with commas between cells.")
    widths = [len(cells) for cells in last_half[-4 * _SAMPLE_SIZE :] if any(map(is_value, cells))]
    width, value_columns = max(multimode(widths or map(len, last_half))), []
    for index, column in enumerate(zip(*(cells for cells in last_half if len(cells) == width), strict=True)):
        sample = [*islice((cell for cell in column if cell.casefold() not in MISSING_MARKERS), _SAMPLE_SIZE)]
        value_columns += [index] * (2 * sum(map(is_value, sample)) > len(sample))
    if header_line is None:
        header, start = _find_header(rows, width, value_columns) if value_columns else _find_text_header(rows, width)
        header = header or (_find_commented_header(text, rows[start]) if rows[start:] else None)
    elif not header_line:
        header, start = None, next(index for index, row in enumerate(rows) if len(row.cells) == width)
    elif header := next((row for row in rows if row.line == header_line), None):
        start = rows.index(header) + 1
    else:
        raise InputError(f"`header` is {header_line!r}, and that line has no names. Line numbers start at 1.")
    return TableLayout(header, start, width, value_columns)


def _find_header(rows: list[TableRow], width: int, value_columns: list[int]) -> tuple[TableRow | None, int]:
    """Return the header and the index of the first data row.

    The data start below the last text row that precedes three consecutive numeric rows. An ambiguous row is treated
    as data, where an invalid cell raises an error, and not as a title, which would be skipped.
    """

    @cache
    def count_cells(index: int) -> tuple[int, int]:  # the values and the words
        cells = [rows[index].cells[column] for column in value_columns if column < len(rows[index].cells)]
        return sum(map(is_value, cells)), sum(map(is_word, cells))

    def is_numeric(index: int) -> bool:
        return count_cells(index)[0] > max(count_cells(index)[1], len(value_columns) / 2)

    def find_start(stop: int) -> int:
        return max((index + 1 for index in range(stop) if count_cells(index)[1] > count_cells(index)[0]), default=0)

    indices, filled = range(len(rows)), [len(row.cells) - row.cells.count("") for row in rows]
    first_numeric = next(filter(is_numeric, indices), min(1, len(rows) - 1))
    start = find_start(next((i for i in indices[:-2] if all(map(is_numeric, indices[i : i + 3]))), first_numeric))
    if start > 1 and is_numeric(start - 2) and len(rows[start - 2].cells) == width:
        start = find_start(first_numeric)
    while start < len(rows) - 1 and _is_title(rows[start].cells, width):
        start += 1
    above = [i for i in range(start) if count_cells(i)[1] and filled[i] >= min(2, len(value_columns))]
    last = above[-1] if above else 0
    if not above or (2 * filled[last] < len(value_columns) and len(rows[last].cells) == width):
        return None, start
    cells = rows[last].cells
    are_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells) or len(set(cells)) < len(cells) - 1
    if are_units and last - 1 in above and filled[last - 1] >= max(filled[last], width - 1):
        last -= 1
    return rows[last], start


def _is_title(cells: list[str], width: int) -> bool:
    """Return whether a row directly above the data is empty, a line of dashes, or a caption."""
    if len(cells) != width:
        return not any(cells) or (is_word(cells[0]) and 2 * sum(map(is_word, cells)) >= len(cells))
    return set(cells) <= {"", "-"} or (not any(cells[1:]) and width > 2 and is_word(cells[0]))


def _find_text_header(rows: list[TableRow], width: int) -> tuple[TableRow | None, int]:
    """Locate the header of a table without numbers: none of its cells recurs in the same column."""
    index = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) >= min(width, 2)), 0)
    recurs = any(a == b for row in rows[index + 1 :] for a, b in zip(rows[index].cells, row.cells, strict=False))
    return (None, index) if recurs else (rows[index], index + 1)


def _find_commented_header(text: str, first_row: TableRow) -> TableRow | None:
    """Return the names in a comment directly above the data, as numpy.savetxt writes them, or in Grace's legends."""
    above = text.split("\n", first_row.line - 1)[:-1]
    comment = above[-1].strip() if above and above[-1].lstrip().startswith(("#", "%")) else ""
    candidates = [row.cells for separator in "\t;|, " for row in split_rows(comment.lstrip("#% "), separator)]
    if legends := re.findall(r'(?m)^@\s*s\d+\s+legend\s+"(.*)"', "\n".join(above)):
        candidates.append(["time", *legends])
    unique = (cells for cells in candidates if len(set(cells)) == len(cells) == len(first_row.cells))
    return next((TableRow(first_row.line - 1, cells) for cells in unique if not any(map(is_value, cells))), None)


def is_footnote(cells: list[str], layout: TableLayout) -> bool:
    """Return whether a row below the data is empty or a footnote."""
    words = [cell for cell in cells if cell]
    if not words or not is_word(words[0]):
        return not words
    if len(cells) != layout.width:
        return 2 * sum(map(is_word, words)) >= len(words) or 0 in layout.value_columns
    return len(words) == 1 < len(layout.value_columns)


def pad_row(row: TableRow, layout: TableLayout) -> list[str]:
    """Return a cell for each column. Raise InputError if a value is absent, or if an additional cell is not empty."""
    if len(row.cells) == (width := layout.width):
        return row.cells
    if any(row.cells[width:]) or (any(row.cells) and len(row.cells) <= max(layout.value_columns, default=width - 1)):
        fix = "Give every row a cell for each column, with the same separator throughout."
        raise InputError(f"Line {row.line} has {len(row.cells)} cells where other rows have {width}. {fix}")
    return (row.cells + [""] * width)[:width]
