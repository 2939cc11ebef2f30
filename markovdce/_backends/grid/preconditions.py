"""Properties of the equations that decide an effect before any grid is built."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ..._core.horizon import RATE, Horizon, get_final_time
from ..._core.state_space import Name
from ..._discretize.distributions import is_discrete
from ..._discretize.exploration.pilot_simulation import get_noise_mask
from ..._discretize.model_reduction import (
    find_formula_interventions,
    find_model_ancestors,
    get_model_parents,
    reduce_model,
)
from ..._discretize.refinement.driver import DISCONTINUOUS_OPERATIONS, validate_equations
from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.maps import Map
from ..._models.linear import LinearSystem
from ..._models.system import System
from ..._symbolic.expressions import iter_nodes
from ..._utils.cache import get_or_compute
from ..._utils.errors import InputError, Undefined, format_names

type GridModel = DifferentialEquations | Map


class InfiniteEffectError(Exception):
    """The effect is infinite. The message gives the reason and an alternative."""


def convert_to_equations(system: System) -> GridModel:
    if isinstance(system, LinearSystem):
        return get_or_compute(system, "equations", system.to_equations)
    if not isinstance(system, DifferentialEquations | Map):
        raise InputError(
            f"A {type(system).__name__} cannot be compared with equations on a grid. Give an SDE or a Map."
        )
    return system


def select_dynamic_variables(model: GridModel, names: Iterable[Any]) -> list[Any]:
    """Return `names` without the variables that `do` fixes at a value."""
    if formulas := find_formula_interventions(model, names):
        raise Undefined(
            f"{format_names(formulas)} is set to a formula by `do`, and has no state of its own. Name the variables in "
            "that formula instead."
        )
    return [name for name in names if name in model.dynamic_variables]


def extract_submodel(model: GridModel, names: Collection[str]) -> GridModel:
    """Return the model of `names`, which include their ancestors. Raise Undefined if it has no noise."""
    model = validate_equations(reduce_model(model, names))
    if not any(get_noise_mask(model)):
        raise Undefined(
            f"There is no noise on {format_names(model.dynamic_variables)}, so an effect depends on the partition, "
            "and need not converge under refinement. Compute it on md.discretize(model, cells=..."
            + (", step=...)." if model.continuous else ").")
        )
    return model


def find_noise_free_variables(model: GridModel, names: Iterable[Any]) -> list[Any]:
    """Return those of `names` that no noise acts on directly."""
    noisy = dict(zip(model.dynamic_variables, get_noise_mask(model), strict=True))
    return [name for name in names if not noisy.get(name, True)]


def _has_continuous_noise(model: Map, names: Iterable[Any]) -> bool:
    """Return whether continuous noise acts directly on one of these variables of a map."""
    return any(not is_discrete(model.noise[noise]) for name in names for noise in model.compiled.used_noise_terms[name])


def is_exact_copy(model: Map, name: Any, source: Sequence[Name]) -> bool:
    """Return whether a map's next value of `name` depends on a continuous source, without continuous noise."""
    is_discontinuous = any(
        node.kind in DISCONTINUOUS_OPERATIONS
        for node in iter_nodes([model.compiled.rhs[model.dynamic_variables.index(name)]])
    )
    source_ancestors = find_model_ancestors([model], get_model_parents(model)[name] & set(source))
    return (
        not is_discontinuous
        and not _has_continuous_noise(model, [name])
        and _has_continuous_noise(model, source_ancestors)
    )


def validate_continuous_target(model: Map, target: Sequence[Name], horizon: Any) -> None:
    """Reject a target with point masses, which would reveal the source's position in a cell of any size."""
    steps = (horizon[0] if isinstance(horizon, tuple) else horizon) - 1
    singular_targets = [
        name for name in target if not _has_continuous_noise(model, find_model_ancestors([model], [name], steps))
    ]
    if singular_targets and any(
        is_discrete(model.noise[noise]) for used in model.compiled.used_noise_terms.values() for noise in used
    ):
        raise Undefined(
            f"No continuous noise reaches {format_names(singular_targets)} within `horizon`, so information about it "
            "depends on the partition. Compute it on md.discretize(model, cells=...). If the variables take few "
            "values, md.MarkovChain.from_mechanisms is exact."
        )


def find_relevant_ancestors(model: GridModel, target: Sequence[Name], horizon: Horizon) -> set[str]:
    """Return the variables whose present values can matter to the target's future."""
    if horizon == RATE:
        return find_model_ancestors([model], target, math.inf if find_noise_free_variables(model, target) else 1)
    final_time = get_final_time(horizon)
    return find_model_ancestors([model], target, math.inf if model.continuous and final_time else final_time)


def are_independent(model: GridModel, first: Sequence[Name], second: Sequence[Name]) -> bool:
    """Return whether two subsystems share no ancestor and no noise, and so are independent in the long run."""
    first_ancestors, second_ancestors = find_model_ancestors([model], first), find_model_ancestors([model], second)
    shared = model.get_structure().shared_noise
    return not first_ancestors & second_ancestors and not any(
        first_ancestors & set(group) and second_ancestors & set(group) for group in shared
    )


def get_moment_error_powers(model: GridModel, target: Sequence[Name]) -> tuple[int, ...]:
    """Return the powers of the cell width that the discontinuity of a periodic value adds to its moments."""
    return (2, 4, 6) if set(target) & set(model.periodic) else ()


def get_boundary_error_powers(model: GridModel, target: Sequence[Name], horizon: Horizon) -> tuple[int, ...]:
    """Return the error powers of a rate at a reflecting boundary, whose half cell carries no flow."""
    return (1, 2, 3, 4) if horizon == RATE and set(target) & set(model.bounds) else ()


def validate_joint_horizon(horizon: Horizon) -> None:
    if isinstance(horizon, tuple) and horizon[0] == 0:
        raise InputError("On a grid, the times of a joint `horizon` must be > 0. Omit the time 0.")
