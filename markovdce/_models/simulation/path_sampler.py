"""Paths of a symbolic random step, stored at the requested times, and the errors of a step that fails."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, Expression, make_symbol
from ..._symbolic.native.program import LANE_COUNT, Recording, UpdateProgram
from ..._utils import progress
from ..._utils.arrays import Array
from ..._utils.errors import Error, NotConverged
from ..._utils.parallel import run_on_threads
from .output import create_non_finite_error, format_location

type NoiseSampler = Callable[[int, int, np.random.Generator], Array]  # returns (steps, draws, paths)

STOP = "<stop>"  # the symbol for the next time at which a step must end
_MAX_STEP_COUNT = 1e11
_STALL_CHECK_INTERVAL = 4096  # steps; the step size has converged after so many
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 2**8, 2**16  # drawn at once; they fit in the processor's cache
_MAX_TASK_COUNT = 64
_MIN_TASK_SIZE, _MIN_ARRAY_TASK_SIZE = 128, 4096  # paths; the second applies if a Python function is called


class PathSampler:
    """Iterates `step`, which has the next value of each of `variables`, of time, and of any other state.

    `labeled_terms` are in evaluation order, and locate the source of a NaN.
    """

    def __init__(
        self,
        variables: Sequence[str],
        step: Mapping[str, Expression],
        draw_names: Sequence[str],
        sample_noise: NoiseSampler,
        labeled_terms: Sequence[tuple[str, Expression]],
    ) -> None:
        self.variables, self._draw_names = list(variables), draw_names
        self._sample_noise, self._labeled_terms = sample_noise, labeled_terms
        self._updates = {**{name: step[name] for name in (*variables, TIME)}, STOP: make_symbol(STOP), **step}
        self._program = UpdateProgram(self._updates, draw_names)

    def sample_paths(
        self,
        starts: Mapping[str, Array | float],
        times: Array,
        rng: np.random.Generator,
        n_jobs: int = 1,
        extra_stops: Array | None = None,
    ) -> Array:
        """Return (variables, paths, times). Any state that `starts` omits starts at 0.

        A step also ends at each of the increasing `extra_stops`. The result does not depend on `n_jobs`.
        """
        stops, columns = np.append(times, -np.inf), np.arange(len(times))
        if extra_stops is not None and len(extra_stops := extra_stops[extra_stops < times[-1]]):
            # An extra stop is stored in the column of the next output, which overwrites it.
            indices = np.searchsorted(times, extra_stops)
            is_new = times[indices] > extra_stops
            stops = np.insert(stops, indices[is_new], extra_stops[is_new])
            columns = np.insert(columns, indices[is_new], indices[is_new])
        states = np.array(np.broadcast_arrays(*(starts.get(name, 0.0) for name in self._updates)), dtype=float)
        path_count, min_size = states.shape[1], _MIN_ARRAY_TASK_SIZE if self._program.has_callable else _MIN_TASK_SIZE
        task_size = min_size * math.ceil(path_count / (min_size * _MAX_TASK_COUNT))
        groups = np.split(states, range(task_size, path_count, task_size), axis=1)
        with progress.open_progress_bar("Simulating") as update_progress:
            pairs = zip(groups, rng.spawn(len(groups)), strict=True)
            tasks = [(group, stops, columns, task_rng, update_progress) for group, task_rng in pairs]
            if len(tasks) == 1:
                return self._sample_group(*tasks[0])
            if n_jobs != 1:
                return np.concatenate(run_on_threads(self._sample_group, tasks, n_jobs), axis=1)
            paths = np.empty((len(self.variables), path_count, len(times)))
            for index, task in enumerate(tasks):  # each part is copied while it is in the processor's cache
                paths[:, index * task_size : (index + 1) * task_size] = self._sample_group(*task)
            return paths

    def _sample_group(
        self,
        states: Array,
        stops: Array,
        columns: Array,
        rng: np.random.Generator,
        update_progress: Callable[[], object],
    ) -> Array:
        time_row, path_count, column_count = len(self.variables), states.shape[1], columns[-1] + 1
        paths, cursor = np.empty((time_row, path_count, column_count)), int(stops[0] == 0)
        paths[:, :, 0], states = states[:time_row], states.copy()
        states[time_row + 1] = stops[cursor]
        recording = Recording(stops, columns, np.full(path_count, cursor), np.arange(path_count) * column_count, paths)
        lane_count = 1 if path_count == 1 or self._program.has_callable else LANE_COUNT
        draw_count, unchecked_step_count, checked_time = _MIN_DRAW_COUNT, 0, 0.0
        while len(active := np.flatnonzero(states[time_row + 1] > 0)):
            if len(active) <= states.shape[1] - lane_count or states.shape[1] % lane_count:
                # Drop the finished paths, and fill the last SIMD vector with inactive copies.
                indices = np.append(active, active[[0] * (-len(active) % lane_count)])
                states = states.take(indices, axis=1)
                states[time_row + 1, len(active) :] = -np.inf
                recording.cursors, recording.offsets = recording.cursors[indices], recording.offsets[indices]
                active = np.arange(len(active))
            if unchecked_step_count >= _STALL_CHECK_INTERVAL:
                slowest = states[:, active[np.argmin(states[time_row, active])]]
                time = slowest[time_row]
                if (stops[-2] - time) * unchecked_step_count > _MAX_STEP_COUNT * (time - checked_time):
                    raise self._create_stall_error(slowest.tolist())
                unchecked_step_count, checked_time = 0, time
            step_count = math.ceil(draw_count / (states.shape[1] * max(len(self._draw_names), 1)))
            draws = self._sample_noise(step_count, states.shape[1], rng)
            if failure := self._program.record_updates(states, draws, recording):
                raise self._diagnose_failure(states[:, failure[1]], draws[failure[0], :, failure[1]])
            unchecked_step_count, draw_count = unchecked_step_count + step_count, min(2 * draw_count, _MAX_DRAW_COUNT)
            update_progress()
        return paths

    def _diagnose_failure(self, states: Array, draws: Array) -> Error:
        """Return the error for the first of `states` whose step with `draws` fails."""
        time_row, inputs = len(self.variables), [*self._updates, *self._draw_names]
        new_states = CompiledFunction(list(self._updates.values()), inputs)(*states, *draws)
        is_valid = np.isfinite(new_states[:time_row]).all(axis=0) & (new_states[time_row] > states[time_row])
        path = int(np.argmax((states[time_row + 1] > 0) * (2 - is_valid)))
        terms = CompiledFunction([term for _, term in self._labeled_terms], inputs)
        state, values = states[:, path].tolist(), terms(*states[:, [path]], *draws[:, [path]])[:, 0]
        for (description, _), value in zip(self._labeled_terms, values, strict=True):
            if not np.isfinite(value):
                location = format_location(self.variables, state, state[time_row])
                return create_non_finite_error(description, value, f"in the step that starts {location}")
        return self._create_stall_error(state)

    def _create_stall_error(self, state: Sequence[float]) -> NotConverged:
        time_row = len(self.variables)
        largest = self.variables[int(np.argmax(np.abs(state[:time_row])))]
        location = format_location(self.variables, state, state[time_row])
        return NotConverged(
            f"The simulation would need more than {_MAX_STEP_COUNT:.0e} steps {location}. Either {largest!r} diverges, "
            "or the system is too fast for this time span. Check the signs, or shorten `times`."
        )
