"""The result of an effect."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._utils.display import format_error, format_html_text, format_supported_digits
from .._utils.errors import Undefined


@dataclass(frozen=True)
class Effect:
    """The value of an effect, with its error, unit and method.

    Parameters
    ----------
    value : float or numpy.ndarray
        The effect. Only a difference of means of several variables or times is an array.
    error : float
        A bound on the distance from `value` to the true value for the model, including discretization, truncation and
        sampling. The effect prints only the digits that this error supports.
    unit : str
        The unit of `value` and `error`.
    method : str
        The name of the backend that computed the effect, such as "chain".

    Examples
    --------
    >>> Effect(0.25, 1e-14, "bits")
    0.25 ± 1e-14 bits
    >>> Effect(0.210322, 0.0032, "nats")
    0.21 ± 0.004 nats
    """

    value: Any
    error: float
    unit: str
    method: str = "chain"

    def __float__(self) -> float:
        if isinstance(self.value, np.ndarray):
            raise Undefined("This effect has one value for each variable and time of the target. Read `.value`.")
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        format_value = partial(format_supported_digits, error=self.error)
        value = np.array2string(np.asarray(self.value, dtype=float), formatter={"float_kind": format_value})
        return f"{value} ± {format_error(self.error)} {self.unit}"

    def _repr_html_(self) -> str:
        return format_html_text(repr(self))


def create_effect(value: Any, error: float, unit: str, unit_size: float, is_rate: bool, method: str) -> Effect:
    """Create an effect in `unit`, by dividing `value` and `error` by `unit_size`."""
    if not isinstance(value, float):
        value = np.asarray(value, dtype=float)
        value = value if value.size > 1 else value.item()
    value = (float(value) if isinstance(value, float) else value) / unit_size + 0.0  # adding 0 turns −0.0 into 0.0
    return Effect(value, float(error) / unit_size, format_unit(unit, is_rate), method)


def format_unit(unit: str, is_rate: bool) -> str:
    return f"{unit} per unit time" if is_rate else unit
