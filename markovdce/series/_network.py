"""Tests of all links between the variables of a time series, with false discovery rate control."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import combinations, compress, permutations
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import InputError, make_unknown_error
from ._data.time_series import Names, SeriesData, TimeSeries
from ._estimators.embedding import Embedding
from ._linear import LinearAnalysis
from ._result import Estimate
from ._significance.covariate_detection import detect_covariates
from ._significance.covariates import Covariates
from ._significance.false_discovery import find_discoveries
from ._significance.feedback import compute_feedback_p_value
from ._significance.instantaneous import compare_autoregression_residuals, compare_residuals
from ._significance.time_reversal import compute_reversal_p_value
from ._transfer_network import EstimatesByPair, estimate_transfer_links, search_delays
from ._transfer_problem import TransferOptions

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_EMBEDDING_OPTIONS = [field.name for field in fields(Embedding)]
_SHARED_OPTIONS = ["given", "max_lag", "covariates", "base"]
METHOD_OPTIONS = {
    "transfer_entropy": [
        *_EMBEDDING_OPTIONS,
        "bins",
        "binning",
        "estimator",
        "neighbours",
        "surrogates",
        "seed",
        *_SHARED_OPTIONS,
    ],
    "granger_causality": ["order", *_SHARED_OPTIONS],
    "liang_kleeman_flow": ["step", *_SHARED_OPTIONS],
}
_MAX_VARIABLES_PER_ROW = 5
_RESIDUAL_ORDER = 5  # of the autoregression whose residuals are compared if the embedding is fixed


class Link(NamedTuple):
    source: str
    target: str
    estimate: Estimate
    significant: bool
    lag: int
    confirmed: bool
    instantaneous: bool


def network(
    data: SeriesData,
    method: str = "transfer_entropy",
    direct: bool = True,
    alpha: float = 0.05,
    *,
    given: Names = (),
    max_lag: int | None = None,
    covariates: bool = True,
    n_jobs: int = 1,
    **options: Any,
) -> pd.DataFrame:
    """Estimate and test the link for every ordered pair of variables.

    Transfer entropy searches the delay of each link, unless an option such as ``lag`` or ``history`` fixes the
    embedding. The search selects linear, smooth and product terms of a regression for each target. Its p-values allow
    for the search. A link that this regression describes poorly must also pass the surrogate test of
    `transfer_entropy`.

    Parameters
    ----------
    data : pandas.DataFrame, mapping, array, xarray or MNE object, or list of these
        The time series, with one column for each variable. A list has one element for each trial.
    method : {"transfer_entropy", "granger_causality", "liang_kleeman_flow"}, default "transfer_entropy"
        The estimator.
    direct : bool, default True
        Whether to test for direct links. The linear methods then condition on all other columns. Transfer entropy
        conditions on the target's other parents, each at its delay. If False, each pair is tested without
        conditioning on other variables.
    alpha : float, default 0.05
        The false discovery rate, which is controlled by the Benjamini-Hochberg procedure.
    given : str or sequence of str, optional
        Variables on which every test conditions. They are neither sources nor targets.
    max_lag : int, optional
        The longest delay that is searched. The default is 10 steps (20 for the linear methods), fewer for a short
        record, and up to 100 if a prewhitened cross-correlation has a significant peak that late.
    covariates : bool, default True
        Whether the tests condition on the trend, the cycles and the response shared by trials that they detect.
    n_jobs : int, default 1
        Number of parallel workers for the surrogates. It does not affect the result.
    **options
        Keyword arguments of the function that `method` names, except ``source`` and ``target``.

    Returns
    -------
    pandas.DataFrame
        The columns source, target, value, p_value (not adjusted for the number of pairs), significant, lag (the delay
        of the strongest term), confirmed (significant, and not explained by measurement noise, filtering or
        instantaneous mixing) and instantaneous (the two residuals are dependent at lag 0). Its ``attrs`` contain the
        unit, the settings and the notes.

    Raises
    ------
    InputError
        If `data` or an option is invalid, or if there are fewer than two variables.
    Undefined
        If the estimate for a pair is undefined, for example because the series is too short.

    References
    ----------
    Benjamini and Hochberg (1995); Besag and Clifford (1991); Winkler et al. (2016).

    Examples
    --------
    >>> x, flips = np.random.default_rng(0).integers(2, size=1000), np.random.default_rng(1).random(1000) < 0.2
    >>> y = np.roll(x, 1) ^ flips
    >>> table = network({"x": x, "y": y, "z": np.roll(y, 1)})
    >>> list(network_graph(table).edges)
    [('x', 'y'), ('y', 'z')]
    """
    import pandas as pd

    options |= {"given": given, "max_lag": max_lag, "covariates": covariates}
    links = estimate_links(TimeSeries(data), method, direct, alpha, n_jobs, options)
    table = pd.DataFrame(tabulate_links(links))
    table["p_value"] = table["p_value"].astype(float)
    settings = {"method": method, "direct": direct, "alpha": alpha} | get_shared_settings(links)
    table.attrs = {"unit": links[0].estimate.unit, "settings": settings, "notes": collect_notes(links)}
    return table


def network_graph(table: pd.DataFrame) -> nx.DiGraph:
    """Convert the result of `network` to a directed graph of its significant links.

    Parameters
    ----------
    table : pandas.DataFrame
        A table returned by `network`.

    Returns
    -------
    networkx.DiGraph
        A graph with a node for every variable. Each edge has the attributes ``value``, ``p_value``, ``lag``,
        ``confirmed`` and ``instantaneous``.

    Raises
    ------
    InputError
        If `table` lacks a column that `network` returns.

    Examples
    --------
    >>> x = np.random.default_rng(0).integers(2, size=1000)
    >>> list(network_graph(network({"x": x, "y": np.roll(x, 1)})).edges)
    [('x', 'y')]
    """
    import networkx as nx

    if not {"source", "target", "value", "p_value", "significant"} <= set(getattr(table, "columns", ())):
        raise InputError("`table` must be the DataFrame that md.series.network returns.")
    graph = nx.DiGraph(unit=table.attrs.get("unit"))
    graph.add_nodes_from([*table["source"], *table["target"]])
    attributes = [name for name in ("value", "p_value", "lag", "confirmed", "instantaneous") if name in table]
    for row in table[table["significant"]].to_dict("records"):
        graph.add_edge(row["source"], row["target"], **{name: row[name] for name in attributes})
    return graph


def estimate_links(
    time_series: TimeSeries, method: str, direct: bool, alpha: float, n_jobs: int, options: dict[str, Any]
) -> list[Link]:
    """Return the rows of `network`, each with its complete estimate."""
    if not isinstance(method, str) or method not in METHOD_OPTIONS:
        raise make_unknown_error("method", method, METHOD_OPTIONS)
    for option in options:
        if option not in METHOD_OPTIONS[method]:
            raise make_unknown_error("option", option, METHOD_OPTIONS[method], f" for {method}")
    if not isinstance(alpha, Real) or not 1e-6 <= float(alpha) < 1:
        raise InputError(f"`alpha` must be a number in [1e-6, 1), such as 0.05, got {alpha!r}.")
    if len(time_series.names) < 2:
        raise InputError(f"The only variable is {time_series.names[0]!r}, and a link needs two. Add a column.")
    if len(time_series.names) > _MAX_VARIABLES_PER_ROW * time_series.row_count:
        raise InputError(
            f"The data have {len(time_series.names):,} variables and only {time_series.row_count:,} steps. "
            "If each row is a variable, transpose the table."
        )
    options = dict(options)
    given, max_lag = (
        list(dict.fromkeys(time_series.resolve_names(options.pop("given", ())))),
        options.pop("max_lag", None),
    )
    if len(names := [name for name in time_series.names if name not in given]) < 2:
        raise InputError(f"`given` is {given}, which leaves fewer than two variables for a link. Name fewer.")
    covariates = detect_covariates(time_series, [*names, *given], options.pop("covariates", True))
    residuals = None
    if method == "transfer_entropy":
        estimates, residuals = _estimate_transfer_entropies(
            covariates, names, given, max_lag, direct, alpha, n_jobs, options
        )
    else:
        estimates = _estimate_by_regression(covariates, names, given, max_lag, method, direct, options)
    return _classify_links(covariates, names, estimates, residuals, alpha)


def tabulate_links(links: Sequence[Link]) -> dict[str, list[Any]]:
    """Return the columns of `network`."""
    return {
        name: [getattr(link.estimate if name in ("value", "p_value") else link, name) for link in links]
        for name in ("source", "target", "value", "p_value", "significant", "lag", "confirmed", "instantaneous")
    }


def get_shared_settings(links: Sequence[Link]) -> dict[str, Any]:
    """Return the settings that are equal for all `links`."""
    first = links[0].estimate.settings
    covariates = max((link.estimate.settings["covariates"] for link in links), key=len)
    shared_names = [name for name in first if all(link.estimate.settings.get(name) == first[name] for link in links)]
    return {name: first[name] for name in shared_names if name not in ("given", "nulls")} | {"covariates": covariates}


def collect_notes(links: Sequence[Link]) -> tuple[str, ...]:
    return deduplicate_notes(note for link in links for note in link.estimate.notes)


def deduplicate_notes(notes: Iterable[str]) -> tuple[str, ...]:
    """Keep the first of each group of notes that differ only in their numbers."""
    notes_by_key: dict[str, str] = {}
    for note in notes:
        notes_by_key.setdefault(note if "'" in note else note.translate(str.maketrans("", "", "0123456789,")), note)
    return tuple(notes_by_key.values())


def _estimate_by_regression(
    covariates: Covariates,
    names: Sequence[str],
    given: Sequence[str],
    max_lag: int | None,
    method: str,
    direct: bool,
    options: dict[str, Any],
) -> EstimatesByPair:
    estimates: EstimatesByPair = {}
    order = options.pop("order", None)
    for group in [names] if direct else combinations(names, 2):
        analysis = LinearAnalysis(covariates, [*group, *given], order, max_lag)
        estimate = partial(
            analysis.estimate_granger if method == "granger_causality" else analysis.estimate_liang, **options
        )
        estimates |= {(source, target): estimate([source], target) for source, target in permutations(group, 2)}
    return estimates


def _estimate_transfer_entropies(
    covariates: Covariates,
    names: Sequence[str],
    given: Sequence[str],
    max_lag: int | None,
    direct: bool,
    alpha: float,
    n_jobs: int,
    options: dict[str, Any],
) -> tuple[EstimatesByPair, Array | None]:
    """Return the estimates and, after a search over delays, the residuals of each target's forecast."""
    fixed = {name: options.pop(name) for name in _EMBEDDING_OPTIONS if name in options}
    fixed = {
        name: value
        for name, value in fixed.items()
        if value is not None and (name, str(value)) != ("source_lag", "auto")
    }
    if fixed and max_lag is not None:
        raise InputError(
            f"`{next(iter(fixed))}` fixes the embedding, so `max_lag` has no delays to limit. Omit one of them."
        )
    transfer_options = TransferOptions.from_options(covariates.time_series, Embedding.from_options(**fixed), **options)
    transfer_options = replace(transfer_options, covariates=covariates)
    if fixed:
        return estimate_transfer_links(transfer_options, names, given, {}, direct, alpha, n_jobs), None
    fits, max_lag = search_delays(transfer_options, names, given, direct, max_lag)
    estimates = estimate_transfer_links(transfer_options, names, given, fits, direct, alpha, n_jobs)
    estimates = {
        pair: replace(value, settings={**value.settings, "max_lag": max_lag}) for pair, value in estimates.items()
    }
    return estimates, np.array([fits[name].residual for name in names])


def _classify_links(
    covariates: Covariates, names: Sequence[str], estimates: EstimatesByPair, residuals: Array | None, alpha: float
) -> list[Link]:
    """Decide which links are significant, which of those are confirmed, and which pairs are dependent at lag 0."""
    pairs, anomalies = list(permutations(names, 2)), covariates.subtract_from(covariates.names)
    significant = find_discoveries(np.array([estimates[pair].p_value for pair in pairs], dtype=float), alpha)
    if residuals is None:
        default_order = max(min(_RESIDUAL_ORDER, anomalies.row_count // (10 * len(covariates.names))), 1)
        order = max(estimate.settings.get("test_order", default_order) for estimate in estimates.values())
        p_values = compare_autoregression_residuals(anomalies, covariates.names, order, covariates.dof_fraction)
    else:
        p_values = compare_residuals(residuals, covariates.dof_fraction)
    instantaneous = find_discoveries(p_values[: len(names), : len(names)][~np.eye(len(names), dtype=bool)], alpha)
    lags = {pair: value.settings.get("lag", 1) + value.settings["source_lag"] - 1 for pair, value in estimates.items()}
    candidates = {pair for pair in compress(pairs, significant) if lags[pair] > 0 and not covariates.explains(pair[0])}

    def is_confirmed(source: str, target: str) -> bool:
        if (source, target) not in candidates:
            return False
        link, level = (anomalies, source, target, lags[source, target]), alpha / 2  # half for each direction
        return compute_reversal_p_value(*link, covariates.dof_fraction) <= level or (
            (target, source) in candidates
            and compute_feedback_p_value(*link, lags[target, source], covariates.dof_fraction) <= level
        )

    return [
        Link(*pair, estimates[pair], is_significant, lags[pair], is_confirmed(*pair), is_instantaneous)
        for pair, is_significant, is_instantaneous in zip(
            pairs, significant.tolist(), instantaneous.tolist(), strict=True
        )
    ]
