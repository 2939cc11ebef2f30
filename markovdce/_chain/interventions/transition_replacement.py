"""Replacement of the transitions of some variables in a sparse matrix."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._core.state_space import Name, StateSpace
from ..._utils import memory
from ..._utils.arrays import Array, Sparse, build_indicator, drop_diagonal, get_entry_rows
from ..._utils.errors import Undefined, format_names


def sum_columns_onto(matrix: Sparse, space: StateSpace, names: Sequence[Name]) -> Sparse:
    """Sum the columns of `matrix` onto the subspace of `names`."""
    subspace, group = space.project_onto(names)
    return matrix @ build_indicator(group, subspace.size)


def combine_independent(space: StateSpace, names: Sequence[Name], transitions: Sparse, others: Sparse) -> Sparse:
    """Return the row-wise product of `transitions`, over the product of `names`, and `others`, over the complement."""
    counts = np.diff(transitions.indptr)[get_entry_rows(others)]
    memory.require_bytes(64 * int(counts.sum()), "The new transition matrix")
    pairs = transitions[get_entry_rows(others)]
    rows, other_values, weights = (
        array.repeat(counts) for array in (get_entry_rows(others), others.indices, others.data)
    )
    successors = _locate_combined_states(space, names, pairs.indices, other_values)
    return sparse.csr_array((weights * pairs.data, (rows, successors)), shape=(others.shape[0], space.size))


def _locate_combined_states(space: StateSpace, names: Sequence[Name], values: Array, other_values: Array) -> Array:
    """Return the states in which `names` have `values` and the other variables have `other_values`."""
    subspace = StateSpace({name: space.labels[name] for name in names})
    others = space.get_subspace(space.get_other_names(names))
    columns = [
        subspace.get_column(n, values) if n in names else others.get_column(n, other_values) for n in space.names
    ]
    if space.codes is None:
        return np.ravel_multi_index(columns, space.shape)
    requested = StateSpace(space.labels, np.stack(columns, axis=1))
    if (states := space.locate_states(requested)).min(initial=0) < 0:
        raise Undefined(
            f"Setting {format_names(names)} leads to {requested.get_state_labels(int(states.argmin()))}, which the "
            "chain does not list, so its transitions are unknown. Use a chain that has a row for that state."
        )
    return states


def build_identity_transitions(space: StateSpace, names: Sequence[Name], states: Array) -> Sparse:
    """Return the transitions from `states` that leave the variables outside `names` unchanged."""
    subspace, group = space.project_onto(space.get_other_names(names))
    return build_indicator(group[states], subspace.size)


def get_product_index(space: StateSpace, names: Sequence[Name]) -> Array:
    """Return each state's index in the Cartesian product of the labels of `names`."""
    if not (lengths := [len(space.labels[name]) for name in names]):
        return np.zeros(space.size, dtype=int)
    return np.ravel_multi_index([space.get_column(name) for name in names], lengths)


def repeat_row(row: Array, row_count: int) -> Sparse:
    """Return a sparse matrix with `row_count` copies of `row`."""
    return sparse.csr_array(row[None])[np.zeros(row_count, dtype=int)]


def replace_transitions(
    matrix: Sparse, space: StateSpace, names: Sequence[Name], transitions: Sparse, continuous: bool
) -> Sparse:
    """Return the matrix in which `names` follow `transitions` and the other variables keep their dynamics.

    `transitions` has one row for each state: the distribution of the next value or, if `continuous`, the rate to each
    value. If `continuous`, `matrix` and the result are off-diagonal rates.
    """
    others = sum_columns_onto(matrix, space, space.get_other_names(names))
    if not continuous:
        return combine_independent(space, names, transitions, others)
    identity = build_indicator(get_product_index(space, names), transitions.shape[1])
    unchanged = build_identity_transitions(space, names, np.arange(space.size))
    new_jumps = combine_independent(space, names, transitions, unchanged)
    return drop_diagonal(combine_independent(space, names, identity, others) + new_jumps)


def clamp_variable(rates: Sparse, space: StateSpace, name: Name, label_index: int) -> tuple[StateSpace, Sparse]:
    """Return the states in which `name` has the label `label_index`, and the rates among them with `name` fixed."""
    states = np.flatnonzero(space.get_column(name) == label_index)
    if not len(states):
        raise Undefined(f"The chain lists no state with {name!r} at {space.labels[name][label_index]!r}.")
    constant = build_indicator(np.full(len(states), label_index), len(space.labels[name]))
    other_rates = sum_columns_onto(rates[states], space, space.get_other_names([name]))
    transitions = combine_independent(space, [name], constant, other_rates)
    codes = np.stack([space.get_column(other, states) for other in space.names], axis=1)
    return StateSpace(space.labels, codes), drop_diagonal(transitions[:, states])
