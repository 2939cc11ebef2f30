"""Removal of the component of the source's noise that is uncorrelated with the target's, in an SDE or a Map."""

import numpy as np

from ..._core.state_space import Name
from ..._discretize.exploration.pilot_simulation import get_noise_mask
from ..._discretize.model_reduction import find_model_ancestors, reduce_model
from ..._models.equations.differential import SDE
from ..._models.equations.maps import Map
from ..._symbolic.expressions import ZERO, Expression, apply_operation, substitute_symbols
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from .preconditions import GridModel

type Amplitudes = dict[str, Expression]  # by Wiener process

_INITIAL_POINT_COUNT = 12


def remove_source_noise(model: GridModel, source: list[Name], target: list[Name]) -> GridModel:
    """Return `model` without the component of the noise of `source` that is uncorrelated with that of `target`."""
    if isinstance(model, SDE):
        return _project_amplitudes(model, source, target)
    assert isinstance(model, Map)  # an ODE has no noise, and is rejected earlier
    return _fix_noise_at_means(model, source, target)


def _project_amplitudes(model: SDE, source: list[Name], target: list[Name]) -> SDE:
    """Project each noise amplitude of `source` on the span of those of `target`, by the Gram-Schmidt process."""

    def project_row(row: Amplitudes, axes: list[Amplitudes]) -> Amplitudes:
        total: Amplitudes = {}
        for axis in axes:
            variance, covariance = (model.compiled.build_covariance(other, axis) for other in (axis, row))
            coefficient = apply_operation("where", apply_operation("gt", variance, 0), covariance / variance, 0)
            total |= {process: total.get(process, ZERO) + coefficient * value for process, value in axis.items()}
        return total

    rows = dict(zip(model.dynamic_variables, model.compiled.amplitudes, strict=True))
    axes: list[Amplitudes] = []
    for name in map(str, target):
        projection = project_row(rows[name], axes)
        axes.append({k: rows[name].get(k, ZERO) - projection.get(k, ZERO) for k in rows[name] | projection})
    return model.with_equations({}, diffusion={name: project_row(rows[name], axes) for name in map(str, source)})


def _fix_noise_at_means(model: Map, source: list[Name], target: list[Name]) -> Map:
    """In the updates of `source`, replace each noise term that `target` does not use by its mean."""
    target_terms = set().union(*(model.compiled.used_noise_terms[name] for name in map(str, target)))
    source_terms = set().union(*(model.compiled.used_noise_terms[name] for name in map(str, source)))
    if source_terms & target_terms and len(target_terms) > len(target):
        raise Undefined(
            f"{format_names(target)} uses the noise terms {format_names(sorted(target_terms))}, some in common with "
            "the source, so the uncorrelated component is not a separate term. Give each target variable one term."
        )
    means = {name: float(model.noise[name].mean()) for name in source_terms - target_terms}
    if without_mean := [name for name, mean in means.items() if not np.isfinite(mean)]:
        raise Undefined(f"The noise {format_names(without_mean)} has no finite mean. Use variation='coupling'.")
    rhs = dict(zip(model.dynamic_variables, model.compiled.rhs, strict=True))
    return model.with_equations({name: substitute_symbols([rhs[name]], means)[0] for name in map(str, source)})


def fix_noise_free_variables(model: GridModel, points: Array) -> GridModel:
    """Intervene on the variables that no noise reaches, at the fixed point that they converge to from `points`."""
    noisy = {name for name, has_noise in zip(model.dynamic_variables, get_noise_mask(model), strict=True) if has_noise}
    noise_free = [name for name in model.dynamic_variables if not find_model_ancestors([model], [name]) & noisy]
    if not noise_free:
        return model
    samples = points[[model.dynamic_variables.index(name) for name in noise_free]]
    submodel, stds = reduce_model(model, noise_free), samples.std(axis=1, keepdims=True)
    extremes = [*samples.argmin(axis=1), *samples.argmax(axis=1)]
    state = samples[:, [*extremes, *range(0, samples.shape[1], samples.shape[1] // _INITIAL_POINT_COUNT)]]
    time_scale = stds.max() / (abs(submodel.compiled.evaluate_drift(state)).max() + 1e-300) if model.continuous else 1
    for doublings in range(4, 14):
        state = submodel.simulate_paths(state, np.array([time_scale * 2.0**doublings]), np.random.default_rng(0))[
            :, :, 0
        ]
        if (np.ptp(state, axis=1, keepdims=True) <= 1e-9 * stds).all():
            later = submodel.simulate_paths(state[:, :1], time_scale * np.array([1.0, 5.0]), np.random.default_rng(0))[
                :, 0
            ]
            if (abs(later - state[:, :1]) <= 1e-8 * stds).all():
                return model.do(dict(zip(noise_free, state[:, 0].tolist(), strict=True)))
    raise Undefined(
        f"Without its noise, {format_names(noise_free)} does not converge to a single fixed point, so the reference "
        "spectrum is not unique. Use variation='coupling'."
    )
