"""Symmetric Gauss-Seidel sweeps of a sparse chain, as a preconditioner that is itself a Markov chain.

A jump goes up or down in the order of the states. One step follows a run of upward jumps and then a run of downward
jumps. It reads each rate once, subtracts nothing, and mixes several times faster than the jump chain.
"""

import numpy as np

from ..._linalg.bicgstab import solve_bicgstab
from ..._utils.arrays import Array, Sparse
from ..._utils.jit import compile_kernel
from .base import EmbeddedChain, ForwardOperator

type Triangle = tuple[Array, Array, Array]  # the CSR arrays of the jump probabilities in one direction


class SparseSweeps:
    """The chain of the states from which upward runs start, for the off-diagonal `rates` of an irreducible chain."""

    has_cheap_products = True

    def __init__(self, rates: Sparse):
        self.size = size = rates.shape[0]
        self._exit_rates, self._upward_probabilities = np.empty(size), np.zeros(size)
        self._upward, self._downward = (
            (np.zeros(size + 1, np.uint64), np.empty(rates.nnz, np.uint32), np.empty(rates.nnz)) for _ in range(2)
        )
        arrays = rates.indptr, rates.indices, rates.data
        compile_kernel(_split_jumps)(arrays, self._upward, self._downward, self._exit_rates, self._upward_probabilities)
        probabilities = self._upward_probabilities
        self._inverse_probabilities = np.divide(1, probabilities, out=np.zeros(size), where=probabilities > 0)

    def _sweep_twice(self, distribution: Array) -> tuple[Array, Array]:
        """Return the visits to each state after an upward jump, and after a downward jump."""
        after_upward, after_downward, kernel = np.zeros(self.size), np.zeros(self.size), compile_kernel(_sweep_states)
        kernel(self._upward, True, distribution * self._inverse_probabilities, after_upward)
        kernel(self._downward, False, after_upward, after_downward)
        return after_upward, after_downward

    def push_forward(self, distributions: Array, /) -> Array:
        result = self._sweep_twice(distributions)[1]
        result *= self._upward_probabilities
        return result

    def get_embedded_chain(self) -> EmbeddedChain[ForwardOperator]:
        def lift_distribution(distribution: Array) -> Array:
            return np.add(*self._sweep_twice(distribution)) / self._exit_rates

        return EmbeddedChain(self, lambda _: self._upward_probabilities, lift_distribution)

    def solve_expected_reward(self, reward: Array, tolerance: float, max_iterations: int) -> Array:
        """Approximate the expected `reward` per unit time until a state without transitions is reached.

        This is BiCGSTAB with a symmetric Gauss-Seidel preconditioner in Eisenstat's form, which reads each rate once.
        """
        kernel = compile_kernel(_accumulate_rewards)

        def apply(vector: Array) -> Array:
            kernel(self._downward, False, result := vector.copy())
            kernel(self._upward, True, remainder := vector - result)
            result += remainder
            return result

        rhs = np.divide(reward, self._exit_rates, out=np.zeros(self.size), where=self._exit_rates > 0)
        kernel(self._upward, True, rhs)
        kernel(self._downward, False, solution := solve_bicgstab(apply, rhs, tolerance, max_iterations))
        return solution


def _split_jumps(
    rates: Triangle, upward: Triangle, downward: Triangle, exit_rates: Array, upward_probabilities: Array
) -> None:
    offsets, successors, values = rates
    upward_count = downward_count = 0
    for state in range(len(exit_rates)):
        exit_rates[state] = total = values[offsets[state] : offsets[state + 1]].sum()
        for entry in range(offsets[state], offsets[state + 1]):
            successor, probability = successors[entry], values[entry] / (total or 1.0)
            if successor > state:
                upward[1][upward_count], upward[2][upward_count] = successor, probability
                upward_probabilities[state] += probability
                upward_count += 1
            else:
                downward[1][downward_count], downward[2][downward_count] = successor, probability
                downward_count += 1
        upward[0][state + 1], downward[0][state + 1] = upward_count, downward_count


def _sweep_states(jumps: Triangle, is_upward: bool, sources: Array, arrivals: Array) -> None:
    """Add to `arrivals` the flow along `jumps` from `sources` + `arrivals`."""
    offsets, successors, probabilities = jumps
    for rank in range(len(sources)):
        state = np.uint64(rank if is_upward else len(sources) - 1 - rank)
        visits = sources[state] + arrivals[state]
        for entry in range(offsets[state], offsets[state + np.uint64(1)]):
            arrivals[successors[entry]] += visits * probabilities[entry]


def _accumulate_rewards(jumps: Triangle, is_upward: bool, values: Array) -> None:
    """Replace each of `values` by its expected sum along a run of `jumps`."""
    offsets, successors, probabilities = jumps
    for rank in range(len(values)):
        state = np.uint64(len(values) - 1 - rank if is_upward else rank)
        total = values[state]
        for entry in range(offsets[state], offsets[state + np.uint64(1)]):
            total += probabilities[entry] * values[successors[entry]]
        values[state] = total
