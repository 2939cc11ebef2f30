"""Numerical evaluation of a model's equations on batches of points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import are_affine, differentiate_expressions
from ..._symbolic.expressions import TIME, ZERO, Expression, make_symbol, substitute_symbols
from ..._symbolic.tracing import find_used_symbols, inline_callables, trace_formulas
from ..._utils.arguments import Ranges
from ..._utils.arrays import Array
from ..simulation.sde_splitting import StrangSplitting
from ..simulation.switch_monitors import build_switch_monitors
from .boundaries import clamp_outward_drift, reflect_into_bounds, wrap_into_period
from .correlation import decorrelate_noise


class DiffusionEquations(Protocol):
    """The coefficients and boundaries of a diffusion. `points` has shape (d, n), one row for each of `variables`."""

    variables: Sequence[str]
    bounds: Ranges
    periodic: Ranges

    def evaluate_drift(self, points: Array, t: float = 0.0) -> Array:
        """Return the drift, shape (d, n)."""

    def evaluate_jacobian(self, points: Array, t: float = 0.0) -> Array:
        """Return shape (d, d, n), where [i, j] is the derivative of drift i with respect to variable j."""

    def evaluate_noise_covariance(self, points: Array, t: float = 0.0) -> Array:
        """Return the noise covariance per unit time, shape (d, d, n)."""

    def apply_boundaries(self, points: Array) -> Array:
        """Reflect `points` into `bounds` and wrap them into `periodic`."""


@dataclass(eq=False, repr=False)
class CompiledEquations(DiffusionEquations):
    """Equations in the dynamic variables, the noise terms and time alone. Each is compiled on first use."""

    variables: Sequence[str]  # the dynamic variables
    assigned_variables: Sequence[str]
    rhs: list[Expression]  # the drift or update of each of `variables`
    amplitudes: list[dict[str, Expression]]  # the nonzero amplitudes of each of `variables`, by Wiener process
    correlation: Mapping[tuple[str, str], float]
    noise_names: Sequence[str]  # the noise terms of a map
    bounds: Ranges
    periodic: Ranges

    def evaluate_drift(self, points: Array, t: float = 0.0) -> Array:
        return self.drift_function(*points, t)

    def evaluate_jacobian(self, points: Array, t: float = 0.0) -> Array:
        return self._jacobian_function(*points, t).reshape(len(points), *np.shape(points))

    def evaluate_noise_covariance(self, points: Array, t: float = 0.0) -> Array:
        return self._covariance_function(*points, t).reshape(len(points), *np.shape(points))

    def evaluate_update(self, points: Array, draws: Array, t: float = 0) -> Array:
        """Return a map's next state (d, n) from `points` (d, n) and noise `draws` (k, n), before boundaries."""
        return self.update_function(*points, *draws, t)

    def apply_boundaries(self, points: Array) -> Array:
        return self._boundary_function(*points) if self.bounds or self.periodic else points

    def confine_expression(self, name: str, value: Expression) -> Expression:
        """Return `value` reflected or wrapped into the range of the variable `name`."""
        if name in self.periodic:
            return wrap_into_period(value, *self.periodic[name])
        return reflect_into_bounds(value, *self.bounds[name]) if name in self.bounds else value

    def create_splitting(self, points: Array) -> StrangSplitting:
        """Return the SDE's step. `points` select the side of each point at which a noise amplitude vanishes."""
        names, drift = self.variables, dict(zip(self.variables, trace_formulas(self.rhs), strict=True))
        rows = (dict(zip(row, trace_formulas(list(row.values())), strict=True)) for row in self.amplitudes)
        channels = decorrelate_noise(dict(zip(names, rows, strict=True)), self.correlation)
        typical_values = dict(zip(names, np.median(points, axis=1).tolist(), strict=True))
        return StrangSplitting(drift, channels, self.confine_expression, self.bounds, typical_values)

    def build_map_step(self) -> tuple[dict[str, Expression], list[tuple[str, Expression]]]:
        """Return a map's next state within its boundaries, and each update with its description for errors."""
        rhs = dict(zip(self.variables, trace_formulas(self.rhs), strict=True))
        step = {name: self.confine_expression(name, formula) for name, formula in rhs.items()}
        return step, [(f"update of {name!r}", formula) for name, formula in rhs.items()]

    def build_covariance(self, first: Mapping[str, Expression], second: Mapping[str, Expression]) -> Expression:
        """Return the covariance per unit time of two noises, each given as amplitudes by Wiener process."""
        terms = [first[k] * second[k] for k in first if k in second]
        terms += [r * first[k] * second[m] for (k, m), r in self.correlation.items() if k in first and m in second]
        return sum(terms, ZERO)

    @cached_property
    def drift_function(self) -> CompiledFunction:
        return CompiledFunction(self.rhs, [*self.variables, TIME])

    @cached_property
    def update_function(self) -> CompiledFunction:
        return CompiledFunction(self.rhs, [*self.variables, *self.noise_names, TIME])

    @cached_property
    def solver_function(self) -> CompiledFunction:
        """The drift at the confined state, set to 0 where it points out of a boundary, followed by switch monitors."""
        drift = dict(zip(self.variables, self.rhs, strict=True))
        # A variable with a constant drift is a known function of time, whose switches are located in advance.
        drift |= build_switch_monitors(self.rhs, {x for x in drift if drift[x].kind != "number" or x in self.bounds})
        if self.bounds or self.periodic:
            confined = dict(zip(self.variables, self._boundary_function.roots, strict=True))
            drift = dict(zip(drift, substitute_symbols(list(drift.values()), confined), strict=True))
            drift |= {x: clamp_outward_drift(drift[x], make_symbol(x), *limits) for x, limits in self.bounds.items()}
        is_unchanged = list(drift.values()) == self.rhs  # one function shares its compiled code and its Jacobian
        return self.drift_function if is_unchanged else CompiledFunction(list(drift.values()), [*drift, TIME])

    @cached_property
    def _jacobian_function(self) -> CompiledFunction:
        rows = zip(*(differentiate_expressions(self.rhs, name) for name in self.variables), strict=True)
        return CompiledFunction([entry for row in rows for entry in row], self.drift_function.inputs)

    @cached_property
    def _covariance_function(self) -> CompiledFunction:
        entries = [self.build_covariance(a, b) for a in self.amplitudes for b in self.amplitudes]
        return CompiledFunction(entries, self.drift_function.inputs)

    @cached_property
    def _boundary_function(self) -> CompiledFunction:
        return CompiledFunction([self.confine_expression(x, make_symbol(x)) for x in self.variables], self.variables)

    @cached_property
    def is_autonomous(self) -> bool:
        formulas = [*self.rhs, *(amplitude for row in self.amplitudes for amplitude in row.values())]
        return not any(TIME in find_used_symbols(formula) for formula in formulas)

    @cached_property
    def noise_parents(self) -> dict[str, set[str]]:
        """For each variable, the dynamic variables that its noise amplitudes depend on."""
        parents = [set().union(*map(find_used_symbols, row.values())) - {TIME} for row in self.amplitudes]
        return dict(zip(self.variables, parents, strict=True)) | {name: set() for name in self.assigned_variables}

    @cached_property
    def used_noise_terms(self) -> dict[str, set[str]]:
        """For each variable of a map, the noise terms that its update depends on."""
        used = [find_used_symbols(formula) & set(self.noise_names) for formula in self.rhs]
        return dict(zip(self.variables, used, strict=True)) | {name: set() for name in self.assigned_variables}

    @cached_property
    def has_affine_noise(self) -> bool:
        """Whether every update is known to be f(state) + Σ g(state) noise."""
        return all(are_affine(inline_callables(self.rhs), self.noise_names))
