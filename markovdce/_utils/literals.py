"""Recognition of the numbers, times and missing-value markers in the cells of a table."""

import math
import re
from collections.abc import Iterable

MISSING_LABELS = {"", "na", "n/a", "nan", "null", "#n/a", "#nv", "<na>", "nat"}
MISSING_MARKERS = MISSING_LABELS | {"-", "--", "–", "—", ".", "none"}  # in numeric columns
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(\d{{4}}[-/]\d\d?|\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d\d?/\d{{4}}|(\w+,? )?(\d+[- ]?)?{_MONTH}[- ,]*\d[\d ,]*)"
    r"([T ,]+\d\d?:\d\d(:\d\d,\d+)?[^,;\t]*)?",
    re.IGNORECASE,
)
PERIOD = re.compile(r"(\d{4})[-_/: ]?([QMWH])(\d\d?)|([QMWH])(\d\d?)[-_/ ](\d{4})", re.IGNORECASE)
TIME_OF_DAY = re.compile(r"(?:(\d+) days? )?(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?([ap]m)?", re.IGNORECASE)
# Fractions, and values that are invalid but are not words of a header.
_OTHER_VALUE = re.compile(r"\d+/\d+|[+-]?inf(inity)?|#.*[!?]|\?|[０-９．％]+", re.IGNORECASE)
# For each decimal mark: a number with optional thousands separators, and its translation to Python's syntax.
_NUMBER_FORMATS = {
    mark: (
        re.compile(
            rf"[+−-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d*)([{mark}]\d*)?([eEdD][+−-]?\d+)? ?%?"
        ),
        str.maketrans(f"{mark}−dD", ".-ee", f"{other}'’%"),
    )
    for mark, other in (".,", ",.")
}


def parse_localized_number(cell: str, mark: str) -> float:
    """Parse a number whose decimal mark is `mark`. Return NaN for any other text.

    >>> [parse_localized_number(cell, ",") for cell in ["1.234,5", "1,0D+01", "25 %", "1.5"]]
    [1234.5, 10.0, 0.25, nan]
    """
    pattern, translation = _NUMBER_FORMATS[mark]
    if not pattern.fullmatch(cell):
        return math.nan
    return float("".join(cell.translate(translation).split())) / (100 if cell.endswith("%") else 1)


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that are unambiguously decimal in some cell: the comma is in 12,5 but not in 1,250."""
    valid_marks = ([mark for mark in ".," if _NUMBER_FORMATS[mark][0].fullmatch(cell)] for cell in cells)
    return {marks[0] for marks in valid_marks if len(marks) == 1}


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a time of day."""
    patterns = _NUMBER_FORMATS["."][0], _NUMBER_FORMATS[","][0], DATE, TIME_OF_DAY, PERIOD, _OTHER_VALUE
    return len(cell) <= 60 and any(pattern.fullmatch(cell) for pattern in patterns)


def is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING_MARKERS and not is_value(cell)
