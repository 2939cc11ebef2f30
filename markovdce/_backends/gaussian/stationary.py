"""The effects of a coupling or a noise term on the stationary variance and on the power spectrum."""

import math

import numpy as np

from ..._core.state_space import Name
from ..._models.linear import LinearSystem
from ..._models.linear.gaussian import CANCELLATION_TOLERANCE, compute_row_norms, orthonormalize_rows, project_out
from ..._models.linear.transition import StateEquation
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..base import ValueAndError
from .covariance_update import compute_log_determinant_ratio
from .prediction import evaluate_with_error


def _extract_coupling(model: LinearSystem, source: list[Name], target: list[Name]) -> Array:
    """Return the entries of the state matrix that `cut` removes. Raise Undefined if either system is unstable."""
    model.compute_stationary_gaussian("Add damping.")
    equation, block = model.state_equation, np.ix_(model.get_indices(target), model.get_indices_with_lags(source))
    coupling = np.zeros_like(equation.matrix)
    coupling[block] = equation.matrix[block]
    if model.conservation:
        totals, equation = model.conservation.totals, model.stationary_equation
        if (abs(totals @ coupling) > 1e-9 * np.outer(abs(totals).max(axis=1), abs(coupling).max(axis=0))).any():
            raise Undefined(
                "The target is part of a conserved total, which the system would lose without the coupling. Use "
                "another quantifier, or a target that is not part of a conservation law."
            )
    if equation._replace(matrix=equation.matrix - coupling).find_unstable_eigenvalue() is not None:
        reason = model.remove_coupling(source, target).describe_instability()
        raise Undefined(
            f"Without the coupling the system is unstable: {reason}. It has no stationary distribution to use as the "
            "reference. Use another quantifier, or give complete subsystems as `source` and `target`."
        )
    return coupling


def compute_variance_effect(model: LinearSystem, source: list[Name], target: list[Name]) -> ValueAndError:
    """Compute the variance effect without cancellation, from the joint system of the cut state and its difference."""
    squared_norms = []

    def compute_ratio(system: LinearSystem) -> float:
        coupling = _extract_coupling(system, source, target)
        equation, indices = system.stationary_equation, system.get_indices(target)
        matrix, size = (
            np.block([[equation.matrix - coupling, 0 * coupling], [coupling, equation.matrix]]),
            len(coupling),
        )
        augmented = StateEquation(
            matrix, np.zeros(2 * size), np.pad(equation.rows, [(0, size), (0, 0)]), equation.continuous
        )
        rows = augmented.compute_transition(math.inf).rows
        cut, difference = rows[indices], rows[size:][indices]
        squared_norms.append(float(((orthonormalize_rows(cut).whiten @ difference) ** 2).sum()))
        return float(np.expm1(compute_log_determinant_ratio(cut, difference)))

    value, error = evaluate_with_error(compute_ratio, model)
    return value, error + 4e-15 * squared_norms[0]


def _compute_resolvent(model: LinearSystem, matrix: Array, frequency: float) -> Array:
    """Return the transfer function at `frequency`, with each entry that cancels to rounding error set to 0."""
    scale = compute_row_norms(model.compute_stationary_gaussian("Add damping.").rows)
    scale = np.where(scale > 0, scale, 1)[:, None]
    shift = 1j * frequency if model.continuous else np.exp(1j * frequency)
    system = (shift * np.eye(len(matrix)) - matrix) / scale * scale.T
    inverse = np.linalg.inv(system)
    inverse *= abs(inverse) > 1e-3 * CANCELLATION_TOLERANCE * (abs(inverse) @ abs(system) @ abs(inverse))
    return inverse * scale / scale.T


def _embed_as_real(rows: Array) -> Array:
    """Return a real factor whose covariance has each eigenvalue of the complex covariance twice."""
    return np.block([[rows.real, -rows.imag], [rows.imag, rows.real]])


def compute_spectrum(model: LinearSystem, target: list[Name], frequencies: Array) -> Array:
    """Return |H(ω) B|² / 2π or, for several variables, the determinant of their cross-spectral matrix."""
    (matrix, _, rows, _), indices = model.stationary_equation, model.get_indices(target)
    responses = np.array([_compute_resolvent(model, matrix, frequency)[indices] @ rows for frequency in frequencies])
    return np.linalg.det(responses @ responses.conj().mT / (2 * math.pi)).real


def compute_spectral_effect(
    model: LinearSystem, source: list[Name], target: list[Name], frequencies: Array, variation: str
) -> Array:
    """Return the relative change of the target's spectrum under the "coupling" or "noise" `variation`."""
    (matrix, _, rows, _), indices = model.stationary_equation, model.get_indices(target)
    coupling = _extract_coupling(model, source, target) if variation == "coupling" else None
    source_noise = np.zeros_like(rows)
    source_noise[model.get_indices(source)] = project_out(
        rows[model.get_indices(source)], orthonormalize_rows(rows[indices]).axes
    )
    log_ratios = []
    for frequency in frequencies:
        resolvent = _compute_resolvent(model, matrix, frequency)[indices]
        if coupling is None:
            base, update = resolvent @ (rows - source_noise), resolvent @ source_noise
        else:
            cut = _compute_resolvent(model, matrix - coupling, frequency) @ rows
            base, update = cut[indices], resolvent @ coupling @ cut
        log_ratios.append(compute_log_determinant_ratio(_embed_as_real(base), _embed_as_real(update)) / 2)
    return np.expm1(log_ratios)
