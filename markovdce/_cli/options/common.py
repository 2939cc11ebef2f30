"""Arguments and options that several commands share."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any

import click

from ..._core.cells import CellLabels, Interval
from ..._core.initial import InitialCondition
from ..._quantifiers.options import METHODS, Options
from ..._utils.errors import InputError, make_unknown_error
from ..kinds import LoadedModel, get_model_kind, get_variable_labels, has_labels

type Command = Callable[..., None]

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    help="A formatted table, or every row at full precision.",
)


def _parse_method(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if (method := text.replace("-", "_")) not in METHODS:
        raise make_unknown_error("method", text, METHODS, " for a model")
    return method


_METHOD_HELP = f"The backend: {', '.join(METHODS)}. 'exact' never samples.  [default: auto]"
method_option = click.option("--method", default="auto", callback=_parse_method, metavar="NAME", help=_METHOD_HELP)
seed_option = click.option("--seed", type=int, metavar="N", help="The seed of the random samples.  [default: 0]")
jobs_option = click.option("--jobs", default=1, metavar="N", help="Parallel workers; -1 for all cores.  [default: 1]")
tolerance_option = click.option(
    "--tolerance", type=float, help="Relative error tolerance.  [default: 1e-4 on a grid, 0.02 when sampling]"
)


def create_repeatable_option(
    *names: str, metavar: str, description: str, default: str = ""
) -> Callable[[Command], Command]:
    """Return a click option that can be passed several times."""
    default_text = f"  [default: {default}]" if default else ""
    return click.option(*names, multiple=True, metavar=metavar, help=f"{description} (repeatable).{default_text}")


def apply_decorators(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    """Apply `decorators` as if they were written above `command` in this order."""
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def pop_options(definitions: Mapping[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options in `definitions` from `options`, and return those that are not None."""
    names = (name.partition("/")[0].replace("-", "_") for name in definitions)
    return {name: value for name in names if (value := options.pop(name)) is not None}


def create_start_option(name: str, description: str, keywords: str = "'uniform',") -> Callable[[Command], Command]:
    """Return an option for an initial condition, which `parse_start` parses."""
    description = f"{description}: {keywords} or values to set; on a chain, rest=VALUE or rest=uniform sets all others"
    return create_repeatable_option(
        name, metavar="NAME=VALUE", description=description, default="the stationary distribution"
    )


def parse_start(model: LoadedModel, texts: Sequence[str]) -> InitialCondition | str | dict[Any, Any] | None:
    """Parse an initial condition: a keyword, NAME=VALUE assignments, or None if `texts` is empty."""
    if list(texts) == ["uniform"] or (list(texts) == ["start"] and get_model_kind(model) in ("ReactionNetwork", "ODE")):
        return texts[0]
    labels = get_variable_labels(model)
    rests = [text for text in texts if text.startswith("rest=") and "rest" not in labels and has_labels(model)]
    values = parse_values(labels, [text for text in texts if text not in rests])
    if rests and (rest := rests[-1].removeprefix("rest=")) != "stationary":
        omitted = [f"{name}={rest}" for name in labels if name not in values]
        return InitialCondition(values, rest) if rest == "uniform" else values | parse_values(labels, omitted)
    return values or None


def parse_node(text: str, names: Collection[str], allow_time: bool) -> Any:
    """Parse NAME or, if `allow_time` is true, NAME@T."""
    if text in names:
        return text
    name, separator, time = text.rpartition("@")
    if not (allow_time and separator and name in names):
        raise make_unknown_error("variable", name if allow_time and separator else text, names)
    try:
        return name, float(time) if float(time) % 1 else int(float(time))
    except ValueError:
        raise InputError(f"The time in {text!r} must be a number, as in {name}@2.") from None


def split_assignment(text: str, names: Collection[str]) -> tuple[str, str]:
    """Split NAME=VALUE. Both parts can contain "=", so a split that gives one of `names` is preferred."""
    if not (
        splits := [
            (text[:index].strip(), text[index + 1 :].strip())
            for index, character in enumerate(text)
            if character == "="
        ]
    ):
        raise InputError(f"{text!r} is not an assignment. Write it as NAME=VALUE.")
    return next((split for split in splits if split[0] in names or split[0].rpartition("@")[0] in names), splits[0])


def parse_number(name: str, text: str) -> float:
    """Parse the value of the variable or parameter `name` as a float."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"The value of {name!r} must be a number with '.' as decimal mark, got {text!r}.") from None


def parse_number_or_expression(_name: str, text: str) -> float | str:
    """Parse a number, or return the text of an expression."""
    with suppress(ValueError):
        return float(text)
    return text


def parse_number_or_interval(name: str, text: str) -> float | Interval:
    """Parse a number, or an interval LOW..HIGH, whose bounds can be omitted."""
    low, separator, high = text.partition("..")
    if not separator:
        return parse_number(name, text)
    return Interval(parse_number(name, low) if low else -math.inf, parse_number(name, high) if high else math.inf)


def parse_values(
    variables: Mapping[str, Sequence[Any] | None],
    texts: Iterable[str],
    allow_time: bool = False,
    parse_value: Callable[[str, str], Any] = parse_number,
) -> dict[Any, Any]:
    """Parse NAME=VALUE assignments. A value is a label or, if the labels are None, the result of `parse_value`."""
    values: dict[Any, Any] = {}
    for node_text, value_text in (split_assignment(text, variables) for text in texts):
        if (node := parse_node(node_text, variables, allow_time)) in values:
            raise InputError(f"{node_text!r} is set twice. Set it once.")
        labels = variables[node[0] if isinstance(node, tuple) else node]
        values[node] = (
            parse_value(node_text, value_text) if labels is None else _parse_label(node_text, value_text, labels)
        )
    return values


def _parse_label(name: str, text: str, labels: Sequence[Any]) -> Any:
    """Parse a label, a number that selects a cell, or an interval LOW..HIGH, whose bounds can be omitted."""
    labels_by_text = {str(label): label for label in labels}
    if text in labels_by_text:
        return labels_by_text[text]
    with suppress(ValueError):
        value = text == "true" if text in ("true", "false") else float(text)
        return value if isinstance(labels, CellLabels) else labels[labels.index(value)]
    if ".." in text and not any(isinstance(label, str) for label in labels):
        return parse_number_or_interval(name, text)
    raise make_unknown_error("label", text, labels_by_text, f" for variable {name!r}")


def add_method_options(command: Command) -> Command:
    """Add the options that select and tune a backend. `command` receives them as the Options `method_options`."""

    @wraps(command)
    def invoke_command(
        *arguments: Any, method: str, tolerance: float | None, seed: int | None, jobs: int, **options: Any
    ) -> None:
        method_options = Options(method=method, requested_tolerance=tolerance, seed=seed or 0, n_jobs=jobs)
        command(*arguments, method_options=method_options, **options)

    return apply_decorators(invoke_command, method_option, tolerance_option, seed_option, jobs_option)
