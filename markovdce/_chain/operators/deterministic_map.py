"""Mechanisms whose tables have few distinct rows, as in a noisy Boolean network.

Such a step is a deterministic map followed by independent noise channels. The image of a state is the tuple of table
rows that the variables are drawn from. One step costs one scatter and a few matrix products.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._core.state_space import align_axes
from ..._utils.arrays import Array, Block, build_indicator, rank_keys
from ..mechanisms.tables import UpdateRule
from .base import EmbeddedChain, Operator, to_dense_checked
from .decision_diagram import DecisionDiagram

_MAX_FUSED_SIZE = 16  # channels are merged by Kronecker products up to this size, at which BLAS is fastest
_DIAGRAM_MIN_STATES = 2**19  # with fewer states, a step is faster than importing numba


def compute_flat_index(digits: Sequence[Array], lengths: Sequence[int], shape: Sequence[int]) -> Array:
    """Return the C-order index of `digits`, which have the radices `lengths`, broadcast to `shape` and flattened."""

    def combine_digits(first: int, stop: int) -> Array:  # halving keeps most partial sums small
        if stop - first == 1:
            return digits[first]
        middle = (first + stop) // 2
        return combine_digits(first, middle) * math.prod(lengths[middle:stop]) + combine_digits(middle, stop)

    return np.broadcast_to(combine_digits(0, len(digits)), shape).ravel()


class DeterministicMap:
    """The transition operator of `rules` without instantaneous parents, applied to dense blocks."""

    def __init__(self, rules: Sequence[UpdateRule]):
        self.shape = [rule.size for rule in rules]
        self._rows, self.channels = [], []
        for rule in rules:
            rows = np.ascontiguousarray(rule.table).reshape(-1, rule.size)
            _, first, row_index = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True, return_inverse=True)
            self.channels.append(rows[first])
            self._rows.append(align_axes(row_index, rule.parents, self.shape))
        self.lengths = [len(channel) for channel in self.channels]
        self.image_size = math.prod(self.lengths)

    @cached_property
    def image_index(self) -> Array:
        dtype = np.int32 if 2**24 < self.image_size < 2**31 else np.intp  # indexing is fastest with intp
        return compute_flat_index([rows.astype(dtype) for rows in self._rows], self.lengths, self.shape)

    @cached_property
    def _fused_channels(self) -> list[Array]:
        fused = [self.channels[0]]
        for channel in self.channels[1:]:
            rows, columns = np.multiply(fused[-1].shape, channel.shape)
            if max(rows, columns) <= _MAX_FUSED_SIZE:
                fused[-1] = (fused[-1][:, None, :, None] * channel[:, None]).reshape(rows, columns)
            else:
                fused.append(channel)
        return fused

    def push_through_channels(self, distributions: Array) -> Array:
        """Map distributions of the image to distributions of the next state."""
        return _apply_kronecker_product(distributions, self._fused_channels)

    def pull_through_channels(self, functions: Array) -> Array:
        """Return the expectation of `functions` of the next state, given the image."""
        return _apply_kronecker_product(functions, [channel.T for channel in self._fused_channels])

    def push_forward(self, distributions: Array) -> Array:
        return self.push_through_channels(_sum_by_index(distributions, self.image_index, self.image_size))

    def pull_back(self, functions: Array) -> Array:
        return self.pull_through_channels(functions)[self.image_index]


class ImageOperator(Operator):
    """The chain on the image of a `DeterministicMap`, which is often much smaller than the state space."""

    def __init__(self, mapping: DeterministicMap, is_positive: bool):
        self._map = mapping
        self._used_indices, self._image_index = rank_keys(mapping.image_index, mapping.image_size)
        self.size, self.is_positive = len(self._used_indices), is_positive

    @property
    def work(self) -> int:
        return 8 * len(self._image_index)

    @cached_property
    def _diagram(self) -> DecisionDiagram | None:
        if len(self._image_index) < _DIAGRAM_MIN_STATES:
            return None
        diagram = DecisionDiagram(self._map.channels, self._used_indices, self._image_index)
        return diagram if diagram.work < 1.5 * self.work else None

    def _project_to_image(self, distributions: Array) -> Array:
        return _sum_by_index(distributions, self._image_index, self.size)

    def _lift_to_states(self, distributions: Array) -> Array:
        padded = np.zeros((self._map.image_size, *distributions.shape[1:]))
        padded[self._used_indices] = distributions
        return self._map.push_through_channels(padded)

    def push_forward(self, distributions: Block) -> Array:
        distributions = to_dense_checked(distributions)
        if self._diagram is None:
            return self._project_to_image(self._lift_to_states(distributions))
        return np.apply_along_axis(self._diagram.push_forward, 0, distributions)

    def pull_back(self, functions: Block) -> Array:
        return self._map.pull_through_channels(to_dense_checked(functions)[self._image_index])[self._used_indices]

    def get_most_probable_successors(self) -> Array:
        mapping = self._map
        rows = np.unravel_index(self._used_indices, mapping.lengths)
        values = [channel.argmax(axis=1)[row] for channel, row in zip(mapping.channels, rows, strict=True)]
        return self._image_index[np.ravel_multi_index(values, mapping.shape)]

    def get_embedded_chain(self) -> EmbeddedChain:
        return EmbeddedChain(self, self._project_to_image, self._lift_to_states)


def _sum_by_index(block: Array, indices: Array, size: int) -> Array:
    return np.bincount(indices, block, size) if block.ndim == 1 else build_indicator(indices, size).T @ block


def _apply_kronecker_product(block: Array, factors: Sequence[Array]) -> Array:
    """Multiply `block` by the transposed Kronecker product of `factors`."""
    result = block
    for factor in factors:  # each product moves the leading axis to the end
        result = result.reshape(len(factor), -1).T @ factor
    return result.reshape(*block.shape[1:], -1).T
