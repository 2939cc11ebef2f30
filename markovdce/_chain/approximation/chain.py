"""A chain that approximates a model, and carries that error into its results."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._core.horizon import validate_duration
from ..._core.state_space import Name, Values
from ..._utils.arrays import Array
from ..._utils.errors import Error, Undefined
from ..chain import MarkovChain
from ..distribution import Distribution
from ..initial_distribution import resolve_intervals
from ..mechanisms.tables import Mechanisms
from ..protocols import Start
from .companions import Companions
from .distribution import ApproximateDistribution, get_nominal_start, translate_start
from .estimators import Jackknife
from .measurements import ArrayWithError, FloatWithError
from .regridding import translate_event

_SOLVER_ERROR = 1e-9  # the relative error of a hitting time, an eigenvalue or a committor


class ApproximateChain(MarkovChain):
    """A chain from `discretize` or `estimate_chain`. The `error` of each result includes the chain's own error.

    Attributes
    ----------
    method : str
        How the chain was obtained.
    leak : float
        The probability that leaves the grid or the truncation, or NaN where that does not apply.
    until : float
        The latest time for which the chain has all the states that it needs.
    """

    method = ""
    leak = math.nan
    until = math.inf
    companions: Companions | None = None  # None if the approximation has no error, or if it is not to be estimated

    @classmethod
    def from_chain(cls, chain: MarkovChain, **attributes: Any) -> Self:
        """Return a chain that shares the data and the caches of `chain`, and has the given `attributes`."""
        result = cls.__new__(cls)
        vars(result).update(vars(chain), long_run=chain.long_run, **attributes)
        return result

    @cached_property
    def error(self) -> float:
        """The error of the stationary distribution, unless the function that built the chain defines another."""
        return self.stationary("uniform").error if self.until == math.inf else self.leak

    @property
    def nominal(self) -> Self:
        """The same chain without companions, so that the errors of its results are only numerical."""
        return self if self.companions is None else self.from_chain(self, companions=None)

    def stationary(self, start: Start | None = None) -> Distribution:
        self.validate_time(math.inf)
        return self._compute_distribution(MarkovChain.stationary, start)

    def propagate(self, start: Start, horizon: float) -> Distribution:
        self.validate_time(validate_duration(horizon, self.continuous))
        return self._compute_distribution(lambda chain, start: MarkovChain.propagate(chain, start, horizon), start)

    def _compute_distribution(self, compute: Callable[[MarkovChain, Any], Distribution], start: Any) -> Distribution:
        if (companions := self.companions) is None:
            return compute(self, start)
        start = None if start is None else self.parse_initial(start)
        return ApproximateDistribution(
            compute(self.nominal, get_nominal_start(start, companions)),
            companions,
            lambda: [
                compute(chain, translate_start(start, self.space, companions, index))
                for index, chain in enumerate(companions.chains)
            ],
        )

    def hitting_time(self, goal: Values, start: Start | None = None) -> float:
        if (companions := self.companions) is None:
            return super().hitting_time(goal, start)
        if start is None:
            self.validate_time(math.inf)
        start = None if start is None else self.parse_initial(start)
        time, goal = self.nominal.hitting_time(goal, get_nominal_start(start, companions)), dict(goal)

        def compute_on_companion(chain: MarkovChain, index: int) -> float:
            event = translate_event(self.space, goal, companions.intervened_variables) if companions.is_grid else goal
            return chain.hitting_time(event, translate_start(start, self.space, companions, index))

        return FloatWithError(time, lambda: float(self.estimate_errors(np.array([time]), compute_on_companion)[0]))

    def timescales(self, k: int = 3) -> Array:
        times = super().timescales(k)
        if self.companions is None:
            return times
        return ArrayWithError(times, lambda: self.estimate_errors(times, lambda x, _: x.timescales(k)))

    def estimate_errors(
        self, values: Array, compute: Callable[[MarkovChain, int], Array | float], is_local: bool = False
    ) -> Array:
        """Return the error of each row of `values`. `compute` returns them for a companion and its index.

        Unless `is_local`, the values depend on total fluxes between sets of states. The jackknife of an estimated chain
        covers their error, which unobserved transitions from every state at once would overstate by far.
        """
        assert self.companions is not None
        results = np.full((len(self.companions.chains), *values.shape), math.nan, values.dtype)
        for index, chain in enumerate(self.companions.chains):
            with suppress(Error):
                result = np.atleast_1d(compute(chain, index))[: len(values)]
                results[index, : len(result)] = result
        if isinstance(self.companions.estimator, Jackknife) and not is_local:
            results[-1:] = values
        errors = np.empty(len(values))
        for row, value in enumerate(map(np.ravel, values)):
            rounding_error = _SOLVER_ERROR * abs(value[np.isfinite(value)]).max(initial=0)
            rows = results[:, row].reshape(-1, len(value))
            errors[row] = rounding_error + self.companions.estimate_error(value, rows, np.max, 2 * rounding_error)
        return errors

    def do(self, settings: Mapping[str, Any]) -> MarkovChain:
        settings = resolve_intervals(self, settings)
        intervened = MarkovChain.do(self.nominal, settings)
        return self._derive_chain(intervened, self.companions and self.companions.apply_do(self.space, settings))

    def with_equations(self, mechanisms: Mechanisms) -> MarkovChain:
        nominal, companions = MarkovChain.with_equations(self.nominal, mechanisms), self.companions
        translated = companions and companions.replace_mechanisms(self.space, mechanisms)
        return self._derive_chain(nominal, translated)

    def apply_operation(self, operation: Callable[[MarkovChain], MarkovChain]) -> MarkovChain:
        """Apply `operation`, which does not refer to labels, to the chain and to its companions."""
        return self._derive_chain(operation(self.nominal), self.companions and self.companions.map_chains(operation))

    def _derive_chain(self, nominal: MarkovChain, companions: Companions | None) -> ApproximateChain:
        attributes = {"method": self.method, "leak": self.leak, "until": self.until}
        return self.get_derived_type().from_chain(nominal, companions=companions, **attributes)

    def get_derived_type(self) -> type[ApproximateChain]:
        """Return the class of the chains that result from interventions on this one."""
        return ApproximateChain

    def require_stationary(self, hint: str, /) -> Distribution:
        self.validate_time(math.inf)
        return super().require_stationary(hint)

    def validate_time(self, time: float) -> None:
        """Raise Undefined if `time` is after `until`."""
        if time > self.until:
            raise Undefined(
                f"This chain has only the states that are reached by the time {self.until:g}, but time {time:g} "
                "was requested. Discretize with a larger `until`, or without one."
            )

    def validate_cut(self, source: Collection[Name], target: Collection[Name]) -> None:
        """Raise Undefined if cutting `source` from `target` on this chain does not approximate the model's cut."""
        for parent, child in self.companions.inexact_cuts if self.companions else ():
            if parent in source and child in target and not {parent, child} & self.interventions.keys():
                raise Undefined(
                    f"On this chain, cutting {parent!r} from {child!r} would average the transition probabilities, "
                    f"which changes the noise of {child!r}, whereas the model's cut keeps that noise. Call this "
                    "function on the model, or use md.discretize(md.cut(model, ...)). To average the probabilities, "
                    "pass `chain.nominal`."
                )

    def __repr__(self) -> str:
        measures = [f", {name} {value:.1g}" for name in ("error", "leak") if (value := vars(self).get(name, -1)) >= 0]
        return f"{super().__repr__()[:-1]}; {self.method}{''.join(measures)}>" if self.method else super().__repr__()
