"""The report's sections for a model."""

import math
from copy import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ... import plot
from ..._causal.graph import causal_graph
from ..._chain import MarkovChain
from ..._effects.pairwise import compute_effect_rows
from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from ..._quantifiers.options import DEFAULT_SAMPLING_TOLERANCE, SAMPLING_METHOD, TRAJECTORY_METHOD
from ..._utils.errors import InputError
from ..commands.simulate import is_constant_trajectory, plot_simulation, run_simulation
from ..formatting.default_effects import compute_default_effects
from ..formatting.effects_table import EffectRow, describe_horizon, format_effect, iter_effect_tables, scale_effects
from ..formatting.model_summary import ModelSummary, summarize_model
from ..formatting.tables import DisplayTable
from ..kinds import (
    LoadedModel,
    TemporalModel,
    format_model_title,
    get_model_kind,
    get_variable_names,
    is_static,
    validate_has_effects,
)
from ..options.effects import EffectSelection
from .identifiability import build_identifiability_blocks
from .page import MAX_GRAPH_NODES, MAX_PLOTTED_VARIABLES, DefinitionList, Footnote, Page, PageBlock, embed_figure

if TYPE_CHECKING:
    import pandas as pd

_GRAPH, _EFFECTS, _HORIZON = "Causal graph", "Effects", "Against the horizon"
_NATURAL, _MODEL, _SIMULATION = "Natural effects", "The model", "Simulation"
_HORIZON_COUNT = 15
_TRAJECTORY_HORIZON_COUNT = 100  # all come from one solution
_MAX_PAIR_COUNT = 400
_CURVE_TOLERANCE = 1e-2  # sufficient for a figure


def add_model_sections(page: Page, model: LoadedModel, selection: EffectSelection, until: float | None) -> None:
    """Add each section that applies to this kind of model to `page`."""
    if until is not None and not 0 < until < math.inf:
        raise InputError(f"--until is {until:g}. It must be a finite number > 0.")
    if until is not None and is_static(model):
        raise InputError(f"{format_model_title(model)} does not accept --until. Omit it.")
    page.subtitle, has_pairs = f"{format_model_title(model)}.", len(get_variable_names(model)) > 1
    page.sections = {name: [] for name in (_GRAPH, _EFFECTS, _HORIZON, _NATURAL, _MODEL, _SIMULATION)}
    is_chain, summary = isinstance(model, MarkovChain), ModelSummary()
    rows, first_rows = list[EffectRow](), list[EffectRow]()
    with page.open_section(_EFFECTS, required=selection.is_explicit or (is_chain and has_pairs)) as blocks:
        temporal_model = validate_has_effects(model)
        rows, selection, notes = compute_default_effects(temporal_model, selection)
        page.notes += notes
        blocks += _build_effect_blocks(rows, temporal_model, selection)
        rows = scale_effects(temporal_model, selection, rows)
        first_rows = _select_displayed_rows(rows)
        page.subtitle += _describe_strongest_effect(first_rows, temporal_model)
    with page.open_section(_MODEL) as blocks:
        summary = summarize_model(model, selection.initial if is_chain else (), selection.build_options())
        blocks += [*summary.blocks, *map(Footnote, summary.notes)]
        if isinstance(model, MarkovChain) and not has_pairs and len(summary.records["value"]) == model.size:
            distribution = model.distribution(summary.records["probability"])
            blocks.append(embed_figure(lambda: plot.distribution(distribution), "The long-run distribution."))
    if rows and rows[0].method == TRAJECTORY_METHOD and model.continuous:  # type: ignore[union-attr]
        until = (
            until
            or max((x.horizon for x in rows if isinstance(x.horizon, float) and x.horizon < math.inf), default=0)
            or None
        )
    if has_pairs:
        with page.open_section(_GRAPH) as blocks:
            blocks += _build_graph_blocks(model, first_rows)
        with page.open_section(_NATURAL) as blocks:
            blocks += build_identifiability_blocks(model, selection)
    if any(row.is_nonzero for row in first_rows):
        with page.open_section(_HORIZON) as blocks:
            blocks += _build_horizon_blocks(temporal_model, selection, first_rows, until, summary.relaxation_time)
    if not is_static(model):
        with page.open_section(_SIMULATION) as blocks:
            blocks += _build_trajectory_blocks(model, selection, until, summary.relaxation_time)
    page.sections = {heading: blocks for heading, blocks in page.sections.items() if blocks}


def _build_data_frame(rows: list[EffectRow]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows)


def _select_displayed_rows(rows: list[EffectRow]) -> list[EffectRow]:
    """Return the first column of the table or, for a trajectory, that of the largest effect."""
    key = (max(rows, key=lambda row: abs(row.value)) if rows[0].method == TRAJECTORY_METHOD else rows[0]).column_key
    return [row for row in rows if row.column_key == key]


def _format_quantity(row: EffectRow, model: LoadedModel) -> str:
    """Return the title of the row's quantifier and, for a trajectory, the horizon that was selected for display."""
    title = PAIRWISE_QUANTIFIERS[row.quantifier].title
    if row.method != TRAJECTORY_METHOD:
        return title
    return f"scaled {title}{describe_horizon(row.horizon, validate_has_effects(model).continuous)}"


def _describe_strongest_effect(rows: list[EffectRow], model: TemporalModel) -> str:
    row = max(rows, key=lambda row: abs(row.value))
    title, is_sampled = _format_quantity(row, model), any(row.method == SAMPLING_METHOD for row in rows)
    origin = "It is estimated from sampled trajectories." if is_sampled else "It is computed without sampling."
    if not row.is_nonzero:
        return f" The {title} is 0 for every pair{', within its error' * is_sampled}. {origin}"
    unit = "" if row.method == TRAJECTORY_METHOD else f" {row.unit}"
    return f" The largest {title} is from {row.source} to {row.target}: {format_effect(row)}{unit}. {origin}"


def _build_effect_blocks(rows: list[EffectRow], model: TemporalModel, selection: EffectSelection) -> list[PageBlock]:
    descriptions = {
        PAIRWISE_QUANTIFIERS[row.quantifier].title: PAIRWISE_QUANTIFIERS[row.quantifier].description for row in rows
    }
    blocks: list[PageBlock] = []
    if len(descriptions) > 1:
        blocks.append("The quantifiers measure different properties, so they can rank the links differently.")
    if rows[0].method != TRAJECTORY_METHOD:  # the footnote of its table defines the derivative
        blocks.append(DefinitionList(descriptions))
    for title, columns, footnote in iter_effect_tables(model, selection, rows, True, _MAX_PAIR_COUNT):
        blocks += [f"{title}, strongest first:", DisplayTable(columns, 2), Footnote(footnote)]
    return blocks


def _build_graph_blocks(model: LoadedModel, rows: list[EffectRow]) -> list[PageBlock]:
    caption = "An arrow means that one variable acts directly on another."
    draw_graph = partial(plot.graph, model, max_nodes=MAX_GRAPH_NODES)
    if not rows:
        return [embed_figure(draw_graph, caption)]
    table, title = _build_data_frame(rows), _format_quantity(rows[0], model)
    blocks: list[PageBlock] = [embed_figure(partial(draw_graph, table), f"{caption} Its width is the {title}.")]
    edges = causal_graph(model).edges
    has_indirect_effects = any(row.is_nonzero for row in rows if (row.source, row.target) not in edges)
    if has_indirect_effects and len(get_variable_names(model)) <= MAX_PLOTTED_VARIABLES:
        caption = f"Each pair's {title}. It is not 0 for some that have no direct link."
        blocks.append(embed_figure(lambda: plot.matrix(table), caption))
    return blocks


def _build_horizon_blocks(
    model: TemporalModel, selection: EffectSelection, rows: list[EffectRow], until: float | None, relaxation_time: float
) -> list[PageBlock]:
    name = rows[0].quantifier
    if rows[0].has_fixed_horizon:
        return []
    is_cheap = rows[0].method in ("chain", "gaussian", TRAJECTORY_METHOD)  # otherwise each point needs a refinement
    end_time = until or ((2 if is_cheap else 0.5) * relaxation_time if model.continuous else _HORIZON_COUNT)
    if math.isnan(end_time):
        return ["Omitted. The model's time scale is unknown: pass --until."]
    # The horizons are denser near 0, where effects change fastest.
    exponent = 2 if model.continuous or end_time > _HORIZON_COUNT else 1
    horizon_count = _TRAJECTORY_HORIZON_COUNT if rows[0].method == TRAJECTORY_METHOD else _HORIZON_COUNT
    times = end_time * np.linspace(0, 1, horizon_count + 1) ** exponent
    times = times if is_cheap else times[::3] if model.continuous else times[[0, 1, 2, 3, 5, 8, _HORIZON_COUNT]]
    tolerance = DEFAULT_SAMPLING_TOLERANCE if rows[0].method == SAMPLING_METHOD else _CURVE_TOLERANCE
    keywords = replace(selection, tolerance=max(selection.tolerance or 0, tolerance)).build_keywords(model, [name])
    keywords |= {"quantifiers": [name], "horizons": (times if model.continuous else np.unique(times.round())).tolist()}
    ranked = sorted((row for row in rows if row.is_nonzero), key=lambda row: -abs(row.value))
    pairs, curves = [row[:2] for row in ranked[: 7 if is_cheap else 2]], list[EffectRow]()
    # All pairs on a trajectory come from one solution.
    for group in [pairs] if rows[0].method == TRAJECTORY_METHOD else [[pair] for pair in pairs]:
        keywords["source"], keywords["target"] = (list(dict.fromkeys(names)) for names in zip(*group, strict=True))
        group_rows = compute_effect_rows(model, **keywords, skip=lambda *_: None)
        curves += (EffectRow(*row) for row in group_rows if row[:2] in group)
    curves = scale_effects(model, selection, curves)
    caption = f"The {PAIRWISE_QUANTIFIERS[name].title} of the strongest links, as a function of the horizon."
    return [embed_figure(partial(plot.against, _build_data_frame(curves)), caption)]


def _build_trajectory_blocks(
    model: TemporalModel, selection: EffectSelection, until: float | None, relaxation_time: float
) -> list[PageBlock]:
    end_time = until or (10 * relaxation_time if model.continuous else 100)
    if math.isnan(end_time):
        return ["Pass --until to add a trajectory up to that time."]
    if len(get_variable_names(model)) > MAX_PLOTTED_VARIABLES:
        return []
    start = selection.initial if isinstance(model, MarkovChain) else ()
    data = run_simulation(model, end_time, end_time / 400 if model.continuous else None, start)
    if is_constant_trajectory(data):
        return []
    is_network = get_model_kind(model) == "ReactionNetwork"
    caption = "The solution of the rate equations." if is_network else "One simulated trajectory."
    return [embed_figure(lambda: plot_simulation(model, data), caption)]
