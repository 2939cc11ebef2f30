"""`markovdce query`. A Bayesian network needs neither SciPy nor the other models, so they are imported on demand."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

import markovdce

from ..._causal.networks.inference import compute_posteriors, query_network
from ..._chain import Distribution
from ..._quantifiers.options import SAMPLING_METHOD, Options
from ..._utils.arguments import FrozenDistribution
from ..._utils.arrays import Array
from ..._utils.display import MAX_DISPLAY_ROWS, escape_unprintable, format_error
from ..._utils.errors import InputError, TooLarge
from ..formatting.tables import (
    format_decimal,
    format_label,
    format_probabilities,
    make_unique_name,
    print_note,
    print_records,
    print_table,
)
from ..kinds import (
    LoadedModel,
    format_model_title,
    get_model_kind,
    get_variable_labels,
    has_closed_forms,
    has_labels,
    is_bayesian_network,
    is_static,
    validate_has_effects,
)
from ..options.common import (
    add_method_options,
    create_start_option,
    format_option,
    parse_node,
    parse_number_or_interval,
    parse_start,
    parse_values,
    split_assignment,
)
from ..options.model import ModelSource, add_model_options
from ..options.plot import plot_option, save_figure

if TYPE_CHECKING:
    from ..._chain import MarkovChain

_TOLERANCE = 1e-2
_MAX_GRID_DIMENSION = 3


@click.command()
@add_model_options
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--given", multiple=True, metavar="NAME=VALUE", help="Condition on an observed value (repeatable).")
@create_start_option("--start", "The state at time 0")
@add_method_options
@plot_option
@format_option
def query(
    source: ModelSource,
    targets: tuple[str, ...],
    given: tuple[str, ...],
    start: tuple[str, ...],
    method_options: Options,
    plot_path: Path | None,
    output_format: str,
) -> None:
    """Compute the distribution of the TARGETs in MODEL, under --do and --given.

    In a model with time, NAME@T is a variable at time T of the stationary process. A NAME without a time means
    all times in --do, and the long run as a TARGET or in --given. Equations are first discretized to a chain,
    on which a number selects its cell, or are sampled if they have more than three variables.
    A VALUE can be an interval, as in x=0..1 or x=0.5.. (0.5 or more).

    Without a TARGET, a Bayesian network gives the distribution of each of its variables.
    """
    model, do = replace(source, interventions=()).build_model(), source.interventions
    method = method_options.method
    if not targets and not is_bayesian_network(model):
        raise InputError(f"{format_model_title(model)} needs a TARGET: the variable whose distribution to compute.")
    if _requires_chain(model, method):
        with _allow_sampling() if method == "auto" and getattr(model, "counts_molecules", False) else nullcontext():
            model, do = _discretize_for_query(source, model, targets, given, method)
            method = "chain"
    labels, allow_time = get_variable_labels(model), not is_static(model)
    nodes = [parse_node(text, labels, allow_time) for text in targets]
    if len(set(nodes)) < len(nodes):
        raise InputError(f"The TARGETs {', '.join(targets)} contain a duplicate. List each once.")
    assignments = (
        parse_values(labels, do, allow_time),
        parse_values(labels, given, allow_time, parse_number_or_interval),
    )
    conditions = ", ".join([*(f"do({assignment})" for assignment in source.interventions), *given])
    title = f"P({', '.join(targets) or 'variable'}{' | ' * bool(conditions)}{conditions})"
    is_network_query = is_bayesian_network(model) and not start and method in ("auto", "exact", "chain")
    if not targets:
        if plot_path or not is_network_query:
            raise InputError("--start, --plot and --method do not apply to all variables of a network. Omit them.")
        _print_posteriors(compute_posteriors(model, None, *assignments), title, output_format)
        return
    distribution = (
        query_network(model, nodes, *assignments)
        if is_network_query
        else markovdce.query(
            model,
            nodes,
            *assignments,
            start=parse_start(model, start),
            method=method,
            tolerance=method_options.requested_tolerance,
            seed=method_options.seed,
            n_jobs=method_options.n_jobs,
        )
    )
    if not isinstance(distribution, Distribution):
        if plot_path:
            raise InputError("--plot does not draw a normal distribution. Omit it.")
        _print_gaussian(distribution, targets, title, output_format)
        return
    if output_format == "table":
        click.echo(escape_unprintable(title) + "\n")
        _print_distribution(distribution, dict(zip(targets, nodes, strict=True)))
    else:
        columns = _build_label_columns(distribution, dict(zip(targets, nodes, strict=True)), slice(None))
        print_records(
            columns | {make_unique_name("probability", columns): distribution.probabilities.tolist()}, output_format
        )
    save_figure(plot_path, lambda: markovdce.plot.distribution(distribution))


@contextmanager
def _allow_sampling() -> Iterator[None]:
    """Leave the context without an error if a network's master equation is costly or does not exist."""
    from ..._discretize.master_equation.propensities import TimeDependenceError
    from ..._discretize.master_equation.state_enumeration import limit_state_count

    with suppress(TooLarge, TimeDependenceError), limit_state_count():
        yield


def _requires_chain(model: LoadedModel, method: str) -> bool:
    """Return whether to discretize `model`. Equations that are too large for a grid get a closed form or a sample."""
    if has_labels(model) or is_static(model) or method == "gaussian":
        return False
    if method == SAMPLING_METHOD and getattr(model, "counts_molecules", False):
        return False
    is_large = len(model.variables) > _MAX_GRID_DIMENSION
    if get_model_kind(model) in ("SDE", "Map") and (method == SAMPLING_METHOD or (method == "auto" and is_large)):
        return False
    return not (method in ("auto", "exact") and is_large and has_closed_forms(model))


def _print_posteriors(posteriors: dict[Any, Distribution], title: str, output_format: str) -> None:
    columns: dict[str, list[Any]] = {"variable": [], "label": [], "probability": []}
    for name, marginal in posteriors.items():
        columns["variable"] += [name] * marginal.space.size
        columns["label"] += marginal.space.labels[name]
        columns["probability"] += marginal.probabilities.tolist()
    if output_format == "table":
        click.echo(escape_unprintable(title) + "\n")
        print_table(columns | {"probability": format_probabilities(columns["probability"], 0)}, 2)
    else:
        print_records(columns, output_format)


def _print_gaussian(distribution: FrozenDistribution, targets: tuple[str, ...], title: str, output_format: str) -> None:
    """Print the mean and the standard deviation of each target and, for several, their covariances."""
    numbers = {"mean": distribution.mean.tolist(), "deviation": np.sqrt(np.diag(distribution.cov)).tolist()}
    if len(targets) > 1:
        numbers |= {f"cov({text})": row for text, row in zip(targets, distribution.cov.tolist(), strict=True)}
    if output_format == "table":
        click.echo(f"{escape_unprintable(title)} is a normal distribution\n")
        print_table(
            {"target": targets} | {name: [format_decimal(x, 1e-14) for x in row] for name, row in numbers.items()}
        )
    else:
        print_records({"target": list(targets)} | numbers, output_format)


def _build_label_columns(
    distribution: Distribution, targets: dict[str, Any], rows: Array | slice
) -> dict[str, list[Any]]:
    space = distribution.space
    return {
        text: [space.labels[node][index] for index in space.get_column(node)[rows]] for text, node in targets.items()
    }


def _compute_mean(marginal: Distribution) -> tuple[float, float]:
    return marginal.mean(), 1e-6 * marginal.variance() ** 0.5


def _compute_deviation(marginal: Distribution) -> tuple[float, float]:
    return marginal.variance() ** 0.5, 0.0


def _print_distribution(distribution: Distribution, targets: dict[str, Any]) -> None:
    """Print the most probable rows, and the moments of numeric targets that have more than two values."""
    probabilities = distribution.probabilities
    rows = np.arange(len(probabilities))
    if len(probabilities) > MAX_DISPLAY_ROWS:
        rows = np.sort(np.argsort(-probabilities, kind="stable")[:MAX_DISPLAY_ROWS])
        rows = rows[probabilities[rows] >= 1e-4 * probabilities.max()]
    columns = {
        text: list(map(format_label, labels))
        for text, labels in _build_label_columns(distribution, targets, rows).items()
    }
    error = distribution.estimate_max_error()
    columns[make_unique_name("probability", columns)] = format_probabilities(probabilities[rows], error)
    print_table(columns, len(targets))
    if distribution.method == SAMPLING_METHOD:
        click.echo(f"Each probability is within {format_error(error)}, as a 99.7% interval. Method: {SAMPLING_METHOD}.")
    if omitted_count := len(probabilities) - len(rows):
        omitted_probability = format_decimal(np.delete(probabilities, rows).sum(), error)
        click.echo(f"{omitted_count:,} less probable rows sum to {omitted_probability}. --format csv lists them.")
    for text, node in targets.items():
        if distribution.space.is_numeric(node) and len(distribution.variables[node]) > 2:
            from ..._chain.approximation.distribution import evaluate_with_error

            marginal = distribution.marginal([node])
            mean, deviation = (
                format_decimal(*evaluate_with_error(x, [marginal])) for x in (_compute_mean, _compute_deviation)
            )
            click.echo(f"{escape_unprintable(text)}: mean {mean}, deviation {deviation}")


def _discretize_for_query(
    source: ModelSource, model: LoadedModel, targets: tuple[str, ...], given: tuple[str, ...], method: str
) -> tuple[MarkovChain, tuple[str, ...]]:
    """Return the chain of the equations under the permanent interventions, and the timed interventions."""
    from ..._backends.base import Unsupported
    from ..._discretize.api import discretize

    if get_model_kind(model) == "ODE":
        raise InputError(f"{format_model_title(model)} has no chain to query. Run `markovdce simulate`, with --do.")
    names = get_variable_labels(model)
    permanent = tuple(text for text in source.interventions if "@" not in split_assignment(text, names)[0])
    timed = tuple(text for text in source.interventions if text not in permanent)
    has_counts = get_model_kind(model) == "ReactionNetwork"
    if method not in ("auto", "exact", backend := "master_equation" if has_counts else "grid"):
        raise Unsupported(f"--method {method} cannot query this {get_model_kind(model)}. Use --method {backend}.")
    intervened_model = validate_has_effects(replace(source, interventions=permanent).build_model())
    chain = discretize(intervened_model, tolerance=_TOLERANCE)
    for name in (text.partition("@")[0] for text in (*targets, *(split_assignment(x, names)[0] for x in given))):
        if name in names and name not in chain.variables:
            raise InputError(f"{name!r} is fixed by --do or defined by a formula, so it is not in the chain.")
    if not has_counts:
        print_note(f"The values are cell centres. Means and variances are accurate to about {_TOLERANCE:.0%}.")
    return chain, timed
