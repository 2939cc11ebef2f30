"""Closed communicating classes, their periods, and the transient states."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from .._core.protocols import TransitionOperator
from .._utils.arrays import Array, get_entry_rows, make_read_only
from .._utils.errors import format_names


class Classes:
    """The closed communicating classes of a chain, ordered by their first states.

    `MarkovChain.classes` returns this object, and its length is the number of closed classes. States are indexed
    like the rows of the chain's matrix.

    Parameters
    ----------
    labels : ndarray of int
        The class index of each state, or -1 if the state is transient. It is also available as an attribute.
    compute_periods : callable
        Returns the period of each class. It is called on the first access to `periods`.

    Examples
    --------
    >>> import markovdce as md
    >>> md.MarkovChain([[0, 1, 0], [0, 0, 1], [0, 1, 0]]).classes()
    Classes(closed: 1, sizes: [2], periods: [2], transient states: 1)
    """

    def __init__(self, labels: Array, compute_periods: Callable[[], Array]):
        self.labels = make_read_only(labels)
        self._compute_periods = compute_periods

    def __reduce__(self) -> tuple[type[Classes], tuple[Array, Callable[[], Array]]]:
        """Pickle the periods instead of the function that computes them, which references the chain's operator."""
        return Classes, (self.labels, partial(np.array, self.periods))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sizes(self) -> Array:
        """The number of states in each closed class."""
        if self.labels.max() == 0:  # bincount would convert int8 labels to int64
            return make_read_only(np.array([np.count_nonzero(self.labels == 0)]))
        return make_read_only(np.bincount(self.labels + 1)[1:])

    @cached_property
    def closed(self) -> list[Array]:
        """The state indices of each closed class."""
        recurrent = np.flatnonzero(self.labels >= 0)
        ordered = make_read_only(recurrent[np.argsort(self.labels[recurrent], kind="stable")])
        return np.split(ordered, np.cumsum(self.sizes)[:-1])

    @cached_property
    def periods(self) -> list[int]:
        """The period of each closed class; 1 in continuous time."""
        return self._compute_periods().tolist()

    @property
    def transient(self) -> Array:
        """The indices of the states that are in no closed class."""
        return np.flatnonzero(self.labels < 0)

    def __repr__(self) -> str:
        return (
            f"Classes(closed: {len(self):,}, sizes: [{format_names(self.sizes.tolist())}], "
            f"periods: [{format_names(self.periods)}], transient states: {len(self.transient):,})"
        )


def find_closed_classes(operator: TransitionOperator) -> Classes:
    """Return the closed classes of `operator`. Every nonzero transition counts, however small."""
    if (members := operator.find_known_closed_class()) is not None:
        return Classes(members.view(np.int8) - np.int8(1), lambda: np.ones(1, dtype=int))
    operator = operator.materialize()
    return _find_classes_from_graph(operator) if operator.is_explicit else _find_classes_matrix_free(operator)


def _find_classes_from_graph(operator: TransitionOperator) -> Classes:
    from scipy.sparse import csgraph

    graph = operator.rates
    count, component = csgraph.connected_components(graph, connection="strong")
    is_closed = np.ones(count, dtype=bool)
    if count > 1:
        origin = np.repeat(component, np.diff(graph.indptr))
        is_closed[origin[origin != component[graph.indices]]] = False
    first_states = np.empty(count, dtype=int)
    first_states[component[::-1]] = np.arange(operator.size)[::-1]
    roots = np.sort(first_states[is_closed])
    component_labels = np.full(count, -1)
    component_labels[component[roots]] = np.arange(len(roots))
    labels = component_labels[component]
    return Classes(labels, lambda: _compute_periods(operator, labels, roots))


def _compute_periods(operator: TransitionOperator, labels: Array, roots: Array) -> Array:
    """Return, for each class, the gcd of depth(u) + 1 − depth(v) over its transitions u → v."""
    from scipy.sparse import csgraph

    if operator.continuous:
        return np.ones(len(roots), dtype=int)
    graph = sparse.csr_array(operator.to_matrix(), dtype=float)
    if np.bincount(labels + 1, graph.diagonal())[1:].all():  # each class has a self-loop
        return np.ones(len(roots), dtype=int)
    depth = csgraph.dijkstra(graph, indices=roots, unweighted=True, min_only=True)
    rows = get_entry_rows(graph)
    is_recurrent = labels[rows] >= 0
    rows, columns = rows[is_recurrent], graph.indices[is_recurrent]
    periods = np.zeros(len(roots), dtype=int)
    np.gcd.at(periods, labels[rows], (depth[rows] + 1 - depth[columns]).astype(int))
    return periods


def _find_classes_matrix_free(operator: TransitionOperator) -> Classes:
    """Find the closed classes by forward and backward reachability, using only products with `operator`."""
    labels, unassigned = np.full(operator.size, -1), np.ones(operator.size, dtype=bool)
    classes: list[tuple[int, int]] = []
    while unassigned.any():
        state = int(unassigned.argmax())
        while True:
            distances, period = _compute_distances(operator.push_forward, state, operator.size)
            is_ancestor = _compute_distances(operator.pull_back, state, operator.size)[0] >= 0
            unassigned &= ~is_ancestor  # ancestors of `state` are transient or in the class being located
            if not (one_way_distances := np.where(is_ancestor, -1, distances)).max() >= 0:
                break
            state = int(one_way_distances.argmax())
        labels[distances >= 0] = len(classes)
        classes.append((int(np.argmax(distances >= 0)), period))
    order = np.argsort([first for first, _ in classes])
    periods = np.array([period for _, period in classes])[order]
    return Classes(np.where(labels < 0, -1, np.argsort(order)[labels]), lambda: periods)


def _compute_distances(step: Callable[[Array], Array], state: int, size: int) -> tuple[Array, int]:
    """Return the distance from `state` to each state (-1 if unreachable), and the period if those form a class."""
    depth = np.full(size, -1)
    depth[state] = level = period = 0
    while (frontier := depth == level).any():
        level += 1
        reached = step(frontier * 1e290) > 0  # scaled so that products of small probabilities do not underflow
        depth[reached & (depth < 0)] = level
        period = np.gcd.reduce(level - np.flatnonzero(np.bincount(depth[reached])), initial=period)
    return depth, int(period)
