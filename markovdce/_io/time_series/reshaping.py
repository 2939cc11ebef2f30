"""Tables with a column for each month, and the join of several files on time."""

import calendar
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..._utils.errors import InputError, format_names
from ...series._data.time_series import TIME, TRIAL

_MIN_MONTH_COUNT = 10  # a table of fewer months, such as one season, has separate variables


def get_series_name(path: Path) -> str:
    """Return the file's name without its extensions."""
    return Path(path.name.removesuffix(".gz")).stem


def stack_months(frame: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    """Return one monthly series if `frame` has a row for each year and a column for each month; otherwise `frame`."""
    if frame.index.name != TIME or frame.index.dtype.kind not in "if" or not frame.index.is_unique:
        return frame
    if not ((frame.index % 1 == 0) & (frame.index > 1000) & (frame.index < 2200)).all():
        return frame
    months = _find_month_columns(list(frame))
    if len(set(months.values())) < max(len(months), _MIN_MONTH_COUNT) or any(
        frame[name].dtype.kind not in "iuf" for name in months
    ):
        return frame
    years = frame.index.astype(int)
    name = get_series_name(path)
    notes.append(f"The columns were read as the months of each year, and form the series {name!r}.")
    if skipped := [other for other in frame if other not in months]:
        notes.append(f"Columns that are not months were skipped: {format_names(skipped)}.")
    by_year = frame[list(months)].rename(columns=months).set_axis(years)
    by_year = by_year.reindex(index=range(years.min(), years.max() + 1), columns=range(1, 13))
    dates = np.arange(f"{years.min()}-01", f"{years.max() + 1}-01", dtype="datetime64[M]").astype("datetime64[s]")
    return pd.DataFrame({name: by_year.to_numpy().ravel()}, pd.DatetimeIndex(dates, name=TIME))


def _find_month_columns(names: list[str]) -> dict[str, int]:
    """Return the month, from 1 to 12, of each column that has a month's name or number, or of 12 unnamed columns."""
    labels = [str(name).lower().rstrip(".") for name in names]
    is_numbered = [label.lstrip("m0") for label in labels[:12]] == [str(month) for month in range(1, 13)]
    if (is_numbered and "13" not in labels) or labels == [f"x{column}" for column in range(2, 14)]:
        return dict(zip(names, range(1, 13), strict=False))
    return {
        name: month.value
        for name, label in zip(names, labels, strict=True)
        for month in calendar.Month
        if len(label) > 2 and month.name.lower().startswith(label)
    }


def join_on_time(frames: Sequence[pd.DataFrame], paths: Sequence[Path], notes: list[str]) -> pd.DataFrame:
    """Join the tables of `paths` over the span that they share. A time that one file lacks gives a missing value."""
    for frame, path in zip(frames, paths, strict=True):
        if frame.index.name != TIME or TRIAL in frame or not frame.index.is_unique or frame.index.dtype.kind == "O":
            raise InputError(
                f"{path}: Joining files needs a column of distinct dates or times, and no trials. Select that column "
                "with `time`, or read trials separately and pass them as a list."
            )
    frames = [frame[frame.index.notna()].sort_index() for frame in frames]
    if all(map(_is_monthly, frames)):  # a month may be dated by its first, middle or last day
        frames = [frame.set_axis(frame.index.tz_localize(None).to_period("M").to_timestamp()) for frame in frames]
    try:
        start, end = max(frame.index[0] for frame in frames), min(frame.index[-1] for frame in frames)
    except TypeError:
        start = end = None
    shared = [] if start is None else [frame.loc[start:end] for frame in frames]
    counts = Counter(name for frame in frames for name in frame)
    renamed = [
        frame.rename(
            columns={
                name: _qualify_name(name, path, frame) for name in frame if counts[name] > 1 or list(frame) == ["x2"]
            }
        )
        for frame, path in zip(shared, paths, strict=False)
    ]
    result = pd.concat(renamed, axis=1, sort=True).rename_axis(TIME) if renamed else pd.DataFrame()
    if not len(result) or any(2 * len(frame) <= len(result) for frame in shared):
        spans = [
            f"{path.name} has {len(frame):,} from {frame.index[0]} to {frame.index[-1]}"
            for frame, path in zip(frames, paths, strict=True)
        ]
        raise InputError(f"The files share too few times: {'; '.join(spans)}. Resample them to the same times.")
    if not result.columns.is_unique:
        raise InputError("Two files have the same name and a column of the same name. Rename one of the files.")
    span = f"from {start} to {end}".replace(" 00:00:00", "")
    notes.append(f"The files were joined on time, over the {len(result):,} steps {span}.")
    result.attrs = {key: value for frame in frames for key, value in frame.attrs.items()}
    return result


def _qualify_name(name: str, path: Path, frame: pd.DataFrame) -> str:
    return get_series_name(path) if frame.shape[1] == 1 else f"{get_series_name(path)}_{name}"


def _is_monthly(frame: pd.DataFrame) -> bool:
    return (
        frame.index.dtype.kind == "M"
        and len(frame) > 1
        and 28 <= frame.index.diff().median().days <= 31
        and frame.index.diff().min().days >= 27
    )
