"""The `Simulator` of a network that counts molecules."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from ...._symbolic.codegen import CompiledFunction
from ...._symbolic.expressions import TIME
from ...._utils.arguments import draw_samples
from ...._utils.arrays import Array
from ...._utils.errors import Error, InputError, NotConverged
from ...._utils.jit import compile_kernel
from ...._utils.parallel import run_on_threads
from ...simulation.output import TrajectoryRequest
from ..jump_process import JumpProcess
from ..kinetics import Kinetics
from . import kernel
from .compiler import ProgramCompiler

MAX_TRAJECTORY_WORK = 2e10  # about 20 s
_PAUSE_WORK = 2e8  # the kernel returns this often, so that Ctrl-C takes effect
_MAX_QUEUE_LENGTH = 10**4
_TASK_COUNT, _MIN_TASK_SIZE = 16, 4
_Callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)


class WorkLimitError(NotConverged):
    """The trajectories need more steps than the caller allows."""


class GillespieSimulator:
    """Simulates `processes` with common noise. The rows of a state are the species of each process in turn.

    Work is counted in nanoseconds of a typical processor, from the number of steps.
    """

    def __init__(self, *processes: JumpProcess) -> None:
        compiler = ProgramCompiler(processes)
        self.processes, self._compiler, program = processes, compiler, compiler.program
        update_count = len(program.dependents) / (compiler.channel_count + 1)
        code_work = (2 * len(program.code) + 1000 * len(compiler.external_calls)) / compiler.channel_count
        update_work = 2 * math.log2(compiler.channel_count) + 4 * len(processes) + code_work
        sparse_work = 30 + update_count * update_work + 30 * len(program.events)
        self.step_work = 12 + 1.5 * compiler.channel_count if program.is_dense else sparse_work

    def sample_initial_states(self, names: Sequence[str], sample_count: int, rng: np.random.Generator) -> Array:
        """Return the counts of the species `names` of the first process, drawn from the network's start."""
        process = self.processes[0]
        rows = [
            process.convert_start_values(x, draw_samples(process.get_start_value(x), sample_count, rng)) for x in names
        ]
        return np.reshape(rows, (len(names), sample_count))

    def advance_states(self, states: Array, duration: float, rng: np.random.Generator) -> Array:
        """Return the states at the time `duration`, from `states` at time 0."""
        return self.run_trajectories(states, [duration], rng)[0][..., 0]

    def run_trajectories(
        self,
        states: Array,
        times: Sequence[float] | Array,
        rng: np.random.Generator,
        start_times: float | Array = 0.0,
        max_work: float = math.inf,
    ) -> tuple[Array, float]:
        """Return the paths [species, trajectory, time] from `states`, and the work that they took."""
        compiler, program, times = self._compiler, self._compiler.program, np.array(times, dtype=float)
        starts = np.empty((len(states) + 1, states.shape[1]))
        starts[:-1], starts[-1] = states, start_times
        paths, registers = np.empty((*states.shape, len(times))), compiler.initial_registers.copy()
        rates, tree = np.zeros(len(program.factors)), np.zeros(2 << (compiler.channel_count - 1).bit_length())
        width = 2 + int((program.events[:, 4] - program.events[:, 3]).max(initial=0))
        workspace = registers, rates, tree, np.empty((_MAX_QUEUE_LENGTH if len(program.events) else 0, width))
        failures: list[BaseException] = []

        def call_function(index: int) -> float:
            function, arguments = compiler.external_calls[index]
            try:
                return math.nan if failures else float(function(*registers[arguments]))
            except BaseException as error:  # it cannot propagate through the compiled code
                failures.append(error)
                return math.nan

        callback = _Callback(call_function) if compiler.external_calls else None
        address = ctypes.cast(callback, ctypes.c_void_p).value if callback else 0
        cursor, status, trajectory, trajectory_work = np.array([0, -1, 0, 0, 0]), kernel.PAUSED, 0, 0.0
        arguments = program, compiler.initial_registers, starts, times, paths, workspace, cursor
        while status == kernel.PAUSED:
            if (
                work := cursor[kernel.STEP_COUNT] * self.step_work
            ) >= max_work or trajectory_work > MAX_TRAJECTORY_WORK:
                raise WorkLimitError(
                    f"After {cursor[kernel.STEP_COUNT]:.2g} reactions, a trajectory is at time {registers[0]:.3g} of "
                    f"{times[-1]:.3g}: the counts or the rates are too large for Gillespie sampling. Use a shorter "
                    "time, a smaller `system_size`, or the rate equations."
                )
            max_step_count = math.ceil(min(work + _PAUSE_WORK, max_work) / self.step_work) + 1
            status = compile_kernel(kernel.run_trajectories)(*arguments, max_step_count, address, rng)
            if failures:
                raise failures[0]
            trajectory_work = (trajectory_work + _PAUSE_WORK) * (cursor[kernel.TRAJECTORY] == trajectory)
            trajectory = cursor[kernel.TRAJECTORY]
        if status != kernel.FINISHED:
            raise self._create_error(status, int(cursor[kernel.FAILED_INDEX]), registers, rates)
        return paths, cursor[kernel.STEP_COUNT] * self.step_work

    def _create_error(self, status: int, index: int, registers: Array, rates: Array) -> Error:
        if status == kernel.INVALID_RATE:
            position, transition = divmod(index, self._compiler.channel_count)
            first = kernel.FIRST_VARIABLE + sum(len(process.species) for process in self.processes[:position])
            process = self.processes[position]
            return process.create_rate_error(transition, rates[index], registers[first:][: len(process.species)])
        name, time = [event.name for process in self.processes for event in process.events][index], registers[0]
        if status == kernel.TOO_MANY_EVENTS:
            return NotConverged(
                f"At time {time:.6g}, over {_MAX_QUEUE_LENGTH:,} events are pending or {kernel.MAX_CASCADE_LENGTH:,} "
                f"were executed, the last of them {name!r}. Keep the events from triggering each other."
            )
        problem = "a delay that is not >= 0" if status == kernel.INVALID_DELAY else "an assignment that is not finite"
        return InputError(f"The event {name!r} has {problem} at time {time:.6g}. Correct its formulas.")


def simulate_counts(network: Kinetics, request: TrajectoryRequest, n_jobs: int) -> Array:
    """Return a row for each dynamic variable, with its values at each time of each repetition."""
    simulator, rng, times = GillespieSimulator(process := JumpProcess(network)), request.rng, request.times
    states = simulator.sample_initial_states(process.species, request.path_count, rng)
    parts = np.array_split(states, min(_TASK_COUNT, math.ceil(request.path_count / _MIN_TASK_SIZE)), axis=1)
    tasks = ((part, times, child) for part, child in zip(parts, spawn_generators(rng, len(parts)), strict=True))
    paths = np.hstack([paths for paths, _ in run_on_threads(simulator.run_trajectories, tasks, n_jobs)])
    rows = (observe_variable(process, x, paths, times).ravel() / process.units[x] for x in network.dynamic_variables)
    return np.array(list(rows))


def spawn_generators(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Return independent generators of NumPy's fastest kind."""
    return [np.random.Generator(np.random.SFC64(seed)) for seed in rng.integers(2**63, size=count).tolist()]


def observe_variable(process: JumpProcess, name: str, counts: Array, times: float | Array) -> Array:
    """Return the amount of the variable `name` at `counts`, whose first axis has the species of `process`."""
    if name not in process.derived:
        return counts[process.species.index(name)]
    return CompiledFunction([process.derived[name]], [*process.species, TIME])(*counts, times)[0]
