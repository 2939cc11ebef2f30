"""The values of one column of a file or a DataFrame: numbers, labels and missing values."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..._utils.literals import MISSING_LABELS, MISSING_MARKERS, detect_decimal_marks, parse_localized_number

LINE = "line of the file"  # the name of the index of a table that is being read from a file
CHECK_CODES = "check_missing_codes"  # a key of DataFrame.attrs
MAX_LABEL_COUNT = 16
_DECORATED_NUMBER = re.compile(r"\W{0,2}\d+[.,]\d+.*")
_NINES = [float(f"{'9' * left}.{'9' * right}") for left in range(9) for right in range(5) if left + right > 1]
_MISSING_CODES = {*_NINES, *(-code for code in _NINES), -9.0, -7777.0, -8888.0, -32767.0, -32768.0}
_MIN_FILL_VALUE = 1e20  # fill values of netCDF and similar formats are at least this large
_BLOCK_SIZE = 2**16
_OUTLIER_FACTOR = 20  # times the range of the other values


def create_cell_error(column: pd.Series, mask: Array, problem: str, file_fix: str, frame_fix: str = "") -> InputError:
    """Return the error for the first cell in `mask`. `frame_fix` replaces `file_fix` for a DataFrame."""
    row, cell = column.index[np.argmax(mask)], column.iloc[np.argmax(mask)]
    text = f"{cell:.15g}" if column.dtype.kind in "iuf" and np.isfinite(cell) else repr(str(cell)[:40])
    location, fix = (f"Line {row}", file_fix) if column.index.name == LINE else (f"Row {row} (from 0)", frame_fix)
    return InputError(f"{location} has {text} in column {column.name!r}, {problem}. {fix or file_fix}")


def parse_cells(column: pd.Series, marks: Collection[str] = (), missing: Collection[str] = ()) -> pd.Series:
    """Parse a column of text as numbers or, if most cells are words, as labels. `marks` are decimal marks."""
    codes, distinct = column.factorize()
    texts = np.array([*(str(cell).strip() for cell in distinct.tolist()), ""], dtype=object)  # NaN has the code -1
    is_missing = np.array([text.casefold() in MISSING_MARKERS or text in missing for text in texts])
    marks = marks if len(marks) == 1 else detect_decimal_marks(texts[:2000])
    mark = "," if set(marks) == {","} else "."
    values = np.asarray(pd.to_numeric(texts[:-1], errors="coerce")) if mark == "." else np.full(len(distinct), np.nan)
    if values.dtype.kind == "i" and codes.min() >= 0 and not is_missing[:-1].any():
        return pd.Series(values[codes], column.index, name=column.name)
    values = np.where(is_missing, np.nan, np.append(values, np.nan))
    unparsed = np.isnan(values) & ~is_missing
    values[unparsed] = [parse_localized_number(text, mark) for text in texts[unparsed]]
    invalid = ~np.isfinite(values) & ~is_missing
    # Categorical labels may mix letters and digits, like the sleep stages W, 1, 2, 3 and R.
    is_mixed = len(distinct) <= MAX_LABEL_COUNT and invalid.sum() > 1 and all(map(str.isalpha, texts[invalid]))
    is_mixed = is_mixed and np.bincount(codes[codes >= 0])[invalid[:-1]].min() > 2
    if is_mixed or invalid[codes].sum() > np.isfinite(values)[codes].sum():
        if invalid.sum() > MAX_LABEL_COUNT and _DECORATED_NUMBER.fullmatch(texts[invalid][0]):
            fix = "Write numbers with one decimal mark and without units."
            raise create_cell_error(column, invalid[codes], "which is not a number", fix)
        labels = [None if text.casefold() in MISSING_LABELS or text in missing else text for text in texts]
        return pd.Series(np.array(labels, dtype=object)[codes], column.index, name=column.name)
    if invalid.any():
        fix = "Write a finite number or, if it is a missing-value code, "
        raise create_cell_error(column, invalid[codes], "among numbers", f"{fix}pass it as `missing`.", f"{fix}NaN.")
    if not marks and (ambiguous := np.array(["," in text for text in texts]) & ~is_missing).any():
        fixes = "Give the decimal mark as `decimal`.", "Convert the column to numbers."
        raise create_cell_error(column, ambiguous[codes], "where the comma may mark decimals or thousands", *fixes)
    return pd.Series(values[codes], column.index, name=column.name)


def validate_numbers(column: pd.Series, check_codes: bool) -> None:
    """Raise InputError for an infinite number or, if `check_codes`, for an undeclared code such as −9999."""
    values = np.asarray(column) if column.dtype.kind in "iuf" else np.empty(0)
    for code in _find_extremes(values) if len(values) else ():
        if np.isinf(code):
            raise create_cell_error(column, values == code, "which is infinite", "Write NaN if it is missing.")
        if check_codes and _is_missing_code(code, values):
            problem = f"an outlier that resembles a missing-value code ({np.sum(values == code):,} in all)"
            fix = "If it is one, pass {}. If it is a measurement, {}."
            file_fix = fix.format(f"missing={code:.15g} (--missing={code:.15g})", "pass missing=[] (--missing none)")
            frame_fix = fix.format(f"frame.replace({code!r}, np.nan)", f"set frame.attrs[{CHECK_CODES!r}] = False")
            raise create_cell_error(column, values == code, problem, file_fix, frame_fix)


def _find_extremes(values: Array) -> set[float]:
    """Return the minimum and the maximum. Both read each block while it is in the CPU cache."""
    blocks = (values[start : start + _BLOCK_SIZE] for start in range(0, len(values), _BLOCK_SIZE))
    extremes = np.array([(np.fmin.reduce(block), np.fmax.reduce(block)) for block in blocks])
    return {float(np.fmin.reduce(extremes[:, 0])), float(np.fmax.reduce(extremes[:, 1]))}


def _is_missing_code(code: float, values: Array) -> bool:
    """Return whether the extreme value `code` is a conventional code or a repeated integer, far from other values."""
    is_conventional = code in _MISSING_CODES or code == -1 or abs(code) >= _MIN_FILL_VALUE
    if code % 1 and not is_conventional:
        return False
    sample = np.setdiff1d(values[:: len(values) // 500 + 1], [code, *_MISSING_CODES]).astype(float)
    if len(sample := sample[~np.isnan(sample)]) <= MAX_LABEL_COUNT and not is_conventional:
        return False
    if len(sample) and not code < 0 <= sample[0] and abs(sample - code).min() <= np.ptp(sample) / _OUTLIER_FACTOR:
        return False  # the sample shows that `code` is not isolated
    present = values[~np.isnan(values)]
    count = np.count_nonzero(present == code)
    if not len(others := present[~np.isin(present, [code, *_MISSING_CODES])].astype(float)):
        return code <= -99 and count == len(present)
    low, high = others.min(), others.max()
    distance, span = max(low - code, code - high), high - low
    if not is_conventional:
        return bool(count > 1 and distance > _OUTLIER_FACTOR * span)
    if abs(code) >= _MIN_FILL_VALUE:
        return bool(abs(code) > 1e6 * max(-low, high))
    if code == -1:  # the only negative value among counts or amounts
        return bool(low >= 0 and count > 2 + 2 * np.count_nonzero(others < 1) and len(np.unique(others)) > 16)
    if not span:
        return code <= -99
    if str(code).count("9") in (1, 2):  # measurements are often 0.99 or 99
        return bool(distance > span)
    return bool(distance > span / 2 or code < 0 <= low or (count > 2 and distance > span / 20))
