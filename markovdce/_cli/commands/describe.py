"""`markovdce describe`."""

from pathlib import Path

import click

from ... import plot
from ..._quantifiers.options import Options
from ..._utils.display import escape_unprintable
from ..formatting.model_summary import summarize_model
from ..formatting.tables import DisplayTable, PreformattedText, print_note, print_records, print_table
from ..options.common import add_method_options, create_start_option, format_option
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure


@click.command()
@add_model_options
@create_start_option("--start", "The initial condition of a chain")
@add_method_options
@plot_option
@format_option
def describe(
    source: ModelSource, start: tuple[str, ...], method_options: Options, plot_path: Path | None, output_format: str
) -> None:
    """Print the variables, graph, classes, long-run distribution and timescales of MODEL.

    The CSV and JSON rows contain the long-run distribution. --plot draws the causal graph. The long-run
    distribution of a large chain is sampled.
    """
    model = source.build_model()
    summary = summarize_model(model, start, method_options)
    for text in summary.notes:
        print_note(text)
    if output_format != "table":
        print_records(summary.records, output_format)
    for index, block in enumerate(summary.blocks if output_format == "table" else ()):
        click.echo("\n" * bool(index), nl=False)
        if isinstance(block, DisplayTable):
            print_table(*block)
        else:
            click.echo(block if isinstance(block, PreformattedText) else escape_unprintable(block))
    save_figure(plot_path, lambda: plot.graph(model))
