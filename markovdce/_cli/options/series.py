"""Options that specify how to read a time series and what to estimate from it."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import wraps
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from ..._io.text import parse_number
from ..._utils.errors import InputError, make_unknown_error
from ...series._network import METHOD_OPTIONS
from ...series._transfer_problem import BINNED_ESTIMATORS, CONTINUOUS_ESTIMATORS
from .common import Command, apply_decorators, pop_options

if TYPE_CHECKING:
    import pandas as pd

ASYMMETRY = "predictive_asymmetry"
SWEEPABLE_OPTIONS = ("bins", "history", "lag", "order")
_OPTIONS_BY_METHOD = METHOD_OPTIONS | {ASYMMETRY: ["bins", "binning", "estimator", "history", "lag", "delay", "base"]}
_METHOD_ALIASES = {"te": "transfer_entropy", "granger": "granger_causality", "liang": "liang_kleeman_flow"}
_METHOD_ALIASES |= {"asymmetry": ASYMMETRY}


def _parse_names(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in next(csv.reader([text]), [])]


def _parse_missing_codes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    # -99,9 is one code with a decimal comma.
    codes = [code for text in texts for code in (text.split(",") if parse_number(text) is None else [text])]
    return [code.strip() for code in codes if code != "none"] if texts else None


def _parse_integers(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[int] | None:
    try:
        return list(dict.fromkeys(int(part) for text in texts for part in text.split(","))) or None
    except ValueError:
        raise click.BadParameter(f"{','.join(texts)!r} is not an integer or a list such as 2,4,8.") from None


def _parse_method(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if (name := _METHOD_ALIASES.get(text, text.replace("-", "_"))) not in _OPTIONS_BY_METHOD:
        raise make_unknown_error("method", text, _OPTIONS_BY_METHOD)
    return name


def _define_list_option(metavar: str, description: str) -> dict[str, Any]:
    return {"multiple": True, "callback": _parse_integers, "metavar": f"{metavar},...", "help": description}


_READER_OPTIONS: dict[str, dict[str, Any]] = {
    "columns": {"callback": _parse_names, "metavar": "A,B", "help": "The variables to use.  [default: all]"},
    "names": {"callback": _parse_names, "metavar": "A,B", "help": "A name for every column of the file."},
    "header": {"type": click.IntRange(0), "metavar": "LINE", "help": "The header's line number; 0 for none."},
    "time": {"metavar": "NAME", "help": "The column of times."},
    "trial": {"metavar": "NAME", "help": "The column of trial identifiers."},
    "missing": {
        "multiple": True,
        "callback": _parse_missing_codes,
        "metavar": "CODE",
        "help": "A missing-value code, a list of codes, or 'none' (repeatable).",
    },
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark, if the file is ambiguous."},
    "dayfirst/--no-dayfirst": {"default": None, "help": "Whether 01/02/2024 is in February."},
    "time-direction": {
        "type": click.Choice(["forward", "backward"]),
        "help": "Whether larger times are later or earlier.",
    },
    "sheet": {"metavar": "NAME", "help": ".xlsx: the sheet to read."},
    "encoding": {"metavar": "NAME", "help": "The text encoding, such as cp1251."},
}
_ESTIMATOR_OPTIONS: dict[str, dict[str, Any]] = {
    "bins": _define_list_option("N", "Bins per variable. This and the next three options sweep over a list."),
    "history": _define_list_option("K", "Past values of each variable. It turns the search for delays off."),
    "lag": _define_list_option("L", "Steps to the predicted value. It turns the search off.  [asymmetry: up to 8]"),
    "order": _define_list_option("K", "Granger causality: past values.  [default: from the data]"),
    "max-lag": {"type": int, "metavar": "STEPS", "help": "The longest delay to search.  [default: from the data]"},
    "source-lag": {"type": int, "metavar": "STEPS", "help": "Test this delay only."},
    "given": {"callback": _parse_names, "metavar": "A,B", "help": "Variables on which every test conditions."},
    "covariates/--no-covariates": {
        "default": None,
        "help": "Condition on trends, cycles and the response that trials share.  [default: on]",
    },
    "delay": {"type": int, "metavar": "STEPS", "help": "Steps between past values.  [default: 1]"},
    "binning": {"type": click.Choice(["quantile", "width"]), "help": "[default: quantile]"},
    "estimator": {"type": click.Choice([*BINNED_ESTIMATORS, *CONTINUOUS_ESTIMATORS]), "help": "[default: frequency]"},
    "neighbours": {"type": int, "metavar": "K", "help": "Nearest neighbours of the ksg estimator.  [default: 4]"},
    "surrogates": {"type": int, "metavar": "N", "help": "Surrogates per null hypothesis.  [default: 199]"},
    "seed": {"type": int, "metavar": "N", "help": "Random seed of the surrogates.  [default: 0]"},
    "step": {"type": float, "metavar": "DT", "help": "Liang's flow: the time between rows.  [default: 1]"},
}


@dataclass(frozen=True)
class SeriesAnalysis:
    """The method and its settings. The values in `options` of the SWEEPABLE_OPTIONS are lists."""

    method: str
    direct: bool
    alpha: float
    jobs: int
    options: dict[str, Any]

    @property
    def swept_options(self) -> list[str]:
        return [name for name in SWEEPABLE_OPTIONS if len(self.options.get(name, ())) > 1]

    def iter_points(self) -> Iterator[dict[str, Any]]:
        """Yield the options for each combination of the listed values."""
        lists = {name: self.options[name] for name in SWEEPABLE_OPTIONS if name in self.options}
        return (self.options | dict(zip(lists, point, strict=True)) for point in product(*lists.values()))


def add_reader_options(command: Command) -> Command:
    """Add the options of `read_series` to `command`, which receives them as the dict `reader_options`."""

    @wraps(command)
    def invoke_command(*arguments: Any, **options: Any) -> None:
        reader_options = pop_options(_READER_OPTIONS, options)
        command(*arguments, reader_options=reader_options, **options)

    return apply_decorators(
        invoke_command, *(click.option(f"--{name}", **definition) for name, definition in _READER_OPTIONS.items())
    )


def read_frame(path: str | tuple[str, ...], reader_options: dict[str, Any]) -> pd.DataFrame:
    """Call `read_series`, whose import loads pandas."""
    from ..._io.time_series.reader import read_series

    return read_series(path, **reader_options)


def add_analysis_options(command: Command) -> Command:
    """Add the estimator options to `command`, which receives them as the SeriesAnalysis `analysis`."""

    @wraps(command)
    def invoke_command(*arguments: Any, method: str, direct: bool, alpha: float, jobs: int, **options: Any) -> None:
        analysis = _create_analysis(
            method, direct, alpha, jobs, options.pop("bits"), pop_options(_ESTIMATOR_OPTIONS, options)
        )
        command(*arguments, analysis=analysis, **options)

    return apply_decorators(
        invoke_command,
        click.option(
            "--method",
            default="transfer_entropy",
            callback=_parse_method,
            metavar="NAME",
            help="transfer_entropy (the default), granger, liang or asymmetry.",
        ),
        *(click.option(f"--{name}", **definition) for name, definition in _ESTIMATOR_OPTIONS.items()),
        click.option(
            "--direct/--no-direct",
            default=True,
            help="Condition on the target's other parents, or test each pair alone.  [default: direct]",
        ),
        click.option("--alpha", default=0.05, show_default=True, help="The false discovery rate."),
        click.option("--jobs", default=1, metavar="N", help="Worker processes; -1 for all cores."),
        click.option("--bits", is_flag=True, help="Report information in bits instead of nats."),
    )


def _create_analysis(
    method: str, direct: bool, alpha: float, jobs: int, bits: bool, options: dict[str, Any]
) -> SeriesAnalysis:
    if method == "granger_causality" and "history" in options and "order" not in options:
        options["order"] = options.pop("history")  # Granger causality's name for the same setting
    if unsupported := [name for name in options if name not in _OPTIONS_BY_METHOD[method]]:
        raise InputError(
            f"--{unsupported[0].replace('_', '-')} does not apply to {method}. Omit it, or choose another --method."
        )
    return SeriesAnalysis(method, direct, alpha, jobs, options | ({"base": 2} if bits else {}))
