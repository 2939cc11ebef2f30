"""The order of the rows of a time series: trials, chronology and spacing."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from .values import LINE, create_cell_error

MAX_JITTER = 0.26  # fraction of a step: above rounding and unequal month lengths, below a missing row
UNEVEN_NOTE = "The times are unevenly spaced"
_SUBDIVISION = re.compile("quarter|season|month|week|day|hour|minute|second", re.IGNORECASE)  # of a coarser time
_HOUR = 3600


def encode_trials(keys: list[pd.Series]) -> Array | None:
    """Return a code for each combination of values of the columns `keys`, in order of appearance."""
    if (key := next((key for key in keys if key.hasnans), None)) is not None:
        raise create_cell_error(key, key.isna(), "which identifies the trials", "Give every row an identifier.")
    return keys[0].groupby(keys, sort=False).ngroup().to_numpy() if keys else None


def convert_to_numbers(times: pd.Index | pd.Series) -> Array:
    """Return `times` as floats, which are seconds for dates and durations. Missing and unparsed times are NaN."""
    if times.dtype.kind in "iuf":
        return times.to_numpy(dtype=float, na_value=np.nan)
    if (index := pd.Index(times)).dtype.kind not in "mM":
        return np.full(len(index), np.nan)
    return (index.values - index.values[index.isna().argmin()]) / np.timedelta64(1, "s")


def compute_steps(times: pd.Index | pd.Series, trial: Array | None) -> Array:
    """Return the differences of consecutive known times within each block of rows or interleaved trial."""
    order = np.argsort(trial, kind="stable") if trial is not None and _is_interleaved(trial) else None
    return _pair_rows(convert_to_numbers(times), trial, order)[0]


def _pair_rows(numbers: Array, trial: Array | None, order: Array | None) -> tuple[Array, Array, Array]:
    """Return the steps between consecutive known times of each trial, and the earlier and later row of each."""
    rows = np.flatnonzero(np.isfinite(numbers)) if order is None else order[np.isfinite(numbers[order])]
    within_trial = slice(None) if trial is None else np.diff(trial[rows]) == 0
    steps = np.diff(numbers if order is None and len(rows) == len(numbers) else numbers[rows])
    return steps[within_trial], rows[:-1][within_trial], rows[1:][within_trial]


def _is_interleaved(trial: Array) -> bool:
    return 2 * int(np.count_nonzero(np.diff(trial))) >= len(trial)


def split_reused_trials(trial: Array, times: pd.Index | None, notes: list[str]) -> Array:
    """Return `trial`, or a new index for each block of rows if trial numbers are reused (a second subject)."""
    block = np.concatenate([[0], np.cumsum(np.diff(trial) != 0)])
    is_reused = block[-1] > trial.max() and not _is_interleaved(trial)
    if not is_reused or (times is not None and pd.MultiIndex.from_arrays([trial, times]).is_unique):
        return trial
    notes.append(f"Trial identifiers are reused, so each of the {block[-1] + 1:,} blocks of rows is a trial.")
    return block


def validate_wide_format(columns: dict[Hashable, pd.Series], times: pd.Index, trial: Array | None) -> None:
    """Raise InputError for a table in long format, in which one of `columns` identifies the series at each time."""
    is_rising = trial is None and times.is_monotonic_increasing and times.is_unique
    if not columns or is_rising or (trial is not None and (compute_steps(times, trial) > 0).all()):
        return
    counts = (keys := pd.DataFrame({"time": times, "trial": 0 if trial is None else trial})).value_counts()
    for name, column in columns.items() if counts.sum() > 1.1 * len(counts) > 2 else ():
        is_identifier = not _SUBDIVISION.search(str(name)) and (column.dtype.kind != "f" or not (column % 1).any())
        is_identifier = is_identifier and 2 * column.nunique() <= min(8 * counts.max(), len(column))
        if is_identifier and not keys.assign(identifier=column.array).dropna().duplicated().any():
            rename = f"pass trial={name!r}" if column.index.name == LINE else "name that column `repetition`"
            raise InputError(
                f"Times repeat, once for each value in column {name!r}, so the rows mix several series. If they are "
                f"trials, {rename}. Otherwise give each series a column, as frame.pivot(columns={name!r}) does."
            )


def compute_row_order(times: pd.Index | None, trial: Array | None, notes: list[str]) -> tuple[Array | None, float]:
    """Return the row order that sorts by trial and time (None if they are sorted), and the median numeric step."""
    order = None if trial is None or (np.diff(trial) >= 0).all() else np.argsort(trial, kind="stable")
    date_steps = np.diff(times.asi8) if isinstance(times, pd.DatetimeIndex) and trial is None else ()
    if times is None or (len(date_steps) and 0 < np.min(date_steps) == np.max(date_steps)):
        return order, np.nan
    is_counter = trial is None and times.dtype == np.int64 and len(times) > 1
    if (
        is_counter
        and int(times[-1]) - int(times[0]) == len(times) - 1
        and times.is_monotonic_increasing
        and times.is_unique
    ):
        return None, 1.0
    numbers = convert_to_numbers(times)
    steps, before, after = _pair_rows(numbers, trial, order)
    if isinstance(times, pd.DatetimeIndex) and len(steps) > 2 and steps.min() <= 0 <= steps.max():
        numbers = numbers + _compute_clock_offsets(times, steps, after)
        steps = numbers[after] - numbers[before]
    if (is_falling := steps < 0).any():
        problem = f"Time decreases from {times[before[is_falling][0]]} to {times[after[is_falling][0]]}"
        key = -np.arange(len(numbers)) if is_falling.all() else numbers  # a reversal keeps empty rows in order
        steps, before, after = _pair_rows(numbers, trial, order := np.lexsort([key] if trial is None else [key, trial]))
        if not steps.all():
            fix = "If these are trials, number them in a column `repetition`; otherwise put the oldest row first."
            raise InputError(f"{problem}, and some times occur twice. {fix}")
        notes.append("The rows were not in chronological order and were sorted.")
    step = np.nan if not len(steps) else steps[0] if np.ptp(steps) <= 1e-6 * steps[0] else np.median(steps)
    if len(uneven := np.flatnonzero((steps < (1 - MAX_JITTER) * step) | (steps > (1 + MAX_JITTER) * step))):
        unknown_counts = np.isnan(numbers).cumsum()  # a step across a row without a time is expected to be longer
        uneven = uneven[unknown_counts[before[uneven]] == unknown_counts[after[uneven]]]
    if len(uneven):
        notes.append(
            f"{UNEVEN_NOTE} at {len(uneven):,} of {len(steps):,} steps, first from {times[before[uneven[0]]]} to "
            f"{times[after[uneven[0]]]}. Each row counts as one step: to break the series at an interruption, insert a "
            "row without values."
        )
    return order, float(step) if times.dtype.kind in "iuf" else np.nan


def _compute_clock_offsets(times: pd.DatetimeIndex, steps: Array, later_rows: Array) -> Array:
    """Return the seconds to add to local times so that no hour repeats when summer time ends."""
    step, offsets = np.median(steps), np.zeros(len(times))
    is_regular = abs(steps - step) <= MAX_JITTER * abs(step)
    is_shifted = (abs(steps + np.sign(step) * _HOUR - step) <= MAX_JITTER * abs(step)) & (abs(step) <= _HOUR)
    rows = later_rows[is_shifted & np.roll(is_regular, 1) & np.roll(is_regular, -1)]
    offsets[rows[(times[rows].hour + 2) % 24 <= 6]] = np.sign(step) * _HOUR  # clocks change between 22:00 and 5:00
    return offsets.cumsum()


def compute_trial_onsets(times: pd.Index | None, bounds: Array) -> Array:
    """Return each trial's first step on a shared time axis, such as the time since a stimulus, or zeros."""
    if times is not None and ((steps := np.diff(numbers := convert_to_numbers(times))) > 0).any():
        onsets = np.round((numbers[bounds[:-1]] - numbers[bounds[:-1]].min()) / np.median(steps[steps > 0]))
        if onsets.max() < np.diff(bounds).max():  # false if an onset is NaN
            return onsets.astype(np.intp)
    return np.zeros(len(bounds) - 1, dtype=np.intp)
