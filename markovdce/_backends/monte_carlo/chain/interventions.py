"""The Liang-Kleeman flow, the frozen-source flow and the average effect, from one arm for each value of the source.

The arms start from the same sampled states and have common noise, so their differences have a small variance.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...._chain.initial_distribution import FactoredInitial
from ...._core.entropy import compute_entropy
from ...._core.state_space import Name
from ...._estimators.jackknife import create_pseudo_counts
from ...._estimators.sequential import Estimator
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import AverageCausalEffect, FrozenSourceFlow, LiangKleemanFlow
from ...._utils.arrays import Array
from ...chain.distinctions import compute_entropy_derivative
from ...chain.quantifiers import build_value_masks
from ..bit_parallel.counting import BATCH_WORDS, validate_cell_count
from .prediction import Predictor, Trajectories, count_values

ARM_WORK = 100 * BATCH_WORDS  # of reading one target in one arm
_MIN_RELATIVE_SCALE = 0.05  # of the target's range, for a target that is almost constant


class _Tables(NamedTuple):
    references: Array  # [..., arm, outcome]
    natural: Array  # [..., outcome], without an intervention
    initial: Array  # [..., source value, target value]


def list_settings(predictor: Predictor, source: list[int]) -> list[dict[int, int]]:
    """Return the values of `source`, in C order."""
    sizes = [predictor.simulator.sizes[axis] for axis in source]
    validate_cell_count(math.prod(sizes))
    return [dict(zip(source, levels, strict=True)) for levels in product(*map(range, sizes))]


def compute_mean_scales(probabilities: Array, points: Array) -> Array:
    """Return the scale of the tolerance of a mean: the largest standard deviation of a column of `points`."""
    centered = points - points.mean(axis=0)
    variances = probabilities @ centered**2 - (probabilities @ centered) ** 2
    return np.sqrt(np.maximum(variances, (_MIN_RELATIVE_SCALE * np.ptp(points, axis=0)) ** 2).max(axis=-1))


@dataclass(frozen=True)
class _Comparison:
    """The effects of one source on several targets with equal labels."""

    predictor: Predictor
    source: list[int]
    targets: list[list[int]]
    settings: list[dict[int, int]]
    initial_shape: tuple[int, int]
    points: Array | None  # the coordinates of the outcomes, for an average effect

    def accumulate_tables(self, samples: Trajectories, items: Array, rng: np.random.Generator) -> Array:
        present, predictor, targets = samples.history[-1], self.predictor, [self.targets[item] for item in items]
        arms = (predictor.run_trajectories(present.intervene(values), samples.seed) for values in self.settings)
        tables = [[predictor.sum_outcomes(future, target) for target in targets] for future in arms]
        tables.append([predictor.sum_outcomes(samples.future, target) for target in targets])
        tables.append([count_values(present, self.source + target) for target in targets])
        return np.concatenate(tables, axis=-1).swapaxes(0, 1)

    def split_tables(self, sums: Array) -> _Tables:
        outcomes, initial = np.split(sums, [-math.prod(self.initial_shape)], axis=-1)
        outcomes = outcomes.reshape(*sums.shape[:-1], len(self.settings) + 1, -1)
        count = initial.sum(axis=-1, keepdims=True)
        outcomes = outcomes / (count[..., None] if self.predictor.is_rate else outcomes.sum(axis=-1, keepdims=True))
        return _Tables(
            outcomes[..., :-1, :],
            outcomes[..., -1, :],
            (initial / count).reshape(*sums.shape[:-1], *self.initial_shape),
        )

    def compute_liang_kleeman_flow(self, sums: Array) -> Array:
        references, natural, initial = self.split_tables(sums)
        size = self.initial_shape[1]
        constant_paths = np.arange(size) * sum(size**step for step in range(len(self.predictor.times)))
        references, natural = references[..., constant_paths], natural[..., None, constant_paths]
        if self.predictor.is_rate:
            terms = initial / initial.sum(axis=-2, keepdims=True) * (references - natural)
        else:
            terms = initial * np.log(references / natural)
        return np.where((initial > 0) & (references != natural), terms, 0).sum(axis=(-2, -1))[..., None]

    def compute_frozen_source_flow(self, sums: Array) -> Array:
        references, natural, initial = self.split_tables(sums)
        weights = initial.sum(axis=-1)
        if self.predictor.is_rate:
            differentiate = np.vectorize(compute_entropy_derivative, [float], signature="(k),(y,k),(k),(y)->()")
            return np.asarray(differentiate(initial.sum(axis=-2), references, natural, weights))[..., None]
        return np.asarray(compute_entropy(natural) - (weights * compute_entropy(references)).sum(axis=-1))[..., None]

    def compute_average_effect(self, sums: Array) -> Array:
        assert self.points is not None
        references = self.split_tables(sums).references
        return np.asarray((references[..., 1, :] - references[..., 0, :]) @ (self.points - self.points.mean(axis=0)))

    def compute_scales(self, total: Array) -> Array | float:
        if self.points is None:
            return 1.0
        tables = self.split_tables(total)
        return compute_mean_scales(
            tables.initial.sum(axis=-2) if self.predictor.is_rate else tables.natural, self.points
        )


_FORMULAS: dict[type[Quantifier], Callable[[_Comparison, Array], Array]] = {
    LiangKleemanFlow: _Comparison.compute_liang_kleeman_flow,
    FrozenSourceFlow: _Comparison.compute_frozen_source_flow,
    AverageCausalEffect: _Comparison.compute_average_effect,
}


def iter_intervention_estimators(
    predictor: Predictor,
    quantifier: Quantifier,
    initial: FactoredInitial,
    fixed: Mapping[str, Any],
    source: list[int],
    targets: list[list[int]],
) -> Iterator[tuple[list[int], Estimator[Trajectories]]]:
    """Yield estimators, each with the indices in `targets` of its items."""
    space, settings = predictor.simulator.space, list_settings(predictor, source)
    source_names = [space.names[axis] for axis in source]
    source_count, is_mean = len(settings), isinstance(quantifier, AverageCausalEffect)
    if isinstance(quantifier, AverageCausalEffect):
        settings = [
            settings[mask.argmax()] for mask in build_value_masks(space.get_subspace(source_names), quantifier, fixed)
        ]
    indices_by_key: dict[object, list[int]] = {}
    for index, target in enumerate(targets):
        key = tuple(
            (
                tuple(space.labels[space.names[axis]]),
                *_get_support(initial, space.names[axis], predictor.simulator.sizes[axis]),
            )
            for axis in target
        )
        indices_by_key.setdefault((key, predictor.get_rate_bound(target)), []).append(index)
    for indices in indices_by_key.values():
        names = [space.names[axis] for axis in targets[indices[0]]]
        shape = len(settings) + 1, predictor.count_outcomes(targets[indices[0]])
        initial_shape = source_count, space.get_subspace(names).size
        validate_cell_count(math.prod(shape) + math.prod(initial_shape))
        points = predictor.build_outcome_space(names).get_coordinates() if is_mean else None
        comparison = _Comparison(
            predictor, source, [targets[index] for index in indices], settings, initial_shape, points
        )
        support = reduce(
            np.kron, (_get_support(initial, name, len(space.labels[name])) for name in source_names + names)
        )
        pseudo_counts = (
            create_pseudo_counts(shape).reshape(2, -1) * predictor.get_rate_bound(targets[indices[0]]),
            create_pseudo_counts(initial_shape).reshape(2, -1) * support,
        )
        yield (
            indices,
            Estimator(
                accumulate=comparison.accumulate_tables,
                evaluate=partial(_FORMULAS[type(quantifier)], comparison),
                pseudo_counts=np.hstack(pseudo_counts),
                item_count=len(indices),
                shared_work=len(settings) * predictor.batch_work,
                item_work=shape[0] * ARM_WORK,
                compute_scales=comparison.compute_scales,
            ),
        )


def _get_support(initial: FactoredInitial, name: Name, size: int) -> Array:
    """Return the mask of the values that `name` can have at time 0."""
    return initial.marginals.get(name, np.ones(size)) > 0
