"""Validation of horizons and durations."""

import math
from collections.abc import Iterable
from itertools import pairwise
from numbers import Real

from .._utils.errors import InputError
from .._utils.validation import validate_integer

type Horizon = float | str | tuple[float, ...]
RATE = "rate"


def validate_duration(time: object, continuous: bool) -> float:
    """Return `time` as a nonnegative duration, which may be inf. In discrete time it must be an integer."""
    if not isinstance(time, Real) or not float(time) >= 0:
        raise InputError(f"`horizon` must be a number, 0 or more, or math.inf, got {time!r}.")
    return float(time) if continuous or time == math.inf else validate_integer(time, "horizon", 0)


def validate_history(history: object) -> float:
    """Return `history` as a positive integer, or inf for the entire past."""
    return (
        math.inf if isinstance(history, Real) and float(history) == math.inf else validate_integer(history, "history")
    )


def parse_horizon(horizon: object, continuous: bool) -> Horizon:
    """Validate the horizon of an effect. None gives `RATE` in continuous time and 1 in discrete time."""
    if horizon is None:
        return RATE if continuous else 1
    if isinstance(horizon, str):
        if horizon != RATE:
            raise InputError(f"`horizon` must be a number, math.inf, 'rate' or a tuple of times, got {horizon!r}.")
        if not continuous:
            raise InputError("A system in discrete time has no rate. Use horizon=1 for the effect of one step.")
        return RATE
    if not isinstance(horizon, Iterable):
        return validate_duration(horizon, continuous)
    times = tuple(validate_duration(time, continuous) for time in horizon)
    if not times or math.inf in times or any(later <= earlier for earlier, later in pairwise(times)):
        raise InputError(f"The times in `horizon` must be finite and increase, got {times}.")
    return times


def get_final_time(horizon: Horizon) -> float:
    """Return the last time of `horizon`, which is 0 for a rate."""
    return 0.0 if isinstance(horizon, str) else horizon[-1] if isinstance(horizon, tuple) else horizon
