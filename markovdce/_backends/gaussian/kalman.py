"""Granger causality of a linear system, from the prediction errors of steady-state Kalman filters."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.horizon import RATE, Horizon
from ..._core.state_space import Name
from ..._models.linear import LinearSystem
from ..._models.linear.gaussian import (
    CANCELLATION_TOLERANCE,
    compress_factors,
    compute_row_norms,
    orthonormalize_rows,
    project_out,
    stack_factors,
)
from ..._models.linear.transition import StateEquation
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from .information import StateDecomposition, compute_information, compute_information_rate
from .prediction import predict_target


class KalmanFilter(NamedTuple):
    """A steady-state Kalman filter: the covariance factor of its `error`, and the state equation of its `estimate`."""

    error: Array
    estimate: StateEquation


def _multiply_and_threshold(left: Array, right: Array) -> Array:
    """Return `left @ right`, with each row that cancels to rounding error set to 0."""
    rows = left @ right
    return rows * (compute_row_norms(rows) > CANCELLATION_TOLERANCE * abs(left) @ compute_row_norms(right))[:, None]


def _close_under_differentiation(dynamics: StateEquation, observation: Array) -> Array:
    """Return an orthonormal basis of `observation` and of the time derivatives of its noise-free combinations."""
    observed = orthonormalize_rows(observation).axes
    while dynamics.continuous:
        smooth = orthonormalize_rows(_multiply_and_threshold(observed, dynamics.rows)).null @ observed
        extended = orthonormalize_rows(np.vstack([observed, _multiply_and_threshold(smooth, dynamics.matrix)])).axes
        if len(extended) == len(observed):
            break
        observed = extended
    return observed


def _compute_innovation_gain(dynamics: StateEquation, observed: Array, error: Array) -> tuple[Array, Array]:
    """Return the gain on the whitened innovations of `observed`, and the matrix that whitens them."""
    matrix, _, rows, continuous = dynamics
    if continuous:
        basis = orthonormalize_rows(_multiply_and_threshold(observed, rows))
        return rows @ basis.axes.T + error @ (basis.whiten @ observed @ matrix @ error).T, basis.whiten
    predicted = np.hstack([rows, matrix @ error])
    basis = orthonormalize_rows(observed @ predicted)
    return predicted @ basis.axes.T, basis.whiten


def solve_kalman_filter(dynamics: StateEquation, observation: Array) -> KalmanFilter:
    """Solve the Riccati equation by Newton's method (Kleinman, Hewer), which also handles a singular noise covariance.

    Each iterate is the stationary error covariance of the filter with the previous gain, and so is never indefinite.
    """
    observed, stationary = (
        _close_under_differentiation(dynamics, observation),
        dynamics.compute_transition(math.inf).rows,
    )
    hidden = orthonormalize_rows(np.vstack([observed, np.eye(len(stationary))])).axes[len(observed) :]
    error = compress_factors(
        hidden.T @ hidden @ project_out(stationary, orthonormalize_rows(observed @ stationary).axes)
    )
    scales = compute_row_norms(stationary)
    decrements, change = compute_row_norms(error), math.inf
    for _ in range(200):
        gain, whiten = _compute_innovation_gain(dynamics, observed, error)
        if change < 1e-14 or not error.any():
            return KalmanFilter(error, dynamics._replace(rows=gain))
        correction = hidden - hidden @ gain @ whiten @ observed
        noise = _multiply_and_threshold(correction, dynamics.rows)
        closed_loop = StateEquation(
            correction @ dynamics.matrix @ hidden.T, np.zeros(len(hidden)), noise, dynamics.continuous
        )
        if closed_loop.find_unstable_eigenvalue() is not None:
            if (decrements > 1e-5 * scales).any():
                break
            # A zero on the stability boundary, as from a velocity to its position, makes convergence linear.
            error, change = error * (decrements < compute_row_norms(error) / 10)[:, None], 0
            continue
        previous_norms, error = compute_row_norms(error), hidden.T @ closed_loop.compute_transition(math.inf).rows
        error *= (compute_row_norms(error) > CANCELLATION_TOLERANCE * scales)[:, None]
        decrements, previous_change = abs(previous_norms - compute_row_norms(error)), change
        change = float((decrements / np.maximum(previous_norms, 1e-300)).max())
        change = 0 if previous_change <= change < 1e-7 else change  # rounding error dominates
    raise NotConverged(
        "The Riccati equation of the Kalman filter did not converge, because variables without noise make it "
        "ill-posed. Add a small noise term to every variable."
    )


def _find_noise_order(dynamics: StateEquation, observation: Array) -> tuple[int, Array]:
    """Return the order of the first derivative of `observation` that contains noise, and that noise's direction."""
    for order in range(len(observation)):
        if (noise := _multiply_and_threshold(observation[None], dynamics.rows)[0]).any():
            return order, noise / compute_row_norms(noise)
        observation = observation @ dynamics.matrix
    return 0, noise


def _has_noise_order_mismatch(dynamics: StateEquation, source: Array, target: Array) -> bool:
    """Return whether the noise of a differentiable target variable enters a source variable at another order."""
    sources, targets = ([_find_noise_order(dynamics, row) for row in part] for part in (source, target))
    return any(
        target_order and target_order != source_order and abs(noise @ other) > 1e-9
        for target_order, noise in targets
        for source_order, other in sources
    )


def compute_granger_causality(
    model: LinearSystem, source: list[Name], target: list[Name], given: list[Name], horizon: Horizon
) -> float:
    """Return the Granger causality from `source` to `target`, conditional on `given`.

    The filter without the source is applied to the state estimate of the filter with it. Its error is the component
    that the source explains, so no two covariances are subtracted.
    """
    scale = compute_row_norms(model.compute_stationary_gaussian("Add damping.").rows)
    scale = np.where(scale > 0, scale, 1)[:, None]
    matrix, shift, rows, continuous = model.stationary_equation
    dynamics = StateEquation(matrix / scale * scale.T, 0 * shift, rows / scale, continuous)
    conditioning, target_rows = model.build_selection_matrix(target + given), model.build_selection_matrix(target)
    full = solve_kalman_filter(dynamics, stack_factors(conditioning, model.build_selection_matrix(source)))
    explained = solve_kalman_filter(full.estimate, conditioning).error
    scales = compute_row_norms(np.hstack([explained, full.error])) * 1e3
    if horizon != RATE:
        parts = StateDecomposition(scale * explained, scale * full.error, scale[:, 0] * scales)
        return 2 * compute_information(parts, predict_target(model, target, horizon))
    # A derivative of the target that is not in `given` is inferred from the samples, so it is part of the target.
    direct = orthonormalize_rows(conditioning).axes
    derivatives = _close_under_differentiation(dynamics, target_rows)
    if len(inferred := orthonormalize_rows(np.vstack([direct, derivatives])).axes[len(direct) :]):
        if _has_noise_order_mismatch(dynamics, model.build_selection_matrix(source), target_rows):
            return math.inf
        target_rows = np.vstack([target_rows, inferred])
    return 2 * compute_information_rate(StateDecomposition(explained, full.error, scales), dynamics, target_rows)
