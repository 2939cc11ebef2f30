"""Effects between all pairs of variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from .._backends.base import Cost
from .._backends.selection import MAX_EXACT_OPERATION_COUNT, estimate_exact_cost, has_whole_past, run_with_fallback
from .._core.horizon import Horizon, parse_horizon
from .._core.state_space import Name, Names
from .._models.base import Model
from .._models.system import System, resolve_variables, validate_system
from .._quantifiers.base import Quantifier
from .._quantifiers.definitions import PAIRWISE_QUANTIFIERS, TransferEntropy
from .._quantifiers.options import SAMPLING_METHOD, TRAJECTORY_METHOD, Options
from .._quantifiers.result import Effect
from .._utils.errors import InputError, NotConverged, TooLarge, Undefined, format_names, make_unknown_error
from .._utils.progress import open_progress_bar
from .array_tables import VECTOR_MESSAGE, compute_derivative_rows, compute_linear_rows, sample_effect_rows
from .dispatch import dispatch_effects

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["source", "target", "quantifier", "horizon", "value", "error", "unit", "method"]
_PAIR_OPERATION_COUNT = 10**5  # the interpreter's time for one exact effect, in operations


def effects(
    system: System,
    quantifiers: str | Iterable[str] = ("transfer_entropy",),
    horizons: Horizon | Iterable[Horizon] | None = None,
    base: float = math.e,
    *,
    initial: Any = None,
    source: Names | None = None,
    target: Names | None = None,
    history: float = 1,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Compute the effects between all ordered pairs of variables.

    The pairs share their stationary distribution, responses and grids, so this is faster than one call for each.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    quantifiers : str or iterable of str, default "transfer_entropy"
        The names of the effect functions.
    horizons : horizon or iterable of horizons, optional
        A tuple inside the list is a joint future. The variance effect and Granger causality keep their default.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    source, target : str or sequence of str, optional
        Keep only the pairs from, or to, these variables.
    history : int or math.inf, default 1
        The number of past steps of the source and the target in the transfer entropy; inf is the entire past.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    pandas.DataFrame
        The columns are source, target, quantifier, horizon, value, error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms(
    ...     {"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.5, 0.5])})
    >>> md.effects(copy, base=2)[["source", "target", "value", "unit"]]
      source target  value  unit
    0      x      y    0.0  bits
    1      y      x    1.0  bits
    """
    rows = compute_effect_rows(**locals())
    import pandas as pd

    return pd.DataFrame(convert_to_columns(rows))


def convert_to_columns(rows: list[tuple[Any, ...]]) -> dict[str, list[Any]]:
    return {name: list(map(itemgetter(index), rows)) for index, name in enumerate(COLUMNS)}


def parse_quantifier_names(quantifiers: str | Iterable[str]) -> list[str]:
    names = list(dict.fromkeys([quantifiers] if isinstance(quantifiers, str) else quantifiers))
    for name in names or [""]:
        if name not in PAIRWISE_QUANTIFIERS:
            raise make_unknown_error("quantifier", name, PAIRWISE_QUANTIFIERS, " for all pairs")
    return names


def compute_effect_rows(
    system: System,
    quantifiers: str | Iterable[str],
    horizons: Any,
    base: float,
    *,
    initial: Any = None,
    source: Names | None = None,
    target: Names | None = None,
    history: float = 1,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    skip: Callable[[str, Exception], None] | None = None,
) -> list[tuple[Any, ...]]:
    """Compute the rows of `effects`. With `skip`, a failing quantifier after the first is passed to it and omitted."""
    names, sources = parse_quantifier_names(quantifiers), _list_sources(validate_system(system), source, target, method)
    options = Options(method=method, requested_tolerance=tolerance, base=base, seed=seed, n_jobs=n_jobs)
    templates = _create_templates(system, names, horizons, initial, history, sources)

    if derivative_rows := compute_derivative_rows(system, templates, sources, options, skip):
        return derivative_rows
    linear_rows = compute_linear_rows(system, templates, sources, options)
    known_rows = [row for row in linear_rows if not math.isnan(row[4])]
    if len(known_rows) == len(templates) * sum(map(len, sources.values())):
        return known_rows

    def compute_rows(resolved: Options) -> list[tuple[Any, ...]]:
        omissions: dict[str, Exception] = {}
        compute_exact = partial(_compute_exact_rows, known_rows=known_rows)
        is_shared_sample = resolved.method == SAMPLING_METHOD and not has_whole_past(templates)
        compute: Any = sample_effect_rows if is_shared_sample else compute_exact
        rows = compute(system, templates, sources, resolved, omissions if skip else None)
        for name, error in omissions.items():
            skip(name, error)  # type: ignore[misc]
        return rows

    if has_whole_past(templates):  # the dispatch selects the method for each pair
        return compute_rows(options)
    required = [item for item in templates if skip is None or item.name == names[0]]
    return run_with_fallback(
        system, options, compute_rows, lambda: _estimate_table_cost(system, required, sources), templates[0].initial
    )


def _estimate_table_cost(system: System, templates: list[Quantifier], sources: dict[Name, list[Name]]) -> Cost:
    """Estimate the cost of the exact table. A subset of the pairs suffices to reject a large table quickly."""
    first_target = next(iter(sources))
    subset = [(origin, first_target) for origin in sources[first_target]]
    subset += [(origins[index % len(origins)], name) for index, (name, origins) in enumerate(sources.items()) if index]
    overhead = _PAIR_OPERATION_COUNT * len(templates) * sum(map(len, sources.values()))
    for pairs in (subset, ((origin, name) for name in sources for origin in sources[name])):
        cost = estimate_exact_cost(system, [item.with_pair(*pair) for pair in pairs for item in templates])
        if cost.operation_count + overhead > MAX_EXACT_OPERATION_COUNT:
            break
    return Cost(cost.operation_count + overhead, cost.byte_count)


def _compute_exact_rows(
    system: System,
    templates: list[Quantifier],
    sources: dict[Name, list[Name]],
    options: Options,
    omissions: dict[str, Exception] | None,
    known_rows: list[tuple[Any, ...]],
) -> list[tuple[Any, ...]]:
    """Complete `known_rows`. A failing quantifier after the first is recorded in `omissions`, if that is given."""
    # In this order a target's response at one horizon continues from that at the horizon before.
    ordered = sorted(templates, key=lambda item: -1 if isinstance(item.horizon, str | tuple) else item.horizon)
    results = {row[:4]: Effect(*row[4:]) for row in known_rows}
    pending = [
        item.with_pair(origin, name)
        for name in sources
        for item in ordered
        for origin in sources[name]
        if (origin, name, item.name, item.horizon) not in results
    ]
    with open_progress_bar("Effects", len(pending)) as update_progress:
        while pending:
            stream, batch, pending = dispatch_effects(system, pending, options), pending, []
            for index, item in enumerate(batch):
                try:
                    results[item.source[0], item.target[0], item.name, item.horizon] = _require_scalar(next(stream))
                except (Undefined, NotConverged, TooLarge) as error:
                    if omissions is None or item.name == templates[0].name:
                        raise
                    omissions[item.name] = error
                    templates = [template for template in templates if template.name != item.name]
                    pending = [other for other in batch[index:] if other.name != item.name]
                    break
                update_progress()
    keys = (
        (origin, name, item.name, item.horizon) for origin in system.variables for name in sources for item in templates
    )
    return [(*key, *vars(results[key]).values()) for key in keys if key in results]


def _require_scalar(effect: Effect) -> Effect:
    if not isinstance(effect.value, float):
        raise Undefined(VECTOR_MESSAGE)
    return effect


def _create_templates(
    system: System, names: list[str], horizons: Any, initial: Any, history: float, sources: dict[Name, list[Name]]
) -> list[Quantifier]:
    """Create one validated quantifier for each name and horizon, on the first pair."""
    horizons = horizons if isinstance(horizons, Iterable) and not isinstance(horizons, str) else [horizons]
    if not (times := list(dict.fromkeys(parse_horizon(horizon, system.continuous) for horizon in horizons))):
        raise InputError("`horizons` is empty. Give at least one.")
    if history != 1 and TransferEntropy.name not in names:
        raise InputError(f"`history` applies to the transfer entropy, which `quantifiers` omits; got {history!r}.")
    target = next(iter(sources))
    arguments: dict[str, Any] = {"source": sources[target][:1], "target": [target], "initial": initial}
    return [
        kind(**arguments | ({"history": history} if kind is TransferEntropy else {}), horizon=horizon).validate(system)  # type: ignore[arg-type]
        for kind in map(PAIRWISE_QUANTIFIERS.__getitem__, names)
        for horizon in ([None] if kind.has_fixed_horizon else times)
    ]


def _list_default_sources(system: System, method: str) -> list[Name]:
    """Return all variables, but for those of a deterministic model that follow a rule and so cannot be set."""
    if not (isinstance(system, Model) and (system.is_deterministic or method == TRAJECTORY_METHOD)):
        return list(system.variables)
    derived = system.intervened_variables.keys() - system.get_fixed_values().keys()
    return [name for name in system.variables if name not in derived]


def _list_sources(system: System, source: Names | None, target: Names | None, method: str) -> dict[Name, list[Name]]:
    """Return the sources of each target."""
    variables: list[Name] = list(system.variables)
    sources = _list_default_sources(system, method) if source is None else resolve_variables(system, source, "source")
    targets = variables if target is None else resolve_variables(system, target, "target")
    if not (pairs := {name: others for name in targets if (others := [other for other in sources if other != name])}):
        hint = " For a bare matrix, say which variables its states stand for, as in a TOML model's `variables`."
        raise InputError(
            f"An effect is between two different variables, and there is only {format_names(targets)}."
            + hint * (variables == ["state"])
        )
    return pairs
