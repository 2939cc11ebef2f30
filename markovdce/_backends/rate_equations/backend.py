"""Mean effects from the backend "trajectory", with their distance from the stochastic mean added to the error."""

import math
from collections.abc import Iterator, Sequence
from copy import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from ..._core.horizon import Horizon
from ..._core.initial import MODEL_START, InitialCondition
from ..._core.state_space import Name
from ..._models.reactions import ReactionNetwork
from ..._models.reactions.jump_process import JumpProcess
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.definitions import AverageCausalEffect, TargetMean
from ..._quantifiers.options import TRAJECTORY_METHOD, Options
from ..._utils.arguments import is_distribution
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, format_names
from ..base import Backend, Cost, FunctionTable, Unsupported, ValueAndError
from ..batching import iter_batched_effects
from ..master_equation.backend import list_network_arms
from ..master_equation.source_values import list_source_interventions
from ..network_selection import MAX_WORK, WORK_FRACTION, limit_work
from ..trajectory.backend import BACKEND as TRAJECTORY_BACKEND
from .expansion import Expansion, Moments, solve_paths

_SAFETY_FACTOR = 3  # multiplies the leading correction, for the higher orders and the coarse steps
# One molecule would be lost in rounding, so these fractions of the source and the largest count are added.
_RELATIVE_INCREMENT, _RESOLUTION = 1e-4, 1e-11
_STEP_WORK, _MATRIX_WORK = 1e6, 5  # nanoseconds for one step: a constant, and the factor of the cubed species count


class _Arm(NamedTuple):
    expansion: Expansion
    start: Moments

    @property
    def initial(self) -> InitialCondition:
        counts = np.maximum(self.start.counts, 0).tolist()
        return InitialCondition(dict(zip(self.expansion.process.species, counts, strict=True)))


class _Prediction(NamedTuple):
    """Means of one arm, or their differences between two. Each array is indexed [time, target]."""

    means: Array
    distances: Array  # from the stochastic means
    scales: Array  # the standard deviations


def _set_counts(process: JumpProcess, moments: Moments, counts: dict[str, float]) -> Moments:
    is_free = np.array([name not in counts for name in process.species])
    values = np.array([counts.get(name, value) for name, value in zip(process.species, moments.counts, strict=True)])
    return Moments(values, moments.covariance * np.outer(is_free, is_free), moments.correction * is_free)


def _create_arm(network: ReactionNetwork, names: Sequence[Name], initial: InitialCondition | None) -> _Arm:
    process, initial = JumpProcess(network).restrict_to_ancestors(names), initial or InitialCondition()
    values = [network.start[name] for name in process.species]
    if process.events or initial.is_random or any(map(is_distribution, values)):
        raise Unsupported("their distance from the stochastic mean is not known with events or random initial counts")
    if derived := [name for name in names if name not in process.species]:
        raise Unsupported(f"{format_names(derived)} is not a count that reactions change")
    expansion, counts = Expansion(process), np.multiply(values, [process.units[x] for x in process.species])
    others = [index for index, name in enumerate(process.species) if name not in initial.values]
    is_stationary = initial.rest != MODEL_START and process.changes[:, others].any()
    start = _find_long_run(expansion, counts) if is_stationary else Moments.from_counts(counts)
    return _Arm(expansion, _set_counts(process, start, dict(initial.values)))


def _find_long_run(expansion: Expansion, counts: Array) -> Moments:
    if expansion.process.describe_time_dependence():
        raise Unsupported("a network whose rates depend on time has no stationary distribution")
    return expansion.find_stationary_moments(counts)


def _validate_work(step_count: int, species_count: int) -> None:
    """Raise NotConverged if the caller has reduced the limit on work, and these steps of the expansion exceed it."""
    work = step_count * (_STEP_WORK + _MATRIX_WORK * species_count**3)
    if (fraction := WORK_FRACTION.get()) < 1 and work > fraction * MAX_WORK:
        raise NotConverged(f"their distance from the stochastic mean needs {step_count:,} steps for each source")


def _predict_means(arms: Sequence[_Arm], target: Sequence[Name], horizon: Horizon) -> _Prediction:
    expansions, starts = [arm.expansion for arm in arms], [arm.start for arm in arms]
    if isinstance(horizon, str):
        histories = [
            [Moments(item.compute_drift(x.counts, 0), x.covariance * 0, item.compute_drift_correction(x))]
            for item, x in arms
        ]
        indices = np.zeros(1, int)
    elif horizon == math.inf:
        histories, indices = [[_find_long_run(item, x.counts)] for item, x in arms], np.zeros(1, int)
    else:
        times, paths = solve_paths(expansions, [x.counts for x in starts], np.atleast_1d(horizon).tolist())
        _validate_work(len(arms) * len(times), len(starts[0].counts))
        histories = [item.propagate_moments(x, times, path) for (item, x), path in zip(arms, paths, strict=True)]
        indices = np.searchsorted(times, np.atleast_1d(horizon))
    tables = []
    for expansion, history in zip(expansions, histories, strict=True):
        columns = [expansion.process.species.index(str(name)) for name in target]
        tables.append(np.array([[x.counts, x.correction, x.covariance.diagonal()] for x in history])[..., columns])
    means, corrections, _ = (tables[0] if len(arms) == 1 else tables[1] - tables[0]).swapaxes(0, 1)
    # The leading correction can pass through 0 where the next one does not, so its largest value so far counts.
    distances = _SAFETY_FACTOR * np.maximum.accumulate(abs(corrections))
    return _Prediction(means[indices], distances[indices], np.sqrt(abs(tables[0][indices, 2])))


def _add_distance(
    result: ValueAndError, prediction: _Prediction, options: Options, increment: float = 1.0
) -> ValueAndError:
    """Add the distance to the error. The rate equations also lack the falling factorials of the propensities."""
    values, (means, distances, scales) = np.ravel(result[0]), map(np.ravel, prediction)
    errors = result[1] + (distances + 2 * abs(means - values * increment)) / increment
    tolerance = options.requested_tolerance or math.inf  # by default, any distance that has a bound is reported
    if not (errors < tolerance * np.maximum(abs(values), np.maximum(scales, 1) / 10)).all():
        raise NotConverged(f"their distance from the stochastic mean is up to {errors.max():.2g}, above the tolerance")
    return values, float(errors.max())


def _compute_target_mean(network: ReactionNetwork, quantifier: TargetMean, options: Options) -> ValueAndError:
    arm = _create_arm(network, quantifier.target, quantifier.initial)
    prediction = _predict_means([arm], quantifier.target, quantifier.horizon)
    (result,) = TRAJECTORY_BACKEND.compute_effects(network, [replace(quantifier, initial=arm.initial)], options)
    return _add_distance(result, prediction, options)


def _compute_dce(network: ReactionNetwork, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    if quantifier.distinction != "mean" or callable(quantifier.assemblage):
        raise Unsupported("they give only the distinction 'mean', with a built-in assemblage")
    results, target = [], quantifier.target
    for variation, pair in zip(
        quantifier.variations, batched(list_network_arms(network, quantifier), 2, strict=True), strict=True
    ):
        arms = [_create_arm(system, target, initial) for system, initial in pair]
        single = replace(quantifier, variations=[replace(variation, weight=1)])
        single = single.with_arms([(system, arm.initial) for (system, _), arm in zip(pair, arms, strict=True)])
        (result,) = TRAJECTORY_BACKEND.compute_effects(network, [single], options)
        results.append(_add_distance(result, _predict_means(arms, target, quantifier.horizon), options))
    return quantifier.assemble_values(value for value, _ in results), max(error for _, error in results)


def _compute_average_effects(
    network: ReactionNetwork, quantifiers: Sequence[AverageCausalEffect], options: Options
) -> list[ValueAndError]:
    """Return effects that differ only in their targets."""
    first, names = quantifiers[0], list(dict.fromkeys(name for item in quantifiers for name in item.target))
    settings, increment = list_source_interventions(network, JumpProcess(network), first), 1.0
    if not settings[0].counts:
        return [(np.zeros(len(item.target) * np.size(item.horizon)), 0.0) for item in quantifiers]
    arm = _create_arm(network, [*names, *settings[0].counts], first.initial)
    process, values = arm.expansion.process, [item.counts for item in settings]
    starts = [_set_counts(process, arm.start, counts) for counts in values]
    if settings[0].is_increment:
        direction = settings[1].apply_to(process, np.zeros(len(process.species)))
        increment = max(
            _RELATIVE_INCREMENT * float(direction @ arm.start.counts), _RESOLUTION * arm.start.counts.max(), 1.0
        )
        starts = [arm.start, arm.start._replace(counts=arm.start.counts + increment * direction)]
    prediction = _predict_means([arm._replace(start=start) for start in starts], names, first.horizon)
    initial, pair = arm.initial, None if settings[0].is_increment else values
    requests = [replace(item, initial=initial, values=pair) for item in quantifiers]
    results = TRAJECTORY_BACKEND.compute_effects(network, requests, options)
    return [
        _add_distance(
            result, _Prediction(*(x[:, list(map(names.index, item.target))] for x in prediction)), options, increment
        )
        for item, result in zip(quantifiers, results, strict=True)
    ]


FUNCTIONS: FunctionTable = {
    AverageCausalEffect: _compute_average_effects,  # takes a batch
    TargetMean: _compute_target_mean,
    DynamicalCausalEffect: _compute_dce,
}


class RateEquationBackend(Backend[ReactionNetwork]):
    name, system_types, functions = TRAJECTORY_METHOD, (ReactionNetwork,), FUNCTIONS

    def estimate_cost(self, system: ReactionNetwork, quantifier: Quantifier) -> Cost:
        return TRAJECTORY_BACKEND.estimate_cost(system, quantifier)

    def compute_effects(
        self, system: ReactionNetwork, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        options, fraction = replace(options, method=TRAJECTORY_METHOD), WORK_FRACTION.get()

        def compute_batch(batch: list[Quantifier]) -> list[ValueAndError]:
            if isinstance(batch[0], AverageCausalEffect):
                with limit_work(fraction if fraction == 1 else fraction * len(batch) / len(quantifiers)):
                    return FUNCTIONS[AverageCausalEffect](system, batch, options)
            return [FUNCTIONS[type(batch[0])](system, batch[0], options)]

        return iter_batched_effects(quantifiers, compute_batch)


BACKEND = RateEquationBackend()
