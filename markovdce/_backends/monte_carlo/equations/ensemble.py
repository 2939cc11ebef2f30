"""Samples of an initial distribution in independent groups, at two step sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...._discretize.exploration.pilot_run import validate_finite
from ...._discretize.grid.initial_distribution import GridInitialCondition
from ...._discretize.refinement.driver import DISCONTINUOUS_OPERATIONS
from ...._estimators.jackknife import GROUP_COUNT
from ...._estimators.mixing import Ensemble, StationarySampler
from ...._models.equations.dynamics import Dynamics
from ...._models.equations.simulator import EquationSimulator
from ...._symbolic.codegen import CompiledFunction
from ...._symbolic.expressions import iter_nodes
from ...._symbolic.native.program import BLOCK_SIZE
from ...._symbolic.tracing import inline_callables
from ...._utils.arrays import Array
from ...._utils.parallel import run_on_threads
from .starts import Explorer, create_divergence_error

TRAJECTORY_COUNT = GROUP_COUNT * BLOCK_SIZE
_FEATURE_LEVELS = (0.02, 0.25, 0.5, 0.75, 0.98)  # the mixing test compares each variable with these quantiles
_MAX_RESTART_COUNT = 5
_PHASE_COUNT = 12  # a map's random duration has this many values, which is a multiple of most short periods
_MIN_INTERVAL, _MAX_INTERVAL = 4, 24  # steps between snapshots


class DivergenceError(Exception):
    """A trajectory became infinite or NaN, possibly because the step is too large. The argument is the variable."""


def run_checked_steps(
    simulator: EquationSimulator, states: Array, step_count: int, step_size: float | Array, rng: np.random.Generator
) -> Array:
    """Return `simulator.run_steps(...)`, or raise DivergenceError."""
    return validate_bounded(simulator.variables, simulator.run_steps(states, step_count, step_size, rng))


def validate_bounded(names: Sequence[str], states: Array) -> Array:
    """Return `states`, or raise DivergenceError."""
    if not (is_finite := (abs(states) < 1e100).all(axis=1)).all():
        raise DivergenceError(names[int(is_finite.argmin())])
    return states


def retry_with_smaller_steps[T](compute: Callable[[], T], reduce_step_size: Callable[[], None]) -> T:
    """Return `compute()`. If trajectories diverge, call `reduce_step_size` and repeat it a few times."""
    for _ in range(_MAX_RESTART_COUNT + 1):
        try:
            return compute()
        except DivergenceError as error:
            (name,) = error.args
            reduce_step_size()
    raise create_divergence_error(name)


@dataclass
class Samples:
    """States [variable, group, sample] that were simulated with `step_size`. Adjacent samples are independent."""

    model: Dynamics
    points: Array
    step_size: float

    @property
    def count(self) -> int:
        return self.points[0].size

    def get_values(self, name: str) -> Array:
        return self.points[self.model.dynamic_variables.index(name)]

    def evaluate_formulas(self, function: CompiledFunction, shifted: Sequence[str] = (), shift: int = 1) -> Array:
        """Return `function` at each sample. The variables `shifted` come from another, independent trajectory."""
        rows = [np.roll(self.get_values(x), shift, 1) if x in shifted else self.get_values(x) for x in function.inputs]
        values = (
            function(*rows)
            if rows
            else np.broadcast_to(function()[:, None, None], (len(function.roots), *self.points.shape[1:]))
        )
        if not np.isfinite(values.sum()):
            points = np.array([self.get_values(name) for name in self.model.dynamic_variables])
            validate_finite(self.model, points[:, ~np.isfinite(values).all(axis=0)][:, :1])
        return values


@dataclass
class _GroupSimulator:
    """The `EnsembleSimulator` of equations. Its unit of time is one step."""

    simulator: EquationSimulator
    continuous: bool
    step_size: float
    thresholds: Array  # indexed [level, variable, 1]
    shares_noise: bool = False

    def estimate_work(self, duration: float) -> float:
        return duration * BLOCK_SIZE * self.simulator.step_work

    def advance_randomly(self, states: Array, mean_duration: float, rng: np.random.Generator) -> Array:
        if not self.continuous:
            final = states = self.advance_states(states, max(mean_duration - _PHASE_COUNT / 2, 1), rng)
            extra_counts = rng.integers(_PHASE_COUNT, size=states.shape[1])
            for count in range(1, _PHASE_COUNT):
                final = np.where(extra_counts == count, states := self.advance_states(states, 1, rng), final)
            return final
        step_sizes = self.step_size * rng.uniform(0.5, 1.5, states.shape[1])
        return run_checked_steps(self.simulator, states, math.ceil(mean_duration), step_sizes, rng)

    def sample_initial_states(self, points: Array, sample_count: int, rng: np.random.Generator) -> Array:
        """Return the columns of `points` in random order, each about equally often."""
        return points[:, rng.permutation(sample_count) % points.shape[1]]

    def advance_states(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        return run_checked_steps(self.simulator, states, math.ceil(duration), self.step_size, rng)

    advance_stationary = advance_states

    def count_features(self, first: Array, second: Array, pairwise: bool) -> tuple[int, Array, Array, Array]:
        size = first.shape[1]
        if not pairwise:
            a, b = ((states > self.thresholds).reshape(-1, size) for states in (first, second))
            return size, a.sum(axis=1), b.sum(axis=1), (a & b).sum(axis=1)
        a, b = (np.where(states > self.thresholds[len(_FEATURE_LEVELS) // 2], 1.0, -1.0) for states in (first, second))
        aa, bb, ab = ((signs @ signs.T).ravel() for signs in (a, b, a * b))
        return size, (size - aa) / 2, (size - bb) / 2, (size - aa - bb + ab) / 4

    def describe_feature(self, index: int, pairwise: bool) -> str:
        names = self.simulator.variables
        row, column = divmod(index, len(names))
        return f"the relation of {names[row]!r} to {names[column]!r}" if pairwise else repr(names[column])


@dataclass
class _Run:
    """The snapshots of the stationary distribution at one step size, and the states from which they continue."""

    step_size: float
    states: list[Array]
    points: Array


class InitialSampler:
    """Samples of `initial`. The variables that it omits come from an ensemble that has passed the mixing test.

    The constructor runs the burn-in, and raises NotConverged if the ensemble does not mix.
    """

    def __init__(self, model: Dynamics, initial: GridInitialCondition, rng: np.random.Generator, n_jobs: int) -> None:
        self.model, self.initial, self.rng, self.n_jobs = model, initial, rng, n_jobs
        self.is_simulated = not initial.names >= set(model.dynamic_variables)
        self.step_size, self.sample_work, self.burn_in_work = 1.0, 0.0, 0.0
        self._runs: dict[float, _Run] = {}
        self._seed = rng.integers(2**63)
        if self.is_simulated:
            self._run_burn_in()

    def _run_burn_in(self) -> None:
        explorer, rng = Explorer(self.model, self.rng), self.rng
        starts = explorer.find_starts()
        thresholds = np.quantile(starts.points, _FEATURE_LEVELS, axis=1)[..., None] + 1e-7 * starts.scales
        step_size = min(explorer.choose_step_size(starts.points), starts.max_step_size)
        self.simulator, group = (
            explorer.simulator,
            _GroupSimulator(explorer.simulator, self.model.continuous, step_size, thresholds),
        )
        states = group.sample_initial_states(starts.points, TRAJECTORY_COUNT, rng)

        def mix_ensemble() -> StationarySampler:
            hint = (
                f"Times count steps of size {group.step_size:.3g}. Use more noise, or an `initial` for all variables."
            )
            ensemble = Ensemble([group] * GROUP_COUNT, np.split(states, GROUP_COUNT, axis=1), self.n_jobs)
            return StationarySampler(ensemble, rng, hint)

        def reduce_step_size() -> None:
            group.step_size /= 2

        sampler = retry_with_smaller_steps(mix_ensemble, reduce_step_size)
        self.mixed_states, self.mixing_time = sampler.ensemble.states, sampler.mixing_time * group.step_size
        self.step_size = explorer.choose_step_size(np.hstack(self.mixed_states[:4]))
        self.step_size = min(self.step_size, group.step_size) if group.step_size < step_size else self.step_size
        self._interval = int(np.clip(self.mixing_time / self.step_size / 20, _MIN_INTERVAL, _MAX_INTERVAL))
        self.sample_work = self._interval * self.simulator.step_work
        self.burn_in_work = sampler.ensemble.estimate_work(2 * sampler.mixing_time)

    @cached_property
    def has_smooth_steps(self) -> bool:
        """Whether the step is known to have weak order 2. Otherwise its order may be 1."""
        model = self.model
        return not (
            model.bounds
            or any(model.compiled.noise_parents.values())
            or any(node.kind in DISCONTINUOUS_OPERATIONS for node in iter_nodes(inline_callables(model.compiled.rhs)))
        )

    def adapt_states(self, step_size: float) -> list[Array]:
        """Return new states of each group. Their distribution is stationary for `step_size`, on which it depends."""
        step_count = math.ceil(self.mixing_time / 3 / step_size)
        return [x[-1] for x in self._take_snapshots(self.mixed_states, 1, step_count, step_size)]

    def balance_interval(self, estimation_work: float) -> None:
        """Make the snapshots less correlated, if the `estimation_work` for one sample exceeds that of simulating it."""
        if self.is_simulated:
            max_interval = min(estimation_work / self.simulator.step_work, self.mixing_time / self.step_size / 4)
            self._interval = max(self._interval, int(max_interval))
            self.sample_work = self._interval * self.simulator.step_work

    def reduce_step_size(self) -> None:
        self.step_size /= 2
        self._runs = {}

    def draw_typical_points(self, count: int) -> Array:
        """Return at most `TRAJECTORY_COUNT` points [variable, sample], without further simulation."""
        names = list(self.model.dynamic_variables)
        points = np.hstack(self.mixed_states)[:, :count] if self.is_simulated else np.zeros((len(names), count))
        return self.initial.sample_points(names, points, self.rng)

    def draw_samples(self, sample_count: int, step_size: float) -> Samples:
        """Return `sample_count` samples, a multiple of `TRAJECTORY_COUNT`. They include those of earlier calls."""
        names = list(self.model.dynamic_variables)
        shape = len(names), GROUP_COUNT, sample_count // GROUP_COUNT
        points = self._extend_run(shape[2], step_size) if self.is_simulated else np.zeros(shape)
        if self.initial.names:
            rng = np.random.default_rng(self._seed)  # both step sizes get the same values
            points = self.initial.sample_points(names, points.reshape(len(names), -1), rng)
            points = self.model.compiled.apply_boundaries(points).reshape(shape)
        return Samples(self.model, points, step_size)

    def _extend_run(self, count: int, step_size: float) -> Array:
        if step_size not in self._runs:
            states = self.adapt_states(step_size)
            self._runs[step_size] = _Run(step_size, states, np.empty((len(states[0]), GROUP_COUNT, 0)))
        run = self._runs[step_size]
        if (old_count := run.points.shape[2]) < count:
            interval = math.ceil(self._interval * self.step_size / step_size)
            groups = self._take_snapshots(run.states, (count - old_count) // BLOCK_SIZE, interval, step_size)
            run.states, run.points = (
                [x[-1] for x in groups],
                np.pad(run.points, [(0, 0), (0, 0), (0, count - old_count)]),
            )
            for index, snapshots in enumerate(groups):
                run.points[:, index, old_count:] = np.hstack(snapshots)
        return run.points[..., :count]

    def _take_snapshots(self, groups: list[Array], count: int, interval: int, step_size: float) -> list[list[Array]]:
        def run_group(states: Array, rng: np.random.Generator) -> list[Array]:
            with np.errstate(all="ignore"):
                return [
                    states := run_checked_steps(self.simulator, states, interval, step_size, rng) for _ in range(count)
                ]

        return run_on_threads(run_group, zip(groups, self.rng.spawn(GROUP_COUNT), strict=True), self.n_jobs)
