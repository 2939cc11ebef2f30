"""Sampling in rounds until every estimate meets the tolerance.

The unit of sampling is a batch, which has the same number of samples for each of the independent groups. Work is
counted in operations on 64-bit words, never in seconds, so that a call repeats on any machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, Protocol

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import NotConverged
from .._utils.parallel import run_on_threads
from .._utils.progress import open_progress_bar
from .jackknife import compute_jackknife

MAX_OPERATION_COUNT = 1e12  # several minutes on one core
_FIRST_BATCH_COUNT = 2
_MAX_BATCHES_PER_DRAW = 16  # limits the memory of the samples
_MAX_GROWTH = 8
_MAX_UNBOUNDED_BATCH_COUNT = 256  # an estimate whose error is still infinite then is abandoned
_TASK_COUNT = 16


class Sampler[Samples](Protocol):
    """A source of samples in independent groups."""

    @property
    def batch_work(self) -> float:
        """The operation count of one batch."""

    def draw_samples(self, batch_count: int, rng: np.random.Generator) -> Samples: ...


@dataclass(frozen=True, kw_only=True)
class Estimator[Samples]:
    """Several items, each a function of sums over the samples. `compute_jackknife` documents the array shapes."""

    accumulate: Callable[[Samples, Array, np.random.Generator], Array]  # the sums of the items with these indices
    evaluate: Callable[[Array], Array]
    pseudo_counts: Array
    item_count: int = 1
    shared_work: float = 0.0  # the operation counts for one batch
    item_work: float = 0.0
    # The scale and the bias bound of each item, as functions of the totals, indexed [item, cell].
    compute_scales: Callable[[Array], Array | float] | None = None
    bound_biases: Callable[[Array], Array] | None = None


@dataclass
class _Progress:
    """The results of the items of one estimator, and the sums of those that have not met the tolerance."""

    pending: Array
    errors: Array
    values: Any = None
    sums: Any = 0
    min_growth: float = 0.0  # a lower and an upper estimate of the factor by which the sample count must grow
    max_growth: float = 0.0

    def update_results(self, estimator: Estimator[Any], tolerance: float) -> None:
        total = self.sums.sum(axis=0)
        values, sampling_errors, biases = compute_jackknife(self.sums, estimator.pseudo_counts, estimator.evaluate)
        if estimator.bound_biases is not None:
            biases = biases + estimator.bound_biases(total)[:, None]
        self.values = np.zeros_like(values) if self.values is None else self.values
        errors = (sampling_errors + biases).max(axis=1)
        self.values[self.pending], self.errors[self.pending] = values, errors
        scales = 1.0 if estimator.compute_scales is None else estimator.compute_scales(total)
        limits = tolerance * np.maximum(np.where(np.isfinite(values), abs(values), 0).max(axis=1), scales / 10)
        is_pending = ~(errors <= limits)
        self.pending, self.sums = self.pending[is_pending], self.sums[:, is_pending]
        limits = np.maximum(limits[is_pending], 1e-100)
        ratios, sampling_ratios = errors[is_pending] / limits, sampling_errors.max(axis=1)[is_pending] / limits
        self.min_growth = np.maximum(sampling_ratios**2, ratios).max(initial=0)
        self.max_growth = ratios.max(initial=0) ** 2


type _Job = tuple[Estimator[Any], _Progress, np.random.Generator]


def estimate_to_tolerance[Samples](
    sampler: Sampler[Samples],
    estimators: Sequence[Estimator[Samples]],
    tolerance: float,
    rng: np.random.Generator,
    n_jobs: int = 1,
) -> list[tuple[Array, Array]]:
    """Return each estimator's values [item, component] and errors [item], from samples that all of them share.

    An item is complete when its error is at most `tolerance` * max(|value|, scale / 10). Raise NotConverged as soon
    as the items are predicted to need more than MAX_OPERATION_COUNT operations.
    """
    results = [_Progress(np.arange(item.item_count), np.zeros(item.item_count)) for item in estimators]
    drawn_count, requested_count, work = 0, _FIRST_BATCH_COUNT, 0.0
    with open_progress_bar("Sampling") as update_progress:
        while active := [index for index, result in enumerate(results) if len(result.pending)]:
            works = np.array(
                [estimators[i].shared_work + estimators[i].item_work * len(results[i].pending) for i in active]
            )
            if drawn_count:
                min_growths = np.array([results[index].min_growth for index in active])
                _validate_feasible(min_growths, drawn_count, sampler.batch_work, works, tolerance)
                growth = 1.2 * max(results[index].max_growth for index in active)
                # In a table, most items need fewer samples than the hardest one.
                requested_count = math.ceil(drawn_count * np.clip(growth, 1.5, 3 if len(active) > 1 else _MAX_GROWTH))
            work += (requested_count - drawn_count) * (sampler.batch_work + works.sum())
            _validate_work(work, tolerance)
            while drawn_count < requested_count:
                batch_count = min(requested_count - drawn_count, _MAX_BATCHES_PER_DRAW)
                drawn_count += batch_count
                samples = sampler.draw_samples(batch_count, rng)
                # Each estimator has its own generator, so the partition into tasks does not affect the result.
                jobs = [
                    (estimators[i], results[i], child) for i, child in zip(active, rng.spawn(len(active)), strict=True)
                ]
                due_tolerance = tolerance if drawn_count == requested_count else None
                for index, result in zip(active, _distribute_jobs(jobs, samples, due_tolerance, n_jobs), strict=True):
                    results[index] = result
                update_progress()
    return [(result.values, result.errors) for result in results]


def _validate_feasible(growths: Array, batch_count: int, sampler_work: float, works: Array, tolerance: float) -> None:
    if np.isinf(growths).any() and batch_count >= _MAX_UNBOUNDED_BATCH_COUNT:
        raise NotConverged(
            "The sampling error is unbounded: the result is infinite, or depends on states that are too rare to "
            "sample. Use method='exact', more noise, or another `initial`."
        )
    counts = batch_count * np.nan_to_num(growths, posinf=0)
    _validate_work(counts.max() * sampler_work + (counts * works).max(), tolerance)


def _validate_work(work: float, tolerance: float) -> None:
    if work > MAX_OPERATION_COUNT:
        raise NotConverged(
            f"Sampling to tolerance={tolerance:g} needs about {work:.1e} operations, and the limit is "
            f"{MAX_OPERATION_COUNT:.0e}. Use a larger `tolerance`, a shorter `horizon`, or fewer sources and targets."
        )


def _distribute_jobs(jobs: list[_Job], samples: object, tolerance: float | None, n_jobs: int) -> list[_Progress]:
    if n_jobs == 1 or len(jobs) == 1:
        return _run_jobs(jobs, samples, tolerance)
    tasks = [(part, samples, tolerance) for part in batched(jobs, math.ceil(len(jobs) / _TASK_COUNT), strict=False)]
    return [result for part in run_on_threads(_run_jobs, tasks, n_jobs) for result in part]


def _run_jobs(jobs: Sequence[_Job], samples: object, tolerance: float | None) -> list[_Progress]:
    """Add `samples` to the sums. With a `tolerance`, update the results at once, which frees most of the sums."""
    for estimator, progress, rng in jobs:
        progress.sums = progress.sums + estimator.accumulate(samples, progress.pending, rng)
        if tolerance is not None:
            progress.update_results(estimator, tolerance)
    return [progress for _, progress, _ in jobs]
