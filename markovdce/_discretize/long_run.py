"""The methods `stationary` and `timescales` of equations and reaction networks."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from .._chain import Distribution
from .._core.state_space import Name, StateSpace
from .._models.deterministic.steady_state import compute_steady_state_timescales, find_steady_state
from .._models.equations.dynamics import Dynamics
from .._models.linear import LinearSystem
from .._models.reactions import ReactionNetwork
from .._utils.arguments import FrozenDistribution
from .._utils.arrays import Array
from .._utils.errors import NotConverged
from .._utils.validation import validate_integer, validate_positive
from .api import discretize, refine_first_scheme
from .exploration.pilot_simulation import get_noise_mask
from .model_reduction import convert_to_linear, reduce_model
from .refinement.driver import validate_equations
from .refinement.hierarchy import GridHierarchy
from .refinement.richardson import extrapolate_limit

type Cells = int | Mapping[str, int] | None

_DOMAIN_TOLERANCE_FACTOR = 1e-3  # eigenfunctions grow in the tails, so they need a wider domain than moments do


def compute_stationary(
    model: Dynamics, cells: Cells, step: float | None, tolerance: float
) -> Distribution | FrozenDistribution:
    if cells is None and model.is_deterministic:
        labels: dict[Name, tuple[float]] = {name: (value,) for name, value in find_steady_state(model).items()}  # type: ignore[arg-type]
        return Distribution(StateSpace(labels), np.ones(1), method="trajectory")
    if cells is None and (system := _find_linear_form(model)):
        return system.stationary()
    return discretize(model, cells, step, tolerance).stationary()


def compute_timescales(model: Dynamics, k: int, cells: Cells, step: float | None, tolerance: float) -> Array:
    count = validate_integer(k, "k")
    if cells is None and model.is_deterministic:
        return compute_steady_state_timescales(model)[:count]
    if cells is None and (system := _find_linear_form(model)):
        return system.timescales(count)
    if cells is None and step is None and not isinstance(model, ReactionNetwork):
        equations, tolerance = validate_equations(model), validate_positive(tolerance, "tolerance")
        if all(get_noise_mask(equations)):
            refine = partial(_extrapolate_timescales, count=count, tolerance=tolerance)
            return refine_first_scheme(equations, None, tolerance * _DOMAIN_TOLERANCE_FACTOR, refine)
    return discretize(model, cells, step, tolerance).timescales(count) * (step or 1)


def _extrapolate_timescales(hierarchy: GridHierarchy, count: int, tolerance: float) -> Array:
    """Refine the grid until the extrapolated times meet `tolerance`, relative to each."""
    scheme, factors, estimates = hierarchy.scheme, [], []
    for level in hierarchy:
        if len(times := level.chains[0].timescales(count)) < count:
            continue
        factors.append(level.refinement_factor)
        estimates.append(1 / np.maximum(times, 1e-300))
        powers = scheme.powers or (2, 4) * bool(level.grid.reflecting_boundaries.any())
        rates, errors, _ = extrapolate_limit(factors, estimates, powers, scheme.order)
        if (errors <= tolerance * rates).all():
            with np.errstate(divide="ignore"):
                return np.sort(1 / rates)[::-1]
        if len(estimates) > 2 and hierarchy.estimate_remaining_levels(level) < 1:
            raise NotConverged(
                f"On the finest grid, the relaxation times have a relative error of {(errors / rates).max():.1g}, "
                f"above `tolerance`={tolerance:g}. Increase `tolerance`, reduce `k`, or pass `cells`."
            )
    raise AssertionError("GridHierarchy iterates indefinitely")


def _find_linear_form(model: Dynamics) -> LinearSystem | None:
    if isinstance(model, ReactionNetwork) or not model.dynamic_variables:
        return None
    return convert_to_linear(reduce_model(model, list(model.dynamic_variables)))
