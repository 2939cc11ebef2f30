"""Selection of a scheme, and refinement of its grids until a value meets the tolerance."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._symbolic.expressions import iter_nodes
from ..._symbolic.operations import COMPARISONS
from ..._utils.arrays import Array
from ..._utils.cache import get_or_compute
from ..._utils.errors import InputError, NotConverged, TooLarge, Undefined, format_names
from ..exploration.pilot_run import PilotSample, run_pilot_simulation
from ..exploration.pilot_simulation import get_noise_mask
from ..grid.axes import create_uniform_axes
from ..grid.grid import GRID_SIZE_HINT
from ..schemes.base import Scheme
from ..schemes.discrete_noise import DiscreteNoiseScheme
from ..schemes.finite_difference import FiniteDifferenceScheme
from ..schemes.finite_volume import CentralFluxScheme, ScharfetterGummelScheme
from ..schemes.transition_density import CellProbabilityScheme, FactoredNystromScheme, NystromScheme
from ..schemes.ulam import MatrixExponentialScheme, UlamScheme
from .hierarchy import GridHierarchy, GridRequirements, SchemeNotApplicableError
from .level import REFINEMENT_RATIO, GridLevel
from .richardson import extrapolate_limit

type _SchemeFactory = Callable[..., Scheme]

_MAP_SCHEMES = FactoredNystromScheme, NystromScheme, CellProbabilityScheme, DiscreteNoiseScheme
_HIERARCHY_CACHE_SIZE = 4
DISCONTINUOUS_OPERATIONS = {"sign", "where", "floor", "ceil", *COMPARISONS}
_NONSMOOTH_OPERATIONS = {"abs", "min", "max", *DISCONTINUOUS_OPERATIONS}  # these defeat high-order schemes
_TAIL_ERROR_FACTOR = 3e3  # relative truncation error per unit of density threshold


class RefinementResult(NamedTuple):
    """An extrapolated `value`: the sum of the values on `levels`, weighted by `weights`."""

    value: Array
    error: Array
    levels: list[GridLevel]
    weights: Array


def validate_equations(model: object) -> DifferentialEquations | Map:
    """Return `model` as an SDE, an ODE or a Map. Raise an error if it cannot be discretized."""
    model = model.to_equations() if hasattr(model, "to_equations") else model
    if not isinstance(model, DifferentialEquations | Map):
        raise InputError(f"A {type(model).__name__} has no dynamics to discretise. Pass an SDE, a Map or an ODE.")
    if not model.compiled.is_autonomous:
        raise Undefined(
            "The equations depend on the time t, so they have no fixed transition rule or stationary distribution. "
            "For a periodic forcing, add its phase as a `periodic` variable."
        )
    if not model.dynamic_variables:
        raise Undefined("`do` intervenes on every variable, so there is nothing to discretise.")
    sampled = [name for name in model.dynamic_variables if name in model.intervened_variables]
    if model.continuous and sampled:
        raise Undefined(
            f"{format_names(sampled)} is sampled once and then constant, so the stationary distribution is not unique. "
            "Pass a number to `do` instead of a distribution."
        )
    return model


def compute_density_threshold(tolerance: float) -> float:
    return min(tolerance, 1e-2) * 1e-4


def get_pilot_sample(model: Dynamics) -> PilotSample:
    return get_or_compute(model, "pilot_sample", lambda: run_pilot_simulation(model))


def get_stationary_hierarchies(model: Dynamics, tolerance: float) -> Iterator[GridHierarchy]:
    """Return the cached hierarchies whose grids need to contain only the stationary distribution."""
    threshold = compute_density_threshold(tolerance)
    return get_hierarchies([model], GridRequirements(threshold), cache_key=threshold)


def get_hierarchies(
    models: Sequence[Dynamics],
    requirements: GridRequirements,
    *,
    require_markov: bool = False,
    step: float | None = None,
    pilot_samples: Sequence[PilotSample] | None = None,
    cache_key: Hashable = None,
) -> Iterator[GridHierarchy]:
    """Return the hierarchies to try, in order of preference. They are cached if `cache_key` is given.

    `require_markov` excludes schemes with negative transition rates.
    """
    if any(create_uniform_axes(model) != create_uniform_axes(models[0]) for model in models):
        raise InputError("Systems that are compared must have the same variables, bounds and periods.")
    samples = pilot_samples or [get_pilot_sample(model) for model in models]
    points, remote = np.hstack([s.points for s in samples]), np.hstack([s.remote_points for s in samples])
    wells = [well for sample in samples for well in sample.narrow_wells]
    pooled = replace(samples[0], points=points, remote_points=remote, narrow_wells=wells)
    references = [model if cache_key is None else weakref.proxy(model) for model in models]

    def create_hierarchy(factory: _SchemeFactory) -> GridHierarchy:
        schemes = [factory(model, pooled.axes, samples[k].points) for k, model in enumerate(references)]
        return GridHierarchy(schemes, pooled, requirements)

    def create_hierarchies() -> list[GridHierarchy]:
        return list(map(create_hierarchy, _select_schemes(models, pooled, require_markov, step, create_hierarchy)))

    if cache_key is None:
        return iter(create_hierarchies())
    return iter(get_or_compute(models[0], cache_key, create_hierarchies, _HIERARCHY_CACHE_SIZE))


def _select_schemes(
    models: Sequence[Dynamics],
    pooled: PilotSample,
    require_markov: bool,
    step: float | None,
    create_hierarchy: Callable[[_SchemeFactory], GridHierarchy],
) -> Sequence[_SchemeFactory]:
    has_noise = all(all(get_noise_mask(model)) for model in models)
    if maps := [model for model in models if isinstance(model, Map)]:
        applicable = [k for k in _MAP_SCHEMES if all(k.is_applicable(m, pooled.axes, pooled.points) for m in maps)]
        return applicable[: 1 + (FactoredNystromScheme in applicable)] or [UlamScheme]
    if step is not None:
        ulam = partial(UlamScheme, step=step)
        return [partial(MatrixExponentialScheme, step=step), ulam] if has_noise and len(pooled.axes) < 3 else [ulam]
    is_metastable = create_hierarchy(FiniteDifferenceScheme).is_metastable
    flux_scheme = ScharfetterGummelScheme if is_metastable else CentralFluxScheme
    operations = {node.kind for model in models for node in iter_nodes(model.compiled.rhs)}
    if require_markov or (has_noise and operations & _NONSMOOTH_OPERATIONS):
        return [flux_scheme]
    return [FiniteDifferenceScheme, *[flux_scheme] * has_noise]


def refine_to_tolerance(
    candidates: Iterator[GridHierarchy],
    measure: Callable[[GridLevel], ArrayLike],
    tolerance: float,
    floor: Callable[[GridLevel, Array], ArrayLike] | float = 0.0,
    *,
    powers: Sequence[int] = (),
    display_scale: float = 1.0,
    fallback_tolerance: float = 0.0,
) -> RefinementResult:
    """Extrapolate `measure` to zero cell width, until error <= `tolerance` × max(|value|, `floor`) in each entry.

    `powers` are the powers of the cell width that `measure` itself adds to the error. If `tolerance` cannot be met, the
    best estimate is returned if it meets `fallback_tolerance`. Error messages divide values by `display_scale`.
    """
    best: tuple[float, RefinementResult] | None = None
    best_hierarchy, is_contradicted = None, False  # whether a finer grid gave a value outside the error of `best`
    first_error: Exception | None = None
    for hierarchy in candidates:
        try:
            for estimate, order in _iter_estimates(hierarchy, measure, powers):
                level = estimate.levels[-1]
                min_scale = floor(level, estimate.value) if callable(floor) else floor
                achieved = float(np.max(estimate.error / (np.maximum(abs(estimate.value), min_scale) + 1e-300)))
                if achieved <= tolerance:
                    return estimate
                if best is None or achieved <= best[0]:
                    best, best_hierarchy, is_contradicted = (achieved, estimate), hierarchy, False
                elif hierarchy is best_hierarchy:
                    is_contradicted |= bool((abs(estimate.value - best[1].value) > best[1].error).any())
                if level.index > 1 and level.subgrid_error.max() > 2 * tolerance:
                    break  # the error from a discontinuity decreases too slowly
                if level.index > 3:
                    max_reduction = REFINEMENT_RATIO ** (order * hierarchy.estimate_remaining_levels(level))
                    if achieved > 10 * tolerance * max_reduction:
                        break
        except SchemeNotApplicableError:
            continue
        except (TooLarge, NotConverged) as error:
            first_error = first_error or error
        except Undefined:
            if best is None and first_error is None:  # otherwise the fallback scheme caused it, not the model
                raise
    if best is None or math.isinf(best[0]):
        raise first_error or Undefined(
            "With `bounds` or deep wells, a grid requires noise on every variable. Use md.discretize with `step`."
        )
    achieved, estimate = best
    if is_contradicted:
        raise NotConverged(
            f"`tolerance`={tolerance:g} cannot be met, and no value can be given, because the values do not converge "
            "as the grid is refined. The effect may be infinite. Use a finite `horizon`, or smooth the equations."
        )
    if achieved <= fallback_tolerance:
        return estimate
    resolution = f"{estimate.levels[-1].grid.size:,} cells"
    best_value, best_error = estimate.value / display_scale, estimate.error / display_scale
    raise create_tolerance_error(tolerance, best_value, best_error, achieved, resolution)


def _iter_estimates(
    hierarchy: GridHierarchy, measure: Callable[[GridLevel], ArrayLike], extra_powers: Sequence[int]
) -> Iterator[tuple[RefinementResult, float]]:
    """Yield the extrapolated estimate at each level, and its expected order of convergence."""
    levels: list[GridLevel] = []
    values: list[Array] = []
    current, scheme = np.zeros(0), hierarchy.scheme
    for level in hierarchy:
        previous, current = current, np.asarray(measure(level), dtype=float)
        if not np.isfinite(current).all():
            if np.array_equal(previous, current):
                yield RefinementResult(current, np.zeros(current.shape), [level], np.ones(1)), scheme.order
            levels, values = [], []
            continue
        levels.append(level)
        values.append(current)
        # Reflection at a boundary makes the density non-smooth there.
        powers = sorted({*scheme.powers, *extra_powers})[:4] or (2, 4, 6) * bool(level.grid.reflecting_boundaries.any())
        order = scheme.order if scheme.powers or not powers else min(scheme.order, 2 * len(powers))
        value, error, weights = extrapolate_limit([x.refinement_factor for x in levels], values, powers, order)
        truncation_error = _TAIL_ERROR_FACTOR * level.density_threshold + 3 * level.boundary_error
        error = error + (truncation_error + level.propagation_error + level.subgrid_error.max()) * abs(value)
        yield RefinementResult(value, error, levels[-len(weights) :], weights), order


def create_tolerance_error(
    tolerance: float, value: ArrayLike, error: ArrayLike, achieved: float, resolution: str
) -> NotConverged:
    """Return the exception for an unmet `tolerance`, with the best `value` and its `error` as attributes."""
    formatted = (np.array2string(np.squeeze(x), precision=8, threshold=6) for x in (value, error))
    failure: Any = NotConverged(
        f"The tolerance of {tolerance:g} cannot be met within the limits on memory and work. The best value "
        f"reached is {' ± '.join(formatted)}, with {resolution}, which meets a tolerance of {1.05 * achieved:.2g}. "
        + GRID_SIZE_HINT
    )
    failure.value, failure.error = value, error
    return failure
