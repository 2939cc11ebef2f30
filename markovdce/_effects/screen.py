"""Screens: the means of targets under many permanent interventions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import replace
from itertools import combinations
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._backends.base import Unsupported
from .._backends.selection import selects_trajectory
from .._chain import MarkovChain
from .._chain.initial_distribution import factorize_initial, format_stationary_hint, multiply_on_support
from .._chain.mechanisms.ancestral_submodel import get_parent_graph, is_positive, select_ancestors
from .._chain.pgmpy_adapter import is_network
from .._core.dependencies import find_ancestors
from .._core.initial import STATIONARY, InitialCondition
from .._core.state_space import Name, Names
from .._models.linear import LinearSystem
from .._models.system import System, validate_system
from .._quantifiers.definitions import TargetMean
from .._quantifiers.options import SAMPLING_METHOD, TRAJECTORY_METHOD, Options
from .._utils import memory
from .._utils.arguments import format_distribution, is_distribution, validate_mapping
from .._utils.errors import Error, InputError, TooLarge, emit_note, format_names, make_unknown_error
from .._utils.progress import track_progress
from .dispatch import dispatch_effects
from .networks import iter_network_screen_rows, list_network_interventions, validate_static_arguments

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["intervention", "target", "baseline", "value", "change", "error", "method"]
SCREEN_KINDS = ("knockout", "overexpression", "double_knockout", "each_label", "reaction_knockout")
_INEXACT_METHODS = (SAMPLING_METHOD, TRAJECTORY_METHOD)  # a row has that of its baseline, whatever its value used


class _Means(NamedTuple):
    estimates: dict[Name, tuple[float, float]]  # the value and the error of each target
    method: str
    failure: Error | None = None  # the cause of the first NaN


def screen_interventions(
    system: System,
    interventions: str | Iterable[Mapping[str, Any]] = "knockout",
    *,
    target: Names | None = None,
    horizon: float = math.inf,
    initial: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Compute how each of many permanent interventions changes the means of the targets.

    Every run starts from the initial distribution of the unperturbed `system`, and its intervention applies from
    time 0.

    Parameters
    ----------
    system : MarkovChain, model or pgmpy.models.DiscreteBayesianNetwork
        The unperturbed system. In a Bayesian network, a target whose labels are not numbers has one row for the
        probability of each label.
    interventions : str or iterable of mappings, default "knockout"
        "knockout" sets each variable to 0, "overexpression" sets each to its highest label, "each_label" sets each to
        each of its labels, and "double_knockout" sets each pair to 0. These omit compartments and the variables that
        `do` already sets. "reaction_knockout" sets the rate of each reaction of a network to 0. A mapping gives the
        values of variables, as in `do`, of parameters, or of the rates of reactions.
    target : str or sequence of str, optional
        The variables whose means are reported. The default is all variables.
    horizon : float, default inf
        The time of the means. The default is the long-run average.
    initial : InitialCondition, Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution of `system`, or the start of a
        deterministic model.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend.
    tolerance : float, optional
        The relative error to reach. The default depends on the backend.
    seed : int or None, default 0
        The seed of the random number generator when sampling.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores.

    Returns
    -------
    pandas.DataFrame
        One row for each intervention and target, with the columns intervention, target, baseline, value, change
        (value minus baseline), error and method. The error covers the value and the change. On a deterministic model,
        a value that does not exist, as in the long run of an oscillation, is NaN, with a note.

    Raises
    ------
    Undefined
        If `initial` omits a variable and the stationary distribution is not unique, or if no value exists.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.5, 0.5])})
    >>> md.screen_interventions(copy, "knockout", target="x")[["intervention", "baseline", "value"]]
      intervention  baseline  value
    0          x=0       0.5    0.0
    1          y=0       0.5    0.0
    """
    options = Options(method=method, requested_tolerance=tolerance, seed=seed, n_jobs=n_jobs)
    columns = compute_screen_columns(system, interventions, target, horizon, initial, options)
    import pandas as pd

    return pd.DataFrame(columns)


def compute_screen_columns(
    system: System, interventions: Any, target: Any, horizon: Any, initial: Any, options: Options
) -> dict[str, list[Any]]:
    """Compute the columns of `screen_interventions`."""
    if is_network(system):
        validate_static_arguments(None if horizon == math.inf else horizon, initial, options.method)
        labelled = ((_format_setting(setting), setting) for setting in _list_interventions(system, interventions))
        return _convert_to_columns(list(iter_network_screen_rows(system, labelled, target)))
    names = list(validate_system(system).variables) if target is None else target
    quantifier = TargetMean(target=names, horizon=horizon, initial=initial).validate(system)
    settings = _list_interventions(system, interventions)
    memory.require_bytes(
        400 * len(settings) * len(quantifier.target), "This screen", "Name fewer variables in `target`."
    )
    if isinstance(system, MarkovChain) and system.interventions and initial is None and horizon != math.inf:
        quantifier = replace(quantifier, initial=system.parse_initial({}))  # as in each run, `do` redraws at time 0
    baseline = _compute_means(system, quantifier, options)
    initial, rows = quantifier.initial or InitialCondition(), []
    is_sampled = baseline.method == SAMPLING_METHOD and horizon != math.inf
    if is_sampled and isinstance(system, MarkovChain) and factorize_initial(system, initial).stationary:
        quantifier, options = (
            replace(quantifier, initial=initial, unperturbed=system),
            replace(options, method=SAMPLING_METHOD),
        )
    else:
        is_approximation = options.method == "auto" and getattr(system, "counts_molecules", False)
        uses_start = baseline.method == TRAJECTORY_METHOD and not is_approximation
        quantifier = replace(quantifier, initial=_detach_initial(system, quantifier, uses_start))
    ancestors, failures = _find_target_ancestors(system, quantifier.target), {}
    for setting in track_progress(settings, "Interventions", len(settings)):
        label = _format_setting(setting)
        known = {name: (baseline.estimates[name][0], 0.0) for name in ancestors if ancestors[name].isdisjoint(setting)}
        perturbed, fixed_values = _apply_intervention(system, setting, label)
        known |= {name: (value, 0.0) for name, value in fixed_values.items()}
        remaining, means = [name for name in quantifier.target if name not in known], _Means({}, baseline.method)
        try:
            if remaining:
                means = _compute_means(perturbed, replace(quantifier, target=remaining).validate(perturbed), options)
        except Error as error:
            if not (baseline.method == TRAJECTORY_METHOD and getattr(system, "is_deterministic", False)):
                raise _add_label(error, label) from None
            means = _Means(dict.fromkeys(remaining, (math.nan, math.nan)), baseline.method, error)
        if means.failure:
            failures[label] = _add_label(means.failure, label)
        used_method = baseline.method if baseline.method in _INEXACT_METHODS else means.method
        for name, (old, old_error) in baseline.estimates.items():
            new, new_error = known.get(name) or means.estimates[name]
            rows.append((label, name, old, new, new - old, old_error + new_error, used_method))
    columns = _convert_to_columns(rows)
    if failure := baseline.failure or next(iter(failures.values()), None):
        if (missing_count := int(np.isnan(columns["change"]).sum())) == len(rows):
            raise failure
        origin = "without any intervention" if baseline.failure else f"under {format_names(list(failures))}"
        emit_note(f"{missing_count:,} of {len(rows):,} changes are NaN, as a mean is missing {origin}. {failure}")
    return columns


def _add_label(error: Error, label: str) -> Error:
    return type(error)(f"Under the intervention {label}: {error}")


def _convert_to_columns(rows: list[Any]) -> dict[str, list[Any]]:
    return {name: [row[index] for row in rows] for index, name in enumerate(COLUMNS)}


def _format_setting(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{x}={format_distribution(v) if is_distribution(v) else v}" for x, v in setting.items())


def _list_interventions(system: Any, interventions: Any) -> list[dict[Any, Any]]:
    if not isinstance(interventions, str):
        known_names = [*system] if is_network(system) else [*system.variables, *list_mechanism_names(system)]
        items = (
            interventions
            if isinstance(interventions, Iterable) and not isinstance(interventions, Mapping)
            else [interventions]
        )
        settings = [validate_mapping(item, "interventions", known_names, "variable or parameter") for item in items]
        if not settings or not all(settings):
            raise InputError("`interventions` must have one or more non-empty dicts, such as [{'x': 0}].")
        return settings
    if interventions not in SCREEN_KINDS:
        raise make_unknown_error("screen", interventions, SCREEN_KINDS)
    if interventions == "reaction_knockout":
        if not (reactions := getattr(system, "parsed_reactions", None)):
            raise InputError(f"This {type(system).__name__} has no reactions. Use the screen 'knockout'.")
        return [{name: 0 if _select_reaction_rates(system, {name: 0}) else "; 0"} for name in reactions]
    if is_network(system):
        return list_network_interventions(system, interventions)
    intervened = system.interventions if isinstance(system, MarkovChain) else system.intervened_variables
    compartments = set(getattr(system, "species_compartments", {}).values())  # their sizes cannot be 0
    names = [name for name in system.variables if name not in intervened and name not in compartments]
    if interventions in ("knockout", "double_knockout"):
        return [dict.fromkeys(group, 0) for group in combinations(names, 1 if interventions == "knockout" else 2)]
    if not isinstance(system, MarkovChain):
        raise InputError(
            "A continuous variable has no labels or highest level. Give `interventions` as dicts, such as [{'x': 10}]."
        )
    if interventions == "each_label":
        return [{name: label} for name in names for label in system.variables[name]]
    return [
        {name: max(system.variables[name]) if system.space.is_numeric(name) else system.variables[name][-1]}
        for name in names
    ]


def _find_target_ancestors(system: System, targets: Iterable[Name]) -> dict[Name, set[str]]:
    """Return each target's ancestors, including itself. The result is empty unless `system` has mechanisms."""
    if not isinstance(system, MarkovChain) or system.mechanisms is None:
        return {}
    graph = get_parent_graph(system.mechanisms.definitions)
    return {name: find_ancestors(graph, [name if isinstance(name, str) else name[0]]) for name in targets}


def list_mechanism_names(system: object) -> list[str]:
    """Return the parameters and the reactions, which an intervention can set as well as the variables."""
    return [*getattr(system, "parameters", ()), *getattr(system, "parsed_reactions", ())]


def _select_reaction_rates(system: Any, setting: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `setting` that replace rates, in the notation of `with_equations`.

    A name that is also a variable or a parameter denotes its reaction only with that notation, as in "; 0".
    """
    if not (names := [name for name in setting if name in getattr(system, "parsed_reactions", ())]):
        return {}
    from .._models.reactions.parsing import is_reaction

    shadowed = {*system.variables, *system.parameters} - system.flux_variables
    return {
        name: rate if is_reaction(rate) or callable(rate) else f"; {rate}"
        for name in names
        if is_reaction(rate := setting[name]) or name not in shadowed
    }


def _apply_intervention(system: Any, setting: Mapping[str, Any], label: str) -> tuple[System, dict[str, float]]:
    """Return the perturbed system, and the variables that it sets to a number."""
    rates = _select_reaction_rates(system, setting)
    variables = {name: value for name, value in setting.items() if name in system.variables and name not in rates}
    try:
        system = system.with_equations(rates) if rates else system
        if parameters := {name: value for name, value in setting.items() if name not in variables | rates}:
            system = system.with_parameters(parameters)
        system = system.do(variables) if variables else system
    except Error as error:
        raise _add_label(error, label) from None
    return system, {name: float(value) for name, value in variables.items() if isinstance(value, Real)}


def _compute_means(system: System, quantifier: TargetMean, options: Options) -> _Means:
    if selects_trajectory(system, quantifier, options.method):  # species of different size need separate errors
        from .._backends.trajectory.backend import compute_mean_table

        with suppress(Unsupported):
            values, errors, failure = compute_mean_table(system, quantifier, options)  # type: ignore[arg-type]
            estimates = zip(values.tolist(), errors.tolist(), strict=True)
            return _Means(dict(zip(quantifier.target, estimates, strict=True)), TRAJECTORY_METHOD, failure)
    (effect,) = dispatch_effects(system, [quantifier], options)
    means = zip(quantifier.target, np.ravel(effect.value).tolist(), strict=True)
    return _Means({name: (value, effect.error) for name, value in means}, effect.method)


def _detach_initial(system: System, quantifier: TargetMean, uses_start: bool) -> InitialCondition | None:
    """Return the initial condition without a reference to the stationary distribution, which interventions change."""
    initial = quantifier.initial or InitialCondition()
    if uses_start:
        return replace(initial, values={**_get_start_values(system), **initial.values})
    if initial.rest != STATIONARY:
        return initial
    if isinstance(system, MarkovChain):
        return _detach_chain_initial(system, quantifier)
    if isinstance(system, LinearSystem):
        return InitialCondition(joint=system.propagate(initial, 0))
    omitted = [
        name for name in system.variables if name not in initial.values and name not in system.intervened_variables
    ]
    if omitted and initial.joint is None and quantifier.horizon != math.inf:
        alternative = "use initial='start'" if hasattr(system, "counts_molecules") else "screen md.discretize(model)"
        raise InputError(
            "At a finite `horizon`, a screen of stochastic equations needs the initial values of "
            f"{format_names(omitted)}. Add them to `initial`, or {alternative}."
        )
    return quantifier.initial


def _get_start_values(model: Any) -> dict[str, float]:
    """Return the start of the unperturbed model, which an intervention could change through an initial assignment."""
    from .._backends.trajectory.backend import get_initial_unit

    return {name: value * get_initial_unit(model, name) for name, value in model.start.items()}


def _detach_chain_initial(chain: MarkovChain, quantifier: TargetMean) -> InitialCondition | None:
    factors = factorize_initial(chain, quantifier.initial)
    omitted, initial = factors.stationary, quantifier.initial or InitialCondition()
    if chain.mechanisms is not None and chain.space.names == chain.space.visible:
        ancestors = select_ancestors(chain.mechanisms.definitions, quantifier.target)
        noisy = (is_positive(rule) or name in chain.interventions for name, (_, rule) in ancestors.items())
        if quantifier.horizon == math.inf and all(noisy):
            return None  # every perturbed system forgets its start
        omitted = [name for name in omitted if name in ancestors]
    if not omitted:
        return replace(initial, rest="uniform") if factors.stationary else initial
    try:
        submodel = chain.restrict_to_ancestors(omitted, stationary=True)
        submodel.require_stationary(format_stationary_hint(omitted))
    except TooLarge as error:
        raise TooLarge(
            f"The interventions start from the unperturbed stationary distribution, which is too large. {error} "
            "Give `initial` for every variable, as in md.InitialCondition(rest=0)."
        ) from None
    stationary = submodel.stationary().marginal(omitted)
    joint = multiply_on_support([factors.joint, stationary]) if factors.joint else stationary
    return InitialCondition(initial.values, "uniform", joint=joint)  # the remaining variables affect no target
