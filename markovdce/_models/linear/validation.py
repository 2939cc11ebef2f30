"""Validation of the arrays and initial distributions of a linear system."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..._core.initial import InitialCondition, parse_initial
from ..._core.state_space import Name, resolve_names
from ..._utils.arguments import FrozenDistribution, convert_to_frozen, is_number
from ..._utils.arrays import Array, make_read_only
from ..._utils.errors import InputError, format_names
from ..._utils.validation import validate_array
from .gaussian import Gaussian, compress_factors, factor_covariance, orthonormalize_rows


def validate_variable_names(variables: Any, size: int) -> tuple[str, ...]:
    if variables is None:
        return tuple("xyz"[:size]) if size <= 3 else tuple(f"x{number}" for number in range(size))
    is_ordered = isinstance(variables, Iterable) and not isinstance(variables, str | set | frozenset)
    names = list(variables) if is_ordered else [variables]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"`variables` is {variables!r:.80}. Give a list of names, such as ['x', 'y'].")
    if len(names) != size:
        raise InputError(f"The matrix has {size} rows, but `variables` is {format_names(names)}. Name each row.")
    return tuple(map(str, resolve_names(names, names, " in `variables`")))


def validate_covariance(value: Any, labels: Sequence[Name], parameter_name: str) -> Array:
    """Return a covariance matrix, given the matrix, its diagonal, or one variance for all variables."""
    matrix, size = validate_array(value, parameter_name), len(labels)
    if matrix.shape in ((), (size,)):
        matrix = matrix * np.eye(size)
    if matrix.shape != (size, size):
        raise InputError(f"`{parameter_name}` has the shape {matrix.shape}. It must be a {size} × {size} covariance.")
    if (variances := np.diag(matrix)).min() < 0:
        index = int(variances.argmin())
        raise InputError(f"`{parameter_name}` gives {labels[index]!r} the variance {variances[index]:g}, below 0.")
    bound = np.outer(np.sqrt(variances), np.sqrt(variances))
    for problem, invalid in (
        ("it is not symmetric", abs(matrix - matrix.T) > 1e-9 * bound),
        ("their correlation is outside [-1, 1]", abs(matrix) > (1 + 1e-9) * bound),
    ):
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            raise InputError(
                f"`{parameter_name}` has {matrix[row, column]:g} for {labels[row]!r} and {labels[column]!r}: "
                f"{problem}. Pass a covariance matrix, which is B @ B.T for amplitudes B."
            )
    if (min_eigenvalue := np.linalg.eigvalsh(matrix / np.where(bound > 0, bound, 1))[0]) < -1e-9:
        raise InputError(f"`{parameter_name}` has the correlation eigenvalue {min_eigenvalue:.3g}, expected >= 0.")
    return make_read_only((matrix + matrix.T) / 2)


def _validate_number(value: Any, name: Name, description: str) -> float:
    if not is_number(value, 1e100):
        raise InputError(f"{description} gives {name!r} the value {value!r:.60}. It must be a finite number.")
    return float(value)


def validate_numbers_by_name(values: Any, known_names: Sequence[Name], description: str) -> dict[Any, float]:
    if not isinstance(values, Mapping):
        raise InputError(f"{description} must be a dict of numbers by name, such as {{{known_names[0]!r}: 1}}.")
    resolve_names(list(values), known_names, f" in {description}")
    return {name: _validate_number(value, name, description) for name, value in values.items()}


def get_normal_moments(value: Any) -> tuple[float, float] | None:
    """Return the mean and standard deviation of a number or a scipy.stats.norm, and None for anything else."""
    value = convert_to_frozen(value)
    if getattr(getattr(value, "dist", None), "name", None) == "norm" and not np.ndim(value.mean()):
        moments = float(value.mean()), float(value.std())
    else:
        moments = (float(value) if isinstance(value, Real) else math.nan), 0.0
    return moments if np.isfinite(moments).all() else None


def convert_initial_to_gaussians(
    initial: InitialCondition, state: list[Name], variable_count: int
) -> list[tuple[list[Name], Gaussian]]:
    """Return the independent factors of `initial`, each with the entries of `state` that it sets. The last one wins."""
    names = list(initial.values)
    moments = [get_normal_moments(value) for value in initial.values.values()]
    if None in moments:
        name = names[moments.index(None)]
        raise InputError(
            f"The start of {name!r} must be a number or a scipy.stats.norm, got {initial.values[name]!r:.60}."
        )
    means, deviations = np.array(moments).reshape(-1, 2).T
    factors = [] if initial.joint is None else [_convert_joint(initial.joint, state, variable_count)]
    return [*factors, (names, Gaussian(means, np.diag(deviations)))]


def _convert_joint(start: Any, state: list[Name], variable_count: int) -> tuple[list[Name], Gaussian]:
    if hasattr(start, "markovdce_state") and start.markovdce_state[0][:variable_count] == state[:variable_count]:
        full_state, gaussian = start.markovdce_state
        shared = [name for name in full_state if name in state]
        return shared, gaussian.get_marginal([full_state.index(name) for name in shared])
    if not hasattr(start, "cov_object"):
        raise InputError(f"The start must be a scipy.stats.multivariate_normal or a dict, got {start!r:.60}.")
    mean = validate_array(start.mean, "the start's mean")
    if len(mean) not in (variable_count, len(state)):
        raise InputError(f"The start has {len(mean)} dimensions. It needs one for each of {format_names(state)}.")
    names = state[: len(mean)]
    return names, Gaussian(mean, factor_covariance(validate_covariance(start.cov, names, "the start's covariance")))


def validate_start(values: Any, state: list[Name]) -> dict[Name, Any]:
    """Return `values` as a dict of initial values by name."""
    if not isinstance(values, Mapping):
        raise InputError(f"`start` must be a dict of values by name, such as {{{state[0]!r}: 1}}.")
    convert_initial_to_gaussians(parse_initial(values, state, {}), state, 0)
    return dict(values)


def convert_to_scipy(gaussian: Gaussian) -> FrozenDistribution:
    """Convert `gaussian` to a frozen scipy.stats.multivariate_normal."""
    from scipy.stats import Covariance, multivariate_normal

    if len(orthonormalize_rows(gaussian.rows).null):
        return multivariate_normal(gaussian.mean, gaussian.covariance, allow_singular=True)
    # Given a covariance matrix, SciPy would treat variables of very different scales as singular.
    lower = compress_factors(gaussian.rows, np.zeros((len(gaussian.mean), 1)))
    return multivariate_normal(gaussian.mean, Covariance.from_cholesky(lower * np.sign(np.diag(lower))))
