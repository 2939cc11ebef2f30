"""The simulator of ensembles of an autonomous SDE or map, with fixed step sizes."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from ..._symbolic.expressions import ZERO, make_symbol
from ..._symbolic.native.program import UpdateProgram
from ..._utils.arrays import Array
from ..simulation.sde_splitting import STEP_SIZE
from .dynamics import Dynamics
from .maps import Map

_MAX_DRAW_COUNT = 2**16  # drawn at once; they fit in the processor's cache
_TABLE_DRAW_COST, _DRAW_COST = 8, 40  # relative to an addition


class EquationSimulator:
    """Advances states of shape (dynamic variables, trajectories). An SDE takes the same step as in `simulate`.

    `typical_points` select the side of each point at which a noise amplitude vanishes.
    """

    def __init__(self, model: Dynamics, typical_points: Array) -> None:
        names, compiled = model.dynamic_variables, model.compiled
        self._has_additive_noise = model.continuous and not any(compiled.noise_parents.values())
        if isinstance(model, Map):
            updates, draw_names, self._sample_draws = (
                compiled.build_map_step()[0],
                list(model.noise),
                model.sample_noise,
            )
        else:
            splitting = compiled.create_splitting(typical_points)
            updates, draw_names = splitting.build_step(ZERO, make_symbol(STEP_SIZE))[0], splitting.draws
            self._sample_draws = splitting.sample_noise
        table = _build_normal_table() if self._has_additive_noise else None
        self._program = UpdateProgram({**updates, STEP_SIZE: make_symbol(STEP_SIZE)}, draw_names, table)
        self.variables, self._draw_count = names, len(draw_names)
        draw_cost = _TABLE_DRAW_COST if self._has_additive_noise else _DRAW_COST
        self.step_work = self._program.operation_count + draw_cost * self._draw_count  # for one trajectory

    def run_steps(self, states: Array, step_count: int, step_size: float | Array, rng: np.random.Generator) -> Array:
        """Return `states` after `step_count` steps. `step_size` may differ by trajectory, and a map ignores it."""
        return self.record_steps(states, 1, step_count, step_size, rng)[:, 0]

    def record_steps(
        self, states: Array, snapshot_count: int, interval: int, step_size: float | Array, rng: np.random.Generator
    ) -> Array:
        """Return the states after every `interval` steps, with shape (variables, `snapshot_count`, trajectories)."""
        size, snapshots = states.shape[1], np.empty((len(states), snapshot_count, states.shape[1]))
        states = np.concatenate([states, np.full((1, size), step_size)])
        max_draw_count = _MAX_DRAW_COUNT * (8 if self._has_additive_noise else 1)  # bytes instead of floats
        chunk_size = math.ceil(max_draw_count / max(size * self._draw_count, size, 1))  # steps
        chunk_count, last_step_count = divmod(interval, chunk_size)
        batch_size = max(chunk_size // max(interval, 1), 1)  # snapshots
        for first in range(0, snapshot_count, batch_size):
            for _ in range(chunk_count):
                states = self._program.apply_updates(states, self._sample_noise(chunk_size, size, rng))
            count = min(batch_size, snapshot_count - first)
            draws = self._sample_noise(count * last_step_count, size, rng)
            batch = self._program.collect_states(states, draws.reshape(count, last_step_count, self._draw_count, size))
            snapshots[:, first : first + count], states = batch[:, :-1].transpose(1, 0, 2), batch[-1]
        return snapshots

    def _sample_noise(self, step_count: int, size: int, rng: np.random.Generator) -> Array:
        if not self._has_additive_noise:
            return self._sample_draws(step_count, size, rng)
        shape = step_count, self._draw_count, size
        words = rng.integers(2**64, size=math.prod(shape) // 8 + 1, dtype=np.uint64)
        return words.view(np.uint8)[: math.prod(shape)].reshape(shape)


@cache
def _build_normal_table() -> Array:
    """Return 256 values with the first five moments of a standard normal variable, as weak order 2 requires."""
    values = np.array([NormalDist().inv_cdf((k + 0.5) / 256) for k in range(256)])
    for _ in range(60):
        values /= values.std()
        values[[0, -1]] *= (1 + (3 - np.mean(values**4)) * 128 / values[0] ** 4) ** 0.25
    return values
