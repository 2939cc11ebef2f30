"""The effects of many sources on many targets, from one set of samples."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...._chain import MarkovChain
from ...._core.state_space import Name
from ...._estimators.sequential import Estimator
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import AverageCausalEffect, AyPolaniFlow, TransferEntropy
from ...._quantifiers.options import Options
from ...._utils.arrays import Array
from ...._utils.errors import Undefined
from ...base import Unsupported, ValueAndError
from ...chain.quantifiers import build_value_masks
from .ay_polani import create_ay_polani_estimator
from .context import InitialSampler, SamplingContext, compute_transient_fraction, find_frozen_axes
from .interventions import iter_intervention_estimators
from .prediction import Predictor, Trajectories, TrajectorySampler
from .transfer_entropy import iter_transfer_estimators

type _Entry = tuple[tuple[list[int] | int, list[int] | int], Estimator[Trajectories]]  # with its [target, source]


class PairSampler:
    """Samples of the effects between subsystems. Pairs that overlap are skipped, and read 0."""

    def __init__(
        self,
        chain: MarkovChain,
        sources: Sequence[list[Name]],
        targets: Sequence[list[Name]],
        options: Options,
        given: Sequence[Name] = (),
    ):
        self._sources, self._targets = sources, targets
        names = [name for group in (*sources, *targets, given) for name in chain.space.include_lagged(group)]
        self._context = SamplingContext.create(chain, names, options)

    def compute_effects(self, template: Quantifier) -> tuple[Array, Array]:
        """Return the values [target, source, component] and errors [target, source] of the quantifier `template`."""
        context, shape = self._context, (len(self._targets), len(self._sources))
        simulator, initial = context.simulator, context.create_initial_sampler(template.initial)
        predictor = Predictor(simulator, template.horizon)
        values, errors = np.zeros((*shape, self._count_components(predictor, template))), np.zeros(shape)
        if template.initial is None:
            self._validate_not_absorbed(initial)
        if template.horizon == math.inf:
            varied = {axis for source in self._sources for axis in simulator.get_axes(source)}
            transient = context.find_transient(initial, sorted(varied) if template.intervenes_on_source else ())
            if transient is None:  # if trajectories mix, the long run does not depend on the initial state
                if template.intervenes_on_source and not varied.isdisjoint(find_frozen_axes(simulator)):
                    raise Unsupported("it cannot verify the long run for each value of a source that never changes")
                fixed = context.chain.get_fixed_values()
                sources = [
                    simulator.get_axes(name for name in source if name not in fixed)
                    for source in (self._sources if template.intervenes_on_source else ())
                ]
                context.get_stationary_sampler(initial.initial, sources)
                return values, errors
            predictor = Predictor(simulator, template.horizon, transient)
        entries = list(self._iter_estimators(predictor, template, initial))
        history = template.history if isinstance(template, TransferEntropy) else 1
        sampler = TrajectorySampler(initial, predictor, history, context.options.n_jobs)
        for (index, _), result in zip(entries, context.estimate(sampler, [item for _, item in entries]), strict=True):
            values[index], errors[index] = result
        return values, errors

    def _count_components(self, predictor: Predictor, template: Quantifier) -> int:
        """Return the length of a value. For an average effect, raise if it is undefined for some pair."""
        if not isinstance(template, AverageCausalEffect):
            return 1
        for source in self._sources:
            if not self._context.chain.get_fixed_values().keys() >= set(source):
                build_value_masks(
                    self._context.chain.space.get_subspace(source), template, self._context.chain.get_fixed_values()
                )
        for name in {name for target in self._targets for name in target}:
            self._context.chain.space.get_subspace([name]).get_coordinates()
        return len(self._targets[0]) * len(predictor.times)

    def _validate_not_absorbed(self, initial: InitialSampler) -> None:
        context = self._context
        if initial.stationary and len(context.simulator.axes) == len(context.chain.space.names):
            escape_simulator, states = context.escape_simulator, initial.stationary.ensemble.states[0]
            if escape_simulator and not compute_transient_fraction(escape_simulator, states, context.rng):
                raise Undefined(
                    "Every trajectory ends in one absorbing state, where every effect reads 0. Give `initial`, as in "
                    "initial='uniform', or for a Boolean network some `noise`, such as 0.01."
                )

    def _iter_estimators(self, predictor: Predictor, template: Quantifier, initial: InitialSampler) -> Iterator[_Entry]:
        chain, simulator = self._context.chain, predictor.simulator
        has_lags = template.intervenes_on_source and not isinstance(template, AverageCausalEffect)
        sources = [
            simulator.get_axes(chain.space.include_lagged(names) if has_lags else names) for names in self._sources
        ]
        targets = [simulator.get_axes(names) for names in self._targets]
        fixed = {chain.space.axis[name] for name in chain.get_fixed_values()}
        columns = [column for column, source in enumerate(sources) if not fixed.issuperset(source)]
        if isinstance(template, TransferEntropy):
            given = simulator.get_axes(template.given)
            for row, target in enumerate(targets):
                others = [column for column in columns if sources[column] != target]
                arguments = predictor, target, given, template.history, [sources[column] for column in others]
                for indices, estimator in iter_transfer_estimators(*arguments):
                    yield (row, [others[index] for index in indices]), estimator
            return
        ancestors = list(map(predictor.find_ancestors, targets))
        for column in columns:
            source = sources[column]
            rows = [
                row
                for row, axes in enumerate(ancestors)
                if not axes.isdisjoint(source) and targets[row][0] not in source
            ]
            affected = [targets[row] for row in rows]
            if rows and isinstance(template, AyPolaniFlow):
                tolerance = self._context.options.sampling_tolerance
                yield (rows, column), create_ay_polani_estimator(predictor, source, affected, tolerance)
            elif rows:
                for indices, estimator in iter_intervention_estimators(
                    predictor, template, initial.initial, chain.get_fixed_values(), source, affected
                ):
                    yield ([rows[index] for index in indices], column), estimator


def compute_pair_effect(chain: MarkovChain, quantifier: Quantifier, options: Options) -> ValueAndError:
    given = quantifier.given if isinstance(quantifier, TransferEntropy) else ()
    values, errors = PairSampler(chain, [quantifier.source], [quantifier.target], options, given).compute_effects(
        quantifier
    )
    return values[0, 0], errors.item()
