"""The parents that a logical rule depends on, from its reduced ordered decision diagram."""

import numpy as np

from .logical_rule import LogicalRule

_MAX_OPERATION_COUNT = 10**6
_WITNESS_DENSITIES = np.repeat([0.1, 0.5, 0.9], 1000)


class _Diagram:
    """Nodes 0 and 1 are false and true. Each other node is a parent's index, and one child for each of its levels."""

    def __init__(self, parent_count: int):
        self.nodes: list[tuple[int, tuple[int, ...]]] = [(parent_count, ())] * 2
        self._node_ids: dict[tuple[int, tuple[int, ...]], int] = {}
        self._results: dict[tuple[int, int], int] = {}

    def add_node(self, parent: int, children: tuple[int, ...]) -> int:
        if len(set(children)) == 1:
            return children[0]
        if (node := self._node_ids.setdefault((parent, children), len(self.nodes))) == len(self.nodes):
            self.nodes.append((parent, children))
        return node

    def add_nand(self, left: int, right: int) -> int:
        left, right = min(left, right), max(left, right)
        if left == 0 or right == 1:
            return int(left == 0)
        if (left, right) not in self._results:
            if len(self._results) > _MAX_OPERATION_COUNT:
                raise OverflowError
            (first, first_children), (second, second_children) = self.nodes[left], self.nodes[right]
            lefts = first_children if first <= second else (left,) * len(second_children)
            rights = second_children if second <= first else (right,) * len(first_children)
            self._results[left, right] = self.add_node(
                min(first, second), tuple(map(self.add_nand, lefts, rights, strict=True))
            )
        return self._results[left, right]


def _has_witness_for_each_parent(rule: LogicalRule) -> bool:
    """Return whether random states prove that every parent matters, which is faster than the diagram."""
    columns = np.random.default_rng(0).binomial(np.array(rule.parent_sizes)[:, None] - 1, _WITNESS_DENSITIES)
    expected = rule.compute_levels(list(columns), columns.shape[1])
    for parent, size in enumerate(rule.parent_sizes):
        changed = [*columns[:parent], (columns[parent] + 1) % size, *columns[parent + 1 :]]
        if np.array_equal(rule.compute_levels(changed, columns.shape[1]), expected):
            return False
    return True


def find_essential_parents(rule: LogicalRule) -> list[int]:
    """Return the indices of the parents that change a function of `rule`, or of all if its diagram is too large."""
    if _has_witness_for_each_parent(rule):
        return list(range(len(rule.parent_sizes)))
    diagram = _Diagram(len(rule.parent_sizes))
    negations = [1] + [
        diagram.add_node(parent, tuple(int(value < level) for value in range(size)))
        for parent, size in enumerate(rule.parent_sizes)
        for level in range(1, size)
    ]
    try:
        for gate in rule.gates:
            operands = (negations[x >> 1] if x & 1 else diagram.add_nand(negations[x >> 1], 1) for x in gate)
            negations.append(diagram.add_nand(*operands))
    except OverflowError, RecursionError:
        return list(range(len(rule.parent_sizes)))
    visited = frontier = {negations[literal >> 1] for function in rule.outputs for literal in function}
    while frontier := {child for node in frontier for child in diagram.nodes[node][1]} - visited:
        visited = visited | frontier
    return sorted({diagram.nodes[node][0] for node in visited - {0, 1}})
