"""`markovdce screen`."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import plot
from ..._effects.screen import SCREEN_KINDS, compute_screen_columns, list_mechanism_names
from ..._quantifiers.options import Options
from ..._utils.errors import InputError
from ..formatting.tables import format_decimal, print_records, print_table
from ..kinds import format_model_title, get_variable_labels, is_bayesian_network, is_static
from ..options.common import (
    add_method_options,
    create_repeatable_option,
    create_start_option,
    format_option,
    parse_number_or_expression,
    parse_start,
    parse_values,
)
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROW_COUNT = 40
_SEPARATOR = re.compile(r",(?=\s*[^,()=]+=(?!=))")  # a comma before NAME=, and not one between arguments


@click.command()
@add_model_options
@click.option(
    "--kind",
    type=click.Choice([kind.replace("_", "-") for kind in SCREEN_KINDS]),
    help="The interventions to apply, one at a time.  [default: knockout; each-label for a Bayesian network]",
)
@create_repeatable_option(
    "--intervention", "assignments", metavar="NAME=VALUE,...", description="One intervention, instead of --kind"
)
@create_repeatable_option("--target", "targets", metavar="NAME", description="A variable to report", default="all")
@click.option("--horizon", type=float, default=math.inf, help="The time of the means.  [default: inf, the long run]")
@create_start_option("--initial", "The initial distribution")
@add_method_options
@plot_option
@format_option
def screen(
    source: ModelSource,
    kind: str | None,
    assignments: tuple[str, ...],
    targets: tuple[str, ...],
    horizon: float,
    initial: tuple[str, ...],
    method_options: Options,
    plot_path: Path | None,
    output_format: str,
) -> None:
    """Compute how each knock-out, or other permanent intervention, changes the means of MODEL."""
    model: Any = source.build_model()
    if is_static(model) and not is_bayesian_network(model):
        raise InputError(f"{format_model_title(model)} has no time. Use --do with `markovdce query` or `simulate`.")
    if kind and assignments:
        raise InputError("--kind and --intervention both select the interventions. Omit one.")
    labels = dict.fromkeys(list_mechanism_names(model)) | dict(get_variable_labels(model))
    settings = [
        parse_values(labels, _SEPARATOR.split(text), parse_value=parse_number_or_expression) for text in assignments
    ]
    default_kind = "each_label" if is_bayesian_network(model) else "knockout"
    interventions = settings or (kind or default_kind).replace("-", "_")
    start = parse_start(model, initial)
    columns = compute_screen_columns(model, interventions, list(targets) or None, horizon, start, method_options)
    if output_format == "table":
        _print_changes(columns, None if is_static(model) else horizon)
    else:
        print_records(columns, output_format)
    save_figure(plot_path, lambda: _plot_screen(columns))


def _print_changes(columns: dict[str, list[Any]], horizon: float | None) -> None:
    """Print the largest changes that exceed their errors."""
    changes, errors = columns["change"], columns["error"]
    rows = sorted(
        (row for row in range(len(changes)) if abs(changes[row]) > errors[row]),
        key=lambda row: -float(f"{abs(changes[row]):.9g}"),
    )
    shown = rows[:_MAX_ROW_COUNT]
    suffix = {None: "and probabilities", math.inf: "in the long run"}.get(horizon) or f"at time {horizon:g}"
    click.echo(f"Means {suffix}, largest change first\n")
    table = {name: [columns[name][row] for row in shown] for name in columns}
    for name in ("baseline", "value", "change"):
        table[name] = [format_decimal(columns[name][row], errors[row]) for row in shown]
    table["error"] = [f"{errors[row]:.1g}" for row in shown]
    if not shown:
        click.echo("Every change is 0 within its error.")
        return
    print_table(table, left_column_count=2)
    if len(shown) < len(changes):
        zero_count = sum(abs(change) <= error for change, error in zip(changes, errors, strict=True))
        click.echo(
            f"\n{len(shown):,} of {len(changes):,} changes are shown; {zero_count:,} are 0 within their "
            "error. --format csv lists all."
        )


def _plot_screen(columns: dict[str, list[Any]]) -> Axes:
    import pandas as pd

    return plot.screen(pd.DataFrame(columns))
