"""Reduction of a model to the variables that an effect depends on. Each removed variable saves one grid axis."""

import math
from collections.abc import Collection, Iterable
from typing import cast

import numpy as np

from .._core.dependencies import find_ancestors
from .._core.state_space import Name
from .._models.equations.dynamics import Dynamics
from .._models.equations.maps import Map
from .._models.linear import VAR, LinearSDE
from .._symbolic.codegen import CompiledFunction
from .._symbolic.differentiation import are_affine, differentiate_expressions
from .._symbolic.expressions import TIME, Expression
from .._symbolic.tracing import find_used_symbols
from .._utils.cache import get_or_compute
from .distributions import get_family_name


def get_model_parents(model: Dynamics) -> dict[Name, set[str]]:
    """Return the dynamic variables that each equation and its noise depend on, also through intervened variables."""

    def find_parents(name: str) -> set[str]:
        formulas = model.expand_formulas(model.get_formulas(name))
        return set().union(*map(find_used_symbols, formulas)) & set(model.dynamic_variables)

    return get_or_compute(model, "parents", lambda: {name: find_parents(name) for name in model.dynamic_variables})


def find_model_ancestors(models: Collection[Dynamics], names: Iterable[Name], max_depth: float = math.inf) -> set[str]:
    """Return `names` and their ancestors within `max_depth` edges, in the union of the graphs of `models`."""
    graphs = [get_model_parents(model) for model in models]
    parents = {name: set().union(*(graph.get(name, ()) for graph in graphs)) for name in set().union(*graphs)}
    return cast(set[str], find_ancestors(parents, names, max_depth))  # equations have no lagged names


def find_formula_interventions(model: Dynamics, names: Iterable[Name]) -> list[str]:
    """Return those of `names` that `do` sets to a formula of other variables or of time."""
    formulas = {name for name, term in model.definitions.items() if isinstance(term, Expression) and term.names}
    return [str(name) for name in names if name in model.assignments and name in formulas]


def reduce_model[M: Dynamics](model: M, names: Collection[str]) -> M:
    """Return the submodel whose dynamic variables are `names`, which must include their ancestors.

    An intervened variable in `names` regains its equation, while the other equations still use its intervened value.
    The submodel can then share a grid with a model that does not intervene on that variable.
    """
    if set(names) == set(model.dynamic_variables):
        return model

    def build_submodel() -> M:
        submodel = model
        if released := [name for name in names if name not in model.dynamic_variables]:
            rhs = dict(zip(model.dynamic_variables, model.compiled.rhs, strict=True))
            equations = {name: expression for name, expression in rhs.items() if name not in model.intervened_variables}
            noise = {"diffusion": dict(zip(rhs, model.compiled.amplitudes, strict=True))} if model.continuous else {}
            submodel = model.with_equations(equations | {name: model.equations[name] for name in released}, **noise)
        return submodel.do({name: 0.0 for name in submodel.dynamic_variables if name not in names})

    return get_or_compute(model, frozenset(names), build_submodel)


def convert_to_linear(model: Dynamics) -> LinearSDE | VAR | None:
    """Return `model` as a `LinearSDE` or a `VAR`, or None if it is not linear with additive normal noise."""
    names, noises = list(model.dynamic_variables), model.noise if isinstance(model, Map) else {}
    if model.bounds or model.periodic or not all(are_affine(model.compiled.rhs, [*names, *noises, TIME])):
        return None
    if not model.compiled.is_autonomous or set(names) & set(model.intervened_variables):
        return None
    origin = np.zeros((len(names), 1))
    if model.continuous:
        if any(model.compiled.noise_parents.values()):
            return None
        drift = model.compiled.evaluate_jacobian(origin)[..., 0]
        noise = model.compiled.evaluate_noise_covariance(origin)[..., 0]
        return LinearSDE(drift, noise, names, intercept=model.compiled.evaluate_drift(origin)[:, 0])
    if any(get_family_name(distribution) != "norm" for distribution in noises.values()):
        return None
    # The coefficients are derivatives, because in a difference of updates a large intercept would cancel their digits.
    inputs = [*names, *noises]
    columns = [model.compiled.rhs, *(differentiate_expressions(model.compiled.rhs, name) for name in inputs)]
    evaluate_columns = CompiledFunction([entry for column in columns for entry in column], [*inputs, TIME])
    coefficients = evaluate_columns(*np.zeros(len(inputs) + 1)).reshape(len(columns), -1).T
    intercept, matrix, gains = np.split(coefficients, [1, 1 + len(names)], axis=1)
    means, variances = np.reshape([distribution.stats() for distribution in noises.values()], (-1, 2)).T
    return VAR(matrix, (gains * variances) @ gains.T, names, intercept=intercept[:, 0] + gains @ means)
