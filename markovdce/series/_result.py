"""The result of an estimate from data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from .._utils.display import format_html_table
from .._utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Estimate:
    """An estimate from a time series, with its test result and settings.

    A field that the estimator does not compute is None.

    Parameters
    ----------
    value : float
        The estimate, without bias correction.
    p_value : float or None
        The p-value of the null hypothesis that there is no link.
    unit : str
        The unit of `value`, `bias` and `standard_error`.
    samples : int
        The number of windows used.
    settings : mapping
        The options used, including those that were selected automatically.
    notes : tuple of str, optional
        Warnings about the reliability of the estimate.
    bias : float, optional
        The part of `value` that is not due to a link: the mean over the surrogates that shift the source in time or
        permute its trials, plus the part that covariates explain.
    standard_error : float, optional
        The standard error of `value`.
    statistic : float, optional
        The F statistic of Granger causality.
    normalised : float, optional
        Liang's relative information flow.
    interval : tuple of float, optional
        The confidence interval, if `confidence` was passed.
    local_values : pandas.Series, optional
        The contribution of each window, indexed by the time of its predicted value, if `local` was passed.

    Examples
    --------
    >>> Estimate(0.25, 0.005, "bits", 1000, {}, bias=0.05)
    0.25 bits (bias 0.05, p = 0.005, 1,000 samples)
    """

    value: float
    p_value: float | None
    unit: str
    samples: int
    settings: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    bias: float | None = None
    standard_error: float | None = None
    statistic: float | None = None
    normalised: float | None = None
    interval: tuple[float, float] | None = None
    local_values: pd.Series | None = field(default=None, compare=False)

    @property
    def corrected(self) -> float | None:
        """The value minus its bias, which can be negative; None if there is no bias estimate."""
        return None if self.bias is None else self.value - self.bias

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        statistics = {"bias": self.bias, "standard error": self.standard_error, "p =": self.p_value}
        parts = [f"{name} {number:.3g}" for name, number in statistics.items() if number is not None]
        parts += [f"interval {self.interval[0]:.3g} to {self.interval[1]:.3g}"] if self.interval else []
        line = f"{self.value:.6g} {self.unit} ({', '.join([*parts, f'{self.samples:,} samples'])})"
        return "\n".join([line, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return format_html_table(repr(self), {"setting": list(self.settings), "value": list(self.settings.values())})


def validate_confidence(confidence: object) -> float | None:
    if confidence is None or (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        return None if confidence is None else float(confidence)
    raise InputError(f"`confidence` must be a number between 0 and 1, such as 0.95, got {confidence!r:.40}.")
