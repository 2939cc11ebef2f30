"""Reader of the transition lists (.tra) that the model checkers PRISM and Storm export."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from ..._chain import MarkovChain
from ..._utils.arrays import Array, Sparse, drop_diagonal, sum_rows
from ..._utils.errors import InputError, format_names
from ..text import format_excerpt, parse_number, read_text
from .normalization import build_generator, normalize_rows, validate_state_count
from .prism_states import read_state_file

_KINDS = "dtmc|ctmc|mdp|ctmdp|pomdp|imdp|idtmc|ma|smg|lts"
_KIND = re.compile(rf"({_KINDS})|#\s*transitions\s*\(({_KINDS})\)", re.IGNORECASE)
_ROW_FORM = re.compile(r"\s*\d+\s+[^\s:]+:\d")
_COUNTS = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})")


def read_tra(
    path: Path, notes: list[str], *, continuous: bool | None = None, encoding: str | None = None
) -> MarkovChain:
    """Read a chain from a .tra file and its optional .sta file."""
    lines = read_text(path, notes, encoding).split("\n")
    kind, counts, start = _parse_header(lines)
    if kind and continuous not in (None, kind == "CTMC"):
        raise InputError(f"The file declares a {kind}. Omit continuous={continuous}.")
    matrix = _parse_transitions(lines, start, counts)
    variables, states = read_state_file(path, matrix.shape[0], notes, encoding)
    if continuous or kind == "CTMC":
        return MarkovChain.from_generator(build_generator(drop_diagonal(matrix)), variables, states=states)
    # Without a header, a state that no transition names indicates numbering from 1, not a deadlock.
    if (is_deadlock := (sum_rows(matrix) == 0) & (bool(counts) | (matrix.sum(axis=0) > 0))).any():
        deadlocks = format_names(np.flatnonzero(is_deadlock).tolist())
        notes.append(f"Deadlock states, which have no transitions, were made absorbing as in PRISM: {deadlocks}.")
        matrix = sparse.csr_array(matrix + sparse.diags_array(is_deadlock.astype(float)))
    is_type_assumed = not kind and continuous is None
    try:
        matrix = normalize_rows(matrix, lambda row: f"The row of state {row}", notes)
    except InputError as error:
        hint = " If the file contains rates, pass continuous=True." if is_type_assumed else ""
        raise InputError(f"{error}{hint}") from None
    if is_type_assumed:
        notes.append(
            "The file does not declare whether it contains probabilities or rates. Its rows sum to 1, so it was "
            "read as probabilities; pass continuous=False to confirm that, or continuous=True for rates."
        )
    return MarkovChain(matrix, variables, states=states)


def _parse_header(lines: list[str]) -> tuple[str, tuple[int, int] | None, int]:
    """Return the model type, the declared state and transition counts, and the index of the first data line."""
    kind = ""
    for index, line in enumerate(lines):
        line = line.strip()
        if declared := _KIND.fullmatch(line):
            kind = (declared[1] or declared[2]).upper()
            if kind not in ("DTMC", "CTMC"):
                raise _create_model_type_error(f"Line {index + 1} declares the model type {kind}")
        elif counts := _COUNTS.fullmatch(line):
            return kind, (int(counts[1]), int(counts[2])), index + 1
        elif line and not line.startswith("#"):
            return kind, None, index
    return kind, None, len(lines)


def _create_model_type_error(reason: str) -> InputError:
    return InputError(
        f"{reason}. Only Markov chains (DTMC and CTMC) are supported: fix a strategy and export the induced chain."
    )


def _iter_transition_fields(lines: list[str], start: int) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the line number, the line, and the fields "source target value [action]" of each transition."""
    is_row_form = any(_ROW_FORM.match(line) for line in lines[start : start + 100])
    for line, content in enumerate(lines[start:], start + 1):
        fields = content.partition("#")[0].split()
        if is_row_form and fields and all(":" in entry for entry in fields[1:]):  # "source value:target ..."
            for value, target, *action in (entry.split(":") for entry in fields[1:]):
                yield line, content, [fields[0], target, value, *action]
        elif is_row_form and len(fields) == 3 and "".join(fields).isdigit():
            raise _create_model_type_error(f"Line {line} has three counts, as in a Markov decision process (MDP)")
        elif len(fields) > 3 and parse_number(fields[3]) is not None:
            raise _create_model_type_error(f"Line {line} has four numbers, as in a Markov decision process (MDP)")
        elif fields:
            yield line, content, fields


def _parse_numeric_lines(lines: list[str], bound: int) -> tuple[Array, Array, Array] | None:
    """Return the columns if each line has just two states below `bound` and a valid decimal, and otherwise None."""
    if not any(line.partition("#")[0].strip() for line in lines):
        return None
    try:
        sources, targets, weights = np.loadtxt(lines, "i8,i8,f8", ndmin=1, unpack=True)
    except ValueError:
        return None
    is_valid = all(0 <= column.min() <= column.max() < bound for column in (sources, targets))
    return (sources, targets, weights) if is_valid and 0 <= weights.min() <= weights.max() < np.inf else None


def _parse_general_lines(lines: list[str], start: int, bound: int) -> tuple[Array, Array, Array]:
    """Return the sources, targets and weights. Raise InputError at the first invalid line."""
    sources, targets, weights = array("q"), array("q"), array("d")
    for line, content, fields in _iter_transition_fields(lines, start):
        try:  # a fourth field is the name of an action
            source, target, weight = int(fields[0]), int(fields[1]), parse_number(fields[2])
        except ValueError, IndexError:
            weight = None
        if weight is None or weight < 0 or len(fields) > 4:
            raise InputError(
                f"Line {line}, {format_excerpt(content)}, is not a transition. Write two state numbers and "
                "a probability or rate that is not negative, as in '0 1 0.5'."
            )
        if not (0 <= source < bound and 0 <= target < bound):
            raise InputError(
                f"Line {line}, {format_excerpt(content)}, names a state outside 0 to {bound - 1:,}. "
                "Number the states from 0, and check their count in the header."
            )
        sources.append(source)
        targets.append(target)
        weights.append(weight)
    return np.asarray(sources), np.asarray(targets), np.asarray(weights)


def _parse_transitions(lines: list[str], start: int, counts: tuple[int, int] | None) -> Sparse:
    bound = counts[0] if counts else 10**18
    rows, columns, weights = _parse_numeric_lines(lines[start:], bound) or _parse_general_lines(lines, start, bound)
    if not counts and not len(weights):
        raise InputError("The file has no transitions. Write one on each line, as in '0 1 0.5'.")
    state_count, declared = counts or (int(max(rows.max(), columns.max())) + 1, len(weights))
    validate_state_count(state_count, len(weights))
    if declared != len(weights):
        raise InputError(
            f"Line {start} declares {declared:,} transitions, but {len(weights):,} follow. "
            "Export the file again, or correct the count."
        )
    matrix = sparse.csr_array((weights, (rows, columns)), shape=(state_count, state_count))
    matrix.eliminate_zeros()
    return matrix
