"""Greedy orders for variable elimination. A variable is an index into the list of sizes."""

import math
import random
from collections.abc import Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

type Graph = dict[int, set[int]]  # the variables that share a factor with each variable, including itself

ENTRIES_PER_VARIABLE = 20_000  # contracting this many table entries takes as long as one search takes for a variable


class EliminationOrder(NamedTuple):
    """The variables in the order of their elimination, and the total size of the cliques."""

    entry_count: int
    variables: list[int]


def build_graph(scopes: Iterable[Sequence[int]]) -> Graph:
    """Return the graph in which each of `scopes` is a clique."""
    graph: Graph = {}
    for scope in scopes:
        for variable in scope:
            if variable in graph:
                graph[variable].update(scope)
            else:
                graph[variable] = set(scope)
    return graph


def find_elimination_order(
    graph: Graph, sizes: Sequence[int], keep: Collection[int] = (), max_search_count: int = 16
) -> EliminationOrder:
    """Order the variables of `graph` that are not in `keep`, so that the cliques are small.

    The order by degree is fastest to find. Weighted min-fill, then with random perturbations of its scores, is
    tried only while the cliques cost more than the searches so far, and at most `max_search_count` times.
    """
    best = _order_by_degree(graph, sizes, keep)
    for search_index in range(max_search_count):
        if best.entry_count <= ENTRIES_PER_VARIABLE * len(graph) * (1 + 4 * search_index):
            break
        rng = random.Random(search_index)
        best = min(best, _order_by_fill(graph, sizes, keep, [1 + rng.random() * bool(search_index) for _ in sizes]))
    return best


def _order_by_degree(original: Graph, sizes: Sequence[int], keep: Collection[int]) -> EliminationOrder:
    """Repeatedly eliminate a variable with the fewest neighbors. A queued degree is corrected when it is popped."""
    graph, get_size = {variable: clique.copy() for variable, clique in original.items()}, sizes.__getitem__
    queue = [(len(clique), variable) for variable, clique in graph.items() if variable not in keep]
    heapify(queue)
    entry_count, order = 0, []
    while queue:
        degree, variable = heappop(queue)
        if (clique := graph.get(variable)) is None:
            continue
        if len(clique) > degree:
            heappush(queue, (len(clique), variable))
            continue
        del graph[variable]
        order.append(variable)
        entry_count += math.prod(map(get_size, clique))
        clique.remove(variable)
        for neighbor in clique:
            other = graph[neighbor]
            degree = len(other)
            other |= clique
            other.remove(variable)
            if len(other) < degree and neighbor not in keep:
                heappush(queue, (degree - 1, neighbor))
    return EliminationOrder(entry_count, order)


def _order_by_fill(
    original: Graph, sizes: Sequence[int], keep: Collection[int], multipliers: list[float]
) -> EliminationOrder:
    """Repeatedly eliminate the variable whose new edges have the lowest weight, times its multiplier."""
    graph, get_size = {variable: clique.copy() for variable, clique in original.items()}, sizes.__getitem__

    def compute_score(variable: int) -> float:
        clique = graph[variable]
        return multipliers[variable] * sum([sizes[x] * sum(map(get_size, clique - graph[x])) for x in clique])

    scores = {variable: compute_score(variable) for variable in graph if variable not in keep}
    queue = [(score, variable) for variable, score in scores.items()]
    heapify(queue)
    entry_count, order = 0, []
    while scores:
        score, variable = heappop(queue)
        if scores.get(variable) != score:
            continue
        del scores[variable]
        order.append(variable)
        neighbors = graph.pop(variable)
        entry_count += math.prod(map(get_size, neighbors))
        neighbors.remove(variable)
        # A new edge lowers the score of the common neighbors of its ends.
        affected = neighbors.union(*(graph[x] & graph[y] for x in neighbors for y in neighbors - graph[x] if x < y))
        for neighbor in neighbors:
            graph[neighbor] |= neighbors
            graph[neighbor].remove(variable)
        for neighbor in affected & scores.keys():
            scores[neighbor] = score = compute_score(neighbor)
            heappush(queue, (score, neighbor))
    return EliminationOrder(entry_count, order)
