"""Sequences of successively finer grids, each expanded until the density at its boundary is negligible."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError, TooLarge, Undefined
from ..distributions import compute_conditional_stds
from ..exploration.metastability import has_multiple_clusters
from ..exploration.pilot_run import PilotSample, create_nan_error, validate_finite
from ..exploration.pilot_simulation import compute_finite_mask
from ..grid.axes import transform_to_coordinates
from ..grid.grid import GRID_SIZE_HINT, Grid
from ..schemes.base import Scheme
from ..schemes.finite_difference import FiniteDifferenceScheme, SignedChain
from ..work_budget import charge_work
from .level import REFINEMENT_RATIO, GridLevel, compute_refinement_factor

_THRESHOLD_DECAY = 0.2  # each level extends further into the tails, so comparing levels also tests the truncation
_CELL_WORK = 1e4  # operations to build the chain and to factorize it, for each cell


@dataclass(frozen=True)
class GridRequirements:
    """Requirements on the grids of one computation.

    `stationary` is whether they must contain the stationary distributions. `transient_distributions` yields other
    distributions that they must contain, and `seed_points` is a sample from those. `max_widths` returns the largest
    initial cell widths for a scheme. `size_hint` is the suggested fix if the coarsest grid is too large.
    """

    density_threshold: float
    requires_full_box: bool = False
    stationary: bool = True
    transient_distributions: Callable[[GridLevel], Iterable[Array]] | None = None
    seed_points: Array | None = None
    max_widths: Callable[[Scheme], Array] | None = None
    size_hint: str = GRID_SIZE_HINT


class SchemeNotApplicableError(Exception):
    """The scheme does not apply to these models, and the caller should try the next one."""


class GridHierarchy:
    """The refinement levels of one scheme type, built on first use and cached."""

    def __init__(self, schemes: Sequence[Scheme], pilot_sample: PilotSample, requirements: GridRequirements):
        self.schemes, self.pilot_sample, self.requirements = schemes, pilot_sample, requirements
        self.scheme, self.axes = schemes[0], pilot_sample.axes
        self.requires_full_box = requirements.requires_full_box or self.scheme.requires_full_box
        self._levels: list[GridLevel] = []

    def __iter__(self) -> Iterator[GridLevel]:
        if not self._levels:
            try:
                self._levels.append(self._resolve_subgrid_features(self._build_coarsest_level()))
            except TooLarge as error:
                raise TooLarge(str(error).replace(GRID_SIZE_HINT, self.requirements.size_hint)) from None
        for index in count():
            if index == len(self._levels):
                self._levels.append(self._build_finer_level(index))
            yield self._levels[index]

    def estimate_remaining_levels(self, level: GridLevel) -> float:
        """Estimate how many refinements after `level` fit within the limit on the cell count."""
        capacity = min(scheme.compute_max_cell_count(level.grid) for scheme in self.schemes) / level.grid.size
        return math.log(capacity) / math.log(REFINEMENT_RATIO) / len(level.grid.axes)

    @cached_property
    def _seed_coordinates(self) -> Array:
        points = np.hstack([self.pilot_sample.points, self.pilot_sample.remote_points])
        return transform_to_coordinates(self.axes, points)

    @cached_property
    def _initial_widths(self) -> Array:
        widths = np.min([scheme.compute_initial_widths() for scheme in self.schemes], axis=0)
        for well in self.pilot_sample.narrow_wells:
            widths = np.minimum(widths, compute_conditional_stds(transform_to_coordinates(self.axes, well)))
        if self.requirements.max_widths:
            widths = np.min([widths, *map(self.requirements.max_widths, self.schemes)], axis=0)
        if (is_constant := ~(widths > 1e-12 * abs(self._seed_coordinates).max(axis=1) + 1e-150)).any():
            raise Undefined(
                f"{self.axes[int(is_constant.argmax())].name!r} converges to a single value, so it has no "
                "stationary density. Add noise to it, or set `bounds` and use md.discretize with `cells`."
            )
        return self._align_widths(widths)

    def _align_widths(self, widths: Array) -> Array:
        """Adjust `widths` so that each finite axis has a multiple of 4 cells, and so an integer count on all levels."""
        spans = np.array([math.inf if axis.curve else axis.high - axis.low for axis in self.axes])
        with np.errstate(invalid="ignore"):
            return np.where(spans < math.inf, spans / 4 / np.maximum(np.ceil(spans / widths / 4), 2), widths)

    @cached_property
    def is_metastable(self) -> bool:
        """Whether the pilot sample has clusters separated by a barrier that no trajectory crossed."""
        if not self.requirements.stationary:
            return False
        if self.pilot_sample.narrow_wells:
            return True
        widths = np.min([scheme.estimate_stationary_widths() for scheme in self.schemes], axis=0) / 1.5
        widths = self._align_widths(np.maximum(self._initial_widths, widths))
        return has_multiple_clusters(self.pilot_sample, self._seed_coordinates, widths)

    def _build_coarsest_level(self) -> GridLevel:
        seed_points = self.requirements.seed_points
        seeds = [] if seed_points is None else [transform_to_coordinates(self.axes, seed_points)]
        grid = Grid.from_coordinates(self.axes, self._initial_widths, np.hstack([self._seed_coordinates, *seeds]))
        cells = np.min([scheme.estimate_stationary_widths() for scheme in self.schemes], axis=0) / grid.widths
        grid = grid.expand_by(int(np.clip(3.5 * cells.min(), 3, 12)))
        for _ in range(6 * self.scheme.adapts_widths):
            level, density = self._build_level(grid, 0)
            fisher_widths = _compute_fisher_widths(level, self.requirements)
            widths = self._align_widths(np.minimum(self._initial_widths, 0.8 * fisher_widths))
            if (widths > 0.75 * level.grid.widths).all():
                return self._expand_domain(level, density, 0)
            grid = level.grid.resample_to(np.minimum(widths, grid.widths), level.density, level.density_threshold)
        return self._expand_domain(*self._build_level(grid, 0), 0)

    def _resolve_subgrid_features(self, level: GridLevel) -> GridLevel:
        """Return `level` with narrower cells on the axes that have a subgrid error."""
        for _ in range(5):
            if not (unresolved := level.subgrid_error > 0).any() or self.estimate_remaining_levels(level) < 5:
                break
            grid = level.grid.resample_to(level.grid.widths / (1 + unresolved), level.density, level.density_threshold)
            level = self._expand_domain(*self._build_level(grid.expand_by(1 + unresolved), 0, level), 0)
        return level

    def _build_finer_level(self, index: int) -> GridLevel:
        previous = self._levels[-1]
        widths = previous.grid.widths * previous.refinement_factor / compute_refinement_factor(index)
        grid = previous.grid.resample_to(widths, previous.density, self._get_density_threshold(index))
        grid = grid.expand_by(_get_boundary_width(index) + _compute_extents(grid) // 50)
        return self._expand_domain(*self._build_level(grid, index, previous), index)

    def _get_density_threshold(self, index: int) -> float:
        threshold = self.requirements.density_threshold * _THRESHOLD_DECAY**index * (1e-6 if self.is_metastable else 1)
        return max(threshold, self.scheme.min_density_threshold)

    def _expand_domain(self, level: GridLevel, density: Array, index: int) -> GridLevel:
        """Expand the grid of `level` until `density` is negligible at its boundary."""
        peaks, max_density = [], 1e3 * self.requirements.density_threshold
        for attempt in range(14):
            grid, boundary = level.grid, level.grid.find_boundary_cells(_get_boundary_width(index))
            peaks.append(density[boundary].max(initial=0))
            if peaks[-1] < 60 * level.density_threshold:
                return level
            if attempt and peaks[-1] > peaks[-2] / 2:
                self._validate_adjacent_cells(grid, boundary & (density > max_density), index)
            if attempt > 3 and peaks[-1] > max(peaks[-4] / 2, 1e-2):
                break
            growth = (1 + math.log10(peaks[-1] / level.density_threshold) / 2) * 1.4**attempt
            cells = np.ceil(growth * np.maximum(_get_boundary_width(index), _compute_extents(grid) / 45)).astype(int)
            expanded = grid.expand_by(cells, boundary & (density > level.density_threshold))
            try:
                if self._prepare_grid(expanded, index).size == grid.size:
                    break
            except TooLarge:
                if attempt < 6:
                    raise
                break
            level, density = self._build_level(expanded, index, level)
        grid, boundary = level.grid, level.grid.find_boundary_cells(_get_boundary_width(index))
        if not (significant := boundary & (density > max_density)).any():
            return level
        self._validate_adjacent_cells(grid, significant, index)
        peak_point = grid.points[:, np.argmax(density * boundary)]
        location = ", ".join(f"{axis.name} = {x:.3g}" for axis, x in zip(grid.axes, peak_point, strict=True))
        raise Undefined(
            f"The density at the grid boundary ({location}) stays significant as the grid expands. The system has "
            "no stationary distribution, or its tails are too heavy for a grid. Add a restoring term or `bounds`."
        )

    def _validate_adjacent_cells(self, grid: Grid, significant: Array, index: int) -> None:
        """Raise InputError if an equation is not finite in the cells next to the states in `significant`."""
        adjacent = grid.expand_by(_get_boundary_width(index) + 1, significant).points
        for scheme in self.schemes:
            validate_finite(scheme.model, adjacent)

    def _prepare_grid(self, grid: Grid, index: int) -> Grid:
        """Add the required cells to `grid`, check its size, and remove cells at which an equation is not finite."""
        if self.is_metastable:  # the barrier region has negligible probability, but sets the weights of the wells
            core = Grid.from_coordinates(grid.axes, grid.widths, self._seed_coordinates)
            core = core.fill_box(np.array(core.active.shape) * (3 + index) // 20)
            grid = Grid.from_coordinates(grid.axes, grid.widths, np.hstack([core.coordinates, grid.coordinates]))
        if self.requires_full_box:
            grid = grid.fill_box()
        max_count = min(scheme.compute_max_cell_count(grid) for scheme in self.schemes)
        # An error estimate requires three levels, so fail early if the grid cannot be refined twice.
        ratio = compute_refinement_factor(max(index, 2)) / compute_refinement_factor(index)
        if (required_count := grid.size * ratio ** len(grid.axes)) > max_count:
            shape = " × ".join(f"{length * ratio:.0f}" for length in grid.active.shape)
            raise TooLarge(
                f"The grid would need {int(required_count):,} cells in a box of {shape}, and the limit for the scheme "
                f"({self.scheme.name}) is {int(max_count):,}. {GRID_SIZE_HINT}"
            )
        memory.require_bytes(2000 * grid.size, f"A grid of {grid.size:,} cells", GRID_SIZE_HINT)
        valid = np.all([compute_finite_mask(scheme.model, grid.points) for scheme in self.schemes], axis=1)
        if valid.all():
            return grid
        if self.requires_full_box or not valid.all(axis=0).any():
            raise create_nan_error(self.schemes[int(valid.all(axis=1).argmin())].model, grid.points)
        return grid.select_cells(grid.scatter_to_box(valid.all(axis=0)))

    def _build_level(self, grid: Grid, index: int, previous: GridLevel | None = None) -> tuple[GridLevel, Array]:
        """Return the level on `grid`, and its density without spurious oscillations."""
        grid, threshold = self._prepare_grid(grid, index), self._get_density_threshold(index)
        charge_work(_CELL_WORK * grid.size * len(self.schemes))
        chains = [scheme.build_chain(grid, threshold, index) for scheme in self.schemes]
        if isinstance(chains[0], SignedChain) and (self.is_metastable or grid.reflecting_boundaries.any()):
            raise SchemeNotApplicableError
        level = GridLevel(grid, self.schemes, chains, index, threshold)
        models = range(len(chains) * self.requirements.stationary)
        if not self.is_metastable and self.scheme.is_ergodic:  # iterative solvers cannot detect non-uniqueness
            level.initial_guesses = {k: _interpolate_stationary(previous, k, grid) for k in models}
        density, filtered = np.zeros((2, grid.size))
        transient = self.requirements.transient_distributions
        for weights in (*map(level.get_signed_stationary, models), *(transient(level) if transient else ())):
            density = np.maximum(density, abs(weights) / abs(weights).max())
            filtered = np.maximum(filtered, _remove_oscillations(grid, weights / abs(weights).max()))
        if not np.isfinite(density).all():
            raise InputError("The equations overflow on the grid. Rescale the variables, or set `bounds`.")
        level.density, level.boundary_error = density, density[grid.find_boundary_cells(1)].max(initial=0)
        if type(self.scheme) is FiniteDifferenceScheme and models:  # the leak accumulates over the relaxation time
            leak = abs(float(level.get_signed_stationary() @ chains[0].leak_rates))
            level.boundary_error += 20 * leak * self.scheme.relaxation_time
        return level, filtered


def _interpolate_stationary(previous: GridLevel | None, model_index: int, grid: Grid) -> Array:
    """Return an initial guess of the stationary distribution on `grid`, from the nearest cells of `previous`."""
    if previous is None:
        return np.ones(grid.size)
    cells = previous.grid.find_cells(grid.coordinates) - previous.grid.first_cell[:, None]
    return previous.get_stationary(model_index)[previous.grid.find_states(list(cells), nearest=True)[0]]


def _remove_oscillations(grid: Grid, weights: Array) -> Array:
    """Subtract the spurious oscillations of under-resolved tails, so that they do not trigger grid expansion."""
    if weights.min() >= 0:
        return weights
    from scipy.ndimage import maximum_filter

    amplitude = maximum_filter(grid.scatter_to_box(np.maximum(-weights, 0)), 9)[grid.active]
    return np.maximum(weights - 10 * amplitude, 0)


def _compute_extents(grid: Grid) -> Array:
    """Return the largest number of states on one line along each axis."""
    return np.array([grid.active.sum(axis=k).max() for k in range(grid.active.ndim)])


def _get_boundary_width(index: int) -> int:
    """Return the number of cells at level `index` that span about half a cell of the coarsest grid."""
    return math.ceil(compute_refinement_factor(index) / 2)


def _compute_fisher_widths(level: GridLevel, requirements: GridRequirements) -> Array:
    """Return 1/√(Fisher information) by axis: for a normal distribution, the conditional standard deviation."""
    widths = np.full(len(level.grid.axes), np.inf)
    for k in range(len(level.chains) * requirements.stationary):
        weights = level.get_signed_stationary(k)
        root = level.grid.scatter_to_box(np.sign(weights) * np.sqrt(abs(weights) / abs(weights).sum()))
        information = [4 * (np.diff(root, axis=k) ** 2).sum() for k in range(root.ndim)]
        widths = np.minimum(widths, level.grid.widths / np.sqrt(np.maximum(information, 1e-12)))
    return widths
