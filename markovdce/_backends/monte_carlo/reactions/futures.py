"""Samples of initial states, and of the targets' futures in coupled arms."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...._core.horizon import Horizon
from ...._core.initial import MODEL_START, InitialCondition
from ...._core.state_space import Name
from ...._estimators.jackknife import GROUP_COUNT
from ...._models.reactions.gillespie.simulator import GillespieSimulator, observe_variable
from ...._models.reactions.jump_process import JumpProcess
from ...._utils.arrays import Array
from ...._utils.errors import Undefined, format_names
from ...base import Unsupported
from ...master_equation.initial_distribution import convert_given_counts, is_uniform
from .context import GROUP_SIZE, Draw, SamplingContext
from .long_run import StationaryEnsemble, is_absorbing, run_burn_in

_INITIAL_HINT = "Give `initial` for these species or, for a mean effect, initial='start'."
_SAMPLE_WORK = 10  # to store one count


class _StationarySamples:
    """The long-run states from the network's start. All readers get the same samples, in the same order."""

    def __init__(self, context: SamplingContext, process: JumpProcess) -> None:
        draw_starts = create_initial_draw(context, process, InitialCondition(rest=MODEL_START), context.rng)
        arm = Arm(process, draw_starts)
        self._draw = _create_long_run_draw(context, [arm], [_find_ensemble(context, arm)])
        self.states = self._draw(1)

    def get_batches(self, first: int, count: int) -> Array:
        if (missing_count := first + count - self.states.shape[2] // GROUP_SIZE) > 0:
            self.states = np.concatenate([self.states, self._draw(missing_count)], axis=2)
        return self.states[:, :, first * GROUP_SIZE : (first + count) * GROUP_SIZE]


def create_initial_draw(
    context: SamplingContext, process: JumpProcess, initial: InitialCondition | None, rng: np.random.Generator
) -> Draw:
    """Return the function that draws states [species, group, sample]. Equal generators give equal samples."""
    if is_uniform(initial):
        raise Unsupported("initial='uniform' needs the list of all states")
    names, (counts, probabilities), error = convert_given_counts(process, initial or InitialCondition())
    context.initial_error, simulator = max(context.initial_error, error), GillespieSimulator(process)
    others = [name for name in process.species if name not in names]
    rows, other_rows = ([process.species.index(name) for name in group] for group in (names, others))
    can_change = process.changes[:, other_rows].any() or any(x in e.assignments for e in process.events for x in others)
    stationary, batch_index = None, 0
    if can_change and not (initial and initial.rest == MODEL_START):
        stationary = context.cache.get_or_compute(("stationary", process), lambda: _StationarySamples(context, process))
        states = stationary.states.reshape(len(process.species), -1)
        if not process.compute_rates(states.T).any() and (initial is None or np.ptp(states[other_rows], axis=1).any()):
            raise Undefined(
                f"The network ends in an absorbing state, so {format_names(others)} has no stationary fluctuations. "
                f"{_INITIAL_HINT}"
            )

    def draw_states(batch_count: int) -> Array:
        nonlocal batch_index
        shape = GROUP_COUNT, batch_count * GROUP_SIZE
        context.spend_work(_SAMPLE_WORK * len(process.species) * math.prod(shape))
        states = np.empty((len(process.species), *shape))
        states[rows] = counts.T[:, rng.choice(len(counts), shape, p=probabilities / probabilities.sum())]
        if stationary:
            states[other_rows] = stationary.get_batches(batch_index, batch_count)[other_rows]
        else:
            states[other_rows] = simulator.sample_initial_states(others, math.prod(shape), rng).reshape(-1, *shape)
        batch_index += batch_count
        return states

    return draw_states


class Arm(NamedTuple):
    """A process and its initial states."""

    process: JumpProcess
    draw_starts: Draw


def _find_ensemble(context: SamplingContext, arm: Arm) -> StationaryEnsemble | None:
    """Return the stationary ensemble that `arm` leads to, or None if it ends in absorbing states."""
    starts = arm.draw_starts(1)
    return None if is_absorbing(context, arm.process, starts) else run_burn_in(context, arm.process, starts)


def _create_long_run_draw(
    context: SamplingContext, arms: Sequence[Arm], ensembles: Sequence[StationaryEnsemble | None]
) -> Draw:
    """Return the function that draws the long-run counts of `arms`, whose species follow each other."""
    simulators = [GillespieSimulator(*(arm.process for arm in arms))]
    if not any(ensembles):
        return lambda count: context.run_groups(simulators, _draw_starts(arms, count), [math.inf])[..., 0]
    if len(mixed := [item for item in ensembles if item]) == len(arms):
        joint = StationaryEnsemble(np.vstack([x.states for x in mixed]), max(x.mixing_time for x in mixed))
        return joint.create_draw(context, simulators)
    draws = [_create_long_run_draw(context, [arm], [item]) for arm, item in zip(arms, ensembles, strict=True)]
    return lambda count: np.vstack([draw(count) for draw in draws])


def _draw_starts(arms: Sequence[Arm], batch_count: int) -> Array:
    return np.vstack([arm.draw_starts(batch_count) for arm in arms])


def create_arm(
    context: SamplingContext,
    process: JumpProcess,
    initial: InitialCondition | None,
    seed: int,
    intervene: Callable[[Array], Array] = np.asarray,
) -> Arm:
    """Return the arm whose initial states are changed by `intervene`. Arms with one `seed` have common samples."""
    draw = create_initial_draw(context, process, initial, np.random.default_rng(seed))
    return Arm(process, lambda batch_count: intervene(draw(batch_count)))


def observe_variables(process: JumpProcess, names: Sequence[Name], counts: Array, time: float = 0.0) -> Array:
    """Return the amounts of `names` at `counts`, with one row for each name."""
    values = np.reshape([observe_variable(process, str(x), counts, time) for x in names], (-1, *counts.shape[1:]))
    if not np.isfinite(values).all():
        raise Undefined(f"The value of {format_names(names)} is not finite at some counts. Correct its formula.")
    return values


def get_species_rows(process: JumpProcess, names: Sequence[Name]) -> list[int]:
    """Return the index of each of `names` among the species, for a computation that needs their jumps."""
    if derived := [name for name in names if name not in process.species]:
        raise Unsupported(f"{format_names(derived)} is not a count that reactions change")
    return [process.species.index(str(name)) for name in names]


def compute_jump_rates(process: JumpProcess, states: Array) -> Array:
    """Return the rates [transition, ...] at `states` [species, ...] and time 0."""
    if process.events:
        raise Unsupported("a network with events has no rates of change; give a finite `horizon`")
    points = states.reshape(len(states), -1).T
    process.validate_rates(points, rates := process.compute_rates(points))
    return rates.reshape(-1, *states.shape[1:])


def create_future_draw(context: SamplingContext, arms: Sequence[Arm], target: Sequence[Name], horizon: Horizon) -> Draw:
    """Return the function that draws futures [arm, component, group, sample], with common noise.

    The components are the targets at each time in turn. At the horizon "rate", they are the targets' drifts.
    """
    offsets = np.cumsum([len(arm.process.species) for arm in arms])[:-1]
    times = np.atleast_1d(0.0 if isinstance(horizon, str) else horizon)
    simulators = [GillespieSimulator(*(arm.process for arm in arms))]
    if horizon == math.inf:
        draw_long_run = _create_long_run_draw(context, arms, [_find_ensemble(context, arm) for arm in arms])

    def observe_paths(process: JumpProcess, paths: Array) -> Array:
        if isinstance(horizon, str):
            changes = process.changes[:, get_species_rows(process, target)]
            return np.tensordot(changes.T, compute_jump_rates(process, paths[..., 0]), 1)
        return np.vstack([observe_variables(process, target, paths[..., k], time) for k, time in enumerate(times)])

    def draw_futures(batch_count: int) -> Array:
        if horizon == math.inf:
            paths = draw_long_run(batch_count)[..., None]
        else:
            paths = context.run_groups(simulators, _draw_starts(arms, batch_count), times)
        parts = zip(arms, np.split(paths, offsets), strict=True)
        return np.array([observe_paths(arm.process, part) for arm, part in parts])

    return draw_futures
