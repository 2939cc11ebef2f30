"""The bit-parallel simulator of a chain of mechanisms."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...._chain.initial_distribution import FactoredInitial
from ...._chain.mechanisms.logical_rule import LogicalRule
from ...._chain.mechanisms.tables import UpdateRule, get_sampling_order
from ...._core.state_space import Name, StateSpace
from ...._utils.arrays import Array
from . import kernels
from .counting import ALL_ONES, Column, match_level, pack_levels
from .program import BLOCK_SIZE, BLOCK_WORDS, Cut, Program, ProgramBuilder, allocate_planes

# An asynchronous event evaluates the rules of several candidates, and each trajectory applies one. More candidates
# cost more, but make the trajectories of a block less dependent. A time average needs few.
_STATIONARY_CANDIDATE_COUNT = 4
_MAX_CANDIDATE_COUNT = 128
_INSTRUCTION_WORK = 40  # for one block
_POISSON_WORK = 150  # for one trajectory
_MAX_ONE_HOT_SIZE = 32
_PERTURBATION_COUNT, _RELAXATION_DURATION = 3, 24
_INITIAL_STATE_MASK = np.uint64(0x1111_1111_1111_1111)  # every fourth trajectory


class ChainSimulator:
    """Trajectories of some `axes` of a chain, which include their ancestors. States are indexed [bit plane, word]."""

    def __init__(
        self,
        space: StateSpace,
        rules: Sequence[UpdateRule],
        axes: Collection[int],
        continuous: bool,
        *,
        is_coupled: bool = False,
        cuts: Mapping[int, Cut] | None = None,
    ):
        self.space, self.rules, self.axes, self.continuous = space, rules, sorted(axes), continuous
        self.sizes = {axis: rules[axis].size for axis in self.axes}
        self.planes = allocate_planes(self.sizes)
        self.plane_count = sum(map(len, self.planes.values()))
        self.max_rate = max(rules[axis].rate for axis in self.axes) if continuous else 1.0
        self.shares_noise = continuous and len(self.axes) > _STATIONARY_CANDIDATE_COUNT
        builder = ProgramBuilder(self.sizes, len(rules))
        for axis in get_sampling_order(rules):
            if axis in self.sizes:
                acceptance = rules[axis].rate / self.max_rate if continuous else 1.0
                builder.add_rule(axis, rules[axis], acceptance, is_coupled, (cuts or {}).get(axis))
        self._program, self._draw_work = builder.build_program(), builder.draw_work
        self._function_programs: dict[int, Program] = {}

    def get_axes(self, names: Iterable[Name]) -> list[int]:
        return [self.space.axis[name] for name in names]

    def get_column(self, states: Array, axis: int) -> Array:
        """Return a writable view of the bit planes of `axis`."""
        return states[self.planes[axis].start : self.planes[axis].stop]

    def set_column(self, states: Array, axis: int, levels: Array | int) -> None:
        self.get_column(states, axis)[:] = pack_levels(levels, len(self.planes[axis]), states.shape[1])

    def draw_column(self, states: Array, axis: int, probabilities: Array, rng: np.random.Generator) -> None:
        """Overwrite `axis` with independent samples from `probabilities`."""
        column = self.get_column(states, axis)
        if np.count_nonzero(probabilities) == 1:
            self.set_column(states, axis, int(probabilities.argmax()))
        elif len(probabilities) == 1 << len(column) and not np.ptp(probabilities):
            column[:] = rng.bit_generator.random_raw(column.shape)
        else:
            self.set_column(states, axis, rng.choice(len(probabilities), 64 * states.shape[1], p=probabilities))

    def sample_initial_states(self, initial: FactoredInitial, sample_count: int, rng: np.random.Generator) -> Array:
        states = np.zeros((self.plane_count, sample_count // 64), dtype=np.uint64)
        self.apply_initial(states, initial, rng)
        return states

    def apply_initial(self, states: Array, initial: FactoredInitial, rng: np.random.Generator) -> None:
        """Overwrite the variables that `initial` specifies. The others keep their values."""
        if (joint := initial.joint) is not None:
            rows = rng.choice(joint.space.size, 64 * states.shape[1], p=joint.probabilities)
            for name in joint.space.names:
                if (axis := self.space.axis[name]) in self.sizes:
                    indices = np.array([self.space.get_label_index(name, label) for label in joint.space.labels[name]])
                    self.set_column(states, axis, indices[joint.space.get_column(name, rows)])
        for name, probabilities in initial.marginals.items():
            if (axis := self.space.axis[name]) in self.sizes:
                self.draw_column(states, axis, probabilities, rng)

    def advance_states(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        """Return the states after `duration`. Equal states of `rng` give common noise."""
        return self._run_events(states, duration, rng, _MAX_CANDIDATE_COUNT, self.continuous)

    def advance_to_time_average(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        """Advance like `advance_states`, but in discrete time by a Poisson number of steps."""
        return self._run_events(states, duration, rng, _MAX_CANDIDATE_COUNT, True)

    def advance_independently(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        """Advance by the mean number of events in `duration`, which preserves the absorption probabilities."""
        return self._run_events(states, duration, rng, _MAX_CANDIDATE_COUNT, False)

    def advance_randomly(self, states: Array, mean_duration: float, rng: np.random.Generator) -> Array:
        return self._run_events(states, mean_duration, rng, _STATIONARY_CANDIDATE_COUNT, True)

    def advance_stationary(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        return self._run_events(states, duration, rng, _STATIONARY_CANDIDATE_COUNT, False)

    def _plan_events(self, duration: float, max_candidate_count: int) -> tuple[int, float]:
        """Return the number of candidates of an event, and the mean number of events in `duration`."""
        if not self.continuous:
            return 0, duration
        padded_count = 1 << (len(self.axes) - 1).bit_length()
        if padded_count <= max_candidate_count:
            return padded_count, duration * self.max_rate * padded_count
        return max_candidate_count, duration * self.max_rate * len(self.axes)

    def _run_events(
        self, states: Array, duration: float, rng: np.random.Generator, max_candidate_count: int, is_random: bool
    ) -> Array:
        candidate_count, mean = self._plan_events(duration, max_candidate_count)
        seed = np.uint64(rng.bit_generator.random_raw())
        counts = rng.poisson(mean, 64 * states.shape[1]) if is_random else np.array([math.ceil(mean)])
        return kernels.run_program(self._program, np.ascontiguousarray(states), seed, counts, candidate_count)

    def estimate_work(self, duration: float, is_stationary: bool = True) -> float:
        """Return the operation count for one block."""
        limit = _STATIONARY_CANDIDATE_COUNT if is_stationary else _MAX_CANDIDATE_COUNT
        candidate_count, event_count = self._plan_events(duration, limit)
        pass_work = _INSTRUCTION_WORK * (len(self._program.instructions) + self.plane_count + 2)
        if not candidate_count:
            return event_count * (pass_work + BLOCK_SIZE * self._draw_work)
        event_work = (min(candidate_count, len(self.axes)) * pass_work + BLOCK_SIZE * self._draw_work) / len(self.axes)
        return event_count * (event_work + 3 * _INSTRUCTION_WORK * candidate_count) + (
            0 if is_stationary else BLOCK_SIZE * _POISSON_WORK
        )

    def sample_dispersed_states(self, pinned: Mapping[int, int], rng: np.random.Generator) -> Array:
        """Return one block of states in many different attractors, with the levels `pinned`.

        The starts range from all lowest over uniform to all highest values. Half of them are then repeatedly
        perturbed in a few variables, which finds attractors that have small basins but are adjacent to others.
        """
        extremes = np.zeros((self.plane_count, BLOCK_WORDS), dtype=np.uint64)
        for axis in self.axes:
            self.set_column(extremes[:, ::2], axis, self.sizes[axis] - 1)
        states = self._randomize_states(extremes, np.resize([64, 64, 4, 4, 2, 2, 1, 1, *[0] * 8], BLOCK_WORDS), rng)
        exponents = np.maximum(len(self.axes).bit_length() - np.arange(BLOCK_WORDS) % 3 - 1, 1)
        exponents[: BLOCK_WORDS // 2] = 64
        for index in range(_PERTURBATION_COUNT + 1):
            if index:
                states = self.advance_stationary(states, _RELAXATION_DURATION / self.max_rate, rng)
                states = self._randomize_states(states, exponents, rng)
            for axis, level in pinned.items():
                self.set_column(states, axis, level)
        return states

    def insert_initial_states(
        self, states: Array, initial: FactoredInitial, sources: Sequence[Sequence[int]], rng: np.random.Generator
    ) -> Array:
        """Return the block `states` with `initial` applied to a quarter of its trajectories.

        In each of those, one group of axes in `sources` is then redrawn uniformly.
        """
        inserted = states.copy()
        self.apply_initial(inserted, initial, rng)
        source_indices = rng.integers(max(len(sources), 1), size=BLOCK_SIZE)
        for index, source in enumerate(sources):
            mask = pack_levels((source_indices == index).astype(int), 1, BLOCK_WORDS)
            for axis in source:
                column = self.get_column(inserted, axis)
                uniform = pack_levels(rng.integers(self.sizes[axis], size=BLOCK_SIZE), len(column), BLOCK_WORDS)
                column ^= (column ^ uniform) & mask
        return states ^ ((states ^ inserted) & _INITIAL_STATE_MASK)

    def _randomize_states(self, states: Array, exponents: Array, rng: np.random.Generator) -> Array:
        """Redraw each variable uniformly with probability 2**-exponent. Each word has its own exponent."""
        masks = np.tile(ALL_ONES * (exponents < 64), (len(self.axes), 1))
        for level in range(exponents[exponents < 64].max()):
            masks &= rng.bit_generator.random_raw(masks.shape) | (ALL_ONES * (exponents <= level))
        uniform = rng.bit_generator.random_raw(states.shape)
        for axis, size in self.sizes.items():
            if size & (size - 1):
                self.set_column(uniform, axis, rng.integers(size, size=BLOCK_SIZE))
        return states ^ ((states ^ uniform) & masks.repeat(list(map(len, self.planes.values())), axis=0))

    @cached_property
    def _one_hot_features(self) -> list[tuple[int, int]]:
        return [
            (axis, level) for axis, size in self.sizes.items() if 2 < size <= _MAX_ONE_HOT_SIZE for level in range(size)
        ]

    def count_features(self, first: Array, second: Array, pairwise: bool) -> tuple[int, Array, Array, Array]:
        if pairwise:  # the feature is that two planes differ
            first_count, second_count, change_count = map(_count_differences, (first, second, first ^ second))
            return BLOCK_SIZE, first_count, second_count, (first_count + second_count - change_count) / 2
        first, second = (
            np.vstack(
                [states, *(match_level(self.get_column(states, a), level) for a, level in self._one_hot_features)]
            )
            for states in (first, second)
        )
        counts = np.bitwise_count([first, second, first & second]).sum(axis=-1, dtype=float)
        return BLOCK_SIZE, counts[0], counts[1], counts[2]

    def describe_feature(self, index: int, pairwise: bool) -> str:
        axes = [axis for axis, planes in self.planes.items() for _ in planes] + [a for a, _ in self._one_hot_features]
        if not pairwise:
            return repr(self.space.names[axes[index]])
        first, second = (self.space.names[axes[plane]] for plane in divmod(index, self.plane_count))
        return f"the agreement of {first!r} and {second!r}"

    def evaluate_functions(self, axis: int, parents: Sequence[Column], word_count: int) -> list[Array]:
        """Return the result, before noise, of each function of the logical rule of `axis`."""
        rule = self.rules[axis].definition
        assert isinstance(rule, LogicalRule)
        sizes = dict(enumerate([*rule.parent_sizes, *[rule.size] * len(rule.outputs)]))
        if axis not in self._function_programs:
            builder = ProgramBuilder(sizes, len(sizes))
            for index, outputs in enumerate(rule.outputs, len(parents)):
                function = LogicalRule(rule.parent_sizes, rule.gates, (outputs,))
                builder.add_rule(index, UpdateRule(tuple(range(len(parents))), function))
            self._function_programs[axis] = builder.build_program()
        planes = list(allocate_planes(sizes).values())
        states = np.zeros((planes[-1].stop, word_count), dtype=np.uint64)
        for rows, column in zip(planes, parents, strict=False):
            is_constant = isinstance(column, int)
            states[rows.start : rows.stop] = pack_levels(column, len(rows), word_count) if is_constant else column
        program, event_counts = self._function_programs[axis], np.ones(1, dtype=np.int64)
        states = kernels.run_program(program, states, np.uint64(0), event_counts, 0)
        return [states[rows.start : rows.stop].copy() for rows in planes[len(parents) :]]


def _count_differences(planes: Array) -> Array:
    """Return the number of trajectories in which two planes differ, for all ordered pairs."""
    planes = np.ascontiguousarray(planes)
    both = kernels.count_intersections(planes, np.arange(len(planes)), planes, 1)[0]
    return (both.diagonal() + both.diagonal()[:, None] - 2.0 * both).ravel()
