"""Time series in NumPy, MATLAB and Parquet files. Nothing is unpickled."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ..._utils.errors import Error, InputError, format_names
from ...series._data.arrays import convert_array


def _read_numpy(path: Path, notes: list[str]) -> pd.DataFrame:
    # Mapping the file checks the shape in its header against its size before anything is allocated.
    return convert_array(np.array(np.lib.format.open_memmap(path, "r")))


def _read_matlab(path: Path, notes: list[str]) -> pd.DataFrame:
    """Read the numeric vectors and matrices that have the most samples. The longer side of a matrix is time."""
    from scipy import io

    if io.matlab.matfile_version(path)[0] > 1:
        raise InputError("MATLAB's format 7.3 cannot be read. Save the file with the option '-v7'.")
    contents = {name: value for name, value in io.loadmat(path).items() if not name.startswith("__")}
    arrays = {
        name: value
        for name, value in contents.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim == 2 and value.size > 1
    }
    if not arrays:
        raise InputError("The file has no numeric vector or matrix. Save each series, or one matrix, as a variable.")
    row_count = max(max(array.shape) for array in arrays.values())
    arrays = {name: array for name, array in arrays.items() if row_count in array.shape}
    if skipped := [name for name in contents if name not in arrays]:
        notes.append(f"Variables that are not series of {row_count:,} numbers were skipped: {format_names(skipped)}.")
    columns = {}
    for name, array in arrays.items():
        if len(array) < row_count and len(array) > 1:
            notes.append(f"Each row of {name!r} was read as a variable, because it has more columns than rows.")
        for number, values in enumerate(rows := array if len(array) < row_count else array.T, 1):
            columns[f"{name}{number}" if len(rows) > 1 else name] = values.astype(values.dtype.newbyteorder("="))
    return pd.DataFrame(columns)


def _read_parquet(path: Path, notes: list[str]) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except ImportError:
        raise InputError(
            'Reading Parquet needs pyarrow. In a clone of markovdce, run: pip install ".[parquet]"'
        ) from None
    has_row_numbers = frame.index.names == [None] and frame.index.dtype.kind == "i"
    return frame.reset_index(drop=has_row_numbers)


BINARY_READERS: dict[str, Callable[[Path, list[str]], pd.DataFrame]] = {
    ".npy": _read_numpy,
    ".mat": _read_matlab,
    ".parquet": _read_parquet,
}


def read_binary_table(path: Path, notes: list[str], names: list[str]) -> pd.DataFrame:
    """Return the columns of the file, renamed to `names` if there are any."""
    with path.open("rb"), warnings.catch_warnings(action="ignore"):  # opening it reports a missing file
        try:
            frame = BINARY_READERS[suffix := path.suffix.lower()](path, notes)
        except Error:
            raise
        except Exception as error:  # each library propagates the exceptions of its decoders
            raise InputError(f"This is not a valid {suffix} file of numbers ({error!s:.200}). Save it again.") from None
    variables = [name for name in frame if name != "repetition"]
    if frame.empty:
        raise InputError("The table has no rows of data. Save one step in each row.")
    if names and len(names) != len(variables):
        raise InputError(f"`names` has {len(names)} names, but the file has {len(variables)} columns. Name each one.")
    return frame.rename(columns=dict(zip(variables, names or map(str, variables), strict=True)))
