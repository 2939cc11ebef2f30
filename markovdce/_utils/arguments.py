"""Validation of the arguments that several kinds of model accept."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from .arrays import Array
from .errors import InputError, make_unknown_error
from .validation import validate_integer

type FrozenDistribution = Any  # a frozen scipy.stats distribution
type Ranges = Mapping[str, tuple[float, float]]


def validate_mapping(
    mapping: Any, parameter_name: str, known_names: Collection[str] | None = None, kind: str = "variable"
) -> dict[str, Any]:
    """Return `mapping` as a dict with string keys, which must be in `known_names` if given. None gives {}."""
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise InputError(f"`{parameter_name}` must map names to values, as in {{'x': ...}}, got {mapping!r}.")
    for name in mapping:
        if known_names is not None and name not in known_names:
            raise make_unknown_error(kind, name, known_names, f" in `{parameter_name}`")
        if not isinstance(name, str) or not name:
            raise InputError(f"The keys of `{parameter_name}` must be non-empty names given as text, got {name!r}.")
    return dict(mapping)


def is_number(value: Any, max_magnitude: float) -> bool:
    """Return whether `value` is a real number with an absolute value below `max_magnitude`."""
    numeric = isinstance(value, Real)
    return numeric and bool(abs(value) < max_magnitude)


def validate_real(value: Any, description: str) -> float:
    """Return `value` as a float that is not NaN. `description` is the subject of the error message."""
    if isinstance(value, np.ndarray) and not value.shape:
        value = value.item()
    if not isinstance(value, Real) or (isinstance(value, int) and abs(value) > 1e308) or math.isnan(value):
        raise InputError(f"{description} must be a number, got {value!r}.")
    return float(value)


def validate_parameters(mapping: Any, known: Collection[str] | None = None) -> dict[str, float]:
    values = validate_mapping(mapping, "parameters", known, "parameter")
    return {name: validate_real(value, f"The parameter {name!r}") for name, value in values.items()}


def validate_distinct_names(**groups: Collection[str]) -> None:
    """Raise InputError if a name occurs in more than one of `groups`."""
    group_by_name: dict[str, str] = {}
    for group, names in groups.items():
        for name in names:
            if group_by_name.setdefault(name, group) != group:
                raise InputError(f"{name!r} is both a {group_by_name[name]} and a {group}. Rename one of them.")


def validate_ranges(mapping: Any, parameter_name: str, variables: Collection[str]) -> dict[str, tuple[float, float]]:
    """Return (low, high) by variable name. A limit of None becomes -inf or inf."""
    result = {}
    for name, pair in validate_mapping(mapping, parameter_name, variables).items():
        limits = list(pair) if isinstance(pair, list | tuple) or np.ndim(pair) == 1 else []
        error = InputError(f"`{parameter_name}` must give {name!r} a range (low, high) with low < high, got {pair!r}.")
        if len(limits) != 2:
            raise error
        low, high = (
            default if limit is None else validate_real(limit, f"A limit of the range of {name!r}")
            for limit, default in zip(limits, (-math.inf, math.inf), strict=True)
        )
        if not low < high or (parameter_name == "periodic" and high - low == math.inf):
            raise error
        result[name] = (low, high)
    return result


def is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs") or hasattr(value, "icdf")


def convert_to_frozen(value: Any) -> Any:
    """Return `value`, as a frozen distribution if it is a valid scalar random variable such as `stats.Normal()`."""
    if not hasattr(value, "icdf") or isinstance(value, type) or np.ndim(low := value.support()[0]) or np.isnan(low):
        return value
    from .random_variables import freeze_random_variable

    return freeze_random_variable(value)


def validate_distribution(value: Any, description: str) -> FrozenDistribution:
    """Return `value` as a frozen univariate distribution. `description` is the subject of the error message."""
    value = convert_to_frozen(value)
    if is_distribution(value) and callable(value) and getattr(value, "numargs", None) == 0:
        value = value()
    if not (is_distribution(value) and hasattr(value, "ppf") and hasattr(value, "dist")):
        expected = "a frozen univariate scipy.stats distribution, such as norm(scale=0.5) or Normal(sigma=0.5)"
        raise InputError(f"{description} must be {expected}, got {value!r}.")
    try:
        with np.errstate(all="ignore"):
            low = value.support()[0]  # NaN if the parameters are not valid
            is_valid = not np.ndim(low) and low < math.inf
    except TypeError, ValueError, ArithmeticError:
        is_valid = False
    if not is_valid:
        hint = "Pass single numbers, not arrays, and a scale > 0."
        raise InputError(f"{description} is {format_distribution(value)}, whose parameters are not valid. {hint}")
    return value


def format_distribution(distribution: FrozenDistribution) -> str:
    if hasattr(distribution.dist, "variable"):
        return str(distribution.dist.name)
    arguments = [*map(str, distribution.args), *(f"{key}={argument}" for key, argument in distribution.kwds.items())]
    return f"{getattr(distribution.dist, 'name', 'distribution')}({', '.join(arguments)})"


def draw_samples(value: FrozenDistribution, shape: int | tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return samples of `value` if it is a distribution, and copies of it if it is a number."""
    if not is_distribution(value):
        return np.full(shape, value, dtype=float)
    if not hasattr(family := value.dist, "pmf"):
        return np.asarray(value.rvs(size=shape, random_state=rng), float)
    # SciPy casts the samples of a discrete distribution to integers after it adds `loc`.
    shapes, keywords = value.args[: family.numargs], dict(value.kwds)
    offset = keywords.pop("loc", sum(value.args[family.numargs :]))
    return family.rvs(*shapes, **keywords, size=shape, random_state=rng) + float(offset)


def create_rng(seed: Any) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else validate_integer(seed, "seed", 0))
