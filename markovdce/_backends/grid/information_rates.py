"""The information rate from a source to a diffusing target, ½ E[δfᵀ Γ⁺ δf].

δf is the change of the conditional mean of the target's drift when the source is added to the conditioning variables,
and Γ is the covariance of the target's noise. The rate depends only on the initial distribution.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.state_space import Name, StateSpace
from ..._discretize.exploration.pilot_run import create_nan_error
from ..._discretize.exploration.pilot_simulation import compute_cholesky_factors, compute_finite_mask
from ..._discretize.grid.grid import GRID_SIZE_HINT
from ..._discretize.grid.initial_distribution import GridInitialCondition
from ..._discretize.model_reduction import find_model_ancestors, get_model_parents
from ..._discretize.refinement.driver import get_pilot_sample
from ..._discretize.refinement.level import GridLevel
from ..._models.equations.differential import SDE
from ..._symbolic.codegen import CompiledFunction
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, Undefined, format_names
from .preconditions import InfiniteEffectError, find_noise_free_variables

_MIN_POLE_HEIGHT = 30  # relative to the mean of the integrand
_SUBSYSTEM_HINT = (
    "Use a finite `horizon`, or add to `target` the variable that the noise acts on, as in the subsystem "
    "(position, velocity)."
)


@dataclass(frozen=True)
class WeightedPoints:
    """A distribution over the states of `space`, with all other variables fixed at `values`."""

    space: StateSpace
    probabilities: Array
    values: Mapping[str, float]

    @classmethod
    def from_level(cls, level: GridLevel, initial: GridInitialCondition, model: int = 0) -> WeightedPoints:
        space, probabilities = level.grid.space, initial.random_part.compute_weights(level, model)
        free = space.get_other_names(list(initial.values))
        if not initial.values:
            return cls(space, probabilities, {})
        return cls(space.get_subspace(free), space.sum_onto(probabilities, free), initial.values)

    def make_independent(self, source: Sequence[Name]) -> WeightedPoints:
        """Return the product of the marginal distributions of `source` and of the other variables."""
        names = [name for name in self.space.names if name in source], self.space.get_other_names(source)
        parts = [self.space.get_subspace(part) for part in names]
        memory.require_bytes(400 * parts[0].size * parts[1].size, "The product of the marginals", GRID_SIZE_HINT)
        pairs = np.indices([part.size for part in parts]).reshape(2, -1)
        codes = [part.get_column(name)[index] for part, index in zip(parts, pairs, strict=True) for name in part.names]
        probabilities = np.outer(*(self.space.sum_onto(self.probabilities, part) for part in names)).ravel()
        return WeightedPoints(
            StateSpace(parts[0].labels | parts[1].labels, np.transpose(codes)), probabilities, self.values
        )

    def get_points(self, model: SDE) -> Array:
        rows = dict(zip(self.space.names, self.space.get_coordinates().T, strict=True)) if self.space.names else {}
        points = np.array([rows.get(n, self.values.get(n)) + 0 * self.probabilities for n in model.dynamic_variables])
        if not compute_finite_mask(model, points).all():
            raise create_nan_error(model, points)
        return points

    def compute_conditional_mean(self, rows: Array, names: Sequence[Name]) -> Array:
        """Return, at each point, the conditional mean of `rows` given the variables `names`."""
        group = self.space.project_onto([name for name in self.space.names if name in names])[1]
        weights = abs(self.probabilities) + 1e-200
        return np.array([(np.bincount(group, weights * row) / np.bincount(group, weights))[group] for row in rows])


def whiten_signal(covariance: Array, signal: Array) -> Array | None:
    """Whiten `signal` (m, n) by `covariance` (m, m, n). Return None if it is outside the covariance's range."""
    cholesky, whitened = compute_cholesky_factors(covariance), np.zeros(signal.shape)
    for k, row in enumerate(signal):
        residual = row - (cholesky[k] * whitened).sum(axis=0)
        if (abs(residual[cholesky[k, k] == 0]) > 1e-7 * abs(row).max()).any():
            return None
        whitened[k] = residual / np.where(cholesky[k, k] > 0, cholesky[k, k], np.inf)
    return whitened


def find_integrating_variables(
    model: SDE, source: Sequence[Name], target: Sequence[Name], conditioning: Sequence[Name]
) -> list[str]:
    """Return the noise-free target variables that are not determined by the paths of the noisy ones.

    Raise InfiniteEffectError or Undefined if the equations imply that the rate is not finite.
    """
    noise_free = find_noise_free_variables(model, target)
    determined = set(target) - set(noise_free)
    while candidates := [
        name for name in noise_free if get_model_parents(model)[name] <= set(target) and name not in determined
    ]:
        if not (candidates := [name for name in candidates if get_model_parents(model)[name] - {name} <= determined]):
            break
        determined.update(candidates)
    noise_free = [name for name in noise_free if name not in determined]
    for name in noise_free:
        if get_model_parents(model)[name] & set(source):
            raise InfiniteEffectError(f"the source enters the drift of {name!r}, which has no noise. {_SUBSYSTEM_HINT}")
    for name in determined.union(*(get_model_parents(model)[name] & set(conditioning) for name in noise_free)):
        if source_parents := [other for other in source if other in model.compiled.noise_parents[str(name)]]:
            raise InfiniteEffectError(
                f"the amplitude of the noise of {name!r} depends on {format_names(source_parents)}, and an arbitrarily "
                "short path determines that amplitude. Use a finite `horizon`."
            )
        if unobserved := sorted(model.compiled.noise_parents[str(name)] - set(conditioning)):
            raise Undefined(
                f"The noise of {name!r} depends on {format_names(unobserved)}, so the rate is infinite if the source "
                "carries any information about it. Add it to `given`, or use a finite `horizon`."
            )
    return noise_free


def raise_for_hidden_drift(
    model: SDE, name: Name, source: Sequence[Name], conditioning: Sequence[Name], *, stationary: bool
) -> None:
    """Raise the error for the noise-free target variable `name`, whose drift depends on unobserved variables.

    The rate is infinite if the source carries any information about that drift. Only an exact cancellation, as in
    thermal equilibrium, prevents this, and a unidirectional coupling never cancels.
    """
    is_one_way = set(source) & find_model_ancestors([model], [name]) and name not in find_model_ancestors(
        [model], source
    )
    if stationary and (is_one_way or _estimate_explained_fraction(model, name, source, conditioning) > 1e-6):
        raise InfiniteEffectError(f"the source predicts the drift of {name!r}, which has no noise. {_SUBSYSTEM_HINT}")
    raise Undefined(
        f"{name!r} has no noise, so the rate is infinite if the source carries any information about its drift. "
        f"Whether it does cannot be decided numerically. {_SUBSYSTEM_HINT}"
    )


def _estimate_explained_fraction(model: SDE, name: Name, source: Sequence[Name], conditioning: Sequence[Name]) -> float:
    """Estimate the fraction of the variance of `name`'s drift that `source` explains, in the mean linearization."""
    from scipy.linalg import solve_continuous_lyapunov

    points, index = get_pilot_sample(model).points, model.dynamic_variables.index
    jacobian = model.compiled.evaluate_jacobian(points).mean(axis=2)
    if not np.isfinite(jacobian).all() or np.linalg.eigvals(jacobian).real.max() >= 0:
        return 0.0
    covariance = solve_continuous_lyapunov(jacobian, -model.compiled.evaluate_noise_covariance(points).mean(axis=2))
    row = jacobian[index(name)]

    def compute_explained_variance(names: Sequence[Name]) -> float:
        rows = list(map(index, names))
        return float(
            row @ covariance[:, rows] @ np.linalg.pinv(covariance[np.ix_(rows, rows)]) @ covariance[rows] @ row
        )

    return (compute_explained_variance([*source, *conditioning]) - compute_explained_variance(conditioning)) / (
        row @ covariance @ row + 1e-300
    )


def compute_information_rate(
    model: SDE,
    distribution: WeightedPoints,
    source: Sequence[Name],
    target: Sequence[Name],
    conditioning: Sequence[Name],
    tolerance: float,
) -> tuple[float, float]:
    """Return the rate and its scale, which is the rate if the source explained all of the drift.

    Raise NotConverged if more than the fraction `tolerance` of the rate comes from near a zero of the noise.
    """
    points, names = distribution.get_points(model), model.dynamic_variables
    noisy = [names.index(name) for name in target if name not in find_noise_free_variables(model, target)]
    noise_free = [names.index(name) for name in find_integrating_variables(model, source, target, conditioning)]
    # A noise-free variable integrates the variables in its drift. Their mean over a time t has 1/2 of their signal
    # and 1/3 of their variance at time t.
    observation = np.eye(len(names))[noisy, :, None] * np.ones(points.shape[1])
    if noise_free:
        observation = np.vstack([observation, model.compiled.evaluate_jacobian(points)[noise_free] / 2])
    drift = np.einsum("ijn,jn->in", observation, model.compiled.evaluate_drift(points))
    covariance = np.einsum(
        "ijn,jkn,lkn->iln", observation, model.compiled.evaluate_noise_covariance(points), observation, optimize=True
    )
    covariance[len(noisy) :, len(noisy) :] *= 4 / 3
    if not np.einsum("iin->in", covariance).any(axis=1).all():
        raise Undefined(f"Noise reaches a target variable only through two or more other variables. {_SUBSYSTEM_HINT}")
    whitened = whiten_signal(
        covariance,
        distribution.compute_conditional_mean(drift, [*source, *conditioning])
        - distribution.compute_conditional_mean(drift, conditioning),
    )
    if whitened is None:
        raise InfiniteEffectError("the source acts on a noise-free direction of the target. Use a finite `horizon`.")
    variances = np.einsum("iin->in", covariance) @ distribution.probabilities
    integrand = (whitened**2).sum(axis=0) / 2
    for index in noisy:
        _validate_nonvanishing_noise(model, index, points, integrand, abs(distribution.probabilities), tolerance)
    scale = (drift**2 @ distribution.probabilities / variances).sum() / 2
    return float(integrand @ distribution.probabilities), scale


def _validate_nonvanishing_noise(
    model: SDE, index: int, points: Array, integrand: Array, weights: Array, tolerance: float
) -> None:
    """Raise NotConverged if `integrand` has a significant pole where the noise of variable `index` changes sign."""
    name, amplitudes = model.dynamic_variables[index], list(model.compiled.amplitudes[index].values())
    if len(amplitudes) > 1 or not model.compiled.noise_parents[name]:
        return
    evaluate_amplitude = CompiledFunction(amplitudes, model.compiled.drift_function.inputs)
    (amplitude,) = evaluate_amplitude(*points, 0.0)
    # A stretched axis approaches a zero of the noise without crossing it, so the sign is read slightly further out.
    with np.errstate(all="ignore"):
        (outer_amplitude,) = evaluate_amplitude(*(points + (points - (points @ weights)[:, None]) / 50), 0.0)
    mean, pole_weights = integrand @ weights, weights * (abs(amplitude) < abs(amplitude) @ weights / 50)
    is_significant = integrand @ pole_weights > mean * max(tolerance, _MIN_POLE_HEIGHT * pole_weights.sum())
    if is_significant and (outer_amplitude < 0).any() and (outer_amplitude > 0).any():
        state = points[index, np.argmin(abs(amplitude))]
        raise NotConverged(
            f"The noise of {name!r} changes sign near {name} = {state:.2g}, and the system crosses that point. The "
            "rate is divided by the noise variance, so it diverges there and no value can be given. Use a finite "
            "`horizon`, or add a second noise term that does not vanish."
        )
