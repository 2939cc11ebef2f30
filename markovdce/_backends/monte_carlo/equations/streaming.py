"""Sampling of rates until each meets the tolerance, at two step sizes and with memory independent of the sample count.

Most samples have the fine step size. A third as many have three times that step, which suffices to extrapolate to 0.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...._estimators.sequential import MAX_OPERATION_COUNT
from ...._quantifiers.options import Options
from ...._utils.errors import NotConverged, emit_note
from ...._utils.progress import open_progress_bar
from ...base import ValueAndError
from .batches import Accumulator, BatchStream, Pilot
from .ensemble import TRAJECTORY_COUNT, InitialSampler, retry_with_smaller_steps
from .refinement import MAX_DEFAULT_OPERATION_COUNT
from .symmetry import Symmetry

_SIMULATION_COST = 0.25  # of one vectorized operation of a step
_MAX_OPERATIONS_PER_TASK = 5e9  # between updates of the progress bar
_MAX_BYTE_COUNT = 6e8  # of the sums at one step size, for the estimands that share their samples
_SMALL_TABLE_SIZE = 100  # more estimands start at a lower resolution
_FIRST_RESOLUTION, _FIRST_SAMPLE_COUNT = 3, 120_000
_STEP_RATIO, _COUNT_RATIO = 3, 3
_EXTRAPOLATION_WEIGHT = 1 / (_STEP_RATIO**2 - 1)
# The bias after extrapolation at order 2, relative to the change. These cover true orders from 1.6, and from 1.
_SMOOTH_REMAINDER, _NONSMOOTH_REMAINDER = 0.09, 0.375
_MAX_BIAS = 0.6  # of the step or the resolution, as a fraction of the permitted error
_STEP_GROWTH, _STEP_TRIAL_OPERATION_COUNT = 1.5, 2e9
_MIN_INTERVAL = 6  # fine steps between snapshots
_MIN_GROWTH, _MAX_GROWTH, _MAX_TABLE_GROWTH = 0.1, 3, 0.7  # new samples in a round, relative to the old


class RateEstimate(NamedTuple):
    value: float
    sampling_error: float  # the half-width of a 99.7% interval
    sampling_bias: float = 0.0  # decreases with more samples
    resolution_bias: float = 0.0  # decreases with a finer basis


class Sums(Protocol):
    """The specification of an accumulator. Estimands with equal specifications share one."""

    def __hash__(self) -> int: ...
    @property
    def byte_count(self) -> float: ...
    @property
    def sample_work(self) -> float: ...
    def create_accumulator(self, pilot: Pilot, /) -> Accumulator: ...


class Rate(Protocol):
    """A rate that is a function of sums over samples of its initial distribution."""

    min_value: float

    def plan_sums(self, resolution: int, /) -> Sequence[Sums]:
        """Return the sums for a basis whose cells are halved along each axis by each increment of `resolution`."""

    def measure_rate(self, accumulators: Sequence[Any], /) -> RateEstimate: ...


@dataclass
class _Task:
    """An estimand, its sums at each step size, and its latest result."""

    rate: Rate
    resolution: int
    sums: Sequence[Sums] = ()
    accumulators: Sequence[list[Accumulator]] = ()
    snapshot_count: int = 0
    estimate: RateEstimate = RateEstimate(math.nan, math.inf)  # noqa: RUF009 (it is immutable)
    step_bias: float = 0.0
    significant_step_bias: float = 0.0
    is_complete: bool = False

    @property
    def error(self) -> float:
        return sum(self.estimate[1:]) + self.step_bias

    def compute_limit(self, tolerance: float, scale: float = 1.0) -> float:
        return tolerance * max(abs(self.estimate.value), scale / 10)

    def predict_growth(self, tolerance: float, scale: float = 1.0) -> float:
        """Return the factor on the sample count that meets `tolerance`."""
        limit = self.compute_limit(tolerance, scale)
        _, sampling_error, sampling_bias, resolution_bias = self.estimate
        # A bias that is not significant is mostly noise, and decreases like the other terms.
        is_significant = resolution_bias > sampling_bias
        fixed = min(self.significant_step_bias + resolution_bias * is_significant, 0.8 * limit)
        linear = sampling_error + self.step_bias - self.significant_step_bias
        quadratic = sampling_bias + resolution_bias * (not is_significant)
        return ((linear + math.sqrt(linear**2 + 4 * quadratic * (limit - fixed))) / (2 * (limit - fixed))) ** 2


class _Run:
    """The sampling of estimands that share their samples. `work` counts the operations of all runs."""

    def __init__(self, sampler: InitialSampler, symmetry: Symmetry, options: Options) -> None:
        self.sampler, self.symmetry, self.options = sampler, symmetry, options
        self.work = _SIMULATION_COST * sampler.burn_in_work
        self.tolerance, self.is_default = options.sampling_tolerance, options.requested_tolerance is None
        self.max_work = MAX_DEFAULT_OPERATION_COUNT if self.is_default else MAX_OPERATION_COUNT
        self.step_work = _SIMULATION_COST * sampler.simulator.step_work if sampler.is_simulated else 0
        self.remainder = _SMOOTH_REMAINDER if sampler.has_smooth_steps else _NONSMOOTH_REMAINDER
        self.step_factor, self.can_enlarge_step, self.max_rate = 1.0, sampler.is_simulated, 0.0

    def reduce_step_size(self, factor: float = 0.6) -> None:
        self.step_factor, self.can_enlarge_step = self.step_factor * factor, False

    def complete_tasks(self, tasks: list[_Task]) -> None:
        """Sample until each of `tasks` is complete. Start again whenever the step size changes."""
        while pending := [task for task in tasks if not task.is_complete]:
            ratios = (1, _STEP_RATIO)[: 1 + self.sampler.is_simulated]
            step_size = self.step_factor * self.sampler.step_size
            streams = [BatchStream(self.sampler, self.symmetry, ratio * step_size) for ratio in ratios]
            self.work += _SIMULATION_COST * self.sampler.burn_in_work / 3
            self._run_rounds(pending, streams)

    def _run_rounds(self, tasks: list[_Task], streams: list[BatchStream]) -> None:
        pilot, pending, first_work = Pilot(partial(streams[-1].draw_pilot, _MIN_INTERVAL)), tasks, self.work
        for task in tasks:
            task.snapshot_count, task.accumulators = 0, ()
        with open_progress_bar("Sampling") as update_progress:
            while True:
                self._create_accumulators([task for task in pending if not task.snapshot_count], pilot, len(streams))
                interval = self._choose_interval(pending, streams[0].step_size)
                count = self._choose_snapshot_count(pending)
                for _ in self._feed_tasks(pending, streams, count, interval):
                    update_progress()
                for task in pending:
                    task.snapshot_count += count
                    self._measure_task(task, len(tasks))
                if not (pending := [task for task in pending if not task.is_complete]):
                    return
                if self._stop_at_work_limit(pending, interval) or self._adapt_step_size(pending, interval, first_work):
                    return
                for task in pending:
                    self._refine_task(task)

    def _adapt_step_size(self, tasks: list[_Task], interval: int, first_work: float) -> bool:
        """Change the step size if its bias is too large, or negligible in a long computation. Return whether it did."""
        excess = max(task.significant_step_bias / task.compute_limit(self.tolerance) for task in tasks)
        if excess > _MAX_BIAS:
            self.reduce_step_size(max(math.sqrt(_MAX_BIAS / excess / 2), 1 / 3))
            return True
        if self.can_enlarge_step and self.work - first_work > _STEP_TRIAL_OPERATION_COUNT:
            self.can_enlarge_step = False
            if excess < _MAX_BIAS / 8 and self._predict_work(tasks, interval, self.tolerance) > 8 * self.work:
                self.step_factor *= _STEP_GROWTH
                return True
        return False

    def _create_accumulators(self, tasks: list[_Task], pilot: Pilot, stream_count: int) -> None:
        """Start the sums of `tasks`. Only sums that start together are shared, so that their sampling errors cancel."""
        shared: dict[Hashable, list[Accumulator]] = {}
        for task in tasks:
            task.sums = task.rate.plan_sums(task.resolution)
            for sums in task.sums:
                if sums not in shared:
                    shared[sums] = [sums.create_accumulator(pilot) for _ in range(stream_count)]
            task.accumulators = [[shared[sums][k] for sums in task.sums] for k in range(stream_count)]

    def _estimate_work(self, tasks: Sequence[_Task], interval: int) -> float:
        """Return the operations for one snapshot of all trajectories, and for its share of the coarse step size."""
        analysis = self.symmetry.order * sum(sums.sample_work for sums in {x for task in tasks for x in task.sums})
        simulation = self.step_work * interval
        return TRAJECTORY_COUNT * (analysis + simulation + (analysis + simulation / _STEP_RATIO) / _COUNT_RATIO)

    def _choose_interval(self, tasks: Sequence[_Task], step_size: float) -> int:
        """Balance simulation and analysis, which costs at most twice the optimum for any correlation time."""
        if not self.step_work:
            return _MIN_INTERVAL
        balanced = self._estimate_work(tasks, 0) / (TRAJECTORY_COUNT * self.step_work)
        interval = max(min(balanced, self.sampler.mixing_time / step_size / 8), _MIN_INTERVAL)
        return _STEP_RATIO * round(interval / _STEP_RATIO)

    def _choose_snapshot_count(self, tasks: Sequence[_Task]) -> int:
        max_growth, count = _MAX_GROWTH if len(tasks) == 1 else _MAX_TABLE_GROWTH, 0.0
        for task in tasks:
            if task.snapshot_count:
                growth = min(max(1.05 * task.predict_growth(self.tolerance) - 1, _MIN_GROWTH), max_growth)
                count = max(count, growth * task.snapshot_count)
            else:  # a group needs more samples than it has sums
                sum_count = max(sums.byte_count for sums in task.sums) / 8
                count = max(count, max(_FIRST_SAMPLE_COUNT, sum_count / 4) / TRAJECTORY_COUNT / self.symmetry.order)
        return _COUNT_RATIO * math.ceil(count / _COUNT_RATIO)

    def _feed_tasks(self, tasks: list[_Task], streams: list[BatchStream], count: int, interval: int) -> Iterator[None]:
        """Add `count` snapshots to the sums, and yield about once a second."""
        work = self._estimate_work(tasks, interval)
        part_count = max(int(_MAX_OPERATIONS_PER_TASK / work / _COUNT_RATIO), 32) * _COUNT_RATIO
        for start in range(0, count, part_count):
            size = min(part_count, count - start)
            self.work += size * work
            for k, stream in enumerate(streams):
                accumulators = list(dict.fromkeys(x for task in tasks for x in task.accumulators[k]))
                stream.feed_accumulators(
                    accumulators, size // _COUNT_RATIO**k, interval // _STEP_RATIO**k, self.options.n_jobs
                )
            yield

    def _measure_task(self, task: _Task, task_count: int) -> None:
        fine, *others = map(task.rate.measure_rate, task.accumulators)
        for coarse in others:
            change, weight = fine.value - coarse.value, _EXTRAPOLATION_WEIGHT
            noise = math.hypot(fine.sampling_error, coarse.sampling_error) + fine.sampling_bias + coarse.sampling_bias
            task.step_bias = self.remainder * abs(change)
            task.significant_step_bias = task.step_bias * (abs(change) > noise * (0.8 + 0.1 * math.log(task_count)))
            fine = RateEstimate(
                fine.value + weight * change,
                math.hypot((1 + weight) * fine.sampling_error, weight * coarse.sampling_error),
                max((1 + weight) * fine.sampling_bias, weight * coarse.sampling_bias),
                fine.resolution_bias,
            )
        task.estimate = fine._replace(value=max(fine.value, task.rate.min_value))
        self.max_rate = max(self.max_rate, abs(task.estimate.value) - task.error)
        if task.error <= task.compute_limit(self.tolerance):
            task.is_complete, task.accumulators = True, ()

    def _refine_task(self, task: _Task) -> None:
        """Restart `task` with a finer basis, if more samples cannot reduce its bias enough."""
        limit, bias = task.compute_limit(self.tolerance), task.estimate.resolution_bias
        if bias <= max(_MAX_BIAS * limit, task.estimate.sampling_bias):
            return
        if _count_bytes(task.rate, task.resolution + 1) <= _MAX_BYTE_COUNT:
            task.resolution, task.snapshot_count, task.accumulators = task.resolution + 1, 0, ()
        elif bias > 0.8 * limit:
            raise NotConverged(
                f"The bias of the sampled rate exceeds tolerance={self.tolerance:g}, because the conditional mean of "
                "the target's drift varies on smaller scales than the finest basis. Use "
                f"tolerance={3 * self.tolerance * bias / limit:.2g}, more noise, or a smaller `target`."
            )

    def _predict_work(self, tasks: list[_Task], interval: int, tolerance: float, scale: float = 1.0) -> float:
        """Return the total operations after which `tasks` meet `tolerance`, if each stops at its own sample count."""
        counts = np.array([task.snapshot_count * max(task.predict_growth(tolerance, scale) - 1, 0) for task in tasks])
        simulation = self._estimate_work([], interval)
        # The last sums of a task are its own, and those before them are shared by all tasks of its target.
        analysis = np.array([self._estimate_work([task], 0) / len(task.sums) for task in tasks])
        return self.work + counts.max() * simulation + counts @ analysis

    def _stop_at_work_limit(self, tasks: list[_Task], interval: int) -> bool:
        """Raise NotConverged if `tasks` need too much work, or complete them if they are the weak rates of a table."""
        is_early = self.work < self.max_work / 3
        # While overfitting dominates, the error decreases faster than predicted.
        predictable = [x for x in tasks if not is_early or x.estimate.sampling_bias <= x.estimate.sampling_error / 10]
        predict_work = partial(self._predict_work, predictable, min(interval, 2 * _MIN_INTERVAL))
        tolerance = self.tolerance * (2 if is_early else 1)  # an early prediction is uncertain
        if not predictable or predict_work(tolerance) <= self.max_work:
            return False
        if self.is_default:  # the scale of the tolerance may be the largest rate, instead of 1 nat per unit time
            scale = max(self.max_rate, 1)
            if not is_early and all(task.error <= task.compute_limit(tolerance, scale) for task in tasks):
                for task in tasks:
                    task.is_complete = True
                return True
            if predict_work(tolerance, scale) <= self.max_work:
                return False
        tolerances = self.tolerance * 1.25 ** np.arange(1, 200)
        feasible = next((x for x in tolerances if predict_work(x) - self.work < self.max_work / 4), tolerances[-1])
        advice = f"Use tolerance={feasible:.2g}" + (", or fewer sources and targets" if len(tasks) > 1 else "")
        if self.is_default:
            advice += f". An explicit `tolerance` raises the limit to {MAX_OPERATION_COUNT:.0e}"
        worst = max(tasks, key=lambda task: task.predict_growth(self.tolerance))
        raise NotConverged(
            f"Sampling cannot reach tolerance={self.tolerance:g} within the limit of {self.max_work:.0e} operations: "
            f"a rate of {worst.estimate.value:.2g} ± {worst.error:.1g} needs an error of "
            f"{worst.compute_limit(self.tolerance):.1g}. {advice}."
        )


def _count_bytes(rate: Rate, resolution: int) -> float:
    return sum(sums.byte_count for sums in set(rate.plan_sums(resolution)))


def estimate_rates(
    sampler: InitialSampler, symmetry: Symmetry, rates: Sequence[Rate], options: Options
) -> list[ValueAndError]:
    """Return the value and error of each of `rates`. As many as fit in memory share their samples."""
    resolution = _FIRST_RESOLUTION - (len(rates) > _SMALL_TABLE_SIZE)
    run, tasks = _Run(sampler, symmetry, options), [_Task(rate, resolution) for rate in rates]
    parts = np.cumsum([_count_bytes(rate, resolution) for rate in rates]) // (_MAX_BYTE_COUNT / 2)
    for part in np.unique(parts):
        selected = [tasks[k] for k in np.flatnonzero(parts == part)]
        retry_with_smaller_steps(partial(run.complete_tasks, selected), run.reduce_step_size)
    if errors := [task.error for task in tasks if task.error > task.compute_limit(run.tolerance)]:
        emit_note(
            f"Weak rates have errors of up to {max(errors):.1g} nats per unit time, beside a largest rate of "
            f"{run.max_rate:.2g}. The default tolerance asks for {run.tolerance / 10:g} or {run.tolerance:.0%}, "
            "which exceeds the default limit on work. All errors are valid. An explicit `tolerance` raises that limit."
        )
    return [(task.estimate.value, task.error) for task in tasks]
