"""The graphical criteria for the existence of a natural causal effect (Chicharro and Ledberg 2012)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from .._chain.approximation.lumped_chain import LumpedChain
from .._core.dependencies import DependencyStructure
from .._core.state_space import Names, Values, is_timed, resolve_names
from .._models.system import System
from .._utils.display import format_html_text
from .._utils.errors import InputError, format_names
from .d_separation import PathStep, find_adjustment_set, find_back_door_path, find_reachable_nodes
from .graph import CausalModel, find_fine_graph, get_causal_structure
from .time_indexed_nodes import build_window_graph, validate_nodes

if TYPE_CHECKING:
    import networkx as nx

_MAX_DISPLAYED_NODES = 12


@dataclass(frozen=True)
class Verdict:
    """The result of `has_natural_effect`. It is true if the natural effect exists.

    Parameters
    ----------
    exists : bool
        Whether the natural effect exists.
    reason : str
        An explanation of the decision.
    path : tuple, optional
        The nodes of the path that violates a criterion. It is empty if the effect exists.
    hold : tuple or None, optional
        An adjustment set: with these variables as `given`, a conditional effect exists. It is None if the effect
        exists already, or if there is no such set.
    """

    exists: bool
    reason: str
    path: tuple[Any, ...] = ()
    hold: tuple[Any, ...] | None = None

    def __bool__(self) -> bool:
        return self.exists

    def __repr__(self) -> str:
        return f"{'Yes' if self.exists else 'No'}. {self.reason}"

    def _repr_html_(self) -> str:
        return format_html_text(repr(self))


def has_natural_effect(model: CausalModel, *, source: Names, target: Names, given: Names | Values = ()) -> Verdict:
    r"""Decide from the causal graph whether a natural causal effect of `source` on `target` exists.

    It exists if conditioning on the source :math:`y` equals intervening on it, given the variables :math:`z`:

    .. math:: p(x \mid \mathrm{do}(y), z) = p(x \mid y, z)

    The criteria are that `given` blocks every back-door path (existence), and that the source does not act on
    `given` (maintenance of the natural distribution).

    Parameters
    ----------
    model : MarkovChain, model, pgmpy network or networkx.DiGraph
        Only its causal graph is used.
    source, target : str, tuple or sequence of these
        In a dynamical system, a name stands for an entire process, and ``(name, t)`` for the variable of the
        stationary process at time `t`.
    given : str, tuple, sequence of these or mapping, optional
        The conditioning variables. Of a mapping, only the keys are used.

    Returns
    -------
    Verdict

    Raises
    ------
    InputError
        If a name is unknown, `source` or `target` is empty, or the arguments overlap.

    References
    ----------
    Chicharro and Ledberg (2012), Eqs. 2 and 9 (existence), and 5 and 11 (maintenance).

    Examples
    --------
    >>> import markovdce as md, networkx as nx
    >>> md.has_natural_effect(nx.DiGraph(["zy", "zx", "yx"]), source="y", target="x")
    No. The path y <- z -> x is open, so conditioning on y differs from intervening. Given z, the effect exists.
    """
    structure = get_causal_structure(model)
    roles = {"source": source, "target": target, "given": list(given) if isinstance(given, Mapping) else given}
    if isinstance(structure, DependencyStructure):
        assert isinstance(model, System)
        node_lists = [validate_nodes(nodes, structure.parents, model.continuous, role) for role, nodes in roles.items()]
        graph, (sources, targets, conditioned) = build_window_graph(structure, model.continuous, *node_lists)
        if not any(map(is_timed, chain.from_iterable(node_lists))) and (fine_graph := find_fine_graph(model)):
            assert isinstance(model, LumpedChain)
            others = [name for name in structure.parents if name not in (*sources, *targets)]
            graph = _hide_fine_processes(fine_graph, [name for name in others if not model.is_fully_observed(name)])
    else:
        graph = structure
        sources, targets, conditioned = node_lists = [
            resolve_names(nodes, list(graph), f" in `{role}`") for role, nodes in roles.items()
        ]
    if isinstance(model, System):
        constants = set(model.get_structure().constant_variables)
        nodes = [node for node in graph if (node[0] if is_timed(node) else node) in constants]
        graph.remove_edges_from(list(graph.out_edges(set(nodes) - set(sources))))
    if not sources or not targets:
        raise InputError("`source` and `target` must each name at least one variable.")
    # Conditioning a process on its own past is valid input, and gives a negative verdict.
    is_dynamic = isinstance(structure, DependencyStructure)
    target_past = [node for node in node_lists[2] if is_dynamic and node in node_lists[1] and not is_timed(node)]
    target_overlap = set() if target_past else set(targets) & set(conditioned)
    if overlap := list(set(sources) & {*targets, *conditioned} | target_overlap):
        raise InputError(
            f"{format_names(overlap)} is in more than one of `source`, `target` and `given`. They must be disjoint."
        )
    source_text, descendants = _format_nodes(node_lists[0]), find_reachable_nodes(graph.succ, sources)
    if target_past:
        path = [(target_past[0], False)]
        reason = (
            f"Given the past of {_format_nodes(target_past)}, the interventions on {source_text} would have to "
            "depend on the target itself (Eq. 11), so this is not an effect of one subsystem on the other. A "
            "conditional effect can exist at a single step: name the variables as (name, t)."
        )
    elif affected := [node for node in conditioned if node in descendants]:
        path = _trace_directed_path(descendants, affected[0])
        reason = (
            f"The path {_format_path(path)} makes {_format_node(affected[0])} an effect of the source, so "
            "interventions that depend on it cannot maintain the natural distribution."
        )
    elif path := find_back_door_path(graph, sources, targets, conditioned):
        reason = f"The path {_format_path(path)} is open, so conditioning on {source_text} differs from intervening."
    else:
        condition = f", given {_format_nodes(node_lists[2])}" if conditioned else ""
        pair = f"from {source_text} to {_format_nodes(node_lists[1])}{condition}"
        return Verdict(True, f"No back-door path is open {pair}, so conditioning equals intervening.")
    adjustment_set = find_adjustment_set(graph, sources, targets, conditioned)
    if adjustment_set is None:
        return Verdict(False, f"{reason} No adjustment set exists.", tuple(node for node, _ in path))
    condition = f"Given {_format_nodes(adjustment_set)}" if adjustment_set else "Without conditioning"
    reason += f" {condition}, the effect exists."
    return Verdict(False, reason, tuple(node for node, _ in path), tuple(adjustment_set))


def _hide_fine_processes(graph: nx.DiGraph, names: list[str]) -> nx.DiGraph:
    """Return `graph` with each of `names` as a measurement of a hidden process, so that it blocks no path."""
    import networkx as nx

    hidden = {name: f"fine state of {name}" for name in names}
    graph = nx.relabel_nodes(graph, hidden)
    graph.add_nodes_from(hidden.values(), hidden=True)
    graph.add_edges_from(zip(hidden.values(), names, strict=True))
    return graph


def _trace_directed_path(predecessors: dict[Any, Any], node: Any) -> list[PathStep]:
    path = []
    while node is not None:
        path.append((node, True))
        node = predecessors[node]
    return path[::-1]


def _format_node(node: Any) -> str:
    return f"({node[0]}, {node[1]})" if is_timed(node) else str(node)


def _format_nodes(nodes: list[Any]) -> str:
    suffix = f" and {len(nodes) - _MAX_DISPLAYED_NODES:,} more" if len(nodes) > _MAX_DISPLAYED_NODES else ""
    return ", ".join(map(_format_node, nodes[:_MAX_DISPLAYED_NODES])) + suffix


def _format_path(path: list[PathStep]) -> str:
    parts = [f"{'->' if forward else '<-'} {_format_node(node)}" for node, forward in path]
    parts[0] = _format_node(path[0][0])
    if len(parts) > _MAX_DISPLAYED_NODES:
        parts[_MAX_DISPLAYED_NODES - 3 : -2] = ["..."]
    return " ".join(parts)
