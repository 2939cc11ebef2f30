"""What one search of a large, irreducible sparse chain shows: detailed balance, and the cost of iteration."""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array, Sparse
from ..._utils.jit import compile_kernel

_MAX_BALANCE_ERROR = 1e-13  # the relative difference of two opposite flows that rounding explains
_MIN_PRODUCT_COUNT, _PRODUCTS_PER_LEVEL = 80, 1.5
# Costs in multiplications of a dense matrix product.
_SPARSE_ENTRY_COST, _VECTOR_ENTRY_COST, _ORDERING_COST = 15, 60, 20_000


class IterationCost(NamedTuple):
    """The estimated cost of a Krylov method."""

    product_count: int
    operation_count: float  # the multiplications of an elimination that takes as long; at most 0 if none does


def estimate_iteration_cost(rates: Sparse) -> IterationCost:
    """Estimate the cost from the depth of a breadth-first search. A metastable chain needs more products."""
    size = rates.shape[0]
    depth = compile_kernel(_measure_depth)(rates.indptr, rates.indices, 8 * math.sqrt(size))
    product_count = _MIN_PRODUCT_COUNT + round(_PRODUCTS_PER_LEVEL * depth)
    product_cost = _SPARSE_ENTRY_COST * rates.nnz + _VECTOR_ENTRY_COST * size
    return IterationCost(product_count, float(product_count) * product_cost - _ORDERING_COST * size)


def _measure_depth(offsets: Array, successors: Array, max_degree: float) -> int:
    """Return the largest number of levels. A state above `max_degree`, such as a restart, is no shortcut."""
    is_seen, queue = np.zeros(len(offsets) - 1, np.bool_), np.empty(len(offsets) - 1, np.int64)
    head = end = max_depth = 0
    for root in range(len(queue)):
        if is_seen[root]:
            continue
        is_seen[root], queue[end], end, depth = True, root, end + 1, 0
        while head < end:
            level, head, depth = queue[head:end], end, depth + 1
            for state in level:
                if offsets[state + 1] - offsets[state] <= max_degree:
                    for entry in range(offsets[state], offsets[state + 1]):
                        if not is_seen[successors[entry]]:
                            is_seen[successors[entry]], queue[end], end = True, successors[entry], end + 1
        max_depth = max(max_depth, depth)
    return max_depth


def solve_detailed_balance(rates: Sparse) -> Array | None:
    """Return the stationary distribution if the chain is irreducible and reversible, and otherwise None."""
    rates = rates if rates.has_sorted_indices else rates.sorted_indices()
    mantissas, exponents = np.zeros(rates.shape[0]), np.zeros(rates.shape[0], np.int64)
    if not compile_kernel(_propagate_ratios)(rates.indptr, rates.indices, rates.data, mantissas, exponents):
        return None
    weights = np.ldexp(mantissas, exponents - exponents.max())
    return weights / weights.sum()


def _propagate_ratios(offsets: Array, successors: Array, rates: Array, mantissas: Array, exponents: Array) -> bool:
    """Multiply the ratios of opposite rates along a search tree. Return whether all other transitions agree."""
    queue, end = np.zeros(len(mantissas), np.int64), 1
    mantissas[0] = 1
    for head in range(len(queue)):
        if head == end:
            return False
        state = queue[head]
        for entry in range(offsets[state], offsets[state + 1]):
            other = successors[entry]
            reverse = offsets[other] + np.searchsorted(successors[offsets[other] : offsets[other + 1]], state)
            if reverse == offsets[other + 1] or successors[reverse] != state:
                return False
            weight = mantissas[state] * rates[entry] / rates[reverse]
            if weight < 1e-300 or weight > 1e300:
                return False
            if not mantissas[other]:
                mantissas[other], exponent = math.frexp(weight)
                exponents[other], queue[end], end = exponents[state] + exponent, other, end + 1
            elif other > state:
                expected = math.ldexp(mantissas[other], exponents[other] - exponents[state])
                if not abs(expected / weight - 1) <= _MAX_BALANCE_ERROR:
                    return False
    return True
