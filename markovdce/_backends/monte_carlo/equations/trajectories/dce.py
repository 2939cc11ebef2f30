"""The general dynamical causal effect on equations."""

import math
from collections.abc import Sequence

import numpy as np

from ....._discretize.grid.initial_distribution import parse_initial_condition
from ....._estimators.jackknife import GROUP_COUNT
from ....._models.system import System
from ....._quantifiers.dce import DynamicalCausalEffect
from ....._quantifiers.options import Options
from ....._utils.arrays import Array
from ....base import Unsupported, ValueAndError
from ....chain.dce import create_initial_mismatch_error
from ....grid import preconditions
from ...futures.distinctions import compute_scale, estimate_distinction
from ..refinement import Measurement
from .arms import ArmComparison
from .propagation import get_period

_DIVERGENCES = ("kl", "js", "total_variation", "wasserstein")
_MISMATCH_LEVELS = (0.02, 0.15, 0.5, 0.85, 0.98)
_MISMATCH_T_SCORE, _MISMATCH_MARGIN = 9.0, 0.01  # the margin covers the bias of the time step
_MISMATCH_SAMPLE_COUNT = 4096  # of each group


def compute_dce(system: System, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    target, horizon = quantifier.target, quantifier.horizon
    if quantifier.distinction == "same_noise":
        raise Unsupported("method='exact' integrates distinction='same_noise' over the noise, in any dimension")
    if quantifier.is_rate and quantifier.distinction != "mean":
        raise Unsupported("it computes a rate only for distinction='mean', so give a finite `horizon`")
    preconditions.validate_joint_horizon(horizon)
    models = ((preconditions.convert_to_equations(other), initial) for other, initial in quantifier.list_arms(system))
    arms = [(model, parse_initial_condition(model, initial)) for model, initial in models]
    periods = [get_period(arms[0][0], name) for name in target] * np.size(horizon)

    def compare_futures(presents: list[Array], futures: list[Array]) -> Measurement:
        if horizon != math.inf:
            _validate_same_present(quantifier, presents)
        estimate = estimate_distinction(quantifier, futures, is_discrete=False, periods=periods)
        is_divergence = quantifier.distinction in _DIVERGENCES and not callable(quantifier.assemblage)
        scale = compute_scale(quantifier, futures[0])
        return Measurement(*estimate, scale=scale, min_value=0.0 if is_divergence else -math.inf)

    return ArmComparison(arms, target, horizon, compare_futures, options).refine_estimate()


def _validate_same_present(quantifier: DynamicalCausalEffect, presents: Sequence[Array]) -> None:
    """Raise if the two arms of a variation give the target significantly different initial distributions."""
    for index in range(len(presents) // 2):
        pair = np.stack(
            [values[..., :_MISMATCH_SAMPLE_COUNT] for values in presents[2 * index : 2 * index + 2]], axis=1
        )
        thresholds = np.quantile(pair, _MISMATCH_LEVELS, axis=(1, 2, 3), keepdims=True, method="lower")
        is_below = (pair <= thresholds).swapaxes(0, 1)  # indexed [variable, level, arm, group, sample]
        frequencies = np.concatenate([is_below, is_below.all(axis=0, keepdims=True)]).mean(axis=-1)
        differences = frequencies[:, :, 1] - frequencies[:, :, 0]
        limits = _MISMATCH_T_SCORE * differences.std(axis=-1, ddof=1) / math.sqrt(GROUP_COUNT) + _MISMATCH_MARGIN
        if ((distances := abs(differences.mean(axis=-1))) > limits).any():
            difference = f"their distribution functions differ by {distances.max():.2g}"
            raise create_initial_mismatch_error(index, quantifier.target, difference)
