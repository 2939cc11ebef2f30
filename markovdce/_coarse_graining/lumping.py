"""The public function `lump_states`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._chain import MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.approximation.lumping import MIN_WEIGHT, Lumping
from .._chain.protocols import Start
from .._core.cells import is_grid_axis
from .._core.state_space import Name, StateSpace, Values, resolve_names
from .._utils.arrays import Array, Sparse, build_indicator, get_entry_rows, make_read_only, sum_rows
from .._utils.errors import InputError
from .._utils.validation import validate_integer, validate_positive
from .validation import validate_chain

_GROUP_VARIABLE = "state"

type _Partition = tuple[Sequence[Any], Sparse]  # the labels of a coarse variable, and each state's fraction in them


def lump_states(
    chain: MarkovChain,
    groups: Mapping[str, Values] | ArrayLike,
    lag: float | None = None,
    *,
    start: Start | None = None,
) -> LumpedChain:
    r"""Reduce a chain to groups of its states.

    The probability of a transition from the group :math:`A` to the group :math:`B` is that of the stationary process,

    .. math:: \hat P_{AB} = \sum_{i \in A} \pi_i \sum_{j \in B} (P^\tau)_{ij} \Big/ \sum_{i \in A} \pi_i,

    where :math:`\tau` is `lag`. The process of the groups has memory in general, which this chain omits. The ``error``
    of each of its results therefore covers the distance to the same result on `chain`, at the same time.

    Parameters
    ----------
    chain : MarkovChain
        The fine chain.
    groups : mapping or array_like
        For each variable to coarsen, a mapping from its new labels to an old label, an `Interval` or a list of these.
        The groups of a variable must not overlap, and must cover it. Other variables are kept.

        Alternatively, the group index of each state, as a vector or with one axis for each variable, or the memberships
        from `find_metastable_sets`, which assign each state to its largest. The result then has one variable, "state".
    lag : float, optional
        The time on `chain` of one step of the result. The default is 1 in discrete time. In continuous time, the
        default gives a generator, with the mean rates between the groups.
    start : Distribution, mapping or "uniform", optional
        If the stationary distribution is not unique, the initial condition whose long-run average gives the weights.

    Returns
    -------
    MarkovChain
        The chain of the groups. Its horizons and times count steps of `lag`. Its attribute ``memory_error`` is the
        Chapman-Kolmogorov distance: the largest total variation distance between a row of :math:`\hat P^2` and the same
        row for twice the lag. It is 0 if `chain` is exactly lumpable.

    Raises
    ------
    InputError
        If `groups` is not a partition, or `lag` is omitted for the generator of a grid.
    Undefined
        If the stationary distribution is not unique, and `start` is omitted.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.5, 0.25, 0.25], [0.125, 0.625, 0.25], [0.25, 0.25, 0.5]], {"x": 3})
    >>> lumped = md.lump_states(chain, {"x": {"low": md.Interval(0, 2), "high": 2}})
    >>> lumped.matrix.toarray().round(12).tolist(), lumped.memory_error
    ([[0.75, 0.25], [0.5, 0.5]], 0.0)
    """
    space = validate_chain(chain).space
    space.require_memory(4 * len(space.names) + 16, "Lumping")
    if isinstance(groups, Mapping):
        resolve_names(list(groups), space.visible, " in `groups`")
        partitions = {name: _parse_variable_groups(space, name, groups.get(str(name))) for name in space.visible}
        owners = [space.axis[name if isinstance(name, str) else name[0]] for name in space.names]
    else:
        partitions, owners = {_GROUP_VARIABLE: _parse_group_indices(space, groups)}, [0] * len(space.names)
    lag = _validate_lag(chain, lag)
    if isinstance(chain, ApproximateChain):
        chain.validate_time(np.inf)
        chain = chain.nominal
    stationary = chain.stationary(start).probabilities

    # A cell that a boundary divides becomes one refined state on each side.
    states, fractions, columns = np.arange(space.size), np.ones(space.size), list[Array]()
    for _, partition in partitions.values():
        rows = get_entry_rows(entries := partition[states])
        states, fractions = states[rows], fractions[rows] * entries.data
        columns = [*(column[rows] for column in columns), entries.indices.astype(np.intp)]
    codes = np.array([*columns, *(space.get_column(name, states) for name in space.names)]).T
    labels = {name: group_labels for name, (group_labels, _) in partitions.items()}
    weights = fractions * (stationary[states] + MIN_WEIGHT)
    return LumpedChain.from_lumping(chain, Lumping(labels, make_read_only(codes), fractions, weights, owners, lag))


def _validate_lag(chain: MarkovChain, lag: object) -> float | None:
    if not chain.continuous:
        return validate_integer(1 if lag is None else lag, "lag")
    if lag is None and any(map(is_grid_axis, chain.variables.values())):
        raise InputError(
            "On a grid, the rates between groups grow without limit as the cells shrink, so `lag` is required. Give a "
            "time above the relaxation time within each group; chain.timescales() shows those times."
        )
    return None if lag is None else validate_positive(lag, "lag")


def _parse_variable_groups(space: StateSpace, name: Name, groups: object) -> _Partition:
    labels, column = space.labels[name], space.get_column(name)
    if groups is None:
        return labels, build_indicator(column, len(labels))
    if not isinstance(groups, Mapping) or not groups:
        raise InputError(
            f"The groups of {name!r} must be a dict from new labels to old ones, such as {{'low': md.Interval(0, 2)}}, "
            f"got {groups!r:.60}."
        )
    group_labels = StateSpace.from_variables({str(name): list(groups)}).labels[name]
    rows = [sparse.csr_array(space.match_labels(name, selection)[None] * 1.0) for selection in groups.values()]
    fractions = sparse.csr_array(sparse.vstack(rows).T)[column]
    if (is_invalid := abs((totals := sum_rows(fractions)) - 1) > 1e-8).any():
        state = is_invalid.argmax()
        raise InputError(
            f"{'More than one' if totals[state] > 1 else 'No'} group of {name!r} contains {labels[column[state]]!r}"
            f"{' or a part of its cell' if is_grid_axis(labels) else ''}. Put each value in exactly one group."
        )
    if not (sizes := fractions.sum(axis=0)).all():
        raise InputError(f"The group {group_labels[sizes.argmin()]!r} of {name!r} contains no state. Remove it.")
    return group_labels, fractions


def _parse_group_indices(space: StateSpace, groups: ArrayLike) -> _Partition:
    try:
        indices = np.asarray(groups)
    except ValueError:
        indices = np.array(None)
    if indices.dtype.kind == "f" and indices.shape[:-1] == (space.size,) and np.allclose(indices.sum(axis=1), 1):
        indices = indices.argmax(axis=1)
    elif indices.shape == space.shape and space.codes is not None:
        indices = indices[tuple(space.codes.T)]
    if indices.shape not in (space.shape, (space.size,)) or indices.dtype.kind not in "biu":
        raise InputError(
            f"`groups` must be a dict by variable, integers of shape ({space.size},) or {space.shape}, or memberships "
            f"of shape ({space.size}, count), got an array of shape {indices.shape} and type {indices.dtype}."
        )
    labels, group = np.unique(indices.astype(int).ravel(), return_inverse=True)
    return tuple(labels.tolist()), build_indicator(group, len(labels))
