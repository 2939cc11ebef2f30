"""Conversion of text, digits and date parts to times, with pandas."""

import calendar
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..._utils.arrays import Array
from ..._utils.literals import DATE, MISSING_MARKERS, PERIOD, TIME_OF_DAY
from .values import create_cell_error

YEAR = re.compile(r"(?<![\d.,])(1[5-9]\d\d|20\d\d)(?![.,]?\d)")
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
_MONTHS = {month.name[:3].lower(): month.value for month in calendar.Month}
_MONTHS_PER_PERIOD = {"M": 1, "Q": 3, "H": 6}
_MAX_SUMMARY_ROWS = 3
_PART_MAXIMA = {"day of year": 366, "hour": 24, "minute": 59, "second": 60}


def find_time_pattern(column: pd.Series) -> re.Pattern[str] | None:
    """Return the pattern that most of the first cells match, if any is a pattern of dates or times."""
    sample = [str(cell).strip() for cell in column.iloc[:200].dropna().iloc[:20]] if column.dtype.kind == "O" else []
    patterns = (p for p in (TIME_OF_DAY, PERIOD, DATE) if 2 * len([*filter(p.fullmatch, sample)]) > len(sample))
    return next(patterns, None)


def parse_times(column: pd.Series, dayfirst: bool | None, notes: list[str]) -> pd.Index | None:
    """Convert a column of dates or durations. Return None if it has other values, or an unsupported calendar."""
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        index = pd.Index(column if column.dtype.kind in "mM" else column.dt.to_timestamp(), copy=False)
        return index.tz_convert(None) if getattr(index, "tz", None) else index
    if (pattern := find_time_pattern(column)) is None:
        return None
    texts = mask_summary_labels(column).astype("str")
    if pattern is DATE:
        times = _parse_dates(texts, dayfirst, notes)
    else:
        fields = texts.str.strip().str.extract(f"(?i)^(?:{pattern.pattern})$")
        times = _assemble_periods(fields) if pattern is PERIOD else _assemble_durations(fields)
    unparsed = times.isna().copy()
    unparsed[unparsed] = ~texts[unparsed].fillna("").str.strip().str.casefold().isin(MISSING_MARKERS)
    if unparsed.any():
        # Several dates with the shape of a valid one, like Okt 1950 or 2000-02-30, indicate another calendar.
        shapes = texts.dropna().str.replace(r"[^\W\d]{3,}\.?", "a", regex=True).str.replace(r"\d+", "0", regex=True)
        if texts[unparsed].nunique() > 1 and shapes.nunique() == 1:
            return None
        example = "13:05:00" if pattern is TIME_OF_DAY else "2024-01-31"
        raise create_cell_error(texts, unparsed, "among times", f"Use one format, such as {example}.")
    return times


def find_summary_rows(is_missing: Array) -> Array:
    """Return a mask of the first and last few rows in `is_missing`, if they adjoin the ends of the table."""
    is_outer = np.logical_and.accumulate(is_missing) | np.logical_and.accumulate(is_missing[::-1])[::-1]
    return is_outer & (is_outer.sum() <= _MAX_SUMMARY_ROWS)


def mask_summary_labels(column: pd.Series) -> pd.Series:
    """Replace the cells without digits at the ends of a column of times, such as "Total", with missing values."""
    ends = np.clip(np.arange(-_MAX_SUMMARY_ROWS - 1, _MAX_SUMMARY_ROWS + 1), -len(column), len(column) - 1)
    is_label = np.zeros(len(column), dtype=bool)
    is_label[ends] = [not re.search(r"\d", str(cell)) for cell in column.iloc[ends]]
    return column.mask(find_summary_rows(is_label)) if is_label.any() and not is_label.all() else column


def parse_digit_dates(column: pd.Series) -> pd.Index:
    """Parse integers such as 202401, 20240131 or 202401311200 as dates, and keep other values unchanged."""
    if column.dtype.kind in "if" and not (column.iloc[:1] < 10**5).any():
        for low, date_format in (10**5, "%Y%m"), (10**7, "%Y%m%d"), (10**9, "%Y%m%d%H"), (10**11, "%Y%m%d%H%M"):
            if 1.5 * low <= column.min() and column.max() < 2.5 * low:
                with suppress(ValueError, TypeError):
                    return pd.Index(pd.to_datetime(column.astype("Int64").astype("str"), format=date_format))
    return pd.Index(column)


def _parse_dates(texts: pd.Series, dayfirst: bool | None, notes: list[str]) -> pd.DatetimeIndex:
    """Parse the dates in the order of day, month and year that spaces them most evenly."""
    first = texts.iloc[:200].dropna().iloc[0].strip()
    if not (match := re.match(r"\d\d?([-/.])\d\d?[-/.](\d+)", first)) or dayfirst is not None:
        return _convert_dates(texts, first, "day" if match and dayfirst else "month")
    orders = ["month"] * (match[1] != ".") + ["day"] + ["year"] * (len(match[2]) == 2)
    parsed = {order: _convert_dates(texts, first, order) for order in orders}
    anomalies = {order: _count_anomalies(dates) for order, dates in parsed.items()}
    dates = parsed.pop(order := min(parsed, key=lambda key: (anomalies[key], parsed[key].year.nunique())))
    others = [key for key in parsed if anomalies[key][0] == anomalies[order][0] and not parsed[key].equals(dates)]
    tied = [key for key in others if anomalies[key] == anomalies[order] and "year" not in (key, order)]
    if tied and dates.normalize().nunique() > 1:
        fixes = "Pass dayfirst=True or dayfirst=False.", "Convert the column with pandas.to_datetime."
        raise create_cell_error(texts, parsed[tied[0]] != dates, "where the day or the month may come first", *fixes)
    if others:
        notes.append(f"Dates were read with the {order} first: no other order spaces them more evenly.")
    return dates


def _convert_dates(texts: pd.Series, first: str, order: str) -> pd.DatetimeIndex:
    dayfirst, yearfirst = order == "day", order == "year"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas warns if a date contradicts `dayfirst`
        date_format = (not yearfirst and guess_datetime_format(first, dayfirst)) or "mixed"
        date_format = "%b-%y" if re.fullmatch(r"[A-Za-z]{3}-\d\d", first) else date_format  # from a spreadsheet
        date_format = "ISO8601" if date_format.startswith("%Y-%m-%d") else date_format
        cells = texts if date_format == "ISO8601" else texts.str.strip()
        dates = pd.to_datetime(cells.array, "coerce", dayfirst, yearfirst, utc=True, format=date_format)
    if re.search(r"\d{4}", first):
        return dates.tz_localize(None)
    # Two-digit years are parsed into one window of 100 years, which leaves jumps of a century.
    steps = dates.year.to_series().ffill().diff().fillna(0).to_numpy()
    centuries, shifted = np.cumsum(np.where(abs(steps) > 90, -np.sign(steps), 0)), pd.Series(dates)
    for count in range(1, int(np.ptp(centuries)) + 1) if np.ptp(centuries) < 4 else ():
        shifted[centuries == centuries.max() - count] -= pd.DateOffset(years=100 * count)
    return pd.DatetimeIndex(shifted).tz_localize(None)


def _count_anomalies(dates: pd.DatetimeIndex) -> tuple[int, int]:
    """Count the unparsed dates, and the time steps that differ from the median by more than a quarter."""
    steps = dates.dropna().to_series().diff()
    return int(dates.isna().sum()), int((abs(steps - steps.median()) > abs(steps).median() / 4).sum())


def _assemble_periods(fields: pd.DataFrame) -> pd.DatetimeIndex:
    """Return the first day of periods such as 2019Q4, 2016M08 and 2023-W44, from the groups of `PERIOD`."""
    year, unit, number = (fields[first].fillna(fields[other]).str.upper() for first, other in enumerate((5, 3, 4)))
    if (unit == "W").any():
        return pd.DatetimeIndex(pd.to_datetime(year + unit + number + "-1", format="%GW%V-%u", errors="coerce"))
    month = (number.astype(float) - 1) * unit.map(_MONTHS_PER_PERIOD) + 1
    return pd.DatetimeIndex(pd.to_datetime({"year": year.astype(float), "month": month, "day": 1}, errors="coerce"))


def _assemble_durations(fields: pd.DataFrame) -> pd.Index:
    """Return times of day, unwrapped at midnight, or minutes and seconds, from the groups of `TIME_OF_DAY`."""
    days, first, second, third = (fields[group].astype(float) for group in range(4))
    fraction = fields[4].str.replace(",", ".").astype(float)
    first = first.where(fields[5].isna(), first % 12 + 12 * (fields[5].str.lower() == "pm"))
    seconds = (60 * first + second) * np.where(third.isna() & fraction.notna(), 1, 60)
    seconds += 86_400 * days.fillna(0) + third.fillna(0) + fraction.fillna(0)
    steps = seconds.ffill().diff()
    direction = -1 if np.sign(steps).sum() < 0 else 1
    return pd.to_timedelta((seconds + direction * 86_400 * (direction * steps < -43_200).cumsum()).to_numpy(), unit="s")


def assemble_dates(parts: Mapping[str, pd.Series]) -> pd.DatetimeIndex | None:
    """Combine the columns of date `parts`, such as "year" and "month". Return None if they are not valid dates."""
    fields = pd.DataFrame({"month": 1, "day": 1, **parts})
    with suppress(ValueError, OverflowError, TypeError, AttributeError):
        if fields["month"].dtype.kind == "O":
            fields["month"] = fields["month"].str[:3].str.lower().map(_MONTHS)
        elif "quarter" in parts and "month" not in parts:
            fields["month"] = 3 * fields["quarter"].astype("str").str.strip("Qq").astype(float) - 2
        if all(0 <= parts[key].min() <= parts[key].max() <= _PART_MAXIMA[key] for key in parts.keys() & _PART_MAXIMA):
            days = pd.to_timedelta(fields.get("day of year", 1) - 1, unit="D")
            dates = pd.to_datetime(fields.filter(DATE_PARTS).dropna()).reindex(fields.index) + days
            return pd.DatetimeIndex(dates) if dates.count() == fields["year"].count() else None
    return None
