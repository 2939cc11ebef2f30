"""Probabilities, and functions of means, from samples in independent groups."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...._estimators.jackknife import Estimate, compute_jackknife, create_pseudo_counts
from ...._utils.arrays import Array
from ...._utils.errors import Undefined


def evaluate_replicates(evaluate: Callable[[Array], object], replicates: Array) -> Array:
    """Apply `evaluate`, a function of one vector of cells, in the form that `compute_jackknife` needs for one item."""
    values = [np.ravel(np.asarray(evaluate(replicates[0, 0]), dtype=float))]
    for cells in replicates[1:, 0]:
        try:
            values.append(np.ravel(np.asarray(evaluate(cells), dtype=float)))
        except Undefined:  # this subset of the samples is too small
            values.append(values[0] * np.nan)
    return np.array(values)[:, None]


def estimate_function(sums: Array, evaluate: Callable[[Array], object], pseudo_counts: Array | None = None) -> Estimate:
    """Estimate `evaluate` of the total of `sums`, indexed [group, cell]. It is invariant to the scale of its argument.

    The results are indexed by component. `compute_jackknife` documents `pseudo_counts`.
    """
    pseudo_counts = np.zeros((1, sums.shape[1])) if pseudo_counts is None else pseudo_counts
    estimate = compute_jackknife(sums[:, None], pseudo_counts, partial(evaluate_replicates, evaluate))
    return Estimate(*(part[0] for part in estimate))


def count_cells(indices: Array, cell_count: int) -> Array:
    """Return the counts [group, cell] of `indices`, which is indexed [group, sample]. It ignores the index −1."""
    return np.array([np.bincount(row + 1, minlength=cell_count + 1)[1:] for row in indices])


def estimate_probabilities(indices: Array, cell_count: int) -> Estimate:
    """Estimate the probability of each cell from `indices` [group, sample], in which −1 marks a rejected sample."""
    counts = count_cells(indices, cell_count)
    return estimate_function(counts, lambda cells: cells / cells.sum(), create_pseudo_counts((cell_count,)))
