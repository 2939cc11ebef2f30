"""Initial states in every basin of attraction, and the step size that the equations need there."""

import math
from typing import NamedTuple

import numpy as np

from ...._discretize.exploration.equilibria import find_basin_points
from ...._discretize.exploration.pilot_run import choose_initial_points
from ...._models.equations.dynamics import Dynamics
from ...._models.equations.simulator import EquationSimulator
from ...._symbolic.codegen import CompiledFunction
from ...._symbolic.expressions import TIME
from ...._symbolic.native.program import UpdateProgram
from ...._symbolic.tracing import inline_callables
from ...._utils.arrays import Array
from ...._utils.errors import NotConverged, emit_note

_DISPERSED_COUNT = 384
_MAX_DISTANCE = 30  # of a dispersed start, in standard deviations
_MAX_EQUILIBRIUM_COUNT, _STARTS_PER_EQUILIBRIUM = 32, 16
_MAX_MAGNITUDE = 1e50  # of a trajectory that has not diverged
_ROUND_COUNT, _STEPS_PER_ROUND = 24, 16
_MAX_WORK = 4e9  # operations for the return of remote points
_MAX_TRANSIENT_STIFFNESS, _TRANSIENT_STEP_COUNT = 8, 128  # the first is relative to the stiffest typical state
# The step size times the fastest rate: at typical states for accuracy, and at any state for stability.
_ACCURATE_STEP, _STABLE_STEP = 0.25, 1.0


class Starts(NamedTuple):
    points: Array
    max_step_size: float  # the integration is stable at all of `points`
    scales: Array  # the initial dispersion of each variable


class Explorer:
    """Finds the time scales and the basins of `model`. Nothing that it simulates enters an estimate."""

    def __init__(self, model: Dynamics, rng: np.random.Generator, points: Array | None = None) -> None:
        self.model, self.rng, names, compiled = model, rng, model.dynamic_variables, model.compiled
        self.points = choose_initial_points(model, rng) if points is None else points
        self.simulator = EquationSimulator(model, self.points)
        if model.continuous:
            self._drift = UpdateProgram(dict(zip(names, inline_callables(compiled.rhs), strict=True)), [])
        variances = [compiled.build_covariance(row, row) for row in compiled.amplitudes]
        self._evaluate_variances = CompiledFunction(variances, [*names, TIME])
        limits = model.bounds | model.periodic
        self._spans = np.array([[np.ptp(limits.get(name, (0, np.inf)))] for name in names])

    def choose_step_size(self, points: Array, *, is_stationary: bool = True) -> float:
        """Return a first guess of a step size that is accurate for the distribution `points`.

        Only a stationary distribution must be wider than the noise of a step, because any other widens at once.
        """
        if not self.model.continuous:
            return 1.0
        rates, variances = self._estimate_rates(points), points.var(axis=1) * is_stationary
        diffusion = self._evaluate_variances(*points, 0.0).mean(axis=1)[variances > 0] / variances[variances > 0]
        return _ACCURATE_STEP / max(np.nanquantile(rates, 0.9), diffusion.max(initial=0), 1e-100)

    def _estimate_rates(self, points: Array) -> Array:
        """Return the spectral radius of the Jacobian at each point, by power iteration on differences of the drift."""
        no_draws, logarithms = np.empty((1, 0, points.shape[1])), []
        scales = _compute_widths(points) + 1e-3 * abs(points) + 1e-100
        drift, vectors = self._drift.apply_updates(points, no_draws), self.rng.standard_normal(points.shape)
        for _ in range(9):
            logarithms.append(np.log(norms := abs(vectors).max(axis=0) + 1e-300))
            vectors = self._drift.apply_updates(points + 1e-4 * scales * vectors / norms, no_draws) - drift
            vectors = np.nan_to_num(vectors / (1e-4 * scales), posinf=1e150, neginf=-1e150)
        return np.exp(np.mean(logarithms[3:], axis=0))

    def _relax_points(self, points: Array, round_count: int, step_count: int = _STEPS_PER_ROUND) -> Array:
        """Advance each point with its own step size. Undo a round that ends in an invalid or much stiffer state."""
        if not self.model.continuous:
            return self.simulator.run_steps(points, round_count * step_count, 1.0, self.rng)
        rates, step_sizes = self._estimate_rates(points), np.full(points.shape[1], np.inf)
        for index in range(round_count):
            diffusion = (50 * self._evaluate_variances(*points, 0.0) / self._spans**2).max(axis=0)
            step_sizes = np.fmin(step_sizes, 0.5 / np.fmax(rates, diffusion))
            step_sizes = step_sizes if index else np.fmin(step_sizes / 16, 1.0)
            next_points = self.simulator.run_steps(points, step_count, step_sizes, self.rng)
            is_valid = (abs(next_points) < 1e100).all(axis=0) & self._is_in_domain(next_points)
            new_rates = self._estimate_rates(np.where(is_valid, next_points, points))
            is_valid &= new_rates * step_sizes < 4
            points, rates = np.where(is_valid, next_points, points), np.where(is_valid, new_rates, rates)
            step_sizes = step_sizes * np.where(is_valid, 3, 1 / 8)
        return points

    def find_starts(self) -> Starts:
        """Return typical states, and the states that trajectories reach from far away and from each equilibrium."""
        typical = self._relax_points(self._randomize_phases(self.points), _ROUND_COUNT)
        if not (is_finite := (abs(typical) < 1e100).all(axis=1)).all():
            raise create_divergence_error(self.model.dynamic_variables[int(is_finite.argmin())])
        dispersed = self._disperse_points(typical)
        widths = _compute_widths(dispersed) + 1e-300
        basins = _select_distant_points(find_basin_points(self.model, typical, dispersed), typical[:, :1], widths)
        dispersed = np.hstack([dispersed, basins.repeat(_STARTS_PER_EQUILIBRIUM, axis=1)])
        remote = self._relax_points(dispersed, _ROUND_COUNT)
        is_bounded = (abs(remote) < _MAX_MAGNITUDE).all(axis=0)
        remote, has_diverged, max_rate = remote[:, is_bounded], False, 0.0
        is_from_equilibrium = np.flatnonzero(is_bounded) >= _DISPERSED_COUNT
        if self.model.continuous:
            remote, has_diverged, max_rate = self._resolve_remote_points(remote, is_from_equilibrium, typical)
            has_diverged |= not is_bounded.all()
        if has_diverged:
            emit_note(
                "Some trajectories from states far outside the typical range diverge. The result describes the "
                "trajectories that remain near the attractor."
            )
        points = np.hstack([typical, remote])
        return Starts(points, _STABLE_STEP / (max_rate + 1e-100), _compute_widths(dispersed))

    def _resolve_remote_points(
        self, points: Array, is_from_equilibrium: Array, typical: Array
    ) -> tuple[Array, bool, float]:
        """Advance `points` while any is much stiffer than `typical` or moves away from it, up to a limit on work.

        Return the points that neither diverge nor are still returning, whether any diverges, and the largest rate.
        """
        typical_rate, centre = self._estimate_rates(typical).max(), np.median(typical, axis=1)[:, None]
        widths = _compute_widths(typical) + 1e-6 * _compute_widths(points) + 1e-300
        distances, step_count, work = [abs(points - centre) / widths] * 3, _STEPS_PER_ROUND, 0.0
        is_receding = (distances[-1] > _MAX_DISTANCE).any(axis=0)
        while True:
            is_stiff = (rates := self._estimate_rates(points)) > 2 * typical_rate
            if not (is_stiff | is_receding).any() or work > _MAX_WORK:
                break
            is_active, points = is_stiff | is_receding.any(), points.copy()
            points[:, is_active] = self._relax_points(points[:, is_active], _ROUND_COUNT, step_count)
            work += _ROUND_COUNT * step_count * max(is_active.sum(), 64) * self.simulator.step_work
            step_count *= 2
            first, second, last = distances = [*distances[1:], abs(points - centre) / widths]
            # Two increases distinguish an escape from a spike.
            is_receding = ((last > 1.05 * second) & (second >= first) & (first > _MAX_DISTANCE)).any(axis=0)
        before, after = (x.max(axis=0) for x in distances[1:])
        is_diverging = (is_receding | is_stiff) & (after > np.maximum(1.05 * before, _MAX_DISTANCE))
        is_diverging |= abs(points).max(axis=0) > _MAX_MAGNITUDE
        is_retained = ~is_diverging & ~(is_stiff & (after < before))
        if (is_suspect := is_retained & ~is_from_equilibrium & (rates > _MAX_TRANSIENT_STIFFNESS * typical_rate)).any():
            is_retained[is_suspect] = ~self._is_transient(points[:, is_suspect], rates[is_suspect], widths)
        return points[:, is_retained], bool(is_diverging.any()), max(typical_rate, rates[is_retained].max(initial=0))

    def _is_transient(self, points: Array, rates: Array, widths: Array) -> Array:
        """Return whether each point moves at a constant velocity without noise, instead of settling or oscillating.

        Such a point is on a slow manifold, where noise hides its drift and a fixed step would have to be tiny.
        """
        no_draws, path = np.empty((1, 0, points.shape[1])), []
        rows = [name not in self.model.periodic for name in self.model.dynamic_variables]
        for _ in range(3):
            for _ in range(_TRANSIENT_STEP_COUNT):
                points = points + 0.5 / rates * self._drift.apply_updates(points, no_draws)
            points = self.model.compiled.apply_boundaries(points)
            path.append((points / widths)[rows])
        speed, acceleration = (abs(np.diff(path, order, axis=0)[-1]).max(axis=0, initial=0) for order in (1, 2))
        return ~(acceleration >= speed / 10)

    def _randomize_phases(self, points: Array) -> Array:
        points = points.copy()
        for name, limits in self.model.periodic.items():
            points[self.model.dynamic_variables.index(name)] = self.rng.uniform(*limits, points.shape[1])
        return points

    def _disperse_points(self, typical: Array) -> Array:
        """Displace the typical points in random directions, but not across a value at which the noise vanishes."""
        model, rng = self.model, self.rng
        points = typical[:, rng.integers(typical.shape[1], size=_DISPERSED_COUNT)]
        scores = rng.standard_normal(points.shape)
        scores[:, ::2] = abs(scores[:, ::2]) * np.sign(scores[0, ::2])  # coupled variables tend to switch together
        scores *= np.geomspace(1, _MAX_DISTANCE, _DISPERSED_COUNT)
        widths, sizes = _compute_widths(typical), abs(typical).mean(axis=1)[:, None]
        displaced = points + scores * np.where(widths > 1e-6 * sizes + 1e-12, widths, 0.1 * sizes + 0.1)
        for k, (name, row) in enumerate(zip(model.dynamic_variables, model.compiled.amplitudes, strict=True)):
            if row and name in model.compiled.noise_parents[name]:
                evaluate_amplitudes = CompiledFunction(list(row.values()), [*model.dynamic_variables, TIME])
                next_points = [displaced[k] if j == k else values for j, values in enumerate(points)]
                is_reachable = (evaluate_amplitudes(*points, 0.0) * evaluate_amplitudes(*next_points, 0.0)).sum(
                    axis=0
                ) > 0
                displaced[k] = np.where(is_reachable, displaced[k], points[k])
            elif not row and typical[k].min() > 0:  # a positive variable without additive noise may have to remain so
                displaced[k] = np.where(displaced[k] > 0, displaced[k], points[k] / (1 + abs(scores[k])))
        displaced = model.compiled.apply_boundaries(displaced)
        return np.where(self._is_in_domain(displaced), displaced, points)

    def _is_in_domain(self, points: Array) -> Array:
        """Return whether the equations are finite at each point."""
        return np.isfinite(self.simulator.run_steps(points, 1, 0.0, self.rng)).all(axis=0)


def _select_distant_points(candidates: Array, origin: Array, widths: Array) -> Array:
    """Return distinct `candidates`, each the farthest from `origin` and from those before it."""
    distances, selected = (abs(candidates - origin) / widths).max(axis=0), list[int]()
    while len(selected) < _MAX_EQUILIBRIUM_COUNT and distances.max(initial=0) > 1e-3:
        selected.append(int(distances.argmax()))
        distances = np.minimum(distances, (abs(candidates - candidates[:, selected[-1:]]) / widths).max(axis=0))
    return candidates[:, selected]


def _compute_widths(points: Array) -> Array:
    """Return a robust standard deviation of each variable, as a column."""
    return np.ptp(np.quantile(points, [0.1, 0.9], axis=1), axis=0)[:, None] / math.sqrt(6.6)


def create_divergence_error(name: str) -> NotConverged:
    return NotConverged(
        f"In sampled trajectories, {name!r} becomes infinite or NaN. Either the system is unstable, or it leaves the "
        "domain of an equation. Add a restoring term, or set `bounds`."
    )
