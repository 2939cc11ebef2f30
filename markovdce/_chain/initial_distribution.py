"""Conversion of an initial condition to a distribution on the states of a chain."""

import math
from collections.abc import Collection, Mapping
from copy import replace
from typing import Any, NamedTuple

import numpy as np

from .._core.cells import Interval
from .._core.initial import UNIFORM, InitialCondition, parse_initial
from .._core.state_space import Name, StateSpace, Values, is_timed
from .._utils import memory
from .._utils.arrays import Array
from .._utils.errors import InputError, format_names
from .distribution import Distribution
from .interventions.settings import parse_intervention
from .protocols import Chain, Start


class FactoredInitial(NamedTuple):
    """An initial distribution as a product of independent factors, with the interventions applied.

    The factors are a probability vector for each variable in `marginals`, the distribution `joint`, and the joint
    stationary marginal distribution of the variables in `stationary`.
    """

    marginals: dict[Name, Array]
    joint: Distribution | None
    stationary: list[Name]

    def restrict_to(self, names: Collection[Name]) -> FactoredInitial:
        """Return the marginal distribution of `names`."""
        joint_names = [name for name in self.joint.space.names if name in names] if self.joint else []
        return FactoredInitial(
            {name: vector for name, vector in self.marginals.items() if name in names},
            self.joint.marginal(joint_names) if self.joint and joint_names else None,
            [name for name in self.stationary if name in names],
        )


def parse_chain_initial(chain: Chain, start: object) -> InitialCondition:
    """Validate `start`, apply the interventions of `chain` to it, and convert its intervals to distributions."""
    initial = parse_initial(start, chain.space.names, chain.interventions)
    values = resolve_intervals(chain, initial.values)
    return initial if values is initial.values else replace(initial, values=values)


def resolve_intervals(chain: Chain, settings: Values) -> Values:
    """Replace each Interval in `settings` by the stationary marginal distribution within it, as `Interval` describes.

    A key can have a time. Invalid `settings` are left to the caller's validation.
    """
    if not isinstance(settings, Mapping) or not any(isinstance(value, Interval) for value in settings.values()):
        return settings
    space, resolved = chain.space, dict(settings)
    for node, interval in settings.items():
        if not isinstance(interval, Interval) or (name := node[0] if is_timed(node) else node) not in space.axis:
            continue
        weights = space.match_labels(name, interval) * 1.0
        if not weights.any():
            labels = space.labels[name]
            raise InputError(
                f"{interval} contains no value of {name!r}, whose labels span {min(labels):.6g} to {max(labels):.6g}."
            )
        if np.count_nonzero(weights) > 1 and (stationary := chain.long_run.unique_stationary):
            restricted = weights * np.bincount(space.get_column(name), stationary.probabilities, len(weights))
            weights = restricted if restricted.any() else weights
        resolved[node] = weights / weights.sum()
    return resolved


def factorize_initial(chain: Chain, start: Start | None) -> FactoredInitial:
    """Return the factors of `start`, without a vector over all states. None is the stationary distribution."""
    space, condition = chain.space, chain.parse_initial({} if start is None else start)
    marginals = {name: _parse_marginal(space, name, value) for name, value in condition.values.items()}
    joint = condition.joint
    if joint is not None:
        if not isinstance(joint, Distribution):
            raise InputError("A multivariate normal distribution applies to equations. Give a chain a Distribution.")
        names = [name for name in joint.space.names if name in space.axis and name not in marginals]
        joint = joint if names == joint.space.names else joint.marginal(names) if names else None
    omitted = [name for name in space.names if name not in marginals and not (joint and name in joint.space.axis)]
    if condition.rest != UNIFORM or not omitted:
        return FactoredInitial(marginals, joint, omitted)
    if space.codes is None:
        sizes = {name: len(space.labels[name]) for name in omitted}
        return FactoredInitial(marginals | {name: np.full(size, 1 / size) for name, size in sizes.items()}, joint, [])
    uniform = Distribution(space, np.full(space.size, 1 / space.size))  # over the listed states
    uniform = uniform if omitted == space.names else uniform.marginal(omitted)
    return FactoredInitial(marginals, multiply_on_support([joint, uniform]) if joint else uniform, [])


def _parse_marginal(space: StateSpace, name: Name, value: Any) -> Array:
    if isinstance(value, Mapping | Distribution | np.ndarray):
        return parse_intervention(space, name, value)
    return space.match_labels(name, [value]) * 1.0


def resolve_start(chain: Chain, start: Start | None) -> Distribution:
    """Return the distribution that `start` specifies, or the stationary distribution for None."""
    return chain.require_stationary("Give `start`.") if start is None else chain.resolve_initial(start)


def build_initial_distribution(chain: Chain, start: Start) -> Distribution:
    """Return `start` on the chain's states."""
    if (state := _find_single_state(chain, start)) is not None:
        chain.space.require_memory(4, "A distribution")
        probabilities = np.zeros(chain.space.size)
        probabilities[state] = 1
        return Distribution(chain.space, probabilities)
    initial = factorize_initial(chain, start)
    chain.space.require_memory(4, "A distribution")
    factors = list_factors(chain.space, initial)
    if not initial.stationary:
        return multiply_factors(chain.space, factors)
    stationary = chain.require_stationary(format_stationary_hint(initial.stationary))
    if chain.space.codes is None or not factors:
        return multiply_factors(
            chain.space, [*factors, stationary.marginal(initial.stationary) if factors else stationary]
        )
    given = multiply_on_support(factors)
    marginal = given.reindex_to(chain.space.get_subspace(given.space.names))
    probabilities = stationary.replace_marginal(given.space.names, marginal)
    return _create_product(chain.space, probabilities, [given, stationary])


def _find_single_state(chain: Chain, start: Start) -> int | None:
    """Return the index of `start` if it has one label for each variable of a product space without interventions."""
    space, state = chain.space, 0
    if (
        space.codes is not None
        or chain.interventions
        or not isinstance(start, dict)
        or start.keys() != space.axis.keys()
    ):
        return None
    for name, length in zip(space.names, space.shape, strict=True):
        if not isinstance(start[name], int | str):
            return None
        state = state * length + space.get_label_index(name, start[name])
    return state


def format_stationary_hint(omitted: list[Name]) -> str:
    return (
        f"So the start must also set {format_names(omitted)}, "
        "or be an md.InitialCondition with a `rest` such as 'uniform'."
    )


def list_factors(space: StateSpace, initial: FactoredInitial) -> list[Distribution]:
    """Return the factors of `initial` other than the stationary one."""
    factors = [Distribution(StateSpace({x: space.labels[x]}), vector) for x, vector in initial.marginals.items()]
    return [*factors, initial.joint] if initial.joint else factors


def multiply_factors(space: StateSpace, factors: list[Distribution]) -> Distribution:
    """Return the product of independent `factors`, whose variables together are those of `space`."""
    if len(factors) == 1 or space.codes is not None:
        return _create_product(space, multiply_on_support(factors).reindex_to(space), factors)
    factors = sorted(factors, key=lambda factor: space.axis[factor.space.names[0]])
    probabilities, names = np.ones(1), list[Name]()
    for factor in reversed(factors):
        probabilities = np.outer(factor.reindex_to(space.get_subspace(factor.space.names)), probabilities).ravel()
        names = [*factor.space.names, *names]
    return _create_product(space, space.broadcast_to_states(probabilities, names), factors)


def count_support(factors: list[Distribution]) -> int:
    """Return the number of states in which the product of `factors` is positive."""
    return math.prod(int(np.count_nonzero(factor.probabilities)) for factor in factors)


def multiply_on_support(factors: list[Distribution]) -> Distribution:
    """Return the product of independent `factors`. A product of several lists only its positive states."""
    if len(factors) == 1:
        return factors[0]
    labels = {name: values for factor in factors for name, values in factor.space.labels.items()}
    size, stride = count_support(factors), 1
    memory.require_bytes(16 * size * len(labels), f"An initial distribution on {memory.format_count(size)} states")
    columns, probabilities = [], np.ones(size)
    for factor in factors:
        support = np.flatnonzero(factor.probabilities)
        states = support[np.arange(size) // stride % len(support)]
        columns += [factor.space.get_column(name, states) for name in factor.space.names]
        probabilities, stride = probabilities * factor.probabilities[states], stride * len(support)
    return _create_product(StateSpace(labels, np.array(columns).T), probabilities, factors)


def _create_product(space: StateSpace, probabilities: Array, factors: list[Distribution]) -> Distribution:
    error, has_absolute_error = sum(item.error for item in factors), any(item.has_absolute_error for item in factors)
    return Distribution(space, probabilities, error, has_absolute_error)
