"""Divergences between two systems, of a natural effect or of a distribution (Chicharro and Ledberg 2012)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._backends.base import Unsupported
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.distribution import evaluate_with_error
from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.distribution import Distribution, align_vectors
from .._core.entropy import compute_jensen_shannon_terms, compute_kl_terms, get_information_unit
from .._core.state_space import Name, Names, Values, to_name_list
from .._models.base import Model
from .._quantifiers.options import SAMPLING_METHOD
from .._quantifiers.result import Effect, create_effect
from .._utils.errors import InputError, Undefined, format_names, make_unknown_error
from .graph import CausalModel
from .natural_effect import list_given_names, list_past_nodes, require_natural_effect, validate_window
from .query import is_static, query

_KIND_HINT = (
    "Two models written as equations are compared only if both are linear with normal noise, or are structural models "
    "with discrete noise. For models with time, compare their chains from md.discretize."
)
_MAX_FILTERED_STATES = 64  # of a fine chain, whose two filters take a few seconds
_MAX_HISTORY_COUNT = 100  # each history is propagated on the fine chain
_DIVERGENCES = {"kl": compute_kl_terms, "js": compute_jensen_shannon_terms}


def natural_effect_change(
    system: CausalModel,
    reference: CausalModel,
    *,
    source: Names,
    target: Names,
    given: Names | Values = (),
    history: float | None = None,
    distinction: str = "js",
    base: float = math.e,
) -> Effect:
    r"""Compute how much the natural causal effect of `source` on `target` differs between two systems.

    .. math:: \sum_y p^*(y) \, D\big(p^*(X \mid y),\ p(X \mid y)\big)

    Here :math:`y` is the source, :math:`X` the target, :math:`p` the distribution in `system` and :math:`p^*`
    that in `reference`.

    Parameters
    ----------
    system, reference : MarkovChain, VAR, LinearSDE, SCM or pgmpy.models.DiscreteBayesianNetwork
        Two systems of the same kind. The natural effect must exist in both.
    source, target : str, tuple or sequence of these
        Names of entire processes, or variables at single times as ``(name, t)``.
    given : str, tuple, sequence of these or mapping, optional
        Variables to condition on, whose values are averaged under the reference, or a mapping from single variables to
        the values to condition on. An entire process is known at the same times as the source.
    history : int or math.inf, optional
        The number of most recent values of the source, or `math.inf` for its entire past. It is required for entire
        processes, and only for them.
    distinction : {"js", "kl"}, default "js"
        The divergence :math:`D`: Jensen-Shannon or Kullback-Leibler.
    base : float, default e
        Logarithm base; 2 gives bits.

    Returns
    -------
    Effect
        A finite history is confounded by earlier values, so the error includes the difference from the result
        for ``history - 1``.

    Raises
    ------
    NoNaturalEffect
        If the natural effect does not exist in one of the systems.
    Undefined
        If the source takes values in `reference` that have probability 0 in `system`. For discrete variables,
        "kl" returns ``inf`` instead.

    References
    ----------
    Chicharro and Ledberg (2012), Eqs. 13 and 21.

    Examples
    --------
    >>> import markovdce as md
    >>> def make_chain(p):
    ...     mechanisms = {"x": (["y"], [[p, 1 - p], [1 - p, p]]), "y": ([], [0.5, 0.5])}
    ...     return md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, mechanisms)
    >>> change = md.natural_effect_change(make_chain(1), make_chain(0.5), source="y", target="x", history=2, base=2)
    >>> round(change.value, 5)
    0.31128
    """
    require_natural_effect(system, source, target, given, context=" in the system")
    require_natural_effect(reference, source, target, given, context=" in the reference")
    sources, targets = to_name_list(source), to_name_list(target)
    steps = validate_window(system, sources + targets, given, history)
    _validate_comparison(system, reference, distinction)
    conditioned, evidence = _split_given(given)
    causes, comparison = sources + conditioned, _Comparison(reference, system, distinction, evidence)
    if steps is None:
        value, error, method = comparison.compute_divergence(causes, targets)
    elif steps == math.inf:
        value, error, method = comparison.compute_whole_past_divergence(causes, targets)
    else:
        effects: list[Name] = [(str(name), 1) for name in targets]
        value, error, method = comparison.compute_divergence(list_past_nodes(causes, steps), effects)
        if math.isfinite(value):
            error += abs(value - comparison.compute_divergence(list_past_nodes(causes, steps - 1), effects)[0])
    return create_effect(value, error, *get_information_unit(base), False, method)


def distribution_change(
    system: CausalModel,
    reference: CausalModel,
    *,
    target: Names,
    given: Names | Values = (),
    history: int | None = None,
    distinction: str = "js",
    base: float = math.e,
) -> Effect:
    r"""Compute how much the distribution of `target` differs between two systems.

    .. math:: D\big(p^*(X),\ p(X)\big)

    Here :math:`X` is the target, :math:`p` the distribution in `system` and :math:`p^*` that in `reference`.

    Parameters
    ----------
    system, reference : MarkovChain, VAR, LinearSDE, SCM or pgmpy.models.DiscreteBayesianNetwork
        Two systems of the same kind.
    target : str, tuple or sequence of these
        Names of entire processes, or variables at single times as ``(name, t)``.
    given : str, tuple, sequence of these or mapping, optional
        Variables to condition on, whose values are averaged under the reference, or a mapping from single variables to
        the values to condition on. An entire process is known at the same times as the target.
    history : int, optional
        The number of successive values of the target. It is required for entire processes, and only for them.
    distinction : {"js", "kl"}, default "js"
        The divergence :math:`D`: Jensen-Shannon or Kullback-Leibler.
    base : float, default e
        Logarithm base; 2 gives bits.

    Returns
    -------
    Effect

    Raises
    ------
    Undefined
        If a stationary distribution is not unique.

    References
    ----------
    Chicharro and Ledberg (2012), Eqs. 16 and 21.

    Examples
    --------
    >>> import markovdce as md
    >>> coin, cycle = md.MarkovChain([[0.5, 0.5]] * 2), md.MarkovChain([[0, 1], [1, 0]])
    >>> md.distribution_change(coin, cycle, target="state", history=3, distinction="kl", base=2).value
    2.0
    """
    targets, (conditioned, evidence) = to_name_list(target), _split_given(given)
    if (steps := validate_window(system, targets, given, history)) == math.inf:
        raise InputError(
            "`history` is inf, but a joint distribution has finitely many variables. Give a number of steps."
        )
    if overlap := [name for name in list_given_names(given) if name in targets]:
        raise InputError(f"{format_names(overlap)} is in both `target` and `given`, which must be disjoint.")
    _validate_comparison(system, reference, distinction)
    if steps is not None:
        targets, conditioned = list_past_nodes(targets, steps), list_past_nodes(conditioned, steps)
    comparison = _Comparison(reference, system, distinction, evidence)
    value, error, method = comparison.compute_divergence(conditioned, targets)
    return create_effect(value, error, *get_information_unit(base), False, method)


def _split_given(given: Names | Values) -> tuple[list[Name], Values]:
    """Return the variables whose values are averaged over, and the evidence."""
    return ([], given) if isinstance(given, Mapping) else (to_name_list(given), {})


def _validate_comparison(system: CausalModel, reference: CausalModel, distinction: str) -> None:
    """Check `distinction` and that both systems are of one kind."""
    if distinction not in _DIVERGENCES:
        raise make_unknown_error("distinction", distinction, _DIVERGENCES)
    kinds = [
        (isinstance(model, Model), is_static(model), getattr(model, "continuous", None))
        for model in (system, reference)
    ]
    if kinds[0] != kinds[1]:
        raise InputError("`system` and `reference` must be of one kind, such as two chains in discrete time.")


class _Comparison(NamedTuple):
    """The methods return the mean divergence of `effects` given `causes`, its error, and the name of the backend."""

    reference: Any
    system: Any
    distinction: str
    evidence: Values

    def compute_divergence(self, causes: list[Name], effects: list[Name]) -> tuple[float, float, str]:
        models = self.reference, self.system
        if isinstance(self.system, Model):
            from .linear_query import compare_gaussian_models

            if (
                result := compare_gaussian_models(models, causes, effects, self.evidence, self.distinction)
            ) is not None:
                return *result, "gaussian"
        # The histograms of sampled equations would have different cells.
        method = "chain" if isinstance(self.system, Model) else "auto"
        try:
            joints: list[Any] = [query(model, causes + effects, given=self.evidence, method=method) for model in models]
        except Unsupported:
            if method == "auto":
                raise
            raise Unsupported(_KIND_HINT) from None
        value, error = evaluate_with_error(lambda p, q: _compare_conditionals(p, q, causes, self.distinction), joints)
        return value, error, SAMPLING_METHOD if any(joint.method == SAMPLING_METHOD for joint in joints) else "chain"

    def compute_whole_past_divergence(self, causes: list[Name], effects: list[Name]) -> tuple[float, float, str]:
        models = self.reference, self.system
        if isinstance(self.system, Model):
            from .linear_query import compare_gaussian_models

            if (result := compare_gaussian_models(models, causes, effects, None, self.distinction)) is None:
                raise Unsupported(_KIND_HINT)
            return *result, "gaussian"
        from .whole_past import compute_whole_past_change

        arguments = causes, effects, _DIVERGENCES[self.distinction]
        value, error, method = compute_whole_past_change(self.reference, self.system, *arguments)
        if math.isinf(value):
            return value, error, method
        next_effects: list[Name] = [(str(name), 1) for name in effects]
        if any(isinstance(x, LumpedChain) for x in models):
            reference, system = (x.reference.chain if isinstance(x, LumpedChain) else x for x in models)
            if max(reference.size, system.size) <= _MAX_FILTERED_STATES:
                fine_value, fine_error, _ = compute_whole_past_change(reference, system, *arguments)
            else:
                fine_value, fine_error = self._extrapolate_history(causes, next_effects)
            error = abs(value - fine_value) + fine_error
        if any(isinstance(x, ApproximateChain) and x.companions and not isinstance(x, LumpedChain) for x in models):
            error += self.compute_divergence(list_past_nodes(causes, 2), next_effects)[1]
        return value, error, method

    def _extrapolate_history(self, causes: list[Name], effects: list[Name]) -> tuple[float, float]:
        """Estimate the value of the entire past on the fine chains, from a long history and from half of it."""
        value_count = max(self.reference.space.get_subspace(causes).size, 2)
        steps = max(int(math.log(_MAX_HISTORY_COUNT, value_count)), 2)
        (short, short_error, _), (long, long_error, _) = (
            self.compute_divergence(list_past_nodes(causes, length), effects) for length in (steps // 2, steps)
        )
        return long, long_error + 2 * (abs(long - short) + abs(long_error - short_error))


def _compare_conditionals(
    first: Distribution, second: Distribution, causes: list[Name], distinction: str
) -> tuple[float, float]:
    space, *joints = align_vectors((first.space, first.probabilities), (second.space, second.probabilities))
    p, q = (joint.reshape(space.get_subspace(causes).size, -1) for joint in joints)
    weights, system_weights = p.sum(axis=1, keepdims=True), q.sum(axis=1, keepdims=True)
    if distinction == "js" and (is_missing := (weights > 0) & (system_weights == 0)).any():
        state = space.get_subspace(causes).get_state_labels(int(is_missing.argmax()))
        raise Undefined(
            f"{state} occurs in `reference` but has probability 0 in `system`, where its natural effect is "
            "therefore undefined. Swap the two systems, or reduce `history`."
        )
    value = float(_DIVERGENCES[distinction](p, q / np.maximum(system_weights, 1e-300) * weights).sum())
    return value, (first.error + second.error) * (1 + value) if math.isfinite(value) else 0.0
