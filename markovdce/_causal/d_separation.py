"""Open back-door paths in a graph, and adjustment sets that block them. Every search takes linear time."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import networkx as nx

type PathStep = tuple[Any, bool]  # a node, and whether the path enters it in the direction of the edge


def find_reachable_nodes(
    neighbors: Mapping[Any, Iterable[Any]], roots: Iterable[Any], stop_nodes: Collection[Any] = ()
) -> dict[Any, Any]:
    """Map each node reachable from `roots` to its predecessor on a shortest path. `stop_nodes` are not expanded."""
    predecessors = dict.fromkeys(roots)
    queue = deque(predecessors)
    while queue:
        if (node := queue.popleft()) not in stop_nodes:
            unvisited = [neighbor for neighbor in neighbors[node] if neighbor not in predecessors]
            predecessors.update(dict.fromkeys(unvisited, node))
            queue.extend(unvisited)
    return predecessors


def _search_open_paths(
    graph: nx.DiGraph, roots: Iterable[Any], given: set[Any], source: set[Any]
) -> dict[PathStep, PathStep | None]:
    """Return the search tree of the paths from `roots` that `given` leaves open, ignoring edges out of `source`."""
    open_colliders = find_reachable_nodes(graph.pred, given, source).keys() - source  # the ancestors of `given`
    predecessors: dict[PathStep, PathStep | None] = {(node, False): None for node in roots}
    queue = deque(predecessors)
    while queue:
        node, forward = step = queue.popleft()
        next_steps = [] if node in given or node in source else [(child, True) for child in graph.successors(node)]
        if node in open_colliders if forward else node not in given:
            next_steps += [(parent, False) for parent in graph.predecessors(node) if parent not in source]
        for neighbor in next_steps:
            if neighbor not in predecessors:
                predecessors[neighbor] = step
                queue.append(neighbor)
    return predecessors


def find_back_door_path(
    graph: nx.DiGraph, source: list[Any], target: list[Any], given: Iterable[Any]
) -> list[PathStep]:
    """Return a shortest open back-door path from `source` to `target`, or an empty list."""
    predecessors, targets = _search_open_paths(graph, source, set(given), set(source)), set(target)
    path, step = [], next((step for step in predecessors if step[0] in targets), None)
    while step is not None:
        path.append(step)
        step = predecessors[step]
    return path[::-1]


def find_adjustment_set(graph: nx.DiGraph, source: list[Any], target: list[Any], given: list[Any]) -> list[Any] | None:
    """Return a minimal set that blocks every back-door path and retains `given` where admissible, or None."""
    hidden = (node for node, is_hidden in graph.nodes(data="hidden") if is_hidden)
    forbidden = {*find_reachable_nodes(graph.succ, source), *target, *hidden}
    for retained in ([node for node in given if node not in forbidden], []):
        candidates = set(find_reachable_nodes(graph.pred, [*source, *target, *retained])) - forbidden
        if not find_back_door_path(graph, source, target, candidates):
            for endpoints in (target, source):  # select the minimal set that is nearest to the target
                reached = _search_open_paths(graph, endpoints, candidates, set(source))
                candidates = {node for node, _ in reached if node in candidates} | set(retained)
            return [node for node in graph if node in candidates]
    return None
