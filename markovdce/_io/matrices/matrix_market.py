"""Matrices in the Matrix Market format."""

import io
import re
from pathlib import Path

from scipy import sparse

from ..._chain import MarkovChain
from ..._chain.validation import validate_square
from ..._utils.errors import InputError
from ..text import format_excerpt, read_text
from .normalization import build_matrix_chain, validate_state_count

_PREAMBLE = re.compile(r"(?:[ \t]*(?:%.*)?\n)*+")
_NON_REAL_CHARACTER = re.compile(r"[^0-9eE.+\- \t\n]")
_NON_INTEGER_CHARACTER = re.compile(r"[^0-9+\- \t\n]")


def read_mtx(path: Path, notes: list[str], *, transpose: bool = False, encoding: str | None = None) -> MarkovChain:
    """Read a transition matrix or a generator from a Matrix Market file."""
    from scipy.io import mminfo, mmread

    text = read_text(path, notes, encoding).replace("\xa0", " ").lstrip()
    content = text.encode()
    try:
        row_count, column_count, entry_count, _, field, _ = mminfo(io.BytesIO(content))
        _validate_characters(text, field)
        if entry_count > len(text):
            raise InputError(f"The header declares {entry_count:,} entries, more than the file contains. Correct it.")
        validate_state_count(max(row_count, column_count), entry_count)
        validate_square(sparse.coo_array((row_count, column_count)))
        values = validate_square(mmread(io.BytesIO(content), spmatrix=False))
    except InputError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{str(error).rstrip('.')}. A Matrix Market file has the line "
            "'%%MatrixMarket matrix coordinate real general', then 'rows columns entries', "
            "then 'row column value' for each entry, counting from 1."
        ) from None
    matrix = sparse.csr_array(values.T if transpose else values)
    matrix.eliminate_zeros()
    axis_name = "Column" if transpose else "Row"
    return build_matrix_chain(matrix, lambda row: f"{axis_name} {row + 1} (counting from 1)", notes)


def _validate_characters(text: str, field: str) -> None:
    """Reject non-numeric characters: SciPy ignores trailing ones, so it would read 1/2 as 1 and 0,5 as 0."""
    preamble = _PREAMBLE.match(text)
    assert preamble is not None  # the pattern matches the empty string
    if invalid := (_NON_INTEGER_CHARACTER if "integer" in field else _NON_REAL_CHARACTER).search(text, preamble.end()):
        line = text.count("\n", 0, invalid.start())
        content = text.split("\n", line + 1)[line]
        raise InputError(f"Line {line + 1} is {format_excerpt(content)}. Write only decimal {field} numbers.")
