"""Reaction networks and their interventions."""

from __future__ import annotations  # pandas is imported lazily, and inspect.signature evaluates annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..._symbolic.expressions import ZERO, Expression
from ..._symbolic.parsing import Equation
from ..._utils import arguments
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_mapping
from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined, format_names, make_unknown_error
from ..._utils.parallel import validate_n_jobs
from ..._utils.validation import validate_positive
from ..equations.differential import ODE, SDE
from ..simulation.events import Event
from ..simulation.output import MeasurementNoise, SamplingTimes, validate_tolerance
from .event_equations import EventEquations
from .kinetics import Kinetics
from .langevin import build_langevin_noise
from .output import NetworkRequest
from .parsing import is_reaction, list_species, parse_reaction
from .scaling import scale_amounts

if TYPE_CHECKING:
    import pandas as pd

SIMULATION_METHODS = ("trajectory", "gillespie")
SYSTEM_SIZE_REASON = (
    "its amounts are not molecule counts. Give the `system_size`, the number of molecules for each unit of amount, "
    "with with_system_size(N) or --system-size N"
)


class ReactionNetwork(Kinetics):
    r"""A network of named chemical reactions.

    .. math:: dx/dt = \sum_r (\mathrm{products}_r - \mathrm{reactants}_r)\,\mathrm{rate}_r(x)

    `simulate` integrates these rate equations. If all initial values are integers, or after `with_system_size`, the
    network counts molecules. Its effects then use the master equation, in which ``"2 A -> @ k"`` has the propensity
    :math:`k A (A - 1)`. The effects of any other network use the rate equations.

    Parameters
    ----------
    reactions : mapping of str to str
        The reactions, by name. ``"A + B -> 2 B @ k"`` has the mass-action rate :math:`k A B`, and
        ``"S -> P ; c1*S/(c2 + S)"`` has the rate law after the semicolon. Either side may be empty.
    parameters : mapping of str to float, optional
        Values of the named constants in the equations.
    start : mapping of str to float or distribution, optional
        Values at time 0, as numbers or scipy.stats distributions. Omitted species start at 0.

    Raises
    ------
    InputError
        If a reaction cannot be parsed, uses an unknown name, or has a negative rate constant.

    References
    ----------
    Peters, Bauer and Pfister, Section 2.

    Examples
    --------
    >>> network = ReactionNetwork({"predation": "A + B -> 2 B @ k"}, parameters={"k": 0.05})
    >>> network.to_ode()
    ODE(dA/dt = -(k*A*B), dB/dt = k*A*B, parameters={k: 0.05}, start={A: 0, B: 0})
    """

    def __init__(
        self,
        reactions: Mapping[str, str],
        parameters: Mapping[str, float] | None = None,
        start: Mapping[str, float | FrozenDistribution] | None = None,
    ) -> None:
        texts = validate_mapping(reactions, "reactions")
        species = [x for name, text in texts.items() for x in list_species(name, text)]
        if not species:
            raise InputError("`reactions` has no species. Give reactions such as {'decay': 'A -> @ 0.1'}.")
        identifiers = set(re.findall(r"\w+", " ".join(texts.values())))  # includes enzymes, found only in rate laws
        species += [name for name in validate_mapping(start, "start") if name in identifiers]
        self.initialize_variables(species, parameters, start)
        self.parsed_reactions = {name: parse_reaction(name, text, self._symbol_names) for name, text in texts.items()}
        self._validate_model()
        self.counts_molecules = all(
            hasattr(value, "pmf") if is_distribution(value) else value >= 0 and value % 1 == 0
            for value in self.start.values()
        )

    def initialize_variables(self, variables: Iterable[str], parameters: Any, start: Any) -> None:
        """Initialize the network with `variables` and no reactions.

        :meta private:
        """
        zeros = dict.fromkeys(variables, ZERO)
        self.parsed_reactions, self.species_compartments = {}, dict.fromkeys(zeros)
        self._initialize_dynamics(zeros, parameters, zeros | validate_mapping(start, "start"), None, None)

    @cached_property
    def _symbol_names(self) -> Collection[str]:
        return dict.fromkeys([*self.variables, *self.parameter_values])

    @property
    def species(self) -> tuple[str, ...]:
        """The variables that are species. Any others are quantities that the rules of an SBML file change."""
        return tuple(self.species_compartments)

    @property
    def reactions(self) -> dict[str, str]:
        """The reactions by name, in the notation of the constructor."""
        return {name: str(self.evaluate_coefficients(reaction)) for name, reaction in self.parsed_reactions.items()}

    @property
    def is_deterministic(self) -> bool:
        """Whether effects use the rate equations, because the network does not count molecules."""
        return not self.counts_molecules

    def with_system_size(self, system_size: float) -> Self:
        """Return a copy that counts molecules, with `system_size` molecules for each unit of amount.

        Every species is multiplied by `system_size`, also in `start`, `do` and `simulate`, and the initial amounts are
        rounded to integers. The parameters keep their values and units. A second call replaces the size.

        Parameters
        ----------
        system_size : float
            The number of molecules in one unit of the original amounts, such as 6.022e14 for nanomoles.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If `system_size` is not finite and positive, or the value of a species is a distribution.

        Examples
        --------
        >>> ReactionNetwork({"decay": "A -> @ 1"}, start={"A": 0.25}).with_system_size(1000).start
        {'A': 250.0}
        """
        size = validate_positive(system_size, "system_size")
        attributes = scale_amounts(self, size / (self.system_size or 1))
        return self.replace_attributes(**attributes, system_size=size, counts_molecules=True, has_molar_amounts=False)

    def validate_stochastic(self) -> None:
        """Raise Undefined if there are events, or if the amounts are in moles, which do not determine the noise.

        :meta private:
        """
        self._validate_no_events()
        self.validate_counts()

    def validate_counts(self) -> None:
        """Raise Undefined if the amounts are in moles.

        :meta private:
        """
        if self.has_molar_amounts:
            raise Undefined(f"The network has no stochastic model, because {SYSTEM_SIZE_REASON}.")

    def with_parameters(self, values: Mapping[str, float | str]) -> Self:
        """Return a copy with new values for some parameters, and reevaluate the initial assignments.

        Parameters
        ----------
        values : mapping of str to float or str
            The new values, by parameter name. An expression in ``t`` and the parameters, such as
            ``"where(t < 5, k, 0)"``, is a timed intervention: the parameter becomes a variable with that rule.

        Returns
        -------
        Self
            A new model of the same class.

        Raises
        ------
        InputError
            If a name is unknown or is a variable, or if `cut` has already substituted the parameter's value.
        """
        names = [name for name in validate_mapping(values, "parameters") if name not in self.timed_parameters]
        if variables := [name for name in names if name in self.variables]:
            raise InputError(f"{format_names(variables)} is a variable, not a parameter. Use `do` or `with_start`.")
        return super(ReactionNetwork, self._drop_initial_assignments(values)).with_parameters(values)

    def with_start(self, values: Mapping[str, float | FrozenDistribution]) -> Self:
        """Return a copy of the network with new initial values.

        Parameters
        ----------
        values : mapping of str to float, str or distribution
            Numbers, expressions in the parameters, or scipy.stats distributions. Other variables are unchanged.

        Returns
        -------
        Self
            A new model of the same class.
        """
        model = self._drop_initial_assignments(validate_mapping(values, "start"))
        return super(ReactionNetwork, model).with_start(values)

    def do(self, values: Mapping[str, Equation | FrozenDistribution]) -> Self:
        """Intervene on variables. Reaction rates still depend on them, but reactions no longer change them.

        Parameters
        ----------
        values : mapping of str to float, str, callable or distribution
            A number, an expression in ``t`` and the other variables, or a scipy.stats distribution that is sampled
            once for each repetition.

        Returns
        -------
        Self
            A new model of the same class.

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.

        Examples
        --------
        >>> ReactionNetwork({"r": "A -> B @ 2"}).do({"A": 3}).simulate([1])["B"].round(6).tolist()
        [6.0]
        """
        names = validate_mapping(values, "do")
        if fluxes := sorted(self.flux_variables.intersection(names)):
            raise InputError(
                f"{fluxes[0]!r} is a reaction. Set its rate with with_equations({{{fluxes[0]!r}: '; 0'}})."
            )
        model = self._drop_initial_assignments(names)
        if derivatives := self.derivative_variables.keys() & names:
            remaining = {x: other for x, other in self.derivative_variables.items() if x not in derivatives}
            model = model.replace_attributes(derivative_variables=remaining)
        return super(ReactionNetwork, model).do(values)

    def _drop_initial_assignments(self, names: Collection[str]) -> Self:
        initial = {name: formula for name, formula in self.initial_assignments.items() if name not in names}
        is_unchanged = len(initial) == len(self.initial_assignments)
        return self if is_unchanged else self.replace_attributes(initial_assignments=initial)

    def pull(self, values: Mapping[str, Equation], strength: float = 10.0) -> Self:
        """Add the forcing ``strength * (value - x)`` to the rate equation of each variable x in `values`.

        In the master equation, molecules are produced at the rate ``strength * value``, and each decays at the rate
        `strength`.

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

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.
        """
        model = super().pull(values, strength)
        pulls = [(x, self._parse_formula(values[x], f"the target value of {x!r}"), float(strength)) for x in values]
        return model.replace_attributes(pull_terms=(*self.pull_terms, *pulls))

    def with_equations(self, equations: Mapping[str, Equation]) -> Self:
        """Return a copy with some reactions, rates or rate equations replaced.

        Parameters
        ----------
        equations : mapping of str to str, float or callable
            For a reaction name: a complete reaction, or only its rate as ``"@ k"``, ``"; rate law"`` or a callable.
            For a variable name: its time derivative, which overrides the contributions of all reactions.

        Returns
        -------
        Self
            A new model of the same class.

        References
        ----------
        Peters, Bauer and Pfister, Section 3.3.

        Examples
        --------
        >>> network = ReactionNetwork({"decay": "A -> @ 1"})
        >>> network.with_equations({"decay": "; A/(1 + A)"}).reactions
        {'decay': 'A -> ; A/(1 + A)'}
        """
        texts, rhs = {}, {}
        for name, value in validate_mapping(equations, "equations").items():
            if name in self.parsed_reactions and (
                is_reaction(value) or name not in self.variables or name in self.flux_variables
            ):
                texts[name] = value
            elif name not in self.variables or is_reaction(value):
                known_names = self.parsed_reactions if is_reaction(value) else [*self.parsed_reactions, *self.variables]
                raise make_unknown_error("name", name, known_names, " in `equations`")
            else:
                rhs[name] = value
        model = self._replace_reactions(texts)
        rules = model._parse_equations(rhs)
        # A variable whose intervention ends starts at its assigned value.
        released = {name: value for name, value in self.assignments.items() if name in rules}
        return model.replace_attributes(
            equations={**model.equations, **rules},
            rate_rules={**self.rate_rules, **rules},
            intervened_variables={x: value for x, value in self.intervened_variables.items() if x not in rules},
            derivative_variables={x: other for x, other in self.derivative_variables.items() if x not in rules},
            pull_terms=tuple(pull for pull in self.pull_terms if pull[0] not in rules),
            start_expressions=dict.fromkeys(rules, ZERO) | model.start_expressions,
            initial_assignments={**self.initial_assignments, **released},
        )

    def _replace_reactions(self, texts: Mapping[str, Any]) -> Self:
        rate_laws = {name: self._parse_formula(f, f"the rate of {name!r}") for name, f in texts.items() if callable(f)}
        texts = {name: text for name, text in texts.items() if name not in rate_laws}
        species = [x for name, text in texts.items() for x in list_species(name, text, self.parsed_reactions[name])]
        added = {name: ZERO for name in species if name not in self.variables}
        arguments.validate_distinct_names(species=added, parameter=self.parameter_values)
        names = dict.fromkeys([*self._symbol_names, *added])
        reactions = dict(self.parsed_reactions)
        reactions |= {name: parse_reaction(name, text, names, reactions[name]) for name, text in texts.items()}
        reactions |= {name: replace(reactions[name], rate=rate, mass_action=False) for name, rate in rate_laws.items()}
        return self.replace_attributes(
            variables=(*self.variables, *added),
            parsed_reactions=reactions,
            equations={**self.equations, **added},
            start_expressions={**self.start_expressions, **added},
            species_compartments={**self.species_compartments, **dict.fromkeys(added)},
        )

    def to_ode(self) -> ODE:
        """Convert the network to its deterministic rate equations.

        Returns
        -------
        ODE
            The rate equations, with the same parameters, initial values and interventions.

        Raises
        ------
        Undefined
            If the network has events.
        """
        self._validate_no_events()
        return self.solvable_ode

    def _validate_no_events(self) -> None:
        if self.events:
            raise Undefined(
                f"The network has the event {self.events[0].name!r}, which only `simulate` and the effects of "
                "method='trajectory' take into account. Use one of those."
            )
        for name, (size, _) in self.amount_equations.items():
            raise Undefined(
                f"The compartment {size} of {name!r} changes its size in jumps, which only `simulate` and the effects "
                "of method='trajectory' take into account. Use one of those."
            )

    @cached_property
    def rate_equations(self) -> dict[str, Expression]:
        return {name: self._get_rhs(name) for name in self.variables}

    @cached_property
    def solvable_ode(self) -> ODE:
        """The rate equations, including any events.

        :meta private:
        """
        # An event that is never triggered tells the analyses that a concentration can jump, and what that depends on.
        jumps = (
            Event(name=f"jump of {size}", trigger=ZERO, assignments={name: size})
            for name, (size, _) in self.amount_equations.items()
        )
        events = (*self.events, *jumps)
        ode = (EventEquations if events else ODE)(dict.fromkeys(self.variables, ZERO))
        # The equations are parsed already, and SBML allows a parameter to be NaN.
        return ode.replace_attributes(
            equations=self.rate_equations,
            parameter_values=self.parameter_values,
            start_expressions=self._start_formulas,
            intervened_variables=self.intervened_variables,
            **({"events": events, "amount_equations": self.amount_equations} if events else {}),
        )

    def to_sde(self) -> SDE:
        r"""Convert the network to its chemical Langevin equation.

        Each reaction :math:`r` adds the independent noise term
        :math:`(\mathrm{products}_r - \mathrm{reactants}_r) \sqrt{\mathrm{rate}_r}\,dW_r`. Amounts are interpreted
        as molecule counts, and reacting species are reflected at 0. Reflection would increase a conserved total, so
        the noise of a species in a conservation law decreases to 0 below one molecule.

        Returns
        -------
        SDE
            The Langevin equation, with the same parameters, initial values and interventions.

        Raises
        ------
        Undefined
            If a rate law is the net rate of a reversible reaction, and cannot be split into its two directions.

        Examples
        --------
        >>> ReactionNetwork({"decay": "A -> @ 2"}, start={"A": 50}).to_sde().bounds
        {'A': (0.0, inf)}
        """
        self.validate_stochastic()
        diffusion = build_langevin_noise(self)
        bounds = dict.fromkeys(diffusion, (0, float("inf")))
        sde = SDE(self.rate_equations, diffusion, self.parameter_values, start=self._start_formulas, bounds=bounds)
        return sde.do(self.intervened_variables)

    def simulate(
        self,
        times: SamplingTimes,
        measurement_noise: MeasurementNoise = None,
        repetitions: int = 1,
        seed: int | None = 0,
        *,
        tolerance: float | None = None,
        amounts: bool = False,
        fluxes: bool = False,
        parameters: bool = False,
        method: str = "trajectory",
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Integrate the rate equations, or sample the molecule counts, from `start` at time 0.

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
            Relative error of each species in one step of the solver, from 1e-13 to 0.01. The default is 1e-10.
        amounts : bool, default False
            Whether to report species as amounts instead of concentrations.
        fluxes : bool, default False
            Whether to add a column for each reaction, with the amount that reacts per unit time.
        parameters : bool, default False
            Whether to add a column for each constant parameter and compartment. Those that change are variables.
        method : {"trajectory", "gillespie"}, default "trajectory"
            "trajectory" integrates the rate equations. "gillespie" samples the process of the master equation
            exactly, one reaction at a time, including events and rates that depend on time.
        n_jobs : int, default 1
            The number of threads for "gillespie"; -1 uses all cores. It does not affect the result.

        Returns
        -------
        pandas.DataFrame
            The columns ``repetition`` and ``time``, and one column for each variable.

        Raises
        ------
        InputError
            If a rate evaluates to NaN or infinity.
        NotConverged
            If the solver stalls, for example because a trajectory diverges.

        Examples
        --------
        >>> ReactionNetwork({"decay": "A -> @ 1"}, start={"A": 1}).simulate([0, 1])["A"].round(6).tolist()
        [1.0, 0.367879]
        """
        request = NetworkRequest(
            self, times, measurement_noise, repetitions, seed, amounts=amounts, fluxes=fluxes, parameters=parameters
        )
        validate_n_jobs(n_jobs)
        if method not in SIMULATION_METHODS:
            raise make_unknown_error("method", method, SIMULATION_METHODS)
        if method == "trajectory":
            return request.build_network_table(self._sample_points(request, validate_tolerance(tolerance)))
        if tolerance is not None:
            raise InputError(f"method='gillespie' is exact, so it takes no `tolerance`, got {tolerance!r}. Omit it.")
        self.validate_counts()
        from .gillespie.simulator import simulate_counts  # the import loads numba

        return request.build_network_table(simulate_counts(self, request, n_jobs))

    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None
    ) -> Array:
        return self.solvable_ode.simulate_paths(starts, times, rng, tolerance)

    def _format_equation(self, name: str) -> str:
        change = self.equations[name]
        return "" if change.is_constant(0) else f"d{name}/dt {'=' if name in self.rate_rules else '+='} {change}"

    def _format_equations(self) -> list[str]:
        lines = [f"{name}: {text}" for name, text in self.reactions.items()]
        lines += [f"{event.name}: when {event.trigger}, set {dict(event.assignments)}" for event in self.events]
        return [*lines, *filter(None, super()._format_equations())]
