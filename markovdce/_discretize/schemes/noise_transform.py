"""A map's next values as functions of standard normal scores, which gives its transition density."""

from collections.abc import Callable

import numpy as np

from ..._models.equations.maps import Map
from ..._utils.arguments import FrozenDistribution
from ..._utils.arrays import Array
from ..distributions import CIRCULAR_FAMILIES, get_circular_support, get_family_name, is_discrete, transform_from_normal
from ..exploration.pilot_simulation import compute_cholesky_factors
from ..grid.axes import Axis


def find_copied_axes(model: Map, axes: list[Axis]) -> dict[int, int]:
    """Map each axis whose next value is another variable's current value (a lag variable) to that variable's axis."""
    unbounded = {axis.name: k for k, axis in enumerate(axes) if axis == Axis(axis.name)}
    pairs = zip(model.dynamic_variables, model.compiled.rhs, strict=True)
    symbols = {name: rhs.value for name, rhs in pairs if rhs.kind == "symbol" and rhs.value != name}
    return {unbounded[name]: unbounded[other] for name, other in symbols.items() if {name, other} <= unbounded.keys()}


class NoiseTransform:
    """A map as a triangular function of independent standard normal scores, one for each variable in `order`."""

    def __init__(self, model: Map, axes: list[Axis]):
        self.model, self.axes, self.distributions = model, axes, list(model.noise.values())
        names = list(model.noise)  # a submodel keeps the noise terms that it does not use
        used = [{names.index(name) for name in model.compiled.used_noise_terms[axis.name]} for axis in axes]
        self.used_distributions = [self.distributions[j] for j in set().union(*used)]
        self.is_normal = all(get_family_name(noise) == "norm" for noise in self.used_distributions)
        self.copies = find_copied_axes(model, axes)
        innovations = [terms for k, terms in enumerate(used) if k not in self.copies]
        is_distinct = len(set().union(*innovations)) == len(innovations)
        self.is_independent = is_distinct and all(len(terms) == 1 for terms in innovations)
        self.order: list[int] = []
        self._noise_indices: dict[int, int] = {}
        for k in sorted(range(len(axes)), key=lambda k: len(used[k])):
            if len(new := used[k] - set(self._noise_indices.values())) == 1:
                self.order.append(k)
                self._noise_indices[k] = new.pop()
        is_affine_normal = self.is_normal and model.compiled.has_affine_noise
        self._is_correlated_normal = not self.is_independent and is_affine_normal and all(used)
        if self._is_correlated_normal:
            self.order = list(range(len(axes)))

    def has_density(self, points: Array) -> bool:
        """Return whether each next value has a density and is strictly monotonic in its score at `points`."""
        if len(self.order) + len(self.copies) < len(self.axes) or any(map(is_discrete, self.used_distributions)):
            return False
        scores = np.zeros(points.shape)
        for k in self.order:
            update = self.create_update_function(points, scores, k)
            increments = np.diff([update(np.full(points.shape[1], z)) for z in np.linspace(-4, 4, 17)], axis=0)
            if not ((increments > 0).all(axis=0) | (increments < 0).all(axis=0)).all():
                return False
        return True

    def get_distribution(self, k: int) -> FrozenDistribution:
        return self.distributions[self._noise_indices[k]]

    def is_circular(self, points: Array, k: int) -> bool:
        """Return whether the noise of variable `k` is a circular distribution that spans exactly its period."""
        axis = self.axes[k]
        if not (axis.periodic and self.is_independent):
            return False
        if get_family_name(distribution := self.get_distribution(k)) not in CIRCULAR_FAMILIES:
            return False
        affine, period = self.compute_affine_coefficients(points, k), np.ptp(get_circular_support(distribution))
        return affine is not None and np.allclose(abs(affine[1]) * period, axis.high - axis.low, rtol=1e-6, atol=0)

    def compute_affine_coefficients(self, points: Array, k: int) -> tuple[Array, Array] | None:
        """Return the intercept and gain of variable `k` in its noise term, or None unless affine and independent."""
        if not (self.is_independent and self.model.compiled.has_affine_noise) or self.axes[k].curve:
            return None
        median, quantile = transform_from_normal(self.get_distribution(k), np.array([0.0, 1.0]))
        ones = np.ones((len(self.distributions), 1))
        first, second = (self.model.compiled.evaluate_update(points, x * ones)[k] for x in (median, quantile))
        gain = (second - first) / (quantile - median)
        return first - gain * median, gain

    def create_update_function(
        self, points: Array, scores: Array, k: int, rows: Array | slice = slice(None)
    ) -> Callable[[Array], Array]:
        """Return the next coordinate of variable `k` from `points[:, rows]`, as a function of its score."""
        model, to_coordinates = self.model, self.axes[k].to_coordinates
        if self._is_correlated_normal:
            units = np.eye(len(self.distributions) + 1)
            draws = np.array([transform_from_normal(noise, units[j]) for j, noise in enumerate(self.distributions)])
            updates = np.array([model.compiled.evaluate_update(points, draw[:, None]) for draw in draws.T])
            gains = updates[:-1] - updates[-1]
            factor = compute_cholesky_factors(np.einsum("kin,kjn->ijn", gains, gains))[k][:, rows]
            mean = updates[-1, k, rows] + (factor[:k] * scores[:k]).sum(axis=0)
            return lambda z: mean + factor[k] * z
        start, noise_index = points[:, rows], self._noise_indices[k]
        draws = np.zeros((len(self.distributions), start.shape[1]))
        for j in [] if self.is_independent else self.order[: self.order.index(k)]:
            draws[self._noise_indices[j]] = transform_from_normal(self.get_distribution(j), scores[j])

        def evaluate_update(z: Array) -> Array:
            draws[noise_index] = transform_from_normal(self.distributions[noise_index], z)
            return to_coordinates(model.compiled.evaluate_update(start, draws)[k])

        return evaluate_update
