"""Intervals of a numeric variable, and labels that stand for cells of the real line."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .._utils.errors import InputError

_FACE_DECIMALS = 9  # a bound this close to a face, in cell widths, lies on it


@dataclass(frozen=True)
class Interval:
    """The values from `low`, inclusive, to `high`, exclusive. It is accepted wherever a chain's label is.

    As an event, such as a goal or evidence, it matches the numeric labels that it contains. On a chain from
    `discretize`, it matches the part of each cell that it covers. As an initial value or an intervention, it is the
    variable's stationary marginal distribution restricted to the interval. If the stationary distribution is not
    unique, or gives the interval no probability, the matching labels are equally probable.

    Parameters
    ----------
    low, high : float
        The bounds, with `low` < `high`. Either can be infinite.

    Examples
    --------
    >>> import markovdce as md
    >>> die = md.MarkovChain([[0.25] * 4] * 4, {"x": [1, 2, 3, 4]})
    >>> die.stationary().prob({"x": md.Interval(2, 4)})
    0.5
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real) and self.low < self.high):
            raise InputError(
                f"An Interval needs numbers with `low` < `high`, got {self.low!r:.40} and {self.high!r:.40}. "
                "Use math.inf for an open end."
            )

    def __repr__(self) -> str:
        return f"Interval({self.low}, {self.high})"


class CellLabels(tuple[float, ...]):
    """Increasing labels, each of which stands for the values between a lower and an upper face.

    They are the labels of a variable, so every state space that has the variable also has its cells.

    Attributes
    ----------
    faces : numpy.ndarray
        The lower and the upper face of each cell, with shape (2, cells).
    is_grid : bool
        Whether the cells resolve a continuous distribution, so that an interval can cover part of one.
    is_periodic : bool
        Whether the upper face of the last cell is the lower face of the first.
    """

    faces: Array
    is_grid: bool
    is_periodic: bool

    @classmethod
    def from_faces(cls, labels: Iterable[float], faces: ArrayLike, is_grid: bool, is_periodic: bool = False) -> Self:
        cells = cls(labels)
        cells.faces = np.asarray(faces, dtype=float).reshape(2, len(cells))
        cells.is_grid, cells.is_periodic = is_grid, is_periodic
        return cells

    @property
    def period(self) -> float:
        return float(self.faces[1, -1] - self.faces[0, 0])

    def wrap_value(self, value: float) -> float:
        """Return `value`, shifted into the first period if the variable is periodic."""
        return float(self.faces[0, 0] + (value - self.faces[0, 0]) % self.period) if self.is_periodic else value

    def find_cell(self, value: float) -> int | None:
        """Return the index of the cell that contains `value`, or None. The last cell includes its upper face."""
        value = self.wrap_value(value)
        index = int(np.searchsorted(self.faces[0], value, "right")) - 1
        margin = 1e-12 * abs(value)  # a face on a reflecting boundary has a rounding error
        is_inside = self.faces[0, 0] - margin <= value <= self.faces[1, max(index, 0)] + margin
        return max(index, 0) if is_inside else None


def is_grid_axis(labels: Sequence[object]) -> bool:
    return isinstance(labels, CellLabels) and labels.is_grid


def list_interval_copies(labels: Sequence[float] | Array, interval: Interval) -> list[tuple[float, float]]:
    """Return the bounds of `interval` and, on a periodic axis, of its shifted copies that can meet the cells."""
    length = interval.high - interval.low
    if not (isinstance(labels, CellLabels) and labels.is_periodic and math.isfinite(length)):
        return [(interval.low, interval.high)]
    low = labels.wrap_value(interval.low)
    return [(low + shift, low + shift + length) for shift in (0, -labels.period)]


def match_intervals(labels: Sequence[float] | Array, intervals: Iterable[Interval]) -> Array:
    """Return the mask of the `labels` in the union of `intervals` or, on a grid, the covered fraction of each cell."""
    bounds = sorted(copy for interval in intervals for copy in list_interval_copies(labels, interval))
    if not (isinstance(labels, CellLabels) and labels.is_grid):
        values = np.asarray(labels, dtype=float)
        return np.any([(low <= values) & (values < high) for low, high in bounds], axis=0)
    fractions, covered_until = np.zeros(len(labels)), -math.inf
    for low, high in bounds:
        low, covered_until = max(low, covered_until), max(high, covered_until)
        positions = (np.array([[low], [covered_until]]) - labels.faces[0]) / np.diff(labels.faces, axis=0)
        fractions += np.diff(positions.clip(0, 1).round(_FACE_DECIMALS), axis=0)[0]
    return fractions
