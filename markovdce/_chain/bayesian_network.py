"""A discrete Bayesian network that does not depend on pgmpy. The commands use it for BIF files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import Array

MAX_ROW_SUM_ERROR = 0.011  # pgmpy accepts row sums within 0.01 of 1
NEGLIGIBLE_ROW_SUM_ERROR = 1e-6  # published networks are rounded to about seven digits


class NetworkNode(NamedTuple):
    """A node of a discrete Bayesian network."""

    labels: Sequence[Any]
    parents: list[Any]
    table: Array  # [parent values..., value]


@dataclass(frozen=True, eq=False)
class BayesianNetwork:
    """An acyclic graph of `nodes`, by name. Iteration yields the names, as for a pgmpy network."""

    nodes: Mapping[Any, NetworkNode]
    name: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.nodes)

    def list_edges(self) -> list[tuple[Any, Any]]:
        """Return the pairs (parent, child)."""
        return [(parent, name) for name, node in self.nodes.items() for parent in node.parents]

    def do(self, values: Mapping[Any, Any]) -> BayesianNetwork:
        """Return the network in which each variable in `values` has that label and no parents."""
        nodes = dict(self.nodes)
        for name, value in values.items():
            labels = nodes[name].labels
            nodes[name] = NetworkNode(labels, [], np.array([label == value for label in labels], dtype=float))
        return BayesianNetwork(nodes, self.name)
