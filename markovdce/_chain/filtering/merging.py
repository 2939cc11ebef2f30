"""Merging of near beliefs, by tree-structured vector quantization in the Hellinger metric."""

from typing import NamedTuple

import numpy as np

from ..._core.entropy import compute_kl_terms
from ..._utils.arrays import Array

_MAX_DEPTH = 64
_CALL_OVERHEAD = 5000  # the interpreter's time for one round of splits, in array entries


class Population(NamedTuple):
    """Weighted beliefs, sorted by label. Only beliefs with equal labels may be merged."""

    beliefs: Array  # [belief, slot]
    labels: Array


class MergeResult(NamedTuple):
    population: Population
    losses: Array  # for each original belief: its weight times its divergence from the belief that it became part of
    work: int  # in array entries


def merge_beliefs(beliefs: Array, labels: Array, max_cell_loss: float) -> MergeResult:
    """Split the beliefs of each label into cells that lose about `max_cell_loss` nats at most, and sum each cell."""
    weights, width = beliefs.sum(axis=1), beliefs.shape[1]
    roots = np.sqrt(beliefs / weights[:, None])
    moments = np.hstack([weights[:, None], weights[:, None] * roots, beliefs])  # of order 0, 1 and 2
    cell_labels, cells = np.unique(labels, return_inverse=True)
    members, member_cells, active_cells, work = np.arange(len(cells)), cells.copy(), np.arange(len(cell_labels)), 0
    for _ in range(_MAX_DEPTH):
        sums = _sum_by_cell(moments, member_cells, len(active_cells))
        means = sums[:, 1 : width + 1] / np.maximum(sums[:, :1], 1e-300)
        variances = sums[:, width + 1 :] - means * sums[:, 1 : width + 1]
        is_split, work = (
            2 * variances.sum(axis=1) > max_cell_loss,
            work + beliefs.shape[1] * len(members) + _CALL_OVERHEAD,
        )
        if not is_split.any():
            break
        if not (is_retained := is_split[member_cells]).all():
            members, member_cells, moments = members[is_retained], member_cells[is_retained], moments[is_retained]
        axes, parents = variances.argmax(axis=1)[member_cells], active_cells[is_split]
        is_above = roots[members, axes] > means[member_cells, axes]
        member_cells = (np.cumsum(is_split) - 1)[member_cells] + len(parents) * is_above
        active_cells = np.concatenate([parents, len(cell_labels) + np.arange(len(parents))])
        cell_labels = np.concatenate([cell_labels, cell_labels[parents]])
        cells[members] = active_cells[member_cells]
    merged = _sum_by_cell(beliefs, cells, len(cell_labels))
    totals = merged.sum(axis=1)
    expected = np.maximum(merged[cells] * (weights / totals[cells])[:, None], 1e-300)
    order = np.argsort(cell_labels, kind="stable")
    order = order[totals[order] > 0]
    return MergeResult(Population(merged[order], cell_labels[order]), compute_kl_terms(beliefs, expected).sum(1), work)


def _sum_by_cell(rows: Array, cells: Array, cell_count: int) -> Array:
    width = rows.shape[1]
    indices = (cells[:, None] * width + np.arange(width)).ravel()
    return np.bincount(indices, rows.ravel(), cell_count * width).reshape(cell_count, width)
