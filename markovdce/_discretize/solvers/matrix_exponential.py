"""The action of exp(t Q) for a stiff generator Q, from its resolvents (I − shift Q)⁻¹."""

from collections.abc import Callable

import numpy as np

from ..._linalg.arnoldi import iter_arnoldi_bases
from ..._utils.arrays import Array

_CHECK_INTERVAL = 2  # iterations between two approximations that are compared


def apply_exponential(
    apply_resolvent: Callable[[Array], Array], start: Array, times: Array, tolerance: float, max_size: int
) -> Array | None:
    """Return exp(t Q) `start` for each of the evenly spaced `times`, which are in units of the shift.

    Use the Krylov subspace of one resolvent. Return None as soon as `max_size` iterations are unlikely to reach the
    relative error `tolerance`, in the Euclidean norm.
    """
    from scipy.linalg import expm

    norm, previous = np.linalg.norm(start), np.zeros((len(times), 0))
    if not norm:
        return np.zeros((len(times), len(start)))
    for basis, hessenberg in iter_arnoldi_bases(apply_resolvent, start / norm, max_size, pass_count=1):
        size, is_invariant = len(basis) - 1, not basis[-1].any()
        if size % _CHECK_INTERVAL and not is_invariant:
            continue
        weights = np.empty((len(times), size))
        with np.errstate(all="ignore"):  # a spurious mode may overflow, and disappears in a larger subspace
            exponent = times[0] * (np.eye(size) - np.linalg.inv(hessenberg[:-1]))
            step, rounding_error = expm(exponent), 1e-15 * np.linalg.norm(exponent, 1)
            for index in range(len(times)):
                weights[index] = step @ weights[index - 1] if index else step[:, 0]
            changes = np.linalg.norm(weights - np.pad(previous, ((0, 0), (0, size - previous.shape[1]))), axis=1)
            # The error is relative to the result, because the first approximations of a rough `start` are all near 0.
            error = (changes / np.linalg.norm(weights, axis=1)).max()
        if is_invariant or error < max(tolerance, min(rounding_error, 1e-6)):
            return np.asarray(norm * weights @ basis[:-1])
        if 3 * size >= max_size and error > 10 * max(tolerance, 1e-13) ** (size / max_size):
            break
        previous = weights
    return None


def list_pade_fractions() -> list[tuple[complex, complex]]:
    """Return (weight, shift) such that Re Σ weight / (1 − shift z) is the L-stable (3, 4) Padé approximant of exp z."""
    numerator, denominator = np.poly1d([1 / 210, 1 / 14, 3 / 7, 1]), np.poly1d([1 / 840, -2 / 105, 1 / 7, -4 / 7, 1])
    return [(-2 * numerator(z) / denominator.deriv()(z) / z, 1 / z) for z in denominator.roots if z.imag > 0]
