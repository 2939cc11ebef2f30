"""Application of a product of tables as a sequence of tensor contractions, in a precomputed order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array
from ..mechanisms.tables import UpdateRule


class _ContractionStep(NamedTuple):
    """A batched matrix product that maps the axes (batch, summed, other) to (batch, output, other)."""

    inputs: list[int]
    batch: list[int]
    summed: list[int]
    output: int
    other: list[int]
    table: Array  # indexed [batch, output, summed]


class Contraction:
    """The transition operator of `rules`, applied to dense blocks. Axis n + i is the next value of axis i."""

    def __init__(self, rules: Sequence[UpdateRule]):
        n = len(rules)
        self._lengths = [rule.size for rule in rules] * 2
        self._parent_axes = sorted({parent for rule in rules for parent in rule.parents if parent < n})
        self._rules = rules
        first_axes = [axis for axis, rule in enumerate(rules) if max(rule.parents, default=0) < n]
        self.work, self.peak, self._order = min(map(self._find_greedy_order, first_axes))
        self._steps: list[_ContractionStep] = []

    def _count_values(self, axes: Sequence[int] | set[int]) -> int:
        return math.prod(self._lengths[axis] for axis in axes)

    def _find_greedy_order(self, first: int) -> tuple[int, int, list[int]]:
        """Return the work, the peak size and the order, when each step minimizes the size of its result."""
        n, rules = len(self._rules), self._rules
        children = {axis: {i for i, rule in enumerate(rules) if axis in rule.parents} for axis in self._parent_axes}
        size, work, peak, order = self._count_values(self._parent_axes), 0, 0, list[int]()

        def get_summed_axes(i: int) -> list[int]:
            return [parent for parent in rules[i].parents if children.get(parent) == {i}]

        def score_axis(i: int) -> tuple[float, float]:
            tie_breaker = sum(1 / len(children[parent]) for parent in rules[i].parents if parent < n)
            return self._count_values(get_summed_axes(i)) / self._lengths[i], tie_breaker

        while len(order) < n:
            ready = (i for i in range(n) if i not in order and all(p < n or p - n in order for p in rules[i].parents))
            choice = max(ready, key=score_axis) if order else first
            work += size * self._lengths[choice]
            size = size * self._lengths[choice] // self._count_values(get_summed_axes(choice))
            peak = max(peak, size)
            order.append(choice)
            for remaining in children.values():
                remaining.discard(choice)
        return work, peak, order

    def _get_plan(self, vector_count: int) -> list[_ContractionStep]:
        memory.require_bytes(
            24 * self.peak * vector_count,
            f"One step of these mechanisms, through {memory.format_count(self.peak)} joint values,",
            "Use fewer variables, or fewer parents for each.",
        )
        if not self._steps:
            n, axes, steps = len(self._rules), self._parent_axes, []
            for step_count, index in enumerate(self._order, 1):
                parents, table = self._rules[index].parents, self._rules[index].table
                later = {parent for i in self._order[step_count:] for parent in self._rules[i].parents}
                batch = [axis for axis in axes if axis in parents and (axis in later or axis >= n)]
                summed = [axis for axis in axes if axis in parents and axis not in batch]
                other = [axis for axis in axes if axis not in parents]
                table = _transpose_axes(table, [*parents, n + index], [*batch, n + index, *summed])
                table = table.reshape(self._count_values(batch), -1, self._count_values(summed))
                steps.append(_ContractionStep(axes, batch, summed, n + index, other, table))
                axes = [*batch, n + index, *other]
            self._steps = steps
        return self._steps

    def _reorder_block(self, block: Array, axes: list[int], order: list[int]) -> Array:
        """Return a view of `block`, whose rows are indexed by `axes`, with the axes in `order`."""
        return _transpose_axes(block.reshape(*(self._lengths[a] for a in axes), -1), [*axes, -1], [*order, -1])

    def push_forward(self, distributions: Array) -> Array:
        n, steps = len(self._rules), self._get_plan(distributions[0].size)
        unused_axes = tuple(axis for axis in range(n) if axis not in self._parent_axes)
        block = distributions.reshape(*self._lengths[:n], -1).sum(axis=unused_axes) if unused_axes else distributions
        for inputs, batch, summed, _, other, table in steps:
            block = table @ self._reorder_block(block, inputs, batch + summed + other).reshape(
                len(table), table.shape[2], -1
            )
        last = steps[-1]
        return self._reorder_block(block, [*last.batch, last.output, *last.other], list(range(n, 2 * n))).reshape(
            distributions.shape
        )

    def pull_back(self, functions: Array) -> Array:
        n, block = len(self._rules), functions
        axes = list(range(n, 2 * n))
        for _, batch, summed, output, other, table in reversed(self._get_plan(functions[0].size)):
            block = table.mT @ self._reorder_block(block, axes, [*batch, output, *other]).reshape(*table.shape[:2], -1)
            axes = batch + summed + other
        shape = [self._lengths[axis] if axis in self._parent_axes else 1 for axis in range(n)]
        block = self._reorder_block(block, axes, self._parent_axes).reshape(*shape, -1)
        return np.broadcast_to(block, (*self._lengths[:n], block.shape[-1])).reshape(functions.shape)


def _transpose_axes(tensor: Array, axes: list[int], order: list[int]) -> Array:
    return tensor.transpose([axes.index(axis) for axis in order])
