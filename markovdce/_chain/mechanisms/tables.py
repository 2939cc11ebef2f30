"""Validation of mechanisms, and their conversion to update rules on the axes of a state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from typing import Any

import numpy as np

from ..._core.state_space import Name, StateSpace, is_timed, to_name_list
from ..._utils.arrays import Array, make_read_only
from ..._utils.errors import InputError, format_names
from ..validation import get_sum_tolerance, to_real_array, validate_stochastic
from .logical_rule import LogicalRule

type Mechanisms = Mapping[str, tuple[Sequence[Name], Any]]
type Definition = Array | LogicalRule
type Definitions = Mapping[str, tuple[tuple[Name, ...], Definition]]

MAX_LAG = 10_000


@dataclass(frozen=True)
class UpdateRule:
    """The conditional distribution of the next value of one axis.

    With n axes, parent i is the current value of axis i, and parent n + i is its next value.
    """

    parents: tuple[int, ...]
    definition: Definition
    rate: float = 1.0  # of asynchronous updates

    @property
    def size(self) -> int:
        """The number of values of the axis."""
        return int(self.definition.shape[-1])

    @property
    def table(self) -> Array:
        return get_table(self.definition)


def get_table(definition: Definition) -> Array:
    """Return the conditional probability table. That of a logical rule is built on first use."""
    return definition.table if isinstance(definition, LogicalRule) else definition


def to_timed_parent(parent: Name) -> tuple[str, int]:
    """Return `parent` as (variable, offset from the next step)."""
    return parent if isinstance(parent, tuple) else (parent, -1)


def validate_mechanisms(space: StateSpace, mechanisms: Mechanisms) -> Definitions:
    """Return validated copies of `mechanisms`, in the order of the variables."""
    if not isinstance(mechanisms, Mapping):
        raise InputError("`mechanisms` must be a dict that gives each variable's (parents, table).")
    space.resolve_names(list(mechanisms), " in the mechanisms")
    if missing := space.get_other_names(list(mechanisms)):
        raise InputError(f"There is no mechanism for {format_names(missing)}. Give each variable (parents, table).")
    return {name: validate_mechanism(space, name, mechanisms[name]) for name in map(str, space.names)}


def validate_mechanism(space: StateSpace, name: str, mechanism: object) -> tuple[tuple[Name, ...], Definition]:
    """Return the parents of the variable `name` and a normalized, read-only copy of its table."""
    if not isinstance(mechanism, tuple | list) or len(mechanism) != 2:
        raise InputError(f"The mechanism of {name!r} must be a pair: (parents, table).")
    parents = to_name_list(mechanism[0])
    for parent in parents:
        variable, step = to_timed_parent(parent) if is_timed(parent) else (parent, -1)
        space.resolve_names([variable], f" among the parents of {name!r}")
        if not isinstance(step, Integral) or not -MAX_LAG <= step <= 0:
            raise InputError(
                f"Parent {parent!r} of {name!r} must have an integer offset from -{MAX_LAG} to 0: "
                f"({variable!r}, -1) is the previous step."
            )
    if len(set(map(to_timed_parent, parents))) < len(parents):
        raise InputError(f"The parents of {name!r}, {format_names(parents)}, contain a duplicate. Remove it.")
    labels = [space.labels[to_timed_parent(parent)[0]] for parent in parents]
    shape = (*map(len, labels), len(space.labels[name]))
    is_rule = isinstance(mechanism[1], LogicalRule)
    table = mechanism[1] if is_rule else to_real_array(mechanism[1], f"The table of {name!r}")
    if table.shape != shape:
        raise InputError(
            f"The table of {name!r} has shape {table.shape}. It must have shape {shape}: an axis for each "
            "parent, in order, and a last one for the next value."
        )
    if isinstance(table, LogicalRule):
        return tuple(parents), table

    def format_row(row: int) -> str:
        indices = np.unravel_index(row, shape[:-1])
        values = {parent: choices[int(index)] for parent, choices, index in zip(parents, labels, indices, strict=True)}
        return f"The table of {name!r}" + (f" at {values}" if values else "")

    tolerance, table = get_sum_tolerance(table), np.array(table, dtype=float)
    sums = table.sum(axis=-1, keepdims=True)
    if not (table.min() >= 0 and abs(sums - 1).max() <= tolerance):
        validate_stochastic(table.reshape(-1, shape[-1]), format_row, tolerance)  # finds the row and raises
    return tuple(parents), make_read_only(table / sums if abs(sums - 1).max() > 1e-15 else table)


def build_rules(
    space: StateSpace, mechanisms: Definitions, rates: Mapping[str, float]
) -> tuple[StateSpace, list[UpdateRule]]:
    """Return the state space, extended by the lagged parents, and the update rule of each axis."""
    max_lag: dict[str, int] = dict.fromkeys(mechanisms, 0)
    for parents, _ in mechanisms.values():
        for variable, step in map(to_timed_parent, parents):
            max_lag[variable] = max(max_lag[variable], -step - 1)
    lagged = [(name, -lag) for name in max_lag for lag in range(1, max_lag[name] + 1)]
    labels = space.labels | {lagged_name: space.labels[lagged_name[0]] for lagged_name in lagged}
    state_space = StateSpace(labels, hidden=len(lagged))

    def get_axis(variable: str, step: int) -> int:
        if step == 0:
            return len(labels) + state_space.axis[variable]
        return state_space.axis[variable if step == -1 else (variable, step + 1)]

    rules = [
        UpdateRule(tuple(get_axis(*to_timed_parent(p)) for p in parents), definition, rates.get(name, 1.0))
        for name, (parents, definition) in mechanisms.items()
    ]
    rules += [UpdateRule((get_axis(*lagged_name),), np.eye(len(labels[lagged_name]))) for lagged_name in lagged]
    try:
        get_sampling_order(rules)
    except CycleError as error:
        cycle = " -> ".join(str(state_space.names[index]) for index in error.args[1])
        raise InputError(f"Parents within one step form the cycle {cycle}. Give one of them the offset -1.") from None
    return state_space, rules


def has_instantaneous_parents(rules: Sequence[UpdateRule]) -> bool:
    """Return whether any next value depends on another next value."""
    return any(parent >= len(rules) for rule in rules for parent in rule.parents)


def get_sampling_order(rules: Sequence[UpdateRule]) -> list[int]:
    """Return the axes in topological order of their instantaneous dependencies."""
    n = len(rules)
    predecessors = {axis: [p - n for p in rule.parents if p >= n] for axis, rule in enumerate(rules)}
    return list(TopologicalSorter(predecessors).static_order())


def find_ancestor_axes(rules: Sequence[UpdateRule], axes: Sequence[int], step_count: float) -> set[int]:
    """Return the axes whose current values affect `axes` exactly `step_count` steps later or, for inf, at any time."""
    n, ancestors = len(rules), set(axes)
    seen: set[frozenset[int]] = set()
    while step_count > 0:
        if frozenset(ancestors) in seen:  # the sequence is periodic from here, so the union is a superset
            return set().union(*seen)
        seen.add(frozenset(ancestors))
        pending, parents = list(ancestors), set[int]()
        while pending:
            new_parents = set(rules[pending.pop()].parents) - parents
            parents |= new_parents
            pending += [parent - n for parent in new_parents if parent >= n]
        same_step = {parent - n for parent in parents if parent >= n}
        previous_step = {parent for parent in parents if parent < n}
        ancestors = ancestors | previous_step | same_step if step_count == np.inf else previous_step
        step_count -= 1
    return ancestors
