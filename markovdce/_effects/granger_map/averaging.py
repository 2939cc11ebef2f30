"""The mean of the local Granger causality over the stable set.

The boundary of the stable set crosses grid cells, so a sum over cells would be only first-order accurate. Instead,
the density is interpolated and integrated along oblique lines, each of which is split where it crosses the boundary.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..._discretize.grid.axes import transform_to_values
from ..._discretize.grid.grid import Grid
from ..._discretize.refinement.driver import get_pilot_sample, get_stationary_hierarchies, refine_to_tolerance
from ..._discretize.refinement.level import GridLevel
from ..._utils.arrays import Array, iter_batches
from ..._utils.errors import NotConverged, Undefined, format_names
from .rates import LocalLinearization

_STABLE_PROBABILITY_FLOOR = 1e-2  # below it, the tolerance of `stable_mass` is absolute
_SPLINE_MARGIN = 12  # cells of padding, over which the spline's boundary effects decay
_MAX_SEGMENT_COUNT = 2e6
_GAUSS_RULE = 0.5 + math.sqrt(0.15) * np.array([-1, 0, 1]), np.array([5, 8, 5])


class StableSetAverage(NamedTuple):
    """The mean local rate in nats per unit time, its error, and the stationary probability of the stable set."""

    value: float
    error: float
    stable_mass: float


class _QuadratureNodes(NamedTuple):
    """A batch of quadrature nodes and weights, with the local rate at each node."""

    coordinates: Array
    weights: Array
    rates: Array


def average_over_stable_set(linearization: LocalLinearization, tolerance: float) -> StableSetAverage:
    """Refine the grid under one coarse quadrature rule, then correct the result with finer rules on the last grid."""
    drift, noise = linearization.evaluate_matrices(get_pilot_sample(linearization.model).points)
    if not linearization.has_regular_noise(noise).all():
        observed = format_names(linearization.target + linearization.given)
        observed += "" if len(linearization.model.dynamic_variables) == 2 else " and the source"
        raise Undefined(f"`average` requires a nonsingular noise covariance on {observed}. Add noise, or use `at`.")
    floors = np.array([1e-8 * abs(np.linalg.eigvals(drift)).mean(), _STABLE_PROBABILITY_FLOOR])
    quadratures: list[_LineQuadrature] = []
    coarse_rule: list[_QuadratureNodes] = []

    def evaluate_level(level: GridLevel) -> Array:
        if not quadratures:
            quadratures.append(_LineQuadrature(linearization, level.grid))
            coarse_rule.extend(quadratures[0].iter_nodes(0))
        return _integrate_rates(coarse_rule, _interpolate_density(level))

    estimate = refine_to_tolerance(
        get_stationary_hierarchies(linearization.model, tolerance), evaluate_level, tolerance / 2, lambda *_: floors
    )
    density = _interpolate_density(estimate.levels[-1])
    means = [_integrate_rates(coarse_rule, density)]
    while True:
        means.append(_integrate_rates(quadratures[0].iter_nodes(len(means)), density))
        if len(means) < 3:
            continue
        earlier, last = abs(np.diff(means[-3:], axis=0))
        # A single small difference can be a coincidence, so the previous one also counts.
        best, errors = estimate.value + means[-1] - means[0], estimate.error + np.maximum(last, earlier / 3)
        if (errors <= tolerance * np.maximum(best, floors)).all():
            return StableSetAverage(max(float(best[0]), 0.0), float(errors[0]), min(float(best[1]), 1.0))
        if quadratures[0].count_segments(len(means)).prod() > _MAX_SEGMENT_COUNT / quadratures[0].grid.active.mean():
            raise NotConverged(
                f"The average converged only to {best[0]:.6g} ± {errors[0]:.1g} nats per unit time, and "
                f"`stable_mass` to {best[1]:.6g} ± {errors[1]:.1g}. Increase `tolerance`."
            )


def _integrate_rates(rule: Iterable[_QuadratureNodes], density: Callable[[Array], Array]) -> Array:
    """Return the mean rate over the stable set, and the probability of that set."""
    sums = np.zeros(3)
    for coordinates, weights, rates in rule:
        probabilities = weights * density(coordinates)
        sums += [probabilities.sum(), probabilities[~np.isnan(rates)].sum(), np.nansum(probabilities * rates)]
    return np.array([sums[2] / (sums[1] or 1), sums[1] / sums[0]])


def _interpolate_density(level: GridLevel) -> Callable[[Array], Array]:
    """Return the unnormalized stationary density as a function. Its square root is smoother, and is interpolated."""
    from scipy import ndimage

    grid, sqrt_density = level.grid, level.grid.scatter_to_box(np.sqrt(level.get_stationary()))
    for k, axis in enumerate(grid.axes):
        margins = [(_SPLINE_MARGIN * (j == k),) * 2 for j in range(sqrt_density.ndim)]
        sqrt_density = np.pad(sqrt_density, margins, "wrap" if axis.periodic else "symmetric")
    spline, origin = ndimage.spline_filter(sqrt_density, 5), np.array([[row[0]] for row in grid.centres])

    def evaluate_density(coordinates: Array) -> Array:
        cells = (coordinates - origin) / grid.widths[:, None]
        inside = ((cells >= -0.5) & (cells <= np.array(grid.active.shape)[:, None] - 0.5)).all(axis=0)
        return inside * ndimage.map_coordinates(spline, cells + _SPLINE_MARGIN, order=5, prefilter=False) ** 2

    return evaluate_density


class _LineQuadrature:
    """Quadrature along parallel lines that cross the grid's box along axis 0, and wrap around along the other axes.

    Positions are measured in cells from the corner of the box.
    """

    def __init__(self, linearization: LocalLinearization, grid: Grid) -> None:
        self.linearization, self.grid, self.shape = linearization, grid, np.array(grid.active.shape)[:, None]
        # A boundary is often parallel to an axis, but almost never to this irrational direction.
        self.direction = np.append(1, np.sqrt(np.arange(len(self.shape) - 1) + 2.3) / 2)[:, None]

    def count_segments(self, refinement_level: int) -> Array:
        """Return the segment count of a line, and the line count along each other axis, where the error is largest."""
        growth = np.where(self.direction == 1, 1.2, 2 if len(self.shape) == 2 else 1.4)
        return np.ceil(self.shape * growth**refinement_level).astype(int)

    def iter_nodes(self, refinement_level: int) -> Iterator[_QuadratureNodes]:
        counts = self.count_segments(refinement_level)
        cell = self.shape / counts
        # `direction` is in grid cells, so that a segment is about one cell long.
        step = self.direction * cell[0]
        for batch in iter_batches(total := int(counts.prod()), 16 * len(cell)):
            index = np.array(np.unravel_index(np.arange(*batch.indices(total)), counts[:, 0]))
            yield self._create_segment_nodes((index + 0.5) * cell * (self.direction != 1) + index[0] * step, step)

    def _create_segment_nodes(self, starts: Array, step: Array) -> _QuadratureNodes:
        """Apply Gauss's rule to each segment, split where it crosses a boundary of the stable set or of the box."""
        starts = starts[:, self._is_on_grid(starts) | self._is_on_grid(starts + step)]
        first = self._label_regions(starts)
        crossing = np.flatnonzero(first != self._label_regions(starts + step * (1 - 1e-9)))
        low, high = np.zeros(len(crossing)), np.ones(len(crossing))
        for _ in range(24):
            middle = (low + high) / 2
            same = self._label_regions(starts[:, crossing] + step * middle) == first[crossing]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        lengths = np.append(np.ones(len(first)), 1 - high)
        lengths[crossing] = high
        starts = np.hstack([starts, starts[:, crossing] + step * high])
        cells = np.hstack([starts + step * (node * lengths) for node in _GAUSS_RULE[0]])
        on_grid = self._is_on_grid(cells)
        coordinates = self._get_coordinates(cells[:, on_grid] % self.shape)
        rates = self.linearization.compute_rates(transform_to_values(self.grid.axes, coordinates))
        return _QuadratureNodes(coordinates, np.outer(_GAUSS_RULE[1], lengths).ravel()[on_grid], rates)

    def _is_on_grid(self, cells: Array) -> Array:
        return self.grid.active[tuple(np.floor(cells).astype(int) % self.shape)]

    def _get_coordinates(self, cells: Array) -> Array:
        return self.grid.anchors[:, None] + (cells + self.grid.first_cell[:, None]) * self.grid.widths[:, None]

    def _label_regions(self, cells: Array) -> Array:
        """Return integer labels that change across the boundary of the stable set and across each face of the box."""
        wrap_counts, offsets = np.divmod(cells, self.shape)
        region, on_grid = 2 * wrap_counts.sum(axis=0), self._is_on_grid(cells)
        region[on_grid] += self.linearization.is_stable_at(
            transform_to_values(self.grid.axes, self._get_coordinates(np.maximum(offsets[:, on_grid], 1e-9)))
        )
        return region
