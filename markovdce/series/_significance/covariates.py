"""The functions of time on which tests condition: trends, cycles and a response shared by trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._utils.arrays import Array
from .._data.time_series import Column, TimeSeries
from .._estimators.lagged_regression import is_deterministic
from .._estimators.least_squares import orthonormalize, project_out

_EXPLAINED_FRACTION = 1e-4  # of the variance; what the covariates leave of a variable that they explain entirely


class Projector:
    """Removes from vectors their mean in each of `groups`, or their overall mean, and then the span of `regressors`."""

    def __init__(self, regressors: Array, groups: Array | None):
        self._groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
        self._counts = np.ones(1) if self._groups is None else np.bincount(self._groups)
        self._basis = orthonormalize(self._centre(regressors), min_norm=1e-7)
        self.rank = len(self._counts) + len(self._basis)

    def remove_from(self, vectors: Array) -> Array:
        """Return the residuals of one vector, or of each row of an array."""
        centred = self._centre(vectors)
        return project_out(centred, self._basis) if len(self._basis) else centred

    def _centre(self, vectors: Array) -> Array:
        if self._groups is None or not vectors.size:
            return vectors - vectors.mean(axis=-1, keepdims=True)
        sums = np.array([np.bincount(self._groups, row) for row in np.atleast_2d(vectors)])
        return vectors - (sums / self._counts)[:, self._groups].reshape(vectors.shape)


@dataclass(frozen=True)
class Covariates:
    """A polynomial trend, cycles, and the mean response of the trials of `time_series`.

    Each of `cycles` lists the angular frequencies of a fundamental and of its harmonics, in radians per step.
    """

    time_series: TimeSeries
    names: tuple[str, ...] = ()  # the variables in which they were detected
    trend_degree: int = 0
    cycles: tuple[tuple[float, ...], ...] = ()
    has_response: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        cycles = [f"cycle of {2 * np.pi / frequencies[0]:.3g} steps" for frequencies in self.cycles]
        trend = [f"trend of degree {self.trend_degree}"] * bool(self.trend_degree)
        return *trend, *cycles, *["response shared by trials"] * self.has_response

    def __bool__(self) -> bool:
        return bool(self.trend_degree or self.cycles or self.has_response)

    def create_projector(self, rows: Array) -> Projector:
        """Return the projector of vectors that have one value for each of `rows`."""
        row_count, frequencies = self.time_series.row_count, [value for cycle in self.cycles for value in cycle]
        regressors = np.empty((0, len(rows)))
        if self.trend_degree or frequencies:
            polynomials = evaluate_polynomials(rows, row_count, self.trend_degree)
            regressors = np.vstack([polynomials, *(evaluate_cycle(rows, row_count, value) for value in frequencies)])
        return Projector(regressors, self.time_series.get_aligned_steps(rows) if self.has_response else None)

    def compute_anomalies(self, name: str) -> Array:
        """Return column `name` minus its regression on the covariates, with 0 for missing values."""
        column = self.time_series[name]
        if column.missing is None:
            return self.projector.remove_from(column.values.astype(float, copy=False))
        rows, anomalies = np.flatnonzero(~column.missing), np.zeros(len(column.values))
        anomalies[rows] = self.create_projector(rows).remove_from(column.observed_values.astype(float))
        return anomalies

    def subtract_from(self, names: Sequence[str]) -> TimeSeries:
        """Return the time series with the covariates removed from `names`, which keep their means."""
        columns = {name: self.time_series[name] for name in names if self and not self.explains(name)}
        return self.time_series.replace_columns(
            {
                name: Column(self.compute_anomalies(name) + column.observed_values.mean(dtype=float), column.missing)
                for name, column in columns.items()
            }
        )

    def explains(self, name: str) -> bool:
        """Return whether variable `name` is a function of time alone, such as a periodic stimulus."""
        if name not in self._explained:
            column = self.time_series[name]
            is_explained = is_deterministic(column)
            if not is_explained and (self.cycles or self.has_response):
                detrended = Covariates(self.time_series, trend_degree=self.trend_degree).compute_anomalies(name)
                scale = abs(detrended).max() or 1.0
                remaining = np.var(self.compute_anomalies(name) / scale)
                is_explained = bool(remaining <= _EXPLAINED_FRACTION * np.var(detrended / scale))
            self._explained[name] = is_explained
        return self._explained[name]

    @property
    def dof_fraction(self) -> float:
        """The fraction of the degrees of freedom that the covariates leave."""
        return 1 - (self.projector.rank - 1) / self.time_series.row_count

    @cached_property
    def projector(self) -> Projector:
        """The projector for all rows."""
        return self.create_projector(np.arange(self.time_series.row_count))

    @cached_property
    def _explained(self) -> dict[str, bool]:
        return {}


def evaluate_polynomials(rows: Array, row_count: int, degree: int) -> Array:
    """Return the Legendre polynomials of degrees 1 to `degree`."""
    return np.polynomial.legendre.legvander(2 * rows / row_count - 1, degree).T[1:]


def evaluate_cycle(rows: Array, row_count: int, frequency: float) -> Array:
    """Return the cosine, the sine, and their products with time, which absorb an error in `frequency`."""
    waves = np.array([np.cos(frequency * rows), np.sin(frequency * rows)])
    return np.vstack([waves, waves * (rows / row_count - 0.5)])
