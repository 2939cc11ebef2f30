"""Information quantifiers on equations: the limit of their values on finer and finer grids."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import partial

from ..._core.horizon import RATE, get_final_time
from ..._core.state_space import Name
from ..._discretize.grid.initial_distribution import GridInitialCondition, parse_initial_condition
from ..._discretize.model_reduction import find_model_ancestors, get_model_parents
from ..._discretize.refinement.driver import get_pilot_sample, refine_to_tolerance
from ..._discretize.refinement.hierarchy import GridHierarchy
from ..._discretize.refinement.level import GridLevel
from ..._discretize.refinement.transient_domain import get_transient_hierarchies
from ..._models.equations.differential import SDE
from ..._models.equations.maps import Map
from ..._quantifiers.base import ConditionalQuantifier, Quantifier
from ..._quantifiers.definitions import LiangKleemanFlow, TransferEntropy
from ..._quantifiers.options import Options
from ..._utils.errors import Undefined, format_names
from ..base import ValueAndError, warn_infinite_effect
from . import information_rates, preconditions
from .preconditions import GridModel, select_dynamic_variables
from .quantifiers import DIVERGENCE_FLOOR, LevelFunction, evaluate_on_grid


def refine_information(
    function: LevelFunction, model: GridModel, quantifier: Quantifier, options: Options, *, has_drift_rate: bool = False
) -> ValueAndError:
    """Compute the limit of `function` over grids. With `has_drift_rate`, the rate comes from the drift instead."""
    source, target = (
        select_dynamic_variables(model, quantifier.source),
        select_dynamic_variables(model, quantifier.target),
    )
    quantifier = replace(quantifier, source=source, target=target)
    if isinstance(quantifier, ConditionalQuantifier):
        quantifier = replace(quantifier, given=select_dynamic_variables(model, quantifier.given))
    names = (
        set(model.dynamic_variables)
        if quantifier.requires_all_variables
        else find_model_ancestors([model], quantifier.variables)
    )
    initial = parse_initial_condition(model, quantifier.initial).restrict_to(names)
    if not (source and target):
        return 0.0, 0.0
    try:
        return _refine_submodel(
            function, preconditions.extract_submodel(model, names), initial, quantifier, options, has_drift_rate
        )
    except preconditions.InfiniteEffectError as reason:
        warn_infinite_effect(quantifier, str(reason))
        return math.inf, 0.0


def _refine_submodel(
    function: LevelFunction,
    model: GridModel,
    initial: GridInitialCondition,
    quantifier: Quantifier,
    options: Options,
    has_drift_rate: bool,
) -> ValueAndError:
    source, target, horizon = quantifier.source, quantifier.target, quantifier.horizon
    history, conditions = 1, list[Name](name for name in model.dynamic_variables if name not in source)
    if isinstance(quantifier, TransferEntropy):
        history, conditions = quantifier.history, [*target, *quantifier.given]
    preconditions.validate_joint_horizon(horizon)
    if len(initial.names) < len(model.dynamic_variables) or horizon == math.inf:
        get_pilot_sample(model)  # raises Undefined if there is no stationary distribution
    if history == 1:  # a source that is set to one value carries no information
        source = [name for name in source if name not in initial.values]
    if (
        not source
        or horizon == math.inf
        or preconditions.find_relevant_ancestors(model, target, horizon) <= set(conditions)
    ):
        return 0.0, 0.0
    if not initial.joint_names and preconditions.are_independent(model, source, conditions):
        return 0.0, 0.0
    if quantifier.is_rate and has_drift_rate:
        return _refine_drift_rate(model, initial, replace(quantifier, source=source), conditions, options)
    if quantifier.is_rate and (fixed_targets := [name for name in target if name in initial.values]):
        raise Undefined(
            f"Under this initial distribution {format_names(fixed_targets)} has no density, so the flow has no rate. "
            "Give a finite horizon, or an initial distribution in which all of the target varies."
        )
    if isinstance(model, Map):
        if horizon == 1 and not isinstance(quantifier, LiangKleemanFlow):
            validate_no_exact_copies(model, source, target, [] if quantifier.is_flow else conditions)
        preconditions.validate_continuous_target(model, target, horizon)
    if history > 1 and initial.names:
        horizon = get_final_time(horizon) + history - 1
    independent_names = source if quantifier.intervenes_on_source else ()
    hierarchies = get_transient_hierarchies(
        [model], [(0, initial)], target, horizon, options.tolerance, independent_names
    )
    evaluate_level = partial(evaluate_on_grid, function, initial=initial, quantifier=quantifier)
    return _refine_effect(
        hierarchies, evaluate_level, options, preconditions.get_boundary_error_powers(model, target, horizon)
    )


def validate_no_exact_copies(
    model: Map, source: Sequence[Name], target: Sequence[Name], conditions: Sequence[Name]
) -> None:
    for name in target:
        if preconditions.is_exact_copy(model, name, source) and get_model_parents(model)[str(name)] <= {
            *source,
            *conditions,
        }:
            noise = "only discrete noise" if model.compiled.used_noise_terms[str(name)] else "no noise"
            raise preconditions.InfiniteEffectError(
                f"the next value of {name!r} has {noise}, and shows the source exactly. Use a longer horizon, "
                "or md.discretize with `cells`."
            )


def _refine_effect(
    hierarchies: Iterator[GridHierarchy],
    evaluate_level: Callable[[GridLevel], tuple[float, float]],
    options: Options,
    powers: tuple[int, ...] = (),
) -> ValueAndError:
    """Extrapolate `evaluate_level`, which returns the value on a grid and the floor under its tolerance."""
    floor = 0.0

    def compute_value(level: GridLevel) -> float:
        nonlocal floor
        value, floor = evaluate_level(level)
        return value

    result = refine_to_tolerance(
        hierarchies,
        compute_value,
        options.tolerance,
        lambda *_: floor,
        display_scale=math.log(options.base),
        powers=powers,
    )
    return result.value, float(result.error)


def _refine_drift_rate(
    model: GridModel, initial: GridInitialCondition, quantifier: Quantifier, conditions: list[Name], options: Options
) -> ValueAndError:
    """Compute the rate of a conditional mutual information from the conditional means of the drift."""
    assert isinstance(model, SDE)
    source, target = quantifier.source, quantifier.target
    for name in information_rates.find_integrating_variables(model, source, target, conditions):
        if not get_model_parents(model)[name] <= set(conditions):
            information_rates.raise_for_hidden_drift(model, name, source, conditions, stationary=not initial.names)

    def evaluate_level(level: GridLevel) -> tuple[float, float]:
        points = information_rates.WeightedPoints.from_level(level, initial)
        points = points.make_independent(source) if quantifier.intervenes_on_source else points
        tolerance = min(options.tolerance, 1e-3) if level.index > 1 else math.inf  # coarser grids have spurious tails
        value, scale = information_rates.compute_information_rate(model, points, source, target, conditions, tolerance)
        return value, DIVERGENCE_FLOOR * scale

    hierarchies = get_transient_hierarchies([model], [(0, initial.random_part)], target, RATE, options.tolerance)
    value, error = _refine_effect(hierarchies, evaluate_level, options)
    return max(value, 0.0), error
