"""The trajectory of some variables from one initial state, and its derivatives with respect to that state."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.horizon import RATE, Horizon
from ..._discretize.model_reduction import find_model_ancestors, reduce_model
from ..._models.deterministic.long_run import find_autonomy_time, find_convergence_time
from ..._models.deterministic.problem import InitialValueProblem, compute_scales, create_sample_times
from ..._models.deterministic.sensitivity import SensitivityProblem
from ..._models.equations.dynamics import Dynamics
from ..._models.reactions import ReactionNetwork
from ..._models.simulation.jacobian import Jacobian
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import compute_gradients
from ..._symbolic.expressions import ONE, TIME, ZERO, Expression, make_symbol
from ..._utils.arrays import Array
from ..._utils.errors import Undefined

_STATE_TOLERANCES = 1e-10, 1e-12  # of the solver; the difference of the two solutions is the error
_SENSITIVITY_TOLERANCES = 1e-7, 1e-9, 1e-11, 1e-12
_LARGE_BLOCK_TOLERANCES, _MIN_LARGE_BLOCK_SIZE = (1e-6, *_SENSITIVITY_TOLERANCES), 600  # variables times sources
_SCALE_TOLERANCE = 1e-6
_RELATIVE_STEP = 1e-4  # of a finite difference
_LONG_RUN_FACTORS = 1, 4  # multiples of the convergence time; the difference of the two values counts in the error
_MIN_RELATIVE_EFFECT = 0.1  # of the target's scale; a smaller effect has an absolute tolerance


class Estimate(NamedTuple):
    """Arrays indexed by time and target and, for a derivative, by source."""

    values: Array
    errors: Array
    scales: Array  # the magnitude of the target, over that of the source for a derivative

    def has_converged(self, tolerance: float) -> Array:
        return self.errors <= tolerance * np.maximum(np.abs(self.values), _MIN_RELATIVE_EFFECT * self.scales)


def get_unit_formula(model: Dynamics, name: str) -> Expression:
    """Return the factor from a variable to its value in effects, which is a count if the network counts molecules."""
    return model.get_unit_amount(name) if isinstance(model, ReactionNetwork) and model.counts_molecules else ONE


class Response:
    """The `targets` of `model` from the initial `values`. `horizon` is RATE, inf, or a tuple of increasing times."""

    def __init__(self, model: Dynamics, values: Mapping[str, float], targets: Sequence[str], horizon: Horizon) -> None:
        formulas = model.expand_formulas(make_symbol(name) * get_unit_formula(model, name) for name in targets)
        equations = model.solvable_ode if isinstance(model, ReactionNetwork) else model
        ancestors = find_model_ancestors([equations], set().union(*(x.names for x in formulas)) - {TIME})
        self.problem = InitialValueProblem(reduce_model(equations, ancestors), values)
        self.targets, self.is_long_run, variables = list(targets), horizon == math.inf, self.problem.variables
        if horizon == RATE:
            drift = dict(zip(variables, self.problem.model.compiled.rhs, strict=True)) | {TIME: ONE}
            formulas = [sum((g[x] * drift[x] for x in g), ZERO) for g in compute_gradients(formulas, drift)]
        times = horizon
        if self.is_long_run:
            if (autonomy_time := find_autonomy_time(formulas)) == math.inf:
                raise Undefined(
                    "The target depends on the time `t`, so it has no steady state. Give a finite `horizon`."
                )
            times = tuple(max(find_convergence_time(self.problem), autonomy_time) * x for x in _LONG_RUN_FACTORS)
        self._function = CompiledFunction(formulas, [*variables, TIME])
        self.times = np.zeros(1) if horizon == RATE else np.array(times, dtype=float)
        self._sample_times = create_sample_times(self.times, model.continuous)
        self._rows = self._sample_times.searchsorted(self.times)

    @cached_property
    def _path(self) -> Array:
        return self.problem.solve_states(self._sample_times, _STATE_TOLERANCES[0])

    @cached_property
    def state_scales(self) -> Array:
        """The largest magnitude of each variable of `problem` up to the last time."""
        return compute_scales(self._path)

    @cached_property
    def target_scales(self) -> Array:
        """The largest magnitude of each target up to the last time."""
        return compute_scales(self._function(*self._path, self._sample_times))

    def estimate_target_scales(self) -> Array:
        """Return `target_scales` to a few digits, which is faster if nothing else is needed."""
        path = self.problem.solve_states(self._sample_times, _SCALE_TOLERANCE)
        return compute_scales(self._function(*path, self._sample_times))

    @cached_property
    def _target_values(self) -> Array:
        return self._solve_targets(self.problem.start, _STATE_TOLERANCES[1])

    @cached_property
    def _solver_errors(self) -> Array:
        coarse = self._function(*self._path[:, self._rows], self.times).T
        is_integrated = self.problem.model.continuous and self.times[-1]
        floor = _STATE_TOLERANCES[0] if is_integrated else 8 * np.finfo(float).eps
        return np.abs(self._target_values - coarse) + floor * np.abs(self._target_values)

    def _solve_targets(self, start: Array, tolerance: float) -> Array:
        return self._function(*self.problem.solve_states(self.times, tolerance, start), self.times).T

    def compute_values(self) -> Estimate:
        """Return the targets at each time."""
        return self._create_estimate(self._target_values, self._solver_errors, self.target_scales)

    @np.errstate(all="ignore")
    def compute_derivatives(self, sources: Sequence[str], tolerance: float) -> Estimate:
        """Return the derivatives of the targets with respect to the initial values of `sources`."""
        variables = self.problem.variables
        columns = [column for column, name in enumerate(sources) if name in variables]
        indices = [variables.index(sources[column]) for column in columns]
        parts = np.zeros((3, 1 if self.is_long_run else len(self.times), len(self.targets), len(sources)))
        if not indices:  # any other source is no ancestor of a target
            return Estimate(*parts)
        is_missing = np.ones(len(indices), dtype=bool)
        if self.problem.has_variational_equations and (solution := self._solve_derivatives(indices, tolerance)):
            parts[..., columns], is_missing = solution
        if is_missing.any():
            missing_indices = np.compress(is_missing, indices).tolist()
            parts[..., np.compress(is_missing, columns)] = self._compute_difference_quotients(missing_indices)
        return Estimate(*parts)

    def _solve_derivatives(self, indices: list[int], tolerance: float) -> tuple[Estimate, Array] | None:
        """Solve the sensitivity equations at decreasing tolerances until two solutions agree. None is a failure.

        The mask marks the sources to which the equations do not apply.
        """
        jacobian, previous, result = Jacobian(self._function.roots, self.problem.variables), None, None
        scales = self.target_scales[:, None] / self.state_scales[indices]
        reference = self._path[:, self._rows].T
        gradients = np.array(list(map(jacobian.evaluate_matrix, reference, self.times, strict=True)))
        is_singular = ~np.isfinite(gradients)
        equations = SensitivityProblem(self.problem, indices, self.times, self.state_scales)
        is_large = len(indices) * len(self.state_scales) >= _MIN_LARGE_BLOCK_SIZE
        previous_tolerance = math.inf
        for step_tolerance in _LARGE_BLOCK_TOLERANCES if is_large else _SENSITIVITY_TOLERANCES:
            if (solution := equations.solve_equations(step_tolerance)) is None:
                break
            values = np.where(is_singular, 0, gradients) @ solution.derivatives
            is_undefined = solution.is_undefined | solution.derivatives[is_singular.any(axis=1)].any(axis=0)
            if previous is not None:
                floor = 10 * step_tolerance * (np.abs(values) + _MIN_RELATIVE_EFFECT * scales * (values != 0))
                errors = np.abs(values - previous)
                # The errors of one entry can coincide in both solutions, so those of the source's other targets count.
                largest = (errors / np.maximum(np.abs(values), scales)).max(axis=1, keepdims=True)
                errors += (step_tolerance / previous_tolerance) ** 0.7 * largest * scales * (values != 0)
                errors += floor * (1 if self.times[-1] else 1e-6)
                errors += min(self._rounding_error, tolerance / 2) * np.abs(values)
                estimate = self._create_estimate(values, errors, scales)
                is_on_path = (np.abs(solution.states - reference) <= tolerance / 10 * self.state_scales).all()
                result = (estimate, is_undefined) if is_on_path else None
                if is_on_path and (estimate.has_converged(tolerance) | is_undefined).all():
                    break
            previous, previous_tolerance = values, step_tolerance
        return result

    @cached_property
    def _rounding_error(self) -> float:
        """The relative error from rounding the Jacobian, which acts as a leak from each fast cycle of variables."""
        from scipy.sparse.csgraph import connected_components

        if not self.problem.model.continuous:
            return 0.0
        first, last = (self.problem.jacobian.evaluate_matrix(self._path[:, k], self._sample_times[k]) for k in (0, -1))
        matrix = np.nan_to_num(np.maximum(np.abs(first), np.abs(last)), posinf=0)
        labels = connected_components(matrix != 0, connection="strong")[1]
        max_rate = matrix.diagonal()[np.bincount(labels)[labels] > 1].max(initial=0)
        return float(np.finfo(float).eps * max_rate * self.times[-1] / 2)

    def _compute_difference_quotients(self, indices: list[int]) -> Estimate:
        """Extrapolate one-sided difference quotients, which also include the shift of a switching time."""
        start, values, errors = self.problem.start, [], []
        for index in indices:
            step = _RELATIVE_STEP * self.state_scales[index]
            if start[index] + step > self.problem.model.bounds.get(self.problem.variables[index], (0, math.inf))[1]:
                step = -step
            direction = np.arange(len(start)) == index
            first, second, third = (
                (self._solve_targets(start + h * direction, _STATE_TOLERANCES[1]) - self._target_values) / h
                for h in (step, step / 2, step / 4)
            )
            values.append(2 * third - second)
            noise = 10 * _STATE_TOLERANCES[1] * np.abs(self._target_values / step)
            errors.append(4 * np.abs(values[-1] - (2 * second - first)) + 10 * noise)
        scales = self.target_scales[:, None] / self.state_scales[indices]
        return self._create_estimate(np.stack(values, -1), np.stack(errors, -1), scales)

    def _create_estimate(self, values: Array, errors: Array, scales: Array) -> Estimate:
        if self.is_long_run:
            values, errors = values[1:], errors[1:] + np.abs(values[1] - values[0])
        return Estimate(values, errors, np.broadcast_to(scales, values.shape))
