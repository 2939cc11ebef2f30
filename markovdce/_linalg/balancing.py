"""Diagonal similarity transforms that remove the drift of a chain, and with it the ill-conditioning of its spectrum.

A potential u turns the rate from i to j into rate × exp(u[i] − u[j]). The eigenvalues do not change.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .._utils.arrays import Array, Sparse, get_entry_rows, replace_entries, sum_rows
from .sparse_lu import factorize_dominant_lu

HARMLESS_RANGE = 10  # a potential with this range changes condition numbers by at most exp(10)
_MAX_NEWTON_STEPS = 40


def compute_stationary_potential(stationary: Array) -> Array:
    """Return the potential that makes a reversible chain with the distribution `stationary` symmetric."""
    return np.log(np.maximum(stationary, 1e-300)) / 2


def iter_balanced_rates(rates: Sparse, stationary: Array | None) -> Iterator[Sparse]:
    """Yield matrices that are similar to `rates` and have independent rounding errors, or none if the drift is weak."""
    rng = np.random.default_rng(0)
    potential = _minimize_total_rate(rates) if stationary is None else compute_stationary_potential(stationary)
    if np.ptp(potential) <= HARMLESS_RANGE:
        return
    yield _apply_potential(rates, potential)
    yield _apply_potential(rates, potential + rng.random(len(potential)))
    if stationary is not None:
        yield from iter_balanced_rates(rates, None)
        yield _apply_potential(rates, rng.random(len(potential)))


def _apply_potential(rates: Sparse, potential: Array) -> Sparse:
    differences = potential[get_entry_rows(rates)] - potential[rates.indices]
    return replace_entries(rates, np.exp(np.minimum(np.log(rates.data) + differences, 600)))


def _minimize_total_rate(rates: Sparse) -> Array:
    """Return the potential at which each state's row and column have equal sums, by damped Newton iteration."""
    potential, balanced = np.zeros(rates.shape[0]), rates
    for _ in range(_MAX_NEWTON_STEPS):
        outflow, inflow = sum_rows(balanced), balanced.sum(axis=0)
        hessian = sparse.diags_array((1 + 1e-12) * (outflow + inflow)) - balanced - balanced.T
        step = factorize_dominant_lu(hessian, 0, f"Balancing {len(potential):,} states").solve(inflow - outflow)
        while (trial := _apply_potential(rates, potential + step)).sum() > balanced.sum() and np.ptp(step) > 0.1:
            step /= 2
        potential, balanced = potential + step, trial
        if np.ptp(step) <= 0.1:
            break
    return potential
