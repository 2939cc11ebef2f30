"""The `System` type, a chain or a model, and validation of variable names against it."""

from typing import Any

from .._chain import MarkovChain
from .._core.state_space import Name, Names, resolve_names, to_name_list
from .._utils.errors import InputError, format_names
from .base import Model

System = MarkovChain | Model


def validate_system(system: Any) -> System:
    if not isinstance(system, System):
        hint = "Create one with md.load or md.MarkovChain. For time series, use md.series."
        raise InputError(f"`system` is a {type(system).__name__}, not a model. {hint}")
    return system


def resolve_variables(system: System, names: Names, parameter_name: str) -> list[Name]:
    """Return `names` as a non-empty list of variables of `system`."""
    known_names = system.space.names if isinstance(system, MarkovChain) else list(system.variables)
    if not to_name_list(names):
        raise InputError(f"`{parameter_name}` is empty. Name one or more variables.")
    return resolve_names(names, known_names, f" in `{parameter_name}`")


def resolve_subsystems(system: System, source: Names, target: Names) -> tuple[list[Name], list[Name]]:
    """Return the source and target variables. Raise InputError if they overlap."""
    sources = resolve_variables(validate_system(system), source, "source")
    targets = resolve_variables(system, target, "target")
    validate_disjoint(sources, targets, "target")
    return sources, targets


def validate_disjoint(source: list[Name], others: list[Name], parameter_name: str) -> None:
    if overlap := [name for name in source if name in others]:
        raise InputError(f"{format_names(overlap)} is in both `source` and `{parameter_name}`, which must be disjoint.")
