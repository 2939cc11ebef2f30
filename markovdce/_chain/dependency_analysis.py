"""Inference of a chain's dependency structure from its tables or from its matrix."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._core.dependencies import DependencyStructure
from .._core.state_space import Name
from .._utils.arrays import Array, Sparse, build_indicator, get_entry_rows
from .interventions.transition_replacement import get_product_index, sum_columns_onto
from .mechanisms.ancestral_submodel import find_constants, has_small_table
from .mechanisms.essential_parents import find_essential_parents
from .mechanisms.logical_rule import LogicalRule
from .mechanisms.tables import Definition, get_table, to_timed_parent
from .protocols import Chain

_RELATIVE_TOLERANCE = 1e-11  # probabilities with a smaller relative difference count as equal
_SAMPLE_SIZE = 500


def infer_structure(chain: Chain) -> DependencyStructure:
    """Return the parents of each variable, the groups with dependent noise, and the constant variables."""
    if chain.mechanisms is not None:
        definitions = chain.mechanisms.definitions
        return DependencyStructure(
            {
                name: [to_timed_parent(parents[axis]) for axis in _find_used_axes(definition)]
                for name, (parents, definition) in definitions.items()
            },
            constant_variables=list(find_constants(definitions)),
        )
    parents = {name: find_minimal_parents(chain, [name]) for name in chain.space.visible}
    groups = find_dependent_groups(chain)
    for group in groups:  # a parent can affect the joint distribution of a group without affecting any marginal
        known = [parent for name in group for parent in parents[name]]
        extra = [parent for parent in find_minimal_parents(chain, group, known) if parent not in known]
        parents |= {name: parents[name] + extra for name in group}
    timed_parents = {str(name): list(map(_to_parent, axes)) for name, axes in parents.items()}
    constant = [str(name) for name in parents if _is_constant(chain, name)]
    return DependencyStructure(timed_parents, [list(map(str, group)) for group in groups], constant_variables=constant)


def _find_used_axes(definition: Definition) -> list[int]:
    if isinstance(definition, LogicalRule) and not has_small_table(definition):
        return find_essential_parents(definition) if varies_along_axis(definition.channel, 0) else []
    table = get_table(definition)
    return [axis for axis in range(table.ndim - 1) if varies_along_axis(table, axis)]


def _to_parent(axis: Name) -> tuple[str, int]:
    """Convert an axis of the state to (variable, offset from the next step)."""
    return (axis, -1) if isinstance(axis, str) else (axis[0], axis[1] - 1)


def _is_constant(chain: Chain, name: Name) -> bool:
    values = chain.space.get_column(name)
    return not np.ptp(values if chain.continuous else values[_get_transitions(chain).indices])


def varies_along_axis(table: Array, axis: int) -> bool:
    """Return whether `table` depends on the index of `axis`, beyond rounding error."""
    return bool(np.any(np.ptp(table, axis=axis) > _RELATIVE_TOLERANCE * table.max(axis=axis)))


def compute_next_distribution(chain: Chain, names: Sequence[Name]) -> Sparse:
    """Return, for each state, the distribution of the next value of `names`, or the rates to other values."""
    space, operator = chain.space, chain.operator
    value, count = get_product_index(space, names), int(np.prod([len(space.labels[name]) for name in names]))
    if not chain.continuous:
        return operator.to_matrix() @ build_indicator(value, count)
    jump_rates = operator.rates @ build_indicator(value, count)
    jump_rates.data[jump_rates.indices == value[get_entry_rows(jump_rates)]] = 0
    jump_rates.eliminate_zeros()
    return jump_rates


def find_minimal_parents(chain: Chain, names: list[Name], preferred: Sequence[Name] = ()) -> list[Name]:
    """Return a minimal set of variables that determines the distribution of the next value of `names`.

    On listed states, variables can determine each other, so the set need not be unique. Ties are broken in favor of
    `names`, then of `preferred`.
    """
    space, parents = chain.space, chain.space.names
    if len(names) == 1:
        transitions = compute_next_distribution(chain, names)
    else:
        transitions = sum_columns_onto(_get_transitions(chain), space, names)
    for name in sorted(space.names, key=lambda name: (name in names, name in preferred, _to_parent(name)[1])):
        subspace, group = space.project_onto([other for other in parents if other != name])
        representative = np.empty(subspace.size, dtype=int)
        representative[group] = np.arange(space.size)
        strides = sorted({1 + space.size // _SAMPLE_SIZE, 1}, reverse=True)  # a sample reveals most dependencies
        if all(_are_close(transitions[::stride], transitions[representative[group[::stride]]]) for stride in strides):
            parents = subspace.names
    return parents


def _get_transitions(chain: Chain) -> Sparse:
    return chain.operator.rates if chain.continuous else chain.operator.to_matrix()


def _are_close(first: Sparse, second: Sparse) -> bool:
    return not (abs(first - second) - _RELATIVE_TOLERANCE * (first + second) > 0).nnz


def are_independent(chain: Chain, first: list[Name], second: list[Name]) -> bool:
    """Return whether the next values are independent given the state; in continuous time, never jump together."""
    space, transitions = chain.space, _get_transitions(chain)
    if not first or not second:
        return True
    if chain.continuous:
        rows, left, right = get_entry_rows(transitions), space.project_onto(first)[1], space.project_onto(second)[1]
        return not np.any((left[rows] != left[transitions.indices]) & (right[rows] != right[transitions.indices]))
    subspace, joint = space.get_subspace(first + second), sum_columns_onto(transitions, space, first + second)
    rows, expected, support_sizes = get_entry_rows(joint), np.ones(joint.nnz), np.ones(space.size, dtype=int)
    for names in (first, second):
        marginal = sum_columns_onto(joint, subspace, names)
        marginal.sort_indices()
        expected *= marginal[rows, subspace.project_onto(names)[1][joint.indices]]
        support_sizes *= np.diff(marginal.indptr)
    has_product_support = (support_sizes == np.diff(joint.indptr)).all()
    return bool(has_product_support and (abs(joint.data - expected) <= _RELATIVE_TOLERANCE * expected).all())


def find_dependent_groups(chain: Chain) -> list[list[Name]]:
    """Return the groups of variables whose next values are dependent given the state."""
    space = chain.space
    groups = [[name] for name in space.names if not are_independent(chain, [name], space.get_other_names([name]))]
    for first, second in combinations([group[0] for group in groups], 2):
        left, right = (next(group for group in groups if name in group) for name in (first, second))
        if left is not right and not are_independent(chain, [first], [second]):
            groups = [left + right, *(group for group in groups if group not in (left, right))]
    # Pairwise independence does not imply mutual independence.
    closed = [group for group in groups if are_independent(chain, group, space.get_other_names(group))]
    remaining = [name for group in groups if group not in closed for name in group]
    return [sorted(group, key=space.names.index) for group in (*closed, remaining) if group]
