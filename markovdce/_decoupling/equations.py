"""Removal of a coupling from equations, by averaging the target's right-hand side over the source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._core.state_space import Name
from .._discretize.model_reduction import (
    find_formula_interventions,
    find_model_ancestors,
    get_model_parents,
    reduce_model,
)
from .._discretize.refinement.driver import get_stationary_hierarchies, refine_to_tolerance, validate_equations
from .._discretize.refinement.level import GridLevel
from .._models.equations.differential import DifferentialEquations
from .._models.equations.dynamics import Dynamics
from .._models.equations.maps import Map
from .._symbolic.differentiation import are_affine
from .._symbolic.expressions import substitute_symbols
from .._symbolic.tracing import find_used_symbols
from .._utils.arrays import Array
from .._utils.errors import Undefined, format_names

type Equations = DifferentialEquations | Map
_TARGET_TOLERANCE, _FALLBACK_TOLERANCE = 1e-6, 1e-3


def cut_model(model: Equations, source: Sequence[Name], target: Sequence[Name]) -> Equations:
    """Apply `cut` to an SDE, an ODE or a Map."""
    source = find_coupled_sources(model, source, target)
    if not source:
        return model
    submodel = validate_equations(reduce_model(model, find_model_ancestors([model], source)))

    def compute_moments(level: GridLevel) -> Array:
        nodes, weights = compute_marginal_quadrature(level, source)
        rows = [
            np.cos(x * 2 * np.pi / np.ptp(submodel.periodic[n])) if n in submodel.periodic else x
            for n, x in zip(source, nodes, strict=True)
        ]
        means = np.dot(rows, weights)
        stds[:] = np.sqrt((rows - means[:, None]) ** 2 @ weights)
        return np.array([means, stds])

    stds = np.zeros(len(source))
    hierarchies = get_stationary_hierarchies(submodel, _TARGET_TOLERANCE)
    result = refine_to_tolerance(
        hierarchies, compute_moments, _TARGET_TOLERANCE, lambda *_: stds, fallback_tolerance=_FALLBACK_TOLERANCE
    )
    nodes, weights = zip(*(compute_marginal_quadrature(level, source) for level in result.levels), strict=True)
    combined = np.concatenate([factor * weight for factor, weight in zip(result.weights, weights, strict=True)])
    return average_over_source(model, source, target, np.hstack(nodes), combined)


def find_coupled_sources(model: Equations, source: Sequence[Name], target: Sequence[Name]) -> list[str]:
    """Return the variables of `source` on which the right-hand side of `target` depends."""
    if not isinstance(model, Dynamics):
        raise Undefined(
            f"A {type(model).__name__} has no right-hand sides to average. Cut md.discretize(model), or an SDE."
        )
    if intervened := find_formula_interventions(model, [*source, *target]):
        raise Undefined(f"{format_names(intervened)} is set to a formula by `do`. Name that formula's variables.")
    formulas = (rhs for name, rhs in zip(model.dynamic_variables, model.compiled.rhs, strict=True) if name in target)
    used = set().union(*map(find_used_symbols, formulas))
    return [name for name in source if isinstance(name, str) and name in used]


def compute_marginal_quadrature(level: GridLevel, names: Sequence[str]) -> tuple[Array, Array]:
    """Return nodes, as [variable, node], and weights for expectations over the stationary marginal of `names`."""
    space = level.grid.space
    return space.get_subspace(names).get_coordinates().T, space.sum_onto(level.get_signed_stationary(), names)


def average_over_source(
    model: Equations, source: Sequence[str], target: Sequence[Name], nodes: Array, weights: Array
) -> Equations:
    """Return `model` with the right-hand side of `target` averaged over the quadrature `nodes` of `source`."""
    means = nodes @ weights
    means[abs(means) < 1e-9 * (abs(nodes) @ abs(weights))] = 0  # a linear coupling then vanishes exactly
    result, rows = model, [model.dynamic_variables.index(name) for name in source]
    for row, (name, rhs) in enumerate(zip(model.dynamic_variables, model.compiled.rhs, strict=True)):
        if name not in target or not get_model_parents(model)[name] & set(source):
            continue
        if are_affine([rhs], source)[0]:
            formula = rhs if model.equations[name].names & model.assignments.keys() else model.equations[name]
            values = dict(zip(source, means.tolist(), strict=True))
            result = result.with_equations({name: substitute_symbols([formula], values)[0]})
            frozen = result.frozen_parameters | _find_fixed_parameters(model, source, name)
            result = result.replace_attributes(frozen_parameters=frozen)
        else:
            function = model.compiled.update_function if isinstance(model, Map) else model.compiled.drift_function
            parents = [other for other in model.dynamic_variables if other in rhs.names and other not in source]
            replace_rhs = result.replace_update if isinstance(result, Map) else result.replace_drift
            result = replace_rhs(name, _AveragedRhs(function, row, rows, nodes, weights), parents)
    return result


def _find_fixed_parameters(model: Dynamics, source: Sequence[str], name: str) -> frozenset[str]:
    """Return the parameters that determine the source's distribution, or whether `name` is affine in it."""
    formulas = [formula for other in find_model_ancestors([model], source) for formula in model.get_formulas(other)]
    formulas += [] if are_affine([model.equations[name]], source)[0] else [model.equations[name]]
    return frozenset(set().union(*(formula.names for formula in formulas)) & model.parameters.keys())


@dataclass(frozen=True)
class _AveragedRhs:
    """Component `target_index` of `rhs`, averaged over quadrature `nodes` of the variables at `source_indices`."""

    rhs: Callable[..., Array]
    target_index: int
    source_indices: list[int]
    nodes: Array
    weights: Array

    def __call__(self, points: Array, *draws: Array) -> Array:
        total, batch_size = np.zeros(points.shape[1]), max(2**16 // points.shape[1], 1)
        for first in range(0, len(self.weights), batch_size):
            nodes, weights = self.nodes[:, first : first + batch_size], self.weights[first : first + batch_size]
            inputs = [np.tile(row, len(weights)) for block in (points, *draws) for row in block]
            for row, values in zip(self.source_indices, nodes, strict=True):
                inputs[row] = np.repeat(values, len(total))
            total += weights @ self.rhs(*inputs, 0.0)[self.target_index].reshape(len(weights), -1)
        return total
