"""The variables that keep their initial value for ever, and the outputs that no variable reads."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ..mechanisms.ancestral_submodel import Mechanism, find_constant_value, get_parent_graph, substitute_constants
from ..mechanisms.logical_rule import LogicalRule
from ..mechanisms.tables import Definitions


def find_invariant_values(definitions: Definitions, initial: Mapping[str, int]) -> dict[str, int]:
    """Return the largest part of the label indices `initial` that the mechanisms preserve: a trap space."""
    children: dict[str, list[str]] = {}
    for name, parents in get_parent_graph(definitions).items():
        for parent in parents:
            children.setdefault(parent, []).append(name)
    invariant, pending = dict(initial), dict.fromkeys(initial)
    while pending:
        name = pending.popitem()[0]
        if not _is_preserved(definitions[name], invariant, invariant[name]):
            del invariant[name]
            pending |= {child: None for child in children.get(name, ()) if child in invariant}
    return invariant


def _is_preserved(mechanism: Mechanism, constants: Mapping[str, int], value: int) -> bool:
    parents, definition = mechanism
    if isinstance(definition, LogicalRule):
        return find_constant_value(substitute_constants(mechanism, constants)[1]) == value
    rows = definition[tuple(constants.get(str(parent), slice(None)) for parent in parents)]
    return bool(np.count_nonzero(rows) == np.count_nonzero(rows[..., value]))


def find_outputs(definitions: Definitions) -> list[str]:
    """Return the variables that affect no feedback loop, each after its parents. They forget their initial values."""
    graph = get_parent_graph(definitions)
    reader_counts = Counter(parent for parents in graph.values() for parent in parents)
    outputs = [name for name in graph if not reader_counts[name]]
    for name in outputs:  # the list grows during the loop
        reader_counts.subtract(graph[name])
        outputs += [parent for parent in graph[name] if not reader_counts[parent]]
    return outputs[::-1]
