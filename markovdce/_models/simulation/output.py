"""The time grid, measurement noise and result table of a simulation."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..._utils import arguments, memory
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_mapping
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..._utils.validation import validate_integer
from ..base import Model

if TYPE_CHECKING:
    import pandas as pd

INDEX_COLUMNS = "time", "repetition"

type SamplingTimes = ArrayLike
type MeasurementNoise = float | FrozenDistribution | Mapping[str, float | FrozenDistribution] | None


def _parse_sampling_times(times: SamplingTimes, continuous: bool) -> Array:
    """Return `times` as an increasing array. In discrete time, an integer n means the steps 0 to n − 1."""
    if not continuous and isinstance(times, Real):
        times = range(validate_integer(times, "times"))
    if isinstance(times, range):
        memory.require_bytes(8 * ((times.stop - times.start) // times.step), "`times`", "Use fewer times.")
        times = np.arange(times.start, times.stop, times.step)
    try:
        values = np.array(times, dtype=float)
    except TypeError, ValueError, OverflowError:
        values = np.empty(0)
    if values.ndim != 1 or not len(values):
        raise InputError(f"`times` must be a non-empty sequence of numbers, got {times!r:.60}.")
    if not (np.isfinite(values).all() and values[0] >= 0 and (values[1:] > values[:-1]).all()):
        raise InputError(f"`times` must be finite, strictly increasing and >= 0, got {times!r:.60}.")
    if not continuous and (values != np.floor(values)).any():
        raise InputError(f"`times` must be integers for a model in discrete time, got {times!r:.60}.")
    return values


def validate_tolerance(tolerance: float | None) -> float | None:
    """Return the relative tolerance of the ODE solver as a float, or None for the default."""
    if tolerance is not None and not 1e-13 <= (tolerance := arguments.validate_real(tolerance, "`tolerance`")) <= 0.01:
        raise InputError(f"`tolerance` must be a number from 1e-13 to 0.01, got {tolerance!r}.")
    return tolerance


def parse_measurement_noise(noise: MeasurementNoise, names: Collection[str]) -> dict[str, float | FrozenDistribution]:
    """Return a standard deviation or a distribution for each variable that has measurement noise."""
    mapping = noise if noise is None or isinstance(noise, Mapping) else dict.fromkeys(names, noise)
    values = validate_mapping(mapping, "measurement_noise", names)
    for name, value in values.items():
        description = f"The measurement noise of {name!r}"
        validate = arguments.validate_distribution if is_distribution(value) else arguments.validate_real
        values[name] = validate(value, description)
        if not is_distribution(value) and not 0 <= values[name] < math.inf:
            raise InputError(f"{description} must be a standard deviation >= 0 or a distribution, got {value!r}.")
    return values


def add_measurement_noise(
    columns: Mapping[str, Array], noise_by_name: Mapping[str, Any], rng: np.random.Generator
) -> dict[str, Array]:
    """Return `columns` with independent noise added."""
    result = dict(columns)
    for name, noise in noise_by_name.items():
        size = len(columns[name])
        errors = arguments.draw_samples(noise, size, rng) if is_distribution(noise) else rng.normal(0, noise, size)
        result[name] = columns[name] + errors
    return result


class TrajectoryRequest:
    """The validated arguments of `simulate`."""

    _reserved_names: tuple[str, ...] = INDEX_COLUMNS

    def __init__(self, model: Model, times: SamplingTimes, noise: MeasurementNoise, repetitions: int, seed: int | None):
        self.times, self.continuous = _parse_sampling_times(times, model.continuous), model.continuous
        self.path_count = validate_integer(repetitions, "repetitions")
        self.noise_by_name, self.rng = parse_measurement_noise(noise, model.variables), arguments.create_rng(seed)
        for name in self._reserved_names:
            if name in model.variables:
                raise InputError(f"The variable name {name!r} is reserved for a column of the result. Rename it.")
        row_count = len(self.times) * self.path_count
        description, hint = f"A table of {memory.format_count(row_count)} rows", "Reduce `times` or `repetitions`."
        memory.require_bytes(32 * row_count * (len(model.variables) + 2), description, hint)

    def build_table(self, columns: Mapping[str, Array]) -> pd.DataFrame:
        """Add measurement noise to `columns`, and return them with the repetition and time columns."""
        columns = add_measurement_noise(columns, self.noise_by_name, self.rng)
        return build_trajectory_table(
            self.times.astype(float if self.continuous else int, copy=False), self.path_count, columns
        )


def build_trajectory_table(times: Array, repetitions: int, columns: Mapping[str, Array]) -> pd.DataFrame:
    import pandas as pd

    index = {"repetition": np.repeat(np.arange(repetitions), len(times)), "time": np.tile(times, repetitions)}
    return pd.DataFrame({**index, **columns}, copy=False)


def format_location(names: Sequence[str], values: Sequence[float], time: float) -> str:
    """Format a time and a state for an error message."""
    state_text = ", ".join(f"{name} = {value:.6g}" for name, value in zip(names[:8], values, strict=False))
    return f"at time {time:.6g}" + (f", where {state_text}" if state_text else "")


def create_non_finite_error(description: str, value: float, location: str) -> InputError:
    """Create the error for a formula that is NaN or infinite. `description` is like "drift of 'x'"."""
    if math.isnan(value):
        hint = "Check the equation and its inputs for 0/0, or a root or logarithm of a negative number."
        return InputError(f"The {description} is NaN {location}. {hint}")
    hint = "The system diverges or divides by zero. Check the signs and the parameter values."
    return InputError(f"The {description} is infinite {location}. {hint}")
