"""The adapter to pgmpy. Importing pgmpy takes seconds, so it is deferred until a network is built."""

import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.state_space import Variables
from .._utils.errors import Error, InputError, format_names
from .bayesian_network import MAX_ROW_SUM_ERROR, NEGLIGIBLE_ROW_SUM_ERROR, BayesianNetwork, NetworkNode

if TYPE_CHECKING:
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork

    from .mechanisms.tables import Mechanisms


class _CachedNode(NamedTuple):
    node: NetworkNode
    fingerprint: object


_node_caches: dict[int, dict[Any, _CachedNode]] = {}  # by the id of a live network, because pgmpy's hash is mutable


@contextmanager
def _import_pgmpy() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pgmpy emits FutureWarning on import
        try:
            import pgmpy  # noqa: F401
        except ImportError:
            raise Error(
                "Bayesian networks in Python need pgmpy, which is not installed. pgmpy 1.1.2 does not support Python "
                "3.15: install markovdce on Python 3.14. The `markovdce` command reads BIF files without pgmpy."
            ) from None
        yield


def _is_pgmpy_model(model: object, class_name: str) -> bool:
    return "pgmpy.models" in sys.modules and isinstance(model, getattr(sys.modules["pgmpy.models"], class_name))


def is_network(model: object) -> bool:
    """Return whether `model` is a BayesianNetwork or a pgmpy DiscreteBayesianNetwork, without importing pgmpy."""
    return isinstance(model, BayesianNetwork) or _is_pgmpy_model(model, "DiscreteBayesianNetwork")


def read_nodes(
    network: BayesianNetwork | DiscreteBayesianNetwork, names: Iterable[Any], cut: Iterable[Any] = ()
) -> dict[Any, NetworkNode]:
    """Return the nodes `names` and their ancestors in the graph without the edges into `cut`."""
    cached = _node_caches.get(id(network))
    if cached is None:
        cached = _node_caches[id(network)] = {}
        weakref.finalize(network, _node_caches.pop, id(network))
    reader = _BayesianNetworkReader(network) if isinstance(network, BayesianNetwork) else _PgmpyReader(network)
    nodes, new_nodes, names, cut = {}, {}, list(names), set(cut)
    pending = names.copy()
    while pending:
        if (name := pending.pop()) in nodes:
            continue
        if (entry := cached.get(name)) is None:
            nodes[name] = new_nodes[name] = reader.read_node(name)
        elif entry.fingerprint == reader.get_fingerprint(name):
            nodes[name] = entry.node
        else:
            cached.clear()
            return read_nodes(network, names, cut)
        if name not in cut:
            pending += nodes[name].parents
    for name, node in _normalize_tables(new_nodes).items():
        nodes[name], cached[name] = node, _CachedNode(node, reader.copy_fingerprint(name))
    return nodes


class _BayesianNetworkReader:
    """A BayesianNetwork is immutable, so its nodes need no fingerprints."""

    def __init__(self, network: BayesianNetwork):
        self.read_node = network.nodes.__getitem__

    def get_fingerprint(self, name: Any) -> None:
        return None

    copy_fingerprint = get_fingerprint


class _PgmpyReader:
    def __init__(self, network: DiscreteBayesianNetwork):
        self._tables, self._get_parents = {cpd.variable: cpd for cpd in network.cpds}, network.predecessors

    def get_fingerprint(self, name: Any) -> tuple[Any, ...] | None:
        """Return all that `read_node` uses of a node, which the caller may have modified since the last query."""
        if (cpd := self._tables.get(name)) is None:
            return None
        return cpd.values.tobytes(), [*cpd.variables], [*self._get_parents(name)], cpd.state_names

    def copy_fingerprint(self, name: Any) -> tuple[Any, ...]:
        *parts, state_names = self.get_fingerprint(name) or ()
        return *parts, {variable: copy(labels) for variable, labels in state_names.items()}

    def read_node(self, name: Any) -> NetworkNode:
        if name not in self._tables or set(self._tables[name].variables[1:]) != set(self._get_parents(name)):
            raise InputError(f"Node {name!r} has no table over its parents in the graph. Add it with add_cpds.")
        return _read_table(self._tables[name], self._get_labels)

    def _get_labels(self, name: Any) -> list[Any] | None:
        return self._tables[name].state_names[name] if name in self._tables else None


def _normalize_tables(nodes: dict[Any, NetworkNode]) -> dict[Any, NetworkNode]:
    """Return `nodes` with rounded rows normalized. Most tables are small, so all are checked in one operation."""

    def compute_row_sum_error(batch: Collection[NetworkNode]) -> float:
        entries = np.concatenate([node.table for node in batch], axis=None)
        starts, offset = list[int](), 0
        for _, _, table in batch:
            starts += range(offset, offset + table.size, table.shape[-1])
            offset += table.size
        return float(abs(np.add.reduceat(entries, starts) - 1).max()) if entries.min() >= 0 else np.inf

    if not nodes or compute_row_sum_error(nodes.values()) <= NEGLIGIBLE_ROW_SUM_ERROR:
        return nodes
    normalized = dict(nodes)
    for name, node in nodes.items():
        if (error := compute_row_sum_error([node])) > MAX_ROW_SUM_ERROR:
            raise InputError(f"The table of {name!r} must be nonnegative and sum to 1 for each value of its parents.")
        if error > NEGLIGIBLE_ROW_SUM_ERROR:
            normalized[name] = node._replace(table=node.table / node.table.sum(-1, keepdims=True))
    return normalized


def _read_table(cpd: TabularCPD, get_labels: Callable[[Any], list[Any] | None]) -> NetworkNode:
    """Return the node of `cpd`, with the states of each variable in the order of `get_labels`."""
    name, *parents = cpd.variables
    table = np.array(cpd.values.transpose(*range(1, 1 + len(parents)), 0), dtype=float, order="C")
    for axis, variable in enumerate([*parents, name]):
        labels = cpd.state_names[variable]
        if labels != (declared := get_labels(variable) or labels):
            default_labels = list(range(len(declared)))
            if set(labels) == set(declared):
                table = table.take([labels.index(label) for label in declared], axis)
            elif len(labels) != len(declared) or default_labels not in (labels, declared):
                raise InputError(
                    f"The table of {name!r} gives {variable!r} the states {format_names(labels)}, but another table "
                    f"gives it {format_names(declared)}. Use the same states in both."
                )
    return NetworkNode(list(get_labels(name) or cpd.state_names[name]), parents, table)


def build_network(nodes: Mapping[Any, NetworkNode]) -> DiscreteBayesianNetwork:
    """Return the pgmpy network of `nodes`, which must be acyclic."""
    with _import_pgmpy():
        from networkx import DiGraph
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork

    # pgmpy's `add_edge` and `add_cpds` scan the network on each call, which takes quadratic time.
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(nodes)
    DiGraph.add_edges_from(network, BayesianNetwork(nodes).list_edges(), weight=None)
    for name, (labels, parents, table) in nodes.items():
        states = {member: list(nodes[member].labels) for member in (name, *parents)}
        values = table.reshape(-1, len(labels)).T
        network.cpds.append(TabularCPD(name, len(labels), values, parents, table.shape[:-1], state_names=states))
    return network


def convert_to_pgmpy(network: BayesianNetwork) -> DiscreteBayesianNetwork:
    """Return `network` as pgmpy's BIF reader does: the nodes in their order, and the tables sorted by name."""
    result = build_network(network.nodes)
    result.name = network.name
    result.cpds.sort(key=lambda cpd: cpd.variable)
    return result


def read_dynamic_network(network: DynamicBayesianNetwork) -> tuple[Variables, Mechanisms]:
    """Return the variables and mechanisms of a dynamic Bayesian network."""
    if not _is_pgmpy_model(network, "DynamicBayesianNetwork"):
        raise InputError(
            f"from_pgmpy takes a pgmpy DynamicBayesianNetwork, not a {type(network).__name__}. "
            "Pass a static network directly to md.query."
        )
    tables: dict[tuple[Any, int], TabularCPD] = {}
    for cpd in network.cpds:
        name, slice_index = cpd.variable[0], cpd.variable[1]
        if not _is_automatic_copy(cpd, tables.get((name, 1 - slice_index))):
            tables[name, slice_index] = cpd
    labels: dict[Any, list[Any]] = {}
    for (name, _), cpd in sorted(tables.items(), key=lambda item: -item[0][1]):
        if name not in labels or labels[name] == list(range(len(labels[name]))):  # pgmpy's default labels
            labels[name] = cpd.state_names[cpd.variable]
    nodes = _normalize_tables({key: _read_table(cpd, lambda node: labels.get(node[0])) for key, cpd in tables.items()})
    lagged = {child[0] for parent, child in network.edges if parent[1] < child[1]}
    variables, mechanisms = {}, {}
    for name in dict.fromkeys(node[0] for node in network):
        slice_index = 1 if (name, 1) in nodes or name in lagged else 0  # pgmpy falls back to slice 0
        if (name, slice_index) not in nodes:
            raise InputError(f"Node {(name, 1)!r} has no table. Add it with add_cpds.")
        variables[str(name)], parents, table = nodes[name, slice_index]
        mechanisms[str(name)] = ([(str(parent[0]), parent[1] - slice_index) for parent in parents], table)
    return variables, mechanisms


def _is_automatic_copy(cpd: TabularCPD, original: TabularCPD | None) -> bool:
    """Return whether `initialize_initial_state` made `cpd` from `original`, the earlier table of the other slice.

    Such a copy relabels the axes with the parents in the order of the edges, without transposing the values. It
    is recognized by the identical values, and by the state names of the original's node, which it inherits.
    """
    return (
        original is not None
        and original.variable in cpd.state_names
        and all(node[1] == table.variable[1] for table in (cpd, original) for node in table.variables)
        and {node[0] for node in cpd.variables} == {node[0] for node in original.variables}
        and np.array_equal(np.ravel(cpd.values), np.ravel(original.values))
    )
