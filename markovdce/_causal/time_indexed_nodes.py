"""Nodes (name, time), and the finite time window of a process's graph that decides d-separation among them."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.dependencies import DependencyStructure, find_ancestors
from .._core.state_space import Names, Values, is_timed, resolve_names, to_name_list
from .._models.system import System
from .._utils.errors import InputError
from .graph import build_macro_graph, build_micro_graph

if TYPE_CHECKING:
    import networkx as nx


def validate_nodes(nodes: Names, variables: Iterable[str], continuous: bool, role: str) -> list[Any]:
    """Return `nodes` as a list of distinct names and pairs (name, time). `role` is the parameter's name."""
    validated: list[Any] = []
    names = list(variables)
    for node in to_name_list(nodes):
        name, time = (node[0], node[1]) if is_timed(node) else (node, 0)
        resolve_names([name], names, f" in `{role}`")
        if not (isinstance(time, Real) and math.isfinite(time) and (continuous or time % 1 == 0)):
            raise InputError(f"The time of {node!r} must be {'a finite number' if continuous else 'an integer'}.")
        validated.append((name, time if continuous else int(time)) if is_timed(node) else name)
    if len(set(validated)) < len(validated):
        raise InputError(f"`{role}` contains a variable twice. Remove the duplicate.")
    return validated


class TimedQuery(NamedTuple):
    """The arguments of a query on a system with time, divided by whether their keys have a time."""

    targets: list[Any]
    permanent_do: dict[Any, Any]
    timed_do: dict[Any, Any]
    timed_given: dict[Any, Any]
    long_run_given: dict[Any, Any]


def parse_timed_query(system: System, targets: Names, do: Values, given: Values, start: object) -> TimedQuery:
    """Validate the names and times of a query."""

    def split_by_timing(assignments: Values, role: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
        nodes = validate_nodes(list(assignments), system.variables, system.continuous, role)
        pairs = list(zip(nodes, assignments.values(), strict=True))
        return {n: v for n, v in pairs if is_timed(n)}, {n: v for n, v in pairs if not is_timed(n)}

    nodes = validate_nodes(targets, system.variables, system.continuous, "targets")
    timed = [node for node in nodes if is_timed(node)]
    (timed_do, permanent_do), (timed_given, long_run_given) = split_by_timing(do, "do"), split_by_timing(given, "given")
    if timed and (len(timed) < len(nodes) or long_run_given):
        raise InputError(
            "A name without a time in `targets` or `given` refers to the long run, which has no joint distribution "
            "with a target at a finite time. Give each variable a time, as (name, t)."
        )
    if conflicts := [name for name, _ in timed_do if name in permanent_do or name in system.get_fixed_values()]:
        raise InputError(f"`do` sets {conflicts[0]!r} both permanently and at a single time. Remove one of the two.")
    if start is not None and (early := [node for node in (*timed, *timed_do, *timed_given) if node[1] < 0]):
        raise InputError(f"{early[0]} is before `start`, which is at time 0. Times must be >= 0.")
    return TimedQuery(nodes, permanent_do, timed_do, timed_given, long_run_given)


def build_window_graph(
    structure: DependencyStructure, continuous: bool, *node_lists: Sequence[Any]
) -> tuple[nx.DiGraph, list[list[Any]]]:
    """Return a graph that contains every path among the source, target and given `node_lists`, and their nodes."""
    import networkx as nx

    times = sorted({node[1] for nodes in node_lists for node in nodes if is_timed(node)})
    if not times:
        return build_macro_graph(structure), [list(nodes) for nodes in node_lists]
    names = {node[0] if is_timed(node) else node for nodes in node_lists for node in nodes}
    structure = _restrict_to_ancestors(structure, names)
    structure = _discretize_time(structure) if continuous else structure
    depth = _compute_ancestor_depth(structure)
    future_steps = depth * any(not is_timed(node) for nodes in node_lists[1:] for node in nodes)
    if continuous:  # only the order of the times matters
        past = [times[0] - lag for lag in range(depth, 0, -1)]
        node_times = [*past, *times, *(times[-1] + 1 + offset for offset in range(future_steps))]
        graph = build_micro_graph(structure, range(len(node_times)))
        graph = nx.relabel_nodes(graph, lambda node: (node[0], node_times[node[1]]))
    else:
        graph = build_micro_graph(structure, range(times[0] - depth, times[-1] + future_steps + 1))
    processes = [[node for node in graph if node[0] in nodes] for nodes in node_lists]
    return graph, [[*filter(is_timed, nodes), *process] for nodes, process in zip(node_lists, processes, strict=True)]


def _restrict_to_ancestors(structure: DependencyStructure, names: set[str]) -> DependencyStructure:
    ancestors = find_ancestors({name: [p for p, _ in parents] for name, parents in structure.parents.items()}, names)
    groups = ([name for name in group if name in ancestors] for group in structure.shared_noise)
    retained = {name: parents for name, parents in structure.parents.items() if name in ancestors}
    return DependencyStructure(retained, [group for group in groups if len(group) > 1])


def _discretize_time(structure: DependencyStructure) -> DependencyStructure:
    """Return the structure of a continuous-time process at sample times, between which every path transmits."""
    graph = build_macro_graph(structure)
    parents = {
        name: [(cause, -1) for cause in find_ancestors(graph.pred, [name]) if cause in structure.parents]
        for name in structure.parents
    }
    groups = {tuple(n for n in structure.parents if n in find_ancestors(graph.succ, [cause])) for cause in graph}
    return DependencyStructure(parents, sorted(group for group in groups if len(group) > 1))


def _compute_ancestor_depth(structure: DependencyStructure) -> int:
    """Return the number of past steps in which a new common ancestor can appear: until the ancestor sets repeat."""
    index = {name: position for position, name in enumerate(structure.parents)}
    links = [(index[name], index[parent], -step) for name in index for parent, step in structure.parents[name]]
    length = max((delay for _, _, delay in links), default=0) + 1
    # window[k, i, j]: variable j, k steps before the step being expanded, is an ancestor of starting node i.
    window = np.eye(length * len(index), dtype=bool).reshape(-1, length, len(index)).swapaxes(0, 1).copy()
    visited: set[bytes] = set()
    while (key := np.packbits(window).tobytes()) not in visited and len(visited) <= window[0].size * length:
        visited.add(key)
        for _ in range(1 + sum(delay == 0 for _, _, delay in links)):
            for child, parent, delay in links:
                window[delay, :, parent] |= window[0, :, child]
        window = np.concatenate([window[1:], np.zeros_like(window[:1])])
    return len(visited) + length
