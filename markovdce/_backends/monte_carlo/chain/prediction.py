"""The distribution of a target's future in each sampled trajectory. The last step is taken exactly where possible."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...._chain.mechanisms.logical_rule import LogicalRule
from ...._chain.mechanisms.tables import find_ancestor_axes, has_instantaneous_parents
from ...._core.horizon import RATE, Horizon
from ...._core.state_space import Name, StateSpace
from ...._estimators.jackknife import GROUP_COUNT
from ...._utils.arrays import Array
from ..bit_parallel import kernels
from ..bit_parallel.counting import ALL_ONES, Column, combine_levels, tabulate_columns
from ..bit_parallel.simulator import ChainSimulator
from .context import InitialSampler, Transient, advance_groups


class Snapshot:
    """The sampled states at one time. The `settings` of an intervention replace some axes without a copy."""

    def __init__(self, simulator: ChainSimulator, states: Array, settings: Mapping[int, int] | None = None):
        self.simulator, self.states, self.settings = simulator, np.ascontiguousarray(states), settings or {}
        self.word_count = states.shape[1]
        self._columns: dict[int, Column] = {}
        self._results: dict[int, Sequence[Column]] = {}

    def get_column(self, axis: int) -> Column:
        """Return the same object in each call, so that a histogram can recognize a repeated column."""
        if axis in self.settings:
            return self.settings[axis]
        return self._columns.setdefault(axis, self.simulator.get_column(self.states, axis))

    def intervene(self, settings: Mapping[int, int]) -> Snapshot:
        snapshot = Snapshot(self.simulator, self.states, settings)
        snapshot._columns = self._columns
        return snapshot

    def to_states(self) -> Array:
        states = self.states.copy() if self.settings else self.states
        for axis, level in self.settings.items():
            self.simulator.set_column(states, axis, level)
        return states

    def get_rule_arguments(self, axis: int) -> Sequence[Column]:
        """Return the columns that determine the next distribution of `axis`: function results, or a table's parents."""
        if axis not in self._results:
            rule = self.simulator.rules[axis]
            columns: Sequence[Column] = [self.get_column(parent) for parent in rule.parents]
            if isinstance(rule.definition, LogicalRule):
                columns = self.simulator.evaluate_functions(axis, columns, self.word_count)
            self._results[axis] = columns
        return self._results[axis]

    @cached_property
    def plane_counts(self) -> Array:
        """The number of set bits, indexed [group, plane]."""
        ones = np.full((1, self.word_count), ALL_ONES)
        return kernels.count_intersections(self.states, np.arange(len(self.states)), ones, GROUP_COUNT)[..., 0]


class Readout(NamedTuple):
    """Columns, and the function that maps rows of their values to distributions of the outcome or their derivatives."""

    columns: list[Column]
    decode: Callable[[Sequence[Array], int], Array]


@dataclass(frozen=True)
class Predictor:
    """The simulation from time 0 to `horizon`. An infinite horizon needs the `transient`."""

    simulator: ChainSimulator
    horizon: Horizon
    transient: Transient | None = None

    @property
    def is_rate(self) -> bool:
        return self.horizon == RATE

    @cached_property
    def times(self) -> tuple[float, ...]:
        return (
            (0,)
            if isinstance(self.horizon, str)
            else self.horizon
            if isinstance(self.horizon, tuple)
            else (self.horizon,)
        )

    @cached_property
    def has_exact_last_step(self) -> bool:
        simulator = self.simulator
        is_factored = not simulator.continuous and not has_instantaneous_parents(simulator.rules)
        return self.is_rate or (is_factored and 0 < self.times[-1] < math.inf)

    @cached_property
    def durations(self) -> list[float]:
        """The simulated time before each snapshot."""
        if self.transient:
            return [self.transient.duration]
        last_time = self.times[-1] - (self.has_exact_last_step and not self.is_rate)
        return np.diff([0, *self.times[:-1], last_time]).tolist()

    @property
    def batch_work(self) -> float:
        return GROUP_COUNT * sum(self.simulator.estimate_work(time, False) for time in self.durations if time)

    def get_rate_bound(self, axes: Sequence[int]) -> float:
        """Return the largest sum of the positive entries of a decoded row."""
        return sum(self.simulator.rules[axis].rate for axis in axes) if self.is_rate else 1.0

    def count_outcomes(self, axes: Sequence[int]) -> int:
        return int(math.prod(self.simulator.sizes[axis] for axis in axes) ** len(self.times))

    def build_outcome_space(self, names: Sequence[Name]) -> StateSpace:
        space = self.simulator.space
        if not isinstance(self.horizon, tuple):
            return space.get_subspace(names)
        return StateSpace({(name, time): space.labels[name] for time in self.horizon for name in names})  # type: ignore[misc]

    def find_ancestors(self, axes: Sequence[int]) -> set[int]:
        """Return the axes whose values at time 0 can affect the outcome."""
        rules = self.simulator.rules
        if self.is_rate:
            return {*axes, *(parent for axis in axes for parent in rules[axis].parents)}
        times = [math.inf] if self.simulator.continuous and self.times[-1] else self.times
        return set().union(*(find_ancestor_axes(rules, axes, time) for time in times))

    def run_trajectories(self, start: Snapshot, seed: int, n_jobs: int = 1) -> list[Snapshot]:
        """Return the snapshots that `create_readout` needs. Equal seeds give common noise."""
        snapshots, rng = [start], np.random.default_rng(seed)
        for duration in self.durations:
            if duration:
                advance = self.transient or self.simulator.advance_states
                start = Snapshot(self.simulator, advance_groups([advance], start.to_states(), duration, rng, n_jobs))
            snapshots.append(start)
        return snapshots[1:]

    def create_readout(self, snapshots: Sequence[Snapshot], axes: Sequence[int]) -> Readout:
        """Return the readout of the target `axes`. Its outcomes are in C order, by time and then by axis."""
        observed = snapshots[:-1] if self.has_exact_last_step and not self.is_rate else snapshots
        columns = [snapshot.get_column(axis) for snapshot in observed for axis in axes]
        sizes = [self.simulator.sizes[axis] for axis in axes] * len(observed)
        arguments = [snapshots[-1].get_rule_arguments(axis) for axis in axes if self.has_exact_last_step]

        def decode_levels(levels: Sequence[Array], row_count: int) -> Array:
            remaining, rows = iter(levels[len(sizes) :]), np.arange(row_count)
            outcomes = np.zeros((row_count, math.prod(sizes)))
            current = combine_levels(levels[: len(sizes)], sizes) if sizes else 0
            outcomes[rows, current] = not self.is_rate
            for index, (axis, group) in enumerate(zip(axes, arguments, strict=False)):
                step = self._compute_next_distribution(axis, list(islice(remaining, len(group))), row_count)
                if self.is_rate:
                    step = step * self.simulator.rules[axis].rate
                    step[rows, levels[index]] = 0
                    step[rows, levels[index]] = -step.sum(axis=1)
                    shifts = (np.arange(sizes[index]) - levels[index][:, None]) * math.prod(sizes[index + 1 :])
                    outcomes[rows[:, None], np.reshape(current, (-1, 1)) + shifts] += step
                else:
                    outcomes = (outcomes[:, :, None] * step[:, None]).reshape(row_count, -1)
            return outcomes

        return Readout(columns + [column for group in arguments for column in group], decode_levels)

    def _compute_next_distribution(self, axis: int, levels: list[Array], row_count: int) -> Array:
        rule = self.simulator.rules[axis].definition
        if isinstance(rule, LogicalRule):
            return np.tensordot(rule.weights, rule.channel[np.array(levels)], 1)
        return np.broadcast_to(rule[tuple(levels)], (row_count, rule.shape[-1]))

    def sum_outcomes(self, snapshots: Sequence[Snapshot], axes: Sequence[int], group_count: int = GROUP_COUNT) -> Array:
        """Return the sum of the decoded rows of the trajectories, indexed [group, outcome]."""
        readout = self.create_readout(snapshots, axes)
        histogram = tabulate_columns(readout.columns, snapshots[0].word_count, group_count)
        return histogram.counts @ readout.decode(histogram.levels, histogram.counts.shape[1])


def count_values(snapshot: Snapshot, axes: Sequence[int]) -> Array:
    """Return the joint frequencies of `axes`, indexed [group, value]."""
    sizes = [snapshot.simulator.sizes[axis] for axis in axes]
    histogram = tabulate_columns([snapshot.get_column(axis) for axis in axes], snapshot.word_count)
    counts = np.zeros((GROUP_COUNT, math.prod(sizes)))
    counts[:, combine_levels(histogram.levels, sizes)] = histogram.counts
    return counts


class Trajectories(NamedTuple):
    """The snapshots of the history, which ends at time 0, and those of the unperturbed future with their seed."""

    history: list[Snapshot]
    future: list[Snapshot]
    seed: int


@dataclass(frozen=True)
class TrajectorySampler:
    initial: InitialSampler
    predictor: Predictor
    history: int
    n_jobs: int

    @property
    def batch_work(self) -> float:
        history_work = GROUP_COUNT * self.predictor.simulator.estimate_work(self.history - 1)
        return self.initial.batch_work + history_work + self.predictor.batch_work

    def draw_samples(self, batch_count: int, rng: np.random.Generator) -> Trajectories:
        simulator, states = self.predictor.simulator, [self.initial.draw_samples(batch_count, rng)]
        for _ in range(self.history - 1):
            states.append(simulator.advance_states(states[-1], 1, rng))
        history, seed = [Snapshot(simulator, item) for item in states], int(rng.integers(2**63))
        return Trajectories(history, self.predictor.run_trajectories(history[-1], seed, self.n_jobs), seed)
