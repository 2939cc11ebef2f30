"""The slowest eigenvalues of a chain with their left and right vectors.

Eigenvalues are those of Q, or of P − I in discrete time. Each spectral transformation makes other modes dominant for
Arnoldi iteration, which runs on both sides. The modes that are known are projected out before and after each product.
That reveals repeated eigenvalues, and lets the subtraction-free inverse of Q resolve timescales of any ratio in stages.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._chain import MarkovChain
from .._chain.solvers.oscillating_modes import convert_to_decay_rates
from .._linalg.gth import MAX_DENSE_SIZE, append_sink_state, factorize_gth
from .._linalg.sparse_lu import factorize_dominant_lu
from .._utils import memory
from .._utils.arrays import Array, scale_rows
from .._utils.errors import NotConverged, Undefined

_MAX_DIRECT_SIZE = 300  # up to this state count, all eigenvalues are computed at once
_MIN_RATIO = 1e-6  # an eigenvalue that is smaller than the largest by this factor is left to another stage
_MAX_DEFLATED_RATIO = 1e20  # the same limit after projecting the larger out, at which its error is 1e-12
_MAX_CONDITION = 1e8
_FIRST_ELIMINATION_BUDGET = 3e10  # multiplications
_MAX_MATRIX_WORK = 10**10


class Modes(NamedTuple):
    """Eigenvalues, and their vectors as columns, with ``left.T @ right`` equal to the identity."""

    values: Array
    left: Array
    right: Array


class _Transformation(NamedTuple):
    """A function of Q, applied to a right or a left vector. `which` is ARPACK's name for its dominant eigenvalues."""

    apply_right: Callable[[Array], Array]
    apply_left: Callable[[Array], Array]
    invert_values: Callable[[Array], Array]
    which: str = "LM"
    max_restarts: int = 100
    extra_basis_size: int = 30


class _IllConditionedError(Exception):
    """The left and right vectors of an eigenvalue are nearly orthogonal, so rounding error can dominate it."""


def find_slow_modes(chain: MarkovChain, count: int, *, by_distance: bool = False) -> Modes:
    """Return the `count` modes of the smallest decay rates or, if `by_distance`, of the smallest eigenvalues."""
    chain.space.require_memory(12 * count + 40, f"Computing {count:,} eigenvectors")
    persistent = _find_persistent_modes(chain, count)
    if len(persistent.values) == count:
        return persistent
    stationary = persistent.left.sum(axis=1)
    # Under a strong drift, only the similar matrix that is symmetric for a reversible chain is well conditioned.
    for scale in (np.ones(chain.size), np.sqrt(stationary))[: 1 + stationary.all()]:
        try:
            return _ModeSearch(chain, persistent, scale, count, by_distance).find_modes()
        except _IllConditionedError:
            continue
    raise Undefined(
        f"Among the `count`={count} slowest modes is a repeated eigenvalue without independent eigenvectors, or one "
        "that rounding error cannot tell from such. Reduce `count`, or use chain.timescales, which needs no vectors."
    )


def _find_persistent_modes(chain: MarkovChain, count: int) -> Modes:
    """Return the stationary distribution of up to `count` closed classes, and the probabilities of reaching them."""
    if solution := chain.long_run.unique_stationary:
        return Modes(np.zeros(1), solution.probabilities[:, None].copy(), np.ones((chain.size, 1)))
    labels = chain.classes().labels
    indicators = (labels[:, None] == np.arange(min(count, len(chain.classes())))) * 1.0
    left = chain.long_run.push_forward(indicators.sum(axis=1) / indicators.sum()).probabilities[:, None] * indicators
    return Modes(np.zeros(left.shape[1]), left / left.sum(axis=0), chain.long_run.pull_back(indicators))


class _ModeSearch:
    """The search on the similar matrix diag(`scale`) Q diag(`scale`)⁻¹. `modes` are in those coordinates."""

    def __init__(self, chain: MarkovChain, persistent: Modes, scale: Array, count: int, by_distance: bool):
        self._chain, self._persistent, self._scale, self._count = chain, persistent, scale, count
        self._operator, self._by_distance = chain.operator.materialize(), by_distance
        self._compute_decay_rates = partial(convert_to_decay_rates, continuous=chain.continuous)
        self._rank = np.abs if by_distance else self._compute_decay_rates
        self._rng, self._shift = np.random.default_rng(0), 0.0
        self._inverse: _Transformation | None = None
        self.modes = Modes(persistent.values, persistent.left / scale[:, None], persistent.right * scale[:, None])

    def find_modes(self) -> Modes:
        is_small = self._chain.size <= max(_MAX_DIRECT_SIZE, 4 * self._count)
        if not (self._search_dense() if is_small else self._search_sparse()):
            raise NotConverged(
                f"The `count`={self._count} slowest eigenvectors of {self._chain.size:,} states did not converge: "
                "their eigenvalues are too clustered. Reduce `count`."
            )
        values, left, right = self.modes
        order = self._sort_values(values)[: self._count]
        return Modes(values[order], left[:, order] * self._scale[:, None], right[:, order] / self._scale[:, None])

    def _sort_values(self, values: Array) -> Array:
        """Return the order of `values`, in which each conjugate pair is adjacent."""
        return np.lexsort((-values.imag, abs(values.imag), self._rank(values)))

    def _search_dense(self) -> bool:
        from scipy.linalg import eig

        size, operator = self._chain.size, self._operator
        memory.require_bytes(96 * size**2, f"Computing {self._count:,} eigenvectors", "Reduce `count`.")
        generator = (operator.rates.toarray() - np.diag(operator.exit_rates)) * self._scale[:, None] / self._scale
        values, left, right = eig(generator, left=True)
        is_fast = abs(values) > _MIN_RATIO * operator.exit_rates.max()
        slow_count = min(int(np.count_nonzero(~is_fast)), self._count)
        if slow_count > len(self.modes.values) and not self._add_nearest_modes(slow_count, np.inf):
            return False
        values, right, left = values[is_fast], right[:, is_fast], left[:, is_fast].conj()
        selected = self._sort_values(np.append(self.modes.values, values))[: self._count] - len(self.modes.values)
        is_selected = np.isin(values, np.append(chosen := values[selected[selected >= 0]], chosen.conj()))
        # A repeated eigenvalue is taken as a whole, which shows whether it has independent eigenvectors.
        if is_selected.any():
            left, right = (_convert_to_real(values[is_selected], x[:, is_selected])[1] for x in (left, right))
            self._append_modes(_convert_to_real(values[is_selected], right)[0], left, right)
        return True

    def _search_sparse(self) -> bool:
        operator, count = self._operator, self._count
        has_matrix = operator.is_explicit or operator.size <= MAX_DENSE_SIZE
        if not (has_matrix and self._add_nearest_modes(count, _FIRST_ELIMINATION_BUDGET)):
            if self._add_modes(self._create_forward(300), count, self._compute_decay_rates):
                return True
            if operator.matrix_work > _MAX_MATRIX_WORK or not self._add_nearest_modes(count, np.inf):
                return False
        if self._by_distance:
            return True
        if self._is_reversible():  # the eigenvalues are real, so only those near −1 in discrete time can be slower
            max_modulus = 2 * operator.exit_rates.max() - 1
            if operator.continuous or max_modulus <= np.exp(-self._get_decay_rates()[-1]):
                return True
            return self._add_modes(self._create_alternating_inverse(), count, self._compute_decay_rates)
        with np.errstate(divide="ignore"):
            expected = 1 / np.asarray(self._chain.timescales(count - 1))
        searches = [partial(self._add_modes, self._create_forward(30), count, self._compute_decay_rates)]
        searches += [partial(self._add_nearest_modes, min(x * count, operator.size // 3), np.inf) for x in (4, 16, 64)]
        while not (self._get_decay_rates()[1:] <= expected * (1 + 1e-5) + 1e-12 * (expected == 0)).all():
            if not searches:
                return False
            searches.pop(0)()
        return True

    def _get_decay_rates(self) -> Array:
        return np.sort(self._compute_decay_rates(self.modes.values))[: self._count]

    def _is_reversible(self) -> bool:
        stationary = self._persistent.left.sum(axis=1)
        flux = scale_rows(self._operator.rates, stationary)
        return bool(stationary.all() and (abs(flux - flux.T) - 1e-9 * flux).max() <= 0)

    def _add_nearest_modes(self, count: int, max_operations: float) -> bool:
        """Find the `count` eigenvalues nearest to 0. Return False if that exceeds the budget or does not converge."""
        while inverse := self._inverse or self._create_inverse(max_operations):
            self._inverse = inverse
            if self._add_modes(inverse, count, np.abs):
                return True
            # Projection has stopped hiding the slowest modes, so a shift must limit their amplification.
            if (shift := _MAX_DEFLATED_RATIO * 1e-4 * self._get_slowest_rate()) > self._operator.exit_rates.max():
                break
            self._inverse, self._shift = None, shift
        return False

    def _get_slowest_rate(self) -> float:
        """Return the reciprocal of the largest factor by which the inverse amplifies a known mode."""
        return self._shift or abs(self.modes.values[self.modes.values != 0]).min(initial=np.inf)

    def _create_inverse(self, max_operations: float) -> _Transformation | None:
        """Return (shift − Q)⁻¹, by GTH elimination. Without a shift, one state of each closed class is absorbing."""
        size, shift, rates = self._chain.size, self._shift, self._operator.rates
        is_free = ~np.isin(np.arange(size), () if shift else self._persistent.left.argmax(axis=0))
        rates = append_sink_state(scale_rows(rates, is_free * 1.0), np.where(is_free, shift, 1.0))
        if (factor := factorize_gth(rates, size, max_operations=max_operations, store_upper=True)) is None:
            return None
        return _Transformation(
            lambda x: factor.solve_expected_reward(np.append(x * is_free, 0))[:-1],
            lambda x: factor.solve_occupation_times(np.append(x, 0))[:-1] * is_free,
            lambda values: shift - 1 / values,
            extra_basis_size=10,
        )

    def _create_alternating_inverse(self) -> _Transformation:
        """Return the inverse whose dominant modes are those of the eigenvalues of P nearest to −1."""
        operator, shift = self._operator, -2 - _MIN_RATIO
        matrix = operator.rates - sparse.diags_array(operator.exit_rates + shift)
        factor = factorize_dominant_lu(matrix, 200 * matrix.nnz, f"The eigenvectors of {operator.size:,} states")
        return _Transformation(factor.solve, partial(factor.solve, trans="T"), lambda values: shift + 1 / values)

    def _create_forward(self, max_restarts: int) -> _Transformation:
        """Return P or, in continuous time, Q shifted so that the modes which are projected out are not dominant."""
        operator = self._operator
        shift, offset = (2 * operator.uniformization_rate,) * 2 if operator.continuous else (0.0, 1.0)
        return _Transformation(
            lambda x: operator.pull_back(x) + shift * x,
            lambda x: operator.push_forward(x) + shift * x,
            lambda values: values - offset,
            "LR" if operator.continuous else "LM",
            max_restarts,
        )

    def _add_modes(self, transformation: _Transformation, count: int, rank: Callable[[Array], Array]) -> bool:
        """Add dominant modes of `transformation` until they no longer `rank` among the first `count`."""
        from scipy.optimize import linear_sum_assignment

        while len(self.modes.values) < self._chain.size:
            if (missing_count := count - len(self.modes.values)) <= 0:
                if not len(values := self._run_arnoldi(transformation, 1, False, 1e-4)[0]):
                    return False
                limit = np.sort(rank(self.modes.values))[count - 1]
                if rank(transformation.invert_values(values)).min() >= limit * (1 - 1e-6):
                    return True
            values, right = self._run_arnoldi(transformation, max(missing_count, 1), False, 1e-12)
            left_values, left = self._run_arnoldi(transformation, max(missing_count, 1), True, 1e-12)
            if not (len(values) and len(left_values)):
                return False
            rows, columns = linear_sum_assignment(abs(values[:, None] - left_values))
            is_matched = abs(values[rows] - left_values[columns]) <= 1e-7 * abs(values[rows])
            is_matched &= abs(values[rows]) > _MIN_RATIO * abs(values).max()
            if transformation is self._inverse:
                is_matched &= abs(values[rows]) * self._get_slowest_rate() * _MAX_DEFLATED_RATIO > 1
            if not is_matched.any():
                if len(self.modes.values) == len(self._persistent.values):
                    raise _IllConditionedError
                return False
            rows, columns = rows[is_matched], columns[is_matched]
            is_complex = values[rows].imag != 0
            arrays = transformation.invert_values(values[rows]), left[:, columns], right[:, rows]
            self._append_modes(*(np.concatenate([x, x[..., is_complex].conj()], axis=-1) for x in arrays))
        return True

    def _run_arnoldi(
        self, transformation: _Transformation, count: int, is_left: bool, tolerance: float
    ) -> tuple[Array, Array]:
        """Return up to `count` dominant eigenvalues that are not yet known, and their vectors; one of each pair."""
        from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigs

        size, (_, dual, basis) = self._chain.size, self.modes
        apply, scale = transformation.apply_right, self._scale
        if is_left:
            apply, scale, dual, basis = transformation.apply_left, 1 / scale, basis, dual

        def project_out(vector: Array) -> Array:
            return vector - (basis @ (vector @ dual)).real

        def apply_deflated(vector: Array) -> Array:
            return project_out(apply(project_out(vector) / scale) * scale)

        if size <= 2 * count + 30:
            values, vectors = np.linalg.eig(np.transpose([apply_deflated(unit) for unit in np.eye(size)]))
            leading = np.argsort(-abs(values))[:count]
            values, vectors = values[leading], vectors[:, leading]
        else:
            operator, start = LinearOperator((size, size), apply_deflated, dtype=float), self._rng.normal(size=size)
            options = {"which": transformation.which, "maxiter": transformation.max_restarts, "tol": tolerance}
            basis_size = 2 * count + transformation.extra_basis_size
            try:
                values, vectors = eigs(operator, count, v0=project_out(start), ncv=basis_size, **options)
            except ArpackNoConvergence as partial_result:
                values, vectors = partial_result.eigenvalues, partial_result.eigenvectors
            except ArpackError:
                values, vectors = np.zeros(0), np.zeros((size, 0))
        values, vectors = _convert_to_real(values, vectors)
        is_unpaired = (values.imag < 0) & ~np.isin(values.conj(), values)
        values, vectors = np.where(is_unpaired, values.conj(), values), np.where(is_unpaired, vectors.conj(), vectors)
        return values[values.imag >= 0], vectors[:, values.imag >= 0]

    def _append_modes(self, values: Array, left: Array, right: Array) -> None:
        _, known_left, known_right = self.modes
        left, right = left - known_left @ (known_right.T @ left), right - known_right @ (known_left.T @ right)
        left, right = (x / np.linalg.norm(x, axis=0) for x in (left, right))
        if np.linalg.svd(overlaps := left.T @ right, compute_uv=False).min() < 1 / _MAX_CONDITION:
            raise _IllConditionedError
        arrays: tuple[Array, ...] = values, left @ np.linalg.inv(overlaps).T, right
        arrays = tuple(np.where(values.imag == 0, x.real, x) if values.imag.any() else x.real for x in arrays)
        self.modes = Modes(*(np.concatenate(pair, axis=-1) for pair in zip(self.modes, arrays, strict=True)))


def _convert_to_real(values: Array, vectors: Array) -> tuple[Array, Array]:
    """Replace each conjugate pair that is a double real eigenvalue, up to rounding error, by real vectors."""
    is_real = abs(values.imag) <= 1e-10 * abs(values)
    real_vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
    if is_real.all():
        return values.real, real_vectors
    return np.where(is_real, values.real, values), np.where(is_real, real_vectors, vectors)
