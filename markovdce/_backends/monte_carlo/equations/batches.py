"""Batches of samples of the initial distribution, which are reduced to sums as they are simulated."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ...._estimators.jackknife import GROUP_COUNT
from ...._estimators.piecewise import Location, Partition
from ...._models.equations.dynamics import Dynamics
from ...._utils.arrays import Array
from ...._utils.cache import Cache
from ...._utils.parallel import run_with_shared_memory
from .ensemble import TRAJECTORY_COUNT, InitialSampler, Samples, validate_bounded
from .symmetry import Symmetry

GROUP_SIZE = TRAJECTORY_COUNT // GROUP_COUNT
_VALUES_PER_BATCH = 2**17  # they fit in the processor's cache
_MIN_SNAPSHOTS_PER_BATCH = 32
_PILOT_COUNT = 20_000


class Batch(Samples):
    """States [variable, sample]. Their values are indexed [copy, sample], with a copy for each rotation."""

    def __init__(self, model: Dynamics, symmetry: Symmetry, points: Array, step_size: float) -> None:
        orbits = points[:, None] if symmetry.order == 1 else points[symmetry.orbits]
        super().__init__(model, orbits, step_size)
        self.symmetry, self.cache = symmetry, Cache()

    def get_values(self, name: str) -> Array:
        orbit, shift = self.symmetry.positions[name]
        return np.roll(self.points[orbit], -shift, axis=0) if shift else self.points[orbit]

    def stack_values(self, names: Sequence[str]) -> Array:
        return np.array(list(map(self.get_values, names))).reshape(len(names), *self.points.shape[1:])

    def locate_orbit(self, name: str, partition: Partition) -> Location:
        """Return the cells of the first variable in the orbit of `name`, whose copies include those of `name`."""
        orbit, _ = self.symmetry.positions[name]
        return self.cache.get_or_compute(partition, lambda: partition.locate_points(self.points[orbit, None]))


class Accumulator(Protocol):
    """Sums over the samples of each group."""

    def add_batch(self, group: int, batch: Batch, /) -> None: ...


class BatchStream:
    """The trajectories of `sampler`, continued with `step_size`."""

    def __init__(self, sampler: InitialSampler, symmetry: Symmetry, step_size: float) -> None:
        self.step_size, self._sampler, self._symmetry = step_size, sampler, symmetry
        self._rngs = sampler.rng.spawn(GROUP_COUNT)
        self._states = sampler.adapt_states(step_size) if sampler.is_simulated else []

    def draw_pilot(self, interval: int, count: int) -> Batch:
        """Return about `count` samples from all groups, counting their rotations."""
        snapshot_count = math.ceil(count / TRAJECTORY_COUNT / self._symmetry.order)
        points = np.hstack([self._draw_points(group, snapshot_count, interval) for group in range(GROUP_COUNT)])
        return Batch(self._sampler.model, self._symmetry, points, self.step_size)

    def feed_accumulators(
        self, accumulators: Sequence[Accumulator], snapshot_count: int, interval: int, thread_count: int
    ) -> None:
        """Add `snapshot_count` snapshots of every trajectory, which are `interval` steps apart."""
        model = self._sampler.model
        max_count = max(_VALUES_PER_BATCH // (GROUP_SIZE * len(model.dynamic_variables)), _MIN_SNAPSHOTS_PER_BATCH)

        def feed_group(group: int) -> None:
            with np.errstate(all="ignore"):
                for start in range(0, snapshot_count, max_count):
                    points = self._draw_points(group, min(max_count, snapshot_count - start), interval)
                    batch = Batch(model, self._symmetry, points, self.step_size)
                    for accumulator in accumulators:
                        accumulator.add_batch(group, batch)

        run_with_shared_memory(feed_group, range(GROUP_COUNT), thread_count)

    def _draw_points(self, group: int, snapshot_count: int, interval: int) -> Array:
        sampler, rng, names = self._sampler, self._rngs[group], list(self._sampler.model.dynamic_variables)
        if sampler.is_simulated:
            record_steps = sampler.simulator.record_steps
            points = record_steps(self._states[group], snapshot_count, interval, self.step_size, rng)
            # The further steps show whether a trajectory had begun to diverge in the last snapshot.
            self._states[group] = validate_bounded(names, record_steps(points[:, -1], 1, 3, self.step_size, rng)[:, 0])
            points = points.reshape(len(names), -1)
        else:
            points = np.zeros((len(names), snapshot_count * GROUP_SIZE))
        if sampler.initial.names:
            points = sampler.model.compiled.apply_boundaries(sampler.initial.sample_points(names, points, rng))
        return points


class Pilot:
    """The pilot sample and the partitions that all estimands share."""

    def __init__(self, draw_pilot: Callable[[int], Batch]) -> None:
        self._draw_pilot, self.batch = draw_pilot, draw_pilot(_PILOT_COUNT)

    def get_partition(self, names: Sequence[str], depth: int) -> Partition:
        def create_partition() -> Partition:
            batch = self.batch if self.batch.count >= 16 << depth else self._draw_pilot(16 << depth)
            return Partition(batch.stack_values(names).reshape(len(names), batch.count), depth)

        return self.batch.cache.get_or_compute((self.batch.symmetry.get_canonical_form(names), depth), create_partition)
