"""The validation of trials, time order and empty rows that a file and a DataFrame share."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from .dates import find_summary_rows
from .row_order import MAX_JITTER, compute_steps, convert_to_numbers, encode_trials, split_reused_trials
from .time_columns import Columns, find_times, is_time_level

_TRIAL_NAME = re.compile(r"(?i)(trial|subject|participant|patient)[ _.]?(id|no\.?|nr\.?|num|number|index|idx|#)?")


class Table(NamedTuple):
    """The columns of a table by role, with the time and the trial of each row."""

    variables: Columns
    time_columns: Columns
    keys: Columns  # these identify the trials
    times: pd.Index | None
    trial: Array | None


def split_frames(frames: list[pd.DataFrame], notes: list[str]) -> Table:
    """Concatenate `frames`, which are trials, and assign their columns and the levels of their index to roles.

    A level with times orders the rows. The others identify trials, except an innermost one that numbers the rows.
    """
    frame = frames[0] if len(frames) == 1 else pd.concat(frames)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    is_time, last = [is_time_level(level) for level in levels], levels[-1]
    if last.name is None and last.dtype.kind == "i" and last.min() == 0:  # as from pandas.concat with `keys`
        levels, is_time = levels[:-1], [False] * len(levels)
    elif not (any(is_time) or last.name == "repetition" or _TRIAL_NAME.fullmatch(str(last.name))):
        levels = levels if len(levels) > 1 and not frames[0].index.is_unique else levels[:-1]
    frame, keys = frame.reset_index(drop=True), list[Hashable](["repetition", "list index"])
    names = list(frame)
    if len(frames) > 1:
        frame["list index"] = np.repeat(np.arange(len(frames)), [len(trial) for trial in frames])
    counter = None
    for position, level in enumerate(levels):
        if (name := level.name or ("time" if is_time[position] else f"index level {position}")) in frame:
            continue
        if name == "time" and isinstance(level, pd.RangeIndex) and level.start == 0 < level.step:
            counter = level  # a column would materialize it
        else:
            frame[name] = level
            keys += [name] * (not is_time[position])
    table = split_table(frame, keys, notes, counter=counter)
    return table._replace(variables={name: table.variables[name] for name in names if name in table.variables})


def split_table(frame: pd.DataFrame, keys: list[Hashable], notes: list[str], **time_options: Any) -> Table:
    """Assign the columns to their roles, and drop the rows that are not steps. `keys` are known to identify trials."""
    columns = dict(frame.items())
    key_columns = {name: columns.pop(name) for name in frame if name in keys or _is_trial_column(columns[name])}
    notes += [f"Column {name!r} identifies the trials." for name in key_columns if name not in keys]
    if (time := time_options.get("time")) in key_columns:
        raise InputError(f"Column {time!r} identifies the trials, so it cannot also be the `time`.")
    is_blank = frame.isna().all(axis=1).to_numpy() if _has_missing(frame.iloc[:, 0]) else np.False_
    for name, key in key_columns.items():
        if key.hasnans:  # an empty row and a last row of totals belong to the trial above them
            key_columns[name] = key.mask(is_blank | find_summary_rows(key.isna().to_numpy()), key.ffill().bfill())
    trial = encode_trials(list(key_columns.values()))
    times, time_names = find_times(columns, trial, notes, **time_options)
    is_step: Any = np.True_  # a scalar, unless a row is dropped
    if times is not None and times.hasnans:
        # An empty row is a missing value only if the times around it show that a step is missing.
        numbers, steps = pd.Series(convert_to_numbers(times)), abs(compute_steps(times, trial))
        jumps = abs(numbers.bfill() - numbers.ffill()).to_numpy()
        has_jump = jumps > (1 + MAX_JITTER) * np.median(steps) if len(steps) else True
        is_summary = find_summary_rows(times.isna()) & ~is_blank & times.notna().any()
        is_step = ~is_summary & (~is_blank | has_jump)
        if is_summary.any():
            notes.append("The rows without a time at the start or the end were skipped, as totals.")
    if (is_blank & is_step).any():
        notes.append(f"{np.sum(is_blank & is_step):,} rows have only empty cells, and were read as missing values.")
    if times is not None and not is_step.all():
        columns, key_columns = ({name: group[name][is_step] for name in group} for group in (columns, key_columns))
        times, trial = times[is_step], None if trial is None else trial[is_step]
    trial = None if trial is None else split_reused_trials(trial, times, notes)
    time_columns = {name: columns.pop(name, time_options.get("counter")) for name in time_names}
    return Table(columns, time_columns, key_columns, times, trial)


def _has_missing(column: pd.Series) -> bool:
    return not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub") and column.hasnans


def _is_trial_column(column: pd.Series) -> bool:
    name = str(column.name)
    return bool(_TRIAL_NAME.fullmatch(name)) or (name.casefold() == "id" and 2 * column.nunique() <= len(column))
