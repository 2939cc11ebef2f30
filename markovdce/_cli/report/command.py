"""The `report` command, which combines the options for a model with those for a time series."""

import hashlib
import platform
import shlex
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ... import __version__
from ..._io.files import open_atomic, parse_path, validate_writable, wrap_read_errors
from ..._io.registry import EXTENSIONS, get_extension
from ..._quantifiers.options import METHODS
from ..._utils.errors import Error, InputError
from ..formatting.tables import PreformattedText, print_note, replace_keywords_with_options
from ..options.effects import EffectSelection, add_effect_options
from ..options.model import TABLE_EXTENSIONS, ModelSource, add_model_options, has_time_series_shape
from ..options.series import SeriesAnalysis, add_analysis_options, add_reader_options, read_frame
from . import model, time_series
from .page import DefinitionList, Page


@click.command()
@add_model_options
@add_effect_options
@click.option("--until", type=float, metavar="T", help="The last time of the curves and of the trajectory.")
def _report_on_model(source: ModelSource, selection: EffectSelection, until: float | None, page: Page) -> None:
    model.add_model_sections(page, source.build_model(), selection, until)


@click.command()
@click.argument("data", nargs=-1)
@add_analysis_options
@add_reader_options
def _report_on_time_series(
    data: tuple[str, ...], analysis: SeriesAnalysis, reader_options: dict[str, Any], page: Page
) -> None:
    time_series.add_time_series_sections(page, read_frame(data, reader_options), analysis)


_COMMANDS_BY_KIND = {"model": _report_on_model, "recording": _report_on_time_series}
_KIND_TITLES = {"model": "model", "recording": "time series"}  # by the values of --as
_OPTIONS_BY_KIND = {
    kind: {option.name: option for option in command.params if isinstance(option, click.Option)}
    for kind, command in _COMMANDS_BY_KIND.items()
}
_EXCLUSIVE_OPTIONS = {
    kind: {
        name: option
        for name, option in options.items()
        if not all(name in other for other in _OPTIONS_BY_KIND.values())
    }
    for kind, options in _OPTIONS_BY_KIND.items()
}


# Each kind has its own definition of these options, which parses the text once the kind is known.
_DEFERRED_OPTIONS = {
    name: click.Option(
        [f"--{name}"],
        multiple=True,
        metavar=metavar,
        help=" ".join(
            f"For a {_KIND_TITLES[kind]}: {options[name].help}" for kind, options in _OPTIONS_BY_KIND.items()
        ),
    )
    for name, metavar in {"method": "NAME", "history": "N"}.items()
}
_ALL_OPTIONS = _OPTIONS_BY_KIND["recording"] | _OPTIONS_BY_KIND["model"] | _DEFERRED_OPTIONS


class _ReportCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["markovdce", "report", *args])
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = {f"For a {_KIND_TITLES[kind]}": list(group.values()) for kind, group in _EXCLUSIVE_OPTIONS.items()}
        all_options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        shared = [option for option in all_options if not any(option in group for group in groups.values())]
        for heading, options in {"Options": shared, **groups}.items():
            with formatter.section(heading):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])


@click.command(cls=_ReportCommand, params=list(_ALL_OPTIONS.values()))
@click.argument("files", metavar="MODEL_OR_DATA...", nargs=-1, required=True)
@click.option("--output", "-o", default="report.html", show_default=True, metavar="FILE", help="The file to write.")
@click.option(
    "--as",
    "requested_kind",
    type=click.Choice(list(_COMMANDS_BY_KIND)),
    help="Read a table as a model or a time series.  [default: by shape]",
)
@click.pass_context
def report(
    context: click.Context, files: tuple[str, ...], output: str, requested_kind: str | None, **options: Any
) -> None:
    """Write an HTML page on a model or a time series: its graph, effects, evidence and settings.

    Several files of time series are joined on time.
    """
    paths, destination = list(map(parse_path, files)), validate_writable(parse_path(output))
    if destination.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must be a path that ends in .html, got {str(destination)!r}.")
    passed_options = [name for name in options if context.get_parameter_source(name) is not ParameterSource.DEFAULT]
    kind, is_inferred = (
        (requested_kind, False) if requested_kind else _detect_input_kind(paths, passed_options, options)
    )
    title = ", ".join(path.name for path in paths)
    if kind == "model" and len(paths) > 1:
        raise InputError(f"A report on a model takes one file, got {title}. Only time series are joined.")
    for other, group in _EXCLUSIVE_OPTIONS.items():
        if other != kind and (inapplicable := [group[name].opts[0] for name in passed_options if name in group]):
            raise InputError(
                f"{inapplicable[0]} is for a {_KIND_TITLES[other]}, but {title} is read as a "
                f"{_KIND_TITLES[kind]}. Omit it."
            )
    for name in _DEFERRED_OPTIONS:
        option, texts = _OPTIONS_BY_KIND[kind][name], options[name]
        options[name] = option.process_value(context, texts if option.multiple else (option.default, *texts)[-1])
    page, command = Page(title), _COMMANDS_BY_KIND[kind]
    source = files[0] if kind == "model" else files
    arguments = {parameter.name: options.get(parameter.name or "", source) for parameter in command.params}
    try:
        with warnings.catch_warnings(record=True) as caught:
            context.invoke(command.callback, page=page, **arguments)  # type: ignore[arg-type]
    except Error as error:
        hint = " The table was read as a transition matrix. If it is a time series, pass --as recording."
        raise Error(f"{error}{hint * (is_inferred and not page.subtitle)}") from None
    notes = [*(str(warning.message) for warning in caught), *page.notes]
    notes = [text for index, text in enumerate(notes) if not any(text in earlier for earlier in notes[:index])]
    page.notes = list(map(replace_keywords_with_options, notes))
    for text in page.notes:
        print_note(text)
    page.sections["Reproduction"] = [
        PreformattedText(context.meta["command"]),
        _collect_provenance(paths, kind, options),
    ]
    html = page.render_html().encode(errors="backslashreplace")
    with open_atomic(destination) as stream:
        stream.write(html)
    click.echo(f"Wrote {destination}")


def _detect_input_kind(paths: list[Path], passed_options: list[str], options: dict[str, Any]) -> tuple[str, bool]:
    """Return the kind of input, and whether it was inferred from the table's shape alone."""
    if (suffix := get_extension(paths[0])) not in TABLE_EXTENSIONS:
        return "model" if suffix in EXTENSIONS else "recording", False
    has_series_method = any(text.replace("-", "_") not in METHODS for text in options["method"])
    has_series_options = has_series_method or _EXCLUSIVE_OPTIONS["recording"].keys() & passed_options
    if has_series_options or len(paths) > 1 or has_time_series_shape(paths[0], options):
        return "recording", False
    return "model", True


def _format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _collect_provenance(paths: list[Path], kind: str, options: dict[str, Any]) -> DefinitionList:
    definitions, has_equal_names = {}, len({path.name for path in paths}) < len(paths)
    states_path = paths[0].with_suffix(".sta")
    for source in [*paths, states_path] if paths[0].suffix == ".tra" and states_path.exists() else paths:
        label = str(source) if has_equal_names else source.name
        with wrap_read_errors(source), source.open("rb") as stream:
            definitions[f"SHA-256 of {label}"] = hashlib.file_digest(stream, "sha256").hexdigest()
    settings = [
        f"{option.opts[0][2:]} {_format_setting(value)}"
        for name, option in _OPTIONS_BY_KIND[kind].items()
        if (value := options[name or ""]) not in (None, ())
    ]
    libraries = (f"{name} {metadata.version(name)}" for name in ("numpy", "scipy", "pandas"))
    versions = f"markovdce {__version__}, Python {platform.python_version()}, {', '.join(libraries)}"
    return DefinitionList(definitions | {"Settings": "; ".join(settings), "Versions": versions})
