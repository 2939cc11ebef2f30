"""The step of an SDE in a pilot run, as expressions: the linearized trapezoidal rule, with rejection.

For a linear drift, the rule preserves the stationary covariance at any step size. A pilot run therefore reaches the
slow time scales of a stiff model in a few hundred steps, which the explicit step of `simulate` cannot.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from ..._models.equations.compiled import CompiledEquations
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import ONE, TIME, ZERO, Expression, apply_operation, make_symbol, substitute_symbols
from ..._symbolic.native.program import UpdateProgram
from ..._symbolic.tracing import trace_formulas

type Vector = list[Expression]
type Matrix = list[Vector]

_STEP_SIZE, _TIME_SCALE, _END_TIME = "<step size>", "<time scale>", "<end time>"
_abs, _min, _max, _where, _sqrt, _lt, _le, _and, _or = (
    partial(apply_operation, kind) for kind in ("abs", "min", "max", "where", "sqrt", "lt", "le", "and", "or")
)


class ImplicitStep:
    """The `program` of one attempted step, and the `jacobian` that it uses, by finite differences.

    The state is the variables, the typical displacement of each, time, and the step size. The draws are a normal number
    for each variable, the maximum step size, and the end time. `is_singular` marks variables with a singular boundary.
    """

    def __init__(self, equations: CompiledEquations, is_singular: Sequence[bool]) -> None:
        self._equations, names = equations, equations.variables
        self._x, self._drift = [make_symbol(name) for name in names], trace_formulas(equations.rhs)
        self._displacements, self._scores = (
            [make_symbol(f"<{label} {name}>") for name in names] for label in ("displacement", "score")
        )
        rows = [dict(zip(row, trace_formulas(list(row.values())), strict=True)) for row in equations.amplitudes]
        self._covariance = [[equations.build_covariance(first, second) for second in rows] for first in rows]
        self._jacobian = self._build_jacobian()
        keys = [*(symbol.value for symbol in (*self._x, *self._displacements)), TIME, _STEP_SIZE]
        self.jacobian = CompiledFunction([entry for row in self._jacobian for entry in row], keys)
        updates = dict(zip(keys, self._build_updates(is_singular), strict=True))
        self.program = UpdateProgram(updates, [*(score.value for score in self._scores), _TIME_SCALE, _END_TIME])

    def _build_jacobian(self) -> Matrix:
        columns = []
        for x, displacement in zip(self._x, self._displacements, strict=True):
            shift = 1e-7 * _abs(x) + 1e-5 * displacement + 1e-300
            pairs = zip(substitute_symbols(self._drift, {x.value: x + shift}), self._drift, strict=True)
            derivatives = [ZERO if shifted is value else (shifted - value) / shift for shifted, value in pairs]
            columns.append([_where(_lt(_abs(derivative), math.inf), derivative, 0) for derivative in derivatives])
        return [list(row) for row in zip(*columns, strict=True)]

    def _build_updates(self, is_singular: Sequence[bool]) -> Vector:
        equations, x, drift, indices = self._equations, self._x, self._drift, range(len(self._x))
        t, step_size, time_scale, end = map(make_symbol, (TIME, _STEP_SIZE, _TIME_SCALE, _END_TIME))
        max_step = _min(time_scale, _min(end / 4, end - t) + 1e-300)
        dt, names = _min(step_size, max_step), equations.variables
        system = [[float(i == j) - self._jacobian[i][j] * (dt * 0.49999) for j in indices] for i in indices]
        inverse, determinant = _invert_matrix(system)
        noise = _apply_matrix(_factor_covariance(self._covariance), self._scores)
        increments = _apply_matrix(inverse, [drift[i] * dt + noise[i] * _sqrt(dt) for i in indices])
        free = [x[i] + increments[i] for i in indices]
        new = {name: equations.confine_expression(name, value) for name, value in zip(names, free, strict=True)}
        variances = [self._covariance[i][i] for i in indices]
        new_drift, new_variances = substitute_symbols(drift, new), substitute_symbols(variances, new)
        linear_changes = _apply_matrix(self._jacobian, increments)
        residuals = [(new_drift[i] - drift[i] - linear_changes[i]) * dt / 2 for i in indices]
        is_reflected = [
            apply_operation("ne", new[names[i]], free[i]) if names[i] in equations.bounds else ZERO for i in indices
        ]
        has_reflection, errors = reduce(_or, is_reflected), _apply_matrix(inverse, residuals)
        conditions, scales, limits = [_lt(0.1, determinant)], [], {**equations.bounds, **equations.periodic}
        for i, (variance, new_variance) in enumerate(zip(variances, new_variances, strict=True)):
            scales.append(_abs(increments[i]) + _sqrt(variance * dt) * _abs(inverse[i][i]) + 1e-12 * _abs(x[i]))
            # At a singular boundary the variance vanishes, so a purely relative condition would stall the trajectory.
            floor = 0.3 * drift[i] ** 2 * max_step if is_singular[i] else ZERO
            low, high = limits.get(names[i], (0, math.inf))
            conditions += [
                _or(_le(_abs(errors[i]), 0.25 * scales[i]), has_reflection),
                _and(_le(new_variance, 3 * variance + floor), _le(variance, 3 * new_variance + floor)),
                _and(_lt(_abs(increments[i]), (high - low) / 4), _lt(_abs(residuals[i]), math.inf)),
                _where(is_reflected[i], _or(_le(drift[i] ** 2 * dt, variance + floor), _le(variance, 0)), 1),
            ]
        is_accepted, increased = reduce(_and, conditions), _max(_where(_lt(dt, step_size), step_size, 0), 1.3 * dt)
        pairs = zip([*new.values(), *scales, t + dt, increased], [*x, *self._displacements, t, dt / 3], strict=True)
        return [_where(is_accepted, accepted, rejected) for accepted, rejected in pairs]


def _apply_matrix(matrix: Matrix, vector: Vector) -> Vector:
    return [sum((entry * value for entry, value in zip(row, vector, strict=True)), ZERO) for row in matrix]


def _invert_matrix(matrix: Matrix) -> tuple[Matrix, Expression]:
    """Return the inverse and the determinant, by Gauss-Jordan elimination. A pivot of 0 gives NaN, and a rejection."""
    size, determinant = len(matrix), ONE
    rows = [[*row, *(ONE if i == j else ZERO for j in range(size))] for i, row in enumerate(matrix)]
    for k in range(size):
        determinant, reciprocal = determinant * rows[k][k], 1 / rows[k][k]
        pivot_row = [entry * reciprocal for entry in rows[k]]
        rows = [[entry - row[k] * other for entry, other in zip(row, pivot_row, strict=True)] for row in rows]
        rows[k] = pivot_row
    return [row[size:] for row in rows], determinant


def _factor_covariance(covariance: Matrix) -> Matrix:
    """Return the Cholesky factor of `covariance`, which may be singular."""
    factor: Matrix = [[] for _ in covariance]
    for j in range(len(covariance)):
        column = [row[j] - product for row, product in zip(covariance, _apply_matrix(factor, factor[j]), strict=True)]
        is_dependent = _le(column[j], 1e-12 * covariance[j][j])
        for i, row in enumerate(factor):
            row.append(ZERO if i < j else _where(is_dependent, 0, column[i] / _sqrt(column[j])))
    return factor
