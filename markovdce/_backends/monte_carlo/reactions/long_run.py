"""The long run of a network: absorption, or an ensemble that has mixed from dispersed reachable states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...._discretize.master_equation.mean_field import find_modes, integrate_mean_field
from ...._discretize.master_equation.state_enumeration import compute_conserved_totals, split_dependent_columns
from ...._estimators.jackknife import GROUP_COUNT
from ...._estimators.mixing import Ensemble, StationarySampler
from ...._models.reactions.gillespie.simulator import GillespieSimulator, WorkLimitError, spawn_generators
from ...._models.reactions.jump_process import JumpProcess
from ...._utils.arrays import Array
from ...._utils.errors import NotConverged, Undefined, format_names
from .context import GROUP_SIZE, Draw, SamplingContext

_HINT = "Use a finite `horizon` with initial='start', or method='exact'."
_FEATURE_LEVELS = (0.03, 0.25, 0.5, 0.75, 0.97)  # the mixing test compares each count with these quantiles
_OPERATIONS_PER_NANOSECOND = 6  # converts work to the unit of the limit on the burn-in
_SNAPSHOTS_PER_MIXING_TIME = 12
_PILOT_COUNT, _PILOT_WORK = 8, 3e7
_MAX_COUNT = 1e8  # one relaxation of a larger count exceeds the limit on work
_DISPERSION_FACTOR = 3  # multiplies the largest count of the rate equations


@dataclass
class StationaryEnsemble:
    """`states` [species, group, trajectory] of the stationary distribution."""

    states: Array
    mixing_time: float

    def create_draw(self, context: SamplingContext, simulators: Sequence[GillespieSimulator]) -> Draw:
        """Return the function that continues the trajectories, and takes one snapshot for each batch."""

        def take_snapshots(batch_count: int) -> Array:
            times = np.arange(1, batch_count + 1) * self.mixing_time / _SNAPSHOTS_PER_MIXING_TIME
            paths = context.run_groups(simulators, self.states, times)
            self.states = paths[..., -1].copy()
            return paths.swapaxes(2, 3).reshape(len(paths), GROUP_COUNT, -1)

        return take_snapshots


@dataclass
class _GroupSimulator:
    """The `EnsembleSimulator` of one group, which has the same starts as every other."""

    simulator: GillespieSimulator
    time_unit: float
    remaining_work: float
    unit_work: float  # for one unit of time, as last measured
    shares_noise: bool = False

    def estimate_work(self, duration: float) -> float:
        return _OPERATIONS_PER_NANOSECOND * self.unit_work * duration

    def sample_initial_states(self, states: Array, sample_count: int, rng: np.random.Generator) -> Array:
        return states[:, np.arange(sample_count) % states.shape[1]]

    def advance_randomly(self, states: Array, mean_duration: float, rng: np.random.Generator) -> Array:
        start_times = -mean_duration * self.time_unit * rng.uniform(0.5, 1.5, states.shape[1])
        (generator,) = spawn_generators(rng, 1)
        paths, work = self.simulator.run_trajectories(states, [0], generator, start_times, self.remaining_work)
        self.remaining_work -= work
        self.unit_work = max(work / mean_duration, 1e-12)
        return paths[..., 0]

    advance_states = advance_stationary = advance_randomly

    def count_features(self, first: Array, second: Array, pairwise: bool) -> tuple[int, Array, Array, Array]:
        # Fixed thresholds would miss a drift after all counts have passed them.
        size, ordered = first.shape[1], np.sort(np.hstack([first, second]))
        thresholds = ordered[:, [int(level * 2 * size) for level in _FEATURE_LEVELS]].T[..., None]
        if pairwise:
            signs = (states > thresholds[len(thresholds) // 2] for states in (first, second))
            a, b = ((sign[:, None] ^ sign).reshape(-1, size) for sign in signs)
        else:
            a, b = (np.vstack([x > thresholds, x < thresholds]).reshape(-1, size) for x in (first, second))
        return size, a.sum(axis=1), b.sum(axis=1), (a & b).sum(axis=1)

    def describe_feature(self, index: int, pairwise: bool) -> str:
        names = self.simulator.processes[0].species
        row, column = divmod(index, len(names))
        return f"the relation of {names[row]!r} to {names[column]!r}" if pairwise else repr(names[column])


def have_equal_totals(process: JumpProcess, starts: Array) -> bool:
    """Return whether the states `starts` [species, ...] agree in every conserved total."""
    states = starts.reshape(len(starts), -1).T
    return len(compute_conserved_totals(states, *split_dependent_columns(process.changes))) == 1


def is_absorbing(context: SamplingContext, process: JumpProcess, starts: Array) -> bool:
    """Return whether a few trajectories from `starts` [species, group, sample] all end in absorbing states."""
    if description := process.describe_time_dependence():
        raise Undefined(
            f"{description}, so its long run is not a stationary distribution of the counts. Give a finite `horizon` "
            "and an `initial`, such as 'start'."
        )
    try:
        GillespieSimulator(process).run_trajectories(
            starts[:, :_PILOT_COUNT, 0], [math.inf], context.rng, 0, _PILOT_WORK
        )
    except WorkLimitError:
        return False
    return True


def run_burn_in(context: SamplingContext, process: JumpProcess, starts: Array) -> StationaryEnsemble:
    """Return the stationary ensemble that `starts` [species, ...] lead to. Raise NotConverged unless it is unique."""
    if not have_equal_totals(process, starts):
        raise NotConverged(f"The initial states differ in a conserved total, so they do not mix. {_HINT}")
    starts = starts.reshape(len(starts), -1)
    starts = starts[:, np.linspace(0, starts.shape[1] - 1, GROUP_SIZE // 2).astype(int)]
    path = integrate_mean_field(process, starts[:, 0], math.inf)
    if large := [name for name, peak in zip(process.species, path.max(axis=0), strict=True) if peak > _MAX_COUNT]:
        raise NotConverged(f"The count of {format_names(large)} grows without bound, or is too large. {_HINT}")
    points = np.vstack([path, starts.T, find_modes(process, path[-1:], starts.T[:1])])
    states = _disperse_states(process, starts, _DISPERSION_FACTOR * points.max(axis=0) + 10, context.rng)
    simulator, total_rate = GillespieSimulator(process), process.compute_rates(states.T).sum(axis=0).mean()
    max_work = context.remaining_work / GROUP_COUNT
    groups = [
        _GroupSimulator(simulator, 1 / (total_rate or 1), max_work, GROUP_SIZE * simulator.step_work)
        for _ in range(GROUP_COUNT)
    ]
    # Each state occurs twice in a group, so that one in a separate mode is a significant minority.
    ensemble = Ensemble(
        groups, [groups[0].sample_initial_states(states, GROUP_SIZE, context.rng)] * GROUP_COUNT, context.options.n_jobs
    )
    sampler = StationarySampler(ensemble, context.rng, f"Times count steps of {groups[0].time_unit:.3g}. {_HINT}")
    context.remaining_work = sum(group.remaining_work for group in groups)
    return StationaryEnsemble(np.stack(ensemble.states, axis=1), sampler.mixing_time * groups[0].time_unit)


def _disperse_states(process: JumpProcess, starts: Array, max_counts: Array, rng: np.random.Generator) -> Array:
    """Return states that are reachable from `starts`, with each species scarce or abundant at random.

    The choice of reactions ignores their rates, so it also crosses barriers, and reaches extinction.
    """
    states, changes = starts.T.copy(), process.changes
    directions = rng.choice([-1.0, 1.0], states.shape)
    directions[:4] = [[-1], [-1], [1], [1]]
    gains = directions @ changes.T
    preferences, rows = np.exp(3 * np.sign(gains)), np.arange(len(states))
    rates = process.compute_rates(states).T
    for _ in range(40 + 6 * len(changes) if len(changes) else 0):
        capacities = np.where(changes < 0, states[:, None], max_counts - states[:, None]) // np.maximum(abs(changes), 1)
        max_firings = np.where(changes != 0, capacities, math.inf).min(axis=2)
        scores = preferences * ((rates > 0) & (max_firings >= 1)) / rng.standard_exponential(rates.shape)
        chosen = scores.argmax(axis=1)
        fractions = np.where(gains[rows, chosen] > 0, 1.0, rng.random(len(states)) ** 4)
        firing_counts = np.where(scores.any(axis=1), np.ceil(max_firings[rows, chosen] * fractions), 0)
        for _ in range(3):  # a rate law can vanish or become invalid before the last firing
            next_states = states + firing_counts[:, None] * changes[chosen]
            new_rates, last_rates = (process.compute_rates(x).T for x in (next_states, next_states - changes[chosen]))
            is_valid = ((new_rates >= 0) & (new_rates < math.inf)).all(axis=1) & (last_rates[rows, chosen] > 0)
            states[is_valid], rates[is_valid] = next_states[is_valid], new_rates[is_valid]
            if not (firing_counts := np.ceil(firing_counts / 8) * ~is_valid).any():
                break
    states[-1] = starts[:, -1]
    return states.T
