"""Exact trajectories of a linear system."""

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..._utils.jit import select_kernel
from ..._utils.parallel import run_on_threads, validate_n_jobs
from ..._utils.progress import track_progress
from .gaussian import Gaussian
from .transition import StateEquation

_MIN_TASK_SIZE, _MAX_TASK_COUNT = (
    512,
    64,
)  # paths and tasks. They do not depend on `n_jobs`, so neither does the result.


def _run_recurrence(path: Array, matrices: Array, group_indices: Array) -> None:
    for row in range(len(group_indices)):
        path[row + 1] += path[row] @ matrices[group_indices[row]]


def sample_paths(
    state_equation: StateEquation,
    start: Gaussian,
    times: Array,
    path_count: int,
    rng: np.random.Generator,
    n_jobs: int = 1,
) -> Array:
    """Return states of shape (times, paths, state), sampled from the exact transition over each time step."""
    validate_n_jobs(n_jobs)
    size, time_steps = len(start.mean), np.diff(times, prepend=0)
    # Round the time steps, so that evenly spaced times share one transition.
    mantissas, exponents = np.frexp(time_steps)
    group_indices = np.unique(np.ldexp(mantissas.round(9), exponents), return_inverse=True)[1]
    groups = np.split(np.argsort(group_indices, kind="stable"), np.cumsum(np.bincount(group_indices))[:-1])
    byte_count = 8 * size * (3 * len(times) * path_count + 3 * size * len(groups))
    memory.require_bytes(byte_count, "The trajectories", "Reduce `times` or `repetitions`.")
    transitions = [
        state_equation.compute_transition(time_steps[rows].mean())
        for rows in track_progress(groups, "Simulating", len(groups))
    ]
    matrices = np.array([step.matrix.T for step in transitions], order="C")

    def sample_task(count: int, rng: np.random.Generator) -> Array:
        path = np.empty((len(times) + 1, count, size))
        path[0] = start.mean + rng.standard_normal((count, start.rows.shape[1])) @ start.rows.T
        for rows, step in zip(groups, transitions, strict=True):
            draws = rng.standard_normal((len(rows) * count, step.rows.shape[1]))
            path[rows + 1] = (draws @ step.rows.T + step.shift).reshape(-1, count, size)
        with np.errstate(over="ignore", invalid="ignore"):
            select_kernel(_run_recurrence, len(times) * len(counts) / 2)(path, matrices, group_indices)
        return path

    task_size = max(_MIN_TASK_SIZE, path_count // _MAX_TASK_COUNT + 1)
    counts = np.diff([*range(0, path_count, task_size), path_count]).tolist()
    if len(counts) == 1:
        path = sample_task(path_count, rng)
    else:
        path = np.hstack(run_on_threads(sample_task, zip(counts, rng.spawn(len(counts)), strict=True), n_jobs))
    if not (finite := np.isfinite(path[1:]).all(axis=(1, 2))).all():
        raise InputError(f"The unstable system overflows by time {times[finite.argmin()]:.6g}. Shorten `times`.")
    return path[1:]
