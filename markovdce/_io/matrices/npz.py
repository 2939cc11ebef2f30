"""The format of `save`: NumPy arrays and a JSON header in a zip archive, with no pickle."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..._chain import MarkovChain
from ..._chain.approximation.chain import ApproximateChain
from ..._chain.approximation.companions import Companions
from ..._chain.approximation.estimators import ESTIMATOR_TYPES
from ..._chain.approximation.lumped_chain import LumpedChain
from ..._chain.approximation.lumping import Lumping
from ..._chain.approximation.truncated_chain import TruncatedChain
from ..._chain.interventions.settings import parse_intervention
from ..._core.cells import CellLabels
from ..._core.state_space import StateSpace
from ..._utils.arrays import Array
from ..._utils.errors import Error, InputError
from ..._utils.memory import require_bytes
from ..files import open_atomic, parse_path
from .mechanisms import deserialize_mechanisms, serialize_mechanisms

VERSION = 2  # version 2 adds the header entry "approximation"; version 1 is a subset of it
_HEADER_KEY = "markovdce"
_MEASURES = "error", "leak", "until"
_LUMPING_ARRAYS = "codes", "fractions", "weights"

type _Header = dict[str, Any]


def save(chain: MarkovChain, path: str | os.PathLike[str]) -> None:
    """Write a chain to an .npz file that `load` can read.

    The write is atomic. Labels keep their types, and tables and rules are stored as they are, without building the
    transition matrix. The file has a format version and contains no pickled objects. A chain from `discretize` or
    `estimate_chain` keeps its attributes, and the companion chains from which the errors of its results are estimated.
    A chain from `lump_states` keeps its fine chain.

    Parameters
    ----------
    chain : MarkovChain
        The chain to save.
    path : str or path-like
        Output path, with the extension `.npz`. An existing file is replaced.

    Raises
    ------
    InputError
        If `chain` is not a `MarkovChain`, or if `path` has another extension or is not writable.

    Examples
    --------
    >>> import tempfile
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.9, 0.1], [0.5, 0.5]], {"sky": ["clear", "cloudy"]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     md.save(chain, f"{directory}/sky.npz")
    ...     md.load(f"{directory}/sky.npz").variables["sky"]
    ('clear', 'cloudy')
    """
    if not isinstance(chain, MarkovChain):
        raise InputError(f"Only a MarkovChain can be saved, not a {type(chain).__name__}: save(chain, path).")
    path = parse_path(path)
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path}: `path` must have the extension .npz, the only format for saved chains.")
    arrays: dict[str, Any] = {}
    header = {"version": VERSION, **_serialize_chain(chain, arrays, "")}
    arrays[_HEADER_KEY] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
    with open_atomic(path) as file:
        np.savez_compressed(file, **arrays)


def _serialize_chain(chain: MarkovChain, archive: dict[str, Array], prefix: str) -> _Header:
    """Return the header of `chain`, and add its arrays to `archive` under names that start with `prefix`."""
    variables = {name: list(labels) for name, labels in chain.variables.items()}
    header: _Header = {"variables": variables, "continuous": chain.continuous}
    if chain.mechanisms is not None:
        entries, arrays = serialize_mechanisms(chain.mechanisms)
        header |= entries
    else:
        matrix = chain.generator if chain.continuous else chain.matrix
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        if chain.states is not None:
            arrays["states"] = chain.states
        if lagged := chain.space.get_other_names(chain.space.visible):
            header["earlier"] = lagged
    for axis, (name, labels) in enumerate(chain.variables.items()):
        if isinstance(labels, CellLabels):
            header.setdefault("cells", {})[name] = labels.is_grid, labels.is_periodic
            arrays[f"faces{axis}"] = labels.faces
    header["interventions"] = {name: vector.tolist() for name, vector in chain.interventions.items()}
    archive.update({prefix + name: array for name, array in arrays.items()})
    if isinstance(chain, ApproximateChain):
        header["approximation"] = _serialize_approximation(chain, archive, prefix)
    return header


def _serialize_approximation(chain: ApproximateChain, archive: dict[str, Array], prefix: str) -> _Header:
    header: _Header = {"method": chain.method, "is_truncated": isinstance(chain, TruncatedChain)}
    # JSON has no infinity or NaN, so these numbers are arrays. `error` is absent until it has been computed.
    archive.update({prefix + name: np.array(vars(chain)[name], float) for name in _MEASURES if name in vars(chain)})
    if hasattr(chain, "start"):
        archive[prefix + "start"] = chain.start.probabilities
    if isinstance(chain, LumpedChain):
        header["lumping"] = {"owners": list(chain.lumping.owners), "lag": chain.lumping.lag}
        archive.update({f"{prefix}lumping/{name}": getattr(chain.lumping, name) for name in _LUMPING_ARRAYS})
    if companions := chain.companions:
        chains = enumerate(companions.chains)
        header["companions"] = {
            "estimator": [type(companions.estimator).__name__, asdict(companions.estimator)],
            "chains": [_serialize_chain(other, archive, f"{prefix}companion{index}/") for index, other in chains],
            "is_grid": companions.is_grid,
            "relative_error": companions.relative_error,
            "intervened_variables": companions.intervened_variables,
            "inexact_cuts": companions.inexact_cuts,
        }
    return header


def read_npz(path: Path, notes: list[str]) -> MarkovChain:
    """Read a chain that `save` wrote."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _deserialize_chain(_read_header(archive), archive, "")
        except Error:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and json raise unrelated exception types
            raise InputError(
                f"The file is truncated or corrupt ({type(error).__name__}: {error}). Copy or save it again."
            ) from None


def _read_header(archive: np.lib.npyio.NpzFile) -> _Header:
    if _HEADER_KEY not in archive.files:
        raise InputError(
            "The file was not written by md.save. Read its matrix with numpy.load or scipy.sparse.load_npz, "
            "and pass that to md.MarkovChain."
        )
    assert archive.zip is not None  # the archive is open
    require_bytes(3 * sum(member.file_size for member in archive.zip.infolist()), "Reading this chain")
    header = json.loads(archive[_HEADER_KEY].tobytes())
    if header["version"] not in range(1, VERSION + 1):
        raise InputError(
            f"The file has format version {header['version']}, and this release reads versions 1 to {VERSION}. "
            "Upgrade markovdce."
        )
    return header


def _deserialize_chain(header: _Header, archive: Mapping[str, Array], prefix: str) -> MarkovChain:
    chain = _deserialize_transitions(header, archive, prefix)
    settings = header.get("interventions", {})
    chain.interventions = {name: parse_intervention(chain.space, name, vector) for name, vector in settings.items()}
    if not (approximation := header.get("approximation")):
        return chain
    attributes: dict[str, Any] = {name: float(archive[prefix + name]) for name in _MEASURES if prefix + name in archive}
    if prefix + "start" in archive:
        attributes["start"] = chain.distribution(archive[prefix + "start"])
    if entry := approximation.get("companions"):
        name, parameters = entry["estimator"]
        chains = [_deserialize_chain(x, archive, f"{prefix}companion{k}/") for k, x in enumerate(entry["chains"])]
        attributes["companions"] = Companions(
            ESTIMATOR_TYPES[name](**parameters),
            chains.copy,
            bool(entry["is_grid"]),
            float(entry["relative_error"]),
            tuple(entry["intervened_variables"]),
            tuple(map(tuple, entry["inexact_cuts"])),
        )
    if entry := approximation.get("lumping"):
        codes, fractions, weights = (archive[f"{prefix}lumping/{name}"] for name in _LUMPING_ARRAYS)
        lumping = Lumping(chain.space.labels, codes, fractions, weights, entry["owners"], entry["lag"])
        lumping.validate(attributes["companions"].chains)
        return LumpedChain.from_chain(chain, lumping=lumping, **attributes)
    chain_type = TruncatedChain if approximation["is_truncated"] else ApproximateChain
    return chain_type.from_chain(chain, method=approximation["method"], **attributes)


def _deserialize_transitions(header: _Header, archive: Mapping[str, Array], prefix: str) -> MarkovChain:
    for axis, (name, labels) in enumerate(header["variables"].items()):
        if flags := header.get("cells", {}).get(name):
            faces = archive[f"{prefix}faces{axis}"]
            header["variables"][name] = CellLabels.from_faces(map(float, labels), faces, *map(bool, flags))
    if "parents" in header:
        return deserialize_mechanisms(header, archive, prefix)
    data, indices, indptr = (archive[prefix + name] for name in ("data", "indices", "indptr"))
    matrix = sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1,) * 2)
    matrix.check_format(full_check=True)  # SciPy's kernels do not check index bounds
    constructor = MarkovChain.from_generator if header["continuous"] else MarkovChain
    variables, lagged = header["variables"], [(name, step) for name, step in header.get("earlier", ())]
    axes = variables | {key: variables[key[0]] for key in lagged}
    # The constructor validates the data, but accepts only strings as names.
    labels_by_name = {repr(axis): labels for axis, labels in axes.items()} if lagged else variables
    chain = constructor(matrix, labels_by_name, states=archive.get(prefix + "states"))
    space = StateSpace(dict(zip(axes, chain.space.labels.values(), strict=True)), chain.states, len(lagged))
    return MarkovChain.from_operator(space, chain.operator)
