"""Queries on, and comparisons of, linear Gaussian systems, however they are written."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from .._backends.base import Unsupported
from .._backends.gaussian.linear_form import find_linear_forms, restrict_initial
from .._backends.gaussian.prediction import evaluate_with_error
from .._core.state_space import Name, Values, split_intervals
from .._models.base import Model
from .._models.equations.scm import SCM
from .._models.linear import LinearSystem
from .._models.linear.gaussian import Gaussian
from .._models.linear.validation import convert_to_scipy
from .._utils.arguments import FrozenDistribution
from .gaussian import (
    compute_conditional_divergence,
    compute_joint_gaussian,
    compute_whole_past_divergence,
    condition_gaussian,
)
from .structural_query import find_structural_gaussian
from .time_indexed_nodes import TimedQuery, validate_nodes

_STRUCTURAL_ERROR = 1e-10


def query_linear_system(model: Model, request: TimedQuery, start: Any) -> FrozenDistribution:
    """Query `model`, which has the permanent interventions. Raise Unsupported unless the result is Gaussian."""
    given = request.timed_given | request.long_run_given
    if any(split_intervals(value)[0] for value in given.values()):
        raise Unsupported("evidence in an Interval does not leave the distribution Gaussian")
    nodes = [*request.targets, *given]
    (system,) = find_linear_forms([model], [x if isinstance(x, str) else x[0] for x in (*nodes, *request.timed_do)])
    if system is not model and not system.noise.any():
        raise Unsupported("the equations have no noise")
    joint = compute_joint_gaussian(system, nodes, request.timed_do, restrict_initial(start, model, system))
    return convert_to_scipy(condition_gaussian(joint, given))


def compare_gaussian_models(
    models: Sequence[Any], causes: list[Name], effects: list[Name], evidence: Values | None, distinction: str
) -> tuple[float, float] | None:
    """Return the mean divergence of `effects` given `causes` and its error, or None unless both `models` are Gaussian.

    The first model is the reference. Without `evidence`, `causes` stands for their entire past.
    """
    nodes = [*causes, *effects, *(evidence or ())]

    def compare_joints(joints: Iterable[Gaussian]) -> float:
        first, second = (condition_gaussian(joint, evidence or {}) for joint in joints)
        return compute_conditional_divergence(first, second, causes, distinction)

    def compare_systems(*systems: LinearSystem) -> float:
        if evidence is None:
            return compute_whole_past_divergence(systems[0], systems[1], causes, effects, distinction)
        return compare_joints(compute_joint_gaussian(system, nodes) for system in systems)

    if isinstance(models[0], SCM):
        joints = [joint for model in models if (joint := find_structural_gaussian(model, nodes)) is not None]
        if len(joints) < len(models):
            return None
        return (value := compare_joints(joints)), _STRUCTURAL_ERROR * (1 + value) if math.isfinite(value) else 0.0
    for model in models:
        validate_nodes(nodes, model.variables, model.continuous, "target")
    try:
        systems = find_linear_forms(models, [node if isinstance(node, str) else node[0] for node in nodes])
    except Unsupported:
        return None
    return evaluate_with_error(compare_systems, *systems)
