"""`markovdce parents`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from ... import plot
from ..._utils.errors import InputError, format_names, make_unknown_error
from ...series._data.time_series import ENVIRONMENT
from ...series._ranking import CRITERIA, Ranking, rank_parents
from ..formatting.tables import print_records, print_table
from ..options.common import format_option
from ..options.plot import plot_option, save_figure
from ..options.series import add_reader_options, read_frame

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_MODEL_COUNT = 5


@click.command()
@click.argument("data")
@click.option("--target", required=True, metavar="NAME", help="The variable whose rate of change is explained.")
@click.option("--terms", default=4, show_default=True, metavar="N", help="Maximum terms in a rate law.")
@click.option(
    "--criterion",
    type=click.Choice(CRITERIA),
    default=CRITERIA[0],
    show_default=True,
    help="Score a model by cross-validation over environments, or by one fit to all of them.",
)
@click.option("--jobs", default=1, show_default=True, metavar="N", help="Workers; -1 for all cores.")
@click.option("--environment", metavar="NAME", help="The column of environment identifiers.")
@add_reader_options
@click.option("--models", is_flag=True, help="List the 100 best models instead of the variables.")
@plot_option
@format_option
def parents(
    data: str,
    target: str,
    terms: int,
    criterion: Literal["invariance", "fit"],
    jobs: int,
    environment: str | None,
    reader_options: dict[str, Any],
    models: bool,
    plot_path: Path | None,
    output_format: str,
) -> None:
    """Rank the candidate parents of --target in DATA, a table of time courses under several conditions.

    The table has the columns environment, repetition and time, and one column for each variable.
    """
    experiments = _read_experiments(data, environment, target, reader_options)
    ranking = rank_parents(experiments, target=target, terms=terms, criterion=criterion, n_jobs=jobs)
    if output_format != "table":
        table = ranking.models if models else ranking.variables
        columns = {str(name): table[name].tolist() for name in table}
        if models:
            columns["variables"] = [", ".join(names) for names in columns["variables"]]
        print_records(columns, output_format)
    elif models:
        _print_models(ranking, len(ranking.models))
    else:
        count = experiments[ENVIRONMENT].nunique()
        click.echo(f"Likely parents first, by {criterion} in {count:,} environment{'s' * (count != 1)}\n")
        _print_variables(ranking)
        _print_models(ranking, _DEFAULT_MODEL_COUNT)
        click.echo(
            "\nThe p-values rank the variables, and are not a significance test."
            "\nA residual up to about 1 is within the noise. The score adds a penalty for each term."
        )
    save_figure(plot_path, lambda: plot.parents(ranking))


def _read_experiments(path: str, environment: str | None, target: str, reader_options: dict[str, Any]) -> pd.DataFrame:
    if reader_options.get("columns") is not None:
        required_columns = [*reader_options["columns"], target, *filter(None, [environment])]
        reader_options = reader_options | {"columns": list(dict.fromkeys(required_columns))}
    frame = read_frame(path, reader_options)
    if environment is None or environment.casefold() == ENVIRONMENT:
        if ENVIRONMENT not in frame:
            raise InputError(
                f"{path} has no column {ENVIRONMENT!r} among {format_names(list(frame))}. "
                "Pass the column of environment identifiers as --environment."
            )
        return frame
    if environment not in frame:
        raise make_unknown_error("column", environment, frame.columns, " for --environment")
    if ENVIRONMENT in frame:
        raise InputError(f"Both {environment!r} and {ENVIRONMENT!r} identify the environment. Remove one column.")
    return frame.rename(columns={environment: ENVIRONMENT})


def _print_variables(ranking: Ranking) -> None:
    table = ranking.variables
    print_table(
        {
            "variable": table["variable"].tolist(),
            f"in the best\n{ranking.top} models": [str(count) for count in table["appearances"]],
            "p-value": [f"{p:.2g}" for p in table["p_value"]],
        }
    )
    click.echo()


def _print_models(ranking: Ranking, count: int) -> None:
    best_models = ranking.models[:count]
    scores = {name: [f"{value:.3f}" for value in best_models[name]] for name in ("residual", "score")}
    print_table({f"d({ranking.target})/dt": best_models["model"].tolist()} | scores)
