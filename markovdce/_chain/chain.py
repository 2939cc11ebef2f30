"""The public class `MarkovChain`. The sibling modules implement its methods."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import ArrayLike

from .._core.dependencies import DependencyStructure
from .._core.horizon import validate_duration
from .._core.initial import InitialCondition
from .._core.state_space import Name, StateSpace, Values, Variables
from .._utils.arrays import Array, MatrixLike
from .._utils.errors import InputError, make_unknown_error
from .._utils.validation import validate_integer
from . import dependency_analysis, pgmpy_adapter, validation
from .communicating_classes import Classes
from .deeptime_adapter import convert_deeptime_model
from .distribution import Distribution, parse_distribution
from .initial_distribution import build_initial_distribution, parse_chain_initial, resolve_intervals, resolve_start
from .interventions.do import apply_do, rebuild_chain, replace_mechanisms
from .mechanisms import tables
from .mechanisms.ancestral_submodel import restrict_mechanisms
from .mechanisms.mechanism_set import MechanismSet, validate_rates
from .mechanisms.tables import Mechanisms
from .operators.base import Operator
from .operators.construction import build_operator
from .propagation import krylov_propagation
from .protocols import Start
from .reduction.problem import ProblemCache, ReducedProblem
from .reduction.reducer import Reducer, Scope
from .representation import ChainRepresentation
from .simulation import simulate_chain
from .solvers.absorbing_sets import compute_hitting_time
from .solvers.timescales import compute_relaxation_times
from .unrolling import unroll_chain

if TYPE_CHECKING:
    import pandas as pd
    from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork


class MarkovChain(ChainRepresentation):
    """An immutable Markov chain over named variables.

    The constructor builds a chain in discrete time from its transition matrix. The other constructors are
    `from_generator`, `from_mechanisms`, `from_pgmpy` and `from_deeptime`.

    Parameters
    ----------
    matrix : array_like or sparse array
        The transition matrix: ``matrix[i, j]`` is the probability of a transition from state i to state j.
    variables : mapping of str to int or sequence, optional
        The size or the labels of each variable. A size n gives the labels 0 to n - 1. The default is one
        variable, named "state".
    states : array_like of int, optional
        The states that exist, as indices into the product of the variables, or as one row of label indices
        for each state. The default is the full product in C order.

    Raises
    ------
    InputError
        If `matrix` is not a square stochastic matrix, or its size differs from the number of states.

    Examples
    --------
    >>> chain = MarkovChain([[0.9, 0.1], [0.3, 0.7]], {"weather": ["dry", "wet"]})
    >>> round(chain.stationary().prob({"weather": "wet"}), 12)
    0.25
    """

    _cached_reducer: ProblemCache | None = None
    _cached_submodel: tuple[tuple[frozenset[Name], bool], MarkovChain | None] | None = None

    def __init__(self, matrix: MatrixLike, variables: Variables | None = None, *, states: ArrayLike | None = None):
        self.space, array, format_row = validation.parse_matrix(matrix, variables, states)
        self.operator = build_operator(array, format_row, continuous=False)

    @classmethod
    def from_generator(
        cls, generator: MatrixLike, variables: Variables | None = None, *, states: ArrayLike | None = None
    ) -> MarkovChain:
        """Construct a chain in continuous time from its generator.

        Parameters
        ----------
        generator : array_like or sparse array
            ``generator[i, j]`` is the rate of jumps from state i to state j. Every row sums to 0.
        variables : mapping of str to int or sequence, optional
            The size or the labels of each variable. The default is one variable, named "state".
        states : array_like of int, optional
            The states that exist, as in `MarkovChain`. The default is the full product of the variables.

        Returns
        -------
        MarkovChain

        Raises
        ------
        InputError
            If an off-diagonal rate is negative, a row does not sum to 0, or the size differs from the number of states.

        Examples
        --------
        >>> MarkovChain.from_generator([[-2, 2], [1, -1]]).hitting_time({"state": 1}, start={"state": 0})
        0.5
        """
        chain = cls.__new__(cls)
        chain.space, array, format_row = validation.parse_matrix(generator, variables, states)
        chain.operator, chain._continuous = build_operator(array, format_row, continuous=True), True
        return chain

    @classmethod
    def from_mechanisms(
        cls,
        variables: Variables,
        mechanisms: Mechanisms,
        *,
        update: str = "synchronous",
        rates: Mapping[str, float] | None = None,
    ) -> MarkovChain:
        """Construct a chain from one conditional probability table for each variable.

        The tables are applied in factored form, so the full transition matrix need not fit in memory.

        Parameters
        ----------
        variables : mapping of str to int or sequence
            The size or the labels of each variable.
        mechanisms : mapping of str to tuple
            The pair ``(parents, table)`` of each variable, indexed as ``table[parent values..., next value]``.
            The parent ``"y"``, or ``("y", -1)``, is the value of y in the previous step; ``("y", -2)`` is its value
            one step earlier; and ``("y", 0)`` is its value in the same step.
        update : {"synchronous", "asynchronous"}, default "synchronous"
            With "asynchronous", time is continuous and each variable is redrawn from its table at its rate.
        rates : mapping of str to float, optional
            The update rates of an asynchronous chain. The default rate of a variable is 1.

        Returns
        -------
        MarkovChain

        Raises
        ------
        InputError
            If a mechanism is missing, a table has the wrong shape or is not normalized, parents in the same step form a
            cycle, or an asynchronous chain has a parent with a time offset other than -1.

        Examples
        --------
        >>> copy, coin = [[0.9, 0.1], [0.1, 0.9]], [0.5, 0.5]
        >>> chain = MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], copy), "y": ([], coin)})
        >>> round(chain.propagate({"y": 1}, 1).mean("x"), 12)
        0.9
        """
        if update not in (choices := ("synchronous", "asynchronous")):
            raise make_unknown_error("update", update, choices)
        chain, declared_space = cls.__new__(cls), StateSpace.from_variables(variables)
        chain._continuous = update == "asynchronous"
        definitions = mechanisms.definitions if isinstance(mechanisms, MechanismSet) else mechanisms
        definitions = tables.validate_mechanisms(declared_space, definitions)
        rates = validate_rates(rates, list(definitions), chain._continuous)
        chain._mechanisms = MechanismSet(definitions, rates)
        chain.space, chain.rules = tables.build_rules(declared_space, definitions, rates or {})
        has_lags = chain.space.names != declared_space.names
        if chain._continuous and (has_lags or tables.has_instantaneous_parents(chain.rules)):
            raise InputError("update='asynchronous' does not support time offsets. Give each parent by its name alone.")
        return chain

    @classmethod
    def from_pgmpy(cls, network: DynamicBayesianNetwork) -> MarkovChain:
        """Construct a chain from a two-slice dynamic Bayesian network.

        Parameters
        ----------
        network : pgmpy.models.DynamicBayesianNetwork
            The tables of its second slice become the mechanisms.

        Returns
        -------
        MarkovChain

        Raises
        ------
        InputError
            If `network` has another type, or a table is missing or not normalized.
        """
        return cls.from_mechanisms(*pgmpy_adapter.read_dynamic_network(network))

    from_deeptime: ClassVar[classmethod[MarkovChain, ..., MarkovChain]] = classmethod(convert_deeptime_model)

    @staticmethod
    def from_operator(space: StateSpace, operator: Operator) -> MarkovChain:
        """Construct a chain without validation.

        :meta private:
        """
        chain = MarkovChain.__new__(MarkovChain)
        chain.space, chain.operator, chain._continuous = space, operator, operator.continuous
        return chain

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in ("long_run", "_cached_reducer")}
        if self.rules is not None:
            state.pop("operator", None)
        return state

    def distribution(self, array: ArrayLike) -> Distribution:
        """Create a distribution of the chain's variables from an array.

        Parameters
        ----------
        array : array_like
            Probabilities, with one axis for each variable or one entry for each state.

        Returns
        -------
        Distribution

        Raises
        ------
        InputError
            If `array` has the wrong shape, has a negative entry, or does not sum to 1.
        """
        return parse_distribution(self.space, array)

    def stationary(self, start: Start | None = None) -> Distribution:
        r"""Compute the stationary distribution, or the long-run time average from `start`.

        A stationary distribution satisfies :math:`\pi P = \pi` or, in continuous time, :math:`\pi Q = 0`.

        Parameters
        ----------
        start : Distribution, mapping or "uniform", optional
            The initial condition, as in `propagate`. It determines the weights of the closed classes.

        Returns
        -------
        Distribution

        Raises
        ------
        Undefined
            If the stationary distribution is not unique, and `start` is omitted or does not set every variable.

        Examples
        --------
        >>> absorbing = MarkovChain([[1, 0, 0], [0.25, 0, 0.75], [0, 0, 1]])
        >>> absorbing.stationary(start={"state": 1}).to_numpy()
        array([0.25, 0.  , 0.75])
        """
        if start is None:
            hint = "Give `start`, such as start='uniform', to get the long-run average from it."
            return self.require_stationary(hint)
        return self._get_full_problem(start, math.inf).predict_all_variables()

    def propagate(self, start: Start, horizon: float) -> Distribution:
        r"""Compute the distribution at the time `horizon`: :math:`\rho_0 P^t` or :math:`\rho_0 e^{Qt}`.

        Parameters
        ----------
        start : InitialCondition, Distribution, mapping or "uniform"
            The initial condition. A mapping gives the labels of variables. Variables that `start` omits are
            independent of the others and have their joint stationary marginal distribution.
        horizon : float
            The time t, which is an integer in discrete time. ``math.inf`` gives the long-run time average.

        Returns
        -------
        Distribution

        Raises
        ------
        Undefined
            If `start` omits a variable and the stationary distribution is not unique.

        Examples
        --------
        >>> MarkovChain([[0.5, 0.5], [0, 1]]).propagate({"state": 0}, 2).to_numpy()
        array([0.25, 0.75])
        """
        duration = validate_duration(horizon, self._continuous)
        if duration == math.inf:
            return self.stationary(start)
        return self._get_full_problem(start, duration).predict_all_variables()

    def classes(self) -> Classes:
        """Find the closed classes, their periods, and the transient states.

        Returns
        -------
        Classes

        Examples
        --------
        >>> MarkovChain([[0, 1, 0], [0, 0, 1], [0, 1, 0]]).classes()
        Classes(closed: 1, sizes: [2], periods: [2], transient states: 1)
        """
        return self.long_run.classes

    def timescales(self, k: int = 3) -> Array:
        r"""Compute the slowest relaxation times.

        The relaxation time of an eigenvalue is :math:`-1 / \ln |\lambda|` in discrete time, and
        :math:`-1 / \operatorname{Re} \lambda` in continuous time.

        Parameters
        ----------
        k : int, default 3
            The number of relaxation times. A chain of n states has n - 1.

        Returns
        -------
        numpy.ndarray
            The times in descending order. Each additional closed class, and each additional phase of a periodic
            class, contributes ``inf``. Where `hitting_time` has an ``error``, this has one for each time.

        Examples
        --------
        >>> MarkovChain.from_generator([[-3, 3], [1, -1]]).timescales(1)
        array([0.25])
        """
        return compute_relaxation_times(self.operator, self.long_run, validate_integer(k, "k"))

    def hitting_time(self, goal: Values, start: Start | None = None) -> float:
        """Compute the expected time until the chain first reaches a state that matches `goal`.

        Parameters
        ----------
        goal : mapping
            The label of each named variable. It can also be an `Interval`, or a list that matches any of its entries.
        start : Distribution, mapping or "uniform", optional
            The initial condition, as in `propagate`. The default is the stationary distribution.

        Returns
        -------
        float
            The expected time. It is 0 from a matching state, and ``inf`` if the chain may never reach one.
            On a chain from `discretize`, `estimate_chain` or `lump_states`, it has the attribute ``error``.

        Raises
        ------
        Undefined
            If `start` is omitted and the stationary distribution is not unique.
        """
        problem = None if start is None or self._mechanisms is None else self._get_full_problem(start, math.inf)
        if problem and problem.has_few_reachable_states:
            chain, initial = problem.build()
        else:
            chain, initial = self, resolve_start(self, start)
        return compute_hitting_time(chain.space, chain.operator, goal, initial.probabilities)

    def simulate(
        self,
        steps: int,
        start: Start | None = None,
        seed: int | None = 0,
        *,
        step: float | None = None,
        repetitions: int | None = None,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Sample trajectories.

        Parameters
        ----------
        steps : int
            The number of rows, including the initial state.
        start : Distribution, mapping or "uniform", optional
            The initial condition, as in `propagate`. The default is the stationary distribution.
        seed : int or None, default 0
            The seed of the random number generator. None gives a different trajectory in each call.
        step : float, optional
            The time between rows, for a chain in continuous time only. The default is 1.
        repetitions : int, optional
            The number of independent trajectories. The default is one.
        n_jobs : int, default 1
            The number of threads that share the repetitions; -1 uses all cores. It does not affect the result.

        Returns
        -------
        pandas.DataFrame
            One column of labels for each variable, indexed by time. With `repetitions`, the first column is
            `repetition`, which counts from 0.

        Raises
        ------
        Undefined
            If `start` is omitted and the stationary distribution is not unique.

        Examples
        --------
        >>> MarkovChain([[0, 1], [1, 0]]).simulate(4, {"state": 1})["state"].tolist()
        [1, 0, 1, 0]
        """
        return simulate_chain(self, steps, start, seed, step, repetitions, n_jobs)

    def do(self, settings: Mapping[str, Any]) -> MarkovChain:
        """Return the chain under a permanent intervention.

        It also applies at time 0, whatever the start. To intervene at one time only, use `propagate` or `query`.

        Parameters
        ----------
        settings : mapping
            A label or a distribution for each intervened variable. A distribution is a dict of probabilities by label,
            a list of probabilities, or a `Distribution`. The variable is redrawn from it in every step or, in
            continuous time, at rate 1.

        Returns
        -------
        MarkovChain

        Raises
        ------
        Undefined
            If the intervention leads to a state that is not among the listed `states`.

        Examples
        --------
        >>> copy = MarkovChain([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, {"x": 2, "y": 2})
        >>> copy.do({"y": [0.25, 0.75]}).stationary().mean("x")
        0.75
        """
        return apply_do(self, resolve_intervals(self, settings))

    def with_equations(self, mechanisms: Mechanisms) -> MarkovChain:
        """Return the chain in which some variables have new mechanisms.

        Parameters
        ----------
        mechanisms : mapping of str to tuple
            The new pair ``(parents, table)`` of each changed variable, as in `from_mechanisms`. If the chain is
            defined by a matrix, every parent must refer to the previous step.

        Returns
        -------
        MarkovChain

        Raises
        ------
        Undefined
            If a new mechanism leads to a state that is not among the listed `states`.
        """
        return replace_mechanisms(self, mechanisms)

    def to_pgmpy(self, steps: int, start: Start | None = None) -> DiscreteBayesianNetwork:
        """Unroll the chain into a Bayesian network.

        One hidden node draws the initial state. In each step, one hidden node draws each group of variables whose
        next values are conditionally dependent.

        Parameters
        ----------
        steps : int
            The number of transitions. The nodes are ``(name, t)`` for t from 0 to `steps`.
        start : Distribution, mapping or "uniform", optional
            The initial condition, as in `propagate`. The default is the stationary distribution.

        Returns
        -------
        pgmpy.models.DiscreteBayesianNetwork

        Raises
        ------
        Undefined
            If time is continuous, or the listed `states` omit a combination of some variable's parent values.
        """
        probabilities = resolve_start(self, start).probabilities
        return pgmpy_adapter.build_network(unroll_chain(self, probabilities, validate_integer(steps, "steps", 0)))

    def restrict_to_ancestors(self, names: Sequence[Name], stationary: bool) -> MarkovChain:
        """Return the autonomous chain of `names` and their ancestors. The latest result is cached.

        If `stationary`, other variables that have only one possible next value are replaced by that value.

        :meta private:
        """
        if self._mechanisms is None or not set(names) <= set(self._mechanisms):
            return self
        key = frozenset(names), stationary
        if self._cached_submodel is None or self._cached_submodel[0] != key:
            mechanisms, submodel = restrict_mechanisms(self._mechanisms.definitions, *key), None
            if len(mechanisms) < len(self._mechanisms):
                submodel = rebuild_chain(self, mechanisms)
            self._cached_submodel = key, submodel
        return self._cached_submodel[1] or self

    def get_reducer(self, start: Start | None) -> ProblemCache:
        """Return the analysis of this chain from `start`. The latest one is cached.

        :meta private:
        """
        reducer = self._cached_reducer
        if reducer is None or reducer.chain is not self or reducer.start is not start or isinstance(start, Mapping):
            reducer = self._cached_reducer = ProblemCache(self, start)
        return reducer

    def _get_full_problem(self, start: Start, duration: float) -> ReducedProblem:
        return ReducedProblem(Reducer(self, self.parse_initial(start)), Scope(frozenset(self.space.names), duration))

    def disable_krylov(self) -> MarkovChain:
        """Return a copy whose propagation preserves the relative accuracy of small probabilities.

        :meta private:
        """
        chain = copy.copy(self)
        chain.operator = copy.copy(self.operator)
        chain.operator.allow_krylov = False
        return chain

    def get_structure(self) -> DependencyStructure:
        return self._cached_structure

    @cached_property
    def _cached_structure(self) -> DependencyStructure:
        return dependency_analysis.infer_structure(self)

    def require_stationary(self, hint: str, /) -> Distribution:
        """Return the unique stationary distribution, or raise Undefined with `hint` as the fix.

        :meta private:
        """
        if not (solution := self.long_run.unique_stationary):
            raise self.long_run.create_non_unique_error(hint)
        return Distribution(self.space, *solution)

    def parse_initial(self, start: object, /) -> InitialCondition:
        """Validate `start`, and apply the interventions to it.

        :meta private:
        """
        return parse_chain_initial(self, start)

    def resolve_initial(self, start: Start) -> Distribution:
        """Return `start` as a distribution on the chain's states.

        :meta private:
        """
        return build_initial_distribution(self, start)

    def estimate_propagation_error(self, duration: float, /) -> float:
        """Estimate the error that propagation over `duration` adds to a distribution.

        :meta private:
        """
        return krylov_propagation.estimate_propagation_error(self.operator.uniformization_rate * duration)
