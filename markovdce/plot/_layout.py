"""Node positions for figures of graphs."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.arrays import Array

if TYPE_CHECKING:
    import networkx as nx

type Position = tuple[float, float]
type NodePositions = dict[Any, Position]

_MAX_REORDERED_NODES = 60


def compute_circular_layout(graph: nx.DiGraph) -> NodePositions:
    """Place the nodes on the unit circle, clockwise from the left, in an order that keeps the edges short."""
    import networkx as nx

    nodes = list(graph)
    if 3 < len(nodes) <= _MAX_REORDERED_NODES:
        adjacency = nx.to_numpy_array(graph, weight=None)
        nodes = [nodes[index] for index in _minimize_edge_length(adjacency + adjacency.T)]
    angles = (math.pi * (1 - 2 * index / len(nodes)) for index in range(len(nodes)))
    return {node: (math.cos(angle), math.sin(angle)) for node, angle in zip(nodes, angles, strict=True)}


def _minimize_edge_length(adjacency: Array) -> list[int]:
    """Return a node order that locally minimizes the total edge length, by greedy reinsertion of each node."""
    node_count = len(adjacency)
    chord_lengths = abs(np.sin(np.pi * np.subtract.outer(range(node_count), range(node_count)) / node_count))

    def compute_total_length(order: list[int]) -> float:
        return round(float((adjacency[np.ix_(order, order)] * chord_lengths).sum()), 9)

    order, previous_length = list(range(node_count)), math.inf
    while (total_length := compute_total_length(order)) < previous_length:
        previous_length = total_length
        for node in range(node_count):
            other_nodes = [other for other in order if other != node]
            order = min(
                [order, *([*other_nodes[:index], node, *other_nodes[index:]] for index in range(1, node_count))],
                key=compute_total_length,
            )
    return order


def compute_temporal_layout(graph: nx.DiGraph) -> tuple[NodePositions, list[Any], list[Any]] | None:
    """Return grid positions, row names and column times, or None unless every node is a (name, time) pair."""
    if not all(isinstance(node, tuple) and len(node) == 2 for node in graph):
        return None
    names, times = (list(dict.fromkeys(part)) for part in zip(*graph, strict=True))
    if not any(isinstance(time, str) for time in times):
        times.sort()
    return {node: (times.index(node[1]), -names.index(node[0])) for node in graph}, names, times
