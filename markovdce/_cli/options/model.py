"""The argument MODEL, and the options that read and modify the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ..._io.files import parse_path, wrap_read_errors
from ..._io.registry import read_model
from ..._io.text import read_text
from ..._utils.errors import InputError, make_unknown_error
from ..kinds import LoadedModel, format_model_title, get_variable_labels, has_labels, is_chain, is_static
from .common import (
    Command,
    apply_decorators,
    create_repeatable_option,
    parse_number,
    parse_number_or_expression,
    parse_values,
    pop_options,
    split_assignment,
)

if TYPE_CHECKING:
    from ..._chain import MarkovChain

TABLE_EXTENSIONS = (".csv", ".tsv", ".xlsx")  # such a file is a transition matrix or a time series
_READER_OPTIONS: dict[str, dict[str, Any]] = {
    "noise": {"type": float, "metavar": "P", "help": "Logical models: flip each node's next value with probability P."},
    "update": {"type": click.Choice(["synchronous", "asynchronous"]), "help": "Logical models: the update scheme."},
    "system-size": {"type": float, "metavar": "N", "help": "Reactions: count N molecules for each unit of amount."},
    "transpose": {"is_flag": True, "help": 'Matrices: the columns are the "from" states.'},
    "sheet": {"metavar": "NAME", "help": ".xlsx: the sheet to read."},
    "encoding": {"metavar": "NAME", "help": "The text encoding, such as cp1251."},
    "continuous/--no-continuous": {"help": ".tra: whether the file contains rates, if it does not specify."},
}


@dataclass(frozen=True)
class ModelSource:
    """A model file and its options. The model is cached, so worker processes need no access to the file."""

    path: str
    options: dict[str, Any]
    settings: tuple[str, ...]
    interventions: tuple[str, ...]
    linearize: bool = False

    @property
    def _is_boolean_network(self) -> bool:
        mechanisms = self._loaded_model.mechanisms if is_chain(self._loaded_model) else None
        return mechanisms is not None and mechanisms.is_logical

    @cached_property
    def _loaded_model(self) -> LoadedModel:
        try:
            return read_model(self.path, **self.options)
        except InputError as error:
            path = parse_path(self.path)
            if path.suffix.lower() in (*TABLE_EXTENSIONS, ".txt", ".dat") and has_time_series_shape(path, self.options):
                raise InputError(f"{error} If this is a time series, run `markovdce series` on it.") from None
            raise

    def validate_parameters(self, parameters: Iterable[str]) -> None:
        known_names = ["noise"] if self._is_boolean_network else list(getattr(self._loaded_model, "parameters", ()))
        if hasattr(self._loaded_model, "dynamic_variables"):
            known_names += self._loaded_model.dynamic_variables
        if not known_names:
            raise InputError(
                f"{format_model_title(self._loaded_model)} has no named parameters. Write the model as equations "
                "with a [parameters] table or, in Python, pass md.sweep a function that builds it."
            )
        for name in parameters:
            if name not in known_names:
                raise make_unknown_error(
                    "parameter", name, known_names, " for a Boolean network" * self._is_boolean_network
                )

    def build_model(self, /, **point: float) -> LoadedModel:
        """Return the model after applying --set, the parameter values in `point`, --do and --linearize."""
        model: Any = self._build_nonlinear_model(point)
        if not self.linearize:
            return model
        from ..._models.deterministic.steady_state import linearize_model

        return linearize_model(model)

    def _build_nonlinear_model(self, point: dict[str, float]) -> LoadedModel:
        model: Any = self._loaded_model  # the checks below establish which methods it has
        start_names = () if has_labels(model) or is_static(model) else model.variables
        parameter_names = getattr(model, "parameters", ["noise"] * self._is_boolean_network)
        values = self._parse_settings([*parameter_names, *start_names]) | point
        start = {name: values.pop(name) for name in start_names if name in values}
        if values:
            self.validate_parameters(values)
            model = (
                _replace_noise(model, values["noise"]) if self._is_boolean_network else model.with_parameters(values)
            )
        model = model.with_start(start) if start else model
        if not self.interventions:
            return model
        labels = get_variable_labels(model)
        interventions = parse_values(labels, self.interventions, parse_value=parse_number_or_expression)
        return model.do(interventions)

    def _parse_setting(self, name: str, text: str) -> float | str:
        """Parse a number or, for a parameter of equations in time, a timed intervention."""
        model: Any = self._loaded_model
        is_timed = hasattr(model, "timed_parameters") and name in model.parameters
        return (parse_number_or_expression if is_timed else parse_number)(name, text)

    def _parse_settings(self, names: list[str]) -> dict[str, Any]:
        for text in self.settings:
            if (name := split_assignment(text, names)[0]) not in names:
                if name in get_variable_labels(self._loaded_model):
                    raise InputError(f"{name!r} is a variable, not a parameter. Intervene on it with --do {text}.")
                if not names:
                    self.validate_parameters([name])
                raise make_unknown_error("parameter or initial value", name, names, " in --set")
        return parse_values(dict.fromkeys(names), self.settings, parse_value=self._parse_setting)


def _replace_noise(chain: MarkovChain, noise: float) -> MarkovChain:
    from ..._chain.mechanisms.noise import apply_noise

    if not 0 <= noise <= 1:
        raise InputError(f"The noise must be a probability in [0, 1], got {noise:g}.")
    assert chain.mechanisms is not None
    rules: dict[str, Any] = {
        x: rule for x, rule in chain.mechanisms.definitions.items() if x not in chain.interventions
    }
    return chain.with_equations(apply_noise(rules, noise))


def has_time_series_shape(path: Path, options: Mapping[str, Any]) -> bool:
    """Return whether a table has too many rows to be a square matrix with titles and footnotes."""
    from ..._io.tables.cells import read_sheet_rows, split_rows
    from ..._io.tables.layout import detect_separator, get_head

    with wrap_read_errors(path):
        if path.suffix.lower() == ".xlsx":
            rows = read_sheet_rows(path, options.get("sheet"))
        else:
            text = read_text(path, encoding=options.get("encoding"))
            rows = split_rows("\n".join(text.split("\n", 20_000)[:-1]), detect_separator(get_head(text)))
    widths = [len(row.cells) for row in rows if any(row.cells)]
    return len(widths) > 2 * float(np.median(widths or [0])) + 10


def add_model_options(command: Command) -> Command:
    """Add MODEL and its options to `command`, which receives a ModelSource as its first argument."""

    @wraps(command)
    def invoke_command(model: str, settings: tuple[str, ...], do: tuple[str, ...], **options: Any) -> None:
        reader_options = pop_options(_READER_OPTIONS, options)
        linearize = options.pop("linearize")
        command(ModelSource(model, reader_options, settings, do, linearize), **options)

    return apply_decorators(
        invoke_command,
        click.argument("model"),
        *(click.option(f"--{name}", default=None, **definition) for name, definition in _READER_OPTIONS.items()),
        create_repeatable_option(
            "--set", "settings", metavar="NAME=VALUE", description="Change a parameter or an initial value"
        ),
        create_repeatable_option(
            "--do", metavar="NAME=VALUE", description="Fix a variable at a value or, in equations, an expression"
        ),
        click.option("--linearize", is_flag=True, help="Use the linear noise approximation at the steady state."),
    )
