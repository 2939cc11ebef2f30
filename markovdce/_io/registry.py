"""Selection of the reader by file extension."""

import os
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from .._chain.bayesian_network import BayesianNetwork
from .._chain.pgmpy_adapter import convert_to_pgmpy
from .._utils.errors import InputError, emit_note, make_unknown_error
from .files import parse_path, wrap_read_errors

# A reader takes the path and a list for its notes. Its keyword-only parameters are the format's options.
# Only the reader that a file needs is imported.
_READERS: dict[str, str] = {
    ".bif": "networks.bif:read_bif",
    ".bif.gz": "networks.bif:read_bif",
    ".bnet": "networks.bnet:read_bnet",
    ".csv": "matrices.spreadsheet:read_csv",
    ".mtx": "matrices.matrix_market:read_mtx",
    ".npz": "matrices.npz:read_npz",
    ".sbml": "sbml:read_sbml",
    ".toml": "toml.reader:read_toml",
    ".tra": "matrices.prism_transitions:read_tra",
    ".tsv": "matrices.spreadsheet:read_csv",
    ".txt": "networks.bnet:read_bnet",
    ".xlsx": "matrices.spreadsheet:read_xlsx",
    ".xml": "sbml:read_sbml",
}
EXTENSIONS = tuple(name for name in _READERS if name != ".txt")  # a .txt file is more often a time series
_BOOLEAN_OPTIONS = ("transpose", "continuous")


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    r"""Read a model from a file, in the format that its extension specifies.

    ==================================  ==============================================================
    extension                           content
    ==================================  ==============================================================
    `.bnet`, `.txt`                     A Boolean network in the format of BoolNet.
    `.csv`, `.tsv`, `.xlsx`, `.mtx`     A transition matrix or a generator.
    `.tra`                              A PRISM or Storm export, with an optional `.sta` state file.
    `.bif`, `.bif.gz`                   A Bayesian network.
    `.toml`                             A model `kind` and the arguments of its constructor.
    `.xml`, `.sbml`                     An SBML model of level 2 or 3, or an SBML-qual model.
    `.npz`                              A chain written by `save`.
    ==================================  ==============================================================

    Parameters
    ----------
    path : str or path-like
        Path of the file. The extension is case-insensitive.
    **options
        Options of the format:

        - `noise` (logical models, default 0): the probability that the next value of a node is flipped, or a dict of
          that probability by node.
        - `update` (logical models): `"synchronous"` (the default) or `"asynchronous"`.
        - `rates` (asynchronous logical models): a dict of update rates by node. The default rate is 1.
        - `transpose` (`.csv`, `.tsv`, `.xlsx`, `.mtx`, default False): whether the columns are the source states.
        - `sheet` (`.xlsx`): the name or zero-based index of the worksheet.
        - `encoding` (text formats): the text encoding, if it is not UTF-8 or UTF-16.
        - `system_size` (reaction networks): the number of molecules for each unit of amount.
        - `continuous` (`.tra`): whether the values are rates, if the file does not specify it.

    Returns
    -------
    MarkovChain, ReactionNetwork or another model
        A `.toml` file gives the class that its `kind` names, core SBML gives a `ReactionNetwork`, and `.bif` gives a
        pgmpy `DiscreteBayesianNetwork`. All other formats give a `MarkovChain`.

    Raises
    ------
    InputError
        If the file is unreadable or invalid, or if the extension or an option is unknown.
    TooLarge
        If the model does not fit in memory.

    Warns
    -----
    Note
        One warning lists all adjustments and assumptions, such as the normalization of rounded rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import markovdce as md
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "switch.bnet")
    ...     _ = path.write_text("a, !b \n b, !a")
    ...     dict(md.load(path, noise=0.01).variables)
    {'a': (0, 1), 'b': (0, 1)}
    """
    model = read_model(path, **options)
    return convert_to_pgmpy(model) if isinstance(model, BayesianNetwork) else model


def read_model(path: str | os.PathLike[str], **options: Any) -> Any:
    """Read a model as `load` does, but return a BayesianNetwork for a BIF file, so that pgmpy is not imported."""
    path = parse_path(path)
    notes: list[str] = []
    system_size = options.pop("system_size", None)
    with wrap_read_errors(path), np.errstate(over="ignore", invalid="ignore"):  # row validation catches overflow
        model = _select_reader(path, options)(path, notes, **options)
    if system_size is not None:
        if not hasattr(model, "with_system_size"):
            raise InputError(f"`system_size` applies to a reaction network, but {path} has a {type(model).__name__}.")
        model = model.with_system_size(system_size)
    if notes:
        emit_note(f"{path}: {' '.join(notes)}")
    return model


def get_extension(path: Path) -> str:
    """Return the extension of `path` in lower case. That of a compressed file has two parts, as in ".bif.gz"."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def _select_reader(path: Path, options: dict[str, Any]) -> Callable[..., Any]:
    """Return the reader for the extension of `path`, after validating `options` against its signature."""
    extension = get_extension(path)
    if extension not in _READERS:
        raise make_unknown_error("extension", extension, _READERS)
    reader = resolve_name(f"{__package__}.{_READERS[extension]}")
    if _READERS[extension] == _READERS[".sbml"]:
        from .networks.qual import is_qualitative, read_sbml_qual

        reader = read_sbml_qual if is_qualitative(path) else reader
    valid_options = reader.__kwdefaults__
    for option, value in options.items():
        if not valid_options:
            raise InputError(f"A {extension} file takes no options. Omit {option!r}.")
        if option not in valid_options:
            raise make_unknown_error("option", option, valid_options, f" for a {extension} file")
        if option in _BOOLEAN_OPTIONS and value not in (True, False, None):
            raise InputError(f"`{option}` must be True or False, got {value!r}.")
    return reader
