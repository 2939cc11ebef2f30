"""Initial distributions of molecule counts, and the truncations of the master equation that contain them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._chain import Distribution
from ..._core.initial import MODEL_START, UNIFORM, InitialCondition
from ..._core.state_space import Name
from ..._discretize.master_equation.propensities import (
    Propensities,
    SparseDistribution,
    compute_product_distribution,
)
from ..._discretize.master_equation.state_enumeration import enumerate_reachable_states
from ..._discretize.master_equation.truncation import (
    Truncation,
    compute_nondegenerate_stationary,
    expand_box,
    find_truncation,
)
from ..._models.reactions import ReactionNetwork
from ..._models.reactions.jump_process import JumpProcess, create_derived_variable_error, is_count
from ..._utils.arguments import validate_real
from ..._utils.arrays import Array
from ..._utils.cache import get_or_compute
from ..._utils.errors import InputError, Undefined, format_names

_INITIAL_HINT = (
    "Give `initial`: a distribution, such as md.discretize(network).propagate(counts, time); initial='uniform', if the "
    "state space is small; or, for a mean effect, initial='start'."
)


class TruncationSequence:
    """Nested truncations of the subnetwork of `names` and their ancestors, by default of the full network.

    The bound on the truncation error decreases by a factor of 100 from each level to the next.
    """

    def __init__(self, network: ReactionNetwork, tolerance: float, names: list[Name] | None = None) -> None:
        full = get_or_compute(network, "propensities", lambda: Propensities(network))
        self.propensities, self.tolerance = full if names is None else full.restrict_to_ancestors(names), tolerance
        self._stationary_truncations: list[Truncation] = get_or_compute(
            network, ("stationary truncations", tolerance, *self.propensities.species), list
        )
        self._latest: Truncation | None = None

    def _extend_truncation(
        self, previous: Truncation | None, initial: SparseDistribution, until: float, level: int
    ) -> Truncation:
        min_box = previous and expand_box(previous.region, 0.05 * previous.region.open_faces)
        max_error = self.tolerance * 0.1 * 0.01**level
        return find_truncation(
            self.propensities, initial, until, max_error, target_tolerance=max_error / 100, min_box=min_box
        )

    def get_stationary_truncation(self, level: int) -> Truncation:
        """Return the truncation for an infinite horizon, from the network's initial state."""
        truncations = self._stationary_truncations
        while (count := len(truncations)) <= level:
            previous, initial = truncations[-1] if truncations else None, self.propensities.build_initial_distribution()
            truncations[count : count + 1] = [self._extend_truncation(previous, initial, math.inf, count)]
        return truncations[level]

    def get_transient_truncation(
        self, initial: SparseDistribution, until: float, level: int, stationary: Truncation | None
    ) -> Truncation:
        """Return a truncation for `initial` that contains `stationary`. Request the levels in increasing order."""
        self._latest = self._extend_truncation(self._latest or stationary, initial, until, level)
        return self._latest

    def get_intervened_truncation(
        self, stationary: Truncation, initial: SparseDistribution, until: float, level: int
    ) -> Truncation:
        """Return a truncation for an `initial` that recombines the counts of `stationary`.

        The recombined states may have other conserved totals. The open faces stay those of `stationary`, because the
        stationary probability outside them is 0, and its logarithm would be infinite.
        """
        if (stationary.region.locate_states(initial[0]) >= 0).all():
            return stationary
        region, error, _ = self.get_transient_truncation(initial, until, level, stationary)
        if (open_faces := stationary.region.open_faces).any():
            region = enumerate_reachable_states(
                self.propensities, initial[0], np.where(open_faces, stationary.region.box, region.box)
            )
        return Truncation(region, max(error, stationary.truncation_error))

    def resolve_initial(
        self, initial: InitialCondition | None, level: int
    ) -> tuple[SparseDistribution, float, Truncation | None]:
        """Return `initial` as a distribution of all species, its error, and the stationary truncation, if used."""
        propensities = self.propensities
        if initial is None or is_uniform(initial):
            stationary = self.get_stationary_truncation(level)
            if initial and stationary.region.exit_rates.any():
                raise Undefined(
                    "The network has too many states, or infinitely many, for initial='uniform'. Give counts, or a "
                    "distribution such as md.discretize(network).propagate(counts, time)."
                )
            if initial:
                distribution = stationary.region.chain.resolve_initial(UNIFORM)
            else:
                distribution = compute_nondegenerate_stationary(stationary.region, _INITIAL_HINT)
            counts = _convert_to_sparse(distribution, propensities.species)
            if initial and initial.sets_variables:
                counts = make_independent(propensities, counts, *convert_given_counts(propensities, initial)[:2])
            return counts, distribution.error, stationary
        names, specified, error = convert_given_counts(propensities, initial)
        other_species = [name for name in propensities.species if name not in names]
        can_change = any(propensities.changes[:, propensities.species.index(name)].any() for name in other_species)
        if initial.rest == MODEL_START or not can_change:
            joint = (
                compute_product_distribution(specified, propensities.build_initial_distribution(other_species))
                if other_species
                else specified
            )
            return _reorder_species(propensities, joint, names + other_species), error, None
        stationary = self.get_stationary_truncation(level)
        distribution = stationary.region.chain.require_stationary(
            f"The initial condition must therefore also set {format_names(other_species)}."
        )
        return (
            make_independent(propensities, _convert_to_sparse(distribution, propensities.species), names, specified),
            error + distribution.error,
            stationary,
        )


def is_uniform(initial: InitialCondition | None) -> bool:
    return initial is not None and initial.rest == UNIFORM


def _convert_to_sparse(distribution: Distribution, names: Sequence[Name]) -> SparseDistribution:
    marginal = distribution.marginal(names)
    in_support = marginal.probabilities > 0
    return _validate_counts(marginal.space.get_coordinates()[in_support], names), marginal.probabilities[in_support]


def _validate_counts(values: Array, names: Sequence[Name]) -> Array:
    if not (is_valid := is_count(values)).all():
        row, column = np.argwhere(~is_valid)[0]
        raise InputError(
            f"{names[column]!r} is set to {values[row, column]:g}, but a molecule count must be an integer >= 0."
        )
    return np.round(values).astype(np.int64)


def convert_given_counts(
    propensities: JumpProcess, initial: InitialCondition
) -> tuple[list[str], SparseDistribution, float]:
    """Return the species that `initial` sets, their distribution, and its error."""
    if not isinstance(initial.joint, Distribution | None):
        raise InputError(
            "`initial` must be a Distribution or a dict of counts, not a multivariate normal distribution."
        )
    for name in initial.values:
        if name in propensities.derived:
            raise create_derived_variable_error(name)
    names = [name for name in initial.values if name in propensities.species]
    values = np.array([[validate_real(initial.values[name], f"The count of {name!r}") for name in names]])
    counts = _validate_counts(values, names), np.ones(1)
    joint_names = [x for x in (initial.joint.variables if initial.joint else ()) if x not in initial.values]
    if not initial.joint or not (joint_names := [name for name in joint_names if name in propensities.species]):
        return names, counts, 0.0
    product = compute_product_distribution(counts, _convert_to_sparse(initial.joint, joint_names))
    return names + joint_names, product, initial.joint.error


def _reorder_species(
    propensities: Propensities, distribution: SparseDistribution, names: Sequence[Name]
) -> SparseDistribution:
    return distribution[0][:, [names.index(name) for name in propensities.species]], distribution[1]


def _compute_marginal(distribution: SparseDistribution, columns: list[int]) -> SparseDistribution:
    states = distribution[0][:, columns]
    if not columns:
        return states[:1], np.ones(1)
    order = np.lexsort(states.T)
    group_starts = np.flatnonzero(np.append(True, np.diff(states[order], axis=0).any(axis=1)))
    return states[order[group_starts]], np.add.reduceat(distribution[1][order], group_starts)


def mix_distributions(distributions: list[SparseDistribution]) -> SparseDistribution:
    """Return the mixture of `distributions` with equal weights."""
    return np.vstack([states for states, _ in distributions]), np.hstack(
        [weights for _, weights in distributions]
    ) / len(distributions)


def parse_compared_values(source: list[Name], values: list[dict[Name, Any]]) -> SparseDistribution:
    """Return the two `values` of an average causal effect as a distribution."""
    counts = np.array([[validate_real(value[name], f"The count of {name!r}") for name in source] for value in values])
    return _validate_counts(counts, source), np.full(2, 0.5)


def make_independent(
    propensities: Propensities,
    distribution: SparseDistribution,
    names: Sequence[Name],
    values: SparseDistribution | None,
) -> SparseDistribution:
    """Replace the marginal of `names` by `values` (default: the same marginal), independent of the other species."""
    for name in names:
        if name in propensities.derived and (values is not None or propensities.derived[name].names):
            raise create_derived_variable_error(name)
    species = [str(name) for name in names if name in propensities.species]
    other_species = [name for name in propensities.species if name not in names]
    columns, rest_columns = ([propensities.species.index(name) for name in group] for group in (species, other_species))
    values = _compute_marginal(distribution, columns) if values is None else values
    joint = compute_product_distribution(values, _compute_marginal(distribution, rest_columns))
    return _reorder_species(propensities, joint, species + other_species)
