"""`markovdce simulate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ... import plot
from ..._causal.graph import causal_graph
from ..._chain import MarkovChain, pgmpy_adapter
from ..._chain.bayesian_network import BayesianNetwork
from ..._chain.initial_distribution import factorize_initial
from ..._utils import memory
from ..._utils.errors import InputError, TooLarge
from ..._utils.validation import validate_integer, validate_positive
from ..formatting.tables import make_unique_name, print_note, print_records, print_table
from ..kinds import (
    LoadedModel,
    format_model_title,
    get_model_kind,
    get_variable_names,
    has_labels,
    is_bayesian_network,
    is_static,
)
from ..options.common import create_start_option, format_option, jobs_option, parse_start
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_DEFAULT_ROW_COUNT = 100


@click.command()
@add_model_options
@click.option("--until", type=float, metavar="T", help="The last time, or step.  [required for a model in time]")
@click.option(
    "--step",
    type=float,
    metavar="DT",
    help=f"In continuous time, the time between rows.  [default: 1 for a chain, T/{_DEFAULT_ROW_COUNT} for equations]",
)
@create_start_option("--start", "The initial condition")
@click.option(
    "--repetitions",
    type=int,
    metavar="N",
    help=f"Runs of equations, or samples of a model without time.  [default: 1 run, or {_DEFAULT_ROW_COUNT} samples]",
)
@click.option("--amounts", is_flag=True, help="Reactions: output amounts instead of concentrations.")
@click.option("--fluxes", is_flag=True, help="Reactions: add the rate of each reaction.")
@click.option("--parameters", is_flag=True, help="Reactions: add the constant parameters and compartments.")
@click.option(
    "--measurement-noise", type=float, metavar="SD", help="Equations: add noise with this standard deviation."
)
@click.option(
    "--tolerance",
    type=float,
    metavar="TOL",
    help="ODEs and reactions: the relative error of one solver step.  [default: 1e-10]",
)
@click.option(
    "--method",
    type=click.Choice(["trajectory", "gillespie"]),
    help="Reactions: integrate the rate equations, or sample the molecule counts.  [default: trajectory]",
)
@jobs_option
@click.option("--seed", default=0, show_default=True, help="The random seed.")
@plot_option
@format_option
def simulate(source: ModelSource, plot_path: Path | None, output_format: str, **options: Any) -> None:
    """Simulate MODEL from time 0 to T or, if it has no time, draw samples from it."""
    model = source.build_model()
    data = run_simulation(model, **options)
    if isinstance(model, MarkovChain) and not options["start"] and len(data) > 1 and is_constant_trajectory(data):
        print_note("The trajectory is constant. Its initial state is a stationary sample; change it with --start.")
    columns = {make_unique_name("time", data): data.index.tolist()} if isinstance(model, MarkovChain) else {}
    columns |= {name: data[name].tolist() for name in data}
    if output_format == "table":
        for name, cells in columns.items():
            columns[name] = [f"{cell:.7g}" if isinstance(cell, float) else cell for cell in cells]
        print_table(columns, left_column_count=0)
    else:
        print_records(columns, output_format)
    save_figure(plot_path, lambda: plot_simulation(model, data))


def is_constant_trajectory(data: pd.DataFrame) -> bool:
    """Return whether every row equals the first."""
    return bool((data == data.iloc[0]).all(axis=None))


def plot_simulation(model: LoadedModel, data: pd.DataFrame) -> Axes:
    """Draw the result of `run_simulation`."""
    if is_static(model):
        return plot.distribution(data)
    # Constants other than species, which SBML rules and --parameters add, are not drawn.
    rule_variables = set(data) - {"repetition", "time"} - set(getattr(model, "species", None) or model.variables)
    return plot.trajectory(data.drop(columns=[name for name in rule_variables if data[name].nunique() == 1]))


def run_simulation(
    model: LoadedModel,
    until: float | None,
    step: float | None = None,
    start: tuple[str, ...] = (),
    repetitions: int | None = None,
    amounts: bool = False,
    measurement_noise: float | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    fluxes: bool = False,
    parameters: bool = False,
    method: str | None = None,
    jobs: int = 1,
) -> pd.DataFrame:
    """Return the trajectory or the samples that the options of `simulate` specify."""
    network_flags: dict[str, Any] = {"amounts": amounts, "fluxes": fluxes, "parameters": parameters, "method": method}
    inapplicable = {
        "--until": until is not None and is_static(model),
        "--step": step is not None and (is_static(model) or not model.continuous),
        "--start": start and is_static(model),
        **{f"--{name}": flag and get_model_kind(model) != "ReactionNetwork" for name, flag in network_flags.items()},
        "--tolerance": tolerance is not None and get_model_kind(model) not in ("ODE", "ReactionNetwork"),
        "--measurement-noise": measurement_noise is not None and has_labels(model),
    }
    if option := next((name for name, is_passed in inapplicable.items() if is_passed), None):
        raise InputError(f"{format_model_title(model)} does not accept {option}. Omit it.")
    repetition_count = validate_integer(
        (_DEFAULT_ROW_COUNT if is_static(model) else 1) if repetitions is None else repetitions, "--repetitions"
    )
    if is_bayesian_network(model):
        return _sample_bayesian_network(model, repetition_count, validate_integer(seed, "--seed", 0))
    if is_static(model):
        return model.sample(repetition_count, seed, measurement_noise=measurement_noise)
    start_values = parse_start(model, start)
    if isinstance(model, MarkovChain):
        row_count = _count_rows(until, 1 if step is None else step)
        if factorize_initial(model, start_values).stationary and not memory.can_allocate(64 * model.size):
            raise TooLarge(
                f"The default --start is the stationary distribution, but {memory.format_count(model.size)} states "
                "do not fit in memory. Pass --start uniform, or a value for every variable, as --start rest=0 does."
            )
        return model.simulate(
            row_count, start_values, seed, step=step, repetitions=None if repetition_count == 1 else repetitions
        )
    if not isinstance(start_values, dict | None):
        raise InputError(f"--start is {start_values!r}. For equations, pass NAME=VALUE or omit it.")
    if step is None:
        step = (until or 1) / _DEFAULT_ROW_COUNT if model.continuous else 1
    times = np.arange(_count_rows(until, step)) * step
    start_values = {
        name: value for name, value in (start_values or {}).items() if name not in model.intervened_variables
    }
    model = model.with_start(start_values) if start_values else model
    options = {name: value for name, value in network_flags.items() if value}
    options |= ({} if tolerance is None else {"tolerance": tolerance}) | ({} if jobs == 1 else {"n_jobs": jobs})
    return model.simulate(times, measurement_noise, repetition_count, seed, **options)


def _sample_bayesian_network(network: BayesianNetwork, sample_count: int, seed: int) -> pd.DataFrame:
    """Draw samples by ancestral sampling."""
    import networkx as nx
    import pandas as pd

    nodes, rng = pgmpy_adapter.read_nodes(network, network), np.random.default_rng(seed)
    memory.require_bytes(
        100 * sample_count * len(nodes), f"A sample of {memory.format_count(sample_count)}", "Reduce --repetitions."
    )
    codes: dict[str, Any] = {}
    for name in nx.topological_sort(causal_graph(network)):
        cumulative = nodes[name].table.cumsum(-1)[tuple(codes[parent] for parent in nodes[name].parents)]
        codes[name] = (rng.random((sample_count, 1)) * cumulative[..., -1:] >= cumulative).sum(-1)
    return pd.DataFrame(
        {name: pd.Categorical.from_codes(codes[name], nodes[name].labels) for name in get_variable_names(network)}
    )


def _count_rows(until: float | None, step: float) -> int:
    if until is None:
        raise InputError("--until is required for a model with time. Pass the final time.")
    if not 0 <= until < math.inf:
        raise InputError(f"--until is {until:g}. It must be a finite number >= 0.")
    step_count = min(until / validate_positive(step, "--step"), 1e100)
    memory.require_bytes(
        200 * step_count, f"A trajectory of {step_count:.3g} rows", "Use a smaller --until, or a larger --step."
    )
    return math.floor(step_count + 1e-9) + 1
