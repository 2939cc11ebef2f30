"""Unrolling of a chain into the nodes of a Bayesian network."""

import math
from typing import Any

import numpy as np

from .._core.dependencies import format_hidden_cause
from .._core.state_space import Name, StateSpace
from .._utils import memory
from .._utils.arrays import Array
from .._utils.errors import Undefined
from .bayesian_network import NetworkNode
from .dependency_analysis import compute_next_distribution, find_dependent_groups, find_minimal_parents
from .interventions.transition_replacement import get_product_index
from .mechanisms.tables import has_instantaneous_parents, to_timed_parent
from .protocols import Chain


def unroll_chain(chain: Chain, initial: Array, steps: int) -> dict[Any, NetworkNode]:
    """Return the nodes (name, t) for t from 0 to `steps`, and a hidden root node with the distribution `initial`.

    Variables with dependent next values share a hidden parent, so an intervention on one leaves the others unchanged.
    """
    space = chain.space
    if chain.continuous:
        raise Undefined("A chain in continuous time has no steps to unroll. Use md.query on the chain itself.")
    space.require_memory(4 * sum(space.shape), "The first slice")
    first_time = -1 if chain.rules and has_instantaneous_parents(chain.rules) else 0
    root = ("hidden state", first_time)
    nodes: dict[Any, NetworkNode] = {root: NetworkNode(range(space.size), [], initial)}
    for axis in space.names:
        name, offset = axis if isinstance(axis, tuple) else (axis, 0)
        nodes[name, first_time + offset] = _build_projection_node(space, axis, root)
    for time in range(first_time + 1, steps + 1):
        for name, (inputs, table) in (chain.mechanisms or {}).items():
            parent_nodes = [(parent, time + step) for parent, step in map(to_timed_parent, inputs)]
            nodes[name, time] = NetworkNode(space.labels[name], parent_nodes, table)
    if chain.mechanisms is None:
        groups = find_dependent_groups(chain)
        independent = space.get_other_names([name for shared in groups for name in shared])
        for group in groups + [[name] for name in independent]:
            parents = find_minimal_parents(chain, group)
            group_space = StateSpace({name: space.labels[name] for name in group})
            table = _build_group_table(chain, group, parents)
            node_name = group[0] if len(group) == 1 else format_hidden_cause(group)
            for time in range(1, steps + 1):
                labels = range(group_space.size) if len(group) > 1 else space.labels[group[0]]
                nodes[node_name, time] = NetworkNode(labels, [(parent, time - 1) for parent in parents], table)
                if len(group) > 1:
                    nodes |= {
                        (name, time): _build_projection_node(group_space, name, (node_name, time)) for name in group
                    }
    return nodes


def _build_projection_node(space: StateSpace, name: Name, hidden: tuple[Name, int]) -> NetworkNode:
    """Return the deterministic node for `name`, whose parent `hidden` takes the states of `space` as values."""
    return NetworkNode(space.labels[name], [hidden], np.eye(len(space.labels[name]))[space.get_column(name)])


def _build_group_table(chain: Chain, group: list[Name], parents: list[Name]) -> Array:
    space, transitions = chain.space, compute_next_distribution(chain, group)
    shape = [*(len(space.labels[parent]) for parent in parents), transitions.shape[1]]
    memory.require_bytes(16 * math.prod(shape), f"The table of {group}")
    rows, states = np.unique(get_product_index(space, parents), return_index=True)
    if len(rows) < math.prod(shape[:-1]):
        raise Undefined(
            f"A network needs the distribution of {group} for all values of {parents}, but the chain lists only some. "
            "Use md.query on the chain itself."
        )
    return transitions[states].toarray().reshape(shape)
