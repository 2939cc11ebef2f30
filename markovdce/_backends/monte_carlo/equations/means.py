"""Means of the target's future, and their differences between paired trajectories that share their noise."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ...._discretize.grid.initial_distribution import parse_initial_condition
from ...._models.system import System
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import AverageCausalEffect
from ...._quantifiers.options import Options
from ...._utils.arrays import Array
from ...base import Unsupported, ValueAndError
from ...grid import preconditions
from ...grid.backend import parse_source_values
from ..futures.distinctions import estimate_mean
from .refinement import Measurement
from .trajectories.arms import ArmComparison
from .trajectories.derivatives import compute_derivatives


def compute_means(system: System, quantifiers: Sequence[Quantifier], options: Options) -> list[ValueAndError]:
    """Return each average causal effect or mean of the target. Derivatives share an ensemble."""
    model, results = preconditions.convert_to_equations(system), []
    for is_derivative, batch in groupby(quantifiers, lambda x: isinstance(x, AverageCausalEffect) and x.values is None):
        if is_derivative:
            results += compute_derivatives(model, list(batch), options)
        else:
            results += [_compute_mean(model, quantifier, options) for quantifier in batch]
    return results


def _compute_mean(model: preconditions.GridModel, quantifier: Quantifier, options: Options) -> ValueAndError:
    target, horizon = quantifier.target, quantifier.horizon
    initial, settings = parse_initial_condition(model, quantifier.initial), [dict[str, float]()]
    if isinstance(quantifier, AverageCausalEffect):
        if horizon == math.inf:
            raise Unsupported("it simulates an average causal effect only to a finite `horizon`")
        settings = parse_source_values(model, quantifier)
        is_dynamic = set(target) <= set(model.dynamic_variables)
        if is_dynamic and not settings[0].keys() & preconditions.find_relevant_ancestors(model, target, horizon):
            return np.zeros(len(target) * np.size(horizon)), 0.0

    def compare_futures(_: list[Array], futures: list[Array]) -> Measurement:
        return Measurement(*estimate_mean(*futures[::-1]), scale=futures[0].std(axis=(1, 2)))

    arms = [(model, initial.with_values(values)) for values in settings]
    return ArmComparison(arms, target, horizon, compare_futures, options).refine_estimate()
