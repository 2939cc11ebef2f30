"""The exceptions and warnings of markovdce."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class Error(Exception):
    """The base class of every exception that markovdce raises deliberately."""


class InputError(Error, ValueError):
    """An argument or an input file is invalid."""


class Undefined(Error, ValueError):
    """The requested quantity does not exist for this system."""


class NoNaturalEffect(Undefined):
    """Conditioning on the source differs from intervening on it, so no natural causal effect exists."""


class TooLarge(Error, MemoryError):
    """The computation would need more memory than is available."""


class NotConverged(Error, ArithmeticError):
    """No numerical method produced a result that passed its accuracy check."""


class Note(UserWarning):
    """A warning about the input or the result, for example that rounded probabilities were normalized."""


def format_names(items: Sequence[object], max_count: int = 12) -> str:
    """Format the first `max_count` of `items` for a message."""
    text = ", ".join(map(repr, items[:max_count]))
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def make_unknown_error(kind: str, value: object, known: Iterable[object], context: str = "") -> InputError:
    """Return the error for a `value` that is not in `known`, with suggestions of close matches."""
    choices = known if isinstance(known, Sequence) else list(known)
    by_text = {str(choice).casefold(): choice for choice in choices[:10_000]}
    matches = [by_text[text] for text in get_close_matches(str(value).casefold(), by_text)]
    hint = f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
    return InputError(f"Unknown {kind} {value!r}{context}.{hint} The choices are {format_names(choices)}.")


def emit_note(message: str) -> None:
    """Emit a `Note` that is attributed to the first caller outside this package."""
    warnings.warn(message, Note, stacklevel=2, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
