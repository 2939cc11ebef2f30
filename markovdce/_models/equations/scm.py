"""Static structural causal models."""

from __future__ import annotations  # pandas is imported lazily, and inspect.signature evaluates annotations

from collections.abc import Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from ..._core.dependencies import DependencyStructure
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import make_symbol, substitute_symbols
from ..._symbolic.parsing import Equation
from ..._utils import arguments, memory
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_mapping
from ..._utils.arrays import Array, iter_batches
from ..._utils.errors import InputError, format_names
from ..._utils.validation import validate_integer
from ..simulation import output
from ..simulation.output import MeasurementNoise
from .algebraic_loops import AlgebraicLoop
from .base import EquationModel

if TYPE_CHECKING:
    import pandas as pd


class SCM(EquationModel):
    r"""A static structural causal model.

    .. math:: x_i := f_i(\mathrm{parents}(x_i), \xi)

    The assignments may form cycles, provided that the solution is unique. `solve` and `sample` raise `Undefined`
    if there is no solution or more than one. Uniqueness is proven for each sample by interval arithmetic. Where that
    is impossible, as for an opaque Python function, an `md.Note` says so.

    Parameters
    ----------
    equations : mapping of str to str, float or callable
        The right-hand side for each variable. A callable must be vectorized, and its parameters are named after
        the variables, model parameters and noise terms that it uses.
    noise : mapping of str to distribution, optional
        Independent scipy.stats distributions. A noise term that occurs in two equations is a confounder.
    parameters : mapping of str to float, optional
        Values of the named constants in the equations.

    Raises
    ------
    InputError
        If an equation cannot be parsed or uses an unknown name, or another argument is invalid.

    References
    ----------
    Peters, Bauer and Pfister, Eqs. 1 to 3.

    Examples
    --------
    >>> market = SCM({"price": "10 - supply", "supply": "price/4"})
    >>> market.solve()
    {'price': 8.0, 'supply': 2.0}
    """

    continuous = False
    rhs_name = "equation"
    _has_time = False

    def __init__(
        self,
        equations: Mapping[str, Equation],
        noise: Mapping[str, FrozenDistribution] | None = None,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        self._initialize_equations(equations, parameters, noise)

    @property
    def noise(self) -> dict[str, FrozenDistribution]:
        """The distribution of each noise term. ``do({"x": distribution})`` adds the term ``"do(x)"``."""
        return dict(self._noise)

    def solve(self, noise: Mapping[str, float] | None = None) -> dict[str, float]:
        """Solve the equations for given values of the noise terms.

        Parameters
        ----------
        noise : mapping of str to float, optional
            A value for every noise term that the equations depend on.

        Returns
        -------
        dict of str to float
            The value of each variable.

        Raises
        ------
        InputError
            If a required noise value is missing, or an equation evaluates to NaN or infinity.
        Undefined
            If a cycle has no solution or more than one.

        Examples
        --------
        >>> from scipy import stats
        >>> SCM({"y": "u", "x": "2*y"}, noise={"u": stats.norm()}).solve({"u": 3})
        {'y': 3.0, 'x': 6.0}
        """
        values = validate_mapping(noise, "noise", self._noise, "noise")
        used = set().union(*self.dependencies.values())
        if missing := [u for u in self._noise if u not in values and u in used]:
            raise InputError(
                f"The solution depends on the noise {format_names(missing)}. "
                f"Give its value, as in solve({{{missing[0]!r}: 0}}), or use `sample`."
            )
        draws = {u: np.array([arguments.validate_real(values.get(u, 0), f"The noise {u!r}")]) for u in self._noise}
        return {name: column.item() for name, column in self.solve_samples(draws, 1).items()}

    def sample(self, n: int, seed: int | None = 0, *, measurement_noise: MeasurementNoise = None) -> pd.DataFrame:
        """Draw independent observations.

        With the same seed, a model and its interventions use the same noise samples.

        Parameters
        ----------
        n : int
            Number of observations.
        seed : int or None, default 0
            Random seed. None gives different results on each call.
        measurement_noise : float, distribution or mapping, optional
            Standard deviation or scipy.stats distribution of the noise added to the output, for all variables or
            by name. It does not affect other variables.

        Returns
        -------
        pandas.DataFrame
            One row for each observation and one column for each variable.

        Raises
        ------
        Undefined
            If a cycle has no solution or more than one.

        Examples
        --------
        >>> SCM({"y": 1, "x": "2*y"}).sample(2)["x"].tolist()
        [2.0, 2.0]
        """
        import pandas as pd

        sample_count, rng = validate_integer(n, "n"), arguments.create_rng(seed)
        noise_by_name = output.parse_measurement_noise(measurement_noise, self.variables)
        byte_count = 32 * sample_count * (len(self.variables) + len(self._noise))
        memory.require_bytes(byte_count, f"A sample of {memory.format_count(sample_count)}", "Reduce `n`.")
        draws = {name: arguments.draw_samples(value, sample_count, rng) for name, value in self._noise.items()}
        return pd.DataFrame(output.add_measurement_noise(self.solve_samples(draws, sample_count), noise_by_name, rng))

    def with_equations(self, equations: Mapping[str, Equation]) -> Self:
        """Return a copy of the model with some assignments replaced.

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
        >>> SCM({"y": 1, "x": "2*y"}).with_equations({"x": "3*y"})
        SCM(y := 1, x := 3*y)
        """
        return self.replace_attributes(equations={**self.equations, **self._parse_equations(equations)})

    def do(self, values: Mapping[str, Equation | FrozenDistribution]) -> Self:
        """Intervene on variables, replacing their assignments.

        Parameters
        ----------
        values : mapping of str to float, str, callable or distribution
            A number, an expression, or a scipy.stats distribution to sample from, by variable.

        Returns
        -------
        Self
            A new model of the same class.

        References
        ----------
        Peters, Bauer and Pfister, Section 1.3.

        Examples
        --------
        >>> SCM({"y": 1, "x": "2*y"}).do({"y": 4}).solve()
        {'y': 4.0, 'x': 8.0}
        """
        equations, noise = validate_mapping(values, "do", self.variables), dict(self._noise)
        for name, value in equations.items():
            if is_distribution(value):
                noise[f"do({name})"] = arguments.validate_distribution(value, f"The distribution of {name!r}")
                equations[name] = make_symbol(f"do({name})")
        return self.replace_attributes(_noise=noise).with_equations(equations)

    @cached_property
    def dependencies(self) -> dict[str, set[str]]:
        """The variables and noise terms that each equation uses.

        :meta private:
        """
        return {name: self.find_dependencies(formula) for name, formula in self.equations.items()}

    def get_structure(self) -> DependencyStructure:
        parents = {
            name: [(other, 0) for other in self.variables if other in used and other != name]
            for name, used in self.dependencies.items()
        }
        groups = ([name for name, used in self.dependencies.items() if noise in used] for noise in self._noise)
        constant = [name for name, used in self.dependencies.items() if not used]
        return DependencyStructure(parents, [group for group in groups if len(group) > 1], True, constant)

    @cached_property
    def _blocks(self) -> list[list[str]]:
        """The strongly connected components of the dependency graph, in topological order."""
        from scipy.sparse.csgraph import connected_components

        indices = {name: index for index, name in enumerate(self.variables)}
        graph = sparse.lil_array((len(indices), len(indices)))
        for name, used in self.dependencies.items():
            graph[indices[name], [indices[parent] for parent in used & indices.keys()]] = 1
        _, labels = connected_components(graph, connection="strong")
        order = TopologicalSorter(dict.fromkeys(labels, ()))
        for child, parent in zip(*graph.nonzero(), strict=True):
            if labels[child] != labels[parent]:
                order.add(labels[child], labels[parent])
        return [[self.variables[k] for k in np.flatnonzero(labels == label)] for label in order.static_order()]

    def solve_samples(self, draws: Mapping[str, Array], sample_count: int) -> dict[str, Array]:
        """Solve the equations for each sample of the noise terms.

        :meta private:
        """
        # Start from zeros, because a callable may take an unsolved variable that it ignores.
        values = {**draws, **{name: np.zeros(sample_count) for name in self.variables}}
        for block in self._blocks:
            formulas = substitute_symbols([self.equations[name] for name in block], self.parameter_values)
            if len(block) == 1 and block[0] not in self.dependencies[block[0]]:
                inputs = sorted(formulas[0].names)
                values[block[0]][:] = CompiledFunction(formulas, inputs)(*(values[name] for name in inputs))[0]
            else:
                loop = AlgebraicLoop(dict(zip(block, formulas, strict=True)))
                for batch in iter_batches(sample_count, 8 * len(block) ** 2):
                    batch_values = {name: column[batch] for name, column in values.items()}
                    solutions = loop.solve_samples(batch_values, len(batch_values[block[0]]))
                    for name, row in zip(block, solutions, strict=True):
                        values[name][batch] = row
            for name in block:
                if (invalid := ~np.isfinite(values[name])).any():
                    row = np.argmax(invalid)
                    inputs_text = ", ".join(f"{x} = {values[x][row]:.6g}" for x in sorted(self.dependencies[name]))
                    location = f"where {inputs_text}" if inputs_text else "always"
                    raise output.create_non_finite_error(f"equation of {name!r}", values[name][row], location)
        return {name: values[name] for name in self.variables}
