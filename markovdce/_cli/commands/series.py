"""`markovdce series`."""

import math
from copy import replace
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import plot
from ..._utils.errors import InputError
from ..._utils.progress import track_progress
from ...series._asymmetry import predictive_asymmetry
from ...series._data.time_series import TimeSeries
from ...series._network import collect_notes, deduplicate_notes, estimate_links
from ..formatting.series_table import LinkRow, build_link_records, build_link_table, format_link_title
from ..formatting.tables import format_decimal, print_note, print_records, print_table
from ..options.common import format_option
from ..options.plot import plot_option, save_figure
from ..options.series import ASYMMETRY, SeriesAnalysis, add_analysis_options, add_reader_options, read_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@click.command()
@click.argument("data", nargs=-1, required=True)
@add_analysis_options
@add_reader_options
@click.option("--all", "show_all", is_flag=True, help="List every pair, including the insignificant ones.")
@plot_option
@format_option
def series(
    data: tuple[str, ...],
    analysis: SeriesAnalysis,
    reader_options: dict[str, Any],
    show_all: bool,
    plot_path: Path | None,
    output_format: str,
) -> None:
    """Estimate and test the links between the variables of DATA, a time series.

    DATA is a text table, or an .xlsx, .npy, .mat or .parquet file. Several files are joined on time.
    """
    frame = read_frame(data, reader_options)
    if analysis.method == ASYMMETRY:
        _run_asymmetry_analysis(frame, analysis, plot_path, output_format)
        return
    rows = estimate_link_rows(frame, analysis)
    for text in collect_notes([row.link for row in rows]):
        print_note(text)
    if output_format == "table":
        table, footnotes = build_link_table(rows, analysis, show_all)
        if not reader_options.keys() & {"names", "columns"} and list(frame) == [
            f"x{index + 1}" for index in range(frame.shape[1])
        ]:
            footnotes.append("x1, x2 and so on are the file's columns, in order; set their names with --names.")
        click.echo(f"{format_link_title(rows, analysis)}\n")
        print_table(*table)
        click.echo("\n" + "\n".join(footnotes))
    else:
        print_records(build_link_records(rows), output_format)
    save_figure(plot_path, lambda: plot_link_rows(rows, analysis))


def estimate_link_rows(frame: pd.DataFrame, analysis: SeriesAnalysis) -> list[LinkRow]:
    """Estimate every link at every combination of the swept options."""
    time_series, points = TimeSeries(frame), list(analysis.iter_points())
    return [
        LinkRow({name: options[name] for name in analysis.swept_options}, link)
        for options in track_progress(points, "Settings", len(points))
        for link in estimate_links(
            time_series, analysis.method, analysis.direct, analysis.alpha, analysis.jobs, options
        )
    ]


def plot_link_rows(rows: list[LinkRow], analysis: SeriesAnalysis) -> Axes:
    """Draw the links as bars, or as curves against the swept option that has the most values."""
    import pandas as pd

    table = pd.DataFrame(build_link_records(rows))
    table.attrs = {"unit": rows[0].link.estimate.unit, "settings": {"method": analysis.method}}
    return plot.links(table, max(analysis.swept_options, key=lambda name: len(analysis.options[name]), default=None))


def _run_asymmetry_analysis(
    frame: pd.DataFrame, analysis: SeriesAnalysis, plot_path: Path | None, output_format: str
) -> None:
    options = dict(analysis.options)
    lags = options.pop("lag", [8])
    analysis = replace(analysis, options=options)
    if len(names := TimeSeries(frame).names) < 2:
        raise InputError(f"The only variable is {names[0]!r}, and a link needs two. Add a column.")
    results = [
        (
            {"source": source, "target": target} | {name: point[name] for name in analysis.swept_options},
            predictive_asymmetry(frame, source=source, target=target, lags=lags if lags[1:] else lags[0], **point),
        )
        for source, target in track_progress(permutations(names, 2), "Pairs", math.perm(len(names), 2))
        for point in analysis.iter_points()
    ]
    for text in deduplicate_notes(text for _, curve in results for text in curve.attrs["notes"]):
        print_note(text)
    unit, settings = results[0][1].attrs["unit"], results[0][1].attrs["settings"]
    if output_format == "table":
        columns = {name: [key[name] for key, _ in results] for name in results[0][0]}
        for lag in sorted({lag for _, curve in results for lag in curve.index}):
            columns[f"lag {lag}"] = [format_decimal(curve[lag]) if lag in curve else "-" for _, curve in results]
        click.echo(f"Predictive asymmetry, in {unit}\n")
        print_table(columns, left_column_count=2)
        fixed_options = [
            name for name in ("history", "delay", "binning", "estimator") if name not in analysis.swept_options
        ]
        setting_texts = [f"{name} {settings[name]}" for name in fixed_options]
        setting_texts += [f"bins {max(settings['bins'].values())}"] * ("bins" not in analysis.swept_options)
        click.echo(
            f"\nSettings: {', '.join(setting_texts)}.\nA positive value indicates that the source drives the target."
        )
    else:
        rows = [
            key | {"lag": lag, "value": value, "unit": unit} for key, curve in results for lag, value in curve.items()
        ]
        print_records({name: [row[name] for row in rows] for name in rows[0]}, output_format)
    labelled_curves = [
        curve.rename(", ".join([str(curve.name), *(f"{name} = {key[name]}" for name in analysis.swept_options)]))
        for key, curve in results
    ]
    save_figure(plot_path, lambda: plot.asymmetry(labelled_curves))
