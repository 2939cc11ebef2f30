"""Distinctions between discrete distributions, and their derivatives at time 0 (Smirnov 2022, Appendix C 3)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._chain import Distribution
from ..._core.entropy import compute_entropy, compute_entropy_terms, compute_jensen_shannon_terms, compute_kl_terms
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, Undefined

ZERO_VARIANCE_MESSAGE = (
    "The reference has no variance, so the relative change is undefined. Use distinction='variance'."
)
NO_DERIVATIVE_MESSAGE = "`distinction` has no derivative at time 0. Give a finite `horizon`."


class Distinction(NamedTuple):
    """A comparison of two distributions and its time derivative.

    `compare_distributions(reference, alternative)` returns the distinction. `compute_rate(initial, reference,
    alternative)` returns its derivative at `initial`, from the time derivatives of the two probability vectors.
    """

    compare_distributions: Callable[[Distribution, Distribution], Any]
    compute_rate: Callable[[Distribution, Array, Array], Any]


def _create_linear_distinction(norm: Callable[[Distribution, Array], Any]) -> Distinction:
    """Create a distinction that is homogeneous of degree 1 in the difference of the distributions."""
    return Distinction(
        lambda p, q: norm(p, q.probabilities - p.probabilities), lambda initial, a, b: norm(initial, b - a)
    )


def _create_divergence(terms: Callable[[Array, Array], Array]) -> Distinction:
    # To first order in time, only outcomes with initial probability 0 contribute.
    return Distinction(
        lambda p, q: terms(p.probabilities, q.probabilities).sum(),
        lambda initial, a, b: terms(a[initial.probabilities == 0], b[initial.probabilities == 0]).sum(),
    )


def _compute_mean_change(distribution: Distribution, change: Array) -> Array:
    return change @ (distribution.space.get_coordinates() - distribution.compute_means())


def _compute_variance(distribution: Distribution) -> float:
    return float(np.linalg.det(distribution.compute_covariance()))


def _compute_variance_rate(initial: Distribution, reference: Array, alternative: Array) -> float:
    centred, covariance = initial.space.get_coordinates() - initial.compute_means(), initial.compute_covariance()
    change, rows = (centred.T * (alternative - reference)) @ centred, np.arange(len(covariance))[:, None]
    return sum(np.linalg.det(np.where(rows == row, change, covariance)) for row in rows)


def _divide_by_variance(change: float, reference: Distribution) -> float:
    variance = _compute_variance(reference)
    if variance <= 1e-24 * np.prod(np.ptp(reference.space.get_coordinates(), axis=0) ** 2):
        raise Undefined(ZERO_VARIANCE_MESSAGE)
    return change / variance


def compute_entropy_derivative(initial: Array, references: Array, alternative: Array, weights: Array) -> float:
    """Return the time derivative of the alternative's entropy minus the weighted mean of the references' entropies."""
    is_zero, difference = initial == 0, alternative - weights @ references
    # An outcome of probability 0 with inflow rate a adds −a t ln(a t), whose derivative is infinite unless they cancel.
    if abs(inflow := difference[is_zero].sum()) > 1e-12 * alternative[is_zero].sum():
        return float(np.copysign(np.inf, inflow))
    reference_entropy = weights @ compute_entropy_terms(references[:, is_zero]).sum(axis=1)
    new_entropy = compute_entropy_terms(alternative[is_zero]).sum() - reference_entropy
    return float(new_entropy - difference[~is_zero] @ np.log(initial[~is_zero]))


def _compute_wasserstein(distribution: Distribution, change: Array) -> float:
    """Return the minimum cost of transporting the negative part of `change` onto its positive part."""
    points = distribution.space.get_coordinates()
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0])
        return abs(np.cumsum(change[order])[:-1]) @ np.diff(points[order, 0])
    from scipy.stats import wasserstein_distance_nd

    gains, losses = change > 0, change < 0
    if not (gains.any() and losses.any()):
        return 0.0
    memory.require_bytes(
        2000 * int(gains.sum()) * int(losses.sum()), "The transport plan", "Use a `target` with fewer states."
    )
    return change[gains].sum() * wasserstein_distance_nd(points[gains], points[losses], change[gains], -change[losses])


DISTINCTIONS = {
    "mean": _create_linear_distinction(_compute_mean_change),
    "variance": Distinction(lambda p, q: _compute_variance(q) - _compute_variance(p), _compute_variance_rate),
    "relative_variance": Distinction(
        lambda p, q: _divide_by_variance(_compute_variance(q) - _compute_variance(p), p),
        lambda initial, a, b: _divide_by_variance(_compute_variance_rate(initial, a, b), initial),
    ),
    "entropy": Distinction(
        lambda p, q: compute_entropy(q.probabilities) - compute_entropy(p.probabilities),
        lambda initial, a, b: compute_entropy_derivative(initial.probabilities, a[None], b, np.ones(1)),
    ),
    "kl": _create_divergence(compute_kl_terms),
    "js": _create_divergence(compute_jensen_shannon_terms),
    "total_variation": _create_linear_distinction(lambda _, change: abs(change).sum() / 2),
    "wasserstein": _create_linear_distinction(_compute_wasserstein),
}

CUSTOM_RATE_TOLERANCE = 1e-6


def create_custom_distinction(function: Callable[[Distribution, Distribution], Any]) -> Distinction:
    """Wrap a user-defined distinction. Its rate is a Richardson-extrapolated difference quotient."""

    def compute_rate(initial: Distribution, reference: Array, alternative: Array) -> Any:
        relative_rates = np.maximum(abs(reference), abs(alternative)) / np.where(
            initial.probabilities > 0, initial.probabilities, 1
        )
        max_rate = relative_rates.max() or 1.0

        def compute_quotient(time: float) -> Any:
            distributions = (
                Distribution(initial.space, initial.probabilities + time * derivative)
                for derivative in (reference, alternative)
            )
            return (np.asarray(function(*distributions)) - function(initial, initial)) / time

        long, middle, short = (compute_quotient(1e-4 / max_rate / divisor) for divisor in (1, 2, 4))
        coarse, fine = 2 * middle - long, 2 * short - middle
        if not np.all(abs(fine - coarse) <= CUSTOM_RATE_TOLERANCE * (abs(fine) + max_rate / 100)):
            raise NotConverged(NO_DERIVATIVE_MESSAGE)
        return fine + (fine - coarse) / 3

    return Distinction(function, compute_rate)
