"""Restriction of mechanisms to the ancestors of some variables, and substitution of constant variables."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from ..._core.dependencies import find_ancestors
from ..._core.state_space import Name
from .logical_rule import LogicalRule
from .tables import Definition, Definitions, get_table, to_timed_parent

type Mechanism = tuple[tuple[Name, ...], Definition]

MAX_ANALYZED_ROWS = 2**16  # a rule with a larger table is simplified as an expression


def restrict_mechanisms(mechanisms: Definitions, names: Collection[Name], fold_constants: bool) -> Definitions:
    """Return the mechanisms of `names` and their ancestors. `fold_constants` substitutes other constant variables."""
    submodel = select_ancestors(mechanisms, names)
    while fold_constants and (constants := find_constants(submodel, names)):
        submodel = select_ancestors({name: substitute_constants(submodel[name], constants) for name in submodel}, names)
    return submodel


def select_ancestors(mechanisms: Definitions, names: Collection[Name]) -> Definitions:
    """Return the mechanisms of `names` and of their ancestors."""
    ancestors = find_ancestors(get_parent_graph(mechanisms), map(str, names))
    return {name: mechanism for name, mechanism in mechanisms.items() if name in ancestors}


def get_parent_graph(mechanisms: Definitions) -> dict[str, list[str]]:
    """Return the variables that each mechanism reads, at any time offset."""
    return {name: [to_timed_parent(parent)[0] for parent in parents] for name, (parents, _) in mechanisms.items()}


def find_constants(mechanisms: Definitions, excluded: Collection[Name] = ()) -> dict[str, int]:
    """Return the label index of each variable that has only one possible next value."""
    constants = {}
    for name, (_, definition) in mechanisms.items():
        if name not in excluded and (index := find_constant_value(definition)) is not None:
            constants[name] = index
    return constants


def find_constant_value(definition: Definition) -> int | None:
    """Return the only possible next label index, if there is one."""
    if isinstance(definition, LogicalRule) and (0 < definition.noise < 1 or not has_small_table(definition)):
        return None
    table = get_table(definition)
    possible = np.flatnonzero(table.reshape(-1, table.shape[-1]).any(axis=0))
    return int(possible[0]) if len(possible) == 1 and table.shape[-1] > 1 else None


def is_positive(definition: Definition) -> bool:
    """Return whether noise makes every next value possible, whatever the parents' values."""
    return bool(0 < definition.noise < 1 if isinstance(definition, LogicalRule) else definition.all())


def has_small_table(definition: Definition) -> bool:
    return not isinstance(definition, LogicalRule) or math.prod(definition.parent_sizes) <= MAX_ANALYZED_ROWS


def substitute_constants(mechanism: Mechanism, constants: Mapping[str, int]) -> Mechanism:
    """Replace the parents in `constants` by their label indices, and remove the parents that no longer matter."""
    parents, definition = mechanism
    names = [to_timed_parent(parent)[0] for parent in parents]
    if not (fixed := {axis: constants[name] for axis, name in enumerate(names) if name in constants}):
        return mechanism
    parents, definition = _fix_axes((parents, definition), fixed)
    if not has_small_table(definition):
        return parents, definition
    table = get_table(definition)
    unused = {axis: 0 for axis in range(len(parents)) if not np.ptp(table, axis=axis).any()}
    return _fix_axes((parents, definition), unused) if unused else (parents, definition)


def _fix_axes(mechanism: Mechanism, indices: Mapping[int, int]) -> Mechanism:
    parents, definition = mechanism
    if isinstance(definition, LogicalRule):
        remaining, definition = definition.substitute_parents(indices)
    else:
        remaining = [axis for axis in range(len(parents)) if axis not in indices]
        definition = definition[tuple(indices.get(axis, slice(None)) for axis in range(len(parents)))]
    return tuple(parents[axis] for axis in remaining), definition
