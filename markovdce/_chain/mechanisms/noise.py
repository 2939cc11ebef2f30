"""The `noise` option of logical models."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

from ..._utils.arguments import validate_mapping
from ..._utils.errors import InputError
from .logical_rule import LogicalRule

type Noise = float | Mapping[str, float]


def apply_noise[Parents](
    rules: Mapping[str, tuple[Parents, LogicalRule]], noise: Noise
) -> dict[str, tuple[Parents, LogicalRule]]:
    """Return `rules` with a new noise probability: one for all nodes, or one by node with the default 0."""
    if isinstance(noise, Mapping):
        given = validate_mapping(noise, "noise", rules, "node")
        levels = {name: _validate_probability(value, f"noise[{name!r}]") for name, value in given.items()}
    else:
        levels = dict.fromkeys(rules, _validate_probability(noise, "noise"))
    return {name: (parents, replace(rule, noise=levels.get(name, 0.0))) for name, (parents, rule) in rules.items()}


def _validate_probability(value: object, parameter_name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"`{parameter_name}` must be a probability between 0 and 1, such as 0.01, got {value!r}.")
    return float(value)
