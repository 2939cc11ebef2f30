"""Delay embeddings, and the valid windows of a time series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined
from ..._utils.validation import validate_integer
from .._data.time_series import TimeSeries
from .binning import Encoded

type Offsets = Mapping[str, Sequence[int]]  # the time offsets from the present at which each variable is read


@dataclass(frozen=True)
class Embedding:
    """The generalized embedding: three history lengths, and `future` values from `lag` on, `delay` steps apart.

    The source's history ends `source_lag` − 1 steps before the present.
    """

    history: int
    source_history: int
    given_history: int
    future: int
    delay: int
    lag: int
    source_lag: int

    @classmethod
    def from_options(
        cls,
        history: int = 1,
        source_history: int | None = None,
        given_history: int | None = None,
        future: int = 1,
        delay: int = 1,
        lag: int = 1,
        source_lag: object = 1,
    ) -> Embedding:
        if not isinstance(lag, Real) or not 0 < abs(float(lag)) < np.inf or lag % 1:
            raise InputError(f"`lag` must be a non-zero integer, got {lag!r}.")
        return cls(
            validate_integer(history, "history"),
            validate_integer(history if source_history is None else source_history, "source_history"),
            validate_integer(history if given_history is None else given_history, "given_history"),
            validate_integer(future, "future"),
            validate_integer(delay, "delay"),
            round(float(lag)),
            validate_integer(source_lag, "source_lag"),
        )

    def get_past_offsets(self, step_count: int, lag: int = 1) -> range:
        return range(1 - lag, 1 - lag - step_count * self.delay, -self.delay)

    @property
    def future_offsets(self) -> range:
        return range(self.lag, self.lag + self.future * self.delay, self.delay)

    @property
    def has_overlap(self) -> bool:
        """Whether one of the target's predicted values is also part of its history."""
        return self.lag % self.delay == 0 and self.lag <= 0 and self.future_offsets[-1] > -self.history * self.delay

    def validate_length(self, row_count: int) -> None:
        max_length = max(self.history, self.source_history, self.given_history, self.future)
        if max((max_length - 1) * self.delay, abs(self.lag), self.source_lag) >= row_count:
            raise make_too_short_error()
        if self.has_overlap:
            raise Undefined(
                f"At lag {self.lag} the predicted value is part of the target's history, so the "
                "transfer entropy is forced to 0. Use a shorter `history`, or another `delay` or `lag`."
            )


def make_too_short_error() -> Undefined:
    return Undefined(
        "No segment of the data between missing values and trial boundaries is long enough for one window. "
        "Reduce `history`, `order`, `lag` or `source_lag`, or pass a longer series."
    )


class Windows:
    """The rows at which all `offsets` lie in the same trial and span no missing value."""

    def __init__(self, time_series: TimeSeries, offsets: Offsets):
        self.time_series = time_series
        steps = [0, *(step for column_offsets in offsets.values() for step in column_offsets)]
        self._first, self._stop = -min(steps), time_series.row_count - max(steps)
        if self._stop <= self._first:
            raise make_too_short_error()
        missing_masks = {name: time_series[name].missing for name in offsets}
        self._valid_mask: Array | None = None
        if len(time_series.trial_bounds) > 2 or any(missing is not None for missing in missing_masks.values()):
            trial = np.repeat(np.arange(len(time_series.trial_bounds) - 1), np.diff(time_series.trial_bounds))
            is_valid = self.take_values(trial, min(steps)) == self.take_values(trial, max(steps))
            for name, missing in missing_masks.items():
                if missing is not None:
                    # A window must not span a missing value, even at an offset that it skips.
                    missing_counts = np.concatenate([[0], np.cumsum(missing)])
                    first, stop = min(0, *offsets[name]), max(0, *offsets[name]) + 1
                    is_valid &= self.take_values(missing_counts, first) == self.take_values(missing_counts, stop)
            self._valid_mask = is_valid
        self.count = self._stop - self._first if self._valid_mask is None else int(self._valid_mask.sum())
        if not self.count:
            raise make_too_short_error()

    def take_values(self, values: Array, offset: int) -> Array:
        """Return the value `offset` steps from the present of each window."""
        shifted = values[self._first + offset : self._stop + offset]
        return shifted if self._valid_mask is None else shifted[self._valid_mask]

    def take_codes(self, encoded: Encoded, offset: int) -> Encoded:
        return Encoded(self.take_values(encoded.codes, offset), encoded.size)

    @cached_property
    def rows(self) -> Array:
        return self.take_values(np.arange(self.time_series.row_count), 0)

    @cached_property
    def segment_bounds(self) -> Array:
        """The first window index of each contiguous segment, followed by the window count."""
        if self._valid_mask is None:
            return np.array([0, self.count])
        breaks = (np.diff(self.rows) > 1) | (np.diff(self.time_series.get_trial_indices(self.rows)) > 0)
        return np.concatenate([[0], np.flatnonzero(breaks) + 1, [self.count]])
