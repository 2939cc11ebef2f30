"""Detection of the columns of a file or a DataFrame that give the time of each row."""

import re
from collections.abc import Hashable, Iterator
from enum import IntEnum

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from ..._utils.errors import InputError, format_names, make_unknown_error
from .dates import (
    DATE_PARTS,
    YEAR,
    assemble_dates,
    find_time_pattern,
    mask_summary_labels,
    parse_digit_dates,
    parse_times,
)
from .row_order import compute_steps, convert_to_numbers
from .values import LINE, MAX_LABEL_COUNT, create_cell_error

type Columns = dict[Hashable, pd.Series]
type _DateLayout = dict[str, Hashable]  # the column of each part, such as "year"

_TIME_NAME = re.compile(r"(time|date|date[ _]?time|time_?stamp)( ?[(\[].*|[ _](m?s|sec|min|h))?")
# These names denote time or row numbers only if the values agree: T may be a temperature.
_POSSIBLE_TIME_NAME = re.compile(
    r"(.*[\W_])?(time|date|datetime|zeit|datum|(time)?stamp|year)([\W_].*)?|(t|ts|step|frame|sec|seconds|minutes?"
    r"|hours?|days?|weeks?|months?|quarter|period|years|yr|jahr|generation)( ?[(\[].*)?"
)
_ROW_NAME = re.compile(r"(n|sample|index|row|id)( ?[(\[].*)?|unnamed: 0")
_AGE_NAME = re.compile(r"(?<![a-z])(age|depth|[a-z]{0,5}bp|b2k|bce?|k(a|yr)|m(a|yr)|ago|before|remaining)(?![a-z])")
_CYCLE_NAME = re.compile("period|quarter|month|week|day|hour|minute|sec|local")
_MIN_STEP_COUNT = 8  # a shorter monotonic sequence may be accidental
UNNAMED_INDEX = "Unnamed: 0"  # pandas' name for a first column without a header


class _Kind(IntEnum):
    """The kinds of time column, from the most to the least reliable."""

    DATE, TIME, INFERRED, UNPARSED, AGE, ROW_NUMBER = range(1, 7)  # an age may count backward


def find_times(
    columns: Columns,
    trial: Array | None,
    notes: list[str],
    time: Hashable | None = None,
    dayfirst: bool | None = None,
    time_direction: str | None = None,
    counter: pd.RangeIndex | None = None,
) -> tuple[pd.Index | None, list[Hashable]]:
    """Return the time of each row, and the names of all time columns.

    `counter` is an index that acts as a column `time`. The other options are those of `read_series`.
    """
    if time_direction not in (None, "forward", "backward"):
        raise make_unknown_error("time_direction", time_direction, ["forward", "backward"])
    times = {name: index for name in columns if (index := parse_times(columns[name], dayfirst, notes)) is not None}
    times |= {} if counter is None else {"time": counter}
    kinds = {name: _Kind.DATE if index.dtype.kind == "M" else _Kind.TIME for name, index in times.items()}
    times |= (combined := _combine_columns(columns, times, trial, time is None))
    kinds |= dict.fromkeys(combined, _Kind.DATE)
    for position, (name, column) in enumerate(columns.items()):
        if name not in kinds and time in (None, name) and (kind := _classify_column(column, trial, position == 0)):
            kinds[name] = kind
    if time is None and min(kinds.values(), default=_Kind.ROW_NUMBER) == _Kind.ROW_NUMBER:
        kinds |= {name: _Kind.INFERRED for name in columns if _is_restarting_time(name, columns, trial)}
    if not (names := sorted(kinds, key=lambda name: (kinds[name], name != "time"))) and time is None:
        return None, []
    # A date that is constant for many rows, such as that of a session, yields to a finer time.
    precise = [name for name in names if kinds[name] <= _Kind.INFERRED]
    candidates = columns | times
    finer = (name for name in precise if (head := candidates[name][:5000]).nunique() > len(head) / 50)
    primary = time or next(finer, names[0])
    # Any other column of an uncertain kind is a variable, unless it is a row number or the source of the time.
    uncertain = [name for name in names if kinds[name] > _Kind.TIME and name not in (primary, UNNAMED_INDEX)]
    magnitudes = {name: abs(convert_to_numbers((times | columns)[name])) for name in (primary, *uncertain) if uncertain}
    ages = [n for n in uncertain if kinds[n] == _Kind.AGE and not np.array_equal(magnitudes[n], magnitudes[primary])]
    variables = ages + [name for name in uncertain if not compute_steps(columns[name], trial).all()]
    names = [primary, *(name for name in names if name not in (primary, *variables))]
    if inferred := [n for n in names if (n in combined or kinds.get(n, 0) > _Kind.TIME) and n != UNNAMED_INDEX]:
        notes.append(f"Read as time or row numbers, not as variables: {format_names(inferred)}.")
    if primary in times:
        return times[primary], names
    if (column := columns[primary]).dtype.kind not in "iuf":
        _validate_unparsed_times(column, trial, notes)
        return pd.Index(mask_summary_labels(column)), names
    if kinds.get(primary) == _Kind.AGE and time_direction is None:
        time_direction = _infer_direction(column, trial, notes)
    return pd.Index(0 - column.astype(float)) if time_direction == "backward" else parse_digit_dates(column), names


def is_time_level(level: pd.Index) -> bool:
    """Return whether a level of a DataFrame's index has times, or a name that may denote time."""
    name = _normalize_name(level.name)
    has_time_name = _POSSIBLE_TIME_NAME.fullmatch(name) or _AGE_NAME.search(name)
    if has_time_name or level.dtype.kind in "mM" or isinstance(level, pd.PeriodIndex):
        return True
    if level.dtype.kind == "i":  # years, newest first
        return level.is_monotonic_decreasing and 1500 < level.min() < level.max() < 2100
    return level.dtype.kind == "O" and bool(find_time_pattern(column := pd.Series(level)) or _has_years(column))


def _normalize_name(name: Hashable) -> str:
    """Return `name` in lower case, with camel case converted to snake case."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", str(name)).casefold()


def _is_restarting_time(name: Hashable, columns: Columns, trial: Array | None) -> bool:
    """Return whether column `name` has the times of stacked trials: it rises in each trial, and resets between them.

    A cycle, such as the hour of the day, does the same. It counts only if another column changes exactly at the resets.
    """
    text = _normalize_name(name)
    if not (_POSSIBLE_TIME_NAME.fullmatch(text) or _ROW_NAME.fullmatch(text)):
        return False
    steps = compute_steps(columns[name], trial)
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if not (steps.all() and len(rises) >= max(_MIN_STEP_COUNT, 2 * len(falls)) and len(falls)):
        return False
    if falls.min() < 2 * np.median(rises):
        return False
    if _POSSIBLE_TIME_NAME.fullmatch(text) and name != "T" and not _CYCLE_NAME.search(text):
        return True
    codes = (pd.Series(column.factorize()[0]) for column in columns.values())
    return any(np.array_equal(compute_steps(key, trial) != 0, steps < 0) for key in codes)


def _has_years(column: pd.Series) -> bool:
    sample = set(map(str, column.iloc[:: len(column) // 50 + 1].dropna()))
    return len(sample) > min(MAX_LABEL_COUNT, len(column) / 2) and all(map(YEAR.search, sample))


def _combine_columns(
    columns: Columns, times: dict[Hashable, pd.Index], trial: Array | None, may_assemble: bool
) -> dict[Hashable, pd.Index]:
    """Map the name of each column that is part of a date, such as an hour beside a day, to the complete dates."""
    columns_by_part = {part: name for name in columns if (part := str(name).casefold()) in (*DATE_PARTS, "quarter")}
    days, hours = ([name for name, index in times.items() if index.dtype.kind == kind] for kind in "Mm")
    if days:
        dates = times[days[0]]
        parts = [
            name for part, name in columns_by_part.items() if np.array_equal(columns[name], getattr(dates, part, ()))
        ]
        if hours and dates.is_normalized:
            dates, parts = dates + times[hours[0]] % pd.Timedelta(days=1), [*parts, hours[0]]
        elif "hour" in columns_by_part and dates.is_normalized and dates.has_duplicates:
            offsets = pd.to_timedelta(columns[columns_by_part["hour"]].to_numpy(), unit="h", errors="coerce")
            dates, parts = dates + offsets, [*parts, columns_by_part["hour"]]
        return dict.fromkeys([days[0], *parts], dates) if parts else {}
    for layout in _iter_date_layouts(columns, columns_by_part, trial) if may_assemble else ():
        dates = assemble_dates({part: columns[name] for part, name in layout.items()})
        if dates is not None and (
            layout is columns_by_part or set(np.sign(compute_steps(dates, trial))) in ({1}, {-1})
        ):
            return dict.fromkeys(layout.values(), dates)
    return {}


def _iter_date_layouts(columns: Columns, columns_by_part: _DateLayout, trial: Array | None) -> Iterator[_DateLayout]:
    """Yield the parts with English names and then, for any language, a year with the columns that follow it."""
    if (
        "year" in columns_by_part
        and columns_by_part.keys() & {"month", "quarter"}
        and ("day" in columns_by_part or "hour" not in columns_by_part)
    ):
        yield columns_by_part
    for position, years in enumerate(columns.values()):
        if years.dtype.kind in "iuf" and 1000 < years.iloc[:1].to_numpy(na_value=0)[0] < 2262:
            steps = compute_steps(years, trial)
            if len(steps) >= _MIN_STEP_COUNT and 0 in (steps.min(), steps.max()):
                for parts in DATE_PARTS, ("year", "day of year", "hour", "minute"):
                    for count in range(2, len(parts) + 1):
                        yield dict(zip(parts[:count], list(columns)[position:], strict=False))


def _classify_column(column: pd.Series, trial: Array | None, is_first: bool) -> _Kind | None:
    """Classify a column of numbers or of unparsed text by its name and its steps. Return None for a variable."""
    name, is_from_file = _normalize_name(column.name), column.index.name == LINE
    is_age, is_row = _AGE_NAME.search(name), _ROW_NAME.fullmatch(name) or column.name == "T"
    has_time_name = is_age or is_row or _POSSIBLE_TIME_NAME.fullmatch(name)
    if column.dtype.kind not in "iuf":
        is_time = _TIME_NAME.fullmatch(name) or (_POSSIBLE_TIME_NAME.fullmatch(name) and column.nunique() > 31)
        return _Kind.UNPARSED if is_time or _has_years(column) else None
    if (_TIME_NAME.fullmatch(name) and not is_age) or column.name == UNNAMED_INDEX:
        return _Kind.ROW_NUMBER if is_row else _Kind.TIME
    if (
        not has_time_name
        and len(set(np.sign(compute_steps(column.iloc[:12], None if trial is None else trial[:12])))) > 1
    ):
        return None
    if len(changes := (steps := compute_steps(column, trial))[steps != 0]) < _MIN_STEP_COUNT:
        return None
    rising_fraction, is_strict = np.mean(changes > 0), len(changes) == len(steps)
    is_even = np.mean(abs(changes / (np.median(changes) or 1) - 1) <= 0.04) > 0.9
    if is_row or not has_time_name:
        if is_strict and rising_fraction == 0 and is_even:
            return _Kind.ROW_NUMBER if is_row else _Kind.AGE
        is_counter = is_row or (is_from_file and (is_first or is_even))  # a DataFrame's author chose its columns
        return _Kind.ROW_NUMBER if is_counter and is_strict and rising_fraction == 1 else None
    if 0.05 < rising_fraction < 1:  # the times are out of order, or they are a cycle such as the hour of the day
        distinct = np.unique(column.dropna())
        is_cycle = 2 * len(distinct) * (1 if trial is None else trial.max() + 1) <= len(column)
        is_grid = is_strict and len(distinct) > MAX_LABEL_COUNT and np.allclose(np.diff(distinct, 2), 0)
        if is_cycle or not (is_grid or rising_fraction > 0.95):
            return None
    return _Kind.INFERRED if not is_age else _Kind.AGE if is_even or 2 * len(changes) > len(steps) else None


def _infer_direction(column: pd.Series, trial: Array | None, notes: list[str]) -> str:
    """Return "backward" for an age that falls, and raise InputError for any other column that may count backward."""
    name = column.name
    if _AGE_NAME.search(_normalize_name(name)) and np.sign(compute_steps(column, trial)).sum() < 0:
        notes.append(f"Column {name!r} falls, so it was read as the time before the present.")
        return "backward"
    fixes = ["time_direction='forward'", "time_direction='backward'"]
    if column.index.name != LINE:
        fixes = [f"frame.assign(time={sign}frame.eval('`{name}`'))" for sign in ("", "-")]
    raise InputError(
        f"Column {name!r} orders the rows, but the direction of time is ambiguous. If larger values are later, "
        f"pass {fixes[0]}. If they are earlier, as with an age before the present, pass {fixes[1]}."
    )


def _validate_unparsed_times(column: pd.Series, trial: Array | None, notes: list[str]) -> None:
    """Accept the row order unless a year falls or, in cells without years, the last number mostly falls."""
    texts = column.astype("str")
    has_years = (years := texts.str.extract(YEAR)[0]).notna().any()
    numbers = (years if has_years else texts.str.extract(r"(\d+)\D*$")[0]).astype(float)
    steps = compute_steps(numbers, trial)
    if (steps < 0).sum() > (0 if has_years else (steps > 0).sum()):
        problem = "a time that cannot be parsed and is earlier than the one above it"
        fix = "Put the oldest row first, or write the times in a format such as 2024-01-31."
        raise create_cell_error(texts, (numbers.ffill().diff() < 0).to_numpy(), problem, fix)
    notes.append(f"The times in column {column.name!r} could not be parsed, so the rows keep the file's order.")
