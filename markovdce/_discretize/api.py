"""The public `discretize` function."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from .._chain import MarkovChain
from .._chain.communicating_classes import find_closed_classes
from .._core.state_space import resolve_names
from .._models.equations.dynamics import Dynamics
from .._models.equations.maps import Map
from .._models.reactions import ReactionNetwork
from .._models.system import System, validate_system
from .._utils import memory
from .._utils.arrays import Array
from .._utils.errors import Error, InputError, NotConverged, TooLarge, Undefined, format_names
from .._utils.validation import validate_integer, validate_positive
from .exploration.pilot_run import validate_finite
from .exploration.pilot_simulation import get_noise_mask
from .exploration.wells import validate_cell_widths
from .grid.axes import Axis, create_uniform_axes, get_axis_limits, transform_to_coordinates
from .grid.grid import GRID_SIZE_HINT, Grid
from .grid.singular_boundaries import QuadraticAxis
from .master_equation import build_master_equation
from .refinement.companion_grids import create_grid_companions
from .refinement.driver import compute_density_threshold, get_hierarchies, get_pilot_sample, validate_equations
from .refinement.hierarchy import GridHierarchy, GridRequirements, SchemeNotApplicableError
from .refinement.level import GridLevel
from .refinement.richardson import extrapolate_limit
from .schemes.base import GridChain, Scheme
from .schemes.finite_volume import CentralFluxScheme
from .schemes.transition_density import CellProbabilityScheme, FactoredNystromScheme, NystromScheme
from .schemes.ulam import UlamScheme

_MAX_LEAK = 0.25
_SPARSE_INTERVAL_CELL_COUNT = 500
_DENSE_INTERVAL_CELL_COUNT = 200
# A non-rectangular boundary makes variables dependent, so its density must be too small to change any effect.
_NON_RECTANGULAR_DENSITY_THRESHOLD = 1e-15


def discretize(
    model: System,
    cells: int | Mapping[str, int] | None = None,
    step: float | None = None,
    tolerance: float = 1e-4,
    *,
    until: float | None = None,
) -> MarkovChain:
    """Approximate a model by a finite Markov chain.

    For equations, the states are the cells of a grid, labelled by their centres. The domain and the cell shape are
    found automatically. The grid is refined until the means and covariances of the stationary distribution and of the
    transitions have a relative error of at most `tolerance`. A single variable gets more cells, which resolve the
    bounds of an `Interval`. For a reaction network, the result is its truncated chemical master equation.

    Parameters
    ----------
    model : SDE, ODE, Map, LinearSDE, VAR or ReactionNetwork
        The model. Its equations must not depend on time.
    cells : int or mapping of str to int, optional
        Number of cells on every axis, or for each variable. It fixes the grid and turns refinement off. Required
        for equations without noise.
    step : float, optional
        Duration of one transition, for differential equations. With `step` the chain is in discrete time, and
        without it the chain has a generator. Required if some variable has no noise.
    tolerance : float, default 1e-4
        Relative error tolerance. With `cells`, it only sets how far the grid extends into the tails.
    until : float, optional
        For a reaction network, the time up to which the truncation must be accurate. The default is all times.

    Returns
    -------
    MarkovChain
        The chain, with three more attributes: ``method`` names the scheme, ``error`` is the estimated error, and
        ``leak`` measures the probability that leaves the grid or the truncation. The ``error`` of every effect and
        distribution on the chain includes its discretization error, also after `do`, `cut` and `save`.

    Raises
    ------
    InputError
        If an argument does not apply to `model`, or an equation is NaN or infinite at a reachable state.
    Undefined
        If the model depends on time or has no stationary distribution, or if it requires `cells` or `step`.
    TooLarge
        If the grid exceeds the limits on memory or work.
    NotConverged
        If `tolerance` cannot be met within those limits.

    References
    ----------
    Ulam (1960); Scharfetter and Gummel (1969).

    Examples
    --------
    >>> import markovdce as md
    >>> doubling = md.Map({"x": "2*x"}, periodic={"x": (0, 1)})
    >>> md.discretize(doubling, cells=4).matrix.toarray()[0]
    array([0.5, 0.5, 0. , 0. ])
    """
    tolerance = validate_positive(tolerance, "tolerance")
    if isinstance(validate_system(model), MarkovChain):
        raise InputError("`model` is already a MarkovChain. Pass equations or a reaction network.")
    if isinstance(model, ReactionNetwork):
        if cells is not None or step is not None:
            raise InputError("A master equation has integer states and continuous time. Omit `cells` and `step`.")
        return build_master_equation(model, tolerance, until)
    if until is not None:
        raise InputError(f"`until` applies only to reaction networks, got {until!r}. Omit it.")
    model = validate_equations(model)
    if step is not None and not model.continuous:
        raise InputError(f"`step` applies only to continuous time, got {step!r} for a map. Omit it.")
    step = None if step is None else validate_positive(step, "step")
    if cells is not None:
        return _discretize_on_fixed_grid(model, _parse_cell_counts(model, cells), step, tolerance)
    noise_mask = get_noise_mask(model)
    noise_free = [name for name, has_noise in zip(model.dynamic_variables, noise_mask, strict=True) if not has_noise]
    if not any(noise_mask):
        raise Undefined(
            "Without noise the chain depends on the partition, and may not converge under refinement. Pass `cells`"
            + (" and `step`." if model.continuous else ".")
        )
    if noise_free and model.continuous and step is None:
        raise Undefined(
            f"There is no noise on {format_names(noise_free)}, and a generator would add numerical diffusion. "
            "Pass `step` to use Ulam's method, or compute the effects on the model directly."
        )
    return refine_first_scheme(model, step, tolerance, lambda hierarchy: _refine_chain(hierarchy, tolerance))


def refine_first_scheme[T](
    model: Dynamics, step: float | None, tolerance: float, refine: Callable[[GridHierarchy], T]
) -> T:
    """Try `refine` with each scheme, on a full box first: only there can each variable be set independently."""
    last_error: Exception = Undefined("No refinement scheme applies to this model. Pass `cells`.")
    tried = set()
    rectangular = GridRequirements(compute_density_threshold(tolerance), requires_full_box=True)
    for requirements in (rectangular, GridRequirements(_NON_RECTANGULAR_DENSITY_THRESHOLD)):
        for hierarchy in get_hierarchies([model], requirements, require_markov=True, step=step):
            if (variant := (type(hierarchy.scheme), hierarchy.requires_full_box)) in tried:
                continue
            tried.add(variant)
            try:
                return refine(hierarchy)
            except (TooLarge, NotConverged) as error:
                last_error = error
            except SchemeNotApplicableError:
                pass
    raise last_error


def _refine_chain(hierarchy: GridHierarchy, tolerance: float) -> GridChain:
    """Return the chain of the first level whose moments meet `tolerance`."""
    scheme, factors, estimates = hierarchy.scheme, [], []
    for level in hierarchy:
        moments, scales = _compute_moments(level.chains[0], level.grid, level.get_stationary())
        factors.append(level.refinement_factor)
        estimates.append(moments)
        powers = scheme.powers or (2, 4) * bool(level.grid.reflecting_boundaries.any())
        limit = extrapolate_limit(factors, estimates, powers, scheme.order)
        error = float(((abs(moments - limit.value) + limit.error) / scales).max() + level.subgrid_error.max())
        if error <= tolerance:
            level = _refine_for_intervals(hierarchy, level, tolerance)
            return _attach_diagnostics(level.chains[0], scheme, level.grid, error, level.get_stationary(), level.index)
        if powers and len(estimates) > 2:
            bias = float((abs(moments - limit.value) / scales).max())
            cell_count = level.grid.size * (bias / tolerance) ** (len(level.grid.axes) / 2)
            max_count = scheme.compute_max_cell_count(level.grid)
            if cell_count > 4 * max_count or hierarchy.estimate_remaining_levels(level) < 1:
                cell_count = max(cell_count, level.grid.size * max(error / tolerance, 2) ** (len(level.grid.axes) / 2))
                raise NotConverged(
                    f"`tolerance`={tolerance:g} would need about {memory.format_count(int(cell_count))} cells, "
                    f"and the limit for the scheme ({scheme.name}) is {int(max_count):,}. With {level.grid.size:,} "
                    f"cells the error is {error:.2g}. Increase `tolerance`, pass `cells`, or compute the effects on "
                    "the model directly, which extrapolates to zero cell width."
                )
    raise AssertionError("GridHierarchy iterates indefinitely")


def _refine_for_intervals(hierarchy: GridHierarchy, level: GridLevel, tolerance: float) -> GridLevel:
    """Return a finer level if there is only one axis, which makes it cheap.

    Moments converge on few cells, but the bound of an Interval within a cell has an error of second order in its width.
    """
    if len(hierarchy.axes) == 1 and hierarchy.scheme.uses_cell_centres:
        limit = _SPARSE_INTERVAL_CELL_COUNT if level.chains[0].continuous else _DENSE_INTERVAL_CELL_COUNT
        min_cell_count = min(5 / math.sqrt(tolerance), limit)
        finer_levels = islice(hierarchy, level.index + 1, None)
        with suppress(Error):  # `level` meets the tolerance already
            while level.grid.size < min_cell_count:
                level = next(finer_levels)
    return level


def _attach_diagnostics(
    chain: GridChain, scheme: Scheme, grid: Grid, error: float, stationary: Array, level_index: int = 0
) -> GridChain:
    chain.method, chain.error = scheme.name, error
    chain.leak = float(stationary @ chain.leak_rates)
    if not chain.continuous and chain.leak > _MAX_LEAK:
        raise Undefined(
            f"{chain.leak:.0%} of the stationary transitions leave the grid, so its boundary dominates the result. "
            "The cells are too wide for the basin of attraction. Increase `cells`, or set `bounds`."
        )
    chain.companions = create_grid_companions(scheme, grid, stationary, level_index)
    return chain


def _compute_moments(chain: GridChain, grid: Grid, stationary: Array) -> tuple[Array, Array]:
    """Return moments of the stationary distribution and of one transition from it, and the scale of each."""
    rows, flat_rows = list[Array](), list[Array]()
    for axis, x in zip(grid.axes, grid.points, strict=True):
        angle = 2 * math.pi * x / (axis.high - axis.low) if axis.periodic else x
        rows += (features := [np.cos(angle), np.sin(angle)] if axis.periodic else [x])
        is_reflected = chain.continuous and axis.is_reflecting and not isinstance(axis, QuadraticAxis)
        flat_rows += [_flatten_at_bounds(axis, x)] if is_reflected else features
    means = np.array(rows) @ stationary
    deviations, centred = np.transpose(rows) - means, np.transpose(flat_rows) - np.array(flat_rows) @ stationary
    covariance = (deviations.T * stationary) @ deviations
    # The mean change of the features and of their squares, per step or per unit time.
    powers = np.hstack([centred, centred**2])
    change, squares = np.split(chain.operator.pull_back(powers) - (0 if chain.continuous else powers), 2, axis=1)
    noise = stationary @ (squares - 2 * centred * change - (0 if chain.continuous else change**2))
    std, rms_change = np.sqrt(stationary @ centred**2), np.sqrt(stationary @ change**2)
    change_scale = np.maximum(rms_change, noise / (std + 1e-300) / 4)
    moments = [means, covariance, (change.T * stationary) @ centred, rms_change, noise]
    spread = np.sqrt(np.diag(covariance))
    scales = [
        spread,
        np.outer(spread, spread),
        np.outer(change_scale, std),
        change_scale,
        np.maximum(noise, change_scale * std),
    ]
    return np.concatenate([np.ravel(m) for m in moments]), np.concatenate([np.ravel(s) for s in scales]) + 1e-300


def _flatten_at_bounds(axis: Axis, x: Array) -> Array:
    """Return a monotone function of `x` with slope 0 at each bound.

    Reflection changes any other function at a rate that diverges as the cells shrink.
    """
    if math.isfinite(axis.high - axis.low):
        return np.cos(math.pi * (x - axis.low) / (axis.high - axis.low))
    return next(((x - bound) ** 2 for bound in (axis.low, axis.high) if math.isfinite(bound)), x)


def _parse_cell_counts(model: Dynamics, cells: object) -> Array:
    names = list(model.dynamic_variables)
    if isinstance(cells, Mapping):
        resolve_names(list(cells), names, " in `cells`")
        cells = [cells[name] for name in names if name in cells]
    requested = list(cells) if isinstance(cells, list | tuple | np.ndarray) else [cells] * len(names)
    if len(requested) != len(names):
        raise InputError(f"`cells` must be an integer, or one for each of {format_names(names)}, got {cells!r}.")
    counts = [validate_integer(count, "cells") for count in requested]
    cell_count = math.prod(counts)
    memory.require_bytes(500 * cell_count, f"A grid of {memory.format_count(cell_count)} cells", GRID_SIZE_HINT)
    return np.array(counts)


def _discretize_on_fixed_grid(
    model: Dynamics, counts: Array, step: float | None, tolerance: float, *, on_attractor: bool = False
) -> GridChain:
    """Build the chain. With `on_attractor`, or without noise, it omits the cells from which trajectories diverge."""
    has_noise = any(get_noise_mask(model))
    on_attractor = on_attractor or not has_noise
    if model.continuous and step is None and not has_noise:
        raise Undefined("A model without noise has no generator on a grid. Pass `step` to use Ulam's method.")
    try:
        axes, limits = _find_domain(model, tolerance, on_attractor)
    except Undefined:  # a coarse grid can reach states that bounded noise cannot
        if on_attractor or not _has_bounded_noise(model):
            raise
        return _discretize_on_fixed_grid(model, counts, step, tolerance, on_attractor=True)
    if has_noise and model.continuous:
        validate_cell_widths(get_pilot_sample(model).narrow_wells, axes, (limits[1] - limits[0]) / counts)

    def build_on_grid(counts: Array) -> tuple[GridChain, Scheme, Grid]:
        grid = Grid(axes, limits[0], (limits[1] - limits[0]) / counts, 0 * counts, np.ones(counts, dtype=bool))
        scheme = _select_scheme(model, grid, step)
        chain = scheme.build_chain(grid, 1e-14, 0)
        if on_attractor and chain.leak_rates.any():  # the bounding box of an attractor can exceed its basin
            grid = _restrict_to_recurrent_cells(chain, grid, get_pilot_sample(model).points)
            chain = scheme.build_chain(grid, 1e-14, 0)
        return chain, scheme, grid

    chain, scheme, grid = build_on_grid(counts)
    if not on_attractor and _has_bounded_noise(model) and _has_diverging_class(chain):
        return _discretize_on_fixed_grid(model, counts, step, tolerance, on_attractor=True)
    moments, scales = _compute_moments(chain, grid, stationary := chain.stationary("uniform").probabilities)
    error = math.inf
    if counts.min() > 2:
        coarse, _, coarse_grid = build_on_grid(counts * 2 // 3)
        coarse_moments, _ = _compute_moments(coarse, coarse_grid, coarse.stationary("uniform").probabilities)
        error = float((abs(moments - coarse_moments) / scales).max())
        # The order of convergence can be 1 on a coarse grid, and below 1/2 for a singular density without noise.
        error /= (3 / 2) ** (1 if has_noise else 1 / 3) - 1
    return _attach_diagnostics(chain, scheme, grid, error, stationary)


def _has_bounded_noise(model: Dynamics) -> bool:
    return isinstance(model, Map) and all(np.isfinite(noise.support()).all() for noise in model.noise.values())


def _has_diverging_class(chain: GridChain) -> bool:
    """Return whether a closed class exists only because the grid's boundary stops the trajectories that leave it."""
    is_leaking = chain.leak_rates > _MAX_LEAK
    return bool(is_leaking.any()) and any(is_leaking[x].all() for x in find_closed_classes(chain.operator).closed)


def _restrict_to_recurrent_cells(chain: GridChain, grid: Grid, points: Array) -> Grid:
    """Restrict `grid` to the communicating classes that contain `points`."""
    from scipy.sparse.csgraph import connected_components

    components = connected_components(chain.operator.to_matrix(), connection="strong")[1]
    cells = grid.find_cells(transform_to_coordinates(grid.axes, points)) - grid.first_cell[:, None]
    states, _ = grid.find_states(list(cells), nearest=True)
    return replace(grid, active=grid.scatter_to_box(np.isin(components, components[states])))


def _find_domain(model: Dynamics, tolerance: float, on_attractor: bool) -> tuple[list[Axis], Array]:
    """Return the axes and their limits: the bounds or the period, or else the extent of the stationary support."""
    axes = create_uniform_axes(model)
    limits = get_axis_limits(axes)
    if np.isfinite(limits).all():
        return axes, limits
    sample = get_pilot_sample(model)
    bounded = np.isfinite(limits[0]) & np.isfinite(limits[1])
    axes = [axis if bounded[k] else sample.axes[k] for k, axis in enumerate(axes)]
    s = transform_to_coordinates(axes, np.hstack([sample.points, sample.remote_points]))
    low, high = s.min(axis=1), s.max(axis=1)
    support = np.array([low, high]) + np.outer([-1, 1], high - low) * (0.1 if on_attractor else 0.4)
    if not on_attractor and len(axes) < 4 and axes == sample.axes:
        for hierarchy in get_hierarchies([model], GridRequirements(compute_density_threshold(tolerance))):
            try:
                level = next(iter(hierarchy))
            except SchemeNotApplicableError, TooLarge, NotConverged:
                continue
            stationary = level.get_stationary()
            s = level.grid.coordinates[:, stationary > level.density_threshold * stationary.max()]
            support = np.array([s.min(axis=1), s.max(axis=1)]) + np.outer([-0.5, 0.5], level.grid.widths)
            break
    if (is_constant := ~bounded & (support[1] - support[0] <= 1e-12 * abs(support[0]))).any():
        raise Undefined(f"{axes[int(is_constant.argmax())].name!r} converges to a single value. Set `bounds` for it.")
    return axes, np.where(bounded, limits, np.clip(support, *get_axis_limits(axes)))


def _select_scheme(model: Dynamics, grid: Grid, step: float | None) -> Scheme:
    """Return the most accurate scheme for which the cells of `grid` are narrow enough."""
    axes, points = list(grid.axes), grid.points[:, :: max(grid.size // 997, 1)]
    validate_finite(model, grid.points)
    if model.continuous and step is None:
        return CentralFluxScheme(model, axes, points)
    if isinstance(model, Map) and all(get_noise_mask(model)):
        for scheme_type in (FactoredNystromScheme, NystromScheme, CellProbabilityScheme):
            if scheme_type.is_applicable(model, axes, points):
                scheme = scheme_type(model, axes, points)
                if (grid.widths < scheme.compute_initial_widths()).all():
                    return scheme
    return UlamScheme(model, axes, points, step)
