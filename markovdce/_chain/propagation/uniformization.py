"""Uniformization: exp(Q t) as a Poisson mixture of the powers of P = I + Q / rate.

Nothing is subtracted, and both tails of the mixture are summed until they change no entry, so every probability
has a small relative error until it underflows.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array, Block, Sparse
from ..._utils.progress import track_progress

_RELATIVE_TOLERANCE = 1e-17
_MIN_SKIPPED_ROWS = 15_000  # selecting rows of the matrix costs about as much as multiplying this many
_CHECK_INTERVAL = 4  # terms between convergence checks, which cost about as much as a step


def apply_poisson_steps(
    apply_step: Callable[[Block], Block], block: Block, mean_step_count: float, matrix: Sparse
) -> Block:
    """Return the mean of `block` after a Poisson number of calls of `apply_step`, which multiplies by `matrix`ᵀ.

    The weights are log-concave. So if an entry of term k is at most ε times the partial sum, then all that it adds to
    later terms is at most (k + 1) ε times the exact sum in every entry, and it can be dropped. From one state of a
    lattice, only a thin front remains, which moves outwards until it underflows.
    """
    weights = _compute_poisson_weights(mean_step_count)
    total, is_signed = weights[0] * block, 0 in block.shape or block.min() < 0
    max_row_count = 0 if is_signed or sparse.issparse(block) else (block.shape[0] - _MIN_SKIPPED_ROWS) // 6
    rows = _find_few_rows(block, max_row_count) if max_row_count > 0 else None  # the only nonzero ones, if known
    for count in track_progress(range(1, len(weights)), "Propagating", len(weights) - 1):
        is_tail = count > mean_step_count and weights[count] <= _RELATIVE_TOLERANCE
        if rows is not None:
            matrix = matrix.tocsr()
            block = matrix[rows].T @ block[rows]
            if (rows := _find_few_rows(block, 2 * max_row_count)) is not None:
                total[rows] = sums = (term := weights[count] * block[rows]) + total[rows]
                if not len(rows := rows[_any_by_row(term > _RELATIVE_TOLERANCE * sums)] if is_tail else rows):
                    break
                continue
        else:
            block = apply_step(block)
        if not weights[count]:
            continue
        term = weights[count] * block
        total = total + term
        if not is_tail or count % _CHECK_INTERVAL:
            continue
        # With entries of both signs, cancellation leaves only an absolute accuracy.
        if is_signed or (excess := term - _RELATIVE_TOLERANCE * total).max() <= 0:
            break
        rows = _find_few_rows(excess, max_row_count) if max_row_count > 0 else None
    return total


def _any_by_row(mask: Array) -> Array:
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))


def _find_few_rows(block: Array, max_count: int) -> Array | None:
    """Return the indices of the rows with a positive entry, or None if there are more than `max_count`."""
    mask = _any_by_row(block > 0)
    return np.flatnonzero(mask) if np.count_nonzero(mask) <= max_count else None


def compute_substep_matrix(generator: Sparse, rate: float, mean_step_count: float, squaring_count: int) -> Array:
    """Return the transition matrix that `squaring_count` squarings take to `mean_step_count` uniformized steps.

    Paths of more than N steps have a total probability that underflows. The series ends at the term m for which
    the probability that m out of N steps fall in one substep is negligible.
    """
    step = (generator + rate * sparse.eye_array(generator.shape[0], format="csr")) / rate
    substep_mean = math.ldexp(mean_step_count, -squaring_count)
    max_mean = math.ldexp(_get_max_step_count(mean_step_count), -squaring_count)
    term, total = np.eye(step.shape[0]), np.eye(step.shape[0])
    count, log_bound = 0, squaring_count * math.log(2)
    while log_bound > math.log(_RELATIVE_TOLERANCE):
        count += 1
        term = (step * (substep_mean / count)) @ term
        total += term
        log_bound += math.log(max_mean / count)
    return total / total.sum(axis=1, keepdims=True)


def _get_max_step_count(mean: float) -> float:
    """Return a count beyond which the Poisson tail is below exp(−745), the smallest float (Bernstein's inequality)."""
    return mean + 39 * math.sqrt(mean) + 500


def _compute_poisson_weights(mean: float) -> Array:
    """Return the Poisson probabilities up to the last one that does not underflow, by recurrence from the mode."""
    mode = int(mean)
    below = np.cumprod(np.arange(mode, 0, -1) / mean)[::-1]
    above = np.cumprod(mean / np.arange(mode + 1, _get_max_step_count(mean)))
    weights = np.concatenate([below, [1], above])
    weights /= weights.sum()
    weights[weights < 1e-322] = 0  # a product of subnormal numbers can stall above 0
    return np.trim_zeros(weights, "b")
