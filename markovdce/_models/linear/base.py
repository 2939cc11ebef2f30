"""The base class of linear Gaussian systems in discrete and continuous time."""

from __future__ import annotations  # pandas is imported lazily, and inspect.signature evaluates annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..._core.dependencies import DependencyStructure
from ..._core.horizon import validate_duration
from ..._core.initial import InitialCondition, parse_initial
from ..._core.state_space import Name, resolve_names
from ..._symbolic.parsing import Equation
from ..._utils.arguments import FrozenDistribution
from ..._utils.arrays import Array, make_read_only
from ..._utils.errors import InputError, Undefined, format_names
from ..._utils.validation import validate_integer, validate_positive
from ..base import Model
from ..equations.differential import SDE
from ..equations.maps import Map
from ..simulation.output import MeasurementNoise, SamplingTimes, TrajectoryRequest
from . import validation
from .conservation import Conservation, find_conserved_totals
from .equation_form import convert_to_equations
from .gaussian import Gaussian, factor_covariance
from .simulation import sample_paths
from .transition import StateEquation, Transition, compute_mode_timescales

if TYPE_CHECKING:
    import pandas as pd

_INITIAL_DISTRIBUTION_HINT = "Give `initial` and a finite horizon, or add damping."
_ARRAY_FORMATTER: Any = {"float": "{:.6g}".format}


class LinearSystem(Model):
    """The base class of `LinearSDE` and `VAR`. Its distributions are Gaussian, so its effects have closed forms."""

    variables: tuple[str, ...]
    noise: Array
    intercept: Array
    lag_matrices: Array  # [lag, effect, cause]; in continuous time the drift is the only lag
    start_values: Mapping[Name, Any]
    intervened_variables: Mapping[str, Any]  # a number or, in discrete time, a normal distribution
    operating_point: Array | None = None  # of a linearization; it gives the values of any conserved totals
    parameter_deviations: Sequence[tuple[Array, Array]] = ()  # of a fitted model: random errors of (lags, noise)

    def __init__(self, lags: Array, noise: Any, variables: Any, intercept: Any, start: Any):
        self.lag_matrices, self.intervened_variables = lags, {}
        self.variables = validation.validate_variable_names(variables, lags.shape[1])
        self.noise, size = validation.validate_covariance(noise, self.variables, "noise"), len(self.variables)
        self.intercept = validation.validate_array(np.zeros(size) if intercept is None else intercept, "intercept")
        if self.intercept.shape != (size,):
            raise InputError(f"`intercept` needs one number for each of {format_names(self.variables)}.")
        self.start_values = {} if start is None else validation.validate_start(start, self.state_names)

    def stationary(self) -> FrozenDistribution:
        """Compute the stationary distribution of the variables.

        Returns
        -------
        scipy.stats.multivariate_normal
            A frozen distribution, in the order of `variables`.

        Raises
        ------
        Undefined
            If the system is unstable.
        """
        hint = "Use `propagate` with a finite horizon, or add damping."
        return self._convert_to_scipy(self.compute_stationary_gaussian(hint))

    def timescales(self, k: int = 3) -> Array:
        r"""Compute the slowest relaxation times of the mean.

        The relaxation time of an eigenvalue is :math:`-1 / \operatorname{Re} \lambda` for the drift, and
        :math:`-1 / \ln |\lambda|` for the companion matrix of a VAR. Conserved totals and intervened variables
        have none.

        Parameters
        ----------
        k : int, default 3
            The largest number of relaxation times to return.

        Returns
        -------
        numpy.ndarray
            The times in descending order. A pair of complex eigenvalues gives two equal times.

        Raises
        ------
        Undefined
            If the system is unstable.

        Examples
        --------
        >>> import markovdce as md
        >>> md.LinearSDE([[-4, 1], [0, -0.5]], 1).timescales()
        array([2.  , 0.25])
        """
        count = validate_integer(k, "k")
        self.compute_stationary_gaussian("Add damping.")
        free = self.get_indices_with_lags([name for name in self.variables if name not in self.intervened_variables])
        matrix, total_count = self.state_equation.matrix, len(self.conservation.totals) if self.conservation else 0
        return compute_mode_timescales(matrix[np.ix_(free, free)], self.continuous, total_count)[:count]

    def propagate(self, start: FrozenDistribution | Mapping[Name, Any], horizon: float) -> FrozenDistribution:
        """Compute the distribution of the variables after `horizon`.

        Parameters
        ----------
        start : scipy.stats.multivariate_normal or mapping
            The initial distribution. A mapping sets each named variable to a number or a scipy.stats.norm, and the
            others keep their joint stationary marginal. In a VAR, ``("y", -1)`` is y one step earlier.
        horizon : float
            The elapsed time, or the number of steps in a VAR. It may be inf.

        Returns
        -------
        scipy.stats.multivariate_normal
            A frozen distribution, in the order of `variables`.

        Raises
        ------
        Undefined
            If the stationary distribution is needed and the system is unstable, or if the state overflows.
        """
        transition = self.compute_transition(validate_duration(horizon, self.continuous))
        return self._convert_to_scipy(transition.push_forward(self.resolve_initial_gaussian(start)))

    def simulate(
        self,
        times: SamplingTimes,
        measurement_noise: MeasurementNoise = None,
        repetitions: int = 1,
        seed: int | None = 0,
        *,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Sample trajectories from the exact transition distributions.

        A variable without an initial value is sampled from the stationary distribution, or starts at 0 if the system
        is unstable.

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
        n_jobs : int, default 1
            Number of workers that share the repetitions, or -1 for all cores. The result does not depend on it.

        Returns
        -------
        pandas.DataFrame
            The columns ``repetition`` and ``time``, and one column for each variable.

        Raises
        ------
        InputError
            If an unstable system overflows within `times`.

        Examples
        --------
        >>> import markovdce as md
        >>> md.VAR([[0.5]], 0, ["x"], start={"x": 8}).simulate(4)["x"].tolist()
        [8.0, 4.0, 2.0, 1.0]
        """
        request = TrajectoryRequest(self, times, measurement_noise, repetitions, seed)
        defaults = dict.fromkeys(self.state_names if self.stationary_transition is None else (), 0.0)
        start = self.resolve_initial_gaussian({**defaults, **self.start_values})
        paths = sample_paths(self.state_equation, start, request.times, request.path_count, request.rng, n_jobs)
        return request.build_table({name: paths[:, :, index].T.ravel() for index, name in enumerate(self.variables)})

    def do(self, values: Mapping[str, Equation | FrozenDistribution]) -> Self | SDE | Map:
        """Intervene on variables, overriding their dynamics and noise.

        Parameters
        ----------
        values : mapping of str to float, str, callable or distribution
            A number fixes the variable. An expression assigns it a function of time and the other variables at
            all times, including time 0. A scipy.stats distribution is sampled once for each repetition, or at each
            step of a map.

        Returns
        -------
        LinearSDE, VAR, SDE or Map
            The system remains linear if all values are numbers or, in a VAR, scipy.stats.norm distributions.
            Otherwise it is converted to an `SDE` or a `Map`.
        """
        if not isinstance(values, Mapping):
            raise InputError(f"`do` takes a dict such as {{{self.variables[0]!r}: 1}}, got {values!r:.60}.")
        index = self.get_indices(resolve_names(list(values), self.variables, " in `do`"))
        lags, noise, intercept = self.lag_matrices.copy(), self.noise.copy(), self.intercept.copy()
        intervened = dict(self.intervened_variables)
        for row, (name, value) in zip(index, values.items(), strict=True):
            if (moments := validation.get_normal_moments(value)) is None or (self.continuous and moments[1]):
                return self.to_equations().do(values)
            lags[:, row] = noise[row] = noise[:, row] = 0
            intercept[row], noise[row, row] = moments[0], moments[1] ** 2
            lags[0, row, row] = -1 if self.continuous else 0  # in continuous time the value is an equilibrium
            intervened[name] = value if moments[1] else float(moments[0])
        starts = {name: value for name, value in self.start_values.items() if name not in values}
        return self._replace_attributes(
            lag_matrices=lags, noise=noise, intercept=intercept, intervened_variables=intervened, start_values=starts
        )

    def pull(self, values: Mapping[str, float], strength: float = 10.0) -> Self:
        """Add the forcing ``strength * (value - x)`` to the right-hand side of each variable x in `values`.

        Parameters
        ----------
        values : mapping of str to float
            The target value of each forced variable.
        strength : float, default 10.0
            The coefficient of the forcing, finite and >= 0.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a variable of a `LinearSDE` is fixed by `do`.
        """
        lags, intercept = self.lag_matrices.copy(), self.intercept.copy()
        strength = 0.0 if strength == 0 else validate_positive(strength, "strength")
        for name, value in validation.validate_numbers_by_name(values, self.variables, "`pull`").items():
            if name in self.intervened_variables:
                raise InputError(f"{name!r} is fixed by `do`, so `pull` would have no effect. Call `pull` before `do`.")
            row = self.variables.index(name)
            lags[0, row, row] -= strength
            intercept[row] += strength * value
        return self._replace_attributes(lag_matrices=lags, intercept=intercept)

    def with_start(self, values: Mapping[Name, Any]) -> Self:
        """Return a copy of the system with new initial values for `simulate`.

        Parameters
        ----------
        values : mapping
            Numbers or scipy.stats.norm distributions, by variable. In a VAR, ``("y", -1)`` is y one step earlier.

        Returns
        -------
        Self
            A new model of the same class.
        """
        start_values = {**self.start_values, **validation.validate_start(values, self.state_names)}
        return self._replace_attributes(start_values=start_values)

    def with_equations(self, equations: Mapping[str, Equation]) -> SDE | Map:
        """Convert the system to general equations, and replace some right-hand sides.

        Parameters
        ----------
        equations : mapping of str to str, float or callable
            The new right-hand sides, by variable.

        Returns
        -------
        SDE or Map
            An `SDE` for a `LinearSDE`, and a `Map` for a `VAR`.
        """
        return self.to_equations().with_equations(equations)

    def with_parameters(self, values: Mapping[str, float]) -> Self:
        """Return the system unchanged, since a linear system has no named parameters.

        Parameters
        ----------
        values : mapping
            Must be empty.

        Returns
        -------
        Self
            This system.

        Raises
        ------
        InputError
            If `values` is not empty.
        """
        if values:
            hint = "Create one with other matrices, or write the model as an SDE or a Map."
            raise InputError(f"`values` must be empty: a {type(self).__name__} has no named parameters. {hint}")
        return self

    def __repr__(self) -> str:
        class_name, count = type(self).__name__, len(self.variables)
        if self.lag_matrices.size > 100:
            order = "" if self.continuous else f" of order {len(self.lag_matrices)}"
            return f"<{class_name}{order} in {count} variables: {format_names(self.variables)}>"
        arrays = {"drift": self.lag_matrices[0]} if self.continuous else {"coefficients": self.lag_matrices}
        arrays |= {"noise": self.noise} | ({"intercept": self.intercept} if self.intercept.any() else {})
        lines = [
            f"{name}={np.array2string(array, separator=', ', prefix=f'    {name}=', formatter=_ARRAY_FORMATTER)}"
            for name, array in arrays.items()
        ]
        lines += [f"variables={list(self.variables)}"] + [f"start={self.start_values}"] * bool(self.start_values)
        suffix = f".do({self.intervened_variables})" if self.intervened_variables else ""
        return f"{class_name}(\n" + "".join(f"    {line},\n" for line in lines) + ")" + suffix

    def to_equations(self) -> SDE | Map:
        """Convert the system to an equivalent SDE or Map.

        :meta private:
        """
        model = convert_to_equations(self.state_equation, self.state_names, self.start_values)
        return model.do(self.intervened_variables)

    def remove_coupling(self, source: Sequence[Name], target: Sequence[Name]) -> Self:
        """Average the right-hand side of `target` over the stationary marginal of `source`.

        :meta private:
        """
        rows, columns = self.get_indices(target), self.get_indices(source)
        lags, intercept = self.lag_matrices.copy(), self.intercept.copy()
        block = np.ix_(range(len(lags)), rows, columns)
        if intercept.any() and lags[block].any():
            mean = self.compute_stationary_gaussian("`cut` needs the stationary mean of `source`.").mean
            intercept[rows] += lags[block].sum(axis=0) @ mean[columns]
        lags[block] = 0
        return self._replace_attributes(lag_matrices=lags, intercept=intercept)

    def get_structure(self) -> DependencyStructure:
        names = self.variables
        parents = {
            name: [(names[cause], -1 - lag) for lag, cause in np.argwhere(self.lag_matrices[:, row]).tolist()]
            for row, name in enumerate(names)
        }
        pairs = [[names[first], names[second]] for first, second in np.argwhere(np.triu(self.noise, 1))]
        parents |= {name: [] for name in self.intervened_variables}
        # In continuous time, a variable with zero drift is not constant, because its initial value may be random.
        constant = [name for row, name in enumerate(names) if not parents[name] and not self.noise[row, row]]
        constant = list(self.intervened_variables) if self.continuous else constant
        return DependencyStructure(parents, pairs, constant_variables=constant)

    def _replace_attributes(self, **changes: Any) -> Self:
        fields: tuple[str, ...] = (
            "variables",
            "noise",
            "intercept",
            "lag_matrices",
            "start_values",
            "intervened_variables",
        )
        fields += ("operating_point", "parameter_deviations")
        model = copy.copy(self)
        model.__dict__ = {name: getattr(self, name) for name in fields} | {
            name: make_read_only(value) if isinstance(value, np.ndarray) else value for name, value in changes.items()
        }
        return model

    @cached_property
    def replicates(self) -> list[Self]:
        """The parametric bootstrap of a fitted model. An entry that `do` or `cut` has set to 0 stays 0.

        :meta private:
        """
        is_free = np.array([name not in self.intervened_variables for name in self.variables])
        noise_mask = (self.noise != 0) & np.outer(is_free, is_free)
        return [
            self._replace_attributes(
                lag_matrices=self.lag_matrices + lags * (self.lag_matrices != 0), noise=self.noise + noise * noise_mask
            )
            for lags, noise in self.parameter_deviations
        ]

    @cached_property
    def perturbed_model(self) -> Self:
        """A copy perturbed by a few units of rounding, to estimate the rounding error of a result.

        :meta private:
        """
        rng = np.random.default_rng(0)

        def perturb(array: Array) -> Array:
            return array * (1 + rng.uniform(2e-16, 6e-16, array.shape) * rng.choice([-1, 1], array.shape))

        scale = perturb(np.ones(len(self.noise)))
        noise = self.noise * np.outer(scale, scale)
        return self._replace_attributes(lag_matrices=perturb(self.lag_matrices), noise=noise)

    @cached_property
    def state_names(self) -> list[Name]:
        """The variables, followed by the lagged values that the equations need, such as ("y", -1).

        :meta private:
        """
        return [*self.variables, *self._lagged_names]

    @cached_property
    def _lagged_names(self) -> list[tuple[str, int]]:
        return [
            (name, -lag)
            for lag in range(1, len(self.lag_matrices))
            for column, name in enumerate(self.variables)
            if self.lag_matrices[lag:, :, column].any()
        ]

    @cached_property
    def state_indices(self) -> dict[Name, int]:
        return {name: index for index, name in enumerate(self.state_names)}

    def get_indices(self, names: Sequence[Name]) -> list[int]:
        return [self.state_indices[name] for name in names]

    def build_selection_matrix(self, names: Sequence[Name]) -> Array:
        """Return the matrix that selects `names` from the state.

        :meta private:
        """
        return np.eye(len(self.state_names))[self.get_indices(names)]

    def get_indices_with_lags(self, names: Sequence[Name]) -> list[int]:
        """Return the state indices of `names` and of their lagged values.

        :meta private:
        """
        return self.get_indices([*names, *(earlier for earlier in self._lagged_names if earlier[0] in names)])

    @cached_property
    def state_equation(self) -> StateEquation:
        """The first-order (companion) form of the system, in the order of `state_names`.

        :meta private:
        """
        count, size = len(self.variables), len(self.state_names)
        matrix = np.zeros((size, size))
        matrix[:count, :count] = self.lag_matrices[0]
        for index, (name, step) in enumerate(self._lagged_names, count):
            matrix[:count, index] = self.lag_matrices[-step, :, self.state_indices[name]]
            matrix[index, self.state_indices[name if step == -1 else (name, step + 1)]] = 1
        rows = np.pad(factor_covariance(self.noise), [(0, size - count), (0, 0)])
        return StateEquation(matrix, np.pad(self.intercept, (0, size - count)), rows, self.continuous)

    @cached_property
    def conservation(self) -> Conservation | None:
        """The conserved totals of a linearization, if it has any and all its other modes decay.

        :meta private:
        """
        point = self.operating_point
        return None if point is None else find_conserved_totals(self.state_equation, point)

    @property
    def stationary_equation(self) -> StateEquation:
        """An equation of the stationary process that, unlike `state_equation`, has no mode for a conserved total.

        :meta private:
        """
        return self.conservation.equation if self.conservation else self.state_equation

    @cached_property
    def stationary_transition(self) -> Transition | None:
        if self.conservation:
            equation, _, projection = self.conservation
            _, mean, rows = equation.compute_transition(math.inf)
            return Transition(projection, mean - projection @ mean, rows * self._find_noisy_rows()[:, None])
        is_stable = self.state_equation.find_unstable_eigenvalue() is None
        return self.state_equation.compute_transition(math.inf) if is_stable else None

    def compute_transition(self, time: float, hint: str = "Give a finite horizon, or add damping.") -> Transition:
        if time < math.inf:
            return self.state_equation.compute_transition(time)
        if self.stationary_transition is None:
            cause = self.describe_instability()
            raise Undefined(f"The system is unstable and has no stationary distribution: {cause}. {hint}")
        return self.stationary_transition

    def describe_instability(self) -> str:
        matrix, eigenvalue = self.state_equation.matrix, self.state_equation.find_unstable_eigenvalue() or 0j
        count, labels = connected_components(matrix != 0, connection="strong")
        components = [np.flatnonzero(labels == label) for label in range(count)]
        distances = [abs(np.linalg.eigvals(matrix[np.ix_(rows, rows)]) - eigenvalue).min() for rows in components]
        unstable = components[np.argmin(distances)]
        names = [self.variables[index] for index in unstable if index < len(self.variables)]
        criterion = "real part is not below 0" if self.continuous else "modulus is not below 1"
        text = f"{eigenvalue:.6g}" if eigenvalue.imag else f"{round(eigenvalue.real, 14) + 0.0:.6g}"
        return f"the mode of {format_names(names)} has the eigenvalue {text}, whose {criterion}"

    def compute_stationary_gaussian(self, hint: str = _INITIAL_DISTRIBUTION_HINT) -> Gaussian:
        matrix, shift, rows = self.compute_transition(math.inf, hint)
        return Gaussian(shift if self.operating_point is None else shift + matrix @ self.operating_point, rows)

    def _find_noisy_rows(self) -> Array:
        """Return whether any noise reaches each variable."""
        is_reached = np.diag(self.noise) > 0
        for _ in self.variables:
            is_reached = is_reached | (self.lag_matrices[0][:, is_reached] != 0).any(axis=1)
        return is_reached

    def parse_initial(self, initial: object, /) -> InitialCondition:
        return parse_initial(initial, self.state_names, self.intervened_variables, ())

    def resolve_initial_gaussian(self, start: Any) -> Gaussian:
        """Return `start` as a distribution of the full state. None gives the stationary distribution.

        :meta private:
        """
        if start is None:
            return self.compute_stationary_gaussian()
        factors = validation.convert_initial_to_gaussians(
            self.parse_initial(start), self.state_names, len(self.variables)
        )
        size, given = len(self.state_names), {name for names, _ in factors for name in names}
        if unset := [name for name in self.state_names if name not in given]:
            gaussian = self.compute_stationary_gaussian(f"The start must therefore also set {format_names(unset)}.")
        else:
            gaussian = Gaussian(np.zeros(size), np.zeros((size, 0)))
        for names, marginal in factors:
            gaussian = gaussian.replace_marginal(self.get_indices(names), marginal)
        return gaussian

    def _convert_to_scipy(self, gaussian: Gaussian) -> FrozenDistribution:
        distribution = validation.convert_to_scipy(gaussian.get_marginal(self.get_indices(self.variables)))
        distribution.markovdce_state = self.state_names, gaussian  # provides the lagged values when reused as `start`
        return distribution
