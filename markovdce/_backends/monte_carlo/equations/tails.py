"""A bound on the variance of a drift that comes from states too rare to be in a sample, as behind a high threshold."""

import numpy as np

from ...._estimators.jackknife import UNOBSERVED_COUNT
from ...._symbolic.codegen import CompiledFunction
from ...._utils.arrays import Array
from .batches import Batch

_TAIL_PROBABILITY = 0.01
_MAX_REGULAR_GROWTH = 3  # of the largest deviation, when the tails are extended; a cubic of a normal variable has 2.8
_CORRELATED_SAMPLE_COUNT = 2  # successive samples that count as one


def estimate_tail_weight(function: CompiledFunction, pilot: Batch) -> float:
    """Return a number that, divided by a sample count, bounds the variance of `function` that those samples miss.

    It is 0 unless `function` is much larger just outside the range of `pilot` than inside it.
    """

    def compare_deviations() -> float:
        limits, rows = pilot.model.bounds | pilot.model.periodic, [pilot.get_values(x).ravel() for x in function.inputs]
        extended_rows = [
            np.clip(_extend_tails(row), *limits.get(name, (-np.inf, np.inf)))
            for name, row in zip(function.inputs, rows, strict=True)
        ]
        values, extended_values = function(*rows), function(*extended_rows)
        means = values.mean(axis=1, keepdims=True)
        inner, outer = (
            np.square(x - means).max(axis=1, initial=0, where=np.isfinite(x)) for x in (values, extended_values)
        )
        return _CORRELATED_SAMPLE_COUNT * UNOBSERVED_COUNT * float(outer[outer > _MAX_REGULAR_GROWTH**2 * inner].sum())

    return pilot.cache.get_or_compute(("tail_weight", function), compare_deviations) if function.inputs else 0.0


def _extend_tails(values: Array) -> Array:
    """Double the distance of each extreme value from its tail's quantile. A variable of one sign keeps that sign."""
    quantiles = np.clip(values, *np.quantile(values, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]))
    approaches_zero = (values.min() > 0 or values.max() < 0) & (abs(values) < abs(quantiles))
    return np.where(approaches_zero, values, 2 * values - quantiles)
