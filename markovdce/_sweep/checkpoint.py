"""The CSV checkpoint of a sweep. It contains only complete points, and is read to resume the sweep."""

import csv
import io
import os
import time
from typing import Any

from .._effects.pairwise import COLUMNS
from .._io.csv_writer import unescape_formula, write_csv
from .._io.files import open_atomic, parse_path
from .._io.text import read_text
from .._utils.errors import InputError

type SweepRow = tuple[Any, ...]  # one cell for each of RESULT_COLUMNS
RESULT_COLUMNS = [*COLUMNS, "failure"]
FINGERPRINT_COLUMN = "fingerprint"  # only in the file: the digest of the system and the options of a point


class SweepCheckpoint:
    """The rows of each completed point, by point index. They are saved to `path` unless it is None.

    A point's fingerprint is None if it is unknown, as in a file without that column.
    """

    def __init__(self, path: str | os.PathLike[str] | None, points: list[dict[str, Any]]):
        self._path, self._points = None if path is None else parse_path(path), points
        self._next_write_time = 0.0
        self.rows_by_point: dict[int, list[SweepRow]] = {}
        self.fingerprints: dict[int, str | None] = {}
        if self._path is not None and self._path.suffix.lower() != ".csv":
            raise InputError(f"`output` must be a path that ends in .csv, got {str(self._path)!r}.")
        if self._path is not None and self._path.is_file() and self._path.stat().st_size:
            try:
                self._load_rows(read_text(self._path))
            except ValueError, KeyError, csv.Error, OSError:
                raise self.create_mismatch_error("is not the output of a sweep over these points") from None

    def create_mismatch_error(self, problem: str) -> InputError:
        return InputError(f"{self._path} {problem}, so it was not modified. Remove it, or change `output`.")

    def _load_rows(self, text: str) -> None:
        header, *rows = ([unescape_formula(cell) for cell in row] for row in csv.reader(io.StringIO(text)) if row)
        required_columns = [*self._points[0], *(name for name in RESULT_COLUMNS if name != "method")]
        if [name for name in header if name not in ("method", FINGERPRINT_COLUMN)] != required_columns:
            raise ValueError(header)
        index_by_point = {
            tuple(map(str, point.values())): point_index for point_index, point in enumerate(self._points)
        }
        for cells in (dict(zip(header, row, strict=True)) for row in rows):
            point_index = index_by_point[tuple(cells[name] for name in self._points[0])]
            if not cells["failure"]:  # a failed point is recomputed
                parsed = {"horizon": _parse_horizon(cells["horizon"]), "failure": None}
                parsed |= {name: float(cells[name]) for name in ("value", "error")}
                self.rows_by_point.setdefault(point_index, []).append(tuple(map((cells | parsed).get, RESULT_COLUMNS)))
                self.fingerprints[point_index] = cells.get(FINGERPRINT_COLUMN) or None

    def build_columns(self) -> dict[str, list[Any]]:
        rows = [
            (*self._points[point_index].values(), *row)
            for point_index in sorted(self.rows_by_point)
            for row in self.rows_by_point[point_index]
        ]
        return {name: [row[index] for row in rows] for index, name in enumerate([*self._points[0], *RESULT_COLUMNS])}

    def add_point(self, point_index: int, rows: list[SweepRow], fingerprint: str | None) -> None:
        self.rows_by_point[point_index], self.fingerprints[point_index] = rows, fingerprint
        if time.monotonic() >= self._next_write_time:
            self.write_file()

    def write_file(self) -> None:
        if self._path is None:
            return
        start_time, text, columns = time.monotonic(), io.StringIO(), self.build_columns()
        columns[FINGERPRINT_COLUMN] = [
            self.fingerprints[index] for index, rows in sorted(self.rows_by_point.items()) for _ in rows
        ]
        write_csv(
            columns | {name: [_format_parameter(value) for value in columns[name]] for name in self._points[0]}, text
        )
        with open_atomic(self._path) as file:
            file.write(text.getvalue().encode())
        # This limits writing to about 5% of the run time.
        self._next_write_time = time.monotonic() + 20 * (time.monotonic() - start_time)


def _format_parameter(value: object) -> float | str:
    return value if isinstance(value, int | float) else str(value)


def _parse_horizon(text: str) -> Any:
    if text.startswith("("):
        return tuple(_parse_horizon(part.strip()) for part in text.strip("(,)").split(","))
    return text if text == "rate" else int(text) if text.isdigit() else float(text)
