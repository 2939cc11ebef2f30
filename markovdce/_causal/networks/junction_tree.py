"""Marginals of a product of factors, by message passing on a binary junction tree (Shenoy 1997).

Every message is the product of at most two tables, so the table of a clique is never formed, and nothing is divided.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, combinations

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array

type Factor = tuple[Sequence[int], Array]  # the variables, and a table with an axis for each

_MATMUL_MIN_SIZE = 2**13  # for larger products, einsum's conversion to a matrix product saves time
_UNIT: Factor = (), np.ones(())
_MAX_SEARCHED_INPUTS = 8
MEMORY_HINT = "Use fewer variables in `targets` and `given`."


class JunctionTree:
    """The messages from `factors` to the root, which has the variables `keep`. `rescale` prevents their underflow."""

    def __init__(
        self,
        factors: Sequence[Factor],
        sizes: Sequence[int],
        order: Sequence[int],
        keep: Sequence[int] = (),
        *,
        rescale: bool = False,
    ):
        self._sizes, self._rescale = sizes, rescale
        self._messages = messages = list(factors)  # by tree node; the factors are the leaves
        self._children: dict[int, Sequence[int]] = {}
        self._use_counts = counts = [0] * len(sizes)  # of the messages that have no parent yet, and of `keep`
        for variable in chain(keep, *[scope for scope, _ in factors]):
            counts[variable] += 1
        root_rank = len(order)
        get_rank = (dict.fromkeys(keep, root_rank) | dict(zip(order, range(root_rank), strict=True))).__getitem__
        buckets: list[list[int]] = [[] for _ in range(root_rank + 1)]  # by the first variable to be eliminated
        for node, (scope, _) in enumerate(factors):
            buckets[min(map(get_rank, scope)) if scope else root_rank].append(node)
        for bucket in buckets[:-1]:
            if bucket:
                node = self._join_bucket(bucket) if len(bucket) > 2 else self._join_nodes(bucket)
                buckets[min(map(get_rank, scope)) if (scope := messages[node][0]) else root_rank].append(node)
        scope, table = self._messages[self._join_bucket(buckets[-1])] if factors else _UNIT
        self.root_table: Array = table.transpose([scope.index(variable) for variable in keep])

    def compute_marginals(self, variables: Collection[int]) -> dict[int, Array]:
        """Return the normalized marginal of each of `variables`, by one pass from the root, which must be empty."""
        messages, smallest = self._messages, dict[int, tuple[int, int]]()
        for node, (scope, table) in enumerate(messages):
            for variable in scope:
                if variable in variables and (variable not in smallest or table.size <= smallest[variable][0]):
                    smallest[variable] = table.size, node
        requests: dict[int, list[int]] = {}  # it also has the nodes on the paths to the requests
        for variable, (_, node) in smallest.items():
            requests.setdefault(node, []).append(variable)
        for node, children in self._children.items():
            if children[0] in requests or children[-1] in requests:
                requests.setdefault(node, [])
        marginals, incoming = {}, dict[int, Factor]({len(messages) - 1: _UNIT})
        for node in sorted(requests, reverse=True):
            message = incoming.pop(node)
            for variable in requests[node]:
                table = self._multiply_factors(messages[node], message, (variable,))[1]
                marginals[variable] = table / np.add.reduce(table)
            children = self._children.get(node, ())
            for child, sibling in zip(children, children[::-1], strict=True):
                if child in requests:
                    inputs = message, messages[sibling]
                    incoming[child] = (
                        message if child == sibling else self._multiply_factors(*inputs, messages[child][0])
                    )
        return marginals

    def _join_bucket(self, nodes: list[int]) -> int:
        """Join `nodes` in pairs, and return the node of their product."""
        messages = self._messages
        nodes.sort(key=lambda node: -messages[node][1].size)
        while len(nodes) > 2:
            pair = nodes[-2], nodes[-1]
            if len(nodes) <= _MAX_SEARCHED_INPUTS and messages[nodes[0]][1].size > _MATMUL_MIN_SIZE // 8:
                pair = min(combinations(nodes, 2), key=self._count_entries)
                nodes[:] = [node for node in nodes if node not in pair]
            else:
                del nodes[-2:]
            nodes.append(self._join_nodes(pair))
        return self._join_nodes(nodes)

    def _count_entries(self, nodes: Iterable[int]) -> int:
        return math.prod(self._sizes[x] for x in {x for node in nodes for x in self._messages[node][0]})

    def _join_nodes(self, children: Sequence[int]) -> int:
        """Add the parent of one or two `children`. Its message is summed over the variables that no other one has."""
        messages, counts = self._messages, self._use_counts
        first, second = messages[children[0]], messages[children[1]] if len(children) == 2 else _UNIT
        variables = [*first[0]]
        for variable in second[0]:
            if variable in variables:
                counts[variable] -= 1
            else:
                variables.append(variable)
        self._children[node := len(messages)] = children
        messages.append(self._contract_factors(first, second, variables, [x for x in variables if counts[x] > 1]))
        return node

    def _multiply_factors(self, first: Factor, second: Factor, keep: Sequence[int]) -> Factor:
        """Return the product of two factors, summed over the variables that are not in `keep`."""
        variables = [*first[0], *[x for x in second[0] if x not in first[0]]]
        return self._contract_factors(first, second, variables, [x for x in keep if x in variables])

    def _contract_factors(self, first: Factor, second: Factor, variables: list[int], scope: list[int]) -> Factor:
        """Sum the product onto `scope`. `variables` has those of both factors, starting with those of `first`."""
        left, right, get_subscript = first[1], second[1], variables.index
        is_large = left.size * right.size > _MATMUL_MIN_SIZE and self._validate_product(variables, scope, left, right)
        subscripts = range(left.ndim), [*map(get_subscript, second[0])], [*map(get_subscript, scope)]
        table = np.einsum(left, subscripts[0], right, *subscripts[1:], optimize=is_large)
        if self._rescale and (largest := table.max()):
            table = table / largest
        return scope, table

    def _validate_product(self, variables: Iterable[int], scope: list[int], left: Array, right: Array) -> bool:
        """Raise TooLarge unless the result fits in memory. Return whether to compute it as a matrix product."""
        size = math.prod(map(self._sizes.__getitem__, scope))
        if not memory.can_allocate(byte_count := 16 * size + 8 * (left.size + right.size)):
            memory.require_bytes(byte_count, f"A table of {memory.format_count(size)} joint values", MEMORY_HINT)
        return math.prod(map(self._sizes.__getitem__, variables)) > _MATMUL_MIN_SIZE
