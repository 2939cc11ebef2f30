"""BiCGSTAB with updates in place. In SciPy's, the temporary vectors cost as much as a sparse product."""

from collections.abc import Callable

import numpy as np

from .._utils.arrays import Array


def solve_bicgstab(apply: Callable[[Array], Array], rhs: Array, tolerance: float, max_iterations: int) -> Array:
    """Solve apply(x) = `rhs` to the relative residual `tolerance`. Return the last iterate after a breakdown."""
    from scipy.linalg.blas import daxpy

    solution, residual, direction = np.zeros_like(rhs), rhs.copy(), rhs.copy()
    shadow = np.random.default_rng(0).random(len(rhs)) - 0.5  # `rhs` itself breaks down on lattices and cycles
    rho, threshold = shadow @ residual, tolerance**2 * (rhs @ rhs)
    for _ in range(max_iterations):
        product = apply(direction)
        if not np.isfinite(alpha := rho / (shadow @ product)):
            break
        daxpy(direction, solution, a=alpha)
        daxpy(product, residual, a=-alpha)
        if not residual @ residual > threshold:
            break
        smoothed = apply(residual)
        if not np.isfinite(omega := (smoothed @ residual) / (smoothed @ smoothed)):
            break
        daxpy(residual, solution, a=omega)
        daxpy(smoothed, residual, a=-omega)
        if not residual @ residual > threshold:
            break
        previous_rho, rho = rho, shadow @ residual
        daxpy(product, direction, a=-omega)
        direction *= rho / previous_rho * alpha / omega
        direction += residual
    return solution
