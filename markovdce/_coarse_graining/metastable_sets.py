"""Metastable sets by robust Perron cluster analysis (PCCA+)."""

import numpy as np

from .._chain import MarkovChain
from .._utils.arrays import Array
from .._utils.errors import Undefined
from .mode_search import find_slow_modes
from .validation import validate_count

_MAX_ASCENT_STEPS = 30
_FEASIBILITY_TOLERANCE = 1e-7  # that of the solver of linear programs


def find_metastable_sets(chain: MarkovChain, count: int) -> Array:
    r"""Find the degree to which each state belongs to each of `count` metastable sets, by PCCA+.

    The memberships :math:`\chi_j` are linear combinations of the `count` right eigenvectors whose eigenvalues are
    nearest to the stationary one. They are non-negative, sum to 1 in each state, and locally maximize the crispness
    :math:`\sum_j \langle \chi_j, \chi_j \rangle_\pi / \langle \chi_j, 1 \rangle_\pi`. The chain need not be
    reversible: a complex pair of eigenvectors contributes its real and imaginary parts.

    Parameters
    ----------
    chain : MarkovChain
        The chain.
    count : int
        The number of sets. A gap after the first ``count - 1`` values of `MarkovChain.timescales` indicates it.

    Returns
    -------
    numpy.ndarray
        The memberships, with shape (states, count). The sets are ordered by their mean state index. `lump_states`
        accepts this array.

    Raises
    ------
    Undefined
        If `count` separates a complex pair of eigenvalues, or is less than the number of closed classes.

    References
    ----------
    Deuflhard and Weber (2005); Röblitz and Weber (2013).

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.99, 0.01, 0], [0.5, 0, 0.5], [0, 0.01, 0.99]])
    >>> md.find_metastable_sets(chain, 2).round(2).tolist()
    [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]
    """
    if (count := validate_count(chain, count)) == 1:
        return np.ones((chain.size, 1))
    if not chain.long_run.unique_stationary and count < (class_count := len(chain.classes())):
        raise Undefined(
            f"The chain has {class_count:,} closed classes, and each is a metastable set, but `count` is {count}. "
            f"Use count={class_count} or more."
        )
    values, left, right = find_slow_modes(chain, count, by_distance=True)
    if np.sign(values.imag).sum():
        raise Undefined(
            f"`count`={count} separates a complex pair of eigenvalues, which describes a cycle between sets. "
            f"Use count={count + 1}."
        )
    stationary = left[:, values == 0].real.mean(axis=1)
    memberships = _compute_simplex_coordinates(np.where(values.imag < 0, right.imag, right.real))
    memberships = _make_feasible(memberships @ _maximize_crispness(memberships, stationary))
    return memberships[:, np.argsort(np.arange(chain.size) @ memberships / memberships.sum(axis=0))]


def _compute_simplex_coordinates(basis: Array) -> Array:
    """Return the barycentric coordinates of each row of `basis` in a simplex of extreme rows, found greedily."""
    from scipy.linalg import qr

    vertices = qr((basis / abs(basis).max(axis=0)).T, mode="r", pivoting=True)[1][: basis.shape[1]]
    return basis @ np.linalg.inv(basis[vertices])


def _make_feasible(memberships: Array) -> Array:
    """Move each face of the simplex until it touches the outermost state."""
    shifted = memberships - memberships.min(axis=0)
    return shifted / shifted.sum(axis=1, keepdims=True)


def _maximize_crispness(coordinates: Array, stationary: Array) -> Array:
    """Return the matrix that maps `coordinates` to the crispest memberships.

    The crispness is convex, and the feasible matrices form a polytope. Each step maximizes the linearized crispness
    over that polytope, so it increases the crispness, and the iteration ends at a vertex.
    """
    minima, count = coordinates.min(axis=0), coordinates.shape[1]
    transform = (np.eye(count) - minima) / (1 - minima.sum())
    gram, means = (coordinates.T * stationary) @ coordinates, stationary @ coordinates
    if count == 2 or minima.min() > -_FEASIBILITY_TOLERANCE:  # no other simplex is smaller
        return transform

    def compute_terms(transform: Array) -> tuple[Array, Array]:
        weights = np.maximum(means @ transform, 1e-12)
        return np.einsum("ij,ik,kj->j", transform, gram, transform) / weights, weights

    boundary_states = set(coordinates.argmin(axis=0).tolist()) | set(coordinates.argmax(axis=0).tolist())
    for _ in range(_MAX_ASCENT_STEPS):
        terms, weights = compute_terms(transform)
        gradient = (2 * gram @ transform - np.outer(means, terms)) / weights
        candidate = _maximize_linear_form(gradient, coordinates, boundary_states)
        # Without a gap in the spectrum, a vertex of the polytope can have an empty set.
        if candidate is None or np.linalg.svd(candidate, compute_uv=False).min() < 1e-3:
            break
        if compute_terms(candidate)[0].sum() <= terms.sum() + 1e-9:
            break
        transform = candidate
    return transform


def _maximize_linear_form(gradient: Array, coordinates: Array, boundary_states: set[int]) -> Array | None:
    """Solve the linear program on `boundary_states`, adding states with negative memberships until none remain."""
    from scipy import sparse
    from scipy.optimize import linprog

    count = len(gradient)
    row_sums, objective = np.kron(np.eye(count), np.ones(count)), -gradient.ravel() / abs(gradient).max()
    while True:
        constraints = sparse.kron(-coordinates[sorted(boundary_states)], sparse.eye_array(count))
        result = linprog(objective, constraints, np.zeros(constraints.shape[0]), row_sums, np.ones(count), (None, None))
        if not result.success:
            return None
        memberships = (transform := result.x.reshape(count, count)).T @ coordinates.T
        violating = memberships.argmin(axis=1)[memberships.min(axis=1) < -_FEASIBILITY_TOLERANCE]
        if boundary_states.issuperset(violating.tolist()):
            return transform
        boundary_states.update(violating.tolist())
