"""The base class of SDEs, ODEs, maps and reaction networks, with their interventions."""

from __future__ import annotations  # pandas is imported lazily, and inspect.signature evaluates annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..._core.dependencies import DependencyStructure
from ..._symbolic.callables import CallableEquation, RowFunctionAdapter
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import are_affine
from ..._symbolic.expressions import TIME, ZERO, Expression, Term, make_symbol, substitute_symbols
from ..._symbolic.parsing import Equation, parse_equation
from ..._symbolic.substitution import expand_definitions
from ..._symbolic.tracing import find_used_symbols, inline_callables
from ..._utils import arguments
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_mapping
from ..._utils.arrays import Array
from ..._utils.errors import InputError, format_names
from ..._utils.parallel import run_tasks, validate_n_jobs
from ..simulation import output
from ..simulation.events import Event
from ..simulation.output import MeasurementNoise, SamplingTimes, TrajectoryRequest
from .base import EquationModel
from .boundaries import wrap_into_period
from .compiled import CompiledEquations

if TYPE_CHECKING:
    import pandas as pd

    from ..._chain import Distribution

_LONG_RUN_MODULE = "markovdce._discretize.long_run"  # a layer above, so it is loaded by name at the first call


class Dynamics(EquationModel):
    """A system that evolves in time according to one equation for each variable.

    `do` records a variable in `intervened_variables` in one of two ways.

    - With a number or an expression, the variable moves from `dynamic_variables` to `assignments`, and its
      expression is substituted wherever it appears. Algebraic variables are represented in the same way.
    - With a distribution, it remains in `dynamic_variables`. In continuous time it is sampled once, at time 0, and
      has no drift or noise. In a map it is sampled at each step, from a dedicated noise term.
    """

    rhs_name = "drift"
    intervened_variables: dict[str, Expression | FrozenDistribution]
    start_expressions: dict[str, Expression | FrozenDistribution]
    events: tuple[Event, ...] = ()  # only a network from an SBML file has any
    _timed_parameters: frozenset[str] = frozenset()  # the variables that `with_parameters` has made of parameters
    noise_correlation: Mapping[tuple[str, str], float] = {}  # between Wiener processes
    _diffusion: Mapping[str, Mapping[str, Expression]] = {}  # amplitudes, by variable and Wiener process

    def _initialize_dynamics(
        self, equations: Any, parameters: Any, start: Any, bounds: Any, periodic: Any, noise: Any = None
    ) -> None:
        self._initialize_equations(equations, parameters, noise)
        self._bounds = arguments.validate_ranges(bounds, "bounds", self.variables)
        self._periodic = arguments.validate_ranges(periodic, "periodic", self.variables)
        arguments.validate_distinct_names(**{"bounded variable": self._bounds, "periodic variable": self._periodic})
        self.intervened_variables, self.start_expressions = {}, self._parse_start(start)
        self._validate_model()

    @property
    def start(self) -> dict[str, float | FrozenDistribution]:
        """The initial values that were specified, as numbers or distributions."""
        return dict(self._start_values)

    @cached_property
    def _start_values(self) -> dict[str, float | FrozenDistribution]:
        return {
            name: value if is_distribution(value) else substitute_symbols([value], self.parameter_values)[0].value
            for name, value in self._start_formulas.items()
        }

    @property
    def _start_formulas(self) -> dict[str, Expression | FrozenDistribution]:
        """`start_expressions`, with each timed parameter replaced by its formula at time 0."""
        if not self._timed_parameters:
            return self.start_expressions
        start = dict(self.start_expressions)
        for name, value in start.items():
            if not is_distribution(value) and (timed := value.names & self._timed_parameters):
                start[name] = substitute_symbols(self.expand_formulas([value]), {TIME: 0})[0]
                if start[name].names:
                    raise InputError(
                        f"The start of {name!r} depends on {format_names(sorted(timed))}, which is no longer a "
                        f"function of time. Set the start of {name!r} with `with_start` first."
                    )
        return start

    @property
    def timed_parameters(self) -> tuple[str, ...]:
        """The variables that are parameters with a timed intervention.

        :meta private:
        """
        return tuple(name for name in self.assignments if name in self._timed_parameters)

    def with_parameters(self, values: Mapping[str, float | str]) -> Self:
        """Return a copy of the model with new values for some parameters.

        Parameters
        ----------
        values : mapping of str to float or str
            The new values, by parameter name. An expression in ``t`` and the parameters is a timed intervention: the
            parameter becomes a variable with that rule, until it is given a number again. In its own expression, its
            name stands for its current value.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a name is unknown, or if `cut` has already substituted the parameter's value.

        Examples
        --------
        >>> import markovdce as md
        >>> model = md.ODE({"x": "k"}, parameters={"k": 1}, start={"x": 0})
        >>> model.with_parameters({"k": "where(t < 5, k, 0)"}).simulate([2, 8])["x"].round(6).tolist()
        [2.0, 5.0]
        """
        timed = {name: self.assignments[name] for name in self.timed_parameters}
        current: dict[str, Term] = {**self.parameter_values, **timed}
        numbers, rules = validate_mapping(values, "parameters", current, "parameter"), {}
        for name in [name for name, value in numbers.items() if isinstance(value, str)]:
            formula = parse_equation(numbers[name], current, f"the parameter {name!r}")
            formula = substitute_symbols([formula], {name: current[name]})[0]
            if formula.names:
                rules[name] = formula
                del numbers[name]
            else:
                numbers[name] = formula.value
        self._validate_not_frozen(rules)
        restored = arguments.validate_parameters({name: numbers.pop(name) for name in timed if name in numbers})
        model = super().with_parameters(numbers)
        if not (rules or restored):
            return model
        equations = {x: rhs for x, rhs in (self.equations | dict.fromkeys(rules, ZERO)).items() if x not in restored}
        return model.replace_attributes(
            variables=tuple(name for name in dict.fromkeys([*self.variables, *rules]) if name not in restored),
            equations=equations,
            parameter_values={x: value for x, value in model.parameter_values.items() if x not in rules} | restored,
            intervened_variables={x: f for x, f in self.intervened_variables.items() if x not in restored} | rules,
            _timed_parameters=self._timed_parameters.difference(restored).union(rules),
        )

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The reflecting boundaries (low, high), by variable."""
        return {name: limits for name, limits in self._bounds.items() if name not in self.assignments}

    @property
    def periodic(self) -> dict[str, tuple[float, float]]:
        """The range (low, high) of each periodic variable."""
        return {name: limits for name, limits in self._periodic.items() if name not in self.assignments}

    def simulate(
        self,
        times: SamplingTimes,
        measurement_noise: MeasurementNoise = None,
        repetitions: int = 1,
        seed: int | None = 0,
        *,
        tolerance: float | None = None,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Simulate trajectories from `start` at time 0.

        The solver chooses its internal step size. An initial distribution is sampled once for each repetition. In an
        SDE or a map, a variable without an initial value starts at 0. If 0 is not inside its boundaries, it starts
        midway between them, or at distance 1 from a single boundary.

        Parameters
        ----------
        times : array_like or int
            Increasing output times, all >= 0. In discrete time these are steps, and an integer n means 0 to n - 1.
        measurement_noise : float, distribution or mapping, optional
            Standard deviation or scipy.stats distribution of the noise added to the output, for all variables or
            by name. It does not affect the dynamics.
        repetitions : int, default 1
            Number of independent trajectories.
        seed : int or None, default 0
            Random seed. None gives different results on each call.
        tolerance : float, optional
            Relative error of each variable in one step of the ODE solver, from 1e-13 to 0.01. The default is 1e-10.
            A map is iterated exactly, and an SDE with noise does not accept a tolerance.
        n_jobs : int, default 1
            Number of workers that share the repetitions, or -1 for all cores. The result does not depend on it.

        Returns
        -------
        pandas.DataFrame
            The columns ``repetition`` and ``time``, and one column for each variable.

        Raises
        ------
        InputError
            If an equation evaluates to NaN or infinity, or a variable of an ODE has no initial value.
        NotConverged
            If the solver stalls, for example because a trajectory diverges.

        References
        ----------
        Peters, Bauer and Pfister, Eq. 10.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "-x"}, start={"x": 1}).simulate([0, 1])
           repetition  time         x
        0           0   0.0  1.000000
        1           0   1.0  0.367879
        """
        request, names = TrajectoryRequest(self, times, measurement_noise, repetitions, seed), self.dynamic_variables
        validate_n_jobs(n_jobs)
        points = self._sample_points(request, output.validate_tolerance(tolerance), n_jobs)
        columns = dict(zip(names, points, strict=True))
        time_column = np.tile(request.times, request.path_count if self.assignments else 0)
        assign = CompiledFunction(self.expand_formulas(map(make_symbol, self.assignments)), [*names, TIME])
        for name, column in zip(
            self.assignments, assign(*points, time_column) if self.assignments else (), strict=True
        ):
            columns[name], row = column, np.argmin(np.isfinite(column))
            if not np.isfinite(column[row]):
                location = output.format_location(names, points[:, row].tolist(), time_column[row])
                raise output.create_non_finite_error(f"value of {name!r}", column[row], location)
        return request.build_table({name: columns[name] for name in self.variables})

    def _sample_points(self, request: TrajectoryRequest, tolerance: float | None, n_jobs: int = 1) -> Array:
        """Return a row for each dynamic variable, with its values at each time of each repetition."""
        names, path_count, rng = self.dynamic_variables, request.path_count, request.rng
        if not names:
            return np.empty((0, path_count * len(request.times)))
        starts = np.array([arguments.draw_samples(self._get_start_value(x), path_count, rng) for x in names])
        starts = self.compiled.apply_boundaries(starts) if self._bounds or self._periodic else starts
        return self._simulate_repetitions(starts, request.times, rng, tolerance, n_jobs).reshape(len(names), -1)

    def _simulate_repetitions(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None, n_jobs: int
    ) -> Array:
        """Return `simulate_paths`, computed by `n_jobs` workers. A model with noise overrides this."""
        if n_jobs == 1 or (starts == starts[:, :1]).all():
            return self.simulate_paths(starts, times, rng, tolerance)
        tasks = [(part, times, rng, tolerance) for part in np.array_split(starts, min(starts.shape[1], 64), axis=1)]
        return np.concatenate(list(run_tasks(self.simulate_paths, tasks, n_jobs)), axis=1)

    def _get_start_value(self, name: str) -> float | FrozenDistribution:
        if name in self.start_expressions:
            return self._start_values[name]
        low, high = self._bounds.get(name, (-math.inf, math.inf))
        if low < 0 < high:
            return 0.0
        return low + 1 if high == math.inf else high - 1 if low == -math.inf else (low + high) / 2

    @abstractmethod
    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None
    ) -> Array:
        """Return (dynamic variables, repetitions, times) from `starts` of shape (dynamic variables, repetitions).

        :meta private:
        """

    def stationary(
        self, *, cells: int | Mapping[str, int] | None = None, step: float | None = None, tolerance: float = 1e-4
    ) -> Distribution | FrozenDistribution:
        """Compute the stationary distribution of the variables.

        Parameters
        ----------
        cells : int or mapping of str to int, optional
            A fixed number of cells on each axis, as in `discretize`. With it, the chain is used for every model.
        step : float, optional
            The duration of one transition, as in `discretize`. It is required if only some variables have noise.
        tolerance : float, default 1e-4
            The relative error tolerance of `discretize`.

        Returns
        -------
        Distribution or scipy.stats.multivariate_normal
            The stationary distribution of the chain from `discretize`. For a deterministic model it is the point
            that `find_steady_state` returns. For linear equations with normal noise it is the exact normal
            distribution of the variables that `do` does not set.

        Raises
        ------
        Undefined
            If the model has no unique stationary distribution, or is deterministic and reaches no steady state.
        TooLarge
            If the model has too many variables for a grid. `query` then samples the distribution of a few of them.
        """
        return import_module(_LONG_RUN_MODULE).compute_stationary(self, cells, step, tolerance)

    def timescales(
        self,
        k: int = 3,
        *,
        cells: int | Mapping[str, int] | None = None,
        step: float | None = None,
        tolerance: float = 1e-3,
    ) -> Array:
        """Compute the slowest relaxation times.

        They are those of the transfer operator, on refined grids. For a deterministic model, and for linear equations
        with normal noise, they are those of the Jacobian at the steady state, without conserved totals.

        Parameters
        ----------
        k : int, default 3
            The largest number of relaxation times to return.
        cells : int or mapping of str to int, optional
            A fixed number of cells on each axis, as in `discretize`. With it, the chain is used for every model.
        step : float, optional
            The duration of one transition, as in `discretize`. It is required if only some variables have noise.
        tolerance : float, default 1e-3
            The relative error to reach.

        Returns
        -------
        numpy.ndarray
            The times in descending order, in the model's unit of time.

        Raises
        ------
        Undefined
            If the model has no stationary distribution, or is deterministic and reaches no steady state.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "4 - x^2"}, start={"x": 1}).timescales().round(6)
        array([0.25])
        """
        return import_module(_LONG_RUN_MODULE).compute_timescales(self, k, cells, step, tolerance)

    def with_start(self, values: Mapping[str, float | FrozenDistribution]) -> Self:
        """Return a copy of the model with new initial values.

        Parameters
        ----------
        values : mapping of str to float, str or distribution
            Numbers, expressions in the parameters, or scipy.stats distributions. Other variables are unchanged.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a variable is fixed by `do`, or a value is outside its boundaries.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "-x"}, start={"x": 1}).with_start({"x": 2}).start
        {'x': 2.0}
        """
        self._validate_not_intervened(validate_mapping(values, "start", self.variables), "`with_start`")
        return self.replace_attributes(start_expressions={**self.start_expressions, **self._parse_start(values)})

    def with_equations(self, equations: Mapping[str, Equation]) -> Self:
        """Return a copy of the model with some right-hand sides replaced.

        This ends any `do` intervention on these variables. They start at the value that it assigned.

        Parameters
        ----------
        equations : mapping of str to str, float or callable
            The new right-hand sides, by variable.

        Returns
        -------
        Self
            A new model of the same class.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "-x"}).with_equations({"x": "1 - x^2"})
        ODE(dx/dt = 1 - x**2)
        """
        parsed = self._parse_equations(equations)
        intervened = {name: value for name, value in self.intervened_variables.items() if name not in parsed}
        start, merged = self.start_expressions | self._get_released_starts(parsed), self.equations | parsed
        return self.replace_attributes(equations=merged, intervened_variables=intervened, start_expressions=start)

    def _get_released_starts(self, names: Collection[str]) -> dict[str, Expression]:
        """Return the assigned value at time 0 of each of `names`, where that value is a number."""
        at_zero = {TIME: 0.0, **{x: value for x, value in self.start.items() if not is_distribution(value)}}
        released = [name for name in names if name in self.assignments]
        starts = {x: substitute_symbols(self.expand_formulas([make_symbol(x)]), at_zero)[0] for x in released}
        return {name: value for name, value in starts.items() if value.kind == "number"}

    def pull(self, values: Mapping[str, Equation], strength: float = 10.0) -> Self:
        """Add the forcing ``strength * (value - x)`` to the right-hand side of each variable x in `values`.

        For a periodic variable, the difference is taken along the shorter arc.

        Parameters
        ----------
        values : mapping of str to float, str or callable
            The target value of each forced variable, as a number or an expression.
        strength : float, default 10.0
            The coefficient of the forcing, finite and >= 0.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a variable is fixed by `do`, or `strength` is negative or not finite.

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "-x"}).pull({"x": 3}, strength=10)
        ODE(dx/dt = -x + 10*(3 - x))
        """
        targets = validate_mapping(values, "values", self.variables)
        self._validate_not_intervened(targets, "`pull`")
        if not 0 <= arguments.validate_real(strength, "`strength`") < math.inf:
            raise InputError(f"`strength` must be a finite number >= 0, got {strength!r}.")
        equations = dict(self.equations)
        for name, target in targets.items():
            difference = self._parse_formula(target, f"the target value of {name!r}") - make_symbol(name)
            if name in self._periodic:
                low, high = self._periodic[name]
                difference = wrap_into_period(difference, (low - high) / 2, (high - low) / 2)
            equations[name] += float(strength) * difference
        return self.replace_attributes(equations=equations)

    def do(self, values: Mapping[str, Equation | FrozenDistribution]) -> Self:
        """Intervene on variables, overriding their dynamics, noise and boundaries.

        Parameters
        ----------
        values : mapping of str to float, str, callable or distribution
            A number fixes the variable. An expression assigns it a function of time and the other variables at
            all times, including time 0. A scipy.stats distribution is sampled once for each repetition, or at each
            step of a map.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a name is unknown, or the assignments depend on each other in a cycle.

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.

        Examples
        --------
        >>> import markovdce as md
        >>> md.ODE({"x": "y - x", "y": "-y"}).do({"y": "sin(t)"})
        ODE(dx/dt = y - x, y := sin(t))
        """
        intervened, start = dict(self.intervened_variables), dict(self.start_expressions)
        for name, value in validate_mapping(values, "do", self.variables).items():
            start.pop(name, None)
            if is_distribution(value):
                intervened[name] = start[name] = arguments.validate_distribution(value, f"The distribution of {name!r}")
            else:
                others = [other for other in self.variables if other != name]
                intervened[name] = self._parse_formula(value, f"the value of {name!r}", others)
        bounds = {name: limits for name, limits in self._bounds.items() if not is_distribution(intervened.get(name))}
        return self.replace_attributes(intervened_variables=intervened, start_expressions=start, _bounds=bounds)

    def _validate_not_intervened(self, names: Iterable[str], description: str) -> None:
        if intervened := [name for name in names if name in self.intervened_variables]:
            raise InputError(
                f"{format_names(intervened)} is fixed by `do`, so {description} would have no effect. Change its value "
                "with `do`, or end the intervention with `with_equations`."
            )

    def _parse_start(self, values: Any) -> dict[str, Expression | FrozenDistribution]:
        start = validate_mapping(values, "start", self.variables)
        for name, value in start.items():
            if is_distribution(value):
                start[name] = arguments.validate_distribution(value, f"The start of {name!r}")
            else:
                if not isinstance(value, str | Expression):
                    value = arguments.validate_real(value, f"The start of {name!r}")
                start[name] = parse_equation(value, self.parameter_values, f"the start of {name!r}", allow_time=False)
        return start

    def _validate_model(self) -> None:
        self.definitions  # noqa: B018 (raises on cyclic assignments)
        for name, value in self.start.items():
            low, high = self._bounds.get(name, (-math.inf, math.inf))
            if not is_distribution(value) and not (low <= value <= high and math.isfinite(value)):
                raise InputError(f"The start of {name!r} must be a finite number from {low} to {high}, got {value}.")

    @cached_property
    def assignments(self) -> dict[str, Expression]:
        return {name: value for name, value in self.intervened_variables.items() if not is_distribution(value)}

    @cached_property
    def dynamic_variables(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if name not in self.assignments)

    @cached_property
    def definitions(self) -> dict[str, Term]:
        """Each parameter and assigned variable, in terms of the dynamic variables and time.

        :meta private:
        """
        rules, parameters = self.assignments, self.parameter_values
        parents = {x: self.find_dependencies(rule) if rule.names & rules.keys() else () for x, rule in rules.items()}
        cycle_message = "The assignments of {} depend on each other in a cycle. Change one of them in `do`."
        return {**parameters, **expand_definitions(rules, parameters, cycle_message, parents)}

    def expand_formulas(self, formulas: Iterable[Expression]) -> list[Expression]:
        """Rewrite `formulas` in terms of the dynamic variables, the noise terms and time.

        :meta private:
        """
        return substitute_symbols(list(formulas), self.definitions)

    @cached_property
    def compiled(self) -> CompiledEquations:
        """The equations with parameters and assignments substituted, for numerical evaluation.

        :meta private:
        """
        names, amplitudes = self.dynamic_variables, []
        for row in map(self._get_amplitudes, names):
            expanded = zip(row, self.expand_formulas(row.values()), strict=True)
            amplitudes.append({process: value for process, value in expanded if not value.is_constant(0)})
        rhs, assigned = self.expand_formulas(map(self._get_rhs, names)), tuple(self.assignments)
        correlation, noises = self.noise_correlation, tuple(self._noise_distributions)
        return CompiledEquations(names, assigned, rhs, amplitudes, correlation, noises, self.bounds, self.periodic)

    def _get_amplitudes(self, name: str) -> Mapping[str, Expression]:
        return {} if name in self.intervened_variables else self._diffusion.get(name, {})

    def _get_rhs(self, name: str) -> Expression:
        return self.equations[name]

    def get_formulas(self, name: str) -> list[Expression]:
        """Return the right-hand side, the noise amplitudes and the event formulas of the dynamic variable `name`.

        :meta private:
        """
        events = [event for event in self.events if name in event.assignments and name not in self.intervened_variables]
        jumps = [formula for event in events for formula in (event.assignments[name], *event.conditions)]
        return [self._get_rhs(name), *self._get_amplitudes(name).values(), *jumps]

    def get_structure(self) -> DependencyStructure:
        parents = {}
        for name in self.variables:
            is_assigned = name in self.assignments
            formulas = [self.assignments[name]] if is_assigned else self.get_formulas(name)
            used = set().union(*map(self.find_dependencies, formulas))
            parents[name] = [(other, 0 if is_assigned else -1) for other in self.variables if other in used]
        expanded = zip(self.assignments, self.expand_formulas(self.assignments.values()), strict=True)
        constant = [name for name, formula in expanded if not find_used_symbols(formula)]
        return DependencyStructure(parents, self._find_shared_noise(), constant_variables=constant)

    def _find_shared_noise(self) -> Sequence[Sequence[str]]:
        """Return the groups of variables whose noise terms are dependent."""
        return []

    def _replace_rhs(
        self, name: str, function: Callable[..., Array], parents: Iterable[Any], noises: Collection[str]
    ) -> Self:
        """Return a copy in which `function` of the points (and noise samples) is the right-hand side of `name`.

        `function` must be affine in `noises` if the current right-hand side is.
        """
        self._validate_not_intervened([name], "a new right-hand side")
        parent_symbols = [make_symbol(parent if isinstance(parent, str) else parent[0]) for parent in parents]
        used_names = set(noises).union(*(formula.names for formula in self.expand_formulas(parent_symbols)))
        blocks = [self.dynamic_variables] + ([] if self.continuous else [tuple(self._noise_distributions)])
        keywords = tuple(other for block in blocks for other in block if other in used_names)
        adapter, description = RowFunctionAdapter(function, blocks), f"the {self.rhs_name} of {name!r}"
        is_affine = are_affine(inline_callables(self.expand_formulas([self._get_rhs(name)])), noises)[0]
        equation = CallableEquation(adapter, keywords, frozenset(), description, frozenset(noises if is_affine else ()))
        # `function` does not receive the parameters, so later changes to them would have no effect.
        frozen = self.frozen_parameters | (self._get_rhs(name).names & self.parameter_values.keys())
        call = Expression("call", tuple(map(make_symbol, keywords)), equation)
        return self.replace_attributes(equations={**self.equations, name: call}, frozen_parameters=frozen)

    @property
    def _noise_distributions(self) -> dict[str, FrozenDistribution]:
        return self._noise

    @abstractmethod
    def _format_equation(self, name: str) -> str:
        """Format the equation of `name` for `repr`."""

    def _format_equations(self) -> list[str]:
        lines = {name: f"{name} := {formula}" for name, formula in self.assignments.items()}
        randomized = {name: value for name, value in self.intervened_variables.items() if name not in lines}
        lines |= {name: f"{name} ~ {arguments.format_distribution(value)}" for name, value in randomized.items()}
        return [lines.get(name) or self._format_equation(name) for name in self.variables]

    def _get_repr_fields(self) -> dict[str, Mapping[str, Any]]:
        start = {name: value for name, value in self.start.items() if name not in self.intervened_variables}
        return {**super()._get_repr_fields(), "start": start, "bounds": self.bounds, "periodic": self.periodic}
