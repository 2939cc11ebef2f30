"""Absorption by Gauss-Seidel sweeps, which only add probabilities, so that the remainder bounds the error."""

import numpy as np

from ..._utils.arrays import Array, Sparse
from ..._utils.jit import compile_kernel
from ..._utils.progress import track_progress

_MAX_SWEEP_COUNT = 2000
_WINDOW = 20  # sweeps over which the rate of convergence is measured


def absorb_by_sweeps(jumps: Sparse, recurrent: Array, start: Array, max_remainder: float) -> Array | None:
    """Return the distribution of the first `recurrent` state, or None if the transient states empty too slowly.

    A sweep passes on the probability of each transient state in turn. SciPy numbers the strongly connected components
    in reverse topological order, so one sweep crosses every part of the graph that has no cycle.
    """
    from scipy.sparse import csgraph

    components = csgraph.connected_components(jumps, connection="strong")[1]
    transient = np.flatnonzero(~recurrent)
    order, probabilities = transient[np.argsort(-components[transient], kind="stable")], start.copy()
    rows, remainders = jumps[order], [1.0]
    for sweep in track_progress(range(1, _MAX_SWEEP_COUNT), "Absorbing", _MAX_SWEEP_COUNT):
        compile_kernel(_push_states)(order, rows.indptr, rows.indices, rows.data, probabilities)
        remainders.append(float(probabilities[transient].sum()))
        if remainders[-1] < max_remainder:
            return probabilities * recurrent
        rate = min(remainders[-1] / remainders[-1 - _WINDOW], 1) if sweep >= 2 * _WINDOW else 0
        if remainders[-1] * rate ** ((_MAX_SWEEP_COUNT - sweep) / _WINDOW) > max_remainder:
            break
    return None


def _push_states(order: Array, offsets: Array, successors: Array, weights: Array, probabilities: Array) -> None:
    for row in range(len(order)):
        probability, probabilities[order[row]] = probabilities[order[row]], 0.0
        if probability > 0:
            for entry in range(offsets[row], offsets[row + 1]):
                probabilities[successors[entry]] += probability * weights[entry]
