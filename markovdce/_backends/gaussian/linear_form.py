"""The linear Gaussian form of models that are written as equations."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..._core.initial import STATIONARY, InitialCondition
from ..._core.state_space import Name
from ..._discretize.model_reduction import (
    convert_to_linear,
    find_formula_interventions,
    find_model_ancestors,
    reduce_model,
)
from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.maps import Map
from ..._models.linear import LinearSystem
from ..._models.linear.validation import get_normal_moments
from ..._symbolic.expressions import ZERO
from ..._utils.arguments import is_distribution
from ..._utils.cache import get_or_compute
from ..._utils.errors import format_names
from ..base import Unsupported

type Equations = DifferentialEquations | Map


def find_linear_forms(
    systems: Sequence[Any], names: Sequence[Name] | None, *, only_ancestors: bool = False
) -> list[LinearSystem]:
    """Return each system as a LinearSystem that has `names` and their ancestors, or all variables for None.

    Unless `only_ancestors` is set, a stable linear model is converted whole, so that all its effects share one form.
    """
    models = [system for system in systems if not isinstance(system, LinearSystem)]
    if not all(isinstance(model, DifferentialEquations | Map) for model in models):
        raise Unsupported("a variation has a system that is not linear")
    if any(find_formula_interventions(model, model.variables if names is None else names) for model in models):
        raise Unsupported("`do` replaces one of the variables by a formula")
    forms = {model: _convert_submodel(model, model.variables) for model in models}
    # Descendants do not matter, so they may be nonlinear or unstable.
    if names is not None and (
        only_ancestors or any(form is None or form.stationary_transition is None for form in forms.values())
    ):
        ancestors = find_model_ancestors(models, names)
        forms = {
            model: _convert_submodel(model, [name for name in model.variables if name in ancestors]) for model in models
        }
    linear_systems = [forms.get(system, system) for system in systems]
    if None in linear_systems:
        raise Unsupported("the equations are not linear, autonomous and unbounded, with additive Gaussian noise")
    return linear_systems  # type: ignore[return-value]


def _convert_submodel(model: Equations, names: Sequence[str]) -> LinearSystem | None:
    """Convert the submodel of `names`, which include their ancestors. Constants of `do` stay variables."""

    def build_system() -> LinearSystem | None:
        dynamic_names = [name for name in names if name in model.dynamic_variables]
        if not dynamic_names or (system := convert_to_linear(reduce_model(model, dynamic_names))) is None:
            return None
        definitions = {name: ZERO + model.definitions[name] for name in names if name not in dynamic_names}
        if not (constants := {name: formula.value for name, formula in definitions.items() if not formula.names}):
            return system
        # The order of the variables is the model's, as a multivariate normal `initial` expects.
        variables = [name for name in names if name in dynamic_names or name in constants]
        embedding = np.eye(len(variables))[:, [variables.index(name) for name in system.variables]]
        matrix, noise = (embedding @ part @ embedding.T for part in (system.lag_matrices[0], system.noise))
        embedded = type(system)(matrix, noise, variables, intercept=embedding @ system.intercept)
        return cast(LinearSystem, embedded.do(constants))

    return get_or_compute(model, ("linear form", *names), build_system)


def restrict_initial(initial: Any, system: Any, linear_system: LinearSystem) -> Any:
    """Return the part of `initial` that concerns the linear form of `system`. Raise Unsupported if it is not normal."""
    if system is linear_system or initial is None:
        return initial
    initial, names = system.parse_initial(initial), linear_system.variables
    randomized = {name: value for name, value in system.intervened_variables.items() if is_distribution(value)}
    values, joint = (
        {name: value for name, value in (initial.values | randomized).items() if name in names},
        initial.joint,
    )
    if non_normal := [name for name, value in values.items() if get_normal_moments(value) is None]:
        raise Unsupported(f"the initial distribution of {format_names(non_normal)} is not normal")
    has_other_joint = joint is not None and not (
        hasattr(joint, "cov_object") and len(joint.mean) == len(system.variables)
    )
    if initial.rest != STATIONARY or has_other_joint:
        raise Unsupported("the initial distribution is not a normal distribution of all variables")
    if joint is not None and len(names) < len(system.variables):
        joint = joint.marginal([system.variables.index(name) for name in names])
    return InitialCondition(values, joint=joint)
