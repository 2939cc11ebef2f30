"""The backend "trajectory": mean effects on a model without noise, or on the rate equations of a network."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import replace
from functools import cache
from itertools import batched
from typing import Any

import numpy as np

from ..._core.horizon import Horizon
from ..._core.initial import InitialCondition
from ..._discretize.model_reduction import find_formula_interventions
from ..._models.equations.differential import ODE
from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._models.reactions import ReactionNetwork
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.definitions import AverageCausalEffect, TargetMean
from ..._quantifiers.options import Options
from ..._symbolic.expressions import TIME, substitute_symbols
from ..._utils.arguments import is_distribution, validate_real
from ..._utils.arrays import Array
from ..._utils.errors import Error, InputError, NotConverged, Undefined, format_names
from ..base import Backend, Cost, FunctionTable, Unsupported, ValueAndError
from ..chain.dce import create_initial_mismatch_error
from .response import Estimate, Response, get_unit_formula

_TYPICAL_STEP_COUNT = 10**4


def parse_initial_values(model: Any, initial: Any) -> dict[str, float]:
    """Return the initial values that replace the model's start. Raise Unsupported if anything is random."""
    if not (isinstance(model, ReactionNetwork) or getattr(model, "is_deterministic", False)):
        raise Unsupported(f"the {type(model).__name__} has noise")
    condition = InitialCondition() if initial is None else model.parse_initial(initial)
    if condition.is_random:
        raise Unsupported("`initial` is random")
    if random := [name for name, value in (model.start | dict(condition.values)).items() if is_distribution(value)]:
        raise Unsupported(f"the initial value of {format_names(random)} is random")
    return _convert_values(model, condition.values)


def _convert_values(model: Dynamics, values: Mapping[Any, Any]) -> dict[str, float]:
    """Validate initial values, and convert molecule counts to the unit of the equations."""
    _validate_independent(model, list(values))
    numbers = {name: validate_real(value, f"The initial value of {name!r}") for name, value in values.items()}
    for name, value in numbers.items():
        low, high = model.bounds.get(name, (-math.inf, math.inf))
        if not (low <= value <= high and math.isfinite(value)):
            raise InputError(f"The initial value of {name!r} must be finite and from {low} to {high}, got {value}.")
    return {name: value / get_initial_unit(model, name) for name, value in numbers.items()}


def get_initial_unit(model: Dynamics, name: str) -> float:
    if (unit := get_unit_formula(model, name)).names:
        unit = substitute_symbols(model.expand_formulas([unit]), {**model.start, TIME: 0})[0]
    return float(unit.value)


def _validate_independent(model: Dynamics, names: Sequence[Any]) -> None:
    if formulas := [name for name in find_formula_interventions(model, names) if name not in model.get_fixed_values()]:
        raise Undefined(
            f"{format_names(formulas)} follows a rule or a formula of `do`, so it has no initial value of its own. "
            "Name the variables in that formula instead."
        )


def _normalize_horizon(horizon: Horizon) -> Horizon:
    return horizon if isinstance(horizon, str | tuple) or horizon == math.inf else (horizon,)


def _find_failure(estimate: Estimate, quantifier: Quantifier, options: Options) -> Error | None:
    """Return the exception that describes why `estimate` is not finite or misses the tolerance, if it does."""
    if not np.isfinite(estimate.values).all():
        return Undefined(
            f"The result for {format_names(quantifier.target)} is infinite or NaN, because a formula or its derivative "
            "is undefined on the trajectory. Change the initial values, or compare two `values` of the source."
        )
    if not estimate.has_converged(options.tolerance).all():
        origin = f" of {format_names(quantifier.source)}" if quantifier.source else ""
        return NotConverged(
            f"The effect{origin} on {format_names(quantifier.target)} has an error of {estimate.errors.max():.2g}, "
            "because the trajectory is chaotic, unstable or not differentiable in its start. Use a shorter `horizon` "
            "or a larger `tolerance`, or compare two `values` of the source."
        )
    return None


def _require_converged(estimate: Estimate, quantifier: Quantifier, options: Options) -> ValueAndError:
    """Return the values in time-major order, and their largest error."""
    if failure := _find_failure(estimate, quantifier, options):
        raise failure
    return estimate.values.ravel(), float(estimate.errors.max())


def _compute_means(model: Dynamics, values: Mapping[str, float], quantifier: Quantifier) -> Estimate:
    targets = list(map(str, quantifier.target))
    return Response(model, values, targets, _normalize_horizon(quantifier.horizon)).compute_values()


def _subtract_estimates(first: Estimate, second: Estimate) -> Estimate:
    return Estimate(second.values - first.values, first.errors + second.errors, np.maximum(first.scales, second.scales))


def _compute_target_mean(model: Dynamics, quantifier: TargetMean, options: Options) -> ValueAndError:
    estimate = _compute_means(model, parse_initial_values(model, quantifier.initial), quantifier)
    return _require_converged(estimate, quantifier, options)


def compute_mean_table(model: Dynamics, quantifier: TargetMean, options: Options) -> tuple[Array, Array, Error | None]:
    """Return the value and the error of each target. One that fails is NaN, and the first exception is returned."""
    estimate = _compute_means(model, parse_initial_values(model, quantifier.initial), quantifier)
    is_valid = (np.isfinite(estimate.values) & estimate.has_converged(options.tolerance))[0]
    values, errors = np.where(is_valid, [estimate.values[0], estimate.errors[0]], np.nan)
    if is_valid.all():
        return values, errors, None
    index = int(is_valid.argmin())
    single = replace(quantifier, target=[quantifier.target[index]])
    return values, errors, _find_failure(Estimate(*(part[:, index] for part in estimate)), single, options)


def _compute_finite_effect(model: Dynamics, quantifier: AverageCausalEffect, options: Options) -> ValueAndError:
    initial = parse_initial_values(model, quantifier.initial)
    first, second = (_compute_means(model, initial | _convert_values(model, x), quantifier) for x in quantifier.values)
    return _require_converged(_subtract_estimates(first, second), quantifier, options)


def _compute_dce(model: Dynamics, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    if quantifier.distinction not in ("mean", "same_noise"):
        raise Unsupported("single trajectories have only the distinctions 'mean' and 'same_noise'")
    arms = [(system, parse_initial_values(system, initial)) for system, initial in quantifier.list_arms(model)]
    if options.method != TrajectoryBackend.name and not all(system.is_deterministic for system, _ in arms):
        raise Unsupported("a variation has a network that counts molecules")
    values, errors, targets = [], [], list(map(str, quantifier.target))
    for index, pair in enumerate(batched(arms, 2, strict=True)):
        if quantifier.horizon != math.inf:
            first, second = (Response(*arm, targets, (0.0,)).compute_values().values[0] for arm in pair)
            if not np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True):
                detail = f"the target is {first.tolist()} in the reference and {second.tolist()} in the alternative"
                raise create_initial_mismatch_error(index, quantifier.target, detail)
        difference = _subtract_estimates(*(_compute_means(*arm, quantifier) for arm in pair))
        value, error = _require_converged(difference, quantifier, options)
        if quantifier.distinction == "same_noise":  # the square has no term of first order in time
            squares = float(value @ value), float(np.sum(error * (2 * np.abs(value) + error)))
            value, error = (0.0, 0.0) if quantifier.is_rate else squares
        values.append(value)
        errors.append(error)
    return quantifier.assemble_values(values), max(errors)


def _prepare_derivatives(
    model: Dynamics, quantifiers: Sequence[Quantifier], sources: list[str], targets: list[str], options: Options
) -> Callable[[Horizon], Array]:
    """Return a function from a horizon of `quantifiers` to the parts of an estimate: (3, times, targets, sources).

    The quantifiers share their initial condition. All finite horizons share one solution.
    """
    horizons = {_normalize_horizon(item.horizon) for item in quantifiers}
    times = tuple(sorted({time for horizon in horizons if isinstance(horizon, tuple) for time in horizon}))
    initial = parse_initial_values(model, quantifiers[0].initial)
    _validate_independent(model, sources)
    units = np.array([get_initial_unit(model, name) for name in sources])

    @cache
    def solve_horizon(horizon: Horizon) -> Array:
        response = Response(model, initial, targets, horizon)
        return np.array(response.compute_derivatives(sources, options.tolerance)) / units

    @cache
    def select_horizon(horizon: Horizon) -> Array:
        if isinstance(horizon := _normalize_horizon(horizon), tuple):
            return solve_horizon(times)[:, np.searchsorted(times, horizon)]
        return solve_horizon(horizon)

    return select_horizon


def _iter_derivatives(model: Dynamics, quantifiers: Sequence[Quantifier], options: Options) -> Iterator[ValueAndError]:
    """Yield derivatives that share an initial condition."""
    sources = {str(name): index for index, name in enumerate(dict.fromkeys(x for q in quantifiers for x in q.source))}
    targets = {str(name): index for index, name in enumerate(dict.fromkeys(x for q in quantifiers for x in q.target))}
    select_horizon = _prepare_derivatives(model, quantifiers, list(sources), list(targets), options)
    for item in quantifiers:
        if len(item.source) > 1:
            raise InputError(f"A derivative has one source, got {format_names(item.source)}. Give a pair of `values`.")
        table = select_horizon(item.horizon)[..., sources[str(item.source[0])]]
        yield _require_converged(Estimate(*table[..., [targets[str(x)] for x in item.target]]), item, options)


def compute_derivative_tables(
    model: Dynamics, templates: Sequence[Quantifier], sources: list[str], targets: list[str], options: Options
) -> tuple[Array, Array, Error | None]:
    """Return the derivatives and their errors, shape (templates, targets, sources), for templates of one time each.

    A pair that fails for any template has the value NaN, and the exception of the first such pair is returned.
    """
    select_horizon = _prepare_derivatives(model, templates, sources, targets, options)
    estimate = Estimate(*np.concatenate([select_horizon(item.horizon) for item in templates], axis=1))
    is_valid = (np.isfinite(estimate.values) & estimate.has_converged(options.tolerance)).all(axis=0)
    is_valid |= np.equal.outer(targets, sources)
    values = np.where(is_valid, estimate.values, np.nan)
    if is_valid.all():
        return values, estimate.errors, None
    target, source = np.argwhere(~is_valid)[0].tolist()
    pair = templates[0].with_pair(sources[source], targets[target])
    failure = _find_failure(Estimate(*(part[:, target, source] for part in estimate)), pair, options)
    return values, estimate.errors, failure


def is_derivative(quantifier: Quantifier) -> bool:
    return isinstance(quantifier, AverageCausalEffect) and quantifier.values is None


FUNCTIONS: FunctionTable = {
    AverageCausalEffect: _compute_finite_effect,
    TargetMean: _compute_target_mean,
    DynamicalCausalEffect: _compute_dce,
}


class TrajectoryBackend(Backend[Dynamics]):
    name, system_types, functions = "trajectory", (ODE, Map, ReactionNetwork), FUNCTIONS

    def estimate_cost(self, system: Dynamics, quantifier: Quantifier) -> Cost:
        if quantifier.initial and quantifier.initial.is_random:
            raise Unsupported("`initial` is random")
        size = len(system.dynamic_variables)
        return Cost(_TYPICAL_STEP_COUNT * size**2, 100 * size**2)

    def compute_effects(
        self, system: Dynamics, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield each effect. The derivatives from one initial condition share their sensitivity equations."""
        groups: dict[Hashable, list[Quantifier]] = {}
        for item in filter(is_derivative, quantifiers):
            groups.setdefault(_get_initial_key(item), []).append(item)
        streams = {key: _iter_derivatives(system, group, options) for key, group in groups.items()}
        for item in quantifiers:
            if is_derivative(item):
                yield next(streams[_get_initial_key(item)])
            else:
                yield self.functions[type(item)](system, item, options)


def _get_initial_key(quantifier: Quantifier) -> Hashable:
    if (initial := quantifier.initial) is None:
        return None
    return initial.rest, id(initial.joint), *((name, id(value)) for name, value in initial.values.items())


BACKEND = TrajectoryBackend()
