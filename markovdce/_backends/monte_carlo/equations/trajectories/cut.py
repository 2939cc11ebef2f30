"""The removal of a coupling, with the source's stationary distribution estimated from samples.

The mean of a right-hand side f(x, y) over the source y is a weighted sum of f(x, y_k) at a few nodes, which a cross
approximation selects. Each group of samples has its own weights, so the variation between groups includes their error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....._core.state_space import Name
from ....._discretize.model_reduction import find_model_ancestors
from ....._models.equations.maps import Map
from ....._symbolic.codegen import CompiledFunction
from ....._symbolic.expressions import ZERO, Expression, make_symbol, substitute_symbols
from ....._utils.arrays import Array
from ....base import Unsupported
from ....grid.preconditions import convert_to_equations, extract_submodel
from ..ensemble import InitialSampler
from .propagation import get_rows

_PROBE_COUNT, _FIRST_WEIGHT_SAMPLE_COUNT = 512, 2560
_MAX_NODE_COUNT, _TOLERANCE = 20, 1e-4
_PROBE_DISPERSION = 1.5  # without the coupling, the other variables may take values that they do not take with it


class _Quadrature(NamedTuple):
    """The cut of one equation."""

    formula: Expression  # in the symbols `weight_names`
    weight_names: list[str]
    evaluate_probes: CompiledFunction  # of the source: f(x_l, y) − f(x_l, y_0) at each probe x_l
    inverse: Array  # maps the means of those to the weights


class SampledCut:
    """The submodel of `target` and its ancestors, with the equations of `target` averaged over `source`.

    `model` has weights from a pilot sample. In `weighted_model` they are further variables, which remain constant.
    """

    def __init__(self, sampler: InitialSampler, source: Sequence[str], target: Sequence[Name]) -> None:
        coupled, points = sampler.model, sampler.draw_typical_points(_FIRST_WEIGHT_SAMPLE_COUNT)
        self._rows, pairs = get_rows(coupled, source), zip(coupled.dynamic_variables, coupled.compiled.rhs, strict=True)
        self._quadratures = {
            name: _build_quadrature(sampler, name, rhs, source, points[:, :_PROBE_COUNT])
            for name, rhs in pairs
            if name in target and rhs.names & set(source)
        }
        formulas = {name: item.formula for name, item in self._quadratures.items()}
        names = [name for item in self._quadratures.values() for name in item.weight_names]
        weights = dict(zip(names, self.compute_weights(points).tolist(), strict=True))
        model = coupled.with_equations({name: substitute_symbols([x], weights)[0] for name, x in formulas.items()})
        self.model = extract_submodel(convert_to_equations(model), find_model_ancestors([model], target))
        constants = {name: ZERO if model.continuous else make_symbol(name) for name in names}
        self.weighted_model = self.model.replace_attributes(
            variables=(*model.variables, *names), equations={**self.model.equations, **formulas, **constants}
        )

    def compute_weights(self, points: Array) -> Array:
        """Return the weights for the stationary samples `points` of the coupled model, indexed [variable, sample]."""
        sources = points[self._rows]
        return np.hstack([x.inverse @ x.evaluate_probes(*sources).mean(axis=1) for x in self._quadratures.values()])


def _build_quadrature(
    sampler: InitialSampler, name: str, rhs: Expression, source: Sequence[str], points: Array
) -> _Quadrature:
    model, medians = sampler.model, np.median(points, axis=1, keepdims=True)
    nodes = points[get_rows(model, source)]
    dispersed = model.compiled.apply_boundaries(medians + _PROBE_DISPERSION * (points - medians))
    probes = dict(zip(model.dynamic_variables, np.hstack([points, dispersed]), strict=True))
    if isinstance(model, Map):
        probes |= dict(zip(model.noise, model.sample_noise(1, 2 * points.shape[1], sampler.rng)[0], strict=True))
    probes = {other: values for other, values in probes.items() if other not in source}
    values = CompiledFunction([rhs], [*probes, *source])(*(x[:, None] for x in probes.values()), *nodes[:, None])[0]
    (valid_rows,) = np.nonzero(np.isfinite(values).all(axis=1))
    if len(valid_rows) < len(values) // 4:
        raise Unsupported(f"the equation of {name!r} is not finite when the source is independent of it")
    differences = values[valid_rows] - values[valid_rows, :1]
    residuals, rows, columns = differences.copy(), list[int](), list[int]()
    limit = _TOLERANCE * np.quantile(abs(differences), 0.9) + 1e-13 * abs(values[valid_rows]).max()
    while abs(residuals).max() > limit:  # Gaussian elimination with complete pivoting
        if len(rows) == _MAX_NODE_COUNT:
            raise Unsupported(
                f"the mean of the equation of {name!r} over the source needs more than {_MAX_NODE_COUNT} nodes, "
                "because it is not a smooth function of the source and the other variables together"
            )
        row, column = divmod(int(abs(residuals).argmax()), residuals.shape[1])
        residuals -= np.outer(residuals[:, column], residuals[row] / residuals[row, column])
        rows, columns = [*rows, row], [*columns, column]

    def fix_source(formula: Expression, column: int) -> Expression:
        return substitute_symbols([formula], dict(zip(source, nodes[:, column].tolist(), strict=True)))[0]

    weight_names, base = [f"<weight {index} of {name}>" for index in range(len(rows))], fix_source(rhs, 0)
    terms = (make_symbol(weight) * (fix_source(rhs, k) - base) for weight, k in zip(weight_names, columns, strict=True))
    sections = [substitute_symbols([rhs], {x: float(probes[x][row]) for x in probes})[0] for row in valid_rows[rows]]
    function = CompiledFunction([section - fix_source(section, 0) for section in sections], source)
    return _Quadrature(sum(terms, base), weight_names, function, np.linalg.inv(differences[np.ix_(rows, columns)]))
