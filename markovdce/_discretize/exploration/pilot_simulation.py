"""Fast, low-accuracy simulations that locate a model's typical states. No result is computed from them."""

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._symbolic.expressions import TIME, substitute_symbols
from ..._symbolic.native.program import UpdateProgram
from ..._utils.arrays import Array
from ..._utils.cache import get_or_compute
from ..._utils.errors import TooLarge
from ..distributions import is_discrete as is_discrete  # re-exported for the grid backend
from ..distributions import transform_from_normal
from ..grid.singular_boundaries import find_singular_boundaries
from .implicit_step import ImplicitStep

_MAX_VARIABLE_COUNT = 24  # the size of the step grows with the cube of this number


def compute_cholesky_factors(covariances: Array) -> Array:
    """Return the Cholesky factors of covariances of shape (d, d, n), which may be singular."""
    factor = np.zeros_like(covariances)
    with np.errstate(all="ignore"):
        for j in range(len(factor)):
            column = covariances[j:, j] - (factor[j:, :j] * factor[j, :j]).sum(axis=1)
            factor[j:, j] = np.where(column[0] <= 1e-12 * covariances[j, j], 0, column / np.sqrt(column[0]))
    return factor


def get_noise_mask(model: Dynamics) -> list[bool]:
    """Return whether each dynamic variable has a noise term."""
    if model.continuous:
        return [bool(row) for row in model.compiled.amplitudes]
    return [bool(model.compiled.used_noise_terms[name]) for name in model.dynamic_variables]


def evaluate_noise_variances(model: Dynamics, points: Array) -> Array:
    """Return the diagonal of an SDE's noise covariance at `points`, with shape (d, n)."""
    return np.einsum("iin->in", model.compiled.evaluate_noise_covariance(points))


def compute_finite_mask(model: Dynamics, points: Array) -> Array:
    """Return whether each variable's equation is finite at each point, with shape (d, n)."""
    if model.continuous:
        return np.isfinite(model.compiled.evaluate_drift(points)) & np.isfinite(evaluate_noise_variances(model, points))
    return np.isfinite(evaluate_rhs(model, points))


def evaluate_rhs(model: Dynamics, points: Array) -> Array:
    """Return the drift or, for a map, the next state under the median noise, with shape (d, n)."""
    if not isinstance(model, Map):
        return model.compiled.evaluate_drift(points)
    medians = [transform_from_normal(noise, np.zeros(1)) for noise in model.noise.values()]
    return model.compiled.evaluate_update(points, np.reshape(medians, (-1, 1)))


def _create_map_program(model: Map) -> UpdateProgram:
    step = model.compiled.build_map_step()[0]
    return UpdateProgram(
        dict(zip(step, substitute_symbols(list(step.values()), {TIME: 0}), strict=True)), list(model.noise)
    )


class PilotMapIterator:
    """An ensemble of trajectories of a map."""

    def __init__(self, model: Map, points: Array, rng: np.random.Generator):
        self.model, self.points, self.rng = model, points, rng
        self.times = np.zeros(points.shape[1])
        scores = rng.standard_normal((len(model.noise), 2**14))
        draws = [transform_from_normal(noise, row) for noise, row in zip(model.noise.values(), scores, strict=True)]
        self._draws = np.reshape(draws, scores.shape)
        self._program = get_or_compute(model, "pilot_map", lambda: _create_map_program(model))

    def run_steps(self, step_count: int) -> Array:
        """Advance the ensemble and return its states, with shape (step_count, d, n)."""
        draws = self._draws[:, self.rng.integers(2**14, size=(step_count, self.points.shape[1]))]
        path = self._program.collect_states(self.points, draws.transpose(1, 0, 2)[:, None])
        self.points = path[-1] if step_count else self.points
        return path


class PilotSDEIntegrator:
    """An ensemble of SDE trajectories, advanced by `ImplicitStep` with individual step sizes.

    The step sizes cycle through all time scales of the drift, and decrease only where it is nonlinear. If `rng` is
    None, noise is omitted.
    """

    def __init__(self, model: Dynamics, points: Array, rng: np.random.Generator | None):
        if len(points) > _MAX_VARIABLE_COUNT:
            raise TooLarge(f"A grid cannot cover {len(points)} continuous variables. Use fewer variables.")
        self.model, self.points, self.rng, self.times = model, points, rng, np.zeros(points.shape[1])
        self.time_scales: Array | None = None
        self._states = np.vstack([points, np.full(points.shape, 1e-3), self.times, self.times + np.inf])
        is_singular = tuple(find_singular_boundaries(model, points).any(axis=0).tolist())
        steps: dict[tuple[bool, ...], ImplicitStep] = get_or_compute(model, "pilot_steps", dict)
        self._step = steps[is_singular] = steps.get(is_singular) or ImplicitStep(model.compiled, is_singular)

    def estimate_time_scales(self) -> Array:
        jacobians = self._step.jacobian(*self._states[:, :16]).T.reshape(-1, len(self.points), len(self.points))
        fast, slow = np.sort(abs(np.linalg.eigvals(jacobians)), axis=1).mean(axis=0)[[-1, 0]]
        if not fast:
            return np.full(5, 1 + 100 * self.times.min())
        return 1 / np.geomspace(fast, max(slow, 1e-7 * fast), 5)

    def run_steps(self, step_count: int, until: float = np.inf) -> Array:
        """Advance each trajectory, at most to the time `until`. Return the states, with shape (step_count, d, n)."""
        with np.errstate(all="ignore"):
            scales = self.estimate_time_scales() if self.time_scales is None else self.time_scales
        dimension, size = self.points.shape
        draws = np.full((step_count, dimension + 2, size), float(until))
        draws[:, :dimension] = self.rng.standard_normal((step_count, dimension, size)) if self.rng else 0
        draws[:, dimension] = np.resize(scales, step_count)[:, None]
        path = self._step.program.collect_states(self._states, draws[:, None])
        self._states = path[-1].copy()
        self.points, self.times = self._states[:dimension], self._states[-2]
        return path[:, :dimension]


type PilotEnsemble = PilotMapIterator | PilotSDEIntegrator


def create_pilot_ensemble(model: Dynamics, points: Array, rng: np.random.Generator) -> PilotEnsemble:
    return PilotMapIterator(model, points, rng) if isinstance(model, Map) else PilotSDEIntegrator(model, points, rng)
