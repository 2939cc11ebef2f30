"""Joint distributions under interventions and evidence, as histograms, by rejection sampling."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....._chain import Distribution
from ....._core.cells import CellLabels, Interval, match_intervals
from ....._core.state_space import Name, StateSpace, split_intervals
from ....._discretize.grid.initial_distribution import GridInitialCondition, parse_initial_condition
from ....._discretize.model_reduction import find_model_ancestors
from ....._models.equations.dynamics import Dynamics
from ....._models.system import System
from ....._quantifiers.options import SAMPLING_METHOD, Options
from ....._utils.arrays import Array
from ....._utils.errors import InputError, NotConverged, format_names
from ....._utils.parallel import run_on_threads
from ....base import Unsupported
from ....grid.preconditions import convert_to_equations, extract_submodel
from ...futures.histogram import estimate_probabilities
from ...query_times import TimedNode, assign_times, list_times
from ..ensemble import InitialSampler, Samples
from ..refinement import Measurement, refine_estimates
from .propagation import PILOT_SAMPLE_COUNT, Propagator

_CELLS_PER_AXIS = (32, 16, 10, 6)  # by the number of targets
_TAIL_PROBABILITY = 1e-4  # the outermost cells also receive the samples beyond this quantile
_MIN_ACCEPTED_COUNT = 50


class _Histogram:
    """The estimand of a query. The first samples decide its cells."""

    min_sample_count = 0

    def __init__(
        self,
        sampler: InitialSampler,
        targets: Sequence[TimedNode],
        settings: Mapping[float, GridInitialCondition],
        evidence: Mapping[TimedNode, Sequence[Interval]],
        times: Sequence[float],
    ) -> None:
        self._sampler, self._targets, self._settings, self._evidence = sampler, targets, settings, evidence
        self._times, self._names, self.cells = times, list(sampler.model.dynamic_variables), list[CellLabels]()
        typical = sampler.draw_typical_points(PILOT_SAMPLE_COUNT)
        points = np.hstack([typical, *(x.sample_points(self._names, typical, sampler.rng) for x in settings.values())])
        self._propagator = Propagator(sampler, sampler.model, points, [x - times[0] for x in times[1:]] or [0])

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        return self._propagator.estimate_work(sample_count, step_size)

    @np.errstate(all="ignore")
    def _run_group(self, states: Array, seed: int, step_size: float) -> tuple[Array, Array]:
        """Return the values of the targets, and whether each trajectory agrees with the evidence."""
        rng, values = np.random.default_rng(seed), dict[TimedNode, Array]()
        for index, time in enumerate(self._times):
            states = self._propagator.advance_interval(states, index - 1, step_size, rng) if index else states
            if time in self._settings:
                states = self._settings[time].sample_points(self._names, states, rng)
                states = self._sampler.model.compiled.apply_boundaries(states)
            nodes = (node for node in (*self._targets, *self._evidence) if node[1] == time)
            values |= {node: states[self._names.index(node[0])] for node in nodes}
        is_accepted = np.ones(states.shape[1], bool)
        for node, intervals in self._evidence.items():
            is_accepted &= match_intervals(values[node], intervals)
        return np.array([values[node] for node in self._targets]), is_accepted

    def measure_effect(self, samples: Samples) -> Measurement:
        groups = zip(samples.points.swapaxes(0, 1), self._propagator.draw_seeds(), strict=True)
        results = run_on_threads(self._run_group, [(*x, samples.step_size) for x in groups], self._sampler.n_jobs)
        values, is_accepted = (np.stack(parts, axis=-2) for parts in zip(*results, strict=True))
        if (accepted_count := int(is_accepted.sum())) < _MIN_ACCEPTED_COUNT:
            raise NotConverged(
                f"Only {accepted_count} of {samples.count:,} sampled trajectories agree with `given`. "
                "Use wider intervals, or set the state with `start`."
            )
        cell_count = _CELLS_PER_AXIS[len(values) - 1]
        self.cells = self.cells or [
            _create_cells(samples.model, name, row[is_accepted], cell_count)
            for (name, _), row in zip(self._targets, values, strict=True)
        ]
        indices = [np.searchsorted(x.faces[0, 1:], row, "right") for x, row in zip(self.cells, values, strict=True)]
        cells = np.ravel_multi_index(tuple(indices), shape := tuple(map(len, self.cells)))
        estimate = estimate_probabilities(np.where(is_accepted, cells, -1), math.prod(shape))
        return Measurement(*estimate, scale=0.0, min_value=0.0)


def _create_cells(model: Dynamics, name: str, values: Array, cell_count: int) -> CellLabels:
    """Return about `cell_count` equal cells that cover `values`. Their faces are round numbers, or boundaries."""
    low, high = np.quantile(values, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    if low == high:
        return CellLabels.from_faces([float(low)], [low, low], is_grid=False)
    if name in model.periodic:
        edges = np.linspace(*model.periodic[name], cell_count + 1)
    else:
        unit = 10.0 ** math.floor(math.log10(width := (high - low) / cell_count))
        width = unit * next(factor for factor in (1, 2, 2.5, 5, 10) if factor * unit >= 0.8 * width)
        edges = width * np.arange(math.floor(low / width), math.floor(high / width) + 2)
        edges = np.unique(np.clip(edges, *model.bounds.get(name, (-math.inf, math.inf))))
    centres = [float(f"{centre:.15g}") for centre in (edges[:-1] + edges[1:]) / 2]
    return CellLabels.from_faces(centres, [edges[:-1], edges[1:]], is_grid=True, is_periodic=name in model.periodic)


def _parse_evidence(node: Name, value: object) -> list[Interval]:
    intervals, points = split_intervals(value)
    if points or not intervals:
        raise InputError(
            f"`given` has {value!r} for {node!r}, but a value of a continuous variable has probability 0. Give an "
            "md.Interval, or set the initial state with `start`."
        )
    return intervals


def sample_query(
    system: System,
    targets: Sequence[Name],
    do: Mapping[Any, Any],
    given: Mapping[Any, Any],
    start: Any,
    options: Options,
) -> Distribution:
    """Estimate the distribution of `targets`. A key is (name, time), or a name for the long run; `do` has times."""
    model = convert_to_equations(system)
    nodes = assign_times([*targets, *do, *given])
    times, variables = list_times(nodes.values()), [name for name, _ in nodes.values()]
    if len(targets) > len(_CELLS_PER_AXIS):
        raise Unsupported(
            f"`targets` has {len(targets)} entries, and a histogram has at most {len(_CELLS_PER_AXIS)} axes"
        )
    if intervened := [name for name in variables if name not in model.dynamic_variables]:
        raise Unsupported(
            f"{format_names(intervened)} is set at every time by `do`, so omit it from the other arguments"
        )
    evidence = {nodes[node]: _parse_evidence(node, value) for node, value in given.items()}
    names = find_model_ancestors([model], variables)
    settings = {
        time: parse_initial_condition(model, {name: value for (name, when), value in do.items() if when == time})
        for _, time in do
    }
    initial = parse_initial_condition(model, start).restrict_to(() if times[0] == math.inf else names)
    if start is not None and 0 < times[0] < math.inf:
        times.insert(0, 0)
    sampler = InitialSampler(
        extract_submodel(model, names), initial, np.random.default_rng(options.seed), options.n_jobs
    )
    histogram = _Histogram(sampler, [nodes[node] for node in targets], settings, evidence, times)
    has_step_bias = model.continuous and (sampler.is_simulated or len(times) > 1)
    with np.errstate(all="ignore"):
        ((probabilities, error),) = refine_estimates(sampler, [histogram], options, has_step_bias=has_step_bias)
    space = StateSpace(dict(zip(targets, histogram.cells, strict=True)))
    return Distribution(
        space, probabilities / probabilities.sum(), error, has_absolute_error=True, method=SAMPLING_METHOD
    )
