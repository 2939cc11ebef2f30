"""The error that the sampling of a fitted VAR's parameters adds to an effect, by a parametric bootstrap."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from ..._models.linear import LinearSystem
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._utils.arrays import Array
from ..._utils.errors import Error
from ..base import ValueAndError


def add_sampling_error(
    compute_effect: Callable[[LinearSystem, Quantifier], ValueAndError], model: LinearSystem, quantifier: Quantifier
) -> ValueAndError:
    """Compute an effect, and add a 99.7% interval from its root mean square change over the replicates."""
    value, error = compute_effect(model, quantifier)
    arms = quantifier.list_arms(model) if isinstance(quantifier, DynamicalCausalEffect) else []
    count = max(len(system.replicates) for system in (model, *(system for system, _ in arms)))
    if not count or math.isnan(error) or not np.isfinite(value).all():
        return value, error

    def compute_replicate(index: int) -> ValueAndError:
        def select_system(system: LinearSystem) -> LinearSystem:
            return system.replicates[index] if system.replicates else system

        if isinstance(quantifier, DynamicalCausalEffect):
            return compute_effect(model, quantifier.with_arms([(select_system(arm), start) for arm, start in arms]))
        return compute_effect(select_system(model), quantifier)

    try:
        changes = np.array([np.subtract(compute_replicate(index)[0], value) for index in range(count)])
    except Error:  # the data cannot exclude a model without this effect, such as an unstable one
        return value, math.inf
    return value, error + float(compute_sampling_error(changes).max())


def compute_sampling_error(changes: Array) -> Array:
    """Return the half-width of a 99.7% interval from `changes`, whose first axis runs over the replicates."""
    return stdtrit(len(changes), 0.9985) * np.sqrt((changes**2).mean(axis=0))
