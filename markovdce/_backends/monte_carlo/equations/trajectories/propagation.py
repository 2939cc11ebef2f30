"""The simulation of an ensemble from given initial states to a few times."""

from collections.abc import Mapping, Sequence

import numpy as np

from ....._core.horizon import RATE, Horizon
from ....._core.state_space import Name
from ....._estimators.entropy.conditional import Variable
from ....._estimators.jackknife import GROUP_COUNT
from ....._models.equations.dynamics import Dynamics
from ....._symbolic.codegen import compile_formulas
from ....._utils.arrays import Array
from ....._utils.errors import format_names
from ....._utils.parallel import run_on_threads
from ....base import Unsupported
from ..ensemble import InitialSampler, Samples, run_checked_steps
from ..starts import Explorer

PILOT_SAMPLE_COUNT = 256
_MIN_STEP_COUNT = 8  # in each interval between two times


class Propagator:
    """Advances states of `model` through `times`, with steps that suit `pilot_points`.

    The steps scale with those of `sampler`, so that one extrapolation removes the bias of both.
    """

    def __init__(self, sampler: InitialSampler, model: Dynamics, pilot_points: Array, times: Sequence[float]) -> None:
        explorer = Explorer(model, sampler.rng, pilot_points)
        self.model, self.simulator, self._sampler = model, explorer.simulator, sampler
        self._durations = np.diff(times, prepend=0)
        self._step_counts, self._first_step_size = self._durations, sampler.step_size
        if model.continuous and self._durations.any():
            step_size = explorer.choose_step_size(pilot_points, is_stationary=False)
            step_size = min(step_size, sampler.step_size) if sampler.is_simulated else step_size
            counts = np.maximum(2 * np.ceil(self._durations / (2 * step_size)), _MIN_STEP_COUNT)
            self._step_counts = np.where(self._durations > 0, counts, 0)

    def share_steps(self, others: Sequence[Propagator]) -> None:
        """Take as many steps as the most demanding of `others`, so that equal seeds give all the same noise."""
        self._step_counts = np.max([other._step_counts for other in others], axis=0)

    def count_steps(self, step_size: float) -> list[int]:
        refinement = self._first_step_size / step_size if self.model.continuous else 1
        return [round(count * refinement) for count in self._step_counts]

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        return sample_count * (sum(self.count_steps(step_size)) + 1) * self.simulator.step_work

    def draw_seeds(self) -> Array:
        return self._sampler.rng.integers(2**63, size=GROUP_COUNT)

    def advance_interval(self, states: Array, index: int, step_size: float, rng: np.random.Generator) -> Array:
        """Advance `states`, indexed [variable, sample], from the previous time to the time with this `index`."""
        count = self.count_steps(step_size)[index]
        return run_checked_steps(self.simulator, states, count, self._durations[index] / max(count, 1), rng)

    def sample_futures(self, points: Array, names: Sequence[Name], step_size: float, seeds: Array) -> Array:
        """Return `names`, indexed [time, variable, group, sample]. Calls with the same `seeds` share their noise."""
        rows = get_rows(self.model, names)

        @np.errstate(all="ignore")
        def run_group(states: Array, seed: int) -> Array:
            rng, indices = np.random.default_rng(seed), range(len(self._durations))
            return np.array([(states := self.advance_interval(states, k, step_size, rng))[rows] for k in indices])

        tasks = zip(points.swapaxes(0, 1), seeds, strict=True)
        return np.stack(run_on_threads(run_group, tasks, self._sampler.n_jobs), axis=2)


def validate_target(model: Dynamics, target: Sequence[Name], horizon: Horizon) -> None:
    """Raise Unsupported unless `target` is simulated and, for a rate, its mean changes only by its drift."""
    if intervened := [name for name in target if name not in model.dynamic_variables]:
        raise Unsupported(f"the target {format_names(intervened)} is fixed by `do`")
    if horizon == RATE and (confined := [name for name in target if name in model.bounds | model.periodic]):
        raise Unsupported(f"the rate of the mean of {format_names(confined)} includes a flux at its boundary")


def evaluate_drift(model: Dynamics, points: Array, names: Sequence[Name]) -> Array:
    """Return the drift of `names` at `points`. Both arrays are indexed [variable, group, sample]."""
    drift = compile_formulas([model.compiled.rhs[row] for row in get_rows(model, names)])
    return Samples(model, points, 0.0).evaluate_formulas(drift)


def get_rows(model: Dynamics, names: Sequence[Name]) -> list[int]:
    return [model.dynamic_variables.index(name) for name in names]


def get_period(model: Dynamics, name: Name) -> float | None:
    return float(np.ptp(model.periodic[name])) if name in model.periodic else None


def list_variables(model: Dynamics, values: Mapping[Name, Array], names: Sequence[Name]) -> list[Variable]:
    """Return `names` at each time of their `values`, which are indexed [time, group, sample]."""
    return [Variable(row.ravel(), get_period(model, name)) for name in names for row in values[name]]
