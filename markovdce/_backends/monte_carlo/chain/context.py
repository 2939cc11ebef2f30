"""What sampling a chain starts from: its simulator, and samplers of initial and long-run states."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call

import numpy as np

from ...._chain import MarkovChain
from ...._chain.initial_distribution import FactoredInitial, factorize_initial
from ...._chain.mechanisms.ancestral_submodel import is_positive
from ...._chain.mechanisms.logical_rule import LogicalRule
from ...._chain.mechanisms.tables import UpdateRule
from ...._chain.protocols import Start
from ...._core.dependencies import find_ancestors
from ...._core.state_space import Name
from ...._estimators.jackknife import GROUP_COUNT
from ...._estimators.mixing import Ensemble, StationarySampler, compare_snapshots
from ...._estimators.sequential import Estimator, Sampler, estimate_to_tolerance
from ...._quantifiers.options import Options
from ...._utils.arrays import Array
from ...._utils.errors import NotConverged, Undefined, format_names
from ...._utils.parallel import run_on_threads
from ...base import Unsupported
from ..bit_parallel.program import BLOCK_SIZE
from ..bit_parallel.simulator import ChainSimulator

type Advance = Callable[[Array, float, np.random.Generator], Array]

_MIXING_HINT = "Use more noise, or a finite horizon from an initial condition that specifies every variable."
_MIN_DRIFT_AGE = 64  # in updates of the slowest variable
_MAX_ABSORPTION_AGE = 4096  # of a chain with random rules, in updates of the fastest variable
_ABSORPTION_STEP_COUNT = 8
_MAX_SHARED_FRACTION = 0.03  # of transient trajectories, below which they may share their update order


def find_ancestral_axes(chain: MarkovChain, names: Iterable[Name]) -> set[int]:
    assert chain.rules is not None
    graph = {axis: [parent % len(chain.rules) for parent in rule.parents] for axis, rule in enumerate(chain.rules)}
    return find_ancestors(graph, [chain.space.axis[name] for name in names])


def create_simulator(chain: MarkovChain, names: Iterable[Name]) -> ChainSimulator:
    """Return the simulator of `names` and their ancestors."""
    if chain.rules is None:
        raise Unsupported("a system of a variation is defined by a matrix, not by mechanisms")
    return ChainSimulator(chain.space, chain.rules, find_ancestral_axes(chain, names), chain.continuous)


def advance_groups(
    advances: Sequence[Advance], states: Array, duration: float, rng: np.random.Generator, n_jobs: int = 1
) -> Array:
    """Advance each group of `states` as one task. `advances` has one function for each group, or one for all."""
    groups = map(np.ascontiguousarray, np.split(states, GROUP_COUNT, axis=1))
    functions = [*advances] * (GROUP_COUNT // len(advances))
    tasks = zip(functions, groups, [duration] * GROUP_COUNT, rng.spawn(GROUP_COUNT), strict=True)
    return np.concatenate(run_on_threads(call, tasks, n_jobs), axis=1)


@dataclass(frozen=True)
class InitialSampler:
    """Samples of an initial condition. `stationary` provides the variables that it leaves stationary, if any."""

    simulator: ChainSimulator
    initial: FactoredInitial
    stationary: StationarySampler | None

    @property
    def batch_work(self) -> float:
        return self.stationary.batch_work if self.stationary else GROUP_COUNT * self.simulator.estimate_work(1)

    def draw_samples(self, batch_count: int, rng: np.random.Generator) -> Array:
        states = self.stationary.draw_samples(batch_count, rng) if self.stationary else None
        return self.complete_states(states, batch_count, rng)

    def complete_states(self, stationary_states: Array | None, batch_count: int, rng: np.random.Generator) -> Array:
        """Return initial states. `stationary_states` is overwritten."""
        if stationary_states is None:
            return self.simulator.sample_initial_states(self.initial, batch_count * GROUP_COUNT * BLOCK_SIZE, rng)
        self.simulator.apply_initial(stationary_states, self.initial, rng)
        return stationary_states


@dataclass(frozen=True)
class Transient:
    """The time in which trajectories from one initial condition reach their attractors.

    If they all end in fixed points, `escape_simulator` changes exactly the states that are not fixed.
    """

    simulator: ChainSimulator
    duration: float
    escape_simulator: ChainSimulator | None = None

    def __call__(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        if self.escape_simulator is None:
            # The update order matters most at the start, where it selects the attractor.
            states = self.simulator.advance_to_time_average(states, duration / _ABSORPTION_STEP_COUNT, rng)
            return self.simulator.advance_randomly(states, duration - duration / _ABSORPTION_STEP_COUNT, rng)
        for _ in range(16 * _ABSORPTION_STEP_COUNT):
            if not (fraction := compute_transient_fraction(self.escape_simulator, states, rng)):
                return states
            is_rare = fraction < _MAX_SHARED_FRACTION
            advance = self.simulator.advance_stationary if is_rare else self.simulator.advance_independently
            states = advance(states, duration / _ABSORPTION_STEP_COUNT, rng)
        raise NotConverged(f"Rare trajectories reach no fixed point in a time of {16 * duration:g}. {_MIXING_HINT}")


def compute_transient_fraction(escape_simulator: ChainSimulator, states: Array, rng: np.random.Generator) -> float:
    changes = np.bitwise_or.reduce(escape_simulator.advance_states(states, 1, rng) ^ states, axis=0)
    return float(np.bitwise_count(changes).mean()) / 64


@dataclass(frozen=True)
class TransientSampler:
    """Samples of the states that `advances`, as in `advance_groups`, reach from `initial` in `duration`."""

    initial: InitialSampler
    advances: Sequence[Advance]
    duration: float
    n_jobs: int

    @property
    def batch_work(self) -> float:
        return self.initial.batch_work + GROUP_COUNT * self.initial.simulator.estimate_work(self.duration, False)

    def draw_samples(self, batch_count: int, rng: np.random.Generator) -> Array:
        return advance_groups(
            self.advances, self.initial.draw_samples(batch_count, rng), self.duration, rng, self.n_jobs
        )


class SamplingContext:
    """The samplers of one chain. They share one stationary ensemble, and draw their seeds from one generator."""

    def __init__(self, chain: MarkovChain, simulator: ChainSimulator, options: Options, rng: np.random.Generator):
        self.chain, self.simulator, self.options, self.rng = chain, simulator, options, rng
        self._stationary_samplers: dict[tuple[tuple[int, int], ...], StationarySampler] = {}

    @classmethod
    def create(cls, chain: MarkovChain, names: Iterable[Name], options: Options) -> SamplingContext:
        return cls(chain, create_simulator(chain, names), options, np.random.default_rng(options.seed))

    def estimate[Samples](
        self, sampler: Sampler[Samples], estimators: Sequence[Estimator[Samples]]
    ) -> list[tuple[Array, Array]]:
        return estimate_to_tolerance(
            sampler, estimators, self.options.sampling_tolerance, self.rng, self.options.n_jobs
        )

    def factorize_initial(self, start: Start | None) -> FactoredInitial:
        names = {self.chain.space.names[axis] for axis in self.simulator.axes}
        initial = factorize_initial(self.chain, start).restrict_to(names)
        if start is not None:
            return initial
        # In the stationary distribution, a variable that `do` draws at random is correlated with its descendants.
        points = {name: vector for name, vector in initial.marginals.items() if np.count_nonzero(vector) == 1}
        return FactoredInitial(
            points, None, [name for name in self.chain.space.names if name in names and name not in points]
        )

    def create_initial_sampler(self, start: Start | None) -> InitialSampler:
        initial = self.factorize_initial(start)
        return InitialSampler(self.simulator, initial, self.get_stationary_sampler() if initial.stationary else None)

    def get_stationary_sampler(
        self, initial: FactoredInitial | None = None, sources: Sequence[Sequence[int]] = ()
    ) -> StationarySampler:
        """Return the sampler of the long run from `initial`, also with any value of one group of axes in `sources`.

        `initial` fixes the variables that never change. Unless the others have noise, it may lie in a closed class that
        no dispersed start reaches, so some trajectories then start from it, and must mix with the rest.
        """
        pinned = {}
        for axis in find_frozen_axes(self.simulator):
            name = self.chain.space.names[axis]
            if initial is None:
                raise Undefined(
                    f"The stationary distribution is not unique, because {name!r} never changes. Specify every "
                    "variable in the initial condition, as 'uniform' does, or give a logical model `noise`."
                )
            if np.count_nonzero(probabilities := initial.marginals.get(name, np.zeros(0))) != 1:
                raise NotConverged(
                    f"Sampling the long run of a chain with noise needs one initial value for {format_names([name])}, "
                    "which never changes. Give it one, or use a finite horizon."
                )
            pinned[axis] = int(probabilities.argmax())
        simulator = self.simulator
        rules = [simulator.rules[axis] for axis in simulator.axes if axis not in pinned]
        is_ergodic = all(is_positive(rule.definition) or not rule.parents for rule in rules)
        if initial is not None and not is_ergodic and (initial.marginals or initial.joint or sources):
            return self._run_burn_in(
                lambda rng: simulator.insert_initial_states(
                    simulator.sample_dispersed_states(pinned, rng), initial, sources, rng
                )
            )
        if (key := tuple(pinned.items())) not in self._stationary_samplers:
            self._stationary_samplers[key] = self._run_burn_in(partial(simulator.sample_dispersed_states, pinned))
        return self._stationary_samplers[key]

    def _run_burn_in(self, sample_group: Callable[[np.random.Generator], Array]) -> StationarySampler:
        states = [sample_group(rng) for rng in self.rng.spawn(GROUP_COUNT)]
        ensemble = Ensemble([self.simulator] * GROUP_COUNT, states, self.options.n_jobs)
        return StationarySampler(ensemble, self.rng, _MIXING_HINT)

    def create_final_sampler(self, start: Start | None, duration: float) -> StationarySampler | TransientSampler:
        """Return the sampler of the states at the time `duration`, which may be inf, after `start`."""
        initial = self.create_initial_sampler(start)
        if duration < np.inf:
            return TransientSampler(initial, [self.simulator.advance_states], duration, self.options.n_jobs)
        if (transient := self.find_transient(initial)) is None:
            return self.get_stationary_sampler(initial.initial)
        return TransientSampler(initial, [transient], transient.duration, self.options.n_jobs)

    def create_perturbed_sampler(self, perturbed: MarkovChain, start: Start, duration: float) -> TransientSampler:
        """Return the sampler of `perturbed` at a finite time. What `start` omits is stationary in this chain."""
        assert perturbed.rules is not None
        simulator = ChainSimulator(perturbed.space, perturbed.rules, set(self.simulator.axes), perturbed.continuous)
        factors = SamplingContext(perturbed, simulator, self.options, self.rng).factorize_initial(start)
        initial = InitialSampler(simulator, factors, self.get_stationary_sampler() if factors.stationary else None)
        return TransientSampler(initial, [simulator.advance_states], duration, self.options.n_jobs)

    def find_transient(self, initial: InitialSampler, varied_axes: Collection[int] = ()) -> Transient | None:
        """Find the transient from `initial`, and from it with any value of one of `varied_axes`.

        Return None for random dynamics that reach no fixed points. They may be metastable, so their long run is known
        only if trajectories from all attractors mix.
        """
        simulator, escape_simulator = self.simulator, self.escape_simulator
        if initial.stationary is not None or escape_simulator is None:
            return None
        states = initial.draw_samples(1, self.rng)
        for index, axis in enumerate(varied_axes):
            words = states[:, 2 * index :: 2 * len(varied_axes)]
            simulator.set_column(words, axis, self.rng.integers(simulator.sizes[axis], size=64 * words.shape[1]))
        groups = list(map(np.ascontiguousarray, np.split(states, GROUP_COUNT, axis=1)))
        ensemble = Ensemble([simulator] * GROUP_COUNT, groups, self.options.n_jobs)
        rules = [simulator.rules[axis] for axis in simulator.axes]
        min_age = _MIN_DRIFT_AGE / min(rule.rate for rule in rules)
        for age, earlier in ensemble.iter_checkpoints(self.rng):
            if not compute_transient_fraction(escape_simulator, np.hstack(ensemble.states), self.rng):
                return Transient(simulator, age, escape_simulator)
            if not all(map(_is_deterministic, rules)):
                if age * simulator.max_rate > _MAX_ABSORPTION_AGE:
                    break
            elif earlier and age >= min_age:
                tests = (
                    compare_snapshots(simulator, earlier, ensemble.states, pairwise=flag) for flag in (False, True)
                )
                if not any(test.has_drift for test in tests):
                    return Transient(simulator, 1.5 * age)
        return None

    @cached_property
    def escape_simulator(self) -> ChainSimulator | None:
        """A deterministic simulator whose fixed points are the absorbing states, or None if noise excludes them."""
        simulator, rules = self.simulator, list(self.simulator.rules)
        for axis in simulator.axes:
            if _is_deterministic(rule := rules[axis]):
                continue
            if (isinstance(rule.definition, LogicalRule) and 0 < rule.definition.noise < 1) or rule.table.max() < 1:
                return None
            # Select a possible next value that differs from the current one, if there is any.
            scores = (rule.table > 0)[..., None, :] * (2 - np.eye(rule.size))
            parents, table = (*rule.parents, axis), np.eye(rule.size)[scores.argmax(axis=-1)]
            if axis in rule.parents:
                table = np.diagonal(table, axis1=rule.parents.index(axis), axis2=-2).swapaxes(-1, -2)
                parents = (*(parent for parent in rule.parents if parent != axis), axis)
            rules[axis] = replace(rule, parents=parents, definition=table)
        return ChainSimulator(simulator.space, rules, simulator.axes, continuous=False)


def has_noise(chain: MarkovChain) -> bool:
    """Return whether every variable that `do` does not fix has a random mechanism."""
    assert chain.rules is not None
    names = chain.variables.keys() - chain.get_fixed_values().keys()
    return not any(_is_deterministic(chain.rules[chain.space.axis[name]]) for name in names)


def _is_deterministic(rule: UpdateRule) -> bool:
    if isinstance(rule.definition, LogicalRule):
        return len(rule.definition.weights) == 1 and not rule.definition.noise
    return bool(rule.table.max(axis=-1).min() == 1)


def find_frozen_axes(simulator: ChainSimulator) -> list[int]:
    """Return the axes that copy their own value without noise, such as the inputs of a logical model."""
    rules = ((axis, simulator.rules[axis]) for axis, size in simulator.sizes.items() if size > 1)
    return [axis for axis, rule in rules if rule.parents == (axis,) and (rule.table.diagonal() == 1).all()]
