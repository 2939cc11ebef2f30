"""`markovdce effects`."""

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ... import plot
from ..._effects.pairwise import convert_to_columns
from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from ..._quantifiers.options import TRAJECTORY_METHOD
from ..formatting.default_effects import compute_default_effects
from ..formatting.effects_table import EffectRow, iter_effect_tables, scale_effects
from ..formatting.tables import print_note, print_records, print_table
from ..kinds import TemporalModel, validate_has_effects
from ..options.common import format_option
from ..options.effects import EffectSelection, add_effect_options
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PAIR_COUNT = 60


@click.command()
@add_model_options
@add_effect_options
@click.option("--all", "show_all", is_flag=True, help="List every pair, not only the strongest.")
@plot_option
@format_option
def effects(
    source: ModelSource, selection: EffectSelection, show_all: bool, plot_path: Path | None, output_format: str
) -> None:
    """Compute the causal effects between all pairs of variables of MODEL, by several quantifiers."""
    model = validate_has_effects(source.build_model())
    rows, selection, notes = compute_default_effects(model, selection)
    for text in notes:
        print_note(text)
    if output_format == "table":
        max_pair_count = math.inf if show_all else _MAX_PAIR_COUNT
        for title, columns, footnote in iter_effect_tables(model, selection, rows, show_all, max_pair_count):
            click.echo(f"{title}\n")
            print_table(columns, left_column_count=2)
            click.echo(f"{footnote}\n")
        for name in dict.fromkeys(row.quantifier for row in rows if row.method != TRAJECTORY_METHOD):
            definition = PAIRWISE_QUANTIFIERS[name]
            click.echo(textwrap.fill(f"{definition.title:20}{definition.description}", 100, subsequent_indent=" " * 20))
    else:
        print_records(convert_to_columns([*rows]), output_format)
    save_figure(plot_path, lambda: _plot_effects(model, scale_effects(model, selection, rows)))


def _plot_effects(model: TemporalModel, rows: list[EffectRow]) -> Axes:
    """Draw the first quantifier on the causal graph or, with several horizons, against the horizon."""
    import pandas as pd

    rows = [row for row in rows if row.quantifier == rows[0].quantifier]
    finite_rows = [row for row in rows if isinstance(row.horizon, int | float) and math.isfinite(row.horizon)]
    has_curves = len({row.horizon for row in finite_rows}) > 1
    plotted_rows = finite_rows if has_curves else [row for row in rows if row.horizon == rows[0].horizon]
    if omitted_horizons := sorted({str(row.horizon) for row in rows} - {str(row.horizon) for row in plotted_rows}):
        print_note(f"The figure omits the horizon {' and '.join(omitted_horizons)}.")
    table = pd.DataFrame(plotted_rows)
    return plot.against(table) if has_curves else plot.graph(model, table)
