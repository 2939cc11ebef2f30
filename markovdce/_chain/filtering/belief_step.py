"""One step of the forward filter, applied to a population of beliefs for all next observations at once.

A belief is a distribution over the states of one class, times the probability of its observations. In continuous
time, a step lasts until the next observed jump, and its duration is a node of a quadrature rule.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array, get_entry_rows
from ..._utils.errors import NotConverged
from .observed_chain import ObservedChain

TYPICAL_NODE_COUNT = 36
_MAX_QUADRATURE_ERROR = 1e-4  # of the rule with twice the spacing; that of the rule itself is about its square


class ClassStep(NamedTuple):
    """The linear maps of the beliefs of one class."""

    transfer: Array  # [slot, branch, next slot]
    successors: Array  # the class that each branch leads to
    readout: Array  # [slot, node, 2, outcome]: the two predictions that are compared, times the node's weight
    max_duration: float = 1.0  # of the mean time until the next observed jump, over the states


def build_information_step(chain: ObservedChain, baseline: Array, class_index: int) -> ClassStep:
    """Return the step whose readout is the prediction and `baseline`, which has one row for each state."""
    states, successors = chain.get_states(class_index), find_successors(chain, class_index)
    transfer, size = _extract_blocks(chain, class_index, successors), states.stop - states.start
    readout = np.zeros((chain.width, 1, 2, baseline.shape[1]))
    readout[:size, 0] = np.stack([chain.predictions[states], baseline[states]], axis=1)
    if not chain.continuous or not size:
        return ClassStep(transfer, successors, readout)
    occupancies = _integrate_holding_time(
        chain.transitions[states, states].toarray() - np.diag(chain.exit_rates[states])
    )
    padded = np.zeros((chain.width, len(occupancies), chain.width))
    padded[:size, :, :size] = occupancies.swapaxes(0, 1)
    return ClassStep(
        np.tensordot(padded, transfer, 1).reshape(chain.width, -1, chain.width),
        np.tile(successors, len(occupancies)),
        np.tensordot(padded, readout[:, 0], 1),
        float(padded.sum(axis=(1, 2)).max()),
    )


def build_comparison_step(chains: Sequence[ObservedChain], class_index: int) -> ClassStep:
    """Return the step of two filters side by side, on the observations that are possible in the first chain."""
    successors, width = find_successors(chains[0], class_index), sum(chain.width for chain in chains)
    transfer = np.zeros((width, len(successors), width))
    readout = np.zeros((width, 1, 2, chains[0].predictions.shape[1]))
    for index, chain in enumerate(chains):
        start, predictions = index * chains[0].width, chain.predictions[chain.get_states(class_index)]
        slots = slice(start, start + chain.width)
        transfer[slots, :, slots] = _extract_blocks(chain, class_index, successors)
        readout[start : start + len(predictions), 0, index] = predictions
    return ClassStep(transfer, successors, readout)


def find_successors(chain: ObservedChain, class_index: int) -> Array:
    """Return the classes that can follow a class in one step."""
    states, matrix = chain.get_states(class_index), chain.transitions
    successors = np.unique(chain.classes[matrix.indices[matrix.indptr[states.start] : matrix.indptr[states.stop]]])
    return successors[successors != class_index] if chain.continuous else successors


def _extract_blocks(chain: ObservedChain, class_index: int, successors: Array) -> Array:
    """Return the transitions from one class to `successors`, indexed [slot, successor, next slot]."""
    rows = chain.transitions[chain.get_states(class_index)]
    is_listed = np.isin(chain.classes[rows.indices], successors)
    columns, blocks = rows.indices[is_listed], np.zeros((chain.width, len(successors), chain.width))
    branches = np.searchsorted(successors, chain.classes[columns])
    blocks[get_entry_rows(rows)[is_listed], branches, chain.slots[columns]] = rows.data[is_listed]
    return blocks


def _integrate_holding_time(generator: Array) -> Array:
    """Return w exp(`generator` t) at the nodes t, with weights w, of a double-exponential rule on [0, inf)."""
    from scipy.linalg import expm

    max_rate = -generator.diagonal().min()
    if len(generator) == 1:  # the belief is constant; the two halves stand for the even and the odd nodes
        return np.full((2, 1, 1), 0.5 / max_rate)
    max_duration = np.linalg.solve(-generator, np.ones(len(generator))).max()
    for spacing in (1 / 4, 1 / 8, 1 / 16, 1 / 32):  # oscillating modes need a finer rule
        points = np.arange(-3, math.log(25 * max(max_rate * max_duration, 1)) + spacing, spacing)
        times = np.exp(points - np.exp(-points)) / max_rate
        weights = spacing * times * (1 + np.exp(-points))
        occupancies = np.maximum(expm(times[:, None, None] * generator), 0) * weights[:, None, None]
        difference = abs(occupancies[::2].sum(axis=0) - occupancies[1::2].sum(axis=0)).sum(axis=1)
        if (difference <= _MAX_QUADRATURE_ERROR * occupancies.sum(axis=(0, 2))).all():
            return occupancies
    raise NotConverged("The quadrature over the time between observed jumps did not converge.")
