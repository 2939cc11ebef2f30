"""Matrices in .csv, .tsv and .xlsx files, with or without labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from scipy import sparse

from ..._chain import MarkovChain
from ..._utils.arrays import Array, get_entry_rows
from ..._utils.errors import InputError, format_names
from ..._utils.literals import is_value
from ..tables.cells import TableRow, read_sheet_rows, split_rows
from ..tables.layout import detect_layout, detect_separator, get_head, is_footnote, pad_row
from ..text import format_excerpt, parse_number, read_text
from .normalization import PERCENTAGE_NOTE, build_matrix_chain, is_generator
from .rounding import count_printed_digits

type Labels = Sequence[str | int]

_BLANKS = {"", "-", "–", "—"}
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}([.,]0*)?")
_TOTAL = re.compile(r"((grand|row|column) )?(totals?|sums?):?", re.IGNORECASE)
_R_INDEX = re.compile(r"\[(?:(\d+),|,(\d+))\]|\A> [A-Za-z].*(?=\n )")  # R's [1,], [,1] and prompt
_THOUSANDS = re.compile(r"[+−-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_csv(path: Path, notes: list[str], *, transpose: bool = False, encoding: str | None = None) -> MarkovChain:
    """Read a transition matrix or a generator from delimited text."""
    text = _R_INDEX.sub(r"\1\2", read_text(path, notes, encoding))
    return _build_chain(split_rows(text, detect_separator(get_head(text))), text, notes, transpose)


def read_xlsx(path: Path, notes: list[str], *, transpose: bool = False, sheet: str | int | None = None) -> MarkovChain:
    """Read a transition matrix or a generator from a worksheet."""
    return _build_chain(read_sheet_rows(path, sheet), "", notes, transpose)


def _build_chain(rows: list[TableRow], text: str, notes: list[str], transpose: bool) -> MarkovChain:
    table = _extract_table(_join_column_blocks([row for row in rows if any(row.cells)]), text)
    table = _drop_totals(_arrange_columns(table, notes), notes)
    has_header, has_index = _detect_labels(table)
    body = [TableRow(line, cells[has_index:]) for line, cells in table[has_header:]]
    header = _parse_labels(table[0].cells[has_index:], f"the header on line {table[0].line}") if has_header else []
    row_labels = _parse_labels([row.cells[0] for row in table[has_header:]], "the first column") if has_index else []
    labels, order = _match_labels(header, row_labels, notes)
    width = len(table[0].cells) - has_index
    if not body or len(body) != width:
        raise InputError(
            f"Without labels, the table on lines {table[0].line} to {table[-1].line} has {len(body):,} rows "
            f"and {width:,} columns. Give each state one row and one column, fill in missing labels, "
            "and remove totals."
        )

    def format_row(row: int) -> str:
        return f"Row {labels[row]!r} (line {body[row].line})" if labels else f"The row on line {body[row].line}"

    def format_column(column: int) -> str:
        return f"Column {labels[column]!r}" if labels else f"Column {column + 1}"

    values = np.array([_parse_row(row, format_row(index), header) for index, row in enumerate(body)])
    matrix = sparse.csr_array(values[:, order].T if transpose else values[:, order])

    def count_digits() -> Array:
        digits = np.array([[count_printed_digits(cell) for cell in row.cells] for row in body])[:, order]
        return (digits.T if transpose else digits)[get_entry_rows(matrix), matrix.indices]

    if is_generator(matrix):
        _validate_decimal_marks(body)
    if any(cell.endswith("%") for row in body for cell in row.cells):
        notes.append(PERCENTAGE_NOTE)
    if any(not _BLANKS.isdisjoint(row.cells) for row in body):
        notes.append("Empty cells and dashes were read as 0.")
    return build_matrix_chain(
        matrix,
        format_column if transpose else format_row,
        notes,
        {"state": labels} if labels else None,
        count_digits,
    )


def _join_column_blocks(rows: list[TableRow]) -> list[TableRow]:
    """Join the blocks of columns in which R prints a wide matrix. Each block has a header and all row labels."""
    labels = [row.cells[0] for row in rows]
    if len(rows) < 4 or labels[1] not in labels[3:] or len(rows[0].cells) >= len(rows[1].cells):
        return rows
    blocks = list(batched(rows, labels.index(labels[1], 3) - 1, strict=False))
    if any([row.cells[0] for row in block[1:]] != labels[1 : len(blocks[0])] for block in blocks):
        return rows
    return [
        TableRow(row.line, row.cells + [cell for part in parts for cell in part.cells[bool(index) :]])
        for index, (row, *parts) in enumerate(zip(*blocks, strict=True))
    ]


def _extract_table(rows: list[TableRow], text: str) -> list[TableRow]:
    """Return the header, if any, and the body, without titles, footnotes and empty columns."""
    layout = detect_layout(rows, text)
    table = rows[layout.start :]
    while table and is_footnote(table[-1].cells, layout):
        table.pop()
    if not any(parse_number(cell) is not None for row in table for cell in row.cells):
        raise InputError("There is no table of numbers. Write one row on each line, with commas between cells.")
    if len(above := [row for row in rows[: layout.start] if sum(map(is_value, row.cells)) > 1]) > 1:
        raise InputError(f"Lines {above[0].line} and {table[0].line} start different tables. Remove one of them.")
    table = [layout.header, *table] if layout.header else table
    if len(table) == layout.width == len(table[0].cells) + 1:  # R omits the corner cell
        table[0] = TableRow(table[0].line, ["", *table[0].cells])
    cells = [pad_row(row, layout) for row in table]
    used = [column for column in range(layout.width) if any(row[column] for row in cells)]
    return [TableRow(row.line, [padded[column] for column in used]) for row, padded in zip(table, cells, strict=True)]


def _arrange_columns(table: list[TableRow], notes: list[str]) -> list[TableRow]:
    """Move the label column to the front, and drop the columns of free text."""
    names = [cell.casefold() for cell in table[0].cells]
    texts = {
        column: {row.cells[column].casefold() for row in table[1:]}
        for column in range(len(names))
        if all(parse_number(row.cells[column]) is None for row in table[1:])
    }
    first = next((column for column, cells in texts.items() if cells <= set(names) and cells - _BLANKS), 0)
    if len(table) < 3 or first not in texts:
        return table
    comments = [column for column in texts if column != first and names[column] not in texts[first]]
    comments = [column for column in comments if texts[column] - _BLANKS]
    if comments:
        notes.append(f"Columns of text were skipped: {format_names([table[0].cells[c] for c in comments])}.")
    order = [first, *(column for column in range(len(names)) if column != first and column not in comments)]
    return [TableRow(line, [cells[column] for column in order]) for line, cells in table]


def _drop_totals(table: list[TableRow], notes: list[str]) -> list[TableRow]:
    """Drop a last row or column of totals, unless the values show that it is a state named "total"."""
    row, column = (bool(_TOTAL.fullmatch(cell)) for cell in (table[-1].cells[0], table[0].cells[-1]))
    is_state = row and column and not all((parse_number(cells[-1]) or 0) > 0.9 for _, cells in table[1:-1])
    if is_state or not (row or column) or min(len(table), len(table[0].cells)) < 3:
        return table
    notes.append(f"The {' and '.join(['row'] * row + ['column'] * column)} of totals was skipped.")
    return [TableRow(line, cells[: len(cells) - column]) for line, cells in table[: len(table) - row]]


def _detect_labels(table: list[TableRow]) -> tuple[bool, bool]:
    """Return whether the first row and the first column are labels. Integers are, if the rest is then square."""
    header, row_labels = table[0].cells, [row.cells[0] for row in table]
    has_header, has_index = _are_words(header[1:] or header), _are_words(row_labels[1:] or row_labels)
    extra_rows = (len(row_labels) - has_header) - (len(header) - has_index)
    if extra_rows == 1 and not has_header:
        return _are_names(header[has_index:]), has_index
    if extra_rows == -1 and not has_index:
        return has_header, _are_names(row_labels[has_header:])
    if not (has_header or has_index) and len(header) > 2 and parse_number(header[0]) is None:
        are_equal = set(header[1:]) == set(row_labels[1:]) and len(set(header)) == len(header)
        return (are_equal or (_are_names(header[1:]) and _are_names(row_labels[1:])),) * 2
    return has_header, has_index


def _are_words(cells: list[str]) -> bool:
    """Return whether most cells are non-numeric, so that a single mistyped number is not read as a label."""
    return 2 * sum(parse_number(cell) is None and cell.lower() not in {*_BLANKS, "nan"} for cell in cells) > len(cells)


def _are_names(cells: list[str]) -> bool:
    """Return whether the cells are distinct integers or words, and so unlikely to be probabilities."""
    distinct = len(set(cells)) == len(cells)
    return distinct and all(_INTEGER.fullmatch(cell) or (cell and parse_number(cell) is None) for cell in cells)


def _parse_labels(cells: list[str], location: str) -> Labels:
    if "" in cells:
        raise InputError(f"Label {cells.index('') + 1} in {location} is empty. Label every state or none.")
    labels: Labels = [unicodedata.normalize("NFC", cell) for cell in cells]
    if all(_INTEGER.fullmatch(cell) for cell in cells):
        labels = [int(re.split("[.,]", cell)[0]) for cell in cells]
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"The label {label!r} occurs {count} times in {location}. Labels must be unique.")
    return labels


def _match_labels(header: Labels, row_labels: Labels, notes: list[str]) -> tuple[Labels, list[int] | slice]:
    """Return the state labels and the column index of each."""
    if not header or not row_labels:
        return header or row_labels, slice(None)
    columns = {str(label): column for column, label in enumerate(header)}
    rows = dict.fromkeys(map(str, row_labels))
    if columns.keys() == rows.keys():
        return row_labels, [columns[label] for label in rows]
    folded = {label.casefold(): column for label, column in columns.items()}
    if len(folded) == len(header) == len(row_labels) and folded.keys() == {label.casefold() for label in rows}:
        notes.append("The labels of rows and columns differ in letter case, and were matched case-insensitively.")
        return row_labels, [folded[label.casefold()] for label in rows]
    for names, numbers in (header, row_labels), (row_labels, header):  # pandas and R number the unlabelled axis
        is_index = numbers in (list(range(len(names))), list(range(1, len(names) + 1)))
        if is_index and isinstance(names[0], str) and columns.keys().isdisjoint(rows):
            return names, slice(None)
    unmatched = {"row": [x for x in columns if x not in rows], "column": [x for x in rows if x not in columns]}
    problems = [f"There is no {axis} of numbers for {format_names(x)}." for axis, x in unmatched.items() if x]
    raise InputError(f"{' '.join(problems)} Give each state a row and a column with the same label, and remove totals.")


def _parse_row(row: TableRow, name: str, header: Labels) -> Array:
    values = [0.0 if cell in _BLANKS else parse_number(cell) for cell in row.cells]
    if None in values:
        column = values.index(None)
        raise InputError(
            f"{name} has {format_excerpt(row.cells[column])} in column {header[column] if header else column + 1!r}. "
            "Write a finite number, such as 0.25, 1/4 or 25%."
        )
    return np.array(values)


def _validate_decimal_marks(body: list[TableRow]) -> None:
    """Reject ambiguous rates such as 1,200: the row sums to 0 with a decimal mark or a thousands separator."""
    decimal_commas = any("," in cell and not _THOUSANDS.fullmatch(cell) for row in body for cell in row.cells)
    for line, cell in ((row.line, cell) for row in body for cell in row.cells):
        if ("." if decimal_commas else ",") in cell and _THOUSANDS.fullmatch(cell):
            raise InputError(
                f"Line {line} has {cell!r}, which may contain a decimal mark or a thousands separator. "
                "Write the rates with decimal points and no thousands separators."
            )
