"""The Riccati equation of a steady-state filter, by structure-preserving doubling (Chu, Fan and Lin 2005)."""

import numpy as np

from .._utils.arrays import Array

_MAX_DOUBLING_COUNT = 25
_MAX_PROPAGATOR = 1e-10  # the next term is of the order of its square


def solve_filter_riccati(matrix: Array, noise: Array, observed: list[int], continuous: bool) -> Array:
    """Return the covariance of a linear system's state, given the entire past of its entries `observed`.

    The entries must have similar scales. Raise LinAlgError unless `observed` have a regular noise covariance and the
    filter is clearly stable.
    """
    hidden = np.delete(np.arange(len(matrix)), observed)
    block, identity = np.ix_(hidden, hidden), np.eye(len(hidden))
    whiten = np.linalg.inv(np.linalg.cholesky(noise[observed][:, observed]))
    outputs, shared = whiten @ matrix[observed][:, hidden], whiten @ noise[observed][:, hidden]
    propagator, gain = matrix[block].T - outputs.T @ shared, outputs.T @ outputs
    covariance = noise[block] - shared.T @ shared
    if continuous:  # the Cayley transform gives an equation in discrete time with the same solution
        shift = abs(matrix.diagonal()).mean()
        inverse = np.linalg.inv(propagator - shift * identity)
        coupled = np.linalg.inv(propagator.T - shift * identity + covariance @ inverse @ gain)
        propagator = identity + 2 * shift * coupled.T
        gain, covariance = 2 * shift * inverse @ gain @ coupled, 2 * shift * coupled @ covariance @ inverse
    for _ in range(_MAX_DOUBLING_COUNT):
        inverse = np.linalg.inv(identity + gain @ covariance)
        step = inverse @ propagator
        covariance = covariance + propagator.T @ covariance @ step
        gain, propagator = gain + propagator @ inverse @ gain @ propagator.T, propagator @ step
        if abs(propagator).max() < _MAX_PROPAGATOR:
            result = np.zeros_like(noise)
            result[block] = (covariance + covariance.T) / 2
            return result
    raise np.linalg.LinAlgError("The doubling iteration did not converge.")
