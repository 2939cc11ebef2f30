"""Ensembles of trajectories: the test that they have mixed, and sampling of the stationary distribution."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._core.protocols import EnsembleSimulator
from .._utils.arrays import Array
from .._utils.errors import NotConverged
from .._utils.parallel import run_on_threads
from .._utils.progress import open_progress_bar

MAX_MIXING_OPERATION_COUNT = 1e11  # about half a minute on one core
_MAX_SNAPSHOT_OPERATION_COUNT = 1e9
_FIRST_CHECKPOINT = 8.0
_CHECKPOINT_RATIO = 1.5
_MAX_Z_SCORE = 5.5
_MAX_T_SCORE = 9.0  # of the same tail probability, with the degrees of freedom of the groups
_MAX_EXCESS_COUNT = 8  # covers the Poisson tail of rare features
_CORRELATION_ERROR = 0.02
_RELAXATION_TIME_COUNT = 7  # the age of an ensemble when its autocorrelation becomes insignificant


class Comparison(NamedTuple):
    """The result of comparing each trajectory of an ensemble with itself at an earlier time."""

    has_drift: bool  # the frequency of some feature changed significantly
    correlation: float  # the largest significant autocorrelation of a feature, or 0
    feature: int  # the index of the feature with the most significant result


def compare_snapshots(
    simulator: EnsembleSimulator, earlier: Sequence[Array], later: Sequence[Array], *, pairwise: bool = False
) -> Comparison:
    """Test the binary features of two snapshots, each a list of groups, for drift and autocorrelation.

    Trajectories that remain in different attractors are autocorrelated, even if they are a small minority.
    """
    covariance, first_variance, second_variance, drift, squared_drift, change_count = np.zeros((6, 1))
    for first_states, second_states in zip(earlier, later, strict=True):
        size, first, second, both = simulator.count_features(first_states, second_states, pairwise)
        covariance = covariance + both - first * second / size
        first_variance = first_variance + first * (1 - first / size)
        second_variance = second_variance + second * (1 - second / size)
        drift, squared_drift = drift + second - first, squared_drift + (second - first) ** 2
        change_count = change_count + first + second - 2 * both
    group_count = len(later)
    scale = np.sqrt(first_variance * second_variance)
    persistence = abs(covariance) / (_MAX_Z_SCORE * scale / math.sqrt(size * group_count) + _MAX_EXCESS_COUNT)
    # The trajectories of one group may share random numbers, so the drift must also exceed its variation by group.
    drift_variance = np.maximum(squared_drift - drift**2 / group_count, 0) * group_count / (group_count - 1)
    change = abs(drift) / np.maximum(_MAX_Z_SCORE * np.sqrt(change_count + 1), _MAX_T_SCORE * np.sqrt(drift_variance))
    correlations = np.where(persistence > 1, abs(covariance) / (scale + _MAX_EXCESS_COUNT), 0)
    feature = np.argmax(correlations if correlations.any() else change) if len(change) else 0
    return Comparison(bool((change > 1).any()), float(correlations.max(initial=0)), int(feature))


class Ensemble:
    """Independent groups of trajectories, each with its own simulator and random number generator."""

    def __init__(self, simulators: Sequence[EnsembleSimulator], states: list[Array], n_jobs: int):
        self.simulators, self.states, self.n_jobs = simulators, states, n_jobs

    def estimate_work(self, duration: float) -> float:
        return len(self.states) * self.simulators[0].estimate_work(duration)

    def advance_randomly(self, mean_duration: float, rng: np.random.Generator) -> None:
        tasks = zip(self.simulators, self.states, rng.spawn(len(self.states)), strict=True)
        arguments = [(*task, mean_duration) for task in tasks]
        self.states = run_on_threads(_advance_randomly, arguments, self.n_jobs)

    def take_snapshots(self, count: int, interval: float, rng: np.random.Generator) -> Array:
        """Return `count` snapshots of every group, concatenated along the last axis with the groups outermost."""
        tasks = zip(self.simulators, self.states, rng.spawn(len(self.states)), strict=True)
        arguments = [(*task, count, interval) for task in tasks]
        groups = run_on_threads(_take_snapshots, arguments, self.n_jobs)
        self.states = [snapshots[-1] for snapshots in groups]
        return np.concatenate([states for snapshots in groups for states in snapshots], axis=-1)

    def iter_checkpoints(self, rng: np.random.Generator) -> Iterator[tuple[float, list[Array] | None]]:
        """Advance to increasing ages within the work limit. Yield each, and the snapshot at about half that age."""
        age, next_age = 0.0, _FIRST_CHECKPOINT
        snapshots: list[list[Array] | None] = [None, None]
        with open_progress_bar("Burn-in") as update_progress:
            while self.estimate_work(next_age) <= MAX_MIXING_OPERATION_COUNT:
                self.advance_randomly(next_age - age, rng)
                age, next_age = next_age, next_age * _CHECKPOINT_RATIO
                update_progress()
                yield age, snapshots[0]
                snapshots = [snapshots[1], self.states]


def _advance_randomly(simulator: EnsembleSimulator, states: Array, rng: np.random.Generator, duration: float) -> Array:
    return simulator.advance_randomly(states, duration, rng)


def _take_snapshots(
    simulator: EnsembleSimulator, states: Array, rng: np.random.Generator, count: int, interval: float
) -> list[Array]:
    return [states := simulator.advance_stationary(states, interval, rng) for _ in range(count)]


class StationarySampler:
    """Snapshots of an ensemble that started in different attractors and has lost all memory of them.

    The constructor runs the burn-in. It raises NotConverged, ending in `hint`, if the ensemble does not mix.
    """

    def __init__(self, ensemble: Ensemble, rng: np.random.Generator, hint: str):
        self.ensemble = ensemble
        self.mixing_time = _run_until_mixed(ensemble, rng, hint)
        ensemble.advance_randomly(self.mixing_time / 2, rng)
        max_interval = _MAX_SNAPSHOT_OPERATION_COUNT / ensemble.estimate_work(1)
        # Noise that a group shares decorrelates quickly, so then more frequent snapshots reduce the variance.
        interval = self.mixing_time / (32 if ensemble.simulators[0].shares_noise else 8)
        self.interval = min(interval, max(max_interval, self.mixing_time / 64))

    @property
    def batch_work(self) -> float:
        return self.ensemble.estimate_work(self.interval)

    def draw_samples(self, batch_count: int, rng: np.random.Generator) -> Array:
        return self.ensemble.take_snapshots(batch_count, self.interval, rng)


def _run_until_mixed(ensemble: Ensemble, rng: np.random.Generator, hint: str) -> float:
    """Advance `ensemble` until it shows neither drift nor autocorrelation over half its age, and return that age."""
    simulator, age, comparison = ensemble.simulators[0], 0.0, None
    for age, earlier in ensemble.iter_checkpoints(rng):
        if earlier is None:
            continue
        previous_correlation = comparison.correlation if comparison else 0.0
        for pairwise in (False, True):  # the relative phase of two oscillators is visible only in pairs
            comparison = compare_snapshots(simulator, earlier, ensemble.states, pairwise=pairwise)
            if comparison.has_drift or comparison.correlation:
                break
        else:
            return age
        if comparison.correlation:
            min_relaxation_time = age / 2 / -math.log(comparison.correlation)
            if previous_correlation:  # the lag has grown by a sixth of the age
                decay = max(math.log(previous_correlation / comparison.correlation), 0)
                min_relaxation_time = max(
                    min_relaxation_time, age / 6 / (decay + _CORRELATION_ERROR / comparison.correlation)
                )
            if ensemble.estimate_work(_RELAXATION_TIME_COUNT * min_relaxation_time) > MAX_MIXING_OPERATION_COUNT:
                break
    if comparison is None:
        raise NotConverged(f"The burn-in exceeds the limit of {MAX_MIXING_OPERATION_COUNT:.0e} operations. {hint}")
    feature = simulator.describe_feature(comparison.feature, pairwise)
    symptom = f"has an autocorrelation of {comparison.correlation:.2g}" if comparison.correlation else "is drifting"
    raise NotConverged(
        f"Trajectories from different starts do not mix: after a time of {age:,.0f}, {feature} still {symptom}. The "
        f"stationary distribution is not unique, or the transitions between attractors are too rare to sample. {hint}"
    )
