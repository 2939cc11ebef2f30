"""Validation and scaling of a table of experiments, grouped by environment and repetition."""

import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined, emit_note, format_names, make_unknown_error
from .._data.time_series import ENVIRONMENT, TIME, TRIAL, SeriesData, convert_to_frame

if TYPE_CHECKING:
    import pandas as pd

KEY_COLUMNS = (ENVIRONMENT, TRIAL, TIME)


class Repetition(NamedTuple):
    """The time course of one repetition."""

    times: Array  # increasing
    values: Array  # time by variable, NaN where missing


@dataclass(frozen=True)
class Experiments:
    """The non-constant variables, each divided by its entry in `scales`."""

    names: list[str]
    scales: Array
    target: int
    environments: list[list[Repetition]]
    constant: list[str]  # names of the constant variables


def parse_experiments(data: SeriesData, target: str) -> Experiments:
    frame = _validate_table(data)
    names = [name for name in frame if name not in KEY_COLUMNS]
    if not any(isinstance(target, type(name)) and target == name for name in names):
        raise make_unknown_error("variable", target, names)
    values = np.column_stack([_parse_numbers(frame, name) for name in names])
    varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
    constant = [name for name, is_varying in zip(names, varies, strict=True) if not is_varying]
    if target in constant:
        raise Undefined(f"{target!r} has one value throughout, so it has no rate of change to explain.")
    names, values = [name for name in names if name not in constant], values[:, varies]
    scales = np.nanmax(abs(values), axis=0)
    environments = _group_environments(frame, values / scales, names, names.index(target))
    return Experiments(names, scales, names.index(target), environments, constant)


def _validate_table(data: SeriesData) -> pd.DataFrame:
    import pandas as pd

    is_list = isinstance(data, list | tuple) and len(data) > 0
    frame = pd.concat(map(convert_to_frame, data)) if is_list else convert_to_frame(data)
    frame = frame.reset_index([name for name in KEY_COLUMNS if name in frame.index.names and name not in frame])
    for key in (ENVIRONMENT, TIME):
        if key not in frame:
            raise InputError(
                f"There is no column {key!r} among {format_names(list(frame))}. The experiments need the columns "
                "environment, repetition (if there are several) and time, and one for each variable."
            )
    if frame.empty:
        raise InputError("The experiments have no rows. Give one for each time of each repetition.")
    frame = frame.reset_index(drop=True)
    for key in KEY_COLUMNS:
        if key in frame and (empty := frame[key].isna()).any():
            raise InputError(f"Column {key!r} is empty in row {empty.argmax()} (counting from 0). Fill it in.")
    # An accented letter has two Unicode encodings that render identically.
    frame[ENVIRONMENT] = [
        unicodedata.normalize("NFC", label) if isinstance(label, str) else label for label in frame[ENVIRONMENT]
    ]
    return frame if TRIAL in frame else frame.assign(**{TRIAL: 0})


def _parse_numbers(frame: pd.DataFrame, name: Hashable) -> Array:
    from .._data.values import CHECK_CODES, validate_numbers  # it imports pandas

    try:
        if frame[name].dtype.kind in "cmM":
            raise TypeError(f"its type is {frame[name].dtype}")
        values = frame[name].to_numpy(dtype=float, na_value=np.nan)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Column {name!r} must contain numbers ({error}). Correct or remove it.") from None
    validate_numbers(frame[name].astype(float), name != TIME and frame.attrs.get(CHECK_CODES, True))
    if np.isnan(values).all():
        raise InputError(f"Column {name!r} has no values. Remove it.")
    return values


def _group_environments(frame: pd.DataFrame, values: Array, names: list[str], target: int) -> list[list[Repetition]]:
    try:
        groups = frame.groupby([ENVIRONMENT, TRIAL], sort=False, observed=True)
        rows_by_repetition = groups.indices
    except TypeError:
        raise InputError("Each environment and each repetition must be identified by a number or a string.") from None
    if frame[TIME].dtype.kind in "mM":
        times = (frame[TIME] - groups[TIME].transform("min")).dt.total_seconds().to_numpy()
    else:
        times = _parse_numbers(frame, TIME)
    _validate_spellings(rows_by_repetition, times)
    repetitions: dict[str, list[Repetition]] = {}
    omitted = []
    for (environment, repetition), rows in rows_by_repetition.items():
        location = f"repetition {repetition} of environment {environment}"
        rows = rows[np.argsort(times[rows])]
        if not (steps := np.diff(times[rows])).all():
            raise InputError(
                f"The time {frame[TIME][rows[steps.argmin()]]} occurs twice in {location}. "
                "Give each repetition a distinct number in the column `repetition`."
            )
        if np.isfinite(values[rows, target]).sum() < 2:
            omitted.append(location)
        else:
            repetitions.setdefault(environment, []).append(Repetition(times[rows], values[rows]))
    if not repetitions:
        raise InputError(f"No repetition has {names[target]!r} at two times. Give each repetition's time course.")
    if omitted:
        message = f"Omitted because {names[target]!r} is measured at fewer than two times: {format_names(omitted)}."
        emit_note(message)
    for environment, time_courses in repetitions.items():
        counts = np.isfinite(np.vstack([time_course.values for time_course in time_courses])).sum(axis=0)
        if unmeasured := [name for name, count in zip(names, counts, strict=True) if count < 2]:
            raise InputError(
                f"Environment {environment} has fewer than two values of {format_names(unmeasured)}. "
                "Fill them in, or remove those columns or that environment."
            )
    return list(repetitions.values())


def _validate_spellings(rows_by_repetition: dict[tuple[Hashable, Hashable], Array], times: Array) -> None:
    """Raise InputError for two near-identical environment labels with disjoint samples, a likely typo."""
    samples: dict[Hashable, set[tuple[Hashable, float]]] = {}
    for (environment, repetition), rows in rows_by_repetition.items():
        samples.setdefault(environment, set()).update((repetition, time) for time in times[rows].tolist())
    labels_by_key: dict[str, Hashable] = {}
    for label in samples:
        normalized = "".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).rstrip(".")
        if (other := labels_by_key.setdefault(normalized, label)) != label and not samples[label] & samples[other]:
            raise InputError(
                f"The environments {other!r} and {label!r} appear to be two spellings of one name. Use one spelling, "
                "or give them clearly distinct names."
            )


def find_proportional_columns(experiments: Experiments) -> list[list[str]]:
    """Return the groups of variables that are multiples of each other, and hence indistinguishable."""
    values = np.nan_to_num(np.vstack([repetition.values for group in experiments.environments for repetition in group]))
    groups: dict[int, list[str]] = {}
    for column, name in enumerate(experiments.names):
        matches = (j for j in groups if any(abs(values[:, column] - s * values[:, j]).max() < 1e-12 for s in (1, -1)))
        groups.setdefault(next(matches, column), []).append(name)
    return [group for group in groups.values() if len(group) > 1]
