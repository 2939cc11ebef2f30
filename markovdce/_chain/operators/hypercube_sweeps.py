"""Symmetric Gauss-Seidel sweeps of a noisy asynchronous Boolean network, without its generator.

The states are the corners of a hypercube. A jump goes up if it sets a bit, and down if it clears one. One step of the
operator follows a run of upward jumps and then a run of downward jumps. That is a Markov chain which mixes several
times faster than the jump chain, and its step reads each rate once.
"""

from collections.abc import Sequence

import numpy as np

from ..._core.state_space import align_axes
from ..._utils.arrays import Array
from ..._utils.jit import compile_kernel
from .base import EmbeddedChain, ForwardOperator

_BLOCK_BITS = 5  # the jumps of all higher bits are vectorized over blocks of consecutive states
_BLOCK_SIZE = 2**_BLOCK_BITS


class HypercubeSweeps:
    """The chain of the states from which upward runs start. Each of `flip_rates` takes at most two positive values."""

    has_cheap_products = True

    def __init__(self, flip_rates: Sequence[Array], exit_rates: Array):
        shape, self.size = (2,) * len(flip_rates), len(exit_rates)
        self._rates = np.array([[rates.min(), rates.max()] for rates in reversed(flip_rates)])  # by bit
        is_fast, upward_rates = np.zeros(shape, dtype=np.uint32), np.zeros(shape)
        for axis, rates in enumerate(flip_rates):
            is_fast |= (rates == rates.max()).astype(np.uint32) << len(shape) - 1 - axis
            upward_rates += rates * align_axes(np.array([1.0, 0.0]), [axis], shape)
        self._upward_rates, self._exit_times = upward_rates.ravel(), 1 / exit_rates
        self._upward_times = np.append(1 / self._upward_rates[:-1], 0)
        self._is_fast, self._buffer = is_fast.ravel(), np.empty(self.size)

    def _sweep_twice(self, distribution: Array) -> tuple[Array, Array]:
        """Return the time spent in each state after an upward jump, and after a downward jump."""
        times, kernel = [distribution * self._upward_times], compile_kernel(_sweep_states)
        for is_upward in (True, False):
            times.append(np.empty(self.size))
            kernel(self._is_fast, self._rates, self._exit_times, is_upward, times[-2], times[-1], self._buffer)
        return times[1], times[2]

    def push_forward(self, distributions: Array, /) -> Array:
        result = self._sweep_twice(distributions)[1]
        result *= self._upward_rates
        return result

    def get_embedded_chain(self) -> EmbeddedChain[ForwardOperator]:
        return EmbeddedChain(self, lambda _: self._upward_rates, lambda vector: np.add(*self._sweep_twice(vector)))


def _sweep_states(
    is_fast: Array, rates: Array, exit_times: Array, is_upward: bool, sources: Array, times: Array, totals: Array
) -> None:
    """Set `times` to the inflow from `sources` + `times` along the jumps of one direction, times `exit_times`."""
    inflow, complement = np.empty(_BLOCK_SIZE), 0 if is_upward else len(times) - 1
    for rank in range(0, len(times), _BLOCK_SIZE):
        block = (rank ^ complement) & -_BLOCK_SIZE
        inflow[:] = 0
        for bit in range(_BLOCK_BITS, len(rates)):
            if rank >> bit & 1:
                first, mask, slow, fast = np.uint64(block ^ 1 << bit), np.uint32(1 << bit), rates[bit, 0], rates[bit, 1]
                for offset in range(_BLOCK_SIZE):
                    origin = first + np.uint64(offset)
                    inflow[offset] += totals[origin] * (fast if is_fast[origin] & mask else slow)
        for inner_rank in range(_BLOCK_SIZE):
            offset = (inner_rank ^ complement) & _BLOCK_SIZE - 1
            state, total = np.uint64(block + offset), inflow[np.uint64(offset)]
            for bit in range(_BLOCK_BITS - 1, -1, -1):
                if inner_rank >> bit & 1:
                    origin = state ^ np.uint64(1 << bit)
                    total += totals[origin] * rates[bit, np.uint64(is_fast[origin] >> bit & 1)]
            times[state] = total * exit_times[state]
            totals[state] = times[state] + sources[state]
