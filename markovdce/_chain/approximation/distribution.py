"""Distributions whose error includes the error of the chain that they were computed on."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.initial import UNIFORM, InitialCondition, parse_initial
from ..._core.state_space import Names, StateSpace, Values, split_intervals
from ..._utils.errors import Error
from ..distribution import Distribution
from ..initial_distribution import multiply_on_support
from ..interventions.settings import parse_intervention
from .companions import Companions
from .estimators import Norm
from .measurements import FloatWithError
from .regridding import (
    create_normalized_distribution,
    create_point_distribution,
    exclude_variables,
    transfer_probabilities,
    translate_event,
)

_MAX_L1_DISTANCE = 2.0


class ApproximateDistribution(Distribution):
    """The distribution `nominal`, with its counterpart on each companion chain. These are computed on first use."""

    def __init__(
        self, nominal: Distribution, companions: Companions, compute_counterparts: Callable[[], Sequence[Distribution]]
    ):
        vars(self).update({key: value for key, value in vars(nominal).items() if key != "error"})
        self.nominal, self.companions, self._compute_counterparts = nominal, companions, compute_counterparts

    @cached_property
    def counterparts(self) -> Sequence[Distribution]:
        """The same distribution on each companion, or an empty list if one of them has none."""
        try:
            return self._compute_counterparts()
        except Error:
            return []

    @cached_property
    def error(self) -> float:  # type: ignore[override]
        """The error of the probabilities, summed over all states."""
        return min(self._estimate_error(np.sum), _MAX_L1_DISTANCE)

    def estimate_max_error(self) -> float:
        return min(self._estimate_error(np.max), 1.0)

    def _estimate_error(self, norm: Norm) -> float:
        if not (names := exclude_variables(self.space.names, self.companions.intervened_variables)):
            return self.nominal.error
        if not self.counterparts:
            return math.inf
        nominal, is_grid = self.nominal.marginal(names), self.companions.is_grid
        rows = np.array([transfer_probabilities(x.marginal(names), nominal.space, is_grid) for x in self.counterparts])
        rows = np.column_stack([rows, np.maximum(1 - rows.sum(axis=1), 0)])  # the probability outside the states
        rounding_error = max(x.error for x in (nominal, *self.counterparts)) + 1e-14
        value = np.append(nominal.probabilities, 0)
        return nominal.error + self.companions.estimate_error(value, rows, norm, rounding_error)

    def marginal(self, names: Names) -> Distribution:
        nominal = self.nominal.marginal(names)
        return ApproximateDistribution(
            nominal, self.companions, lambda: [other.marginal(nominal.space.names) for other in self.counterparts]
        )

    def prob(self, values: Values) -> float:
        value, values = self.nominal.prob(values), dict(values)

        def estimate_error() -> float:
            is_grid, intervened = self.companions.is_grid, self.companions.intervened_variables
            event = translate_event(self.space, values, intervened) if is_grid else values
            factor = self.nominal.prob({name: labels for name, labels in values.items() if name not in event})
            rows = np.array([[factor * counterpart.prob(event)] for counterpart in self.counterparts])
            rounding_error = (self.nominal.error + 1e-15) * (1 if self.has_absolute_error else value)
            error = self.companions.estimate_error(np.array([value]), rows, np.max, 2 * rounding_error)
            return min(rounding_error + error, 1.0)

        return FloatWithError(value, estimate_error)

    def given(self, values: Values) -> Distribution:
        nominal, companions = self.nominal.given(values), self.companions
        names = exclude_variables(self.space.names, companions.intervened_variables)
        event = {name: labels for name, labels in values.items() if name in names}
        if companions.is_grid and any(split_intervals(labels)[0] for labels in event.values()):
            intervals = translate_event(self.space, event, ())
            return ApproximateDistribution(nominal, companions, lambda: [x.given(intervals) for x in self.counterparts])

        def condition_counterpart(counterpart: Distribution) -> Distribution:
            if not companions.is_grid:
                return counterpart.given(event)
            # The event is a union of the cells of the nominal grid, so it is conditioned on there.
            space = self.space.get_subspace(names)
            probabilities = transfer_probabilities(counterpart.marginal(names), space, True)
            conditional = create_normalized_distribution(space, probabilities * space.match_states(event))
            full_weights = self.space.broadcast_to_states(conditional.probabilities, names)
            intervened = self.space.get_other_names(names)
            weights = self.space.broadcast_to_states(self.space.sum_onto(nominal.probabilities, intervened), intervened)
            return Distribution(self.space, full_weights * weights, counterpart.error)

        return ApproximateDistribution(nominal, companions, lambda: list(map(condition_counterpart, self.counterparts)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Distribution, (self.space, self.probabilities, self.error, self.has_absolute_error)


def get_nominal_start(start: Any, companions: Companions) -> Any:
    """Return `start` without the part of its error that `translate_start` passes to `companions`."""
    if isinstance(start, InitialCondition):
        return replace(start, joint=get_nominal_start(start.joint, companions))
    return start.nominal if _has_counterparts(start, companions) else start


def _has_counterparts(start: object, companions: Companions) -> bool:
    return isinstance(start, ApproximateDistribution) and start.companions.estimator == companions.estimator


def translate_start(start: Any, space: StateSpace, companions: Companions, index: int) -> Any:
    """Return the initial condition on the companion `index` that corresponds to `start` on `space`."""
    if start is None:
        return None
    chain, initial = companions.chains[index], parse_initial(start, space.names, {})
    joint = initial.joint
    if _has_counterparts(joint, companions) and joint.counterparts:
        joint = joint.counterparts[index]
    if space == chain.space:
        return replace(initial, joint=joint)
    factors, labels = [], {}
    for name, value in initial.values.items():
        if name in chain.interventions or name in companions.intervened_variables:
            continue
        if isinstance(value, Mapping | Distribution | np.ndarray):
            factors.append(Distribution(StateSpace({name: space.labels[name]}), parse_intervention(space, name, value)))
        else:
            labels[name] = value
    joint_names = [name for name in joint.space.names if name not in initial.values] if joint else []
    if joint_names:
        factors.append(joint if joint_names == joint.space.names else joint.marginal(joint_names))
    if initial.rest == UNIFORM and (omitted := space.get_other_names([*initial.values, *joint_names])):
        factors.append(Distribution(space, np.full(space.size, 1 / space.size)).marginal(omitted))
    starts: list[Distribution | Values] = [*factors, labels if companions.is_grid else {}]
    parts = [_translate_factor(x, companions, index) for x in starts]
    translated = [part for part in parts if part]
    joint = multiply_on_support(translated) if translated else None
    return InitialCondition({} if companions.is_grid else labels, joint=joint)


def _translate_factor(start: Distribution | Values, companions: Companions, index: int) -> Distribution | None:
    new_space, is_grid = companions.chains[index].space, companions.is_grid
    all_names = start.space.names if isinstance(start, Distribution) else list(start)
    names = [name for name in exclude_variables(all_names, companions.intervened_variables) if name in new_space.axis]
    if not names:
        return None
    if isinstance(start, Mapping):
        return create_point_distribution(new_space, {name: start[name] for name in names})
    subspace = new_space if names == new_space.names else new_space.get_subspace(names)
    return create_normalized_distribution(subspace, transfer_probabilities(start.marginal(names), subspace, is_grid))


def evaluate_with_error(
    function: Callable[..., tuple[float, float]], distributions: Sequence[Distribution]
) -> tuple[float, float]:
    """Return the value and the error of `function` of `distributions`, including the error of their chains."""
    nominals = [x.nominal if isinstance(x, ApproximateDistribution) else x for x in distributions]
    value, rounding_error = function(*nominals)
    total_error = rounding_error
    approximations = [x for x in distributions if isinstance(x, ApproximateDistribution)]
    for source in {x.companions.estimator: x for x in approximations}.values():
        companions, count = source.companions, len(source.counterparts)
        values = np.full((count, 1), math.nan)
        for index in range(count):
            with suppress(Error):
                arguments = (_select_counterpart(x, companions, index, len(distributions) > 1) for x in distributions)
                values[index] = function(*arguments)[0]
        total_error += companions.estimate_error(np.array([value]), values, np.max, 2 * rounding_error)
    return value, total_error


def _select_counterpart(
    distribution: Distribution, companions: Companions, index: int, requires_same_cells: bool
) -> Distribution:
    """Return the counterpart `index` if `distribution` varies with `companions`, and otherwise its nominal one."""
    if not isinstance(distribution, ApproximateDistribution):
        return distribution
    if not _has_counterparts(distribution, companions):
        return distribution.nominal
    if not distribution.counterparts:
        raise Error("The distribution has no counterparts.")
    counterpart, space = distribution.counterparts[index], distribution.space
    if not (companions.is_grid and requires_same_cells):
        return counterpart
    return create_normalized_distribution(space, transfer_probabilities(counterpart, space, True) + 1e-300)
