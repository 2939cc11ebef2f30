"""Null models: rearrangements of the source's windows that each preserve one property of the source."""

from abc import ABC, abstractmethod

import numpy as np

from ..._utils.arrays import Array
from .._estimators.binning import Encoded
from .._estimators.embedding import Windows

MIN_TRIAL_COUNT = 5  # four trials have only 24 permutations


class NullModel(ABC):
    """An indexed sequence of surrogates, of which any range can be drawn independently by any worker.

    `bounds` partitions `windows` into groups. In a surrogate, the i-th window is paired with the source of window
    `pool[i + offset]`, with one offset for each group.
    """

    name: str
    windows: Array
    pool: Array
    bounds: Array
    _draw_count: int  # random numbers in one surrogate
    _seed: np.random.SeedSequence

    def reorder_codes(self, encoded: Encoded) -> Encoded:
        return Encoded(encoded.codes.take(self.windows), encoded.size)

    def pool_source(self, source: Encoded) -> Encoded:
        return Encoded(source.codes.take(self.pool), source.size)

    def draw_offsets(self, first: int, count: int) -> Array:
        stream = np.random.PCG64(self._seed).advance(first * self._draw_count)
        return self._compute_offsets(np.random.Generator(stream).random((count, self._draw_count)))

    @abstractmethod
    def _compute_offsets(self, uniform: Array) -> Array: ...


class CircularShift(NullModel):
    """A circular shift of the source, which preserves its autocorrelation."""

    name = "shift"

    def __init__(self, count: int, seed: np.random.SeedSequence):
        self.windows, self.bounds = np.arange(count), np.array([0, count])
        self._draw_count, self._seed = 1, seed

    def reorder_codes(self, encoded: Encoded) -> Encoded:
        return encoded

    def pool_source(self, source: Encoded) -> Encoded:
        return Encoded(np.concatenate([source.codes, source.codes]), source.size)

    def _compute_offsets(self, uniform: Array) -> Array:
        count = len(self.windows)
        margin = max(count // 20, 1)  # a short shift would preserve the link
        return margin + (uniform * (count - 2 * margin + 1)).astype(np.intp)


class LocalPermutation(NullModel):
    """A permutation of the source among neighbours, which preserves its dependence on the conditioning variables.

    Each set of neighbours is rotated by a random offset. The rotations form a group, so the test is as exact as with
    all permutations, and it needs only one random number for each set.
    """

    name = "neighbours"

    def __init__(self, windows: Array, sizes: Array, seed: np.random.SeedSequence):
        self.windows, self.bounds, self._sizes = windows, np.concatenate([[0], np.cumsum(sizes)]), sizes
        self._draw_count, self._seed = len(sizes), seed
        self.pool = np.empty(2 * len(windows), dtype=np.intp)  # each group is stored twice
        indices = np.arange(len(windows)) + np.repeat(self.bounds[:-1], sizes)
        self.pool[indices] = self.pool[indices + np.repeat(sizes, sizes)] = windows

    def _compute_offsets(self, uniform: Array) -> Array:
        uniform *= self._sizes
        return uniform.astype(np.intp) + self.bounds[:-1]


class TrialPermutation(NullModel):
    """A permutation of the source's trials, which preserves its stimulus-locked response.

    At a time step where a trial has a missing value or has ended, another trial is substituted.
    """

    name = "trials"

    def __init__(self, windows: Windows, trial: Array, time_step: Array, seed: np.random.SeedSequence):
        self.windows, self.bounds = np.arange(windows.count), windows.segment_bounds
        self._draw_count, self._length, self._seed = int(trial.max()) + 1, int(time_step.max()) + 1, seed
        trial_counts = np.bincount(time_step)
        rotation = np.random.default_rng(seed.spawn(1)[0]).integers(self._draw_count, size=(self._draw_count, 1))
        substitutes = np.cumsum(trial_counts) - trial_counts + rotation % np.maximum(trial_counts, 1)
        pool = np.argsort(time_step, kind="stable")[substitutes]
        pool[trial, time_step] = self.windows
        segment_starts = self.bounds[:-1]
        self.pool, self._trial = pool.ravel(), trial[segment_starts]
        self._start = time_step[segment_starts] - segment_starts

    def _compute_offsets(self, uniform: Array) -> Array:
        order = np.argsort(uniform, axis=1)
        is_identity = (order == np.arange(self._draw_count)).all(axis=1)
        order[is_identity] = np.roll(order[is_identity], 1, axis=1)  # the p-value already counts the identity
        return np.ascontiguousarray(order[:, self._trial] * self._length + self._start)


def select_temporal_null(windows: Windows, seed: np.random.SeedSequence) -> NullModel:
    """Return `TrialPermutation` if enough trials overlap in time, and `CircularShift` otherwise."""
    time_series = windows.time_series
    if len(time_series.trial_bounds) > MIN_TRIAL_COUNT:
        time_step = time_series.get_aligned_steps(windows.rows)
        trial = np.unique(time_series.get_trial_indices(windows.rows), return_inverse=True)[1]
        overlap_fraction = np.mean(np.bincount(time_step)[time_step] >= MIN_TRIAL_COUNT - 1)
        occupied_fraction = windows.count / ((trial.max() + 1) * (time_step.max() + 1))
        if trial.max() + 1 >= MIN_TRIAL_COUNT and overlap_fraction > 0.75 and occupied_fraction > 0.05:
            return TrialPermutation(windows, trial, time_step, seed)
    return CircularShift(windows.count, seed)
