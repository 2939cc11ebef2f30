"""The report's sections for a time series."""

from copy import replace
from typing import TYPE_CHECKING, Any

from ... import plot
from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from ..._utils.errors import Error, InputError
from ...series._data.time_series import TimeSeries
from ...series._network import collect_notes, network_graph
from ..commands.series import estimate_link_rows, plot_link_rows
from ..formatting.series_table import LinkRow, build_link_records, build_link_table, format_link_title, get_link_rank
from ..formatting.tables import DisplayTable, format_decimal
from ..options.series import ASYMMETRY, SeriesAnalysis
from .page import MAX_GRAPH_NODES, MAX_PLOTTED_VARIABLES, DefinitionList, Footnote, Page, PageBlock, embed_figure

if TYPE_CHECKING:
    import pandas as pd

_METHOD_DESCRIPTIONS = {
    "transfer_entropy": "the information that the binned source gives about the target's future",
    "granger_causality": "how much the source's past improves the linear forecast",
    "liang_kleeman_flow": "how fast the source changes the target's entropy, assuming a linear system",
}
_LAGS = [1, 2, 3, 4, 6, 8]
_MAX_LAGGED_VARIABLES = 3


def add_time_series_sections(page: Page, frame: pd.DataFrame, analysis: SeriesAnalysis) -> None:
    """Add the sections for the time series `frame` to `page`."""
    if analysis.method == ASYMMETRY:
        raise InputError("A report shows tested links. For the asymmetry, run `markovdce series` with --plot.")
    time_series, rows = TimeSeries(frame), estimate_link_rows(frame, analysis)
    page.notes += collect_notes([row.link for row in rows])
    first_point_rows = [row for row in rows if row.point == rows[0].point]
    is_tested, significant_count = (
        first_point_rows[0].link.estimate.p_value is not None,
        sum(row.link.significant for row in first_point_rows),
    )
    page.subtitle = f"A time series of {len(time_series.names):,} variables over {time_series.row_count:,} steps."
    if is_tested:
        title = PAIRWISE_QUANTIFIERS[analysis.method].title
        page.subtitle += f" Significant links, by {title}: {significant_count:,} of {len(first_point_rows):,}."
        page.subtitle += f" Of these, {sum(row.link.confirmed for row in first_point_rows):,} confirmed."
    if is_tested and len(time_series.names) <= MAX_PLOTTED_VARIABLES:
        with page.open_section("Causal graph") as blocks:
            blocks.append(_build_graph_figure(first_point_rows, analysis))
            blocks.append(Footnote("An unobserved common cause can produce a spurious link."))
    with page.open_section("Significance" if is_tested else "Estimates") as blocks:
        table, footnotes = build_link_table(rows, analysis, show_all=True)
        blocks += [f"{format_link_title(rows, analysis)}:", table, *map(Footnote, footnotes)]
        blocks.append(embed_figure(lambda: plot_link_rows(rows, analysis), "The same estimates."))
    with page.open_section("Effects side by side") as blocks:
        blocks += _build_comparison_blocks(frame, analysis, first_point_rows)
    if analysis.method == "transfer_entropy" and not analysis.swept_options:
        with page.open_section("Against the lag") as blocks:
            blocks.append(_build_lag_figure(frame, time_series.names, analysis, first_point_rows))
    if len(time_series.names) <= MAX_PLOTTED_VARIABLES:
        with page.open_section("The time series") as blocks:
            blocks.append(embed_figure(lambda: plot.trajectory(frame, lanes=True), "The data, as they were read."))


def _build_graph_figure(rows: list[LinkRow], analysis: SeriesAnalysis) -> PageBlock:
    import pandas as pd

    table, name = pd.DataFrame(build_link_records(rows)), PAIRWISE_QUANTIFIERS[analysis.method].title
    if "corrected" in table:
        table, name = table.assign(value=table.corrected), f"{name} less bias"
    table = table.assign(quantifier=name)
    point = "".join(f", at {option} {value}" for option, value in rows[0].point.items())
    caption = f"The significant links{point}. An arrow's width is the {name}."
    if any(get_link_rank(row.link) == 1 for row in rows):
        caption += " Measurement noise or mixing may explain a pale, dotted link."
    return embed_figure(lambda: plot.graph(network_graph(table), table, max_nodes=MAX_GRAPH_NODES), caption)


def _build_comparison_blocks(
    frame: pd.DataFrame, analysis: SeriesAnalysis, primary_rows: list[LinkRow]
) -> list[PageBlock]:
    """Compare `primary_rows` with the estimates of the other methods at their default settings."""
    ranked_rows = sorted(primary_rows, key=lambda row: (get_link_rank(row.link), -abs(row.link.estimate.value)))
    columns: dict[str, Any] = {
        "source": [row.link.source for row in ranked_rows],
        "target": [row.link.target for row in ranked_rows],
    }
    descriptions, footnotes = (
        {},
        ["** is confirmed, and * is only significant. Methods other than the first run with their default settings."],
    )
    for method in dict.fromkeys([analysis.method, *_METHOD_DESCRIPTIONS]):
        name = PAIRWISE_QUANTIFIERS[method].title
        shared_options: dict[str, Any] = {
            key: analysis.options[key] for key in ("base", "given", "covariates") if key in analysis.options
        }
        default_analysis = replace(analysis, method=method, options=shared_options)
        try:
            rows = primary_rows if method == analysis.method else estimate_link_rows(frame, default_analysis)
        except Error as error:
            footnotes.append(f"Omitted: {name}. {error}")
            continue
        cells = {
            row.link[:2]: format_decimal(row.link.estimate.value) + (" **", " *", "")[get_link_rank(row.link)]
            for row in rows
        }
        columns[f"{name}\n{rows[0].link.estimate.unit}"] = [cells[row.link[:2]] for row in ranked_rows]
        descriptions[name] = _METHOD_DESCRIPTIONS[method]
    return [DefinitionList(descriptions), DisplayTable(columns, len(columns)), *map(Footnote, footnotes)]


def _build_lag_figure(
    frame: pd.DataFrame, names: list[str], analysis: SeriesAnalysis, rows: list[LinkRow]
) -> PageBlock:
    ranked = sorted(rows, key=lambda row: (get_link_rank(row.link), -(row.link.estimate.corrected or 0)))
    selected_names = list(dict.fromkeys(name for row in ranked for name in row.link[:2]))[:_MAX_LAGGED_VARIABLES]
    options = {key: value for key, value in analysis.options.items() if key not in ("given", "max_lag", "source_lag")}
    delays = [row.link.lag for row in ranked if row.link.significant and set(row.link[:2]) <= set(selected_names)]
    lag_analysis = replace(analysis, direct=False, options=options | {"lag": sorted({*_LAGS, *delays})})
    curves = estimate_link_rows(
        frame.drop(columns=[name for name in names if name not in selected_names]), lag_analysis
    )
    suffix = " Only the variables of the strongest links are shown." * (len(selected_names) < len(names))
    caption = (
        "The pairwise estimates as a function of the lag. Each lag has its own surrogate test, which does not allow "
        f"for the number of lags, so it can disagree with the table above.{suffix}"
    )
    return embed_figure(lambda: plot_link_rows(curves, lag_analysis), caption)
