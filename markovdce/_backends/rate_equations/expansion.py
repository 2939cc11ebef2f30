"""The distance of the stochastic mean from the rate equations, by van Kampen's expansion in the system size.

The covariance C follows the linear noise approximation. The leading correction m of the mean follows
dm/dt = J m + (E[drift] - drift), in which the expectation is over fluctuations of covariance C (Grima 2010).
"""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import LSODA

from ..._discretize.master_equation.mean_field import find_modes, list_guarded_rates, trace_mean_field
from ..._models.reactions.jump_process import JumpProcess
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged

_SOLVER_TOLERANCE = 1e-9
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 100, 6000
_STEP_STRIDE = 3  # solver steps in one step of the expansion
_PROBE_RADIUS = 4  # in standard deviations
_MAX_NONLINEARITY = 0.25  # of a rate at that radius, relative to the rate; 3% for the square of a count's variation
_MAX_RELATIVE_CORRECTION = 0.02
_RELAXATION_TIME_COUNT = 40


class Moments(NamedTuple):
    """The counts of the rate equations, their covariance, and the correction of their mean."""

    counts: Array
    covariance: Array
    correction: Array

    @classmethod
    def from_counts(cls, counts: Array) -> Moments:
        return cls(counts, np.zeros((len(counts), len(counts))), np.zeros(len(counts)))


class Expansion:
    """The rate equations of `process`, and their linearization."""

    def __init__(self, process: JumpProcess) -> None:
        self.process, self._changes = process, process.changes.T.astype(float)
        self._compute_rates = CompiledFunction(list_guarded_rates(process, process.rates), [*process.species, TIME])

    def compute_drift(self, counts: Array, time: float) -> Array:
        return self._changes @ self._compute_rates(*np.maximum(counts, 0), time)

    def compute_jacobian(self, counts: Array, time: float) -> Array:
        steps = 1e-6 * abs(counts) + 1e-6
        points = np.column_stack([counts, counts[:, None] + np.diag(steps)])
        rates = self._compute_rates(*np.maximum(points, 0), time)
        return self._changes @ ((rates[:, 1:] - rates[:, :1]) / steps)

    def _probe_rates(self, moments: Moments, time: float) -> tuple[Array, Array]:
        """Return the rates, and their second differences [transition, direction] over the fluctuations."""
        deviations = np.sqrt(np.maximum(moments.covariance.diagonal(), 1e-200))
        values, vectors = np.linalg.eigh(moments.covariance / np.outer(deviations, deviations))
        offsets = _PROBE_RADIUS * deviations[:, None] * (vectors * np.sqrt(values.clip(0)) @ vectors.T)
        points = np.maximum(moments.counts, 0)[:, None] + np.column_stack([0 * deviations, offsets, -offsets])
        rates = self._compute_rates(*points, time)
        if not np.isfinite(rates).all():  # a linear rate must stay linear below 0
            rates = np.where(np.isfinite(rates), rates, self._compute_rates(*np.maximum(points, 0), time))
        return rates[:, 0], np.add(*np.split(rates[:, 1:], 2, axis=1)) / 2 - rates[:, :1]

    def compute_drift_correction(self, moments: Moments) -> Array:
        """Return the mean drift at time 0, minus that of the rate equations."""
        forcing = self._changes @ self._probe_rates(moments, 0)[1].sum(axis=1) / _PROBE_RADIUS**2
        return self.compute_jacobian(moments.counts, 0) @ moments.correction + forcing

    def propagate_moments(self, start: Moments, times: Array, path: Array) -> list[Moments]:
        """Return the moments along `path` [time, species]. Raise NotConverged if the fluctuations are too large."""
        results, (fluxes, nonlinearities) = [start], np.zeros((2, len(self.process.rates)))
        for (begin, end), counts in zip(pairwise(times), path[1:], strict=True):
            previous, time = results[-1], (begin + end) / 2
            middle = np.maximum(previous.counts + counts, 0) / 2
            diffusion = self._changes * self._compute_rates(*middle, time) @ self._changes.T
            transition, integral, noise = _integrate_linear(self.compute_jacobian(middle, time), diffusion, end - begin)
            covariance = transition @ previous.covariance @ transition.T + noise
            if not np.isfinite(covariance).all():
                raise NotConverged("the fluctuations around the rate equations grow without bound")
            rates, differences = self._probe_rates(
                Moments(middle, (previous.covariance + covariance) / 2, counts), time
            )
            forcing = self._changes @ differences.sum(axis=1) / _PROBE_RADIUS**2
            results.append(Moments(counts, covariance, transition @ previous.correction + integral @ forcing))
            fluxes += (end - begin) * abs(rates)
            nonlinearities += (end - begin) * abs(differences).sum(axis=1)
        corrections = abs(np.array([item.correction for item in results])).max(axis=0)
        is_small = corrections <= _MAX_RELATIVE_CORRECTION * path.max(axis=0) + 1e-3
        is_linear = nonlinearities <= _MAX_NONLINEARITY * fluxes + 1e-3
        if not (is_linear.all() and is_small.all()):
            name = f"the mean of {self.process.species[is_small.argmin()]!r}"
            name = name if is_linear.all() else f"the mean rate of {self.process.names[is_linear.argmin()]}"
            raise NotConverged(f"fluctuations change {name} too much to bound their effect")
        return results

    def find_stationary_moments(self, start: Array) -> Moments:
        """Return the moments at the steady state that `start` leads to, which must be the only mode."""
        counts = trace_mean_field(self.process, start, math.inf, 1e30)[-1]
        eigenvalues = np.linalg.eigvals(self.compute_jacobian(counts, 0))
        slowest = np.sort(-eigenvalues.real)[len(counts) - np.linalg.matrix_rank(self._changes) :].min(initial=1e100)
        if not (eigenvalues.real.max() < 1e-9 * abs(eigenvalues).max() < 1e3 * slowest and counts.max() < 1e30):
            raise NotConverged("the rate equations reach no stable steady state")
        times, (path,) = solve_paths([self], [start], [_RELAXATION_TIME_COUNT / slowest])
        modes = np.vstack([counts, find_modes(self.process, path[-1:], start[None])])
        if (abs(modes - path[-1]) > 5 * np.sqrt(abs(path[-1])) + 1e-2 * path[-1] + 2).any():
            raise NotConverged("the network has several modes, such as extinction, and rare transitions weight them")
        times = np.linspace(0, times[-1], _RELAXATION_TIME_COUNT)
        return self.propagate_moments(Moments.from_counts(path[-1]), times, np.tile(path[-1], (len(times), 1)))[-1]


def _integrate_linear(jacobian: Array, diffusion: Array, duration: float) -> tuple[Array, Array, Array]:
    """Return exp(J t), its integral, and the covariance of the noise, by doubling a short step."""
    doubling_count = max(
        math.ceil(math.log2(1e3 * duration * np.nan_to_num(abs(jacobian).sum(axis=1).max()) + 1e-9)), 0
    )
    step, identity = duration / 2**doubling_count, np.eye(len(jacobian))
    half = identity + step * jacobian / 2
    transition, integral, noise = identity + step * jacobian @ half, step * half, step * half @ diffusion @ half.T
    for _ in range(doubling_count):
        integral, noise = integral + transition @ integral, noise + transition @ noise @ transition.T
        transition = transition @ transition
    return transition, integral, noise


def solve_paths(
    expansions: Sequence[Expansion], starts: Sequence[Array], outputs: Sequence[float]
) -> tuple[Array, list[Array]]:
    """Return common times that include `outputs`, and each path [time, species]. Their errors cancel in differences."""
    offsets, times, points = np.cumsum(list(map(len, starts)))[:-1], [0.0], [np.concatenate(starts)]

    def compute_drift(time: float, counts: Array) -> Array:
        parts = zip(expansions, np.split(counts, offsets), strict=True)
        return np.concatenate([expansion.compute_drift(part, time) for expansion, part in parts])

    with warnings.catch_warnings(action="ignore"):
        for end in filter(None, outputs):
            max_step = outputs[-1] / _MIN_STEP_COUNT
            solver = LSODA(
                compute_drift, times[-1], points[-1], end, max_step=max_step, rtol=_SOLVER_TOLERANCE, atol=1e-6
            )
            while solver.status == "running" and len(times) * _STEP_STRIDE < _MAX_STEP_COUNT:
                for _ in range(_STEP_STRIDE):
                    if solver.status == "running":
                        solver.step()
                times.append(solver.t)
                points.append(solver.y.copy())
            if solver.status != "finished" or not np.isfinite(solver.y).all():
                raise NotConverged(f"the rate equations need over {_MAX_STEP_COUNT:,} steps, or diverge")
    return np.array(times), np.split(np.array(points), offsets, axis=1)
