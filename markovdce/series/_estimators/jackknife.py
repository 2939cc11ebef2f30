"""The companions of an estimated chain: a block jackknife, and a chain with the transitions that the data may lack."""

import numpy as np
from scipy import sparse

from ..._chain import MarkovChain
from ..._chain.approximation.companions import Companions
from ..._chain.approximation.estimators import Jackknife
from ..._chain.operators.sparse import SparseMatrix
from ..._core.state_space import StateSpace
from ..._utils.arrays import Array, Sparse, get_entry_rows, scale_rows, sum_rows

_BLOCK_COUNT = 20
_OMITTED_WEIGHT = 1e-3  # an omitted block keeps this weight, so that every replicate has the same states and classes
_PSEUDO_COUNT = 3  # an event that n observations lack has a probability below 3/n, with 95% confidence
_MIN_SMOOTHED_ENTRY_COUNT = 100_000


def create_sampling_companions(
    space: StateSpace, origins: Array, successors: Array, states: Array, label_error: float, lag: int
) -> Companions:
    """Return the companions of the chain on `space` that counts the transitions from `origins` to `successors`.

    The transitions are in time order. Contiguous blocks keep their dependence, so the series need not be Markov.
    `states` has the code of each state of `space`, and transitions that involve other codes are discarded.
    `label_error` is the relative sampling error of the labels, which all companions share. Transitions over a
    `lag` overlap, so one event in the data is counted up to `lag` times.
    """
    block_count = int(np.clip(len(origins), 2, _BLOCK_COUNT))

    def build_chains() -> list[MarkovChain]:
        codes = np.array([origins, successors])
        indices = np.full(int(codes.max()) + 1, -1)
        indices[states] = np.arange(len(states))
        pairs = indices[codes]
        blocks = np.array_split(pairs[:, pairs.min(axis=0) >= 0], block_count, axis=1)
        counts = [sparse.csr_array((np.ones(block.shape[1]), tuple(block)), (space.size,) * 2) for block in blocks]
        total = sum(counts[1:], counts[0])
        weights = [*(total - (1 - _OMITTED_WEIGHT) * block for block in counts), _smooth_counts(space, total, lag)]
        return [MarkovChain.from_operator(space, SparseMatrix(scale_rows(x, 1 / sum_rows(x)))) for x in weights]

    return Companions(Jackknife(block_count), build_chains, relative_error=label_error)


def _smooth_counts(space: StateSpace, counts: Sparse, lag: int) -> Sparse:
    """Mix each row with a distribution that does not depend on it, by twice its Good-Turing missing probability."""
    totals = sum_rows(counts)
    singleton_counts = np.bincount(get_entry_rows(counts), counts.data == 1, space.size)
    missing = np.minimum((2 * singleton_counts + _PSEUDO_COUNT * lag) / (totals + _PSEUDO_COUNT * lag), 0.999)
    # With a history, a successor must continue the lagged values of its origin, as an observed successor does.
    lagged = space.get_other_names(space.visible)
    groups = space.project_onto(lagged)[1] if lagged else np.zeros(space.size, dtype=int)
    order = np.lexsort((-totals, groups))
    ranks = np.arange(space.size) - np.searchsorted(groups[order], groups[order])
    frequent = order[ranks < max(2 * counts.nnz, _MIN_SMOOTHED_ENTRY_COUNT) / space.size]
    by_group = sparse.csr_array((totals[frequent], (groups[frequent], frequent)), (groups.max() + 1, space.size))
    background = by_group[groups[counts.indices[counts.indptr[:-1]]]]
    return scale_rows(counts, (1 - missing) / totals) + scale_rows(background, missing / sum_rows(background))
