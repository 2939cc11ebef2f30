"""Equation models in TOML. Distributions and constant expressions, which TOML lacks, are written as strings."""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

from ..._models.base import Model
from ..._models.equations.differential import ODE, SDE
from ..._models.equations.maps import Map
from ..._models.equations.scm import SCM
from ..._models.linear import VAR, LinearSDE
from ..._models.reactions import ReactionNetwork
from ..._symbolic.parsing import parse_expression
from ..._utils.arguments import FrozenDistribution
from ..._utils.errors import InputError, format_names, make_unknown_error

_CONSTRUCTORS: dict[str, Callable[..., Model]] = {
    "linear_sde": LinearSDE,
    "var": VAR,
    "sde": SDE,
    "ode": ODE,
    "map": Map,
    "reactions": ReactionNetwork,
    "scm": SCM,
}
_CALL = re.compile(r"\s*(?:(?:scipy\.)?stats\.)?(\w+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_DISTRIBUTION_HINT = 'Write a scipy.stats distribution as a string, such as "norm(scale=0.5)".'


def build_equation_model(kind: str, table: dict[str, Any]) -> Model:
    """Call the constructor of `kind` with the keys of `table` as arguments."""
    constructor = _CONSTRUCTORS[kind]
    signature = inspect.signature(constructor).parameters
    for key, value in table.items():
        if key not in signature:
            raise make_unknown_error("key", key, signature, f" for the kind {kind!r}")
        if isinstance(value, dict) and key not in ("bounds", "periodic"):
            _validate_key_placement(key, value, signature.keys() - table.keys())
    if missing := [name for name, arg in signature.items() if arg.default is arg.empty and name not in table]:
        raise InputError(f"The kind {kind!r} needs the key {format_names(missing)}. Add it.")
    return constructor(
        **{key: _parse_argument(key, value, kind in ("linear_sde", "var")) for key, value in table.items()}
    )


def _validate_key_placement(key: str, table: dict[str, Any], absent: Collection[str]) -> None:
    """Raise InputError if one of the `absent` top-level keys was written below the header of `table`."""
    for nested_key, entry in table.items():
        if nested_key in absent and isinstance(entry, list | dict) and "law" not in entry:
            raise InputError(f"The key {nested_key!r} is inside [{key}]. Move it above the first table.")


def _parse_argument(key: str, value: Any, is_linear: bool) -> Any:
    if key == "noise" and not is_linear and isinstance(value, dict):
        return {name: _parse_distribution(entry, f"the noise {name!r}") for name, entry in value.items()}
    if key == "start" and isinstance(value, dict):
        return {name: _parse_start(entry, f"the start of {name!r}", is_linear) for name, entry in value.items()}
    numeric = key in ("parameters", "bounds", "periodic", "correlation") or (is_linear and key != "variables")
    return _evaluate_constants(value, f"`{key}`") if numeric else value


def _evaluate_constants(value: Any, location: str) -> Any:
    """Evaluate every string in `value`, such as "2*pi", as a constant expression."""
    if isinstance(value, dict):
        return {name: _evaluate_constants(entry, f"{name!r} of {location}") for name, entry in value.items()}
    if isinstance(value, list):
        return [_evaluate_constants(entry, location) for entry in value]
    return parse_expression(value, (), location, allow_time=False).value if isinstance(value, str) else value


def _parse_start(value: Any, location: str, is_linear: bool) -> Any:
    call = _CALL.fullmatch(value) if isinstance(value, str) else None
    if isinstance(value, dict) or (call and call[2] is not None and call[1] in _get_distribution_families()):
        return _parse_distribution(value, location)
    return _evaluate_constants(value, location) if is_linear else value


def _get_distribution_families() -> dict[str, Any]:
    from scipy import stats

    kinds = stats.rv_continuous | stats.rv_discrete
    return {name: family for name, family in vars(stats).items() if isinstance(family, kinds)}


def _cast_if_integral(value: Any) -> Any:
    """Convert an integral float to int, because distributions such as the binomial reject float counts."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _parse_distribution(value: Any, location: str) -> FrozenDistribution:
    """Parse a string such as "norm(0, scale=0.5)" or a table such as {law = "norm", scale = 0.5}."""
    if isinstance(value, dict) and isinstance(value.get("law"), str):
        name, arguments = value["law"], [(key, entry) for key, entry in value.items() if key != "law"]
    elif isinstance(value, str) and (call := _CALL.fullmatch(value)):
        parts = [part.rpartition("=") for part in (call[2] or "").split(",") if part.strip()]
        name, arguments = call[1], [(key.strip(), text) for key, _, text in parts]
    else:
        raise InputError(f"Cannot use {value!r:.80} as {location}. {_DISTRIBUTION_HINT}")
    families = _get_distribution_families()
    if name not in families:
        raise make_unknown_error("distribution", name, families, f" for {location}")
    arguments = [(key, _cast_if_integral(_evaluate_constants(entry, location))) for key, entry in arguments]
    keywords = {key: entry for key, entry in arguments if key}
    try:
        if len(keywords) < sum(bool(key) for key, _ in arguments):
            raise TypeError
        return families[name](*(entry for key, entry in arguments if not key), **keywords)
    except TypeError, ValueError:
        family = families[name]
        accepted = [family.shapes, "loc", "scale" * hasattr(family, "pdf")]
        raise InputError(
            f"The arguments of {name} are invalid in {location}. It takes {', '.join(filter(None, accepted))}."
        ) from None
