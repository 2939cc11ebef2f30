"""Companion chains: other approximations of the same model, whose results reveal the error of a chain's results."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from ..._core.state_space import StateSpace
from ..._utils.arrays import Array
from ..._utils.errors import Error
from ..chain import MarkovChain
from ..interventions.settings import parse_intervention
from ..mechanisms.tables import Mechanisms, get_table, to_timed_parent, validate_mechanism
from ..operators.sparse import SparseGenerator
from .estimators import ErrorEstimator, Norm
from .regridding import compute_point_weights, regrid_probabilities


@dataclass(frozen=True, eq=False)
class Companions:
    """The companions of one chain, which are built on first use.

    Attributes
    ----------
    estimator : ErrorEstimator
        Converts the results on the companions to an error.
    build_chains : callable
        Returns the companions, in the order that `estimator` expects.
    is_grid : bool
        Whether labels are cell centres, which differ between companions. Otherwise equal labels mean equal states.
    relative_error : float
        The error that the companions cannot reveal, as a fraction of a result.
    intervened_variables : tuple of str
        The variables that `do` has fixed at a value on a grid. Their distribution is exact, so it is not compared.
    inexact_cuts : tuple of (str, str)
        The (source, target) pairs for which a cut of the chain does not converge to the cut of the model.
    """

    estimator: ErrorEstimator
    build_chains: Callable[[], Sequence[MarkovChain]]
    is_grid: bool = False
    relative_error: float = 0.0
    intervened_variables: tuple[str, ...] = ()
    inexact_cuts: tuple[tuple[str, str], ...] = ()

    @cached_property
    def chains(self) -> Sequence[MarkovChain]:
        """The companions, or an empty list if they cannot be built, in which case no error can be estimated."""
        try:
            return self.build_chains()
        except Error:
            return []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"build_chains": list, "chains": self.chains}  # the builder may be a closure

    def map_chains(self, operation: Callable[[MarkovChain], MarkovChain]) -> Companions:
        """Return the companions of the chain that results from `operation`."""
        return replace(self, build_chains=lambda: list(map(operation, self.chains)))

    def apply_do(self, space: StateSpace, settings: Mapping[str, Any]) -> Companions:
        """Return the companions after the intervention `settings`, which uses the labels of `space`."""
        vectors = {name: parse_intervention(space, name, setting) for name, setting in settings.items()}

        def intervene(chain: MarkovChain) -> MarkovChain:
            for name, vector in vectors.items():
                weights = self.translate_intervention(
                    space.labels[name], vector, chain.space.labels[name], settings[name]
                )
                is_clamped = chain.continuous and name in points
                chain = _clamp_between_labels(chain, name, weights) if is_clamped else chain.do({name: weights})
            return chain

        points = [name for name, vector in vectors.items() if self.is_grid and np.count_nonzero(vector) == 1]
        intervened = (*(name for name in self.intervened_variables if name not in vectors), *points)
        return replace(self.map_chains(intervene), intervened_variables=intervened)

    def replace_mechanisms(self, space: StateSpace, mechanisms: Mechanisms) -> Companions:
        """Return the companions after `with_equations`. A parent's new label uses the row of the nearest old label."""
        validated = {name: validate_mechanism(space, name, mechanism) for name, mechanism in mechanisms.items()}

        def translate_mechanism(name: str, new_space: StateSpace) -> tuple[Any, Array]:
            parents, table = validated[name][0], get_table(validated[name][1])
            for axis, (parent, _) in enumerate(map(to_timed_parent, parents)):
                if not space.has_same_labels(new_space, parent):
                    indices = np.arange(table.shape[axis])
                    positions = np.interp(new_space.labels[parent], space.labels[parent], indices)
                    table = table.take(np.rint(positions).astype(int), axis)
            translate_row = partial(self.translate_intervention, space.labels[name], new_labels=new_space.labels[name])
            return parents, np.apply_along_axis(translate_row, -1, table)

        return self.map_chains(
            lambda chain: chain.with_equations({name: translate_mechanism(name, chain.space) for name in validated})
        )

    def translate_intervention(
        self, labels: Sequence[Any], vector: Array, new_labels: Sequence[Any], setting: object = None
    ) -> Array:
        """Return the probabilities of `new_labels` that correspond to the probabilities `vector` of `labels`.

        If `vector` comes from the number `setting`, the result is for that number and not for the centre of its cell.
        """
        if not self.is_grid:
            probabilities = dict(zip(labels, vector, strict=True))
            return np.array([probabilities.get(label, 0.0) for label in new_labels])
        if np.count_nonzero(vector) == 1:
            point = float(setting) if isinstance(setting, Real) else labels[int(vector.argmax())]
            return compute_point_weights(new_labels, point)
        weights = regrid_probabilities(labels, new_labels, vector)
        return weights / weights.sum()

    def estimate_error(self, value: Array, companion_values: Array, norm: Norm, rounding_error: float) -> float:
        """Return the error of `value`. `companion_values` has one row for each companion, with NaN for a failure."""
        is_finite = np.isfinite(value)
        if not len(companion_values) or (companion_values != value)[:, ~is_finite].any():
            return math.inf
        value, companion_values = np.where(is_finite, value, 0), np.where(is_finite, companion_values, 0)
        if not np.isfinite(companion_values).all():
            return math.inf
        error = self.estimator.estimate_error(value, companion_values, norm, rounding_error)
        return float(error + self.relative_error * norm(abs(value)))


def _clamp_between_labels(chain: MarkovChain, name: str, weights: Array) -> MarkovChain:
    """Fix `name` between two cell centres by interpolating the rates. Redrawing it from both would add noise."""
    indices = sorted(np.flatnonzero(weights).tolist(), key=lambda index: -weights[index])
    nearest, *others = (chain.do({name: chain.space.labels[name][index]}) for index in indices)
    names = chain.space.get_other_names([name])
    if not (others and names and others[0].space.get_subspace(names) == nearest.space.get_subspace(names)):
        return nearest
    rates = weights[indices[0]] * nearest.operator.rates + weights[indices[1]] * others[0].operator.rates
    interpolated = copy.copy(nearest)  # this omits the cached solver
    interpolated.operator = SparseGenerator(rates)
    return interpolated
