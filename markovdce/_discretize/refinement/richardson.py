"""Richardson extrapolation to zero cell width, with an error estimate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array


class Extrapolation(NamedTuple):
    """An extrapolated `value`: the sum of the last levels' values, weighted by `weights`."""

    value: Array
    error: Array
    weights: Array


def compute_richardson_weights(factors: Sequence[float], powers: Sequence[int]) -> Array:
    """Return the weights that cancel as many `powers` of the cell width as the refinement `factors` allow."""
    term_count = min(len(powers), len(factors) - 1)
    widths = factors[-1] / np.array(factors[-term_count - 1 :])
    return np.linalg.solve(widths ** np.array([0, *powers[:term_count]])[:, None], np.eye(term_count + 1)[0])


def extrapolate_limit(
    factors: Sequence[float], values: Sequence[Array], powers: Sequence[int], order: float
) -> Extrapolation:
    """Extrapolate `values`, and estimate the error from the last two changes in the extrapolated value.

    One small change can be a coincidence, so the error is at least the previous change, reduced at the convergence
    `order`. Slowly decreasing changes underestimate the error, so they are multiplied by a safety factor.
    """
    weights = [compute_richardson_weights(factors[: k + 1], powers) for k in range(len(values))]
    limits = np.array([np.tensordot(w, values[k + 1 - len(w) : k + 1], 1) for k, w in enumerate(weights)])
    if len(values) < 3:
        return Extrapolation(limits[-1], np.full(limits[-1].shape, math.inf), weights[-1])
    previous, last = abs(np.diff(limits[-3:], axis=0))
    reduction = (factors[-1] / factors[-2]) ** order
    is_fast = last <= previous / 2.5
    error = np.where(is_fast, np.maximum(last, previous / reduction), 2.5 * np.maximum(last, previous))
    return Extrapolation(limits[-1], error + 1e-13 * abs(limits[-1]), weights[-1])
