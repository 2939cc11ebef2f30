"""Queries on structural causal models: in closed form, by enumerating discrete noise, or by sampling."""

import math
from typing import Any

import numpy as np

from .._backends.base import Unsupported
from .._chain import Distribution
from .._chain.interventions.timed_query import make_zero_evidence_error
from .._core.cells import CellLabels, match_intervals
from .._core.dependencies import find_ancestors
from .._core.state_space import Name, StateSpace, Values, resolve_names, split_intervals
from .._models.equations.scm import SCM
from .._models.linear.gaussian import Gaussian
from .._models.linear.validation import convert_to_scipy, get_normal_moments
from .._quantifiers.options import SAMPLING_METHOD, Options
from .._symbolic.codegen import compile_formulas
from .._symbolic.differentiation import are_affine, differentiate_expressions
from .._symbolic.expressions import Expression, substitute_symbols
from .._utils import memory
from .._utils.arguments import FrozenDistribution, draw_samples, is_number, validate_real
from .._utils.arrays import Array
from .._utils.errors import NotConverged, Undefined, format_names
from .gaussian import condition_gaussian

_MAX_ENUMERATED_COUNT = 2**22  # joint values of the noise terms
_TAIL_PROBABILITY = 1e-16  # of a discrete noise term, that an enumeration omits
_BATCH_SIZE = 2**16
_MAX_SAMPLE_COUNT = 2**26
_CELLS_PER_AXIS = 48, 16, 10, 6  # by the number of continuous targets
_MAX_ATOM_COUNT = 256
_DIGITS = 12  # values that agree in this many digits are one label


def query_structural_model(
    model: SCM, targets: list[Name], do: Values, given: Values, options: Options
) -> Distribution | FrozenDistribution:
    """Return the joint distribution of `targets`, by the first method that applies and that `options` allows."""
    observed = resolve_names(list(given), model.variables, " in `given`")
    model = _restrict_to_ancestors(model.do(do) if do else model, [*targets, *observed])
    is_gaussian = options.method in ("auto", "exact", "gaussian") and all(is_number(x, 1e300) for x in given.values())
    if is_gaussian and (joint := find_structural_gaussian(model, [*targets, *observed])) is not None:
        return convert_to_scipy(condition_gaussian(joint, given))
    if options.method in ("auto", "exact", "chain") and (noise := _enumerate_noise(model)) is not None:
        values = model.solve_samples(noise[0], len(noise[1]))
        if not (weights := noise[1] * _match_evidence(values, given)).any():
            raise make_zero_evidence_error(given)
        space, cells = _tabulate_values({name: values[str(name)][weights > 0] for name in targets}, None)
        return Distribution(space, np.bincount(cells, weights[weights > 0], space.size) / weights.sum(), 1e-14)
    if options.method not in ("auto", SAMPLING_METHOD):
        raise Unsupported(
            f"Method {options.method!r} does not apply: an exact query needs linear equations with normal noise and "
            f"numbers as evidence, or at most {_MAX_ENUMERATED_COUNT:,} values of discrete noise. Use method='auto'."
        )
    return _sample_query(model, targets, given, options)


def _restrict_to_ancestors(model: SCM, names: list[Any]) -> SCM:
    """Return the model of `names` and their ancestors, with only the noise terms that these use."""
    used = find_ancestors(model.dependencies, names)
    variables = tuple(name for name in model.variables if name in used)
    formulas = substitute_symbols([model.equations[name] for name in variables], model.parameter_values)
    unused = dict.fromkeys({*model.variables, *model.noise} - used, 0.0)  # a callable may take but ignore them
    equations = dict(zip(variables, substitute_symbols(formulas, unused), strict=True))
    noise = {name: value for name, value in model.noise.items() if name in used}
    return model.replace_attributes(variables=variables, equations=equations, _noise=noise)


def _evaluate_formulas(formulas: list[Expression], values: dict[str, Array], sample_count: int) -> Array:
    function = compile_formulas(formulas)
    rows = function(*(values[name] for name in function.inputs))
    return np.array([np.broadcast_to(row, sample_count) for row in rows])


def find_structural_gaussian(model: SCM, names: list[Name]) -> Gaussian | None:
    """Return the joint distribution of `names` if their equations are linear with normal noise, and otherwise None."""
    model = _restrict_to_ancestors(model, resolve_names(list(dict.fromkeys(names)), model.variables))
    formulas, inputs, size = list(model.equations.values()), [*model.variables, *model.noise], len(model.variables)
    moments = list(map(get_normal_moments, model.noise.values()))
    if None in moments or not all(are_affine(formulas, inputs)):
        return None
    columns = [*formulas, *(entry for name in inputs for entry in differentiate_expressions(formulas, name))]
    coefficients = _evaluate_formulas(columns, dict.fromkeys(inputs, np.zeros(1)), 1).reshape(-1, size).T
    intercept, matrix, gains = np.split(coefficients, [1, 1 + size], axis=1)
    if not np.isfinite(coefficients).all() or abs(np.linalg.eigvals(matrix) - 1).min() < 1e-12:
        raise Undefined(f"The equations of {format_names(model.variables)} have no unique solution. Change one.")
    means, deviations = np.array(moments).reshape(-1, 2).T
    solution = np.linalg.solve(
        np.eye(size) - matrix, np.column_stack([intercept[:, 0] + gains @ means, gains * deviations])
    )
    for row, name in enumerate(model.variables):  # elimination leaves rounding errors where a noise term has no path
        ancestors = find_ancestors(model.dependencies, [name])
        solution[row, 1:] *= [noise in ancestors for noise in model.noise]
    return Gaussian(solution[:, 0], solution[:, 1:]).get_marginal([model.variables.index(name) for name in names])


def _enumerate_noise(model: SCM) -> tuple[dict[str, Array], Array] | None:
    """Return the joint values of the noise terms and their probabilities, or None unless they are few."""
    supports, count = [], 1.0
    for noise in model.noise.values():
        if not hasattr(noise, "pmf"):
            return None
        if (points := getattr(noise.dist, "xk", None)) is not None:
            supports.append((points + (noise.support()[0] - points.min()), noise.dist.pk))
        else:
            low, high = noise.ppf(_TAIL_PROBABILITY), noise.isf(_TAIL_PROBABILITY)
            if not high - low < _MAX_ENUMERATED_COUNT:
                return None
            supports.append((points := np.arange(low, high + 0.5), noise.pmf(points)))
        if (count := count * len(points)) > _MAX_ENUMERATED_COUNT:
            return None
    if not memory.can_allocate(32 * count * (len(model.variables) + len(supports))):
        return None
    draws, weights = dict[str, Array](), np.ones(1)
    for name, (points, probabilities) in zip(model.noise, supports, strict=True):
        points, probabilities = points[probabilities > 0], probabilities[probabilities > 0]
        draws = {other: row.repeat(len(points)) for other, row in draws.items()} | {
            name: np.tile(points * 1.0, len(weights))
        }
        weights = np.outer(weights, probabilities).ravel()
    return draws, weights


def _match_evidence(values: dict[str, Array], given: Values) -> Array:
    is_accepted = np.ones(1, dtype=bool)
    for name, value in given.items():
        intervals, points = split_intervals(value)
        matches = [match_intervals(values[name], [item]) for item in intervals]
        matches += [
            np.isclose(values[name], validate_real(x, f"The evidence on {name!r}"), 1e-12, 1e-14) for x in points
        ]
        is_accepted = is_accepted & np.any(matches, axis=0)
    return is_accepted


def _tabulate_values(columns: dict[Name, Array], weights: Array | None) -> tuple[StateSpace, Array]:
    """Return the space of the values, and the state of each row. Continuous samples, with `weights`, get cells."""
    labels: dict[Name, Any] = {}
    codes = {}
    for name, column in columns.items():
        points, indices = np.unique(column, return_inverse=True)
        is_integer = (points == points.round()).all()
        if weights is None or len(points) <= _MAX_ATOM_COUNT or (is_integer and len(points) < len(column) / 10):
            points, merged = np.unique([float(f"{x:.{_DIGITS}g}") for x in points.tolist()], return_inverse=True)
            labels[name], codes[name] = tuple(map(int if is_integer else float, points)), merged[indices]
    continuous = [name for name in columns if name not in codes]
    for name in continuous:
        low, high = np.quantile(columns[name], [1e-4, 1 - 1e-4], weights=weights, method="inverted_cdf")
        edges = np.histogram_bin_edges([low, high], _CELLS_PER_AXIS[min(len(continuous), len(_CELLS_PER_AXIS)) - 1])
        labels[name] = CellLabels.from_faces(
            ((edges[:-1] + edges[1:]) / 2).tolist(), [edges[:-1], edges[1:]], is_grid=True
        )
        codes[name] = np.searchsorted(edges[1:-1], columns[name], "right")
    space = StateSpace({name: labels[name] for name in columns})
    space.require_memory(4, "The joint distribution of `targets`")
    return space, np.ravel_multi_index([codes[name] for name in columns], space.shape)


def _find_additive_noise(model: SCM, name: str) -> str | None:
    """Return a noise term with a density that only the equation of `name` uses, and in which it is affine."""
    if name in find_ancestors(model.dependencies, model.dependencies[name]):
        return None
    for noise, distribution in model.noise.items():
        users = [other for other, used in model.dependencies.items() if noise in used]
        if users == [name] and not hasattr(distribution, "pmf") and are_affine([model.equations[name]], [noise])[0]:
            return noise
    return None


def _sample_query(model: SCM, targets: list[Name], given: Values, options: Options) -> Distribution:
    """Sample with likelihood weights for evidence on variables with a density, and by rejection otherwise."""
    rng, likelihoods = np.random.default_rng(options.seed), {}
    for name, value in given.items():
        if is_number(value, math.inf) and (noise := _find_additive_noise(model, name)):
            formula = [model.equations[name]]
            likelihoods[name] = (
                noise,
                substitute_symbols(formula, {noise: 0.0}) + differentiate_expressions(formula, noise),
            )
    clamped = model.do({name: given[name] for name in likelihoods}) if likelihoods else model
    batches, batch_count = list[Array](), 1
    while True:
        while len(batches) < batch_count:
            draws = {name: draw_samples(noise, _BATCH_SIZE, rng) for name, noise in model.noise.items()}
            values = draws | clamped.solve_samples(draws, _BATCH_SIZE)
            weights = np.ones(_BATCH_SIZE) * _match_evidence(values, given)
            for name, (noise, formulas) in likelihoods.items():
                offset, gain = _evaluate_formulas(formulas, values, _BATCH_SIZE)
                if not gain.all():
                    raise Undefined(f"The noise {noise!r} has no effect on {name!r} in some samples. Give an Interval.")
                weights *= model.noise[noise].pdf((given[name] - offset) / gain) / abs(gain)
            batches.append(np.array([weights, *(values[str(name)] for name in targets)])[:, weights > 0])
        weights, *columns = np.hstack(batches)
        growth = 8.0
        if len(weights):
            weights /= weights.sum()
            space, cells = _tabulate_values(dict(zip(targets, columns, strict=True)), weights)
            probabilities, squares = (np.bincount(cells, row, space.size) for row in (weights, weights**2))
            variances = squares * (1 - 2 * probabilities) + probabilities**2 * squares.sum()
            error = 3.5 * math.sqrt(max(variances.max(), 0)) + 6 * squares.sum()  # the last term covers unseen values
            if (growth := (error / (options.sampling_tolerance * probabilities.max())) ** 2) <= 1:
                return Distribution(space, probabilities, error, has_absolute_error=True, method=SAMPLING_METHOD)
        sample_count = batch_count * _BATCH_SIZE
        if sample_count * min(growth, 8) > _MAX_SAMPLE_COUNT:
            raise NotConverged(
                f"{len(weights):,} of {sample_count:,} samples agree with `given`, too few for tolerance="
                f"{options.sampling_tolerance:g}. Use a larger `tolerance` or, as evidence, a wider md.Interval. A "
                "number is evidence only on a discrete variable, or on one with its own additive noise."
            )
        batch_count = math.ceil(batch_count * min(1.2 * growth, 8))
        memory.require_bytes(512 * len(weights) * (len(targets) + 1), "The samples", "Use a larger `tolerance`.")
