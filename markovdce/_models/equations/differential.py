"""Ordinary and stochastic differential equations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._symbolic.expressions import TIME, ZERO, Expression, make_symbol, substitute_symbols
from ..._symbolic.forcing import Forcing
from ..._symbolic.parsing import Equation
from ..._symbolic.tracing import inline_callables
from ..._utils import progress
from ..._utils.arguments import FrozenDistribution, Ranges, validate_mapping
from ..._utils.arrays import Array
from ..._utils.errors import InputError, format_names
from ..simulation.ode_solver import DEFAULT_TOLERANCE, solve_trajectory
from ..simulation.sde_splitting import sample_forced_paths
from .correlation import parse_correlation
from .dynamics import Dynamics


class DifferentialEquations(Dynamics):
    """A system of differential equations, with or without noise."""

    continuous = True

    def _get_rhs(self, name: str) -> Expression:
        return ZERO if name in self.intervened_variables else self.equations[name]

    def replace_drift(self, name: str, function: Callable[[Array], Array], parents: Iterable[str]) -> Self:
        """Return a copy with `function(points)` as the drift of `name`. Only the rows of `parents` are filled.

        :meta private:
        """
        return self._replace_rhs(name, function, parents, ())

    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None
    ) -> Array:
        """Integrate the drift, ignoring any noise.

        :meta private:
        """
        drift, path_count = self.compiled.solver_function, starts.shape[1]
        starts, inverse = np.unique(starts, axis=1, return_inverse=True) if path_count > 1 else (starts, [0])
        formulas = drift.roots[: len(starts)]
        analyze_forcing = cache(lambda solutions: self._analyze_forcing(formulas, solutions, float(times[-1])))
        paths = []
        for start in progress.track_progress(starts.T, "Solving", starts.shape[1]):
            solutions = self._list_linear_solutions(start[:, None])
            has_time = TIME in drift.used_inputs or any(rate and x in drift.used_inputs for x, _, rate in solutions)
            forcing = analyze_forcing(solutions) if has_time else Forcing([], float(times[-1]))
            paths.append(solve_trajectory(drift, forcing, start, times, tolerance or DEFAULT_TOLERANCE))
        return self.compiled.apply_boundaries(np.stack(paths, 1)[:, np.ravel(inverse)])

    def _list_linear_solutions(self, starts: Array) -> tuple[tuple[str, float, float], ...]:
        """List (name, initial value, drift) of the variables that are the same linear function of time in all paths."""
        rows = zip(self.dynamic_variables, starts, self.compiled.rhs, self.compiled.amplitudes, strict=True)
        return tuple(
            (name, float(values[0]), drift.value)
            for name, values, drift, amplitudes in rows
            if drift.kind == "number" and not amplitudes and name not in self._bounds and (values == values[0]).all()
        )

    def _analyze_forcing(
        self, formulas: Sequence[Expression], linear_solutions: Iterable[tuple[str, float, float]], end: float
    ) -> Forcing:
        """Return the time dependence of `formulas`, including that through a variable such as a phase."""
        confine, t = self.compiled.confine_expression, make_symbol(TIME)
        solutions = {name: confine(name, start + drift * t) for name, start, drift in linear_solutions}
        return Forcing(inline_callables(substitute_symbols(formulas, solutions) if solutions else formulas), end)

    def _find_shared_noise(self) -> list[tuple[str, str]]:
        pairs = combinations(zip(self.dynamic_variables, self.compiled.amplitudes, strict=True), 2)
        return [(x, y) for (x, a), (y, b) in pairs if not self.compiled.build_covariance(a, b).is_constant(0)]


class ODE(DifferentialEquations):
    """A system of ordinary differential equations.

    .. math:: dx/dt = f(x, t)

    Parameters
    ----------
    drift : mapping of str to str, float or callable
        The right-hand side :math:`f` for each variable. A callable must be vectorized, and its parameters are
        named after the variables and model parameters that it uses, and ``t``.
    parameters : mapping of str to float, optional
        Values of the named constants in the equations.
    start : mapping of str to float or distribution, optional
        Values at time 0, as numbers or scipy.stats distributions. `simulate` needs one for every variable.
    bounds : mapping of str to (float, float), optional
        Boundaries (low, high). A variable stays at a boundary for as long as its drift points outwards.
    periodic : mapping of str to (float, float), optional
        The range (low, high) of each periodic variable.

    Raises
    ------
    InputError
        If an equation cannot be parsed or uses an unknown name, or another argument is invalid.

    References
    ----------
    Peters, Bauer and Pfister, Section 3.1.

    Examples
    --------
    >>> ODE({"x": "-k*x"}, parameters={"k": 2}, start={"x": 1})
    ODE(dx/dt = -k*x, parameters={k: 2}, start={x: 1})
    """

    def __init__(
        self,
        drift: Mapping[str, Equation],
        parameters: Mapping[str, float] | None = None,
        start: Mapping[str, float | FrozenDistribution] | None = None,
        bounds: Ranges | None = None,
        periodic: Ranges | None = None,
    ) -> None:
        self._initialize_dynamics(drift, parameters, start, bounds, periodic)

    @property
    def is_deterministic(self) -> bool:
        """Always true: the start determines the trajectory."""
        return True

    def _get_start_value(self, name: str) -> float | FrozenDistribution:
        if name not in self.start_expressions:
            missing = [other for other in self.dynamic_variables if other not in self.start_expressions]
            raise InputError(f"The ODE has no start for {format_names(missing)}. Call with_start({{{name!r}: ...}}).")
        return self._start_values[name]

    def _format_equation(self, name: str) -> str:
        return f"d{name}/dt = {self.equations[name]}"


class SDE(DifferentialEquations):
    r"""A system of Itô stochastic differential equations.

    .. math:: dx = f(x, t)\,dt + g(x, t)\,dW

    Parameters
    ----------
    drift : mapping of str to str, float or callable
        The drift :math:`f` of each variable, in the same forms as for `ODE`.
    diffusion : mapping
        The amplitude :math:`g` of each variable's Wiener process. Omitted variables have no noise. A variable
        may instead have amplitudes for named processes, which variables can share:
        ``{"x": {"a": 1, "b": "s"}, "y": {"b": 1}}``.
    parameters : mapping of str to float, optional
        Values of the named constants in the equations.
    correlation : array_like, mapping or float, optional
        Correlation between the variables' Wiener processes: a matrix in variable order, pairs such as
        ``{("x", "y"): 0.5}``, or one number if there are two variables.
    start : mapping of str to float or distribution, optional
        Values at time 0, as numbers or scipy.stats distributions.
    bounds : mapping of str to (float, float), optional
        Reflecting boundaries (low, high). Use None or inf for an unbounded side.
    periodic : mapping of str to (float, float), optional
        The range (low, high) of each periodic variable.

    Raises
    ------
    InputError
        If an equation cannot be parsed or uses an unknown name, or another argument is invalid.

    References
    ----------
    Peters, Bauer and Pfister, Eq. 11.

    Examples
    --------
    >>> SDE({"x": "x - x^3 + c*y", "y": "-y"}, {"x": 0.7, "y": 1}, parameters={"c": 0.5})
    SDE(
        dx = (x - x**3 + c*y) dt + 0.7 dW_x,
        dy = -y dt + dW_y,
        parameters={c: 0.5},
    )
    """

    def __init__(
        self,
        drift: Mapping[str, Equation],
        diffusion: Mapping[str, Equation | Mapping[str, Equation]],
        parameters: Mapping[str, float] | None = None,
        correlation: ArrayLike | Mapping[Any, Any] | None = None,
        start: Mapping[str, float | FrozenDistribution] | None = None,
        bounds: Ranges | None = None,
        periodic: Ranges | None = None,
    ) -> None:
        self._initialize_dynamics(drift, parameters, start, bounds, periodic)
        self._diffusion = self._parse_diffusion(diffusion)
        self.noise_correlation = parse_correlation(correlation, self.variables)

    def _parse_diffusion(self, diffusion: Any) -> dict[str, dict[str, Expression]]:
        amplitudes = validate_mapping(diffusion, "diffusion", self.variables)
        for name, row in amplitudes.items():
            row = validate_mapping(row, "diffusion") if isinstance(row, Mapping) else {name: row}
            amplitudes[name] = {k: self._parse_formula(value, f"the diffusion of {name!r}") for k, value in row.items()}
        return amplitudes

    def with_equations(self, equations: Mapping[str, Equation], *, diffusion: Mapping[str, Any] | None = None) -> Self:
        """Return a copy of the model with some drifts and noise amplitudes replaced.

        Parameters
        ----------
        equations : mapping of str to str, float or callable
            The new drifts, by variable. This ends any `do` intervention on these variables.
        diffusion : mapping, optional
            The new noise amplitudes, in the same form as for the constructor.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If `diffusion` names a variable that remains fixed by `do`.

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.

        Examples
        --------
        >>> SDE({"x": "-x"}, {"x": 1}).with_equations({"x": "-2*x"}, diffusion={"x": 3})
        SDE(dx = -2*x dt + 3 dW_x)
        """
        model, new_diffusion = super().with_equations(equations), self._parse_diffusion(diffusion)
        model._validate_not_intervened(new_diffusion, "a new diffusion")
        return model.replace_attributes(_diffusion={**self._diffusion, **new_diffusion})

    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None, n_jobs: int = 1
    ) -> Array:
        end, compiled = float(times[-1]), self.compiled
        if not end or not any(compiled.amplitudes):
            return super().simulate_paths(starts, times, rng, tolerance)
        if tolerance is not None:
            raise InputError(f"`tolerance` is {tolerance!r}, but applies only to equations without noise. Omit it.")
        splitting = compiled.create_splitting(starts)
        formulas = [*splitting.drift.values(), *(amplitude for row in splitting.channels for amplitude in row.values())]
        forcing = self._analyze_forcing(formulas, self._list_linear_solutions(starts), end)
        sampler = splitting.create_path_sampler(end / 1000 if forcing.depends_on_time else end, end)
        return sample_forced_paths(sampler, forcing, starts, times, rng, n_jobs)

    def _simulate_repetitions(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None, n_jobs: int
    ) -> Array:
        simulate = self.simulate_paths if any(self.compiled.amplitudes) else super()._simulate_repetitions
        return simulate(starts, times, rng, tolerance, n_jobs)

    def _format_equation(self, name: str) -> str:
        def format_term(factor: Expression, differential: str) -> str:
            text = f"({factor})" if " " in str(factor) else str(factor)
            return differential if factor.is_constant(1) else f"{text} {differential}"

        noise_terms = [format_term(value, f"dW_{channel}") for channel, value in self._get_amplitudes(name).items()]
        return f"d{name} = " + " + ".join([format_term(self.equations[name], "dt"), *noise_terms])

    def _get_repr_fields(self) -> dict[str, Mapping[str, Any]]:
        pairs = {f"({a}, {b})": value for (a, b), value in self.noise_correlation.items() if a < b}
        return {**super()._get_repr_fields(), "correlation": pairs}
