"""A summary of a model's structure and long-run behaviour, for `describe` and the report."""

import math
from dataclasses import dataclass, field
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._backends.base import Cost, Unsupported
from ..._backends.selection import can_sample, run_with_fallback
from ..._causal.graph import causal_graph, find_fine_graph
from ..._causal.networks.inference import compute_posteriors
from ..._chain import Distribution, MarkovChain
from ..._chain.mechanisms.tables import to_timed_parent
from ..._quantifiers.options import SAMPLING_METHOD, Options
from ..._utils import memory
from ..._utils.display import format_error
from ..._utils.errors import Error, InputError, NotConverged, TooLarge
from ..kinds import (
    LoadedModel,
    format_model_title,
    get_model_kind,
    get_variable_names,
    is_bayesian_network,
    is_deterministic,
    is_high_dimensional,
    is_linear,
    is_static,
)
from ..options.common import parse_start
from .tables import DisplayTable, PreformattedText, format_decimal, format_label, format_probabilities

if TYPE_CHECKING:
    from ..._models.equations.dynamics import Dynamics
    from ..._models.equations.scm import SCM
    from ..._models.linear.base import LinearSystem
    from ..._models.system import System
    from ..._utils.arrays import Array

_MAX_CLASS_COUNT = 10
_MAX_LABEL_COUNT = 8
_MAX_VARIABLE_COUNT = 40
_MAX_PARENTS_WIDTH = 50
_SUMMARY_PRODUCT_COUNT = 1000  # for the classes, the stationary distribution and the relaxation times


@dataclass
class ModelSummary:
    """Paragraphs and tables in display order, full-precision `records`, and `notes` on omitted results."""

    blocks: list[str | DisplayTable] = field(default_factory=list)
    records: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    relaxation_time: float = math.nan  # the slowest finite one


def summarize_model(model: LoadedModel, start: tuple[str, ...], options: Options) -> ModelSummary:
    """Summarize `model`. For a chain, `start` is the initial condition of the long-run distribution."""
    summary = ModelSummary()
    if isinstance(model, MarkovChain):
        return _summarize_any_chain(model, start, options)
    if start:
        raise InputError(f"{format_model_title(model)} does not accept --start. Change an initial value with --set.")
    if is_bayesian_network(model):
        summary.blocks.append(format_model_title(model))
        posteriors = compute_posteriors(model)
        marginals = {name: posteriors[name] for name in get_variable_names(model)}
        _add_marginals(summary, model, marginals, "marginal distribution")
    else:
        _summarize_equations(summary, model)
    return summary


def _build_parent_columns(model: LoadedModel) -> dict[str, list[Any]]:
    """Return the table columns of the variables and their parents."""
    has_steps = isinstance(model, MarkovChain) and not model.continuous and not find_fine_graph(model)
    if has_steps and isinstance(model, MarkovChain) and (model.mechanisms or len(model.variables) > 1):
        timed_parents = model.get_structure().parents
        parents = {
            name: [parent if step == -1 else f"{parent}[{step}]" for parent, step in map(to_timed_parent, entries)]
            for name, entries in timed_parents.items()
        }
    elif isinstance(model, MarkovChain) and len(model.variables) == 1:
        return {"variable": list(model.variables)}
    else:
        graph = causal_graph(model)
        names = dict.fromkeys(get_variable_names(model))  # excludes hidden causes
        parents = {name: [parent for parent in graph.pred[name] if parent in names] for name in names}
    return {"variable": list(parents), "parents": [", ".join(entries) for entries in parents.values()]}


def _add_hidden_causes(summary: ModelSummary, model: System) -> None:
    if graph := find_fine_graph(model):
        groups = [list(graph.succ[node]) for node, is_hidden in graph.nodes(data="hidden") if is_hidden]
    else:
        groups = list(map(list, model.get_structure().shared_noise))
    summary.blocks += [f"A hidden common cause acts on {', '.join(group)}." for group in groups]


def _add_marginals(summary: ModelSummary, model: LoadedModel, marginals: dict[str, Distribution], heading: str) -> None:
    texts, summary.records = [], {"variable": [], "value": [], "probability": []}
    for name, marginal in marginals.items():
        labels, probabilities = marginal.variables[name], marginal.to_numpy()
        summary.records["variable"] += [name] * len(labels)
        summary.records["value"] += labels
        summary.records["probability"] += probabilities.tolist()
        shown_indices = np.sort(np.argsort(-probabilities, kind="stable")[:_MAX_LABEL_COUNT])
        suffix = f"  ({len(labels) - _MAX_LABEL_COUNT:,} less probable)" if len(labels) > _MAX_LABEL_COUNT else ""
        shown = format_probabilities(probabilities[shown_indices], marginal.estimate_max_error())
        entries = (f"{format_label(labels[index])}: {text}" for index, text in zip(shown_indices, shown, strict=True))
        texts.append("  ".join(entries) + suffix)
    summary.blocks.append(DisplayTable(_build_parent_columns(model) | {heading: texts}, 3))


def _summarize_any_chain(chain: MarkovChain, start: tuple[str, ...], options: Options) -> ModelSummary:
    """Summarize `chain` exactly or from samples. If neither is possible, summarize only its structure."""

    def create_summary(resolved: Options) -> ModelSummary:
        summary = ModelSummary()
        if resolved.method == SAMPLING_METHOD:
            _summarize_large_chain(summary, chain, start, resolved)
        else:
            _summarize_chain(summary, chain, start)
        return summary

    if options.method == SAMPLING_METHOD and not can_sample(chain):
        raise Unsupported(f"--method {SAMPLING_METHOD} needs a chain of mechanisms, not a matrix. Use --method auto.")
    cost = Cost(_SUMMARY_PRODUCT_COUNT * chain.size * len(chain.variables), 100 * chain.size)
    try:
        return run_with_fallback(chain, options, create_summary, lambda: cost)
    except NotConverged as error:
        if not can_sample(chain):
            raise
        summary = ModelSummary(notes=[f"The long-run distribution is omitted. {error}"])
        summary.records = _build_parent_columns(chain)
        summary.blocks += [_format_chain_title(chain), *_abridge_variable_table(chain, dict(summary.records))]
        return summary


def _format_chain_title(chain: MarkovChain) -> str:
    time_kind = "continuous" if chain.continuous else "discrete"
    return f"A chain of {memory.format_count(chain.size)} states in {time_kind} time"


def _summarize_large_chain(summary: ModelSummary, chain: MarkovChain, start: tuple[str, ...], options: Options) -> None:
    from ..._backends.monte_carlo.chain.context import has_noise
    from ..._backends.monte_carlo.chain.query import sample_marginals

    if not start and not has_noise(chain):
        summary.notes.append("Without noise on every variable, the result can depend on --start. Using uniform.")
        start = ("uniform",)
    marginals = sample_marginals(chain, parse_start(chain, start), options)
    heading = f"long-run distribution from {', '.join(start)}" if start else "stationary distribution"
    _add_marginals(summary, chain, marginals, heading)
    errors = {name: marginal.error for name, marginal in marginals.items()}
    summary.records["error"] = [errors[name] for name in summary.records["variable"]]
    summary.records["method"] = [SAMPLING_METHOD] * len(summary.records["error"])
    table = summary.blocks.pop()
    assert isinstance(table, DisplayTable)
    columns = {**table.columns, "error": [format_error(error) for error in errors.values()]}
    summary.blocks += [
        _format_chain_title(chain),
        *_abridge_variable_table(chain, columns),
        f"Method: {SAMPLING_METHOD}. Each error is a 99.7% interval. Classes and relaxation times need --method exact.",
    ]


def _abridge_variable_table(chain: MarkovChain, columns: dict[str, Any]) -> list[str | DisplayTable]:
    """Return the rows of the most connected variables, with short lists of parents, and a line on the graph."""
    graph = causal_graph(chain)
    graph.remove_edges_from([(name, name) for name in chain.variables])
    names = columns["variable"]
    rows = sorted(sorted(range(len(names)), key=lambda row: -graph.degree[names[row]])[:_MAX_VARIABLE_COUNT])
    columns = {heading: [cells[row] for row in rows] for heading, cells in columns.items()}
    if "parents" in columns:
        columns["parents"] = [shorten(text, _MAX_PARENTS_WIDTH, placeholder=" ...") for text in columns["parents"]]
    input_count = sum(not graph.pred[name] for name in names)
    text = f"{len(names):,} variables, {input_count:,} of them inputs, and {len(graph.edges):,} links."
    if len(rows) < len(names):
        text += f" The {len(rows)} most connected are shown; `markovdce describe` with --format csv lists all."
    return [text, DisplayTable(columns, 3)]


def _summarize_chain(summary: ModelSummary, chain: MarkovChain, start: tuple[str, ...]) -> None:
    classes = chain.classes()
    if len(classes) > 1 and not start:
        summary.notes.append(f"With {len(classes):,} closed classes, the result depends on --start. Using uniform.")
        start = ("uniform",)
    distribution = chain.stationary(parse_start(chain, start))
    summary.blocks.append(_format_chain_title(chain))
    heading = f"long-run distribution from {', '.join(start)}" if start else "stationary distribution"
    _add_marginals(summary, chain, {name: distribution.marginal(name) for name in chain.variables}, heading)
    if len(chain.variables) > 1:
        _add_hidden_causes(summary, chain)
    class_probabilities = np.bincount(classes.labels + 1, distribution.probabilities)[1:]
    shown_classes = np.argsort(-class_probabilities, kind="stable")[:_MAX_CLASS_COUNT]
    states = (
        chain.space.get_state_labels(int(np.where(classes.labels == label, distribution.probabilities, -1).argmax()))
        for label in shown_classes
    )
    columns = {
        "most probable state": [
            " ".join(f"{name}={format_label(state[name])}" for name in chain.variables) for state in states
        ],
        "states": [f"{classes.sizes[label]:,}" for label in shown_classes],
        "period": [classes.periods[label] for label in shown_classes],
        "class\nprobability": [format_decimal(class_probabilities[label]) for label in shown_classes],
    }
    suffix = f" (the {len(shown_classes)} most probable are listed)" if len(shown_classes) < len(classes) else ""
    summary.blocks += [
        f"Closed classes: {len(classes):,}{suffix}. Transient states: {len(classes.transient):,}.",
        DisplayTable(columns),
    ]
    _add_chain_timescales(summary, chain)


def _add_chain_timescales(summary: ModelSummary, chain: MarkovChain, digits: int = 4) -> None:
    persistent_count = sum(chain.classes().periods) - 1  # each additional class or phase is a mode that never decays
    if persistent_count > _MAX_CLASS_COUNT:
        return
    try:
        _add_relaxation_times(
            summary, chain.timescales(persistent_count + 3)[persistent_count:], chain.continuous, digits
        )
    except (NotConverged, TooLarge) as error:
        summary.notes.append(f"The relaxation times are omitted. {error}")


def _add_relaxation_times(summary: ModelSummary, times: Array, continuous: bool, digits: int) -> None:
    summary.relaxation_time = max((time for time in times if 0 < time < math.inf), default=math.nan)
    time_list = ", ".join(f"{float(f'{time:.{digits}g}'):g}" for time in times if time) or "none"
    summary.blocks.append(f"Slowest relaxation times, in {'units of time' if continuous else 'steps'}: {time_list}")


def _summarize_equations(summary: ModelSummary, model: LinearSystem | Dynamics | SCM) -> None:
    summary.records = _build_parent_columns(model)
    columns: dict[str, list[Any]] = dict(summary.records)
    summary.blocks += [format_model_title(model), PreformattedText(repr(model)), DisplayTable(columns, 2)]
    _add_hidden_causes(summary, model)
    try:
        if is_static(model) and not model.noise:
            summary.records["value"] = [*model.solve().values()]
            columns["solution"] = [f"{value:.6g}" for value in summary.records["value"]]
        elif is_high_dimensional(model):
            summary.notes.append("The stationary distribution is omitted: too many variables. Use `markovdce query`.")
        elif not is_static(model) and not is_deterministic(model):
            means, deviations, digits = (
                _compute_linear_moments(summary, model)
                if is_linear(model)
                else _compute_discretized_moments(summary, model)
            )
            for name, values in (("mean", means), ("deviation", deviations)):
                summary.records[name] = np.asarray(values).tolist()
                columns[f"stationary\n{name}"] = [
                    "" if np.isnan(value) else f"{value * (abs(value) > 10.0**-digits * scale) + 0.0:.{digits}g}"
                    for value, scale in zip(values, deviations, strict=True)
                ]
    except Error as error:
        summary.notes.append(f"The {'solution' if is_static(model) else 'stationary distribution'} is omitted. {error}")


def _compute_linear_moments(summary: ModelSummary, model: LinearSystem) -> tuple[Array, Array, int]:
    """Return the stationary means and standard deviations, and the number of digits to display."""
    stationary = model.stationary()
    _add_relaxation_times(summary, model.timescales(), model.continuous, 4)
    return stationary.mean, np.sqrt(np.diag(stationary.cov)), 6


def _compute_discretized_moments(summary: ModelSummary, model: Dynamics) -> tuple[Array, Array, int]:
    from ..._discretize.api import discretize

    chain = discretize(model, tolerance=1e-2)
    stationary, has_counts = chain.stationary(), get_model_kind(model) == "ReactionNetwork"
    origin = "are counts of molecules, from the master equation on" if has_counts else "come from a grid of"
    summary.blocks.append(f"These values {origin} {chain.size:,} states, and are accurate to about 1%.")
    _add_chain_timescales(summary, chain, 2)
    moments = [
        (stationary.mean(name), stationary.variance(name) ** 0.5)
        if name in stationary.variables
        else (math.nan, math.nan)
        for name in model.variables
    ]
    means, deviations = np.transpose(moments)
    return means, deviations, 3
