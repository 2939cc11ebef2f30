"""The public function `compute_eigenvectors`."""

from typing import NamedTuple

import numpy as np

from .._chain import MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.approximation.measurements import ArrayWithError
from .._utils.arrays import Array
from .mode_search import find_slow_modes
from .validation import validate_count


class Eigenvectors(NamedTuple):
    """The result of `compute_eigenvectors`. It unpacks as ``eigenvalues, left, right``.

    Parameters
    ----------
    eigenvalues : numpy.ndarray
        The eigenvalues of the transition matrix or of the generator, slowest first.
    left, right : numpy.ndarray
        The eigenvectors as columns, with shape (states, count).
    """

    eigenvalues: Array
    left: Array
    right: Array


def compute_eigenvectors(chain: MarkovChain, count: int) -> Eigenvectors:
    r"""Compute the slowest eigenvalues of a chain, with their left and right eigenvectors.

    They satisfy :math:`l_k^T P = \lambda_k l_k^T` and :math:`P r_k = \lambda_k r_k`, or the same with the generator.
    The first left vector is the stationary distribution :math:`\pi`, and the first right vector is 1. The vectors are
    scaled so that :math:`l_j^T r_k = \delta_{jk}` and :math:`\sum_i \pi_i |r_{ik}|^2 = 1`. A right vector that
    vanishes wherever :math:`\pi` is positive has a largest entry of 1.

    Parameters
    ----------
    chain : MarkovChain
        The chain. With several closed classes, the first modes are their stationary distributions, and the
        probabilities of reaching them.
    count : int
        The number of modes, including the stationary one.

    Returns
    -------
    Eigenvectors
        The modes in the order of `MarkovChain.timescales`. The arrays are complex if a mode oscillates. On a chain from
        `discretize`, `estimate_chain` or `lump_states`, ``eigenvalues.error`` has the error of each eigenvalue.

    Raises
    ------
    Undefined
        If one of these eigenvalues is defective.
    NotConverged
        If the eigenvalues of a large chain are too clustered.

    Examples
    --------
    >>> import markovdce as md
    >>> eigenvalues, left, right = md.compute_eigenvectors(md.MarkovChain([[0.9, 0.1], [0.1, 0.9]]), 2)
    >>> eigenvalues, left[:, 0], right[:, 1]
    (array([1. , 0.8]), array([0.5, 0.5]), array([ 1., -1.]))
    """
    count = validate_count(chain, count)
    values, left, right = find_slow_modes(chain, count)
    if not values.imag.any():
        values, left, right = values.real, left.real, right.real
    is_persistent, magnitudes = values == 0, abs(right)
    maxima, stationary = magnitudes.max(axis=0), left[:, is_persistent].real.mean(axis=1)
    norms = np.sqrt(stationary @ (magnitudes / maxima) ** 2)
    if not stationary.all():
        norms[magnitudes[stationary > 0].max(axis=0) < 1e-10 * maxima] = 1
    # The first entry that is not small is positive, which rounding error does not change for a symmetric chain.
    leading = right[(magnitudes > 0.37 * maxima).argmax(axis=0), np.arange(count)]
    factors = np.where(is_persistent, 1, norms * maxima * leading / abs(leading))
    eigenvalues = values + (0 if chain.continuous else 1)
    return Eigenvectors(_attach_error(chain, eigenvalues), left * factors, right / factors)


def _attach_error(chain: MarkovChain, eigenvalues: Array) -> Array:
    if not isinstance(chain, ApproximateChain) or chain.companions is None:
        return eigenvalues

    def compute_eigenvalues(other: MarkovChain, _: int) -> Array:
        values = find_slow_modes(other, min(len(eigenvalues), other.size)).values.astype(complex)
        if isinstance(chain, LumpedChain) and (lag := chain.lumping.lag):
            return np.exp(values * lag) if other.continuous else (1 + values) ** lag
        return values + (0 if other.continuous else 1)

    return ArrayWithError(eigenvalues, lambda: chain.estimate_errors(eigenvalues.astype(complex), compute_eigenvalues))
