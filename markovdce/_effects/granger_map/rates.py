"""The Granger causality rate of an SDE's linearization, vectorized over points."""

from dataclasses import dataclass

import numpy as np

from ..._backends.gaussian.kalman import compute_granger_causality
from ..._core.horizon import RATE
from ..._core.state_space import Name
from ..._models.equations.differential import SDE
from ..._models.linear import LinearSDE
from ..._utils.arrays import Array, iter_batches
from ..._utils.errors import InputError


@dataclass(frozen=True)
class LocalLinearization:
    """An SDE and the roles of its variables. Each `points` argument has shape (variables, points)."""

    model: SDE
    source: list[Name]
    target: list[Name]
    given: list[Name]

    def evaluate_matrices(self, points: Array) -> tuple[Array, Array]:
        """Return the drift's Jacobian and the noise covariance, each with the axes (point, row, column)."""
        matrices = np.array(
            [self.model.compiled.evaluate_jacobian(points), self.model.compiled.evaluate_noise_covariance(points)]
        ).transpose(0, 3, 1, 2)
        if not np.isfinite(matrices).all():
            matrix_index, point, row, _ = np.argwhere(~np.isfinite(matrices))[0]
            names = self.model.dynamic_variables
            location = ", ".join(f"{name} = {x:.6g}" for name, x in zip(names, points[:, point], strict=True))
            raise InputError(
                f"The {'diffusion' if matrix_index else 'drift Jacobian'} of {names[row]!r} is NaN or infinite at "
                f"{location}. Correct the equation, or exclude that point."
            )
        return matrices[0], matrices[1]

    def is_stable_at(self, points: Array) -> Array:
        return _is_stable(self.evaluate_matrices(points)[0])

    def has_regular_noise(self, noise: Array) -> Array:
        """Return, for each point, whether the observed variables have a nonsingular noise covariance."""
        observed = self._get_indices(self.target + self.given + self.source)
        observed = observed[: -len(self.source)] if len(observed) == noise.shape[1] else observed
        return np.linalg.det(_normalize_noise(noise, noise)[1][:, observed][:, :, observed]) > 1e-9

    def compute_rates(self, points: Array) -> Array:
        """Return the local rates in nats per unit time, with NaN where the linearization is unstable."""
        rates = np.full(points.shape[1], np.nan)
        for batch in iter_batches(len(rates), 32 * len(points) ** 2):
            drift, noise = self.evaluate_matrices(points[:, batch])
            stable, regular = _is_stable(drift), self.has_regular_noise(noise)
            rates[batch][stable & regular] = self._compute_regular_rates(
                *_normalize_noise(drift[stable & regular], noise[stable & regular])
            )
            for point in np.flatnonzero(stable & ~regular):
                system = LinearSDE(drift[point], noise[point], self.model.dynamic_variables)
                if system.stationary_transition is not None:
                    rates[batch][point] = compute_granger_causality(system, self.source, self.target, self.given, RATE)
        return rates

    def _get_indices(self, names: list[Name]) -> list[int]:
        return [self.model.dynamic_variables.index(name) for name in names]

    def _compute_regular_rates(self, drift: Array, noise: Array) -> Array:
        """Return tr(Γ⁻¹ A (P_without − P_with) Aᵀ) over the target's rows of A and Γ; P is the filter's covariance."""
        target, conditioning = self._get_indices(self.target), self.target + self.given
        explained = _solve_riccati(drift, noise, self._get_indices(conditioning))
        explained -= _solve_riccati(drift, noise, self._get_indices(conditioning + self.source))
        rows = drift[:, target]
        terms = np.linalg.solve(noise[:, target][:, :, target], rows @ explained @ rows.mT)
        return np.maximum(np.einsum("nii->n", terms), 0)


def _is_stable(drift: Array) -> Array:
    if drift.shape[1] == 2:  # the trace and determinant test is much faster than eigenvalues
        (a, b), (c, d) = drift.transpose(1, 2, 0)
        return (a + d < 0) & (a * d - b * c > 1e-15 * abs(a * d))
    values = np.linalg.eigvals(drift)
    return values.real.max(axis=1) < -1e-14 * abs(values).max(axis=1)


def _normalize_noise(drift: Array, noise: Array) -> tuple[Array, Array]:
    """Rescale `drift` and `noise` to the units in which each variable's noise variance is 1."""
    scale = np.sqrt(np.einsum("nii->ni", noise))
    scale = np.where(scale > 0, scale, 1)[:, :, None]
    return drift / scale * scale.mT, noise / scale / scale.mT


def _solve_riccati(drift: Array, noise: Array, observed: list[int]) -> Array:
    """Return the state's covariance P given the whole past of `observed`, which solves A P + P Aᵀ − P G P + Q = 0.

    P is obtained from the matrix sign function of the Hamiltonian (Roberts 1971), which needs only batched inverses.
    """
    result, size = np.zeros(drift.shape), drift.shape[1] - len(observed)
    if not size or not len(drift):
        return result
    hidden = np.setdiff1d(np.arange(drift.shape[1]), observed)
    observation, cross_covariance = drift[:, observed][:, :, hidden], noise[:, hidden][:, :, observed]
    precision = np.linalg.inv(noise[:, observed][:, :, observed])
    a = drift[:, hidden][:, :, hidden] - cross_covariance @ precision @ observation
    q = noise[:, hidden][:, :, hidden] - cross_covariance @ precision @ cross_covariance.mT
    g = observation.mT @ precision @ observation
    if size == 1:  # a quadratic equation, solved in the form that avoids cancellation
        total = abs(a) + np.sqrt(a * a + g * np.maximum(q, 0))
        result[:, hidden[:, None], hidden] = np.where(a > 0, total, q) / np.where(a > 0, g, total + 1e-300)
        return result
    sign = np.block([[a.mT, -g], [-q, -a]])
    for _ in range(60):
        scaled = sign / abs(np.linalg.det(sign))[:, None, None] ** (0.5 / size)
        sign = (scaled + np.linalg.inv(scaled)) / 2
        if (abs(sign - scaled).max(axis=(1, 2)) <= 1e-9 * abs(sign).max(axis=(1, 2))).all():
            break
    left, right = np.split(sign + np.eye(2 * size), 2, axis=2)
    result[:, hidden[:, None], hidden] = -np.linalg.solve(right.mT @ right, right.mT @ left)
    return result
