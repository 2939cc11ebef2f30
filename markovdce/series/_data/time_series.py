"""Validated time series input: named columns, with the trials concatenated."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import Array
from ..._utils.cache import Cache
from ..._utils.errors import InputError, format_names, make_unknown_error

if TYPE_CHECKING:
    import pandas as pd

type TrialData = pd.DataFrame | Mapping[str, ArrayLike] | Array
type SeriesData = TrialData | Sequence[TrialData]
type Names = str | Sequence[str]

ENVIRONMENT, TRIAL, TIME = "environment", "repetition", "time"
_MAX_TREND_FRACTION, _TREND_POINTS = 0.5, 5000


@dataclass(frozen=True)
class Column:
    """One variable: numbers, or indices into `labels`. `missing` masks the missing values, if there are any."""

    values: Array
    missing: Array | None = None
    labels: Sequence[Hashable] | None = None

    @property
    def observed_values(self) -> Array:
        return self.values if self.missing is None else self.values[~self.missing]


def standardize_values(values: Array) -> Array:
    # Rescale first, so that the squares neither overflow nor underflow.
    values = values / (max(float(values.max()), -float(values.min())) or 1.0)
    values -= values.mean()
    values /= np.sqrt(np.vdot(values, values) / values.size) or 1.0
    return values


class TimeSeries:
    """The variables of a DataFrame, a dict of arrays, an array, an xarray or MNE object, or a list of trials."""

    def __init__(self, data: SeriesData):
        from .row_order import compute_row_order, validate_wide_format  # these modules import pandas
        from .table import split_frames
        from .values import CHECK_CODES

        frames = _convert_trials(data)
        self._check_codes = all(frame.attrs.get(CHECK_CODES, True) for frame in frames)
        self.notes: list[str] = []
        if all(frame.empty for frame in frames) or not (table := split_frames(frames, self.notes)).variables:
            raise InputError("The data are empty. Pass a column for each variable and a row for each step.")
        times, trial = table.times, table.trial
        if times is not None:
            validate_wide_format(table.variables, times, trial)
        order, self.step = compute_row_order(times, trial, self.notes)
        # Numeric time columns are excluded from `names`, but can still be requested by name.
        self._series = table.variables | {k: v for k, v in table.time_columns.items() if v.dtype.kind in "iuf"}
        self._order, self._times = order, times if times is None or order is None else times[order]
        self._columns: dict[str, Column] = {}
        self.cache = Cache()  # of results that depend only on their key and on these values
        self.names: list[Any] = list(table.variables)
        self.row_count = len(table.variables[self.names[0]])
        changes: ArrayLike = [] if trial is None else np.flatnonzero(np.diff(trial if order is None else trial[order]))
        # The first row of each trial, and then the number of rows.
        self.trial_bounds = np.concatenate([[0], np.add(changes, 1), [self.row_count]]).astype(np.intp)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            import pandas as pd

            series = pd.Series(self._series[name], name=name, copy=False)  # the times may be a RangeIndex
            series = series if self._order is None else series.iloc[self._order]
            self._columns[name] = _parse_column(series, self._check_codes)
        return self._columns[name]

    def replace_columns(self, columns: Mapping[str, Column]) -> TimeSeries:
        """Return a copy in which some variables have other values."""
        if not columns:
            return self
        result = copy(self)
        result._columns, result.cache = self._columns | dict(columns), Cache()
        return result

    def get_standardized_values(self, name: str) -> Array:
        return self.cache.get_or_compute(("standardized", name), lambda: standardize_values(self[name].values))

    def get_row_labels(self, rows: Array) -> pd.Index:
        """Return the time of each of `rows`, or its position in its trial, and its trial if there are several."""
        import pandas as pd

        trial = self.get_trial_indices(rows)
        times = pd.Index(rows - self.trial_bounds[trial] if self._times is None else self._times[rows], name=TIME)
        return pd.MultiIndex.from_arrays([trial, times], names=[TRIAL, TIME]) if len(self.trial_bounds) > 2 else times

    def resolve_roles(
        self, source: Names, target: Names, given: Names | None
    ) -> tuple[list[str], list[str], list[str]]:
        """Return `source`, `target` and `given` as validated, disjoint lists of names."""
        sources, targets, conditions = map(self.resolve_names, (source, target, () if given is None else given))
        all_names = [*sources, *targets, *conditions]
        if not sources or not targets:
            raise InputError("`source` and `target` must each name at least one variable.")
        if duplicates := [name for name in all_names if all_names.count(name) > 1]:
            raise InputError(f"{duplicates[0]!r} is named twice among `source`, `target` and `given`. Name it once.")
        return sources, targets, conditions

    def resolve_names(self, names: Names) -> list[str]:
        """Return one name or several names as a validated list."""
        name_list: list[Any] = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
        for name in name_list:
            if np.ndim(name) or not isinstance(name, Hashable) or name not in self._series:
                raise make_unknown_error("variable", name, self.names)
        return name_list

    def get_trial_indices(self, rows: Array) -> Array:
        return np.searchsorted(self.trial_bounds, rows, side="right") - 1

    def get_aligned_steps(self, rows: Array) -> Array:
        """Return the time step of each of `rows`, counted from the earliest trial onset."""
        from .row_order import compute_trial_onsets

        origins = self.trial_bounds[:-1] - compute_trial_onsets(self._times, self.trial_bounds)
        return rows - origins[self.get_trial_indices(rows)]

    def collect_notes(self, names: Sequence[str]) -> list[str]:
        """Return the notes on the data that apply to an estimate for the variables `names`."""
        fractions = [
            self.cache.get_or_compute(("trend", name), partial(_compute_trend_fraction, self, name)) for name in names
        ]
        trends = [
            f"A linear trend makes up {fraction:.0%} of the variance of {name!r}, and `value` assumes a stationary "
            "series. Remove the trend, or analyse the differences."
            for name, fraction in zip(names, fractions, strict=True)
            if fraction > _MAX_TREND_FRACTION
        ]
        return self.notes + trends


def _compute_trend_fraction(time_series: TimeSeries, name: str) -> float:
    """Return the fraction of the variance that a linear trend explains."""
    column, rows = time_series[name], np.arange(0, time_series.row_count, -(-time_series.row_count // _TREND_POINTS))
    elapsed = rows - time_series.trial_bounds[time_series.get_trial_indices(rows)]
    if column.missing is not None:
        rows, elapsed = rows[~column.missing[rows]], elapsed[~column.missing[rows]]
    values = column.values[rows].astype(float)
    if column.labels is not None or len(rows) < 10 or not np.ptp(values) or not np.ptp(elapsed):
        return 0.0
    return float(np.corrcoef(values / abs(values).max(), elapsed)[0, 1] ** 2)


def _convert_trials(data: SeriesData) -> list[pd.DataFrame]:
    frames = [convert_to_frame(trial) for trial in (data if isinstance(data, list | tuple) and data else [data])]
    for index, frame in enumerate(frames):
        if set(frame) != set(frames[0]):
            raise InputError(
                f"Trial {index} has the columns {format_names(list(frame))}, and trial 0 has "
                f"{format_names(list(frames[0]))}. Give all trials the same columns."
            )
    return frames


def convert_to_frame(data: SeriesData) -> pd.DataFrame:
    import pandas as pd

    from .arrays import convert_container

    data = cast("SeriesData", convert_container(data))
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(dict(data), copy=False)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The data are not a table ({error}). Give each variable one flat array, all of one "
                "length, and several trials as a list of such dicts."
            ) from None
    if not isinstance(data, pd.DataFrame):
        expected = "a DataFrame, a dict of arrays, an array, an xarray or MNE object, or a list of trials"
        raise InputError(f"The data must be {expected}, got {data!r:.40}. Use md.read_series to read a file.")
    if not data.columns.is_unique:
        name = data.columns[data.columns.duplicated()][0]
        raise InputError(f"Several columns are named {name!r}. Give them distinct names.")
    return data


def _parse_column(series: pd.Series, check_codes: bool) -> Column:
    from .values import MAX_LABEL_COUNT, parse_cells, validate_numbers

    name, labels = series.name, None
    series = series.infer_objects() if series.dtype == object else series
    if series.dtype.kind == "c":
        raise InputError(f"Column {name!r} is complex. Pass its real and imaginary parts as two columns.")
    try:
        if series.dtype in (object, "str", "string") and (parsed := parse_cells(series)).dtype.kind != "O":
            # A few numerals as text, such as "0" and "1", remain labels.
            are_labels = parsed.nunique() == series.nunique() <= MAX_LABEL_COUNT and series.dtype != object
            series = series if are_labels else parsed
        if series.dtype.kind in "iuf":
            validate_numbers(series, check_codes)
            values = np.asarray(series, float if series.dtype.kind == "f" else None)
            missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(1, dtype=bool)
        else:
            values, distinct_values = series.factorize(sort=True)
            missing, labels = values < 0, distinct_values.tolist()
    except TypeError:
        raise InputError(f"Column {name!r} must contain one number or one label in each row.") from None
    if labels and len(labels) == len(values) > MAX_LABEL_COUNT:
        raise InputError(
            f"Column {name!r} has a different label in every row, such as {labels[0]!r}, so it is not a variable. "
            "Remove it or, if it contains dates, name it `time`."
        )
    if missing.all():
        raise InputError(f"Column {name!r} has no values. Remove it.")
    filled = np.where(missing, values[missing.argmin()], values) if missing.any() else values
    return Column(filled, missing if missing.any() else None, labels)
