"""Conditional mutual information between a Gaussian source and the target's future, at a horizon or as a rate."""

import math
from typing import NamedTuple

import numpy as np

from ..._models.linear.gaussian import CANCELLATION_TOLERANCE, compute_row_norms, orthonormalize_rows, project_out
from ..._models.linear.transition import StateEquation, Transition
from ..._utils.arrays import Array

_MAX_EXPANSION_ORDER = 64


class StateDecomposition(NamedTuple):
    """Covariance factors of the conditional state: the component `explained` by the source, and the `residual`.

    `scales` are the unconditional standard deviations, which set the threshold below which a term is rounding error.
    """

    explained: Array
    residual: Array
    scales: Array


def decompose_state(state: Array, source: Array, conditioning: Array) -> StateDecomposition:
    """Decompose `state` given `conditioning`. All arguments are rows of one joint covariance factor."""
    conditioning_axes = orthonormalize_rows(conditioning).axes
    axes, residual = (
        orthonormalize_rows(np.vstack([conditioning_axes, source])).axes,
        project_out(state, conditioning_axes),
    )
    return StateDecomposition(
        residual @ axes[len(conditioning_axes) :].T,
        project_out(state, axes),
        compute_row_norms(state) * residual.any(axis=1),
    )


def compute_information(parts: StateDecomposition, prediction: Transition) -> float:
    """Return ½ ln det(I + signal / remainder), or inf if the signal is outside the remainder's support."""
    signal, remainder = (
        prediction.matrix @ parts.explained,
        np.hstack([prediction.matrix @ parts.residual, prediction.rows]),
    )
    rounding = CANCELLATION_TOLERANCE * abs(prediction.matrix) @ parts.scales
    basis = orthonormalize_rows(
        remainder * (prediction.rows.any(axis=1) | (compute_row_norms(remainder) > rounding))[:, None]
    )
    if basis.is_outside_support(signal, rounding):
        return math.inf
    return float(np.log1p(np.linalg.svdvals(basis.whiten @ signal) ** 2).sum() / 2)


def compute_information_rate(parts: StateDecomposition, dynamics: StateEquation, target: Array) -> float:
    """Return the limit of `compute_information` divided by t as t → 0, for the future of `target @ state`.

    If noise acts directly on every target variable, the limit is ½ E[δfᵀ Γ⁻¹ δf], where δf is the component of the
    target's drift that the source explains. Otherwise noise enters at a higher order, and the future is expanded in √t.
    """
    order_count = 4
    while True:
        rate, is_resolved = _compute_leading_order(parts, dynamics, target, order_count)
        if is_resolved or order_count >= min(_MAX_EXPANSION_ORDER, 4 * len(dynamics.matrix) + 4):
            return rate
        order_count *= 2


def _compute_leading_order(
    parts: StateDecomposition, dynamics: StateEquation, target: Array, order_count: int
) -> tuple[float, bool]:
    """Orthonormalize the leading terms of the target's series. Return the rate, and whether `order_count` sufficed.

    For each power of √t, a series contains the signal followed by the remainder. `rounding` bounds their errors.
    """
    signal_size, rate, is_resolved = parts.explained.shape[1], 0.0, True
    basis_series: list[tuple[Array, Array]] = []
    for series, rounding in zip(*_expand_target_series(parts, dynamics, target, order_count), strict=True):
        while len(series) > 1:
            for other, other_rounding in basis_series * 2:
                if coefficient := series[0, signal_size:] @ other[0, signal_size:]:
                    common = min(len(series), len(other))
                    series = series[:common] - coefficient * other[:common]
                    rounding = rounding[:common] + abs(coefficient) * other_rounding[:common]
            if compute_row_norms(series[0, :signal_size]) > rounding[0, 0]:
                return math.inf, True
            if (norm := compute_row_norms(series[0, signal_size:])) > rounding[0, 1]:
                basis_series.append((series / norm, rounding / norm))
                rate += compute_row_norms(series[1, :signal_size] / norm) ** 2 / 2
                break
            series, rounding = series[1:], rounding[1:]
        else:
            is_resolved = False
    return float(rate), is_resolved


def _expand_target_series(
    parts: StateDecomposition, dynamics: StateEquation, target: Array, order_count: int
) -> tuple[Array, Array]:
    state, noise_count = np.hstack([parts.explained, parts.residual]), dynamics.rows.shape[1]
    series = np.zeros((len(target), order_count, state.shape[1] + noise_count * order_count // 2))
    rounding, term = np.zeros((len(target), order_count, 2)), target
    bound = abs(term) * CANCELLATION_TOLERANCE
    for power in range(order_count // 2):
        # ∫ (t − s)ᵏ dW scales as t^(k + 1/2). `shape` expands uᵏ in orthonormal Legendre polynomials on [0, 1].
        shape = [
            math.sqrt(2 * n + 1) * math.perm(power, n) / math.perm(power + n + 1, n + 1)
            for n in range(order_count // 2)
        ]
        series[:, 2 * power, : state.shape[1]] = term @ state
        series[:, 2 * power + 1, state.shape[1] :] = np.kron(shape, term @ dynamics.rows)
        rounding[:, 2 * power] = (bound @ parts.scales)[:, None]
        rounding[:, 2 * power + 1, 1] = bound @ compute_row_norms(dynamics.rows)
        term, bound = term @ dynamics.matrix / (power + 1), bound @ abs(dynamics.matrix) / (power + 1)
    return series, rounding
