"""`markovdce sweep`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np

from ... import plot
from ..._sweep.run import sweep as run_sweep
from ..._utils import memory
from ..._utils.errors import Error, InputError
from ..formatting.tables import format_decimal, format_label, print_note, print_records, print_table
from ..kinds import is_deterministic, validate_has_effects
from ..options.common import format_option, split_assignment
from ..options.effects import EffectSelection, add_effect_options
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure


@click.command()
@add_model_options
@click.option(
    "--over",
    multiple=True,
    required=True,
    metavar="NAME=START:STOP:COUNT",
    help="A parameter and its values, also as NAME=A,B,C (repeatable). For a .bnet file it is `noise`.",
)
@add_effect_options
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
@click.option("--output", metavar="FILE", help="Save completed points to this CSV file, and resume from it.")
@plot_option
@format_option
def sweep(
    source: ModelSource,
    selection: EffectSelection,
    over: tuple[str, ...],
    scheduler: str | None,
    output: str | None,
    plot_path: Path | None,
    output_format: str,
) -> None:
    """Compute the effects in MODEL over a grid of its parameters."""
    if len(grid := dict(map(_parse_parameter_range, over))) < len(over):
        raise InputError("--over lists a parameter twice. List each once.")
    if conflicts := [name for text in source.settings if (name := split_assignment(text, grid)[0]) in grid]:
        raise InputError(f"{conflicts[0]!r} is in both --set and --over. Remove one.")
    model = validate_has_effects(source.build_model())
    source.validate_parameters(grid)
    keywords = selection.build_keywords(
        model, ["average_causal_effect" if is_deterministic(model) else "transfer_entropy"]
    )
    with _connect_to_cluster(scheduler):
        table = run_sweep(source.build_model, grid, output=output, **keywords)  # type: ignore[arg-type]
    failed = table[table.failure.notna()]
    if len(failed) == len(table):
        raise Error(f"Every point failed. {failed.failure.iloc[0]}")
    for reason, points in failed.groupby("failure", sort=False):
        print_note(f"Failed at {points[list(grid)].iloc[0].to_dict()}{' and others' * (len(points) > 1)}. {reason}")
    columns = {name: table[name].astype(object).where(table[name].notna(), None).tolist() for name in table}
    if output_format == "table":
        display_columns = {name: [f"{value:.6g}" for value in columns[name]] for name in grid}
        display_columns |= {
            name: ["" if cell is None else format_label(cell) for cell in columns[name]]
            for name in ("source", "target", "quantifier", "horizon")
        }
        values = zip(columns["value"], columns["error"], strict=True)
        display_columns["value"] = [
            "failed" if value is None else format_decimal(value, error) for value, error in values
        ]
        print_table(
            display_columns | {name: [cell or "" for cell in columns[name]] for name in ("unit", "method")},
            left_column_count=len(display_columns) - 1,
        )
    else:
        print_records(columns, output_format)
    save_figure(plot_path, lambda: plot.against(table, next(iter(grid))))


def _parse_parameter_range(text: str) -> tuple[str, list[float]]:
    name, _, range_text = text.rpartition("=")
    try:
        if ":" in range_text:
            start, stop, count = range_text.split(":")
            memory.require_bytes(100 * int(count), f"A sweep of {int(count):,} points", "Use a coarser grid.")
            values = [float(f"{value:.15g}") for value in np.linspace(float(start), float(stop), int(count))]
        else:
            values = [float(value) for value in range_text.split(",")]
    except ValueError:
        values = []
    if not name or not values or not all(map(math.isfinite, values)):
        raise InputError(f"--over is {text!r}. Write it as NAME=START:STOP:COUNT, such as c=0:1:11, or as NAME=A,B,C.")
    return name, values


@contextmanager
def _connect_to_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise Error('--scheduler needs Dask. In a clone of markovdce, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address} ({error}). Start one with `dask scheduler`."
        ) from None
    with client, joblib.parallel_config(backend="dask"):
        yield
