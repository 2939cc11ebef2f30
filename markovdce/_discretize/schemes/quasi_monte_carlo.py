"""Quasi-Monte Carlo integration over the noise, for transitions that have no quadrature rule."""

import math

import numpy as np

from ..._models.equations.correlation import decorrelate_noise
from ..._models.equations.differential import DifferentialEquations
from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import ZERO
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..distributions import transform_from_normal


def generate_sobol_points(
    dimension: int, step_count: int, channels: int, power: int, seed: int, is_wiener: bool
) -> tuple[Array, Array]:
    """Return 2^power Sobol points in a unit cube of `dimension`, and normal scores (step_count, channels, points).

    If `is_wiener`, the lowest frequencies of the path use the first Sobol coordinates, which are the most uniform.
    """
    from scipy.fft import idct
    from scipy.special import ndtri
    from scipy.stats import qmc

    if dimension + step_count * channels > qmc.Sobol.MAXDIM:
        raise InputError(f"`step` or `horizon` needs {step_count:,} substeps, too many for Sobol points. Reduce it.")
    cube = qmc.Sobol(max(dimension + step_count * channels, 1), seed=seed).random_base2(power).T + 2.0**-31
    scores = ndtri(cube[dimension : dimension + step_count * channels]).reshape(step_count, channels, 2**power)
    return cube[:dimension], idct(scores, axis=0, norm="ortho") if is_wiener and scores.size else scores


class BatchIntegrator:
    """Steps of a map, or of an SDE by Platen's scheme, under given noise. `channels` names the independent noise terms.

    The scheme has weak order 2, except for the cross terms between channels that state-dependent noise adds.
    """

    def __init__(self, model: Dynamics):
        self.model = model
        if isinstance(model, Map):
            used_terms = set().union(*model.compiled.used_noise_terms.values())
            self.channels = [noise for noise in model.noise if noise in used_terms]
            return
        assert isinstance(model, DifferentialEquations)
        rows = dict(zip(model.dynamic_variables, model.compiled.amplitudes, strict=True))
        self.channels = list(dict.fromkeys(process for row in rows.values() for process in row))
        columns = decorrelate_noise(rows, model.noise_correlation)
        self.channels = self.channels[: len(columns)]
        self._amplitude_program = CompiledFunction(
            [column.get(name, ZERO) for column in columns for name in rows], model.compiled.drift_function.inputs
        )

    def evaluate_amplitudes(self, x: Array) -> Array:
        """Return the amplitude of each channel on each variable, with shape (channels, d, n)."""
        return self._amplitude_program(*x, 0.0).reshape(len(self.channels), *x.shape)

    def estimate_max_rate(self, x: Array) -> float:
        """Estimate the largest eigenvalue modulus of the drift's Jacobian at the points `x`."""
        if not self.model.continuous:
            return 1.0
        jacobians = np.nan_to_num(self.model.compiled.evaluate_jacobian(x[:, :256])).transpose(2, 0, 1)
        return float(np.quantile(abs(np.linalg.eigvals(jacobians)).max(axis=1), 0.95))

    def transform_scores(self, scores: Array) -> Array:
        """Convert normal `scores` to the `draws` of `advance_points`: for a map, the values of all noise terms."""
        if not isinstance(self.model, Map):
            return scores
        draws = np.zeros((len(scores), len(self.model.noise), scores.shape[2]))
        for row, (name, distribution) in enumerate(self.model.noise.items()):
            if name in self.channels:
                draws[:, row] = transform_from_normal(distribution, scores[:, self.channels.index(name)])
        return draws

    def advance_points(self, x: Array, draws: Array, time: float) -> Array:
        """Advance `x` by one step for each of `draws`. For an SDE, `time` is the total duration of those steps."""
        model = self.model
        with np.errstate(all="ignore"):
            for draw in draws:
                if model.continuous:
                    x = model.compiled.apply_boundaries(self._take_platen_step(x, draw, time / len(draws)))
                else:
                    x = model.compiled.apply_boundaries(model.compiled.evaluate_update(x, draw))
        return x

    def _take_platen_step(self, x: Array, normals: Array, dt: float) -> Array:
        compiled, sqrt_dt = self.model.compiled, math.sqrt(dt)
        is_additive = not any(compiled.noise_parents.values())
        drift, gains = compiled.evaluate_drift(x), self.evaluate_amplitudes(x[:, :1] if is_additive else x)
        noise_increment, predictor = (gains * normals[:, None]).sum(axis=0) * sqrt_dt, x + drift * dt
        predicted_drift = compiled.evaluate_drift(compiled.apply_boundaries(predictor + noise_increment))
        result = x + (drift + predicted_drift) * (dt / 2) + noise_increment
        for k, normal in enumerate(() if is_additive else normals):
            stages = (compiled.apply_boundaries(predictor + shift * gains[k]) for shift in (sqrt_dt, -sqrt_dt))
            up, down = (self.evaluate_amplitudes(stage)[k] for stage in stages)
            result += ((up + down - 2 * gains[k]) * normal + (up - down) * (normal**2 - 1)) * sqrt_dt / 4
        return result
