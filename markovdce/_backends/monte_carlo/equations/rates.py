"""Information rates on differential equations: which are 0 or infinite, and which estimand the others need."""

import math
from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np

from ...._discretize.exploration.pilot_simulation import get_noise_mask
from ...._discretize.grid.initial_distribution import GridInitialCondition, parse_initial_condition
from ...._discretize.model_reduction import find_model_ancestors, reduce_model
from ...._discretize.refinement.driver import validate_equations
from ...._models.equations.differential import SDE
from ...._models.system import System
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import FrozenSourceFlow, TransferEntropy
from ...._quantifiers.options import Options
from ...._utils.errors import Undefined, format_names
from ...base import Unsupported, ValueAndError, warn_infinite_effect
from ...grid import preconditions
from ...grid.preconditions import GridModel
from .ensemble import InitialSampler
from .flow_rates import FlowRate
from .information_rates import ConditionalRate, IndependentSourceRate, Signal
from .streaming import Rate, estimate_rates
from .symmetry import Symmetry, find_symmetry
from .variables import find_required_variables, select_roles


class _RatePlanner:
    """Analyses the quantifiers of one batch, which share `model` and `initial`."""

    def __init__(self, model: GridModel, initial: GridInitialCondition) -> None:
        self.model, self.initial, self._signals = model, initial, dict[tuple[str, ...], Signal]()
        self._find_ancestors = cache(lambda name: find_model_ancestors([model], [name]))

    def find_ancestors(self, names: Sequence[str]) -> set[str]:
        return set().union(*map(self._find_ancestors, names))

    def plan_rate(self, quantifier: Quantifier) -> Rate | float:
        """Return the estimand of `quantifier`, or its value if the equations determine that."""
        model, initial, constants = self.model, self.initial, set(self.initial.values)
        source, target, conditioning = select_roles(model, quantifier, constants)
        if not (source and target) or self._are_independent(source, conditioning):
            return 0.0
        estimand: FlowRate | ConditionalRate | IndependentSourceRate
        if quantifier.is_flow:
            if fixed_targets := [name for name in target if name in constants]:
                raise Undefined(
                    f"Under this initial distribution {format_names(fixed_targets)} has no density, so the flow has no "
                    "rate. Give an initial distribution in which all of the target varies."
                )
            estimand = FlowRate(model, source, target, constants, is_frozen=isinstance(quantifier, FrozenSourceFlow))
            return 0.0 if estimand.is_zero else estimand
        if not isinstance(model, SDE) or not any(get_noise_mask(model)):
            raise Unsupported("the equations have no noise")
        if preconditions.find_noise_free_variables(model, target) and self.find_ancestors(target) <= set(conditioning):
            return 0.0
        try:
            signal = Signal.from_target(model, source, target, conditioning, stationary=not initial.names)
        except preconditions.InfiniteEffectError as reason:
            warn_infinite_effect(quantifier, str(reason))
            return math.inf
        if not signal.terms:
            raise Unsupported("no noise acts on the target")
        signal = self._signals.setdefault(tuple(target), signal)  # all sources share the regression on the target
        if quantifier.intervenes_on_source:
            estimand = IndependentSourceRate(signal, source)
        else:
            estimand = ConditionalRate(signal, source, conditioning, constants)
        return 0.0 if estimand.is_zero else estimand

    def _are_independent(self, source: Sequence[str], others: Sequence[str]) -> bool:
        if self.initial.joint_names or not self.find_ancestors(source).isdisjoint(self.find_ancestors(others)):
            return False
        return preconditions.are_independent(self.model, source, others)


def compute_rates(system: System, quantifiers: Sequence[Quantifier], options: Options) -> list[ValueAndError]:
    """Return the rate of each quantifier, from one ensemble."""
    model = preconditions.convert_to_equations(system)
    names = find_required_variables(model, quantifiers)
    initial = parse_initial_condition(model, quantifiers[0].initial).restrict_to(names)
    if not names:
        return [(0.0, 0.0)] * len(quantifiers)
    if initial.names >= names:  # nothing is simulated, so the equations need no noise
        model = validate_equations(reduce_model(model, names))
    else:
        model = preconditions.extract_submodel(model, names)
    symmetry = Symmetry(model.dynamic_variables) if initial.names else find_symmetry(model)
    planner, plans, keys = _RatePlanner(model, initial), dict[Hashable, Rate | float](), list[Hashable]()
    for quantifier in quantifiers:
        given = quantifier.given if isinstance(quantifier, TransferEntropy) else ()
        keys.append((quantifier.name, symmetry.get_canonical_form(quantifier.target, quantifier.source, given)))
        if keys[-1] not in plans:
            plans[keys[-1]] = planner.plan_rate(quantifier)
    results: dict[Hashable, ValueAndError] = {key: (x, 0.0) for key, x in plans.items() if isinstance(x, float)}
    if rates := {key: plan for key, plan in plans.items() if not isinstance(plan, float)}:
        sampler = InitialSampler(model, initial, np.random.default_rng(options.seed), options.n_jobs)
        results |= zip(rates, estimate_rates(sampler, symmetry, list(rates.values()), options), strict=True)
    return [results[key] for key in keys]
