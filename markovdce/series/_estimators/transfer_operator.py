"""The transfer operator of a sequence of states."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array, Sparse, concatenate_ranges, get_entry_rows, scale_rows, sum_rows
from ..._utils.errors import Undefined
from .binning import Encoded
from .contingency import count_pairs
from .embedding import Windows, make_too_short_error


class TransferOperator(NamedTuple):
    matrix: Sparse
    states: Array  # the code of each row
    trimmed_fraction: float  # the fraction of the transitions that were discarded
    transitions: tuple[Array, Array]  # the code of the origin and of the successor of each, in time order


def estimate_transfer_operator(state: Encoded, windows: Windows, lag: int = 1) -> TransferOperator:
    """Estimate the transition matrix from the relative frequencies of all pairs of windows `lag` steps apart.

    The matrix is restricted to the strongly connected component with the most transitions. Otherwise a state first
    visited at the end of a series would have an empty row or be absorbing.
    """
    from scipy.sparse import csgraph

    origins, successors = state.codes[:-lag], state.codes[lag:]
    if len(starts := windows.segment_bounds[1:-1]):
        counts_before = np.minimum(np.diff(starts, prepend=0), lag)  # the origins whose successor is in a later segment
        breaks = concatenate_ranges(starts - counts_before, counts_before)
        origins, successors = (np.delete(codes, breaks[breaks < len(codes)]) for codes in (origins, successors))
    if not len(origins):
        raise _make_no_recurrence_error() if lag == 1 else make_too_short_error()
    counts = sparse.csr_array(count_pairs(Encoded(origins, state.size), Encoded(successors, state.size)), dtype=float)
    component_count, component = csgraph.connected_components(counts, connection="strong")
    states, retained_count = np.arange(state.size), float(len(origins))
    if component_count > 1:
        origin_component = component[get_entry_rows(counts)]
        transition_counts = np.bincount(origin_component, counts.data * (origin_component == component[counts.indices]))
        states, retained_count = np.flatnonzero(component == transition_counts.argmax()), float(transition_counts.max())
        if not retained_count:
            raise _make_no_recurrence_error()
        counts = counts[states][:, states]
    matrix = scale_rows(counts, 1 / sum_rows(counts))
    return TransferOperator(matrix, states, 1 - retained_count / len(origins), (origins, successors))


def find_representative_windows(state: Encoded) -> Array:
    """Return the index of one window for each state that occurs."""
    window = np.zeros(state.size, dtype=np.intp)
    window[state.codes] = np.arange(len(state.codes))
    return window


def _make_no_recurrence_error() -> Undefined:
    return Undefined(
        "The data never return to a visited state, so the transfer operator is undefined. "
        "Use fewer bins or variables, a shorter history, or a longer series."
    )
