"""Path validation, error reporting for reads, and atomic writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._utils.errors import InputError


def parse_path(path: str | os.PathLike[str]) -> Path:
    """Convert `path` to a Path and expand a leading tilde."""
    try:
        return Path(os.path.expanduser(path))
    except TypeError:
        raise InputError(f"`path` must be a str or a path-like object, got {type(path).__name__}.") from None


def validate_writable(path: Path) -> Path:
    """Return `path`. Raise InputError if it is a directory, or if its parent is not writable."""
    if os.path.isdir(path):
        raise InputError(f"{path}: The path is a directory. Give the name of a file.")
    if not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
        raise InputError(f"{path}: The file cannot be written. Check that its directory exists and is writable.")
    return path


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Reject an empty file, and convert errors in the block to an InputError that names `path`."""
    try:
        if not path.stat().st_size and path.is_file():
            raise InputError("The file is empty. Save or export it again.")
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: The file cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block exits without an exception."""
    target = Path(os.path.realpath(path))  # follow symbolic links
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
        raise InputError(f"{path}: The path is not a regular file, so it cannot be written. Give another path.")
    temporary_path = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: The file cannot be written ({error.strerror}). Check that its directory exists and is writable."
        ) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
