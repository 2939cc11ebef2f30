"""Reader of time series in delimited text, workbooks and binary files."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from ..._utils.errors import InputError, emit_note, format_names, make_unknown_error
from ...series._data.dates import find_time_pattern
from ...series._data.row_order import UNEVEN_NOTE, compute_row_order, validate_wide_format
from ...series._data.table import Table, split_table
from ...series._data.time_columns import UNNAMED_INDEX, Columns
from ...series._data.time_series import ENVIRONMENT, TIME, TRIAL
from ...series._data.values import CHECK_CODES, MAX_LABEL_COUNT, parse_cells, validate_numbers
from ..files import parse_path, wrap_read_errors
from ..text import parse_number
from .reshaping import join_on_time, stack_months
from .table import read_table


def read_series(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    columns: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    header: int | None = None,
    time: str | None = None,
    trial: str | None = None,
    missing: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    time_direction: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    r"""Read a time series from delimited text (also as .gz), or from an .xlsx, .npy, .mat or .parquet file.

    The separator, the decimal mark, comments, titles and the header are detected from the file. Columns without a
    header are named x1, x2 and so on.

    Parameters
    ----------
    path : str, path-like or list of these
        Path of a table with one row for each time step, or with a row for each year and a column for each month.
        Several files are joined on time, and the other options apply to each of them.
    columns : sequence of str, optional
        The variables to keep. By default, all columns except time columns, empty columns and free text are kept.
    names : sequence of str, optional
        A name for every column. These replace the names in the header.
    header : int, optional
        Line number of the header, starting at 1, or 0 if the file has no header.
    time : str, optional
        Name of the time column.
    trial : str, optional
        Name of the column that identifies the trials. It is renamed to `repetition`.
    missing : float, str, list or dict, optional
        A missing-value code such as -9999, a list of codes, or a dict from column name to either. An empty list
        declares that there are no codes, and disables their detection.
    decimal : {".", ","}, optional
        The decimal mark. It is required if the file has only ambiguous numbers, such as 1,250.
    dayfirst : bool, optional
        Whether the day precedes the month. It is required if the file has only ambiguous dates, such as 01/02/2024.
    sheet : str or int, optional
        Name or zero-based index of the worksheet.
    time_direction : {"forward", "backward"}, optional
        Whether larger numbers in the time column are later or earlier. It is required for a rising age or depth.
    encoding : str, optional
        The text encoding, such as "cp1251". By default, text that is not UTF-8 or UTF-16 is read as Windows-1252.

    Returns
    -------
    pandas.DataFrame
        One row for each time step. Dates, times or row numbers become the index `time`, and empty cells become NaN.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous, or if a value resembles a missing-value code and is not
        declared in `missing`.

    Warns
    -----
    Note
        One warning lists all skipped lines and columns, and all assumptions.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import markovdce as md
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "river.csv")
    ...     _ = path.write_text("Date;rain;flow\n30.01.2024;0,5;12\n31.01.2024;-99;14")
    ...     md.read_series(path, missing=-99).to_dict("list")
    {'rain': [0.5, nan], 'flow': [12, 14]}
    """
    notes, selected = list[str](), _convert_to_list(columns)
    options = names, header, time, trial, missing, decimal, dayfirst, sheet, time_direction, encoding
    paths = list(map(parse_path, path if isinstance(path, list | tuple) and path else [cast(str, path)]))
    if len(paths) == 1:
        frame = _read_file(paths[0], notes, selected, *options)
    else:
        frame = join_on_time([_read_file(each, notes, [], *options) for each in paths], paths, notes)
        if unknown := [name for name in selected if name not in frame]:
            raise make_unknown_error("column", unknown[0], frame.columns)
        frame = frame[selected] if selected else frame
    if notes:
        emit_note(" ".join(notes))
    return frame


def _read_file(
    path: Path,
    all_notes: list[str],
    selected: list[str],
    names: Sequence[str] | None,
    header: int | None,
    time: str | None,
    trial: str | None,
    missing: Any,
    decimal: str | None,
    dayfirst: bool | None,
    sheet: str | int | None,
    time_direction: str | None,
    encoding: str | None,
) -> pd.DataFrame:
    notes: list[str] = []
    with wrap_read_errors(path):
        if decimal not in (None, ".", ","):
            raise make_unknown_error("decimal mark", decimal, [".", ","])
        frame, marks = read_table(path, notes, _convert_to_list(names), header, decimal, sheet, encoding)
        frame.columns = pd.Index(_name_columns(list(frame)))
        for name in *selected, *filter(None, [time, trial]), *(missing if isinstance(missing, Mapping) else ()):
            if name not in frame:
                raise make_unknown_error("column", name, frame.columns)
        if trial not in (None, TRIAL) and TRIAL in frame:
            raise InputError(f"Both {trial!r} and {TRIAL!r} identify the trials. Rename or remove one.")
        keys: list[Hashable] = [trial, TRIAL, ENVIRONMENT]
        codes = {name: missing.get(name) if isinstance(missing, Mapping) else missing for name in frame}
        for name in list(frame):
            try:
                frame[name] = _parse_column(frame[name], marks, _convert_to_list(codes[name]))
            except InputError:
                if not selected or name in (*selected, *keys, time):
                    raise
        table = split_table(frame, keys, notes, time=time, dayfirst=dayfirst, time_direction=time_direction)
        variables = _select_variables(table, [name for name in selected if name != time], notes)
        unchecked = [name for name in variables if codes[name] is not None and not _convert_to_list(codes[name])]
        for name, column in variables.items():
            validate_numbers(column, name not in unchecked)
        frame = _build_frame(table, variables, trial, notes)
        frame = frame if selected else stack_months(frame, path, notes)
    frame.attrs = {CHECK_CODES: False} if unchecked else {}
    all_notes += [f"{path}: {' '.join(notes)}"] * bool(notes)
    return frame


def _build_frame(table: Table, variables: Columns, trial: str | None, notes: list[str]) -> pd.DataFrame:
    key = next((name for name in (trial, TRIAL, *table.keys) if name in table.keys and name != ENVIRONMENT), None)
    arrays = {TRIAL if name == key else name: column.array for name, column in (table.keys | variables).items()}
    frame = pd.DataFrame(arrays, None if table.times is None else table.times.rename(TIME), copy=False)
    if ENVIRONMENT in frame:  # experiments need not be evenly spaced
        return frame[frame.index.notna() | frame[list(variables)].notna().any(axis=1).to_numpy()]
    if table.times is not None:
        # The estimators report an unusable table, but they cannot see the columns that are dropped here.
        validate_wide_format({k: v for k, v in table.variables.items() if k not in variables}, table.times, table.trial)
        with suppress(InputError):
            validate_wide_format(variables, table.times, table.trial)
            order_notes: list[str] = []
            compute_row_order(table.times, table.trial, order_notes)
            notes += [note for note in order_notes if note.startswith(UNEVEN_NOTE)]
    return frame


def _name_columns(names: list[str]) -> list[str]:
    """Name the unnamed columns. Under a header, an unnamed first column is the index that pandas or R wrote."""
    result = [UNNAMED_INDEX] * (any(names) and not names[0])
    for position, name in list(enumerate(names, 1))[len(result) :]:
        key = name.casefold() if name.casefold() in (ENVIRONMENT, TRIAL) else name or f"x{position}"
        while key in result or (not name and key in names):
            key += "_"
        result.append(key)
    return result


def _parse_column(column: pd.Series, marks: set[str], missing: list[object]) -> pd.Series:
    """Parse a column of text unless it contains times, and replace the codes in `missing` with NaN."""
    if column.dtype.kind == "O" and not find_time_pattern(column):
        column = parse_cells(column, marks, set(map(str, missing)))
    codes = [parse_number(str(code)) for code in missing if code != ""]
    return column.mask(column.isin(codes)) if codes and column.dtype.kind != "O" else column


def _select_variables(table: Table, selected: list[str], notes: list[str]) -> Columns:
    """Return the `selected` columns or, by default, those that are not empty, free text or identifiers."""
    if selected:
        return {name: (table.variables | table.time_columns)[name] for name in selected if name not in table.keys}
    variables = {
        name: column
        for name, column in table.variables.items()
        if (column[:1].count() or column.count())
        and (column.dtype.kind != "O" or 1 < column.nunique() <= max(MAX_LABEL_COUNT, column.count() // 2))
    }
    if skipped := [name for name in table.variables if name not in variables]:
        notes.append(f"Columns that are empty or contain free text were skipped: {format_names(skipped)}.")
    if not variables:
        raise InputError("The table has no variables. Give a column of numbers or labels for each.")
    return variables


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) and not isinstance(value, str) else [] if value is None else [value]
