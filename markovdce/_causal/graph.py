"""Causal graphs at three scales (Chicharro and Ledberg 2012, Fig. 3)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.bayesian_network import BayesianNetwork
from .._core.dependencies import DependencyStructure, format_hidden_cause
from .._models.system import System
from .._utils import memory
from .._utils.errors import InputError, make_unknown_error
from .._utils.validation import validate_integer

if TYPE_CHECKING:
    import networkx as nx

type CausalModel = System | BayesianNetwork | nx.DiGraph  # a pgmpy network is a DiGraph


def causal_graph(system: CausalModel, scale: str = "macro", steps: int = 3) -> nx.DiGraph:
    """Build the graph of the direct causal influences in a system.

    Parameters
    ----------
    system : MarkovChain, model, pgmpy network or networkx.DiGraph
        A model without time has the same graph at every scale.
    scale : {"macro", "meso", "micro"}, default "macro"
        At "macro", a node is an entire process, and there are no self-loops. At "meso", the nodes are
        ``(name, "past")`` and ``(name, "next")``. At "micro", they are ``(name, t)``.
    steps : int, default 3
        The last time `t` of the "micro" graph, which starts at 0.

    Returns
    -------
    networkx.DiGraph
        Variables with dependent noise have a common cause, which is a node with the attribute ``hidden``.
        The "macro" graph of a chain from `lump_states` omits the edges that only lumping has added.

    References
    ----------
    Chicharro and Ledberg (2012), Figure 3.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, {"x": 2, "y": 2})
    >>> list(md.causal_graph(chain).edges)
    [('y', 'x')]
    """
    if scale not in ("macro", "meso", "micro"):
        raise make_unknown_error("scale", scale, ["macro", "meso", "micro"])
    structure = get_causal_structure(system)
    if isinstance(structure, DependencyStructure):
        if scale == "micro":
            return build_micro_graph(structure, range(validate_integer(steps, "steps") + 1))
        if scale == "meso":
            return _build_meso_graph(structure)
        return find_fine_graph(system) or build_macro_graph(structure)
    return structure


def get_causal_structure(model: CausalModel) -> DependencyStructure | nx.DiGraph:
    """Return the dependency structure of a dynamical system, or the graph of a static model."""
    import networkx as nx

    if isinstance(model, System):
        structure = model.get_structure()
        if model.continuous:  # each variable depends on its own past
            extended = {name: list({(name, -1), *parents}) for name, parents in structure.parents.items()}
            structure = structure._replace(parents=extended)
        return build_macro_graph(structure) if structure.is_static else structure
    if isinstance(model, BayesianNetwork):
        return _build_graph(model.nodes, model.list_edges(), {})
    if not isinstance(model, nx.DiGraph):
        raise InputError(
            f"A {type(model).__name__} has no causal structure. Pass a system, a pgmpy network or a networkx DiGraph."
        )
    if undirected_edges := sorted(getattr(model, "undirected_edges", ()), key=str):  # a pgmpy PDAG
        raise InputError(
            f"The edge {undirected_edges[0]!r} has no direction, so the graph does not determine the causal "
            "structure. Orient every edge, for example with `to_dag()`."
        )
    graph = nx.DiGraph()
    graph.add_nodes_from(model.nodes(data=True))
    graph.add_nodes_from(getattr(model, "latents", ()), hidden=True)
    for cause, effect, edge_type in model.edges(data="type"):
        if edge_type == "bidirected":  # a pgmpy ADMG stores a hidden common cause as two opposite edges
            graph.add_node(hidden_cause := format_hidden_cause(sorted([cause, effect], key=str)), hidden=True)
            graph.add_edges_from([(hidden_cause, cause), (hidden_cause, effect)])
        else:
            graph.add_edge(cause, effect)
    return graph


def find_fine_graph(model: CausalModel) -> nx.DiGraph | None:
    """Return the graph of the fine processes behind a lumped chain if lumping has added edges, and otherwise None.

    Such an edge is no causal influence. For example, a target reveals the part of its driver that the groups omit.
    """
    if not isinstance(model, LumpedChain) or (structure := model.get_fine_structure()) is None:
        return None
    graph = build_macro_graph(structure)
    return None if build_macro_graph(model.get_structure()).edges <= graph.edges else graph


def _build_graph(nodes: Iterable[Any], edges: Iterable[tuple[Any, Any]], hidden: dict[Any, list[Any]]) -> nx.DiGraph:
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    graph.add_nodes_from(hidden, hidden=True)
    graph.add_edges_from((cause, effect) for cause, effects in hidden.items() for effect in effects)
    return graph


def _list_lagged_edges(structure: DependencyStructure) -> list[tuple[str, int, str]]:
    """Return the triples (parent, time offset, child) in a deterministic order."""
    order = {name: position for position, name in enumerate(structure.parents)}
    links = [(parent, step, name) for name, parents in structure.parents.items() for parent, step in parents]
    return sorted(links, key=lambda edge: (order[edge[0]], order[edge[2]], -edge[1]))


def build_macro_graph(structure: DependencyStructure) -> nx.DiGraph:
    """Return the graph with one node for each variable, without self-loops."""
    edges = [(parent, name) for parent, _, name in _list_lagged_edges(structure) if parent != name]
    hidden_causes = {format_hidden_cause(group): list(group) for group in structure.shared_noise}
    return _build_graph(structure.parents, edges, hidden_causes)


def _build_meso_graph(structure: DependencyStructure) -> nx.DiGraph:
    links, stages = _list_lagged_edges(structure), ("past", "next")
    edges = [((parent, "past"), (name, "past")) for parent, _, name in links if parent != name]
    edges += [((parent, "past" if step else "next"), (name, "next")) for parent, step, name in links]
    nodes = ((name, stage) for stage in stages for name in structure.parents)
    return _build_graph(nodes, edges, _list_hidden_causes(structure, stages))


def build_micro_graph(structure: DependencyStructure, times: range) -> nx.DiGraph:
    """Return the graph with one node (name, t) for each variable and each t in `times`."""
    links = _list_lagged_edges(structure)
    memory.require_bytes(600 * len(times) * (len(links) + len(structure.parents)), f"A graph of {len(times):,} steps")
    edges = (((p, time + step), (name, time)) for time in times for p, step, name in links if time + step in times)
    nodes = ((name, time) for time in times for name in structure.parents)
    return _build_graph(nodes, edges, _list_hidden_causes(structure, times))


def _list_hidden_causes(structure: DependencyStructure, times: Iterable[Any]) -> dict[Any, list[Any]]:
    return {
        (format_hidden_cause(group), time): [(name, time) for name in group]
        for time in times
        for group in structure.shared_noise
    }
