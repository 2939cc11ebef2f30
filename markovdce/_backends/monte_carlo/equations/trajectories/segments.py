"""Variances and spectra in the long run, from segments of stationary trajectories."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ....._core.state_space import Name
from ....._estimators.jackknife import GROUP_COUNT
from ....._models.equations.simulator import EquationSimulator
from ....._quantifiers.options import Options
from ....._utils.arrays import Array
from ....._utils.errors import Undefined, format_names
from ....._utils.parallel import run_on_threads
from ...futures.distinctions import RATIO_SCALE
from ...futures.histogram import estimate_function
from ..ensemble import TRAJECTORY_COUNT, DivergenceError, InitialSampler, Samples, run_checked_steps
from ..refinement import Measurement, refine_estimates
from .cut import SampledCut
from .propagation import PILOT_SAMPLE_COUNT, get_rows

_SAMPLES_PER_SEGMENT = 16
_SEGMENT_LENGTH = 4  # in mixing times, for `TRAJECTORY_COUNT` segments; it grows slowly with their number
_MIN_STEP_COUNT = 16
_MAX_PHASE_STEP = 0.4  # radians of the highest frequency in one step
_MAX_RECORD_SIZE = 2**20  # numbers in memory at once
_RECORD_WORK, _FREQUENCY_WORK = 50, 20  # operations for one value of the target


class Process:
    """The stationary process of the model of `sampler`. With `cut`, each group has its own weights."""

    def __init__(self, sampler: InitialSampler, target: Sequence[Name], cut: SampledCut | None = None) -> None:
        self.sampler, self.cut, self._rows = sampler, cut, get_rows(sampler.model, target)
        points = sampler.draw_typical_points(PILOT_SAMPLE_COUNT)
        self._centres = points[self._rows].mean(axis=1)[:, None, None]
        if cut:
            weight_count = len(cut.weighted_model.dynamic_variables) - len(points)
            points = np.vstack([points, np.zeros((weight_count, points.shape[1]))])
        self.simulator = EquationSimulator(cut.weighted_model if cut else sampler.model, points)

    def iter_records(
        self, states: Array, coupled_points: Array, step_counts: tuple[int, int], step_size: float, seed: int
    ) -> Iterator[Array]:
        """Yield the centred target [variable, step, trajectory] in parts. `step_counts` are discarded and recorded."""
        if self.cut:
            states = np.vstack([states, self.cut.compute_weights(coupled_points)[:, None].repeat(states.shape[1], 1)])
        rng, (discarded_count, recorded_count) = np.random.default_rng(seed), step_counts
        states = run_checked_steps(self.simulator, states, discarded_count, step_size, rng)
        chunk_size = max(_MAX_RECORD_SIZE // (len(self.sampler.model.variables) * states.shape[1]), 1)
        for start in range(0, recorded_count, chunk_size):
            record = self.simulator.record_steps(states, min(chunk_size, recorded_count - start), 1, step_size, rng)
            if not (is_finite := (abs(states := record[:, -1]) < 1e100).all(axis=1)).all():
                raise DivergenceError(self.simulator.variables[int(is_finite.argmin())])
            yield record[self._rows] - self._centres


class LongRunRatio:
    """The logarithm of the target's generalized variance in one process, minus that in a second if there is one.

    With `frequencies`, it is the determinant of the cross-spectral matrix instead, by Welch's method.
    The bias of its Hann window is extrapolated from windows of half the length. The processes have the same seeds.
    """

    min_sample_count = _SAMPLES_PER_SEGMENT * TRAJECTORY_COUNT

    def __init__(self, processes: Sequence[Process], target: Sequence[Name], frequencies: Array | None) -> None:
        self._processes, self._target, self._frequencies = processes, target, frequencies
        self._sampler, samplers = processes[0].sampler, [process.sampler for process in processes]
        self._mixing_time = max(sampler.mixing_time for sampler in samplers)
        self._step_ratios = [sampler.step_size / self._sampler.step_size for sampler in samplers]
        self._step_ratio = min(self._step_ratios)
        if self._sampler.model.continuous and frequencies is not None and frequencies.any():
            self._step_ratio = min(self._step_ratio, _MAX_PHASE_STEP / abs(frequencies).max() / self._sampler.step_size)
        self._first_step_size = self._sampler.step_size
        self.offset: Array | None = None  # the first result; the tolerance applies to the ratio to it

    def _count_segments(self, sample_count: int) -> int:
        return TRAJECTORY_COUNT * math.ceil(sample_count / self.min_sample_count)

    def _count_steps(self, sample_count: int, step_size: float) -> tuple[int, int]:
        """Return the number of steps in which a process adapts to its weights and step size, and those of a segment."""
        mixing_step_count = self._mixing_time / (self._step_ratio * self._first_step_size)
        length = _SEGMENT_LENGTH * (sample_count / self.min_sample_count) ** 0.15 * mixing_step_count
        refinement = self._first_step_size / step_size
        return math.ceil(refinement * mixing_step_count / 2), round(
            refinement * 8 * math.ceil((length + _MIN_STEP_COUNT) / 8)
        )

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        frequency_count = 0 if self._frequencies is None else len(self._frequencies)
        target_work = len(self._target) * (_RECORD_WORK + _FREQUENCY_WORK * frequency_count)
        step_work = sum(process.simulator.step_work + target_work for process in self._processes)
        return self._count_segments(sample_count) * sum(self._count_steps(sample_count, step_size)) * step_work

    def measure_effect(self, samples: Samples) -> Measurement:
        segment_count, step_counts = (
            self._count_segments(samples.count),
            self._count_steps(samples.count, samples.step_size),
        )
        step_size, seeds = self._step_ratio * samples.step_size, self._sampler.rng.integers(2**63, size=GROUP_COUNT)

        @np.errstate(all="ignore")
        def run_group(process: Process, states: Array, coupled_points: Array, seed: int) -> Array:
            records = process.iter_records(states, coupled_points, step_counts, step_size, seed)
            sums = self._sum_moments(records, step_counts[1], step_size)
            # Each group is centred on its own mean, because its weights shift that mean.
            means = sums[..., 1:, :1] / (count := sums[..., :1, :1])
            return (sums[..., 1:, 1:] - count * means @ means.conj().mT) / (count - 1)

        moments = []
        for process, ratio in zip(self._processes, self._step_ratios, strict=True):
            if process.sampler is self._sampler:
                starts = samples.points[..., : segment_count // GROUP_COUNT]
            else:
                starts = process.sampler.draw_samples(segment_count, ratio * samples.step_size).points
            groups = zip(starts.swapaxes(0, 1), samples.points.swapaxes(0, 1), seeds, strict=True)
            moments.append(run_on_threads(run_group, [(process, *group) for group in groups], self._sampler.n_jobs))
        covariances = np.stack(moments, axis=1).astype(complex)  # [group, process, length, frequency, row, column]
        sums = np.column_stack([np.ones(GROUP_COUNT), covariances.view(float).reshape(GROUP_COUNT, -1)])

        def compute_logarithms(cells: Array) -> Array:
            logarithms = np.log(np.linalg.det((cells[1:] / cells[0]).view(complex).reshape(covariances.shape[1:])).real)
            results = logarithms[0] - logarithms[1:].sum(axis=0)
            return np.array([results[0] + (results[0] - results[-1]) / 3, results[0] - results[-1]])

        estimate = estimate_function(sums, compute_logarithms)
        (values, changes), (errors, _), (biases, _) = (part.reshape(2, -1) for part in estimate)
        if not np.isfinite(values).all():
            raise Undefined(f"{format_names(self._target)} has no variance in the long run of a compared system.")
        self.offset = values if self.offset is None else self.offset
        return Measurement(values - self.offset, errors, biases + abs(changes) / 5, scale=RATIO_SCALE)

    def _sum_moments(self, records: Iterator[Array], step_count: int, step_size: float) -> Array:
        """Return the sums of products of (1, target), indexed [length, frequency, row, column]."""
        if self._frequencies is None:
            return sum(_sum_products(record.reshape(1, 1, len(record), -1)) for record in records)  # type: ignore[return-value]
        # The windows are the segment, and its first, middle and last half.
        firsts, lengths = step_count * np.array([[0, 0, 1 / 4, 1 / 2], [1, 1 / 2, 1 / 2, 1 / 2]])[..., None, None]
        transforms, start = np.zeros(()), 0
        for record in records:
            steps = start + 0.5 + np.arange(record.shape[1]) - firsts
            windows = np.sin(np.pi * np.clip(steps / lengths, 0, 1)) ** 2 * np.sqrt(
                4 * step_size / (3 * np.pi * lengths)
            )
            phases = self._frequencies[:, None] * step_size * steps
            kernels = np.array([windows * np.cos(phases), windows * np.sin(phases)])
            transforms, start = transforms + kernels.reshape(-1, steps.shape[-1]) @ record, start + record.shape[1]
        real, imaginary = transforms.reshape(len(transforms), 2, 4, len(self._frequencies), -1).transpose(1, 2, 3, 0, 4)
        products = _sum_products(real - 1j * imaginary)
        return np.array([products[0], products[1:].sum(axis=0)])


def refine_ratios(
    sampler: InitialSampler, estimands: Sequence[LongRunRatio], options: Options
) -> list[tuple[Array, float]]:
    """Return each ratio, or the value in the one process, and the largest of its errors."""
    results = refine_estimates(sampler, estimands, options, has_step_bias=sampler.model.continuous)
    ratios = [np.exp(values + item.offset) for item, (values, _) in zip(estimands, results, strict=True)]
    return [(ratio, float(ratio.max() * math.expm1(error))) for ratio, (_, error) in zip(ratios, results, strict=True)]


def _sum_products(values: Array) -> Array:
    rows = np.concatenate([np.ones_like(values[..., :1, :]), values], axis=-2)
    return rows @ rows.conj().mT
