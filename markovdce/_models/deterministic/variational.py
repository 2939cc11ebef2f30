"""The state together with its derivatives S with respect to initial values, over an interval with a smooth drift.

The derivatives solve dS/dt = J(x, t) S. Newton's iteration of an implicit method can use the one Jacobian J for the
state and for every source. A block is an array with the state in row 0, and one row of derivatives for each source.
"""

import warnings
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..._symbolic.native.callback import create_callback, create_total_callback
from ..._utils.arrays import Array
from .problem import InitialValueProblem

_MAX_STEP_COUNT = 100_000  # between two times of the grid
_ABSOLUTE_TOLERANCE_FACTOR = 1e-3  # relative to the scale of a variable
# LSODA is faster than the Python steps of SciPy's BDF if it needs no factorization, or only a small one.
_MAX_BAND_OPERATION_COUNT, _MAX_BAND_ENTRY_COUNT = 3e5, 2e7
_MAX_NONSTIFF_RATIO = 500  # of the duration to the shortest time scale
_MIN_SPARSE_SIZE = 150


class VariationalEquations:
    """The equations of a block whose entries have the typical magnitudes `weights`."""

    def __init__(self, problem: InitialValueProblem, weights: Array, tolerance: float) -> None:
        from scipy.sparse import csr_array

        self.weights, self.tolerance, self._jacobian = weights, tolerance, problem.jacobian
        self._drift, size = create_callback(problem.model.compiled.drift_function), weights.shape[1]
        self._total_drift = create_total_callback(problem.model.compiled.drift_function)
        rows, columns = self._jacobian.rows, self._jacobian.columns
        self._sparse = csr_array((np.ones(len(rows)), columns, rows.searchsorted(np.arange(size + 1))), (size, size))
        self._absolute_tolerances = _ABSOLUTE_TOLERANCE_FACTOR * tolerance * weights

    def integrate_grid(self, block: Array, grid: Array, stops: Array) -> Array:
        """Return the block at each time of `grid`. A step ends at each of `stops`. Raise ArithmeticError on failure."""
        _, lower, upper = self._band_structure
        states = block[0], self.weights[0]
        rate = max(np.nan_to_num(np.abs(self._jacobian.evaluate_matrix(x, grid[0]).diagonal())).max() for x in states)
        is_cheap = block.size * (lower + 1) * (lower + upper + 1) <= _MAX_BAND_OPERATION_COUNT
        is_nonstiff = rate * (grid[-1] - grid[0]) <= _MAX_NONSTIFF_RATIO
        if is_cheap:
            return self._integrate_banded(block, grid, stops, may_factorize=True)
        if is_nonstiff and block.size * (2 * lower + upper + 1) <= _MAX_BAND_ENTRY_COUNT:
            with suppress(ArithmeticError):  # the system may become stiff later
                return self._integrate_banded(block, grid, stops, may_factorize=False)
        return self._integrate_blockwise(block, grid, stops)

    def _evaluate_point(self, state: Array, t: float) -> tuple[Array, Array]:
        """Return the drift and the entries of its Jacobian."""
        try:
            drift = self._drift(state, t)
        except ArithmeticError, ValueError:  # a concentration that is negative within the tolerance has no root
            state = np.where((state < 0) & (state > -self.tolerance * self.weights[0]), 0.0, state)
            if not np.isfinite(drift := self._total_drift(state, t)).all():
                raise
        return drift, self._jacobian.evaluate_finite_entries(state, t)

    @cached_property
    def _band_structure(self) -> tuple[Array, int, int]:
        """An order of the variables that narrows the band of J, and the numbers of diagonals below and above."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order = reverse_cuthill_mckee(self._sparse.copy())
        offsets = np.argsort(order)[self._jacobian.rows] - np.argsort(order)[self._jacobian.columns]
        return order, int(offsets.max(initial=0)), int(-offsets.min(initial=0))

    def _integrate_banded(self, block: Array, grid: Array, stops: Array, may_factorize: bool) -> Array:
        """Use LSODA, with a band matrix that repeats J for each row of the block."""
        from scipy.integrate import ODEintWarning, odeint

        (order, lower, upper), size = self._band_structure, block.shape[1]
        inverse = np.argsort(order)
        rows, columns = inverse[self._jacobian.rows], inverse[self._jacobian.columns]
        transposed, band = np.zeros((size, size)), np.zeros((lower + upper + 1, size))

        def evaluate_rhs(values: Array, t: float) -> Array:
            drift, transposed[columns, rows] = self._evaluate_point(values[inverse], t)
            result = values.reshape(block.shape) @ transposed
            result[0] = drift[order]
            return result.ravel()

        def evaluate_band(values: Array, t: float) -> Array:
            if not may_factorize:
                raise ArithmeticError("The system is stiff.")
            band[upper + rows - columns, columns] = self._evaluate_point(values[inverse], t)[1]
            return np.tile(band, len(block))

        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            path, info = odeint(
                *(evaluate_rhs, block[:, order].ravel(), grid),
                Dfun=evaluate_band,
                ml=lower,
                mu=upper,
                rtol=self.tolerance,
                atol=self._absolute_tolerances[:, order].ravel(),
                tcrit=stops,
                mxstep=_MAX_STEP_COUNT,
                full_output=True,
            )
        if "successful" not in info["message"]:
            raise ArithmeticError(info["message"])
        return path.reshape(-1, *block.shape)[:, :, inverse]

    def _integrate_blockwise(self, block: Array, grid: Array, stops: Array) -> Array:
        """Use SciPy's BDF method, with one inverse of a matrix of the size of J for all rows of the block."""
        from scipy.integrate import BDF
        from scipy.sparse import csc_array

        shape, size, path = block.shape, block.shape[1], [block.ravel()]
        matrix, ratios = np.zeros((size, size)), self.weights[0] / self.weights[0][:, None]
        indices = self._jacobian.rows * size + self._jacobian.columns

        def evaluate_rhs(t: float, values: Array) -> Array:
            drift, entries = self._evaluate_point(values[:size], float(t))
            if size < _MIN_SPARSE_SIZE:
                matrix.put(indices, entries)
                result = values.reshape(shape) @ matrix.T
            else:
                self._sparse.data = entries
                result = (self._sparse @ values.reshape(shape).T).T
            result[0] = drift
            return result.ravel()

        def evaluate_matrix(t: float, values: Array) -> Array:
            matrix.put(indices, self._evaluate_point(values[:size], float(t))[1])
            return matrix.copy()

        t, values = grid[0], block.ravel()
        options = {
            "rtol": self.tolerance,
            "atol": self._absolute_tolerances.ravel(),
            "jac": csc_array((block.size,) * 2),
        }
        for stop in stops.tolist():
            solver, step_count = BDF(evaluate_rhs, t, values, stop, **options), 0
            # BDF solves with the matrix I − c J only through these attributes.
            solver.jac, solver.J, solver.I = evaluate_matrix, evaluate_matrix(t, values), np.eye(size)
            solver.lu = lambda newton_matrix: (np.linalg.inv(newton_matrix * ratios) / ratios).T
            solver.solve_lu = lambda inverse, residual: (residual.reshape(shape) @ inverse).ravel()
            while solver.status == "running":
                message, step_count = solver.step(), step_count + 1
                if solver.status == "failed" or step_count > _MAX_STEP_COUNT:
                    raise ArithmeticError(message)
                if len(path) < len(grid) and grid[len(path)] <= solver.t:
                    path.extend(solver.dense_output()(grid[len(path) : grid.searchsorted(solver.t, "right")]).T)
            t, values = stop, solver.y
        return np.reshape(path, (-1, *shape))
