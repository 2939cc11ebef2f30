"""Information at a finite horizon: which effects are 0 or infinite, and which estimand the others need."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ....._core.state_space import Name
from ....._discretize.distributions import is_discrete
from ....._discretize.grid.initial_distribution import GridInitialCondition, parse_initial_condition
from ....._discretize.model_reduction import find_model_ancestors
from ....._models.equations.maps import Map
from ....._models.system import System
from ....._quantifiers.base import Quantifier
from ....._quantifiers.definitions import AyPolaniFlow, LiangKleemanFlow, TransferEntropy
from ....._quantifiers.options import Options
from ....._utils.errors import format_names
from ....base import Unsupported, ValueAndError, warn_infinite_effect
from ....grid import preconditions
from ....grid.information import validate_no_exact_copies
from ....grid.preconditions import GridModel
from ..ensemble import InitialSampler
from ..refinement import refine_estimates
from ..variables import find_required_variables, select_roles
from .information_estimands import (
    Arm,
    ConditionalInformation,
    InformationEstimand,
    InterventionalFlow,
    NestedInformation,
    NoiseEntropy,
    SharedFutures,
)

_MAX_REGRESSION_DIMENSION = 4  # of the Ay-Polani flow; beyond it, nested ensembles are more accurate


def compute_information(system: System, quantifiers: Sequence[Quantifier], options: Options) -> list[ValueAndError]:
    """Return each effect from one ensemble. The quantifiers have the same horizon, history and initial condition."""
    model, first = preconditions.convert_to_equations(system), quantifiers[0]
    names = find_required_variables(model, quantifiers)
    initial = parse_initial_condition(model, first.initial).restrict_to(names)
    if not names:
        return [(0.0, 0.0)] * len(quantifiers)
    preconditions.validate_joint_horizon(first.horizon)
    model, rng = preconditions.extract_submodel(model, names), np.random.default_rng(options.seed)
    plans = [_plan_effect(model, initial, quantifier) for quantifier in quantifiers]
    estimands = [plan for plan in plans if not isinstance(plan, float)]
    results: dict[InformationEstimand, ValueAndError] = {}
    if first.horizon == math.inf:  # the mixing test shows that the long run does not depend on the source
        InitialSampler(model, GridInitialCondition(), rng, options.n_jobs)
    elif estimands:
        sampler = InitialSampler(model, initial, rng, options.n_jobs)
        futures = SharedFutures(
            sampler, _list_recorded(model, estimands), np.ravel(first.horizon).tolist(), get_history(first)
        )
        futures.reader_counts = Counter(arm for estimand in estimands for arm in estimand.arms)
        for estimand in estimands:
            estimand.futures = futures
        estimands.sort(key=lambda estimand: estimand.arms[-1].source)  # those of one source read the same arms
        values = refine_estimates(sampler, estimands, options, has_step_bias=model.continuous)
        results = dict(zip(estimands, values, strict=True))
    return [(plan, 0.0) if isinstance(plan, float) else results[plan] for plan in plans]


def get_history(quantifier: Quantifier) -> int:
    return quantifier.history if isinstance(quantifier, TransferEntropy) else 1


def _list_recorded(model: GridModel, estimands: Sequence[InformationEstimand]) -> list[Name]:
    names = {name for estimand in estimands for name in estimand.names}
    return [name for name in model.dynamic_variables if name in names]


def _plan_effect(
    model: GridModel, initial: GridInitialCondition, quantifier: Quantifier
) -> InformationEstimand | float:
    """Return the estimand of `quantifier`, or its value if the equations determine that."""
    history, horizon, time_count = get_history(quantifier), quantifier.horizon, int(np.size(quantifier.horizon))
    if history == math.inf:
        raise Unsupported("it conditions only on a finite `history`")
    constants = set(initial.values) if history == 1 else set()
    source, target, known = select_roles(model, quantifier, constants)
    if not (source and target) or horizon == math.inf:
        return 0.0
    ancestors = preconditions.find_relevant_ancestors(model, target, horizon)
    if ancestors <= {*known} or (not initial.joint_names and preconditions.are_independent(model, source, known)):
        return 0.0
    if quantifier.intervenes_on_source and not quantifier.is_flow and ancestors.isdisjoint(source):
        return 0.0
    try:
        noise_entropy = _analyze_noise(model, quantifier, source, target, known)
    except preconditions.InfiniteEffectError as reason:
        warn_infinite_effect(quantifier, str(reason))
        return math.inf
    if quantifier.is_flow:
        return InterventionalFlow(source, target, time_count, isinstance(quantifier, LiangKleemanFlow))
    conditions, arm = [name for name in known if name not in constants], Arm()
    if isinstance(quantifier, AyPolaniFlow):  # the source is independent, so only the target's ancestors matter
        conditions, arm = [name for name in conditions if name in ancestors], Arm(tuple(source))
        if len(conditions) + len(source) + time_count * len(target) > _MAX_REGRESSION_DIMENSION:
            return NestedInformation(source, target, time_count * len(target))
    if noise_entropy and not {*noise_entropy.parents} <= {*source, *known, *constants}:
        noise_entropy = None
    return ConditionalInformation(
        source, target, conditions, history=history, time_count=time_count, arm=arm, noise_entropy=noise_entropy
    )


def _analyze_noise(
    model: GridModel, quantifier: Quantifier, source: list[str], target: list[str], known: list[str]
) -> NoiseEntropy | None:
    """Raise unless noise gives the target's future a density. Return the transition density, where it is known."""
    is_liang_kleeman = isinstance(quantifier, LiangKleemanFlow)
    if not isinstance(model, Map):
        for name in target:
            ancestors = find_model_ancestors([model], [name])
            if len(preconditions.find_noise_free_variables(model, ancestors)) == len(ancestors):
                raise Unsupported(f"no noise reaches the target {name!r}")
        return None
    if quantifier.horizon == 1 and not is_liang_kleeman:
        validate_no_exact_copies(model, source, target, [] if quantifier.is_flow else known)
    preconditions.validate_continuous_target(model, target, quantifier.horizon)
    if is_liang_kleeman:
        terms = sorted({term for name in target for term in model.compiled.used_noise_terms[name]})
        supports = {term: model.noise[term].support() for term in terms}
        if not terms or any(np.isfinite(supports[term]).any() or is_discrete(model.noise[term]) for term in terms):
            raise Unsupported(
                f"the noise of {format_names(target)} does not cover all real numbers, so the flow may be −inf because "
                "of states that are too rare to sample"
            )
    return NoiseEntropy.find(model, target[0]) if quantifier.horizon == 1 and len(target) == 1 else None
