"""The companions of a chain on a grid: the same scheme on three grids with other cell widths and wider domains."""

import math
from dataclasses import replace

import numpy as np

from ..._chain import MarkovChain
from ..._chain.approximation.companions import Companions
from ..._chain.approximation.estimators import Refinement, Replication
from ..._utils.arrays import Array
from ..exploration.pilot_simulation import compute_finite_mask, get_noise_mask
from ..grid.grid import Grid
from ..model_reduction import find_model_ancestors
from ..schemes.base import Scheme
from ..schemes.finite_volume import CentralFluxScheme
from .subgrid_error import estimate_subgrid_error

_MARGINS = 0.04, 0.1, 0.2  # added to each side of the domain, as fractions of its width, from coarse to fine
_CELL_BUDGET = 20_000  # for the finest companion, unless the chain itself has more cells
_DENSE_CELL_BUDGET = 2500
_RESOLUTIONS = 16, 12, 8, 6, 4, 3, 2, 1.5, 1  # candidates for the finest companion
_MIN_RESOLUTION = 0.7  # of the finest companion, relative to the chain
_MAX_PECLET_NUMBER = 2  # on the finest companion
_REPLICATE_LEVEL_INDICES = 2, 3, 4  # Ulam's method has other Sobol points at each level, and more of them


def create_grid_companions(scheme: Scheme, grid: Grid, stationary: Array, level_index: int = 0) -> Companions:
    """Return the companions of the chain that `scheme` builds on `grid`."""

    def build_chain(grid: Grid, level_index: int) -> MarkovChain:
        chain = scheme.build_chain(grid, 1e-14, level_index)
        return MarkovChain.from_operator(chain.space, chain.operator)

    if not any(get_noise_mask(scheme.model)):  # the truth is that of these cells, so only the quadrature has an error
        return Companions(Replication(), lambda: [build_chain(grid, index) for index in _REPLICATE_LEVEL_INDICES])
    peclet_number = _estimate_peclet_number(scheme, grid, stationary)
    resolutions = _select_resolutions(scheme, grid, peclet_number)

    def build_chains() -> list[MarkovChain]:
        if peclet_number / resolutions[-1] > _MAX_PECLET_NUMBER:
            return []  # numerical diffusion dominates the noise on every companion, so they can agree on a wrong value
        levels = enumerate(zip(resolutions, _MARGINS, strict=True), level_index + 1)
        return [build_chain(_resample_grid(scheme, grid, *level), index) for index, level in levels]

    # A rate can have an arbitrarily weak divergence. Over a step, divergent information grows by the logarithm of
    # the ratio of the cell widths, so a slower growth is only the approach to a finite limit.
    min_divergence = 1e-3 if isinstance(scheme, CentralFluxScheme) else 0.05
    estimator = Refinement((resolutions[2] / resolutions[1]) ** 2, bool(scheme.powers), min_divergence)
    subgrid_error = estimate_subgrid_error(scheme.model, grid, stationary).max() if scheme.uses_cell_centres else 0
    cuts = _find_inexact_cuts(scheme)
    return Companions(estimator, build_chains, is_grid=True, relative_error=float(subgrid_error), inexact_cuts=cuts)


def _find_inexact_cuts(scheme: Scheme) -> tuple[tuple[str, str], ...]:
    """Return the (source, target) pairs for which averaging the chain over the source changes the target's noise."""
    model = scheme.model
    if isinstance(scheme, CentralFluxScheme):  # a generator is linear in the drift
        parents = model.compiled.noise_parents
    else:  # within a step of an SDE, every ancestor acts on the target
        max_depth = math.inf if model.continuous else 1
        parents = {name: find_model_ancestors([model], [name], max_depth) for name in model.dynamic_variables}
    return tuple((parent, name) for name in parents for parent in sorted(parents[name] - {name}))


def _estimate_peclet_number(scheme: Scheme, grid: Grid, stationary: Array) -> float:
    """Return the largest mean cell Péclet number of a noisy axis. Above 1, a generator has numerical diffusion."""
    if not isinstance(scheme, CentralFluxScheme):
        return 0.0
    drift, diffusion = scheme.evaluate_cell_coefficients(grid, grid.coordinates)
    speeds, diffusivities = abs(drift) @ stationary, np.einsum("iin->in", diffusion) @ stationary
    return float((speeds[diffusivities > 0] / diffusivities[diffusivities > 0]).max() / 2)


def _select_resolutions(scheme: Scheme, grid: Grid, peclet_number: float) -> tuple[float, float, float]:
    """Return the cell width of `grid` divided by that of each companion. Integers keep the centres of `grid`."""
    open_axis_count = np.count_nonzero(~grid.reflecting_boundaries.all(axis=0) & [not x.periodic for x in grid.axes])
    cell_count = grid.size * (1 + 2 * _MARGINS[-1]) ** open_axis_count

    def is_within_budget(resolution: float) -> bool:
        max_count = scheme.compute_max_cell_count(replace(grid, widths=grid.widths / resolution))
        return bool(cell_count * resolution ** len(grid.axes) <= min(max(_CELL_BUDGET, grid.size), max_count / 16))

    if not scheme.powers:  # a scheme of high order has a much larger error on any coarser grid, and dense rows
        finest = 2 if cell_count * 2 ** len(grid.axes) <= _DENSE_CELL_BUDGET else 1.2
        return 1 / finest, 1, finest
    candidates = [resolution for resolution in _RESOLUTIONS if resolution <= max(4, 8 * peclet_number)]
    finest = next(filter(is_within_budget, candidates), _MIN_RESOLUTION)
    ratio = 2 if finest in (2, 4, 8) and 8 * peclet_number <= finest else 1.4
    return finest / ratio**2, finest / ratio, finest


def _resample_grid(scheme: Scheme, grid: Grid, resolution: float, margin: float) -> Grid:
    """Return `grid` with narrower cells by the factor `resolution`, and with `margin` where the equations allow it."""
    widths, anchors = grid.widths / resolution, np.zeros(len(grid.axes))
    for k, axis in enumerate(grid.axes):
        boundaries = [] if axis.curve else list(filter(math.isfinite, (axis.low, axis.high)))
        if len(boundaries) == 2:
            widths[k] = (axis.high - axis.low) / max(round((axis.high - axis.low) / widths[k]), 2)
        anchors[k] = boundaries[0] if boundaries else grid.centres[k][0] - widths[k] / 2
    lattice = replace(grid, anchors=anchors, widths=widths)
    for fraction in (margin, margin / 4, 0):
        resampled = _cover_domain(lattice, grid, fraction)
        if compute_finite_mask(scheme.model, resampled.points).all():
            break
    return resampled


def _cover_domain(lattice: Grid, grid: Grid, margin: float) -> Grid:
    """Return the cells of `lattice` that cover the states of `grid` and a `margin`, as a fraction of its width."""
    extension = np.outer(margin * grid.widths * grid.active.shape, [-1, 1])
    corners = lattice.find_cells(np.array([centres[[0, -1]] for centres in grid.centres]) + extension)
    box = replace(lattice, first_cell=corners[:, 0], active=np.ones(corners[:, 1] - corners[:, 0] + 1, bool)).fill_box()
    if grid.active.all():
        return box
    dilated = grid.expand_by(np.ceil(margin / 2 * np.array(grid.active.shape) + 1).astype(int))
    cells = dilated.find_cells(box.coordinates) - dilated.first_cell[:, None]
    return box.select_cells(box.scatter_to_box(~dilated.find_states(list(cells))[1]))
