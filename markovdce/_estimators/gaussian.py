"""Conditional mutual information under a Gaussian model. Each row of an array is one variable."""

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import Undefined

_RANK_TOLERANCE = 1e-10  # of a standardized variable


def whiten_residuals(values: Array, conditions: Array | None = None) -> Array:
    """Return uncorrelated variables of variance 1 that span the residuals of `values`, given the whitened `conditions`.

    Constant and linearly dependent variables are dropped.
    """
    values = values / np.maximum(abs(values).max(axis=1, keepdims=True), 1e-300)
    values = values - values.mean(axis=1, keepdims=True)
    values /= np.maximum(values.std(axis=1, keepdims=True), 1e-14)
    sample_count = values.shape[1]
    if conditions is not None:
        values -= values @ conditions.T / sample_count @ conditions
    _, singular_values, directions = np.linalg.svd(values, full_matrices=False)
    return directions[singular_values > _RANK_TOLERANCE * sample_count**0.5] * sample_count**0.5


def compute_local_information(outcome: Array, source: Array, conditions: Array) -> Array:
    """Return ln p(outcome | source, conditions) − ln p(outcome | conditions) for each sample, in nats."""
    conditions = whiten_residuals(conditions)
    outcome, source = whiten_residuals(outcome, conditions), whiten_residuals(source, conditions)
    residuals = outcome - outcome @ source.T / outcome.shape[1] @ source
    variances, axes = np.linalg.eigh(residuals @ residuals.T / outcome.shape[1])
    if variances.min(initial=1) <= _RANK_TOLERANCE**2:
        raise Undefined(
            "The target is an exact linear function of the past values, so the Gaussian estimate is infinite. "
            'Use estimator="frequency", or remove the column that it copies.'
        )
    squared_distances = (1 / variances) @ (axes.T @ residuals) ** 2
    return ((outcome**2).sum(axis=0) - squared_distances - np.log(variances).sum()) / 2
