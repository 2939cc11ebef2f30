"""The `markovdce` command-line interface."""

import errno
import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from .._utils.errors import Error, Note
from .._utils.progress import show_progress

# Each name is both a module (in commands/, except for report) and the click command that it defines.
# The summaries are here so that --help imports no command.
_COMMAND_SUMMARIES = {
    "effects": "Compute the effects between all pairs of a model's variables.",
    "describe": "Print a model's graph, long-run distribution and timescales.",
    "query": "Compute a distribution under interventions and observations.",
    "screen": "Compute how each knock-out or other intervention changes a target.",
    "simulate": "Simulate a model.",
    "sweep": "Compute the effects over a grid of parameters.",
    "series": "Estimate and test the links in a time series.",
    "parents": "Rank the candidate parents of a variable from kinetic experiments.",
    "report": "Write an HTML page on a model or a time series.",
}
_SIGINT_EXIT_CODE = 130  # 128 + SIGINT, the shell convention


class _CommandError(click.ClickException):
    exit_code = 2


class _LazyCommandGroup(click.Group):
    """A group that imports commands on demand, and prints their progress, notes and errors to stderr."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # The lazy import shortens startup, and lets click handle a Ctrl-C that arrives during the import.
        module_name = ".report" if cmd_name == "report" else f".commands.{cmd_name}"
        return getattr(import_module(module_name, __name__), cmd_name) if cmd_name in _COMMAND_SUMMARIES else None

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot encode
        try:
            with warnings.catch_warnings(), show_progress():
                from .formatting.tables import print_note

                warnings.simplefilter("default", Note)
                warnings.showwarning = lambda message, *_, **__: print_note(str(message))
                super().invoke(ctx)
                sys.stdout.flush()  # inside click's handler for a closed pipe
        except KeyboardInterrupt:
            ctx.exit(_SIGINT_EXIT_CODE)
        except Error as error:
            from .formatting.tables import replace_keywords_with_options

            raise _CommandError(replace_keywords_with_options(str(error))) from None
        except MemoryError as error:
            raise _CommandError(f"Out of memory. {error}") from None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise _CommandError("The disk is full, so the output is incomplete.") from None


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="markovdce")
def main() -> None:
    """Measure how much, and in what sense, one part of a model or a time series drives another.

    A model is a logical model (.bnet, SBML-qual), an SBML reaction network (.xml), a Bayesian network (.bif), a
    transition matrix (.csv, .xlsx, .mtx, .tra), or equations in a .toml file.
    """
