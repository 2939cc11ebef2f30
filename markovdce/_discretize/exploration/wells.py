"""Samples from the wells of an SDE that a pilot simulation misses, or that are too narrow for a coarse grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError, TooLarge
from ..grid.axes import Axis, transform_to_coordinates

_MIN_STIFFNESS_RATIO = 4  # Jacobian diagonal in a narrow well, relative to its mean at the typical points
_MAX_ACTION_DIFFERENCE = 60  # a well whose density is lower than the main mode's by this exponent is negligible
_MAX_MOMENT_DIFFERENCE = 12  # a plateau that adds less to the variance by this exponent is negligible
_MIN_PLATEAU_RADIUS = 20  # in standard deviations of the main mode
_MAX_CELL_WIDTH = 10  # in standard deviations of a narrow well
_MAX_CELL_COUNT = 1.5e6
_SAMPLE_COUNT = 64


class Well(NamedTuple):
    points: Array
    is_narrow: bool


def sample_wells(
    model: Dynamics, equilibria: Array, jacobians: Array, points: Array, rng: np.random.Generator
) -> list[Well]:
    """Sample the wells at the stable `equilibria` for which the typical `points` do not suffice."""
    if len(jacobians) == 1 and is_visited(equilibria[:, 0], points.std(axis=1) / 4, points):
        return []  # the main mode
    wells = (_sample_well(model, x, jacobian, points, rng) for x, jacobian in zip(equilibria.T, jacobians, strict=True))
    return [well for well in wells if well]


def _sample_well(
    model: Dynamics, equilibrium: Array, jacobian: Array, points: Array, rng: np.random.Generator
) -> Well | None:
    """Sample the linearization at a stable `equilibrium`. Return None if the typical `points` suffice for the grid."""
    from scipy.linalg import solve_continuous_lyapunov

    noise = model.compiled.evaluate_noise_covariance(equilibrium[:, None])[:, :, 0]
    if not np.isfinite(noise).all() or is_negligible(model, equilibrium, points):
        return None
    covariance = solve_continuous_lyapunov(jacobian, -noise)
    stds = np.sqrt(abs(np.diag(covariance)))
    typical_rates = abs(np.einsum("iin->in", model.compiled.evaluate_jacobian(points[:, :256]))).mean(axis=1)
    is_stiff = abs(np.diag(jacobian)) > _MIN_STIFFNESS_RATIO * typical_rates
    is_narrow = bool((is_stiff & (stds < points.std(axis=1) / 2)).any())
    if not is_narrow and is_visited(equilibrium, stds, points):
        return None
    _validate_cell_count(model, equilibrium, stds, points)
    sample = rng.multivariate_normal(equilibrium, covariance, _SAMPLE_COUNT, "ignore").T
    return Well(model.compiled.apply_boundaries(sample), is_narrow)


def is_visited(equilibrium: Array, stds: Array, points: Array) -> bool:
    """Return whether one of `points` is within two of the `stds` from `equilibrium` in every variable."""
    return bool((abs(points.T - equilibrium) <= 2 * stds).all(axis=1).any())


def is_negligible(model: Dynamics, equilibrium: Array, points: Array) -> bool:
    """Return whether it is far less probable to reach `equilibrium` from the typical `points` than to return.

    Both exponents are Freidlin-Wentzell actions of a straight path. Their difference is exact for a gradient drift.
    """
    from scipy.special import expit

    start = points[:, (abs(points.T - equilibrium) / (points.std(axis=1) + 1e-300)).max(axis=1).argmin()]
    fractions = expit(np.linspace(-25, 25, 2001))  # resolves both ends
    forward, backward = _integrate_actions(model, start, equilibrium - start, fractions)[:, -1]
    # With one variable, the straight path is the only one. Otherwise, allow for a path of lower action.
    return bool(forward - backward * (1 if len(points) == 1 else 1.5) > _MAX_ACTION_DIFFERENCE)


def find_plateaus(model: Dynamics, points: Array) -> Array:
    """Return points in regions around a narrow main mode whose density is low, but whose volume makes up for it.

    Such a region has no equilibrium. It is a second maximum of radius^(d + 2) × density along an axis. The action of
    the straight path gives a lower bound on the exponent of that density.
    """
    centre, stds, radii = np.median(points, axis=1), points.std(axis=1), np.geomspace(1e-2, 1e6, 400)
    plateaus = []
    for step in np.vstack([np.diag(stds), -np.diag(stds)]):
        actions = _integrate_actions(model, centre, step, radii)[0]
        log_moments = (len(points) + 2) * np.log(radii[1:]) - actions
        path = centre[:, None] + np.outer(step, radii[1:])
        log_moments[~np.isclose(model.compiled.apply_boundaries(path), path, 1e-9, 0).all(axis=0)] = -1e300
        peaks = np.flatnonzero(np.diff(np.sign(np.diff(log_moments))) < 0) + 1
        is_significant = log_moments[peaks] > log_moments[peaks[:1]] - _MAX_MOMENT_DIFFERENCE
        plateaus += [path[:, k] for k in peaks[is_significant][1:] if radii[k] > _MIN_PLATEAU_RADIUS]
    remote = np.repeat(np.reshape(plateaus, (-1, len(points))).T, _SAMPLE_COUNT, axis=1)
    if remote.size:
        _validate_cell_count(model, centre, stds, np.hstack([points, remote]))
    return remote


def _integrate_actions(model: Dynamics, start: Array, displacement: Array, fractions: Array) -> Array:
    """Return the actions to and from start + fraction × displacement, for `fractions[1:]`, with shape (2, n).

    They are NaN from where the equations are not finite, or some variable has no noise.
    """
    path = start[:, None] + np.outer(displacement, (fractions[1:] + fractions[:-1]) / 2)
    drift, noise = model.compiled.evaluate_drift(path).T, model.compiled.evaluate_noise_covariance(path).T
    amplitudes = np.sqrt(np.einsum("nii->ni", noise)) + 1e-100
    correlations = np.nan_to_num(noise / amplitudes[:, None] / amplitudes[:, :, None], posinf=0, neginf=0)
    precisions = np.linalg.inv(correlations + 1e-12 * np.eye(len(start)))
    drift, tangent = drift / amplitudes, displacement / amplitudes
    direction = np.matvec(precisions, tangent)
    norms = np.sqrt(np.vecdot(drift, np.matvec(precisions, drift))) * np.sqrt(np.vecdot(tangent, direction))
    norms[(amplitudes <= 1e-100).any(axis=1)] = np.nan
    return np.cumsum((norms + np.outer([-1, 1], np.vecdot(drift, direction))) * np.diff(fractions), axis=1)


def validate_cell_widths(wells: Sequence[Array], axes: Sequence[Axis], widths: Array) -> None:
    """Raise InputError if one of the narrow `wells` can lie between the centres of cells of these `widths`."""
    for well in wells:
        ratios = widths / transform_to_coordinates(axes, well).std(axis=1)
        if ratios.max() > _MAX_CELL_WIDTH:
            k = int(ratios.argmax())
            raise InputError(
                f"The drift has a well at {axes[k].name} = {well[k].mean():.4g}, whose standard deviation is "
                f"{ratios[k]:.0f} times smaller than a cell. Increase `cells` by that factor, or omit `cells`."
            )


def _validate_cell_count(model: Dynamics, equilibrium: Array, stds: Array, points: Array) -> None:
    """Raise TooLarge if the well at `equilibrium` is the reason that no grid can resolve the distribution."""
    spans, widths = np.ptp(np.column_stack([points, equilibrium]), axis=1), np.minimum(stds, points.std(axis=1))
    counts = np.where(widths > 1e-9 * spans, spans / widths, 1)
    if counts.prod() > _MAX_CELL_COUNT and counts.max() > 200:
        location, sizes = (
            ", ".join(f"{name} = {x:.4g}" for name, x in zip(model.dynamic_variables, row, strict=True))
            for row in (equilibrium, stds)
        )
        raise TooLarge(
            f"The drift has a well at ({location}) with the standard deviations ({sizes}). A grid that resolves it "
            f"and the other modes would need about {memory.format_count(int(counts.prod()))} cells. Restrict `bounds` "
            "to one well."
        )
